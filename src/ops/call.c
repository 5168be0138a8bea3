/* Checks a node against its operator's row, runs its lowering, and reads its attributes and
 * inputs. */
#include "ops/call.h"

#include <assert.h>
#include <string.h>

#include "ops/quantize.h"
#include "ops/sizes.h"

int ig_find_word(const char *list, const char *word)
{
    size_t wanted = strlen(word);
    for (int position = 0; list && *list; position++) {
        size_t length = strcspn(list, " ");
        if (length == wanted && !memcmp(list, word, length))
            return position;
        list += length + (list[length] == ' ');
    }
    return -1;
}

void ig_operator_check(ig_arena *arena, const ig_operator *op, const ig_node *node)
{
    size_t count = node->inputs.count, least = (size_t)op->inputs[0];
    bool is_variadic = op->inputs[1] == IG_MANY;
    if (count < least || (!is_variadic && count > (size_t)op->inputs[1]))
        ig_raise(arena, INGOT_INVALID_MODEL, "it has %zu input(s), but takes at %s %d", count,
                 count < least ? "least" : "most", op->inputs[count >= least]);
    for (size_t i = 0; i < (is_variadic ? count : least); i++) {
        if (node->inputs.items[i] == IG_NO_VALUE && !(op->takes & IG_TAKES_OMITTED))
            ig_raise(arena, INGOT_INVALID_MODEL, "input %zu is required, but is omitted", i);
    }
    size_t most = (size_t)ig_max(op->outputs, 1);
    for (size_t i = most; op->outputs != IG_MANY && i < node->outputs.count; i++) {
        if (node->outputs.items[i] != IG_NO_VALUE)
            ig_raise(arena, INGOT_INVALID_MODEL, "it has %zu outputs, but gives at most %zu",
                     node->outputs.count, most);
    }
    if (node->outputs.count == 0)
        ig_raise(arena, INGOT_INVALID_MODEL, "it has no outputs");
    for (size_t i = 0; i < node->attribute_count; i++) {
        const char *name = node->attributes[i].name;
        /* Tools keep their own notes in attributes that begin with two underscores. */
        if (!strncmp(name, "__", 2))
            continue;
        if (ig_find_word(op->attributes, name) < 0)
            ig_raise(arena, INGOT_INVALID_MODEL, "it takes no attribute '%s' in opset %" PRId64,
                     name, node->type->version);
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (!strcmp(node->attributes[earlier].name, name))
                ig_raise(arena, INGOT_INVALID_MODEL, "attribute '%s' is given twice", name);
        }
    }
}

ig_call ig_call_prepare(ig_graph *g, const ig_node *node, const ig_operator *op,
                        ig_lowering_context *context)
{
    int64_t inputs = ig_max((int64_t)node->inputs.count, op->inputs[1]);
    int64_t outputs = ig_max((int64_t)node->outputs.count, op->outputs);
    const ig_tensor **tensors = IG_NEW(g->arena, const ig_tensor *, inputs + outputs);
    return (ig_call){.g = g,
                     .node = node,
                     .op = op,
                     .context = context,
                     .inputs = tensors,
                     .outputs = tensors + inputs};
}

void ig_call_run(ig_call *call)
{
    for (size_t i = 0; i < call->node->inputs.count; i++) {
        const ig_tensor *input = call->inputs[i];
        if (input && ig_as_sequence(input) && !(call->op->takes & IG_TAKES_SEQUENCES))
            ig_invalid(call->g, "input %zu is a sequence, but must be a tensor", i);
        if (input && input->value && input->value->count > IG_MAX_ELEMENTS &&
            !(call->op->takes & IG_TAKES_SCORES))
            ig_expect_within_limits(call->g, (size_t)input->rank, input->sizes);
    }
    if (call->op->takes & IG_TAKES_FLOATS)
        ig_expect_float(call->g, call->inputs[0], "the input");
    call->outputs[0] = call->op->lower(call);
    for (size_t i = 0; i < call->node->outputs.count; i++) {
        if (!ig_wants_output(call, i))
            continue;
        assert(call->outputs[i]);
        (call->op->takes & IG_TAKES_SCORES ? ig_expect_scores_within_limits
                                           : ig_expect_within_limits)(
            call->g, (size_t)call->outputs[i]->rank, call->outputs[i]->sizes);
    }
}

bool ig_wants_output(const ig_call *call, size_t index)
{
    return index < call->node->outputs.count && call->node->outputs.items[index] != IG_NO_VALUE;
}

const ig_tensor *ig_weights_tensor(ig_graph *g, const ig_weights *weights)
{
    if (weights->packed_bits) {
        int64_t bytes = (int64_t)ig_weights_bytes(weights);
        ig_value *packed = ig_value_weights(g, INGOT_UINT8, bytes, weights->data, weights->source);
        return ig_unpack_bits(g, ig_wrap(g, packed, 1, &bytes, NULL), weights->packed_bits,
                              weights->type, weights->rank, weights->shape);
    }
    ingot_type held = weights->is_rounded_to_half ? INGOT_FLOAT16 : weights->type;
    ig_value *value = ig_value_weights(g, held, weights->count, weights->data, weights->source);
    if (weights->is_rounded_to_half)
        value = ig_value_map(g, IG_OP_CAST, weights->type, value, NULL, NULL);
    return ig_wrap(g, value, weights->rank, weights->shape, NULL);
}

/* ---- Attributes ---- */

