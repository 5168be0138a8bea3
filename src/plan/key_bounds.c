/* Finds the range of keys that an attention's masks leave visible to each query.
 *
 * A comparison of the key's position with anything that does not depend on it gives a bound
 * directly. Any other mask is searched for its first and last visible keys, by a reduction that
 * serves all the heads and layers which share the mask.
 *
 * A hard mask makes a score -inf. A soft one makes it a huge finite number, which hides a key only
 * if the row has another that is visible: otherwise all the keys share the weight. So soft masks
 * count only in rows that are known to have a visible key. */
#include <math.h>

#include "base/checked.h"
#include "plan/masks.h"

enum {
    MIN_KEYS = 65,           /* fewer make one block */
    MIN_SEARCHED_KEYS = 257, /* with fewer, a search costs more than it saves */
    MIN_SEARCHED_QUERIES = 3,
    MAX_SEARCHED_CONSTANT = 1 << 26,
    MAX_VISITS = 96,
    MAX_BOUND = 1 << 29,
    /* Biases up to this size can neither hide a key nor cancel a mask, even several together. */
    MAX_BIAS = 4096,
    MAX_BIASES = 8
};

/* The variables of a position. */
enum { BATCH, ROW, KEY };

/* An element of a value, for each score. */
typedef struct element {
    ig_value *v;
    const ig_index *at;
} element;

typedef struct finder {
    ig_graph *g;
    ig_index_pool *pool;
    ig_extents e;
    int64_t rows; /* of all batch entries */
    ig_size key_count;
    ig_value_list steps;
    int visits_left, biases;
    ig_key_bounds hard, all; /* from the hard masks alone, and from all; null is no bound */
    bool has_soft;
    /* Whether every key within `all` is visible: never, or where `is_solid` holds, if it is set. */
    bool has_unknown;
    ig_value *is_solid;
} finder;

/* Scores this large have no fraction bits left, so no softmax can rely on them. */
static double hiding_level(ingot_type type)
{
    return type == INGOT_FLOAT16 ? -IG_FLOAT16_MAX : -1e9;
}

static bool is_hiding(const ig_value *v)
{
    return v->kind == IG_LITERAL && v->literal.real <= hiding_level(v->type);
}

static bool has_dot(const finder *f, const ig_value *v)
{
    for (size_t i = 0; i < f->steps.count; i++) {
        if (f->steps.items[i] == v)
            return true;
    }
    return false;
}

/* ---- Building values ---- */

static ig_value *binary(ig_graph *g, ig_op op, ig_value *a, ig_value *b)
{
    return ig_value_map(g, op, ig_op_gives_bool(op) ? INGOT_BOOL : a->type, a, b, NULL);
}

/* The same, where a null operand is left out. */
static ig_value *combine(ig_graph *g, ig_op op, ig_value *a, ig_value *b)
{
    return a && b ? binary(g, op, a, b) : a ? a : b;
}

static ig_value *cast(ig_graph *g, ig_value *v, ingot_type type)
{
    return ig_value_map(g, IG_OP_CAST, type, v, NULL, NULL);
}

static ig_value *number_like(ig_graph *g, const ig_value *v, double x)
{
    return ig_value_literal(g, v->type, v->count,
                            ig_scalar_cast(INGOT_FLOAT64, v->type, (ig_scalar){.real = x}));
}

static ig_value *clamp(ig_graph *g, ig_value *v, double limit)
{
    v = binary(g, IG_OP_MAX, v, number_like(g, v, -limit));
    return binary(g, IG_OP_MIN, v, number_like(g, v, limit));
}

/* A position at key 0, as an index of the row's number among all batch entries. */
static const ig_index *by_row(const finder *f, const ig_index *at)
{
    const ig_index *row = ig_index_var(f->pool, 0, f->rows);
    const ig_index *values[] = {[BATCH] = ig_index_div(f->pool, row, f->e.m),
                                [ROW] = ig_index_mod(f->pool, row, f->e.m),
                                [KEY] = ig_index_const(f->pool, 0)};
    return ig_index_substitute(f->pool, at, values, IG_COUNT(values));
}

static element operand(element x, int i)
{
    return (element){x.v->args[i], x.at};
}

static element through_views(const finder *f, element x)
{
    while (ig_value_is_reindex(x.v) &&
           x.at->size * x.v->view.index->size <= MAX_VISITS * MAX_VISITS)
        x = (element){x.v->args[IG_VIEW_SOURCE], ig_index_at(f->pool, x.v->view.index, x.at)};
    return x;
}

