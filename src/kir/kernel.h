/* A finished kernel, as emitters and devices read it. */
#ifndef IG_KIR_KERNEL_H
#define IG_KIR_KERNEL_H

#include "kir/kir.h"

struct kir_kernel {
    kir_config config;
    const uint32_t *param_tags; /* a dispatch supplies one word for each, in this order */
    uint32_t param_count;
    uint32_t shared_bytes;
    ig_key key; /* of all but the tags: equal keys give equal code */
};

void kir_print(ig_arena *arena, ig_text *text, const kir_kernel *kernel);
/* Null if the kernel is well formed, else what is wrong with it. */
const char *kir_verify(ig_arena *arena, const kir_kernel *kernel);

#endif
