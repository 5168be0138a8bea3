/* Finds an ATen operator's row, converts a call's arguments as its signature says, and runs it. */
#include "ops/aten/table.h"

#include <math.h>
#include <string.h>

typedef struct aten_operator {
    ig_operator op; /* first, so that a call's operator casts to this */
    const ig_aten_row *row;
} aten_operator;

/* ---- Running a row ---- */

static bool is_converted(char letter)
{
    return strchr("TtPpL", letter);
}

/* Sets the arguments and the items, and lists those of them that take the result's type. */
static ig_tensor_list gather_arguments(ig_aten *a, const char *signature, bool *has_half_factor)
{
    ig_graph *g = a->g;
    size_t count = a->call->node->inputs.count, most = strlen(signature);
    uint64_t item_count = (uint64_t)ig_int_attribute(a->call, "items", 0);
    if (item_count > count || count - item_count > most)
        ig_invalid(g, "it has %zu arguments, but takes at most %zu", count, most);
    count -= (size_t)item_count;
    a->items = (ig_tensor_list){a->call->inputs + count, (size_t)item_count, (size_t)item_count};
    a->in = IG_NEW(g->arena, const ig_tensor *, IG_ATEN_MAX_ARGUMENTS);
    ig_tensor_list converted = {0};
    for (size_t i = 0; i < most; i++) {
        const ig_tensor *t = a->in[i] = i < count ? a->call->inputs[i] : NULL;
        if (!t && strchr("TPXK", signature[i]))
            ig_invalid(g, "argument %zu is required, but is omitted", i);
        for (size_t item = 0; signature[i] == 'L' && item < item_count; item++) {
            if (!a->items.items[item])
                ig_invalid(g, "item %zu of its list is omitted", item);
            IG_PUSH(g->arena, converted, a->items.items[item]);
        }
        if (t && is_converted(signature[i]))
            IG_PUSH(g->arena, converted, t);
        *has_half_factor |= t && signature[i] == 'P' && t->type == INGOT_FLOAT16;
    }
    a->call->inputs = a->in;
    return converted;
}

/* A number that is read from a tensor stays float32, which a GPU can compute with. */
static ingot_type type_of_numbers(ig_tensor_list operands)
{
    ingot_type type = INGOT_INT64;
    for (size_t i = 0; i < operands.count; i++) {
        if (ig_type_is_float(operands.items[i]->type) && type != INGOT_FLOAT32)
            type = ig_compute_type(operands.items[i]->type);
    }
    return type;
}

/* In fp16 mode float16 spreads from the inputs and the weights. What is made from integers or from
 * a huge number, as positions and masks are, stays float32 until it meets a matmul. */
static bool stays_half(ig_tensor_list operands)
{
    bool has_half = false;
    for (size_t i = 0; i < operands.count; i++) {
        const ig_value *v = operands.items[i]->value;
        double size = v->kind == IG_LITERAL
                          ? fabs(ig_scalar_cast(v->type, INGOT_FLOAT64, v->literal).real)
                          : 2 * IG_FLOAT16_MAX;
        if (v->type != INGOT_FLOAT16 && isfinite(size) && size > IG_FLOAT16_MAX)
            return false;
        has_half |= v->type == INGOT_FLOAT16;
    }
    return has_half;
}

/* A Python number keeps float32's precision beside narrower floats, as in PyTorch's kernels. */
static const ig_tensor *convert(ig_graph *g, const ig_tensor *t, ingot_type type)
{
    if (!t)
        return NULL;
    bool is_number = t->rank == 0 && t->value->kind == IG_LITERAL && t->type == INGOT_FLOAT64;
    return is_number ? ig_number(g, type, t->value->literal.real) : ig_aten_cast(g, t, type);
}

static void convert_arguments(ig_aten *a, const char *signature)
{
    for (size_t i = 0; signature[i]; i++) {
        if (is_converted(signature[i]))
            a->in[i] = convert(a->g, a->in[i], a->type);
        /* Other indices are those whose conversion the MPS exporter dropped. */
        if (signature[i] == 'K' && !ig_type_is_integer(a->in[i]->type))
            a->in[i] = ig_cast(a->g, a->in[i], INGOT_INT64);
        for (size_t item = 0; signature[i] == 'L' && item < a->items.count; item++)
            a->items.items[item] = convert(a->g, a->items.items[item], a->type);
    }
}

static ig_ints declared_types(const ig_call *call)
{
    ig_ints types = ig_ints_attribute(call, "types");
    ig_expect_count(call->g, "attribute 'types'", types.count, call->node->outputs.count);
    for (size_t i = 0; i < types.count; i++) {
        if (types.items[i] < 0 || types.items[i] > INGOT_UINT64)
            ig_invalid(call->g, "the type %" PRId64 " is unknown", types.items[i]);
    }
    return types;
}

