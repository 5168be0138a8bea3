#include "base/library.h"

#if defined(_WIN32)
#include <windows.h>

ingot_status ig_library_open(const char *name, const char *description, void **library,
                             ingot_error *error)
{
    /* The default search would include the current folder, where anyone may have left a DLL. */
    *library = LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    if (*library)
        return INGOT_OK;
    return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "%s is not installed (%s: error %lu)",
                   description, name, GetLastError());
}

ig_symbol ig_library_find(void *library, const char *name)
{
    return (ig_symbol)GetProcAddress(library, name);
}

void ig_library_close(void *library)
{
    FreeLibrary(library);
}

#else
#include <dlfcn.h>

ingot_status ig_library_open(const char *name, const char *description, void **library,
                             ingot_error *error)
{
    *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (*library)
        return INGOT_OK;
    return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "%s is not installed (%s)", description,
                   dlerror());
}

ig_symbol ig_library_find(void *library, const char *name)
{
    return (ig_symbol)dlsym(library, name);
}

void ig_library_close(void *library)
{
    dlclose(library);
}
#endif
