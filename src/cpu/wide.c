/* Scalar code for every type and operation. A chunk of a line is widened to 64 bits, computed on
 * and narrowed again, so that there is one loop for each type and one for each operation, not one
 * for each pair. What is rare goes element by element through graph/scalar.h. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "cpu/tile.h"

enum { CHUNK = 128 };

#define WIDEN(c_type, field, formula)                    \
    for (int64_t i = 0; i < count; i++) {                \
        c_type x;                                        \
        memcpy(&x, from.data + i * from.step, sizeof x); \
        to[i].field = formula;                           \
    }                                                    \
    return

static void widen(ig_scalar *to, ig_tile from, ingot_type type, int64_t count)
{
    assert(count > 0);
    if (from.step == sizeof *to && ingot_type_size(type) == sizeof *to) {
        memcpy(to, from.data, (size_t)count * sizeof *to);
        return;
    }
    switch (type) {
    case INGOT_FLOAT32:
        WIDEN(float, real, x);
    case INGOT_FLOAT16:
        WIDEN(uint16_t, real, ig_half_to_float(x));
    case INGOT_BFLOAT16:
        WIDEN(uint16_t, real, ig_bfloat_to_float(x));
    case INGOT_BOOL:
        WIDEN(uint8_t, integer, x != 0);
    case INGOT_INT8:
        WIDEN(int8_t, integer, (int64_t)x);
    case INGOT_UINT8:
        WIDEN(uint8_t, integer, x);
    case INGOT_INT16:
        WIDEN(int16_t, integer, x);
    case INGOT_UINT16:
        WIDEN(uint16_t, integer, x);
    case INGOT_INT32:
        WIDEN(int32_t, integer, x);
    case INGOT_UINT32:
        WIDEN(uint32_t, integer, x);
    default:
        WIDEN(int64_t, integer, x);
    }
}

#define NARROW(c_type, formula)                      \
    for (int64_t i = 0; i < count; i++) {            \
        c_type x = (c_type)(formula);                \
        memcpy(to.data + i * to.step, &x, sizeof x); \
    }                                                \
    return

/* The 16-bit floats are only ever given values that a float32 holds. */
static void narrow(ig_tile to, ingot_type type, const ig_scalar *from, int64_t count)
{
    if (to.step == sizeof *from && ingot_type_size(type) == sizeof *from) {
        memcpy(to.data, from, (size_t)count * sizeof *from);
        return;
    }
    switch (type) {
    case INGOT_FLOAT32:
        NARROW(float, from[i].real);
    case INGOT_FLOAT16:
        NARROW(uint16_t, ig_float_to_half((float)from[i].real));
    case INGOT_BFLOAT16:
        NARROW(uint16_t, ig_float_to_bfloat((float)from[i].real));
    case INGOT_BOOL:
    case INGOT_INT8:
    case INGOT_UINT8:
        NARROW(uint8_t, from[i].integer);
    case INGOT_INT16:
    case INGOT_UINT16:
        NARROW(uint16_t, from[i].integer);
    case INGOT_INT32:
    case INGOT_UINT32:
        NARROW(uint32_t, from[i].integer);
    default:
        NARROW(int64_t, from[i].integer);
    }
}

/* These three work in place on x, and return false for what they leave to graph/scalar.h. */
#define EACH(c_type, from_field, to_field, formula)                 \
    for (int64_t i = 0; i < count; i++) {                           \
        c_type a = (c_type)x[i].from_field;                         \
        c_type b __attribute__((unused)) = (c_type)y[i].from_field; \
        x[i].to_field = formula;                                    \
    }                                                               \
    return true

static bool apply_to_reals(ig_op op, ig_scalar *x, const ig_scalar *y, int64_t count)
{
    switch (op) {
    case IG_OP_ADD:
        EACH(double, real, real, a + b);
    case IG_OP_MUL:
        EACH(double, real, real, (a * b));
    case IG_OP_POW:
        EACH(double, real, real, pow(a, b));
    case IG_OP_ATAN2:
        EACH(double, real, real, atan2(a, b));
    case IG_OP_MIN:
        EACH(double, real, real, a < b || isnan(a) ? a : b);
    case IG_OP_MAX:
        EACH(double, real, real, a > b || isnan(a) ? a : b);
    default:
        return false;
    }
}

