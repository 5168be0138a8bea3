/* Translates expressions into a tile loop's instructions. The parts of an address or a guard that
 * are not sums of strides become ordinary int64 arithmetic. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/tile_loop_code.h"

struct ig_tile_loop_builder {
    ig_cpu_routine *routine;
    const ig_space *space;
    IG_LIST(ig_instruction) code;
    const ig_tile_loop_source *sources;
    int *values; /* of each expression, or IG_NONE until it is needed */
    bool *is_missing;
    ig_table atoms; /* their values, as int pointers */
};

ig_tile_loop_builder *ig_tile_loop_begin(ig_cpu_routine *routine, const ig_space *space,
                                         const ig_tile_loop_source *sources)
{
    int count = routine->group->expr_count;
    ig_tile_loop_builder *b = IG_NEW(routine->arena, ig_tile_loop_builder, 1);
    *b = (ig_tile_loop_builder){.routine = routine,
                                .space = space,
                                .sources = sources,
                                .values = IG_NEW(routine->arena, int, count),
                                .is_missing = IG_NEW(routine->arena, bool, count)};
    for (int i = 0; i < count; i++)
        b->values[i] = IG_NONE;
    return b;
}

static int emit(ig_tile_loop_builder *b, ig_instruction in)
{
    in.size = (ptrdiff_t)ingot_type_size(ig_cell_type(in.type));
    in.axes = in.access ? ig_linear_axes(&in.access->address) : 0;
    for (int i = 0; i < in.arg_count; i++)
        in.axes |= b->code.items[in.args[i]].axes;
    for (int i = 0; i < in.bound_count; i++)
        in.axes |= ig_linear_axes(&in.bounds[i].value);
    IG_PUSH(b->routine->arena, b->code, in);
    return (int)b->code.count - 1;
}

int ig_tile_loop_literal(ig_tile_loop_builder *b, ingot_type type, ig_scalar value)
{
    ig_instruction in = {.code = IG_CODE_LITERAL, .type = type};
    ig_scalar_store(ig_cell_type(type), in.literal, 0, value);
    return emit(b, in);
}

static int emit_int64(ig_tile_loop_builder *b, int64_t value)
{
    return ig_tile_loop_literal(b, INGOT_INT64, (ig_scalar){.integer = value});
}

/* `result` is a cast's target. */
static int emit_map(ig_tile_loop_builder *b, ig_op op, ingot_type result, const int *args)
{
    ig_instruction in = {
        .code = IG_CODE_MAP, .type = ig_compute_type(result), .arg_count = ig_op_arity(op)};
    memcpy(in.args, args, (size_t)in.arg_count * sizeof *args);
    ingot_type type = b->code.items[args[in.arg_count - 1]].type;
    if (op == IG_OP_CAST && type == result)
        return args[0];
    in.operation = ig_tile_op_make(b->routine->isa, op, type, result);
    return emit(b, in);
}

int ig_tile_loop_apply(ig_tile_loop_builder *b, ig_op op, const int args[3])
{
    const ingot_type type = b->code.items[args[ig_op_arity(op) - 1]].type;
    return emit_map(b, op, ig_op_gives_bool(op) ? INGOT_BOOL : type, args);
}

static int emit_binary(ig_tile_loop_builder *b, ig_op op, int x, int y)
{
    return ig_tile_loop_apply(b, op, (const int[3]){x, y});
}

/* ---- Addresses and guards ---- */

static const ig_tile_loop_access *new_access(ig_tile_loop_builder *b, ig_tile_loop_access access)
{
    access.size = (ptrdiff_t)ingot_type_size(access.type);
    return IG_COPY(b->routine->arena, ig_tile_loop_access, &access, 1);
}

static const ig_tile_loop_access *access_local(ig_tile_loop_builder *b, const ig_local *local)
{
    return new_access(b, (ig_tile_loop_access){.tensor = local->is_tensor ? local->tensor : IG_NONE,
                                               .local = local->offset,
                                               .type = local->type,
                                               .address = local->address});
}

static const ig_tile_loop_access *access_tensor(ig_tile_loop_builder *b, int tensor,
                                                const ig_linear *address)
{
    return new_access(b, (ig_tile_loop_access){.tensor = tensor,
                                               .type = b->routine->group->tensors[tensor].type,
                                               .address = *address});
}

static int emit_index(ig_tile_loop_builder *b, const ig_index *index, ingot_type type);

