/* Uploads weights to the device. Specializations share them by key, and a buffer lives for as long
 * as any of them uses it. */
#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "base/scratch.h"
#include "runtime/program/fp32_nodes.h"

/* Weights go from their file to the device in pieces of this size. */
enum { PIECE_BYTES = 8 << 20 };

struct ig_weight_buffer {
    atomic_size_t references;
    ig_buffer *buffer;
};

typedef struct ig_weight {
    struct ig_weight_buffer *owner;
    uint64_t offset;
    uint64_t plan_bytes; /* what it adds to the size of each plan that uses it */
} ig_weight;

typedef struct uploader {
    ig_specialization *specialization;
    ig_device *device;
    ig_index_pool *indices;
    const ig_plan *plan;
    bool lacks_model_weights;
    IG_LIST(const ig_storage *) missing; /* in the order of first use */
    IG_LIST(uint64_t) offsets;           /* of those, in an address space of their own */
    void *staging;
    struct ig_weight_buffer *unfinished; /* the one being filled */
    IG_LIST(ig_key) too_large;           /* the weights that overflow float16 */
} uploader;

void ig_weight_buffer_release(ig_device *device, struct ig_weight_buffer *buffer)
{
    if (!buffer || !ig_release(&buffer->references))
        return;
    if (buffer->buffer)
        device->ops->buffer_destroy(device, buffer->buffer);
    free(buffer);
}

/* The list grows before the buffer is allocated, so that no failure can leak it. */
static struct ig_weight_buffer *add_buffer(ig_specialization *specialization)
{
    IG_PUSH(&specialization->arena, specialization->weight_buffers, NULL);
    struct ig_weight_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        ig_raise(&specialization->arena, INGOT_OUT_OF_MEMORY, "out of host memory");
    atomic_init(&buffer->references, 1);
    return specialization->weight_buffers.items[specialization->weight_buffers.count - 1] = buffer;
}

typedef struct weight_entry {
    ig_specialization *specialization;
    ig_key key;
    ig_weight weight; /* it has no owner until it is found */
} weight_entry;

static void add_entry(void *context)
{
    const weight_entry *entry = context;
    ig_specialization *specialization = entry->specialization;
    ig_table_put(&specialization->arena, &specialization->weights, entry->key,
                 IG_COPY(&specialization->arena, ig_weight, &entry->weight, 1));
    specialization->constant_bytes += entry->weight.plan_bytes;
}

static void remember(ig_specialization *specialization, ig_key key, ig_weight weight)
{
    ig_with_program_mutex(specialization->program, &specialization->arena, add_entry,
                          &(weight_entry){specialization, key, weight});
}

static void copy_entry_of_another_plan(void *context)
{
    weight_entry *entry = context;
    ig_specialization *specialization = entry->specialization;
    const ig_weight *weight = NULL;
    for (ig_specialization *other = specialization->program->specializations; other && !weight;
         other = other->next)
        weight = ig_table_get(&other->weights, entry->key);
    if (!weight)
        return;
    size_t count = specialization->weight_buffers.count;
    if (count == 0 || specialization->weight_buffers.items[count - 1] != weight->owner) {
        IG_PUSH(&specialization->arena, specialization->weight_buffers, weight->owner);
        ig_retain(&weight->owner->references);
    }
    entry->weight = *weight;
    add_entry(entry);
}

static bool share_uploaded(ig_specialization *specialization, ig_key key)
{
    if (ig_table_get(&specialization->weights, key))
        return true;
    weight_entry entry = {.specialization = specialization, .key = key};
    ig_with_program_mutex(specialization->program, &specialization->arena,
                          copy_entry_of_another_plan, &entry);
    return entry.weight.owner != NULL;
}

/* Whether `v` reads one of the model's tensors that has at least `bytes`. A search that runs out of
 * steps says yes. */
static bool reads_model_tensor(const ig_value *v, uint64_t bytes, int *steps)
{
    if (--*steps < 0)
        return true;
    if (v->kind == IG_DATA)
        return v->flags & IG_VALUE_MAPPED && (uint64_t)v->count * ingot_type_size(v->type) >= bytes;
    for (int i = 0; i < v->arg_count; i++) {
        if (reads_model_tensor(v->args[i], bytes, steps))
            return true;
    }
    return false;
}

