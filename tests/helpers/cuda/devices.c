/* The GPUs that the stand-in reports, and their contexts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "watcher.h"

extern cuda_watcher cuda_stand_in_watcher;

enum { KIB = 1024, MAX_CONTEXT_DEPTH = 8 };

/* A CUdevice is an index into this, so an open one outlasts a change of the settings. */
static struct CUctx_st gpus[] = {{"sm_90", 90, 227 * KIB}, {"sm_61", 61, 48 * KIB},
                                 {"sm_75", 75, 64 * KIB},  {"sm_80", 80, 163 * KIB},
                                 {"sm_89", 89, 99 * KIB},  {"sm_120", 120, 99 * KIB}};

static _Thread_local cu_context stack[MAX_CONTEXT_DEPTH];
static _Thread_local int depth;

/* Gives how many are plugged in. */
static int list_gpus(int handles[IG_COUNT(gpus)])
{
    const char *names = getenv("CUDA_STAND_IN_GPUS");
    int count = 0;
    for (const char *at = names ? names : gpus[0].name; *at;
         at += strcspn(at, ","), at += *at == ',') {
        for (int i = 0; i < (int)IG_COUNT(gpus) && count < (int)IG_COUNT(gpus); i++) {
            if (strncmp(at, gpus[i].name, strlen(gpus[i].name)) == 0)
                handles[count++] = i;
        }
    }
    return count;
}

int ordinal_of(cu_context context)
{
    int handles[IG_COUNT(gpus)], ordinal = list_gpus(handles) - 1;
    while (ordinal > 0 && &gpus[handles[ordinal]] != context)
        ordinal--;
    return ordinal < 0 ? 0 : ordinal;
}

static cu_context gpu_of(int handle)
{
    if (handle < 0 || handle >= (int)IG_COUNT(gpus))
        misuse("%d is not a device", handle);
    return &gpus[handle];
}

int driver_version(void)
{
    return (int)setting("CUDA_STAND_IN_VERSION", 12080);
}

uint64_t total_memory(void)
{
    return (uint64_t)setting("CUDA_STAND_IN_MEGABYTES", 8192) << 20;
}

cu_result cuDriverGetVersion(int *version)
{
    *version = driver_version();
    return CUDA_SUCCESS;
}

cu_result cuInit(unsigned flags)
{
    int handles[IG_COUNT(gpus)];
    return flags ? INVALID_VALUE : list_gpus(handles) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

cu_result cuDeviceGetCount(int *count)
{
    int handles[IG_COUNT(gpus)];
    *count = list_gpus(handles);
    return CUDA_SUCCESS;
}

cu_result cuDeviceGet(int *handle, int ordinal)
{
    int handles[IG_COUNT(gpus)];
    if (ordinal < 0 || ordinal >= list_gpus(handles))
        return INVALID_DEVICE;
    *handle = handles[ordinal];
    return CUDA_SUCCESS;
}

cu_result cuDeviceGetName(char *name, int size, int handle)
{
    BEGIN_CALL(0);
    snprintf(name, (size_t)size, "NVIDIA stand-in %s", gpu_of(handle)->name);
    return CUDA_SUCCESS;
}

cu_result cuDeviceTotalMem_v2(size_t *bytes, int handle)
{
    *bytes = total_memory();
    return CUDA_SUCCESS;
}

/* There are few multiprocessors, so that small problems get the schedules of large ones. */
cu_result cuDeviceGetAttribute(int *value, int attribute, int handle)
{
    BEGIN_CALL(0);
    cu_context gpu = gpu_of(handle);
    const int answers[][2] = {
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, (int)setting("CUDA_STAND_IN_CORES", 4)},
        {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0},
        {CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, has_quirk("has-watchdog")},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH, 32768},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT, 32768},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS, 2048},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu->capability % 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu->max_shared_bytes}};
    for (size_t i = 0; i < IG_COUNT(answers); i++) {
        if (answers[i][0] == attribute) {
            *value = answers[i][1];
            return CUDA_SUCCESS;
        }
    }
    misuse("the stand-in does not know attribute %d", attribute);
}

/* ---- Contexts ---- */

cu_context current_context(void)
{
    return depth ? stack[depth - 1] : NULL;
}

cu_result cuDevicePrimaryCtxRetain(cu_context *context, int handle)
{
    BEGIN_CALL(0);
    const cuda_watcher *watcher = &cuda_stand_in_watcher;
    if (watcher->fails && watcher->fails(__func__))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *context = gpu_of(handle);
    (*context)->references++;
    if (watcher->count)
        watcher->count("context", *context, true);
    return CUDA_SUCCESS;
}

/* The last release resets the context, which is the only way to clear a sticky error. */
cu_result cuDevicePrimaryCtxRelease_v2(int handle)
{
    BEGIN_CALL(0);
    cu_context context = gpu_of(handle);
    if (context->references == 0)
        misuse("the context is not retained");
    if (--context->references == 0)
        context->sticky_error = CUDA_SUCCESS;
    if (cuda_stand_in_watcher.count)
        cuda_stand_in_watcher.count("context", context, false);
    return CUDA_SUCCESS;
}

cu_result cuCtxPushCurrent_v2(cu_context context)
{
    BEGIN_CALL(0);
    bool is_live = false;
    for (size_t i = 0; i < IG_COUNT(gpus); i++)
        is_live |= context == &gpus[i] && gpus[i].references > 0;
    if (depth == MAX_CONTEXT_DEPTH)
        misuse("contexts are pushed and never popped");
    if (!is_live)
        return INVALID_CONTEXT;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

cu_result cuCtxPopCurrent_v2(cu_context *context)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

cu_result cuCtxGetDevice(int *handle)
{
    if (!depth)
        return INVALID_CONTEXT;
    *handle = (int)(current_context() - gpus);
    return CUDA_SUCCESS;
}