static void narrow(finder *f, ig_key_bounds bounds, bool is_soft)
{
    f->has_soft |= is_soft;
    f->all.first = combine(f->g, IG_OP_MAX, f->all.first, bounds.first);
    f->all.end = combine(f->g, IG_OP_MIN, f->all.end, bounds.end);
    if (is_soft)
        return;
    f->hard.first = combine(f->g, IG_OP_MAX, f->hard.first, bounds.first);
    f->hard.end = combine(f->g, IG_OP_MIN, f->hard.end, bounds.end);
}

/* ---- Comparisons of positions ---- */

/* slope * key + index + rest, where the last two depend only on the row, and `rest` may be null. */
typedef struct linear {
    int64_t slope;
    const ig_index *index;
    ig_value *rest;
} linear;

static bool add_index(const finder *f, linear *sum, const ig_index *index, int sign)
{
    if (index->min < -MAX_BOUND || index->max > MAX_BOUND)
        return false;
    for (int i = 0; i < index->count; i++) {
        ig_term term = index->terms[i];
        if (term.atom->vars & IG_BIT(KEY) && term.atom->kind != IG_ATOM_VAR)
            return false;
        sum->slope += term.atom->vars & IG_BIT(KEY) ? sign * term.scale : 0;
    }
    sum->index = ig_index_mad(f->pool, by_row(f, index), sign, sum->index);
    return true;
}

/* An exporter may have folded the keys' positions into a constant. */
static bool add_counting_data(const finder *f, linear *sum, element x, int sign)
{
    if (x.v->kind != IG_DATA || x.at->vars != IG_BIT(KEY))
        return false;
    int64_t vars[KEY + 1] = {0},
                       first = ig_value_element(f->g, x.v, ig_index_eval(x.at, vars)).integer;
    if (first < -MAX_BOUND || first > MAX_BOUND)
        return false;
    for (vars[KEY] = 1; vars[KEY] < f->e.keys; vars[KEY]++) {
        if (ig_value_element(f->g, x.v, ig_index_eval(x.at, vars)).integer != first + vars[KEY])
            return false;
    }
    return add_index(
        f, sum, ig_index_affine(f->pool, ig_index_var(f->pool, KEY, f->e.keys), 1, first), sign);
}

static bool add_linear(finder *f, linear *sum, element x, int sign)
{
    ig_graph *g = f->g;
    x = through_views(f, x);
    const ig_value *v = x.v;
    if ((v->type != INGOT_INT32 && v->type != INGOT_INT64) || f->visits_left-- <= 0)
        return false;
    if (v->kind == IG_LITERAL)
        return add_index(
            f, sum, ig_index_const(f->pool, ig_clamp(v->literal.integer, INT32_MIN, INT32_MAX)),
            sign);
    if (v->kind == IG_IOTA)
        return add_index(f, sum, ig_index_at(f->pool, v->index, x.at), sign);
    if (!(x.at->vars & IG_BIT(KEY)) || ig_value_is_one_size(v)) {
        /* The clamp keeps a number that stands for "no limit" from wrapping. */
        ig_value *rest = cast(g, ig_value_reindex(g, x.v, f->rows, by_row(f, x.at)), INGOT_INT64);
        rest = v->type == INGOT_INT64 ? clamp(g, rest, 0x1p56) : rest;
        rest = sign < 0 ? ig_value_map(g, IG_OP_NEG, INGOT_INT64, rest, NULL, NULL) : rest;
        sum->rest = combine(g, IG_OP_ADD, sum->rest, rest);
        return true;
    }
    if (ig_is_map(v, IG_OP_ADD) || ig_is_map(v, IG_OP_SUB))
        return add_linear(f, sum, operand(x, 0), sign) &&
               add_linear(f, sum, operand(x, 1), v->op == IG_OP_SUB ? -sign : sign);
    if (ig_is_map(v, IG_OP_NEG) || (ig_is_map(v, IG_OP_CAST) && v->type == INGOT_INT64))
        return add_linear(f, sum, operand(x, 0), v->op == IG_OP_NEG ? -sign : sign);
    return add_counting_data(f, sum, x, sign);
}

