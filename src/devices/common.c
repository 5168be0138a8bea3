#include "devices/common.h"

#include "base/checked.h"
#include "base/power.h"
#include "graph/families.h"

void ig_rank_device(ig_device_properties *properties, ig_gpu_kind kind)
{
    /* Submissions are sized so that a slow core of each kind needs a few tenths of a second for its
     * share. GPU watchdogs allow about two seconds. */
    const struct {
        uint32_t cores;         /* if the driver does not say */
        uint64_t work_per_core; /* arithmetic operations in one submission */
    } assumed[] = {
        [IG_SOFTWARE_GPU] = {(uint32_t)ig_core_count(), IG_BIT(33)},
        [IG_VIRTUAL_GPU] = {8, IG_BIT(32)},
        [IG_INTEGRATED_GPU] = {8, IG_BIT(32)},
        [IG_DISCRETE_GPU] = {32, IG_BIT(34)},
    };
    properties->is_gpu = kind != IG_SOFTWARE_GPU;
    properties->limits.compiles_slowly = !properties->is_gpu;
    /* Of two GPUs of one kind, the one with more memory is usually the faster. */
    int memory_in_16_mib = (int)(properties->memory_bytes >> 24 & 0xffffff);
    properties->preference = (int)kind << 24 | memory_in_16_mib;
    if (properties->limits.cores == 0)
        properties->limits.cores = assumed[kind].cores;
    properties->work_per_core = assumed[kind].work_per_core;
    /* An integrated GPU shares its power with the core that would spin, and a software driver needs
     * that core. */
    properties->may_poll = kind == IG_DISCRETE_GPU && !ig_is_on_battery();
}

/* A software driver has no registers to run out of, so it gets the largest core. */
void ig_recognize_family(ig_device_properties *properties, uint32_t vendor,
                         uint32_t least_subgroup_size)
{
    properties->limits.core = ig_family_core(
        properties->is_gpu ? ig_find_family(vendor, properties->name, least_subgroup_size)
                           : IG_FAMILY_NVIDIA);
}

ingot_status ig_choose_device(const char *driver_name, const ig_device_properties *properties,
                              size_t count, int *index, ingot_error *error)
{
    if (*index >= (int)count)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE,
                       "there is no device %s:%d; the last is %s:%zu", driver_name, *index,
                       driver_name, count - 1);
    if (*index >= 0)
        return INGOT_OK;
    *index = 0;
    for (int i = 1; i < (int)count; i++) {
        if (properties[i].preference > properties[*index].preference)
            *index = i;
    }
    return INGOT_OK;
}

ingot_status ig_check_buffer(const ig_limits *limits, uint64_t bytes, ingot_error *error)
{
    if (bytes <= limits->max_buffer_bytes)
        return INGOT_OK;
    return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                   "a buffer of %" PRIu64 " bytes is needed, and the device allows %" PRIu64, bytes,
                   limits->max_buffer_bytes);
}

static ingot_status check_at_most(uint64_t needed, uint64_t limit, const char *what,
                                  ingot_error *error)
{
    if (needed <= limit)
        return INGOT_OK;
    return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                   "a kernel needs %" PRIu64 " %s, and the device allows %" PRIu64, needed, what,
                   limit);
}

static const char *missing_feature(const ig_limits *limits, const kir_kernel *kernel)
{
    const kir_config *config = &kernel->config;
    unsigned written_sizes = 0;
    for (uint32_t i = 0; i < config->binding_count; i++)
        written_sizes |= kernel->bindings[i].written_sizes;
    if ((written_sizes & 1) && !limits->has_byte_stores)
        return "1-byte stores";
    if ((written_sizes & 2) && !limits->has_short_stores)
        return "2-byte stores";
    if (kernel->features & ~limits->features)
        return "an instruction";
    if (config->subgroup_size && config->subgroup_size != limits->subgroup_size)
        return "a subgroup size";
    bool are_bytes = config->multiplies_bytes;
    bool has_shape = config->mma_m == (are_bytes ? limits->byte_mma_m : limits->mma_m) &&
                     config->mma_n == (are_bytes ? limits->byte_mma_n : limits->mma_n) &&
                     config->mma_k == (are_bytes ? limits->byte_mma_k : limits->mma_k);
    return kir_uses_matrices(kernel) && !has_shape ? "a matrix shape" : NULL;
}

