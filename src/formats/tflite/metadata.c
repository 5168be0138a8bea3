/* A file's metadata: its named buffers, the description that one of those holds in a schema of its
 * own, and the files of the zip archive that may follow the model. */
#include <string.h>

#include "formats/text.h"
#include "formats/tflite/reader.h"

static void add_bytes(ig_tfl_reader *r, const char *name, ig_bytes value)
{
    ig_tfl_spend(r, strlen(name) + value.size);
    ig_model_keep(r->model, value.data, value.size);
    char *copy = IG_NEW(r->arena, char, value.size + 1);
    ig_model_add_metadata(r->model, name, memcpy(copy, value.data, value.size), value.size);
}

static void add_text(ig_tfl_reader *r, const char *prefix, const char *name, const char *text)
{
    if (text[0])
        add_bytes(r, ig_format(r->arena, "%s.%s", prefix, name),
                  (ig_bytes){(const uint8_t *)text, strlen(text)});
}

/* As JSON: one number, or a list of them. They have at most 32 bits. */
static void add_numbers(ig_tfl_reader *r, const char *prefix, const char *name, ingot_type type,
                        const uint8_t *items, size_t count)
{
    size_t size = ingot_type_size(type);
    ig_text text = {0};
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = ig_little_endian(items + i * size, size);
        uint64_t sign = ig_type_is_signed(type) ? IG_BIT(8 * size) / 2 : 0;
        ig_append(r->arena, &text, "%s", i ? ", " : count > 1 ? "[" : "");
        if (type == INGOT_FLOAT32)
            ig_append_double(r->arena, &text, ig_bits_float((uint32_t)bits));
        else
            ig_append(r->arena, &text, "%" PRId64, (int64_t)((bits ^ sign) - sign));
        ig_tfl_spend(r, 1);
    }
    ig_append(r->arena, &text, "%s", count > 1 ? "]" : "");
    add_text(r, prefix, name, text.chars);
}

static const char *prefix_of(ig_tfl_reader *r, const char *kind, const char *name)
{
    return ig_format(r->arena, "tflite.%s.%s", kind, name);
}

static void describe_quantization(ig_tfl_reader *r, const char *prefix, const ig_tfl_tensor *t)
{
    if (!t->is_quantized || t->quantization->block)
        return;
    const ig_id ids[] = {t->quantization->scale, t->quantization->zero_point};
    for (int i = 0; i < 2; i++) {
        const ig_weights *w = r->model->values.items[ids[i]].weights;
        add_numbers(r, prefix, i ? "zero_point" : "scale", w->type, w->data, (size_t)w->count);
    }
}

/* ---- The zip archive ---- */

static uint64_t field(ig_bytes record, size_t offset, size_t width)
{
    return ig_little_endian(record.data + offset, width);
}

static ig_bytes zip_part(ig_tfl_reader *r, uint64_t offset, uint64_t size, const char *tag)
{
    ig_bytes part =
        ig_bytes_within(r->arena, r->contents, offset, size, "a part of its zip archive");
    ig_tfl_spend(r, size);
    ig_model_keep(r->model, part.data, part.size);
    if (tag && !ig_bytes_have_tag(part, 0, tag))
        ig_tfl_invalid(r, "its zip archive is damaged at byte %" PRIu64, offset);
    return part;
}

enum { END_SIZE = 22, ENTRY_SIZE = 46, HEADER_SIZE = 30, ZIP64_LOCATOR_SIZE = 20 };

/* The offset of the archive's last record, or 0. A comment may follow that. */
static size_t find_zip_end(ig_tfl_reader *r)
{
    enum { COMMENT_SIZE = 20, LONGEST_COMMENT = 0xffff };
    size_t size = r->contents.size;
    size_t reach = (size_t)ig_min((int64_t)size, ZIP64_LOCATOR_SIZE + END_SIZE + LONGEST_COMMENT);
    ig_model_keep(r->model, r->contents.data + size - reach, reach);
    for (size_t back = END_SIZE; back + ZIP64_LOCATOR_SIZE <= reach; back++) {
        size_t at = size - back;
        if (ig_bytes_have_tag(r->contents, at, "PK\5\6") &&
            field(r->contents, at + COMMENT_SIZE, 2) == back - END_SIZE)
            return ig_bytes_have_tag(r->contents, at - ZIP64_LOCATOR_SIZE, "PK\6\7") ? 0 : at;
    }
    return 0;
}

/* LiteRT's tools store the files as they are, and cannot read compressed ones either. */
static void read_zipped_files(ig_tfl_reader *r)
{
    enum { ENTRY_COUNT = 10, DIRECTORY_SIZE = 12, DIRECTORY_OFFSET = 16 };
    enum { METHOD = 10, FILE_SIZE = 20, NAME_SIZE = 28, HEADER_OFFSET = 42, HEADER_NAME_SIZE = 26 };
    size_t end = find_zip_end(r);
    if (!end)
        return;
    uint64_t at = end - field(r->contents, end + DIRECTORY_SIZE, 4);
    /* Its offsets count from the start of the model or of the archive, as the tool chose. */
    uint64_t base = at - field(r->contents, end + DIRECTORY_OFFSET, 4);
    for (uint64_t left = field(r->contents, end + ENTRY_COUNT, 2); left > 0; left--) {
        ig_bytes entry = zip_part(r, at, ENTRY_SIZE, "PK\1\2");
        ig_bytes name = zip_part(r, at + ENTRY_SIZE, field(entry, NAME_SIZE, 2), NULL);
        at += ENTRY_SIZE + name.size + field(entry, NAME_SIZE + 2, 2) +
              field(entry, NAME_SIZE + 4, 2);
        if (field(entry, METHOD, 2) != 0)
            continue;
        uint64_t start = base + field(entry, HEADER_OFFSET, 4);
        ig_bytes header = zip_part(r, start, HEADER_SIZE, "PK\3\4");
        start += HEADER_SIZE + field(header, HEADER_NAME_SIZE, 2) +
                 field(header, HEADER_NAME_SIZE + 2, 2);
        add_bytes(r, ig_format(r->arena, "%.*s", (int)name.size, (const char *)name.data),
                  zip_part(r, start, field(entry, FILE_SIZE, 4), NULL));
    }
}

