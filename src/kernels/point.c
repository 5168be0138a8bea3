/* Emits the code for a group's expressions at a point: loads, index checks, maps and stores. */
#include "kernels/point.h"

#include <assert.h>

#include "graph/quantizing.h"
#include "kernels/float_math.h"
#include "kernels/transcendental.h"
#include "kir/bytes.h"

ig_point *ig_point_create(ig_gen *gen, int vector_var, int width, int inner_var)
{
    ig_point *p = IG_NEW(gen->arena, ig_point, 1);
    *p = (ig_point){.gen = gen,
                    .vector_var = vector_var,
                    .width = width,
                    .vector_var_end = gen->group->extents[vector_var],
                    .active = kir_bool(gen->b, true),
                    .inner_var = inner_var,
                    .values = IG_NEW(gen->arena, const ig_reg *, gen->group->expr_count)};
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        p->vars[var] = kir_word(gen->b, 0);
    return p;
}

ig_point *ig_point_within(ig_point *outer, int vector_var, int width, kir_val inner, kir_val active)
{
    ig_point *p = ig_point_create(outer->gen, vector_var, width, outer->inner_var);
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        p->vars[var] = var == outer->inner_var ? inner : outer->vars[var];
    p->active = kir_and(p->gen->b, outer->active, active);
    p->outer = outer;
    return p;
}

kir_val ig_point_clamp(ig_point *p, int var, kir_val value, int64_t tile)
{
    ig_gen *gen = p->gen;
    p->vars[var] = value;
    if (ig_gen_is_ragged(gen, var, tile)) {
        int64_t step = var == p->vector_var ? p->width : 1;
        int64_t last = (gen->group->extents[var] - 1) / step * step;
        p->vars[var] = kir_op2(gen->b, KIR_UMIN, value, ig_gen_number(gen, gen, var, last));
    }
    return ig_gen_in_range(gen, var, value, tile);
}

kir_val ig_point_element_exists(const ig_point *p, int element)
{
    kir_builder *b = p->gen->b;
    if (p->aligned || element < ig_gen_multiple(p->gen, p->vector_var, p->vector_var_end, p->width))
        return p->active;
    kir_val extent = ig_gen_number(p->gen, p->gen->group, p->vector_var, p->vector_var_end);
    kir_val own = kir_opk(b, KIR_ADD, p->vars[p->vector_var], (uint32_t)element);
    return kir_and(b, p->active, kir_op2(b, KIR_ULT, own, extent));
}

/* ---- Evaluation ---- */

/* The run of elements that one access serves, among the first `width` of a point. */
static ig_element_run run_at(const ig_point *p, const ig_expr *load, int width)
{
    if (!p->aligned)
        return ig_longest_run(p->gen, load, p->vector_var,
                              ig_gen_multiple(p->gen, p->vector_var, p->vector_var_end, width));
    bool is_aligned = load->guard_count == 0 && ig_key_equal(load->index->key, p->aligned->key);
    return (ig_element_run){.count =
                                is_aligned ? (int)ig_min(width, ig_widest_run(p->gen, load)) : 1};
}

static kir_val index_at(ig_point *p, const void *site, const ig_index *index, int element)
{
    kir_val vars[IG_MAX_VARS];
    for (int var = 0; var < IG_MAX_VARS && index->vars >> var; var++) {
        if (var < IG_VAR_GATHERED)
            vars[var] = kir_opk(p->gen->b, KIR_ADD, p->vars[var],
                                var == p->vector_var ? (uint32_t)element : 0);
        else if (index->vars & IG_BIT(var))
            vars[var] = ig_point_eval(p, p->gen->group->checks[var])[element].low;
    }
    return ig_gen_index(p->gen, site, index, vars, p->inner_var);
}

static kir_val guards_hold(ig_point *p, const ig_expr *e, int element)
{
    kir_builder *b = p->gen->b;
    kir_val all = kir_bool(b, true);
    for (int i = 0; i < e->guard_count; i++) {
        kir_val index = index_at(p, e->guards[i].index, e->guards[i].index, element);
        kir_val limit =
            ig_gen_number(p->gen, e->guards[i].index, IG_PART_GUARD_LIMIT, e->guards[i].limit);
        all = kir_and(b, all, kir_op2(b, KIR_ULT, index, limit));
    }
    return all;
}

static kir_val is_wanted(ig_point *p, const ig_expr *e, int element)
{
    kir_val inside = guards_hold(p, e, element);
    return kir_and(p->gen->b, ig_point_element_exists(p, element), inside);
}

