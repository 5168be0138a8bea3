/* Copies ONNX Runtime's tensors to, from and between the GPUs. */
#include <stdlib.h>

#include "provider.h"

typedef struct transfer {
    OrtDataTransferImpl base;
    factory *factory;
} transfer;

/* A GPU counts only once the provider has opened it, so that another provider in the process keeps
 * the copies of its own tensors. */
static gpu_memory *find_gpu(const factory *f, const OrtMemoryDevice *device)
{
    const OrtEpApi *api = f->api->GetEpApi();
    for (size_t i = 0; i < f->gpu_count; i++) {
        const OrtMemoryDevice *own = api->MemoryInfo_GetMemoryDevice(gpu_memory_info(f->gpus[i]));
        if (api->MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
            api->MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_DEFAULT &&
            api->MemoryDevice_GetVendorId(device) == api->MemoryDevice_GetVendorId(own) &&
            api->MemoryDevice_GetDeviceId(device) == api->MemoryDevice_GetDeviceId(own))
            return gpu_memory_is_open(f->gpus[i]) ? f->gpus[i] : NULL;
    }
    return NULL;
}

static bool ORT_API_CALL can_copy(const OrtDataTransferImpl *self, const OrtMemoryDevice *from,
                                  const OrtMemoryDevice *to)
{
    const factory *f = ((const transfer *)self)->factory;
    bool is_from_gpu = find_gpu(f, from), is_to_gpu = find_gpu(f, to);
    return (is_from_gpu && (is_to_gpu || is_host(f->api, to))) ||
           (is_to_gpu && is_host(f->api, from));
}

/* A tensor as its bytes, so that one of any type can be copied. */
typedef struct side {
    int64_t length;
    ingot_tensor bytes;
    gpu_memory *gpu;
    ingot_device_tensor *view; /* null on the host */
} side;

static void read_side(task *t, const factory *f, const OrtValue *value, side *s)
{
    ingot_tensor tensor = read_tensor(t, value, NULL);
    *s = (side){.length = (int64_t)tensor.bytes,
                .bytes = {.type = INGOT_UINT8,
                          .rank = 1,
                          .shape = &s->length,
                          .data = tensor.data,
                          .bytes = tensor.bytes}};
    if (tensor.type) /* there is a limit on elements, so keep them wide */
        s->bytes = tensor;
    s->gpu = find_gpu(f, f->api->GetEpApi()->Value_GetMemoryDevice(value));
    if (s->gpu && tensor.bytes > 0)
        s->view = gpu_memory_view(t, s->gpu, &s->bytes);
}

static void copy_tensor(task *t, const factory *f, const OrtValue *source, const OrtValue *target)
{
    side from, to;
    read_side(t, f, source, &from);
    read_side(t, f, target, &to);
    if (from.view && from.gpu == to.gpu) {
        INGOT(t, ingot_device_tensor_copy, to.view, from.view);
    } else if (from.view) {
        void *host = to.view ? TASK_NEW(t, char, to.bytes.bytes) : (void *)to.bytes.data;
        INGOT(t, ingot_device_tensor_read, from.view, host, to.bytes.bytes);
        from.bytes.data = host;
    }
    if (to.view && from.gpu != to.gpu)
        INGOT(t, ingot_device_tensor_write, to.view, &from.bytes);
    ingot_device_tensor_release(from.view);
    ingot_device_tensor_release(to.view);
}

static OrtStatus *ORT_API_CALL copy_tensors(OrtDataTransferImpl *self, const OrtValue **sources,
                                            OrtValue **targets, OrtSyncStream **streams,
                                            size_t count)
{
    (void)streams;
    const factory *f = ((const transfer *)self)->factory;
    task t = {.api = f->api};
    for (size_t i = 0; i < count && !t.status; i++)
        copy_tensor(&t, f, sources[i], targets[i]);
    return task_end(&t);
}

static void ORT_API_CALL release_transfer(OrtDataTransferImpl *self)
{
    free(self);
}

OrtDataTransferImpl *create_transfer(task *t, factory *f)
{
    transfer *made = task_check_memory(t, malloc(sizeof *made));
    if (!made)
        return NULL;
    *made = (transfer){.base = {.ort_version_supported = API_VERSION,
                                .Release = release_transfer,
                                .CanCopy = can_copy,
                                .CopyTensors = copy_tensors},
                       .factory = f};
    return &made->base;
}
