/* Finding devices, and turning what they report into limits. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "devices/opencl/opencl.h"
#include "devices/quirks.h"

enum {
    /* A device reports the workgroup size of its smallest kernels. NVIDIA's compiler fits any
     * kernel to the size that it declares; others may refuse to launch one that needs many
     * registers. */
    MAX_INVOCATIONS = 256,
    MAX_PTX_INVOCATIONS = 1024,
    MAX_GROUPS = 65535,
    MAX_BINDINGS = 32,
    MAX_SHARED_BYTES = 64 << 10,
    BINDING_ARGUMENT_BYTES = 16,
    /* The least that the generators need; the embedded profile promises less. */
    MIN_BINDINGS = 4,
    MIN_INVOCATIONS = 128,
    MIN_SHARED_BYTES = 16 << 10,
    /* Volta. Every driver for it has the synchronising shuffles. */
    MIN_COMPUTE_CAPABILITY = 7,
    WARP_SIZE = 32
};

typedef struct device_query {
    const ig_cl_api *cl;
    cl_device_id id;
    bool *lacks_memory; /* a query ran out of memory, so the answers are incomplete */
} device_query;

static bool succeeds(device_query q, cl_int result)
{
    *q.lacks_memory |= result == CL_OUT_OF_HOST_MEMORY;
    return result == CL_SUCCESS;
}

/* Any integer property, or 0 if the device does not have it. */
static uint64_t query_integer(device_query q, cl_device_info property)
{
    union {
        cl_uint narrow;
        cl_ulong wide;
    } value = {.wide = 0};
    size_t size = 0;
    if (!succeeds(q, q.cl->GetDeviceInfo(q.id, property, sizeof value, &value, &size)))
        return 0;
    return size == sizeof value.narrow ? value.narrow : value.wide;
}

/* Null if it cannot be had; the caller frees it. */
static void *query_bytes(device_query q, cl_device_info property)
{
    size_t size = 0;
    if (!succeeds(q, q.cl->GetDeviceInfo(q.id, property, 0, NULL, &size)))
        return NULL;
    void *value = calloc(1, size + sizeof(size_t));
    *q.lacks_memory |= !value;
    if (value && succeeds(q, q.cl->GetDeviceInfo(q.id, property, size, value, NULL)))
        return value;
    free(value);
    return NULL;
}

static void append_text(device_query q, cl_device_info property, char *text, size_t size)
{
    char *value = query_bytes(q, property);
    size_t length = strlen(text);
    if (value)
        snprintf(text + length, size - length, "%s%s", length ? " " : "", value);
    free(value);
}

static bool has_extension(device_query q, const char *name)
{
    char *names = query_bytes(q, CL_DEVICE_EXTENSIONS);
    bool is_found = false;
    for (const char *c = names; c && *c && !is_found; c += strspn(c, " ")) {
        size_t length = strcspn(c, " ");
        is_found = length == strlen(name) && memcmp(c, name, length) == 0;
        c += length;
    }
    free(names);
    return is_found;
}

