/* The state of an open OpenCL device, and the functions that the files of this driver share. */
#ifndef IG_DEVICES_OPENCL_OPENCL_H
#define IG_DEVICES_OPENCL_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include "devices/common.h"
#include "emit/source.h"

/* ---- loader.c ---- */

#define IG_CL_FUNCTIONS(X)       \
    X(GetPlatformIDs)            \
    X(GetPlatformInfo)           \
    X(GetDeviceIDs)              \
    X(GetDeviceInfo)             \
    X(CreateContext)             \
    X(ReleaseContext)            \
    X(CreateCommandQueue)        \
    X(ReleaseCommandQueue)       \
    X(RetainContext)             \
    X(RetainCommandQueue)        \
    X(GetCommandQueueInfo)       \
    X(CreateImage)               \
    X(GetImageInfo)              \
    X(GetMemObjectInfo)          \
    X(RetainMemObject)           \
    X(EnqueueCopyBuffer)         \
    X(EnqueueCopyBufferToImage)  \
    X(EnqueueCopyImageToBuffer)  \
    X(GetEventInfo)              \
    X(CreateBuffer)              \
    X(ReleaseMemObject)          \
    X(EnqueueWriteBuffer)        \
    X(EnqueueReadBuffer)         \
    X(EnqueueMapBuffer)          \
    X(EnqueueUnmapMemObject)     \
    X(CreateProgramWithSource)   \
    X(CreateProgramWithBinary)   \
    X(GetProgramInfo)            \
    X(BuildProgram)              \
    X(GetProgramBuildInfo)       \
    X(RetainProgram)             \
    X(ReleaseProgram)            \
    X(CreateKernel)              \
    X(GetKernelWorkGroupInfo)    \
    X(SetKernelArg)              \
    X(ReleaseKernel)             \
    X(EnqueueNDRangeKernel)      \
    X(EnqueueMarkerWithWaitList) \
    X(Flush)                     \
    X(Finish)                    \
    X(WaitForEvents)             \
    X(GetEventProfilingInfo)     \
    X(ReleaseEvent)

typedef struct ig_cl_api {
#define IG_CL_MEMBER(name) __typeof__ (&cl##name)(name);
    IG_CL_FUNCTIONS(IG_CL_MEMBER)
#undef IG_CL_MEMBER
} ig_cl_api;

IG_MUST_CHECK ingot_status ig_cl_load(ig_cl_api *cl, ingot_error *error);
/* The status for an OpenCL result, whose message says that it could not `action`. */
IG_MUST_CHECK ingot_status ig_cl_check(cl_int result, const char *action, ingot_error *error);

/* ---- discovery.c ---- */

typedef struct ig_cl_inventory {
    size_t count;
    cl_platform_id platforms[IG_MAX_DEVICES];
    cl_device_id ids[IG_MAX_DEVICES];
    ig_device_properties properties[IG_MAX_DEVICES];
} ig_cl_inventory;

/* The usable devices of every platform; fails if there is none. */
IG_MUST_CHECK ingot_status ig_cl_discover(const ig_cl_api *cl, ig_cl_inventory *found,
                                          ingot_error *error);

/* Lists only the application's device, which may be a sub-device of a discovered one. */
IG_MUST_CHECK ingot_status ig_cl_examine(const ig_cl_api *cl, cl_device_id id,
                                         ig_cl_inventory *found, ingot_error *error);

/* ---- driver.c ---- */

typedef struct ig_cl_device {
    ig_device base;
    ig_cl_api cl;
    ig_pool *pool;
    cl_device_id id;
    cl_context context;
    /* `queue` orders all work. Profiling may slow every launch, so timed runs use `timed_queue`. */
    cl_command_queue queue, timed_queue;
    ig_cache *cache;
} ig_cl_device;

/* ---- buffers.c ---- */

/* Kernels may not use a buffer while it is mapped. So an IG_MEMORY_HOST buffer has a second, mapped
 * buffer as its mirror. A submission that writes the buffer ends by refreshing the mirror. */
typedef struct ig_cl_buffer {
    cl_mem memory, mirror_memory;
    char *mirror;
    size_t bytes;
} ig_cl_buffer;

ingot_status ig_cl_buffer_create(ig_device *device, uint64_t bytes, ig_memory memory,
                                 ig_buffer **created, ingot_error *error);
void ig_cl_buffer_destroy(ig_device *device, ig_buffer *handle);
ingot_status ig_cl_write(ig_device *device, ig_span to, const void *from, ingot_error *error);
ingot_status ig_cl_read(ig_device *device, ig_span from, void *to, ingot_error *error);

/* ---- images.c ---- */

ingot_status ig_cl_buffer_adopt(ig_device *device, uint64_t handle, uint64_t *bytes,
                                ig_buffer **result, ingot_error *error);
uint64_t ig_cl_buffer_handle(const ig_buffer *buffer);
ingot_status ig_cl_image_create(ig_device *device, const ingot_image_shape *shape, ig_image **image,
                                ingot_error *error);
ingot_status ig_cl_image_adopt(ig_device *device, uint64_t handle, int layout,
                               ingot_image_shape *shape, ig_image **image, ingot_error *error);
uint64_t ig_cl_image_handle(const ig_image *image);
void ig_cl_image_destroy(ig_device *device, ig_image *image);
ingot_status ig_cl_enqueue_transfers(const ig_cl_device *d, cl_command_queue queue,
                                     const ig_transfer *transfers, size_t count,
                                     ingot_error *error);

/* ---- programs.c ---- */

typedef struct ig_cl_kernel {
    cl_program program; /* it may hold other kernels too */
    size_t position, threads;
    kir_binding bindings[];
} ig_cl_kernel;

ingot_status ig_cl_compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                           ig_kernel **kernels, ingot_error *error);
void ig_cl_kernel_destroy(ig_device *device, ig_kernel *kernel);

/* ---- commands.c ---- */

ingot_status ig_cl_record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                          ingot_error *error);
void ig_cl_commands_destroy(ig_device *device, ig_commands *commands);
/* Waits for all of a queue's work. */
IG_MUST_CHECK ingot_status ig_cl_finish(ig_device *device, cl_command_queue queue,
                                        ingot_error *error);
ingot_status ig_cl_submit(ig_device *device, ig_commands *commands, ingot_error *error);
ingot_status ig_cl_wait(ig_device *device, ig_commands *commands, ingot_error *error);
bool ig_cl_has_finished(ig_device *device, ig_commands *commands);
ingot_status ig_cl_read_times(ig_device *device, ig_commands *commands, double *microseconds,
                              ingot_error *error);

#endif
