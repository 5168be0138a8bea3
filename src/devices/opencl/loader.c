/* The system's OpenCL loader, opened at run time, and its error codes. */
#include "base/library.h"
#include "devices/opencl/opencl.h"

static const char *const library_names[] = {
#if defined(_WIN32)
    "OpenCL.dll",
#elif defined(__APPLE__)
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
#else
#if !defined(__ANDROID__)
    "libOpenCL.so.1",
#endif
    /* Phones and Arm boards may have only their vendor's library. */
    "libOpenCL.so",
    "libGLES_mali.so",
    "libmali.so",
    "libOpenCL-pixel.so",
    "libPVROCL.so",
#endif
};

/* A library is never closed: OpenCL has no call that stops a driver's threads or frees its memory.
 */
static ingot_status load_from(const char *file, ig_cl_api *cl, ingot_error *error)
{
    void *library;
    IG_TRY(ig_library_open(file, "the OpenCL loader", &library, error));
    /* A Pixel's library has to be enabled, and exports only these two. */
    ig_symbol enable = ig_library_find(library, "enableOpenCL");
    void *(*find)(const char *) =
        (void *(*)(const char *))ig_library_find(library, "loadOpenCLPointer");
    if (enable)
        enable();
    const char *missing = NULL;
#define LOAD(name)                                                                  \
    cl->name = (__typeof__(cl->name))(find ? (ig_symbol)find("cl" #name)            \
                                           : ig_library_find(library, "cl" #name)); \
    missing = cl->name ? missing : #name;
    IG_CL_FUNCTIONS(LOAD)
#undef LOAD
    return missing ? ig_fail(error, INGOT_DEVICE_UNAVAILABLE,
                             "the OpenCL loader predates version 1.2: it has no cl%s", missing)
                   : INGOT_OK;
}

/* The error is that of the usual name. */
ingot_status ig_cl_load(ig_cl_api *cl, ingot_error *error)
{
    ingot_error first;
    for (size_t i = 0; i < IG_COUNT(library_names); i++) {
        if (load_from(library_names[i], cl, i == 0 ? &first : NULL) == INGOT_OK)
            return INGOT_OK;
    }
    return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "%s", first.message);
}

ingot_status ig_cl_check(cl_int result, const char *action, ingot_error *error)
{
    static const struct failure {
        cl_int result;
        ingot_status status;
        const char *reason;
    } failures[] = {
        {CL_OUT_OF_HOST_MEMORY, INGOT_OUT_OF_MEMORY, "out of host memory"},
        {CL_MEM_OBJECT_ALLOCATION_FAILURE, INGOT_OUT_OF_MEMORY, "out of device memory"},
        {CL_OUT_OF_RESOURCES, INGOT_DEVICE_ERROR, "the device ran out of resources, or faulted"},
        {CL_DEVICE_NOT_AVAILABLE, INGOT_DEVICE_UNAVAILABLE, "the device is not available"},
        {CL_BUILD_PROGRAM_FAILURE, INGOT_DEVICE_ERROR, "the compiler refused it"},
        {CL_INVALID_WORK_GROUP_SIZE, INGOT_DEVICE_ERROR, "its workgroup is too large"},
        {CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, INGOT_DEVICE_ERROR, "one of them failed"},
        {CL_SUCCESS, INGOT_DEVICE_ERROR, "the driver reported an error"}, /* any other */
    };
    if (result == CL_SUCCESS)
        return INGOT_OK;
    const struct failure *known = failures;
    while (known->result != result && known->result != CL_SUCCESS)
        known++;
    return ig_fail(error, known->status, "OpenCL could not %s: %s (error %d)", action,
                   known->reason, (int)result);
}
