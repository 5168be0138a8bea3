/* MTLBuffer, MTLTexture and MTLTextureDescriptor. */
#include <sys/mman.h>
#include <unistd.h>

#include "metal.h"

enum { SHARED = 0, PRIVATE = 2, TRACKED = 2, TYPE_2D = 2 };

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Whole pages, the last of which is out of bounds. */
static size_t mapped_bytes(const resource *r)
{
    return ((r->length + page_bytes() - 1) / page_bytes() + 1) * page_bytes();
}

/* The bytes end as near to that page as alignment allows, so that an overrun faults. */
static size_t start_of_bytes(const resource *r)
{
    return (mapped_bytes(r) - page_bytes() - r->length) / 16 * 16;
}

static resource *allocate(const class_info *type, device *owner, const resource *wanted)
{
    if (is_turn_to_fail())
        return NULL;
    size_t size = mapped_bytes(wanted);
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    mprotect(pages + size - page_bytes(), page_bytes(), PROT_NONE);
    resource *made = make(type);
    *made = *wanted;
    made->base = (object){type, 1};
    made->owner = objc_retain(owner);
    made->bytes = pages + start_of_bytes(made);
    made->tracking_mode = made->tracking_mode ? made->tracking_mode : TRACKED;
    return made;
}

static void free_resource(void *self)
{
    resource *r = self;
    munmap(r->bytes - start_of_bytes(r), mapped_bytes(r));
    objc_release(r->owner);
}

GETTER(owner, resource, device *, owner)
GETTER(storage_mode, resource, uint64_t, storage_mode)
GETTER(tracking_mode, resource, uint64_t, tracking_mode)

static const method resource_methods[] = {METHOD("device", owner),
                                          METHOD("storageMode", storage_mode),
                                          METHOD("hazardTrackingMode", tracking_mode),
                                          {0}};

/* ---- Buffers ---- */

GETTER(length, resource, uint64_t, length)

static void *contents(const resource *self)
{
    REQUIRE(self->storage_mode != PRIVATE, "a private buffer has no contents");
    return self->bytes;
}

const class_info buffer_class = {
    .name = "MTLBuffer",
    .size = sizeof(resource),
    .methods = (const method[]){METHOD("contents", contents), METHOD("length", length), {0}},
    .inherited = resource_methods,
    .finalize = free_resource};

resource *new_buffer(device *self, selector sel, uint64_t length, uint64_t options)
{
    REQUIRE(length > 0, "%s was asked for no bytes", sel);
    resource wanted = {
        .length = length, .storage_mode = options >> 4 & 15, .tracking_mode = options >> 8};
    return allocate(&buffer_class, self, &wanted);
}

/* ---- Textures. A descriptor is a texture with no bytes. ---- */

GETTER(texture_type, resource, uint64_t, type)
GETTER(format, resource, uint64_t, format)
GETTER(width, resource, uint64_t, width)
GETTER(height, resource, uint64_t, height)
GETTER(layers, resource, uint64_t, layers)

static bool is_framebuffer_only(void)
{
    return has_quirk("framebuffer-only");
}

const class_info texture_class = {
    .name = "MTLTexture",
    .size = sizeof(resource),
    .methods = (const method[]){METHOD("textureType", texture_type),
                                METHOD("pixelFormat", format),
                                METHOD("width", width),
                                METHOD("height", height),
                                METHOD("arrayLength", layers),
                                METHOD("isFramebufferOnly", is_framebuffer_only),
                                {0}},
    .inherited = resource_methods,
    .finalize = free_resource};

SETTER(set_type, resource, uint64_t, type)
SETTER(set_format, resource, uint64_t, format)
SETTER(set_width, resource, uint64_t, width)
SETTER(set_height, resource, uint64_t, height)
SETTER(set_layers, resource, uint64_t, layers)
SETTER(set_storage_mode, resource, uint64_t, storage_mode)

static void set_usage(resource *self, selector sel, uint64_t usage)
{
    REQUIRE(usage < 8, "%s was given an unknown usage", sel);
}

const class_info descriptor_class = {
    .name = "MTLTextureDescriptor",
    .size = sizeof(resource),
    .methods = (const method[]){METHOD("setTextureType:", set_type),
                                METHOD("setPixelFormat:", set_format),
                                METHOD("setWidth:", set_width),
                                METHOD("setHeight:", set_height),
                                METHOD("setArrayLength:", set_layers),
                                METHOD("setStorageMode:", set_storage_mode),
                                METHOD("setUsage:", set_usage),
                                {0}},
    .class_methods = (const method[]){METHOD("new", make_instance), {0}}};

uint64_t texel_bytes(const resource *texture)
{
    static const uint8_t sizes[] = {
        [55] = 4, [70] = 4, [71] = 4, [80] = 4, [81] = 4, [115] = 8, [125] = 16};
    REQUIRE(texture->format < sizeof sizes && sizes[texture->format], "an unknown pixel format");
    return sizes[texture->format];
}

resource *new_texture(device *self, selector sel, resource *descriptor)
{
    resource wanted = *(resource *)expect(descriptor, &descriptor_class);
    uint64_t side = self->model->apple_family == 2 ? 8192 : 16384;
    REQUIRE(wanted.width - 1 < side && wanted.height - 1 < side &&
                wanted.layers - 1 < (wanted.type == TYPE_2D ? 1 : 2048),
            "%s was given extents out of range", sel);
    REQUIRE(wanted.storage_mode != SHARED || self->model->apple_family > 2,
            "this GPU has no shared textures");
    wanted.length = wanted.width * wanted.height * wanted.layers * texel_bytes(&wanted);
    return allocate(&texture_class, self, &wanted);
}
