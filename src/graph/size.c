/* Arithmetic on sizes, and the guards that decisions about them record. The parentheses around some
 * names keep size.h's macros from expanding. */
#include "base/checked.h"
#include "graph/formula.h"

enum {
    /* A formula is evaluated as a tree on every run, so one that grows past this is pinned. */
    MAX_COST = 1024,
    SMALLEST_DERIVED_BUCKET = 16
};

int64_t ig_size_now(ig_size size)
{
    return size.formula ? size.formula->now.integer : size.bound;
}

ig_arena *ig_size_arena(ig_size size)
{
    return size.formula->pool->arena;
}

ig_key ig_size_key(ig_size size)
{
    ig_key key = size.formula ? size.formula->key : (ig_key){0};
    return IG_KEY(key.low, key.high, (uint64_t)size.bound);
}

/* ---- Guards ---- */

/* A guard on a multiple of one formula, plus a constant, is put on that formula. */
static void require(const ig_formula *f, int64_t least, int64_t most)
{
    const int64_t far = (int64_t)IG_BIT(61), near = (int64_t)IG_BIT(30);
    least = ig_max(least, f->range[0]);
    most = ig_min(most, f->range[1]);
    if (least == f->range[0] && most == f->range[1])
        return;
    f->range[0] = least;
    f->range[1] = most;
    bool is_multiple = f->kind == IG_FORMULA_SUM && f->count == 1;
    const ig_formula *inner = is_multiple ? f->terms[0].formula : NULL;
    int64_t scale = is_multiple ? f->terms[0].number.integer : 0;
    if (!inner || scale != ig_clamp(scale, -near, near) ||
        f->number != ig_clamp(f->number, -near, near) ||
        inner->now.integer != ig_clamp(inner->now.integer, -near, near)) {
        IG_PUSH(f->pool->arena, f->pool->guards, (ig_size_guard){f, least, most});
        return;
    }
    least = ig_max(least, -far) - f->number;
    most = ig_min(most, far) - f->number;
    int64_t low = scale > 0 ? ig_ceil_div(least, scale) : ig_ceil_div(-most, -scale);
    int64_t high = scale > 0 ? ig_floor_div(most, scale) : ig_floor_div(-least, -scale);
    require(inner, ig_max(low, -near), ig_min(high, near));
}

static void require_current_value(const ig_formula *f)
{
    require(f, f->now.integer, f->now.integer);
}

/* A size that the guards leave one value for is fixed from then on. */
static ig_size settled(ig_size size)
{
    bool is_settled = size.formula && size.formula->range[0] == size.formula->range[1];
    return is_settled ? ig_fixed_size(ig_size_now(size)) : size;
}

int64_t ig_size_choose(ig_size size)
{
    if (size.formula)
        require_current_value(size.formula);
    return ig_size_now(size);
}

int64_t ig_size_pin(ig_size size)
{
    const ig_formula *f = settled(size).formula;
    if (f && (uint64_t)f->now.integer > 1) {
        ig_formula_pool *pool = f->pool;
        pool->pinned_by = pool->origin && !pool->pinned ? *pool->origin : pool->pinned_by;
        pool->pinned |= f->symbols;
    }
    return ig_size_choose(size);
}

bool ig_size_is_same(ig_size a, ig_size b)
{
    ig_size difference = settled(ig_formula_mad(settled(b), -1, settled(a)));
    return !difference.formula && difference.bound == 0;
}

bool(ig_size_less)(ig_size a, ig_size b)
{
    a = settled(a);
    b = settled(b);
    bool is_less = ig_size_now(a) < ig_size_now(b);
    /* Against a number, which may stand for "no limit", a difference could overflow. */
    if (a.formula && !b.formula)
        require(a.formula, is_less ? INT64_MIN : b.bound, is_less ? b.bound - 1 : INT64_MAX);
    else if (b.formula && !a.formula)
        require(b.formula, is_less ? a.bound + 1 : INT64_MIN, is_less ? INT64_MAX : a.bound);
    else if (a.formula)
        return ig_size_less(ig_size_sub(a, b), 0);
    return is_less;
}

