/* A patch holds an operand of sliding windows over the box that one task works on. Each element is
 * computed once, however many windows cover it, and the padding is written out. So the kernels that
 * read a patch need no bounds, and the operand may be any expression. */
#ifndef IG_CPU_PATCH_H
#define IG_CPU_PATCH_H

#include "cpu/tile_loop.h"

/* Two axes that the operand depends on only through position * stride + tap * dilation. One of
 * those two factors is 1. */
typedef struct ig_overlap {
    int position_axis, tap_axis;
    int64_t stride, dilation;
} ig_overlap;

typedef struct ig_patch {
    const ig_space *space;
    int expr;
    ig_overlap overlaps[IG_SPACE_AXES / 2]; /* the innermost position first */
    int overlap_count;
    /* Set by ig_patch_lay_out. */
    ig_local local;
    int64_t count;
    const ig_tile_loop *tile_loop; /* set by ig_patch_reserve */
} ig_patch;

/* Null unless the float32 expression reads overlapping windows along K. */
ig_patch *ig_patch_match(const ig_cpu_routine *routine, const ig_space *space, int expr);
/* About how many elements it holds for each result of a large box. */
int64_t ig_patch_density(const ig_patch *patch, int64_t k);
/* For boxes of up to these sizes. The axes of K that are no taps, such as a convolution's channels,
 * go innermost with its groups if `has_k_inside`, and otherwise outermost. */
void ig_patch_lay_out(ig_patch *patch, const int64_t sizes[IG_SPACE_AXES], bool has_k_inside);
void ig_patch_reserve(ig_cpu_routine *routine, ig_patch *patch, const int64_t sizes[IG_SPACE_AXES]);
void ig_patch_fill(const ig_patch *patch, ig_frame *frame, const ig_box *box);

#endif
