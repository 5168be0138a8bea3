/* Analyses of a fused group: dependencies, float16 ranges, its name and printed form, and its
 * cost. */
#include "graph/group.h"

#include <math.h>

#include "base/checked.h"
#include "graph/recurrence.h"

static void mark_checks(const ig_group *group, const ig_index *index, bool *needed)
{
    for (int var = IG_VAR_GATHERED; var < IG_MAX_VARS && index->vars >> var; var++) {
        if (index->vars & IG_BIT(var))
            needed[group->checks[var]] = true;
    }
}

void ig_group_mark_operands(const ig_group *group, int expr, bool *needed)
{
    const ig_expr *e = &group->exprs[expr];
    for (int i = 0; i < e->arg_count && e->kind != IG_EXPR_REDUCE; i++)
        needed[e->args[i]] = true;
    for (int i = 0; i < e->guard_count; i++)
        mark_checks(group, e->guards[i].index, needed);
    if (e->index)
        mark_checks(group, e->index, needed);
}

void ig_group_mark(const ig_group *group, int root, bool *needed)
{
    needed[root] = true;
    for (int i = root; i >= 0; i--) {
        if (needed[i])
            ig_group_mark_operands(group, i, needed);
    }
}

const ig_expr *ig_group_size_of_var(const ig_group *group, int var)
{
    const ig_expr *check = &group->exprs[group->checks[var]], *load = &group->exprs[check->args[0]];
    bool is_size = check->is_trusted && load->kind == IG_EXPR_LOAD && load->vars == 0 &&
                   load->type == INGOT_INT32 && group->tensors[load->tensor].is_sizes;
    return is_size ? load : NULL;
}

bool ig_group_can_fault(const ig_group *group)
{
    bool can_fault = false;
    for (int i = 0; i < group->expr_count; i++)
        can_fault |= group->exprs[i].kind == IG_EXPR_CHECK && !group->exprs[i].is_trusted;
    for (int check = 0; check <= group->tensor_count; check++)
        can_fault |= ig_group_overflow_code(group, check) != 0;
    return can_fault;
}

/* The ends of float16's range that an expression's finite values stay within. */
enum { FITS_BELOW = 1, FITS_ABOVE = 2, FITS = FITS_BELOW | FITS_ABOVE };

static bool is_half_literal(const ig_expr *e)
{
    return e->kind == IG_EXPR_LITERAL && fabs(e->literal.real) <= IG_FLOAT16_MAX;
}

static int range_of_map(const ig_expr *exprs, const ig_expr *e, const uint8_t *ranges)
{
    int last = e->args[e->arg_count - 1];
    switch (e->op) {
    case IG_OP_SIN:
    case IG_OP_COS:
    case IG_OP_TANH:
    case IG_OP_SIGMOID:
    case IG_OP_ERF:
        return FITS;
    case IG_OP_CAST:
        return e->target == INGOT_FLOAT16 || exprs[last].type == INGOT_BOOL ? FITS : ranges[last];
    case IG_OP_NEG:
    case IG_OP_ABS:
        return ranges[last] == FITS ? FITS : 0;
    case IG_OP_WHERE:
        return ranges[e->args[1]] & ranges[last];
    case IG_OP_MIN:
    case IG_OP_MAX: {
        bool clamps = is_half_literal(&exprs[e->args[0]]) || is_half_literal(&exprs[last]);
        int clamped_end = e->op == IG_OP_MAX ? FITS_BELOW : FITS_ABOVE;
        return (ranges[e->args[0]] & ranges[last]) | (clamps ? clamped_end : 0);
    }
    default:
        return 0;
    }
}

static int range_of(const ig_group *group, const ig_expr *e, const uint8_t *ranges)
{
    switch (e->type == INGOT_FLOAT32 ? e->kind : IG_EXPR_INDEX) {
    case IG_EXPR_LITERAL:
        return ig_overflows_half((float)e->literal.real) ? 0 : FITS;
    case IG_EXPR_LOAD:
        return group->tensors[e->tensor].type == INGOT_FLOAT16 ? FITS : 0;
    case IG_EXPR_MAP:
        return range_of_map(group->exprs, e, ranges);
    case IG_EXPR_REDUCE:
        return e->op == IG_OP_MIN || e->op == IG_OP_MAX ? ranges[e->args[0]] : 0;
    default:
        return 0;
    }
}

