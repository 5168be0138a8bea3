/* Chooses the emitter for a target, and packs a device's features into the bits that packages
 * store. */
#include "emit/code.h"

#include <string.h>

#include "emit/msl.h"

/* Raise this when an instruction changes its meaning, or a kernel the way it takes its arguments,
 * or when code that was emitted before must no longer be used. */
enum { CONVENTION_REVISION = 1 };

ig_code_target ig_code_of_vulkan(ig_spirv_target target)
{
    return (ig_code_target){IG_SPIRV,
                            target.has_float16 * IG_CODE_FLOAT16 |
                                target.keeps_float32_specials * IG_CODE_KEEPS_FLOAT32_SPECIALS |
                                target.keeps_float16_specials * IG_CODE_KEEPS_FLOAT16_SPECIALS |
                                target.keeps_float16_subnormals * IG_CODE_KEEPS_FLOAT16_SUBNORMALS |
                                target.rounds_float16_to_even * IG_CODE_ROUNDS_FLOAT16_TO_EVEN};
}

ig_code_target ig_code_of_opencl(ig_opencl_features features)
{
    return (ig_code_target){IG_OPENCL_C, features.has_fp16 * IG_CODE_FLOAT16 |
                                             features.has_ptx * IG_CODE_PTX |
                                             !features.is_software * IG_CODE_BRANCHES_REJOIN};
}

ig_code_target ig_code_of_cuda(ig_ptx_target target)
{
    return (ig_code_target){.language = IG_PTX, .features = ((1U << target) - 1) * IG_CODE_SM_80};
}

ig_bytes ig_emit_code(ig_arena *arena, ig_code_target target, const kir_kernel *const *kernels,
                      size_t count)
{
#if IG_WITH_VULKAN
    if (target.language == IG_SPIRV) {
        ig_spirv_target spirv = {
            .has_float16 = target.features & IG_CODE_FLOAT16,
            .keeps_float32_specials = target.features & IG_CODE_KEEPS_FLOAT32_SPECIALS,
            .keeps_float16_specials = target.features & IG_CODE_KEEPS_FLOAT16_SPECIALS,
            .keeps_float16_subnormals = target.features & IG_CODE_KEEPS_FLOAT16_SUBNORMALS,
            .rounds_float16_to_even = target.features & IG_CODE_ROUNDS_FLOAT16_TO_EVEN,
            .unpacks_by_bits = target.features & IG_CODE_UNPACKS_BY_BITS};
        ig_bytes module;
        module.data = (const uint8_t *)ig_emit_spirv(arena, &spirv, kernels[0], &module.size);
        return module;
    }
#endif
#if IG_WITH_OPENCL
    if (target.language == IG_OPENCL_C) {
        ig_opencl_features features = {.has_fp16 = target.features & IG_CODE_FLOAT16,
                                       .has_ptx = target.features & IG_CODE_PTX,
                                       .is_software = !(target.features & IG_CODE_BRANCHES_REJOIN)};
        ig_dialect dialect;
        ig_opencl_dialect(features, &dialect);
        return ig_text_bytes(ig_emit_source(arena, &dialect, kernels, count));
    }
#endif
#if IG_WITH_CUDA
    if (target.language == IG_PTX) {
        ig_ptx_target sm = (ig_ptx_target)__builtin_popcount(target.features / IG_CODE_SM_80);
        return ig_text_bytes(ig_emit_ptx(arena, sm, kernels[0]));
    }
#endif
    if (target.language != IG_MSL)
        ig_raise(arena, INGOT_UNSUPPORTED, "this build of Ingot leaves out that kind of device");
    return ig_text_bytes(ig_emit_msl(arena, kernels, count));
}

const char *ig_code_extension(ig_language language)
{
    static const char *const extensions[] = {
        [IG_SPIRV] = "spv", [IG_OPENCL_C] = "cl", [IG_MSL] = "metal", [IG_PTX] = "ptx"};
    return extensions[language];
}

/* A kernel's key hashes opcodes as numbers, so this hashes the name of each number. */
ig_key ig_code_convention(void)
{
    ig_key key = IG_KEY(CONVENTION_REVISION, IG_SPIRV_PUSHED_PARAMS, IG_MAX_LISTED_PARAMS,
                        IG_OPENCL_OFFSET_UNIT, IG_MSL_PARAMS_SLOT);
    for (unsigned op = 0; op < KIR_OP_COUNT; op++) {
        const char *name = kir_describe(op)->name;
        key = ig_key_join(key, ig_key_of(name, name ? strlen(name) : 0));
    }
    return key;
}
