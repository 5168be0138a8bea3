/* The table of instructions, and the rules for their types. */
#include <assert.h>

#include "kir/kernel.h"

static const kir_op_info table[KIR_OP_COUNT] = {
    [KIR_ADD] = {.name = "add", .arity = 2, .operands = KIR_WORD, .commutes = true},
    [KIR_SUB] = {.name = "sub", .arity = 2, .operands = KIR_WORD},
    [KIR_MUL] = {.name = "mul", .arity = 2, .operands = KIR_WORD, .commutes = true},
    [KIR_MUL_HIGH] = {.name = "mul_high", .arity = 2, .operands = KIR_WORD, .commutes = true},
    [KIR_UDIV] = {.name = "udiv", .arity = 2, .operands = KIR_WORD},
    [KIR_UMOD] = {.name = "umod", .arity = 2, .operands = KIR_WORD},
    [KIR_UMIN] = {.name = "umin", .arity = 2, .operands = KIR_WORD, .commutes = true},
    [KIR_UMAX] = {.name = "umax", .arity = 2, .operands = KIR_WORD, .commutes = true},
    [KIR_SMIN] = {.name = "smin", .arity = 2, .operands = KIR_WORD, .commutes = true},
    [KIR_SMAX] = {.name = "smax", .arity = 2, .operands = KIR_WORD, .commutes = true},
    [KIR_SHL] = {.name = "shl", .arity = 2, .operands = KIR_WORD},
    [KIR_USHR] = {.name = "ushr", .arity = 2, .operands = KIR_WORD},
    [KIR_SSHR] = {.name = "sshr", .arity = 2, .operands = KIR_WORD},
    [KIR_FIND_MSB] = {.name = "find_msb", .arity = 1, .operands = KIR_WORD},
    [KIR_ULT] = {.name = "ult", .arity = 2, .operands = KIR_WORD, .result = KIR_BOOL},
    [KIR_SLT] = {.name = "slt", .arity = 2, .operands = KIR_WORD, .result = KIR_BOOL},
    [KIR_AND] = {.name = "and", .arity = 2, .commutes = true},
    [KIR_OR] = {.name = "or", .arity = 2, .commutes = true},
    [KIR_XOR] = {.name = "xor", .arity = 2, .commutes = true},
    [KIR_NOT] = {.name = "not", .arity = 1},
    [KIR_EQ] = {.name = "eq", .arity = 2, .result = KIR_BOOL, .commutes = true},
    [KIR_FADD] = {.name = "fadd", .arity = 2, .operands = KIR_FLOAT, .commutes = true},
    [KIR_FSUB] = {.name = "fsub", .arity = 2, .operands = KIR_FLOAT},
    [KIR_FMUL] = {.name = "fmul", .arity = 2, .operands = KIR_FLOAT, .commutes = true},
    [KIR_FDIV] = {.name = "fdiv", .arity = 2, .operands = KIR_FLOAT},
    [KIR_FMA] = {.name = "fma", .arity = 3, .operands = KIR_FLOAT},
    [KIR_FNEG] = {.name = "fneg", .arity = 1, .operands = KIR_FLOAT},
    [KIR_FABS] = {.name = "fabs", .arity = 1, .operands = KIR_FLOAT},
    [KIR_FMIN] = {.name = "fmin", .arity = 2, .operands = KIR_FLOAT},
    [KIR_FMAX] = {.name = "fmax", .arity = 2, .operands = KIR_FLOAT},
    [KIR_FLOOR] = {.name = "floor", .arity = 1, .operands = KIR_FLOAT},
    [KIR_CEIL] = {.name = "ceil", .arity = 1, .operands = KIR_FLOAT},
    [KIR_ROUND_EVEN] = {.name = "round_even", .arity = 1, .operands = KIR_FLOAT},
    [KIR_SQRT] = {.name = "sqrt", .arity = 1, .operands = KIR_FLOAT},
    [KIR_EXP2] = {.name = "exp2", .arity = 1, .operands = KIR_FLOAT},
    [KIR_LOG2] = {.name = "log2", .arity = 1, .operands = KIR_FLOAT},
    [KIR_FEQ] =
        {.name = "feq", .arity = 2, .operands = KIR_FLOAT, .result = KIR_BOOL, .commutes = true},
    [KIR_FLT] = {.name = "flt", .arity = 2, .operands = KIR_FLOAT, .result = KIR_BOOL},
    [KIR_FLE] = {.name = "fle", .arity = 2, .operands = KIR_FLOAT, .result = KIR_BOOL},
    [KIR_IS_NAN] = {.name = "is_nan", .arity = 1, .operands = KIR_FLOAT, .result = KIR_BOOL},
    [KIR_FLOAT_TO_SINT] = {.name = "float_to_sint",
                           .arity = 1,
                           .operands = KIR_FLOAT,
                           .result = KIR_WORD},
    [KIR_FLOAT_TO_UINT] = {.name = "float_to_uint",
                           .arity = 1,
                           .operands = KIR_FLOAT,
                           .result = KIR_WORD},
    [KIR_SINT_TO_FLOAT] = {.name = "sint_to_float",
                           .arity = 1,
                           .operands = KIR_WORD,
                           .result = KIR_FLOAT},
    [KIR_UINT_TO_FLOAT] = {.name = "uint_to_float",
                           .arity = 1,
                           .operands = KIR_WORD,
                           .result = KIR_FLOAT},
    [KIR_FLOAT_TO_BITS] = {.name = "float_to_bits",
                           .arity = 1,
                           .operands = KIR_FLOAT,
                           .result = KIR_WORD},
    [KIR_BITS_TO_FLOAT] = {.name = "bits_to_float",
                           .arity = 1,
                           .operands = KIR_WORD,
                           .result = KIR_FLOAT},
    [KIR_PACK_HALVES] = {.name = "pack_halves",
                         .arity = 2,
                         .operands = KIR_FLOAT,
                         .result = KIR_WORD},
    [KIR_LOW_HALF] = {.name = "low_half", .arity = 1, .operands = KIR_WORD, .result = KIR_FLOAT},
    [KIR_HIGH_HALF] = {.name = "high_half", .arity = 1, .operands = KIR_WORD, .result = KIR_FLOAT},
    [KIR_SELECT] = {.name = "select", .arity = 3},
    [KIR_CONSTANT] = {.name = "constant"},
    [KIR_PARAM] = {.name = "param"},
    [KIR_THREAD_INDEX] = {.name = "thread_index"},
    [KIR_SUBGROUP_INDEX] = {.name = "subgroup_index"},
    [KIR_GROUP_INDEX] = {.name = "group_index"},
    [KIR_VECTOR] = {.name = "vector", .arity = 4},
    [KIR_EXTRACT] = {.name = "extract", .arity = 1},
    [KIR_GET] = {.name = "get", .arity = 0, .space = KIR_IN_LOCAL},
    [KIR_SET] = {.name = "set", .arity = 1, .space = KIR_IN_LOCAL},
    [KIR_BEGIN_IF] = {.name = "if", .arity = 1},
    [KIR_BEGIN_FOR] = {.name = "for", .arity = 3},
    [KIR_END] = {.name = "end"},
    [KIR_LOAD] = {.name = "load", .arity = 1, .space = KIR_IN_BINDING},
    [KIR_STORE] = {.name = "store", .arity = 2, .space = KIR_IN_BINDING},
    [KIR_STORE_NARROW] = {.name = "store_narrow", .arity = 2, .space = KIR_IN_BINDING},
    [KIR_ATOMIC] = {.name = "atomic", .arity = 2, .space = KIR_IN_BINDING},
    [KIR_SHARED_LOAD] = {.name = "shared_load", .arity = 1, .space = KIR_IN_ARRAY},
    [KIR_SHARED_LOAD_WORD] = {.name = "shared_load_word", .arity = 1, .space = KIR_IN_ARRAY},
    [KIR_SHARED_STORE] = {.name = "shared_store", .arity = 2, .space = KIR_IN_ARRAY},
    [KIR_BARRIER] = {.name = "barrier"},
    [KIR_SHUFFLE_XOR] = {.name = "shuffle_xor", .arity = 1},
    [KIR_MATRIX_LOAD_ROWS] = {.name = "matrix_load_rows", .arity = 1, .space = KIR_IN_ARRAY},
    [KIR_MATRIX_LOAD_COLUMNS] = {.name = "matrix_load_columns", .arity = 1, .space = KIR_IN_ARRAY},
    [KIR_MATRIX_STORE] = {.name = "matrix_store", .arity = 2, .space = KIR_IN_ARRAY},
    [KIR_MATRIX_MUL_ADD] = {.name = "matrix_mul_add", .arity = 3},
    [KIR_ARRAY_ADDRESS] = {.name = "array_address",
                           .space = KIR_IN_ARRAY,
                           .feature = IG_FEATURE_WARPGROUPS},
    [KIR_ASYNC_COPY] = {.name = "async_copy",
                        .arity = 3,
                        .space = KIR_IN_ARRAY,
                        .feature = IG_FEATURE_ASYNC_COPY},
    [KIR_ASYNC_COMMIT] = {.name = "async_commit", .feature = IG_FEATURE_ASYNC_COPY},
    [KIR_ASYNC_WAIT] = {.name = "async_wait", .feature = IG_FEATURE_ASYNC_COPY},
    [KIR_AWAIT_PREVIOUS_KERNEL] = {.name = "await_previous_kernel",
                                   .feature = IG_FEATURE_KERNEL_OVERLAP},
    [KIR_MBARRIER_INIT] = {.name = "mbarrier_init",
                           .arity = 1,
                           .space = KIR_IN_ARRAY,
                           .feature = IG_FEATURE_WARPGROUPS},
    [KIR_MBARRIER_ARRIVE] = {.name = "mbarrier_arrive",
                             .arity = 1,
                             .space = KIR_IN_ARRAY,
                             .feature = IG_FEATURE_WARPGROUPS},
    [KIR_MBARRIER_EXPECT] = {.name = "mbarrier_expect",
                             .arity = 1,
                             .space = KIR_IN_ARRAY,
                             .feature = IG_FEATURE_WARPGROUPS},
    [KIR_MBARRIER_ARRIVE_AFTER_COPIES] = {.name = "mbarrier_arrive_after_copies",
                                          .arity = 1,
                                          .space = KIR_IN_ARRAY,
                                          .feature = IG_FEATURE_WARPGROUPS},
    [KIR_MBARRIER_ARRIVE_REMOTE] = {.name = "mbarrier_arrive_remote",
                                    .arity = 2,
                                    .space = KIR_IN_ARRAY,
                                    .feature = IG_FEATURE_WARPGROUPS},
    [KIR_MBARRIER_WAIT] = {.name = "mbarrier_wait",
                           .arity = 2,
                           .space = KIR_IN_ARRAY,
                           .feature = IG_FEATURE_WARPGROUPS},
    [KIR_ASYNC_FENCE] = {.name = "async_fence", .feature = IG_FEATURE_WARPGROUPS},
    [KIR_TENSOR_COPY] = {.name = "tensor_copy",
                         .arity = 4,
                         .space = KIR_IN_ARRAY,
                         .feature = IG_FEATURE_WARPGROUPS},
    [KIR_TENSOR_MULTICAST] = {.name = "tensor_multicast",
                              .arity = 4,
                              .space = KIR_IN_ARRAY,
                              .feature = IG_FEATURE_WARPGROUPS},
    [KIR_CLUSTER_ARRIVE] = {.name = "cluster_arrive", .feature = IG_FEATURE_WARPGROUPS},
    [KIR_CLUSTER_WAIT] = {.name = "cluster_wait", .feature = IG_FEATURE_WARPGROUPS},
    [KIR_REMOTE_STORE] = {.name = "remote_store",
                          .arity = 4,
                          .space = KIR_IN_ARRAY,
                          .feature = IG_FEATURE_WARPGROUPS},
    [KIR_SUBGROUP_BARRIER] = {.name = "subgroup_barrier", .feature = IG_FEATURE_FRAGMENTS},
    [KIR_FRAGMENT_LOAD] = {.name = "fragment_load",
                           .arity = 1,
                           .space = KIR_IN_ARRAY,
                           .feature = IG_FEATURE_FRAGMENTS},
    [KIR_FRAGMENT_MMA] = {.name = "fragment_mma", .arity = 3, .feature = IG_FEATURE_FRAGMENTS},
    [KIR_ACCUMULATOR_GET] = {.name = "accumulator_get",
                             .space = KIR_IN_LOCAL,
                             .feature = IG_FEATURE_WARPGROUPS},
    [KIR_ACCUMULATOR_SET] = {.name = "accumulator_set",
                             .arity = 1,
                             .space = KIR_IN_LOCAL,
                             .feature = IG_FEATURE_WARPGROUPS},
    [KIR_WARPGROUP_BEGIN] = {.name = "warpgroup_begin", .feature = IG_FEATURE_WARPGROUPS},
    [KIR_WARPGROUP_MMA] = {.name = "warpgroup_mma",
                           .arity = 3,
                           .space = KIR_IN_LOCAL,
                           .feature = IG_FEATURE_WARPGROUPS},
    [KIR_WARPGROUP_COMMIT] = {.name = "warpgroup_commit", .feature = IG_FEATURE_WARPGROUPS},
    [KIR_WARPGROUP_WAIT] = {.name = "warpgroup_wait", .feature = IG_FEATURE_WARPGROUPS},
    [KIR_TAKE_REGISTERS] = {.name = "take_registers", .feature = IG_FEATURE_WARPGROUPS},
    [KIR_GIVE_REGISTERS] = {.name = "give_registers", .feature = IG_FEATURE_WARPGROUPS},
    [KIR_ROUND_BYTES] = {.name = "round_bytes", .arity = 3, .feature = IG_FEATURE_BYTE_WARPGROUPS},
    [KIR_DOT_BYTES] = {.name = "dot_bytes", .arity = 3, .feature = IG_FEATURE_BYTE_DOT},
    [KIR_RETURN] = {.name = "return", .feature = IG_FEATURE_WARPGROUPS},
};

const kir_op_info *kir_describe(unsigned op)
{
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
