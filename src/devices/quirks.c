/* docs/reference/devices.md has this table for users. One more fault, in Apple's division, is
 * avoided on every GPU: see kernels/integer_math.c. */
#include "devices/quirks.h"

#include "devices/features.h"

#define ON(driver) (1U << IG_DRIVER_##driver)

static const struct quirk {
    const char *name;
    uint32_t drivers;
    uint32_t unless;    /* the device has this trait */
    uint32_t fixed_in;  /* a version; 0 if none is known */
    uint32_t turns_off; /* if 0, the device's own code works around it */
} quirks[IG_QUIRK_COUNT] = {
    /* It counts a stride in the matrix's elements, not the pointer's, so products are wrong. Dawn's
     * toggle VulkanCooperativeMatrixStrideIsMatrixElements, crbug.com/460209126. */
    [IG_QUIRK_ARM_MATRIX_STRIDE] = {"arm-matrix-stride", ON(ARM_VULKAN),
                                    .turns_off = IG_OPTIONAL_MATRICES},
    /* It lists matrices, and fails to compile some of their uses. github.com/Tencent/ncnn/pull/6720
     */
    [IG_QUIRK_QUALCOMM_MATRICES] = {"qualcomm-matrices", ON(QUALCOMM_VULKAN),
                                    .turns_off = IG_OPTIONAL_MATRICES},
    /* It lists matrices on GPUs that only emulate them. ggml_vk_khr_cooperative_matrix_support in
     * ggml. */
    [IG_QUIRK_AMD_EMULATED_MATRICES] = {"amd-emulated-matrices", ON(AMD_VULKAN),
                                        .unless = IG_TRAIT_RDNA3,
                                        .turns_off = IG_OPTIONAL_MATRICES},
    /* They are slower than registers on Arc A. The same function. */
    [IG_QUIRK_INTEL_SLOW_MATRICES] = {"intel-slow-matrices", ON(ANV) | ON(INTEL_VULKAN),
                                      .unless = IG_TRAIT_XE2, .turns_off = IG_OPTIONAL_MATRICES},
    /* It initialises matrices wrongly. Dawn, crbug.com/415828149. */
    [IG_QUIRK_ANV_MATRICES] = {"anv-matrices", ON(ANV), .fixed_in = 2502,
                               .turns_off = IG_OPTIONAL_MATRICES},
    /* The rows above show that listing matrices promises little, and no probe can tell whether
     * they are emulated. */
    [IG_QUIRK_UNKNOWN_MATRICES] = {"unknown-matrices", ON(OTHER_VULKAN),
                                   .turns_off = IG_OPTIONAL_MATRICES},
    /* It offers matrices at any subgroup size, and crashes on them unless that is 8. Found by
     * Ingot's tests. */
    [IG_QUIRK_LAVAPIPE_MATRICES] = {"lavapipe-matrices", ON(LAVAPIPE),
                                    .unless = IG_TRAIT_SUBGROUPS_OF_8,
                                    .turns_off = IG_OPTIONAL_MATRICES},
    /* It guards against hangs by silently leaving every loop once a thread has run 65,535
     * iterations: LP_MAX_TGSI_LOOP_ITERATIONS in Mesa. Those releases report no usable version, so
     * the API's stands in. */
    [IG_QUIRK_LAVAPIPE_LOOPS] = {"lavapipe-loops", ON(LAVAPIPE), .unless = IG_TRAIT_VULKAN_1_4},
    /* It keeps in memory whatever is live across a barrier. Its SLP vectoriser may already have
     * packed comparisons into a vector of bits, and LLVM 15 then loads one bit of that as if it had
     * a byte to itself. Found by Ingot's tests. */
    [IG_QUIRK_POCL_VECTORIZER] = {"pocl-vectorizer", ON(POCL_ON_CPU)},
    /* Users report corrupt results from a concurrent encoder on AMD's GPUs, and none from a serial
     * one. github.com/ggml-org/llama.cpp/pull/19567 */
    [IG_QUIRK_METAL_CONCURRENCY] = {"metal-concurrency", ON(METAL), .unless = IG_TRAIT_APPLE_GPU,
                                    .turns_off = IG_OPTIONAL_OVERLAP},
};

const char *ig_quirk_name(ig_quirk_id id)
{
    return quirks[id].name;
}

void ig_apply_quirks(ig_device_properties *properties, ig_driver_identity driver)
{
    for (int id = 0; id < IG_QUIRK_COUNT; id++) {
        const struct quirk *q = &quirks[id];
        if (!(q->drivers >> driver.kind & 1) || driver.traits & q->unless ||
            (q->fixed_in && driver.version >= q->fixed_in) ||
            (q->turns_off && !(q->turns_off & ig_features_in_use(properties))))
            continue;
        properties->quirks |= 1U << id;
        ig_turn_off_features(properties, q->turns_off);
    }
}
