/* A GPU's memory as ONNX Runtime's allocator, so that its tensors can stay there between runs.
 *
 * ONNX Runtime knows a tensor by its address, and may cut one allocation into several tensors. On
 * CUDA the addresses are the GPU's own. Other APIs have none, so a range of the host's addresses
 * stands for each buffer. */
#ifndef ORT_GPU_MEMORY_H
#define ORT_GPU_MEMORY_H

#include "task.h"

struct factory;
typedef struct gpu_memory gpu_memory;

/* The device is not opened until it is needed. `number` is ONNX Runtime's device_id. */
gpu_memory *gpu_memory_create(task *t, struct factory *f, const char *device, int number);
void gpu_memory_release(gpu_memory *memory);

const char *gpu_memory_device_name(const gpu_memory *memory);
const OrtMemoryInfo *gpu_memory_info(const gpu_memory *memory);
OrtAllocator *gpu_memory_allocator(gpu_memory *memory);

/* The device, which stays the memory's own. */
ingot_device *gpu_memory_open(task *t, gpu_memory *memory);
bool gpu_memory_is_open(gpu_memory *memory);
/* Frees the allocations that are kept for reuse. */
void gpu_memory_trim(gpu_memory *memory);

/* The device tensor at `tensor->data`, for the caller to release. */
ingot_device_tensor *gpu_memory_view(task *t, gpu_memory *memory, const ingot_tensor *tensor);

/* Copies tensors between the host and the factory's GPUs (transfer.c). */
OrtDataTransferImpl *create_transfer(task *t, struct factory *f);

#endif
