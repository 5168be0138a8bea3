/* The layout of .pte and .ptd files: headers, segments, and where a tensor's bytes are. */
#include <string.h>

#include "base/output.h"
#include "formats/executorch/executorch.h"
#include "formats/executorch/mps.h"
#include "formats/executorch/program.h"
#include "formats/methods.h"

/* Slots of the schemas' tables. */
enum { SEGMENT_OFFSET, SEGMENT_SIZE };
enum { PARTS_SEGMENT, PARTS_OFFSETS };
enum { EXTRA_MUTABLE_DATA, EXTRA_NAME, EXTRA_IS_EXTERNAL };
enum { BLOB_IS_SEGMENT, BLOB_INDEX };
enum { DATA_SEGMENTS = 1, DATA_ENTRIES, OLD_DATA_SEGMENTS };
enum { ENTRY_NAME, ENTRY_SEGMENT, ENTRY_LAYOUT };
enum { LAYOUT_TYPE, LAYOUT_SIZES };
enum { BUFFER_BYTES };

ingot_type ig_pte_type(ig_model *model, int64_t code)
{
    enum { FIRST_BIT_PACKED = 16, FIRST_FLOAT8 = 23 };
    static const ingot_type types[] = {
        [0] = INGOT_UINT8,
        [1] = INGOT_INT8,
        [2] = INGOT_INT16,
        [3] = INGOT_INT32,
        [4] = INGOT_INT64,
        [5] = INGOT_FLOAT16,
        [6] = INGOT_FLOAT32,
        [7] = INGOT_FLOAT64,
        [11] = INGOT_BOOL,
        [15] = INGOT_BFLOAT16,
        [27] = INGOT_UINT16,
        [28] = INGOT_UINT32,
        [29] = INGOT_UINT64,
        /* Quantised integers and plain bits are read as the integers that hold them. */
        [12] = INGOT_INT8,
        [13] = INGOT_UINT8,
        [14] = INGOT_INT32,
        [22] = INGOT_UINT16};
    if (code < 0 || code >= (int64_t)IG_COUNT(types))
        ig_damaged(model, "the scalar type %" PRId64 " is unknown", code);
    if (types[code])
        return types[code];
    const char *family = code >= FIRST_FLOAT8 ? "8-bit float" : "bit-packed";
    ig_raise(&model->arena, INGOT_UNSUPPORTED,
             "%s tensors (scalar type %" PRId64 ") are not supported",
             code < FIRST_BIT_PACKED ? "complex" : family, code);
}

static ig_bytes segment_of(ig_arena *arena, ig_flat_vector segments, ig_bytes area, uint64_t index)
{
    ig_flat_table segment = ig_flat_child_at(segments, index);
    uint64_t size = ig_flat_uint(segment, SEGMENT_SIZE, 8);
    return ig_bytes_within(arena, area, size ? ig_flat_uint(segment, SEGMENT_OFFSET, 8) : 0, size,
                           ig_format(arena, "segment %" PRIu64, index));
}

static ig_bytes program_segment(const ig_pte *pte, uint64_t index)
{
    return segment_of(&pte->model->arena, ig_flat_list(pte->root, PROGRAM_SEGMENTS, 4),
                      pte->segments, index);
}

/* From one of the program's lists of bytes that lie in the FlatBuffer itself. */
static ig_bytes inline_buffer(const ig_pte *pte, int list, uint64_t index)
{
    return ig_flat_unread_bytes(ig_flat_child_at(ig_flat_list(pte->root, list, 4), index),
                                BUFFER_BYTES);
}

static ig_bytes rest_from(ig_arena *arena, ig_bytes bytes, uint64_t offset, const char *what)
{
    return ig_bytes_within(arena, bytes, offset, offset < bytes.size ? bytes.size - offset : 0,
                           what);
}

/* ---- External data ---- */

typedef struct data_entry {
    const char *file;
    ig_bytes bytes;
    ig_flat_table layout;
} data_entry;

static bool are_equal(ig_model *model, ig_bytes a, ig_bytes b)
{
    if (a.size != b.size || a.size == 0)
        return a.size == b.size;
    ig_model_keep(model, a.data, a.size);
    ig_model_keep(model, b.data, b.size);
    return !memcmp(a.data, b.data, a.size);
}

