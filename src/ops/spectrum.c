/* The DFT as matmuls, and window and mel filter tables that are computed on the host. */
#include "ops/spectrum.h"

#include <math.h>

/* cos(2 pi step / period), exactly 0 and +-1 at the quarter turns. */
static double cosine_of_turn(int64_t step, int64_t period)
{
    step = ig_floor_mod(step, period);
    step = ig_min(step, period - step);
    return sin(M_PI_2 * (double)(period - 4 * step) / (double)period);
}

/* The bins that a one-sided spectrum leaves out mirror those that it has. */
static double times_counted(ig_fourier f, int64_t bin)
{
    return f.is_one_sided && bin > 0 && 2 * bin < f.length ? 2 : 1;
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
            double scale = f.is_inverse ? times_counted(f, input) / (double)f.length : 1;
            *next++ = scale * cosines[ig_floor_mod(angle, 4 * f.length)];
        }
    }
    return ig_table_tensor(g, type, 4, shape, entries);
}

/* ---- Transforms of [..., samples, parts] ---- */

/* A transform of up to this length is one matmul, and the steps of a longer one are this short. */
enum { MAX_DIRECT_LENGTH = 1024, MAX_RADIX = 64 };

/* The samples may be fewer than the length. */
static const ig_tensor *transform_directly(ig_graph *g, const ig_tensor *x, ig_fourier f)
{
    int64_t shape[] = {f.is_one_sided && !f.is_inverse ? f.length / 2 + 1 : f.length,
                       f.is_inverse && f.is_one_sided ? 1 : 2, ig_extent(x, x->rank - 2),
                       ig_extent(x, x->rank - 1)};
    return ig_general_matmul(g, x, ig_full_precision(fourier_matrix(g, x->type, shape, f)), 0, 2);
}

/* Sets the two parts of exp(2 pi i step / period), or of its conjugate. */
static void set_phase(double *parts, int64_t step, int64_t period, bool is_conjugate)
{
    step = is_conjugate ? -(step % period) : step % period;
    parts[0] = cosine_of_turn(step, period);
    parts[1] = cosine_of_turn(4 * step - period, 4 * period);
}

/* `x` may be real. */
static const ig_tensor *complex_product(ig_graph *g, const ig_tensor *x, const ig_tensor *factors)
{
    const int last = x->rank - 1, own_last = factors->rank - 1;
    if (ig_extent(x, last) == 1)
        return ig_mul(g, x, factors);
    const ig_tensor *imaginary = ig_slice(g, factors, own_last, 1, 1, 1);
    imaginary = ig_join(g, ig_unary(g, IG_OP_NEG, imaginary), imaginary, own_last);
    const ig_tensor *straight = ig_mul(g, x, ig_slice(g, factors, own_last, 0, 1, 1));
    return ig_add(g, straight, ig_mul(g, ig_flip(g, x, last), imaginary));
}

static const ig_tensor *transform(ig_graph *g, const ig_tensor *x, bool is_inverse);

/* Cooley and Tukey: the samples as `radix` rows are transformed down the columns, turned, and
 * transformed along the rows. */
static const ig_tensor *transform_by_factors(ig_graph *g, const ig_tensor *x, int64_t radix,
                                             bool is_inverse)
{
    const int axis = x->rank - 2;
    const int64_t length = ig_extent(x, axis), shape[] = {length / radix, radix, 2};
    double *twiddles = ig_host_table(g, 3, shape);
    for (int64_t i = 0; i < length; i++)
        set_phase(twiddles + 2 * i, i / radix * (i % radix), length, !is_inverse);
    x = ig_replace_axes(g, x, axis, axis + 1, IG_SHAPE(radix, length / radix));
    x = transform(g, ig_move_axis(g, x, axis, axis + 1), is_inverse);
    x = complex_product(g, x, ig_table_tensor(g, x->type, 3, shape, twiddles));
    x = transform(g, ig_move_axis(g, x, axis, axis + 1), is_inverse);
    return ig_replace_axes(g, ig_move_axis(g, x, axis, axis + 1), axis, axis + 2, 1, &length);
}

/* Bluestein: with no small factor, the transform is a convolution with a chirp, which transforms of
 * a power of two compute. */
static const ig_tensor *transform_by_chirp(ig_graph *g, const ig_tensor *x, bool is_inverse)
{
    const int axis = x->rank - 2;
    const int64_t length = ig_extent(x, axis), padded = ig_ceil_pow2(2 * length - 1);
    double *filter = ig_host_table(g, IG_SHAPE(padded, 2));
    double *chirp = ig_host_table(g, IG_SHAPE(length, 2));
    for (int64_t i = 0; i < length; i++) {
        set_phase(chirp + 2 * i, i * i, 2 * length, !is_inverse);
        set_phase(filter + 2 * i, i * i, 2 * length, is_inverse);
        set_phase(filter + 2 * ((padded - i) % padded), i * i, 2 * length, is_inverse);
    }
    const ig_tensor *factors = ig_table_tensor(g, x->type, IG_SHAPE(length, 2), chirp);
    const ig_tensor *response =
        transform(g, ig_table_tensor(g, x->type, IG_SHAPE(padded, 2), filter), false);
    x = ig_pad_axis(g, complex_product(g, x, factors), axis, 0, padded - length, NULL);
    x = transform(g, complex_product(g, transform(g, x, false), response), true);
    x = complex_product(g, ig_slice(g, x, axis, 0, 1, length), factors);
    return is_inverse ? ig_times(g, x, 1 / (double)length) : x;
}

/* Two-sided, over all the samples. */
static const ig_tensor *transform(ig_graph *g, const ig_tensor *x, bool is_inverse)
{
    const int64_t length = ig_extent(x, x->rank - 2);
    int64_t radix = ig_min(MAX_RADIX, (int64_t)sqrt((double)length));
    while (length % radix != 0)
        radix--;
    if (length <= (radix == 1 ? MAX_DIRECT_LENGTH : MAX_RADIX))
        return transform_directly(g, x, (ig_fourier){.length = length, .is_inverse = is_inverse});
    return radix == 1 ? transform_by_chirp(g, x, is_inverse)
                      : transform_by_factors(g, x, radix, is_inverse);
}

static const ig_tensor *transform_in_steps(ig_graph *g, const ig_tensor *x, ig_fourier f)
{
    const int axis = x->rank - 2;
    const int64_t count = ig_extent(x, axis);
    if (f.is_inverse && f.is_one_sided) {
        double *weights = ig_host_table(g, 1, &count);
        for (int64_t bin = 0; bin < count; bin++)
            weights[bin] = times_counted(f, bin);
        x = ig_mul(g, x, ig_table_tensor(g, x->type, IG_SHAPE(count, 1), weights));
    }
    x = transform(g, ig_pad_axis(g, x, axis, 0, f.length - count, NULL), f.is_inverse);
    if (!f.is_one_sided)
        return x;
    return f.is_inverse ? ig_slice(g, x, axis + 1, 0, 1, 1)
                        : ig_slice(g, x, axis, 0, 1, f.length / 2 + 1);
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
    y = f.length <= MAX_DIRECT_LENGTH ? transform_directly(g, y, f) : transform_in_steps(g, y, f);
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
