#include "cpu/isa/isa.h"

size_t ig_isa_list(const ig_isa *isas[IG_MAX_ISAS])
{
    size_t count = 0;
#if defined(__x86_64__)
    /* Not every compiler can ask about F16C, but every processor with these two has it. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
            isas[count++] = &ig_isa_avx512;
        isas[count++] = &ig_isa_avx2;
    }
#endif
    isas[count++] = &ig_isa_baseline;
    return count;
}
