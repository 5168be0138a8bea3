/* Reads the model in a package. A checksum catches only accidental damage, so every field is
 * validated here too. */
#include <string.h>

#include "base/type.h"
#include "formats/package/schema.h"

typedef struct reader {
    ig_model *model;
    ig_arena *arena;
    ig_bytes weights;
    IG_LIST(const ig_op_type *) operators;
    ig_id_list in_scope; /* by the numbers that the package gives them */
    /* Tables may share their parts, so a small file could stand for a huge model. One that Ingot
     * wrote has a byte or more for each item. */
    uint64_t items_left;
} reader;

void ig_package_malformed(ig_arena *arena, const char *what)
{
    ig_raise(arena, INGOT_INVALID_MODEL, "the package is malformed: %s", what);
}

static void require(const reader *r, bool holds, const char *what)
{
    if (!holds)
        ig_package_malformed(r->arena, what);
}

static void spend(reader *r, uint64_t items)
{
    require(r, items <= r->items_left, "it describes more than its size allows");
    r->items_left -= items;
}

static ig_flat_vector read_list(reader *r, ig_flat_table table, int slot, size_t width)
{
    ig_flat_vector list = ig_flat_list(table, slot, width);
    spend(r, list.count);
    return list;
}

static const char *const *read_strings(reader *r, ig_flat_table table, int slot, size_t *count)
{
    ig_flat_vector list = read_list(r, table, slot, 4);
    *count = list.count;
    return ig_flat_strings(list);
}

/* ---- Tensors ---- */

const int64_t *ig_package_read_shape(ig_arena *arena, ig_flat_table table, int slot, int64_t least,
                                     int *rank)
{
    ig_flat_vector list = ig_flat_list(table, slot, sizeof(int64_t));
    if (list.count > INGOT_MAX_RANK)
        ig_package_malformed(arena, "a shape has too many axes");
    const int64_t *shape = ig_flat_ints(list);
    for (size_t axis = 0; axis < list.count; axis++) {
        if (shape[axis] < least)
            ig_package_malformed(arena, "an extent is out of range");
    }
    *rank = (int)list.count;
    return shape;
}

static int64_t count_elements(const reader *r, int rank, const int64_t *shape)
{
    int64_t count = ig_capped_count((size_t)rank, shape);
    require(r, count <= IG_MAX_ELEMENTS, "a tensor has too many elements");
    return count;
}

static const ig_weights *read_tensor(reader *r, ig_flat_table table)
{
    ig_weights *t = IG_NEW(r->arena, ig_weights, 1);
    t->type = (ingot_type)ig_flat_uint(table, TENSOR_TYPE, 1);
    t->packed_bits = (int)ig_flat_uint(table, TENSOR_PACKED_BITS, 1);
    t->is_rounded_to_half = ig_flat_uint(table, TENSOR_IS_HALVED, 1);
    bool can_pack = (t->type == INGOT_INT8 || t->type == INGOT_UINT8) &&
                    (t->packed_bits == 2 || t->packed_bits == 4);
    require(r,
            ingot_type_size(t->type) && (!t->packed_bits || can_pack) &&
                (!t->is_rounded_to_half || t->type == INGOT_FLOAT32),
            "a tensor has an unknown type");
    t->shape = ig_package_read_shape(r->arena, table, TENSOR_SHAPE, 0, &t->rank);
    t->count = count_elements(r, t->rank, t->shape);
    ig_bytes data = ig_bytes_within(r->arena, r->weights, ig_flat_uint(table, TENSOR_OFFSET, 8),
                                    ig_weights_bytes(t), "a tensor");
    t->data = data.data;
    t->source = ig_model_file_at(r->model, data.data);
    if (t->type == INGOT_BOOL)
        ig_weights_keep(r->arena, t);
    for (size_t i = 0; t->type == INGOT_BOOL && i < data.size; i++)
        require(r, data.data[i] <= 1, "a bool is neither 0 nor 1");
    return t;
}

/* ---- Graphs ---- */

static const ig_subgraph *read_graph(reader *r, ig_flat_table table, int depth);

