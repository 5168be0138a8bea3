/* MTLComputeCommandEncoder and MTLBlitCommandEncoder, with the checks of Metal's validation layer.
 */
#include "metal.h"

typedef struct encoder {
    object base;
    command_buffer *buffer;
    command next;
    bool is_concurrent, has_ended;
    bool has_waited, owes_update; /* of a fence, which an untracked resource needs */
} encoder;

static void end_encoding(encoder *self)
{
    REQUIRE(!self->has_ended, "an encoder was ended twice");
    REQUIRE(!self->owes_update, "no fence orders later work after that on an untracked resource");
    self->has_ended = true;
    self->buffer->is_encoding = false;
}

static void free_encoder(void *self)
{
    REQUIRE(((encoder *)self)->has_ended, "an encoder was released without endEncoding");
    objc_release(((encoder *)self)->buffer);
}

static const class_info fence_class = {
    .name = "MTLFence", .size = sizeof(object), .methods = (const method[]){{0}}};

void *new_fence(void)
{
    return is_turn_to_fail() ? NULL : make(&fence_class);
}

static void wait_for_fence(encoder *self, selector sel, void *fence)
{
    self->has_waited = expect(fence, &fence_class);
}

static void update_fence(encoder *self, selector sel, void *fence)
{
    self->owes_update = !expect(fence, &fence_class);
}

static const method encoder_methods[] = {METHOD("endEncoding", end_encoding),
                                         METHOD("waitForFence:", wait_for_fence),
                                         METHOD("updateFence:", update_fence),
                                         {0}};

static encoder *open_encoder(command_buffer *buffer, const class_info *type)
{
    REQUIRE(!buffer->is_encoding && buffer->status == 0,
            "the command buffer cannot take an encoder");
    if (is_turn_to_fail())
        return NULL;
    encoder *made = make(type);
    made->buffer = objc_retain(buffer);
    made->next.waits = buffer->is_encoding = true;
    return autorelease(made);
}

static resource *use(encoder *self, resource *r, const class_info *type)
{
    REQUIRE(((resource *)expect(r, type))->owner->model == self->buffer->owner->model,
            "an %s belongs to another device", type->name);
    bool is_untracked = r->tracking_mode == 1;
    REQUIRE(!is_untracked || self->has_waited, "no fence orders the work on an untracked resource");
    self->owes_update |= is_untracked;
    return r;
}

static void encode(encoder *self, const command *c)
{
    REQUIRE(!self->has_ended, "an encoder was used after endEncoding");
    add_command(self->buffer, c);
    self->next.waits = !self->is_concurrent;
}

/* ---- Dispatches ---- */

static void set_pipeline(encoder *self, selector sel, pipeline *state)
{
    self->next.pipeline = expect(state, &pipeline_class);
}

static void set_buffer(encoder *self, selector sel, resource *buffer, uint64_t offset,
                       uint64_t slot)
{
    REQUIRE(slot < BUFFER_SLOTS, "there is no buffer slot %lu", slot);
    self->next.resources[slot] = use(self, buffer, &buffer_class);
    self->next.offsets[slot] = offset;
}

static void check_argument(const gpu_model *model, const command *c, int slot)
{
    const entry_point *entry = c->pipeline->entry;
    uint64_t size = entry->element_bytes[slot], offset = c->offsets[slot];
    bool needs_page = entry->constant_slots >> slot & 1 && model->apple_family <= 2;
    REQUIRE(c->resources[slot], "%s has no buffer at index %d", entry->name, slot);
    REQUIRE(offset % (needs_page ? 256
                      : size < 4 ? 4
                                 : size) ==
                0,
            "%s has the misaligned offset %lu at index %d", entry->name, offset, slot);
    REQUIRE(offset + size <= c->resources[slot]->length,
            "%s has no room for an element at index %d", entry->name, slot);
}

static void dispatch(encoder *self, selector sel, triple groups, triple threads)
{
    command c = self->next;
    REQUIRE(c.pipeline, "a dispatch has no pipeline");
    const entry_point *entry = c.pipeline->entry;
    REQUIRE(groups.x && groups.y && groups.z && threads.x, "a dispatch is empty");
    REQUIRE(threads.x <= entry->max_threads && threads.y == 1 && threads.z == 1,
            "%s cannot have %lux%lux%lu threads", entry->name, threads.x, threads.y, threads.z);
    for (int slot = 0; slot < BUFFER_SLOTS; slot++) {
        if (entry->used_slots >> slot & 1)
            check_argument(self->buffer->owner->model, &c, slot);
        else
            c.resources[slot] = NULL;
    }
    c.groups = groups;
    c.threads = (uint32_t)threads.x;
    encode(self, &c);
}

