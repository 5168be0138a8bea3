/* Images, the application's memory objects, and the copies that travel with a submission. Kernels
 * never see an image. */
#include <stdlib.h>

#include "devices/opencl/opencl.h"

typedef struct ig_cl_image {
    cl_mem memory;
    size_t region[3];
} ig_cl_image;

static const cl_image_format formats[] = {[INGOT_RGBA8] = {CL_RGBA, CL_UNORM_INT8},
                                          [INGOT_BGRA8] = {CL_BGRA, CL_UNORM_INT8},
                                          [INGOT_RGBA16F] = {CL_RGBA, CL_HALF_FLOAT},
                                          [INGOT_RGBA32F] = {CL_RGBA, CL_FLOAT}};

/* It takes over a reference to `memory`, even if it fails. */
static ingot_status hold_image(const ig_cl_device *d, cl_mem memory, const ingot_image_shape *shape,
                               ig_image **result, ingot_error *error)
{
    ig_cl_image *image = malloc(sizeof *image);
    if (!image) {
        d->cl.ReleaseMemObject(memory);
        return ig_out_of_memory(error);
    }
    *image = (ig_cl_image){memory, {shape->width, shape->height, shape->layers}};
    *result = (ig_image *)image;
    return INGOT_OK;
}

/* Does nothing if `*result` already holds an error. */
static size_t device_limit(const ig_cl_device *d, cl_device_info property, cl_int *result)
{
    size_t limit = 0;
    if (*result == CL_SUCCESS)
        *result = d->cl.GetDeviceInfo(d->id, property, sizeof limit, &limit, NULL);
    return limit;
}

ingot_status ig_cl_image_create(ig_device *device, const ingot_image_shape *shape, ig_image **image,
                                ingot_error *error)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    IG_TRY(ig_check_not_lost(device, error));
    cl_int result = CL_SUCCESS;
    size_t has_images = device_limit(d, CL_DEVICE_IMAGE_SUPPORT, &result);
    size_t width = device_limit(d, CL_DEVICE_IMAGE2D_MAX_WIDTH, &result);
    size_t height = device_limit(d, CL_DEVICE_IMAGE2D_MAX_HEIGHT, &result);
    size_t layers = device_limit(d, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE, &result);
    IG_TRY(ig_cl_check(result, "describe its images", error));
    if (!has_images)
        return ig_fail(error, INGOT_UNSUPPORTED, "%s has no images", device->properties.name);
    IG_TRY(ig_check_image(shape, width, height, layers, error));
    bool is_array = shape->layers > 1;
    cl_image_desc description = {.image_type =
                                     is_array ? CL_MEM_OBJECT_IMAGE2D_ARRAY : CL_MEM_OBJECT_IMAGE2D,
                                 .image_width = shape->width,
                                 .image_height = shape->height,
                                 .image_array_size = is_array ? shape->layers : 0};
    cl_mem memory = d->cl.CreateImage(d->context, CL_MEM_READ_WRITE, &formats[shape->format],
                                      &description, NULL, &result);
    IG_TRY(ig_cl_check(result, "create an image", error));
    return hold_image(d, memory, shape, image, error);
}

/* Checks that a memory object of the application's is in this context, and of the right kind. */
static ingot_status examine(const ig_cl_device *d, uint64_t handle, bool is_image, cl_mem *memory,
                            ingot_error *error)
{
    const char *action = "examine a memory object";
    cl_context context;
    cl_mem_object_type type;
    *memory = (cl_mem)(uintptr_t)handle; /* NOLINT(performance-no-int-to-ptr) */
    IG_TRY(ig_cl_check(
        d->cl.GetMemObjectInfo(*memory, CL_MEM_CONTEXT, sizeof(cl_context), &context, NULL), action,
        error));
    IG_TRY(ig_cl_check(d->cl.GetMemObjectInfo(*memory, CL_MEM_TYPE, sizeof type, &type, NULL),
                       action, error));
    if (context != d->context)
        return ig_fail(error, INGOT_INVALID_INPUT, "the cl_mem belongs to another OpenCL context");
    if (is_image ? type != CL_MEM_OBJECT_IMAGE2D && type != CL_MEM_OBJECT_IMAGE2D_ARRAY
                 : type != CL_MEM_OBJECT_BUFFER)
        return ig_fail(error, INGOT_INVALID_INPUT, "the cl_mem is of type %#x, and not %s", type,
                       is_image ? "a 2D image" : "a buffer");
    return INGOT_OK;
}