/* Tells the model's weights, in whatever layout and type, from constants that are as large as the
 * shapes make them, such as masks and tables of positions. */
static bool is_model_weight(const ig_storage *storage)
{
    enum { MAX_EXPANSION = 64 }; /* by dequantising, joining and padding */
    int steps = 4096;
    return reads_model_tensor(storage->constant, storage->bytes / MAX_EXPANSION, &steps);
}

/* Weights that the model holds as they are needed stay where they are, if the device can read them
 * there. Those in a file are read once, for all the model's programs. */
static bool wrap(const uploader *u, const ig_storage *storage)
{
    if (!u->device->ops->buffer_wrap || !(storage->constant->flags & IG_VALUE_MAPPED))
        return false;
    const ig_value *constant = storage->constant;
    const ingot_program *program = u->specialization->program;
    if (!program->is_dry_run)
        ig_source_keep(&u->specialization->arena, constant->file, constant->data,
                       (size_t)constant->count * ingot_type_size(constant->type),
                       program->device->pool);
    struct ig_weight_buffer *owner = add_buffer(u->specialization);
    ingot_error error;
    if (u->device->ops->buffer_wrap(u->device, constant->data, storage->bytes, &owner->buffer,
                                    &error) != INGOT_OK)
        ig_raise_error(&u->specialization->arena, &error);
    remember(u->specialization, constant->key, (ig_weight){.owner = owner});
    return true;
}

static void find_missing(uploader *u, const ig_storage *storage, ig_table *seen, uint64_t *end)
{
    ig_arena *arena = &u->specialization->arena;
    if (storage->role != IG_STORAGE_WEIGHT || ig_table_get(seen, storage->constant->key) ||
        share_uploaded(u->specialization, storage->constant->key) || wrap(u, storage))
        return;
    ig_table_put(arena, seen, storage->constant->key, storage);
    u->lacks_model_weights |= is_model_weight(storage);
    IG_PUSH(arena, u->missing, storage);
    IG_PUSH(arena, u->offsets,
            ig_plan_append(arena, &u->device->properties.limits, end, storage->bytes));
}

static uint64_t piece_bytes(uint64_t left)
{
    return left < PIECE_BYTES ? left : PIECE_BYTES;
}

static void upload_from_file(const uploader *u, const ig_storage *storage, ig_weight weight)
{
    ig_pool *pool = u->specialization->program->device->pool;
    for (uint64_t at = 0; at < storage->bytes; at += PIECE_BYTES) {
        ig_span span = {weight.owner->buffer, weight.offset + at, piece_bytes(storage->bytes - at)};
        const void *data = (const char *)storage->constant->data + at;
        ingot_error error;
        if (ig_source_read(storage->constant->file, &data, (size_t)span.bytes, u->staging, pool,
                           &error) != INGOT_OK ||
            u->device->ops->write(u->device, span, data, &error) != INGOT_OK)
            ig_raise_error(&u->specialization->arena, &error);
    }
}

/* Tests four float16 values at a time: an exponent of all ones carries into the sign bit. */
static bool has_half_infinity(const void *halves, size_t bytes)
{
    const uint64_t each_half = 0x0001000100010001;
    uint64_t carries = 0, word = 0;
    size_t whole = bytes - bytes % sizeof word;
    memcpy(&word, (const char *)halves + whole, bytes - whole);
    for (size_t at = 0;; at += sizeof word) {
        carries |= (word & 0x7c00 * each_half) + 0x0400 * each_half;
        if (at == whole)
            return carries & 0x8000 * each_half;
        memcpy(&word, (const char *)halves + at, sizeof word);
    }
}

typedef struct overflow_search {
    uploader *u;
    ig_value *weight;
} overflow_search;

/* Tells the infinities that rounding made from those that the model has. */
static void find_overflow(ig_arena *scratch, void *context)
{
    const overflow_search *search = context;
    uploader *u = search->u;
    ig_specialization *specialization = u->specialization;
    float *elements = IG_NEW(scratch, float, search->weight->count);
    ig_fold(&specialization->arena, u->indices, specialization->program->device->pool,
            &specialization->folds, search->weight, elements, NULL);
    for (int64_t i = 0; i < search->weight->count; i++) {
        if (ig_overflows_half(elements[i])) {
            IG_PUSH(&specialization->arena, u->too_large, search->weight->key);
            return;
        }
    }
}

