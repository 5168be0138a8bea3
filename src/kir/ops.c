/* What is known of each instruction and type. */
#include <assert.h>

#include "kir/kernel.h"

const kir_op_info *kir_describe(unsigned op)
{
    static const kir_op_info table[KIR_OP_COUNT] = {
        [KIR_ADD] = {"add", 2, KIR_WORD, .commutes = true},
        [KIR_SUB] = {"sub", 2, .operands = KIR_WORD},
        [KIR_MUL] = {"mul", 2, KIR_WORD, .commutes = true},
        [KIR_MUL_HIGH] = {"mul_high", 2, KIR_WORD, .commutes = true},
        [KIR_UDIV] = {"udiv", 2, .operands = KIR_WORD},
        [KIR_UMOD] = {"umod", 2, .operands = KIR_WORD},
        [KIR_UMIN] = {"umin", 2, KIR_WORD, .commutes = true},
        [KIR_UMAX] = {"umax", 2, KIR_WORD, .commutes = true},
        [KIR_SMIN] = {"smin", 2, KIR_WORD, .commutes = true},
        [KIR_SMAX] = {"smax", 2, KIR_WORD, .commutes = true},
        [KIR_SHL] = {"shl", 2, .operands = KIR_WORD},
        [KIR_USHR] = {"ushr", 2, .operands = KIR_WORD},
        [KIR_SSHR] = {"sshr", 2, .operands = KIR_WORD},
        [KIR_FIND_MSB] = {"find_msb", 1, .operands = KIR_WORD},
        [KIR_ULT] = {"ult", 2, KIR_WORD, .result = KIR_BOOL},
        [KIR_SLT] = {"slt", 2, KIR_WORD, .result = KIR_BOOL},
        [KIR_AND] = {"and", 2, .commutes = true},
        [KIR_OR] = {"or", 2, .commutes = true},
        [KIR_XOR] = {"xor", 2, .commutes = true},
        [KIR_NOT] = {"not", .arity = 1},
        [KIR_EQ] = {"eq", 2, .result = KIR_BOOL, .commutes = true},
        [KIR_FADD] = {"fadd", 2, KIR_FLOAT, .commutes = true},
        [KIR_FSUB] = {"fsub", 2, .operands = KIR_FLOAT},
        [KIR_FMUL] = {"fmul", 2, KIR_FLOAT, .commutes = true},
        [KIR_FDIV] = {"fdiv", 2, .operands = KIR_FLOAT},
        [KIR_FMA] = {"fma", 3, .operands = KIR_FLOAT},
        [KIR_FNEG] = {"fneg", 1, .operands = KIR_FLOAT},
        [KIR_FABS] = {"fabs", 1, .operands = KIR_FLOAT},
        [KIR_FMIN] = {"fmin", 2, .operands = KIR_FLOAT},
        [KIR_FMAX] = {"fmax", 2, .operands = KIR_FLOAT},
        [KIR_FLOOR] = {"floor", 1, .operands = KIR_FLOAT},
        [KIR_CEIL] = {"ceil", 1, .operands = KIR_FLOAT},
        [KIR_ROUND_EVEN] = {"round_even", 1, .operands = KIR_FLOAT},
        [KIR_SQRT] = {"sqrt", 1, .operands = KIR_FLOAT},
        [KIR_EXP2] = {"exp2", 1, .operands = KIR_FLOAT},
        [KIR_LOG2] = {"log2", 1, .operands = KIR_FLOAT},
        [KIR_FEQ] = {"feq", 2, KIR_FLOAT, KIR_BOOL, .commutes = true},
        [KIR_FLT] = {"flt", 2, KIR_FLOAT, .result = KIR_BOOL},
        [KIR_FLE] = {"fle", 2, KIR_FLOAT, .result = KIR_BOOL},
        [KIR_IS_NAN] = {"is_nan", 1, KIR_FLOAT, .result = KIR_BOOL},
        [KIR_FLOAT_TO_SINT] = {"float_to_sint", 1, KIR_FLOAT, .result = KIR_WORD},
        [KIR_FLOAT_TO_UINT] = {"float_to_uint", 1, KIR_FLOAT, .result = KIR_WORD},
        [KIR_SINT_TO_FLOAT] = {"sint_to_float", 1, KIR_WORD, .result = KIR_FLOAT},
        [KIR_UINT_TO_FLOAT] = {"uint_to_float", 1, KIR_WORD, .result = KIR_FLOAT},
        [KIR_FLOAT_TO_BITS] = {"float_to_bits", 1, KIR_FLOAT, .result = KIR_WORD},
        [KIR_BITS_TO_FLOAT] = {"bits_to_float", 1, KIR_WORD, .result = KIR_FLOAT},
        [KIR_PACK_HALVES] = {"pack_halves", 2, KIR_FLOAT, .result = KIR_WORD},
        [KIR_LOW_HALF] = {"low_half", 1, KIR_WORD, .result = KIR_FLOAT},
        [KIR_HIGH_HALF] = {"high_half", 1, KIR_WORD, .result = KIR_FLOAT},
        [KIR_SELECT] = {"select", .arity = 3},
        [KIR_CONSTANT] = {.name = "constant"},
        [KIR_PARAM] = {.name = "param"},
        [KIR_THREAD_INDEX] = {.name = "thread_index"},
        [KIR_SUBGROUP_INDEX] = {.name = "subgroup_index"},
        [KIR_GROUP_INDEX] = {.name = "group_index"},
        [KIR_VECTOR] = {"vector", .arity = 4},
        [KIR_EXTRACT] = {"extract", .arity = 1},
        [KIR_GET] = {"get", 0, .space = KIR_IN_LOCAL},
        [KIR_SET] = {"set", 1, .space = KIR_IN_LOCAL},
        [KIR_BEGIN_IF] = {"if", .arity = 1},
        [KIR_BEGIN_FOR] = {"for", .arity = 3},
        [KIR_END] = {.name = "end"},
        [KIR_LOAD] = {"load", 1, .space = KIR_IN_BINDING},
        [KIR_STORE] = {"store", 2, .space = KIR_IN_BINDING},
        [KIR_STORE_NARROW] = {"store_narrow", 2, .space = KIR_IN_BINDING},
        [KIR_ATOMIC] = {"atomic", 2, .space = KIR_IN_BINDING},
        [KIR_SHARED_LOAD] = {"shared_load", 1, .space = KIR_IN_ARRAY},
        [KIR_SHARED_LOAD_WORD] = {"shared_load_word", 1, .space = KIR_IN_ARRAY},
        [KIR_SHARED_STORE] = {"shared_store", 2, .space = KIR_IN_ARRAY},
        [KIR_BARRIER] = {.name = "barrier"},
        [KIR_SHUFFLE_XOR] = {"shuffle_xor", .arity = 1},
        [KIR_MATRIX_LOAD_ROWS] = {"matrix_load_rows", 1, .space = KIR_IN_ARRAY},
        [KIR_MATRIX_LOAD_COLUMNS] = {"matrix_load_columns", 1, .space = KIR_IN_ARRAY},
        [KIR_MATRIX_STORE] = {"matrix_store", 2, .space = KIR_IN_ARRAY},
        [KIR_MATRIX_MUL_ADD] = {"matrix_mul_add", .arity = 3},
    };
    assert(op < KIR_OP_COUNT);
    return &table[op];
}

