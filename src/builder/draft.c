/* The helpers with which the op_*.c files write an operator as model nodes. */
#include "builder/draft.h"

#include <string.h>

#include "graph/scalar.h"
#include "ops/extension.h"

typedef struct sealed {
    uint64_t seal; /* a checksum, to reject an op that no ingot_op_ call made */
    ig_op_request request;
} sealed;

_Static_assert(sizeof(sealed) <= sizeof(ingot_op), "a request must fit the public struct");

static uint64_t seal_of(const ig_op_request *request)
{
    return IG_KEY((uintptr_t)request->write, (uintptr_t)request->name).low;
}

ingot_op ig_seal(ig_op_request request)
{
    ingot_op op = {{0}};
    memcpy(&op, &(sealed){seal_of(&request), request}, sizeof(sealed));
    return op;
}

static void write_nodes(void *context)
{
    ig_draft *draft = context;
    draft->request.write(draft);
}

ig_operation *ig_draft_operation(ig_arena *arena, const ingot_graph *graph, const ingot_op *op)
{
    sealed given;
    memcpy(&given, op, sizeof given);
    if (given.seal != seal_of(&given.request))
        ig_raise(arena, INGOT_INVALID_ARGUMENT, "the operator was not made by an ingot_op_ call");
    if (!given.request.name)
        ig_raise(arena, INGOT_INVALID_ARGUMENT, "the operator's name is null");
    ig_operation *operation = IG_NEW(arena, ig_operation, 1);
    operation->number = graph->operation_count;
    operation->name = ig_format(arena, "%s_%zu", given.request.name, operation->number);
    ig_draft draft = {
        .arena = arena, .graph = graph, .request = given.request, .operation = operation};
    ingot_error error;
    if (ig_protect(arena, write_nodes, &draft, &error) != INGOT_OK) {
        ig_error_context(&error, "%s", given.request.name);
        ig_raise_error(arena, &error);
    }
    ig_check_node_count(arena, graph->node_count + operation->nodes.count);
    operation->result_count = operation->nodes.items[operation->nodes.count - 1].outputs.count;
    operation->results = IG_NEW(arena, ig_slot, operation->result_count);
    for (size_t i = 0; i < operation->result_count; i++)
        operation->results[i] = (ig_slot){.info.name = operation->name, .producer = operation};
    return operation;
}

void ig_draft_options(ig_draft *draft, void *options, size_t size)
{
    ingot_error error;
    if (ig_read_options(options, size, draft->request.options, &error) != INGOT_OK)
        ig_raise_error(draft->arena, &error);
}

int ig_draft_choice(ig_draft *draft, const char *what, int64_t choice, int first, int last)
{
    if (choice < first || choice > last)
        ig_refuse(draft, "%s is %" PRId64 ", but must be from %d to %d", what, choice, first, last);
    return (int)choice;
}

bool ig_draft_is_nhwc(ig_draft *draft, ingot_layout layout)
{
    return ig_draft_choice(draft, "the layout", layout, INGOT_NCHW, INGOT_NHWC) == INGOT_NHWC;
}

/* ---- Values ---- */

static ig_id add_local(ig_draft *draft, ig_node_value local)
{
    IG_PUSH(draft->arena, draft->operation->locals, local);
    return (ig_id)draft->operation->locals.count - 1;
}

ig_id ig_draft_value(ig_draft *draft, ingot_value value, const char *what)
{
    if (!value.id)
        return IG_NO_VALUE;
    const ig_slot *slot = ig_find_slot(draft->arena, draft->graph, value, what);
    return add_local(draft, (ig_node_value){.operand = slot});
}

ig_id ig_draft_operand(ig_draft *draft, int index, const char *what)
{
    ingot_value value = draft->request.operands[index];
    const ig_slot *slot = ig_find_slot(draft->arena, draft->graph, value, what);
    if (ig_slot_is_sequence(slot))
        ig_refuse(draft, "%s is a sequence, but must be a tensor", what);
    return add_local(draft, (ig_node_value){.operand = slot});
}

ig_id ig_draft_optional(ig_draft *draft, int index, const char *what)
{
    return draft->request.operands[index].id ? ig_draft_operand(draft, index, what) : IG_NO_VALUE;
}

ig_id ig_draft_ranked(ig_draft *draft, int index, const char *what, int least, int most)
{
    ig_id id = ig_draft_operand(draft, index, what);
    const ingot_value_info *info = ig_draft_info(draft, id);
    if (info->rank < least || info->rank > most)
        ig_raise(draft->arena, INGOT_INVALID_MODEL, "%s has shape %s, but must have %s%d axes",
                 what, ig_format_shape(draft->arena, info->rank, info->shape),
                 least < most ? "at least " : "", least);
    return id;
}

