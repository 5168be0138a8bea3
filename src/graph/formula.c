/* Builds, simplifies and evaluates formulas. */
#include "graph/formula.h"

#include "base/checked.h"

/* With coefficients below this, rearranging a quotient cannot overflow. */
enum { MAX_COEFFICIENT = 1 << 24 };

ig_scalar ig_formula_apply(ig_op op, ingot_type type, ingot_type result, const ig_scalar *args)
{
    if (op == IG_OP_CAST)
        return ig_scalar_cast(type, result, args[0]);
    return ig_scalar_apply(op, ig_type_is_float(type) ? ig_compute_type(type) : type, args);
}

static int64_t wrapping_mad(int64_t a, int64_t scale, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)scale + (uint64_t)b);
}

/* With null `symbols`, from the current values of its terms. */
static ig_scalar evaluate(const ig_formula *f, const int64_t *symbols)
{
    ig_scalar args[3] = {{0}};
    int64_t sum = f->number;
    for (int i = 0; i < f->count; i++) {
        ig_formula_term term = f->terms[i];
        ig_scalar x = !term.formula ? term.number
                      : symbols     ? evaluate(term.formula, symbols)
                                    : term.formula->now;
        if (f->kind == IG_FORMULA_SUM)
            sum = wrapping_mad(x.integer, term.number.integer, sum);
        else
            args[i] = x;
    }
    switch (f->kind) {
    case IG_FORMULA_SYMBOL:
        return symbols ? (ig_scalar){.integer = symbols[f->number]} : f->now;
    case IG_FORMULA_SUM:
        return (ig_scalar){.integer = sum};
    case IG_FORMULA_QUOTIENT:
        return (ig_scalar){.integer = ig_floor_div(args[0].integer, f->number)};
    default:
        return ig_formula_apply(f->op, f->type, f->result, args);
    }
}

ig_scalar ig_size_evaluate(ig_size size, const int64_t *symbols)
{
    return size.formula ? evaluate(size.formula, symbols) : size.scalar;
}

bool ig_size_guard_holds(ig_size_guard guard, const int64_t *symbols)
{
    int64_t x = evaluate(guard.formula, symbols).integer;
    return x >= guard.least && x <= guard.most;
}

static ig_size intern(ig_formula draft)
{
    ig_formula_pool *pool = draft.pool;
    draft.key = IG_KEY(draft.kind, (uint64_t)draft.number, draft.op, draft.type, draft.result);
    draft.cost = 1;
    for (int i = 0; i < draft.count; i++) {
        const ig_formula *term = draft.terms[i].formula;
        ig_key key = term ? term->key : (ig_key){0};
        draft.key = IG_KEY(draft.key.low, draft.key.high, key.low, key.high,
                           (uint64_t)draft.terms[i].number.integer);
        draft.symbols |= term ? term->symbols : 0;
        draft.cost += term ? term->cost : 0;
    }
    ig_formula *f = ig_table_get(&pool->interned, draft.key);
    if (!f) {
        f = IG_COPY(pool->arena, ig_formula, &draft, 1);
        f->terms = IG_COPY(pool->arena, ig_formula_term, draft.terms, draft.count);
        f->id = pool->interned.count;
        f->now = evaluate(f, NULL);
        f->range = IG_COPY(pool->arena, int64_t, ((int64_t[]){INT64_MIN, INT64_MAX}), 2);
        ig_table_put(pool->arena, &pool->interned, f->key, f);
    }
    return (ig_size){.formula = f};
}

ig_size ig_formula_symbol(ig_formula_pool *pool, int64_t now)
{
    size_t number = pool->symbol_count++;
    return intern((ig_formula){.pool = pool,
                               .kind = IG_FORMULA_SYMBOL,
                               .number = (int64_t)number,
                               .symbols = ig_symbol_bit(number),
                               .now.integer = now});
}

ig_size ig_formula_map(ig_op op, ingot_type type, ingot_type result, const ig_size *args)
{
    ig_formula_term terms[3];
    ig_formula draft = {.kind = IG_FORMULA_MAP,
                        .op = op,
                        .type = type,
                        .result = result,
                        .count = ig_op_arity(op),
                        .terms = terms};
    ig_scalar numbers[3] = {{0}};
    for (int i = 0; i < draft.count; i++) {
        numbers[i] = args[i].formula ? (ig_scalar){0} : args[i].scalar;
        terms[i] = (ig_formula_term){args[i].formula, numbers[i]};
        draft.pool = args[i].formula ? args[i].formula->pool : draft.pool;
    }
    return draft.pool ? intern(draft)
                      : (ig_size){.scalar = ig_formula_apply(op, type, result, numbers)};
}

/* ---- Sums ---- */

typedef struct sum {
    int64_t offset;
    int count;
    const ig_formula_term *terms; /* in the order of their keys */
} sum;

/* `single` holds the term of a formula that is not a sum. */
static sum as_sum(ig_size a, ig_formula_term *single)
{
    if (!a.formula)
        return (sum){.offset = a.bound};
    if (a.formula->kind == IG_FORMULA_SUM)
        return (sum){a.formula->number, a.formula->count, a.formula->terms};
    *single = (ig_formula_term){a.formula, {.integer = 1}};
    return (sum){.count = 1, .terms = single};
}

