/* Autotuning results, and where planning looks for them: in the open device, then in the disk
 * cache, then in the model's package. */
#ifndef IG_RUNTIME_PROGRAM_TUNING_RESULTS_H
#define IG_RUNTIME_PROGRAM_TUNING_RESULTS_H

#include "runtime/objects.h"

/* A schedule, by its rank in the generator's list. The list can change between versions, so a
 * fingerprint checks that the rank still means the same schedule. Packages store both. */
typedef struct ig_schedule_choice {
    uint32_t rank, fingerprint;
} ig_schedule_choice;

typedef struct ig_timed_choice {
    ig_schedule_choice choice; /* rank 0 marks an empty entry */
    float ratio;               /* of its time to the default's */
} ig_timed_choice;

enum { IG_BEST_CANDIDATES = 3 };

/* The state of one kernel's search. It has no gaps between its fields, and is stored whole. */
typedef struct ig_tuning {
    ig_schedule_choice chosen;
    uint32_t default_fingerprint;
    uint32_t tried;                              /* the ranks below this one have been tried */
    ig_timed_choice leaders[IG_BEST_CANDIDATES]; /* the fastest first */
} ig_tuning;

/* The results of one search. The device keeps them, unchanged, until it is released. */
typedef struct ig_tuning_results {
    struct ig_tuning_results *older;
    ig_arena arena;
    ig_table by_key;
} ig_tuning_results;

/* The key of a kernel's tuning results. It covers everything that decides its list of schedules. */
ig_key ig_tuning_key(const ingot_program *program, ig_key launch);
uint32_t ig_schedule_fingerprint(const ig_launch *launch);

/* Returns all zeros if nothing is known. Results from a file are unchecked, and may hold any
 * numbers. */
ig_tuning ig_tuning_find(const ingot_program *program, ig_key key);
void ig_tuning_save(ingot_device *device, ig_key key, const ig_tuning *tuning);

/* Adds results to the device, which takes ownership. They must come from malloc. */
void ig_tuning_results_publish(ingot_device *device, ig_tuning_results *tuning_results);
/* Frees the older ones too. */
void ig_tuning_results_free(ig_tuning_results *tuning_results);

#endif
