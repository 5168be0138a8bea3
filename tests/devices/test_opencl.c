/* What only the OpenCL driver has: build logs, and the choice of devices. */
#include "devices/opencl/opencl.h"
#include "gpu.h"
#include "sum_kernel.h"

static void a_failed_build_quotes_the_log_and_leaves_no_kernel(void **state)
{
    gpu *g = *state;
    const char source[] = "kernel void kernel0() { misspelled; }";
    kir_kernel bad = *build_sum_kernel(&g->arena);
    bad.stored = &(kir_stored_code){.code = {(const uint8_t *)source, strlen(source)}};
    kir_builder *empty = kir_create(&g->arena, &(kir_config){.threads = 1});
    const kir_kernel *sources[] = {kir_finish(empty), &bad};
    ig_kernel *kernels[2];
    assert_int_equal(g->ops->compile(g->device, sources, 2, kernels, &g->error),
                     INGOT_DEVICE_ERROR);
    assert_non_null(strstr(g->error.message, "misspelled"));
    assert_true(!kernels[0] && !kernels[1]);
}

/* ---- Imaginary devices ---- */

struct _cl_device_id {
    const char *language, *extensions;
    cl_ulong type, is_unified, generation, local_bytes;
};

struct _cl_platform_id {
    struct _cl_device_id *devices;
    cl_uint count;
};

static struct _cl_platform_id imagined[2];

static cl_int CL_API_CALL list_platforms(cl_uint room, cl_platform_id *ids, cl_uint *count)
{
    for (*count = 0; *count < IG_COUNT(imagined) && *count < room; ++*count)
        ids[*count] = &imagined[*count];
    return CL_SUCCESS;
}

static cl_int CL_API_CALL list_devices(cl_platform_id platform, cl_device_type type, cl_uint room,
                                       cl_device_id *ids, cl_uint *count)
{
    assert_true(type == CL_DEVICE_TYPE_ALL && room >= platform->count);
    for (*count = 0; *count < platform->count; ++*count)
        ids[*count] = &platform->devices[*count];
    return *count ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

static cl_int answer(const void *value, size_t bytes, size_t room, void *out, size_t *size)
{
    if (out && room < bytes)
        return CL_INVALID_VALUE;
    if (out)
        memcpy(out, value, bytes);
    if (size)
        *size = bytes;
    return CL_SUCCESS;
}

static cl_int CL_API_CALL describe_platform(cl_platform_id platform, cl_platform_info property,
                                            size_t room, void *out, size_t *size)
{
    assert_true(platform && property == CL_PLATFORM_NAME);
    return answer("Imagined", sizeof "Imagined", room, out, size);
}

static cl_ulong imagined_number(cl_device_id id, cl_device_info property)
{
    switch (property) {
    case CL_DEVICE_TYPE:
        return id->type;
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
        return id->is_unified;
    case CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV:
        return id->generation;
    case CL_DEVICE_LOCAL_MEM_SIZE:
        return id->local_bytes;
    case CL_DEVICE_WARP_SIZE_NV:
        return 32;
    default:
        return 1024;
    }
}

static cl_int CL_API_CALL describe_device(cl_device_id id, cl_device_info property, size_t room,
                                          void *out, size_t *size)
{
    const char *text = property == CL_DEVICE_EXTENSIONS ? id->extensions : id->language;
    if (property == CL_DEVICE_EXTENSIONS || property == CL_DEVICE_OPENCL_C_VERSION ||
        property == CL_DEVICE_NAME || property == CL_DRIVER_VERSION)
        return answer(text, strlen(text) + 1, room, out, size);
    cl_ulong number = imagined_number(id, property);
    return answer(&number, sizeof number, room, out, size);
}

static const ig_cl_api imaginary_api = {.GetPlatformIDs = list_platforms,
                                        .GetPlatformInfo = describe_platform,
                                        .GetDeviceIDs = list_devices,
                                        .GetDeviceInfo = describe_device};

static void devices_of_all_platforms_are_ranked_and_given_their_features(void **state)
{
    (void)state;
    struct _cl_device_id devices[] = {
        {"OpenCL C 3.0", "cl_khr_fp16_not", CL_DEVICE_TYPE_CPU, true, 0, 1 << 20},
        {"OpenCL C 2.0", "cl_khr_icd cl_khr_fp16 ", CL_DEVICE_TYPE_GPU, true, 9, 1 << 15},
        {"OpenCL C 1.1", "", CL_DEVICE_TYPE_GPU, false, 0, 1 << 15},
        {"OpenCL C 1.2 ", "cl_nv_device_attribute_query", CL_DEVICE_TYPE_GPU, false, 9, 3 << 14},
        {"OpenCL C 1.2 ", "cl_nv_device_attribute_query", CL_DEVICE_TYPE_GPU, true, 3, 3 << 14},
    };
    imagined[0] = (struct _cl_platform_id){devices, 2};
    imagined[1] = (struct _cl_platform_id){devices + 2, 3};
    ig_cl_inventory found;
    assert_int_equal(ig_cl_discover(&imaginary_api, &found, NULL), INGOT_OK);
    assert_int_equal(found.count, 4);
    for (size_t i = 0; i < found.count; i++) {
        assert_int_equal(found.properties[i].is_gpu, i > 0);
        assert_int_equal(found.properties[i].code.features & IG_CODE_FLOAT16, i == 1);
        assert_int_equal(found.properties[i].limits.subgroup_size, i == 2 ? 32 : 0);
    }
    int best = -1;
    assert_int_equal(ig_choose_device("opencl", found.properties, found.count, &best, NULL),
                     INGOT_OK);
    assert_ptr_equal(found.ids[best], &devices[3]);
}

static void without_a_usable_device_the_reason_is_given(void **state)
{
    (void)state;
    struct _cl_device_id small = {"OpenCL C 1.2", "", CL_DEVICE_TYPE_GPU, true, 0, 1024};
    ig_cl_inventory found;
    ingot_error error;
    for (cl_uint count = 0; count < 2; count++) {
        imagined[0] = imagined[1] = (struct _cl_platform_id){&small, count};
        assert_int_equal(ig_cl_discover(&imaginary_api, &found, &error), INGOT_DEVICE_UNAVAILABLE);
        assert_non_null(strstr(error.message, count ? "local memory" : "no OpenCL driver reports"));
    }
}

int main(void)
{
    struct CMUnitTest with_device[] = {
        cmocka_unit_test(a_failed_build_quotes_the_log_and_leaves_no_kernel),
    };
    const struct CMUnitTest imaginary[] = {
        cmocka_unit_test(devices_of_all_platforms_are_ranked_and_given_their_features),
        cmocka_unit_test(without_a_usable_device_the_reason_is_given),
    };
    return gpu_run_driver(&ig_opencl_driver, with_device, IG_COUNT(with_device)) +
           cmocka_run_group_tests(imaginary, NULL, NULL);
}
