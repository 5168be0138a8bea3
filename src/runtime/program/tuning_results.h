/* What tuning has found, and where plans look for it: in the open device, in its cache folder, and
 * in the model's package. */
#ifndef IG_RUNTIME_PROGRAM_TUNING_RESULTS_H
#define IG_RUNTIME_PROGRAM_TUNING_RESULTS_H

#include "runtime/objects.h"

/* A rank means nothing once a generator lists other schedules, so a mark of the schedule goes with
 * it. Packages store the two as a schedule's choices. */
typedef struct ig_schedule_choice {
    uint32_t rank, fingerprint;
} ig_schedule_choice;

typedef struct ig_timed_choice {
    ig_schedule_choice choice; /* of rank 0 in an empty place */
    float ratio;               /* of its time to the default's */
} ig_timed_choice;

enum { IG_BEST_CANDIDATES = 3 };

/* The state of one kernel's search. It has no gaps between its fields, and is stored whole. */
typedef struct ig_tuning {
    ig_schedule_choice chosen;
    uint32_t default_fingerprint;
    uint32_t tried;                              /* the ranks below this one have had their turn */
    ig_timed_choice leaders[IG_BEST_CANDIDATES]; /* the fastest first */
} ig_tuning;

/* The results of one search. The device keeps them, unchanged, until it is released. */
typedef struct ig_tuning_results {
    struct ig_tuning_results *older;
    ig_arena arena;
    ig_table by_key;
} ig_tuning_results;

/* Names a launch's schedules: it covers all that decides which there are, and their order. */
ig_key ig_tuning_key(const ingot_program *program, ig_key launch);
uint32_t ig_schedule_fingerprint(const ig_launch *launch);

/* All zero if nothing is known. What comes from a file may hold any numbers. */
ig_tuning ig_tuning_find(const ingot_program *program, ig_key key);
void ig_tuning_save(ingot_device *device, ig_key key, const ig_tuning *tuning);

/* Takes over findings from malloc. */
void ig_tuning_results_publish(ingot_device *device, ig_tuning_results *tuning_results);
/* Frees the older ones too. */
void ig_tuning_results_free(ig_tuning_results *tuning_results);

#endif