/* ---- The description, in metadata_schema.fbs ---- */

static void describe_tensor(ig_tfl_reader *r, const char *prefix, ig_flat_table tensor)
{
    enum { NAME, DESCRIPTION, PROCESS_UNITS = 4, FILES = 6 };
    enum { UNIT_KIND, UNIT_OPTIONS, NORMALIZATION = 1 };
    enum { FILE_NAME, FILE_TYPE = 2, AXIS_LABELS = 2, VALUE_LABELS };
    add_text(r, prefix, "description", ig_flat_string(tensor, DESCRIPTION));
    ig_flat_vector units = ig_flat_list(tensor, PROCESS_UNITS, 4),
                   files = ig_flat_list(tensor, FILES, 4);
    ig_tfl_spend(r, units.count + files.count);
    for (size_t i = 0; i < units.count; i++) {
        ig_flat_table unit = ig_flat_child_at(units, i);
        for (int slot = 0; slot < 2 && ig_flat_uint(unit, UNIT_KIND, 1) == NORMALIZATION; slot++) {
            ig_flat_vector list = ig_flat_list(ig_flat_child(unit, UNIT_OPTIONS), slot, 4);
            add_numbers(r, prefix, slot ? "std" : "mean", INGOT_FLOAT32,
                        ig_flat_elements(list).data, list.count);
        }
    }
    /* There may be a file for each language, and the first is the default. */
    for (size_t i = 0; i < files.count; i++) {
        ig_flat_table file = ig_flat_child_at(files, i);
        uint64_t type = ig_flat_uint(file, FILE_TYPE, 1);
        if (type != AXIS_LABELS && type != VALUE_LABELS)
            continue;
        const char *name = ig_flat_string(file, FILE_NAME);
        ig_tfl_spend(r, strlen(name));
        const ingot_metadata *labels =
            ig_table_get(&r->model->metadata_by_name, ig_key_of_text(name));
        add_text(r, prefix, "labels", labels ? labels->value : "");
        break;
    }
}

void ig_tfl_describe_tensor(ig_tfl_reader *r, int64_t index, bool is_input, const char *name)
{
    enum { SUBGRAPHS = 3, INPUTS = 2, OUTPUTS };
    const char *prefix = prefix_of(r, is_input ? "input" : "output", name);
    describe_quantization(r, prefix, ig_tfl_tensor_at(r, r->frame, index));
    /* The description follows the order of the subgraphs and of their tensors, not the signature's.
     */
    ig_flat_vector subgraphs = ig_flat_list(r->description, SUBGRAPHS, 4);
    if (r->frame->number >= subgraphs.count)
        return;
    ig_flat_vector described =
        ig_flat_list(ig_flat_child_at(subgraphs, r->frame->number), is_input ? INPUTS : OUTPUTS, 4);
    ig_flat_vector tensors =
        ig_flat_list(r->frame->table, is_input ? SUBGRAPH_INPUTS : SUBGRAPH_OUTPUTS, 4);
    ig_tfl_spend(r, described.count);
    for (size_t i = 0; i < described.count && i < tensors.count; i++) {
        if (ig_flat_int_at(tensors, i) == index)
            describe_tensor(r, prefix, ig_flat_child_at(described, i));
    }
}

void ig_tfl_read_metadata(ig_tfl_reader *r)
{
    static const char fields[][12] = {"name", "description", "version", "", "author", "license"};
    r->description = (ig_flat_table){.buffer = r->root.buffer};
    add_text(r, "tflite", "converter", ig_flat_string(r->root, ROOT_DESCRIPTION));
    ig_flat_vector entries = ig_flat_list(r->root, ROOT_METADATA, 4);
    for (size_t i = 0; i < entries.count; i++) {
        ig_flat_table entry = ig_flat_child_at(entries, i);
        const char *name = ig_flat_string(entry, ENTRY_NAME);
        ig_bytes value = ig_tfl_buffer(r, ig_flat_uint(entry, ENTRY_INDEX, 4));
        ig_model_keep(r->model, value.data, value.size);
        if (!strcmp(name, "TFLITE_METADATA") && ig_bytes_have_tag(value, 4, "M001"))
            r->description = ig_flat_root(r->arena, value, "its TFLITE_METADATA");
        /* Converters reserve 16 bytes for this text. */
        if (!strcmp(name, "min_runtime_version") && memchr(value.data, 0, value.size))
            value.size = strlen((const char *)value.data);
        add_bytes(r, name, value);
    }
    for (int slot = 0; slot < (int)IG_COUNT(fields); slot++) {
        if (fields[slot][0])
            add_text(r, "tflite", fields[slot], ig_flat_string(r->description, slot));
    }
    read_zipped_files(r);
}
