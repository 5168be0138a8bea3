/* Kernel IR to a binary SPIR-V 1.3 module for Vulkan. Equal input gives equal bytes.
 *
 * The entry point is "main", and the kernel's bindings are storage buffers of set 0. Parameters are
 * push constants; any that do not fit follow in a uniform buffer, bound after the last binding. */
#ifndef IG_EMIT_SPIRV_H
#define IG_EMIT_SPIRV_H

#include "kir/kernel.h"

/* In words: the 128 bytes of push constants that every Vulkan device has. */
enum { IG_SPIRV_PUSHED_PARAMS = 32 };

/* What a device offers beyond Vulkan 1.1, apart from the things that a kernel asks for by using
 * them: subgroups, matrices and narrow stores. */
typedef struct ig_spirv_target {
    bool has_float16;
    bool keeps_float32_specials; /* NaN, the infinities and -0 */
    bool keeps_float16_specials, keeps_float16_subnormals, rounds_float16_to_even;
    bool unpacks_by_bits; /* since the driver's own conversion from float16 is not trusted */
} ig_spirv_target;

const uint32_t *ig_emit_spirv(ig_arena *arena, const ig_spirv_target *target,
                              const kir_kernel *kernel, size_t *bytes);

/* The size of the uniform buffer that this many parameters need; 0 if they need none. */
static inline uint32_t ig_spirv_uniform_bytes(uint32_t param_count)
{
    if (param_count <= IG_SPIRV_PUSHED_PARAMS)
        return 0;
    return (param_count - IG_SPIRV_PUSHED_PARAMS + 3) / 4 * 16;
}

#endif
