#include "cpu/epilogue.h"

#include <math.h>

#include "cpu/block.h"

static bool match_operand(const ig_group *group, const ig_expr *load, ig_epilogue_operand *operand)
{
    int64_t strides[IG_VAR_GATHERED] = {0};
    if (!ig_find_strides(load, strides) || strides[IG_VAR_N] != 1 ||
        group->tensors[load->tensor].type != INGOT_FLOAT32)
        return false;
    *operand = (ig_epilogue_operand){load->tensor, load->index, strides[IG_VAR_M]};
    return true;
}

static bool is_map(const ig_expr *expr, ig_op op)
{
    return expr->kind == IG_EXPR_MAP && expr->op == op;
}

/* Whether `x` is the matmul's result, plus at most a bias and one more tensor. */
static bool match_sum(const ig_group *group, const ig_expr *x, ig_simple_epilogue *e)
{
    while (is_map(x, IG_OP_ADD)) {
        ig_epilogue_operand term;
        int side = group->exprs[x->args[1]].kind == IG_EXPR_LOAD;
        if (!match_operand(group, &group->exprs[x->args[side]], &term))
            return false;
        ig_epilogue_operand *role = term.row_stride == 0 && !e->bias.index ? &e->bias : &e->addend;
        if (role->index)
            return false;
        *role = term;
        x = &group->exprs[x->args[1 - side]];
    }
    return x->kind == IG_EXPR_RESULT;
}

const ig_simple_epilogue *ig_simple_epilogue_match(const ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    const ig_store *store = &group->stores[0];
    ig_simple_epilogue e = {.low = -INFINITY, .high = INFINITY};
    if (group->store_count != 1 ||
        !match_operand(
            group, &(ig_expr){.kind = IG_EXPR_LOAD, .tensor = store->tensor, .index = store->index},
            &e.out))
        return NULL;
    const ig_expr *exprs = group->exprs, *x = &exprs[store->expr];
    for (; is_map(x, IG_OP_MIN) || is_map(x, IG_OP_MAX); x = &exprs[x->args[0]]) {
        float *bound = x->op == IG_OP_MIN ? &e.high : &e.low;
        if (exprs[x->args[1]].kind != IG_EXPR_LITERAL || !isinf(*bound))
            return NULL;
        *bound = (float)exprs[x->args[1]].literal.real;
        if (!(e.low < e.high))
            return NULL;
    }
    int slope = ig_slope_of_leak(exprs, x);
    if (slope >= 0) {
        if (!match_operand(group, &exprs[slope], &e.slopes) || e.slopes.row_stride != 0)
            return NULL;
        x = &exprs[x->args[2]];
    }
    return match_sum(group, x, &e) ? IG_COPY(routine->arena, ig_simple_epilogue, &e, 1) : NULL;
}

static ig_tile locate(const ig_epilogue_operand *operand, const ig_frame *frame,
                      const int64_t *vars)
{
    if (!operand->index)
        return (ig_tile){0};
    return (ig_tile){(char *)frame->tensors[operand->tensor] +
                         4 * ig_index_eval(operand->index, vars),
                     4 * operand->row_stride, 4};
}

ig_finish ig_simple_epilogue_at(const ig_simple_epilogue *e, const ig_frame *frame,
                                const ig_range ranges[IG_VAR_GATHERED])
{
    int64_t vars[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        vars[var] = ranges[var].first;
    return (ig_finish){.out = locate(&e->out, frame, vars),
                       .addend = locate(&e->addend, frame, vars),
                       .bias = locate(&e->bias, frame, vars).data,
                       .slopes = locate(&e->slopes, frame, vars).data,
                       .low = e->low,
                       .high = e->high};
}
