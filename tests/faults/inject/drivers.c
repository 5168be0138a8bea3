/* Gives the library stand-ins for the functions that it looks up in a driver. */
#include <string.h>

#include "helpers/cuda/watcher.h"
#include "helpers/metal/watcher.h"
#include "inject.h"

any_function choose_stand_in(const stand_in *rows, const char *name, any_function function)
{
    for (; function && rows->name; rows++) {
        if (strcmp(rows->name, name) == 0) {
            memcpy(rows->real, &function, sizeof function);
            return rows->function;
        }
    }
    return function;
}

/* The Metal stand-in asks these three itself. */
static bool metal_call_fails(void)
{
    return is_turn_to_fail(DRIVER_FAULT, "a Metal call");
}

static bool metal_gpu_is_removed(void)
{
    return is_turn_to_fail(LOSS_FAULT, "commit");
}

static void count_object(resource kind, const void *object, bool is_made)
{
    if (is_made)
        ledger_take(kind, (uintptr_t)object, 0);
    else
        ledger_give_back(kind, (uintptr_t)object);
}

static void count_metal_object(const char *type, const void *object, bool is_made)
{
    resource kind = strcmp(type, "MTLBuffer") == 0 || strcmp(type, "MTLTexture") == 0
                        ? DEVICE_MEMORY
                    : strstr(type, "CommandBuffer") || strstr(type, "Encoder") ? SUBMISSION
                                                                               : DRIVER_OBJECT;
    count_object(kind, object, is_made);
}

/* And the CUDA stand-in these. */
static bool cuda_call_fails(const char *call)
{
    return is_turn_to_fail(DRIVER_FAULT, call);
}

static bool cuda_context_is_lost(const char *call)
{
    return is_turn_to_fail(LOSS_FAULT, call);
}

static void count_cuda_object(const char *type, const void *object, bool is_made)
{
    bool is_memory = strcmp(type, "memory") == 0 || strcmp(type, "array") == 0;
    count_object(is_memory ? DEVICE_MEMORY : DRIVER_OBJECT, object, is_made);
}

WRAPPER(void *, dlsym, (void *library, const char *name))
{
    metal_watcher *watcher =
        strcmp(name, "objc_msgSend") == 0 ? __real_dlsym(library, "metal_stand_in_watcher") : NULL;
    if (watcher)
        *watcher = (metal_watcher){metal_call_fails, metal_gpu_is_removed, count_metal_object};
    cuda_watcher *cuda =
        strcmp(name, "cuInit") == 0 ? __real_dlsym(library, "cuda_stand_in_watcher") : NULL;
    if (cuda)
        *cuda = (cuda_watcher){cuda_call_fails, cuda_context_is_lost, count_cuda_object};
    any_function function = (any_function)__real_dlsym(library, name);
#if IG_WITH_VULKAN
    function = vulkan_stand_in(name, function);
#endif
#if IG_WITH_OPENCL
    function = opencl_stand_in(name, function);
#endif
    return (void *)function;
}
