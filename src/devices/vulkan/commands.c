/* Steps, recorded once into command buffers and replayed. */
#include <assert.h>
#include <stdlib.h>

#include "base/checked.h"
#include "devices/common.h"
#include "devices/features.h"
#include "devices/vulkan/context.h"

typedef struct vk_commands {
    VkCommandPool pool;
    VkCommandBuffer *parts; /* each is one submission; ordinary models have one */
    size_t part_count;
    VkFence fence;
    bool is_running;
    VkDescriptorPool descriptors;
    vk_buffer uniforms; /* the parameters that are not push constants */
    ig_mapped_buffers mapped;
    VkQueryPool timestamps; /* if timed: one before the first step, and one after each */
    size_t step_count;
} vk_commands;

typedef struct recorder {
    vk_device *device;
    vk_commands *commands;
    VkCommandBuffer part; /* the one being written */
    uint64_t part_work;
    uint64_t uniform_offset;
    VkPipeline bound;
} recorder;

/* ---- Resources ---- */

static uint64_t uniform_capacity(const ig_step *step)
{
    return (uint64_t)ig_round_up(ig_spirv_uniform_bytes(step->param_count), IG_ALIGNMENT);
}

static ingot_status create_timestamps(vk_device *d, vk_commands *c, ingot_error *error)
{
    if (d->profile.timestamp_bits == 0)
        return ig_fail(error, INGOT_UNSUPPORTED, "%s cannot time its kernels",
                       d->base.properties.name);
    VkQueryPoolCreateInfo info = {VK_TYPE(QUERY_POOL_CREATE_INFO),
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)c->step_count + 1};
    return VK_CREATE(d, QueryPool, &info, &c->timestamps, "create timestamps", error);
}

static ingot_status create_resources(vk_device *d, vk_commands *c, const ig_recording *recording,
                                     ingot_error *error)
{
    uint32_t step_count = (uint32_t)recording->count, binding_count = 1; /* 0 is not allowed */
    uint64_t uniform_bytes = 0;
    for (uint32_t i = 0; i < step_count; i++) {
        const ig_step *step = &recording->steps[i];
        IG_TRY(ig_check_step(&d->base.properties.limits, step, error));
        IG_TRY(vk_check_loops(d, step, error));
        binding_count += step->binding_count;
        uniform_bytes += uniform_capacity(step);
    }
    c->step_count = step_count;
    c->parts = calloc(step_count + 1, sizeof(VkCommandBuffer));
    if (!c->parts)
        return ig_out_of_memory(error);
    IG_TRY(ig_list_mapped_buffers(recording, &c->mapped, error));

    const VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, binding_count},
                                          {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, step_count}};
    VkDescriptorPoolCreateInfo info = {VK_TYPE(DESCRIPTOR_POOL_CREATE_INFO), .maxSets = step_count,
                                       .poolSizeCount = IG_COUNT(sizes), .pPoolSizes = sizes};
    if (step_count > 0)
        IG_TRY(VK_CREATE(d, DescriptorPool, &info, &c->descriptors, "create descriptors", error));
    if (uniform_bytes > 0) /* every thread reads them, so they belong on the device */
        IG_TRY(vk_allocate_buffer(d, uniform_bytes, IG_MEMORY_DEVICE, &c->uniforms, error));
    if (recording->is_timed)
        IG_TRY(create_timestamps(d, c, error));
    IG_TRY(vk_create_command_pool(d, 0, &c->pool, error));
    return vk_create_fence(d, &c->fence, error);
}

/* ---- Recording ---- */

static void describe_span(vk_device *d, VkDescriptorSet set, uint32_t binding,
                          VkDescriptorType type, ig_span span)
{
    const vk_buffer *buffer = vk_buffer_of(span.buffer);
    VkDescriptorBufferInfo range = {buffer->handle, span.bytes ? span.offset : 0,
                                    ig_padded_bytes(span.bytes)};
    assert(range.offset % IG_ALIGNMENT == 0 && range.offset + range.range <= buffer->head.bytes);
    VkWriteDescriptorSet write = {VK_TYPE(WRITE_DESCRIPTOR_SET), .dstSet = set,
                                  .dstBinding = binding,         .descriptorCount = 1,
                                  .descriptorType = type,        .pBufferInfo = &range};
    d->vk.UpdateDescriptorSets(d->handle, 1, &write, 0, NULL);
}

