/* Stencils: reductions over a sliding window, as in depthwise convolution and pooling. Their totals
 * stay in registers. A small window over a channels-last tensor is read in place, and any other
 * from a patch. */
#ifndef IG_CPU_STENCIL_H
#define IG_CPU_STENCIL_H

#include "cpu/routine.h"

/* The linear parts are for the window's first tap; `offsets` has what each tap adds. */
typedef struct ig_stencil_operand {
    int tensor;
    ig_linear address;
    const int64_t *offsets;
} ig_stencil_operand;

typedef struct ig_stencil {
    const ig_space *space;
    const ig_isa *isa;
    ig_stencil_fn routine;
    int tap_count, lane_axis;
    ptrdiff_t element_size, weight_size;
    bool takes_bias;
    bool joins_lanes; /* with the axis before them, as each channel's several filters do */
    bool has_weights; /* if not, `weights` repeats `source` */
    ig_stencil_operand source, weights;
    struct ig_patch *patch;  /* if set, it is the source, and there are no bounds */
    size_t taps, every_lane; /* locals; the second is for a window that strides along the lanes */
    const ig_linear_bound *bounds;
    const int64_t **bound_offsets;
    int bound_count;
    const char *padding; /* a line of what the source holds outside the bounds */
} ig_stencil;

/* Null if the IG_EXPR_REDUCE is not such a window. */
IG_PLANNING ig_stencil *ig_stencil_match(const ig_cpu_routine *routine, const ig_space *space,
                                         const ig_expr *reduce);
/* For boxes of up to these sizes. */
IG_PLANNING void ig_stencil_reserve(ig_cpu_routine *routine, ig_stencil *w, const int64_t *sizes);
/* Computes the tile that starts at `point`, in the box that starts at `origin`. The job needs no
 * taps. */
void ig_stencil_run(const ig_stencil *w, const ig_frame *frame, const int64_t *origin,
                    const int64_t *point, int line_axis, const ig_window_job *whole);

/* Whether it is WHERE(INSIDE, LOAD, LITERAL), with the same guards in both. */
bool ig_is_padded_load(const ig_expr *exprs, const ig_expr *expr);

#endif
