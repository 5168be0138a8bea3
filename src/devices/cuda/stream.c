/* The device's context and its one stream: checking calls, and waiting for work. */
#include "devices/cuda/context.h"
#include "devices/features.h"

cu_result cu_leave_context(const cu_device *d, cu_result result)
{
    cu_context left;
    d->cu.CtxPopCurrent(&left);
    return result;
}

/* After one of these, every call on the context fails. Any call may be the first to report it. */
static bool is_sticky(cu_result result)
{
    switch (result) {
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
        return true;
    default:
        return false;
    }
}

ingot_status cu_check(cu_device *d, cu_result result, const char *action, ingot_error *error)
{
    ingot_status status = cu_explain(&d->cu, result, action, error);
    return is_sticky(result) ? ig_device_lose(&d->base, error) : status;
}

ingot_status cu_create_event(cu_device *d, cu_event *event, ingot_error *error)
{
    cu_event created;
    bool polls = ig_features_in_use(&d->base.properties) & IG_OPTIONAL_POLLING;
    CU_TRY(d, "create an event", error, EventCreate, &created,
           CU_EVENT_DISABLE_TIMING | (polls ? 0 : CU_EVENT_BLOCKING_SYNC));
    *event = created;
    return INGOT_OK;
}

void cu_destroy_event(cu_device *d, cu_event event)
{
    if (event)
        (void)CU_CALL(d, EventDestroy, event);
}

/* After a wait that failed for any reason, nothing is known of the work. */
static ingot_status check_wait(cu_device *d, cu_result result, ingot_error *error)
{
    if (cu_explain(&d->cu, result, "finish its work", error) != INGOT_OK)
        return ig_device_lose(&d->base, error);
    return ig_check_not_lost(&d->base, error);
}

/* Unless the event is a blocking one, the driver spins or sleeps as the context's flags say. It
 * spins by default, which wakes soonest. */
ingot_status cu_await(cu_device *d, cu_event event, ingot_error *error)
{
    return check_wait(d, CU_CALL(d, EventSynchronize, event), error);
}

ingot_status cu_await_all(cu_device *d, ingot_error *error)
{
    return check_wait(d, CU_CALL(d, StreamSynchronize, d->stream), error);
}

/* A failure waits for the stream, because the caller may free what running work still uses. */
ingot_status cu_record_event(cu_device *d, cu_event event, ingot_error *error)
{
    cu_result result = CU_CALL(d, EventRecord, event, d->stream);
    if (result != CUDA_SUCCESS)
        IG_TRY(cu_await_all(d, error));
    return cu_check(d, result, "submit work", error);
}

/* ---- The application's streams ---- */

uint64_t cu_stream_handle(ig_device *device)
{
    cu_stream stream = cu_device_of(device)->stream;
    return stream ? (uintptr_t)stream : CU_LEGACY_STREAM;
}

static ingot_status make_wait(cu_device *d, cu_stream later, cu_stream earlier, ingot_error *error)
{
    cu_event event = NULL;
    IG_TRY(cu_create_event(d, &event, error));
    cu_result result = CU_CALL(d, EventRecord, event, earlier);
    if (result == CUDA_SUCCESS)
        result = CU_CALL(d, StreamWaitEvent, later, event, 0);
    cu_destroy_event(d, event); /* the driver keeps it for as long as the wait needs it */
    return cu_check(d, result, "order two streams", error);
}

ingot_status cu_order_streams(ig_device *device, ig_stream_order order, ingot_error *error)
{
    cu_device *d = cu_device_of(device);
    IG_TRY(ig_check_not_lost(device, error));
    if (order == IG_WAIT_FOR_ALL_STREAMS)
        return cu_check(d, CU_IN_CONTEXT(d, d->cu.CtxSynchronize()),
                        "wait for the application's work", error);
    if (!d->stream)
        return INGOT_OK;
    return order == IG_DEFAULT_STREAM_WAITS ? make_wait(d, NULL, d->stream, error)
                                            : make_wait(d, d->stream, NULL, error);
}
