/* Fourier transforms. A complex tensor has one more axis, which holds its two parts. */
#include <math.h>

#include "ops/aten/table.h"
#include "ops/spectrum.h"

enum { FROM_REAL, TO_REAL, COMPLEX };

/* The arguments are the axes, the power of the length's root to divide by, and one that differs:
 * whether it is one-sided, the last axis's length, or whether it is forward. */
static const ig_tensor *lower_transform(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0];
    ig_expect_float(g, x, "the input");
    x = ig_widen(g, a->variant == FROM_REAL ? ig_insert_axis(g, x, x->rank) : x);
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK + 1);
    ig_ints given = ig_aten_ints(a, 1);
    int64_t power = ig_aten_int(a, 2, 0), option = ig_aten_int(a, 3, 0);
    if (given.count == 0 || given.count >= (size_t)x->rank || power < 0 || power > 2)
        ig_invalid(g, "there is no transform along the axes %s with the normalisation %" PRId64,
                   ig_ints_text(g, given), power);
    int axes[IG_MAX_AXES], last = (int)given.count - 1;
    ig_axes(g, given, x->rank - 1, axes);
    bool is_inverse = a->variant == TO_REAL || (a->variant == COMPLEX && !option);
    double count = 1;
    for (int step = 0; step <= last; step++) {
        int i = is_inverse ? step : last - step;
        ig_fourier f = {.axis = axes[i], .is_inverse = is_inverse};
        f.is_one_sided =
            i == last && (a->variant == TO_REAL || (a->variant == FROM_REAL && option));
        f.length = f.is_one_sided && is_inverse ? option : ig_extent(x, f.axis);
        x = ig_fourier_transform(g, x, f);
        count *= (double)f.length;
    }
    x = ig_times(g, x, pow(count, is_inverse - (double)power / 2));
    return a->variant == TO_REAL ? ig_select(g, x, x->rank - 1, 0) : x;
}

static const ig_tensor *lower_view_as_real(ig_aten *a)
{
    return a->in[0];
}

/* clang-format off */
const ig_aten_row ig_aten_spectra[] = {
    {"_fft_r2c.out", lower_transform, "TXXX", FROM_REAL},
    {"_fft_c2r.out", lower_transform, "TXXX", TO_REAL},
    {"_fft_c2c.out", lower_transform, "TXXX", COMPLEX},
    {"view_as_real_copy.out", lower_view_as_real, "T", 0},
    {0}
};
/* clang-format on */
