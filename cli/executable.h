/* Reports on IREE's Metal executables. */
#ifndef CLI_EXECUTABLE_H
#define CLI_EXECUTABLE_H

#include "options.h"

bool is_metal_executable(const char *path);
/* Also writes its libraries into `dump_folder`, unless that is null. */
ingot_status report_executable(const char *path, bool as_json, const char *dump_folder,
                               ingot_error *error);

#endif
