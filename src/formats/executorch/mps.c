/* Reads an MPS delegate's blob, and turns its graph into nodes. */
#include "formats/executorch/mps.h"

#include <math.h>
#include <string.h>

/* Slots of the schema's tables, and the values of its enums that need telling apart. */
enum { GRAPH_NODES = 1, GRAPH_VALUES, GRAPH_INPUTS, GRAPH_OUTPUTS, GRAPH_CONSTANTS, GRAPH_TYPE };
enum { TENSOR_TYPE, TENSOR_DIMS = 2, TENSOR_SIZE, TENSOR_OFFSET = 5 };
enum { CAST_INPUT, CAST_OUTPUT, CAST_TYPE };
enum { TYPE_INT4 = 5, TYPE_UINT4 = 10, METAL_KERNEL = 1 };

enum { HEADER_SIZE = 24 };

/* ---- The header ---- */

static void check_identifier(ig_model *model, ig_bytes bytes, size_t offset, const char *part)
{
    const uint8_t *tag = ig_bytes_within(&model->arena, bytes, offset, 4, part).data;
    if (!memcmp(tag, "MP00", 4))
        return;
    if (ig_bytes_have_family(bytes, offset, "MP"))
        ig_raise(&model->arena, INGOT_UNSUPPORTED,
                 "%s is '%.4s', a version of the format that is not supported; only 'MP00' is, as "
                 "ExecuTorch 0.4 to 1.4 write it",
                 part, (const char *)tag);
    ig_damaged(model, "%s is corrupt: its bytes are %02x %02x %02x %02x, not 'MP00'", part, tag[0],
               tag[1], tag[2], tag[3]);
}

ig_mps_blob ig_mps_open(ig_model *model, ig_bytes bytes)
{
    ig_arena *arena = &model->arena;
    /* The header, and the start of the graph with its identifier. */
    ig_model_keep(model, bytes.data, bytes.size < HEADER_SIZE + 8 ? bytes.size : HEADER_SIZE + 8);
    check_identifier(model, bytes, 4, "the MPS blob's identifier");
    if (ig_little_endian(bytes.data, 4) != 0) {
        /* Before there was a header, the graph began at once, with the offset of its root. */
        if (ig_bytes_have_tag(bytes, HEADER_SIZE + 4, "MP00"))
            ig_damaged(model, "the MPS blob's header is corrupt: it must begin with four zeros");
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "the MPS blob has no header, so it is from ExecuTorch 0.3 or older, which is not "
                 "supported; export it again with a release from 0.4 to 1.4");
    }
    const uint8_t *header = ig_bytes_within(arena, bytes, 0, HEADER_SIZE, "the MPS header").data;
    check_identifier(model, bytes, HEADER_SIZE + 4, "the MPS graph's identifier");
    uint64_t start = ig_little_endian(header + 8, 8), size = ig_little_endian(header + 16, 8);
    ig_mps_blob blob = {
        .constants = ig_bytes_within(arena, bytes, start, size, "the MPS blob's constant data")};
    if (start < HEADER_SIZE + 8)
        ig_damaged(model, "the MPS header is corrupt: the constants begin at byte %" PRIu64, start);
    blob.graph_size = (size_t)start - HEADER_SIZE;
    ig_flat_table root =
        ig_flat_root_in(arena, ig_model_file_at(model, header),
                        (ig_bytes){header + HEADER_SIZE, blob.graph_size}, "the MPS graph");
    /* A "Metal kernel" holds no shader: it is a list of nodes like any other. */
    if (ig_flat_uint(root, GRAPH_TYPE, 2) > METAL_KERNEL)
        ig_damaged(model,
                   "the MPS graph type %" PRId64
                   " is unknown; it must be mps_graph (0) or metal_kernel (1)",
                   ig_flat_int(root, GRAPH_TYPE, 2));
    blob.nodes = ig_flat_list(root, GRAPH_NODES, 4);
    blob.values = ig_flat_list(root, GRAPH_VALUES, 4);
    blob.inputs = ig_flat_list(root, GRAPH_INPUTS, 4);
    blob.outputs = ig_flat_list(root, GRAPH_OUTPUTS, 4);
    blob.constant_ids = ig_flat_list(root, GRAPH_CONSTANTS, 4);
    return blob;
}