static ig_size from_sum(sum s)
{
    if (s.count == 0)
        return ig_fixed_size(s.offset);
    if (s.count == 1 && s.offset == 0 && s.terms[0].number.integer == 1)
        return (ig_size){.formula = s.terms[0].formula};
    return intern((ig_formula){.pool = s.terms[0].formula->pool,
                               .kind = IG_FORMULA_SUM,
                               .number = s.offset,
                               .count = s.count,
                               .terms = s.terms});
}

static bool precedes(const ig_formula *a, const ig_formula *b)
{
    return a->key.low != b->key.low ? a->key.low < b->key.low : a->key.high < b->key.high;
}

ig_size ig_formula_mad(ig_size a, int64_t scale, ig_size b)
{
    ig_formula_term singles[2];
    sum x = as_sum(a, &singles[0]), y = as_sum(b, &singles[1]);
    sum total = {.offset = wrapping_mad(x.offset, scale, y.offset)};
    if (x.count + y.count == 0)
        return from_sum(total);
    ig_arena *arena = (a.formula ? a.formula : b.formula)->pool->arena;
    ig_formula_term *terms = IG_NEW(arena, ig_formula_term, x.count + y.count);
    for (int i = 0, j = 0; i < x.count || j < y.count;) {
        bool takes_x =
            j == y.count || (i < x.count && !precedes(y.terms[j].formula, x.terms[i].formula));
        ig_formula_term term = {.formula = takes_x ? x.terms[i].formula : y.terms[j].formula};
        if (j < y.count && y.terms[j].formula == term.formula)
            term.number = y.terms[j++].number;
        if (takes_x)
            term.number.integer =
                wrapping_mad(x.terms[i++].number.integer, scale, term.number.integer);
        if (term.number.integer != 0)
            terms[total.count++] = term;
    }
    total.terms = terms;
    return from_sum(total);
}

/* Moves a constant factor of `a` into `*scale`. */
static ig_size strip_factor(ig_size a, int64_t *scale)
{
    const ig_formula *f = a.formula;
    if (f->kind != IG_FORMULA_SUM || f->count != 1 || f->number != 0)
        return a;
    *scale = wrapping_mad(*scale, f->terms[0].number.integer, 0);
    return (ig_size){.formula = f->terms[0].formula};
}

ig_size ig_formula_mul(ig_size a, ig_size b)
{
    const ig_size zero = ig_fixed_size(0);
    if (!a.formula || !b.formula)
        return a.formula ? ig_formula_mad(a, b.bound, zero) : ig_formula_mad(b, a.bound, zero);
    int64_t scale = 1;
    a = strip_factor(a, &scale);
    b = strip_factor(b, &scale);
    bool swaps = precedes(b.formula, a.formula);
    const ig_size factors[] = {swaps ? b : a, swaps ? a : b};
    return ig_formula_mad(ig_formula_map(IG_OP_MUL, INGOT_INT64, INGOT_INT64, factors), scale,
                          zero);
}

/* ---- Quotients ---- */

static bool is_modest(int64_t x)
{
    return x > -MAX_COEFFICIENT && x < MAX_COEFFICIENT;
}

static ig_size plain_quotient(ig_size a, int64_t divisor)
{
    assert(a.formula);
    return intern((ig_formula){.pool = a.formula->pool,
                               .kind = IG_FORMULA_QUOTIENT,
                               .number = divisor,
                               .count = 1,
                               .terms = &(ig_formula_term){.formula = a.formula}});
}

/* No term of `rest` is a multiple of the divisor. A chain of strided convolutions becomes a single
 * quotient. */
static ig_size divide_rest(sum rest, int64_t divisor)
{
    const ig_formula *only = rest.terms[0].formula;
    if (rest.count > 1 || rest.terms[0].number.integer != 1 || only->kind != IG_FORMULA_QUOTIENT ||
        !is_modest(only->number))
        return plain_quotient(from_sum(rest), divisor);
    ig_size dividend = ig_formula_mad(ig_fixed_size(rest.offset), only->number,
                                      (ig_size){.formula = only->terms[0].formula});
    return ig_formula_div(dividend, only->number * divisor);
}

ig_size ig_formula_div(ig_size a, int64_t divisor)
{
    if (!a.formula)
        return ig_fixed_size(ig_floor_div(a.bound, divisor));
    ig_formula_term single;
    sum s = as_sum(a, &single);
    bool is_safe = is_modest(divisor) && is_modest(s.offset);
    for (int i = 0; i < s.count; i++)
        is_safe &= is_modest(s.terms[i].number.integer);
    if (!is_safe)
        return plain_quotient(a, divisor);
    ig_arena *arena = a.formula->pool->arena;
    ig_formula_term *whole_terms = IG_NEW(arena, ig_formula_term, s.count);
    ig_formula_term *rest_terms = IG_NEW(arena, ig_formula_term, s.count);
    sum whole = {.offset = ig_floor_div(s.offset, divisor), .terms = whole_terms};
    sum rest = {.offset = ig_floor_mod(s.offset, divisor), .terms = rest_terms};
    for (int i = 0; i < s.count; i++) {
        ig_formula_term term = s.terms[i];
        if (term.number.integer % divisor != 0) {
            rest_terms[rest.count++] = term;
        } else {
            term.number.integer /= divisor;
            whole_terms[whole.count++] = term;
        }
    }
    ig_size outside = from_sum(whole);
    return rest.count > 0 ? ig_formula_mad(divide_rest(rest, divisor), 1, outside) : outside;
}
