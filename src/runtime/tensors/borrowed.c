/* Wraps the application's own buffers and images as device tensors, for any GPU API. */
#include <string.h>

#include "base/checked.h"
#include "devices/common.h"
#include "runtime/tensors/resident.h"

ingot_status ig_check_api(const char *api, const ingot_device *device, ingot_error *error)
{
    IG_REQUIRE(device, error);
    if (strncmp(device->texts.id, api, strlen(api)) == 0)
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_ARGUMENT, "the call is for %s, but the device is %s", api,
                   device->texts.id);
}

/* Starts an allocation for an object of the application's. */
static ingot_status begin(const char *api, ingot_device *device, uint64_t handle,
                          ig_allocation **allocation, ingot_error *error)
{
    IG_TRY(ig_check_api(api, device, error));
    if (handle == 0)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "the %s object to wrap is null", api);
    *allocation = ig_allocation_new(device);
    return *allocation ? INGOT_OK : ig_out_of_memory(error);
}

bool ig_can_bind_in_place(ig_span span)
{
    return span.offset % IG_ALIGNMENT == 0 && span.offset <= UINT32_MAX &&
           span.bytes == ig_padded_bytes(span.bytes);
}

ingot_status ig_check_buffer_range(const ingot_tensor *tensor, uint64_t offset,
                                   uint64_t buffer_bytes, ingot_error *error)
{
    if (offset > buffer_bytes || tensor->bytes > buffer_bytes - offset)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "%s takes %zu bytes from offset %" PRIu64 ", but the buffer has %" PRIu64,
                       ig_label_tensor(tensor).text, tensor->bytes, offset, buffer_bytes);
    if (offset % ingot_type_size(tensor->type) != 0)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "the offset %" PRIu64 " is not a multiple of the size of %s", offset,
                       ingot_type_name(tensor->type));
    return INGOT_OK;
}

ingot_status ig_borrow_buffer(const char *api, ingot_device *device, uint64_t handle,
                              uint64_t buffer_bytes, uint64_t offset, const ingot_tensor *like,
                              ingot_device_tensor **tensor, ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    *tensor = NULL;
    IG_REQUIRE(like, error);
    ingot_tensor measured;
    ig_allocation *allocation;
    IG_TRY(ig_measure_tensor(like, &measured, error));
    IG_TRY(begin(api, device, handle, &allocation, error));
    ig_device *d = device->device;
    if (d->properties.has_addresses) {
        uint64_t address = handle + offset;
        offset = address % IG_ALIGNMENT;
        handle = address - offset;
        /* Callers wrap the same memory anew for each run, and its command buffers can be reused. */
        allocation->serial = address | IG_BIT(63);
    }
    allocation->span = (ig_span){NULL, offset, measured.bytes};
    allocation->must_be_copied = !ig_can_bind_in_place(allocation->span);
    ingot_status status =
        d->ops->buffer_adopt(d, handle, &buffer_bytes, &allocation->span.buffer, error);
    if (status == INGOT_OK)
        status = ig_check_buffer_range(&measured, offset, buffer_bytes, error);
    if (status == INGOT_OK)
        return ig_device_tensor_over(allocation, &measured, tensor, error);
    ig_allocation_release(allocation);
    return status;
}

ingot_status ig_borrow_image(const char *api, ingot_device *device, uint64_t handle,
                             ingot_image_shape shape, int layout, ingot_image **image,
                             ingot_error *error)
{
    IG_REQUIRE(image, error);
    *image = NULL;
    ig_allocation *allocation;
    IG_TRY(begin(api, device, handle, &allocation, error));
    ig_device *d = device->device;
    int64_t extents[4];
    ingot_tensor texels;
    ingot_status status = d->ops->image_adopt(d, handle, layout, &shape, &allocation->image, error);
    if (status == INGOT_OK)
        status = ig_measure_image(&shape, extents, &texels, error);
    if (status != INGOT_OK) {
        ig_allocation_release(allocation);
        return status;
    }
    allocation->image_shape = shape;
    allocation->span.bytes = texels.bytes;
    ingot_device_tensor *made;
    IG_TRY(ig_device_tensor_over(allocation, &texels, &made, error));
    *image = (ingot_image *)made;
    return INGOT_OK;
}

ingot_status ig_handle_of(const char *api, const ingot_device_tensor *tensor, uint64_t *handle,
                          uint64_t *offset, ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_TRY(ig_check_api(api, tensor->info.device, error));
    IG_TRY(ig_check_access(tensor, tensor->info.device, false, error));
    const ig_device_ops *ops = tensor->info.device->device->ops;
    const ig_allocation *allocation = tensor->allocation;
    *handle = allocation->image ? ops->image_handle(allocation->image)
                                : ops->buffer_handle(allocation->span.buffer);
    if (offset)
        *offset = allocation->span.offset;
    return INGOT_OK;
}