static ingot_status bind_arguments(recorder *r, const ig_step *step, const vk_layout *layout,
                                   ingot_error *error)
{
    vk_device *d = r->device;
    assert(step->binding_count == layout->binding_count);
    VkDescriptorSetAllocateInfo info = {VK_TYPE(DESCRIPTOR_SET_ALLOCATE_INFO),
                                        .descriptorPool = r->commands->descriptors,
                                        .descriptorSetCount = 1, .pSetLayouts = &layout->set};
    VkDescriptorSet set;
    VK_TRY(d->vk.AllocateDescriptorSets(d->handle, &info, &set), "allocate descriptors", error);
    for (uint32_t i = 0; i < step->binding_count; i++)
        describe_span(d, set, i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, step->bindings[i]);

    uint32_t pushed = (uint32_t)ig_min(step->param_count, IG_SPIRV_PUSHED_PARAMS);
    if (layout->has_uniform) {
        ig_span rest = {(ig_buffer *)&r->commands->uniforms, r->uniform_offset,
                        sizeof *step->params * (step->param_count - pushed)};
        IG_TRY(vk_write(&d->base, rest, step->params + pushed, error));
        describe_span(d, set, step->binding_count, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, rest);
        r->uniform_offset += uniform_capacity(step);
    }
    if (pushed > 0)
        d->vk.CmdPushConstants(r->part, layout->pipeline, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                               4 * pushed, step->params);
    d->vk.CmdBindDescriptorSets(r->part, VK_PIPELINE_BIND_POINT_COMPUTE, layout->pipeline, 0, 1,
                                &set, 0, NULL);
    return INGOT_OK;
}

static ingot_status record_dispatch(recorder *r, const ig_step *step, ingot_error *error)
{
    const vk_api *vk = &r->device->vk;
    const vk_kernel *kernel = (const vk_kernel *)step->kernel;
    if (kernel->pipeline != r->bound)
        vk->CmdBindPipeline(r->part, VK_PIPELINE_BIND_POINT_COMPUTE, kernel->pipeline);
    r->bound = kernel->pipeline;
    IG_TRY(bind_arguments(r, step, kernel->layout, error));
    vk->CmdDispatch(r->part, step->groups[0], step->groups[1], step->groups[2]);
    r->part_work += step->work;
    return INGOT_OK;
}

static ingot_status begin_part(recorder *r, ingot_error *error)
{
    vk_commands *c = r->commands;
    IG_TRY(vk_allocate_commands(r->device, c->pool, &r->part, error));
    c->parts[c->part_count++] = r->part;
    r->part_work = 0;
    r->bound = VK_NULL_HANDLE;
    VkCommandBufferBeginInfo info = {VK_TYPE(COMMAND_BUFFER_BEGIN_INFO)};
    return vk_check(r->device->vk.BeginCommandBuffer(r->part, &info), "record commands", error);
}

static ingot_status end_part(recorder *r, ingot_error *error)
{
    return vk_check(r->device->vk.EndCommandBuffer(r->part), "record commands", error);
}

static void record_timestamp(recorder *r, size_t index)
{
    if (r->commands->timestamps)
        r->device->vk.CmdWriteTimestamp(r->part, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                        r->commands->timestamps, (uint32_t)index);
}