bool(ig_size_equal)(ig_size a, ig_size b)
{
    if (ig_size_now(a) != ig_size_now(b))
        return !(ig_size_now(a) < ig_size_now(b) ? ig_size_less(a, b) : ig_size_less(b, a));
    a = settled(a);
    b = settled(b);
    if (!a.formula || !b.formula)
        return ig_size_choose(a) == ig_size_choose(b);
    const ig_formula *difference = a.formula == b.formula ? NULL : ig_size_sub(a, b).formula;
    if (difference)
        require_current_value(difference);
    return true;
}

/* ---- Arithmetic ---- */

static ig_size with_bound(ig_size size, int64_t bound)
{
    if (size.formula && size.formula->cost > MAX_COST)
        ig_size_pin(size);
    size.bound = size.formula ? bound : size.bound;
    return settled(size);
}

ig_size ig_new_symbol(ig_formula_pool *pool, int64_t now, int64_t bound)
{
    return with_bound(ig_formula_symbol(pool, now), bound);
}

static int64_t saturating_mad(int64_t a, int64_t scale, int64_t b)
{
    int64_t product, sum;
    if (__builtin_mul_overflow(a, scale, &product))
        return (a < 0) != (scale < 0) ? -INT64_MAX : INT64_MAX;
    return !__builtin_add_overflow(product, b, &sum) ? sum : b < 0 ? -INT64_MAX : INT64_MAX;
}

/* Whether a * scale + b, or a * scale alone, leaves int64 in this run. */
static bool overflows(ig_size a, int64_t scale, ig_size b)
{
    int64_t exact = saturating_mad(ig_size_now(a), scale, ig_size_now(b));
    return exact == INT64_MAX || exact == -INT64_MAX;
}

static ig_size mad(ig_size a, int64_t scale, ig_size b)
{
    a = settled(a);
    b = settled(b);
    if ((!a.formula && !b.formula) || overflows(a, scale, b))
        return ig_fixed_size(saturating_mad(ig_size_pin(a), scale, ig_size_pin(b)));
    return with_bound(ig_formula_mad(a, scale, b), saturating_mad(a.bound, scale, b.bound));
}

ig_size(ig_size_add)(ig_size a, ig_size b)
{
    return mad(a, 1, b);
}

ig_size(ig_size_sub)(ig_size a, ig_size b)
{
    return mad(b, -1, a);
}

ig_size(ig_size_mul)(ig_size a, ig_size b)
{
    const ig_size zero = ig_fixed_size(0);
    a = settled(a);
    b = settled(b);
    if (!a.formula)
        return mad(b, a.bound, zero);
    if (!b.formula || overflows(a, ig_size_now(b), zero))
        return mad(a, ig_size_pin(b), zero);
    return with_bound(ig_formula_mul(a, b), saturating_mad(a.bound, b.bound, 0));
}

ig_size ig_size_div(ig_size a, int64_t divisor)
{
    a = settled(a);
    return with_bound(ig_formula_div(a, divisor), ig_floor_div(a.bound, divisor));
}

ig_size ig_size_ceil_div(ig_size a, int64_t divisor)
{
    return ig_size_add(ig_size_div(ig_size_sub(a, 1), divisor), 1);
}

ig_size ig_size_product(int count, const ig_size *sizes)
{
    ig_size product = ig_fixed_size(1);
    for (int i = 0; i < count; i++)
        product = ig_size_mul(product, sizes[i]);
    return product;
}

static ig_size map(ig_op op, ingot_type type, ingot_type result, const ig_size *args)
{
    ig_size operands[3];
    ig_scalar bounds[3] = {{0}};
    for (int i = 0; i < ig_op_arity(op); i++) {
        operands[i] = settled(args[i]);
        bounds[i] = operands[i].scalar;
    }
    return with_bound(ig_formula_map(op, type, result, operands),
                      ig_formula_apply(op, type, result, bounds).integer);
}

ig_size(ig_size_min)(ig_size a, ig_size b)
{
    return ig_size_is_same(a, b) ? ig_size_either(a, b)
                                 : map(IG_OP_MIN, INGOT_INT64, INGOT_INT64, (ig_size[]){a, b});
}

