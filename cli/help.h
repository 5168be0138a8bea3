/* What --help prints, and the pointer to it that follows a usage error. */
#ifndef CLI_HELP_H
#define CLI_HELP_H

#include "options.h"

/* NO_COMMAND stands for the program as a whole. */
void print_help(command topic);
void print_usage_error(command topic, const char *message);

#endif
