/* Whether the machine is running on its battery. */
#ifndef IG_BASE_POWER_H
#define IG_BASE_POWER_H

#include <stdbool.h>

/* Known on Linux and Windows, and false elsewhere. */
bool ig_is_on_battery(void);
/* The same, from a folder that is laid out like Linux's /sys/class/power_supply. */
bool ig_has_draining_battery(const char *folder);

#endif