static bool folds_in_place(const uploader *u)
{
    return u->device->properties.limits.is_cpu && !u->specialization->program->is_dry_run;
}

static void upload_one(uploader *u, const ig_storage *storage, ig_weight weight)
{
    ig_arena *arena = &u->specialization->arena;
    ig_raise_if_cancelled(arena);
    ig_value *constant = storage->constant;
    if (constant->file) {
        upload_from_file(u, storage, weight);
        return;
    }
    void *folded = folds_in_place(u)
                       ? (char *)u->device->ops->buffer_memory(weight.owner->buffer) + weight.offset
                       : u->staging;
    const void *data = constant->kind == IG_DATA ? constant->data : folded;
    const ingot_program *program = u->specialization->program;
    ig_bad_index bad = {0};
    uint32_t fault_code = constant->kind == IG_DATA
                              ? 0
                              : ig_fold(arena, u->indices, program->device->pool,
                                        &u->specialization->folds, constant, folded, &bad);
    if (fault_code != 0)
        ig_raise(arena, INGOT_INVALID_MODEL, "%s '%s': constant %s",
                 ig_model_node_op(program->model->model, fault_code - 1),
                 ig_model_node_name(program->model->model, fault_code - 1),
                 ig_describe_bad_index(bad).text);
    if (storage->unrounded && has_half_infinity(data, storage->bytes))
        ig_with_scratch(arena, find_overflow, &(overflow_search){u, storage->unrounded});
    ingot_error error;
    ig_span span = {weight.owner->buffer, weight.offset, storage->bytes};
    bool is_there = folds_in_place(u) && data == folded;
    if (!program->is_dry_run && !is_there &&
        u->device->ops->write(u->device, span, data, &error) != INGOT_OK)
        ig_raise_error(arena, &error);
}

static bool is_too_large(const uploader *u, const ig_storage *storage)
{
    for (size_t i = 0; storage->unrounded && i < u->too_large.count; i++) {
        if (ig_key_equal(u->too_large.items[i], storage->unrounded->key))
            return true;
    }
    return false;
}

/* A weight's source is in memory while it is packed. So the large ones go first, while most of the
 * buffer's pages are still untouched. */
static void fill_buffer(uploader *u, struct ig_weight_buffer *owner, size_t first, size_t end,
                        uint64_t bytes)
{
    enum { LARGE_SHARE = 32 };
    const ingot_program *program = u->specialization->program;
    const uint64_t size = ig_plan_buffer_bytes(&u->device->properties.limits);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = first; i < end; i++) {
            const ig_storage *storage = u->missing.items[i];
            bool is_large = storage->bytes > PIECE_BYTES && storage->bytes > bytes / LARGE_SHARE;
            if (is_large != (pass == 0))
                continue;
            if (!program->is_dry_run || (program->checks_weights && storage->unrounded))
                upload_one(u, storage,
                           (ig_weight){.owner = owner, .offset = u->offsets.items[i] % size});
            ig_progress_add(ig_cancel_current(), storage->bytes);
        }
    }
}

static void upload_missing(void *context)
{
    uploader *u = context;
    uint64_t size = ig_plan_buffer_bytes(&u->device->properties.limits);
    for (size_t first = 0, end = 0; first < u->missing.count; first = end) {
        while (end < u->missing.count &&
               u->offsets.items[end] / size == u->offsets.items[first] / size)
            end++;
        uint64_t bytes = u->offsets.items[end - 1] % size + u->missing.items[end - 1]->bytes;
        struct ig_weight_buffer *owner = add_buffer(u->specialization);
        bool is_real = !u->specialization->program->is_dry_run;
        ingot_error error;
        if (is_real && u->device->ops->buffer_create(u->device, bytes, IG_MEMORY_DEVICE,
                                                     &owner->buffer, &error) != INGOT_OK)
            ig_raise_error(&u->specialization->arena, &error);
        u->unfinished = owner;
        fill_buffer(u, owner, first, end, bytes);
        u->unfinished = NULL;
        for (size_t i = first; i < end; i++) {
            const ig_storage *storage = u->missing.items[i];
            uint64_t plan_bytes = is_model_weight(storage) ? 0 : storage->bytes;
            /* No plan may share a weight that rounding has clipped. */
            if (!is_too_large(u, storage))
                remember(u->specialization, storage->constant->key,
                         (ig_weight){owner, u->offsets.items[i] % size, plan_bytes});
        }
    }
}

