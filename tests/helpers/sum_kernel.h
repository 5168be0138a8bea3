/* A kernel that adds its parameters to a word. It has more than any driver passes directly. */
#ifndef TESTS_UNIT_SUM_KERNEL_H
#define TESTS_UNIT_SUM_KERNEL_H

#include "kir/kir.h"

enum { SUM_PARAMS = 100 };

static inline const kir_kernel *build_sum_kernel(ig_arena *arena)
{
    kir_builder *b = kir_create(arena, &(kir_config){1, .binding_count = 1});
    kir_val zero = kir_word(b, 0), sum = kir_load(b, 0, zero, 1);
    for (uint32_t tag = 0; tag < SUM_PARAMS; tag++)
        sum = kir_add(b, sum, kir_param(b, tag));
    kir_store(b, 0, zero, sum);
    return kir_finish(b);
}

#endif
