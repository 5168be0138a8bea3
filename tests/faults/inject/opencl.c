/* Stands between the library and OpenCL's loader. */
#include "devices/opencl/opencl.h"
#include "inject.h"

static ig_cl_api real;

#define WAIT_LIST cl_uint n, const cl_event *waits, cl_event *event
#define ANSWER size_t room, void *out, size_t *size
#define IMAGE_PART const size_t *origin, const size_t *region

/* clang-format off */
#define PLAIN_CALLS(X) \
    X(GetPlatformIDs, (cl_uint room, cl_platform_id *ids, cl_uint *n), (room, ids, n)) \
    X(GetDeviceIDs, (cl_platform_id p, cl_device_type t, cl_uint room, cl_device_id *ids, \
                     cl_uint *n), (p, t, room, ids, n)) \
    X(BuildProgram, (cl_program p, cl_uint n, const cl_device_id *ids, const char *options, \
                     void (*tell)(cl_program, void *), void *context), \
      (p, n, ids, options, tell, context)) \
    X(SetKernelArg, (cl_kernel k, cl_uint i, size_t size, const void *value), (k, i, size, value)) \
    X(Flush, (cl_command_queue q), (q)) \
    QUERY(X, Platform, cl_platform_id) QUERY(X, Device, cl_device_id) QUERY(X, Program, cl_program) \
    QUERY(X, MemObject, cl_mem) QUERY(X, Image, cl_mem) QUERY(X, EventProfiling, cl_event)
