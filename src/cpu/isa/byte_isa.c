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

const ig_byte_isa *ig_byte_isa_beside(const ig_isa *isa)
{
    if (isa == &ig_isa_baseline)
        return &ig_bytes_baseline;
    if (isa == &ig_isa_avx512 && __builtin_cpu_supports("avx512vnni"))
        return &ig_bytes_avx512_vnni;
    return has_avx_vnni() ? &ig_bytes_avx_vnni : &ig_bytes_avx2;
}
#else
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

const ig_byte_isa *ig_byte_isa_beside(const ig_isa *isa)
{
    (void)isa;
#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
    return &ig_bytes_neon_dot;
#elif defined(__aarch64__) && defined(__linux__)
    enum { DOT_PRODUCT_BIT = 20 }; /* HWCAP_ASIMDDP */
    return getauxval(AT_HWCAP) >> DOT_PRODUCT_BIT & 1 ? &ig_bytes_neon_dot : &ig_bytes_baseline;
#else
    return &ig_bytes_baseline;
#endif
}
#endif