const ig_tensor *ig_aten_as_declared(const ig_aten *a, const ig_tensor *y)
{
    ig_graph *g = a->g;
    int rank = (int)a->shape.count;
    bool is_equal = y->rank == rank;
    for (int axis = 0; is_equal && axis < rank; axis++)
        is_equal = ig_extent(y, axis) == a->shape.items[axis];
    if (is_equal)
        return y;
    /* A tensor of rank 0 is given an axis by ig_aten_axis, and by the MPS exporter. */
    if (ig_is_single(y) && ig_shape_count(g, rank, a->shape.items) == 1)
        return ig_reshape(g, y, rank, a->shape.items);
    bool is_mps = !strcmp(a->call->node->type->domain, "mps");
    ig_invalid(g, "its result has shape %s, but the file declares %s%s", ig_shape_text(g, y),
               ig_ints_text(g, a->shape),
               is_mps ? "; the MPS exporter has lost something, such as that a convolution is "
                        "transposed, so export the model without the MPS partitioner"
                      : "");
}

static const ig_tensor *run_row(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_aten_row *row = ((const aten_operator *)call->op)->row;
    ig_ints types = declared_types(call);
    ig_aten a = {.g = g, .call = call, .variant = row->variant, .type = (ingot_type)types.items[0]};
    a.out = IG_NEW(g->arena, const ig_tensor *, ig_max((int64_t)types.count, 3));
    const ig_attribute *shape = ig_find_attribute(call, "shape", IG_ATTRIBUTE_INTS);
    if (shape) {
        ig_expect_within_limits(g, shape->count, shape->ints);
        a.shape = (ig_ints){shape->count ? shape->ints : types.items, shape->count};
    }
    bool has_half_factor = false;
    ig_tensor_list operands = gather_arguments(&a, row->signature, &has_half_factor);
    bool is_half =
        ig_flag_attribute(call, "half", false) && (has_half_factor || stays_half(operands));
    if (!a.type)
        a.type = type_of_numbers(operands);
    else if (a.type == INGOT_FLOAT32 && is_half)
        a.type = INGOT_FLOAT16;
    convert_arguments(&a, row->signature);

    const ig_tensor *first = row->lower(&a);
    a.out[0] = shape ? ig_aten_as_declared(&a, first) : first;
    for (size_t i = 0; i < types.count; i++) {
        if (i > 0 && !ig_wants_output(call, i))
            continue;
        if (!a.out[i])
            ig_invalid(g, "it has %zu results, but gives %zu", types.count, i);
        ingot_type type = types.items[i] == types.items[0] ? a.type : (ingot_type)types.items[i];
        call->outputs[i] = types.items[i] ? ig_aten_cast(g, a.out[i], type) : a.out[i];
    }
    return call->outputs[0];
}

/* ---- Finding a row ---- */

const ig_aten_row *ig_aten_find(const char *name)
{
    static const ig_aten_row *const families[] = {
        ig_aten_shapes,    ig_aten_elementwise, ig_aten_matmuls, ig_aten_constants,
        ig_aten_indexing,  ig_aten_reductions,  ig_aten_images,  ig_aten_quantized,
        ig_aten_attention, ig_aten_random,      ig_aten_spectra};
    for (size_t i = 0; i < IG_COUNT(families); i++) {
        for (const ig_aten_row *row = families[i]; row->names; row++) {
            if (ig_find_word(row->names, name) >= 0)
                return row;
        }
    }
    return NULL;
}

const ig_operator *ig_aten_operator_from(ig_arena *arena, const ig_op_type *type,
                                         const ig_aten_row *row)
{
    if (!row)
        return NULL;
    aten_operator *made = IG_NEW(arena, aten_operator, 1);
    made->op = (ig_operator){.name = type->name,
                             .since = 1,
                             .lower = run_row,
                             .inputs = {0, IG_MANY},
                             .outputs = IG_MANY,
                             .attributes = "types shape items text order half",
                             .takes = IG_TAKES_OMITTED};
    for (const ig_aten_row *drawing = ig_aten_random; drawing->names; drawing++)
        made->op.takes |= row == drawing ? IG_TAKES_RANDOM_KEY : 0;
    for (const ig_aten_row *transform = ig_aten_spectra; transform->names; transform++)
        made->op.takes |= row == transform ? IG_TAKES_FULL_PRECISION : 0;
    made->row = row;
    return &made->op;
}

const ig_operator *ig_aten_operator(ig_arena *arena, const ig_op_type *type)
{
    bool is_aten = !strcmp(type->domain, "aten");
    const char *name = is_aten ? type->name : ig_format(arena, "%s::%s", type->domain, type->name);
    return ig_aten_operator_from(arena, type, ig_aten_find(name));
}
