/* The interface that every device implements. Devices know buffers, kernels and dispatches, never
 * operators.
 *
 * Any thread may call any function; one thread at a time uses a given ig_commands. */
#ifndef IG_DEVICES_DEVICE_H
#define IG_DEVICES_DEVICE_H

#include "base/threads.h"
#include "devices/cache.h"
#include "emit/code.h"
#include "graph/group.h"
#include "graph/limits.h"
#include "ingot/image.h"
#include "kir/async.h"
#include "kir/kernel.h"

typedef struct ig_device ig_device;
typedef struct ig_buffer ig_buffer;
typedef struct ig_image ig_image;
typedef struct ig_kernel ig_kernel;
typedef struct ig_commands ig_commands;

/* A range of bytes in a buffer. */
typedef struct ig_span {
    ig_buffer *buffer;
    uint64_t offset, bytes;
} ig_span;

typedef enum ig_memory {
    IG_MEMORY_DEVICE,
    IG_MEMORY_HOST /* small, and read by the host after every run without a further submission */
} ig_memory;

/* One dispatch. */
typedef struct ig_step {
    /* The CPU device gets a fused group, and a binding for each of its tensors. A GPU gets a
     * kernel, with bindings that start at multiples of IG_ALIGNMENT and may overlap. */
    const ig_group *group;
    ig_kernel *kernel;
    const ig_span *bindings;
    uint32_t binding_count;
    const uint32_t *params;
    uint32_t param_count;
    const kir_tensor_map *tensor_maps; /* as many as the kernel's config says */
    uint32_t groups[3];                /* workgroups along x, y and z */
    bool waits;                        /* for all earlier steps; otherwise it may overlap them */
    uint64_t work; /* roughly, its arithmetic operations: for keeping submissions short */
} ig_step;

/* A copy on the device, of at least one byte, between spans of one size that do not overlap. They
 * may start at any multiple of their elements' size. A whole image may stand in for one of them,
 * which then has no buffer; the other holds its texels as [layers][height][width][4], and starts at
 * a multiple of 16. */
typedef struct ig_transfer {
    ig_span from, to;
    ig_image *from_image, *to_image;
} ig_transfer;

typedef struct ig_transfers {
    const ig_transfer *items;
    size_t count;
} ig_transfers;

/* The work to record as one ig_commands. It has at least one step or transfer. */
typedef struct ig_recording {
    const ig_step *steps; /* only their groups need outlive the call */
    size_t count;
    ig_span fault_word; /* where the CPU device writes a fault code from ig_cpu_run */
    bool is_timed;
    /* In the same submission as the steps. Each transfer sees all that came before it. */
    ig_transfers before, after;
} ig_recording;

/* Ways to order a CUDA device's work with the application's work on other streams. */
typedef enum ig_stream_order {
    IG_DEFAULT_STREAM_WAITS,    /* its later work waits for the device's work so far */
    IG_WAIT_FOR_DEFAULT_STREAM, /* the reverse */
    IG_WAIT_FOR_ALL_STREAMS     /* the host waits for them */
} ig_stream_order;

/* What a driver says of a kernel that it has compiled. What it does not say is 0. */
typedef struct ig_kernel_statistics {
    bool has_spill_count;
    uint32_t spills, instructions;
    uint64_t compile_ns; /* CPU time */
} ig_kernel_statistics;

