/* The state of an open CUDA device, and the functions that the files of this driver share. */
#ifndef IG_DEVICES_CUDA_CONTEXT_H
#define IG_DEVICES_CUDA_CONTEXT_H

#include <pthread.h>

#include "devices/common.h"
#include "devices/cuda/api.h"
#include "devices/staging.h"

/* What the driver says of a GPU. */
typedef struct cu_gpu {
    int ordinal, handle;
    int capability; /* ten times the major version, plus the minor */
    uint32_t max_image_width, max_image_height, max_image_layers;
    ig_device_properties properties;
} cu_gpu;

/* The application's own, as the driver's `adopt` takes them. Either may be null. */
typedef struct cu_queue {
    cu_context context;
    cu_stream stream;
} cu_queue;

typedef struct cu_buffer {
    ig_buffer_head head; /* the device sees mapped memory at the host's address */
    cu_address address;
    bool is_borrowed;
} cu_buffer;

typedef struct cu_image {
    cu_array array;
    size_t row_bytes, height, layers;
    bool is_borrowed;
} cu_image;

typedef struct cu_kernel {
    cu_module module;
    cu_function function;
    uint32_t threads, shared_bytes, tensor_map_count, weight_bindings;
    bool streams_weights;
    ig_ptx_arguments layout;
} cu_kernel;

typedef struct cu_device {
    ig_device base;
    cu_api cu;
    cu_gpu gpu;
    ig_ptx_target target;
    ig_pool *pool;
    ig_cache *cache;
    cu_context context;
    cu_stream stream;   /* orders all work */
    bool is_adopted;    /* the context and the stream are the application's */
    ig_staging staging; /* its memory is allocated by the first transfer that needs it */
    cu_event slot_events[IG_STAGING_SLOTS];
    ig_kernel *marker; /* an empty kernel, compiled for the first timed commands */
    pthread_mutex_t staging_lock, marker_lock;
} cu_device;

static inline cu_device *cu_device_of(ig_device *device)
{
    return (cu_device *)device;
}

static inline cu_buffer *cu_buffer_of(ig_buffer *buffer)
{
    return (cu_buffer *)buffer;
}

static inline cu_address cu_address_of(ig_span span)
{
    return cu_buffer_of(span.buffer)->address + span.offset;
}

/* For the calls that take a device's address, or a number, as a pointer. */
static inline void *cu_as_pointer(uint64_t value)
{
    return (void *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr) */
}

/* ---- stream.c ---- */

/* Calls cuNAME with the device's context current. The thread's own context is put back, since the
 * application may be using CUDA too. */
#define CU_CALL(d, name, ...) CU_IN_CONTEXT(d, (d)->cu.name(__VA_ARGS__))
#define CU_IN_CONTEXT(d, call)                                                        \
    ((d)->cu.CtxPushCurrent((d)->context) == CUDA_SUCCESS ? cu_leave_context(d, call) \
                                                          : CUDA_ERROR_CONTEXT_IS_DESTROYED)
cu_result cu_leave_context(const cu_device *, cu_result);

/* As cu_explain. If the error is one that spoils the context for good, it also loses the device. */
IG_MUST_CHECK ingot_status cu_check(cu_device *, cu_result, const char *action, ingot_error *);
#define CU_TRY(d, action, error, ...)                       \
    do {                                                    \
        cu_result try_result_ = CU_CALL(d, __VA_ARGS__);    \
        if (try_result_ != CUDA_SUCCESS)                    \
            return cu_check(d, try_result_, action, error); \
    } while (0)

IG_MUST_CHECK ingot_status cu_create_event(cu_device *, cu_event *, ingot_error *);
void cu_destroy_event(cu_device *, cu_event);
/* Marks the end of the work so far. On failure none of that work is left running. */
IG_MUST_CHECK ingot_status cu_record_event(cu_device *, cu_event, ingot_error *);
ingot_status cu_await(cu_device *, cu_event, ingot_error *);
ingot_status cu_await_all(cu_device *, ingot_error *);
uint64_t cu_stream_handle(ig_device *);
ingot_status cu_order_streams(ig_device *, ig_stream_order, ingot_error *);

/* ---- discovery.c ---- */

/* In the driver's order, so that cuda:N is the same GPU as in other libraries. Fails if there is no
 * GPU that Ingot can use. */
IG_MUST_CHECK ingot_status cu_discover(const cu_api *, cu_gpu gpus[IG_MAX_DEVICES], size_t *count,
                                       ingot_error *);
/* Sets the target and the properties of a device whose `gpu` is known. */
IG_MUST_CHECK ingot_status cu_choose_target(cu_device *, ig_imposed_limits, ingot_error *);

/* ---- buffers.c ---- */

ingot_status cu_buffer_create(ig_device *, uint64_t bytes, ig_memory, ig_buffer **, ingot_error *);
ingot_status cu_buffer_adopt(ig_device *, uint64_t handle, uint64_t *bytes, ig_buffer **,
                             ingot_error *);
uint64_t cu_buffer_handle(const ig_buffer *);
void cu_buffer_destroy(ig_device *, ig_buffer *);
ingot_status cu_write(ig_device *, ig_span to, const void *from, ingot_error *);
ingot_status cu_read(ig_device *, ig_span from, void *to, ingot_error *);
void cu_destroy_staging(cu_device *);

/* ---- images.c ---- */

ingot_status cu_image_create(ig_device *, const ingot_image_shape *, ig_image **, ingot_error *);
ingot_status cu_image_adopt(ig_device *, uint64_t handle, int layout, ingot_image_shape *,
                            ig_image **, ingot_error *);
uint64_t cu_image_handle(const ig_image *);
void cu_image_destroy(ig_device *, ig_image *);

/* ---- modules.c ---- */

ingot_status cu_compile(ig_device *, const kir_kernel *const *, size_t count, ig_kernel **,
                        ingot_error *);
void cu_kernel_destroy(ig_device *, ig_kernel *);
/* Makes sure that the device has its `marker`. */
IG_MUST_CHECK ingot_status cu_compile_marker(cu_device *, ingot_error *);

/* ---- graphs.c ---- */

/* Step i writes a uint64_t timestamp to `timestamps`[i], and a marker after the last step writes
 * one more. `timestamps` is 0 for commands that are not timed. The result is null if there is
 * nothing to run. */
IG_MUST_CHECK ingot_status cu_build_graph(cu_device *, const ig_recording *, cu_address timestamps,
                                          cu_graph_exec *, ingot_error *);

/* CUDA refuses to launch such a step, so graphs leave it out. */
static inline bool cu_is_empty(const ig_step *step)
{
    return !step->groups[0] || !step->groups[1] || !step->groups[2];
}

/* ---- commands.c ---- */

ingot_status cu_record(ig_device *, const ig_recording *, ig_commands **, ingot_error *);
void cu_commands_destroy(ig_device *, ig_commands *);
ingot_status cu_submit(ig_device *, ig_commands *, ingot_error *);
ingot_status cu_wait(ig_device *, ig_commands *, ingot_error *);
bool cu_has_finished(ig_device *, ig_commands *);
ingot_status cu_read_times(ig_device *, ig_commands *, double *microseconds, ingot_error *);

#endif
