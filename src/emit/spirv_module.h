/* A SPIR-V module being written: its sections, its ids, and the things it declares only once. */
#ifndef IG_EMIT_SPIRV_MODULE_H
#define IG_EMIT_SPIRV_MODULE_H

#include "base/table.h"
#include "emit/spirv_names.h"

/* In the order of the file. */
typedef enum spv_section {
    SPV_CAPABILITIES,
    SPV_EXTENSIONS,
    SPV_IMPORTS,
    SPV_ENTRY, /* the memory model and the entry point */
    SPV_MODES,
    SPV_DECORATIONS,
    SPV_GLOBALS,
    SPV_CODE,
    SPV_SECTION_COUNT
} spv_section;

typedef struct spv_module {
    ig_arena *arena;
    IG_LIST(uint32_t) sections[SPV_SECTION_COUNT];
    uint32_t last_id;
    ig_table declared;
} spv_module;

typedef struct spv_words {
    const uint32_t *items;
    size_t count;
} spv_words;

/* C evaluates these in any order, so at most one of them may add to the module. */
#define SPV_WORDS(...) \
    ((spv_words){(const uint32_t[]){__VA_ARGS__}, IG_COUNT(((const uint32_t[]){__VA_ARGS__}))})
#define SPV_NO_WORDS ((spv_words){0})

uint32_t spv_new_id(spv_module *m);
void spv_add(spv_module *m, spv_section section, uint32_t op, spv_words operands);
void spv_add_named(spv_module *m, spv_section section, uint32_t op, spv_words before,
                   const char *name, spv_words after);
/* Adds an instruction with a result, and returns its id. `type` is 0 if it takes none. */
uint32_t spv_define(spv_module *m, spv_section section, uint32_t op, uint32_t type,
                    spv_words operands);
/* The same for a type or a constant, unless an equal one exists. */
uint32_t spv_declare(spv_module *m, uint32_t op, uint32_t type, spv_words operands);
/* These two may be repeated. */
void spv_need_capability(spv_module *m, uint32_t capability);
void spv_need_extension(spv_module *m, const char *name);

const uint32_t *spv_assemble(const spv_module *m, size_t *bytes);

#endif
