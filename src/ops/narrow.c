#include "ops/narrow.h"

#include <math.h>

#include "ops/indexing.h"

typedef struct format {
    int fraction_bits;
    int least_exponent, greatest_exponent; /* of the normal numbers */
    int greatest_code;                     /* of a finite number */
    int nan_code;                          /* 0x80 takes the place of -0; 0 means none */
    bool has_infinity;                     /* after the greatest code */
} format;

enum { POWER_BIAS = 127, POWER_NAN = 255, SIGNLESS_NAN = 0x80 };

static format format_of(ig_narrow type)
{
    switch (type) {
    case IG_FLOAT8_E4M3FN:
        return (format){3, -6, 8, 0x7e, 0x7f, false};
    case IG_FLOAT8_E4M3FNUZ:
        return (format){3, -7, 7, 0x7f, SIGNLESS_NAN, false};
    case IG_FLOAT8_E5M2:
        return (format){2, -14, 15, 0x7b, 0x7e, true};
    case IG_FLOAT8_E5M2FNUZ:
        return (format){2, -15, 15, 0x7f, SIGNLESS_NAN, false};
    default:
        return (format){1, 0, 2, 7, 0, false};
    }
}

static int sign_bit(ig_narrow type)
{
    return 1 << (ig_describe_narrow(type)->bits - 1);
}

static double value_of_code(ig_narrow type, int code)
{
    if (type == IG_FLOAT8_E8M0)
        return code == POWER_NAN ? NAN : ldexp(1, code - POWER_BIAS);
    const format f = format_of(type);
    const int size = code & (sign_bit(type) - 1),
              binade = (int)ig_max((size >> f.fraction_bits) - 1, 0);
    double x =
        ldexp(size - (binade << f.fraction_bits), f.least_exponent + binade - f.fraction_bits);
    if (size > f.greatest_code || (f.nan_code && code == f.nan_code))
        x = f.has_infinity && size == f.greatest_code + 1 ? INFINITY : NAN;
    return code & sign_bit(type) ? -x : x;
}

static const ig_tensor *look_up_code(ig_graph *g, const ig_tensor *codes, ig_narrow type)
{
    float table[UINT8_MAX + 1];
    for (int code = 0; code <= UINT8_MAX; code++)
        table[code] = (float)value_of_code(type, code);
    const ig_tensor *values = ig_constant(g, INGOT_FLOAT32, IG_SHAPE(UINT8_MAX + 1), table);
    return ig_take(g, type == IG_FLOAT8_E8M0 ? ig_full_precision(values) : values, codes, 0);
}

/* A logarithm that is off by a few units in the last place. */
static const ig_tensor *rough_log2(ig_graph *g, const ig_tensor *x)
{
    return ig_times(g, ig_unary(g, IG_OP_LOG, ig_unary(g, IG_OP_ABS, x)), 1 / log(2));
}

/* ---- Floats with a fraction ---- */

/* x is about steps * 2^(binade + least_exponent - fraction_bits). */
typedef struct grid_point {
    const ig_tensor *binade; /* uint32 */
    const ig_tensor *steps;  /* a whole number with the sign of x, and of its type */
} grid_point;

static const ig_tensor *power_of_two(ig_graph *g, const ig_tensor *exponent, ingot_type type)
{
    return ig_cast(g, ig_number_binary(g, IG_OP_SHL, 1, exponent), type);
}

/* The logarithm can pick the wrong binade only next to a power of two, which both binades round
 * to. */
static grid_point nearest_point(ig_graph *g, const ig_tensor *x, format f)
{
    const int last = f.greatest_exponent - f.least_exponent;
    const ig_tensor *binade =
        ig_between(g, ig_plus(g, rough_log2(g, x), -f.least_exponent), 0, last);
    grid_point p = {.binade = ig_cast(g, binade, INGOT_UINT32)};
    const ig_tensor *scale =
        power_of_two(g, ig_number_binary(g, IG_OP_SUB, last, p.binade), x->type);
    scale = ig_full_precision(ig_times(g, scale, ldexp(1, f.fraction_bits - f.greatest_exponent)));
    p.steps = ig_unary(g, IG_OP_ROUND, ig_mul(g, x, scale));
    return p;
}

static const ig_tensor *round_float(ig_graph *g, const ig_tensor *x, ig_narrow type, bool saturates)
{
    const format f = format_of(type);
    const double greatest = value_of_code(type, f.greatest_code);
    const grid_point p = nearest_point(g, x, f);
    const ig_tensor *step = power_of_two(g, p.binade, x->type);
    step = ig_full_precision(ig_times(g, step, ldexp(1, f.least_exponent - f.fraction_bits)));
    const ig_tensor *y = ig_mul(g, p.steps, step);
    if (f.nan_code == SIGNLESS_NAN)
        y = ig_number_where(g, ig_binary_number(g, IG_OP_EQ, y, 0), 0, y);
    if (!f.nan_code)
        y = ig_number_where(g, ig_unary(g, IG_OP_IS_NAN, y), -0.0, y);
    if (saturates || !f.nan_code)
        return ig_between(g, y, -greatest, greatest);
    const ig_tensor *is_past = ig_number_binary(g, IG_OP_LT, greatest, ig_unary(g, IG_OP_ABS, y));
    return ig_where(g, is_past, ig_times(g, y, f.has_infinity ? INFINITY : NAN), y);
}

