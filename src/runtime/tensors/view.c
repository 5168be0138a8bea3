/* The public call that makes a tensor of part of another's memory. */
#include "base/checked.h"
#include "devices/common.h"
#include "runtime/tensors/resident.h"

static ingot_status check_viewed(const ingot_device_tensor *tensor, ingot_error *error)
{
    IG_TRY(ig_check_access(tensor, tensor->info.device, false, error));
    if (tensor->is_temporary || tensor->image.format)
        return ig_fail(error, INGOT_INVALID_INPUT, "there can be no view of %s",
                       tensor->is_temporary ? "a temporary tensor" : "an image");
    return INGOT_OK;
}

ingot_status ingot_device_tensor_view(ingot_device_tensor *tensor, uint64_t offset,
                                      const ingot_tensor *like, ingot_device_tensor **view,
                                      ingot_error *error)
{
    IG_REQUIRE(view, error);
    *view = NULL;
    IG_REQUIRE(tensor, error);
    IG_REQUIRE(like, error);
    ingot_tensor measured;
    IG_TRY(check_viewed(tensor, error));
    IG_TRY(ig_measure_tensor(like, &measured, error));
    IG_TRY(ig_check_buffer_range(&measured, offset, tensor->info.tensor.bytes, error));
    ig_allocation *whole = tensor->allocation, *part = ig_allocation_new(tensor->info.device);
    if (!part)
        return ig_out_of_memory(error);
    ig_retain(&whole->references);
    part->whole = whole;
    part->span = (ig_span){whole->span.buffer, whole->span.offset + offset, measured.bytes};
    /* Callers make the same view anew for each run, and its command buffers can be reused. */
    part->serial = IG_KEY(whole->serial, offset, measured.bytes).low | IG_BIT(62);
    part->must_be_copied = !ig_can_bind_in_place(part->span);
    IG_TRY(ig_device_tensor_over(part, &measured, view, error));
    (*view)->info.is_read_only = tensor->info.is_read_only;
    return INGOT_OK;
}
