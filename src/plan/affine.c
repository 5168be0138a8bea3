#include "plan/affine.h"

#include <math.h>

#include "plan/masks.h"

enum {
    MAX_DEPTH = 16,        /* of views and maps between a value and its integers */
    MAX_SCANNED = 1 << 18, /* zero points that are read, to find their range */
    BYTE_SHIFT = 128
};

/* ---- Parameters ---- */

static bool evaluate(ig_graph *g, const ig_value *v, int64_t i, int depth, ig_scalar *x)
{
    if (ig_value_is_known(v)) {
        *x = ig_value_element(g, v, i);
        return true;
    }
    if (depth == 0 || (v->kind != IG_MAP && !ig_value_is_reindex(v)))
        return false;
    if (v->kind == IG_VIEW)
        return evaluate(g, v->args[0], ig_index_eval(v->view.index, &i), depth - 1, x);
    ig_scalar args[3] = {0};
    for (int a = 0; a < v->arg_count; a++) {
        if (!evaluate(g, v->args[a], i, depth - 1, &args[a]))
            return false;
    }
    ingot_type type = v->args[v->arg_count - 1]->type;
    *x = v->op == IG_OP_CAST ? ig_scalar_cast(type, v->type, args[0])
                             : ig_scalar_apply(v->op, type, args);
    return true;
}

bool ig_constant_element(ig_graph *g, const ig_value *v, int64_t i, ig_scalar *x)
{
    return evaluate(g, v, i, MAX_DEPTH, x);
}

static ig_parameter repeated(ig_graph *g, ingot_type type, ig_scalar x)
{
    return (ig_parameter){ig_value_literal(g, type, 1, x), ig_index_const(g->indices, 0)};
}

ig_parameter ig_number_parameter(ig_graph *g, ingot_type type, double x)
{
    return repeated(g, type, ig_scalar_cast(INGOT_FLOAT64, type, (ig_scalar){.real = x}));
}

bool ig_is_number_parameter(ig_parameter p, double *x)
{
    if (p.v->kind == IG_LITERAL)
        *x = ig_scalar_cast(p.v->type, INGOT_FLOAT64, p.v->literal).real;
    return p.v->kind == IG_LITERAL;
}

static bool is_number(ig_parameter p, double wanted)
{
    double x;
    return ig_is_number_parameter(p, &x) && x == wanted;
}

ig_parameter ig_parameter_of(ig_graph *g, ig_value *v)
{
    ig_parameter p = ig_through_views(g, v, ig_index_var(g->indices, 0, v->count));
    return p.v->kind == IG_LITERAL ? repeated(g, p.v->type, p.v->literal) : p;
}

ig_interval ig_range_of_type(ingot_type type)
{
    if (!ig_type_is_integer(type) || ingot_type_size(type) > sizeof(int32_t))
        return (ig_interval){-INFINITY, INFINITY};
    return (ig_interval){(double)ig_scalar_identity(IG_OP_MAX, type).integer,
                         (double)ig_scalar_identity(IG_OP_MIN, type).integer};
}

static bool is_within(ig_interval inner, ig_interval outer)
{
    return inner.low >= outer.low && inner.high <= outer.high;
}

/* Of the elements that are not NaN. */
static ig_interval find_range(ig_graph *g, const ig_value *v, int depth)
{
    ig_interval r = {INFINITY, -INFINITY}, any = ig_range_of_type(v->type);
    int64_t count = v->kind == IG_LITERAL ? 1 : v->count, i = 0;
    for (ig_scalar x; i < count && count <= MAX_SCANNED && ig_constant_element(g, v, i, &x); i++) {
        double number = ig_scalar_cast(v->type, INGOT_FLOAT64, x).real;
        r = (ig_interval){fmin(r.low, number), fmax(r.high, number)};
    }
    if (i == count)
        return r;
    bool clamps = ig_is_map(v, IG_OP_MIN) || ig_is_map(v, IG_OP_MAX);
    if (depth == 0 || !(clamps || ig_value_is_reindex(v) || ig_is_map(v, IG_OP_CAST) ||
                        ig_is_map(v, IG_OP_ROUND)))
        return any;
    r = find_range(g, v->args[0], depth - 1);
    if (clamps) {
        ig_interval other = find_range(g, v->args[1], depth / 2);
        double (*pick)(double, double) = v->op == IG_OP_MIN ? fmin : fmax;
        r = (ig_interval){pick(r.low, other.low), pick(r.high, other.high)};
    }
    return is_within(r, any) ? (ig_interval){floor(r.low), ceil(r.high)} : any;
}

