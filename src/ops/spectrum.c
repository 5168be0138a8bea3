/* Fourier transforms of any length, and window and mel filter tables that are computed on the host.
 */
#include "ops/spectrum.h"

#include <math.h>
#include <stdlib.h>

#include "graph/fft.h"

/* cos(2 pi step / period), exactly 0 and +-1 at the quarter turns. */
static double cosine_of_turn(int64_t step, int64_t period)
{
    step = ig_floor_mod(step, period);
    step = ig_min(step, period - step);
    return sin(M_PI_2 * (double)(period - 4 * step) / (double)period);
}

/* ---- Complex numbers ---- */

/* The parts are kept apart, so that the arithmetic between two transforms fuses into the second. */
typedef struct numbers {
    const ig_tensor *real, *imaginary; /* the second is null if they are real */
} numbers;

/* From [..., parts]. */
static numbers split_parts(ig_graph *g, const ig_tensor *x)
{
    int last = x->rank - 1;
    numbers z = {.real = ig_select(g, x, last, 0)};
    z.imaginary = ig_is_unit_axis(x, last) ? NULL : ig_select(g, x, last, 1);
    return z;
}

static const ig_tensor *join_parts(ig_graph *g, numbers z)
{
    return ig_stack(g, (const ig_tensor *[]){z.real, z.imaginary}, z.imaginary ? 2 : 1,
                    z.real->rank);
}

static numbers conjugate(ig_graph *g, numbers z)
{
    return (numbers){z.real, z.imaginary ? ig_unary(g, IG_OP_NEG, z.imaginary) : NULL};
}

/* Only `x` may be real. */
static numbers multiply(ig_graph *g, numbers x, numbers y)
{
    numbers z = {.real = ig_mul(g, x.real, y.real)};
    z.imaginary = ig_mul(g, x.real, y.imaginary);
    if (x.imaginary) {
        z.real = ig_sub(g, z.real, ig_mul(g, x.imaginary, y.imaginary));
        z.imaginary = ig_add(g, z.imaginary, ig_mul(g, x.imaginary, y.real));
    }
    return z;
}

/* Cuts the last axis, or pads it with zeros. */
static numbers fit_length(ig_graph *g, numbers z, int64_t length)
{
    int last = z.real->rank - 1;
    int64_t more = length - ig_extent(z.real, last);
    z.real = ig_pad_axis(g, z.real, last, 0, more, NULL);
    z.imaginary = z.imaginary ? ig_pad_axis(g, z.imaginary, last, 0, more, NULL) : NULL;
    return z;
}

/* Sets the two parts of exp(-2 pi i step / period). */
static void set_phase(double *parts, int64_t step, int64_t period)
{
    parts[0] = cosine_of_turn(step, period);
    parts[1] = cosine_of_turn(4 * (step % period) + period, 4 * period);
}

/* ---- Forward transforms along the last axis. Each gives its first bins, as [..., bins, 2]. ----
 */

enum { MAX_MATMUL_LENGTH = 64 };

static const ig_tensor *transform(ig_graph *g, numbers z, int64_t bins);

static const ig_tensor *transform_by_matmul(ig_graph *g, numbers z, int64_t bins)
{
    const int64_t length = ig_extent(z.real, z.real->rank - 1), parts = z.imaginary ? 2 : 1;
    const int64_t shape[] = {length, parts, bins, 2};
    double *entries = ig_host_table(g, 4, shape);
    for (int64_t i = 0; i < length * parts * bins; i++) {
        /* An imaginary part is three quarters of a turn behind a real one. */
        int64_t sample = i / bins / parts, quarters = 3 * (i / bins % parts);
        set_phase(entries + 2 * i, 4 * sample * (i % bins) + quarters * length, 4 * length);
    }
    const ig_tensor *matrix =
        IG_PERMUTE(g, ig_table_tensor(g, z.real->type, 4, shape, entries), 2, 3, 0, 1);
    return ig_general_matmul(g, join_parts(g, z), matrix, 0, 2);
}

/* The last axis as `rows` rows, which are then transposed. */
static const ig_tensor *into_columns(ig_graph *g, const ig_tensor *x, int64_t rows)
{
    int axis = x->rank - 1;
    x = ig_replace_axes(g, x, axis, axis + 1, IG_SHAPE(rows, ig_extent(x, axis) / rows));
    return ig_move_axis(g, x, axis, axis + 1);
}

/* Cooley and Tukey: the samples as `radix` rows are transformed down the columns, turned, and
 * transformed along the rows. */
