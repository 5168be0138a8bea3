/* --layout: a JSON file that says what SPIR-V alone cannot about each pipeline's arguments. */
#ifndef CLI_PACK_LAYOUT_H
#define CLI_PACK_LAYOUT_H

#include "translate.h"

ingot_status apply_layout(const char *path, translation *pipelines, size_t count,
                          ingot_error *error);

#endif