static int emit_atom(ig_tile_loop_builder *b, const ig_atom *atom)
{
    if (atom->kind == IG_ATOM_VAR)
        return b->values[b->routine->group->checks[atom->var]];
    const int *known = ig_table_get(&b->atoms, atom->key);
    if (known)
        return *known;
    int value = emit_index(b, atom->of, INGOT_INT64);
    if (atom->kind != IG_ATOM_WITHIN)
        value = emit_binary(b, atom->kind == IG_ATOM_DIV ? IG_OP_DIV : IG_OP_REM, value,
                            emit_int64(b, atom->n));
    ig_arena *arena = b->routine->arena;
    ig_table_put(arena, &b->atoms, atom->key, IG_COPY(arena, int, &value, 1));
    return value;
}

static int emit_sum(ig_tile_loop_builder *b, int x, int y)
{
    return x == IG_NONE ? y : y == IG_NONE ? x : emit_binary(b, IG_OP_ADD, x, y);
}

/* Puts what it can of `index` in `linear`. The rest is the sum of two values, each of which may be
 * IG_NONE: the terms that run along the same axes as the last one, and the others. */
static void split_index_in_three(ig_tile_loop_builder *b, const ig_index *index, ig_linear *linear,
                                 int rest[2])
{
    rest[0] = rest[1] = IG_NONE;
    *linear = (ig_linear){.offset = index->offset};
    for (int i = index->count - 1; i >= 0; i--) {
        const ig_term *term = &index->terms[i];
        ig_linear simple;
        if (ig_space_atom(b->space, term->atom, &simple)) {
            ig_linear_add(linear, &simple, term->scale);
            continue;
        }
        int value = emit_atom(b, term->atom);
        if (term->scale != 1)
            value = emit_binary(b, IG_OP_MUL, value, emit_int64(b, term->scale));
        bool differs =
            rest[0] != IG_NONE && b->code.items[rest[0]].axes != b->code.items[value].axes;
        rest[differs] = emit_sum(b, rest[differs], value);
    }
}

/* The same, but it returns the whole rest. */
static int split_index(ig_tile_loop_builder *b, const ig_index *index, ig_linear *linear)
{
    int rest[2];
    split_index_in_three(b, index, linear, rest);
    return emit_sum(b, rest[0], rest[1]);
}

/* `type` is int32 or int64. */
static int emit_index(ig_tile_loop_builder *b, const ig_index *index, ingot_type type)
{
    ig_tile_loop_access sum = {.tensor = IG_NONE, .type = type};
    int rest = split_index(b, index, &sum.address);
    int value = emit(
        b, (ig_instruction){.code = IG_CODE_LINEAR, .type = type, .access = new_access(b, sum)});
    if (rest == IG_NONE)
        return value;
    return emit_binary(b, IG_OP_ADD, value, emit_map(b, IG_OP_CAST, type, (const int[3]){rest}));
}

/* Turns the linear guards into bounds of `load`. Returns the value that says whether the other
 * guards hold, or IG_NONE if there are none. */
static int split_guards(ig_tile_loop_builder *b, const ig_expr *expr, ig_instruction *load)
{
    ig_linear_bound *bounds = IG_NEW(b->routine->arena, ig_linear_bound, expr->guard_count);
    int rest = IG_NONE;
    load->bounds = bounds;
    for (int i = 0; i < expr->guard_count; i++) {
        ig_guard guard = expr->guards[i];
        ig_linear_bound bound = {.limit = guard.limit};
        if (ig_space_index(b->space, guard.index, &bound.value)) {
            bounds[load->bound_count++] = ig_space_simplify_bound(b->space, bound);
            continue;
        }
        int value = emit_index(b, guard.index, INGOT_INT64);
        int above = emit_binary(b, IG_OP_LE, emit_int64(b, 0), value);
        int below = emit_binary(b, IG_OP_LT, value, emit_int64(b, guard.limit));
        int holds = emit_binary(b, IG_OP_AND, above, below);
        rest = rest == IG_NONE ? holds : emit_binary(b, IG_OP_AND, rest, holds);
    }
    return rest;
}

static int emit_inside(ig_tile_loop_builder *b, const ig_expr *expr)
{
    ig_instruction bounded = {.code = IG_CODE_LOAD, .type = INGOT_BOOL};
    int rest = split_guards(b, expr, &bounded), value = emit(b, bounded);
    return rest == IG_NONE ? value : emit_binary(b, IG_OP_AND, value, rest);
}