/* A map of parameters that vary is computed by each kernel that needs it. */
static ig_value *map_parameters(ig_graph *g, ig_op op, ingot_type type, ig_value *a, ig_value *b)
{
    ig_value *v = ig_value_map(g, op, type, a, b, NULL);
    v->flags |= IG_VALUE_FULL_PRECISION;
    return v->is_constant || v == a || v == b ? v : ig_unstored(v);
}

static ig_parameter cast_parameter(ig_graph *g, ig_parameter p, ingot_type type)
{
    return (ig_parameter){map_parameters(g, IG_OP_CAST, type, p.v, NULL), p.index};
}

ig_value *ig_spread_parameter(ig_graph *g, ig_parameter p, int64_t count)
{
    return ig_value_reindex(g, p.v, count, p.index);
}

ig_parameter ig_combine_parameters(ig_graph *g, ig_op op, ig_parameter p, ig_parameter q,
                                   int64_t count)
{
    if (op == IG_OP_ADD || op == IG_OP_SUB ? is_number(q, 0) : is_number(q, 1))
        return p;
    if (op == IG_OP_ADD && is_number(p, 0))
        return q;
    const ig_index *index = ig_index_var(g->indices, 0, count);
    if (p.v->count == 1 || q.v->count == 1 || (p.v->count == q.v->count && p.index == q.index)) {
        count = p.v->count == 1 ? q.v->count : p.v->count;
        index = p.v->count == 1 ? q.index : p.index;
        p.index = ig_index_var(g->indices, 0, p.v->count);
        q.index = ig_index_var(g->indices, 0, q.v->count);
    }
    ig_value *left = ig_spread_parameter(g, p, count);
    ig_value *v = map_parameters(g, op, left->type, left, ig_spread_parameter(g, q, count));
    return v->kind == IG_LITERAL ? repeated(g, v->type, v->literal) : (ig_parameter){v, index};
}

/* ---- Bytes of either type ---- */

static ingot_type other_type(ingot_type type)
{
    return type == INGOT_INT8 ? INGOT_UINT8 : INGOT_INT8;
}

ig_value *ig_flip_bytes(ig_graph *g, ig_value *bytes)
{
    ig_value *toggled = ig_apply_number(g, IG_OP_XOR, bytes, BYTE_SHIFT);
    ig_value *flipped = ig_value_cast(g, toggled, other_type(bytes->type));
    if (!bytes->is_constant) {
        ig_unstored(toggled);
        ig_unstored(flipped);
    }
    return flipped;
}

static bool is_flipped(const ig_value *v)
{
    if (!ig_is_map(v, IG_OP_CAST) || !ig_is_byte(v->type) || !ig_is_map(v->args[0], IG_OP_XOR))
        return false;
    const ig_value *mask = v->args[0]->args[1];
    return mask->type == other_type(v->type) && mask->kind == IG_LITERAL &&
           (uint8_t)mask->literal.integer == BYTE_SHIFT;
}

static bool is_copy(const ig_value *v)
{
    return ig_is_map(v, IG_OP_CAST) && v->args[0]->type == v->type;
}

static ig_value *beneath_all_views(ig_value *v)
{
    while (v->kind == IG_VIEW)
        v = v->args[IG_VIEW_SOURCE];
    return v;
}

ig_value *ig_take_steps(ig_affine found)
{
    ig_value *v = beneath_all_views(found.steps);
    if (is_flipped(v) && !v->is_constant)
        ig_mark_stored(v);
    return found.steps;
}

ig_value *ig_subtract_zero(ig_graph *g, ig_value *steps, ig_parameter zero)
{
    ig_value *wide = ig_value_cast(g, steps, INGOT_INT32);
    if (wide != steps)
        ig_unstored(wide);
    if (is_number(zero, 0))
        return wide;
    return ig_value_map(g, IG_OP_SUB, INGOT_INT32, wide, ig_spread_parameter(g, zero, wide->count),
                        NULL);
}

/* ---- The search ---- */

typedef struct search {
    ig_graph *g;
    ingot_type wanted;
} search;

static ig_affine find(const search *s, ig_value *v, int depth);

double ig_affine_reach(ig_affine a)
{
    ig_interval steps = ig_range_of_type(a.steps->type);
    return fmax(steps.high - a.zeros.low, a.zeros.high - steps.low);
}

