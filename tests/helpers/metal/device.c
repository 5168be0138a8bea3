/* MTLDevice. METAL_STAND_IN_GPUS lists the models that are present; by default it is "apple7". */
#include <stdlib.h>
#include <string.h>

#include "metal.h"

static const gpu_model models[] = {
    {"apple7", "Stand-in for an M1", 7, true, true, 32, 32768},
    {"apple6", "Stand-in for an A13", 6, false, true, 32, 32768},
    {"simulator", "Stand-in for the iOS simulator", 2, false, false, 32, 16384},
    {"intel", "Stand-in for an Intel GPU", 0, true, true, 16, 65536},
    {"amd", "Stand-in for an AMD GPU", 0, true, false, 64, 65536},
};
enum { MODEL_COUNT = sizeof models / sizeof *models };

GETTER(has_unified_memory, device, bool, model->has_unified_memory)
GETTER(threadgroup_bytes, device, uint64_t, model->threadgroup_bytes)

static text *name(const device *self)
{
    return make_string(self->model->name);
}

static uint64_t registry_id(const device *self)
{
    return 0x100000000 + (uint64_t)(self->model - models);
}

static bool supports_family(const device *self, selector sel, int64_t family)
{
    if (family == 2002)
        return self->model->is_mac;
    return family > 1000 && family <= 1000 + self->model->apple_family;
}

static uint64_t working_set_size(void)
{
    return 6ULL << 30;
}

static uint64_t max_buffer_length(void)
{
    return 7ULL << 29;
}

static const class_info device_class = {
    .name = "MTLDevice",
    .size = sizeof(device),
    .methods = (const method[]){
        METHOD("name", name),
        METHOD("registryID", registry_id),
        METHOD("supportsFamily:", supports_family),
        METHOD("hasUnifiedMemory", has_unified_memory),
        METHOD("recommendedMaxWorkingSetSize", working_set_size),
        METHOD("maxBufferLength", max_buffer_length),
        METHOD("maxThreadgroupMemoryLength", threadgroup_bytes),
        METHOD("newCommandQueue", new_queue),
        METHOD("newFence", new_fence),
        METHOD("newBufferWithLength:options:", new_buffer),
        METHOD("newTextureWithDescriptor:", new_texture),
        METHOD("newLibraryWithSource:options:error:", new_library_from_source),
        METHOD("newLibraryWithData:error:", new_library_from_data),
        METHOD("newComputePipelineStateWithFunction:error:", new_pipeline),
        {0},
    }};

static size_t make_devices(void **devices, size_t most)
{
    const char *present = getenv("METAL_STAND_IN_GPUS");
    size_t count = 0;
    for (size_t i = 0; i < MODEL_COUNT && count < most; i++) {
        if (!strstr(present ? present : "apple7", models[i].id))
            continue;
        device *made = make(&device_class);
        made->model = &models[i];
        devices[count++] = made;
    }
    return count;
}

EXPORT void *MTLCreateSystemDefaultDevice(void);
void *MTLCreateSystemDefaultDevice(void)
{
    void *first = NULL;
    make_devices(&first, 1);
    return first;
}

EXPORT void *MTLCopyAllDevices(void);
void *MTLCopyAllDevices(void)
{
    void *devices[MODEL_COUNT];
    return make_array(devices, make_devices(devices, has_quirk("old-system") ? 0 : MODEL_COUNT));
}
