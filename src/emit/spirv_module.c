/* Encodes SPIR-V instructions into sections, and joins those into a module. */
#include "emit/spirv_module.h"

#include <string.h>

uint32_t spv_new_id(spv_module *m)
{
    return ++m->last_id;
}

static void add_words(spv_module *m, spv_section section, spv_words words)
{
    for (size_t i = 0; i < words.count; i++)
        IG_PUSH(m->arena, m->sections[section], words.items[i]);
}

static void add_opcode(spv_module *m, spv_section section, uint32_t op, size_t operand_count)
{
    IG_PUSH(m->arena, m->sections[section],
            (uint32_t)(operand_count + 1) << SpvWordCountShift | op);
}

void spv_add(spv_module *m, spv_section section, uint32_t op, spv_words operands)
{
    add_opcode(m, section, op, operands.count);
    add_words(m, section, operands);
}

void spv_add_named(spv_module *m, spv_section section, uint32_t op, spv_words before,
                   const char *name, spv_words after)
{
    size_t length = strlen(name), count = length / 4 + 1;
    uint32_t *text = IG_NEW(m->arena, uint32_t, count);
    for (size_t i = 0; i < length; i++)
        text[i / 4] |= (uint32_t)name[i] << i % 4 * 8;
    add_opcode(m, section, op, before.count + count + after.count);
    add_words(m, section, before);
    add_words(m, section, (spv_words){text, count});
    add_words(m, section, after);
}

uint32_t spv_define(spv_module *m, spv_section section, uint32_t op, uint32_t type,
                    spv_words operands)
{
    uint32_t id = spv_new_id(m);
    spv_words head = type ? SPV_WORDS(type, id) : SPV_WORDS(id);
    add_opcode(m, section, op, head.count + operands.count);
    add_words(m, section, head);
    add_words(m, section, operands);
    return id;
}

/* Where the id of a declaration is kept; it holds 0 the first time. */
static uint32_t *declaration(spv_module *m, uint32_t op, uint32_t type, const void *content,
                             size_t bytes)
{
    ig_key key = ig_key_join(IG_KEY(op, type), ig_key_of(content, bytes));
    uint32_t *id = ig_table_get(&m->declared, key);
    if (!id) {
        id = IG_NEW(m->arena, uint32_t, 1);
        ig_table_put(m->arena, &m->declared, key, id);
    }
    return id;
}

uint32_t spv_declare(spv_module *m, uint32_t op, uint32_t type, spv_words operands)
{
    uint32_t *id = declaration(m, op, type, operands.items, operands.count * sizeof(uint32_t));
    if (!*id)
        *id = spv_define(m, SPV_GLOBALS, op, type, operands);
    return *id;
}

void spv_need_capability(spv_module *m, uint32_t capability)
{
    if ((*declaration(m, SpvOpCapability, capability, NULL, 0))++ == 0)
        spv_add(m, SPV_CAPABILITIES, SpvOpCapability, SPV_WORDS(capability));
}

void spv_need_extension(spv_module *m, const char *name)
{
    if ((*declaration(m, SpvOpExtension, 0, name, strlen(name)))++ == 0)
        spv_add_named(m, SPV_EXTENSIONS, SpvOpExtension, SPV_NO_WORDS, name, SPV_NO_WORDS);
}

const uint32_t *spv_assemble(const spv_module *m, size_t *bytes)
{
    enum { VERSION_1_3 = 0x10300, NO_GENERATOR = 0 };
    const uint32_t header[] = {SpvMagicNumber, VERSION_1_3, NO_GENERATOR, m->last_id + 1, 0};
    size_t count = IG_COUNT(header);
    for (int i = 0; i < SPV_SECTION_COUNT; i++)
        count += m->sections[i].count;
    uint32_t *words = IG_NEW(m->arena, uint32_t, count), *end = words + IG_COUNT(header);
    memcpy(words, header, sizeof header);
    for (int i = 0; i < SPV_SECTION_COUNT; i++) {
        if (m->sections[i].count > 0)
            memcpy(end, m->sections[i].items, m->sections[i].count * sizeof *end);
        end += m->sections[i].count;
    }
    *bytes = count * sizeof *words;
    return words;
}