static const ig_tensor *transform_by_factors(ig_graph *g, numbers z, int64_t radix, int64_t bins)
{
    const int axis = z.real->rank - 1;
    const int64_t length = ig_extent(z.real, axis), shape[] = {length / radix, radix, 2};
    double *twiddles = ig_host_table(g, 3, shape);
    for (int64_t i = 0; i < length; i++)
        set_phase(twiddles + 2 * i, i / radix * (i % radix), length);
    z.real = into_columns(g, z.real, radix);
    z.imaginary = z.imaginary ? into_columns(g, z.imaginary, radix) : NULL;
    z = split_parts(g, transform(g, z, radix));
    z = multiply(g, z, split_parts(g, ig_table_tensor(g, z.real->type, 3, shape, twiddles)));
    z.real = ig_move_axis(g, z.real, axis, axis + 1);
    z.imaginary = ig_move_axis(g, z.imaginary, axis, axis + 1);
    int64_t kept = ig_ceil_div(bins, radix);
    const ig_tensor *y = ig_move_axis(g, transform(g, z, kept), axis, axis + 1);
    y = ig_replace_axes(g, y, axis, axis + 2, IG_SHAPE(kept * radix));
    return ig_slice(g, y, axis, 0, 1, bins);
}

/* Bluestein: a transform is a convolution with a chirp, which longer transforms of a smooth length
 * compute. */
static const ig_tensor *transform_by_chirp(ig_graph *g, numbers z, int64_t bins)
{
    const ingot_type type = z.real->type;
    const int64_t length = ig_extent(z.real, z.real->rank - 1), needed = length + bins - 1;
    const int64_t power = ig_ceil_pow2(needed),
                  padded = needed <= power / 4 * 3 ? power / 4 * 3 : power;
    double *filter = ig_host_table(g, IG_SHAPE(padded, 2));
    double *chirp = ig_host_table(g, IG_SHAPE(padded, 2));
    for (int64_t i = 0; i < length; i++)
        set_phase(chirp + 2 * i, i * i, 2 * length);
    for (int64_t i = 1 - length; i < bins; i++) {
        double *parts = filter + 2 * ig_floor_mod(i, padded);
        parts[0] = chirp[2 * llabs(i)] / (double)padded;
        parts[1] = -chirp[2 * llabs(i) + 1] / (double)padded;
    }
    numbers response = split_parts(g, ig_table_tensor(g, type, IG_SHAPE(padded, 2), filter));
    response = split_parts(g, transform(g, response, padded));
    numbers factors = split_parts(g, ig_table_tensor(g, type, IG_SHAPE(padded, 2), chirp));
    z = multiply(g, fit_length(g, z, padded), factors);
    z = multiply(g, split_parts(g, transform(g, z, padded)), response);
    z = conjugate(g, split_parts(g, transform(g, conjugate(g, z), bins)));
    return join_parts(g, multiply(g, z, fit_length(g, factors, bins)));
}

static const ig_tensor *transform(ig_graph *g, numbers z, int64_t bins)
{
    const ig_tensor *x = z.real;
    const int64_t length = ig_extent(x, x->rank - 1);
    const bool has_kernel = x->type == INGOT_FLOAT32 && length > 1,
               is_smooth = ig_is_smooth(length);
    if (has_kernel && is_smooth && length <= IG_MAX_FFT_LENGTH)
        return ig_fft(g, x, z.imaginary ? z.imaginary : ig_number(g, x->type, 0), bins);
    if (length <= MAX_MATMUL_LENGTH)
        return transform_by_matmul(g, z, bins);
    if (!is_smooth)
        return transform_by_chirp(g, z, bins);
    int64_t radix =
        ig_min(has_kernel ? IG_MAX_FFT_LENGTH : MAX_MATMUL_LENGTH, (int64_t)sqrt((double)length));
    while (length % radix != 0)
        radix--;
    return transform_by_factors(g, z, radix, bins);
}

/* The conjugate of the forward transform of the conjugate, over the length. `x` is [..., bins,
 * parts]. */
static const ig_tensor *transform_back(ig_graph *g, const ig_tensor *x, ig_fourier f)
{
    const int64_t count = ig_extent(x, x->rank - 2);
    numbers z = split_parts(g, x);
    if (f.is_one_sided) {
        /* The bins that a one-sided spectrum leaves out mirror those that it has. */
        double *weights = ig_host_table(g, 1, &count);
        for (int64_t bin = 0; bin < count; bin++)
            weights[bin] = bin > 0 && 2 * bin < f.length ? 2 : 1;
        const ig_tensor *table = ig_table_tensor(g, x->type, 1, &count, weights);
        z.real = ig_mul(g, z.real, table);
        z.imaginary = ig_mul(g, z.imaginary, table);
    }
    const ig_tensor *y = transform(g, conjugate(g, fit_length(g, z, f.length)), f.length);
    const double scales[] = {1 / (double)f.length, -1 / (double)f.length};
    y = ig_mul(g, y, ig_table_tensor(g, x->type, IG_SHAPE(2), scales));
    return f.is_one_sided ? ig_slice(g, y, y->rank - 1, 0, 1, 1) : y;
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
    const ig_tensor *y = ig_slice(g, ig_widen(g, x), f.axis, 0, 1, inputs);
    y = ig_move_axis(g, y, f.axis, last - 1);
    y = f.is_inverse ? transform_back(g, y, f)
                     : transform(g, fit_length(g, split_parts(g, y), f.length), bins);
    return ig_cast(g, ig_move_axis(g, y, last - 1, f.axis), x->type);
}

/* ---- Tables ---- */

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