/* For keys that are visible where the comparison `x` is `wanted`. */
static bool bound_by_comparison(finder *f, element x, bool wanted, bool is_soft)
{
    ig_graph *g = f->g;
    /* A visible key has sum < 0. */
    bool is_strict = (x.v->op == IG_OP_LT) == wanted;
    linear sum = {.index = ig_index_const(f->pool, is_strict ? 0 : -1)};
    if (!add_linear(f, &sum, operand(x, 0), wanted ? 1 : -1) ||
        !add_linear(f, &sum, operand(x, 1), wanted ? -1 : 1) ||
        (sum.slope != 1 && sum.slope != -1) || sum.index->min < -MAX_BOUND ||
        sum.index->max > MAX_BOUND)
        return false;
    bool is_end = sum.slope == 1;
    const ig_index *index = ig_index_affine(f->pool, sum.index, -sum.slope, !is_end);
    if (!sum.rest && (is_end ? index->min >= f->e.keys : index->max <= 0))
        return true;
    ig_value *bound = ig_value_iota(g, sum.rest ? INGOT_INT64 : INGOT_INT32, f->rows, index);
    if (sum.rest)
        bound =
            cast(g, clamp(g, binary(g, is_end ? IG_OP_SUB : IG_OP_ADD, bound, sum.rest), MAX_BOUND),
                 INGOT_INT32);
    narrow(f, is_end ? (ig_key_bounds){.end = bound} : (ig_key_bounds){.first = bound}, is_soft);
    return true;
}

/* ---- Searching a mask ---- */

/* Which scores share an element of a mask. */
typedef struct sharing {
    int64_t heads; /* consecutive batch entries */
    bool has_rows; /* it differs from query to query */
} sharing;

static void share_index(const finder *f, const ig_index *at, sharing *s)
{
    const ig_index *batch = ig_index_var(f->pool, BATCH, f->e.batch);
    s->has_rows |= (at->vars & IG_BIT(ROW)) != 0;
    for (int i = 0; i < at->count; i++) {
        const ig_atom *atom = at->terms[i].atom;
        if (atom->kind == IG_ATOM_DIV && atom->of == batch)
            s->heads = ig_gcd(s->heads, atom->n);
        else if (atom->kind != IG_ATOM_VAR)
            share_index(f, atom->of, s);
        else if (atom->var == BATCH)
            s->heads = 1;
    }
}

static void find_sharing(finder *f, element x, sharing *s)
{
    x = through_views(f, x);
    if (x.v->kind == IG_MAP && x.v->flags & IG_VALUE_EXPANDED && f->visits_left-- > 0) {
        for (int i = 0; i < x.v->arg_count; i++)
            find_sharing(f, operand(x, i), s);
    } else if (x.v->kind != IG_LITERAL && !ig_value_is_one_size(x.v)) {
        share_index(f, x.v->kind == IG_IOTA ? ig_index_at(f->pool, x.v->index, x.at) : x.at, s);
    }
}

/* The mask's distinct rows; null if searching them would not pay. Sets `row` to the one that each
 * of the scores' rows has. */
static ig_value *distinct_rows(finder *f, element x, const ig_index **row)
{
    ig_index_pool *pool = f->pool;
    sharing s = {.heads = f->e.batch};
    find_sharing(f, x, &s);
    int64_t queries = s.has_rows ? f->e.m : 1, rows = f->e.batch / s.heads * queries;
    if (f->e.keys < MIN_SEARCHED_KEYS || f->e.m < MIN_SEARCHED_QUERIES || rows == f->rows ||
        rows * f->e.keys > (x.v->is_constant ? MAX_SEARCHED_CONSTANT : IG_MAX_ELEMENTS))
        return NULL;
    const ig_index *batch = ig_index_div(pool, ig_index_var(pool, BATCH, f->e.batch), s.heads);
    *row = by_row(f, ig_index_mad(pool, batch, queries, ig_index_var(pool, ROW, queries)));
    const ig_index *at = ig_index_var(pool, 0, rows * f->e.keys),
                   *own = ig_index_div(pool, at, f->e.keys);
    const ig_index *values[] = {
        [BATCH] = ig_index_affine(pool, ig_index_div(pool, own, queries), s.heads, 0),
        [ROW] = ig_index_mod(pool, own, queries),
        [KEY] = ig_index_mod(pool, at, f->e.keys)};
    return ig_value_reindex(f->g, x.v, rows * f->e.keys,
                            ig_index_substitute(pool, x.at, values, IG_COUNT(values)));
}

