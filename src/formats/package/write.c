/* Writes a package: its kernels, its header, and its weights, a block at a time. */
#include <string.h>

#include "base/cancel.h"
#include "base/checked.h"
#include "base/output.h"
#include "base/type.h"
#include "formats/package/schema.h"

/* ---- The description ---- */

static ig_flat_ref put_library(ig_flat_writer *w, const ig_package_library *library)
{
    ig_flat_ref spirv = ig_flat_put_numbers(w, library->spirv.data, library->spirv.size / 4, 4);
    ig_flat_ref source = ig_flat_put_string(w, library->source);
    ig_flat_ref metallib =
        ig_flat_put_numbers(w, library->metallib.data, library->metallib.size, 1);
    return IG_FLAT_TABLE(
        w, [LIBRARY_SPIRV] = IG_FLAT_REF(spirv), [LIBRARY_SOURCE] = IG_FLAT_REF(source),
        [LIBRARY_METALLIB] = IG_FLAT_REF(metallib));
}

static ig_flat_ref put_kernel(ig_flat_writer *w, const ig_package_kernel *k)
{
    ig_flat_ref entry_point = ig_flat_put_string(w, k->entry_point);
    ig_flat_ref size = ig_flat_put_numbers(w, (uint32_t[]){k->threads, 1, 1}, 3, sizeof k->threads);
    ig_flat_ref flags = ig_flat_put_numbers(w, k->binding_flags.data, k->binding_flags.size, 1);
    ig_flat_ref name = ig_flat_put_string(w, k->name);
    ig_flat_ref ir = ig_flat_put_string(w, k->ir);
    return IG_FLAT_TABLE(w, [KEY_LOW] = IG_FLAT_NUMBER(uint64_t, k->key.low),
                         [KEY_HIGH] = IG_FLAT_NUMBER(uint64_t, k->key.high),
                         [KERNEL_LIBRARY] = IG_FLAT_NUMBER(uint32_t, k->library),
                         [KERNEL_ENTRY_POINT] = IG_FLAT_REF(entry_point),
                         [KERNEL_WORKGROUP_SIZE] = IG_FLAT_REF(size),
                         [KERNEL_CONSTANT_COUNT] = IG_FLAT_NUMBER(uint32_t, k->constant_count),
                         [KERNEL_BINDING_FLAGS] = IG_FLAT_REF(flags),
                         [KERNEL_NAME] = IG_FLAT_REF(name), [KERNEL_IR] = IG_FLAT_REF(ir));
}

static ig_flat_ref put_schedule(ig_flat_writer *w, const ig_package_schedule *s)
{
    ig_flat_ref choices = ig_flat_put_numbers(w, s->choices, s->count, sizeof *s->choices);
    return IG_FLAT_TABLE(w, [KEY_LOW] = IG_FLAT_NUMBER(uint64_t, s->key.low),
                         [KEY_HIGH] = IG_FLAT_NUMBER(uint64_t, s->key.high),
                         [SCHEDULE_CHOICES] = IG_FLAT_REF(choices));
}

