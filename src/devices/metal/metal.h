/* The state of an open Metal device, and the functions that the files of this driver share. */
#ifndef IG_DEVICES_METAL_METAL_H
#define IG_DEVICES_METAL_METAL_H

#include <pthread.h>

#include "devices/common.h"
#include "devices/metal/framework.h"

/* ---- driver.c ---- */

typedef struct ig_mtl_device {
    ig_device base;
    ig_mtl_api mtl;
    ig_pool *pool;
    const ig_logger *logger;
    ig_objc gpu, queue;
    bool has_unified_memory;
    bool shares_queue; /* with the application, whose work on it Ingot does not see */
    uint32_t max_texture_side;

    pthread_mutex_t lock; /* for the rest, and for each buffer's last_submission */
    /* Submissions are numbered from 1, and finish in order. */
    uint64_t submitted, finished;
    ig_objc latest;         /* the last command buffer, until it is known to have finished */
    _Atomic(ig_objc) fence; /* null until an untracked resource needs it */
    ig_kernel *byte_copier; /* null until a copy needs it */
} ig_mtl_device;

/* ---- buffers.c ---- */

typedef struct ig_mtl_buffer {
    ig_objc memory;
    char *contents;   /* null if only the GPU can reach it */
    bool is_internal; /* the application never sees it */
    uint64_t last_submission;
} ig_mtl_buffer;

ingot_status ig_mtl_buffer_create(ig_device *device, uint64_t bytes, ig_memory memory,
                                  ig_buffer **created, ingot_error *error);
ingot_status ig_mtl_buffer_adopt(ig_device *device, uint64_t handle, uint64_t *bytes,
                                 ig_buffer **adopted, ingot_error *error);
uint64_t ig_mtl_buffer_handle(const ig_buffer *buffer);
void ig_mtl_buffer_destroy(ig_device *device, ig_buffer *buffer);
ingot_status ig_mtl_write(ig_device *device, ig_span to, const void *from, ingot_error *error);
ingot_status ig_mtl_read(ig_device *device, ig_span from, void *to, ingot_error *error);

/* Makes the device ready to use the application's buffer or texture, if it can. It needs an
 * autorelease pool. */
IG_MUST_CHECK ingot_status ig_mtl_admit_resource(ig_mtl_device *d, ig_objc resource,
                                                 const char *kind, ingot_error *error);

static inline ig_objc ig_mtl_object_of(uint64_t handle)
{
    return (ig_objc)(uintptr_t)handle;
}

/* ---- textures.c ---- */

typedef struct ig_mtl_image {
    ig_objc texture;
    ingot_image_shape shape;
} ig_mtl_image;

ingot_status ig_mtl_image_create(ig_device *device, const ingot_image_shape *shape,
                                 ig_image **created, ingot_error *error);
ingot_status ig_mtl_image_adopt(ig_device *device, uint64_t handle, int layout,
                                ingot_image_shape *shape, ig_image **adopted, ingot_error *error);
uint64_t ig_mtl_image_handle(const ig_image *image);
void ig_mtl_image_destroy(ig_device *device, ig_image *image);
/* Encodes a transfer to or from an image. */
void ig_mtl_blit_image(const ig_mtl_api *mtl, ig_objc encoder, const ig_transfer *transfer);

/* ---- pipelines.c ---- */

typedef struct ig_mtl_kernel {
    ig_objc pipeline;
    uint32_t threads;
    uint32_t used_bindings; /* a bit for each */
} ig_mtl_kernel;

ingot_status ig_mtl_compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                            ig_kernel **kernels, ingot_error *error);
void ig_mtl_kernel_destroy(ig_device *device, ig_kernel *kernel);

/* The device's kernel that copies bytes from binding 0 to binding 1, with any number of workgroups.
 * Its parameters are the two offsets and the count. */
enum { IG_MTL_COPY_THREADS = 128 };
IG_MUST_CHECK ingot_status ig_mtl_byte_copier(ig_mtl_device *d, ig_kernel **kernel,
                                              ingot_error *error);

/* ---- recording.c ---- */

/* A dispatch, or a blit if it has no kernel. */
typedef struct ig_mtl_command {
    ig_step step;
    uint64_t params_offset;
    ig_transfer blit;
    size_t batch; /* which command buffer it goes in */
} ig_mtl_command;

typedef struct ig_mtl_commands {
    ig_arena arena;
    IG_LIST(ig_mtl_command) list;
    size_t first_step, step_count; /* where the recording's steps are in `list` */
    ig_buffer *params;
    ig_objc *batches; /* of the latest submission */
    size_t batch_count;
    uint64_t submission;
} ig_mtl_commands;

ingot_status ig_mtl_record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                           ingot_error *error);
void ig_mtl_commands_destroy(ig_device *device, ig_commands *commands);

/* ---- queue.c ---- */

ingot_status ig_mtl_submit(ig_device *device, ig_commands *commands, ingot_error *error);
ingot_status ig_mtl_wait(ig_device *device, ig_commands *commands, ingot_error *error);
bool ig_mtl_has_finished(ig_device *device, ig_commands *commands);
ingot_status ig_mtl_read_times(ig_device *device, ig_commands *commands, double *microseconds,
                               ingot_error *error);
/* Waits until no work that was committed before can touch the buffer. */
IG_MUST_CHECK ingot_status ig_mtl_wait_for_buffer(ig_mtl_device *d, const ig_mtl_buffer *buffer,
                                                  ingot_error *error);

#endif
