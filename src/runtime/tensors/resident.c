/* The public calls on device tensors. */
#include "runtime/tensors/resident.h"

#include <stdlib.h>
#include <string.h>

#include "base/type.h"
#include "devices/common.h"

ingot_status ig_check_access(const ingot_device_tensor *tensor, const ingot_device *device,
                             bool writes, ingot_error *error)
{
    const char *kind = tensor->image.format ? "image" : "tensor";
    const ingot_device *own = tensor->info.device;
    if (own != device)
        return ig_fail(error, INGOT_INVALID_INPUT, "the %s is on %s%s, but is used on %s", kind,
                       strcmp(own->texts.id, device->texts.id) == 0 ? "another opening of " : "",
                       own->texts.id, device->texts.id);
    if (!tensor->allocation)
        return ig_fail(error, INGOT_INVALID_INPUT, "the %s was temporary, and a run has used it up",
                       kind);
    if (writes && tensor->info.is_read_only)
        return ig_fail(error, INGOT_INVALID_INPUT, "the %s is read-only", kind);
    return INGOT_OK;
}

/* ---- Making and releasing ---- */

ingot_status ig_device_tensor_over(ig_allocation *allocation, const ingot_tensor *like,
                                   ingot_device_tensor **tensor, ingot_error *error)
{
    ingot_device_tensor *made = calloc(1, sizeof *made);
    if (!made) {
        ig_allocation_release(allocation);
        return ig_out_of_memory(error);
    }
    const ig_device *d = allocation->device->device;
    char *data =
        d->properties.limits.is_cpu ? d->ops->buffer_memory(allocation->span.buffer) : NULL;
    for (int axis = 0; axis < like->rank; axis++)
        made->shape[axis] = like->shape[axis];
    made->info.tensor = (ingot_tensor){.type = like->type,
                                       .rank = like->rank,
                                       .shape = made->shape,
                                       .data = data ? data + allocation->span.offset : NULL,
                                       .bytes = like->bytes};
    made->info.device = allocation->device;
    made->image = allocation->image_shape;
    made->allocation = allocation;
    atomic_init(&made->references, 1);
    ig_retain(&allocation->device->references);
    *tensor = made;
    return INGOT_OK;
}

ingot_status ig_device_tensor_create(ingot_device *device, ig_memory_pool *pool,
                                     const ingot_tensor *like, const ingot_image_shape *image,
                                     ingot_lifetime lifetime, ingot_device_tensor **tensor,
                                     ingot_error *error)
{
    if (lifetime != INGOT_PERSISTENT && lifetime != INGOT_TEMPORARY)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there is no lifetime numbered %d",
                       (int)lifetime);
    ingot_tensor measured;
    IG_TRY(ig_measure_tensor(like, &measured, error));
    if (like->data)
        IG_TRY(ig_check_data(like, measured.bytes, error));
    ig_allocation *allocation;
    ingot_device_tensor *made;
    IG_TRY(ig_allocate(device, pool, measured.bytes, image, &allocation, error));
    IG_TRY(ig_device_tensor_over(allocation, &measured, &made, error));
    made->is_temporary = lifetime == INGOT_TEMPORARY;
    /* No run uses new memory, so this need not wait for any. */
    ig_device *d = device->device;
    ig_span span = ig_span_of(allocation, measured.bytes);
    ingot_status status = like->data ? d->ops->write(d, span, like->data, error) : INGOT_OK;
    if (status == INGOT_OK)
        *tensor = made;
    else
        ingot_device_tensor_release(made);
    return status;
}

ingot_status ingot_device_tensor_create(ingot_device *device, const ingot_tensor *like,
                                        ingot_device_tensor **tensor, ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    *tensor = NULL;
    IG_REQUIRE(device, error);
    IG_REQUIRE(like, error);
    return ig_device_tensor_create(device, NULL, like, NULL, INGOT_PERSISTENT, tensor, error);
}

void ig_device_tensor_expire(ingot_device_tensor *tensor)
{
    if (!tensor->is_temporary)
        return;
    ig_allocation_release(tensor->allocation);
    tensor->allocation = NULL;
    tensor->info.tensor.data = NULL;
}

void ingot_device_tensor_release(ingot_device_tensor *tensor)
{
    if (!tensor || !ig_release(&tensor->references))
        return;
    ig_allocation_release(tensor->allocation);
    ingot_device_release(tensor->info.device);
    free(tensor);
}

const ingot_device_tensor_info *ingot_device_tensor_describe(const ingot_device_tensor *tensor)
{
    return tensor ? &tensor->info : NULL;
}

