/* What tuning has found, and where plans look for it: in the open device, in its cache folder, and
 * in the model's package. */
#ifndef IG_RUNTIME_PROGRAM_TUNED_H
#define IG_RUNTIME_PROGRAM_TUNED_H

#include "runtime/objects.h"

/* A rank means nothing once a generator lists other schedules, so a mark of the schedule goes with
 * it. Packages store the two as a schedule's choices. */
typedef struct ig_pick {
    uint32_t rank, mark;
} ig_pick;

typedef struct ig_contender {
    ig_pick pick; /* of rank 0 in an empty place */
    float ratio;  /* of its time to the default's */
} ig_contender;

enum { IG_CONTENDERS = 3 };

/* The state of one kernel's search. It has no gaps between its fields, and is stored whole. */
typedef struct ig_tuning {
    ig_pick chosen;
    uint32_t default_mark;
    uint32_t tried;                      /* the ranks below this one have had their turn */
    ig_contender leaders[IG_CONTENDERS]; /* the fastest first */
} ig_tuning;

/* The results of one search. The device keeps them, unchanged, until it is released. */
typedef struct ig_findings {
    struct ig_findings *older;
    ig_arena arena;
    ig_table by_key;
} ig_findings;

/* Names a launch's schedules: it covers all that decides which there are, and their order. */
ig_key ig_tuning_key(const ingot_program *program, ig_key launch);
uint32_t ig_schedule_mark(const ig_launch *launch);

/* All zero if nothing is known. What comes from a file may hold any numbers. */
ig_tuning ig_tuning_find(const ingot_program *program, ig_key key);
void ig_tuning_save(ingot_device *device, ig_key key, const ig_tuning *tuning);

/* Takes over findings from malloc. */
void ig_findings_publish(ingot_device *device, ig_findings *findings);
/* Frees the older ones too. */
void ig_findings_free(ig_findings *findings);

#endif
