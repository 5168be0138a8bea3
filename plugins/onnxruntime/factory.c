/* The library's two exports, and the factory that lists devices and makes providers. */
#include <stdio.h>
#include <stdlib.h>

#include "provider.h"

/* Before this release of ONNX Runtime 1, a fused node is not given what its subgraphs capture. */
enum { OLDEST_RELEASE = 27 };

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#define TEXT_GETTER(function, text)                                    \
    static const char *ORT_API_CALL function(const OrtEpFactory *self) \
    {                                                                  \
        (void)self;                                                    \
        return text;                                                   \
    }

TEXT_GETTER(get_name, PROVIDER_NAME)
TEXT_GETTER(get_vendor, "Ingot")
TEXT_GETTER(get_version, INGOT_VERSION)

static uint32_t ORT_API_CALL get_vendor_id(const OrtEpFactory *self)
{
    (void)self;
    return 0;
}

static bool ORT_API_CALL is_stream_aware(const OrtEpFactory *self)
{
    (void)self;
    return false;
}

/* ---- Devices ---- */

typedef struct listing {
    task t;
    factory *factory;
    const OrtHardwareDevice *hardware;
    OrtEpDevice **entries;
    size_t count, capacity;
} listing;

/* With no `memory`, it is the entry that takes tensors on the host and can open any device. */
static void add_entry(listing *l, const char *id, const char *name, const gpu_memory *memory)
{
    const OrtApi *api = l->t.api;
    OrtKeyValuePairs *metadata;
    api->CreateKeyValuePairs(&metadata);
    /* ONNX Runtime looks here for the entry that the option device_id names, whatever the GPU's
     * API. The host's entry is -1. */
    char number[16];
    snprintf(number, sizeof number, "%d", (int)l->count - 1);
    api->AddKeyValuePair(metadata, "cuda_device_id", number);
    if (memory) {
        api->AddKeyValuePair(metadata, "device", id);
        api->AddKeyValuePair(metadata, "name", name);
    }
    OrtEpDevice *entry = NULL;
    ORT(&l->t, GetEpApi()->CreateEpDevice, &l->factory->base, l->hardware, metadata, NULL, &entry);
    if (entry)
        l->entries[l->count++] = entry;
    if (memory)
        ORT(&l->t, GetEpApi()->EpDevice_AddAllocatorInfo, entry, gpu_memory_info(memory));
    api->ReleaseKeyValuePairs(metadata);
}

static gpu_memory *find_gpu(const factory *f, const char *id)
{
    for (size_t i = 0; i < f->gpu_count; i++) {
        if (!strcmp(gpu_memory_device_name(f->gpus[i]), id))
            return f->gpus[i];
    }
    return NULL;
}

static void add_gpu(void *context, const ingot_device_info *info)
{
    listing *l = context;
    factory *f = l->factory;
    if (l->t.status || !strcmp(info->id, "cpu") || l->count == l->capacity ||
        f->gpu_count == MAX_GPUS)
        return;
    gpu_memory *memory = gpu_memory_create(&l->t, f, info->id, (int)f->gpu_count);
    if (!memory)
        return;
    f->gpus[f->gpu_count++] = memory;
    add_entry(l, info->id, info->name, memory);
}

/* Every entry names the CPU as its hardware, since ONNX Runtime does not find all that Ingot does.
 */
static OrtStatus *ORT_API_CALL list_devices(OrtEpFactory *self,
                                            const OrtHardwareDevice *const *hardware,
                                            size_t hardware_count, OrtEpDevice **entries,
                                            size_t capacity, size_t *count)
{
    factory *f = (factory *)self;
    listing l = {.t = {.api = f->api}, .factory = f, .entries = entries, .capacity = capacity};
    for (size_t i = 0; i < hardware_count && !l.hardware; i++) {
        if (f->api->HardwareDevice_Type(hardware[i]) == OrtHardwareDeviceType_CPU)
            l.hardware = hardware[i];
    }
    if (l.hardware && capacity > 0) {
        add_entry(&l, NULL, NULL, NULL);
        INGOT(&l.t, ingot_device_list, add_gpu, &l);
    }
    *count = l.count;
    return task_end(&l.t);
}

/* ---- What a session asks for ---- */