static uint64_t widest_group(device_query q)
{
    size_t *extents = query_bytes(q, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    uint64_t width = extents ? extents[0] : 0,
             total = query_integer(q, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    free(extents);
    return width < total ? width : total;
}

static ig_opencl_features features_of(device_query q)
{
    return (ig_opencl_features){.has_fp16 = has_extension(q, "cl_khr_fp16"),
                                .has_ptx =
                                    has_extension(q, "cl_nv_device_attribute_query") &&
                                    query_integer(q, CL_DEVICE_WARP_SIZE_NV) == WARP_SIZE &&
                                    query_integer(q, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) >=
                                        MIN_COMPUTE_CAPABILITY};
}

static uint64_t at_most(uint64_t x, uint64_t limit)
{
    return x < limit ? x : limit;
}

static ig_limits limits_of(device_query q, ig_opencl_features features)
{
    /* Offsets and indices have 32 bits. Rounding down leaves room for a buffer's padding. */
    uint64_t largest =
        at_most(query_integer(q, CL_DEVICE_MAX_MEM_ALLOC_SIZE), UINT32_MAX) & -IG_ALIGNMENT;
    int64_t argument_bytes = (int64_t)query_integer(q, CL_DEVICE_MAX_PARAMETER_SIZE) -
                             IG_MAX_LISTED_PARAMS * (int64_t)sizeof(uint32_t);
    return (ig_limits){
        .cores = (uint32_t)query_integer(q, CL_DEVICE_MAX_COMPUTE_UNITS),
        .panel_n = 1,
        .panel_k = 8,
        .max_buffer_bytes = largest,
        .max_binding_bytes = largest,
        .max_bindings =
            (uint32_t)ig_clamp(argument_bytes / BINDING_ARGUMENT_BYTES, 0, MAX_BINDINGS),
        .max_invocations = (uint32_t)at_most(widest_group(q), features.has_ptx ? MAX_PTX_INVOCATIONS
                                                                               : MAX_INVOCATIONS),
        .max_shared_bytes =
            (uint32_t)at_most(query_integer(q, CL_DEVICE_LOCAL_MEM_SIZE), MAX_SHARED_BYTES),
        .max_groups = MAX_GROUPS,
        .subgroup_size = features.has_ptx ? WARP_SIZE : 0,
        .has_byte_stores = true,
        .has_short_stores = true,
    };
}

static ig_gpu_kind kind_of(device_query q)
{
    uint64_t type = query_integer(q, CL_DEVICE_TYPE);
    if (!(type & CL_DEVICE_TYPE_GPU) || type & CL_DEVICE_TYPE_CPU) /* a simulator claims both */
        return IG_SOFTWARE_GPU;
    return query_integer(q, CL_DEVICE_HOST_UNIFIED_MEMORY) ? IG_INTEGRATED_GPU : IG_DISCRETE_GPU;
}

/* Null if the device is usable. */
static const char *why_unusable(device_query q, const ig_limits *limits)
{
    char version[32] = "";
    append_text(q, CL_DEVICE_OPENCL_C_VERSION, version, sizeof version);
    if (strcmp(version, "OpenCL C 1.2") < 0)
        return "predates OpenCL 1.2";
    if (!query_integer(q, CL_DEVICE_AVAILABLE) || !query_integer(q, CL_DEVICE_COMPILER_AVAILABLE))
        return "is not available, or has no compiler";
    if (!query_integer(q, CL_DEVICE_ENDIAN_LITTLE))
        return "is big-endian";
    if (limits->max_bindings < MIN_BINDINGS || limits->max_invocations < MIN_INVOCATIONS ||
        limits->max_shared_bytes < MIN_SHARED_BYTES)
        return "allows too few arguments, work items or bytes of local memory";
    return NULL;
}

/* If the device is not usable, `refusal` says why. */
static void add_if_usable(device_query q, cl_platform_id platform, ig_cl_inventory *found,
                          ingot_error *refusal)
{
    ig_opencl_features features = features_of(q);
    ig_device_properties properties = {.memory_bytes = query_integer(q, CL_DEVICE_GLOBAL_MEM_SIZE),
                                       .limits = limits_of(q, features)};
    ig_rank_device(&properties, kind_of(q));
    append_text(q, CL_DEVICE_NAME, properties.name, sizeof properties.name);
    ig_recognize_family(&properties, (uint32_t)query_integer(q, CL_DEVICE_VENDOR_ID), 0);
    succeeds(q, q.cl->GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof properties.driver - 1,
                                      properties.driver, NULL));
    append_text(q, CL_DRIVER_VERSION, properties.driver, sizeof properties.driver);
    features.is_software = !properties.is_gpu;
    properties.code = ig_code_of_opencl(features);
    if (!properties.is_gpu && strstr(properties.driver, "Portable Computing Language"))
        ig_apply_quirks(&properties, (ig_driver_identity){.kind = IG_DRIVER_POCL_ON_CPU});

    const char *reason = why_unusable(q, &properties.limits);
    if (reason) {
        ig_set_error(refusal, INGOT_DEVICE_UNAVAILABLE, "the OpenCL device '%s' %s",
                     properties.name, reason);
        return;
    }
    found->platforms[found->count] = platform;
    found->ids[found->count] = q.id;
    found->properties[found->count++] = properties;
}

static ingot_status check_answers(device_query q, ingot_error *error)
{
    return ig_cl_check(*q.lacks_memory ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS, "describe its devices",
                       error);
}

ingot_status ig_cl_discover(const ig_cl_api *cl, ig_cl_inventory *found, ingot_error *error)
{
    cl_platform_id platforms[IG_MAX_DEVICES];
    cl_uint platform_count = 0;
    device_query q = {.cl = cl, .lacks_memory = &(bool){false}};
    if (!succeeds(q, cl->GetPlatformIDs(IG_MAX_DEVICES, platforms, &platform_count))) {
        IG_TRY(check_answers(q, error));
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "no OpenCL driver is installed");
    }

    ingot_error refusal = {.message = "no OpenCL driver reports a device"};
    found->count = 0;
    for (size_t i = 0; i < at_most(platform_count, IG_MAX_DEVICES); i++) {
        cl_device_id ids[IG_MAX_DEVICES];
        cl_uint count = 0;
        if (!succeeds(
                q, cl->GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, IG_MAX_DEVICES, ids, &count)))
            continue;
        for (size_t k = 0; k < at_most(count, IG_MAX_DEVICES) && found->count < IG_MAX_DEVICES; k++)
            add_if_usable((device_query){cl, ids[k], q.lacks_memory}, platforms[i], found,
                          &refusal);
    }
    IG_TRY(check_answers(q, error));
    return found->count > 0 ? INGOT_OK
                            : ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "%s", refusal.message);
}

ingot_status ig_cl_examine(const ig_cl_api *cl, cl_device_id id, ig_cl_inventory *found,
                           ingot_error *error)
{
    cl_platform_id platform = NULL;
    device_query q = {cl, id, &(bool){false}};
    succeeds(q, cl->GetDeviceInfo(id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL));
    found->count = 0;
    add_if_usable(q, platform, found, error);
    IG_TRY(check_answers(q, error));
    return found->count > 0 ? INGOT_OK : INGOT_DEVICE_UNAVAILABLE;
}