ingot_status ig_cl_buffer_adopt(ig_device *device, uint64_t handle, uint64_t *bytes,
                                ig_buffer **result, ingot_error *error)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    cl_mem memory;
    IG_TRY(examine(d, handle, false, &memory, error));
    size_t size;
    IG_TRY(ig_cl_check(d->cl.GetMemObjectInfo(memory, CL_MEM_SIZE, sizeof size, &size, NULL),
                       "examine a buffer", error));
    ig_cl_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return ig_out_of_memory(error);
    d->cl.RetainMemObject(memory);
    buffer->memory = memory;
    *bytes = buffer->bytes = size;
    *result = (ig_buffer *)buffer;
    return INGOT_OK;
}

uint64_t ig_cl_buffer_handle(const ig_buffer *buffer)
{
    return (uintptr_t)((const ig_cl_buffer *)buffer)->memory;
}

/* Does nothing if `*result` already holds an error. */
static uint32_t image_extent(const ig_cl_device *d, cl_mem memory, cl_image_info property,
                             cl_int *result)
{
    size_t extent = 0;
    if (*result == CL_SUCCESS)
        *result = d->cl.GetImageInfo(memory, property, sizeof extent, &extent, NULL);
    return extent > 0 ? (uint32_t)extent : 1;
}

ingot_status ig_cl_image_adopt(ig_device *device, uint64_t handle, int layout,
                               ingot_image_shape *shape, ig_image **image, ingot_error *error)
{
    (void)layout;
    const ig_cl_device *d = (ig_cl_device *)device;
    cl_mem memory;
    cl_image_format own = {0};
    IG_TRY(examine(d, handle, true, &memory, error));
    cl_int result = d->cl.GetImageInfo(memory, CL_IMAGE_FORMAT, sizeof own, &own, NULL);
    shape->format = INGOT_RGBA8;
    shape->width = image_extent(d, memory, CL_IMAGE_WIDTH, &result);
    shape->height = image_extent(d, memory, CL_IMAGE_HEIGHT, &result);
    shape->layers = image_extent(d, memory, CL_IMAGE_ARRAY_SIZE, &result);
    IG_TRY(ig_cl_check(result, "examine an image", error));
    for (; shape->format < IG_COUNT(formats); shape->format++) {
        if (own.image_channel_order == formats[shape->format].image_channel_order &&
            own.image_channel_data_type == formats[shape->format].image_channel_data_type) {
            d->cl.RetainMemObject(memory);
            return hold_image(d, memory, shape, image, error);
        }
    }
    return ig_fail(error, INGOT_UNSUPPORTED,
                   "the image has channel order %#x and type %#x; Ingot takes CL_RGBA with "
                   "CL_UNORM_INT8, CL_HALF_FLOAT or CL_FLOAT, and CL_BGRA with CL_UNORM_INT8",
                   own.image_channel_order, own.image_channel_data_type);
}

uint64_t ig_cl_image_handle(const ig_image *image)
{
    return (uintptr_t)((const ig_cl_image *)image)->memory;
}

void ig_cl_image_destroy(ig_device *device, ig_image *image)
{
    ((ig_cl_device *)device)->cl.ReleaseMemObject(((ig_cl_image *)image)->memory);
    free(image);
}

static cl_int enqueue_transfer(const ig_cl_api *cl, cl_command_queue queue, const ig_transfer *t)
{
    const size_t origin[3] = {0};
    const ig_cl_buffer *from = (ig_cl_buffer *)t->from.buffer, *to = (ig_cl_buffer *)t->to.buffer;
    const ig_cl_image *image = (ig_cl_image *)(t->to_image ? t->to_image : t->from_image);
    if (t->to_image)
        return cl->EnqueueCopyBufferToImage(queue, from->memory, image->memory, t->from.offset,
                                            origin, image->region, 0, NULL, NULL);
    if (t->from_image)
        return cl->EnqueueCopyImageToBuffer(queue, image->memory, to->memory, origin, image->region,
                                            t->to.offset, 0, NULL, NULL);
    return cl->EnqueueCopyBuffer(queue, from->memory, to->memory, t->from.offset, t->to.offset,
                                 t->from.bytes, 0, NULL, NULL);
}

ingot_status ig_cl_enqueue_transfers(const ig_cl_device *d, cl_command_queue queue,
                                     const ig_transfer *transfers, size_t count, ingot_error *error)
{
    for (size_t i = 0; i < count; i++)
        IG_TRY(ig_cl_check(enqueue_transfer(&d->cl, queue, &transfers[i]), "copy on the device",
                           error));
    return INGOT_OK;
}
