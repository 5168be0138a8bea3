/* The table of target profiles, and the placeholder device that plans for one. */
#include "runtime/program/profiles.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/metal/profiles.h"
#include "graph/families.h"
#include "runtime/checks.h"

static ig_limits phone_limits(void)
{
    ig_limits limits = {.cores = 8, .panel_n = 1, .panel_k = 8};
    ig_limits_restrict_to_phone(&limits);
    return limits;
}

/* The minimum limits of OpenCL 1.2's full profile, except for the workgroup size that Ingot
 * needs. */
static ig_limits opencl_limits(void)
{
    ig_limits limits = phone_limits();
    limits.max_bindings = 32;
    limits.has_byte_stores = limits.has_short_stores = true;
    return limits;
}

/* What the Vulkan drivers of all current GPUs offer, with one family's cores. */
static ig_limits family_limits(ig_family family, uint32_t cores, uint32_t shared_kib)
{
    const uint64_t largest = UINT32_MAX / IG_ALIGNMENT * IG_ALIGNMENT;
    ig_core core = ig_family_core(family);
    return (ig_limits){.cores = cores,
                       .core = core,
                       .panel_n = 1,
                       .panel_k = 8,
                       .max_buffer_bytes = largest,
                       .max_binding_bytes = largest,
                       .max_bindings = 1024,
                       .max_invocations = 1024,
                       .max_shared_bytes = shared_kib << 10,
                       .max_groups = 65535,
                       .subgroup_size = core.best_subgroup_size,
                       .features = IG_FEATURE_BYTE_DOT,
                       .has_byte_stores = true,
                       .has_short_stores = true};
}

/* Of m x 16 x 16 for float16, and m x 16 x byte_k for int8. */
static ig_limits with_matrices(ig_limits limits, uint32_t m, uint32_t byte_k)
{
    limits.mma_m = limits.byte_mma_m = m;
    limits.mma_n = limits.mma_k = limits.byte_mma_n = 16;
    limits.byte_mma_k = byte_k;
    limits.multiplies_signed_bytes = true;
    return limits;
}

static ig_limits h100_limits(void)
{
    return with_matrices(family_limits(IG_FAMILY_NVIDIA, 132, 48), 16, 32);
}

static ig_limits rdna3_limits(void)
{
    return with_matrices(family_limits(IG_FAMILY_AMD, 64, 64), 16, 16);
}

/* Intel's and Adreno's drivers report no core count, so this is an integrated GPU's guess. */
static ig_limits xe_limits(void)
{
    return family_limits(IG_FAMILY_INTEL_XE, 8, 48);
}

static ig_limits xe2_limits(void)
{
    return with_matrices(family_limits(IG_FAMILY_INTEL_XE2, 8, 48), 8, 32);
}

static ig_limits adreno_limits(void)
{
    ig_limits limits = family_limits(IG_FAMILY_ADRENO, 8, 32);
    limits.max_binding_bytes = 128U << 20;
    return limits;
}

static ig_limits mali_limits(void)
{
    return family_limits(IG_FAMILY_MALI, 8, 32);
}

static ig_limits apple7_limits(void)
{
    return ig_metal_limits(IG_METAL_APPLE7);
}

static ig_limits apple6_limits(void)
{
    return ig_metal_limits(IG_METAL_APPLE6);
}

static ig_limits common_metal_limits(void)
{
    return ig_metal_limits(IG_METAL_COMMON);
}

/* With the cores of a T4, an RTX 3070 and an H100. */
static ig_limits sm75_limits(void)
{
    return ig_cuda_profile_limits(IG_SM_75, 40);
}

static ig_limits sm80_limits(void)
{
    return ig_cuda_profile_limits(IG_SM_80, 46);
}

static ig_limits sm90_limits(void)
{
    return ig_cuda_profile_limits(IG_SM_90A, 132);
}

enum { EXACT_FLOATS = IG_CODE_FLOAT16 | IG_CODE_FLOAT_CONTROLS };