static OrtStatus *ORT_API_CALL create_ep(OrtEpFactory *self,
                                         const OrtHardwareDevice *const *hardware,
                                         const OrtKeyValuePairs *const *metadata, size_t count,
                                         const OrtSessionOptions *options, const OrtLogger *logger,
                                         OrtEp **result)
{
    (void)hardware;
    factory *f = (factory *)self;
    task t = {.api = f->api};
    *result = NULL;
    if (count != 1) {
        task_fail(&t, ORT_INVALID_ARGUMENT,
                  "a session takes one of the provider's devices, not %zu", count);
        return task_end(&t);
    }
    const char *id = f->api->GetKeyValue(metadata[0], "device");
    *result = (OrtEp *)create_provider(&t, f, id ? find_gpu(f, id) : NULL, options, logger);
    return task_end(&t);
}

static void ORT_API_CALL release_ep(OrtEpFactory *self, OrtEp *ep)
{
    (void)self;
    release_provider((provider *)ep);
}

static OrtStatus *ORT_API_CALL create_allocator(OrtEpFactory *self, const OrtMemoryInfo *info,
                                                const OrtKeyValuePairs *options,
                                                OrtAllocator **allocator)
{
    (void)options;
    const factory *f = (const factory *)self;
    task t = {.api = f->api};
    int number = -1;
    if (info)
        ORT(&t, MemoryInfoGetId, info, &number);
    *allocator = (size_t)number < f->gpu_count ? gpu_memory_allocator(f->gpus[number]) : NULL;
    return task_end(&t);
}

/* The allocators are the factory's, and outlive the sessions, as tensors may. */
static void ORT_API_CALL release_allocator(OrtEpFactory *self, OrtAllocator *allocator)
{
    (void)self, (void)allocator;
}

static OrtStatus *ORT_API_CALL create_data_transfer(OrtEpFactory *self,
                                                    OrtDataTransferImpl **result)
{
    task t = {.api = ((factory *)self)->api};
    *result = create_transfer(&t, (factory *)self);
    return task_end(&t);
}

static OrtStatus *ORT_API_CALL create_stream(OrtEpFactory *self, const OrtMemoryDevice *device,
                                             const OrtKeyValuePairs *options,
                                             OrtSyncStreamImpl **stream)
{
    (void)device, (void)options;
    task t = {.api = ((factory *)self)->api};
    *stream = NULL;
    task_fail(&t, ORT_NOT_IMPLEMENTED, "the provider has no streams; a run ends before it returns");
    return task_end(&t);
}

/* ---- The exports ---- */

EXPORT OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base,
                                    const OrtLogger *logger, OrtEpFactory **factories,
                                    size_t capacity, size_t *count);
EXPORT OrtStatus *ReleaseEpFactory(OrtEpFactory *self);

OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t capacity, size_t *count)
{
    (void)name;
    *count = 0;
    const char *version = base->GetVersionString();
    bool is_too_old = !strncmp(version, "1.", 2) && strtol(version + 2, NULL, 10) < OLDEST_RELEASE;
    task t = {.api = base->GetApi(is_too_old ? 1 : API_VERSION)};
    if (is_too_old) {
        task_fail(&t, ORT_FAIL, "the provider needs ONNX Runtime 1.%d or later, but this is %s",
                  OLDEST_RELEASE, version);
        return task_end(&t);
    }
    factory *f = capacity > 0 ? task_check_memory(&t, malloc(sizeof *f)) : NULL;
    if (!f)
        return task_end(&t);
    *f = (factory){.base = {.ort_version_supported = API_VERSION,
                            .GetName = get_name,
                            .GetVendor = get_vendor,
                            .GetVendorId = get_vendor_id,
                            .GetVersion = get_version,
                            .GetSupportedDevices = list_devices,
                            .CreateEp = create_ep,
                            .ReleaseEp = release_ep,
                            .CreateAllocator = create_allocator,
                            .ReleaseAllocator = release_allocator,
                            .CreateDataTransfer = create_data_transfer,
                            .IsStreamAware = is_stream_aware,
                            .CreateSyncStreamForDevice = create_stream},
                   .api = t.api,
                   .logger = logger,
                   .mutex = PTHREAD_MUTEX_INITIALIZER};
    factories[(*count)++] = &f->base;
    return task_end(&t);
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *self)
{
    factory *f = (factory *)self;
    for (size_t i = 0; i < f->gpu_count; i++)
        gpu_memory_release(f->gpus[i]);
    pthread_mutex_destroy(&f->mutex);
    free(f);
    return NULL;
}
