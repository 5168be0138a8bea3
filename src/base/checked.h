/* Integer helpers, and arithmetic that raises instead of overflowing. */
#ifndef IG_BASE_CHECKED_H
#define IG_BASE_CHECKED_H

#include <assert.h>

#include "base/arena.h"

#define IG_BIT(n) ((uint64_t)1 << (n))

static inline int64_t ig_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t ig_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t ig_clamp(int64_t x, int64_t low, int64_t high)
{
    return ig_min(ig_max(x, low), high);
}

/* The divisor is positive in these four. */
static inline int64_t ig_floor_div(int64_t a, int64_t divisor)
{
    return a / divisor - (a % divisor < 0);
}

static inline int64_t ig_floor_mod(int64_t a, int64_t divisor)
{
    assert(divisor != 0);
    return a % divisor + (a % divisor < 0 ? divisor : 0);
}

static inline int64_t ig_ceil_div(int64_t a, int64_t divisor)
{
    assert(divisor != 0);
    return a / divisor + (a % divisor > 0);
}

static inline int64_t ig_round_up(int64_t a, int64_t divisor)
{
    return ig_ceil_div(a, divisor) * divisor;
}

/* Never negative; gcd(a, 0) is |a|. */
static inline int64_t ig_gcd(int64_t a, int64_t b)
{
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}

/* The smallest power of two that is at least `x`. */
static inline int64_t ig_ceil_pow2(int64_t x)
{
    return x <= 1 ? 1 : (int64_t)IG_BIT(64 - __builtin_clzll((uint64_t)x - 1));
}

/* Results stay within +-2^62, so that adding two of them or negating one is safe. */
static inline int64_t ig_checked_size(ig_arena *arena, bool overflowed, int64_t result)
{
    if (overflowed || result >= (int64_t)IG_BIT(62) || result <= -(int64_t)IG_BIT(62))
        ig_raise(arena, INGOT_LIMIT_EXCEEDED, "a size or an offset is too large to compute");
    return result;
}

static inline int64_t ig_checked_add(ig_arena *arena, int64_t a, int64_t b)
{
    int64_t sum;
    bool overflowed = __builtin_add_overflow(a, b, &sum);
    return ig_checked_size(arena, overflowed, sum);
}

static inline int64_t ig_checked_mul(ig_arena *arena, int64_t a, int64_t b)
{
    int64_t product;
    bool overflowed = __builtin_mul_overflow(a, b, &product);
    return ig_checked_size(arena, overflowed, product);
}

#endif
