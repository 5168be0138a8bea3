/* Finds the segment that an answer and the symbols lead to, and keeps the history of answers. */
#include "runtime/program/answers.h"

#include "base/checked.h"

enum { MAX_ELEMENTS = 16, MAX_REMEMBERED_DEPTH = 1024 };

bool ig_may_be_symbols(const ig_value *answer)
{
    return (answer->type == INGOT_INT32 || answer->type == INGOT_INT64) &&
           answer->count <= MAX_ELEMENTS;
}

static void load_integers(const ig_value *value, const void *answer, int64_t *elements)
{
    for (int64_t i = 0; i < value->count; i++)
        elements[i] = ig_scalar_load(value->type, answer, i).integer;
}

ig_answer_match ig_match_answer(const ig_segment *parent, const void *answer, uint32_t varying,
                                size_t first_symbol, int64_t *symbols)
{
    ig_answer_match match = {.varying = varying, .first_symbol = first_symbol};
    if (!parent)
        return match;
    if (!varying) {
        match.key = ig_key_of(answer, ig_segment_result(parent, 0).bytes);
        return match;
    }
    int64_t elements[MAX_ELEMENTS] = {0};
    load_integers(parent->roots.items[0], answer, elements);
    for (int i = 0; i < MAX_ELEMENTS; i++) {
        if (varying & IG_BIT(i)) {
            symbols[first_symbol++] = elements[i];
            elements[i] = 0;
        }
    }
    match.key = ig_key_of(elements, sizeof elements);
    return match;
}

static bool guards_hold(const ig_segment *segment, const int64_t *symbols)
{
    for (size_t i = 0; i < segment->guard_count; i++) {
        if (!ig_size_guard_holds(segment->guards[i], symbols))
            return false;
    }
    return true;
}

/* The oldest that fits is taken. So an answer always leads the same way, also while other threads
 * add segments, and a run that has to be traced finds the segments that it has been through. */
ig_segment *ig_specialization_next(const ig_specialization *specialization,
                                   const ig_segment *parent, const void *answer, int64_t *symbols)
{
    const ig_answer_match whole = ig_match_answer(parent, answer, 0, 0, symbols);
    for (ig_segment *child = parent ? parent->first_child : specialization->first; child;
         child = child->next_sibling) {
        ig_answer_match own = child->answer;
        ig_key key =
            own.varying
                ? ig_match_answer(parent, answer, own.varying, own.first_symbol, symbols).key
                : whole.key;
        if (ig_key_equal(key, own.key) && guards_hold(child, symbols))
            return child;
    }
    return NULL;
}

typedef struct answer_history {
    int64_t first[MAX_ELEMENTS];
    uint32_t varying;
} answer_history;

typedef struct observation {
    ingot_program *program;
    ig_key site;
    answer_history seen;
} observation;

static void observe(void *context)
{
    observation *o = context;
    ingot_program *program = o->program;
    answer_history *history = ig_table_get(&program->answers, o->site);
    if (!history) {
        history = IG_COPY(&program->arena, answer_history, &o->seen, 1);
        ig_table_put(&program->arena, &program->answers, o->site, history);
    }
    for (int i = 0; i < MAX_ELEMENTS; i++)
        history->varying |= (uint32_t)(history->first[i] != o->seen.first[i]) << i;
    o->seen.varying = history->varying;
}

uint32_t ig_observe_answer(ingot_program *program, ig_arena *arena, size_t depth,
                           const ig_value *value, const void *answer)
{
    if (!ig_may_be_symbols(value) || depth > MAX_REMEMBERED_DEPTH)
        return 0;
    observation o = {.program = program,
                     .site = IG_KEY(depth, value->origin, (uint64_t)value->count)};
    load_integers(value, answer, o.seen.first);
    ig_with_program_mutex(program, arena, observe, &o);
    return o.seen.varying;
}
