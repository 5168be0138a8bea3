/* A fused group: the work of one kernel, as the planner hands it to the CPU routines and to the
 * kernel generators.
 *
 * A group is an anchor, expressions for the anchor's operands, and stores. Views are gone: they
 * have become the addresses of loads, written in the group's variables. No expression loads a
 * tensor that its group writes, and every address is in range wherever its guards hold. */
#ifndef IG_GRAPH_GROUP_H
#define IG_GRAPH_GROUP_H

#include "graph/fault.h"
#include "graph/graph.h"

typedef enum ig_group_kind {
    /* Maps and reductions over M rows of K elements. Each IG_EXPR_REDUCE runs over K and may use
     * the results of earlier ones. A plain map has a K of 1. */
    IG_GROUP_ROWS,
    /* result(BATCH, M, N) = sum over K of a(BATCH, M, K) * b(BATCH, N, K) */
    IG_GROUP_MATMUL,
    /* dot(BATCH, M, KEY) = sum over K of a(BATCH, M, K) * b(BATCH, KEY, K)
     * result(BATCH, M, N) = sum over KEY of softmax(score)(BATCH, M, KEY)
     *                                              * values(BATCH, KEY, N) */
    IG_GROUP_ATTENTION,
    /* For each M in turn where the mask b(M) holds, each store combines its value at (BATCH, M, N)
     * into its element by `op`. The first one's value is `a`. Kernels need rows that do not
     * collide, except where the tensor has 32 bits and the order does not matter. */
    IG_GROUP_SCATTER,
    /* result(M, K, N) = `op` of a(M, K, N) and of the elements before it along K that have the same
     * key b(M, K) */
    IG_GROUP_SCAN,
    /* result(M, N) = the K of the N-th a(M, K), as IG_SORT orders them */
    IG_GROUP_SORT,
    /* result(M, N) = the transform over K of a(M, K) + i * b(M, K), as IG_FFT lays it out */
    IG_GROUP_FFT,
    /* No expressions or stores: its tensors are those of suppression.h. */
    IG_GROUP_SUPPRESS,
    /* No expressions or stores: `recurrence` computes the last tensor from the others. BATCH counts
     * its directions, M its batch entries, N and K its units, and KEY its steps. */
    IG_GROUP_RECURRENCE,
    /* No expressions or stores: `host_step` computes the last tensor from the others. */
    IG_GROUP_HOST
} ig_group_kind;

/* A group's loop variables. One of extent 1 appears in no expression. Those from IG_VAR_GATHERED on
 * are gathered indices, each set by an IG_EXPR_CHECK. */
enum { IG_VAR_BATCH, IG_VAR_M, IG_VAR_N, IG_VAR_K, IG_VAR_KEY, IG_VAR_GATHERED };

typedef enum ig_expr_kind {
    IG_EXPR_LITERAL,
    IG_EXPR_INDEX,  /* the value of `index`, an int32 */
    IG_EXPR_INSIDE, /* whether all the guards hold */
    IG_EXPR_LOAD,   /* element `index` of `tensor`; zero, and no access, where a guard fails */
    IG_EXPR_MAP,    /* `op` of the args */
    /* Turns the integer args[0] into variable `var`, a uint32 in [0, extent), adding `extent` to a
     * negative one if `wraps`. One out of range becomes 0, and unless it `is_trusted`, the run
     * fails if the guards hold, naming `origin`. An int32 args[1], if given, is the true extent. */
    IG_EXPR_CHECK,
    IG_EXPR_REDUCE, /* `op` (ADD, MUL, MIN or MAX) of args[0] over K */
    IG_EXPR_DOT,    /* Q times K in an attention */
    IG_EXPR_RESULT  /* of a matmul, an attention, a scan, a sort or an FFT */
} ig_expr_kind;

/* Expressions refer to earlier ones by their index in the group's list. */
typedef struct ig_expr {
    ig_expr_kind kind;
    ingot_type type; /* always a compute type (see ig_compute_type) */
    /* The variables that it depends on, through its args too. With a gathered variable come the
     * ones that its CHECK depends on. */
    uint64_t vars;
    ig_op op;
    ingot_type target; /* a CAST rounds or wraps to this; `type` is its compute type */
    int arg_count;
    int args[3];
    ig_scalar literal;
    const ig_index *index;
    int tensor;
    const ig_guard *guards;
    int guard_count;
    int var;
    int64_t extent;
    bool wraps, is_trusted;
    uint32_t origin;
} ig_expr;

/* In a rows group a store happens once for each row, or, if `index` has K, for each element.
 * In the others it happens for each element of the result. No two write the same element. */
typedef struct ig_store {
    int expr; /* rounded to the tensor's type, whose compute type it has */
    int tensor;
    const ig_index *index;
} ig_store;

