#include "base/power.h"

#include <string.h>

#include "base/output.h"

#if defined(_WIN32)
#include <windows.h>
#endif

typedef struct supply_search {
    const char *folder;
    bool is_draining;
} supply_search;

static bool attribute_is(const char *folder, const char *supply, const char *attribute,
                         const char *wanted)
{
    char path[512], value[32] = "";
    snprintf(path, sizeof path, "%s/%s/%s", folder, supply, attribute);
    FILE *file = ig_file_open(path, "r");
    if (!file)
        return false;
    bool is_equal = fgets(value, sizeof value, file) && strncmp(value, wanted, strlen(wanted)) == 0;
    fclose(file);
    return is_equal;
}

/* A wireless mouse has a battery too, whose scope is "Device". */
static void examine_supply(void *context, const char *name)
{
    supply_search *search = context;
    search->is_draining |= attribute_is(search->folder, name, "type", "Battery") &&
                           !attribute_is(search->folder, name, "scope", "Device") &&
                           attribute_is(search->folder, name, "status", "Discharging");
}

bool ig_has_draining_battery(const char *folder)
{
    supply_search search = {.folder = folder};
    ig_folder_list(folder, examine_supply, &search);
    return search.is_draining;
}

bool ig_is_on_battery(void)
{
#if defined(_WIN32)
    SYSTEM_POWER_STATUS status;
    return GetSystemPowerStatus(&status) && status.ACLineStatus == 0;
#else
    return ig_has_draining_battery("/sys/class/power_supply");
#endif
}
