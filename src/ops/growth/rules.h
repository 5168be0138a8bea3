/* What the rules for operators are written with. */
#ifndef IG_OPS_GROWTH_RULES_H
#define IG_OPS_GROWTH_RULES_H

#include "ops/growth/growth.h"

/* The most elements that are followed as functions of the length. */
enum { IG_MAX_AFFINE = 64 };

/* ---- Facts and padding (facts.c) ---- */

_Noreturn void ig_growth_refuse(const ig_growth *growth, const char *why);
/* Whether x >= 0, which must be the same at every length: else it raises for a cut. */
bool ig_growth_decide(ig_growth *growth, ig_affine x);
ig_affine ig_growth_extent(const ig_growth *growth, const ig_tensor *t, int axis);
/* The run-time value of the numbers, with no facts. */
const ig_tensor *ig_growth_evaluate(const ig_growth *growth, ingot_type type, int rank,
                                    const int64_t *shape, const ig_affine *elements);
const ig_tensor *ig_growth_scalar(const ig_growth *growth, ig_affine x);
/* `t` with `fill` in the padding of those of `axes` that grow. */
const ig_tensor *ig_growth_fill(ig_growth *growth, const ig_tensor *t, uint64_t axes,
                                const ig_tensor *fill);

static inline ig_affine ig_affine_sub(ig_affine a, ig_affine b)
{
    return (ig_affine){a.last - b.last, a.slope - b.slope};
}

static inline ig_affine ig_affine_plus(ig_affine a, int64_t b)
{
    return (ig_affine){a.last + b, a.slope};
}

/* ---- Integers that follow the length (numbers.c) ---- */

/* The run-time value, with the numbers as its facts. */
const ig_tensor *ig_growth_numbers(ig_growth *growth, ingot_type type, int rank,
                                   const int64_t *shape, const ig_affine *elements);
/* The constant that such a tensor is at one slack. Any other tensor is returned as it is. */
const ig_tensor *ig_growth_freeze(const ig_growth *growth, const ig_tensor *t, int64_t padding);
/* An operand that decides a shape, or the attribute that it once was. Huge numbers are clamped. */
const ig_affine *ig_growth_read(const ig_growth *growth, const ig_call *call, const char *name,
                                size_t index);
/* Lowers arithmetic on such tensors and constants. False if the result is no such tensor. */
bool ig_growth_compute(ig_growth *growth, ig_call *call);
/* The call with other inputs, to be filled in. */
ig_call ig_growth_copy_call(const ig_call *call);

/* ---- Rules. `shaping` has a bit for each operand that is read on the host. ---- */

/* Lowers the call as it is, and marks the outputs' growing axes (rules.c). */
void ig_growth_lower(ig_growth *growth, ig_call *call, uint64_t shaping);
/* `t`, marked as holding the padding of `source`, whose elements it moves or casts (rules.c). */
const ig_tensor *ig_growth_inherit(ig_growth *growth, const ig_tensor *t, const ig_tensor *source);

/* These are in views.c. */
void ig_grow_reshape(ig_growth *growth, ig_call *call, uint64_t shaping);
void ig_grow_slice(ig_growth *growth, ig_call *call, uint64_t shaping);
void ig_grow_concat(ig_growth *growth, ig_call *call, uint64_t shaping);
void ig_grow_gather(ig_growth *growth, ig_call *call, uint64_t shaping);
void ig_grow_gather_points(ig_growth *growth, ig_call *call, uint64_t shaping);
void ig_grow_scatter_points(ig_growth *growth, ig_call *call, uint64_t shaping);

/* These are in attention.c. */
void ig_grow_attention(ig_growth *growth, ig_call *call, uint64_t shaping);
void ig_grow_projected_attention(ig_growth *growth, ig_call *call, uint64_t shaping);
void ig_grow_multi_head(ig_growth *growth, ig_call *call, uint64_t shaping);
void ig_grow_group_query(ig_growth *growth, ig_call *call, uint64_t shaping);

#endif
