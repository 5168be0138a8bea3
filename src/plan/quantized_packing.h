/* What the two layouts of quantised weights share: looking through the views and maps that
 * dequantise them, and packing their integers into words. */
#ifndef IG_PLAN_QUANTIZED_PACKING_H
#define IG_PLAN_QUANTIZED_PACKING_H

#include "plan/quantized.h"

enum {
    IG_MAX_DEQUANTIZE_MAPS = 6, /* between the integers and the floats */
    IG_WORD_BITS = 32,
    IG_WORD_NIBBLES = 8
};

/* The weights being dequantised: `count` of them, in lines that are read from start to end. */
typedef struct ig_expansion {
    ig_graph *g;
    int64_t count, line;
    int64_t distinct; /* elements, which a broadcast makes fewer than `count` */
} ig_expansion;

/* A value that is read at `index` for each weight. */
typedef struct ig_indexed_value {
    ig_value *v;
    const ig_index *index;
} ig_indexed_value;

/* ---- Matching and rewriting (quantized.c) ---- */

/* The value beneath any plain views. */
const ig_value *ig_beneath_views(const ig_value *v);
/* Whether `v` casts 8-bit integers that are read from memory to another type. */
bool ig_widens_bytes(const ig_value *v);
/* The value beneath any plain views of `v`, with `index` composed through them. */
ig_indexed_value ig_through_views(ig_graph *g, ig_value *v, const ig_index *index);
/* Flags the maps that make `v` as IG_VALUE_EXPANDED, down to what is stored. Returns `v`. */
ig_value *ig_mark_expanded(ig_value *v);

static inline ig_value *ig_mark_stored(ig_value *v)
{
    v->flags |= IG_VALUE_STORED;
    return v;
}

static inline ig_value *ig_value_cast(ig_graph *g, ig_value *v, ingot_type type)
{
    return ig_value_map(g, IG_OP_CAST, type, v, NULL, NULL);
}

/* op(v, number), for an `op` that leaves `v` alone if the number is 0. */
ig_value *ig_apply_number(ig_graph *g, ig_op op, ig_value *v, int64_t number);

/* ---- Packing (quantized_packing.c) ---- */

/* 4 or 8. */
int ig_quantized_bits(const ig_value *integers);
/* What is added to the integers to store them unsigned, which kernels unpack more quickly. */
int64_t ig_unsigned_bias(const ig_value *integers);
/* `v` plus the bias, as uint8. */
ig_value *ig_to_unsigned(ig_graph *g, ig_value *v, int64_t bias);
/* The integers, unsigned, in uint32 words that are filled from the low end. Each line starts a
 * word. */
ig_value *ig_pack_words(const ig_expansion *x, ig_indexed_value integers);

#endif
