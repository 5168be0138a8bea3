/* The reference implementation of the element-wise operations, on one scalar at a time. */
#include "graph/scalar.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum {
    FLOATS = 1,
    INTEGERS = 2,
    BOOLS = 4,
    NUMBERS = FLOATS | INTEGERS,
    BITS = INTEGERS | BOOLS,
    ANY = NUMBERS | BOOLS
};

typedef struct op_properties {
    const char *name;
    uint8_t arity, accepts;
    bool is_cheap, gives_bool;
} op_properties;

static const op_properties *properties(ig_op op)
{
    static const op_properties table[IG_OP_COUNT] = {
        [IG_OP_NEG] = {.name = "neg", .arity = 1, .accepts = NUMBERS, .is_cheap = true},
        [IG_OP_ABS] = {.name = "abs", .arity = 1, .accepts = NUMBERS, .is_cheap = true},
        [IG_OP_FLOOR] = {.name = "floor", .arity = 1, .accepts = FLOATS, .is_cheap = true},
        [IG_OP_CEIL] = {.name = "ceil", .arity = 1, .accepts = FLOATS, .is_cheap = true},
        [IG_OP_ROUND] = {.name = "round", .arity = 1, .accepts = FLOATS, .is_cheap = true},
        [IG_OP_SQRT] = {.name = "sqrt", .arity = 1, .accepts = FLOATS},
        [IG_OP_EXP] = {.name = "exp", .arity = 1, .accepts = FLOATS},
        [IG_OP_EXPM1] = {.name = "expm1", .arity = 1, .accepts = FLOATS},
        [IG_OP_LOG] = {.name = "log", .arity = 1, .accepts = FLOATS},
        [IG_OP_LOG1P] = {.name = "log1p", .arity = 1, .accepts = FLOATS},
        [IG_OP_SIN] = {.name = "sin", .arity = 1, .accepts = FLOATS},
        [IG_OP_COS] = {.name = "cos", .arity = 1, .accepts = FLOATS},
        [IG_OP_TANH] = {.name = "tanh", .arity = 1, .accepts = FLOATS},
        [IG_OP_SIGMOID] = {.name = "sigmoid", .arity = 1, .accepts = FLOATS},
        [IG_OP_ERF] = {.name = "erf", .arity = 1, .accepts = FLOATS},
        [IG_OP_IS_NAN] =
            {.name = "is_nan", .arity = 1, .accepts = FLOATS, .is_cheap = true, .gives_bool = true},
        [IG_OP_NOT] = {.name = "not", .arity = 1, .accepts = BITS, .is_cheap = true},
        [IG_OP_CAST] = {.name = "cast", .arity = 1, .accepts = ANY, .is_cheap = true},
        [IG_OP_ADD] = {.name = "add", .arity = 2, .accepts = NUMBERS, .is_cheap = true},
        [IG_OP_SUB] = {.name = "sub", .arity = 2, .accepts = NUMBERS, .is_cheap = true},
        [IG_OP_MUL] = {.name = "mul", .arity = 2, .accepts = NUMBERS, .is_cheap = true},
        [IG_OP_DIV] = {.name = "div", .arity = 2, .accepts = NUMBERS},
        [IG_OP_REM] = {.name = "rem", .arity = 2, .accepts = NUMBERS},
        [IG_OP_POW] = {.name = "pow", .arity = 2, .accepts = NUMBERS},
        [IG_OP_ATAN2] = {.name = "atan2", .arity = 2, .accepts = FLOATS},
        [IG_OP_MIN] = {.name = "min", .arity = 2, .accepts = ANY, .is_cheap = true},
        [IG_OP_MAX] = {.name = "max", .arity = 2, .accepts = ANY, .is_cheap = true},
        [IG_OP_EQ] =
            {.name = "eq", .arity = 2, .accepts = ANY, .is_cheap = true, .gives_bool = true},
        [IG_OP_LT] =
            {.name = "lt", .arity = 2, .accepts = ANY, .is_cheap = true, .gives_bool = true},
        [IG_OP_LE] =
            {.name = "le", .arity = 2, .accepts = ANY, .is_cheap = true, .gives_bool = true},
        [IG_OP_AND] = {.name = "and", .arity = 2, .accepts = BITS, .is_cheap = true},
        [IG_OP_OR] = {.name = "or", .arity = 2, .accepts = BITS, .is_cheap = true},
        [IG_OP_XOR] = {.name = "xor", .arity = 2, .accepts = BITS, .is_cheap = true},
        [IG_OP_SHL] = {.name = "shl", .arity = 2, .accepts = INTEGERS, .is_cheap = true},
        [IG_OP_SHR] = {.name = "shr", .arity = 2, .accepts = INTEGERS, .is_cheap = true},
        [IG_OP_WHERE] = {.name = "where", .arity = 3, .accepts = ANY, .is_cheap = true},
    };
    assert((unsigned)op < IG_OP_COUNT);
    return &table[op];
}