/* For integers that int64 holds. */
static bool apply_to_integers(ig_op op, ig_scalar *x, const ig_scalar *y, int64_t count)
{
    switch (op) {
    case IG_OP_ADD:
        EACH(uint64_t, integer, integer, (int64_t)(a + b));
    case IG_OP_MUL:
        EACH(uint64_t, integer, integer, (int64_t)(a * b));
    case IG_OP_DIV:
        EACH(int64_t, integer, integer, b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b);
    case IG_OP_REM:
        EACH(int64_t, integer, integer, b == 0 || b == -1 ? 0 : a % b);
    case IG_OP_MIN:
        EACH(int64_t, integer, integer, ig_min(a, b));
    case IG_OP_MAX:
        EACH(int64_t, integer, integer, ig_max(a, b));
    case IG_OP_EQ:
        EACH(int64_t, integer, integer, a == b);
    case IG_OP_LT:
        EACH(int64_t, integer, integer, a < b);
    case IG_OP_LE:
        EACH(int64_t, integer, integer, a <= b);
    default:
        return false;
    }
}

static bool cast_simply(ingot_type from, ingot_type to, ig_scalar *x, int64_t count)
{
    const ig_scalar *y = x;
    if (to == INGOT_BOOL || to != ig_compute_type(to) || from == INGOT_UINT64)
        return false;
    if (ig_type_is_float(from) == ig_type_is_float(to))
        return true; /* narrowing does it */
    if (ig_type_is_float(from) && to == INGOT_INT64) {
        EACH(double, real, integer,
             fabs(a) < 0x1p63 ? (int64_t)a
             : a > 0          ? INT64_MAX
             : a < 0          ? INT64_MIN
                              : 0);
    }
    if (ig_type_is_float(from))
        return false;
    EACH(int64_t, integer, real, to == INGOT_FLOAT32 ? (double)(float)a : (double)a);
}

/* x = x op y, where a unary operation has x for y. */
static void apply(ig_op op, ingot_type type, ig_scalar *x, const ig_scalar *y, int64_t count)
{
    if (ig_type_is_float(type) ? apply_to_reals(op, x, y, count)
                               : type != INGOT_UINT64 && apply_to_integers(op, x, y, count))
        return;
    for (int64_t i = 0; i < count; i++)
        x[i] = ig_scalar_apply(op, type, (const ig_scalar[]){x[i], y[i]});
}

static void map_chunk(const ig_tile_op *operation, ig_scalar args[3][CHUNK], int64_t count)
{
    ig_scalar *x = args[0];
    if (operation->op == IG_OP_WHERE) {
        for (int64_t i = 0; i < count; i++)
            x[i] = args[x[i].integer ? 1 : 2][i];
    } else if (operation->op != IG_OP_CAST) {
        apply(operation->op, operation->types[0], x, args[operation->arity - 1], count);
    } else if (!cast_simply(operation->types[0], operation->result, x, count)) {
        for (int64_t i = 0; i < count; i++)
            x[i] = ig_scalar_cast(operation->types[0], operation->result, x[i]);
    }
}

void ig_wide_map(const ig_tile_op *operation, ig_tile out, const ig_tile *args, ig_area area)
{
    ingot_type cell = ig_cell_type(ig_compute_type(operation->result));
    ig_scalar wide[3][CHUNK];
    assert(operation->arity > 0 && (operation->op != IG_OP_WHERE || operation->arity == 3));
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t lane = 0; lane < area.lanes; lane += CHUNK) {
            int64_t count = ig_min(CHUNK, area.lanes - lane);
            for (int i = 0; i < operation->arity; i++)
                widen(wide[i], ig_tile_at(args[i], line, lane), ig_cell_type(operation->types[i]),
                      count);
            map_chunk(operation, wide, count);
            narrow(ig_tile_at(out, line, lane), cell, wide[0], count);
        }
    }
}

void ig_wide_copy(ig_tile to, ingot_type to_type, ig_tile from, ingot_type from_type, ig_area area)
{
    ig_scalar wide[CHUNK];
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t lane = 0; lane < area.lanes; lane += CHUNK) {
            int64_t count = ig_min(CHUNK, area.lanes - lane);
            widen(wide, ig_tile_at(from, line, lane), from_type, count);
            narrow(ig_tile_at(to, line, lane), to_type, wide, count);
        }
    }
}

void ig_wide_fold(ig_op op, ingot_type type, ig_tile out, ig_tile source, ig_area area)
{
    ig_scalar totals[CHUNK], wide[CHUNK];
    for (int64_t line = 0; line < area.lines; line++) {
        int64_t width = ig_min(CHUNK, area.lanes);
        widen(totals, ig_tile_at(source, line, 0), ig_cell_type(type), width);
        for (int64_t lane = width; lane < area.lanes; lane += CHUNK) {
            int64_t count = ig_min(CHUNK, area.lanes - lane);
            widen(wide, ig_tile_at(source, line, lane), ig_cell_type(type), count);
            apply(op, type, totals, wide, count);
        }
        for (; width > 1; width -= width / 2)
            apply(op, type, totals, totals + (width - width / 2), width / 2);
        narrow(ig_tile_at(out, line, 0), ig_cell_type(type), totals, 1);
    }
}
