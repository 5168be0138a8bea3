/* The planner's passes, in the order that plan.c calls them. */
#ifndef IG_PLAN_PASSES_H
#define IG_PLAN_PASSES_H

#include "plan/plan.h"

/* The part of a graph that is being planned. */
typedef struct ig_region {
    ig_arena *arena;
    const ig_plan_options *options;
    ig_graph *g;
    ig_value **roots;
    size_t root_count;
    /* By id: how many live values use it, with one more for a root. Dead values have 0. */
    uint32_t *users;
    bool *is_root;
    ig_size_table *sizes; /* a loop's body shares that of its plan */
} ig_region;

/* ---- Rewriting (region.c) ---- */

/* Copies what the roots need into a graph of its own, with given values as its inputs. An input's
 * slot is its offset in the workspace. */
ig_region ig_region_extract(ig_arena *arena, ig_index_pool *indices, ig_value *const *roots,
                            size_t root_count, const ig_plan_options *options);

typedef struct ig_rewrite {
    const ig_region *old;
    ig_graph *g;      /* the new graph */
    ig_value **moved; /* by old id: set for all constants, and for all earlier values */
    void *context;
} ig_rewrite;

/* Copies the region, asking `rule` for a replacement for each value that is not constant. The rule
 * returns null to keep one as it is. */
void ig_region_rewrite(ig_region *region, ig_value *(*rule)(ig_rewrite *, const ig_value *),
                       void *context);

/* Whether args[i] is a gathered index that cannot fail the run. */
static inline bool ig_is_trusted(const ig_value *v, int i)
{
    return v->kind == IG_VIEW && i >= IG_VIEW_INDICES &&
           v->view.trusted >> (i - IG_VIEW_INDICES) & 1;
}

/* Whether args[i] is also an earlier operand of `v`, which counts as one user. */
static inline bool ig_is_repeated_arg(const ig_value *v, int i)
{
    for (int earlier = 0; earlier < i; earlier++) {
        if (v->args[earlier] == v->args[i])
            return true;
    }
    return false;
}

/* Cuts a norm of a few long rows into parts, which it reads as they lie in memory (long_norms.c).
 */
void ig_split_long_norms(ig_region *region);
/* Replaces each matmul, softmax and matmul by one IG_ATTENTION (attention.c). */
void ig_match_attention(ig_region *region);
/* Multiplies and sums quantised tensors as integers, and keeps them bytes in between (integers.c).
 */
void ig_use_integers(ig_region *region);
/* Joins linear layers that read the same input into one matmul (siblings.c). */
void ig_join_siblings(ig_region *region);
/* Has a small pointwise convolution compute the depthwise one before it (depthwise.c). */
void ig_fold_depthwise(ig_region *region);
/* Packs matmuls' weights, splits a long K, and turns thin matmuls into reductions (matmul.c). */
void ig_shape_matmuls(ig_region *region);
/* Packs the weights of recurrences (recurrence.c). */
void ig_pack_recurrences(ig_region *region);
/* Cuts scatters, scans and sorts into passes that one kernel can do (multipass.c). */
void ig_cut_into_passes(ig_region *region);
/* Cuts a very long reduction into two passes (reductions.c). */
void ig_split_reductions(ig_region *region);

/* How many cores a sum may be split to keep busy. */
static inline int64_t ig_cores_to_fill(const ig_plan_options *options)
{
    return options->no_split_sums ? 0 : options->limits->cores;
}

/* ---- Analyses of the final graph, each indexed by id ---- */

static inline ig_fp32_level ig_fp32_level_of(const ig_plan_options *options, uint32_t origin)
{
    return options->fp32_levels && origin != IG_NO_ORIGIN ? options->fp32_levels[origin]
                                                          : IG_FP32_NOTHING;
}

/* Whether each value is known, or likely, to pass float16's range. */
const bool *ig_find_large_values(const ig_region *region);
/* The type that each value would be stored in. */
const ingot_type *ig_choose_types(const ig_region *region, const bool *is_large);
/* Whether each value is a constant that is evaluated ahead of time, if a kernel reads it. */
const bool *ig_choose_weights(const ig_region *region);

enum { IG_NO_CLUSTER = -1 };

/* A store of a cluster's member. `target` is the member itself, or a concatenation that it is a
 * slice of. */
typedef struct ig_output {
    ig_value *member, *target;
    const ig_index *index;
} ig_output;
typedef IG_LIST(ig_output) ig_output_list;

/* The values that one group computes. */
typedef struct ig_cluster {
    ig_group_kind kind;
    int64_t extents[IG_VAR_GATHERED];
    ig_value_list members; /* the anchor comes first, except in a rows cluster */
    ig_output_list slices;
    /* If set, the cluster has no members: it copies this scatter's base to the scatter's memory. */
    ig_value *prepares;
    const char *reason; /* why its first member joined no other */
} ig_cluster;

typedef struct ig_fusion {
    const ig_cluster *clusters; /* in an order that they can run in */
    size_t cluster_count;
    /* A value with no cluster is an input, a weight, or computed again wherever it is used. */
    const int *cluster_of;
    /* A member's element, in its group's variables; null for a scatter. */
    const ig_index *const *position_of;
    const bool *is_weight;
} ig_fusion;

/* The row-major position at three of a cluster's variables. */
static inline const ig_index *ig_position(ig_index_pool *pool, const int64_t *extents, int outer,
                                          int middle, int inner)
{
    const ig_index *position = ig_index_var(pool, outer, extents[outer]);
    position =
        ig_index_mad(pool, position, extents[middle], ig_index_var(pool, middle, extents[middle]));
    return ig_index_mad(pool, position, extents[inner], ig_index_var(pool, inner, extents[inner]));
}

/* Decides which values share a kernel (fuse.c). */
ig_fusion ig_fuse(const ig_region *region);
/* The members that together make up the view `v`; none if they do not (slices.c). */
ig_output_list ig_find_slices(const ig_region *region, const ig_fusion *fusion, ig_value *v);

/* ---- Groups and memory ---- */

/* Fills in the plan's groups, storages and results. */
void ig_build_groups(const ig_region *region, const ig_fusion *fusion, ig_plan *plan);
/* Plans a loop's body, all but its memory. The offset of each given storage is the number of its
 * parameter (plan.c). */
const ig_plan *ig_plan_body(const ig_region *outer, const ig_value *loop);
/* Fills in the plan's barriers and its tensors' offsets (memory.c). */
void ig_place_tensors(ig_arena *arena, const ig_plan_options *options, ig_plan *plan);

#endif