const char *ig_op_name(ig_op op)
{
    return properties(op)->name;
}

int ig_op_arity(ig_op op)
{
    return properties(op)->arity;
}

bool ig_op_accepts(ig_op op, ingot_type type)
{
    int kind = ig_type_is_float(type) ? FLOATS : type == INGOT_BOOL ? BOOLS : INTEGERS;
    return ingot_type_size(type) != 0 && (properties(op)->accepts & kind) != 0;
}

bool ig_op_gives_bool(ig_op op)
{
    return properties(op)->gives_bool;
}

bool ig_op_is_cheap(ig_op op)
{
    return properties(op)->is_cheap;
}

/* ---- Fitting a value to its type ---- */

/* Rounds to odd: the lowest bit remembers what was lost, so that rounding the result again, to 16
 * bits, equals rounding once. */
static float to_odd_float(double x)
{
    float nearest = (float)x;
    if (isnan(x) || nearest == x)
        return nearest;
    uint32_t towards_zero = ig_float_bits(nearest) - (fabsf(nearest) > fabs(x));
    return ig_bits_float(towards_zero | 1);
}

static ig_scalar rounded(ingot_type type, double x)
{
    switch (type) {
    case INGOT_FLOAT32:
        return (ig_scalar){.real = (float)x};
    case INGOT_FLOAT16:
        return (ig_scalar){.real = ig_half_to_float(ig_float_to_half(to_odd_float(x)))};
    case INGOT_BFLOAT16:
        return (ig_scalar){.real = ig_bfloat_to_float(ig_float_to_bfloat(to_odd_float(x)))};
    default:
        return (ig_scalar){.real = x};
    }
}

static uint64_t top_bit(ingot_type type)
{
    assert(ingot_type_size(type) != 0);
    return type == INGOT_BOOL ? 1 : (uint64_t)1 << (8 * ingot_type_size(type) - 1);
}

static ig_scalar wrapped(ingot_type type, uint64_t x)
{
    uint64_t top = top_bit(type), sign = ig_type_is_signed(type) ? top : 0;
    return (ig_scalar){.integer = (int64_t)(((x & (2 * top - 1)) ^ sign) - sign)};
}

static uint64_t lowest_integer(ingot_type type)
{
    return ig_type_is_signed(type) ? 0 - top_bit(type) : 0;
}

static uint64_t highest_integer(ingot_type type)
{
    return (ig_type_is_signed(type) ? top_bit(type) : 2 * top_bit(type)) - 1;
}

/* ---- Operations ---- */

static double apply_real(ig_op op, double x, double y)
{
    static double (*const functions[IG_OP_COUNT])(double) = {
        [IG_OP_ABS] = fabs,    [IG_OP_FLOOR] = floor, [IG_OP_CEIL] = ceil,   [IG_OP_ROUND] = rint,
        [IG_OP_SQRT] = sqrt,   [IG_OP_EXP] = exp,     [IG_OP_EXPM1] = expm1, [IG_OP_LOG] = log,
        [IG_OP_LOG1P] = log1p, [IG_OP_SIN] = sin,     [IG_OP_COS] = cos,     [IG_OP_TANH] = tanh,
        [IG_OP_ERF] = erf,
    };
    switch (op) {
    case IG_OP_NEG:
        return -x;
    case IG_OP_SIGMOID:
        return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x));
    case IG_OP_ADD:
        return x + y;
    case IG_OP_SUB:
        return x - y;
    case IG_OP_MUL:
        return x * y;
    case IG_OP_DIV:
        return x / y;
    case IG_OP_REM:
        return fmod(x, y);
    case IG_OP_POW:
        return pow(x, y);
    case IG_OP_ATAN2:
        return atan2(x, y);
    case IG_OP_MIN:
        return x < y || isnan(x) ? x : y;
    case IG_OP_MAX:
        return x > y || isnan(x) ? x : y;
    default:
        return functions[op](x);
    }
}

