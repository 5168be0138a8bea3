/* Builds fused groups by hand, and evaluates them an element at a time as graph/group.h defines
 * them, with sums in float64. It shares no code with the CPU routines. */
#ifndef TESTS_UNIT_GROUP_REFERENCE_H
#define TESTS_UNIT_GROUP_REFERENCE_H

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "graph/group.h"

enum { MOST_EXPRS = 48, MOST_TENSORS = 8 };

typedef struct sketch {
    ig_arena *arena;
    ig_index_pool pool;
    uint64_t random;
    ig_group group;
    ig_expr exprs[MOST_EXPRS];
    ig_store stores[MOST_TENSORS];
    ig_group_tensor tensors[MOST_TENSORS];
    void *data[MOST_TENSORS];
} sketch;

/* ---- Building ---- */

/* From `low` to `high`, both included. */
static int64_t pick(sketch *s, int64_t low, int64_t high)
{
    s->random = s->random * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)(s->random >> 33) % (high - low + 1);
}

static void start_group(sketch *s, ig_group_kind kind, ig_extents e)
{
    s->group =
        (ig_group){kind,
                   {ig_max(e.batch, 1), e.m, ig_max(e.n, 1), ig_max(e.k, 1), ig_max(e.keys, 1)},
                   .exprs = s->exprs,
                   .stores = s->stores,
                   .tensors = s->tensors};
}

/* Misaligned, and filled with random values whose sums are mostly exact in any order. */
static int add_tensor(sketch *s, ingot_type type, int64_t count)
{
    int tensor = s->group.tensor_count++;
    s->tensors[tensor] = (ig_group_tensor){type, .count = count};
    s->data[tensor] = (char *)ig_alloc(s->arena, (size_t)count * ingot_type_size(type) + 1, 1) + 1;
    for (int64_t i = 0; i < count; i++) {
        ig_scalar x = {.integer = type == INGOT_BOOL ? pick(s, 0, 1) : pick(s, -99, 99)};
        if (ig_type_is_float(type))
            x.real = (double)x.integer / 64;
        ig_scalar_store(type, s->data[tensor], i, x);
    }
    return tensor;
}

static const ig_index *variable(sketch *s, int var)
{
    return ig_index_var(&s->pool, var, s->group.extents[var]);
}

static const ig_index *digit(sketch *s, int var, int64_t place, int64_t extent)
{
    return ig_index_mod(&s->pool, ig_index_div(&s->pool, variable(s, var), place), extent);
}

static const ig_index *mad(sketch *s, const ig_index *a, int64_t scale, const ig_index *b)
{
    return ig_index_mad(&s->pool, a, scale, b);
}

/* Where [BATCH][outer][inner] lies in a dense array. */
static const ig_index *dense(sketch *s, int outer, int inner)
{
    const int64_t *extents = s->group.extents;
    return mad(s, mad(s, variable(s, IG_VAR_BATCH), extents[outer], variable(s, outer)),
               extents[inner], variable(s, inner));
}

static int add_expr(sketch *s, ig_expr expr)
{
    expr.vars = expr.index ? expr.index->vars : 0;
    for (int i = 0; i < expr.arg_count; i++)
        expr.vars |= s->exprs[expr.args[i]].vars;
    for (int i = 0; i < expr.guard_count; i++)
        expr.vars |= expr.guards[i].index->vars;
    s->exprs[s->group.expr_count] = expr;
    return s->group.expr_count++;
}

static int add_literal(sketch *s, double x)
{
    return add_expr(s, (ig_expr){IG_EXPR_LITERAL, INGOT_FLOAT32, .literal.real = x});
}

static int add_guarded_load(sketch *s, int tensor, const ig_index *index, const ig_guard *guards,
                            int count)
{
    return add_expr(s, (ig_expr){IG_EXPR_LOAD, ig_compute_type(s->tensors[tensor].type),
                                 .index = index, .tensor = tensor, .guard_count = count,
                                 .guards = IG_COPY(s->arena, ig_guard, guards, count)});
}

/* Of a new tensor that is just large enough. */
static int add_load(sketch *s, ingot_type type, const ig_index *index)
{
    return add_guarded_load(s, add_tensor(s, type, index->max + 1), index, NULL, 0);
}

/* Unused operands are ignored. */
static int add_map(sketch *s, ig_op op, int x, int y, int z)
{
    ingot_type type = ig_op_gives_bool(op) ? INGOT_BOOL : s->exprs[op == IG_OP_WHERE ? y : x].type;
    return add_expr(
        s, (ig_expr){IG_EXPR_MAP, type, .op = op, .arg_count = ig_op_arity(op), .args = {x, y, z}});
}

static int add_reduce(sketch *s, ig_op op, int x)
{
    return add_expr(
        s, (ig_expr){IG_EXPR_REDUCE, s->exprs[x].type, .op = op, .arg_count = 1, .args = {x}});
}

static void add_store(sketch *s, int expr, ingot_type type, const ig_index *index)
{
    int tensor = add_tensor(s, type, index->max + 1);
    s->tensors[tensor].is_written = true;
    s->data[tensor] = ig_alloc(s->arena, (size_t)index->max + 1, ingot_type_size(type));
    s->stores[s->group.store_count++] = (ig_store){expr, tensor, index};
}

/* ---- Evaluating ---- */

typedef struct reference {
    const sketch *s;
    int64_t vars[IG_MAX_VARS];
    ig_scalar totals[MOST_EXPRS]; /* of the current row's reductions */
    double *weights;              /* of the current row's keys */
    uint32_t failure;
} reference;

static ig_scalar evaluate(reference *r, int place);

