/* The DFT as a matmul, and window and mel filter tables that are computed on the host. */
#include "ops/spectrum.h"

#include <math.h>

/* cos(2 pi step / period), exactly 0 and +-1 at the quarter turns. */
static double cosine_of_turn(int64_t step, int64_t period)
{
    step = ig_floor_mod(step, period);
    step = ig_min(step, period - step);
    return sin(M_PI_2 * (double)(period - 4 * step) / (double)period);
}

/* [outputs, their parts, inputs, their parts] */
static const ig_tensor *fourier_matrix(ig_graph *g, ingot_type type, const int64_t *shape,
                                       ig_fourier f)
{
    double *entries = ig_host_table(g, 4, shape), *next = entries;
    double *cosines = ig_host_table(g, IG_SHAPE(4 * f.length)); /* in quarter steps */
    for (int64_t i = 0; i < 4 * f.length; i++)
        cosines[i] = cosine_of_turn(i, 4 * f.length);
    for (int64_t row = 0; row < shape[0] * shape[1]; row++) {
        for (int64_t column = 0; column < shape[2] * shape[3]; column++) {
            int64_t output = row / shape[1], input = column / shape[3];
            /* An imaginary part is a quarter turn away from a real one. */
            int64_t quarters = (column % shape[3] - row % shape[1]) * f.length;
            int64_t angle = 4 * (output * input % f.length) * (f.is_inverse ? 1 : -1) + quarters;
            /* The bins that a one-sided spectrum leaves out mirror those that it has. */
            bool counts_twice = f.is_one_sided && input > 0 && 2 * input < f.length;
            double scale = f.is_inverse ? (1.0 + counts_twice) / (double)f.length : 1;
            *next++ = scale * cosines[ig_floor_mod(angle, 4 * f.length)];
        }
    }
    return ig_table_tensor(g, type, 4, shape, entries);
}

const ig_tensor *ig_fourier_transform(ig_graph *g, const ig_tensor *x, ig_fourier f)
{
    int last = x->rank - 1;
    int64_t parts = ig_extent(x, last), bins = f.is_one_sided ? f.length / 2 + 1 : f.length;
    if (f.axis == last || (parts != 1 && parts != 2) ||
        (f.is_one_sided && parts != 1 + f.is_inverse))
        ig_invalid(g,
                   "this transform cannot run along axis %d of shape %s, whose last axis must hold "
                   "the real or complex parts",
                   f.axis, ig_shape_text(g, x));
    if (f.length < 1 || f.length > IG_MAX_ELEMENTS)
        ig_invalid(g, "a transform cannot have the length %" PRId64, f.length);
    int64_t inputs = ig_min(ig_extent(x, f.axis), f.is_inverse ? bins : f.length);
    int64_t shape[] = {f.is_inverse ? f.length : bins, f.is_inverse && f.is_one_sided ? 1 : 2,
                       inputs, parts};
    const ig_tensor *matrix =
        ig_full_precision(fourier_matrix(g, ig_compute_type(x->type), shape, f));
    const ig_tensor *signal = ig_slice(g, ig_widen(g, x), f.axis, 0, 1, inputs);
    const ig_tensor *y =
        ig_general_matmul(g, ig_move_axis(g, signal, f.axis, last - 1), matrix, 0, 2);
    return ig_cast(g, ig_move_axis(g, y, last - 1, f.axis), x->type);
}

const ig_tensor *ig_cosine_window(ig_graph *g, ingot_type type, int64_t count, int64_t period,
                                  const double a[3])
{
    double *window = ig_host_table(g, 1, &count);
    period = ig_max(period, 1);
    for (int64_t i = 0; i < count; i++)
        window[i] = a[0] - a[1] * cosine_of_turn(i, period) + a[2] * cosine_of_turn(2 * i, period);
    return ig_table_tensor(g, type, 1, &count, window);
}

/* The bin of the spectrum where band `index` begins, which is where the one before it peaks. */
static double band_edge(ig_mel_bands b, int64_t index)
{
    double low = log1p(b.lowest_hertz / 700), high = log1p(b.highest_hertz / 700);
    double hertz = 700 * expm1(low + (high - low) * (double)index / ((double)b.count + 2));
    return floor(((double)b.fourier_length + 1) * hertz / (double)b.sample_rate);
}

const ig_tensor *ig_mel_filters(ig_graph *g, ingot_type type, ig_mel_bands bands)
{
    if (bands.count < 1 || bands.fourier_length < 1 || bands.sample_rate < 1 ||
        !(bands.lowest_hertz >= 0 && bands.lowest_hertz <= bands.highest_hertz))
        ig_invalid(g,
                   "there are no %" PRId64 " bands from %g to %g Hz in %" PRId64
                   " samples at %" PRId64 " Hz",
                   bands.count, bands.lowest_hertz, bands.highest_hertz, bands.fourier_length,
                   bands.sample_rate);
    int64_t shape[] = {bands.fourier_length / 2 + 1, bands.count};
    double *weights = ig_host_table(g, 2, shape);
    for (int64_t band = 0; band < bands.count; band++) {
        double peak = band_edge(bands, band + 1);
        double rise = fmax(peak - band_edge(bands, band), 1);
        double fall = fmax(band_edge(bands, band + 2) - peak, 1);
        for (int64_t bin = 0; bin < shape[0]; bin++) {
            double past_peak = (double)bin - peak;
            weights[bin * bands.count + band] =
                fmax(1 - fmax(-past_peak / rise, past_peak / fall), 0);
        }
    }
    return ig_table_tensor(g, type, 2, shape, weights);
}
