/* Recognises an operand that is the sliding windows of an image, as a convolution's is. Only its
 * address is left by now, so this also finds other views of the same form, such as attention heads
 * that are put side by side. */
#ifndef IG_KERNELS_WINDOWS_H
#define IG_KERNELS_WINDOWS_H

#include "graph/group.h"

/* Element k of window m is at position m * stride + k * dilation + first, or is zero if that is
 * outside [0, size). */
typedef struct ig_image_axis {
    int64_t size, pitch; /* the pitch is in elements, from one position to the next */
    int64_t windows, stride, first;
    int64_t length, dilation; /* of a window */
    int64_t k_place;          /* its k is K / k_place % length */
} ig_image_axis;

/* M counts the windows along the width first, then along the height, and then the images. The
 * channel is K % channels, and channels are adjacent in memory. */
typedef struct ig_image_windows {
    int64_t offset, channels;
    ig_image_axis axes[2]; /* the width and the height */
    int64_t images, image_pitch;
} ig_image_windows;

/* False if the load, a function of M and K, has another form. */
bool ig_find_windows(const ig_group *group, const ig_expr *load, ig_image_windows *found);

#endif