static int emit_load(ig_tile_loop_builder *b, const ig_expr *expr)
{
    ig_linear address;
    int offsets[2];
    split_index_in_three(b, expr->index, &address, offsets);
    ig_instruction load = {.code = IG_CODE_LOAD,
                           .type = expr->type,
                           .access = access_tensor(b, expr->tensor, &address)};
    if (offsets[0] == IG_NONE && split_guards(b, expr, &load) == IG_NONE)
        return emit(b, load);
    for (int i = 0; i < 2; i++)
        offsets[i] = offsets[i] == IG_NONE ? emit_int64(b, 0) : offsets[i];
    return emit(b, (ig_instruction){.code = IG_CODE_GATHER,
                                    .type = expr->type,
                                    .arg_count = 3,
                                    .args = {offsets[0], emit_inside(b, expr), offsets[1]},
                                    .access = load.access});
}

static int emit_check(ig_tile_loop_builder *b, const ig_expr *expr, int index)
{
    if (b->code.items[index].type == INGOT_UINT64) { /* so that none is taken for a negative one */
        int largest = ig_tile_loop_literal(b, INGOT_UINT64, (ig_scalar){.integer = INT64_MAX});
        index = emit_binary(b, IG_OP_MIN, index, largest);
    }
    if (b->code.items[index].type != INGOT_INT32)
        index = emit_map(b, IG_OP_CAST, INGOT_INT64, (const int[3]){index});
    return emit(b, (ig_instruction){.code = IG_CODE_CHECK,
                                    .type = INGOT_INT64,
                                    .arg_count = 2,
                                    .args = {index, emit_inside(b, expr)},
                                    .check = expr,
                                    .extent = expr->arg_count > 1
                                                  ? &b->routine->group->exprs[expr->args[1]]
                                                  : NULL});
}

/* ---- Masks ---- */

/* Adds an int32 value to `sum`, if it is a sum of strides that cannot overflow. */
static bool add_linear(const ig_tile_loop_builder *b, int value, int64_t sign, int depth,
                       ig_linear *sum)
{
    enum { MAX_DEPTH = 3, MAX_REACH = 1 << 27 };
    const ig_instruction *in = &b->code.items[value];
    const ig_op op = in->operation.op;
    if (in->type != INGOT_INT32)
        return false;
    if (in->code == IG_CODE_MAP)
        return depth < MAX_DEPTH && (op == IG_OP_ADD || op == IG_OP_SUB) &&
               add_linear(b, in->args[0], sign, depth + 1, sum) &&
               add_linear(b, in->args[1], op == IG_OP_ADD ? sign : -sign, depth + 1, sum);
    if (in->code != IG_CODE_LITERAL && in->code != IG_CODE_LINEAR)
        return false;
    const ig_linear own =
        in->access ? in->access->address
                   : (ig_linear){.offset = ig_scalar_load(in->type, in->literal, 0).integer};
    int64_t reach = llabs(own.offset);
    for (int axis = 1; axis < IG_SPACE_AXES; axis++)
        reach += llabs(own.scales[axis]) * b->space->axes[axis].extent;
    ig_linear_add(sum, &own, sign);
    return reach < MAX_REACH;
}

/* Has a load take a comparison of positions as its bound, as for a triangle of a matrix. Each line
 * is then a copy and a fill, which long lines repay. Returns IG_NONE for any other operation. */
static int emit_masked_load(ig_tile_loop_builder *b, const ig_expr *expr, const int args[3])
{
    enum { SHORTEST_LINE = 512 };
    const ig_instruction *code = b->code.items, *test = &code[args[0]];
    ig_instruction load = code[args[1]];
    ig_linear_bound bound = {.value.offset = -(test->operation.op == IG_OP_LT), .limit = INT32_MAX};
    if (expr->op != IG_OP_WHERE || b->routine->group->kind != IG_GROUP_ROWS ||
        b->space->axes[b->space->count - 1].extent < SHORTEST_LINE || test->code != IG_CODE_MAP ||
        (test->operation.op != IG_OP_LT && test->operation.op != IG_OP_LE) ||
        load.code != IG_CODE_LOAD || !load.access || load.bound_count > 0 ||
        code[args[2]].code != IG_CODE_LITERAL ||
        !add_linear(b, test->args[1], 1, 0, &bound.value) ||
        !add_linear(b, test->args[0], -1, 0, &bound.value))
        return IG_NONE;
    load.bounds = IG_COPY(b->routine->arena, ig_linear_bound, &bound, 1);
    load.bound_count = 1;
    memcpy(load.literal, code[args[2]].literal, sizeof load.literal);
    return emit(b, load);
}

