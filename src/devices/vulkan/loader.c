#include "devices/vulkan/loader.h"

#include "base/library.h"

#if defined(_WIN32)
#define LOADER_NAME "vulkan-1.dll"
#elif defined(__APPLE__)
#define LOADER_NAME "libvulkan.1.dylib"
#elif defined(__ANDROID__)
#define LOADER_NAME "libvulkan.so"
#else
#define LOADER_NAME "libvulkan.so.1"
#endif

static const char *explain(VkResult result)
{
    switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return "out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return "out of device memory";
    case VK_ERROR_TOO_MANY_OBJECTS:
        return "the driver has too many objects of that kind";
    case VK_ERROR_DEVICE_LOST:
        return "it hung, faulted or was removed";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return "no driver for Vulkan 1.1 is installed";
    case VK_ERROR_INITIALIZATION_FAILED:
        return "the driver failed to set it up";
    default:
        return "the driver reported an error";
    }
}

ingot_status vk_check(VkResult result, const char *action, ingot_error *error)
{
    if (result >= VK_SUCCESS)
        return INGOT_OK;
    return ig_fail(error, vk_lacks_memory(result) ? INGOT_OUT_OF_MEMORY : INGOT_DEVICE_ERROR,
                   "Vulkan could not %s: %s (VkResult %d)", action, explain(result), (int)result);
}

static ingot_status open_loader(vk_api *vk, ingot_error *error)
{
    IG_TRY(ig_library_open(LOADER_NAME, "the Vulkan loader", &vk->library, error));
    vk->find = (PFN_vkGetInstanceProcAddr)ig_library_find(vk->library, "vkGetInstanceProcAddr");
    if (!vk->find)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, LOADER_NAME " is not a Vulkan loader");
    return INGOT_OK;
}

static ingot_status create_instance(vk_api *vk, ingot_error *error)
{
    VkApplicationInfo application = {VK_TYPE(APPLICATION_INFO), .pEngineName = "Ingot",
                                     .apiVersion = VK_API_VERSION_1_1};
    /* Without this extension, the loader hides drivers such as MoltenVK. Older loaders lack it. */
    const char *portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
    VkInstanceCreateInfo info = {VK_TYPE(INSTANCE_CREATE_INFO),
                                 .flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR,
                                 .pApplicationInfo = &application, .enabledExtensionCount = 1,
                                 .ppEnabledExtensionNames = &portability};
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)vk->find(NULL, "vkCreateInstance");
    VkInstance instance;
    VkResult result = create(&info, NULL, &instance);
    if (result == VK_ERROR_EXTENSION_NOT_PRESENT) {
        info.flags = info.enabledExtensionCount = 0;
        result = create(&info, NULL, &instance);
    }
    if (result != VK_SUCCESS)
        return ig_fail(error,
                       vk_lacks_memory(result) ? INGOT_OUT_OF_MEMORY : INGOT_DEVICE_UNAVAILABLE,
                       "Vulkan could not start: %s (VkResult %d)", explain(result), (int)result);
    vk->instance = instance;
    vk->owns_instance = true;
    return INGOT_OK;
}

ingot_status vk_open_api(vk_api *vk, ingot_error *error)
{
    if (!vk->find)
        IG_TRY(open_loader(vk, error));
    if (!vk->instance)
        IG_TRY(create_instance(vk, error));
#define LOAD(name) vk->name = (PFN_vk##name)vk->find(vk->instance, "vk" #name);
    VK_INSTANCE_FUNCTIONS(LOAD)
#undef LOAD
    if (!vk->GetPhysicalDeviceFeatures2)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "the instance predates Vulkan 1.1");
    return INGOT_OK;
}

void vk_load_device_functions(vk_api *vk, VkDevice device)
{
#define LOAD(name) vk->name = (PFN_vk##name)vk->GetDeviceProcAddr(device, "vk" #name);
    VK_DEVICE_FUNCTIONS(LOAD)
#undef LOAD
}

void vk_close_api(vk_api *vk)
{
    if (vk->owns_instance)
        vk->DestroyInstance(vk->instance, NULL);
    if (vk->library)
        ig_library_close(vk->library);
}