static uint64_t staging_bytes(const uploader *u, const ig_storage *storage)
{
    if (storage->constant->file)
        return ig_source_buffer_size((size_t)piece_bytes(storage->bytes));
    return storage->constant->kind == IG_DATA || folds_in_place(u) ? 0 : storage->bytes;
}

/* One weight at a time passes through host memory. */
static void upload(uploader *u)
{
    ig_arena *arena = &u->specialization->arena;
    uint64_t largest = 1, total = 0;
    for (size_t i = 0; i < u->missing.count; i++) {
        total += u->missing.items[i]->bytes;
        if (staging_bytes(u, u->missing.items[i]) > largest)
            largest = staging_bytes(u, u->missing.items[i]);
    }
    ig_progress_begin(INGOT_STAGE_WEIGHTS, total);
    ingot_error error;
    u->staging = malloc(largest);
    ingot_status status =
        u->staging ? ig_protect(arena, upload_missing, u, &error) : ig_out_of_memory(&error);
    free(u->staging);
    /* Otherwise each cancelled attempt would leave the specialization holding one more buffer. */
    if (u->unfinished) {
        u->specialization->weight_buffers.count--;
        ig_weight_buffer_release(u->device, u->unfinished);
    }
    if (status != INGOT_OK)
        ig_raise_error(arena, &error);
}

static void list_missing(uploader *u)
{
    const ig_plan *plan = u->plan;
    ig_table seen = {0};
    uint64_t end = 0;
    u->missing.count = u->offsets.count = 0;
    /* A kernel's weights lie side by side, so that they can share a binding. */
    for (size_t i = 0; i < plan->group_count; i++) {
        for (int t = 0; t < plan->groups[i].tensor_count; t++)
            find_missing(u, &plan->storages[plan->groups[i].tensors[t].storage], &seen, &end);
    }
    for (size_t s = 0; s < plan->storage_count; s++)
        find_missing(u, &plan->storages[s], &seen, &end);
}

/* The thread that had the lock before may have uploaded the same weights. */
static void list_again_and_upload(void *context)
{
    list_missing(context);
    upload(context);
}

const ig_location *ig_place_storages(ig_specialization *specialization, ig_index_pool *indices,
                                     const ig_plan *plan)
{
    uploader u = {.specialization = specialization,
                  .device = specialization->program->device->device,
                  .indices = indices,
                  .plan = plan};
    list_missing(&u);
    if (u.lacks_model_weights)
        ig_with_lock(&specialization->program->upload_lock, &specialization->arena,
                     list_again_and_upload, &u);
    else
        upload(&u);
    if (u.too_large.count > 0) {
        ig_keep_weights_in_fp32(specialization, u.too_large.items, u.too_large.count);
        ig_log(&specialization->program->device->logger, INGOT_LOG_NOTICE,
               "%zu of the model's constants would overflow float16, and stay in float32",
               u.too_large.count);
        return NULL;
    }

    ig_location *locations = IG_NEW(&specialization->arena, ig_location, plan->storage_count);
    for (size_t s = 0; s < plan->storage_count; s++) {
        const ig_storage *storage = &plan->storages[s];
        locations[s] = (ig_location){NULL, storage->offset, storage->bytes};
        if (storage->role == IG_STORAGE_WEIGHT) {
            const ig_weight *weight =
                ig_table_get(&specialization->weights, storage->constant->key);
            /* A dry run has no buffers, and needs only to tell them apart. */
            ig_buffer *buffer = specialization->program->is_dry_run ? (ig_buffer *)weight->owner
                                                                    : weight->owner->buffer;
            locations[s] = (ig_location){buffer, weight->offset, storage->bytes};
        }
    }
    return locations;
}
