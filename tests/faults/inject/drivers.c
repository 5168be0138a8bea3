/* Gives the library stand-ins for the functions that it looks up in a driver. */
#include <string.h>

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

static void count_metal_object(const char *type, const void *object, bool is_made)
{
    resource kind = strcmp(type, "MTLBuffer") == 0 || strcmp(type, "MTLTexture") == 0
                        ? DEVICE_MEMORY
                    : strstr(type, "CommandBuffer") || strstr(type, "Encoder") ? SUBMISSION
                                                                               : DRIVER_OBJECT;
    if (is_made)
        ledger_take(kind, (uintptr_t)object, 0);
    else
        ledger_give_back(kind, (uintptr_t)object);
}

WRAPPER(void *, dlsym, (void *library, const char *name))
{
    metal_watcher *watcher =
        strcmp(name, "objc_msgSend") == 0 ? __real_dlsym(library, "metal_stand_in_watcher") : NULL;
    if (watcher)
        *watcher = (metal_watcher){metal_call_fails, metal_gpu_is_removed, count_metal_object};
    any_function function = (any_function)__real_dlsym(library, name);
#if IG_WITH_VULKAN
    function = vulkan_stand_in(name, function);
#endif
#if IG_WITH_OPENCL
    function = opencl_stand_in(name, function);
#endif
    return (void *)function;
}
