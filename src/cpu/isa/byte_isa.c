#include "cpu/isa/byte_isa.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* Not every compiler can ask about it by name. The instruction is slow in a virtual machine. */
static bool has_avx_vnni(void)
{
    enum { UNKNOWN, ABSENT, PRESENT, AVX_VNNI_BIT = 4 };
    static _Atomic int known;
    unsigned a = 0, b, c, d;
    if (known == UNKNOWN)
        known = __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> AVX_VNNI_BIT & 1 ? PRESENT : ABSENT;
    return known == PRESENT;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

/* Those with vectors no wider than the ones of `isa`. */
static size_t list_beside(const ig_isa *isa, const ig_byte_isa *isas[IG_MAX_BYTE_ISAS])
{
    size_t count = 0;
    (void)isa;
#if defined(__x86_64__)
    if (isa == &ig_isa_avx512 && __builtin_cpu_supports("avx512vnni"))
        isas[count++] = &ig_bytes_avx512_vnni;
    if (isa != &ig_isa_baseline && has_avx_vnni())
        isas[count++] = &ig_bytes_avx_vnni;
    if (isa != &ig_isa_baseline)
        isas[count++] = &ig_bytes_avx2;
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
    isas[count++] = &ig_bytes_neon_dot;
#elif defined(__aarch64__) && defined(__linux__)
    enum { DOT_PRODUCT_BIT = 20 }; /* HWCAP_ASIMDDP */
    if (getauxval(AT_HWCAP) >> DOT_PRODUCT_BIT & 1)
        isas[count++] = &ig_bytes_neon_dot;
#endif
    isas[count++] = &ig_bytes_baseline;
    return count;
}

size_t ig_byte_isa_list(const ig_byte_isa *isas[IG_MAX_BYTE_ISAS])
{
    const ig_isa *floats[IG_MAX_ISAS];
    ig_isa_list(floats);
    return list_beside(floats[0], isas);
}

const ig_byte_isa *ig_byte_isa_beside(const ig_isa *isa)
{
    const ig_byte_isa *isas[IG_MAX_BYTE_ISAS];
    list_beside(isa, isas);
    return isas[0];
}
