/* Binds a model's nodes to the application's operators, and describes them to its callbacks. */
#include "ops/custom.h"

#include <string.h>

#include "ops/sizes.h"

/* A constant this small may be a shape or a list of axes, so callbacks see its elements. */
enum { MAX_SHOWN_ELEMENTS = 1024 };

const ig_custom_op *ig_find_custom_op(const ingot_custom_ops *ops, const char *domain,
                                      const char *name)
{
    for (size_t i = 0; i < ops->list.count; i++) {
        const ig_custom_op *op = &ops->list.items[i];
        if (!strcmp(op->domain, domain) && !strcmp(op->row.name, name))
            return op;
    }
    return NULL;
}

typedef struct binding {
    ig_model *model;
    const ingot_custom_ops *ops;
} binding;

static void bind_operators(void *context)
{
    const binding *b = context;
    for (size_t i = 0; i < b->model->op_types.count; i++) {
        ig_op_type *type = b->model->op_types.items[i];
        const ig_custom_op *found = ig_find_custom_op(b->ops, type->domain, type->name);
        if (!found)
            continue;
        ig_custom_op *op = IG_COPY(&b->model->arena, ig_custom_op, found, 1);
        op->domain = type->domain;
        op->row.name = type->name;
        type->custom = &op->row;
    }
}

ingot_status ig_bind_custom_ops(ig_model *model, const ingot_custom_ops *ops, ingot_error *error)
{
    return ops ? ig_protect(&model->arena, bind_operators, &(binding){model, ops}, error)
               : INGOT_OK;
}

/* ---- Describing a node ---- */

static ingot_tensor describe_tensor(const ig_call *call, const ig_tensor *t, bool shows_data)
{
    ingot_tensor described = {.type = t->type,
                              .rank = t->rank,
                              .shape = ig_shape(t),
                              .bytes = (size_t)ig_count(t) * ingot_type_size(t->type)};
    if (shows_data && described.bytes > 0)
        described.data = ig_read_elements(call, t, t->type, "an input");
    return described;
}

static ingot_attribute describe_attribute(const ig_call *call, const ig_attribute *a)
{
    static const ingot_attribute_kind kinds[] = {[IG_ATTRIBUTE_INT] = INGOT_ATTRIBUTE_INT,
                                                 [IG_ATTRIBUTE_INTS] = INGOT_ATTRIBUTE_INTS,
                                                 [IG_ATTRIBUTE_FLOAT] = INGOT_ATTRIBUTE_FLOAT,
                                                 [IG_ATTRIBUTE_FLOATS] = INGOT_ATTRIBUTE_FLOATS,
                                                 [IG_ATTRIBUTE_STRING] = INGOT_ATTRIBUTE_STRING,
                                                 [IG_ATTRIBUTE_STRINGS] = INGOT_ATTRIBUTE_STRINGS,
                                                 [IG_ATTRIBUTE_TENSOR] = INGOT_ATTRIBUTE_TENSOR,
                                                 [IG_ATTRIBUTE_GRAPH] = 0};
    /* The lists share a union. */
    ingot_attribute described = {
        .name = a->name, .kind = kinds[a->kind], .data = a->ints, .count = a->count};
    if (!described.kind)
        ig_unsupported(call->g, "attribute '%s' is of a kind that a custom operator cannot take",
                       a->name);
    if (a->kind == IG_ATTRIBUTE_STRING)
        described.data = a->strings[0];
    if (a->kind == IG_ATTRIBUTE_TENSOR) {
        ingot_tensor tensor = describe_tensor(call, ig_weights_tensor(call->g, a->tensor), true);
        described.data = IG_COPY(call->g->arena, ingot_tensor, &tensor, 1);
    }
    return described;
}

ingot_custom_node ig_describe_custom_node(const ig_call *call)
{
    const ig_node *node = call->node;
    ingot_attribute *attributes = IG_NEW(call->g->arena, ingot_attribute, node->attribute_count);
    ingot_tensor *inputs = IG_NEW(call->g->arena, ingot_tensor, node->inputs.count);
    for (size_t i = 0; i < node->attribute_count; i++)
        attributes[i] = describe_attribute(call, &node->attributes[i]);
    for (size_t i = 0; i < node->inputs.count; i++) {
        const ig_tensor *t = call->inputs[i];
        if (t)
            inputs[i] = describe_tensor(call, t,
                                        (t->value->is_constant || t->value->kind == IG_SIZES) &&
                                            ig_count(t) <= MAX_SHOWN_ELEMENTS);
    }
    return (ingot_custom_node){.name = node->name,
                               .version = node->type->version,
                               .attributes = attributes,
                               .attribute_count = node->attribute_count,
                               .inputs = inputs,
                               .input_count = node->inputs.count,
                               .output_count = node->outputs.count};
}

void ig_accept_custom_failure(ingot_status status, ingot_error *error)
{
    error->status = (unsigned)status <= INGOT_CANCELLED ? status : INGOT_INVALID_ARGUMENT;
    error->message[sizeof error->message - 1] = '\0';
    if (!error->message[0])
        ig_set_error(error, error->status, "the custom operator failed, and did not say why");
}