ingot_status ig_check_kernel(const ig_limits *limits, const kir_kernel *kernel, ingot_error *error)
{
    const char *missing = missing_feature(limits, kernel);
    if (missing)
        return ig_fail(error, INGOT_LIMIT_EXCEEDED, "a kernel needs %s that the device lacks",
                       missing);
    IG_TRY(check_at_most(kernel->config.threads, limits->max_invocations, "threads in a workgroup",
                         error));
    IG_TRY(check_at_most(kernel->config.binding_count, limits->max_bindings, "bindings", error));
    return check_at_most(kernel->shared_bytes, limits->max_shared_bytes, "bytes of shared memory",
                         error);
}

ingot_status ig_check_step(const ig_limits *limits, const ig_step *step, ingot_error *error)
{
    for (size_t axis = 0; axis < IG_COUNT(step->groups); axis++)
        IG_TRY(
            check_at_most(step->groups[axis], limits->max_groups, "workgroups on an axis", error));
    for (uint32_t i = 0; i < step->binding_count; i++)
        IG_TRY(check_at_most(step->bindings[i].bytes, limits->max_binding_bytes,
                             "bytes in one binding", error));
    return INGOT_OK;
}

ingot_status ig_check_image(const ingot_image_shape *shape, uint64_t max_width, uint64_t max_height,
                            uint64_t max_layers, ingot_error *error)
{
    if (shape->width <= max_width && shape->height <= max_height && shape->layers <= max_layers)
        return INGOT_OK;
    return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                   "an image of %" PRIu32 " by %" PRIu32 " with %" PRIu32
                   " layers is needed, and the device allows %" PRIu64 " by %" PRIu64
                   " with %" PRIu64,
                   shape->width, shape->height, shape->layers, max_width, max_height, max_layers);
}

void ig_require_well_formed(ig_arena *arena, const kir_kernel *kernel)
{
    const char *problem = kir_verify(arena, kernel);
    if (problem)
        ig_raise(arena, INGOT_DEVICE_ERROR, "a kernel is malformed: %s", problem);
}

#define DEVICE_LOST_MESSAGE "the device was lost, and must be opened again"

ingot_status ig_device_lose(ig_device *device, ingot_error *error)
{
    atomic_store(&device->is_lost, true);
    return error ? ig_fail(error, INGOT_DEVICE_ERROR, DEVICE_LOST_MESSAGE ": %s", error->message)
                 : INGOT_DEVICE_ERROR;
}

ingot_status ig_check_not_lost(const ig_device *device, ingot_error *error)
{
    return atomic_load(&device->is_lost) ? ig_fail(error, INGOT_DEVICE_ERROR, DEVICE_LOST_MESSAGE)
                                         : INGOT_OK;
}

ingot_status ig_device_copy(ig_device *device, ig_transfer transfer, ingot_error *error)
{
    bool is_empty = transfer.from.bytes == 0 && transfer.to.bytes == 0;
    return ig_device_copy_all(device, (ig_transfers){&transfer, !is_empty}, error);
}

ingot_status ig_device_copy_all(ig_device *device, ig_transfers transfers, ingot_error *error)
{
    if (transfers.count == 0)
        return INGOT_OK;
    ig_commands *commands;
    IG_TRY(device->ops->record(device, &(ig_recording){.before = transfers}, &commands, error));
    ingot_status status = device->ops->submit(device, commands, error);
    if (status == INGOT_OK)
        status = device->ops->wait(device, commands, error);
    device->ops->commands_destroy(device, commands);
    return status;
}

bool ig_spans_overlap(const ig_device *device, ig_span first, ig_span second)
{
    const ig_device_ops *ops = device->ops;
    if (!first.buffer || !second.buffer)
        return false;
    if (device->properties.limits.is_cpu) {
        first.offset += (uintptr_t)ops->buffer_memory(first.buffer);
        second.offset += (uintptr_t)ops->buffer_memory(second.buffer);
    } else if (device->properties.has_addresses) {
        first.offset += ops->buffer_handle(first.buffer);
        second.offset += ops->buffer_handle(second.buffer);
    } else if (ops->buffer_handle(first.buffer) != ops->buffer_handle(second.buffer)) {
        return false;
    }
    return first.offset < second.offset + second.bytes &&
           second.offset < first.offset + first.bytes;
}
