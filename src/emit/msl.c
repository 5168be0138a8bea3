/* The Metal Shading Language, as a dialect of the source printer. */
#include "emit/msl.h"

/* Metal has no atomic operations on plain words. */
#define ATOMIC(type)                                                        \
    "atomic_fetch_$2_explicit((device atomic_" type " *)&$0, as_type<" type \
    ">($1), memory_order_relaxed)"
/* Metal counts a pitch in a matrix's own elements, and an element of an array is 16 bytes. */
#define MATRIX_LOAD(transposes) \
    "simdgroup_load($3, (threadgroup half *)&$1[$0], 8 * $2, ulong2(0, 0), " transposes ")"

static const ig_dialect msl = {
    .prologue = "#include <metal_stdlib>\nusing namespace metal;\n",
    .operand_matrix = "simdgroup_half8x8",
    .sum_matrix = "simdgroup_float8x8",
    .forms = {
        /* Without the attribute, a kernel that needs many registers may allow too few threads. */
        [IG_FORM_KERNEL] = {.text =
                                "[[max_total_threads_per_threadgroup($1)]]\nkernel void $0($2)"},
        [IG_FORM_BUFFER_ARGUMENT] = {.text = "$1device uint4 *buffer$0 [[buffer($0)]]"},
        [IG_FORM_TABLE_ARGUMENT] = {.text = "constant uint *$0 [[buffer(30)]]"},
        [IG_FORM_POINTER] = {.text = "device $1 *$2 = (device $1 *)buffer$0"},
        [IG_FORM_ARRAY] = {.text = "threadgroup $1 $0[$2]"},
        [IG_FORM_PAIR] = {.text = "uint2($0, $1)"},
        [IG_FORM_ATOMIC] = {.text = ATOMIC("uint")},
        [IG_FORM_SIGNED_ATOMIC] = {.text = ATOMIC("int")},
        [IG_FORM_ZERO_SUM] = {.text = "make_filled_simdgroup_matrix<float, 8, 8>(0.0f)"},
        [KIR_VECTOR] = {.text = "uint4($0, $1, $2, $3)"},
        [KIR_MUL_HIGH] = {.text = "mulhi($0, $1)"},
        [KIR_FMA] = {.text = "fma($0, $1, $2)"},
        /* A second compiler option chooses the plain names' meaning, and its default is the fast
         * functions, which are undefined on infinities. */
        [KIR_FDIV] = {.text = "precise::divide($0, $1)"},
        [KIR_SQRT] = {.text = "precise::sqrt($0)"},
        [KIR_EXP2] = {.text = "precise::exp2($0)"},
        [KIR_LOG2] = {.text = "precise::log2($0)"},
        [KIR_FLOAT_TO_BITS] = {.text = "as_type<uint>($0)"},
        [KIR_BITS_TO_FLOAT] = {.text = "as_type<float>($0)"},
        [KIR_PACK_HALVES] = {.text = "as_type<uint>(half2(float2($0, $1)))"},
        [KIR_LOW_HALF] = {.text = "float(as_type<half2>($0).x)"},
        [KIR_HIGH_HALF] = {.text = "float(as_type<half2>($0).y)"},
        [KIR_THREAD_INDEX] = {.text = "in_group",
                              .argument = "uint in_group [[thread_index_in_threadgroup]]"},
        [KIR_SUBGROUP_INDEX] = {.text = "simd_index",
                                .argument = "uint simd_index [[simdgroup_index_in_threadgroup]]"},
        [KIR_GROUP_INDEX] = {.text = "in_grid[$0]",
                             .argument = "uint3 in_grid [[threadgroup_position_in_grid]]"},
        [KIR_STORE_NARROW] = {.text = "$0 = $1", .helper = IG_ALIASING_SHORT},
        [KIR_SHARED_LOAD_WORD] = {.text = "((threadgroup uint *)$1)[$0]"},
        [KIR_BARRIER] = {.text = "threadgroup_barrier(mem_flags::mem_threadgroup)"},
        [KIR_SHUFFLE_XOR] = {.text = "simd_shuffle_xor($0, ushort($1))"},
        [KIR_MATRIX_LOAD_ROWS] = {.text = MATRIX_LOAD("false")},
        [KIR_MATRIX_LOAD_COLUMNS] = {.text = MATRIX_LOAD("true")},
        [KIR_MATRIX_STORE] = {.text = "simdgroup_store($1, (threadgroup float *)&$2[$0], 4 * $3)"},
        [KIR_MATRIX_MUL_ADD] = {.text = "simdgroup_multiply_accumulate($4, $0, $1, $2)"},
    }};

_Static_assert(IG_MSL_PARAMS_SLOT == 30 && IG_MSL_MATRIX_SIDE == 8, "the forms spell these out");

ig_text ig_emit_msl(ig_arena *arena, const kir_kernel *const *kernels, size_t count)
{
    return ig_emit_source(arena, &msl, kernels, count);
}