/* ---- Values ---- */

typedef struct inlining {
    ig_model *model;
    ig_subgraph *graph;
    const ig_mps_blob *blob;
    ig_id *ids;       /* what each of the blob's values stands for now; a node may bind it anew */
    bool *is_bounded; /* its declared shape is only an upper bound */
    bool is_half;
} inlining;

static ingot_type type_of(ig_model *model, uint64_t code)
{
    enum { COMPLEX_FLOAT16 = 16, COMPLEX_FLOAT32 };
    static const ingot_type types[] = {
        [1] = INGOT_FLOAT16,        [2] = INGOT_FLOAT32,      [3] = INGOT_FLOAT64,
        [4] = INGOT_BFLOAT16,       [TYPE_INT4] = INGOT_INT8, [6] = INGOT_INT8,
        [7] = INGOT_INT16,          [8] = INGOT_INT32,        [9] = INGOT_INT64,
        [TYPE_UINT4] = INGOT_UINT8, [11] = INGOT_UINT8,       [12] = INGOT_UINT16,
        [13] = INGOT_UINT32,        [14] = INGOT_UINT64,      [15] = INGOT_BOOL};
    if (code == COMPLEX_FLOAT16 || code == COMPLEX_FLOAT32)
        ig_raise(&model->arena, INGOT_UNSUPPORTED, "complex MPS tensors are not supported");
    if (code == 0 || code >= IG_COUNT(types))
        ig_damaged(model, "the MPS data type %" PRIu64 " is unknown", code);
    return types[code];
}

static size_t checked_index(ig_model *model, const ig_mps_blob *blob, int64_t index,
                            const char *user)
{
    if (index < 0 || (uint64_t)index >= blob->values.count)
        ig_damaged(model, "%s has the id %" PRId64 ", but the MPS graph has %zu values", user,
                   index, blob->values.count);
    return (size_t)index;
}

ig_declared ig_mps_declared(ig_model *model, const ig_mps_blob *blob, int64_t index,
                            const char *user)
{
    ig_flat_table tensor = ig_flat_child_at(blob->values, checked_index(model, blob, index, user));
    return ig_declare(model, type_of(model, ig_flat_uint(tensor, TENSOR_TYPE, 2)),
                      ig_flat_list(tensor, TENSOR_DIMS, 4), (size_t)index);
}

/* The exporter labels a Python number with the type of the other operand, and float64 as float32.
 * In both cases the size tells what the bytes are. */
static ig_declared as_stored(ig_declared label, size_t size)
{
    bool is_mislabelled = size != ingot_type_size(label.type);
    if (label.type == INGOT_FLOAT32 && size == (uint64_t)label.count * sizeof(double)) {
        label.type = INGOT_FLOAT64;
    } else if (label.rank == 1 && label.count == 1 && is_mislabelled &&
               (size == 1 || size == 4 || size == 8)) {
        label.type = size == 8 ? INGOT_INT64 : size == 4 ? INGOT_FLOAT32 : INGOT_BOOL;
        label.rank = 0;
    }
    return label;
}

ig_bytes ig_mps_bytes(ig_model *model, const ig_mps_blob *blob, int64_t index)
{
    ig_flat_table tensor = ig_flat_child_at(blob->values, (uint64_t)index);
    ig_bytes bytes =
        ig_bytes_within(&model->arena, blob->constants, ig_flat_uint(tensor, TENSOR_OFFSET, 8),
                        ig_flat_uint(tensor, TENSOR_SIZE, 8),
                        ig_format(&model->arena, "MPS constant %" PRId64, index));
    if (bytes.size <= sizeof(int64_t)) /* the reader itself looks at scalars */
        ig_model_keep(model, bytes.data, bytes.size);
    return bytes;
}

