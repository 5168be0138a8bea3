#include "graph/families.h"

#include <string.h>

#include "base/status.h"

/* `make test-vendors` checks the thread registers against each family's compiler. The rates follow
 * from the width of each core's arithmetic and of its paths to memory, and have not been fitted to
 * any times. */
ig_core ig_family_core(ig_family family)
{
    /* clang-format off */
    static const ig_core cores[] = {
        /*                       registers     subgroup         rates
         *                       thread core   size      shared scalar matrix    shared global */
        [IG_FAMILY_NVIDIA] =    {255,  65536,  32,       true,  1,     1,        1,     1},
        [IG_FAMILY_AMD] =       {255,  65536,  32,       true,  0.5F,  0.0625F,  0.5F,  0.5F},
        /* A hardware thread has 4 KiB of registers for a whole subgroup, and 8 KiB from Xe2 on. */
        [IG_FAMILY_INTEL_XE] =  {64,   114688, 16,       true,  1,     0.5F,     1,     0.5F},
        [IG_FAMILY_INTEL_XE2] = {96,   131072, 16,       true,  1,     0.5F,     1,     0.5F},
        [IG_FAMILY_APPLE] =     {112,  53248,  32,       true,  1,     0.03125F, 0.5F,  0.5F},
        [IG_FAMILY_ADRENO] =    {128,  49152,  64,       true,  1,     0.0625F,  0.5F,  0.25F},
        [IG_FAMILY_MALI] =      {64,   65536,  16,       false, 0.5F,  0.03125F, 0.25F, 0.25F},
        [IG_FAMILY_UNKNOWN] =   {64,   32768,  32,       true,  0.5F,  0.03125F, 0.5F,  0.25F},
    };
    /* clang-format on */
    return cores[family];
}

ig_family ig_find_family(uint32_t vendor, const char *name, uint32_t least_subgroup_size)
{
    /* Honeykrisp reports Mesa's id, and the OpenCL drivers of phones and Macs report ids of their
     * own. */
    static const struct {
        uint32_t vendor;
        const char *word;
        ig_family family;
    } known[] = {{0x10de, "NVIDIA", IG_FAMILY_NVIDIA},  {0x1002, "Radeon", IG_FAMILY_AMD},
                 {0x8086, "Intel", IG_FAMILY_INTEL_XE}, {0x106b, "Apple", IG_FAMILY_APPLE},
                 {0x5143, "Adreno", IG_FAMILY_ADRENO},  {0x13b5, "Mali", IG_FAMILY_MALI},
                 {0x13b5, "Immortalis", IG_FAMILY_MALI}};
    for (size_t i = 0; i < IG_COUNT(known); i++) {
        if (vendor != known[i].vendor && !strstr(name, known[i].word))
            continue;
        bool is_xe2 = known[i].family == IG_FAMILY_INTEL_XE && least_subgroup_size >= 16;
        return is_xe2 ? IG_FAMILY_INTEL_XE2 : known[i].family;
    }
    return IG_FAMILY_UNKNOWN;
}
