/* Decides which results are inlined into the expression that uses them. */
#include "emit/statements.h"

enum {
    MAX_NESTING = 3,         /* of operations in one statement */
    MAX_IMMEDIATE = 1 << 24, /* of a constant that is split off an index */
};

/* An index is written as a signed base plus a constant, where it has that shape. An unsigned sum
 * might wrap, so a compiler with 64-bit pointers could not fold the constant into the access. Only
 * indices of single bytes can pass 2^31. */
uint32_t ig_split_index(const kir_kernel *kernel, const kir_inst *access, uint32_t *constant)
{
    const kir_inst *index = &kernel->insts[access->args[0]];
    const kir_inst *term = &kernel->insts[index->args[1]];
    bool splits = access->op != KIR_STORE_NARROW && index->op == KIR_ADD &&
                  term->op == KIR_CONSTANT && term->subject < MAX_IMMEDIATE;
    *constant = splits ? term->subject : 0;
    return splits ? index->args[0] : access->args[0];
}

static void note_uses(ig_statements *s, uint32_t number)
{
    const kir_inst *inst = &s->kernel->insts[number];
    for (int i = 0; i < KIR_MAX_ARGS; i++) {
        uint32_t constant;
        ig_result *operand =
            &s->results[i == 0 && ig_takes_index(inst) ? ig_split_index(s->kernel, inst, &constant)
                                                       : inst->args[i]];
        operand->use_count++;
        operand->user = number;
    }
}

/* Nothing is inlined into a loop's bounds, which are evaluated on every iteration, or into the arms
 * of `?:`, which would become branches. */
static bool accepts_expression(const kir_inst *user, uint32_t operand)
{
    return user->op != KIR_BEGIN_FOR && (user->op != KIR_SELECT || user->args[0] == operand);
}

static bool fits_in_user(const ig_statements *s, uint32_t number)
{
    const kir_inst *inst = &s->kernel->insts[number];
    const ig_result *v = &s->results[number], *user = &s->results[v->user];
    if (v->use_count != 1 || v->block != user->block ||
        !accepts_expression(&s->kernel->insts[v->user], number))
        return false;
    if (inst->op == KIR_GET)
        return !s->first_set[inst->subject] || s->first_set[inst->subject] >= user->statement;
    bool is_arithmetic = inst->op < KIR_PURE_OP_COUNT || inst->op == KIR_VECTOR;
    return inst->op == KIR_EXTRACT || (is_arithmetic && user->nesting + 1 < MAX_NESTING);
}

/* Goes backwards, so that a result's users are settled before it is. On the way, a local's
 * `first_set` is the next one after the instruction at hand. */
ig_statements ig_choose_statements(ig_arena *arena, const kir_kernel *kernel)
{
    ig_statements chosen = {kernel, IG_NEW(arena, ig_result, kernel->inst_count + 1),
                            IG_NEW(arena, uint32_t, kernel->local_count)};
    uint32_t block = 0;
    for (uint32_t number = kernel->inst_count; number > 0; number--) {
        const kir_inst *inst = &kernel->insts[number];
        ig_result *v = &chosen.results[number];
        if (kir_begins_block(inst->op))
            block = v->block;
        v->block = block;
        if (inst->op == KIR_END) {
            chosen.results[inst->subject].block = block;
            block = inst->subject;
        }
        if (inst->op < KIR_GET && v->use_count == 0)
            continue; /* an index that only appears split */
        bool is_nested = fits_in_user(&chosen, number);
        v->statement = is_nested ? chosen.results[v->user].statement : number;
        v->nesting = is_nested ? chosen.results[v->user].nesting + 1 : 0;
        if (inst->op == KIR_SET)
            chosen.first_set[inst->subject] = number;
        note_uses(&chosen, number);
    }
    return chosen;
}
