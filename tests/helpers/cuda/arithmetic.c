/* Instructions that compute in each thread's own registers. A predicate is a word of 0 or 1. */
#include <math.h>

#include "base/type.h"
#include "machine.h"

enum { CANONICAL_NAN = 0x7fffffff, CANONICAL_HALF_NAN = 0x7fff };

static inline uint32_t from_real(float x)
{
    return x != x ? CANONICAL_NAN : ig_float_bits(x);
}

static inline float flush(float x)
{
    return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x;
}

static uint32_t to_half(float x)
{
    return x != x ? CANONICAL_HALF_NAN : ig_float_to_half(x);
}

static uint32_t to_bfloat(float x)
{
    return x != x ? CANONICAL_HALF_NAN : ig_float_to_bfloat(x);
}

/* A NaN loses to a number, and -0 is less than +0. */
static inline float pick(float x, float y, bool wants_less)
{
    bool is_less = x < y || (x == y && signbit(x));
    return y != y || (x == x && is_less == wants_less) ? x : y;
}

static uint32_t saturate(float x, double lowest, double highest)
{
    return x != x ? 0 : (uint32_t)(int64_t)fmin(fmax(x, lowest), highest);
}

static uint32_t to_byte(uint32_t x)
{
    return saturate((float)(int32_t)x, 0, UINT8_MAX);
}

static uint32_t extract_field(uint32_t x, uint32_t start, uint32_t length)
{
    uint32_t rest = start < 32 ? x >> start : 0;
    return length < 32 ? rest & ((1U << length) - 1) : rest;
}

static uint32_t dot_bytes(uint32_t x, bool x_is_signed, uint32_t y)
{
    int32_t sum = 0;
    for (int i = 0; i < 4; i++, x >>= 8, y >>= 8)
        sum += (x_is_signed ? (int8_t)x : (uint8_t)x) * (int8_t)y;
    return (uint32_t)sum;
}

/* Each line has a name, the number of operands and the result. The sources are a, b and c as words,
 * and x, y and z as floats. An approximate instruction is as exact as the C library here, except
 * for division: the specification defines that as a product with the reciprocal. */
