/* Signal processing. */
#include "ops/onnx/table.h"
#include "ops/spectrum.h"

static const ig_tensor *lower_dft(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    int64_t axis = call->node->type->version < 20 ? ig_int_attribute(call, "axis", 1)
                                                  : ig_input_int(call, 2, "the axis", -2);
    ig_fourier f = {.axis = ig_axis(call->g, axis, x->rank),
                    .is_inverse = ig_flag_attribute(call, "inverse", false),
                    .is_one_sided = ig_flag_attribute(call, "onesided", false)};
    int64_t extent = ig_extent(x, f.axis);
    f.length = ig_input_int(call, 1, "dft_length",
                            f.is_inverse && f.is_one_sided ? 2 * (extent - 1) : extent);
    return ig_fourier_transform(call->g, x, f);
}

static const ig_tensor *lower_stft(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0], *taper = call->inputs[2];
    ig_expect_rank(g, x, "the signal", 2, 3);
    x = x->rank == 2 ? ig_insert_axis(g, x, 2) : x;
    int64_t step = ig_input_int(call, 1, "frame_step", 0);
    int64_t length =
        ig_input_int(call, 3, "frame_length", taper ? ig_count(taper) : ig_extent(x, 1));
    if (step < 1 || length < 1 || length > ig_extent(x, 1))
        ig_invalid(g,
                   "frames of %" PRId64 " in steps of %" PRId64 " do not fit a signal of shape %s",
                   length, step, ig_shape_text(g, x));
    ig_window window = {.rank = 1, .axes = {{length, ig_min(step, ig_extent(x, 1)), 1, 0, 0}}};
    const ig_tensor *frames = ig_windows(g, IG_PERMUTE(g, x, 0, 2, 1), &window, NULL);
    if (taper) {
        ig_expect_shape(g, taper, "the window", IG_SHAPE(length));
        frames = ig_mul(g, frames, taper);
    }
    ig_fourier f = {
        .axis = 2, .length = length, .is_one_sided = ig_flag_attribute(call, "onesided", true)};
    return ig_fourier_transform(g, ig_move_axis(g, frames, 1, 3), f);
}

enum { HANN, HAMMING, BLACKMAN };

static const ig_tensor *lower_cosine_window(ig_call *call)
{
    static const double coefficients[][3] = {
        [HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    int64_t size = ig_input_int(call, 0, "the size", 0);
    int64_t period = ig_max(size, 0) - !ig_flag_attribute(call, "periodic", true);
    ingot_type type = ig_onnx_type_attribute(call, "output_datatype", INGOT_FLOAT32);
    return ig_cosine_window(call->g, type, size, period, coefficients[call->op->variant]);
}

static double frequency(const ig_call *call, size_t index)
{
    ig_expect_float(call->g, call->inputs[index], "a frequency");
    return ig_read_scalar(call, call->inputs[index], "a frequency").real;
}

static const ig_tensor *lower_mel_weight_matrix(ig_call *call)
{
    ig_mel_bands bands = {.count = ig_input_int(call, 0, "num_mel_bins", 0)};
    bands.fourier_length = ig_input_int(call, 1, "dft_length", 0);
    bands.sample_rate = ig_input_int(call, 2, "sample_rate", 0);
    bands.lowest_hertz = frequency(call, 3);
    bands.highest_hertz = frequency(call, 4);
    return ig_mel_filters(call->g, ig_onnx_type_attribute(call, "output_datatype", INGOT_FLOAT32),
                          bands);
}

/* A spectrum's weak bins are lost in float16's rounding, and a phase taken of them is 0 / 0. So the
 * transforms stay in float32. */
/* clang-format off */
const ig_operator ig_onnx_spectra[] = {
    {"BlackmanWindow", 17, lower_cosine_window, {1, 1}, .attributes = "output_datatype periodic",
     .variant = BLACKMAN},
    {"DFT", 17, lower_dft, {1, 2}, .attributes = "axis inverse onesided",
     .takes = IG_TAKES_FLOATS | IG_TAKES_FULL_PRECISION},
    {"DFT", 20, lower_dft, {1, 3}, .attributes = "inverse onesided",
     .takes = IG_TAKES_FLOATS | IG_TAKES_FULL_PRECISION},
    {"HammingWindow", 17, lower_cosine_window, {1, 1}, .attributes = "output_datatype periodic",
     .variant = HAMMING},
    {"HannWindow", 17, lower_cosine_window, {1, 1}, .attributes = "output_datatype periodic",
     .variant = HANN},
    {"MelWeightMatrix", 17, lower_mel_weight_matrix, {5, 5}, .attributes = "output_datatype"},
    {"STFT", 17, lower_stft, {2, 4}, .attributes = "onesided",
     .takes = IG_TAKES_FLOATS | IG_TAKES_FULL_PRECISION},
    {0}
};
/* clang-format on */