kir_type kir_result_type(kir_op op, kir_type x, kir_type y, kir_type z)
{
    if (op == KIR_SELECT)
        return x == KIR_BOOL && y == z && y <= KIR_FLOAT ? y : KIR_VOID;
    const kir_op_info *info = kir_describe(op);
    bool first_fits = info->operands ? x == info->operands : x == KIR_BOOL || x == KIR_WORD;
    bool others_fit =
        y == (info->arity > 1 ? x : KIR_VOID) && z == (info->arity > 2 ? x : KIR_VOID);
    if (!first_fits || !others_fit)
        return KIR_VOID;
    return info->result ? (kir_type)info->result : x;
}

uint32_t kir_type_words(kir_type type)
{
    return type == KIR_WORD4 ? 4 : type == KIR_WORD2 ? 2 : type == KIR_WORD;
}

kir_type kir_words_type(uint32_t words)
{
    assert(words == 1 || words == 2 || words == 4);
    return words == 4 ? KIR_WORD4 : words == 2 ? KIR_WORD2 : KIR_WORD;
}

uint32_t kir_access_bytes(const kir_kernel *kernel, const kir_inst *inst)
{
    if (inst->op == KIR_STORE_NARROW)
        return inst->detail;
    const kir_inst *moved = inst->op == KIR_LOAD ? inst : &kernel->insts[inst->args[1]];
    return 4 * kir_type_words(moved->type);
}
