/* The Fourier transform that one kernel does (IG_FFT). ops/spectrum.c builds all others from it. */
#ifndef IG_GRAPH_FFT_H
#define IG_GRAPH_FFT_H

#include "graph/tensor.h"

enum {
    IG_MAX_FFT_LENGTH = 4096, /* one of a row's two parts fits the shared memory of any GPU */
    IG_MAX_FFT_PRIME = 13,
    IG_MAX_FFT_PASSES = 12
};

/* A length as a product. Each pass combines `radix` transforms into one that many times as long. */
typedef struct ig_fft_passes {
    int count, radices[IG_MAX_FFT_PASSES];
} ig_fft_passes;

/* Whether it has no prime factor above IG_MAX_FFT_PRIME. */
bool ig_is_smooth(int64_t length);
/* No power of two is above `widest`, which is at least 4. They come last, so that the middle bin of
 * a real signal needs no twiddle, and is exactly real. */
ig_fft_passes ig_plan_fft(int64_t length, int widest);

/* The first `bins` of the forward transform along the last axis, as [..., bins, 2]. Both parts are
 * float32 and have one shape. The length is smooth, and from 2 to IG_MAX_FFT_LENGTH. */
const ig_tensor *ig_fft(ig_graph *g, const ig_tensor *real, const ig_tensor *imaginary,
                        int64_t bins);

#endif
