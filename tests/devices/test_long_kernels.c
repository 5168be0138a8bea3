/* A kernel that could trip a GPU's watchdog is cut into several launches. */
#include "gpu.h"
#include "ingot/verify.h"
#include "runtime/objects.h"

static const ig_device_ops *own_ops;
static uint32_t cut_kinds; /* a bit for each kind of group */

static ingot_status record_and_watch(ig_device *device, const ig_recording *recording,
                                     ig_commands **commands, ingot_error *error)
{
    for (size_t i = 1; i < recording->count; i++) {
        const ig_group *group = recording->steps[i].group;
        if (group && group == recording->steps[i - 1].group)
            cut_kinds |= 1U << group->kind;
    }
    return own_ops->record(device, recording, commands, error);
}

/* The self-test compares a kernel from each generator with the CPU. */
static void every_kind_of_kernel_is_right_when_it_is_cut(void **state)
{
    gpu *g = *state;
    ingot_device *device;
    const ingot_device_options options = {
        sizeof options, .limits = g->config.limits == IG_PHONE_LIMITS ? "phone" : NULL};
    MUST(g, ingot_device_open, g->driver->name, &options, &device);
    ig_device_ops ops = *(own_ops = device->device->ops);
    ops.record = record_and_watch;
    device->device->ops = &ops;
    device->device->properties.limits.cores = 2;
    device->device->properties.work_per_core = 500;
    cut_kinds = 0;
    ingot_verify_report *report;
    MUST(g, ingot_device_self_test, device, NULL, &report);
    assert_true(report->passed);
    const uint32_t kinds = 1U << IG_GROUP_ROWS | 1U << IG_GROUP_MATMUL | 1U << IG_GROUP_ATTENTION;
    assert_int_equal(cut_kinds & kinds, kinds);
    ingot_verify_report_release(report);
    ingot_device_release(device);
}

/* The generators cut the same way for every device, and this one compiles the fastest. */
int main(void)
{
    struct CMUnitTest tests[] = {cmocka_unit_test(every_kind_of_kernel_is_right_when_it_is_cut)};
    return gpu_run_cuda(tests, IG_COUNT(tests));
}
