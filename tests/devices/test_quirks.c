/* The table of quirks, and the test for a draining battery. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/output.h"
#include "base/power.h"
#include "devices/features.h"
#include "devices/quirks.h"

static void matrices_stay_only_on_drivers_that_are_known_to_have_them(void **state)
{
    (void)state;
    static const struct {
        ig_driver_identity driver;
        const char *quirk;
    } cases[] = {
        {{IG_DRIVER_NVIDIA_VULKAN, 0, 0}, NULL},
        {{IG_DRIVER_RADV, 2403, 0}, NULL},
        {{IG_DRIVER_AMD_VULKAN, 200, IG_TRAIT_RDNA3}, NULL},
        {{IG_DRIVER_AMD_VULKAN, 200, 0}, "amd-emulated-matrices"},
        {{IG_DRIVER_ANV, 2502, IG_TRAIT_XE2}, NULL},
        {{IG_DRIVER_ANV, 2501, IG_TRAIT_XE2}, "anv-matrices"},
        {{IG_DRIVER_ANV, 2602, 0}, "intel-slow-matrices"},
        {{IG_DRIVER_INTEL_VULKAN, 4, IG_TRAIT_XE2}, NULL},
        {{IG_DRIVER_INTEL_VULKAN, 4, 0}, "intel-slow-matrices"},
        {{IG_DRIVER_ARM_VULKAN, 5400, IG_TRAIT_RDNA3 | IG_TRAIT_XE2}, "arm-matrix-stride"},
        {{IG_DRIVER_QUALCOMM_VULKAN, 0, IG_TRAIT_XE2}, "qualcomm-matrices"},
        {{IG_DRIVER_OTHER_VULKAN, 2602, 0}, "unknown-matrices"},
        {{IG_DRIVER_LAVAPIPE, 2602, IG_TRAIT_VULKAN_1_4 | IG_TRAIT_SUBGROUPS_OF_8}, NULL},
        {{IG_DRIVER_LAVAPIPE, 2602, IG_TRAIT_VULKAN_1_4}, "lavapipe-matrices"},
    };
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        ig_device_properties with = {
            .limits = {.subgroup_size = 32, .mma_m = 16, .mma_n = 16, .mma_k = 16},
            .code.language = IG_SPIRV};
        ig_apply_quirks(&with, cases[i].driver);
        assert_int_equal(with.limits.mma_m, cases[i].quirk ? 0 : 16);
        assert_int_equal(with.turned_off, cases[i].quirk ? IG_OPTIONAL_MATRICES : 0);
        assert_int_equal(__builtin_popcount(with.quirks), cases[i].quirk != NULL);
        if (cases[i].quirk)
            assert_string_equal(ig_quirk_name((ig_quirk_id)__builtin_ctz(with.quirks)),
                                cases[i].quirk);
        ig_device_properties without = {.code.language = IG_SPIRV};
        ig_apply_quirks(&without, cases[i].driver);
        assert_int_equal(without.quirks, 0);
    }
}

static bool is_draining(const char *type, const char *scope, const char *status)
{
    const char *const files[][2] = {{"supplies/first/type", type},
                                    {"supplies/first/scope", scope},
                                    {"supplies/first/status", status}};
    ig_folder_make_private("supplies");
    ig_folder_make_private("supplies/first");
    for (size_t i = 0; i < IG_COUNT(files); i++) {
        FILE *file = ig_file_open(files[i][0], "w");
        assert_non_null(file);
        fprintf(file, "%s\n", files[i][1]);
        fclose(file);
    }
    bool answer = ig_has_draining_battery("supplies");
    for (size_t i = 0; i < IG_COUNT(files); i++)
        ig_file_remove(files[i][0]);
    remove("supplies/first");
    remove("supplies");
    return answer;
}

static void only_the_machines_own_battery_counts_and_only_while_it_drains(void **state)
{
    (void)state;
    assert_true(is_draining("Battery", "System", "Discharging"));
    assert_false(is_draining("Battery", "System", "Charging"));
    assert_false(is_draining("Battery", "Device", "Discharging"));
    assert_false(is_draining("Mains", "System", "Discharging"));
    assert_false(ig_has_draining_battery("no-such-folder"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matrices_stay_only_on_drivers_that_are_known_to_have_them),
        cmocka_unit_test(only_the_machines_own_battery_counts_and_only_while_it_drains)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
