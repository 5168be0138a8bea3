/* The simplifier. Views take a flat position apart into digits and put it together again, so most
 * of its work is to cancel a division or a modulo by bounds, and to rejoin adjacent digits. */
#include "graph/index.h"

#include <assert.h>
#include <stdlib.h>

#include "base/checked.h"

enum { MAX_TERMS = 96, MAX_SIZE = 1 << 24 };

/* An expression being built. Its terms have distinct atoms, in any order. */
typedef struct sum {
    int64_t offset;
    int count;
    ig_term terms[MAX_TERMS];
} sum;

static void sum_start(sum *s, int64_t offset)
{
    s->offset = offset;
    s->count = 0;
}

static void add_term(ig_index_pool *pool, sum *s, int64_t scale, const ig_atom *atom)
{
    for (int i = 0; i < s->count; i++) {
        if (s->terms[i].atom != atom)
            continue;
        s->terms[i].scale = ig_checked_add(pool->arena, s->terms[i].scale, scale);
        if (s->terms[i].scale == 0)
            s->terms[i] = s->terms[--s->count];
        return;
    }
    if (s->count == MAX_TERMS)
        ig_raise(pool->arena, INGOT_LIMIT_EXCEEDED, "an index has over %d terms", MAX_TERMS);
    if (scale != 0)
        s->terms[s->count++] = (ig_term){scale, atom};
}

static void add_index(ig_index_pool *pool, sum *s, int64_t scale, const ig_index *a)
{
    ig_arena *arena = pool->arena;
    s->offset = ig_checked_add(arena, s->offset, ig_checked_mul(arena, scale, a->offset));
    for (int i = 0; i < a->count; i++)
        add_term(pool, s, ig_checked_mul(arena, scale, a->terms[i].scale), a->terms[i].atom);
}

/* The order depends on content alone, so that keys agree between pools. */
static bool precedes(ig_term a, ig_term b)
{
    if (llabs(a.scale) != llabs(b.scale))
        return llabs(a.scale) > llabs(b.scale);
    if (a.atom->vars != b.atom->vars)
        return a.atom->vars < b.atom->vars;
    return a.atom->key.low < b.atom->key.low;
}

static void measure(ig_index_pool *pool, ig_index *a)
{
    ig_arena *arena = pool->arena;
    a->min = a->max = a->offset;
    for (int i = 0; i < a->count; i++) {
        const ig_atom *atom = a->terms[i].atom;
        int64_t low = ig_checked_mul(arena, a->terms[i].scale, atom->min);
        int64_t high = ig_checked_mul(arena, a->terms[i].scale, atom->max);
        a->min = ig_checked_add(arena, a->min, ig_min(low, high));
        a->max = ig_checked_add(arena, a->max, ig_max(low, high));
        a->vars |= atom->vars;
        a->size = (int)ig_min(a->size + 1 + (atom->of ? atom->of->size : 0), MAX_SIZE);
        if (atom->of)
            a->peak =
                ig_max(ig_max(a->peak, atom->of->peak), ig_max(atom->of->max, -atom->of->min));
    }
}

static const ig_index *intern(ig_index_pool *pool, sum *s)
{
    for (int i = 1; i < s->count; i++) {
        ig_term term = s->terms[i];
        int at = i;
        for (; at > 0 && precedes(term, s->terms[at - 1]); at--)
            s->terms[at] = s->terms[at - 1];
        s->terms[at] = term;
    }
    uint64_t words[1 + 3 * MAX_TERMS], *word = words;
    *word++ = (uint64_t)s->offset;
    for (int i = 0; i < s->count; i++) {
        *word++ = (uint64_t)s->terms[i].scale;
        *word++ = s->terms[i].atom->key.low;
        *word++ = s->terms[i].atom->key.high;
    }
    ig_key key = ig_key_of(words, (size_t)(word - words) * sizeof *word);
    ig_index *a = ig_table_get(&pool->interned, key);
    if (a)
        return a;
    a = ig_alloc(pool->arena, 1, sizeof *a + (size_t)s->count * sizeof(ig_term));
    a->offset = s->offset;
    a->key = key;
    a->count = s->count;
    for (int i = 0; i < s->count; i++)
        a->terms[i] = s->terms[i];
    measure(pool, a);
    ig_table_put(pool->arena, &pool->interned, key, a);
    return a;
}

