/* Interval analysis of a finished kernel's words, to bound its loops. */
#include "kir/loops.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "kir/builder.h"

/* The word equals one of low..high modulo 2^32. The ends may be negative, so that the interval of a
 * difference can include 0 without covering every word. */
typedef struct interval {
    int64_t low, high;
} interval;

/* Shifts an interval by a multiple of 2^32 into [least, least + 2^32). If it would wrap around
 * there, returns that whole range. */
static interval rebase(interval x, int64_t least)
{
    int64_t low = least + (uint32_t)(x.low - least), high = low + (x.high - x.low);
    return high <= least + UINT32_MAX ? (interval){low, high}
                                      : (interval){least, least + UINT32_MAX};
}

static interval as_unsigned(interval x)
{
    return rebase(x, 0);
}

static interval as_signed(interval x)
{
    return rebase(x, INT32_MIN);
}

static interval exactly(uint32_t x)
{
    return (interval){x, x};
}

static interval at_most(uint64_t high)
{
    return (interval){0, high < UINT32_MAX ? (int64_t)high : UINT32_MAX};
}

/* Keeps the numbers small, however long a chain of sums is. */
static interval wrapped(int64_t low, int64_t high)
{
    return high - low < UINT32_MAX ? (interval){(uint32_t)low, (uint32_t)low + (high - low)}
                                   : at_most(UINT32_MAX);
}

/* `x` and `y` are the last two operands. */
static interval apply(kir_op op, interval x, interval y)
{
    if (op <= KIR_EQ && x.low == x.high && y.low == y.high)
        return exactly(kir_evaluate_words(op, (uint32_t)x.low, (uint32_t)y.low));
    interval sx = as_signed(x), sy = as_signed(y), ux = as_unsigned(x), uy = as_unsigned(y);
    switch (op) {
    case KIR_ADD:
        return wrapped(x.low + y.low, x.high + y.high);
    case KIR_SUB:
        return wrapped(x.low - y.high, x.high - y.low);
    case KIR_SMIN:
        return (interval){ig_min(sx.low, sy.low), ig_min(sx.high, sy.high)};
    case KIR_SMAX:
        return (interval){ig_max(sx.low, sy.low), ig_max(sx.high, sy.high)};
    case KIR_SELECT:
        return sx.high - sx.low < ux.high - ux.low || sy.high - sy.low < uy.high - uy.low
                   ? (interval){ig_min(sx.low, sy.low), ig_max(sx.high, sy.high)}
                   : (interval){ig_min(ux.low, uy.low), ig_max(ux.high, uy.high)};
    case KIR_FIND_MSB:
        return (interval){-1, 31};
    default:
        return at_most(
            kir_result_bound(op, (uint32_t)ux.high, (uint32_t)uy.high, (uint32_t)uy.low));
    }
}

typedef struct analysis {
    const kir_dispatch *dispatch;
    interval *intervals; /* of each instruction's result */
    uint32_t number;     /* of the last instruction visited */
    uint32_t loop_count; /* so far */
} analysis;

static interval interval_of(const analysis *a, const kir_inst *inst)
{
    const interval *known = a->intervals;
    if (inst->type != KIR_WORD)
        return at_most(UINT32_MAX);
    switch (inst->op) {
    case KIR_CONSTANT:
        return exactly(inst->subject);
    case KIR_PARAM:
        return exactly(a->dispatch->params[inst->subject]);
    case KIR_THREAD_INDEX:
    case KIR_SUBGROUP_INDEX:
        return at_most(a->dispatch->threads - 1);
    case KIR_GROUP_INDEX:
        return at_most(a->dispatch->groups[inst->subject] - 1);
    case KIR_BEGIN_FOR:
        return at_most((uint64_t)ig_max(as_unsigned(known[inst->args[1]]).high - 1, 0));
    case KIR_SELECT:
        return apply(KIR_SELECT, known[inst->args[1]], known[inst->args[2]]);
    default:
        return inst->op < KIR_PURE_OP_COUNT
                   ? apply(inst->op, known[inst->args[0]], known[inst->args[1]])
                   : at_most(UINT32_MAX);
    }
}

static double most_iterations(const analysis *a, const kir_inst *loop)
{
    interval start = as_unsigned(a->intervals[loop->args[0]]);
    interval end = as_unsigned(a->intervals[loop->args[1]]);
    interval step = as_unsigned(a->intervals[loop->args[2]]);
    return ceil((double)ig_max(end.high - start.low, 0) / (double)ig_max(step.low, 1));
}

/* Counts the iterations from the current instruction to the end of its block. */
static double count_block(analysis *a)
{
    double iterations = 0;
    while (++a->number <= a->dispatch->inst_count) {
        const kir_inst *inst = &a->dispatch->insts[a->number];
        if (inst->op == KIR_END)
            break;
        a->intervals[a->number] = interval_of(a, inst);
        if (inst->op == KIR_BEGIN_IF) {
            iterations += count_block(a);
        } else if (inst->op == KIR_BEGIN_FOR) {
            uint32_t earlier_loops = a->loop_count++;
            iterations += most_iterations(a, inst) * (1 + count_block(a));
            /* The masked iteration passes once through this loop and through each one inside. */
            iterations += a->loop_count - earlier_loops;
        }
    }
    return iterations;
}

ingot_status kir_count_iterations(const kir_dispatch *dispatch, double *iterations,
                                  ingot_error *error)
{
    analysis a = {.dispatch = dispatch,
                  .intervals = calloc(dispatch->inst_count + 1, sizeof(interval))};
    if (!a.intervals)
        return ig_out_of_memory(error);
    *iterations = count_block(&a);
    free(a.intervals);
    return INGOT_OK;
}
