#include "module.h"

#include "text.h"
#include "tool.h"

#include <inttypes.h>
#include <spirv_cross_c.h>
#include <stdlib.h>
#include <string.h>

/* The specification's universal limit on ids. */
enum { HEADER_WORDS = 5, ID_BOUND_WORD = 3, MAX_ID_BOUND = 4194303 };

typedef struct instruction {
    SpvOp op;
    const uint32_t *operands;
    size_t count;
} instruction;

/* Only for a module whose framing has been checked. */
static bool next_instruction(const spirv_module *m, size_t *at, instruction *next)
{
    if (*at >= m->word_count)
        return false;
    const uint32_t word = m->words[*at];
    *next =
        (instruction){word & SpvOpCodeMask, m->words + *at + 1, (word >> SpvWordCountShift) - 1};
    *at += next->count + 1;
    return true;
}

/* Null unless the operands from `first` on hold a whole string. */
static const char *string_operand(const instruction *inst, size_t first)
{
    const char *text = (const char *)(inst->operands + first);
    return first < inst->count && memchr(text, '\0', 4 * (inst->count - first)) ? text : NULL;
}

static ingot_status check_header(spirv_module *m, ingot_error *error)
{
    uint32_t *words = (uint32_t *)(void *)m->file.data;
    m->words = words;
    m->word_count = m->file.size / 4;
    const bool is_swapped = m->word_count && __builtin_bswap32(words[0]) == SpvMagicNumber;
    for (size_t i = 0; is_swapped && i < m->word_count; i++)
        words[i] = __builtin_bswap32(words[i]);
    if (!m->word_count || words[0] != SpvMagicNumber)
        return FAIL(error, INGOT_INVALID_MODEL, "not a SPIR-V module: %s",
                    !m->file.size                            ? "the file is empty"
                    : file_starts_with(&m->file, "; SPIR-V") ? "assemble it with spirv-as"
                    : file_starts_with(&m->file, "#version") ? "compile it with glslangValidator"
                                                             : "it lacks the magic number");
    if (m->file.size % 4 || m->word_count <= HEADER_WORDS || words[ID_BOUND_WORD] > MAX_ID_BOUND)
        return FAIL(error, INGOT_INVALID_MODEL,
                    "the SPIR-V is truncated, or its header is damaged (%zu bytes)", m->file.size);
    return INGOT_OK;
}

static ingot_status check_framing(const spirv_module *m, ingot_error *error)
{
    size_t last = HEADER_WORDS;
    for (size_t at = HEADER_WORDS, length; at < m->word_count; at += length) {
        length = m->words[at] >> SpvWordCountShift;
        if (length == 0 || length > m->word_count - at)
            return FAIL(error, INGOT_INVALID_MODEL,
                        "the SPIR-V is truncated or damaged: the instruction at word %zu of %zu "
                        "has length %zu",
                        at, m->word_count, length);
        last = at;
    }
    if ((m->words[last] & SpvOpCodeMask) != SpvOpFunctionEnd &&
        (m->words[last] & SpvOpCodeMask) != SpvOpExtInst)
        return FAIL(error, INGOT_INVALID_MODEL,
                    "the SPIR-V is truncated: it does not end with a whole function");
    return INGOT_OK;
}

/* IREE binds buffers and push constants, and nothing else. */
static ingot_status check_variable(const instruction *inst, ingot_error *error)
{
    switch (inst->count > 2 ? inst->operands[2] : SpvStorageClassFunction) {
    case SpvStorageClassUniformConstant:
        return FAIL(
            error, INGOT_UNSUPPORTED,
            "it uses an image or a sampler, and IREE's Metal executables bind only buffers");
    case SpvStorageClassAtomicCounter:
    case SpvStorageClassCrossWorkgroup:
        return FAIL(error, INGOT_UNSUPPORTED,
                    "it has a variable of storage class %" PRIu32 ", which Vulkan shaders lack",
                    inst->operands[2]);
    default:
        return INGOT_OK;
    }
}