/* Whether the divisions in `quotient`, times `scale`, are all among the terms. */
static bool holds_quotient(const ig_term *terms, int count, const ig_index *quotient, int64_t scale)
{
    int found = 0;
    for (int q = 0; q < quotient->count; q++) {
        ig_term wanted = quotient->terms[q];
        if (wanted.atom->kind != IG_ATOM_DIV)
            continue;
        int i = 0;
        while (i < count && terms[i].atom != wanted.atom)
            i++;
        if (i == count || terms[i].scale % scale != 0 || terms[i].scale / scale != wanted.scale)
            return false;
        found++;
    }
    return found > 0;
}

/* Joins the digit `low`, u % m, with the one above it:
 *     m * (u / m) + u % m          is  u
 *     m * (u / m % n) + u % m      is  u % (m * n) */
static bool join_digits(ig_index_pool *pool, sum *s, ig_term low)
{
    const ig_atom *digit = low.atom;
    int64_t high_scale = ig_checked_mul(pool->arena, low.scale, digit->n);
    if (holds_quotient(s->terms, s->count, digit->quotient, high_scale)) {
        add_term(pool, s, -low.scale, digit);
        add_index(pool, s, low.scale, digit->of);
        add_index(pool, s, -high_scale, digit->quotient);
        return true;
    }
    for (int i = 0; i < s->count; i++) {
        const ig_atom *high = s->terms[i].atom;
        if (high->kind != IG_ATOM_MOD || s->terms[i].scale != high_scale ||
            !holds_quotient(high->of->terms, high->of->count, digit->quotient, 1))
            continue;
        const ig_index *above = ig_index_mad(pool, digit->quotient, -1, high->of);
        const ig_index *both = ig_index_mad(pool, above, digit->n, digit->of);
        add_term(pool, s, -low.scale, digit);
        add_term(pool, s, -high_scale, high);
        add_index(pool, s, low.scale,
                  ig_index_mod(pool, both, ig_checked_mul(pool->arena, digit->n, high->n)));
        return true;
    }
    return false;
}

static const ig_index *finish(ig_index_pool *pool, sum *s)
{
    for (int i = 0; i < s->count; i++) {
        if (s->terms[i].atom->kind == IG_ATOM_MOD && join_digits(pool, s, s->terms[i]))
            i = -1; /* the terms have changed, so start again */
    }
    return intern(pool, s);
}

const ig_index *ig_index_const(ig_index_pool *pool, int64_t value)
{
    sum s;
    sum_start(&s, ig_checked_add(pool->arena, value, 0));
    return intern(pool, &s);
}

static const ig_index *from_atom(ig_index_pool *pool, ig_atom model)
{
    if (model.min >= model.max)
        return ig_index_const(pool, model.min);
    ig_key of = model.of ? model.of->key : (ig_key){0};
    model.key = IG_KEY(model.kind, (uint64_t)model.var, (uint64_t)model.n, of.low, of.high);
    const ig_index *known = ig_table_get(&pool->results, model.key);
    if (known)
        return known;
    model.vars = model.of ? model.of->vars : IG_BIT(model.var);
    if (model.kind == IG_ATOM_MOD)
        model.quotient = ig_index_div(pool, model.of, model.n);
    sum s;
    sum_start(&s, 0);
    add_term(pool, &s, 1, IG_COPY(pool->arena, ig_atom, &model, 1));
    const ig_index *result = intern(pool, &s);
    ig_table_put(pool->arena, &pool->results, model.key, result);
    return result;
}

const ig_index *ig_index_var(ig_index_pool *pool, int var, int64_t extent)
{
    assert(var >= 0 && var < IG_MAX_VARS);
    return from_atom(pool,
                     (ig_atom){.kind = IG_ATOM_VAR, .var = var, .n = extent, .max = extent - 1});
}

const ig_index *ig_index_mad(ig_index_pool *pool, const ig_index *a, int64_t scale,
                             const ig_index *b)
{
    sum s;
    sum_start(&s, 0);
    add_index(pool, &s, 1, b);
    add_index(pool, &s, scale, a);
    return finish(pool, &s);
}

const ig_index *ig_index_affine(ig_index_pool *pool, const ig_index *a, int64_t scale,
                                int64_t offset)
{
    if (scale == 1 && offset == 0)
        return a;
    sum s;
    sum_start(&s, ig_checked_add(pool->arena, offset, 0));
    add_index(pool, &s, scale, a);
    return finish(pool, &s);
}

/* An expression as factor * high + low, where the least value of `low` is in [0, factor). */
typedef struct parts {
    const ig_index *high, *low;
    int64_t factor;
} parts;