static void barrier(encoder *self, selector sel, uint64_t scope)
{
    REQUIRE(self->is_concurrent, "a serial encoder needs no barrier");
    self->next.waits |= scope & 1 && !has_quirk("ignores-barriers");
}

static const class_info compute_class = {
    .name = "MTLComputeCommandEncoder",
    .size = sizeof(encoder),
    .methods = (const method[]){METHOD("setComputePipelineState:", set_pipeline),
                                METHOD("setBuffer:offset:atIndex:", set_buffer),
                                METHOD("dispatchThreadgroups:threadsPerThreadgroup:", dispatch),
                                METHOD("memoryBarrierWithScope:", barrier),
                                {0}},
    .inherited = encoder_methods,
    .finalize = free_encoder};

void *compute_encoder(command_buffer *self, selector sel, uint64_t dispatch_type)
{
    encoder *made = open_encoder(self, &compute_class);
    if (made)
        made->is_concurrent = dispatch_type == 1;
    return made;
}

/* ---- Blits ---- */

static void encode_copy(encoder *self, command *c)
{
    for (int side = 0; side < 2; side++)
        REQUIRE(c->rows && c->row_bytes &&
                    c->offsets[side] + (c->rows - 1) * c->pitches[side] + c->row_bytes <=
                        c->resources[side]->length,
                "a blit is empty, or out of bounds");
    c->waits = true;
    encode(self, c);
}

static void copy_buffer(encoder *self, selector sel, resource *from, uint64_t from_offset,
                        resource *to, uint64_t to_offset, uint64_t size)
{
    REQUIRE(!self->buffer->owner->model->is_mac || (from_offset | to_offset | size) % 4 == 0,
            "macOS blits only multiples of 4 bytes");
    command c = {.resources = {use(self, from, &buffer_class), use(self, to, &buffer_class)},
                 .offsets = {from_offset, to_offset},
                 .rows = 1,
                 .row_bytes = size};
    encode_copy(self, &c);
}

typedef struct region {
    resource *texture;
    uint64_t slice, level;
    triple origin, size;
    resource *buffer;
    uint64_t offset, row_pitch, image_pitch;
} region;

static void copy_region(encoder *self, const region *r, int texture_side)
{
    const resource *t = use(self, r->texture, &texture_class);
    uint64_t texel = texel_bytes(t);
    REQUIRE(r->level == 0 && r->slice < t->layers && r->origin.x + r->size.x <= t->width &&
                r->origin.y + r->size.y <= t->height && r->origin.z == 0 && r->size.z == 1,
            "a region is outside its texture");
    REQUIRE(r->offset % texel == 0 && r->row_pitch % texel == 0 &&
                r->row_pitch >= r->size.x * texel && r->image_pitch == 0,
            "a buffer's layout does not suit the texture");
    command c = {.rows = r->size.y, .row_bytes = r->size.x * texel};
    c.resources[texture_side] = r->texture;
    c.offsets[texture_side] =
        ((r->slice * t->height + r->origin.y) * t->width + r->origin.x) * texel;
    c.pitches[texture_side] = t->width * texel;
    c.resources[!texture_side] = use(self, r->buffer, &buffer_class);
    c.offsets[!texture_side] = r->offset;
    c.pitches[!texture_side] = r->row_pitch;
    encode_copy(self, &c);
}

static void copy_to_texture(encoder *self, selector sel, resource *buffer, uint64_t offset,
                            uint64_t row_pitch, uint64_t image_pitch, triple size,
                            resource *texture, uint64_t slice, uint64_t level, triple origin)
{
    region r = {texture, slice, level, origin, size, buffer, offset, row_pitch, image_pitch};
    copy_region(self, &r, 1);
}

static void copy_from_texture(encoder *self, selector sel, resource *texture, uint64_t slice,
                              uint64_t level, triple origin, triple size, resource *buffer,
                              uint64_t offset, uint64_t row_pitch, uint64_t image_pitch)
{
    region r = {texture, slice, level, origin, size, buffer, offset, row_pitch, image_pitch};
    copy_region(self, &r, 0);
}

static const class_info blit_class = {
    .name = "MTLBlitCommandEncoder",
    .size = sizeof(encoder),
    .methods =
        (const method[]){
            METHOD("copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", copy_buffer),
            METHOD("copyFromBuffer:sourceOffset:sourceBytesPerRow:sourceBytesPerImage:sourceSize:"
                   "toTexture:destinationSlice:destinationLevel:destinationOrigin:",
                   copy_to_texture),
            METHOD("copyFromTexture:sourceSlice:sourceLevel:sourceOrigin:sourceSize:toBuffer:"
                   "destinationOffset:destinationBytesPerRow:destinationBytesPerImage:",
                   copy_from_texture),
            {0}},
    .inherited = encoder_methods,
    .finalize = free_encoder};

void *blit_encoder(command_buffer *self)
{
    return open_encoder(self, &blit_class);
}
