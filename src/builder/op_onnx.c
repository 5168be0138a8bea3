/* The general call: any ONNX operator, by name. */
#include "builder/draft.h"

static const char *const *copy_strings(ig_draft *d, const char *const *strings, size_t count,
                                       const char *what)
{
    const char **copies = IG_NEW(d->arena, const char *, count);
    for (size_t i = 0; i < count; i++) {
        if (!strings[i])
            ig_refuse(d, "string %zu of %s is null", i, what);
        copies[i] = ig_format(d->arena, "%s", strings[i]);
    }
    return copies;
}

static ig_attribute copy_attribute(ig_draft *d, const ingot_attribute *given)
{
    static const ig_attribute_kind kinds[] = {[INGOT_ATTRIBUTE_INTS] = IG_ATTRIBUTE_INTS,
                                              [INGOT_ATTRIBUTE_FLOATS] = IG_ATTRIBUTE_FLOATS,
                                              [INGOT_ATTRIBUTE_STRINGS] = IG_ATTRIBUTE_STRINGS,
                                              [INGOT_ATTRIBUTE_INT] = IG_ATTRIBUTE_INT,
                                              [INGOT_ATTRIBUTE_FLOAT] = IG_ATTRIBUTE_FLOAT,
                                              [INGOT_ATTRIBUTE_STRING] = IG_ATTRIBUTE_STRING,
                                              [INGOT_ATTRIBUTE_TENSOR] = IG_ATTRIBUTE_TENSOR};
    if (!given->name)
        ig_refuse(d, "an attribute's name is null");
    const char *what = ig_format(d->arena, "attribute '%s'", given->name), *text = given->data;
    int kind = ig_draft_choice(d, ig_format(d->arena, "the kind of %s", what), given->kind,
                               INGOT_ATTRIBUTE_INTS, INGOT_ATTRIBUTE_TENSOR);
    ig_attribute copy = {.name = ig_format(d->arena, "%s", given->name),
                         .kind = kinds[kind],
                         .count = kind <= INGOT_ATTRIBUTE_STRINGS ? given->count : 1};
    if (copy.count > 0 && !given->data)
        ig_refuse(d, "the data of %s is null", what);
    if (kind == INGOT_ATTRIBUTE_INT || kind == INGOT_ATTRIBUTE_INTS)
        copy.ints = IG_COPY(d->arena, int64_t, given->data, copy.count);
    else if (kind == INGOT_ATTRIBUTE_FLOAT || kind == INGOT_ATTRIBUTE_FLOATS)
        copy.floats = IG_COPY(d->arena, double, given->data, copy.count);
    else if (kind == INGOT_ATTRIBUTE_TENSOR)
        copy.tensor = ig_copy_tensor(d->arena, given->data, what);
    else
        copy.strings =
            copy_strings(d, kind == INGOT_ATTRIBUTE_STRING ? &text : given->data, copy.count, what);
    return copy;
}

static void check_list(ig_draft *d, const void *items, size_t count, const char *what)
{
    if (count > IG_MAX_NODES)
        ig_raise(d->arena, INGOT_LIMIT_EXCEEDED, "%zu %s are past the limit of %d", count, what,
                 IG_MAX_NODES);
    if (count > 0 && !items)
        ig_refuse(d, "the list of %zu %s is null", count, what);
}

static void write_onnx(ig_draft *d)
{
    ingot_onnx_options options;
    ig_draft_options(d, &options, sizeof options);
    const ingot_value *operands = d->request.list;
    size_t count = (size_t)d->request.integers[0];
    check_list(d, operands, count, "operands");
    check_list(d, options.attributes, options.attribute_count, "attributes");
    ig_draft_choice(d, "result_count", (int64_t)options.result_count, 0, IG_MAX_NODES);

    ig_id *inputs = IG_NEW(d->arena, ig_id, count);
    for (size_t i = 0; i < count; i++)
        inputs[i] = ig_draft_value(d, operands[i], ig_format(d->arena, "operand %zu", i));
    for (size_t i = 0; i < options.attribute_count; i++)
        IG_PUSH(d->arena, d->attributes, copy_attribute(d, &options.attributes[i]));
    ig_op_type type = {.domain = "",
                       .name = ig_format(d->arena, "%s", d->request.name),
                       .version = options.opset ? options.opset : IG_DRAFT_OPSET};
    ig_draft_node(d, type, (ig_ids){inputs, count},
                  options.result_count ? options.result_count : 1);
}

ingot_op ingot_op_onnx(const char *name, const ingot_value *operands, size_t count,
                       const ingot_onnx_options *options)
{
    return ig_seal((ig_op_request){.write = write_onnx,
                                   .name = name,
                                   .options = options,
                                   .list = operands,
                                   .integers = {(int64_t)count}});
}