typedef struct ig_group_tensor {
    ingot_type type; /* as stored */
    int64_t count;
    bool is_written;
    bool is_sizes;   /* it is the plan's size table */
    bool is_weight;  /* no kernel writes it, so it may be read before earlier kernels have ended */
    size_t storage;  /* which of the plan's tensors it is */
    bool is_updated; /* it is written in place, so its old contents may matter */
    /* If not 0, the fault to report when a finite value that is stored here overflows float16. */
    uint32_t overflow_code;
} ig_group_tensor;

/* Nothing needs the results at which var % period is not below a run-time size, so a kernel may
 * skip them or not. For IG_VAR_KEY, the keys from there on are masked, and the CPU never reads
 * them. */
typedef struct ig_padded_var {
    int var;
    int64_t period;
    ig_size size;
    int end; /* the expression that loads that size, from a fixed place in the size table */
} ig_padded_var;

typedef struct ig_group {
    ig_group_kind kind;
    int64_t extents[IG_VAR_GATHERED]; /* each at least 1 */
    const ig_expr *exprs;
    int expr_count;
    const ig_store *stores;
    int store_count;
    const ig_group_tensor *tensors;
    int tensor_count;
    int checks[IG_MAX_VARS]; /* for each gathered variable, the expression that sets it */
    const ig_padded_var *padded_vars;
    int padded_var_count;
    bool has_unlisted_padding; /* of a matmul's results, which those do not describe */

    /* The anchor's operands. Only `score` may depend on IG_EXPR_DOT. */
    int a, b, values, score;
    /* Of a matmul's `a`. If it is bytes, `b` is int8 and the sums are int32. Otherwise all three
     * have one compute type, which for a GPU is float32. */
    ingot_type left_type;
    /* If set, an attention need not visit the keys outside [first_key, end_key). Those two are
     * int32 expressions of BATCH and M, which may lie outside the keys. */
    bool has_key_range;
    int first_key, end_key;
    /* `b` is a plain load of weights that are laid out as the device's limits ask. */
    bool b_is_packed;
    /* The operands may be rounded to float16, for tensor cores. */
    bool allows_half;
    uint32_t operand_overflow_code; /* as a tensor's, for that rounding */
    /* A row of scores whose softmax is NaN (all -inf, or any NaN or +inf) has weights of zero. */
    bool zero_nan_rows;
    bool zero_hidden_rows; /* the same, but only if they are all -inf */
    bool is_partial;       /* see IG_VALUE_PARTIAL; only on GPUs */
    bool is_split_sum;
    ig_work_block block;
    const ig_host_step *host_step;
    const struct ig_recurrence *recurrence;
    ig_op op;
    int address;      /* a scatter's store's index, as an expression */
    bool is_distinct; /* no two rows of a scatter collide */
    bool merges;      /* each half of a sort's K is already sorted */

    const uint32_t *origins; /* the model nodes that it fused, ascending */
    size_t origin_count;
    const char *reason; /* why it is a kernel of its own, to follow "because" */
    ig_key key;         /* equal for groups that differ only in storage and origins */
} ig_group;

static inline bool ig_group_has_matmul(const ig_group *group)
{
    return group->kind == IG_GROUP_MATMUL || group->kind == IG_GROUP_ATTENTION;
}

/* A group's overflow checks are numbered: one for each tensor, and then one for the operands. */
static inline uint32_t ig_group_overflow_code(const ig_group *group, int check)
{
    return check < group->tensor_count ? group->tensors[check].overflow_code
                                       : group->operand_overflow_code;
}

/* If a gathered variable is just one element of the size table, the expression that loads it. It is
 * then the same throughout the kernel. Otherwise null. */
const ig_expr *ig_group_size_of_var(const ig_group *group, int var);
/* Whether it checks an index or an overflow, and so needs the runner's fault word. */
bool ig_group_can_fault(const ig_group *group);
/* For each expression: whether it is known to have no finite value past float16's range. */
const bool *ig_group_fits_half(ig_arena *arena, const ig_group *group);

/* Marks what an expression uses directly in needed[0..expr_count): its args, unless it is an
 * IG_EXPR_REDUCE, and the checks of its gathered variables. All of them precede it. */
void ig_group_mark_operands(const ig_group *group, int expr, bool *needed);
/* Marks `root`, and all that it and the marked expressions before it need in that way. */
void ig_group_mark(const ig_group *group, int root, bool *needed);

/* Its anchor and extents, such as "matmul_128x768x768": safe as a file or function name. */
char *ig_group_name(ig_arena *arena, const ig_group *group);
void ig_group_print(ig_arena *arena, ig_text *text, const ig_group *group);
/* Estimates of its memory traffic and its arithmetic, for reports. */
uint64_t ig_group_bytes(const ig_group *group);
uint64_t ig_group_flops(const ig_group *group);

#endif
