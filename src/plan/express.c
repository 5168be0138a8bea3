/* Translates values into a group's expressions, by a recursive walk from each stored value. */
#include "plan/express.h"

#include <assert.h>

#include "base/checked.h"

/* The walk recurses as deep as a cluster is long, some 600 values, and a thread may have only 512
 * KB of stack. So whatever makes an ig_expr is kept out of the walk's own frames. */
#define OUT_OF_LINE __attribute__((noinline))

/* The conditions under which an element is wanted at all: those of every view on the way to it. */
typedef struct conditions {
    const ig_guard *guards;
    int count;
    ig_key key;
} conditions;

static void check_range(ig_expr_builder *x, int64_t magnitude)
{
    if (magnitude > INT32_MAX)
        ig_raise(x->arena, INGOT_LIMIT_EXCEEDED,
                 "an index reaches %" PRId64 ", past the limit of 2^31 - 1", magnitude);
}

const ig_index *ig_express_index(ig_expr_builder *x, const ig_index *index)
{
    check_range(x, ig_max(ig_max(index->max, -index->min), index->peak));
    return ig_index_unwrap(x->pool, index);
}

static uint64_t index_vars(const ig_expr_builder *x, const ig_index *index)
{
    uint64_t vars = index->vars;
    for (int var = IG_VAR_GATHERED; var < IG_VAR_GATHERED + x->check_count; var++)
        vars |= index->vars & IG_BIT(var) ? x->exprs.items[x->checks[var]].vars : 0;
    return vars;
}

static int *find(const ig_expr_builder *x, ig_key key)
{
    return ig_table_get(&x->known, key);
}

static int remember(ig_expr_builder *x, ig_key key, int expr)
{
    ig_table_put(x->arena, &x->known, key, IG_COPY(x->arena, int, &expr, 1));
    return expr;
}

static int add(ig_expr_builder *x, ig_expr e, conditions when)
{
    ig_key index = e.index ? e.index->key : (ig_key){0};
    ig_key key = IG_KEY(e.kind, e.type, e.op, e.target, (uint64_t)e.args[0], (uint64_t)e.args[1],
                        (uint64_t)e.args[2], (uint64_t)e.literal.integer, (uint64_t)e.tensor,
                        (uint64_t)e.extent, e.wraps | e.is_trusted << 1, index.low, index.high,
                        when.key.low, when.key.high);
    if (find(x, key))
        return *find(x, key);
    e.guards = when.guards;
    e.guard_count = when.count;
    for (int i = 0; i < e.arg_count && e.kind != IG_EXPR_REDUCE; i++)
        e.vars |= x->exprs.items[e.args[i]].vars;
    for (int i = 0; i < e.guard_count; i++)
        e.vars |= index_vars(x, e.guards[i].index);
    e.vars |= e.index ? index_vars(x, e.index) : 0;
    if (e.kind == IG_EXPR_CHECK) {
        e.var = IG_VAR_GATHERED + x->check_count++;
        if (e.var == IG_MAX_VARS)
            ig_raise(x->arena, INGOT_LIMIT_EXCEEDED, "too many indices are gathered at once");
        x->checks[e.var] = (int)x->exprs.count;
    }
    IG_PUSH(x->arena, x->exprs, e);
    x->key = ig_key_join(x->key, key);
    return remember(x, key, (int)x->exprs.count - 1);
}

static int add_plain(ig_expr_builder *x, ig_expr e)
{
    return add(x, e, (conditions){0});
}

OUT_OF_LINE static int add_cast(ig_expr_builder *x, int operand, ingot_type target)
{
    if (x->exprs.items[operand].type == target)
        return operand;
    return add_plain(x, (ig_expr){.kind = IG_EXPR_MAP,
                                  .type = ig_compute_type(target),
                                  .op = IG_OP_CAST,
                                  .target = target,
                                  .arg_count = 1,
                                  .args = {operand}});
}

OUT_OF_LINE static int add_map(ig_expr_builder *x, ig_op op, ingot_type type, const int *args,
                               int count)
{
    ig_expr e = {.kind = IG_EXPR_MAP, .type = ig_compute_type(type), .op = op, .arg_count = count};
    for (int i = 0; i < count; i++)
        e.args[i] = args[i];
    return add_plain(x, e);
}

OUT_OF_LINE static int add_inside(ig_expr_builder *x, conditions when)
{
    return add(x, (ig_expr){.kind = IG_EXPR_INSIDE, .type = INGOT_BOOL}, when);
}

