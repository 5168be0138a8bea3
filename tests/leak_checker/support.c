/* Linked into sanitized programs, so that the leak checker copes with drivers opened at run time.
 * Both functions are weak, because a program that links several targets gets them from each. */
#include <dlfcn.h>

/* No library is ever unloaded. Vulkan's loader unloads a driver along with its instance, and then
 * the leak checker would report what the driver's globals held, under no name that could be
 * suppressed. */
__attribute__((weak, visibility("default"))) int dlclose(void *handle)
{
    (void)handle;
    return 0;
}

/* glibc takes a driver's thread-local storage from malloc. If that block happens to start 16 bytes
 * into a page, GCC 12's hook on __tls_get_addr reads its bounds from a header that only old glibcs
 * wrote, and the leak checker crashes when it scans that range at exit. The hook is not needed:
 * whatever the dynamic linker allocates is scanned anyway. */
const char *asan_default_options(void) __asm__("__asan_default_options");
__attribute__((weak, visibility("default"))) const char *asan_default_options(void)
{
    return "intercept_tls_get_addr=0";
}
