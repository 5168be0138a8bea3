/* SPIR-V to MSL by IREE's convention, through SPIRV-Cross. That is opened at run time, so that the
 * other commands work without it. */
#ifndef CLI_PACK_TRANSLATE_H
#define CLI_PACK_TRANSLATE_H

#include "module.h"

/* Binding N of set S is [[id(N)]] in the argument buffer at [[buffer(S)]]. */
enum { MSL_VERSION = 3 << 16, PUSH_CONSTANT_SLOT = 3, MAX_BINDINGS = 16, MAX_CONSTANTS = 64 };

typedef struct translation {
    const char *name;           /* in the spirv_module */
    char *source, *entry_point; /* the caller frees these, after a failure too */
    uint32_t threadgroup_size[3];
    uint32_t constant_count;
    size_t binding_count;
    uint64_t binding_flags[MAX_BINDINGS];
} translation;

typedef struct translator translator;

ingot_status translator_open(bool is_for_ios, translator **opened, ingot_error *error);
void translator_close(translator *t);
/* Messages leave it to the caller to name the file and the entry point. */
ingot_status translate(translator *t, const spirv_module *m, const char *name, translation *result,
                       ingot_error *error);

#endif