OUT_OF_LINE static int add_load(ig_expr_builder *x, ig_value *v, const ig_index *position,
                                conditions when)
{
    ig_expr load = {.kind = IG_EXPR_LOAD,
                    .type = ig_compute_type(v->type),
                    .index = ig_express_index(x, position),
                    .tensor = x->tensor_of(x->context, v)};
    return add(x, load, when);
}

OUT_OF_LINE static conditions add_condition(ig_expr_builder *x, conditions when, ig_guard guard)
{
    ig_guard *guards = IG_NEW(x->arena, ig_guard, when.count + 1);
    for (int i = 0; i < when.count; i++)
        guards[i] = when.guards[i];
    guards[when.count] = guard;
    ig_key index = guard.index->key;
    return (conditions){
        guards, when.count + 1,
        IG_KEY(when.key.low, when.key.high, index.low, index.high, (uint64_t)guard.limit)};
}

/* ---- Run-time sizes ---- */

/* `position` is among the sizes. */
OUT_OF_LINE static int add_sizes(ig_expr_builder *x, ingot_type type, const ig_size *sizes,
                                 int64_t count, const ig_index *position, conditions when)
{
    type = ig_compute_type(type);
    size_t first = ig_size_table_add(x->arena, x->sizes, type, sizes, (size_t)count);
    const ig_index *index = ig_index_affine(x->pool, position, count > 1, (int64_t)first);
    ig_expr load = {.kind = IG_EXPR_LOAD,
                    .type = type,
                    .index = ig_express_index(x, index),
                    .tensor = x->sizes_tensor(x->context, type)};
    return add(x, load, count > 1 ? when : (conditions){0});
}

int ig_express_size(ig_expr_builder *x, ingot_type type, ig_size size)
{
    return add_sizes(x, type, &size, 1, ig_index_const(x->pool, 0), (conditions){0});
}

/* It cannot fail, so no guard matters to it. */
OUT_OF_LINE static int add_trusted_check(ig_expr_builder *x, int index, int64_t extent)
{
    return add_plain(x, (ig_expr){.kind = IG_EXPR_CHECK,
                                  .type = INGOT_UINT32,
                                  .arg_count = 1,
                                  .args = {index},
                                  .extent = extent,
                                  .is_trusted = true});
}

static const ig_index *checked_var(const ig_expr_builder *x, int check)
{
    return ig_index_var(x->pool, x->exprs.items[check].var, x->exprs.items[check].extent);
}

ig_guard ig_express_before(ig_expr_builder *x, const ig_index *index, ig_size size, int64_t limit)
{
    int padding = ig_express_size(x, INGOT_INT32, ig_size_sub(limit, size));
    const ig_index *amount = checked_var(x, add_trusted_check(x, padding, limit));
    return (ig_guard){ig_express_index(x, ig_index_mad(x->pool, amount, 1, index)), limit};
}

int ig_express_where_inside(ig_expr_builder *x, const ig_guard *guards, int count, int expr)
{
    conditions all = {0};
    for (int i = 0; i < count; i++)
        all = add_condition(x, all, guards[i]);
    if (count == 0)
        return expr;
    ingot_type type = x->exprs.items[expr].type;
    int inside = add_inside(x, all);
    int zero = add_plain(x, (ig_expr){.kind = IG_EXPR_LITERAL, .type = type});
    return add_map(x, IG_OP_WHERE, type, (int[]){inside, expr, zero}, 3);
}

/* ---- Values ---- */

static int express(ig_expr_builder *x, ig_value *v, const ig_index *position, conditions when);

static int express_map(ig_expr_builder *x, ig_value *v, const ig_index *position, conditions when)
{
    int args[3] = {0};
    for (int i = 0; i < v->arg_count; i++)
        args[i] = express(x, v->args[i], position, when);
    if (v->op == IG_OP_CAST)
        return add_cast(x, args[0], v->type);
    int result = add_map(x, v->op, v->type, args, v->arg_count);
    bool picks_operand = v->op == IG_OP_WHERE || v->op == IG_OP_MIN || v->op == IG_OP_MAX;
    return ig_type_is_integer(v->type) && !picks_operand ? add_cast(x, result, v->type) : result;
}