/* `x` is a float that is added to the scores, or a bool that is `wanted` at visible keys. */
static void search(finder *f, element x, bool wanted, bool is_soft)
{
    ig_graph *g = f->g;
    const ig_index *row;
    ig_value *mask = distinct_rows(f, x, &row);
    if (!mask) {
        f->has_unknown = true;
        return;
    }
    ig_value *hides = mask, *is_plain = mask;
    if (mask->type != INGOT_BOOL) {
        hides =
            ig_unstored(binary(g, IG_OP_LE, mask, number_like(g, mask, hiding_level(mask->type))));
        ig_value *size = ig_unstored(ig_value_map(g, IG_OP_ABS, mask->type, mask, NULL, NULL));
        is_plain = ig_unstored(binary(g, IG_OP_LE, size, number_like(g, mask, MAX_BIAS)));
    } else {
        *(wanted ? &hides : &is_plain) =
            ig_unstored(ig_value_map(g, IG_OP_NOT, INGOT_BOOL, mask, NULL, NULL));
    }
    int64_t keys = f->e.keys, rows = mask->count / keys;
    const ig_index *key = ig_index_mod(f->pool, ig_index_var(f->pool, 0, mask->count), keys);
    ig_value *own = ig_value_iota(g, INGOT_INT32, mask->count, key);
    if (f->key_count.formula) {
        ig_value *end = ig_value_sizes(g, INGOT_INT32, mask->count, &f->key_count, 1);
        hides = ig_unstored(binary(g, IG_OP_OR, hides, ig_unstored(binary(g, IG_OP_LE, end, own))));
        is_plain =
            ig_unstored(binary(g, IG_OP_AND, is_plain, ig_unstored(binary(g, IG_OP_LT, own, end))));
    }
    ig_value *next =
        ig_value_iota(g, INGOT_INT32, mask->count, ig_index_affine(f->pool, key, 1, 1));
    ig_value *firsts =
        ig_value_map(g, IG_OP_WHERE, INGOT_INT32, hides, number_like(g, own, MAX_BOUND), own);
    ig_value *ends = ig_value_map(g, IG_OP_WHERE, INGOT_INT32, hides, number_like(g, own, 0), next);
    ig_value *first = ig_value_reduce(g, IG_OP_MIN, ig_unstored(firsts), rows, keys);
    ig_value *end = ig_value_reduce(g, IG_OP_MAX, ig_unstored(ends), rows, keys);
    ig_value *count =
        ig_value_reduce(g, IG_OP_ADD, ig_unstored(cast(g, is_plain, INGOT_INT32)), rows, keys);
    ig_value *is_solid = binary(g, IG_OP_EQ, count, binary(g, IG_OP_SUB, end, first));
    f->is_solid = combine(g, IG_OP_AND, f->is_solid, ig_value_reindex(g, is_solid, f->rows, row));
    narrow(f,
           (ig_key_bounds){ig_value_reindex(g, first, f->rows, row),
                           ig_value_reindex(g, end, f->rows, row)},
           is_soft);
}

/* ---- Walking the score ---- */

/* Keys are visible where the bool `x` is `wanted`. */
static void visit_condition(finder *f, element x, bool wanted, bool is_soft)
{
    x = through_views(f, x);
    const ig_value *v = x.v;
    if (has_dot(f, v) || f->visits_left-- <= 0) {
        f->has_unknown = true;
    } else if (ig_is_map(v, IG_OP_NOT)) {
        visit_condition(f, operand(x, 0), !wanted, is_soft);
    } else if (ig_is_map(v, wanted ? IG_OP_AND : IG_OP_OR)) {
        visit_condition(f, operand(x, 0), wanted, is_soft);
        visit_condition(f, operand(x, 1), wanted, is_soft);
    } else if (v->kind == IG_LITERAL) {
        f->has_unknown |= (v->literal.integer != 0) != wanted;
    } else if (!(ig_is_map(v, IG_OP_LT) || ig_is_map(v, IG_OP_LE)) ||
               !bound_by_comparison(f, x, wanted, is_soft)) {
        search(f, x, wanted, is_soft);
    }
}

/* Whether it is the dot, at most scaled or capped. */
static bool is_plain_score(const finder *f, const ig_value *v)
{
    if (v->kind == IG_LITERAL)
        return fabs(v->literal.real) <= MAX_BIAS && v->literal.real != 0;
    bool is_plain =
        has_dot(f, v) && (v->kind == IG_SCORE || v->op == IG_OP_MUL || v->op == IG_OP_DIV ||
                          v->op == IG_OP_TANH || v->op == IG_OP_CAST);
    for (int i = 0; i < v->arg_count && is_plain; i++)
        is_plain = !ig_is_repeated_arg(v, i) && is_plain_score(f, v->args[i]);
    return is_plain;
}

