/* Opens an XNNPACK blob, and joins its graph to the arguments of the call. */
#include "formats/executorch/xnnpack.h"

/* ---- The header ---- */

/* Finds the constants, and returns the graph. The oldest blobs have no header, and are the graph.
 */
static ig_bytes read_header(xnn_blob *b, ig_bytes bytes)
{
    enum { GRAPH_AT = 10, GRAPH_SIZE_AT = 14, CONSTANTS_AT = 18, CONSTANTS_SIZE_AT = 22, END = 30 };
    ig_arena *arena = &b->model->arena;
    ig_model_keep(b->model, bytes.data, bytes.size < END ? bytes.size : END);
    b->has_header = ig_bytes_have_family(bytes, 4, "XH");
    if (!b->has_header)
        return bytes;
    const uint8_t *header = ig_bytes_within(arena, bytes, 0, END, "the XNNPACK header").data;
    if (!ig_bytes_have_tag(bytes, 4, "XH00"))
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "the XNNPACK header has the version '%.4s', but only 'XH00' is supported",
                 (const char *)header + 4);
    uint64_t size = ig_little_endian(header + CONSTANTS_SIZE_AT, 8);
    b->constants =
        ig_bytes_within(arena, bytes, size ? ig_little_endian(header + CONSTANTS_AT, 4) : 0, size,
                        "the XNNPACK blob's constant data");
    return ig_bytes_within(arena, bytes, ig_little_endian(header + GRAPH_AT, 4),
                           ig_little_endian(header + GRAPH_SIZE_AT, 4), "the XNNPACK graph");
}

static void open_graph(xnn_blob *b, ig_bytes graph)
{
    ig_arena *arena = &b->model->arena;
    ig_model_keep(b->model, ig_bytes_within(arena, graph, 0, 8, "the XNNPACK graph").data, 8);
    if (!ig_bytes_have_family(graph, 4, "XN"))
        ig_damaged(b->model, "the XNNPACK graph lacks its identifier, 'XN00' or 'XN01'");
    if (!ig_bytes_have_tag(graph, 4, "XN00") && !ig_bytes_have_tag(graph, 4, "XN01"))
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "the XNNPACK graph has the version '%.4s', but only 'XN00' and 'XN01' are "
                 "supported",
                 (const char *)graph.data + 4);
    b->root =
        ig_flat_root_in(arena, ig_model_file_at(b->model, graph.data), graph, "the XNNPACK graph");
}

/* ---- The call ---- */

static pte_slot *argument_of(const xnn_blob *b, pte_slot_list arguments, const xnn_value *v)
{
    if (v->argument >= arguments.count || arguments.items[v->argument]->kind != IG_SLOT_TENSOR)
        ig_damaged(b->model,
                   "XNNPACK value %" PRIu32 " is argument %" PRIu32
                   ", but that is no tensor among the call's %zu arguments",
                   v->number, v->argument, arguments.count);
    return arguments.items[v->argument];
}

/* The graph's values say which arguments it takes. It may leave some unused. */
static void open_call(ig_pte *pte, ig_flat_table delegate, pte_step *step)
{
    enum { MEMORY_PER_ENTRY = 256 };
    ig_arena *arena = &pte->model->arena;
    xnn_blob *b = step->blob = IG_NEW(arena, xnn_blob, 1);
    *b = (xnn_blob){.pte = pte, .model = pte->model};
    ig_bytes graph = read_header(b, ig_pte_blob(pte, delegate));
    open_graph(b, graph);
    ig_flat_vector values = ig_flat_list(b->root, XNN_VALUES, 4);
    uint64_t entries = (uint64_t)values.count + ig_flat_list(b->root, XNN_NODES, 4).count;
    ig_pte_count_blob(pte, MEMORY_PER_ENTRY * entries);
    pte_slot_list all = step->reads;
    step->reads = (pte_slot_list){0};
    for (size_t i = 0; i < values.count; i++) {
        xnn_value *v = ig_xnn_define(b, ig_flat_child_at(values, i));
        if (v->is_input) {
            IG_PUSH(arena, b->inputs, v);
            IG_PUSH(arena, step->reads, argument_of(b, all, v));
        } else if (v->is_output) {
            IG_PUSH(arena, b->outputs, v);
            IG_PUSH(arena, step->writes, argument_of(b, all, v));
        }
    }
    if (b->outputs.count == 0)
        ig_damaged(b->model, "the XNNPACK graph has no outputs");
}

/* A kind of node from a later release becomes an operator that is not supported, and so is listed
 * with all the others. What it reads and writes is unknown, so it stands for the whole graph. Null
 * if there is none. */
static const ig_id *add_unknown_nodes(xnn_blob *b, const pte_step *step)
{
    ig_arena *arena = &b->model->arena;
    ig_flat_vector nodes = ig_flat_list(b->root, XNN_NODES, 4);
    const ig_id *results = NULL;
    for (size_t i = 0; i < nodes.count; i++) {
        ig_flat_table node = ig_flat_child_at(nodes, i);
        if (ig_xnn_is_known(node))
            continue;
        ig_torch_call call = {
            .domain = "xnnpack",
            .name = ig_format(arena, "node_type_%" PRIu64, ig_flat_uint(node, UNION_TAG, 1))};
        pte_slot_list writes = results ? (pte_slot_list){0} : step->writes;
        const ig_id *made = ig_add_call(b->model, b->out.graph, &call,
                                        ig_slot_declarations(arena, writes), writes.count);
        results = results ? results : made;
    }
    return results;
}

/* XNNPACK sees an argument's memory, so a channels-last one arrives as NHWC. */
static void bind_input(xnn_blob *b, xnn_value *v, const pte_slot *slot, ig_id x)
{
    ig_declared given = slot->declared;
    if (slot->order)
        x = ig_write_aten(&b->out, "permute_copy.out", given.type, "tl", x, given.rank,
                          slot->order);
    ig_xnn_set_stored(b, v, ig_write_cast(&b->out, x, given.type, v->declared.type));
}

/* The last node widens int32 indices, and checks the shape against the program's. */
static ig_id read_output(xnn_blob *b, xnn_value *v, const pte_slot *slot)
{
    const int64_t *inverse = slot->order ? ig_slot_inverse_order(&b->model->arena, slot) : NULL;
    return ig_add_simple_call(b->model, b->out.graph, "aten",
                              inverse ? "permute_copy.out" : "_to_copy.out", ig_xnn_stored(b, v),
                              inverse, slot->declared);
}

static const ig_id *add_nodes(ig_pte *pte, ig_subgraph *graph, const pte_step *step,
                              const ig_id *inputs)
{
    xnn_blob *b = step->blob;
    b->out = (ig_node_writer){b->model, graph};
    const ig_id *unknown = add_unknown_nodes(b, step);
    if (unknown)
        return unknown;
    b->user = "an XNNPACK graph's input";
    for (size_t i = 0; i < b->inputs.count; i++)
        bind_input(b, b->inputs.items[i], step->reads.items[i], inputs[i]);
    ig_xnn_add_nodes(b);
    b->user = "an XNNPACK graph's output";
    ig_id *results = IG_NEW(&pte->model->arena, ig_id, b->outputs.count);
    for (size_t i = 0; i < b->outputs.count; i++)
        results[i] = read_output(b, b->outputs.items[i], step->writes.items[i]);
    return results;
}

const pte_delegate ig_xnnpack_delegate = {"XnnpackBackend", open_call, NULL, add_nodes, true};
