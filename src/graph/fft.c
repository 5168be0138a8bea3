#include "graph/fft.h"

#include <string.h>

#include "base/checked.h"
#include "graph/tensor_order.h"

bool ig_is_smooth(int64_t length)
{
    for (int factor = 2; factor <= IG_MAX_FFT_PRIME; factor++) {
        while (length % factor == 0)
            length /= factor;
    }
    return length == 1;
}

ig_fft_passes ig_plan_fft(int64_t length, int widest)
{
    ig_fft_passes passes = {0};
    int bits = __builtin_ctzll((uint64_t)length);
    length >>= bits;
    for (int factor = IG_MAX_FFT_PRIME; factor > 1; factor -= 2) {
        for (; factor != 9 && length % factor == 0; length /= factor)
            passes.radices[passes.count++] = factor;
    }
    for (int64_t left = ig_ceil_div(bits, __builtin_ctz((unsigned)widest)); left > 0; left--) {
        int own = (int)ig_ceil_div(bits, left);
        passes.radices[passes.count++] = 1 << own;
        bits -= own;
    }
    return passes;
}

const ig_tensor *ig_fft(ig_graph *g, const ig_tensor *real, const ig_tensor *imaginary,
                        int64_t bins)
{
    int rank = real->rank;
    ig_size sizes[IG_MAX_AXES];
    ig_check_rank(g, rank + 1);
    memcpy(sizes, real->sizes, (size_t)rank * sizeof *sizes);
    ig_value *parts[2] = {ig_lay_out(g, real, rank, sizes, NULL)};
    parts[1] = ig_lay_out(g, imaginary, rank, sizes, NULL);
    int64_t length = ig_extent(real, rank - 1);
    ig_extents e = {
        .batch = 1, .m = parts[0]->count / length, .n = 2 * bins, .k = length, .keys = 1};
    sizes[rank - 1] = ig_fixed_size(bins);
    sizes[rank] = ig_fixed_size(2);
    ig_value prototype = {
        .kind = IG_FFT, .type = INGOT_FLOAT32, .count = e.m * e.n, .arg_count = 2, .extents = e};
    g->padding = ig_find_padding(g, rank + 1, sizes, NULL, UINT64_MAX);
    ig_value *result = e.m > 0 ? ig_value_like(g, &prototype, parts) : parts[0];
    return ig_wrap_padded(g, result, rank + 1, sizes, NULL);
}