/* ---- Operations that share a pass ---- */

int ig_slope_of_leak(const ig_expr *exprs, const ig_expr *expr)
{
    if (expr->kind != IG_EXPR_MAP || expr->op != IG_OP_WHERE || expr->type != INGOT_FLOAT32)
        return IG_NONE;
    const int x = expr->args[2];
    const ig_expr *test = &exprs[expr->args[0]], *product = &exprs[expr->args[1]];
    const ig_expr *zero = &exprs[test->args[1]];
    bool is_leak = test->kind == IG_EXPR_MAP && test->op == IG_OP_LT && test->args[0] == x &&
                   zero->kind == IG_EXPR_LITERAL && zero->literal.real == 0 &&
                   product->kind == IG_EXPR_MAP && product->op == IG_OP_MUL &&
                   product->args[0] == x;
    return is_leak ? product->args[1] : IG_NONE;
}

/* Merges a clamp into the addition before it, as in a bias and a ReLU, to save a pass. Returns
 * IG_NONE if the operation is something else. */
static int emit_clamp(ig_tile_loop_builder *b, ig_op op, int x, int y)
{
    const ig_isa *isa = b->routine->isa;
    ig_instruction sum = b->code.items[x];
    if (sum.code != IG_CODE_MAP || sum.type != INGOT_FLOAT32 || sum.operation.op != IG_OP_ADD ||
        b->code.items[y].code != IG_CODE_LITERAL)
        return IG_NONE;
    float bounds[2] = {-INFINITY, INFINITY}, *bound = &bounds[op == IG_OP_MIN];
    if (sum.operation.routine == isa->chains[IG_CHAIN_ADD_CLAMP])
        memcpy(bounds, sum.literal, sizeof bounds);
    if (!isinf(*bound))
        return IG_NONE;
    memcpy(bound, b->code.items[y].literal, sizeof *bound);
    if (!(bounds[0] < bounds[1]) || bounds[1] == 0) /* the routine keeps a -0 at an upper bound */
        return IG_NONE;
    memcpy(sum.literal, bounds, sizeof bounds);
    sum.operation.routine = isa->chains[IG_CHAIN_ADD_CLAMP];
    sum.operation.has_bounds = true;
    return emit(b, sum);
}

/* As in a softmax, which need not give a whole quotient exactly. */
static bool is_normalised_exponential(const ig_expr *exprs, const ig_expr *expr)
{
    const ig_expr *x = &exprs[expr->args[0]], *total = &exprs[expr->args[1]];
    return expr->op == IG_OP_DIV && expr->type == INGOT_FLOAT32 && x->kind == IG_EXPR_MAP &&
           x->op == IG_OP_EXP && total->kind == IG_EXPR_REDUCE && total->op == IG_OP_ADD &&
           total->args[0] == expr->args[0];
}

static bool is_exponential_below_maximum(const ig_expr *exprs, const ig_expr *expr)
{
    const ig_expr *x = &exprs[expr->args[0]], *top = &exprs[x->args[1]];
    return expr->op == IG_OP_EXP && expr->type == INGOT_FLOAT32 && x->kind == IG_EXPR_MAP &&
           x->op == IG_OP_SUB && top->kind == IG_EXPR_REDUCE && top->op == IG_OP_MAX &&
           top->args[0] == x->args[0];
}

/* An operation on two float32 values that has a routine of its own. */
static int emit_routine(ig_tile_loop_builder *b, ig_map_fn routine, int x, int y)
{
    int value = emit_binary(b, IG_OP_MUL, x, y);
    b->code.items[value].operation.routine = routine;
    return value;
}

/* Returns IG_NONE if the operation is something else. */
static int emit_quantize(ig_tile_loop_builder *b, const ig_expr *expr)
{
    ig_quantizer q;
    ig_instruction in = {.code = IG_CODE_QUANTIZE, .type = expr->type, .arg_count = 3};
    const ig_group *group = b->routine->group;
    const uint8_t *table = group->store_count > 0 && expr == &group->exprs[group->stores->expr]
                               ? ig_tabulate_activation(b->routine->arena, group, &expr)
                               : NULL;
    if (!ig_match_quantizer(group, expr, &q, in.args))
        return IG_NONE;
    q.table = table;
    for (int i = 0; i < in.arg_count; i++)
        in.args[i] = in.args[i] >= 0
                         ? b->values[in.args[i]]
                         : ig_tile_loop_literal(b, INGOT_FLOAT32, (ig_scalar){.real = i == 2});
    in.byte_maps = ig_byte_isa_beside(b->routine->isa)->maps;
    in.quantizer = IG_COPY(b->routine->arena, ig_quantizer, &q, 1);
    for (int i = 0; i < in.arg_count; i++) {
        if (in.args[i] == IG_NONE) /* a value that an earlier tile loop has kept hides it */
            return IG_NONE;
    }
    return emit(b, in);
}

