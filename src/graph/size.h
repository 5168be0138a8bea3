/* Sizes that may be known only at run time, such as a batch or a sequence length.
 *
 * A dynamic size is a formula over a few run-time integers, the symbols. It also has a bound, which
 * is what tensors are laid out for, so strides stay integers. The host evaluates formulas before
 * each run, and kernels read the results from a small table.
 *
 * Lowering decides everything by the symbols' current values, and each decision records a guard. A
 * plan serves other values for as long as its guards hold. */
#ifndef IG_GRAPH_SIZE_H
#define IG_GRAPH_SIZE_H

#include "base/table.h"
#include "graph/scalar.h"

typedef struct ig_formula ig_formula;

/* Shape arithmetic also passes through floats and bools, which use `scalar`. */
typedef struct ig_size {
    union {
        int64_t bound; /* its value when each symbol is at its bound; for a fixed size, the size */
        ig_scalar scalar;
    };
    const ig_formula *formula; /* null for a fixed size */
} ig_size;

/* The condition least <= formula <= most. */
typedef struct ig_size_guard {
    const ig_formula *formula;
    int64_t least, most;
} ig_size_guard;

/* The formulas and the guards of one lowering. */
typedef struct ig_formula_pool {
    ig_arena *arena;
    ig_table interned;
    size_t symbol_count;
    IG_LIST(ig_size_guard) guards;
    /* ig_symbol_bit of each symbol that a guard has tied to one value other than 0 or 1. */
    uint64_t pinned;
    /* For messages: unless it is null, `origin` is copied when the first is pinned. */
    const uint32_t *origin;
    uint32_t pinned_by;
} ig_formula_pool;

/* Late symbols share the last bit. */
static inline uint64_t ig_symbol_bit(size_t symbol)
{
    return (uint64_t)1 << (symbol < 63 ? symbol : 63);
}

/* ---- Making sizes ---- */

static inline ig_size ig_fixed_size(int64_t number)
{
    return (ig_size){.bound = number};
}

static inline ig_size ig_same_size(ig_size size)
{
    return size;
}

/* A size from a size or an integer. The macros at the end apply it to their arguments. */
#define IG_SIZE(x) _Generic((x), ig_size : ig_same_size, default : ig_fixed_size)(x)

/* The next symbol, which is `now` in this run. */
ig_size ig_new_symbol(ig_formula_pool *pool, int64_t now, int64_t bound);

/* ---- Arithmetic, which records no guards. Fixed sizes saturate. ---- */

ig_size ig_size_add(ig_size a, ig_size b);
ig_size ig_size_sub(ig_size a, ig_size b);
ig_size ig_size_mul(ig_size a, ig_size b);
/* These round down or up, and the divisor is positive. */
ig_size ig_size_div(ig_size a, int64_t divisor);
ig_size ig_size_ceil_div(ig_size a, int64_t divisor);
ig_size ig_size_min(ig_size a, ig_size b);
ig_size ig_size_max(ig_size a, ig_size b);
ig_size ig_size_product(int count, const ig_size *sizes);

/* ---- Decisions, which record a guard ---- */

bool ig_size_equal(ig_size a, ig_size b);
bool ig_size_less(ig_size a, ig_size b);
/* The size as a number, for which the plan then holds alone. */
int64_t ig_size_pin(ig_size size);
/* The same for a size with only a few possible values, such as a remainder. It is not counted among
 * the pinned ones. */
int64_t ig_size_choose(ig_size size);
/* A map's operation, on operands of `type`. `result` is the type that a cast gives. */
ig_size ig_size_apply(ig_op op, ingot_type type, ingot_type result, const ig_size *args);

/* The size as an extent of a tensor. It is fixed if it is 0 or 1 now, since those broadcast and
 * fold away. Otherwise it stays from 2 up to its bound, which is raised if it is too low. */
ig_size ig_size_fit(ig_size size);
/* The same, with the size's bucket as its bound. */
ig_size ig_size_in_bucket(ig_size size, int64_t smallest_bucket);
/* One of two sizes that are equal, with the lower bound. Their order makes no difference. */
ig_size ig_size_either(ig_size a, ig_size b);

/* Bounds are powers of two, so that few plans serve all sizes. */
int64_t ig_bucket(int64_t size, int64_t smallest_bucket);
/* A new length costs a plan whenever it passes this or one of its doubles. */
enum { IG_SMALLEST_CACHE_BUCKET = 256 };

/* ---- Reading ---- */

/* Its value in this run. It records no guard, so it is for messages, and for guarded decisions. */
int64_t ig_size_now(ig_size size);
/* Whether the two are the same formula, and so are always equal. */
bool ig_size_is_same(ig_size a, ig_size b);
/* The arena of a dynamic size's pool. */
ig_arena *ig_size_arena(ig_size size);
/* Equal for equal formulas and bounds, in any pool. */
ig_key ig_size_key(ig_size size);

ig_scalar ig_size_evaluate(ig_size size, const int64_t *symbols);
bool ig_size_guard_holds(ig_size_guard guard, const int64_t *symbols);

/* Either argument may be an integer. */
#define ig_size_add(a, b) ig_size_add(IG_SIZE(a), IG_SIZE(b))
#define ig_size_sub(a, b) ig_size_sub(IG_SIZE(a), IG_SIZE(b))
#define ig_size_mul(a, b) ig_size_mul(IG_SIZE(a), IG_SIZE(b))
#define ig_size_min(a, b) ig_size_min(IG_SIZE(a), IG_SIZE(b))
#define ig_size_max(a, b) ig_size_max(IG_SIZE(a), IG_SIZE(b))
#define ig_size_equal(a, b) ig_size_equal(IG_SIZE(a), IG_SIZE(b))
#define ig_size_less(a, b) ig_size_less(IG_SIZE(a), IG_SIZE(b))

#endif
