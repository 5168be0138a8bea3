/* Exchanging tensors with other libraries through DLPack, versioned (1.x) or legacy. Include
 * DLPack's own header to look inside its structs; this one does not need it. */
#ifndef INGOT_DLPACK_H
#define INGOT_DLPACK_H

#include "ingot/resident.h"

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* Convert from and to the fields of a DLDataType. It is an error if `lanes` is not 1, or if Ingot
 * has no such type. */
INGOT_API ingot_status ingot_type_from_dlpack(uint8_t code, uint8_t bits, uint16_t lanes,
                                              ingot_type *type, ingot_error *error);
INGOT_API ingot_status ingot_type_to_dlpack(ingot_type type, uint8_t *code, uint8_t *bits,
                                            ingot_error *error);
/* The fields of the DLDevice that the device's tensors are exported with. */
INGOT_API ingot_status ingot_device_to_dlpack(const ingot_device *device, int32_t *device_type,
                                              int32_t *device_id, ingot_error *error);

/* The stream to give a producer's `__dlpack__`, as that call numbers them. 0 if the device has no
 * streams. */
INGOT_API ingot_status ingot_device_dlpack_stream(const ingot_device *device, int64_t *stream,
                                                  ingot_error *error);

/* These take ownership of `managed` even when they fail: its deleter is called exactly once,
 * possibly before they return, or else by the call that releases the last reference to the memory.
 *
 * Dense memory that is on the device already is shared: host memory on the cpu device, a cl_mem of
 * the device's context, an MTLBuffer, CUDA memory on the same GPU, or a tensor that Ingot exported.
 * Host memory for a GPU, and strided memory, is copied.
 *
 * On CUDA, the work that writes the memory must have finished, or come before the device's in the
 * order of its stream (see ingot_cuda_stream_of). */
INGOT_API ingot_status ingot_dlpack_import(ingot_device *device,
                                           struct DLManagedTensorVersioned *managed,
                                           ingot_device_tensor **tensor, ingot_error *error);
INGOT_API ingot_status ingot_dlpack_import_legacy(ingot_device *device,
                                                  struct DLManagedTensor *managed,
                                                  ingot_device_tensor **tensor, ingot_error *error);

enum {
    INGOT_DLPACK_HOST = 1, /* in host memory; a tensor on a GPU is copied */
    INGOT_DLPACK_COPY = 2, /* a copy, even where the memory could be shared */
    /* The consumer uses the tensor only on CUDA's legacy default stream. That stream then waits for
     * the device, and the device for it after the deleter, so the host waits for neither. */
    INGOT_DLPACK_DEFAULT_STREAM = 4
};

/* The result keeps the memory alive until its deleter is called, from any thread. On a GPU its
 * `data` is the VkBuffer, cl_mem, MTLBuffer or device pointer, and the runs submitted so far have
 * finished. On CUDA the deleter waits for all the context's streams, before the memory is reused.
 */
INGOT_API ingot_status ingot_dlpack_export(ingot_device_tensor *tensor, uint32_t flags,
                                           struct DLManagedTensorVersioned **managed,
                                           ingot_error *error);
/* The legacy struct has no read-only flag, so a read-only tensor needs INGOT_DLPACK_COPY. */
INGOT_API ingot_status ingot_dlpack_export_legacy(ingot_device_tensor *tensor, uint32_t flags,
                                                  struct DLManagedTensor **managed,
                                                  ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