const ingot_value_info *ig_draft_info(const ig_draft *draft, ig_id operand)
{
    return &draft->operation->locals.items[operand].operand->info;
}

bool ig_draft_is_dynamic(const ig_draft *draft, ig_id operand)
{
    return draft->operation->locals.items[operand].operand->samples != NULL;
}

ig_id ig_draft_extents(ig_draft *draft, ig_id operand, int first, int end)
{
    if (!ig_draft_is_dynamic(draft, operand))
        return ig_draft_list(draft, ig_draft_info(draft, operand)->shape + first, end - first);
    ig_draft_int(draft, "start", first);
    ig_draft_int(draft, "end", end);
    return IG_DRAFT_ONNX(draft, "Shape", operand);
}

static ig_id add_constant(ig_draft *draft, ingot_type type, const int64_t *extent, const void *data)
{
    ig_weights weights = ig_copy_form(draft->arena, type, extent != NULL, extent, "a constant");
    weights.data = data;
    return add_local(draft,
                     (ig_node_value){.weights = IG_COPY(draft->arena, ig_weights, &weights, 1)});
}

ig_id ig_draft_filled(ig_draft *draft, ingot_type type, const int64_t *extent, double x)
{
    int64_t count = extent ? *extent : 1;
    void *data = ig_alloc(draft->arena, (size_t)count, ingot_type_size(type));
    ig_scalar element = ig_scalar_cast(INGOT_FLOAT64, type, (ig_scalar){.real = x});
    for (int64_t i = 0; i < count; i++)
        ig_scalar_store(type, data, i, element);
    return add_constant(draft, type, extent, data);
}

ig_id ig_draft_list(ig_draft *draft, const int64_t *items, int count)
{
    int64_t extent = count;
    return add_constant(draft, INGOT_INT64, &extent, IG_COPY(draft->arena, int64_t, items, count));
}

/* ---- Attributes ---- */

void ig_draft_int(ig_draft *draft, const char *name, int64_t x)
{
    IG_PUSH(draft->arena, draft->attributes, ig_attribute_of_int(draft->arena, name, x));
}

void ig_draft_ints(ig_draft *draft, const char *name, const int *items, int count)
{
    int64_t *wide = IG_NEW(draft->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        wide[i] = items[i];
    IG_PUSH(draft->arena, draft->attributes,
            (ig_attribute){
                .name = name, .kind = IG_ATTRIBUTE_INTS, .count = (size_t)count, .ints = wide});
}

void ig_draft_float(ig_draft *draft, const char *name, double x)
{
    IG_PUSH(draft->arena, draft->attributes, ig_attribute_of_float(draft->arena, name, x));
}

void ig_draft_string(ig_draft *draft, const char *name, const char *text)
{
    IG_PUSH(draft->arena, draft->attributes, ig_attribute_of_string(draft->arena, name, text));
}

void ig_draft_axis(ig_draft *draft)
{
    ig_draft_int(draft, "axis", draft->request.integers[0]);
}

/* ---- Nodes ---- */

ig_id ig_draft_node(ig_draft *draft, ig_op_type type, ig_ids inputs, size_t output_count)
{
    ig_arena *arena = draft->arena;
    ig_id *outputs = IG_NEW(arena, ig_id, output_count);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = add_local(draft, (ig_node_value){0});
    ig_node node = {.name = draft->operation->name,
                    .type = IG_COPY(arena, ig_op_type, &type, 1),
                    .inputs = {IG_COPY(arena, ig_id, inputs.items, inputs.count), inputs.count},
                    .outputs = {outputs, output_count},
                    .attributes = draft->attributes.items,
                    .attribute_count = draft->attributes.count};
    IG_PUSH(arena, draft->operation->nodes, node);
    memset(&draft->attributes, 0, sizeof draft->attributes);
    return outputs[0];
}

ig_id ig_draft_extension(ig_draft *draft, const char *op, ig_ids inputs, size_t output_count)
{
    ig_op_type type = {.domain = IG_EXTENSION_DOMAIN, .name = op, .version = 1};
    return ig_draft_node(draft, type, inputs, output_count);
}

ig_id ig_draft_move_axis(ig_draft *draft, ig_id x, int rank, int from, int to)
{
    int permutation[INGOT_MAX_RANK];
    for (int axis = 0, next = 0; axis < rank; axis++) {
        next += next == from;
        permutation[axis] = axis == to ? from : next++;
    }
    ig_draft_ints(draft, "perm", permutation, rank);
    return IG_DRAFT_ONNX(draft, "Transpose", x);
}
