/* Runs a routine again to learn which index was out of range. A fault code names only the node. */
#ifndef IG_CPU_BAD_INDEX_H
#define IG_CPU_BAD_INDEX_H

#include "cpu/cpu.h"

typedef struct ig_bad_index {
    int64_t value; /* as it was given, before a negative one wraps; a larger uint64 is INT64_MAX */
    int64_t extent;
} ig_bad_index;

/* As ig_cpu_run, but on this thread alone, and it stops soon after the first bad index of the node
 * `origin`. Returns whether it met one. */
bool ig_cpu_find_bad_index(const ig_cpu_routine *routine, void *const *tensors, void *scratch,
                           uint32_t origin, ig_bad_index *found);

typedef struct ig_bad_index_text {
    char text[128];
} ig_bad_index_text;

/* "index 9 is out of range for an axis of 5". */
ig_bad_index_text ig_describe_bad_index(ig_bad_index index);

#endif