/* ---- Copies ---- */

static ig_span span_of(const ingot_device_tensor *tensor)
{
    return ig_span_of(tensor->allocation, tensor->info.tensor.bytes);
}

/* Writes or reads a GPU image through a staging buffer. One of `from` and `to` is null. */
static ingot_status transfer_image(const ingot_device_tensor *texels, const void *from, void *to,
                                   ingot_error *error)
{
    ig_device *d = texels->info.device->device;
    ig_image *image = texels->allocation->image;
    ig_allocation *staging;
    IG_TRY(
        ig_allocate(texels->info.device, NULL, texels->info.tensor.bytes, NULL, &staging, error));
    ig_transfer in = {.from = staging->span, .to_image = image},
                out = {.to = staging->span, .from_image = image};
    ingot_status status =
        from ? d->ops->write(d, staging->span, from, error) : ig_device_copy(d, out, error);
    if (status == INGOT_OK)
        status = from ? ig_device_copy(d, in, error) : d->ops->read(d, staging->span, to, error);
    ig_allocation_release(staging);
    return status;
}

ingot_status ingot_device_tensor_write(ingot_device_tensor *tensor, const ingot_tensor *from,
                                       ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_REQUIRE(from, error);
    ingot_tensor measured;
    IG_TRY(ig_check_access(tensor, tensor->info.device, true, error));
    IG_TRY(ig_measure_tensor(from, &measured, error));
    IG_TRY(ig_check_alike("the data", from, "the tensor", &tensor->info.tensor, error));
    IG_TRY(ig_check_data(from, measured.bytes, error));
    ig_device *d = tensor->info.device->device;
    ig_device_catch_up(d);
    return tensor->allocation->image ? transfer_image(tensor, from->data, NULL, error)
                                     : d->ops->write(d, span_of(tensor), from->data, error);
}

ingot_status ingot_device_tensor_read(ingot_device_tensor *tensor, void *to, size_t capacity,
                                      ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_TRY(ig_check_access(tensor, tensor->info.device, false, error));
    IG_TRY(ig_check_capacity(tensor->info.tensor.bytes, to, capacity, error));
    ig_device *d = tensor->info.device->device;
    ig_device_catch_up(d);
    return tensor->allocation->image ? transfer_image(tensor, NULL, to, error)
                                     : d->ops->read(d, span_of(tensor), to, error);
}

ingot_status ingot_device_tensor_copy(ingot_device_tensor *to, ingot_device_tensor *from,
                                      ingot_error *error)
{
    IG_REQUIRE(to, error);
    IG_REQUIRE(from, error);
    IG_TRY(ig_check_access(to, to->info.device, true, error));
    IG_TRY(ig_check_access(from, to->info.device, false, error));
    IG_TRY(ig_check_alike("the source", &from->info.tensor, "the destination", &to->info.tensor,
                          error));
    ig_device *d = to->info.device->device;
    ig_device_catch_up(d);
    ig_transfer transfer = {.from = span_of(from), .to = span_of(to)};
    if (!ig_spans_overlap(d, transfer.from, transfer.to))
        return ig_device_copy(d, transfer, error);
    ig_allocation *staging;
    IG_TRY(ig_allocate(to->info.device, NULL, transfer.to.bytes, NULL, &staging, error));
    ingot_status status =
        ig_device_copy(d, (ig_transfer){.from = transfer.from, .to = staging->span}, error);
    if (status == INGOT_OK)
        status = ig_device_copy(d, (ig_transfer){.from = staging->span, .to = transfer.to}, error);
    ig_allocation_release(staging);
    return status;
}

/* ---- Types ---- */

ingot_status ingot_device_type_support(const ingot_device *device, ingot_type type,
                                       ingot_precision precision, ingot_type_support *support,
                                       ingot_error *error)
{
    IG_REQUIRE(device, error);
    IG_REQUIRE(support, error);
    IG_TRY(ig_check_known_type(type, error));
    ingot_compile_options options = {.size = sizeof options, .precision = precision}, checked;
    IG_TRY(ig_read_compile_options(&checked, &options, error));
    bool is_rounded_to_half = precision == INGOT_PRECISION_F16 && type == INGOT_FLOAT32;
    *support = (ingot_type_support){.stored = is_rounded_to_half ? INGOT_FLOAT16 : type,
                                    .computed = ig_compute_type(type),
                                    .is_on_host = type == INGOT_FLOAT64 &&
                                                  !device->device->properties.limits.is_cpu};
    return INGOT_OK;
}