const bool *ig_group_fits_half(ig_arena *arena, const ig_group *group)
{
    uint8_t *ranges = IG_NEW(arena, uint8_t, group->expr_count);
    bool *fits = IG_NEW(arena, bool, group->expr_count);
    for (int i = 0; i < group->expr_count; i++) {
        ranges[i] = (uint8_t)range_of(group, &group->exprs[i], ranges);
        fits[i] = ranges[i] == FITS;
    }
    return fits;
}

char *ig_group_name(ig_arena *arena, const ig_group *group)
{
    static const int order[] = {IG_VAR_BATCH, IG_VAR_M, IG_VAR_KEY, IG_VAR_N, IG_VAR_K};
    static const char *const kinds[] = {[IG_GROUP_ROWS] = "reduce",
                                        [IG_GROUP_MATMUL] = "matmul",
                                        [IG_GROUP_ATTENTION] = "attention",
                                        [IG_GROUP_SCATTER] = "scatter",
                                        [IG_GROUP_SCAN] = "scan",
                                        [IG_GROUP_SORT] = "sort",
                                        [IG_GROUP_FFT] = "fft",
                                        [IG_GROUP_SUPPRESS] = "suppress",
                                        [IG_GROUP_RECURRENCE] = "recurrence"};
    bool is_map = group->kind == IG_GROUP_ROWS && group->extents[IG_VAR_K] == 1;
    ig_text text = {0};
    ig_append(arena, &text, "%s",
              group->host_step ? group->host_step->name
              : is_map         ? "map"
                               : kinds[group->kind]);
    char separator = '_';
    for (size_t i = 0; i < IG_COUNT(order); i++) {
        int var = order[i];
        bool is_matmul_extent =
            ig_group_has_matmul(group) && var != IG_VAR_BATCH && var != IG_VAR_KEY;
        if (group->extents[var] > 1 || var == IG_VAR_M || is_matmul_extent) {
            ig_append(arena, &text, "%c%" PRId64, separator, group->extents[var]);
            separator = 'x';
        }
    }
    return text.chars;
}

static void print_expr(ig_arena *arena, ig_text *text, const ig_expr *e)
{
    static const char *const kinds[] = {"literal", "index",   "inside", "load",  "",
                                        "check",   "reduce ", "dot",    "result"};
    ig_append(arena, text, "%s %s", ingot_type_name(e->op == IG_OP_CAST ? e->target : e->type),
              kinds[e->kind]);
    if (e->kind == IG_EXPR_MAP || e->kind == IG_EXPR_REDUCE)
        ig_append(arena, text, "%s", ig_op_name(e->op));
    for (int i = 0; i < e->arg_count; i++)
        ig_append(arena, text, " e%d", e->args[i]);
    if (e->kind == IG_EXPR_LITERAL && ig_type_is_float(e->type))
        ig_append(arena, text, " %.9g", e->literal.real);
    else if (e->kind == IG_EXPR_LITERAL)
        ig_append(arena, text, " %" PRId64, e->literal.integer);
    else if (e->kind == IG_EXPR_CHECK)
        ig_append(arena, text, " as v%d < %" PRId64, e->var, e->extent);
    else if (e->kind == IG_EXPR_LOAD)
        ig_append(arena, text, " t%d at", e->tensor);
    if (e->index) {
        ig_append(arena, text, " ");
        ig_index_print(arena, text, e->index);
    }
    for (int i = 0; i < e->guard_count; i++) {
        ig_append(arena, text, "%s0 <= ", i ? " and " : " if ");
        ig_index_print(arena, text, e->guards[i].index);
        ig_append(arena, text, " < %" PRId64, e->guards[i].limit);
    }
}

