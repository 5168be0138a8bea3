/* Fourier transforms, and the tables that go with them. */
#ifndef IG_OPS_SPECTRUM_H
#define IG_OPS_SPECTRUM_H

#include "ops/compose.h"

typedef struct ig_fourier {
    int axis;
    int64_t length; /* of the signal, which is cut or padded with zeros to fit */
    bool is_inverse;
    bool is_one_sided; /* the signal is real, and the spectrum has length / 2 + 1 bins */
} ig_fourier;

/* The last axis holds a real part, or a real and an imaginary one. It is an FFT for any length. */
const ig_tensor *ig_fourier_transform(ig_graph *g, const ig_tensor *x, ig_fourier f);

/* a[0] - a[1] cos(2 pi i / period) + a[2] cos(4 pi i / period), for i below `count`. */
const ig_tensor *ig_cosine_window(ig_graph *g, ingot_type type, int64_t count, int64_t period,
                                  const double a[3]);

typedef struct ig_mel_bands {
    int64_t count, fourier_length, sample_rate;
    double lowest_hertz, highest_hertz;
} ig_mel_bands;

/* Triangular filters with peaks of 1: [fourier_length / 2 + 1, count]. */
const ig_tensor *ig_mel_filters(ig_graph *g, ingot_type type, ig_mel_bands bands);

#endif
