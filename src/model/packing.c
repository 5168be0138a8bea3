#include "model/packing.h"

#include <string.h>

#include "base/type.h"

const ig_narrow_info *ig_describe_narrow(ig_narrow type)
{
    static const ig_narrow_info infos[] = {
        {"float8_e4m3fn", INGOT_FLOAT32, 8}, {"float8_e4m3fnuz", INGOT_FLOAT32, 8},
        {"float8_e5m2", INGOT_FLOAT32, 8},   {"float8_e5m2fnuz", INGOT_FLOAT32, 8},
        {"uint4", INGOT_UINT8, 4},           {"int4", INGOT_INT8, 4},
        {"float4_e2m1fn", INGOT_FLOAT32, 4}, {"float8_e8m0fnu", INGOT_FLOAT32, 8},
        {"uint2", INGOT_UINT8, 2},           {"int2", INGOT_INT8, 2}};
    return &infos[type - IG_FLOAT8_E4M3FN];
}

/* ---- The nodes ---- */

enum { ELEMENT, SEQUENCE, OPTIONAL, ATTRIBUTES };
static const char *const attribute_names[ATTRIBUTES] = {"element", "sequence", "optional"};

void ig_add_packing_node(ig_model *model, ig_subgraph *graph, ig_packed_type type, bool unpacks,
                         const ig_id *packed, ig_id value)
{
    ig_arena *arena = &model->arena;
    const int64_t settings[ATTRIBUTES] = {type.element, type.is_sequence, type.is_optional};
    ig_attribute *attributes = IG_NEW(arena, ig_attribute, ATTRIBUTES);
    for (int i = 0; i < ATTRIBUTES; i++)
        attributes[i] = ig_attribute_of_int(arena, attribute_names[i], settings[i]);
    size_t count = 1 + ig_has_shapes(type);
    ig_ids parts = {IG_COPY(arena, ig_id, packed, count), count};
    ig_ids whole = {IG_COPY(arena, ig_id, &value, 1), 1};
    const char *name = model->values.items[value].name;
    ig_node node = {.name = name ? name : "",
                    .type = ig_model_op_type(model, "ingot", unpacks ? "Unpack" : "Pack", 1),
                    .inputs = unpacks ? parts : whole,
                    .outputs = unpacks ? whole : parts,
                    .attributes = attributes,
                    .attribute_count = ATTRIBUTES};
    ig_model_add_node(model, graph, &node);
}

ig_packed_type ig_packed_type_of(const ig_node *node, const char *name)
{
    int64_t settings[ATTRIBUTES] = {0};
    bool is_one = node && !strcmp(node->type->name, name) && !strcmp(node->type->domain, "ingot");
    for (size_t a = 0; is_one && a < node->attribute_count; a++) {
        const ig_attribute *attribute = &node->attributes[a];
        for (int i = 0; i < ATTRIBUTES; i++) {
            if (attribute->kind == IG_ATTRIBUTE_INT && !strcmp(attribute->name, attribute_names[i]))
                settings[i] = attribute->ints[0];
        }
    }
    return (ig_packed_type){settings[ELEMENT], settings[SEQUENCE] != 0, settings[OPTIONAL] != 0};
}

/* ---- A model's inputs and outputs ---- */

/* The node that makes an output, or the last that uses an input; or null. */
static const ig_node *boundary_node(const ig_model *model, bool is_output, ig_id id)
{
    if (id == IG_NO_VALUE)
        return NULL;
    const ig_model_value *value = &model->values.items[id];
    if (is_output)
        return value->producer;
    return value->last_use < model->nodes.count ? model->nodes.items[value->last_use] : NULL;
}

/* A file can hold such nodes anywhere, so one counts only if it is wired as the reader does it. */
ingot_packing ig_model_packing(const ig_model *model, bool is_output, size_t index)
{
    size_t count = is_output ? model->output_count : model->input_count;
    if (index >= count)
        return (ingot_packing){0};
    const ig_id *ports = is_output ? model->graph->outputs.items : model->graph->inputs.items;
    const ingot_value_info *infos = is_output ? model->outputs : model->inputs;
    const ig_node *node = boundary_node(model, is_output, ports[index]);
    ig_packed_type type = ig_packed_type_of(node, is_output ? "Pack" : "Unpack");
    ig_narrow narrow = ig_narrow_of(type.element);
    if (!narrow && !ig_has_shapes(type))
        return (ingot_packing){0};
    ig_ids parts = is_output ? node->outputs : node->inputs;
    if (parts.count != 1U + ig_has_shapes(type) || parts.items[0] != ports[index] ||
        (narrow && infos[index].type != INGOT_UINT8))
        return (ingot_packing){0};
    ingot_packing packing = {.narrow_type = narrow ? ig_describe_narrow(narrow)->name : NULL};
    for (size_t i = count; ig_has_shapes(type) && --i > index;) {
        if (ports[i] == parts.items[1] && infos[i].type == INGOT_INT64)
            return (ingot_packing){packing.narrow_type, type.is_sequence, type.is_optional, i};
    }
    return packing;
}

size_t ig_model_own_count(const ig_model *model, bool is_output)
{
    size_t count = is_output ? model->output_count : model->input_count;
    for (size_t i = 0; i < count; i++) {
        size_t shapes = ig_model_packing(model, is_output, i).shapes_index;
        count = shapes > 0 && shapes < count ? shapes : count;
    }
    return count;
}

/* ---- Lists of shapes ---- */

bool ig_shape_list_open(ig_shape_list *list, const int64_t *items, size_t count, int64_t elements)
{
    *list = (ig_shape_list){.length = INGOT_EMPTY_OPTIONAL};
    if (count == 0)
        return elements == 0;
    *list = (ig_shape_list){items + 1, items + count, items[0]};
    ig_shape_list rest = *list;
    for (int64_t i = 0; i < list->length; i++) {
        if (rest.next == rest.end || *rest.next < 0 || *rest.next > INGOT_MAX_RANK ||
            *rest.next >= rest.end - rest.next)
            return false;
        int rank;
        const int64_t *shape;
        elements -= ig_shape_list_next(&rest, &rank, &shape);
        for (int axis = 0; axis < rank; axis++) {
            if (shape[axis] < 0)
                return false;
        }
    }
    return list->length >= 0 && rest.next == rest.end && elements == 0;
}

int64_t ig_shape_list_next(ig_shape_list *list, int *rank, const int64_t **shape)
{
    *rank = (int)*list->next;
    *shape = list->next + 1;
    list->next += 1 + *rank;
    return ig_capped_count((size_t)*rank, *shape);
}
