/* Reads what the driver's compiler says of a pipeline, by VK_KHR_pipeline_executable_properties. */
#include "devices/vulkan/context.h"

enum { MAX_STATISTICS = 64 };

/* Each driver names its own. Turnip counts its stores to private memory, which only spills use,
 * since kernels have no private arrays. RADV's scalar registers spill into vector ones, which costs
 * no access to memory. */
static const char *const spill_names[] = {"Spilled VGPRs", "Spills", "Spill Count", "STP Count",
                                          NULL};
static const char *const instruction_names[] = {"Instructions", "Instruction Count", NULL};

static bool read_if_named(const VkPipelineExecutableStatisticKHR *statistic,
                          const char *const *names, uint32_t *count)
{
    while (*names && strcmp(*names, statistic->name) != 0)
        names++;
    bool is_integer = statistic->format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR ||
                      statistic->format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR;
    if (!*names || !is_integer)
        return false;
    *count = (uint32_t)statistic->value.u64;
    return true;
}

void vk_read_statistics(vk_device *d, vk_kernel *kernel)
{
    VkPipelineExecutableInfoKHR info = {VK_TYPE(PIPELINE_EXECUTABLE_INFO_KHR),
                                        .pipeline = kernel->pipeline};
    VkPipelineExecutableStatisticKHR all[MAX_STATISTICS];
    uint32_t count = MAX_STATISTICS;
    for (uint32_t i = 0; i < count; i++)
        all[i] = (VkPipelineExecutableStatisticKHR){VK_TYPE(PIPELINE_EXECUTABLE_STATISTIC_KHR)};
    if (d->vk.GetPipelineExecutableStatisticsKHR(d->handle, &info, &count, all) < VK_SUCCESS)
        return;
    ig_kernel_statistics *own = &kernel->statistics;
    for (uint32_t i = 0; i < count; i++) {
        own->has_spill_count |= read_if_named(&all[i], spill_names, &own->spills);
        read_if_named(&all[i], instruction_names, &own->instructions);
    }
}

ig_kernel_statistics vk_kernel_statistics(const ig_kernel *kernel)
{
    return ((const vk_kernel *)kernel)->statistics;
}