/* The bounds check of an index operand of a view or a scatter. */
OUT_OF_LINE static int express_check(ig_expr_builder *x, const ig_value *user, int arg,
                                     const ig_index *position, conditions when)
{
    bool is_view = user->kind == IG_VIEW;
    ig_value *index = user->args[arg];
    ig_size extent = is_view ? user->view.extents[arg - IG_VIEW_INDICES]
                             : user->placing.extents[arg - IG_SCATTER_INDICES];
    if (ig_is_trusted(user, arg))
        return add_trusted_check(x, express(x, index, position, when), extent.bound);
    ig_expr check = {.kind = IG_EXPR_CHECK,
                     .type = INGOT_UINT32,
                     .arg_count = 1,
                     .args = {express(x, index, position, when)},
                     .extent = extent.bound,
                     .wraps = (is_view ? user->view.wraps : user->placing.wraps) &&
                              ig_type_is_signed(index->type),
                     .origin = user->origin};
    if (extent.formula)
        check.args[check.arg_count++] = ig_express_size(x, INGOT_INT32, extent);
    return add(x, check, when);
}

/* An index check runs only if an expression needs it, and no address does when the axis has one
 * element or is broadcast. A bad index must still fail, so if `used` lacks the check's variable
 * this returns where(check, result, result). */
static int keep_check(ig_expr_builder *x, int check, uint64_t used, int result)
{
    if (used & IG_BIT(x->exprs.items[check].var) || x->exprs.items[check].is_trusted)
        return result;
    int choice = add_cast(x, check, INGOT_BOOL);
    return add_map(x, IG_OP_WHERE, x->exprs.items[result].type, (int[]){choice, result, result}, 3);
}

/* `vars` has the position, and then the variable of each check. */
static int express_checked_view(ig_expr_builder *x, ig_value *v, const ig_index *const *vars,
                                conditions when)
{
    const ig_index *position = vars[0];
    int var_count = 1 + v->arg_count - IG_VIEW_INDICES;
    conditions own = {0}, all = when;
    for (int i = 0; i < v->view.guard_count; i++) {
        ig_guard guard = v->view.guards[i];
        guard.index = ig_index_substitute(x->pool, guard.index, vars, var_count);
        guard = ig_guard_make(x->pool, guard.index, guard.limit);
        if (ig_guard_never(guard))
            return express(x, v->args[IG_VIEW_OTHERWISE], position, when);
        if (ig_guard_always(guard))
            continue;
        guard.index = ig_express_index(x, guard.index);
        own = add_condition(x, own, guard);
        all = add_condition(x, all, guard);
    }
    const ig_index *index = ig_index_substitute(x->pool, v->view.index, vars, var_count);
    int source = express(x, v->args[IG_VIEW_SOURCE], index, all);
    ig_value *fill = v->args[IG_VIEW_OTHERWISE];
    bool fills_zero = fill->kind == IG_LITERAL && fill->literal.integer == 0;
    if (own.count == 0 || (fills_zero && x->exprs.items[source].kind == IG_EXPR_LOAD))
        return source;
    int inside = add_inside(x, own);
    int otherwise = express(x, fill, position, when);
    return add_map(x, IG_OP_WHERE, v->type, (int[]){inside, source, otherwise}, 3);
}

static int express_view(ig_expr_builder *x, ig_value *v, const ig_index *position, conditions when)
{
    int count = v->arg_count - IG_VIEW_INDICES, *checks = IG_NEW(x->arena, int, count);
    const ig_index **vars = IG_NEW(x->arena, const ig_index *, 1 + count);
    vars[0] = position;
    for (int i = 0; i < count; i++) {
        checks[i] = express_check(x, v, IG_VIEW_INDICES + i, position, when);
        vars[1 + i] = checked_var(x, checks[i]);
    }
    int result = express_checked_view(x, v, vars, when);
    for (int i = 0; i < count; i++)
        result = keep_check(x, checks[i], x->exprs.items[result].vars, result);
    return result;
}

/* The variables, among these, that the cluster runs over. */
static uint64_t live_vars(const ig_expr_builder *x, uint64_t vars)
{
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        vars &= x->fusion->clusters[x->cluster].extents[var] > 1 ? UINT64_MAX : ~IG_BIT(var);
    return vars;
}

OUT_OF_LINE static int express_reduction(ig_expr_builder *x, ig_value *v, const ig_index *row)
{
    const ig_index *k = ig_index_var(x->pool, IG_VAR_K, v->extents.k);
    int operand = ig_express(x, v->args[0], ig_index_mad(x->pool, row, v->extents.k, k));
    int total = add_plain(x, (ig_expr){.kind = IG_EXPR_REDUCE,
                                       .type = ig_compute_type(v->type),
                                       .vars = row->vars,
                                       .op = v->op,
                                       .arg_count = 1,
                                       .args = {operand}});
    return ig_type_is_integer(v->type) ? add_cast(x, total, v->type) : total;
}