static bool compare_real(ig_op op, double x, double y)
{
    if (op == IG_OP_IS_NAN)
        return isnan(x);
    return op == IG_OP_EQ ? x == y : op == IG_OP_LT ? x < y : x <= y;
}

static bool is_less(bool is_signed, uint64_t x, uint64_t y)
{
    return is_signed ? (int64_t)x < (int64_t)y : x < y;
}

static uint64_t magnitude(bool is_signed, uint64_t x)
{
    return is_less(is_signed, x, 0) ? 0 - x : x;
}

/* Dividing magnitudes keeps the lowest integer over -1 from overflowing. */
static uint64_t divide(ig_op op, bool is_signed, uint64_t x, uint64_t y)
{
    uint64_t dividend = magnitude(is_signed, x), divisor = magnitude(is_signed, y);
    if (divisor == 0)
        return 0;
    uint64_t result = op == IG_OP_DIV ? dividend / divisor : dividend % divisor;
    return is_less(is_signed, op == IG_OP_DIV ? x ^ y : x, 0) ? 0 - result : result;
}

static uint64_t power(bool is_signed, uint64_t base, uint64_t exponent)
{
    if (is_less(is_signed, exponent, 0) && magnitude(is_signed, base) != 1)
        return 0;
    uint64_t result = 1;
    for (; exponent != 0; exponent >>= 1, base *= base) {
        if (exponent & 1)
            result *= base;
    }
    return result;
}

static uint64_t shift_right(bool is_signed, uint64_t x, uint64_t count)
{
    uint64_t fill = is_less(is_signed, x, 0) ? UINT64_MAX : 0;
    return count < 64 ? ((x ^ fill) >> count) ^ fill : fill;
}

static uint64_t apply_integer(ig_op op, bool is_signed, uint64_t x, uint64_t y)
{
    switch (op) {
    case IG_OP_NEG:
        return 0 - x;
    case IG_OP_ABS:
        return magnitude(is_signed, x);
    case IG_OP_NOT:
        return ~x;
    case IG_OP_ADD:
        return x + y;
    case IG_OP_SUB:
        return x - y;
    case IG_OP_MUL:
        return x * y;
    case IG_OP_DIV:
    case IG_OP_REM:
        return divide(op, is_signed, x, y);
    case IG_OP_POW:
        return power(is_signed, x, y);
    case IG_OP_MIN:
        return is_less(is_signed, x, y) ? x : y;
    case IG_OP_MAX:
        return is_less(is_signed, x, y) ? y : x;
    case IG_OP_EQ:
        return x == y;
    case IG_OP_LT:
        return is_less(is_signed, x, y);
    case IG_OP_LE:
        return !is_less(is_signed, y, x);
    case IG_OP_AND:
        return x & y;
    case IG_OP_OR:
        return x | y;
    case IG_OP_XOR:
        return x ^ y;
    case IG_OP_SHL:
        return y < 64 ? x << y : 0;
    default:
        assert(op == IG_OP_SHR);
        return shift_right(is_signed, x, y);
    }
}

ig_scalar ig_scalar_apply(ig_op op, ingot_type type, const ig_scalar *args)
{
    assert(op != IG_OP_CAST && ig_op_accepts(op, type));
    if (op == IG_OP_WHERE)
        return ig_scalar_cast(type, type, args[args[0].integer ? 1 : 2]);
    ig_scalar x = args[0], y = args[ig_op_arity(op) - 1];
    if (!ig_type_is_float(type))
        return wrapped(type, apply_integer(op, ig_type_is_signed(type), (uint64_t)x.integer,
                                           (uint64_t)y.integer));
    if (ig_op_gives_bool(op))
        return (ig_scalar){.integer = compare_real(op, x.real, y.real)};
    return rounded(type, apply_real(op, x.real, y.real));
}