static void read_data_file(ig_pte *pte, const char *path)
{
    enum { SEGMENTS_AT = 32, SEGMENTS_SIZE_AT = 40, HEADER_END = 48 };
    ig_arena *arena = &pte->model->arena;
    const char *label = ig_format(arena, "the data file %s", path);
    ig_bytes file = ig_model_open_file(pte->model, path, label);
    if (!ig_bytes_have_tag(file, 4, "FT01") || !ig_bytes_have_tag(file, 8, "FH01"))
        ig_damaged(pte->model, "%s is not a .ptd file: it lacks the identifiers 'FT01' and 'FH01'",
                   label);
    pte->file_bytes += file.size;
    const uint8_t *header = ig_bytes_within(arena, file, 0, HEADER_END, label).data;
    ig_bytes area = ig_bytes_within(arena, file, ig_little_endian(header + SEGMENTS_AT, 8),
                                    ig_little_endian(header + SEGMENTS_SIZE_AT, 8), label);
    ig_flat_table root =
        ig_flat_root_in(arena, ig_model_file_at(pte->model, file.data), file, label);
    if (ig_flat_has(root, OLD_DATA_SEGMENTS))
        ig_raise(
            arena, INGOT_UNSUPPORTED,
            "%s has the layout of ExecuTorch 0.6 and older; export it again with a later release",
            label);
    ig_flat_vector entries = ig_flat_list(root, DATA_ENTRIES, 4);
    for (size_t i = 0; i < entries.count; i++) {
        ig_flat_table table = ig_flat_child_at(entries, i);
        data_entry entry = {.file = label, .layout = ig_flat_child(table, ENTRY_LAYOUT)};
        entry.bytes = segment_of(arena, ig_flat_list(root, DATA_SEGMENTS, 4), area,
                                 ig_flat_uint(table, ENTRY_SEGMENT, 4));
        const char *name = ig_flat_string(table, ENTRY_NAME);
        const data_entry *earlier = ig_table_get(&pte->external, ig_key_of_text(name));
        if (earlier && earlier->file != label &&
            !are_equal(pte->model, earlier->bytes, entry.bytes))
            ig_raise(arena, INGOT_INVALID_INPUT,
                     "%s and %s give the tensor '%s' different values; give only one of them",
                     earlier->file, label, name);
        ig_table_put(arena, &pte->external, ig_key_of_text(name),
                     IG_COPY(arena, data_entry, &entry, 1));
    }
}

/* NAME.ptd for NAME.pte, or else the name that the exporter gives it. */
static const char *data_file_beside(ig_arena *arena, const char *path)
{
    const char *name = path + ig_folder_length(path);
    const char *dot = strrchr(name, '.'), *end = dot ? dot : name + strlen(name);
    const char *names[] = {
        ig_format(arena, "%.*s.ptd", (int)(end - path), path),
        ig_format(arena, "%.*s_default_external_constant.ptd", (int)(name - path), path)};
    for (size_t i = 0; i < IG_COUNT(names); i++) {
        if (!ig_file_describe(names[i]).exists)
            continue;
        if (ig_file_leaves_folder(arena, names[i], path))
            ig_raise(
                arena, INGOT_INVALID_MODEL,
                "a link leads %s outside the program's folder; to use it, name it as a data file",
                names[i]);
        return names[i];
    }
    return NULL;
}

static void read_data_files(ig_pte *pte, const char *wanted)
{
    const ingot_load_options *options = pte->options;
    pte->has_read_data = true;
    for (size_t i = 0; i < options->data_path_count; i++)
        read_data_file(pte, options->data_paths[i]);
    if (options->data_path_count > 0)
        return;
    const char *path = pte->path ? data_file_beside(&pte->model->arena, pte->path) : NULL;
    if (!path)
        ig_raise(&pte->model->arena, INGOT_IO_ERROR,
                 "tensor '%s' is kept in a .ptd data file, but none was given%s", wanted,
                 pte->path ? " or found beside the program" : "");
    read_data_file(pte, path);
}

static const data_entry *external_entry(ig_pte *pte, const char *name)
{
    if (!pte->has_read_data)
        read_data_files(pte, name);
    const data_entry *entry = ig_table_get(&pte->external, ig_key_of_text(name));
    if (!entry)
        ig_damaged(pte->model, "no .ptd data file holds the tensor '%s'", name);
    return entry;
}

