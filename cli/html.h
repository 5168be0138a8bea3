/* The report of --html: one file, which needs no network. cli/page has its style and script. */
#ifndef CLI_HTML_H
#define CLI_HTML_H

#include "session.h"

/* `report` is what --json would print, with the kernels. This frees it. */
ingot_status write_html(const char *path, const session *job, cJSON *report, ingot_error *error);

#endif
