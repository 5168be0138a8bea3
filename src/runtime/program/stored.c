/* Chooses the package target that suits a device, and looks up that target's kernels. */
#include "runtime/program/stored.h"

#include <string.h>

#include "runtime/checks.h"
#include "runtime/program/profiles.h"

/* ---- Choosing a target ---- */

static bool has_same_mma_shape(const ig_limits *a, const ig_limits *b)
{
    return a->mma_m == b->mma_m && a->mma_n == b->mma_n && a->mma_k == b->mma_k &&
           (!b->byte_mma_m || (a->byte_mma_m == b->byte_mma_m && a->byte_mma_n == b->byte_mma_n &&
                               a->byte_mma_k == b->byte_mma_k));
}

static bool can_run(const ig_limits *device, const ig_limits *profile)
{
    return device->max_bindings >= profile->max_bindings &&
           device->max_invocations >= profile->max_invocations &&
           device->max_shared_bytes >= profile->max_shared_bytes &&
           device->max_groups >= profile->max_groups &&
           (!profile->subgroup_size || device->subgroup_size == profile->subgroup_size) &&
           (!profile->mma_m || has_same_mma_shape(device, profile)) &&
           (profile->features & ~device->features) == 0 &&
           device->has_byte_stores >= profile->has_byte_stores &&
           device->has_short_stores >= profile->has_short_stores;
}

/* Whether the device would be faster with kernels generated for it. A GPU may have features that
 * the profile's kernels do not use, or a smaller core than they were scheduled for. A software
 * driver spends most of its time compiling, and a GPU's unrolled code takes it several times longer
 * than its own, which matters unless there is little code. */
static bool prefers_own_kernels(const ig_device_properties *device, const ig_limits *profile,
                                uint64_t code_bytes, bool is_f16)
{
    enum { LITTLE_CODE_BYTES = 128 << 10 };
    const ig_limits *own = &device->limits;
    if (own->compiles_slowly)
        return code_bytes > LITTLE_CODE_BYTES;
    bool loses_f16_features =
        !has_same_mma_shape(own, profile) || own->has_short_stores != profile->has_short_stores;
    bool has_smaller_core = own->core.thread_registers < profile->core.thread_registers ||
                            own->core.has_shared_memory != profile->core.has_shared_memory;
    return own->subgroup_size != profile->subgroup_size || own->features != profile->features ||
           has_smaller_core || (is_f16 && loses_f16_features) ||
           2 * own->cores > 3 * profile->cores || 2 * own->cores < profile->cores;
}

/* From the least fitting to the most. */
typedef enum fit { UNUSABLE, SAME_FEATURES, WITHIN_PROFILE, SAME_DEVICE } fit;

/* Gives the profile's limits too, if the answer is WITHIN_PROFILE. */
static fit rate(const ingot_program *program, const ig_package_target *target, ig_limits *limits)
{
    const ig_device_properties *device = &program->device->device->properties;
    const ingot_package_info *info = &program->model->model->package->info;
    if (target->language != device->code.language || (target->features & ~device->code.features) ||
        (device->code.features & ~target->features & IG_CODE_UNPACKS_BY_BITS) ||
        target->convention != ig_code_convention().low)
        return UNUSABLE;
    bool has_same_features = target->features == device->code.features;
    if (has_same_features && strcmp(target->info.profile, device->name) == 0)
        return SAME_DEVICE;
    ig_device_properties profile;
    if (target->kernels.count > 0 && ig_profile_properties(target->info.profile, &profile) &&
        program->options.precision == info->precision &&
        (program->options.flags & IG_PACKAGE_FLAGS) == info->flags &&
        can_run(&device->limits, &profile.limits) &&
        !prefers_own_kernels(device, &profile.limits, target->info.code_bytes,
                             info->precision == INGOT_PRECISION_F16)) {
        *limits = profile.limits;
        return WITHIN_PROFILE;
    }
    return has_same_features ? SAME_FEATURES : UNUSABLE;
}

/* Of two profiles that both fit, the one with wider subgroups or matrices, or with more registers,
 * is the faster. */
static uint32_t capability(const ig_limits *limits)
{
    return limits->subgroup_size + limits->mma_m + limits->core.thread_registers;
}

void ig_choose_stored_target(ingot_program *program)
{
    const ig_package *package = program->model->model->package;
    const ig_device_properties *device = &program->device->device->properties;
    const ig_limits *own = &device->limits;
    program->limits = *own;
    program->limits.max_dispatch_work = ig_work_per_submission(device);
    if (!package)
        return;
    if (package->info.precision == INGOT_PRECISION_F16)
        program->options.precision = INGOT_PRECISION_F16;
    program->options.flags |= package->info.flags;
    fit best = UNUSABLE;
    for (size_t i = 0; i < package->targets.count && !program->is_dry_run; i++) {
        ig_limits limits = *own;
        fit rating = rate(program, &package->targets.items[i], &limits);
        bool is_more_capable = capability(&limits) > capability(&program->limits);
        if (rating < best || (rating == best && !(rating == WITHIN_PROFILE && is_more_capable)))
            continue;
        best = rating;
        program->stored = &package->targets.items[i];
        program->limits = limits;
    }
    /* The sizes of buffers shape few kernels, and a model that the device can hold must run. */
    program->limits.max_buffer_bytes = own->max_buffer_bytes;
    program->limits.max_binding_bytes = own->max_binding_bytes;
    program->limits.max_dispatch_work = ig_work_per_submission(device);
    if (!own->is_cpu)
        ig_log(&program->device->logger, INGOT_LOG_TRACE,
               "the package's kernels for this device: %s",
               program->stored ? program->stored->info.profile : "none");
}

/* ---- Shapes and kernels ---- */

bool ig_package_declares(const ig_model *model, const ingot_tensor *inputs)
{
    const ingot_package_info *info = model->package ? &model->package->info : NULL;
    for (size_t set = 0; info && set < info->input_set_count; set++) {
        size_t i = 0;
        while (i < model->input_count &&
               ig_have_same_shape(&inputs[i], &info->input_sets[set * model->input_count + i]))
            i++;
        if (i == model->input_count)
            return true;
    }
    return false;
}

const kir_kernel *ig_with_stored_code(const ingot_program *program, ig_arena *arena,
                                      const kir_kernel *kernel)
{
    const ig_package_target *target = program->stored;
    const ig_package_kernel *found =
        target ? ig_table_get(&target->kernels_by_key, kernel->key) : NULL;
    if (!found)
        return kernel;
    const ig_package_library *library = &target->libraries.items[found->library];
    kir_stored_code code = {
        .code = library->spirv, .binary = library->metallib, .entry_point = found->entry_point};
    if (target->language != IG_SPIRV)
        code.code = (ig_bytes){(const uint8_t *)library->source, strlen(library->source)};
    if (code.code.size == 0 && (code.binary.size == 0 || target->language != IG_MSL))
        return kernel;
    kir_kernel *copy = IG_COPY(arena, kir_kernel, kernel, 1);
    copy->stored = IG_COPY(arena, kir_stored_code, &code, 1);
    return copy;
}