static ig_bytes external_contents(ig_pte *pte, const char *name, ig_declared declared)
{
    ig_model *model = pte->model;
    const data_entry *entry = external_entry(pte, name);
    if (!entry->layout.at)
        return entry->bytes;
    ig_declared stored =
        ig_declare(model, ig_pte_type(model, ig_flat_int(entry->layout, LAYOUT_TYPE, 1)),
                   ig_flat_list(entry->layout, LAYOUT_SIZES, 4), 0);
    if (stored.type != declared.type || stored.count != declared.count)
        ig_damaged(model, "tensor '%s' is %s %s in the program, but %s %s in %s", name,
                   ingot_type_name(declared.type),
                   ig_format_shape(&model->arena, declared.rank, declared.shape),
                   ingot_type_name(stored.type),
                   ig_format_shape(&model->arena, stored.rank, stored.shape), entry->file);
    return entry->bytes;
}

/* ---- Tensors and blobs ---- */

const char *ig_pte_tensor_name(ig_flat_table tensor)
{
    return ig_flat_string(ig_flat_child(tensor, IG_TENSOR_EXTRA), EXTRA_NAME);
}

static bool is_external(ig_flat_table tensor)
{
    return ig_flat_uint(ig_flat_child(tensor, IG_TENSOR_EXTRA), EXTRA_IS_EXTERNAL, 1) != 0;
}

bool ig_pte_has_contents(ig_flat_table tensor)
{
    return ig_flat_uint(tensor, IG_TENSOR_BUFFER, 4) > 0 || is_external(tensor);
}

ig_bytes ig_pte_contents(ig_pte *pte, ig_flat_table tensor, ig_declared declared)
{
    if (is_external(tensor))
        return external_contents(pte, ig_pte_tensor_name(tensor), declared);
    uint64_t index = ig_flat_uint(tensor, IG_TENSOR_BUFFER, 4);
    ig_flat_table parts = ig_flat_child(pte->root, PROGRAM_CONSTANTS);
    if (ig_flat_has(tensor, IG_TENSOR_ALLOCATION))
        parts = ig_flat_child_at(
            ig_flat_list(pte->root, PROGRAM_MUTABLE_DATA, 4),
            ig_flat_uint(ig_flat_child(tensor, IG_TENSOR_EXTRA), EXTRA_MUTABLE_DATA, 8));
    ig_flat_vector offsets = ig_flat_list(parts, PARTS_OFFSETS, 8);
    if (offsets.count == 0) /* older releases keep constants in the FlatBuffer itself */
        return inline_buffer(pte, PROGRAM_BUFFERS, index);
    ig_bytes segment = program_segment(pte, ig_flat_uint(parts, PARTS_SEGMENT, 4));
    return rest_from(&pte->model->arena, segment, ig_flat_uint_at(offsets, index), "a constant");
}

ig_bytes ig_pte_blob(const ig_pte *pte, ig_flat_table delegate)
{
    ig_flat_table reference = ig_flat_child(delegate, DELEGATE_BLOB);
    uint64_t index = ig_flat_uint(reference, BLOB_INDEX, 4);
    return ig_flat_uint(reference, BLOB_IS_SEGMENT, 1) ? program_segment(pte, index)
                                                       : inline_buffer(pte, PROGRAM_BLOBS, index);
}

ig_bytes ig_pte_named_data(ig_pte *pte, const char *key)
{
    ig_arena *arena = &pte->model->arena;
    ig_flat_vector entries = ig_flat_list(pte->root, PROGRAM_NAMED_DATA, 4);
    for (size_t i = 0; !pte->has_read_names && i < entries.count; i++) {
        ig_flat_table entry = ig_flat_child_at(entries, i);
        ig_table_put(arena, &pte->named, ig_key_of_text(ig_flat_string(entry, ENTRY_NAME)),
                     IG_COPY(arena, ig_flat_table, &entry, 1));
    }
    pte->has_read_names = true;
    const ig_flat_table *entry = ig_table_get(&pte->named, ig_key_of_text(key));
    return entry ? program_segment(pte, ig_flat_uint(*entry, ENTRY_SEGMENT, 4))
                 : external_entry(pte, key)->bytes;
}

/* ---- The program ---- */

enum { HEADER_AT = 8 };