/* Adds `p`, which lies in `range`, to the zero point, or takes it away. */
static ig_affine move_zero(ig_graph *g, ig_affine a, ig_op op, ig_parameter p, ig_interval range)
{
    if (range.low == range.high) /* a file may have one for each channel, even if all are 0 */
        p = ig_number_parameter(g, INGOT_INT32, range.low);
    a.zero =
        ig_combine_parameters(g, op, a.zero, cast_parameter(g, p, INGOT_INT32), a.steps->count);
    a.zeros.low += op == IG_OP_ADD ? range.low : -range.high;
    a.zeros.high += op == IG_OP_ADD ? range.high : -range.low;
    return a;
}

/* For steps of the other type, to stand for bytes of this one. */
static ig_affine shift_zero(ig_graph *g, ig_affine a, ingot_type type)
{
    return move_zero(g, a, type == INGOT_INT8 ? IG_OP_ADD : IG_OP_SUB, a.zero,
                     (ig_interval){BYTE_SHIFT, BYTE_SHIFT});
}

static ig_affine take_integers(const search *s, ig_value *v)
{
    ig_affine a = {.steps = v,
                   .zero = ig_number_parameter(s->g, INGOT_INT32, 0),
                   .scale = ig_number_parameter(s->g, INGOT_FLOAT32, 1)};
    if (!s->wanted || v->type == s->wanted)
        return a;
    a.steps = ig_flip_bytes(s->g, v);
    return shift_zero(s->g, a, v->type);
}

/* Whether an index means something even where a view's guards fail, and needs no gathered index. */
static bool is_unconditional(const ig_index *index)
{
    bool is = index->vars <= 1;
    for (int i = 0; i < index->count && is; i++) {
        const ig_atom *atom = index->terms[i].atom;
        is = atom->kind == IG_ATOM_VAR ||
             (atom->kind != IG_ATOM_WITHIN && is_unconditional(atom->of));
    }
    return is;
}

static bool pass_through_view(ig_graph *g, const ig_value *v, ig_parameter *p)
{
    p->index = ig_index_at(g->indices, p->index, v->view.index);
    return ig_value_is_reindex(v) ||
           (is_unconditional(p->index) && p->index->min >= 0 && p->index->max < p->v->count);
}

/* The steps that stand for a view's fill, or null. Zeros become the zero point. */
static ig_value *find_fill(ig_graph *g, const ig_value *fill, ig_affine a)
{
    if (fill->kind != IG_LITERAL)
        return NULL;
    double x = ig_scalar_cast(fill->type, INGOT_FLOAT64, fill->literal).real;
    ig_interval range = {a.zeros.low + x, a.zeros.high + x};
    if (!is_within(range, ig_range_of_type(a.steps->type)) || x != floor(x) ||
        (x != 0 && !is_number(a.scale, 1)))
        return NULL;
    a = move_zero(g, a, IG_OP_ADD, a.zero, (ig_interval){x, x});
    return ig_spread_parameter(g, cast_parameter(g, a.zero, a.steps->type), fill->count);
}

static ig_affine find_in_view(const search *s, ig_value *v, int depth)
{
    ig_graph *g = s->g;
    const int index_count = v->arg_count - IG_VIEW_INDICES;
    /* Float weights that are chosen by an index have a faster path of their own. */
    if (v->args[IG_VIEW_SOURCE]->is_constant && index_count > 0 && !v->view.trusted)
        return (ig_affine){0};
    ig_affine a = find(s, v->args[IG_VIEW_SOURCE], depth);
    if (!a.steps || !pass_through_view(g, v, &a.zero) || !pass_through_view(g, v, &a.scale))
        return (ig_affine){0};
    ig_value *fill = v->view.guard_count ? find_fill(g, v->args[IG_VIEW_OTHERWISE], a) : NULL;
    if (v->view.guard_count && !fill)
        return (ig_affine){0};
    g->padding = v->padding;
    a.steps =
        ig_value_view(g, a.steps, fill, v->count, v->view, v->args + IG_VIEW_INDICES, index_count);
    g->padding = NULL;
    a.steps->flags |= a.steps->kind == IG_VIEW ? v->flags & IG_VALUE_STORED : 0;
    return a;
}