static ig_id add_constant(ig_model *model, const ig_mps_blob *blob, int64_t index)
{
    ig_declared declared = ig_mps_declared(model, blob, index, "a constant");
    ig_bytes bytes = ig_mps_bytes(model, blob, index);
    uint64_t code = ig_flat_uint(ig_flat_child_at(blob->values, (uint64_t)index), TENSOR_TYPE, 2);
    int packed_bits = code == TYPE_INT4 || code == TYPE_UINT4 ? 4 : 0;
    declared = packed_bits ? declared : as_stored(declared, bytes.size);
    return ig_model_add_value(
        model, ig_declared_weights(model, declared, packed_bits, bytes, (size_t)index));
}

/* ---- Nodes ---- */

typedef struct node_reading {
    ig_mps_node node;
    const ig_mps_blob *scalar_source;
    const char *label;
    ig_torch_call call;
} node_reading;

static ig_id operand(const inlining *in, const node_reading *n, int64_t index)
{
    if (n->scalar_source && n->call.arguments.count == 1)
        return add_constant(in->model, n->scalar_source, index);
    if (index == -1)
        return IG_NO_VALUE;
    if (index < 0 || (uint64_t)index >= in->blob->values.count || in->ids[index] == IG_NO_VALUE)
        ig_damaged(in->model,
                   "%s reads id %" PRId64 ", which is no input, constant or earlier result among "
                   "the graph's %zu values; if one process exported several models, export each in "
                   "its own",
                   n->label, index, in->blob->values.count);
    return in->ids[index];
}

static ig_id joined_integers(ig_model *model, ig_flat_table fields, const char *slots)
{
    size_t count = strcspn(slots, " ");
    int64_t *items = IG_NEW(&model->arena, int64_t, count);
    for (size_t i = 0; i < count; i++)
        items[i] = ig_flat_int(fields, ig_mps_slot(slots[i]), 4);
    return ig_add_list(model, INGOT_INT64, items, count);
}

/* Tensors become the call's items, and leave their argument empty. */
static ig_id read_list(const inlining *in, node_reading *n, ig_flat_vector list, bool has_tensors)
{
    const int64_t *items = ig_flat_ints(list);
    if (!has_tensors)
        return ig_add_list(in->model, INGOT_INT64, items, list.count);
    for (size_t i = 0; i < list.count; i++)
        IG_PUSH(&in->model->arena, n->call.items, operand(in, n, items[i]));
    return IG_NO_VALUE;
}

static ig_id read_argument(const inlining *in, node_reading *n, const char *field)
{
    ig_model *model = in->model;
    int slot = ig_mps_slot(field[1]);
    switch (field[0]) {
    case 't':
        return operand(in, n, ig_flat_int(n->node.fields, slot, 4));
    case 'i':
    case 'l':
        return ig_add_integer(model, ig_flat_int(n->node.fields, slot, field[0] == 'i' ? 4 : 8));
    case 'f':
        return ig_add_real(model, ig_flat_float(n->node.fields, slot, 4));
    case 'b':
        return ig_add_flag(model, ig_flat_uint(n->node.fields, slot, 1) != 0);
    case 'p':
        return joined_integers(model, n->node.fields, field + 1);
    case 'm': {
        double bound = ig_flat_float(n->node.bounds, slot, 4);
        bool is_open = !n->node.bounds.at || bound == (slot ? INFINITY : -INFINITY);
        return is_open ? IG_NO_VALUE : ig_add_real(model, bound);
    }
    case 's': {
        const char *text = ig_flat_string(n->node.fields, slot);
        n->call.text = text[0] ? text : NULL;
        return IG_NO_VALUE;
    }
    default:
        return read_list(in, n, ig_flat_list(n->node.fields, slot, 4), field[0] == 'T');
    }
}

/* A shape varies if an operand's does, or if a mask selects it. */
static bool has_varying_shape(const inlining *in, const node_reading *n)
{
    ig_mps_ids ids = {0};
    ig_mps_list_ids(&in->model->arena, n->node, "tT", &ids);
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.items[i] == -1 || (n->scalar_source && i == 1))
            continue;
        if (in->is_bounded[ids.items[i]])
            return true;
        ingot_type type = n->node.tag == IG_MPS_INDEX && i > 0
                              ? ig_mps_declared(in->model, in->blob, ids.items[i], n->label).type
                              : 0;
        if (type == INGOT_BOOL || type == INGOT_UINT8)
            return true;
    }
    return false;
}