static void eval_load(ig_point *p, const ig_expr *e, int width, ig_reg *elements)
{
    if (width == IG_QUANTIZED_VECTOR_WIDTH && ig_reads_nibbles(p->gen, e, p->vector_var, width)) {
        ig_gen_load(p->gen, e->tensor, index_at(p, e, e->index, 0), width / IG_MAX_VECTOR_WIDTH,
                    p->active, elements);
        for (int element = width; element-- > 0;)
            elements[element] = elements[element / IG_MAX_VECTOR_WIDTH];
        return;
    }
    ig_element_run r = run_at(p, e, width);
    for (int element = 0; element < width; element += r.count) {
        kir_val index = index_at(p, e, e->index, element);
        ig_gen_load(p->gen, e->tensor, index, r.repeats ? 1 : r.count, is_wanted(p, e, element),
                    elements + element);
        for (int i = 1; r.repeats && i < r.count; i++)
            elements[element + i] = elements[element];
    }
}

static ig_reg eval_check(ig_point *p, int expr, int element)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    const ig_expr *e = &gen->group->exprs[expr];
    ig_reg x = ig_point_eval(p, e->args[0])[element];
    if (ig_group_size_of_var(gen->group, e->var))
        return x;
    kir_val extent = e->arg_count > 1 ? ig_point_eval(p, e->args[1])[element].low
                                      : ig_gen_number(gen, e, 0, e->extent);
    kir_val index = x.low, sign = kir_word(b, 0);
    if (e->wraps) {
        sign = kir_opk(b, KIR_SSHR, x.low, 31);
        index = kir_add(b, x.low, kir_and(b, sign, extent));
    }
    kir_val is_valid = kir_op2(b, KIR_ULT, index, extent);
    if (x.high.id)
        is_valid = kir_and(b, is_valid, kir_op2(b, KIR_EQ, x.high, sign));
    if (!e->is_trusted) {
        kir_val matters = is_wanted(p, e, element);
        KIR_IF (b, kir_and(b, matters, kir_op1(b, KIR_NOT, is_valid)))
            kir_atomic(b, KIR_UMAX, gen->layout->fault_binding, kir_word(b, 0),
                       ig_gen_param(gen, IG_PARAM_FAULT, (uint32_t)expr));
    }
    return (ig_reg){.low = kir_select(b, is_valid, index, kir_word(b, 0))};
}

/* In a parametric kernel, a whole-number literal becomes a parameter, because it may come from a
 * shape, as a mean's divisor does. Those below 2 and those of uint32 hardly ever do, and they stay
 * literals because they simplify the most code. */
static ig_reg eval_literal(ig_gen *gen, const ig_expr *e)
{
    kir_builder *b = gen->b;
    ig_reg x = ig_gen_literal(b, e->type, e->literal);
    bool is_float = e->type == INGOT_FLOAT32;
    double number = is_float ? e->literal.real : (double)e->literal.integer;
    uint32_t bits;
    if (!gen->is_parametric || e->type == INGOT_UINT32 || !(number >= 2 && number <= INT32_MAX) ||
        number != (int32_t)number || !kir_is_constant(b, x.low, &bits))
        return x;
    kir_val word = ig_gen_number(gen, e, 0, bits);
    x.low = is_float ? kir_op1(b, KIR_BITS_TO_FLOAT, word) : word;
    return x;
}

static bool only_quantizes(const ig_group *group)
{
    ig_quantizing q;
    bool does = true;
    for (int i = 0; i < group->store_count; i++)
        does &= ig_match_quantizing(group, &group->exprs[group->stores[i].expr], &q);
    return does;
}

/* A faster approximation of a map, where a larger error hides its own: the rounding to float16 or
 * bytes, or that of the exponential which a softmax divides. Otherwise no value. */
static kir_val eval_roughly(ig_point *p, const ig_expr *e, int element, kir_val x, kir_val y)
{
    const ig_gen *gen = p->gen;
    for (int i = 0; i < 2 && e->op == IG_OP_ADD; i++) {
        const ig_expr *curve = &gen->group->exprs[e->args[i]],
                      *one = &gen->group->exprs[e->args[!i]];
        if (curve->kind == IG_EXPR_MAP && (curve->op == IG_OP_ERF || curve->op == IG_OP_TANH) &&
            one->kind == IG_EXPR_LITERAL && one->literal.real == 1 &&
            (gen->stores_halves || only_quantizes(gen->group)))
            return ig_gen_rough_one_plus(gen->b, curve->op,
                                         ig_point_eval(p, curve->args[0])[element].low);
    }
    const ig_expr *first = &gen->group->exprs[e->args[0]];
    if (e->op == IG_OP_DIV && first->kind == IG_EXPR_MAP && first->op == IG_OP_EXP)
        return ig_gen_rough_quotient(gen->b, x, y);
    if (e->op == IG_OP_EXP && gen->stores_halves)
        return ig_gen_rough_exp(gen->b, x);
    if (e->op == IG_OP_SIGMOID && gen->stores_halves)
        return ig_gen_rough_sigmoid(gen->b, x);
    return (kir_val){0};
}

