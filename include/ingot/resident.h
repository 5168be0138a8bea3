/* Tensors that stay on a device, runs that do not block, and a runner's memory.
 *
 * All work on one device happens in the order that it was submitted. So one runner's output may be
 * the next one's input with no wait between them, and a read sees every run submitted before it.
 *
 * If another thread is already inside a call on a runner, a second call fails with
 * INGOT_INVALID_ARGUMENT, and changes nothing. */
#ifndef INGOT_RESIDENT_H
#define INGOT_RESIDENT_H

#include "ingot/ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Device tensors ---- */

/* A dense, row-major tensor in a device's memory. Any runner on that device may bind it, and any
 * thread may use or release it. Its memory lasts until the runs that use it have finished. */
typedef struct ingot_device_tensor ingot_device_tensor;

typedef struct ingot_device_tensor_info {
    /* `data` is null on a GPU. On the cpu device it is the memory itself, which a submitted run may
     * use until that has been waited for. */
    ingot_tensor tensor;
    ingot_device *device;
    bool is_read_only;
} ingot_device_tensor_info;

typedef enum ingot_lifetime {
    INGOT_PERSISTENT = 0, /* its memory returns to the pool when it is released */
    /* Its memory returns to the pool as soon as a run that reads it has finished. From then on the
     * handle can only be released. Only one thread at a time may use it. */
    INGOT_TEMPORARY = 1
} ingot_lifetime;

/* Creates a tensor with the type and shape of `like`, and a copy of its data. With null data, the
 * contents are unspecified. */
INGOT_API ingot_status ingot_device_tensor_create(ingot_device *device, const ingot_tensor *like,
                                                  ingot_device_tensor **tensor, ingot_error *error);
/* The same, from the runner's pool. It counts against the runner's cap, and may outlive it. */
INGOT_API ingot_status ingot_runner_create_tensor(ingot_runner *runner, const ingot_tensor *like,
                                                  ingot_lifetime lifetime,
                                                  ingot_device_tensor **tensor, ingot_error *error);
/* A tensor with the type and shape of `like`, which shares the memory of another from the byte at
 * `offset`, and keeps it alive. Kernels use it in place if the offset is a multiple of 256 and its
 * size is a multiple of 16; otherwise runs copy it on the device. */
INGOT_API ingot_status ingot_device_tensor_view(ingot_device_tensor *tensor, uint64_t offset,
                                                const ingot_tensor *like,
                                                ingot_device_tensor **view, ingot_error *error);
INGOT_API void ingot_device_tensor_release(ingot_device_tensor *tensor);
INGOT_API const ingot_device_tensor_info *
ingot_device_tensor_describe(const ingot_device_tensor *tensor);

/* `from` must have the tensor's type and shape. */
INGOT_API ingot_status ingot_device_tensor_write(ingot_device_tensor *tensor,
                                                 const ingot_tensor *from, ingot_error *error);
/* `capacity` is the number of bytes at `to`. */
INGOT_API ingot_status ingot_device_tensor_read(ingot_device_tensor *tensor, void *to,
                                                size_t capacity, ingot_error *error);
/* Between tensors of one type and shape, on their device. Returns when it has finished. */
INGOT_API ingot_status ingot_device_tensor_copy(ingot_device_tensor *to, ingot_device_tensor *from,
                                                ingot_error *error);

/* ---- Inputs and outputs without copies ---- */

/* Each later run reads the tensor's current contents, until the input is set or bound again. Null
 * unsets the input. */
INGOT_API ingot_status ingot_runner_bind_input(ingot_runner *runner, size_t index,
                                               ingot_device_tensor *tensor, ingot_error *error);
/* Later runs write the output to the tensor, and fail if their shapes differ. It may be one of the
 * inputs too. Null gives the output back to the runner. */
INGOT_API ingot_status ingot_runner_bind_output(ingot_runner *runner, size_t index,
                                                ingot_device_tensor *tensor, ingot_error *error);