ig_size(ig_size_max)(ig_size a, ig_size b)
{
    return ig_size_is_same(a, b) ? ig_size_either(a, b)
                                 : map(IG_OP_MAX, INGOT_INT64, INGOT_INT64, (ig_size[]){a, b});
}

/* ---- The arithmetic that a model does on its shapes ---- */

/* Whether no sum or product of two such numbers leaves int64. */
static bool is_int32(ig_size x)
{
    return !ig_size_less(x, INT32_MIN) && !ig_size_less(INT32_MAX, x);
}

static bool is_index_type(ingot_type type)
{
    return type == INGOT_INT32 || type == INGOT_INT64;
}

/* Exporters compare a size with -1, 0 or 1 to find its special meanings, which it seldom has. */
static bool is_special(ig_size x)
{
    return !x.formula && x.bound >= -1 && x.bound <= 1;
}

/* The cases that keep a sum in its normal form. False for any other. */
static bool apply_to_integers(ig_op op, ig_size a, ig_size b, ig_size *result)
{
    bool is_comparison = op == IG_OP_EQ || op == IG_OP_LT || op == IG_OP_LE;
    bool is_decided = is_special(a) || is_special(b) || !ig_size_sub(a, b).formula;
    if (is_comparison && is_decided)
        *result = ig_fixed_size(op == IG_OP_EQ   ? ig_size_equal(a, b)
                                : op == IG_OP_LT ? ig_size_less(a, b)
                                                 : !ig_size_less(b, a));
    else if ((op == IG_OP_MIN || op == IG_OP_MAX) && is_decided)
        *result = ig_size_less(a, b) == (op == IG_OP_MIN) ? a : b;
    else if (op == IG_OP_ADD || op == IG_OP_SUB || op == IG_OP_NEG)
        *result = op == IG_OP_NEG ? ig_size_sub(0, a) : mad(b, op == IG_OP_ADD ? 1 : -1, a);
    else if (op == IG_OP_MUL)
        *result = ig_size_mul(a, b);
    else if (op == IG_OP_DIV && !b.formula && b.bound > 0 && !ig_size_less(a, 0))
        *result = ig_size_div(a, b.bound);
    else
        return false;
    return true;
}

ig_size ig_size_apply(ig_op op, ingot_type type, ingot_type result, const ig_size *args)
{
    ig_size a = settled(args[0]), b = ig_op_arity(op) > 1 ? settled(args[1]) : ig_fixed_size(0), y;
    if (op == IG_OP_WHERE && !a.formula)
        return args[a.bound ? 1 : 2];
    if (op == IG_OP_WHERE || !is_index_type(type) || (!a.formula && !b.formula) || !is_int32(a) ||
        !is_int32(b))
        return map(op, type, result, args);
    if (op == IG_OP_CAST && is_index_type(result))
        return a;
    if (apply_to_integers(op, a, b, &y) && (type == INGOT_INT64 || is_int32(y)))
        return y;
    return map(op, type, result, args);
}

/* ---- Extents ---- */

int64_t ig_bucket(int64_t size, int64_t smallest_bucket)
{
    return size > IG_MAX_ELEMENTS ? size : ig_max(ig_ceil_pow2(size), smallest_bucket);
}

ig_size ig_size_in_bucket(ig_size size, int64_t smallest_bucket)
{
    size = settled(size);
    int64_t now = ig_size_now(size);
    if (!size.formula || now <= 1)
        return ig_fixed_size(ig_size_choose(size));
    size.bound = ig_bucket(now, smallest_bucket);
    require(size.formula, size.bound == smallest_bucket ? 2 : size.bound / 2 + 1, size.bound);
    return settled(size);
}

ig_size ig_size_fit(ig_size size)
{
    if (!size.formula)
        return size;
    if (ig_size_now(size) <= 1 || ig_size_less(size.bound, size))
        return ig_size_in_bucket(size, SMALLEST_DERIVED_BUCKET);
    require(size.formula, 2, size.bound);
    return settled(size);
}

ig_size ig_size_either(ig_size a, ig_size b)
{
    a = settled(a);
    b = settled(b);
    if (!a.formula || !b.formula)
        return a.formula ? b : a;
    return (ig_size){.bound = ig_min(a.bound, b.bound),
                     .formula = a.formula->id < b.formula->id ? a.formula : b.formula};
}
