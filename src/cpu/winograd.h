/* Winograd's F(4x4, 3x3), which takes a quarter of the multiplications of a 3x3 convolution. Each
 * task transforms the packed weights as it goes, so they are in memory only once. */
#ifndef IG_CPU_WINOGRAD_H
#define IG_CPU_WINOGRAD_H

#include "cpu/block_matmul.h"
#include "cpu/patch.h"

typedef struct ig_winograd ig_winograd;

/* Null if the convolution has another form, or is faster as it is. Otherwise it sets the sizes of a
 * task's box along the axes of M, and its columns. */
IG_PLANNING ig_winograd *ig_winograd_match(const ig_cpu_routine *routine, const ig_patch *patch,
                                           int64_t sizes[IG_SPACE_AXES], int64_t *columns);
/* Lays out the patch. `direct` gives the weights, and takes the results in its matrix. */
IG_PLANNING void ig_winograd_reserve(ig_cpu_routine *routine, ig_winograd *w, ig_patch *patch,
                                     const int64_t sizes[IG_SPACE_AXES],
                                     const ig_block_matmul *direct);
/* Fills the patch, and computes and stores the block. If a result is not finite, it stores nothing
 * and fails: an infinity would have spread as NaN to results whose windows lack it. */
bool ig_winograd_run(const ig_winograd *w, ig_frame *frame, const ig_box *whole,
                     const ig_range ranges[IG_VAR_GATHERED]);

#endif
