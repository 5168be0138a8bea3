/* Images, which are textures. Kernels never see one: they are copied to and from buffers. */
#include <stdlib.h>

#include "devices/metal/metal.h"

enum { MAX_LAYERS = 2048 };

/* A copy moves the stored bytes, whatever their colour space. A format's first row is the one that
 * Ingot creates. */
static const struct format {
    ingot_image_format ours;
    uint64_t metal;
} formats[] = {
    {INGOT_RGBA8, MTLPixelFormatRGBA8Unorm},    {INGOT_RGBA8, MTLPixelFormatRGBA8Unorm_sRGB},
    {INGOT_BGRA8, MTLPixelFormatBGRA8Unorm},    {INGOT_BGRA8, MTLPixelFormatBGRA8Unorm_sRGB},
    {INGOT_RGBA16F, MTLPixelFormatRGBA16Float}, {INGOT_RGBA32F, MTLPixelFormatRGBA32Float},
};

/* Takes over the reference to `texture`. */
static ingot_status hold(const ig_mtl_api *mtl, ig_objc texture, const ingot_image_shape *shape,
                         ig_image **held, ingot_error *error)
{
    ig_mtl_image *image = malloc(sizeof *image);
    if (!image) {
        ig_mtl_release_in_pool(mtl, texture);
        return ig_out_of_memory(error);
    }
    *image = (ig_mtl_image){texture, *shape};
    *held = (ig_image *)image;
    return INGOT_OK;
}

static ig_objc new_texture(const ig_mtl_device *d, const ingot_image_shape *shape)
{
    const ig_mtl_api *mtl = &d->mtl;
    const struct format *format = formats;
    while (format->ours != shape->format)
        format++;
    void *pool = mtl->push_pool();
    ig_objc descriptor = IG_SEND(mtl, mtl->find_class("MTLTextureDescriptor"), create);
    IG_SEND(mtl, descriptor, set_texture_type,
            shape->layers > 1 ? MTLTextureType2DArray : MTLTextureType2D);
    IG_SEND(mtl, descriptor, set_pixel_format, format->metal);
    IG_SEND(mtl, descriptor, set_width, shape->width);
    IG_SEND(mtl, descriptor, set_height, shape->height);
    IG_SEND(mtl, descriptor, set_array_length, shape->layers);
    IG_SEND(mtl, descriptor, set_storage_mode, MTLStorageModePrivate);
    /* For the application, which may ask for the texture. */
    IG_SEND(mtl, descriptor, set_usage,
            MTLTextureUsageShaderRead | MTLTextureUsageShaderWrite | MTLTextureUsageRenderTarget);
    ig_objc texture = IG_SEND(mtl, d->gpu, new_texture, descriptor);
    mtl->release(descriptor);
    mtl->pop_pool(pool);
    return texture;
}

ingot_status ig_mtl_image_create(ig_device *device, const ingot_image_shape *shape,
                                 ig_image **created, ingot_error *error)
{
    const ig_mtl_device *d = (ig_mtl_device *)device;
    /* Past these, Metal would end the process. */
    IG_TRY(ig_check_image(shape, d->max_texture_side, d->max_texture_side, MAX_LAYERS, error));
    ig_objc texture = new_texture(d, shape);
    if (!texture)
        return ig_fail(error, INGOT_OUT_OF_MEMORY,
                       "Metal could not create a texture: out of device memory");
    return hold(&d->mtl, texture, shape, created, error);
}

static ingot_status read_shape(ig_mtl_device *d, ig_objc texture, ingot_image_shape *shape,
                               ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    if (!IG_RESPONDS(mtl, texture, is_framebuffer_only))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "the object is not an MTLTexture");
    IG_TRY(ig_mtl_admit_resource(d, texture, "texture", error));
    uint64_t type = IG_SEND(mtl, texture, texture_type);
    if (type != MTLTextureType2D && type != MTLTextureType2DArray)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "the texture's MTLTextureType is %" PRIu64 ", not 2D or a 2D array", type);
    if (IG_SEND(mtl, texture, is_framebuffer_only))
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "the texture cannot be copied; turn off its layer's framebufferOnly");
    if (IG_SEND(mtl, texture, storage_mode) == MTLStorageModeMemoryless)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "the texture is memoryless, so it cannot be copied");
    uint64_t pixel_format = IG_SEND(mtl, texture, pixel_format);
    for (size_t i = 0; i < IG_COUNT(formats); i++) {
        if (formats[i].metal != pixel_format)
            continue;
        *shape = (ingot_image_shape){.format = formats[i].ours,
                                     .width = (uint32_t)IG_SEND(mtl, texture, width),
                                     .height = (uint32_t)IG_SEND(mtl, texture, height),
                                     .layers = (uint32_t)IG_SEND(mtl, texture, array_length)};
        return INGOT_OK;
    }
    return ig_fail(error, INGOT_INVALID_ARGUMENT,
                   "the texture's MTLPixelFormat is %" PRIu64
                   ", not RGBA8Unorm, BGRA8Unorm, RGBA16Float or RGBA32Float",
                   pixel_format);
}

ingot_status ig_mtl_image_adopt(ig_device *device, uint64_t handle, int layout,
                                ingot_image_shape *shape, ig_image **adopted, ingot_error *error)
{
    (void)layout;
    ig_mtl_device *d = (ig_mtl_device *)device;
    ig_objc texture = ig_mtl_object_of(handle);
    void *pool = d->mtl.push_pool();
    ingot_status status = read_shape(d, texture, shape, error);
    d->mtl.pop_pool(pool);
    IG_TRY(status);
    return hold(&d->mtl, d->mtl.retain(texture), shape, adopted, error);
}

uint64_t ig_mtl_image_handle(const ig_image *image)
{
    return (uintptr_t)((const ig_mtl_image *)image)->texture;
}

void ig_mtl_image_destroy(ig_device *device, ig_image *image)
{
    if (image)
        ig_mtl_release_in_pool(&((ig_mtl_device *)device)->mtl, ((ig_mtl_image *)image)->texture);
    free(image);
}

void ig_mtl_blit_image(const ig_mtl_api *mtl, ig_objc encoder, const ig_transfer *transfer)
{
    bool fills = transfer->to_image != NULL;
    const ig_mtl_image *image = (ig_mtl_image *)(fills ? transfer->to_image : transfer->from_image);
    ig_span span = fills ? transfer->from : transfer->to;
    ig_objc memory = ((ig_mtl_buffer *)span.buffer)->memory;
    const ingot_image_shape *shape = &image->shape;
    uint64_t texel_bytes = shape->format == INGOT_RGBA32F   ? 16
                           : shape->format == INGOT_RGBA16F ? 8
                                                            : 4;
    uint64_t row_bytes = shape->width * texel_bytes;
    MTLSize size = {shape->width, shape->height, 1};
    MTLOrigin corner = {0};
    for (uint64_t layer = 0; layer < shape->layers; layer++) {
        uint64_t offset = span.offset + layer * shape->height * row_bytes;
        if (fills)
            IG_SEND(mtl, encoder, copy_to_texture, memory, offset, row_bytes, 0, size,
                    image->texture, layer, 0, corner);
        else
            IG_SEND(mtl, encoder, copy_from_texture, image->texture, layer, 0, corner, size, memory,
                    offset, row_bytes, 0);
    }
}
