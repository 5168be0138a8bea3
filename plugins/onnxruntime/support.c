/* Asks Ingot whether it can run a node, by loading and compiling a model of that node alone. So the
 * provider has no list of operators, types or attributes of its own. */
#include <stdio.h>
#include <stdlib.h>

#include "onnx_writer.h"
#include "provider.h"

/* A larger constant cannot be a shape or a list of axes, and stands in the trial as an input. */
enum { MAX_COPIED_BYTES = 1024 };

/* Where a rank is not known, that of a transformer's activations. */
enum { GUESSED_RANK = 3 };

typedef struct trial {
    task t;
    model_parts parts;
    bool can_compile;
    bool has_true_shapes;
} trial;

/* Ingot refuses some options only once it has shapes, so those that are not known are made up. */
static void fix_shape(trial *x, value_type *type)
{
    x->has_true_shapes &= has_fixed_shape(type);
    bool has_rank = type->rank >= 0;
    type->rank = has_rank ? type->rank : GUESSED_RANK;
    for (int axis = 0; axis < type->rank; axis++)
        type->shape[axis] = has_rank && type->shape[axis] >= 0 ? type->shape[axis] : 1;
}

static value_type checked_type(trial *x, const OrtValueInfo *value)
{
    value_type type = type_of(&x->t, value);
    if (type.kind == VALUE_UNSUPPORTED)
        task_fail(&x->t, ORT_NOT_IMPLEMENTED, "the type of '%s' is not supported",
                  value_name(&x->t, value));
    return type;
}

static void add_operand(trial *x, const OrtValueInfo *value)
{
    declaration d = {.name = value_name(&x->t, value), .type = checked_type(x, value)};
    declaration_list *inputs = &x->parts.inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        if (!strcmp(inputs->items[i].name, d.name))
            return;
    }
    const OrtValue *constant = constant_of(&x->t, value);
    if (constant && read_tensor(&x->t, constant, NULL).bytes <= MAX_COPIED_BYTES) {
        d.constant = constant;
    } else if (d.type.element) {
        fix_shape(x, &d.type);
    } else {
        /* A tensor stands in for a sequence or an optional. Loading does not look at operands'
         * types. */
        d.type = (value_type){.element = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, .rank = -1};
        x->can_compile = false;
    }
    inputs->items[inputs->count++] = d;
}

static void add_result(trial *x, const OrtValueInfo *value)
{
    declaration d = {.name = value_name(&x->t, value), .type = checked_type(x, value)};
    d.type.rank = -1;
    x->can_compile &= d.type.element != ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    x->parts.outputs.items[x->parts.outputs.count++] = d;
}

static void try_model(trial *x, const provider *p)
{
    onnx_file file = write_model(&x->t, &x->parts);
    ingot_model *model = NULL;
    ingot_program *program = NULL;
    INGOT(&x->t, ingot_model_load_bytes, file.data, file.size, NULL, &model);
    ingot_error error;
    if (model && x->can_compile &&
        ingot_compile(model, p->checker, NULL, &program, &error) != INGOT_OK &&
        (x->has_true_shapes || error.status == INGOT_UNSUPPORTED))
        task_fail_with(&x->t, &error);
    ingot_program_release(program);
    ingot_model_release(model);
    free(file.data);
}

static void check_unclaimed(task *t, const node *n)
{
    const char *owner = NULL;
    ORT(t, Node_GetEpName, n->handle, &owner);
    if (owner && owner[0])
        task_fail(t, ORT_NOT_IMPLEMENTED, "%s has taken '%s'", owner, n->name);
}

static bool are_subgraphs_supported(task *t, const provider *p, const node *n, ingot_error *reason)
{
    for (size_t g = 0; g < n->subgraph_count; g++) {
        node_list nodes = graph_nodes(t, n->subgraphs[g]);
        for (size_t i = 0; i < nodes.count; i++) {
            if (!is_supported(p, n->subgraphs[g], nodes.items[i], reason))
                return false;
        }
    }
    return true;
}

bool is_supported(const provider *p, const OrtGraph *graph, const OrtNode *handle,
                  ingot_error *reason)
{
    trial x = {.t = {.api = p->factory->api},
               .parts = {.graph = graph, .nodes = {&handle, 1}},
               .has_true_shapes = true};
    node n = read_node(&x.t, handle);
    check_unclaimed(&x.t, &n);
    bool are_inner_supported = are_subgraphs_supported(&x.t, p, &n, reason);
    x.can_compile = n.subgraph_count == 0;
    x.parts.inputs.items = TASK_NEW(&x.t, declaration, n.uses.count);
    x.parts.outputs.items = TASK_NEW(&x.t, declaration, n.outputs.count);
    for (size_t i = 0; i < n.uses.count && !x.t.status; i++)
        add_operand(&x, n.uses.items[i]);
    for (size_t i = 0; i < n.outputs.count && !x.t.status; i++) {
        if (n.outputs.items[i])
            add_result(&x, n.outputs.items[i]);
    }
    if (are_inner_supported)
        try_model(&x, p);
    if (x.t.status)
        snprintf(reason->message, sizeof reason->message, "%s",
                 x.t.api->GetErrorMessage(x.t.status));
    return task_end_quietly(&x.t) && are_inner_supported;
}
