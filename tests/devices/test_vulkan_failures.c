/* What the Vulkan driver says where it cannot start. tests/faults has the failures of its calls. */
#include "gpu.h"

static void a_machine_without_drivers_has_no_device(void **state)
{
    (void)state;
    setenv("VK_DRIVER_FILES", "no-such-driver.json", 1);
    ig_device_properties properties[IG_MAX_DEVICES];
    size_t count;
    ingot_error error;
    assert_int_equal(ig_vulkan_driver.list(properties, &count, &error), INGOT_DEVICE_UNAVAILABLE);
    assert_non_null(strstr(error.message, "no driver"));
    ig_device *device;
    int opened;
    assert_int_equal(ig_vulkan_driver.open(-1, &(ig_device_config){0}, &device, &opened, NULL),
                     INGOT_DEVICE_UNAVAILABLE);
}

int main(void)
{
    const struct CMUnitTest without[] = {cmocka_unit_test(a_machine_without_drivers_has_no_device)};
    return cmocka_run_group_tests(without, NULL, NULL);
}