/* The first of each kind also answers to the kind's name. */
static const struct profile {
    ingot_profile_info info;
    ig_limits (*limits)(void);
    ig_code_target code;
} profiles[] = {
    {.info = {"vulkan-1.1", "vulkan", "any Vulkan 1.1 GPU, down to a low-end phone's"},
     .limits = phone_limits,
     .code = {IG_SPIRV, 0}},
    {.info = {"nvidia-h100", "vulkan",
              "an NVIDIA GPU with about 132 cores and 16x16x16 tensor cores"},
     .limits = h100_limits,
     .code = {IG_SPIRV, EXACT_FLOATS}},
    {.info = {"amd-rdna3", "vulkan", "a Radeon card with 16x16x16 matrices, from the RX 7600 up"},
     .limits = rdna3_limits,
     .code = {IG_SPIRV, EXACT_FLOATS}},
    {.info = {"intel-xe", "vulkan", "Intel's integrated GPUs before Xe2, such as Iris Xe"},
     .limits = xe_limits,
     .code = {IG_SPIRV, EXACT_FLOATS}},
    {.info = {"intel-xe2", "vulkan", "Intel's integrated Xe2 GPUs, such as Lunar Lake's"},
     .limits = xe2_limits,
     .code = {IG_SPIRV, EXACT_FLOATS}},
    {.info = {"adreno", "vulkan", "Qualcomm's Adreno 740 and its like"},
     .limits = adreno_limits,
     .code = {IG_SPIRV, EXACT_FLOATS & ~IG_CODE_KEEPS_FLOAT16_SUBNORMALS}},
    {.info = {"mali", "vulkan", "Arm's Mali-G610 and its like"},
     .limits = mali_limits,
     .code = {IG_SPIRV, EXACT_FLOATS}},
    {.info = {"opencl-1.2", "opencl", "any OpenCL 1.2 device of the full profile"},
     .limits = opencl_limits,
     .code = {IG_OPENCL_C, 0}},
    {.info = {"apple7", "metal", "M1, A14 and later, with SIMD-group matrices"},
     .limits = apple7_limits,
     .code = {IG_MSL, 0}},
    {.info = {"apple6", "metal", "A13"}, .limits = apple6_limits, .code = {IG_MSL, 0}},
    {.info = {"metal-common", "metal", "any Metal GPU, and the iOS simulator"},
     .limits = common_metal_limits,
     .code = {IG_MSL, 0}},
    {.info = {"cuda-sm75", "cuda", "any NVIDIA GPU from Turing on"},
     .limits = sm75_limits,
     .code = {IG_PTX, 0}},
    {.info = {"cuda-sm80", "cuda", "any NVIDIA GPU from Ampere on"},
     .limits = sm80_limits,
     .code = {IG_PTX, IG_CODE_SM_80}},
    {.info = {"cuda-sm90", "cuda", "NVIDIA's Hopper GPUs, such as the H100"},
     .limits = sm90_limits,
     .code = {IG_PTX, IG_CODE_SM_80 | IG_CODE_SM_90 | IG_CODE_SM_90A}},
};

/* A build without Vulkan, OpenCL or CUDA has no emitter for it, but can still plan for its
 * profiles. */
const ingot_profile_info *ingot_package_profile(size_t index)
{
    const bool can_emit[] = {[IG_SPIRV] = IG_WITH_VULKAN,
                             [IG_OPENCL_C] = IG_WITH_OPENCL,
                             [IG_MSL] = true,
                             [IG_PTX] = IG_WITH_CUDA};
    for (size_t i = 0; i < IG_COUNT(profiles); i++) {
        if (can_emit[profiles[i].code.language] && index-- == 0)
            return &profiles[i].info;
    }
    return NULL;
}

bool ig_profile_properties(const char *name, ig_device_properties *properties)
{
    for (const struct profile *p = profiles; p < profiles + IG_COUNT(profiles); p++) {
        if (strcmp(name, p->info.name) != 0 && strcmp(name, p->info.kind) != 0)
            continue;
        *properties = (ig_device_properties){.limits = p->limits(), .code = p->code};
        snprintf(properties->name, sizeof properties->name, "%s", p->info.name);
        return true;
    }
    return false;
}

static ingot_status refuse_name(const char *name, ingot_error *error)
{
    char known[256] = "";
    for (size_t i = 0; i < IG_COUNT(profiles); i++)
        ig_extend_text(known, sizeof known, ", %s", profiles[i].info.name);
    return ig_fail(error, INGOT_INVALID_ARGUMENT,
                   "there is no target '%s'; the targets are cpu, vulkan, opencl, metal, cuda%s",
                   name, known);
}

static void destroy(ig_device *device)
{
    free(device);
}

ingot_status ig_profile_open(const char *name, const ig_logger *logger, ingot_device **device,
                             ingot_error *error)
{
    static const ig_device_ops ops = {.destroy = destroy};
    ig_device absent = {.ops = &ops};
    if (!ig_profile_properties(name, &absent.properties))
        return refuse_name(name, error);
    ingot_device *made = calloc(1, sizeof *made);
    if (!made)
        return ig_out_of_memory(error);
    atomic_init(&made->references, 1);
    made->logger = *logger;
    made->device = malloc(sizeof absent);
    if (made->device)
        *made->device = absent;
    /* A dry run folds few constants, and one thread gives the same results on every machine. */
    ingot_status status =
        made->device ? ig_pool_create(1, &made->pool, error) : ig_out_of_memory(error);
    if (status == INGOT_OK)
        *device = made;
    else
        ingot_device_release(made);
    return status;
}