/* Whether it casts bytes that are loaded, with their padding, to the type that they have. */
static bool keeps_bytes(const ig_expr *expr, const ig_instruction *load)
{
    if (expr->op != IG_OP_CAST || !ig_is_byte(expr->target) || load->code != IG_CODE_LOAD ||
        !load->access || load->access->type != expr->target)
        return false;
    ig_scalar padding = ig_scalar_load(load->type, load->literal, 0);
    return ig_scalar_cast(load->type, expr->target, padding).integer == padding.integer;
}

static int emit_operation(ig_tile_loop_builder *b, const ig_expr *expr, const int args[3])
{
    int quantized = emit_quantize(b, expr);
    if (quantized != IG_NONE)
        return quantized;
    int masked = emit_masked_load(b, expr, args);
    if (masked != IG_NONE)
        return masked;
    if (keeps_bytes(expr, &b->code.items[args[0]]))
        return args[0];
    const ig_expr *exprs = b->routine->group->exprs;
    if (ig_is_padded_load(exprs, expr) && b->code.items[args[1]].code == IG_CODE_LOAD) {
        ig_instruction load = b->code.items[args[1]];
        memcpy(load.literal, b->code.items[args[2]].literal, sizeof load.literal);
        return emit(b, load);
    }
    int slope = ig_slope_of_leak(exprs, expr);
    if (slope != IG_NONE && b->values[slope] != IG_NONE)
        return emit_routine(b, b->routine->isa->chains[IG_CHAIN_LEAK], args[2], b->values[slope]);
    const int *terms = exprs[expr->args[0]].args;
    if (is_exponential_below_maximum(exprs, expr) && b->values[terms[0]] != IG_NONE &&
        b->values[terms[1]] != IG_NONE)
        return emit_routine(b, b->routine->isa->chains[IG_CHAIN_EXP_BELOW], b->values[terms[0]],
                            b->values[terms[1]]);
    if (is_normalised_exponential(exprs, expr)) {
        int one = ig_tile_loop_literal(b, expr->type, (ig_scalar){.real = 1});
        return emit_binary(b, IG_OP_MUL, args[0], emit_binary(b, IG_OP_DIV, one, args[1]));
    }
    if (expr->op == IG_OP_NOT) {
        ig_scalar ones = ig_scalar_apply(IG_OP_NOT, expr->type, &(ig_scalar){.integer = 0});
        return emit_binary(b, IG_OP_XOR, args[0], ig_tile_loop_literal(b, expr->type, ones));
    }
    bool bounds = expr->op == IG_OP_MIN || expr->op == IG_OP_MAX;
    int clamped = bounds ? emit_clamp(b, expr->op, args[0], args[1]) : IG_NONE;
    if (clamped != IG_NONE)
        return clamped;
    return emit_map(b, expr->op, expr->op == IG_OP_CAST ? expr->target : expr->type, args);
}

/* ---- Values and effects ---- */

static int emit_expr(ig_tile_loop_builder *b, const ig_expr *expr, const int args[3])
{
    switch (expr->kind) {
    case IG_EXPR_LITERAL:
        return ig_tile_loop_literal(b, expr->type, expr->literal);
    case IG_EXPR_INDEX:
        return emit_index(b, expr->index, INGOT_INT32);
    case IG_EXPR_INSIDE:
        return emit_inside(b, expr);
    case IG_EXPR_LOAD:
        return emit_load(b, expr);
    case IG_EXPR_CHECK:
        return emit_check(b, expr, args[0]);
    default:
        assert(expr->kind == IG_EXPR_MAP);
        return emit_operation(b, expr, args);
    }
}

static int emit_local(ig_tile_loop_builder *b, ingot_type type, const ig_local *local)
{
    return emit(
        b, (ig_instruction){.code = IG_CODE_LOAD, .type = type, .access = access_local(b, local)});
}

static int emit_stencil(ig_tile_loop_builder *b, ingot_type type, const ig_stencil *stencil)
{
    const ig_tile_loop_access *source =
        access_tensor(b, stencil->source.tensor, &stencil->source.address);
    return emit(b, (ig_instruction){.code = IG_CODE_STENCIL,
                                    .type = type,
                                    .access = source,
                                    .bounds = stencil->bounds,
                                    .bound_count = stencil->bound_count,
                                    .stencil = stencil});
}