#define OPERATIONS(X)                                                                   \
    X(add, "add.u32", 3, a + b)                                                         \
    X(sub, "sub.u32", 3, a - b)                                                         \
    X(mul, "mul.lo.u32", 3, (a * b))                                                    \
    X(mul_high, "mul.hi.u32", 3, (uint32_t)((uint64_t)a * b >> 32))                     \
    X(mad, "mad.lo.u32", 4, (a * b) + c)                                                \
    X(dot, "dp4a.u32.s32", 4, dot_bytes(a, false, b) + c)                               \
    X(signed_dot, "dp4a.s32.s32", 4, dot_bytes(a, true, b) + c)                         \
    X(div, "div.u32", 3, b ? a / b : UINT32_MAX)                                        \
    X(rem, "rem.u32", 3, b ? a % b : UINT32_MAX)                                        \
    X(umin, "min.u32", 3, a < b ? a : b)                                                \
    X(umax, "max.u32", 3, a > b ? a : b)                                                \
    X(smin, "min.s32", 3, (int32_t)a < (int32_t)b ? a : b)                              \
    X(smax, "max.s32", 3, (int32_t)a > (int32_t)b ? a : b)                              \
    X(shl, "shl.b32", 3, b < 32 ? a << b : 0)                                           \
    X(ushr, "shr.u32", 3, b < 32 ? a >> b : 0)                                          \
    X(sshr, "shr.s32", 3, (uint32_t)((int32_t)a >> (b < 32 ? b : 31)))                  \
    X(bfind, "bfind.u32", 2, a ? 31 - (uint32_t)__builtin_clz(a) : UINT32_MAX)          \
    X(bfe, "bfe.u32", 4, extract_field(a, b & 255, c & 255))                            \
    X(and_bits, "and.b32", 3, (a & b))                                                  \
    X(or_bits, "or.b32", 3, a | b)                                                      \
    X(xor_bits, "xor.b32", 3, a ^ b)                                                    \
    X(not_bits, "not.b32", 2, ~a)                                                       \
    X(and_pred, "and.pred", 3, (a & b))                                                 \
    X(or_pred, "or.pred", 3, a | b)                                                     \
    X(xor_pred, "xor.pred", 3, a ^ b)                                                   \
    X(not_pred, "not.pred", 2, ~a & 1)                                                  \
    X(mov_pred, "mov.pred", 2, a != 0)                                                  \
    X(mov, "mov.u32", 2, a)                                                             \
    X(selp, "selp.b32", 4, c & 1 ? a : b)                                               \
    X(eq, "setp.eq.u32", 3, a == b)                                                     \
    X(ne, "setp.ne.u32", 3, a != b)                                                     \
    X(ult, "setp.lt.u32", 3, a < b)                                                     \
    X(slt, "setp.lt.s32", 3, (int32_t)a < (int32_t)b)                                   \
    X(feq, "setp.eq.f32", 3, x == y)                                                    \
    X(flt, "setp.lt.f32", 3, x < y)                                                     \
    X(fle, "setp.le.f32", 3, x <= y)                                                    \
    X(nan, "setp.nan.f32", 3, x != x || y != y)                                         \
    X(fadd, "add.f32", 3, from_real(x + y))                                             \
    X(fsub, "sub.f32", 3, from_real(x - y))                                             \
    X(fmul, "mul.f32", 3, from_real((x * y)))                                           \
    X(fma, "fma.rn.f32", 4, from_real(fmaf(x, y, z)))                                   \
    X(fdiv, "div.approx.ftz.f32", 3, from_real(flush(flush(x) * flush(1 / flush(y)))))  \
    X(fneg, "neg.f32", 2, from_real(-x))                                                \
    X(fabs, "abs.f32", 2, from_real(fabsf(x)))                                          \
    X(fmin, "min.f32", 3, from_real(pick(x, y, true)))                                  \
    X(fmax, "max.f32", 3, from_real(pick(x, y, false)))                                 \
    X(sqrt, "sqrt.approx.ftz.f32", 2, from_real(sqrtf(flush(x))))                       \
    X(ex2, "ex2.approx.ftz.f32", 2, from_real(flush(exp2f(x))))                         \
    X(lg2, "lg2.approx.ftz.f32", 2, from_real(log2f(flush(x))))                         \
    X(floor, "cvt.rmi.f32.f32", 2, from_real(floorf(x)))                                \
    X(ceil, "cvt.rpi.f32.f32", 2, from_real(ceilf(x)))                                  \
    X(round, "cvt.rni.f32.f32", 2, from_real(nearbyintf(x)))                            \
    X(to_signed, "cvt.rzi.s32.f32", 2, saturate(x, INT32_MIN, INT32_MAX))               \
    X(to_nearest, "cvt.rni.s32.f32", 2, saturate(nearbyintf(x), INT32_MIN, INT32_MAX))  \
    X(pack_bytes, "cvt.pack.sat.u8.s32.b32", 4, c << 16 | to_byte(a) << 8 | to_byte(b)) \
    X(to_unsigned, "cvt.rzi.u32.f32", 2, saturate(x, 0, UINT32_MAX))                    \
    X(from_signed, "cvt.rn.f32.s32", 2, from_real((float)(int32_t)a))                   \
    X(from_unsigned, "cvt.rn.f32.u32", 2, from_real((float)a))                          \
    X(truncate, "cvt.u16.u32", 2, (a & 0xffff))                                         \
    X(narrow, "cvt.rn.f16.f32", 2, to_half(x))                                          \
    X(widen, "cvt.f32.f16", 2, from_real(ig_half_to_float((uint16_t)a)))

#define AMPERE_OPERATIONS(X)                                        \
    X(halves, "cvt.rn.f16x2.f32", 3, to_half(x) << 16 | to_half(y)) \
    X(bfloats, "cvt.rn.bf16x2.f32", 3, to_bfloat(x) << 16 | to_bfloat(y))

#define DEFINE(id, name, count, expression)                                              \
    static void run_##id(warp *w, const instruction *in)                                 \
    {                                                                                    \
        const uint32_t *as = row_of(w, in, 1), *bs = row_of(w, in, (count) > 2 ? 2 : 1); \
        const uint32_t *cs = row_of(w, in, (count)-1);                                   \
        row result;                                                                      \
        FOR_LANES (lane) {                                                               \
            uint32_t a = as[lane], b = bs[lane], c = cs[lane];                           \
            float x = ig_bits_float(a), y = ig_bits_float(b), z = ig_bits_float(c);      \
            (void)x, (void)y, (void)z;                                                   \
            result[lane] = (expression);                                                 \
        }                                                                                \
        put_row(w, in->operands[0].rows[0], result);                                     \
    }

