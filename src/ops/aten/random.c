/* Operators that draw random numbers. None of them has a seed of its own. */
#include "ops/random.h"

#include "ops/aten/table.h"

enum { UNIFORM, NORMAL };

static const ig_tensor *lower_random(ig_aten *a)
{
    ig_size_list sizes = ig_aten_sizes(a, 0);
    ig_draw draw = {.call = a->call,
                    .seed = NULL,
                    .type = a->type,
                    .rank = (int)sizes.count,
                    .shape = sizes.items};
    if (a->variant == NORMAL)
        return ig_random_normal(draw);
    /* PyTorch promises less than 1, which rounding to a 16-bit float could reach. */
    const ig_tensor *u = ig_random_uniform(draw);
    if (ingot_type_size(a->type) > 2)
        return u;
    double largest = a->type == INGOT_FLOAT16 ? 1 - 0x1p-11 : 1 - 0x1p-8;
    return ig_binary_number(a->g, IG_OP_MIN, u, largest);
}

static const ig_tensor *lower_dropout(ig_aten *a)
{
    double ratio = ig_aten_int(a, 2, true) ? ig_aten_real(a, 1, 0) : 0;
    if (!(ratio >= 0 && ratio <= 1))
        ig_invalid(a->g, "the probability is %g, but must be from 0 to 1", ratio);
    return ig_dropout(a->call, NULL, a->in[0], ratio, &a->out[1]);
}

/* clang-format off */
const ig_aten_row ig_aten_random[] = {
    {"rand.out", lower_random, "X", UNIFORM},
    {"randn.out", lower_random, "X", NORMAL},
    {"native_dropout.out", lower_dropout, "TXx", 0},
    {0}
};
/* clang-format on */
