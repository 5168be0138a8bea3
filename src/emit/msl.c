/* The spellings of the Metal Shading Language. */
#include "emit/msl.h"

/* Metal has no atomic operations on plain words. */
#define ATOMIC(name) \
    "atomic_fetch_" name "_explicit((device atomic_uint *)&$0, $1, memory_order_relaxed)"
/* Metal counts a pitch in a matrix's own elements, and an element of an array is 16 bytes. */
#define MATRIX_LOAD(transposes) \
    "simdgroup_load($3, (threadgroup half *)&$1[$0], 8 * $2, ulong2(0, 0), " transposes ")"

static const ig_dialect msl = {
    .prologue = "#include <metal_stdlib>\nusing namespace metal;\n",
    .operand_matrix = "simdgroup_half8x8",
    .sum_matrix = "simdgroup_float8x8",
    .forms = {
        /* Without the attribute, a kernel that needs many registers may allow too few threads. */
        [IG_FORM_KERNEL] = {"[[max_total_threads_per_threadgroup($1)]]\nkernel void $0($2)"},
        [IG_FORM_BUFFER_ARGUMENT] = {"$1device uint4 *buffer$0 [[buffer($0)]]"},
        [IG_FORM_TABLE_ARGUMENT] = {"constant uint *$0 [[buffer(30)]]"},
        [IG_FORM_POINTER] = {"device $1 *$2 = (device $1 *)buffer$0"},
        [IG_FORM_ARRAY] = {"threadgroup $1 $0[$2]"},
        [IG_FORM_PAIR] = {"uint2($0, $1)"},
        [IG_FORM_ATOMIC_AND] = {ATOMIC("and")},
        [IG_FORM_ATOMIC_OR] = {ATOMIC("or")},
        [IG_FORM_ATOMIC_MAX] = {ATOMIC("max")},
        [IG_FORM_ZERO_SUM] = {"make_filled_simdgroup_matrix<float, 8, 8>(0.0f)"},
        [KIR_VECTOR] = {"uint4($0, $1, $2, $3)"},
        [KIR_MUL_HIGH] = {"mulhi($0, $1)"},
        [KIR_FMA] = {"fma($0, $1, $2)"},
        /* A second compiler option chooses the plain names' meaning, and its default is the fast
         * functions, which are undefined on infinities. */
        [KIR_FDIV] = {"precise::divide($0, $1)"},
        [KIR_SQRT] = {"precise::sqrt($0)"},
        [KIR_EXP2] = {"precise::exp2($0)"},
        [KIR_LOG2] = {"precise::log2($0)"},
        [KIR_FLOAT_TO_BITS] = {"as_type<uint>($0)"},
        [KIR_BITS_TO_FLOAT] = {"as_type<float>($0)"},
        [KIR_PACK_HALVES] = {"as_type<uint>(half2(float2($0, $1)))"},
        [KIR_LOW_HALF] = {"float(as_type<half2>($0).x)"},
        [KIR_HIGH_HALF] = {"float(as_type<half2>($0).y)"},
        [KIR_THREAD_INDEX] = {"in_group",
                              .argument = "uint in_group [[thread_index_in_threadgroup]]"},
        [KIR_SUBGROUP_INDEX] = {"simd_index",
                                .argument = "uint simd_index [[simdgroup_index_in_threadgroup]]"},
        [KIR_GROUP_INDEX] = {"in_grid[$0]",
                             .argument = "uint3 in_grid [[threadgroup_position_in_grid]]"},
        [KIR_STORE_NARROW] = {"$0 = $1", .helper = IG_ALIASING_SHORT},
        [KIR_SHARED_LOAD_WORD] = {"((threadgroup uint *)$1)[$0]"},
        [KIR_BARRIER] = {"threadgroup_barrier(mem_flags::mem_threadgroup)"},
        [KIR_SHUFFLE_XOR] = {"simd_shuffle_xor($0, ushort($1))"},
        [KIR_MATRIX_LOAD_ROWS] = {MATRIX_LOAD("false")},
        [KIR_MATRIX_LOAD_COLUMNS] = {MATRIX_LOAD("true")},
        [KIR_MATRIX_STORE] = {"simdgroup_store($1, (threadgroup float *)&$2[$0], 4 * $3)"},
        [KIR_MATRIX_MUL_ADD] = {"simdgroup_multiply_accumulate($4, $0, $1, $2)"},
    }};

_Static_assert(IG_MSL_PARAMS_SLOT == 30 && IG_MSL_MATRIX_SIDE == 8, "the forms spell these out");

ig_text ig_emit_msl(ig_arena *arena, const kir_kernel *const *kernels, size_t count)
{
    return ig_emit_source(arena, &msl, kernels, count);
}