/* `x` is the score, or is added to it. `is_soft` if a later step may make its -inf finite. */
static void visit_term(finder *f, element x, bool is_soft)
{
    x = through_views(f, x);
    const ig_value *v = x.v;
    bool picks = ig_is_map(v, IG_OP_WHERE) || ig_is_map(v, IG_OP_MAX);
    int last = v->arg_count - 1;
    int hiding = !picks                         ? -1
                 : is_hiding(v->args[last])     ? last
                 : is_hiding(v->args[last - 1]) ? last - 1
                                                : -1;
    if (f->visits_left-- <= 0) {
        f->has_unknown = true;
    } else if (hiding >= 0) {
        is_soft |= v->args[hiding]->literal.real != -INFINITY;
        if (v->op == IG_OP_WHERE)
            visit_condition(f, operand(x, 0), hiding == last, is_soft);
        visit_term(f, operand(x, hiding == last ? last - 1 : last), is_soft);
    } else if (ig_is_map(v, IG_OP_ADD)) {
        visit_term(f, operand(x, 0), is_soft);
        visit_term(f, operand(x, 1), is_soft);
    } else if (ig_is_map(v, IG_OP_CAST) && ig_type_is_float(v->args[0]->type)) {
        visit_term(f, operand(x, 0), is_soft);
    } else if (has_dot(f, v)) {
        f->has_unknown |= !is_plain_score(f, v);
    } else if (v->kind == IG_LITERAL) {
        f->has_unknown |= !(fabs(v->literal.real) <= MAX_BIAS) ||
                          (v->literal.real != 0 && ++f->biases > MAX_BIASES);
    } else {
        f->has_unknown |= ++f->biases > MAX_BIASES;
        search(f, x, true, true);
    }
}

/* ---- The result ---- */

static ig_key_bounds with_both_ends(const finder *f, ig_key_bounds bounds)
{
    ig_value *zero = ig_value_literal(f->g, INGOT_INT32, f->rows, (ig_scalar){0});
    return (ig_key_bounds){bounds.first ? bounds.first : zero,
                           bounds.end ? bounds.end : number_like(f->g, zero, (double)f->e.keys)};
}

static const ig_index *as_index(const finder *f, const ig_value *v)
{
    return v->kind == IG_LITERAL ? ig_index_const(f->pool, v->literal.integer)
           : v->kind == IG_IOTA  ? v->index
                                 : NULL;
}

static bool is_never_empty(const finder *f, ig_key_bounds bounds)
{
    const ig_index *first = as_index(f, bounds.first), *end = as_index(f, bounds.end);
    return first && end && first->max < f->e.keys && end->min > 0 &&
           ig_index_mad(f->pool, first, -1, end)->min > 0;
}

static ig_key_bounds choose_bounds(const finder *f)
{
    ig_graph *g = f->g;
    ig_key_bounds hard = with_both_ends(f, f->hard), all = with_both_ends(f, f->all);
    if (!f->has_soft || f->has_unknown)
        return f->hard.first || f->hard.end ? hard : (ig_key_bounds){0};
    if (!f->is_solid && is_never_empty(f, all))
        return all;
    ig_key_bounds whole = with_both_ends(f, (ig_key_bounds){0});
    ig_value *has_key = binary(g, IG_OP_LT, binary(g, IG_OP_MAX, all.first, whole.first),
                               binary(g, IG_OP_MIN, all.end, whole.end));
    has_key = combine(g, IG_OP_AND, has_key, f->is_solid);
    return (ig_key_bounds){
        ig_value_map(g, IG_OP_WHERE, INGOT_INT32, has_key, all.first, hard.first),
        ig_value_map(g, IG_OP_WHERE, INGOT_INT32, has_key, all.end, hard.end)};
}

ig_key_bounds ig_find_key_bounds(ig_graph *g, const ig_value *attention, ig_value *score,
                                 ig_value_list steps)
{
    ig_extents e = attention->extents;
    if (e.keys < MIN_KEYS || e.keys > MAX_BOUND)
        return (ig_key_bounds){0};
    finder f = {.g = g,
                .pool = g->indices,
                .e = e,
                .rows = e.batch * e.m,
                .key_count = attention->key_count,
                .steps = steps,
                .visits_left = MAX_VISITS};
    const int64_t extents[] = {[BATCH] = e.batch, [ROW] = e.m, [KEY] = e.keys};
    visit_term(&f, (element){score, ig_position(f.pool, extents, BATCH, ROW, KEY)}, false);
    return choose_bounds(&f);
}