typedef struct ig_device_ops {
    ingot_status (*buffer_create)(ig_device *, uint64_t bytes, ig_memory, ig_buffer **,
                                  ingot_error *);
    /* A read-only buffer over the caller's memory, at any alignment. Null on devices that cannot.
     */
    ingot_status (*buffer_wrap)(ig_device *, const void *data, uint64_t bytes, ig_buffer **,
                                ingot_error *);
    void (*buffer_destroy)(ig_device *, ig_buffer *);
    /* Both are finished with the host memory when they return, and are ordered with submissions. */
    ingot_status (*write)(ig_device *, ig_span to, const void *from, ingot_error *);
    ingot_status (*read)(ig_device *, ig_span from, void *to, ingot_error *);

    /* Kernels are compiled in a batch, so that they compile in parallel. On failure no kernel is
     * left. Cancelling the calling thread stops it between kernels. These two are null on the CPU
     * device. */
    ingot_status (*compile)(ig_device *, const kir_kernel *const *, size_t count, ig_kernel **,
                            ingot_error *);
    void (*kernel_destroy)(ig_device *, ig_kernel *);
    ig_kernel_statistics (*kernel_statistics)(const ig_kernel *); /* may be null */

    ingot_status (*record)(ig_device *, const ig_recording *, ig_commands **, ingot_error *);
    void (*commands_destroy)(ig_device *, ig_commands *);
    /* Commands must be waited for before they are submitted again. Neither call allocates. */
    ingot_status (*submit)(ig_device *, ig_commands *, ingot_error *);
    ingot_status (*wait)(ig_device *, ig_commands *, ingot_error *);
    /* Call it between submit and wait. True if wait would return at once, even with an error. */
    bool (*has_finished)(ig_device *, ig_commands *);
    /* After the wait for timed commands: the microseconds of each step. */
    ingot_status (*read_times)(ig_device *, ig_commands *, double *microseconds, ingot_error *);

    /* Only the CPU device has the next six. Its commands look up a buffer's memory on each run, so
     * a wrapped buffer may be pointed at other memory. It may be written to if it is aligned to 16
     * bytes. */
    void *(*buffer_memory)(ig_buffer *);
    void (*buffer_repoint)(ig_buffer *, void *data);
    uint64_t (*commands_bytes)(const ig_commands *);
    /* The CPU's `submit` does the work before it returns; this one does it on another thread.
     * Background submissions run in order. Other calls follow them only after `wait` or `catch_up`.
     */
    ingot_status (*submit_in_background)(ig_device *, ig_commands *, ingot_error *);
    void (*catch_up)(ig_device *);
    /* Asks such a submission to stop early. It must still be waited for. */
    void (*abandon)(ig_commands *);

    /* The rest are null on the CPU device. A handle is the API's own: a VkBuffer or VkImage, a
     * cl_mem, an MTLBuffer or MTLTexture, a device pointer or CUarray. The destroy calls also
     * release what was adopted. Commands may outlive their buffers and images, as long as they are
     * not running or run again.
     *
     * The caller sets `*bytes` if the API cannot report a buffer's size. On return it is the size.
     */
    ingot_status (*buffer_adopt)(ig_device *, uint64_t handle, uint64_t *bytes, ig_buffer **,
                                 ingot_error *);
    uint64_t (*buffer_handle)(const ig_buffer *);
    /* The format is known, and no extent is 0; the device checks its own limits. */
    ingot_status (*image_create)(ig_device *, const ingot_image_shape *, ig_image **,
                                 ingot_error *);
    /* The shape is passed and returned like `*bytes` above. `layout` is a VkImageLayout. */
    ingot_status (*image_adopt)(ig_device *, uint64_t handle, int layout, ingot_image_shape *,
                                ig_image **, ingot_error *);
    uint64_t (*image_handle)(const ig_image *);
    void (*image_destroy)(ig_device *, ig_image *);

    /* Only the CUDA device has these two. The handle of its stream is never 0. */
    uint64_t (*stream_handle)(ig_device *);
    ingot_status (*order_streams)(ig_device *, ig_stream_order, ingot_error *);

    void (*destroy)(ig_device *);
} ig_device_ops;

/* What a driver knows of a device without opening it. */
typedef struct ig_device_properties {
    char name[256], driver[256];
    ig_key build; /* tells apart drivers that have the same name and version */
    bool is_gpu;
    bool may_poll;      /* it is a discrete GPU, and the machine is not on its battery */
    bool has_addresses; /* a buffer's handle is its address, and commands keep nothing else of it */
    int preference;     /* among GPUs, the highest is the best */
    uint64_t memory_bytes;
    uint64_t work_per_core; /* see ig_work_per_submission */
    ig_limits limits;
    ig_code_target code; /* of a GPU */
    uint32_t quirks;     /* a bit for each ig_quirk_id */
    uint32_t turned_off; /* IG_OPTIONAL_* */
} ig_device_properties;

/* The most of ig_step's `work` that is safe from a GPU's watchdog, or 0 for no limit. */
static inline uint64_t ig_work_per_submission(const ig_device_properties *properties)
{
    /* GPUs with no tensor cores include the slowest of each kind. */
    return properties->limits.cores * properties->work_per_core /
           (properties->limits.mma_m ? 1 : 4);
}

struct ig_device {
    const ig_device_ops *ops;
    ig_device_properties properties;
    atomic_bool is_lost; /* see ig_device_lose */
};

/* Limits that a GPU can be held to, so that it runs what a lesser one would. */
typedef enum ig_imposed_limits {
    IG_OWN_LIMITS,
    IG_PHONE_LIMITS, /* ig_limits_restrict_to_phone, with no optional feature enabled */
    /* For the CUDA device alone: the instructions and the shared memory of a profile. */
    IG_SM_75_LIMITS,
    IG_SM_80_LIMITS,
    IG_SM_90_LIMITS
} ig_imposed_limits;

typedef struct ig_device_config {
    ig_pool *pool; /* these two outlive the device */
    const ig_logger *logger;
    ig_imposed_limits limits;
    ig_cache *cache; /* null for none; it outlives the device too */
} ig_device_config;

enum { IG_MAX_DEVICES = 16 };

typedef struct ig_driver {
    const char *name;
    /* Fails with INGOT_DEVICE_UNAVAILABLE, and the reason, if there is no device at all. */
    ingot_status (*list)(ig_device_properties properties[IG_MAX_DEVICES], size_t *count,
                         ingot_error *);
    /* `index` counts the listed devices; a negative one takes the most preferred, and `*opened`
     * tells which that was. */
    ingot_status (*open)(int index, const ig_device_config *, ig_device **, int *opened,
                         ingot_error *);
    /* Opens the application's device: `own` is an ingot_vulkan_device, a cl_command_queue, an
     * MTLCommandQueue or a cu_queue. `*opened` is its index among the listed devices, or 0 if it
     * has none. */
    ingot_status (*adopt)(void *own, const ig_device_config *, ig_device **, int *opened,
                          ingot_error *);
} ig_driver;

extern const ig_driver ig_cpu_driver, ig_vulkan_driver, ig_opencl_driver, ig_metal_driver,
    ig_cuda_driver;

#endif
