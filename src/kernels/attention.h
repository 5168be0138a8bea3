/* What the three forms of flash attention share. Each goes through the keys a block at a time with
 * an online softmax, so the scores are never written to global memory. M counts the queries, K and
 * N are the head sizes of the keys and the values, and IG_VAR_KEY is the position of a key. */
#ifndef IG_KERNELS_ATTENTION_H
#define IG_KERNELS_ATTENTION_H

#include "kernels/tile.h"

typedef struct ig_heads {
    ig_operand q, k, v;
} ig_heads;

ig_key ig_heads_key(const ig_heads *heads);

/* exp(x - maximum), or 0 for a row that has had only -inf so far. A NaN or +inf among the scores
 * reaches the total through its weight, whatever it does to the maximum. */
kir_val ig_softmax_weight(kir_builder *b, kir_val x, kir_val maximum);
/* The largest of these floats, over the thread group as well. */
kir_val ig_gen_maximum(ig_gen *gen, ig_thread_group thread_group, kir_val first,
                       const kir_val *others, int count);
/* The score of each element of `point`, or -inf past the last key. */
void ig_gen_scores(ig_point *point, const kir_val *dots, kir_val *scores);

typedef struct ig_softmax_state {
    kir_val maximum, total;
} ig_softmax_state;

/* Divides `width` sums of the query's row by its total, and takes them through the epilogue. */
void ig_finish_attention(const ig_point *query, kir_val column, int width, const kir_val *sums,
                         ig_softmax_state softmax, kir_val is_real);

/* These two do nothing and give false where the group or the device does not suit them. */
bool ig_gen_attention_by_rows(ig_gen *gen, const ig_heads *heads);
bool ig_gen_attention_in_matrices(ig_gen *gen, const ig_heads *heads);
void ig_gen_attention_in_tiles(ig_gen *gen, const ig_heads *heads);

#endif
