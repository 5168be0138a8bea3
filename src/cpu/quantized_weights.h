/* Lets a matmul read quantised weights in place. A weight is (integer - zero) * scale. The integers
 * are bit fields of 32-bit words, and all three tensors are laid out in the instruction set's
 * panels. */
#ifndef IG_CPU_QUANTIZED_WEIGHTS_H
#define IG_CPU_QUANTIZED_WEIGHTS_H

#include "cpu/routine.h"

/* A tensor in panel layout, with one value for each column and each `run` steps of K. Or a literal,
 * for all. */
typedef struct ig_panels {
    int tensor; /* negative for a literal */
    ingot_type type;
    float literal;
    int64_t run;
    int64_t batch_stride, panel_stride;
    size_t local; /* where a panel's numbers become float32 */
} ig_panels;

typedef struct ig_quantized_weights {
    const ig_isa *isa;
    ig_panels words, zeros, scales;
    int bits;
    int64_t block; /* steps of K that share a zero point and a scale */
} ig_quantized_weights;

/* Whether the group is a matmul whose B operand has that form. If so, fills in `w`. */
IG_PLANNING bool ig_quantized_weights_match(const ig_isa *isa, const ig_group *group,
                                            ig_quantized_weights *w);
/* Reserves scratch memory for reading panels of `k` steps. */
IG_PLANNING void ig_quantized_weights_reserve(ig_cpu_routine *routine, ig_quantized_weights *w,
                                              int64_t k);

/* The ranges must start at a panel and at a word, and either start at a block or stay within one.
 */
const char *ig_quantized_weights_words(const ig_quantized_weights *w, const ig_frame *frame,
                                       const ig_range *ranges);
ig_integer_panel ig_quantized_weights_panel(const ig_quantized_weights *w, const ig_frame *frame,
                                            const ig_range *ranges, const ig_range *upcoming,
                                            const char *words);

#endif
