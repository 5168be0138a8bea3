/* The .ingot package: a model, and device code that was made for it ahead of time. */
#ifndef IG_FORMATS_PACKAGE_PACKAGE_H
#define IG_FORMATS_PACKAGE_PACKAGE_H

#include "ingot/package.h"
#include "model/model.h"

typedef struct ig_package_library {
    ig_bytes spirv;
    const char *source; /* "" if there is none */
    ig_bytes metallib;
} ig_package_library;

enum { IG_BINDING_READ_ONLY = 1, IG_BINDING_UNUSED = 2 };

typedef struct ig_package_kernel {
    ig_key key;
    uint32_t library;
    const char *entry_point;
    /* The rest is written for other tools: Ingot learns it from the kernel's IR. */
    uint32_t threads, constant_count;
    ig_bytes binding_flags;
    const char *name, *ir;
} ig_package_kernel;

/* What tuning chose for the group with this key. */
typedef struct ig_package_schedule {
    ig_key key;
    const int32_t *choices;
    size_t count;
} ig_package_schedule;

typedef struct ig_package_target {
    ingot_target_info info; /* a writer needs only the profile and the platform */
    uint32_t language, features;
    uint64_t convention;
    IG_LIST(ig_package_library) libraries;
    IG_LIST(ig_package_kernel) kernels;
    IG_LIST(ig_package_schedule) schedules;
    ig_table kernels_by_key, schedules_by_key; /* filled in by the reader */
} ig_package_target;

/* The compile flags that a package keeps. */
enum {
    IG_PACKAGE_FLAGS = INGOT_COMPILE_NO_FUSION | INGOT_COMPILE_PARAMETRIC |
                       INGOT_COMPILE_NO_SHARED_TILES | INGOT_COMPILE_NO_SPLIT_SUMS
};

typedef struct ig_package {
    ingot_package_info info; /* a writer needs only the precision, the flags and the shapes */
    IG_LIST(ig_package_target) targets;
} ig_package;

bool ig_is_package(ig_bytes contents);
/* Fills an empty model, which then points into `contents`, and compares every byte with its
 * checksum. Raises. */
void ig_package_read(ig_model *model, ig_bytes contents);

/* The key of some float32 weights in ig_package_write's `to_float16`. */
static inline ig_key ig_weights_key(const void *data, int64_t count)
{
    return IG_KEY((uintptr_t)data, (uint64_t)count);
}

/* `to_float16` is the set of weights to store as float16. Raises. */
void ig_package_write(ig_arena *arena, const char *path, const ig_model *model,
                      const ig_package *package, const ig_table *to_float16);

#endif
