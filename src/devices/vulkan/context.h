/* An open Vulkan device, and what the files of this folder share. */
#ifndef IG_DEVICES_VULKAN_CONTEXT_H
#define IG_DEVICES_VULKAN_CONTEXT_H

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "devices/common.h"
#include "devices/staging.h"
#include "devices/vulkan/open.h"
#include "devices/vulkan/properties.h"

typedef struct vk_buffer {
    ig_buffer_head head;
    VkBuffer handle;
    VkDeviceMemory memory;
    bool is_staged; /* the host reaches it through the staging slots */
    bool is_borrowed;
} vk_buffer;

/* Kernels that have the same bindings share one. */
typedef struct vk_layout {
    struct vk_layout *next;
    uint32_t binding_count;
    bool has_uniform;
    VkDescriptorSetLayout set;
    VkPipelineLayout pipeline;
} vk_layout;

typedef struct vk_kernel {
    VkPipeline pipeline;
    const vk_layout *layout;
    ig_kernel_statistics statistics;
    /* For vk_check_loops, on drivers that need it. */
    kir_inst *insts;
    uint32_t inst_count, threads;
} vk_kernel;

typedef struct vk_device {
    ig_device base;
    vk_api vk;
    vk_profile profile;
    ig_pool *pool;
    ig_cache *cache;
    VkDevice handle;
    VkQueue queue;
    ingot_vulkan_device adopted; /* zeroed unless the device is the application's */
    struct vk_staging *staging;  /* made by the first transfer that needs it */
    vk_layout *layouts;
    pthread_mutex_t staging_lock, layouts_lock, queue_lock; /* the queue's is taken last */
} vk_device;

static inline vk_device *vk_device_of(ig_device *device)
{
    return (vk_device *)device;
}

static inline vk_buffer *vk_buffer_of(ig_buffer *buffer)
{
    return (vk_buffer *)buffer;
}

/* Calls vkCreateKIND. A failed call may leave anything in the handle, so this clears it, and the
 * owner's cleanup need not know how far its set-up got. */
#define VK_CREATE(d, kind, info, object, action, error)                             \
    vk_check_created((d)->vk.Create##kind((d)->handle, info, NULL, object), object, \
                     sizeof(Vk##kind), action, error)

static inline ingot_status vk_check_created(VkResult result, void *object, size_t size,
                                            const char *action, ingot_error *error)
{
    if (result != VK_SUCCESS)
        memset(object, 0, size);
    return vk_check(result, action, error);
}

/* ---- queue.c ---- */

/* Who accesses memory on each side of a barrier. Parameter reads are separate, so that barriers
 * between steps do not invalidate the GPU's constant cache. */
typedef enum vk_actor {
    VK_KERNELS = 1,
    VK_PARAMETERS = 2,
    VK_COPIES = 4,
    VK_HOST = 8,
    VK_APPLICATION = 16 /* the application's own work, on an adopted device only */
} vk_actor;

ingot_status vk_create_command_pool(vk_device *, VkCommandPoolCreateFlags, VkCommandPool *,
                                    ingot_error *);
ingot_status vk_allocate_commands(vk_device *, VkCommandPool, VkCommandBuffer *, ingot_error *);
ingot_status vk_create_fence(vk_device *, VkFence *, ingot_error *);
/* Makes the accesses of `later` wait for those of `earlier`, and see their writes. Both are sets of
 * vk_actor. */
void vk_barrier(vk_device *, VkCommandBuffer, unsigned earlier, unsigned later);
/* As vk_check, for the calls that can find the device lost. On a lost one it always fails. */
ingot_status vk_check_queue(vk_device *, VkResult, const char *action, ingot_error *);
/* Resets the fence, and makes a submission for each command buffer. On failure none of them is left
 * running. */
ingot_status vk_enqueue(vk_device *, const VkCommandBuffer *, size_t count, VkFence, ingot_error *);
/* Later work waits for the semaphore, or earlier work signals it. `value` is 0 for a binary one. */
ingot_status vk_enqueue_semaphore(vk_device *, VkSemaphore, uint64_t value, bool signals,
                                  ingot_error *);
ingot_status vk_await(vk_device *, VkFence, ingot_error *);
ingot_status vk_await_all(vk_device *, ingot_error *);

/* ---- memory.c ---- */

ingot_status vk_allocate_memory(vk_device *, const VkMemoryRequirements *,
                                VkMemoryPropertyFlags flags, VkDeviceMemory *, ingot_error *);
/* `buffer` starts zeroed, and must be freed even if this fails. */
ingot_status vk_allocate_buffer(vk_device *, uint64_t bytes, ig_memory, vk_buffer *, ingot_error *);
void vk_free_buffer(vk_device *, vk_buffer *);
ingot_status vk_buffer_create(ig_device *, uint64_t bytes, ig_memory, ig_buffer **, ingot_error *);
void vk_buffer_destroy(ig_device *, ig_buffer *);
ingot_status vk_buffer_adopt(ig_device *, uint64_t handle, uint64_t *bytes, ig_buffer **,
                             ingot_error *);
uint64_t vk_buffer_handle(const ig_buffer *);

/* ---- images.c ---- */

ingot_status vk_image_create(ig_device *, const ingot_image_shape *, ig_image **, ingot_error *);
ingot_status vk_image_adopt(ig_device *, uint64_t handle, int layout, ingot_image_shape *,
                            ig_image **, ingot_error *);
uint64_t vk_image_handle(const ig_image *);
void vk_image_destroy(ig_device *, ig_image *);
/* Records the transfers, with barriers between them and all other work. */
void vk_record_transfers(vk_device *, VkCommandBuffer, ig_transfers);

/* ---- transfer.c ---- */

ingot_status vk_write(ig_device *, ig_span to, const void *from, ingot_error *);
ingot_status vk_read(ig_device *, ig_span from, void *to, ingot_error *);
void vk_finish_transfers(vk_device *);
void vk_destroy_staging(vk_device *);

/* ---- statistics.c ---- */

/* For a pipeline that was asked to keep them. */
void vk_read_statistics(vk_device *, vk_kernel *);
ig_kernel_statistics vk_kernel_statistics(const ig_kernel *);

/* ---- pipelines.c ---- */

ingot_status vk_compile(ig_device *, const kir_kernel *const *, size_t count, ig_kernel **,
                        ingot_error *);
void vk_kernel_destroy(ig_device *, ig_kernel *);
/* Refuses a step whose loops the driver might cut short, given the step's parameters. */
IG_MUST_CHECK ingot_status vk_check_loops(const vk_device *, const ig_step *, ingot_error *);
void vk_destroy_layouts(vk_device *);

/* ---- commands.c ---- */

ingot_status vk_record(ig_device *, const ig_recording *, ig_commands **, ingot_error *);
void vk_commands_destroy(ig_device *, ig_commands *);
ingot_status vk_submit(ig_device *, ig_commands *, ingot_error *);
ingot_status vk_wait(ig_device *, ig_commands *, ingot_error *);
bool vk_has_finished(ig_device *, ig_commands *);
ingot_status vk_read_times(ig_device *, ig_commands *, double *microseconds, ingot_error *);

#endif
