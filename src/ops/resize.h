/* Resizing by interpolation, one axis at a time. */
#ifndef IG_OPS_RESIZE_H
#define IG_OPS_RESIZE_H

#include "ops/compose.h"

typedef enum ig_interpolation {
    IG_INTERPOLATE_NEAREST,
    IG_INTERPOLATE_LINEAR,
    IG_INTERPOLATE_CUBIC
} ig_interpolation;

/* Where in the input an output falls. These are ONNX's coordinate transformation modes. */
typedef enum ig_alignment {
    IG_ALIGN_HALF_PIXEL,
    IG_ALIGN_HALF_PIXEL_SYMMETRIC,
    IG_ALIGN_PYTORCH_HALF_PIXEL,
    IG_ALIGN_TF_HALF_PIXEL,
    IG_ALIGN_CORNERS,
    IG_ALIGN_ASYMMETRIC,
    IG_ALIGN_CROP
} ig_alignment;

typedef enum ig_rounding {
    IG_ROUND_HALF_DOWN,
    IG_ROUND_HALF_UP,
    IG_ROUND_DOWN,
    IG_ROUND_UP,
    IG_ROUND_DOWN_UNLESS_SHRINKING
} ig_rounding;

typedef struct ig_resize_axis {
    ig_size extent;    /* of the result */
    double scale;      /* 0 means the exact ratio of the extents */
    double start, end; /* of the crop, as fractions of the input */
} ig_resize_axis;

typedef struct ig_resizing {
    ig_interpolation interpolation;
    ig_alignment alignment;
    ig_rounding rounding; /* to the nearest element */
    double cubic_coefficient;
    double outside_crop;   /* the value where a crop leaves the input */
    bool antialiases;      /* a filter widens as the input shrinks */
    bool excludes_outside; /* taps outside the input have no weight, instead of reading its edge */
    ig_resize_axis axes[INGOT_MAX_RANK];
} ig_resizing;

/* size * scale, rounded down. With `in_float32`, the product is first rounded to that. */
ig_size ig_scale_size(ig_size size, double scale, bool in_float32);
const ig_tensor *ig_resize(ig_graph *g, const ig_tensor *x, const ig_resizing *r);

#endif