OPERATIONS(DEFINE)
AMPERE_OPERATIONS(DEFINE)

/* The last operand is the function's truth table, in which the first source counts four. */
static void run_lop3(warp *w, const instruction *in)
{
    row result = {0};
    FOR_LANES (lane) {
        for (uint32_t entry = 0; entry < 8; entry++) {
            uint32_t matches = 0 - (row_of(w, in, 4)[lane] >> entry & 1);
            for (uint32_t i = 0; i < 3; i++)
                matches &= row_of(w, in, 3 - i)[lane] ^ ((entry >> i & 1) - 1);
            result[lane] |= matches;
        }
    }
    put_row(w, in->operands[0].rows[0], result);
}

/* Either side may be a pair of 16-bit registers. */
static void move_word(warp *w, const instruction *in)
{
    const operand *to = &in->operands[0], *from = &in->operands[1];
    if (to->count == 1 && from->count == 1) {
        run_mov(w, in);
        return;
    }
    row words, parts;
    FOR_LANES (lane) {
        uint32_t first = w->rows[from->rows[0]][lane];
        words[lane] =
            from->count == 1 ? first : (first & 0xffff) | w->rows[from->rows[1]][lane] << 16;
    }
    for (uint32_t i = 0; i < to->count; i++) {
        FOR_LANES (lane)
            parts[lane] = to->count == 1 ? words[lane] : words[lane] >> 16 * i & 0xffff;
        put_row(w, to->rows[i], parts);
    }
}

/* ---- 64 bits ---- */

enum { MOVE, ADD, MAD_UNSIGNED, MAD_SIGNED, FROM_PARAM };

static inline uint64_t wide_result(const warp *w, const instruction *in, uint32_t lane)
{
    const operand *from = &in->operands[1];
    switch (in->form->detail) {
    case MOVE:
        if (from->count == 1)
            return wide_value(w, in, 1, lane);
        return (uint64_t)w->rows[from->rows[1]][lane] << 32 | w->rows[from->rows[0]][lane];
    case ADD:
        return wide_value(w, in, 1, lane) + wide_value(w, in, 2, lane);
    case MAD_UNSIGNED:
        return (uint64_t)row_of(w, in, 1)[lane] * row_of(w, in, 2)[lane] +
               wide_value(w, in, 3, lane);
    case MAD_SIGNED:
        return (uint64_t)((int64_t)(int32_t)row_of(w, in, 1)[lane] *
                          (int32_t)row_of(w, in, 2)[lane]) +
               wide_value(w, in, 3, lane);
    default:
        return wide_value(w, in, 1, lane) + PARAM_WINDOW;
    }
}

static void run_wide(warp *w, const instruction *in)
{
    row low, high;
    FOR_LANES (lane) {
        uint64_t result = wide_result(w, in, lane);
        low[lane] = (uint32_t)result;
        high[lane] = (uint32_t)(result >> 32);
    }
    put_row(w, in->operands[0].rows[0], low);
    put_row(w, in->operands[0].rows[0] + 1, high);
}

static void wide_differs_and(warp *w, const instruction *in)
{
    row result;
    FOR_LANES (lane)
        result[lane] =
            wide_value(w, in, 1, lane) != wide_value(w, in, 2, lane) && row_of(w, in, 3)[lane] & 1;
    put_row(w, in->operands[0].rows[0], result);
}

#define FORM(id, name, count, expression) {name, count, run_##id},
#define AMPERE_FORM(id, name, count, expression) {name, count, run_##id, .since = 80},

const form arithmetic_forms[] = {{"mov.b32", 2, move_word},
                                 {"lop3.b32", 5, run_lop3},
                                 {"mov.b64", 2, run_wide, MOVE},
                                 {"mov.u64", 2, run_wide, MOVE},
                                 {"add.u64", 3, run_wide, ADD},
                                 {"mad.wide.u32", 4, run_wide, MAD_UNSIGNED},
                                 {"mad.wide.s32", 4, run_wide, MAD_SIGNED},
                                 {"cvta.param.u64", 2, run_wide, FROM_PARAM},
                                 {"setp.ne.and.u64", 4, wide_differs_and},
                                 OPERATIONS(FORM) AMPERE_OPERATIONS(AMPERE_FORM){0}};