static ingot_status record_steps(recorder *r, const ig_recording *recording, ingot_error *error)
{
    vk_device *d = r->device;
    IG_TRY(begin_part(r, error));
    if (recording->is_timed)
        d->vk.CmdResetQueryPool(r->part, r->commands->timestamps, 0,
                                (uint32_t)recording->count + 1);
    vk_record_transfers(d, r->part, recording->before);
    record_timestamp(r, 0);
    bool runs_each_alone =
        recording->is_timed || d->base.properties.turned_off & IG_OPTIONAL_OVERLAP;
    for (size_t i = 0; i < recording->count; i++) {
        const ig_step *step = &recording->steps[i];
        if (r->part_work > 0 &&
            r->part_work + step->work > ig_work_per_submission(&d->base.properties)) {
            IG_TRY(end_part(r, error));
            IG_TRY(begin_part(r, error));
        }
        /* The first step follows whatever was submitted before. */
        if (i == 0 || step->waits || runs_each_alone)
            vk_barrier(d, r->part, i == 0 ? VK_KERNELS | VK_APPLICATION : VK_KERNELS, VK_KERNELS);
        IG_TRY(record_dispatch(r, step, error));
        record_timestamp(r, i + 1);
    }
    vk_barrier(d, r->part, VK_KERNELS, VK_HOST | VK_APPLICATION);
    vk_record_transfers(d, r->part, recording->after);
    return end_part(r, error);
}

ingot_status vk_record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                       ingot_error *error)
{
    assert(recording->count + recording->before.count + recording->after.count > 0);
    recorder r = {.device = vk_device_of(device), .commands = calloc(1, sizeof(vk_commands))};
    if (!r.commands)
        return ig_out_of_memory(error);
    ingot_status status = create_resources(r.device, r.commands, recording, error);
    if (status == INGOT_OK)
        status = record_steps(&r, recording, error);
    if (status == INGOT_OK)
        *commands = (ig_commands *)r.commands;
    else
        vk_commands_destroy(device, (ig_commands *)r.commands);
    return status;
}

void vk_commands_destroy(ig_device *device, ig_commands *commands)
{
    vk_device *d = vk_device_of(device);
    vk_commands *c = (vk_commands *)commands;
    if (!c)
        return;
    if (c->is_running)
        vk_wait(device, commands, NULL);
    d->vk.DestroyFence(d->handle, c->fence, NULL);
    d->vk.DestroyCommandPool(d->handle, c->pool, NULL);
    d->vk.DestroyQueryPool(d->handle, c->timestamps, NULL);
    d->vk.DestroyDescriptorPool(d->handle, c->descriptors, NULL);
    vk_free_buffer(d, &c->uniforms);
    free(c->mapped.items);
    free(c->parts);
    free(c);
}

/* ---- Replaying ---- */

static void set_running(vk_commands *c, bool is_running)
{
    c->is_running = is_running;
    ig_set_buffers_running(c->mapped, is_running);
}

ingot_status vk_submit(ig_device *device, ig_commands *commands, ingot_error *error)
{
    vk_commands *c = (vk_commands *)commands;
    assert(!c->is_running);
    IG_TRY(vk_enqueue(vk_device_of(device), c->parts, c->part_count, c->fence, error));
    set_running(c, true);
    return INGOT_OK;
}

ingot_status vk_wait(ig_device *device, ig_commands *commands, ingot_error *error)
{
    vk_commands *c = (vk_commands *)commands;
    assert(c->is_running);
    ingot_status status = vk_await(vk_device_of(device), c->fence, error);
    set_running(c, false);
    return status;
}

bool vk_has_finished(ig_device *device, ig_commands *commands)
{
    vk_device *d = vk_device_of(device);
    VkResult result = d->vk.GetFenceStatus(d->handle, ((vk_commands *)commands)->fence);
    if (result == VK_ERROR_DEVICE_LOST)
        ig_device_lose(device, NULL);
    return result != VK_NOT_READY;
}

ingot_status vk_read_times(ig_device *device, ig_commands *commands, double *microseconds,
                           ingot_error *error)
{
    vk_device *d = vk_device_of(device);
    const vk_commands *c = (const vk_commands *)commands;
    assert(c->timestamps && !c->is_running);
    uint64_t valid_bits = UINT64_MAX >> (64 - d->profile.timestamp_bits), ticks[2];
    for (size_t i = 0; i < c->step_count; i++) {
        VkResult result = d->vk.GetQueryPoolResults(
            d->handle, c->timestamps, (uint32_t)i, 2, sizeof ticks, ticks, sizeof *ticks,
            VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
        IG_TRY(vk_check_queue(d, result, "read timestamps", error));
        microseconds[i] =
            (double)((ticks[1] - ticks[0]) & valid_bits) * d->profile.nanoseconds_per_tick / 1000;
    }
    return INGOT_OK;
}