static parts split(ig_index_pool *pool, const ig_index *a, int64_t factor)
{
    sum high, low;
    sum_start(&high, 0);
    sum_start(&low, a->offset);
    int64_t least = a->offset;
    for (int i = 0; i < a->count; i++) {
        ig_term term = a->terms[i];
        if (term.scale % factor == 0) {
            add_term(pool, &high, term.scale / factor, term.atom);
        } else {
            add_term(pool, &low, term.scale, term.atom);
            least += term.scale * (term.scale > 0 ? term.atom->min : term.atom->max);
        }
    }
    high.offset = ig_floor_div(least, factor);
    low.offset -= high.offset * factor;
    return (parts){intern(pool, &high), intern(pool, &low), factor};
}

/* Splits by the largest divisor of `n` for which `low` stays below it; the factor is 1 if none. */
static parts split_exactly(ig_index_pool *pool, const ig_index *a, int64_t n)
{
    int64_t factor = n, tried = 0;
    for (int i = 0; i < a->count; i++) {
        factor = ig_gcd(factor, a->terms[i].scale);
        if (factor == 1)
            break;
        if (factor == tried)
            continue;
        tried = factor;
        parts p = split(pool, a, factor);
        if (p.low->max < factor)
            return p;
    }
    return (parts){.high = a, .factor = 1};
}

/* a / n, where `a` is not negative and has no term that n divides. */
static const ig_index *divide_rest(ig_index_pool *pool, const ig_index *a, int64_t n)
{
    if (a->max < n)
        return ig_index_const(pool, 0);
    parts p = split_exactly(pool, a, n);
    if (p.factor > 1)
        return ig_index_div(pool, p.high, n / p.factor);
    const ig_atom *mod = ig_index_sole_atom(a, IG_ATOM_MOD);
    if (mod && mod->n % n == 0)
        return ig_index_mod(pool, ig_index_div(pool, mod->of, n), mod->n / n);

    /* (x + e / d) / n is (x * d + e) / (d * n), if that keeps within a kernel's 32 bits. */
    ig_term last = a->terms[a->count - 1];
    if (last.scale == 1 && last.atom->kind == IG_ATOM_DIV &&
        (a->count == 1 || a->max < INT32_MAX / last.atom->n)) {
        sum s;
        sum_start(&s, 0);
        add_index(pool, &s, last.atom->n, a);
        add_term(pool, &s, -last.atom->n, last.atom);
        add_index(pool, &s, 1, last.atom->of);
        return ig_index_div(pool, intern(pool, &s), ig_checked_mul(pool->arena, last.atom->n, n));
    }
    return from_atom(
        pool,
        (ig_atom){.kind = IG_ATOM_DIV, .of = a, .n = n, .min = a->min / n, .max = a->max / n});
}

/* a % n, where `a` is not negative and has no term that n divides. */
static const ig_index *modulo_rest(ig_index_pool *pool, const ig_index *a, int64_t n)
{
    if (a->max < n)
        return a;
    parts p = split_exactly(pool, a, n);
    if (p.factor > 1)
        return ig_index_mad(pool, ig_index_mod(pool, p.high, n / p.factor), p.factor, p.low);
    const ig_atom *mod = ig_index_sole_atom(a, IG_ATOM_MOD);
    if (mod && mod->n % n == 0)
        return ig_index_mod(pool, mod->of, n);
    return from_atom(pool, (ig_atom){.kind = IG_ATOM_MOD, .of = a, .n = n, .max = n - 1});
}

const ig_index *ig_index_div(ig_index_pool *pool, const ig_index *a, int64_t n)
{
    assert(n > 0);
    if (n == 1)
        return a;
    if (ig_floor_div(a->min, n) == ig_floor_div(a->max, n))
        return ig_index_const(pool, ig_floor_div(a->min, n));
    parts p = split(pool, a, n);
    return ig_index_mad(pool, divide_rest(pool, p.low, n), 1, p.high);
}

const ig_index *ig_index_mod(ig_index_pool *pool, const ig_index *a, int64_t n)
{
    assert(n > 0);
    if (a->min >= 0 && a->max < n)
        return a;
    return modulo_rest(pool, split(pool, a, n).low, n);
}

const ig_index *ig_index_within(ig_index_pool *pool, const ig_index *a, int64_t n)
{
    ig_guard guard = {a, n};
    if (ig_guard_always(guard))
        return a;
    if (n <= 1 || ig_guard_never(guard))
        return ig_index_const(pool, 0);
    parts p = split_exactly(pool, a, n);
    if (p.factor > 1)
        return ig_index_mad(pool, ig_index_within(pool, p.high, n / p.factor), p.factor, p.low);
    return from_atom(pool, (ig_atom){.kind = IG_ATOM_WITHIN,
                                     .of = a,
                                     .n = n,
                                     .min = ig_max(a->min, 0),
                                     .max = ig_min(a->max, n - 1)});
}