/* As ingot_runner_set_input, but with no copy, and for one run only: the data must stay as it is
 * until the next run, submit or profile returns, or the input is set again. */
INGOT_API ingot_status ingot_runner_lend_input(ingot_runner *runner, size_t index,
                                               const ingot_tensor *tensor, ingot_error *error);

/* The type, shape and size of an output of the last run, submit or prepare, with null data. It does
 * not wait. The shape is valid until the next of them. */
INGOT_API ingot_status ingot_runner_describe_output(ingot_runner *runner, size_t index,
                                                    ingot_tensor *tensor, ingot_error *error);
/* Copies an output of the last run straight to the caller's memory. */
INGOT_API ingot_status ingot_runner_read_output(ingot_runner *runner, size_t index, void *to,
                                                size_t capacity, ingot_error *error);
/* Gives an output of the last run or submit as a device tensor, which the caller releases. It comes
 * from the runner's pool, and later runs do not overwrite it. If the output is bound, this gives
 * the bound tensor instead. The first call for an output waits and copies on the device. Later
 * calls do neither, because runs then write that output straight into the pool. */
INGOT_API ingot_status ingot_runner_take_output(ingot_runner *runner, size_t index,
                                                ingot_device_tensor **tensor, ingot_error *error);

/* ---- Runs that do not block ---- */

/* Starts a run without waiting for it. A runner has at most one pending run. This call, and any
 * other that needs the results or the memory of the pending run, first waits for it and reports its
 * failure. Planning, uploads and a plan's steps on the host are done before this returns. */
INGOT_API ingot_status ingot_runner_submit(ingot_runner *runner, ingot_error *error);
/* Does not block. Once the run has finished, it does what ingot_runner_wait does. */
INGOT_API ingot_status ingot_runner_poll(ingot_runner *runner, bool *has_finished,
                                         ingot_error *error);
/* Gives the outcome of the pending run; INGOT_OK if there is none. */
INGOT_API ingot_status ingot_runner_wait(ingot_runner *runner, ingot_error *error);

/* ---- Memory ---- */

/* In bytes, on the host and the device together: scratch memory, state, copies of inputs and
 * outputs, the pool's tensors and images, and plans for shapes that were not declared. Weights,
 * kernels and the plans for declared shapes are the program's. */
typedef struct ingot_memory_info {
    uint64_t current, peak;
    uint64_t idle; /* the part of `current` that waits in the pool to be used again */
    uint64_t cap;
    uint64_t allocations; /* how often `current` has grown */
    uint64_t plans;       /* the part of `current` that is plans */
} ingot_memory_info;

/* A call that would take the runner past the cap fails with INGOT_LIMIT_EXCEEDED, and the runner
 * stays usable. So does this one, if more than `bytes` is in use. 0 means no cap. */
INGOT_API ingot_status ingot_runner_set_memory_cap(ingot_runner *runner, uint64_t bytes,
                                                   ingot_error *error);
/* The report is valid until this is next called on the runner. */
INGOT_API ingot_status ingot_runner_memory(ingot_runner *runner, const ingot_memory_info **info,
                                           ingot_error *error);
/* Frees the pool's idle memory, scratch memory, recorded commands, the last run's outputs and the
 * plans that no other runner has used. Inputs, bindings and state stay, and the program keeps the
 * last run's plan along with its weights. */
INGOT_API ingot_status ingot_runner_trim(ingot_runner *runner, ingot_error *error);

/* ---- Types ---- */

typedef struct ingot_type_support {
    ingot_type stored;   /* between kernels; inputs and outputs always keep their own type */
    ingot_type computed; /* inside a kernel */
    bool is_on_host;     /* a GPU leaves kernels that use it to the CPU */
} ingot_type_support;

/* How a device stores and computes a type, in programs of this precision. */
INGOT_API ingot_status ingot_device_type_support(const ingot_device *device, ingot_type type,
                                                 ingot_precision precision,
                                                 ingot_type_support *support, ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