ig_scalar ig_scalar_identity(ig_op op, ingot_type type)
{
    bool is_float = ig_type_is_float(type);
    if (op == IG_OP_MIN)
        return is_float ? rounded(type, INFINITY) : wrapped(type, highest_integer(type));
    if (op == IG_OP_MAX)
        return is_float ? rounded(type, -INFINITY) : wrapped(type, lowest_integer(type));
    assert(op == IG_OP_ADD || op == IG_OP_MUL);
    return is_float ? rounded(type, op == IG_OP_MUL) : wrapped(type, op == IG_OP_MUL);
}

/* ---- Casts ---- */

static uint64_t saturate(ingot_type type, double x)
{
    uint64_t lowest = lowest_integer(type), highest = highest_integer(type);
    if (isnan(x))
        return 0;
    if (x <= (double)(int64_t)lowest)
        return lowest;
    if (x >= (double)highest)
        return highest;
    return x < 0 ? (uint64_t)(int64_t)x : (uint64_t)x;
}

static ig_scalar integer_to_real(bool is_signed, ingot_type to, uint64_t x)
{
    const uint64_t spare = 0x7ff; /* the bits that a double may have no room for */
    uint64_t size = magnitude(is_signed, x);
    if (to != INGOT_FLOAT64 && size >> 53 != 0)
        size = (size | ((size & spare) + spare)) & ~spare; /* to odd, as it is rounded again */
    return rounded(to, is_less(is_signed, x, 0) ? -(double)size : (double)size);
}

ig_scalar ig_scalar_cast(ingot_type from, ingot_type to, ig_scalar x)
{
    if (to == INGOT_BOOL)
        return (ig_scalar){.integer = ig_type_is_float(from) ? x.real != 0 : x.integer != 0};
    if (ig_type_is_float(from))
        return ig_type_is_float(to) ? rounded(to, x.real)
                                    : wrapped(to, saturate(ig_compute_type(to), x.real));
    return ig_type_is_float(to) ? integer_to_real(ig_type_is_signed(from), to, (uint64_t)x.integer)
                                : wrapped(to, (uint64_t)x.integer);
}

/* ---- Memory ---- */

typedef union element {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} element;

ig_scalar ig_scalar_load(ingot_type type, const void *data, int64_t index)
{
    size_t size = ingot_type_size(type);
    element e = {.u64 = 0};
    memcpy(&e, (const char *)data + index * (int64_t)size, size);
    switch (type) {
    case INGOT_FLOAT32:
        return (ig_scalar){.real = e.f32};
    case INGOT_FLOAT16:
        return (ig_scalar){.real = ig_half_to_float(e.u16)};
    case INGOT_BFLOAT16:
        return (ig_scalar){.real = ig_bfloat_to_float(e.u16)};
    case INGOT_FLOAT64:
        return (ig_scalar){.real = e.f64};
    case INGOT_BOOL:
        return (ig_scalar){.integer = e.u8 != 0};
    default:
        return wrapped(type, size == 1 ? e.u8 : size == 2 ? e.u16 : size == 4 ? e.u32 : e.u64);
    }
}

void ig_scalar_store(ingot_type type, void *data, int64_t index, ig_scalar x)
{
    size_t size = ingot_type_size(type);
    element e;
    if (type == INGOT_FLOAT32)
        e.f32 = (float)x.real;
    else if (type == INGOT_FLOAT16)
        e.u16 = ig_float_to_half(to_odd_float(x.real));
    else if (type == INGOT_BFLOAT16)
        e.u16 = ig_float_to_bfloat(to_odd_float(x.real));
    else if (type == INGOT_FLOAT64)
        e.f64 = x.real;
    else if (size == 1)
        e.u8 = type == INGOT_BOOL ? x.integer != 0 : (uint8_t)x.integer;
    else if (size == 2)
        e.u16 = (uint16_t)x.integer;
    else if (size == 4)
        e.u32 = (uint32_t)x.integer;
    else
        e.u64 = (uint64_t)x.integer;
    memcpy((char *)data + index * (int64_t)size, &e, size);
}
