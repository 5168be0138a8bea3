#include "runtime/program/spills.h"

#include "runtime/program/fallback.h"

/* Each attempt takes a sixth off the registers, so the last has a third of them. */
enum { ATTEMPTS = 6, CUT = 6 };

uint32_t ig_count_spills(const ingot_program *program, const ig_kernel *kernel)
{
    const ig_device_ops *ops = program->device->device->ops;
    return kernel && ops->kernel_statistics ? ops->kernel_statistics(kernel).spills : 0;
}

/* 0 for a kernel that the program has not compiled. */
static uint32_t known_spills(ingot_program *program, const kir_kernel *code)
{
    pthread_mutex_lock(&program->mutex);
    const ig_kernel *kernel = ig_table_get(&program->kernels_by_key, code->key);
    pthread_mutex_unlock(&program->mutex);
    return ig_count_spills(program, kernel);
}

const ig_launch *ig_avoid_spills(ig_specialization *specialization, const ig_group *group,
                                 const ig_layout *layout, ig_target target, const ig_launch *launch)
{
    ingot_program *program = specialization->program;
    uint32_t least = known_spills(program, launch->kernel);
    ig_limits limits = *target.limits;
    target.limits = &limits;
    for (int attempt = 0; attempt < ATTEMPTS && least > 0; attempt++) {
        limits.core.thread_registers -= limits.core.thread_registers / CUT;
        const ig_launch *smaller = ig_generate(&specialization->arena, group, layout, &target);
        uint32_t spills = known_spills(program, smaller->kernel);
        if (spills < least && !ig_find_refusal(program, smaller->kernel)) {
            least = spills;
            launch = smaller;
        }
    }
    return launch;
}