/* Clamping first needs no conversion instruction, and keeps a driver from fusing the rounding with
 * a multiplication before it. */
static kir_val quantize(ig_point *p, const ig_quantizing *q, ingot_type type, int element)
{
    kir_builder *b = p->gen->b;
    const uint32_t shift = type == INGOT_INT8 ? -INT8_MIN : 0;
    kir_val x = ig_point_eval(p, q->scaled)[element].low, zero = kir_word(b, (uint32_t)q->zero);
    kir_val low = kir_float(b, (float)(q->low - q->zero)),
            high = kir_float(b, (float)(q->high - q->zero));
    if (q->varying_zero >= 0) {
        zero = ig_point_eval(p, q->varying_zero)[element].low;
        kir_val real = kir_op1(b, KIR_SINT_TO_FLOAT, zero);
        low = kir_op2(b, KIR_FSUB, low, real);
        high = kir_op2(b, KIR_FSUB, high, real);
    }
    kir_val y = kir_op2(b, KIR_FMIN, kir_op2(b, KIR_FMAX, x, low), high);
    y = kir_op1(b, KIR_FLOAT_TO_BITS, kir_opf(b, KIR_FADD, y, IG_ROUNDING_FLOAT));
    y = kir_add(b, y, kir_opk(b, KIR_ADD, zero, shift - ig_float_bits(IG_ROUNDING_FLOAT)));
    if (q->may_be_nan)
        y = kir_select(b, kir_op1(b, KIR_IS_NAN, x), kir_word(b, shift), y);
    return kir_opk(b, KIR_SUB, kir_assume_at_most(b, y, UINT8_MAX), shift);
}

/* Quantising after a ReLU is no more than rounding with saturation. False for any other map. */
static bool round_vector(ig_point *p, const ig_expr *e, int width, ig_reg *elements)
{
    ig_quantizing q;
    if (!(p->gen->limits->features & IG_FEATURE_BYTE_WARPGROUPS) || width % 4 != 0 ||
        !ig_match_quantizing(p->gen->group, e, &q) || q.varying_zero >= 0 || q.zero != 0 ||
        q.low != 0 || q.high != UINT8_MAX)
        return false;
    const ig_reg *x = ig_point_eval(p, q.scaled);
    for (int i = 0; i < width; i += 4) {
        kir_val word = kir_round_bytes(
            p->gen->b, (kir_val[]){x[i].low, x[i + 1].low, x[i + 2].low, x[i + 3].low});
        for (int byte = 0; byte < 4; byte++)
            elements[i + byte] =
                (ig_reg){.low = kir_byte_of(p->gen->b, word, (uint32_t)byte, false)};
    }
    return true;
}

static ig_reg eval_map(ig_point *p, const ig_expr *e, int element)
{
    ig_quantizing q;
    if (ig_match_quantizing(p->gen->group, e, &q))
        return (ig_reg){.low = quantize(p, &q, e->target, element)};
    ig_reg args[3] = {0};
    for (int i = 0; i < e->arg_count; i++)
        args[i] = ig_point_eval(p, e->args[i])[element];
    ingot_type type = p->gen->group->exprs[e->args[e->arg_count - 1]].type;
    if (e->op == IG_OP_CAST)
        return ig_gen_cast(p->gen->b, type, e->target, args[0]);
    kir_val rough = eval_roughly(p, e, element, args[0].low, args[1].low);
    return rough.id ? (ig_reg){.low = rough} : ig_gen_op(p->gen->b, e->op, type, args);
}

static ig_reg eval_element(ig_point *p, int expr, int element)
{
    const ig_expr *e = &p->gen->group->exprs[expr];
    switch (e->kind) {
    case IG_EXPR_LITERAL:
        return eval_literal(p->gen, e);
    case IG_EXPR_INDEX:
        return (ig_reg){.low = index_at(p, e, e->index, element)};
    case IG_EXPR_INSIDE:
        return (ig_reg){.low = guards_hold(p, e, element)};
    case IG_EXPR_CHECK:
        return eval_check(p, expr, element);
    default:
        assert(e->kind == IG_EXPR_MAP);
        return eval_map(p, e, element);
    }
}

