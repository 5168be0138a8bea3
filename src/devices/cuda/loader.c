/* NVIDIA's driver, opened at run time, and its error codes. */
#include "base/library.h"
#include "devices/cuda/api.h"

#if defined(_WIN32)
#define DRIVER_NAME "nvcuda.dll"
#else
#define DRIVER_NAME "libcuda.so.1"
#endif

/* The first that compiles PTX 8.1, which kernels for Hopper are written in. */
enum { OLDEST_VERSION = 12010 };

/* Returns the name of a required function that the driver lacks, or null. */
static const char *find_functions(void *library, cu_api *cu)
{
    const char *missing = NULL;
#define FIND(name, suffix, ...) \
    cu->name = (__typeof__(cu->name))ig_library_find(library, "cu" #name #suffix);
#define REQUIRE(name, suffix, ...) missing = cu->name ? missing : "cu" #name #suffix;
    IG_CU_FUNCTIONS(FIND)
    IG_CU_OPTIONAL_FUNCTIONS(FIND)
    IG_CU_FUNCTIONS(REQUIRE)
#undef FIND
#undef REQUIRE
    return missing;
}

ingot_status cu_load(cu_api *cu, ingot_error *error)
{
    /* It is never closed: CUDA has no call that stops the driver's threads. */
    void *library;
    IG_TRY(ig_library_open(DRIVER_NAME, "NVIDIA's driver", &library, error));
    const char *missing = find_functions(library, cu);
    if (!cu->Init || !cu->DriverGetVersion || !cu->GetErrorString)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, DRIVER_NAME " is not NVIDIA's driver");
    cu_result result = cu->Init(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "CUDA finds no GPU (error %d)", result);
    IG_TRY(cu_explain(cu, result, "start", error));
    IG_TRY(cu_explain(cu, cu->DriverGetVersion(&cu->version), "report its version", error));
    if (cu->version < OLDEST_VERSION)
        return ig_fail(error, INGOT_DEVICE_ERROR,
                       "NVIDIA's driver is too old: it has CUDA %d.%d, and Ingot needs 12.1, which "
                       "came with driver 530",
                       cu->version / 1000, cu->version % 1000 / 10);
    return missing ? ig_fail(error, INGOT_DEVICE_ERROR, "NVIDIA's driver has no %s", missing)
                   : INGOT_OK;
}

ingot_status cu_explain(const cu_api *cu, cu_result result, const char *action, ingot_error *error)
{
    if (result == CUDA_SUCCESS)
        return INGOT_OK;
    const char *reason = NULL;
    if (cu->GetErrorString(result, &reason) != CUDA_SUCCESS || !reason)
        reason = "the driver reported an error";
    ingot_status status =
        result == CUDA_ERROR_OUT_OF_MEMORY ? INGOT_OUT_OF_MEMORY : INGOT_DEVICE_ERROR;
    return ig_fail(error, status, "CUDA could not %s: %s (error %d)", action, reason, result);
}
