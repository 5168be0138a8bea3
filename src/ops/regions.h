/* Pooling the regions of an image that boxes mark. The work follows each box's own size. */
#ifndef IG_OPS_REGIONS_H
#define IG_OPS_REGIONS_H

#include "ops/call.h"

/* Boxes that are each cut into bins, along the rows ([0]) and the columns ([1]) of an image
 * [batch, channels, rows, columns]. Both functions give [boxes, channels, bins[0], bins[1]]. */
typedef struct ig_regions {
    const ig_tensor *images; /* [boxes]: which of the batch each lies in */
    int64_t bins[2];
    const ig_tensor *starts[2], *bin_sizes[2]; /* [boxes], in float32 or float64 */
} ig_regions;

/* The mean of each bin's bilinear samples, or the largest of their weighted pixels. A bin has
 * `ratio` samples along each side or, if that is not positive, about one for each pixel. */
const ig_tensor *ig_align_regions(const ig_call *call, const ig_tensor *x,
                                  const ig_regions *regions, int64_t ratio, bool takes_max);
/* The largest of the pixels that each bin touches, or 0 if there are none. */
const ig_tensor *ig_max_of_regions(const ig_call *call, const ig_tensor *x,
                                   const ig_regions *regions);

#endif