static const ig_tensor *encode_float(ig_graph *g, const ig_tensor *x, ig_narrow type)
{
    const format f = format_of(type);
    const grid_point p = nearest_point(g, x, f);
    const ig_tensor *code = ig_cast(g, ig_times(g, p.binade, 1 << f.fraction_bits), x->type);
    code = ig_add(g, code, ig_unary(g, IG_OP_ABS, p.steps));
    code = ig_binary_number(g, IG_OP_MIN, code, f.greatest_code + f.has_infinity);
    /* Only the reciprocal shows the sign of a zero. */
    const ig_tensor *with_sign = x;
    if (f.nan_code != SIGNLESS_NAN)
        with_sign = ig_add(g, x, ig_number_binary(g, IG_OP_DIV, 1, x));
    const ig_tensor *is_negative = ig_binary_number(g, IG_OP_LT, with_sign, 0);
    code = ig_where(g, is_negative, ig_plus(g, code, sign_bit(type)), code);
    return ig_number_where(g, ig_unary(g, IG_OP_IS_NAN, x), f.nan_code, code);
}

/* ---- Powers of two ---- */

/* As int32. */
static const ig_tensor *encode_power(ig_graph *g, const ig_tensor *x, bool saturates,
                                     ig_power_rounding rounding)
{
    x = ig_unary(g, IG_OP_ABS, x);
    const ig_tensor *code = ig_plus(g, ig_unary(g, IG_OP_ROUND, rough_log2(g, x)), POWER_BIAS);
    code = ig_cast(g, ig_between(g, code, 0, POWER_NAN - 1), INGOT_INT32);
    /* That is one of the two powers around x, and an exact comparison settles which is wanted. */
    const ig_tensor *power = ig_cast(g, look_up_code(g, code, IG_FLOAT8_E8M0), x->type);
    const ig_tensor *is_off =
        rounding == IG_POWER_UP
            ? ig_binary(g, IG_OP_LT, power, x)
            : ig_binary(g, IG_OP_LT, x, ig_times(g, power, rounding == IG_POWER_DOWN ? 1 : 0.75));
    is_off = ig_cast(g, is_off, INGOT_INT32);
    code = ig_binary(g, rounding == IG_POWER_UP ? IG_OP_ADD : IG_OP_SUB, code, is_off);
    code = ig_between(g, code, 0, POWER_NAN - 1);
    const ig_tensor *is_kept = ig_binary(g, IG_OP_EQ, x, x);
    if (!saturates) {
        /* The least power is a subnormal float32, which a GPU may take for zero. */
        is_kept = ig_binary(g, IG_OP_EQ, x,
                            ig_between(g, x, ldexp(1, -POWER_BIAS), ldexp(1, POWER_BIAS)));
        is_kept = ig_binary(g, IG_OP_AND, is_kept, ig_number_binary(g, IG_OP_LT, 0, x));
    }
    return ig_where_number(g, is_kept, code, POWER_NAN);
}

/* ---- Any type ---- */

static bool is_integer(ig_narrow type)
{
    return ig_describe_narrow(type)->wide != INGOT_FLOAT32;
}

static const ig_tensor *low_bits(ig_graph *g, const ig_tensor *x, ig_narrow type)
{
    x = ig_cast(g, ig_type_is_float(x->type) ? ig_cast(g, x, INGOT_INT32) : x, INGOT_UINT8);
    return ig_binary_number(g, IG_OP_AND, x, 2 * sign_bit(type) - 1);
}

static const ig_tensor *as_wide_float(ig_graph *g, const ig_tensor *x)
{
    return ig_full_precision(x->type == INGOT_FLOAT64 ? x : ig_cast(g, x, INGOT_FLOAT32));
}

const ig_tensor *ig_decode_narrow(ig_graph *g, const ig_tensor *bits, ig_narrow type)
{
    if (!is_integer(type))
        return look_up_code(g, ig_cast(g, bits, INGOT_UINT8), type);
    const ig_tensor *x = low_bits(g, bits, type);
    if (ig_describe_narrow(type)->wide == INGOT_UINT8)
        return x;
    x = ig_cast(g, ig_binary_number(g, IG_OP_XOR, x, sign_bit(type)), INGOT_INT8);
    return ig_plus(g, x, -sign_bit(type));
}

const ig_tensor *ig_encode_narrow(ig_graph *g, const ig_tensor *x, ig_narrow type)
{
    if (is_integer(type))
        return low_bits(g, x, type);
    x = as_wide_float(g, x);
    x = type == IG_FLOAT8_E8M0 ? encode_power(g, x, true, IG_POWER_NEAREST)
                               : encode_float(g, x, type);
    return ig_cast(g, x, INGOT_UINT8);
}

const ig_tensor *ig_round_to_narrow(ig_graph *g, const ig_tensor *x, ig_narrow type, bool saturates,
                                    ig_power_rounding rounding)
{
    if (is_integer(type))
        return ig_decode_narrow(g, x, type);
    x = as_wide_float(g, x);
    if (type == IG_FLOAT8_E8M0)
        return ig_full_precision(look_up_code(g, encode_power(g, x, saturates, rounding), type));
    return ig_cast(g, round_float(g, x, type, saturates), INGOT_FLOAT32);
}