static ig_attribute read_attribute(reader *r, ig_flat_table table, int depth)
{
    ig_attribute a = {.name = ig_flat_string(table, ATTRIBUTE_NAME),
                      .kind = (ig_attribute_kind)ig_flat_uint(table, ATTRIBUTE_KIND, 1),
                      .count = 1};
    if (a.kind == IG_ATTRIBUTE_INT || a.kind == IG_ATTRIBUTE_INTS) {
        ig_flat_vector list = read_list(r, table, ATTRIBUTE_INTS, sizeof *a.ints);
        a.ints = ig_flat_ints(list);
        a.count = list.count;
    } else if (a.kind == IG_ATTRIBUTE_FLOAT || a.kind == IG_ATTRIBUTE_FLOATS) {
        ig_flat_vector list = read_list(r, table, ATTRIBUTE_FLOATS, sizeof *a.floats);
        a.floats = IG_COPY(r->arena, double, ig_flat_elements(list).data, list.count);
        a.count = list.count;
    } else if (a.kind == IG_ATTRIBUTE_STRING || a.kind == IG_ATTRIBUTE_STRINGS) {
        a.strings = read_strings(r, table, ATTRIBUTE_STRINGS, &a.count);
    } else if (a.kind == IG_ATTRIBUTE_TENSOR) {
        a.tensor = read_tensor(r, ig_flat_child(table, ATTRIBUTE_TENSOR));
    } else if (a.kind == IG_ATTRIBUTE_GRAPH) {
        a.graph = read_graph(r, ig_flat_child(table, ATTRIBUTE_GRAPH), depth + 1);
    }
    bool is_single =
        a.kind == IG_ATTRIBUTE_INT || a.kind == IG_ATTRIBUTE_FLOAT || a.kind == IG_ATTRIBUTE_STRING;
    require(r, a.kind <= IG_ATTRIBUTE_GRAPH && (!is_single || a.count == 1),
            "an attribute does not hold what its kind says");
    return a;
}

static ig_id define_value(reader *r, const ig_weights *weights)
{
    ig_id id = ig_model_add_value(r->model, weights);
    IG_PUSH(r->arena, r->in_scope, id);
    return id;
}

static ig_ids read_uses(reader *r, ig_flat_table table, int slot, bool may_omit)
{
    ig_flat_vector numbers = read_list(r, table, slot, sizeof(uint32_t));
    ig_id *ids = IG_NEW(r->arena, ig_id, numbers.count);
    for (size_t i = 0; i < numbers.count; i++) {
        uint64_t number = ig_flat_uint_at(numbers, i);
        require(r, number < r->in_scope.count || (may_omit && number == IG_NO_VALUE),
                "a value is used that nothing defines");
        ids[i] = number == IG_NO_VALUE ? IG_NO_VALUE : r->in_scope.items[number];
    }
    return (ig_ids){ids, numbers.count};
}

static ig_ids read_outputs(reader *r, ig_flat_table node)
{
    ig_flat_vector is_present = read_list(r, node, NODE_OUTPUTS, 1);
    ig_flat_vector names = read_list(r, node, NODE_OUTPUT_NAMES, 4);
    ig_id *ids = IG_NEW(r->arena, ig_id, is_present.count);
    for (size_t i = 0; i < is_present.count; i++) {
        ids[i] = ig_flat_uint_at(is_present, i) ? define_value(r, NULL) : IG_NO_VALUE;
        const char *name = i < names.count ? ig_flat_string_at(names, i) : "";
        if (ids[i] != IG_NO_VALUE && *name)
            r->model->values.items[ids[i]].name = name;
    }
    return (ig_ids){ids, is_present.count};
}

static void read_node(reader *r, ig_flat_table table, ig_subgraph *graph, int depth)
{
    uint64_t op = ig_flat_uint(table, NODE_OP, 4);
    require(r, op < r->operators.count, "a node's operator is missing");
    ig_node node = {.name = ig_flat_string(table, NODE_NAME), .type = r->operators.items[op]};
    node.inputs = read_uses(r, table, NODE_INPUTS, true);
    ig_flat_vector list = read_list(r, table, NODE_ATTRIBUTES, 4);
    ig_attribute *attributes = IG_NEW(r->arena, ig_attribute, list.count);
    for (size_t i = 0; i < list.count; i++)
        attributes[i] = read_attribute(r, ig_flat_child_at(list, i), depth);
    node.attributes = attributes;
    node.attribute_count = list.count;
    node.outputs = read_outputs(r, table);
    ig_model_add_node(r->model, graph, &node);
}

static void read_operators(reader *r, ig_flat_table model)
{
    ig_flat_vector list = read_list(r, model, MODEL_OPERATORS, 4);
    for (size_t i = 0; i < list.count; i++) {
        ig_flat_table op = ig_flat_child_at(list, i);
        const char *domain = ig_flat_string(op, OPERATOR_DOMAIN);
        const char *name = ig_flat_string(op, OPERATOR_NAME);
        spend(r, strlen(domain) + strlen(name));
        IG_PUSH(r->arena, r->operators,
                ig_model_op_type(r->model, domain, name, ig_flat_int(op, OPERATOR_VERSION, 8)));
    }
}

static const ig_subgraph *read_graph(reader *r, ig_flat_table table, int depth)
{
    ig_check_nesting(r->arena, depth);
    size_t outer_values = r->in_scope.count;
    ig_subgraph *graph = IG_NEW(r->arena, ig_subgraph, 1);
    /* The constants are the main graph's own. */
    graph->first_value = depth ? (ig_id)r->model->values.count : 0;
    size_t input_count = (size_t)ig_flat_uint(table, GRAPH_INPUT_COUNT, 4);
    spend(r, input_count);
    ig_id *inputs = IG_NEW(r->arena, ig_id, input_count);
    for (size_t i = 0; i < input_count; i++)
        inputs[i] = define_value(r, NULL);
    graph->inputs = (ig_ids){inputs, input_count};
    ig_flat_vector nodes = read_list(r, table, GRAPH_NODES, 4);
    for (size_t i = 0; i < nodes.count; i++)
        read_node(r, ig_flat_child_at(nodes, i), graph, depth);
    graph->outputs = read_uses(r, table, GRAPH_OUTPUTS, false);
    ig_subgraph_finish(r->model, graph);
    r->in_scope.count = outer_values;
    return graph;
}

