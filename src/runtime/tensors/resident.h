/* Device tensors and images, which stay in device memory between runs: the structs behind their
 * public handles, and how to create them or wrap the application's own. */
#ifndef IG_RUNTIME_TENSORS_RESIDENT_H
#define IG_RUNTIME_TENSORS_RESIDENT_H

#include "runtime/checks.h"
#include "runtime/tensors/memory_pool.h"

struct ingot_device_tensor {
    atomic_size_t references;
    ingot_device_tensor_info info; /* it holds a reference to the device */
    int64_t shape[INGOT_MAX_RANK];
    ingot_image_shape image;   /* no format unless these are an image's texels */
    ig_allocation *allocation; /* null once a temporary has been used */
    bool is_temporary;
};

struct ingot_image {
    ingot_device_tensor texels;
};

/* Whether `device` may read the tensor, or write it. */
IG_MUST_CHECK ingot_status ig_check_access(const ingot_device_tensor *tensor,
                                           const ingot_device *device, bool writes,
                                           ingot_error *error);

/* `like` has been measured. It takes over a reference to the allocation, even if it fails. */
IG_MUST_CHECK ingot_status ig_device_tensor_over(ig_allocation *allocation,
                                                 const ingot_tensor *like,
                                                 ingot_device_tensor **tensor, ingot_error *error);
/* `pool` and `image` may be null. */
IG_MUST_CHECK ingot_status ig_device_tensor_create(ingot_device *device, ig_memory_pool *pool,
                                                   const ingot_tensor *like,
                                                   const ingot_image_shape *image,
                                                   ingot_lifetime lifetime,
                                                   ingot_device_tensor **tensor,
                                                   ingot_error *error);
/* Takes a temporary's memory from it, and leaves any other tensor alone. */
void ig_device_tensor_expire(ingot_device_tensor *tensor);

static inline ig_span ig_span_of(const ig_allocation *allocation, uint64_t bytes)
{
    return (ig_span){allocation->span.buffer, allocation->span.offset, bytes};
}

/* ---- image.c ---- */

/* Checks a shape from the caller, and makes its 0 layers 1. `texels` borrows `extents`. */
IG_MUST_CHECK ingot_status ig_measure_image(ingot_image_shape *shape, int64_t extents[4],
                                            ingot_tensor *texels, ingot_error *error);
/* `pool` may be null. */
IG_MUST_CHECK ingot_status ig_image_create(ingot_device *device, ig_memory_pool *pool,
                                           ingot_image_shape shape, ingot_lifetime lifetime,
                                           ingot_image **image, ingot_error *error);

/* ---- The application's objects (borrowed.c). `api` is a driver's name. ---- */

/* For part of a buffer. A kernel may rewrite its binding's padding, which there holds other data.
 */
bool ig_can_bind_in_place(ig_span span);
/* Whether the tensor fits in the buffer, and is aligned there. */
IG_MUST_CHECK ingot_status ig_check_buffer_range(const ingot_tensor *tensor, uint64_t offset,
                                                 uint64_t buffer_bytes, ingot_error *error);
/* `buffer_bytes` is needed only if the API cannot tell it. */
IG_MUST_CHECK ingot_status ig_borrow_buffer(const char *api, ingot_device *device, uint64_t handle,
                                            uint64_t buffer_bytes, uint64_t offset,
                                            const ingot_tensor *like, ingot_device_tensor **tensor,
                                            ingot_error *error);
/* `shape` and `layout` are needed only if the API cannot tell them. */
IG_MUST_CHECK ingot_status ig_borrow_image(const char *api, ingot_device *device, uint64_t handle,
                                           ingot_image_shape shape, int layout, ingot_image **image,
                                           ingot_error *error);
IG_MUST_CHECK ingot_status ig_check_api(const char *api, const ingot_device *device,
                                        ingot_error *error);
/* The API's buffer or image behind a tensor. `offset` may be null. */
IG_MUST_CHECK ingot_status ig_handle_of(const char *api, const ingot_device_tensor *tensor,
                                        uint64_t *handle, uint64_t *offset, ingot_error *error);

static inline void *ig_handle_as_pointer(uint64_t handle)
{
    return (void *)(uintptr_t)handle; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
