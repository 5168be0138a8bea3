/* What the four forms of flash attention share. Each goes through the keys a block at a time with
 * an online softmax, so the scores are never written to global memory. M counts the queries, K and
 * N are the head sizes of the keys and the values, and IG_VAR_KEY is the position of a key. */
#ifndef IG_KERNELS_ATTENTION_H
#define IG_KERNELS_ATTENTION_H

#include "kernels/tile.h"

typedef struct ig_heads {
    ig_operand q, k, v;
} ig_heads;

ig_key ig_heads_key(const ig_heads *heads);

/* Whether some queries see more keys than others, as under a causal mask. */
static inline bool ig_has_uneven_keys(const ig_group *group)
{
    return group->has_key_range && group->exprs[group->end_key].vars & IG_BIT(IG_VAR_M);
}

/* Launches a workgroup for each `rows` queries of each head, and sets `firsts` as ig_gen_grid does.
 */
void ig_gen_attention_grid(ig_gen *gen, int rows, kir_val *firsts);

typedef struct ig_key_range {
    kir_val first, end;
} ig_key_range;

/* The keys that a workgroup's `rows` queries go through, in blocks of `keys`. `first` is the start
 * of a block that exists. Every thread must reach this, and gets the same answer. It may overwrite
 * the first vector of `scratch`. */
ig_key_range ig_gen_key_range(ig_gen *gen, const kir_val *firsts, int rows, int keys,
                              kir_shared scratch);

/* exp(x - maximum), or 0 for a row that has had only -inf so far. A NaN or +inf among the scores
 * reaches the total through its weight, whatever it does to the maximum. */
kir_val ig_softmax_weight(kir_builder *b, kir_val x, kir_val maximum);
/* The same for exp((x - maximum) * scale). */
kir_val ig_scaled_softmax_weight(kir_builder *b, kir_val x, kir_val maximum, float scale);
/* The largest of these floats, over the thread group as well. */
kir_val ig_gen_maximum(ig_gen *gen, ig_thread_group thread_group, kir_val first,
                       const kir_val *others, int count);
/* The score of each element of `point`, or -inf past the last key. */
void ig_gen_scores(ig_point *point, const kir_val *dots, kir_val *scores);

/* Most scores are the dot times a positive constant, or -inf. The exponential multiplies by a
 * constant anyway, so it can apply that one for free. Other scores have a factor of 1. */
typedef struct ig_score_scale {
    int expr; /* the multiplication, or -1 */
    float factor;
} ig_score_scale;

ig_score_scale ig_find_score_scale(const ig_gen *gen);
/* Supplies the dots of a point, so that its scores come without the scale's factor. */
void ig_set_unscaled_dots(ig_point *point, ig_score_scale scale, const kir_val *dots);

typedef struct ig_softmax_state {
    kir_val maximum, total;
} ig_softmax_state;

/* Divides `width` sums of the query's row by its total, and takes them through the epilogue. */
void ig_finish_attention(const ig_point *query, kir_val column, int width, const kir_val *sums,
                         ig_softmax_state softmax, kir_val is_real);

/* These three do nothing and give false where the group or the device does not suit them. */
bool ig_gen_attention_by_rows(ig_gen *gen, const ig_heads *heads);
bool ig_gen_attention_in_fragments(ig_gen *gen, const ig_heads *heads);
bool ig_gen_attention_in_matrices(ig_gen *gen, const ig_heads *heads);
void ig_gen_attention_in_tiles(ig_gen *gen, const ig_heads *heads);

#endif