/* ---- Inputs, outputs and states ---- */

static ingot_value_info read_value(reader *r, ig_flat_table table, int slot)
{
    ingot_value_info info = {.name = ig_flat_string(table, VALUE_NAME),
                             .type = (ingot_type)ig_flat_uint(table, VALUE_TYPE, 1)};
    require(r, ingot_type_size(info.type) || (slot == MODEL_OUTPUTS && !info.type),
            "an input, an output or a state has an unknown type");
    size_t name_count;
    info.shape = ig_package_read_shape(r->arena, table, VALUE_SHAPE, slot == MODEL_STATES ? 0 : -1,
                                       &info.rank);
    info.shape_names = read_strings(r, table, VALUE_SHAPE_NAMES, &name_count);
    require(r, name_count == (size_t)info.rank, "a shape lacks the names of its extents");
    if (!ig_flat_uint(table, VALUE_HAS_SHAPE, 1))
        info.rank = -1;
    return info;
}

static const ingot_value_info *read_values(reader *r, ig_flat_table model, int slot, size_t *count)
{
    ig_flat_vector list = read_list(r, model, slot, 4);
    ingot_value_info *infos = IG_NEW(r->arena, ingot_value_info, list.count);
    for (size_t i = 0; i < list.count; i++)
        infos[i] = read_value(r, ig_flat_child_at(list, i), slot);
    *count = list.count;
    return infos;
}

static ig_state read_state(reader *r, ig_flat_table table)
{
    ig_state state = {.info = read_value(r, table, MODEL_STATES)};
    if (ig_flat_has(table, VALUE_INITIAL))
        state.initial = read_tensor(r, ig_flat_child(table, VALUE_INITIAL));
    const ig_weights *initial = state.initial;
    require(r, state.info.rank >= 0, "a state has no shape");
    int64_t count = count_elements(r, state.info.rank, state.info.shape);
    require(r,
            !initial || (initial->type == state.info.type && initial->count == count &&
                         !initial->packed_bits && !initial->is_rounded_to_half),
            "a state does not match its initial value");
    return state;
}

static void read_metadata(reader *r, ig_flat_table model)
{
    ig_flat_vector list = read_list(r, model, MODEL_METADATA, 4);
    for (size_t i = 0; i < list.count; i++) {
        ig_flat_table entry = ig_flat_child_at(list, i);
        const char *name = ig_flat_string(entry, METADATA_NAME);
        ig_bytes value = ig_flat_bytes(entry, METADATA_VALUE);
        spend(r, strlen(name) + value.size);
        char *copy = IG_NEW(r->arena, char, value.size + 1);
        if (value.size > 0)
            memcpy(copy, value.data, value.size);
        ig_model_add_metadata(r->model, name, copy, value.size);
    }
}

/* Only the constants are in scope. */
static void read_defaults(reader *r, ig_flat_table model)
{
    size_t count;
    const ingot_value_info *infos = read_values(r, model, MODEL_DEFAULTS, &count);
    ig_ids ids = read_uses(r, model, MODEL_DEFAULT_CONSTANTS, false);
    require(r, ids.count == count, "an input lacks its default");
    for (size_t i = 0; i < count; i++)
        IG_PUSH(r->arena, r->model->defaults, (ig_default){infos[i], ids.items[i]});
}

void ig_package_read_model(ig_model *model, ig_flat_table table, ig_bytes weights,
                           size_t description_bytes)
{
    reader r = {.model = model,
                .arena = &model->arena,
                .weights = weights,
                .items_left = description_bytes};
    model->inputs = read_values(&r, table, MODEL_INPUTS, &model->input_count);
    model->outputs = read_values(&r, table, MODEL_OUTPUTS, &model->output_count);
    ig_flat_vector list = read_list(&r, table, MODEL_STATES, 4);
    ig_state *states = IG_NEW(r.arena, ig_state, list.count);
    for (size_t i = 0; i < list.count; i++)
        states[i] = read_state(&r, ig_flat_child_at(list, i));
    model->states = states;
    model->state_count = list.count;

    read_metadata(&r, table);
    read_operators(&r, table);
    list = read_list(&r, table, MODEL_CONSTANTS, 4);
    for (size_t i = 0; i < list.count; i++)
        define_value(&r, read_tensor(&r, ig_flat_child_at(list, i)));
    read_defaults(&r, table);
    model->graph = read_graph(&r, ig_flat_child(table, MODEL_GRAPH), 0);
    require(&r,
            model->graph->inputs.count == model->input_count + model->state_count &&
                model->graph->outputs.count == model->output_count + model->state_count,
            "its graph does not have the inputs and outputs that it declares");
}