void ig_group_print(ig_arena *arena, ig_text *text, const ig_group *group)
{
    static const char *const vars[] = {"batch", "M", "N", "K", "key"};
    ig_append(arena, text, "%s\n", ig_group_name(arena, group));
    for (int var = 0; var < IG_VAR_GATHERED; var++) {
        if (group->extents[var] > 1)
            ig_append(arena, text, "  v%d: %s < %" PRId64 "\n", var, vars[var],
                      group->extents[var]);
    }
    for (int t = 0; t < group->tensor_count; t++)
        ig_append(arena, text, "  t%d: %s[%" PRId64 "]\n", t,
                  ingot_type_name(group->tensors[t].type), group->tensors[t].count);
    for (int i = 0; i < group->expr_count; i++) {
        ig_append(arena, text, "  e%d = ", i);
        print_expr(arena, text, &group->exprs[i]);
        ig_append(arena, text, "\n");
    }
    if (group->store_count == 0)
        return;
    if (group->kind == IG_GROUP_SORT)
        ig_append(arena, text, "  a = e%d\n", group->a);
    else if (group->kind != IG_GROUP_ROWS)
        ig_append(arena, text, "  a = e%d, b = e%d\n", group->a, group->b);
    if (group->kind != IG_GROUP_ROWS && group->kind != IG_GROUP_FFT && !ig_group_has_matmul(group))
        ig_append(arena, text, "  by %s\n",
                  group->op == IG_OVERWRITE ? "overwriting" : ig_op_name(group->op));
    if (group->kind == IG_GROUP_ATTENTION)
        ig_append(arena, text, "  score = e%d, values = e%d\n", group->score, group->values);
    for (int i = 0; i < group->padded_var_count; i++) {
        ig_padded_var p = group->padded_vars[i];
        ig_append(arena, text, "  only where v%d %% %" PRId64 " < e%d\n", p.var, p.period, p.end);
    }
    if (group->has_key_range)
        ig_append(arena, text, "  keys from e%d to e%d\n", group->first_key, group->end_key);
    for (int i = 0; i < group->store_count; i++) {
        const ig_store *store = &group->stores[i];
        ig_append(arena, text, "  store e%d in t%d at ", store->expr, store->tensor);
        ig_index_print(arena, text, store->index);
        ig_append(arena, text, "\n");
    }
}

/* How often an expression over these variables is evaluated, if nothing is repeated. */
static double iteration_count(const ig_group *group, uint64_t vars)
{
    double count = 1;
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        count *= vars & IG_BIT(var) ? (double)group->extents[var] : 1;
    return count;
}

uint64_t ig_group_bytes(const ig_group *group)
{
    uint64_t bytes = 0;
    for (int t = 0; t < group->tensor_count; t++) {
        const ig_group_tensor *tensor = &group->tensors[t];
        double touched = tensor->is_written || group->store_count == 0 ? (double)tensor->count : 0;
        if (tensor->is_written && group->kind == IG_GROUP_SCATTER)
            touched = iteration_count(group, UINT64_MAX);
        for (int i = 0; i < group->expr_count; i++) {
            if (group->exprs[i].kind == IG_EXPR_LOAD && group->exprs[i].tensor == t)
                touched += iteration_count(group, group->exprs[i].vars);
        }
        int64_t count = touched < (double)tensor->count ? (int64_t)touched : tensor->count;
        bytes += (uint64_t)count * ingot_type_size(tensor->type);
    }
    return bytes;
}

uint64_t ig_group_flops(const ig_group *group)
{
    const uint64_t rows = IG_BIT(IG_VAR_BATCH) | IG_BIT(IG_VAR_M) | IG_BIT(IG_VAR_KEY);
    double k = (double)group->extents[IG_VAR_K], flops = 0;
    double n = (double)group->extents[IG_VAR_N];
    if (ig_group_has_matmul(group))
        flops = 2 * iteration_count(group, rows) * (group->kind == IG_GROUP_MATMUL ? k * n : k + n);
    else if (group->recurrence)
        flops = 2 * iteration_count(group, UINT64_MAX) * group->recurrence->gate_count;
    else if (group->kind == IG_GROUP_SORT)
        flops = iteration_count(group, rows) * k * (64 - __builtin_clzll((uint64_t)k));
    else if (group->kind == IG_GROUP_FFT)
        flops = 5 * iteration_count(group, rows) * k * log2(k);
    else if (group->kind != IG_GROUP_ROWS)
        flops = iteration_count(group, UINT64_MAX);
    for (int i = 0; i < group->expr_count && group->kind == IG_GROUP_ROWS; i++) {
        const ig_expr *e = &group->exprs[i];
        if (e->kind == IG_EXPR_MAP || e->kind == IG_EXPR_REDUCE)
            flops +=
                iteration_count(group, e->kind == IG_EXPR_MAP ? e->vars : rows | IG_BIT(IG_VAR_K));
    }
    return flops < 0x1p63 ? (uint64_t)flops : IG_BIT(63);
}
