/* The main graph's inputs and outputs: their declared types, and the defaults of inputs. */
#include <string.h>

#include "base/checked.h"
#include "formats/onnx/syntax.h"

enum { VALUE_TYPE = 2 };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_MAP = 5, TYPE_SPARSE = 8, TYPE_OPTIONAL = 9 };
enum { CONTAINER_ELEMENT = 1 };
enum { TENSOR_TYPE_ELEMENT = 1, TENSOR_TYPE_SHAPE = 2, SHAPE_EXTENT = 1 };
enum { EXTENT_VALUE = 1, EXTENT_NAME = 2 };

static bool has_field(ig_proto message, uint64_t field)
{
    return ig_proto_find(&message, field);
}

static void read_shape(ig_proto tensor_type, ingot_value_info *info, const char *kind)
{
    if (!ig_proto_find(&tensor_type, TENSOR_TYPE_SHAPE))
        return;
    ig_proto message = ig_proto_message(&tensor_type);
    size_t rank = 0;
    for (ig_proto p = message; ig_proto_find(&p, SHAPE_EXTENT);)
        rank++;
    ig_onnx_check_rank(message.arena, rank, kind, info->name);
    int64_t *shape = IG_NEW(message.arena, int64_t, rank);
    const char **names = IG_NEW(message.arena, const char *, rank);
    for (size_t axis = 0; ig_proto_find(&message, SHAPE_EXTENT); axis++) {
        ig_proto extent = ig_proto_message(&message), value = extent;
        shape[axis] = ig_proto_find(&value, EXTENT_VALUE) ? ig_max(ig_proto_int(&value), -1) : -1;
        names[axis] = shape[axis] < 0 ? ig_proto_string_field(extent, EXTENT_NAME) : "";
    }
    info->rank = (int)rank;
    info->shape = shape;
    info->shape_names = names;
}

static ingot_value_info list_of(const char *name, ingot_type type)
{
    static const int64_t any = -1;
    static const char *const unnamed = "";
    return (ingot_value_info){name, type, 1, &any, &unnamed};
}

/* Moves on to the type of the elements, if `type` is this kind of container. */
static bool enter(ig_proto *type, uint64_t container)
{
    if (!has_field(*type, container))
        return false;
    *type = ig_proto_message_field(ig_proto_message_field(*type, container), CONTAINER_ELEMENT);
    return true;
}

/* `info` becomes the tensor that the value is packed into. */
static ig_packed_type read_type(ig_proto type, ingot_value_info *info, const char *kind)
{
    ig_packed_type packed = {.is_optional = enter(&type, TYPE_OPTIONAL)};
    packed.is_sequence = enter(&type, TYPE_SEQUENCE);
    if (has_field(type, TYPE_MAP))
        ig_raise(type.arena, INGOT_UNSUPPORTED, "%s '%s' holds maps, which are not supported; %s",
                 kind, info->name,
                 packed.is_sequence ? IG_WITHOUT_MAPS
                                    : "export the model to take a tensor of features");
    if (has_field(type, TYPE_SPARSE) || has_field(type, TYPE_SEQUENCE) ||
        has_field(type, TYPE_OPTIONAL))
        ig_raise(type.arena, INGOT_UNSUPPORTED, "%s '%s' holds %s, which are not supported", kind,
                 info->name, has_field(type, TYPE_SPARSE) ? "sparse tensors" : "nested containers");
    ig_proto tensor = ig_proto_message_field(type, TYPE_TENSOR);
    packed.element = ig_proto_int_field(tensor, TENSOR_TYPE_ELEMENT);
    if (packed.element != 0)
        info->type = ig_narrow_of(packed.element)
                         ? INGOT_UINT8
                         : ig_onnx_type(type.arena, packed.element, kind, info->name);
    if (ig_has_shapes(packed))
        *info = list_of(info->name, info->type);
    else
        read_shape(tensor, info, kind);
    return packed;
}

onnx_ports ig_onnx_read_ports(ig_proto graph, uint64_t list, onnx_names names, const char *kind)
{
    ig_arena *arena = graph.arena;
    ingot_value_info *infos = IG_NEW(arena, ingot_value_info, 2 * names.count);
    ig_packed_type *types = IG_NEW(arena, ig_packed_type, names.count);
    size_t count = names.count;
    for (size_t i = 0; i < names.count && ig_proto_find(&graph, list);) {
        ig_proto value = ig_proto_message(&graph);
        if (strcmp(ig_proto_string_field(value, VALUE_NAME), names.items[i]) != 0)
            continue;
        infos[i] = (ingot_value_info){.name = names.items[i], .rank = -1};
        types[i] = read_type(ig_proto_message_field(value, VALUE_TYPE), &infos[i], kind);
        if (ig_has_shapes(types[i]))
            infos[count++] = list_of(ig_format(arena, "%s.shapes", names.items[i]), INGOT_INT64);
        i++;
    }
    return (onnx_ports){infos, types, count};
}

void ig_onnx_read_defaults(onnx_file *file, ig_proto graph, uint64_t list)
{
    while (ig_proto_find(&graph, list)) {
        ig_proto value = ig_proto_message(&graph);
        ingot_value_info info = {.name = ig_proto_string_field(value, VALUE_NAME), .rank = -1};
        const ig_id *id = ig_table_get(&file->constants, ig_key_of_text(info.name));
        if (!id)
            continue;
        info.type = file->model->values.items[*id].weights->type;
        ig_proto type = ig_proto_message_field(value, VALUE_TYPE);
        read_shape(ig_proto_message_field(type, TYPE_TENSOR), &info, "input");
        IG_PUSH(file->arena, file->model->defaults, (ig_default){info, *id});
    }
}

ig_ids ig_onnx_pack_ports(ig_model *model, ig_subgraph *graph, const onnx_ports *ports,
                          ig_ids values, bool are_inputs)
{
    ig_id *ids = IG_NEW(&model->arena, ig_id, ports->count);
    for (size_t i = 0, next_shapes = values.count; i < values.count; i++) {
        const ig_packed_type type = ports->types[i];
        ids[i] = values.items[i];
        if (!ig_has_shapes(type) && !ig_narrow_of(type.element))
            continue;
        if (ids[i] == IG_NO_VALUE)
            ig_raise(&model->arena, INGOT_INVALID_MODEL, "input %zu has no name", i);
        ig_id packed[2] = {ids[i] = ig_model_add_value(model, NULL)};
        if (ig_has_shapes(type))
            packed[1] = ids[next_shapes++] = ig_model_add_value(model, NULL);
        ig_add_packing_node(model, graph, type, are_inputs, packed, values.items[i]);
    }
    return (ig_ids){ids, ports->count};
}