ig_guard ig_guard_make(ig_index_pool *pool, const ig_index *a, int64_t limit)
{
    if (limit <= 0)
        return (ig_guard){ig_index_const(pool, 0), 0};
    parts p = split_exactly(pool, a, limit);
    return p.factor > 1 ? ig_guard_make(pool, p.high, limit / p.factor) : (ig_guard){a, limit};
}

static const ig_index *substitute_atom(ig_index_pool *pool, const ig_atom *atom,
                                       const ig_index *const *values, int count)
{
    if (atom->kind == IG_ATOM_VAR) {
        bool is_replaced = atom->var < count && values[atom->var];
        return is_replaced ? values[atom->var] : ig_index_var(pool, atom->var, atom->n);
    }
    const ig_index *of = ig_index_substitute(pool, atom->of, values, count);
    if (atom->kind == IG_ATOM_WITHIN)
        return ig_index_within(pool, of, atom->n);
    return (atom->kind == IG_ATOM_DIV ? ig_index_div : ig_index_mod)(pool, of, atom->n);
}

const ig_index *ig_index_substitute(ig_index_pool *pool, const ig_index *a,
                                    const ig_index *const *values, int count)
{
    ig_key key = a->key;
    for (int var = 0; var < count; var++) {
        if (values[var] && (a->vars & IG_BIT(var)))
            key = IG_KEY(key.low, key.high, (uint64_t)var, values[var]->key.low,
                         values[var]->key.high, 0);
    }
    if (ig_key_equal(key, a->key))
        return a;
    const ig_index *result = ig_table_get(&pool->results, key);
    if (result)
        return result;
    sum s;
    sum_start(&s, a->offset);
    for (int i = 0; i < a->count; i++)
        add_index(pool, &s, a->terms[i].scale,
                  substitute_atom(pool, a->terms[i].atom, values, count));
    result = finish(pool, &s);
    ig_table_put(pool->arena, &pool->results, key, result);
    return result;
}

const ig_index *ig_index_at(ig_index_pool *pool, const ig_index *a, const ig_index *position)
{
    return ig_index_substitute(pool, a, &position, 1);
}

const ig_index *ig_index_unwrap(ig_index_pool *pool, const ig_index *a)
{
    sum s;
    sum_start(&s, a->offset);
    for (int i = 0; i < a->count; i++) {
        ig_term term = a->terms[i];
        if (term.atom->kind == IG_ATOM_WITHIN)
            add_index(pool, &s, term.scale, ig_index_unwrap(pool, term.atom->of));
        else
            add_term(pool, &s, term.scale, term.atom);
    }
    return finish(pool, &s);
}

/* If the atom is a digit of variable 0, v / stride % radix, its stride; else 0. */
static int64_t digit_stride(const ig_atom *atom)
{
    if (atom->kind == IG_ATOM_MOD) {
        const ig_atom *div = ig_index_sole_atom(atom->of, IG_ATOM_DIV);
        atom = div ? div : ig_index_sole_atom(atom->of, IG_ATOM_VAR);
    }
    if (atom && atom->kind == IG_ATOM_DIV)
        return ig_index_sole_atom(atom->of, IG_ATOM_VAR) ? atom->n : 0;
    return atom && atom->kind == IG_ATOM_VAR;
}

const ig_index *ig_index_inverse(ig_index_pool *pool, const ig_index *a, int64_t count)
{
    if (a->offset != 0 || a->vars > 1 || a->max != count - 1)
        return NULL;
    const ig_index *i = ig_index_var(pool, 0, count), *inverse = ig_index_const(pool, 0);
    int64_t scale = 1;
    for (int t = a->count - 1; t >= 0; t--) {
        int64_t stride = digit_stride(a->terms[t].atom), radix = a->terms[t].atom->max + 1;
        if (stride == 0 || a->terms[t].scale != scale)
            return NULL;
        const ig_index *digit = ig_index_mod(pool, ig_index_div(pool, i, scale), radix);
        inverse = ig_index_mad(pool, digit, stride, inverse);
        scale *= radix;
    }
    /* The loop has not shown that the digits cover the whole variable, so check the round trip. */
    return ig_index_at(pool, inverse, a) == i ? inverse : NULL;
}