/* A value whose operands, if it has any, are not expressed here. */
OUT_OF_LINE static int express_leaf(ig_expr_builder *x, const ig_value *v, const ig_index *position)
{
    const uint64_t rows = IG_BIT(IG_VAR_BATCH) | IG_BIT(IG_VAR_M);
    ingot_type type = ig_compute_type(v->type);
    switch (v->kind) {
    case IG_LITERAL:
        return add_plain(x,
                         (ig_expr){.kind = IG_EXPR_LITERAL, .type = type, .literal = v->literal});
    case IG_IOTA: {
        const ig_index *index = ig_express_index(x, ig_index_at(x->pool, v->index, position));
        return add_cast(
            x, add_plain(x, (ig_expr){.kind = IG_EXPR_INDEX, .type = INGOT_INT32, .index = index}),
            v->type);
    }
    case IG_SCORE:
        return add_plain(x, (ig_expr){.kind = IG_EXPR_DOT,
                                      .type = type,
                                      .vars = live_vars(x, rows | IG_BIT(IG_VAR_KEY))});
    case IG_SCAN: {
        int total =
            add_plain(x, (ig_expr){.kind = IG_EXPR_RESULT, .type = type, .vars = position->vars});
        return ig_type_is_integer(v->type) ? add_cast(x, total, v->type) : total;
    }
    default:
        assert(v->kind == IG_MATMUL || v->kind == IG_ATTENTION || v->kind == IG_SORT ||
               v->kind == IG_FFT);
        return add_plain(x, (ig_expr){.kind = IG_EXPR_RESULT,
                                      .type = type,
                                      .vars = live_vars(x, rows | IG_BIT(IG_VAR_N))});
    }
}

static int express_computed(ig_expr_builder *x, ig_value *v, const ig_index *position,
                            conditions when)
{
    assert(!ig_value_is_anchor(v) || x->fusion->position_of[v->id] == position);
    switch (v->kind) {
    case IG_MAP:
        return express_map(x, v, position, when);
    case IG_VIEW:
        return express_view(x, v, position, when);
    case IG_SIZES:
        return add_sizes(x, v->type, v->sizes.items, v->sizes.count, position, when);
    case IG_REDUCE:
        return express_reduction(x, v, position);
    default:
        return express_leaf(x, v, position);
    }
}

static int express(ig_expr_builder *x, ig_value *v, const ig_index *position, conditions when)
{
    ig_key key = IG_KEY(v->id, position->key.low, position->key.high, when.key.low, when.key.high);
    if (find(x, key))
        return *find(x, key);
    int cluster = x->fusion->cluster_of[v->id];
    if (v->kind == IG_INPUT || x->fusion->is_weight[v->id] ||
        (cluster != IG_NO_CLUSTER && cluster < x->cluster))
        return remember(x, key, add_load(x, v, position, when));
    if (!v->is_constant && v->kind != IG_SIZES)
        IG_PUSH(x->arena, x->origins, v->origin);
    for (int i = 0; i < v->more_origin_count; i++)
        IG_PUSH(x->arena, x->origins, v->more_origins[i]);
    return remember(x, key, express_computed(x, v, position, when));
}

int ig_express(ig_expr_builder *x, ig_value *v, const ig_index *position)
{
    return express(x, v, position, (conditions){0});
}

int ig_express_address(ig_expr_builder *x, const ig_value *scatter, int *mask)
{
    const int64_t *sizes = scatter->placing.sizes;
    const ig_index *vars[IG_MAX_VARS] = {
        [IG_PLACING_BATCH] = ig_index_var(x->pool, IG_VAR_BATCH, sizes[IG_PLACING_BATCH]),
        [IG_PLACING_ROW] = ig_index_var(x->pool, IG_VAR_M, sizes[IG_PLACING_ROW]),
        [IG_PLACING_COLUMN] = ig_index_var(x->pool, IG_VAR_N, sizes[IG_PLACING_COLUMN])};
    for (int i = IG_SCATTER_INDICES; i < scatter->arg_count; i++) {
        int check = express_check(x, scatter, i, vars[IG_PLACING_ROW], (conditions){0});
        vars[i] = checked_var(x, check);
        *mask = keep_check(x, check, vars[i]->vars, *mask);
    }
    const ig_index *address =
        ig_index_substitute(x->pool, scatter->placing.address, vars, scatter->arg_count);
    return add_plain(x, (ig_expr){.kind = IG_EXPR_INDEX,
                                  .type = INGOT_INT32,
                                  .index = ig_express_index(x, address)});
}