/* These nodes can be checked only against their declared shapes, so they get them as arguments. */
static void add_bounds(const inlining *in, node_reading *n, ig_declared result)
{
    if (n->node.tag != IG_MPS_SLICE && n->node.tag != IG_MPS_CONV &&
        n->node.tag != IG_MPS_DEPTHWISE)
        return;
    ig_declared both[] = {
        ig_mps_declared(in->model, in->blob, ig_flat_int(n->node.fields, 0, 4), n->label), result};
    for (size_t i = 0; i < IG_COUNT(both); i++)
        IG_PUSH(&in->model->arena, n->call.arguments,
                ig_add_list(in->model, INGOT_INT64, both[i].shape, (size_t)both[i].rank));
}

static void bind_results(inlining *in, node_reading *n)
{
    ig_model *model = in->model;
    ig_mps_ids ids = {0};
    ig_mps_list_ids(&model->arena, n->node, "oO", &ids);
    const char *user = ig_format(&model->arena, "a result of %s", n->label);
    ig_declared *results = IG_NEW(&model->arena, ig_declared, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        if (i == 0 || ids.items[i] != -1)
            results[i] = ig_mps_declared(model, in->blob, ids.items[i], user);
    }
    if (n->node.tag == IG_MPS_CAST)
        results->type = type_of(model, ig_flat_uint(n->node.fields, CAST_TYPE, 2));
    bool is_bounded = ids.count > 0 && results->rank > 0 && has_varying_shape(in, n);
    if (is_bounded) {
        results->is_static = false;
        add_bounds(in, n, *results);
    }
    const ig_id *made = ig_add_call(model, in->graph, &n->call, results, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.items[i] == -1)
            continue;
        in->ids[ids.items[i]] = made[i];
        in->is_bounded[ids.items[i]] = is_bounded;
    }
}

static void add_node(inlining *in, size_t position)
{
    ig_model *model = in->model;
    node_reading n = {.node = ig_mps_node_at(in->blob, position),
                      .scalar_source =
                          in->blob->scalar_sources ? in->blob->scalar_sources[position] : NULL};
    const ig_mps_kind *kind = n.node.kind;
    if (!kind)
        ig_damaged(model, "MPS node %zu has the unknown node type %" PRIu64, position, n.node.tag);
    n.label = ig_format(&model->arena, "MPS node %zu (%s)", position, kind->name);
    if (!n.node.fields.at)
        ig_damaged(model, "%s has no fields", n.label);
    n.call = (ig_torch_call){
        .domain = "mps", .name = kind->name, .is_half = in->is_half && n.node.tag != IG_MPS_CAST};
    for (const char *field = kind->fields; !strchr("oO", field[0]);
         field = ig_mps_next_field(field))
        IG_PUSH(&model->arena, n.call.arguments, read_argument(in, &n, field));
    bind_results(in, &n);
}

/* Only fp16 mode casts a value onto itself. */
static bool is_in_fp16_mode(const ig_mps_blob *blob)
{
    for (size_t i = 0; i < blob->nodes.count; i++) {
        ig_mps_node node = ig_mps_node_at(blob, i);
        if (node.tag == IG_MPS_CAST &&
            ig_flat_int(node.fields, CAST_INPUT, 4) == ig_flat_int(node.fields, CAST_OUTPUT, 4))
            return true;
    }
    return false;
}

/* ---- Graphs ---- */