const ig_attribute *ig_find_attribute(const ig_call *call, const char *name, ig_attribute_kind kind)
{
    static const char *const kinds[] = {[IG_ATTRIBUTE_OPAQUE] = "of another kind",
                                        [IG_ATTRIBUTE_INT] = "an integer",
                                        [IG_ATTRIBUTE_INTS] = "a list of integers",
                                        [IG_ATTRIBUTE_FLOAT] = "a float",
                                        [IG_ATTRIBUTE_FLOATS] = "a list of floats",
                                        [IG_ATTRIBUTE_STRING] = "a string",
                                        [IG_ATTRIBUTE_STRINGS] = "a list of strings",
                                        [IG_ATTRIBUTE_TENSOR] = "a tensor",
                                        [IG_ATTRIBUTE_GRAPH] = "a graph"};
    for (size_t i = 0; i < call->node->attribute_count; i++) {
        const ig_attribute *attribute = &call->node->attributes[i];
        if (strcmp(attribute->name, name) != 0)
            continue;
        if (attribute->kind != kind)
            ig_invalid(call->g, "attribute '%s' is %s, but must be %s", name,
                       kinds[attribute->kind], kinds[kind]);
        return attribute;
    }
    return NULL;
}

const ig_attribute *ig_need_attribute(const ig_call *call, const char *name, ig_attribute_kind kind)
{
    const ig_attribute *attribute = ig_find_attribute(call, name, kind);
    if (!attribute)
        ig_invalid(call->g, "attribute '%s' is required", name);
    return attribute;
}

int64_t ig_int_attribute(const ig_call *call, const char *name, int64_t fallback)
{
    const ig_attribute *attribute = ig_find_attribute(call, name, IG_ATTRIBUTE_INT);
    return attribute ? attribute->ints[0] : fallback;
}

int64_t ig_size_attribute(const ig_call *call, const char *name, int64_t fallback)
{
    int64_t size = fallback ? ig_int_attribute(call, name, fallback)
                            : ig_need_attribute(call, name, IG_ATTRIBUTE_INT)->ints[0];
    if (size < 1 || size > IG_MAX_ELEMENTS)
        ig_invalid(call->g, "attribute '%s' is %" PRId64 ", but must be from 1 to %" PRId64, name,
                   size, IG_MAX_ELEMENTS);
    return size;
}

bool ig_flag_attribute(const ig_call *call, const char *name, bool fallback)
{
    int64_t flag = ig_int_attribute(call, name, fallback);
    if (flag != 0 && flag != 1)
        ig_invalid(call->g, "attribute '%s' is %" PRId64 ", but must be 0 or 1", name, flag);
    return flag;
}

int ig_axis_attribute(const ig_call *call, int64_t fallback, int rank)
{
    return ig_axis(call->g, ig_int_attribute(call, "axis", fallback), rank);
}

double ig_float_attribute(const ig_call *call, const char *name, double fallback)
{
    const ig_attribute *attribute = ig_find_attribute(call, name, IG_ATTRIBUTE_FLOAT);
    return attribute ? attribute->floats[0] : fallback;
}

ig_ints ig_ints_attribute(const ig_call *call, const char *name)
{
    const ig_attribute *attribute = ig_find_attribute(call, name, IG_ATTRIBUTE_INTS);
    return attribute ? (ig_ints){attribute->ints, attribute->count} : (ig_ints){0};
}

int ig_choice_attribute(const ig_call *call, const char *name, const char *choices, int fallback)
{
    const ig_attribute *attribute = ig_find_attribute(call, name, IG_ATTRIBUTE_STRING);
    int position = attribute ? ig_find_word(choices, attribute->strings[0]) : fallback;
    if (attribute && position < 0)
        ig_invalid(call->g, "attribute '%s' is '%s', but must be one of: %s", name,
                   attribute->strings[0], choices);
    return position;
}

/* ---- Inputs that are read on the host ---- */

const void *ig_read_elements(const ig_call *call, const ig_tensor *t, ingot_type type,
                             const char *what)
{
    const ig_size *sizes = ig_read_sizes(call, t, type, what);
    int64_t count = ig_count(t);
    void *elements = ig_alloc(call->g->arena, (size_t)count, ingot_type_size(type));
    for (int64_t i = 0; i < count; i++)
        ig_scalar_store(type, elements, i, (ig_scalar){.integer = ig_size_pin(sizes[i])});
    return elements;
}

ig_ints ig_input_ints(const ig_call *call, size_t index, const char *what)
{
    const ig_tensor *t = call->inputs[index];
    if (!t)
        return (ig_ints){0};
    ig_expect_integer(call->g, t, what);
    return (ig_ints){ig_read_elements(call, t, INGOT_INT64, what), (size_t)ig_count(t)};
}

ig_floats ig_input_floats(const ig_call *call, size_t index, const char *what)
{
    const ig_tensor *t = call->inputs[index];
    if (!t)
        return (ig_floats){0};
    return (ig_floats){ig_read_elements(call, t, INGOT_FLOAT64, what), (size_t)ig_count(t)};
}

ig_ints ig_attribute_or_input(const ig_call *call, const char *name, size_t index)
{
    if (index < call->node->inputs.count)
        return ig_input_ints(call, index, name);
    return ig_ints_attribute(call, name);
}

ig_scalar ig_read_scalar(const ig_call *call, const ig_tensor *t, const char *what)
{
    if (ig_as_sequence(t))
        ig_invalid(call->g, "%s is a sequence, but must be a single value", what);
    return ig_scalar_load(t->type,
                          ig_read_elements(call, ig_as_scalar(call->g, t, what), t->type, what), 0);
}

int64_t ig_input_int(const ig_call *call, size_t index, const char *what, int64_t fallback)
{
    if (!call->inputs[index])
        return fallback;
    ig_expect_integer(call->g, call->inputs[index], what);
    return ig_read_scalar(call, call->inputs[index], what).integer;
}