static bool guards_hold(reference *r, const ig_expr *e)
{
    for (int var = IG_VAR_GATHERED; var < IG_MAX_VARS && e->vars >> var; var++) {
        if (e->vars >> var & 1)
            r->vars[var] = evaluate(r, r->s->group.checks[var]).integer;
    }
    bool holds = true;
    for (int i = 0; i < e->guard_count; i++)
        holds = holds && ig_guard_holds(e->guards[i], r->vars);
    return holds;
}

static ig_scalar sum_products(reference *r, int var, int a, int b)
{
    if (ig_is_byte(r->s->group.left_type)) {
        ig_scalar whole = {0};
        for (r->vars[var] = 0; r->vars[var] < r->s->group.extents[var]; r->vars[var]++)
            whole.integer += evaluate(r, a).integer * evaluate(r, b).integer;
        return whole;
    }
    double sum = 0;
    for (r->vars[var] = 0; r->vars[var] < r->s->group.extents[var]; r->vars[var]++)
        sum += (a < 0 ? r->weights[r->vars[var]] : evaluate(r, a).real) * evaluate(r, b).real;
    return (ig_scalar){.real = sum};
}

static ig_scalar check_index(reference *r, const ig_expr *e, int64_t index)
{
    index += e->wraps && index < 0 ? e->extent : 0;
    if (index >= 0 && index < e->extent)
        return (ig_scalar){.integer = index};
    r->failure = e->origin + 1;
    return (ig_scalar){0};
}

static ig_scalar evaluate(reference *r, int place)
{
    const ig_group *g = &r->s->group;
    const ig_expr *e = &g->exprs[place];
    ig_scalar args[3] = {{0}};
    for (int i = 0; i < e->arg_count && e->kind != IG_EXPR_REDUCE; i++)
        args[i] = evaluate(r, e->args[i]);
    switch (e->kind) {
    case IG_EXPR_LITERAL:
        return e->literal;
    case IG_EXPR_INDEX:
        return (ig_scalar){.integer = ig_index_eval(e->index, r->vars)};
    case IG_EXPR_INSIDE:
        return (ig_scalar){.integer = guards_hold(r, e)};
    case IG_EXPR_LOAD:
        return !guards_hold(r, e)
                   ? (ig_scalar){0}
                   : ig_scalar_load(g->tensors[e->tensor].type, r->s->data[e->tensor],
                                    ig_index_eval(e->index, r->vars));
    case IG_EXPR_MAP:
        return e->op == IG_OP_CAST
                   ? ig_scalar_cast(g->exprs[e->args[0]].type, e->target, args[0])
                   : ig_scalar_apply(e->op, g->exprs[e->args[e->arg_count - 1]].type, args);
    case IG_EXPR_CHECK:
        return check_index(r, e, args[0].integer);
    case IG_EXPR_REDUCE:
        return r->totals[place];
    default:
        return e->kind == IG_EXPR_RESULT && g->kind == IG_GROUP_ATTENTION
                   ? sum_products(r, IG_VAR_KEY, -1, g->values)
                   : sum_products(r, IG_VAR_K, g->a, g->b);
    }
}

static void find_totals(reference *r)
{
    const ig_group *g = &r->s->group;
    for (int i = 0; i < g->expr_count; i++) {
        const ig_expr *e = &g->exprs[i];
        if (e->kind != IG_EXPR_REDUCE)
            continue;
        ingot_type type = ig_type_is_float(e->type) ? INGOT_FLOAT64 : e->type;
        r->totals[i] = ig_scalar_identity(e->op, type);
        for (int64_t d = 0; d < g->extents[IG_VAR_K]; d++) {
            r->vars[IG_VAR_K] = d;
            r->totals[i] =
                ig_scalar_apply(e->op, type, (ig_scalar[]){r->totals[i], evaluate(r, e->args[0])});
        }
    }
}

static void find_weights(reference *r)
{
    const ig_group *g = &r->s->group;
    double top = -INFINITY, total = 0;
    for (int64_t k = 0; k < g->extents[IG_VAR_KEY]; k++) {
        r->vars[IG_VAR_KEY] = k;
        r->weights[k] = evaluate(r, g->score).real;
        top = fmax(top, r->weights[k]);
    }
    for (int64_t k = 0; k < g->extents[IG_VAR_KEY]; k++)
        total += exp(r->weights[k] - top);
    for (int64_t k = 0; k < g->extents[IG_VAR_KEY]; k++)
        r->weights[k] = isnan(total) && g->zero_nan_rows ? 0 : exp(r->weights[k] - top) / total;
}

/* Writes the stores into `outputs`, by tensor, and returns what ig_cpu_run should. */
static uint32_t evaluate_group(const sketch *s, void *const *outputs)
{
    const ig_group *g = &s->group;
    const int inner = g->kind == IG_GROUP_ROWS ? IG_VAR_K : IG_VAR_N;
    reference r = {s, .weights = IG_NEW(s->arena, double, g->extents[IG_VAR_KEY])};
    for (int64_t row = 0; row < g->extents[IG_VAR_BATCH] * g->extents[IG_VAR_M]; row++) {
        r.vars[IG_VAR_BATCH] = row / g->extents[IG_VAR_M];
        r.vars[IG_VAR_M] = row % g->extents[IG_VAR_M];
        if (g->kind == IG_GROUP_ATTENTION)
            find_weights(&r);
        find_totals(&r);
        for (const ig_store *store = g->stores; store < g->stores + g->store_count; store++) {
            for (int64_t i = 0; i < (store->index->vars >> inner & 1 ? g->extents[inner] : 1);
                 i++) {
                r.vars[inner] = i;
                ig_scalar x = evaluate(&r, store->expr);
                ig_scalar_store(g->tensors[store->tensor].type, outputs[store->tensor],
                                ig_index_eval(store->index, r.vars), x);
            }
        }
    }
    return r.failure;
}

#endif
