/* Arithmetic on the four bytes of a word, the first of which is the lowest. */
#ifndef IG_KIR_BYTES_H
#define IG_KIR_BYTES_H

#include "kir/kir.h"

/* Promises that a word is never above `bound`, which spares the masks on it. Returns `x`. */
kir_val kir_assume_at_most(kir_builder *b, kir_val x, uint32_t bound);
/* Sign-extended or zero-extended. */
kir_val kir_byte_of(kir_builder *b, kir_val word, uint32_t number, bool is_signed);
/* The low byte of each. Bytes that were all taken from one word cost nothing. */
kir_val kir_pack_bytes(kir_builder *b, const kir_val bytes[4]);
/* A word of four floats, each rounded to even and saturated to uint8, with 0 for a NaN. It needs
 * IG_FEATURE_BYTE_WARPGROUPS. */
kir_val kir_round_bytes(kir_builder *b, const kir_val floats[4]);
/* sum + the dot product of the bytes of `x` and the signed bytes of `y`. It wraps, and needs
 * IG_FEATURE_BYTE_DOT. */
kir_val kir_dot_bytes(kir_builder *b, kir_val x, bool x_is_signed, kir_val y, kir_val sum);

/* sum + x[number] * y[number], as a dot product in which the other three count for nothing. That
 * spares taking the words apart. No value unless each four came from one word, y's with a sign. */
kir_val kir_multiply_byte(kir_builder *b, const kir_val x[4], const kir_val y[4], uint32_t number,
                          kir_val sum);

#endif
