/* SPIR-V's names, and those of SPV_KHR_cooperative_matrix, which Debian 12's header lacks. Newer
 * headers have them as enumerators, which #ifdef cannot see, so they get their own names here. */
#ifndef IG_EMIT_SPIRV_NAMES_H
#define IG_EMIT_SPIRV_NAMES_H

#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/spirv.h>

enum {
    IG_SPV_CAPABILITY_MATRIX = 6022,
    IG_SPV_OP_TYPE_MATRIX = 4456,
    IG_SPV_OP_MATRIX_LOAD = 4457,
    IG_SPV_OP_MATRIX_STORE = 4458,
    IG_SPV_OP_MATRIX_MUL_ADD = 4459,
    IG_SPV_ALL_MATRICES_SIGNED = 15
};
enum { IG_SPV_ROW_MAJOR, IG_SPV_COLUMN_MAJOR };
enum { IG_SPV_USE_A, IG_SPV_USE_B, IG_SPV_USE_ACCUMULATOR };

#endif