/* `given` is what the caller says of the inputs. */
static inlining add_nodes(ig_model *model, ig_subgraph *graph, const ig_mps_blob *blob,
                          const ig_id *inputs, const ig_declared *given)
{
    inlining in = {.model = model,
                   .graph = graph,
                   .blob = blob,
                   .ids = IG_NEW(&model->arena, ig_id, blob->values.count),
                   .is_half = is_in_fp16_mode(blob)};
    in.is_bounded = IG_NEW(&model->arena, bool, blob->values.count);
    for (size_t i = 0; i < blob->values.count; i++)
        in.ids[i] = IG_NO_VALUE;
    for (size_t i = 0; i < blob->inputs.count; i++) {
        int64_t index = ig_flat_int_at(blob->inputs, i);
        ig_declared declared = ig_mps_declared(model, blob, index, "an input");
        declared.is_static = given[i].is_static;
        in.is_bounded[index] = !declared.is_static;
        in.ids[index] = ig_add_simple_call(model, graph, "mps", "Cast", inputs[i], NULL, declared);
    }
    for (size_t i = 0; i < blob->constant_ids.count; i++) {
        int64_t index = ig_flat_int_at(blob->constant_ids, i);
        ig_id id = add_constant(model, blob, index); /* which checks the index first */
        in.ids[index] = id;
    }
    for (size_t i = 0; i < blob->nodes.count; i++)
        add_node(&in, i);
    return in;
}

static size_t output_index(const inlining *in, size_t position)
{
    size_t index = checked_index(in->model, in->blob, ig_flat_int_at(in->blob->outputs, position),
                                 "an output");
    if (in->ids[index] == IG_NO_VALUE)
        ig_damaged(in->model, "no node produces output %zu of the MPS graph, which has the id %zu",
                   position, index);
    return index;
}

/* The casts restore any conversion at the end, which the exporter drops. */
static const ig_id *add_outputs(const inlining *in, const ig_declared *outputs)
{
    ig_id *ids = IG_NEW(&in->model->arena, ig_id, in->blob->outputs.count);
    for (size_t i = 0; i < in->blob->outputs.count; i++)
        ids[i] = ig_add_simple_call(in->model, in->graph, "mps", "Cast",
                                    in->ids[output_index(in, i)], NULL, outputs[i]);
    return ids;
}

const ig_id *ig_mps_inline(ig_model *model, ig_subgraph *graph, const ig_mps_blob *blob,
                           const ig_id *inputs, const ig_declared *given, const ig_declared *wanted)
{
    inlining in = add_nodes(model, graph, blob, inputs, given);
    return add_outputs(&in, wanted);
}

void ig_mps_read(ig_model *model, ig_bytes bytes)
{
    ig_arena *arena = &model->arena;
    ig_mps_blob blob = ig_mps_open(model, bytes);
    ig_mps_check_labels(model, &blob);
    size_t input_count = blob.inputs.count, output_count = blob.outputs.count;
    if (output_count == 0)
        ig_damaged(model, "the MPS graph has no outputs");
    ingot_value_info *infos = IG_NEW(arena, ingot_value_info, input_count + output_count);
    ig_declared *given = IG_NEW(arena, ig_declared, input_count);
    ig_declared *outputs = IG_NEW(arena, ig_declared, output_count);
    ig_id *inputs = IG_NEW(arena, ig_id, input_count);
    for (size_t i = 0; i < input_count; i++) {
        given[i] = ig_mps_declared(model, &blob, ig_flat_int_at(blob.inputs, i), "an input");
        infos[i] = ig_declared_info(model, given[i], "input", i);
        inputs[i] = ig_model_add_value(model, NULL);
    }
    ig_subgraph *graph = IG_NEW(arena, ig_subgraph, 1);
    inlining in = add_nodes(model, graph, &blob, inputs, given);
    for (size_t i = 0; i < output_count; i++) {
        size_t index = output_index(&in, i);
        outputs[i] = ig_mps_declared(model, &blob, (int64_t)index, "an output");
        outputs[i].is_static = !in.is_bounded[index];
        infos[input_count + i] = ig_declared_info(model, outputs[i], "output", i);
    }
    model->inputs = infos;
    model->input_count = input_count;
    model->outputs = infos + input_count;
    model->output_count = output_count;
    graph->inputs = (ig_ids){inputs, input_count};
    graph->outputs = (ig_ids){add_outputs(&in, outputs), output_count};
    ig_finish_main_graph(model, graph);
}
