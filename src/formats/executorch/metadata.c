/* A program's metadata. The exporter writes each of its `constant_methods` as a method with no
 * inputs and no instructions, and a list as several outputs. */
#include <string.h>

#include "formats/executorch/program.h"
#include "formats/text.h"

/* Methods may share their values, so a small file could stand for any amount of text. */
enum { MAX_TEXT_BYTES = 1 << 24 };

static bool has_instructions(ig_flat_table plan)
{
    ig_flat_vector chains = ig_flat_list(plan, PLAN_CHAINS, 4);
    return chains.count > 1 ||
           (chains.count && ig_flat_list(ig_flat_child_at(chains, 0), CHAIN_INSTRUCTIONS, 4).count);
}

static void append_json_string(ig_arena *arena, ig_text *text, const char *string)
{
    ig_append(arena, text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++)
        ig_append(arena, text, *c < ' ' ? "\\u%04x" : *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
    ig_append(arena, text, "\"");
}

/* False for a value that is no number and no string. */
static bool append_value(ig_arena *arena, ig_text *text, ig_flat_table value, bool is_in_list)
{
    ig_flat_table fields = ig_flat_child(value, UNION_TABLE);
    uint64_t kind = ig_flat_uint(value, UNION_TAG, 1);
    if (kind == IG_SLOT_INT)
        ig_append(arena, text, "%" PRId64, ig_flat_int(fields, 0, 8));
    else if (kind == IG_SLOT_BOOL)
        ig_append(arena, text, "%s", ig_flat_uint(fields, 0, 1) ? "true" : "false");
    else if (kind == IG_SLOT_DOUBLE)
        ig_append_double(arena, text, ig_flat_float(fields, 0, 8));
    else if (kind == IG_SLOT_STRING && is_in_list)
        append_json_string(arena, text, ig_flat_string(fields, 0));
    else if (kind == IG_SLOT_STRING)
        ig_append(arena, text, "%s", ig_flat_string(fields, 0));
    else
        return false;
    return true;
}

void ig_pte_read_metadata(const ig_pte *pte)
{
    ig_arena *arena = &pte->model->arena;
    ig_flat_vector plans = ig_flat_list(pte->root, PROGRAM_METHODS, 4);
    size_t bytes = 0;
    for (size_t i = 0; i < plans.count; i++) {
        ig_flat_table plan = ig_flat_child_at(plans, i);
        ig_flat_vector outputs = ig_flat_list(plan, PLAN_OUTPUTS, 4);
        if (!outputs.count || ig_flat_list(plan, PLAN_INPUTS, 4).count || has_instructions(plan))
            continue;
        ig_flat_vector values = ig_flat_list(plan, PLAN_VALUES, 4);
        bool is_list = outputs.count > 1, is_text = true;
        ig_text text = {0};
        for (size_t o = 0; o < outputs.count && is_text; o++) {
            ig_append(arena, &text, "%s", o ? ", " : is_list ? "[" : "");
            ig_flat_table value = ig_flat_child_at(values, ig_flat_uint_at(outputs, o));
            is_text = append_value(arena, &text, value, is_list);
            if (bytes + text.length > MAX_TEXT_BYTES)
                ig_raise(arena, INGOT_LIMIT_EXCEEDED,
                         "its constant methods are past the limit of %d bytes", MAX_TEXT_BYTES);
        }
        ig_append(arena, &text, "%s", is_list ? "]" : "");
        bytes += text.length;
        if (is_text)
            ig_model_add_metadata(pte->model, ig_flat_string(plan, PLAN_NAME), text.chars,
                                  text.length);
    }
}
