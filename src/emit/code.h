/* Emits device code in any language from a description of the target, so that kernels can be
 * compiled ahead of time without the device. Packages store the numbers of both enumerations, so
 * none may change. */
#ifndef IG_EMIT_CODE_H
#define IG_EMIT_CODE_H

#include "emit/ptx.h"
#include "emit/source.h"
#include "emit/spirv.h"

typedef enum ig_language { IG_NO_LANGUAGE, IG_SPIRV, IG_OPENCL_C, IG_MSL, IG_PTX } ig_language;

/* What code may take for granted. It runs on any device that has all the features it assumes. */
enum {
    IG_CODE_FLOAT16 = 1,
    IG_CODE_KEEPS_FLOAT32_SPECIALS = 2,
    IG_CODE_KEEPS_FLOAT16_SPECIALS = 4,
    IG_CODE_KEEPS_FLOAT16_SUBNORMALS = 8,
    IG_CODE_ROUNDS_FLOAT16_TO_EVEN = 16,
    IG_CODE_PTX = 32,             /* OpenCL C with NVIDIA's inline assembly */
    IG_CODE_BRANCHES_REJOIN = 64, /* threads reconverge unaided: all but software OpenCL */
    /* The instructions of an ig_ptx_target. Each comes with those before it. */
    IG_CODE_SM_80 = 128,
    IG_CODE_SM_90 = 256,
    IG_CODE_SM_90A = 512,
    /* This one is a demand, not a promise: code without it must not run on a device that has it. */
    IG_CODE_UNPACKS_BY_BITS = 1024,

    IG_CODE_FLOAT_CONTROLS = IG_CODE_KEEPS_FLOAT32_SPECIALS | IG_CODE_KEEPS_FLOAT16_SPECIALS |
                             IG_CODE_KEEPS_FLOAT16_SUBNORMALS | IG_CODE_ROUNDS_FLOAT16_TO_EVEN
};

typedef struct ig_code_target {
    ig_language language;
    uint32_t features;
} ig_code_target;

ig_code_target ig_code_of_vulkan(ig_spirv_target target);
ig_code_target ig_code_of_opencl(ig_opencl_features features);
ig_code_target ig_code_of_cuda(ig_ptx_target target);

static inline ig_bytes ig_text_bytes(ig_text text)
{
    return (ig_bytes){(const uint8_t *)text.chars, text.length};
}

/* SPIR-V and PTX take one kernel. Source is followed by a zero byte. Errors are raised on the
 * arena. */
ig_bytes ig_emit_code(ig_arena *arena, ig_code_target target, const kir_kernel *const *kernels,
                      size_t count);
const char *ig_code_extension(ig_language language);

/* Identifies the calling convention and the instruction set. Stored code can be used for a kernel
 * of the same key only if it was made under the same convention. */
ig_key ig_code_convention(void);

#endif
