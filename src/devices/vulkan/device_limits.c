#include "devices/vulkan/device_limits.h"

#include "base/checked.h"

static void set_size_limits(ig_limits *limits, const vk_report *r)
{
    const VkPhysicalDeviceLimits *own = &r->core.properties.limits;
    limits->panel_n = 1;
    limits->panel_k = 8;
    /* Both are rounded down, so that padding a buffer or a binding cannot take it past them. */
    uint64_t allocation = r->allocation.maxMemoryAllocationSize;
    limits->max_buffer_bytes = (allocation < UINT32_MAX ? allocation : UINT32_MAX) & -IG_ALIGNMENT;
    limits->max_binding_bytes =
        (uint64_t)ig_min(own->maxStorageBufferRange, (int64_t)limits->max_buffer_bytes) &
        -IG_ALIGNMENT;
    limits->max_bindings = (uint32_t)ig_min(
        ig_min(own->maxPerStageDescriptorStorageBuffers, own->maxDescriptorSetStorageBuffers),
        own->maxPerStageResources - 1); /* one is for the parameters */
    limits->max_invocations =
        (uint32_t)ig_min(own->maxComputeWorkGroupInvocations, own->maxComputeWorkGroupSize[0]);
    limits->max_shared_bytes = own->maxComputeSharedMemorySize;
    const uint32_t *groups = own->maxComputeWorkGroupCount;
    limits->max_groups = (uint32_t)ig_min(groups[0], ig_min(groups[1], groups[2]));
    limits->has_byte_stores = r->features.storage_8bit.storageBuffer8BitAccess;
    limits->has_short_stores = r->features.storage_16bit.storageBuffer16BitAccess;
}

static void choose_subgroup_size(vk_profile *profile, const vk_report *r)
{
    const VkPhysicalDeviceSubgroupSizeControlProperties *sizes = &r->subgroup_size;
    bool can_shuffle = (r->subgroup.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                       (r->subgroup.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT);
    bool can_require = r->features.subgroup_size.subgroupSizeControl &&
                       (sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);
    if (!can_shuffle || !r->features.subgroup_size.computeFullSubgroups ||
        (!can_require && sizes->minSubgroupSize != sizes->maxSubgroupSize))
        return;
    ig_limits *limits = &profile->properties.limits;
    limits->subgroup_size = (uint32_t)ig_clamp(limits->core.best_subgroup_size,
                                               sizes->minSubgroupSize, sizes->maxSubgroupSize);
    profile->can_require_subgroup_size = can_require;
    if (can_require)
        limits->max_invocations =
            (uint32_t)ig_min(limits->max_invocations,
                             (int64_t)sizes->maxComputeWorkgroupSubgroups * limits->subgroup_size);
}

/* 16x16x16 is the best, then the largest. 0 for a shape that is of no use. */
static uint32_t rate_shape(const VkCooperativeMatrixPropertiesKHR *shape)
{
    bool has_types = shape->AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                     shape->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                     shape->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                     shape->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR;
    /* Each row of an operand must be whole 16-byte elements. */
    if (!has_types || shape->scope != VK_SCOPE_SUBGROUP_KHR || shape->saturatingAccumulation ||
        (shape->MSize | shape->NSize | shape->KSize) % 8 != 0)
        return 0;
    if (shape->MSize == 16 && shape->NSize == 16 && shape->KSize == 16)
        return UINT32_MAX;
    return shape->MSize * shape->NSize * shape->KSize;
}

/* The same for int8 operands and int32 sums, where the largest is the best. */
static uint32_t rate_byte_shape(const VkCooperativeMatrixPropertiesKHR *shape)
{
    bool has_types = shape->AType == VK_COMPONENT_TYPE_SINT8_KHR &&
                     shape->BType == VK_COMPONENT_TYPE_SINT8_KHR &&
                     shape->CType == VK_COMPONENT_TYPE_SINT32_KHR &&
                     shape->ResultType == VK_COMPONENT_TYPE_SINT32_KHR;
    bool fits = has_types && shape->scope == VK_SCOPE_SUBGROUP_KHR &&
                !shape->saturatingAccumulation && (shape->MSize | shape->NSize) % 8 == 0 &&
                shape->KSize % 16 == 0;
    return fits ? shape->MSize * shape->NSize * shape->KSize : 0;
}

static void choose_byte_shape(ig_limits *limits, const VkCooperativeMatrixPropertiesKHR *shapes,
                              uint32_t count)
{
    for (uint32_t i = 0, best = 0; i < count; i++) {
        if (rate_byte_shape(&shapes[i]) <= best)
            continue;
        best = rate_byte_shape(&shapes[i]);
        limits->byte_mma_m = shapes[i].MSize;
        limits->byte_mma_n = shapes[i].NSize;
        limits->byte_mma_k = shapes[i].KSize;
        limits->multiplies_signed_bytes = true;
    }
}

/* Some GPUs have an instruction only for operands that are both signed. Others have none, and
 * their drivers' emulation takes more registers than the schedules allow for. */
static void set_byte_dot(ig_limits *limits, const vk_report *r)
{
    bool has_signed = r->dot.integerDotProduct4x8BitPackedSignedAccelerated,
         has_mixed = r->dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
    bool would_spill =
        !has_signed && !has_mixed && limits->core.thread_registers <= IG_FEW_REGISTERS;
    if (!r->features.dot.shaderIntegerDotProduct || would_spill)
        return;
    limits->features |= IG_FEATURE_BYTE_DOT;
    limits->multiplies_signed_bytes = has_signed && !has_mixed;
}

static ingot_status choose_matrix_shape(const vk_api *vk, vk_profile *profile, const vk_report *r,
                                        ingot_error *error)
{
    ig_limits *limits = &profile->properties.limits;
    const vk_features *f = &r->features;
    if (!f->matrix.cooperativeMatrix || !f->memory_model.vulkanMemoryModel ||
        !f->memory_model.vulkanMemoryModelDeviceScope || !f->float16.shaderFloat16 ||
        !limits->subgroup_size)
        return INGOT_OK;
    VkCooperativeMatrixPropertiesKHR shapes[128];
    uint32_t count = IG_COUNT(shapes), best = 0;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){VK_TYPE(COOPERATIVE_MATRIX_PROPERTIES_KHR)};
    VK_TRY(vk->GetPhysicalDeviceCooperativeMatrixPropertiesKHR(profile->physical, &count, shapes),
           "list a device's matrices", error);
    for (uint32_t i = 0; i < count; i++) {
        if (rate_shape(&shapes[i]) <= best)
            continue;
        best = rate_shape(&shapes[i]);
        limits->mma_m = shapes[i].MSize;
        limits->mma_n = shapes[i].NSize;
        limits->mma_k = shapes[i].KSize;
    }
    if (limits->mma_m && f->float16.shaderInt8)
        choose_byte_shape(limits, shapes, count);
    return INGOT_OK;
}

ingot_status vk_set_limits(const vk_api *vk, vk_profile *profile, const vk_report *r,
                           ingot_error *error)
{
    set_size_limits(&profile->properties.limits, r);
    choose_subgroup_size(profile, r);
    set_byte_dot(&profile->properties.limits, r);
    return choose_matrix_shape(vk, profile, r, error);
}