static ig_flat_ref put_target(ig_flat_writer *w, const ig_package_target *t)
{
    ig_flat_field fields[TARGET_SCHEDULES + 1] = {
        [TARGET_LANGUAGE] = IG_FLAT_NUMBER(uint8_t, t->language),
        [TARGET_FEATURES] = IG_FLAT_NUMBER(uint32_t, t->features),
        [TARGET_CONVENTION] = IG_FLAT_NUMBER(uint64_t, t->convention)};
    fields[TARGET_PROFILE] = IG_FLAT_REF(ig_flat_put_string(w, t->info.profile));
    fields[TARGET_PLATFORM] = IG_FLAT_REF(ig_flat_put_string(w, t->info.platform));
    ig_flat_ref *refs =
        IG_NEW(w->arena, ig_flat_ref, t->libraries.count + t->kernels.count + t->schedules.count);
    for (size_t i = 0; i < t->libraries.count; i++)
        refs[i] = put_library(w, &t->libraries.items[i]);
    fields[TARGET_LIBRARIES] = IG_FLAT_REF(ig_flat_put_refs(w, refs, t->libraries.count));
    for (size_t i = 0; i < t->kernels.count; i++)
        refs[i] = put_kernel(w, &t->kernels.items[i]);
    fields[TARGET_KERNELS] = IG_FLAT_REF(ig_flat_put_refs(w, refs, t->kernels.count));
    for (size_t i = 0; i < t->schedules.count; i++)
        refs[i] = put_schedule(w, &t->schedules.items[i]);
    fields[TARGET_SCHEDULES] = IG_FLAT_REF(ig_flat_put_refs(w, refs, t->schedules.count));
    return ig_flat_put_table(w, fields, IG_COUNT(fields));
}

static ig_flat_ref put_input_set(ig_flat_writer *w, const ingot_tensor *all, size_t first,
                                 size_t count)
{
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, count);
    for (size_t i = 0; i < count; i++) {
        const ingot_tensor *t = &all[first + i];
        ig_flat_ref extents = ig_flat_put_numbers(w, t->shape, (size_t)t->rank, sizeof *t->shape);
        refs[i] = IG_FLAT_TABLE(w, [SHAPE_EXTENTS] = IG_FLAT_REF(extents));
    }
    ig_flat_ref shapes = ig_flat_put_refs(w, refs, count);
    return IG_FLAT_TABLE(w, [INPUT_SHAPES_SHAPES] = IG_FLAT_REF(shapes));
}

static ig_flat_ref put_package(ig_flat_writer *w, const ig_model *model, const ig_package *package,
                               weight_layout *weights)
{
    const ingot_package_info *info = &package->info;
    ig_flat_field fields[PACKAGE_FP32_NODES + 1] = {
        [PACKAGE_PRECISION] = IG_FLAT_NUMBER(uint8_t, info->precision),
        [PACKAGE_FLAGS] = IG_FLAT_NUMBER(uint32_t, info->flags & IG_PACKAGE_FLAGS)};
    ig_flat_ref *refs =
        IG_NEW(w->arena, ig_flat_ref, package->targets.count + info->input_set_count);
    for (size_t i = 0; i < package->targets.count; i++)
        refs[i] = put_target(w, &package->targets.items[i]);
    fields[PACKAGE_TARGETS] = IG_FLAT_REF(ig_flat_put_refs(w, refs, package->targets.count));
    for (size_t i = 0; i < info->input_set_count; i++)
        refs[i] = put_input_set(w, info->input_sets, i * model->input_count, model->input_count);
    fields[PACKAGE_INPUT_SHAPES] = IG_FLAT_REF(ig_flat_put_refs(w, refs, info->input_set_count));
    if (info->fp32_node_count > 0)
        fields[PACKAGE_FP32_NODES] =
            IG_FLAT_REF(ig_flat_put_strings(w, info->fp32_nodes, info->fp32_node_count));
    fields[PACKAGE_MODEL] = IG_FLAT_REF(ig_package_put_model(w, model, weights));
    fields[PACKAGE_PRODUCER] = IG_FLAT_REF(ig_flat_put_string(w, "Ingot " INGOT_VERSION));
    return ig_flat_put_table(w, fields, IG_COUNT(fields));
}

/* ---- The file ---- */

typedef struct contents {
    ig_bytes description;
    weight_layout weights;
    uint8_t *block, *read_buffer; /* read_buffer takes one block of a tensor from its file */
    uint64_t *checksums;
} contents;

/* As the planner stores a constant under the f16 precision: what is finite stays so. */
static void narrow(uint8_t *to, const uint8_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float x;
        memcpy(&x, from + i * sizeof x, sizeof x);
        uint16_t half = ig_float_to_half(x);
        memcpy(to + i * sizeof half, &half, sizeof half);
    }
}