/* Finds the segments, and returns the FlatBuffer before them. */
static ig_bytes read_extended_header(ig_pte *pte, ig_bytes file)
{
    enum { LENGTH_AT = 4, PROGRAM_SIZE_AT = 8, SEGMENTS_AT = 16, SEGMENTS_SIZE_AT = 24 };
    enum { SHORT_HEADER = 24, LONG_HEADER = 32 };
    ig_arena *arena = &pte->model->arena;
    const uint8_t *header =
        ig_bytes_within(arena, file, HEADER_AT, SHORT_HEADER, "the header").data;
    uint64_t length = ig_little_endian(header + LENGTH_AT, 4);
    if (!ig_bytes_have_tag(file, HEADER_AT, "eh00") || length < SHORT_HEADER)
        ig_damaged(pte->model, "the header, '%.4s' of %" PRIu64 " bytes, is of no known kind",
                   (const char *)header, length);
    ig_bytes_within(arena, file, HEADER_AT, length, "the header");
    ig_bytes program = ig_bytes_within(
        arena, file, 0, ig_little_endian(header + PROGRAM_SIZE_AT, 8), "the program");
    uint64_t base = ig_little_endian(header + SEGMENTS_AT, 8);
    uint64_t size = length >= LONG_HEADER ? ig_little_endian(header + SEGMENTS_SIZE_AT, 8) : 0;
    if (size > 0)
        ig_bytes_within(arena, file, base, size, "the segments' data");
    pte->segments = rest_from(arena, file, base < file.size ? base : file.size, "");
    return program;
}

static void open_program(ig_pte *pte, ig_bytes file)
{
    ig_arena *arena = &pte->model->arena;
    if (!ig_bytes_have_tag(file, 4, "ET12"))
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "the program's format has the version '%.4s', but only 'ET12' is supported",
                 (const char *)file.data + 4);
    if (ig_bytes_have_family(file, HEADER_AT, "eh"))
        file = read_extended_header(pte, file);
    pte->root =
        ig_flat_root_in(arena, ig_model_file_at(pte->model, file.data), file, "the program");
    if (ig_flat_uint(pte->root, PROGRAM_VERSION, 4) != 0)
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "the program's schema has version %" PRIu64 ", but only 0 is supported",
                 ig_flat_uint(pte->root, PROGRAM_VERSION, 4));
}

/* Also lists all the methods in the model. */
static ig_flat_table choose_method(const ig_pte *pte)
{
    ig_model *model = pte->model;
    ig_flat_vector plans = ig_flat_list(pte->root, PROGRAM_METHODS, 4);
    if (plans.count == 0)
        ig_damaged(model, "the program has no methods");
    const char **names = IG_NEW(&model->arena, const char *, plans.count);
    for (size_t i = 0; i < plans.count; i++)
        names[i] = ig_flat_string(ig_flat_child_at(plans, i), PLAN_NAME);
    const char *wanted = pte->options->method;
    if (!wanted)
        wanted = plans.count == 1 ? names[0] : "forward";
    return ig_flat_child_at(plans, ig_choose_method(model, names, plans.count, wanted));
}

static bool has_external_tensors(ig_flat_table plan)
{
    ig_flat_vector values = ig_flat_list(plan, PLAN_VALUES, 4);
    for (size_t i = 0; i < values.count; i++) {
        ig_flat_table value = ig_flat_child_at(values, i);
        if (ig_flat_uint(value, UNION_TAG, 1) == IG_SLOT_TENSOR &&
            is_external(ig_flat_child(value, UNION_TABLE)))
            return true;
    }
    return false;
}

static bool has_named_data(ig_flat_table plan)
{
    ig_flat_vector delegates = ig_flat_list(plan, PLAN_DELEGATES, 4);
    for (size_t i = 0; i < delegates.count; i++) {
        const pte_delegate *delegate = ig_pte_find_delegate(ig_flat_child_at(delegates, i));
        if (delegate && delegate->has_named_data)
            return true;
    }
    return false;
}

/* After a method has been read. The others count too, since a caller may give the same data files
 * for each. */
static bool may_need_data(const ig_method *method)
{
    ig_flat_vector plans = ig_flat_list(method->pte->root, PROGRAM_METHODS, 4);
    for (size_t i = 0; i < plans.count; i++) {
        ig_flat_table plan = ig_flat_child_at(plans, i);
        if (has_external_tensors(plan) || (plan.at != method->plan.at && has_named_data(plan)))
            return true;
    }
    return method->pte->has_read_data;
}

void ig_executorch_read(ig_model *model, ig_bytes contents, const char *path,
                        const ingot_load_options *options)
{
    if (!ig_bytes_have_family(contents, 4, "ET")) {
        ig_mps_read(model, contents);
        return;
    }
    ig_pte pte = {.model = model, .path = path, .options = options, .file_bytes = contents.size};
    open_program(&pte, contents);
    ig_method method = ig_method_read(&pte, choose_method(&pte));
    ig_method_translate(&method);
    if (options->data_path_count > 0 && !may_need_data(&method))
        ig_raise(&model->arena, INGOT_INVALID_INPUT,
                 "it holds all of its own weights, so the data file %s would not be used",
                 options->data_paths[0]);
    ig_pte_read_metadata(&pte);
}
