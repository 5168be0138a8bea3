/* OpenCL C, as a dialect of the source printer. */
#include "emit/source.h"

/* The core language can convert halves only on their way to or from memory. */
static const char unpack_through_memory[] = "float unpack_half(uint word, int which)\n"
                                            "{\n"
                                            "    return vload_half(which, (const half *)&word);\n"
                                            "}\n";
static const char pack_through_memory[] =
    "uint pack_halves(float low, float high)\n"
    "{\n"
    "    uint word;\n"
    "    vstore_half2_rte((float2)(low, high), 0, (half *)&word);\n"
    "    return word;\n"
    "}\n";
static const char enable_fp16[] = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n";
static const char ptx_shuffle[] =
    "uint shuffle_xor(uint word, uint mask)\n"
    "{\n"
    "    uint other;\n"
    "    __asm__ volatile(\"shfl.sync.bfly.b32 %0, %1, %2, 0x1f, 0xffffffff;\"\n"
    "                     : \"=r\"(other) : \"r\"(word), \"r\"(mask));\n"
    "    return other;\n"
    "}\n";
static const char ptx_unpack[] = "float unpack_half(ushort bits)\n"
                                 "{\n"
                                 "    float x;\n"
                                 "    __asm__(\"cvt.f32.f16 %0, %1;\" : \"=f\"(x) : \"h\"(bits));\n"
                                 "    return x;\n"
                                 "}\n";
static const char ptx_pack[] =
    "uint pack_half(float x)\n"
    "{\n"
    "    ushort bits;\n"
    "    __asm__(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(bits) : \"f\"(x));\n"
    "    return bits;\n"
    "}\n";
/* NVIDIA's front end can crash on the quotient and remainder of a number that it knows to be small.
 * Its assembler still turns these into multiplications when the divisor is a constant. */
#define PTX_DIVISION(name)                                                          \
    "uint ptx_" name "(uint x, uint y)\n"                                           \
    "{\n"                                                                           \
    "    __asm__(\"" name ".u32 %0, %1, %2;\" : \"=r\"(x) : \"r\"(x), \"r\"(y));\n" \
    "    return x;\n"                                                               \
    "}\n"
static const char ptx_division[] = PTX_DIVISION("div") PTX_DIVISION("rem");

static const ig_dialect core = {
    .max_listed_params = IG_MAX_LISTED_PARAMS,
    .forms = {
        [IG_FORM_KERNEL] =
            {.text = "kernel __attribute__((reqd_work_group_size($1, 1, 1)))\nvoid $0($2)"},
        [IG_FORM_BUFFER_ARGUMENT] = {.text = "global $1uint4 *restrict buffer$0, uint offset$0"},
        [IG_FORM_PARAM_ARGUMENT] = {.text = "uint $0"},
        [IG_FORM_TABLE_ARGUMENT] = {.text = "global const uint *restrict $0"},
        [IG_FORM_POINTER] = {.text = "global $1 *$2 = (global $1 *)(buffer$0 + offset$0)"},
        [IG_FORM_ARRAY] = {.text = "local $1 $0[$2]"},
        [IG_FORM_PAIR] = {.text = "(uint2)($0, $1)"},
        [IG_FORM_ATOMIC] = {.text = "atomic_$2(&$0, $1)"},
        [IG_FORM_SIGNED_ATOMIC] = {.text = "atomic_$2((global int *)&$0, as_int($1))"},
        [KIR_VECTOR] = {.text = "(uint4)($0, $1, $2, $3)"},
        [KIR_MUL_HIGH] = {.text = "mul_hi($0, $1)"},
        /* Some devices emulate fma() at great cost; this form is fused where that is cheap. */
        [KIR_FMA] = {.text = "$0 * $1 + $2"},
        [KIR_FDIV] = {.text = "$0 / $1"},
        [KIR_SQRT] = {.text = "sqrt($0)"},
        [KIR_EXP2] = {.text = "exp2($0)"},
        [KIR_LOG2] = {.text = "log2($0)"},
        [KIR_FLOAT_TO_BITS] = {.text = "as_uint($0)"},
        [KIR_BITS_TO_FLOAT] = {.text = "as_float($0)"},
        [KIR_PACK_HALVES] = {.text = "pack_halves($0, $1)", .helper = pack_through_memory},
        [KIR_LOW_HALF] = {.text = "unpack_half($0, 0)", .helper = unpack_through_memory},
        [KIR_HIGH_HALF] = {.text = "unpack_half($0, 1)", .helper = unpack_through_memory},
        [KIR_THREAD_INDEX] = {.text = "get_local_id(0)"},
        [KIR_GROUP_INDEX] = {.text = "get_group_id($0)"},
        [KIR_STORE_NARROW] = {.text = "$0 = $1", .helper = IG_ALIASING_SHORT},
        [KIR_SHARED_LOAD_WORD] = {.text = "((local uint *)$1)[$0]"},
        [KIR_BARRIER] = {.text = "barrier(CLK_LOCAL_MEM_FENCE)"},
    }};

void ig_opencl_dialect(ig_opencl_features features, ig_dialect *dialect)
{
    *dialect = core;
    /* Otherwise PoCL may send every work item down the first one's path after the last barrier. */
    dialect->rejoins = features.is_software;
    ig_form *forms = dialect->forms;
    if (features.has_fp16) {
        forms[KIR_PACK_HALVES] = (ig_form){.text = "as_uint(convert_half2_rte((float2)($0, $1)))",
                                           .helper = enable_fp16};
        forms[KIR_LOW_HALF] =
            (ig_form){.text = "convert_float(as_half2($0).x)", .helper = enable_fp16};
        forms[KIR_HIGH_HALF] =
            (ig_form){.text = "convert_float(as_half2($0).y)", .helper = enable_fp16};
    }
    if (features.has_ptx) {
        /* The native functions promise no accuracy, but here they are the ones that Vulkan uses. */
        forms[KIR_FDIV].text = "native_divide($0, $1)";
        forms[KIR_SQRT].text = "native_sqrt($0)";
        forms[KIR_EXP2].text = "native_exp2($0)";
        forms[KIR_LOG2].text = "native_log2($0)";
        forms[KIR_FMA].text = "fma($0, $1, $2)";
        forms[KIR_PACK_HALVES] =
            (ig_form){.text = "pack_half($0) | pack_half($1) << 16", .helper = ptx_pack};
        forms[KIR_LOW_HALF] = (ig_form){.text = "unpack_half((ushort)$0)", .helper = ptx_unpack};
        forms[KIR_HIGH_HALF] =
            (ig_form){.text = "unpack_half((ushort)($0 >> 16))", .helper = ptx_unpack};
        forms[KIR_UDIV] = (ig_form){.text = "ptx_div($0, $1)", .helper = ptx_division};
        forms[KIR_UMOD] = (ig_form){.text = "ptx_rem($0, $1)", .helper = ptx_division};
        forms[KIR_SUBGROUP_INDEX].text = "get_local_id(0) / 32";
        forms[KIR_SHUFFLE_XOR] = (ig_form){.text = "shuffle_xor($0, $1)", .helper = ptx_shuffle};
    }
}