#define QUERY(X, subject, type) \
    X(Get##subject##Info, (type object, cl_uint what, ANSWER), (object, what, room, out, size))

#define SUBMISSIONS(X) \
    X(EnqueueNDRangeKernel, (cl_command_queue q, cl_kernel k, cl_uint axes, const size_t *start, \
                             const size_t *all, const size_t *group, WAIT_LIST), \
      (q, k, axes, start, all, group, n, waits, event)) \
    X(EnqueueReadBuffer, (cl_command_queue q, cl_mem m, cl_bool blocks, size_t at, size_t size, \
                          void *to, WAIT_LIST), (q, m, blocks, at, size, to, n, waits, event)) \
    X(EnqueueWriteBuffer, (cl_command_queue q, cl_mem m, cl_bool blocks, size_t at, size_t size, \
                           const void *from, WAIT_LIST), \
      (q, m, blocks, at, size, from, n, waits, event)) \
    X(EnqueueCopyBuffer, (cl_command_queue q, cl_mem from, cl_mem to, size_t start, size_t at, \
                          size_t size, WAIT_LIST), (q, from, to, start, at, size, n, waits, event)) \
    X(EnqueueCopyBufferToImage, (cl_command_queue q, cl_mem from, cl_mem to, size_t start, \
                                 IMAGE_PART, WAIT_LIST), \
      (q, from, to, start, origin, region, n, waits, event)) \
    X(EnqueueCopyImageToBuffer, (cl_command_queue q, cl_mem from, cl_mem to, IMAGE_PART, size_t at, \
                                 WAIT_LIST), (q, from, to, origin, region, at, n, waits, event)) \
    X(EnqueueMarkerWithWaitList, (cl_command_queue q, WAIT_LIST), (q, n, waits, event))

#define MAKERS(X) \
    X(CreateContext, cl_context, DRIVER_OBJECT, 0, \
      (const cl_context_properties *p, cl_uint n, const cl_device_id *ids, \
       void (*tell)(const char *, const void *, size_t, void *), void *context, cl_int *result), \
      (p, n, ids, tell, context, result)) \
    X(CreateCommandQueue, cl_command_queue, DRIVER_OBJECT, 0, \
      (cl_context c, cl_device_id d, cl_command_queue_properties p, cl_int *result), \
      (c, d, p, result)) \
    X(CreateBuffer, cl_mem, DEVICE_MEMORY, size, \
      (cl_context c, cl_mem_flags flags, size_t size, void *data, cl_int *result), \
      (c, flags, size, data, result)) \
    X(CreateImage, cl_mem, DEVICE_MEMORY, 0, \
      (cl_context c, cl_mem_flags flags, const cl_image_format *f, const cl_image_desc *shape, \
       void *data, cl_int *result), (c, flags, f, shape, data, result)) \
    X(EnqueueMapBuffer, void *, MAPPING, size, \
      (cl_command_queue q, cl_mem m, cl_bool blocks, cl_map_flags f, size_t at, size_t size, \
       WAIT_LIST, cl_int *result), (q, m, blocks, f, at, size, n, waits, event, result)) \
    X(CreateProgramWithSource, cl_program, DRIVER_OBJECT, 0, \
      (cl_context c, cl_uint n, const char **texts, const size_t *lengths, cl_int *result), \
      (c, n, texts, lengths, result)) \
    X(CreateProgramWithBinary, cl_program, DRIVER_OBJECT, 0, \
      (cl_context c, cl_uint n, const cl_device_id *ids, const size_t *lengths, \
       const unsigned char **binaries, cl_int *each, cl_int *result), \
      (c, n, ids, lengths, binaries, each, result)) \
    X(CreateKernel, cl_kernel, DRIVER_OBJECT, 0, (cl_program p, const char *name, cl_int *result), \
      (p, name, result))

#define RETAINERS(X) \
    X(RetainContext, cl_context, DRIVER_OBJECT) X(RetainProgram, cl_program, DRIVER_OBJECT) \
    X(RetainCommandQueue, cl_command_queue, DRIVER_OBJECT) X(RetainMemObject, cl_mem, DEVICE_MEMORY)

#define RELEASERS(X) \
    X(ReleaseContext, cl_context, DRIVER_OBJECT) X(ReleaseProgram, cl_program, DRIVER_OBJECT) \
    X(ReleaseCommandQueue, cl_command_queue, DRIVER_OBJECT) X(ReleaseEvent, cl_event, SUBMISSION) \
    X(ReleaseMemObject, cl_mem, DEVICE_MEMORY) X(ReleaseKernel, cl_kernel, DRIVER_OBJECT)

#define OTHER_CALLS(X) X(EnqueueUnmapMemObject, _) X(Finish, _) X(WaitForEvents, _) X(GetEventInfo, _)
/* clang-format on */

#define FAILS(name) is_turn_to_fail(DRIVER_FAULT, "cl" #name)

#define DEFINE_PLAIN(name, parameters, arguments)                         \
    static cl_int stand_in_##name parameters                              \
    {                                                                     \
        return FAILS(name) ? CL_OUT_OF_HOST_MEMORY : real.name arguments; \
    }
PLAIN_CALLS(DEFINE_PLAIN)

#define DEFINE_SUBMISSION(name, parameters, arguments)                                        \
    static cl_int stand_in_##name parameters                                                  \
    {                                                                                         \
        cl_int result = FAILS(name) ? CL_MEM_OBJECT_ALLOCATION_FAILURE : real.name arguments; \
        if (result == CL_SUCCESS && event)                                                    \
            ledger_take(SUBMISSION, (uintptr_t)event[0], 0);                                  \
        return result;                                                                        \
    }
SUBMISSIONS(DEFINE_SUBMISSION)

#define DEFINE_MAKER(name, type, kind, bytes, parameters, arguments) \
    static type stand_in_##name parameters                           \
    {                                                                \
        if (result)                                                  \
            *result = CL_OUT_OF_HOST_MEMORY;                         \
        type made = FAILS(name) ? NULL : real.name arguments;        \
        ledger_take(kind, (uintptr_t)made, bytes);                   \
        return made;                                                 \
    }
MAKERS(DEFINE_MAKER)

#define DEFINE_RETAINER(name, type, kind)        \
    static cl_int stand_in_##name(type object)   \
    {                                            \
        ledger_take(kind, (uintptr_t)object, 0); \
        return real.name(object);                \
    }
RETAINERS(DEFINE_RETAINER)

#define DEFINE_RELEASER(name, type, kind)          \
    static cl_int stand_in_##name(type object)     \
    {                                              \
        ledger_give_back(kind, (uintptr_t)object); \
        return real.name(object);                  \
    }
RELEASERS(DEFINE_RELEASER)

static cl_int stand_in_EnqueueUnmapMemObject(cl_command_queue q, cl_mem m, void *data, WAIT_LIST)
{
    ledger_give_back(MAPPING, (uintptr_t)data);
    return real.EnqueueUnmapMemObject(q, m, data, n, waits, event);
}

/* OpenCL has no code for a lost device. These three report one as NVIDIA's driver does a fault.
 * After one wait that only ran out of memory, the work is still running. */
static bool has_faulted;

static cl_int stand_in_Finish(cl_command_queue q)
{
    bool fails = FAILS(Finish);
    cl_int result = fails && !faults_plan().is_lasting ? CL_SUCCESS : real.Finish(q);
    if (is_turn_to_fail(LOSS_FAULT, "clFinish"))
        return CL_INVALID_COMMAND_QUEUE;
    return fails ? CL_OUT_OF_HOST_MEMORY : result;
}

static cl_int stand_in_WaitForEvents(cl_uint n, const cl_event *events)
{
    bool fails = FAILS(WaitForEvents);
    cl_int result = fails && !faults_plan().is_lasting ? CL_SUCCESS : real.WaitForEvents(n, events);
    has_faulted = is_turn_to_fail(LOSS_FAULT, "clWaitForEvents");
    if (has_faulted)
        return CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    return fails ? CL_OUT_OF_HOST_MEMORY : result;
}

static cl_int stand_in_GetEventInfo(cl_event event, cl_event_info what, ANSWER)
{
    cl_int result = real.GetEventInfo(event, what, room, out, size);
    if (has_faulted && what == CL_EVENT_COMMAND_EXECUTION_STATUS)
        *(cl_int *)out = CL_OUT_OF_RESOURCES;
    return result;
}

any_function opencl_stand_in(const char *name, any_function function)
{
#define ROW(call, ...) {"cl" #call, &real.call, (any_function)stand_in_##call},
    static const stand_in rows[] = {PLAIN_CALLS(ROW) SUBMISSIONS(ROW) MAKERS(ROW) RETAINERS(ROW)
                                        RELEASERS(ROW) OTHER_CALLS(ROW){0}};
    return choose_stand_in(rows, name, function);
}
