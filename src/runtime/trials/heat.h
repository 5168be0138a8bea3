/* A heat: candidates for several kernels, which are compiled together, checked one by one against
 * the defaults, and timed in the model, each in the place of its default. */
#ifndef IG_RUNTIME_TRIALS_HEAT_H
#define IG_RUNTIME_TRIALS_HEAT_H

#include "ingot/tune.h"
#include "runtime/program/tuned.h"
#include "runtime/trials/trial.h"

/* The most candidates for one kernel. A lane is a lineup with one of each kernel's. */
enum { IG_LANES = 8 };

/* A kernel that has a choice of schedules. */
typedef struct ig_subject {
    ingot_tuned_kernel info;
    ig_key key;
    IG_LIST(size_t) uses; /* its dispatches, ascending */
    ig_tuning tuning;
    size_t lanes; /* that it has entries in */
} ig_subject;

typedef enum ig_verdict { IG_SOUND, IG_FAILED, IG_WRONG, IG_POSTPONED } ig_verdict;

typedef struct ig_entry {
    ig_subject *subject;
    uint32_t rank;
    size_t lane;
    ig_verdict verdict;
    const ig_launch *launch;
    ig_kernel *kernel;
    double microseconds; /* of all the subject's dispatches */
} ig_entry;

/* Its steps raise in its arena. Only a candidate's own failures are survived. */
typedef struct ig_heat {
    ig_arena arena;
    ig_trial *trial;
    ig_schedule_memo *memo;
    const ig_dispatch *defaults;
    /* Unless 0, entries that have not been checked by then are postponed. Software drivers compile
     * at a kernel's first run, and a large one takes them seconds. */
    double deadline_ns;
    IG_LIST(ig_entry) entries;
    ig_host_buffer expected, actual;
} ig_heat;

void ig_heat_enter(ig_heat *heat, ig_subject *subject, uint32_t rank);
/* These three go in order, and pass over the entries that an earlier one turned down. */
void ig_heat_compile(ig_heat *heat);
void ig_heat_check(ig_heat *heat);
/* Gives each dispatch's time with the defaults, measured alongside. */
const double *ig_heat_time(ig_heat *heat, double seconds);

/* A copy of the defaults, and an entry put into all of its subject's places in one. */
ig_dispatch *ig_heat_lineup(ig_heat *heat);
void ig_heat_field(ig_heat *heat, ig_dispatch *lineup, const ig_entry *entry);
double ig_subject_microseconds(const ig_subject *subject, const double *of_dispatches);

/* Destroys the kernels, and leaves the heat ready for other entries. */
void ig_heat_clear(ig_heat *heat);

#endif