static const char *find_string(const spirv_module *m, uint32_t id)
{
    instruction inst;
    for (size_t at = HEADER_WORDS; next_instruction(m, &at, &inst);) {
        if (inst.op == SpvOpString && inst.count > 1 && inst.operands[0] == id)
            return string_operand(&inst, 1);
    }
    return NULL;
}

/* The line that is in force at the function's start, or else the first one inside it. */
static void find_location(const spirv_module *m, uint32_t function, entry_point *entry)
{
    instruction inst, line = {0};
    bool is_inside = false;
    for (size_t at = HEADER_WORDS; next_instruction(m, &at, &inst);) {
        line = inst.op == SpvOpLine && inst.count > 1 ? inst : line;
        is_inside |= inst.op == SpvOpFunction && inst.count > 1 && inst.operands[1] == function;
        if (is_inside && (line.count || inst.op == SpvOpFunctionEnd))
            break;
        line.count = inst.op == SpvOpFunctionEnd ? 0 : line.count;
    }
    entry->source_file = line.count ? find_string(m, line.operands[0]) : NULL;
    entry->source_line = entry->source_file ? (int32_t)line.operands[1] : 0;
}

static const char *describe_stage(uint32_t model)
{
    return model == SpvExecutionModelVertex     ? "a vertex shader"
           : model == SpvExecutionModelFragment ? "a fragment shader"
           : model == SpvExecutionModelKernel   ? "an OpenCL kernel"
                                                : "a shader of another stage";
}

static ingot_status find_entry_points(spirv_module *m, ingot_error *error)
{
    m->entry_points = allocate_zeroed(m->word_count / 4, sizeof *m->entry_points);
    const char *other = NULL;
    instruction inst;
    for (size_t at = HEADER_WORDS; next_instruction(m, &at, &inst);) {
        if (inst.op != SpvOpEntryPoint)
            continue;
        entry_point entry = {.name = string_operand(&inst, 2)};
        if (!entry.name || !*entry.name)
            return FAIL(error, INGOT_INVALID_MODEL, "an entry point has no name");
        if (inst.operands[0] == SpvExecutionModelGLCompute) {
            find_location(m, inst.operands[1], &entry);
            m->entry_points[m->entry_point_count++] = entry;
        } else {
            other = describe_stage(inst.operands[0]);
        }
    }
    if (m->entry_point_count == 0)
        return FAIL(error, INGOT_UNSUPPORTED, "it has no compute entry point%s%s",
                    other ? ": it is " : "", other ? other : "");
    if (other)
        print_notice("%s: leaving out %s, which is not a compute shader", m->file.path, other);
    return INGOT_OK;
}

/* SPIRV-Cross takes validity for granted, and translates much that is not valid. */
static ingot_status validate(const spirv_module *m, ingot_error *error)
{
    const char *words[] = {"spirv-val", "--scalar-block-layout", INPUT_FILE, NULL};
    const bytes code = {m->words, m->file.size};
    const ingot_status status =
        tool_exists(words[0]) ? tool_run(words, "module.spv", code, NULL, NULL, error) : INGOT_OK;
    if (status == INGOT_INVALID_MODEL)
        set_error(error, status, "the SPIR-V is invalid: %s", error->message);
    return status;
}

ingot_status module_parse(spirv_module *m, ingot_error *error)
{
    TRY(check_header(m, error));
    TRY(check_framing(m, error));
    TRY(find_entry_points(m, error));
    instruction inst;
    for (size_t at = HEADER_WORDS; next_instruction(m, &at, &inst);) {
        if (inst.op == SpvOpVariable)
            TRY(check_variable(&inst, error));
    }
    return validate(m, error);
}

void module_free(spirv_module *m)
{
    free(m->file.data);
    free(m->entry_points);
}