static ig_affine find_in_cast(const search *s, ig_value *v, int depth)
{
    ingot_type from = v->args[0]->type;
    if (is_flipped(v) && s->wanted != INGOT_INT32) {
        ig_affine a = find(s, v->args[0]->args[0], depth);
        return a.steps ? shift_zero(s->g, a, v->type) : a;
    }
    /* Float16 and bfloat16 hold the difference of two bytes. */
    bool is_exact =
        v->type == INGOT_FLOAT32 || is_copy(v) || (v->type == INGOT_INT32 && ig_is_byte(from)) ||
        (ig_type_is_float(v->type) && ig_type_is_integer(from) && s->wanted != INGOT_INT32);
    ig_affine a = is_exact ? find(s, v->args[0], depth) : (ig_affine){0};
    if (a.steps && is_copy(v) && !v->is_constant) {
        /* Moving bytes is quicker than quantising floats that lie apart. */
        if (v->flags & IG_VALUE_RELAYOUT && ig_is_map(beneath_all_views(a.steps), IG_OP_CAST))
            ig_mark_stored(beneath_all_views(a.steps));
        a.steps = ig_stored_copy(s->g, a.steps);
        a.steps->flags |= v->flags & IG_VALUE_RELAYOUT;
    }
    return a;
}

static bool is_parameter(const ig_value *v)
{
    return v->is_constant || v->count == 1 || ig_beneath_views(v)->count < v->count;
}

static bool is_whole(ig_parameter p)
{
    double x;
    if (ig_is_number_parameter(p, &x))
        return x == floor(x);
    const ig_value *source = ig_is_map(p.v, IG_OP_CAST) ? p.v->args[0] : p.v;
    return ig_type_is_integer(source->type) || ig_is_map(source, IG_OP_ROUND);
}

/* Sums of int32 may wrap, as the model's own do. A float zero point must be small enough not to. */
static ig_affine find_in_sum(const search *s, ig_value *v, int depth)
{
    if (!is_parameter(v->args[1]))
        return (ig_affine){0};
    ig_parameter p = ig_parameter_of(s->g, v->args[1]);
    ig_affine a = is_whole(p) ? find(s, v->args[0], depth) : (ig_affine){0};
    if (!a.steps || !is_number(a.scale, 1))
        return (ig_affine){0};
    ig_interval range = find_range(s->g, p.v, MAX_DEPTH);
    if (v->type != INGOT_INT32 &&
        (s->wanted == INGOT_INT32 || !is_within(range, ig_range_of_type(INGOT_INT16))))
        return (ig_affine){0};
    return move_zero(s->g, a, v->op == IG_OP_SUB ? IG_OP_ADD : IG_OP_SUB, p, range);
}

static ig_affine find_in_product(const search *s, ig_value *v, int depth)
{
    for (int side = 0; side < (v->op == IG_OP_MUL ? 2 : 1); side++) {
        ig_value *factor = v->args[1 - side];
        ig_affine a = is_parameter(factor) ? find(s, v->args[side], depth) : (ig_affine){0};
        if (!a.steps)
            continue;
        ig_parameter p = cast_parameter(s->g, ig_parameter_of(s->g, factor), INGOT_FLOAT32);
        a.scale = ig_combine_parameters(s->g, v->op, a.scale, p, v->count);
        return a;
    }
    return (ig_affine){0};
}

static ig_affine find_beneath(const search *s, ig_value *v, int depth)
{
    if (v->kind == IG_VIEW)
        return find_in_view(s, v, depth);
    if (ig_is_map(v, IG_OP_CAST))
        return find_in_cast(s, v, depth);
    if ((ig_is_map(v, IG_OP_SUB) || ig_is_map(v, IG_OP_ADD)) && !ig_is_byte(v->type))
        return find_in_sum(s, v, depth);
    if ((ig_is_map(v, IG_OP_MUL) || ig_is_map(v, IG_OP_DIV)) && ig_type_is_float(v->type))
        return find_in_product(s, v, depth);
    return (ig_affine){0};
}

static ig_affine find(const search *s, ig_value *v, int depth)
{
    bool wants_sums = s->wanted == INGOT_INT32;
    bool are_steps = wants_sums ? v->type == INGOT_INT32 : ig_is_byte(v->type);
    bool may_pass =
        are_steps || v->type == INGOT_INT32 || ig_compute_type(v->type) == INGOT_FLOAT32;
    ig_affine a = may_pass && depth > 0 ? find_beneath(s, v, depth - 1) : (ig_affine){0};
    return a.steps || !are_steps ? a : take_integers(s, v);
}

ig_affine ig_find_affine(ig_graph *g, ig_value *v, ingot_type wanted)
{
    return find(&(search){g, wanted}, v, MAX_DEPTH);
}
