/* A SPIR-V module, checked as far as its framing and its kind. */
#ifndef CLI_PACK_MODULE_H
#define CLI_PACK_MODULE_H

#include "files.h"

typedef struct entry_point {
    const char *name;
    const char *source_file; /* where the module says that it was written, or null */
    int32_t source_line;
} entry_point;

typedef struct spirv_module {
    file_contents file;
    const uint32_t *words;
    size_t word_count;
    entry_point *entry_points; /* those for compute; there is at least one */
    size_t entry_point_count;
} spirv_module;

/* Messages leave it to the caller to name the file. Call module_free whatever this returns. */
ingot_status module_parse(spirv_module *m, ingot_error *error);
void module_free(spirv_module *m);

#endif
