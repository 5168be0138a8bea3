/* Linked into sanitized programs, so that no library is ever unloaded. Vulkan's loader unloads a
 * driver along with its instance, and then the leak checker would report what the driver's globals
 * held, under no name that could be suppressed. */
#include <dlfcn.h>

/* Weak, because a program that links several targets gets it from each. */
__attribute__((weak, visibility("default"))) int dlclose(void *handle)
{
    (void)handle;
    return 0;
}
