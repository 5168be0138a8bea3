/* The system's OpenCL as a phone might have it. Like a Pixel's, it gives its functions only through
 * loadOpenCLPointer. Like a Mali's, it allows a kernel only 64 work items. */
#include <dlfcn.h>
#include <string.h>

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define EXPORT __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(&(name)))dlsym(loader, #name))

enum { MAX_WORK_ITEMS = 64 };

static void *loader;

static cl_int describe_kernel(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info what,
                              size_t size, void *value, size_t *written)
{
    cl_int result = REAL(clGetKernelWorkGroupInfo)(kernel, device, what, size, value, written);
    if (what == CL_KERNEL_WORK_GROUP_SIZE)
        *(size_t *)value = MAX_WORK_ITEMS;
    return result;
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint count,
                     const cl_event *events, cl_event *event)
{
    return local[0] > MAX_WORK_ITEMS
               ? CL_INVALID_WORK_GROUP_SIZE
               : REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, count,
                                              events, event);
}

EXPORT void enableOpenCL(void);
void enableOpenCL(void)
{
    loader = dlopen(REAL_LOADER, RTLD_NOW);
}

EXPORT void *loadOpenCLPointer(const char *name);
void *loadOpenCLPointer(const char *name)
{
    if (strcmp(name, "clGetKernelWorkGroupInfo") == 0)
        return (void *)describe_kernel;
    if (strcmp(name, "clEnqueueNDRangeKernel") == 0)
        return (void *)launch;
    return loader ? dlsym(loader, name) : NULL;
}