/* Copies the part of a tensor that lies in the block from `start` to `end`. */
static ingot_status copy_into_block(const contents *c, const placed_tensor *t, uint64_t start,
                                    uint64_t end, ingot_error *error)
{
    size_t first = (size_t)ig_max((int64_t)(start - t->offset), 0);
    size_t size = (size_t)ig_min((int64_t)(end - t->offset), (int64_t)t->bytes) - first;
    size_t scale = t->narrows ? 2 : 1;
    uint8_t *to = c->block + (t->offset + first - start);
    const void *from = (const uint8_t *)t->data + scale * first;
    IG_TRY(ig_source_read(t->source, &from, scale * size, c->read_buffer, NULL, error));
    if (t->narrows)
        narrow(to, from, size / 2);
    else
        memcpy(to, from, size);
    return INGOT_OK;
}

static ingot_status fill_file(void *context, FILE *stream, ingot_error *error)
{
    const contents *c = context;
    const placed_tensor *tensors = c->weights.tensors.items;
    size_t blocks = 0, next = 0;
    fwrite(c->description.data, 1, c->description.size, stream);
    for (uint64_t start = 0; start < c->weights.bytes && !ferror(stream); start += BLOCK_BYTES) {
        IG_TRY(ig_check_cancel(error));
        size_t size = (size_t)ig_min(BLOCK_BYTES, (int64_t)(c->weights.bytes - start));
        memset(c->block, 0, size);
        while (tensors[next].offset + tensors[next].bytes <= start)
            next++;
        for (size_t i = next; i < c->weights.tensors.count && tensors[i].offset < start + size; i++)
            IG_TRY(copy_into_block(c, &tensors[i], start, start + size, error));
        c->checksums[blocks++] = ig_key_of(c->block, size).low;
        fwrite(c->block, 1, size, stream);
    }
    fwrite(c->checksums, sizeof *c->checksums, blocks, stream);
    return INGOT_OK;
}

/* The FlatBuffer, padded up to the weights and with its header filled in. */
static ig_bytes finish_description(ig_flat_writer *w, ig_flat_ref root, uint64_t weights_bytes)
{
    package_header header;
    size_t size, gap = sizeof header - offsetof(package_header, version);
    const uint8_t *flat = ig_flat_finish(w, root, PACKAGE_TAG, gap, &size);
    size_t padded = (size_t)ig_round_up((int64_t)size, WEIGHTS_ALIGNMENT);
    uint8_t *bytes = memcpy(IG_NEW(w->arena, uint8_t, padded), flat, size);
    memcpy(&header, bytes, sizeof header);
    header.version = FORMAT_VERSION;
    header.root_again = header.root;
    header.weights_offset = padded;
    header.weights_bytes = weights_bytes;
    memcpy(bytes, &header, sizeof header);
    header.checksum = description_checksum(bytes, padded);
    memcpy(bytes, &header, sizeof header);
    return (ig_bytes){bytes, padded};
}

void ig_package_write(ig_arena *arena, const char *path, const ig_model *model,
                      const ig_package *package, const ig_table *to_float16)
{
    ig_flat_writer w = {.arena = arena};
    contents c = {.weights.to_float16 = to_float16, .block = IG_NEW(arena, uint8_t, BLOCK_BYTES)};
    ig_flat_ref root = put_package(&w, model, package, &c.weights);
    c.description = finish_description(&w, root, c.weights.bytes);
    c.read_buffer = IG_NEW(arena, uint8_t, ig_source_buffer_size(2 * (size_t)BLOCK_BYTES));
    c.checksums = IG_NEW(arena, uint64_t, c.weights.bytes / BLOCK_BYTES + 1);
    ingot_error error;
    if (ig_file_replace(path, fill_file, &c, true, &error) != INGOT_OK)
        ig_raise_error(arena, &error);
}