static int emit_value(ig_tile_loop_builder *b, int place)
{
    const ig_expr *expr = &b->routine->group->exprs[place];
    ig_tile_loop_source source = b->sources[place];
    if (source.local)
        return emit_local(b, expr->type, source.local);
    if (source.stencil)
        return emit_stencil(b, expr->type, source.stencil);
    int args[3] = {0};
    for (int i = 0; i < expr->arg_count; i++)
        args[i] = b->values[expr->args[i]];
    return emit_expr(b, expr, args);
}

/* Marks the expressions that `root` needs, down to those that have a value or a source. */
static void mark_missing(ig_tile_loop_builder *b, int root)
{
    const ig_group *group = b->routine->group;
    bool *is_missing = b->is_missing;
    is_missing[root] = true;
    for (int i = root; i >= 0; i--) {
        is_missing[i] &= b->values[i] == IG_NONE;
        if (is_missing[i] && !b->sources[i].local && !b->sources[i].stencil)
            ig_group_mark_operands(group, i, is_missing);
    }
}

int ig_tile_loop_value(ig_tile_loop_builder *b, int expr)
{
    mark_missing(b, expr);
    for (int i = 0; i <= expr; i++) {
        if (b->is_missing[i])
            b->values[i] = emit_value(b, i);
    }
    return b->values[expr];
}

int ig_tile_loop_index(ig_tile_loop_builder *b, const ig_index *index)
{
    for (int var = IG_VAR_GATHERED; var < IG_MAX_VARS; var++) {
        if (index->vars & IG_BIT(var))
            ig_tile_loop_value(b, b->routine->group->checks[var]);
    }
    return emit_index(b, index, INGOT_INT32);
}

static ig_instruction effect(ig_tile_loop_builder *b, ig_opcode code, int value,
                             const ig_tile_loop_access *to)
{
    return (ig_instruction){.code = code,
                            .type = b->code.items[value].type,
                            .arg_count = 1,
                            .args = {value},
                            .access = to};
}

void ig_tile_loop_store(ig_tile_loop_builder *b, const ig_store *store)
{
    int value = ig_tile_loop_value(b, store->expr);
    ig_linear address;
    int offset = split_index(b, store->index, &address);
    ig_instruction in = effect(b, offset == IG_NONE ? IG_CODE_STORE : IG_CODE_SCATTER, value,
                               access_tensor(b, store->tensor, &address));
    if (offset != IG_NONE)
        in.args[in.arg_count++] = offset;
    emit(b, in);
    in = effect(b, IG_CODE_OVERFLOW, value, NULL);
    in.fault = b->routine->group->tensors[store->tensor].overflow_code;
    if (in.fault)
        emit(b, in);
}

void ig_tile_loop_store_local(ig_tile_loop_builder *b, int value, const ig_local *local)
{
    emit(b, effect(b, IG_CODE_STORE, value, access_local(b, local)));
}

void ig_tile_loop_reduce(ig_tile_loop_builder *b, ig_op op, int value, const ig_local *local)
{
    ig_instruction in = effect(b, IG_CODE_REDUCE, value, access_local(b, local));
    bool widens = in.type == INGOT_FLOAT32 && local->type == INGOT_FLOAT64;
    ingot_type total = widens ? INGOT_FLOAT64 : in.type;
    in.operation = ig_tile_op_make(b->routine->isa, op, total, total);
    if (widens) {
        assert(op == IG_OP_ADD);
        in.operation.types[1] = INGOT_FLOAT32;
        in.operation.routine = b->routine->isa->add_to_doubles;
    }
    emit(b, in);
}

const ig_tile_loop *ig_tile_loop_finish(ig_tile_loop_builder *b, const int64_t sizes[IG_SPACE_AXES])
{
    ig_cpu_routine *routine = b->routine;
    ig_tile_loop *tile_loop = IG_NEW(routine->arena, ig_tile_loop, 1);
    *tile_loop = (ig_tile_loop){
        .isa = routine->isa, .space = b->space, .code = b->code.items, .count = (int)b->code.count};
    size_t bytes = ig_tile_loop_split_and_schedule(routine->arena, tile_loop, sizes);
    if (bytes > routine->workspace_bytes)
        routine->workspace_bytes = bytes;
    return tile_loop;
}
