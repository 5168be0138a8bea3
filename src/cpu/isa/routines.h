/* Defines the instruction set ISA, called ISA_NAME, from the primitives of vector.h. A product's
 * sums take TILE_ROWS by TILE_VECTORS registers. */
#ifndef IG_CPU_ISA_ROUTINES_H
#define IG_CPU_ISA_ROUTINES_H

#include "cpu/isa/maps.h"
#include "cpu/isa/products.h"

const ig_isa ISA = {
    .name = ISA_NAME,
    .tile_rows = TILE_ROWS,
    .panel_columns = PANEL_COLUMNS,
    .floats =
        {[IG_OP_NEG] = map_neg,     [IG_OP_ABS] = map_abs,       [IG_OP_FLOOR] = map_floor,
         [IG_OP_CEIL] = map_ceil,   [IG_OP_ROUND] = map_round,   [IG_OP_SQRT] = map_sqrt,
         [IG_OP_EXP] = map_exp,     [IG_OP_EXPM1] = map_expm1,   [IG_OP_LOG] = map_log,
         [IG_OP_LOG1P] = map_log1p, [IG_OP_TANH] = map_tanh,     [IG_OP_SIGMOID] = map_sigmoid,
         [IG_OP_ERF] = map_erf,     [IG_OP_IS_NAN] = map_is_nan, [IG_OP_ADD] = map_add,
         [IG_OP_SUB] = map_sub,     [IG_OP_MUL] = map_mul,       [IG_OP_DIV] = map_div,
         [IG_OP_MIN] = map_min,     [IG_OP_MAX] = map_max,       [IG_OP_EQ] = map_eq,
         [IG_OP_LT] = map_lt,       [IG_OP_LE] = map_le,         [IG_OP_WHERE] = map_where},
    .integers = {[IG_OP_ADD] = map_int_add,
                 [IG_OP_SUB] = map_int_sub,
                 [IG_OP_MUL] = map_int_mul,
                 [IG_OP_MIN] = map_int_min,
                 [IG_OP_MAX] = map_int_max,
                 [IG_OP_EQ] = map_int_eq,
                 [IG_OP_LT] = map_int_lt,
                 [IG_OP_LE] = map_int_le,
                 [IG_OP_AND] = map_int_and,
                 [IG_OP_OR] = map_int_or,
                 [IG_OP_XOR] = map_int_xor,
                 [IG_OP_WHERE] = map_where},
    .add_and_clamp = map_add_and_clamp,
    .copy = map_copy,
    .int_to_float = map_int_to_float,
    .float_to_int = map_float_to_int,
    .widen = {[INGOT_FLOAT16] = widen_half,
              [INGOT_BFLOAT16] = widen_bfloat,
              [INGOT_INT8] = widen_int8,
              [INGOT_UINT8] = widen_uint8,
              [INGOT_BOOL] = widen_bool},
    .narrow = {[INGOT_FLOAT16] = narrow_half,
               [INGOT_BFLOAT16] = narrow_bfloat,
               [INGOT_INT8] = narrow_byte,
               [INGOT_UINT8] = narrow_byte,
               [INGOT_BOOL] = narrow_byte},
    .add_to_doubles = add_to_doubles,
    .fold_sum = fold_sum,
    .fold_max = fold_max,
    .multiply = multiply,
    .float_stencils = {weigh_floats, sum_floats, max_floats},
    .half_stencils = {weigh_halves, sum_halves, max_halves},
    .exponentiate = exponentiate,
};

#endif