/* Caches an expression's values. They are repeated to the full vector width, so that a point of
 * width 1 can serve a wider one. */
static const ig_reg *remember(ig_point *p, int expr, const ig_reg *elements, int width)
{
    int count = (int)ig_max(IG_MAX_VECTOR_WIDTH, p->gen->widest_point);
    ig_reg *kept = IG_NEW(p->gen->arena, ig_reg, count);
    for (int element = 0; element < count; element++)
        kept[element] = elements[element % width];
    return p->values[expr] = kept;
}

static bool is_same_in_all_elements(const ig_point *p, int expr)
{
    const ig_expr *e = &p->gen->group->exprs[expr];
    if (!(e->vars & IG_BIT(p->vector_var)))
        return true;
    if (p->aligned || (e->kind != IG_EXPR_INSIDE && e->kind != IG_EXPR_CHECK))
        return false;
    return ig_is_uniform_in_vector(p->gen, expr, p->vector_var, p->width);
}

const ig_reg *ig_point_eval(ig_point *p, int expr)
{
    const ig_expr *e = &p->gen->group->exprs[expr];
    if (p->values[expr])
        return p->values[expr];
    if (p->outer && !(e->vars & IG_BIT(p->inner_var)))
        return ig_point_eval(p->outer, expr);
    if (p->row_independent && !(e->vars & IG_BIT(IG_VAR_M)))
        return ig_point_eval(p->row_independent, expr);
    ig_reg elements[IG_QUANTIZED_VECTOR_WIDTH];
    int width = is_same_in_all_elements(p, expr) ? 1 : p->width;
    if (e->kind == IG_EXPR_LOAD) {
        eval_load(p, e, width, elements);
    } else if (e->kind != IG_EXPR_MAP || !round_vector(p, e, width, elements)) {
        for (int element = 0; element < width; element++)
            elements[element] = eval_element(p, expr, element);
    }
    return remember(p, expr, elements, width);
}

void ig_point_set(ig_point *p, int expr, const ig_reg *elements)
{
    remember(p, expr, elements, p->width);
}

void ig_point_set_floats(ig_point *p, ig_expr_kind kind, const kir_val *elements)
{
    ig_reg regs[IG_MAX_VECTOR_WIDTH] = {0};
    for (int i = 0; i < p->gen->group->expr_count; i++) {
        const ig_expr *e = &p->gen->group->exprs[i];
        if (e->kind != kind)
            continue;
        for (int element = 0; element < p->width; element++)
            regs[element].low = e->type == INGOT_INT32
                                    ? ig_gen_to_word(p->gen->b, elements[element])
                                    : elements[element];
        ig_point_set(p, i, regs);
    }
}

void ig_point_preload(ig_point *p, int root)
{
    const bool *needed = ig_needed_exprs(p->gen, root);
    for (int i = 0; i <= root; i++) {
        const ig_expr *e = &p->gen->group->exprs[i];
        if (needed[i] && e->kind == IG_EXPR_LOAD && e->vars >> IG_VAR_GATHERED == 0)
            ig_point_eval(p, i);
    }
}

void ig_point_hoist(ig_point *p, int root)
{
    const bool *needed = ig_needed_exprs(p->gen, root);
    for (int i = 0; i <= root; i++) {
        if (needed[i] && !(p->gen->group->exprs[i].vars & IG_BIT(p->inner_var)))
            ig_point_eval(p, i);
    }
}

void ig_point_copy_async(ig_point *p, int load, kir_shared array, kir_val slot)
{
    const ig_expr *e = &p->gen->group->exprs[load];
    kir_val index = index_at(p, e, e->index, 0);
    ig_gen_copy_async(p->gen, e->tensor, index, is_wanted(p, e, 0), array, slot);
}

void ig_point_store(ig_point *p, const ig_store *store, kir_val wanted)
{
    const ig_reg *elements = ig_point_eval(p, store->expr);
    ig_expr load = ig_store_as_load(store);
    int count = run_at(p, &load, p->width).count;
    for (int element = 0; element < p->width; element += count) {
        kir_val exists = kir_and(p->gen->b, wanted, ig_point_element_exists(p, element));
        ig_gen_store(p->gen, store->tensor, index_at(p, store, store->index, element), count,
                     exists, elements + element);
    }
}

void ig_point_finish(ig_point *p, const kir_val *results, kir_val is_real)
{
    ig_point_set_floats(p, IG_EXPR_RESULT, results);
    KIR_IF (p->gen->b, is_real) {
        for (int i = 0; i < p->gen->group->store_count; i++)
            ig_point_store(p, &p->gen->group->stores[i], p->active);
    }
}
