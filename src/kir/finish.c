/* From the builder's nodes to a list of instructions: drop what is dead, choose a block for each
 * pure node, put everything in order, and number it. Only the ordered nodes and the operands of
 * each node decide the outcome, never the order in which pure nodes were made. */
#include <assert.h>

#include "kir/builder.h"

typedef struct node_state {
    bool is_live, has_block, is_placed;
    uint32_t next; /* in the final order, which starts at node 0 */
    uint32_t tail; /* of a block: the node after which its next one goes */
    uint32_t number;
} node_state;

typedef struct finisher {
    kir_builder *b;
    kir_node *nodes;
    node_state *states;
    uint32_t *stack; /* large enough for every node */
    size_t stack_size;
    uint32_t *storage_numbers; /* one more than the final number; 0 until it has one */
} finisher;

static bool names_storage(const kir_inst *inst)
{
    kir_space space = kir_describe(inst->op)->space;
    return space == KIR_IN_LOCAL || space == KIR_IN_ARRAY;
}

/* ---- Dead code ---- */

static void keep(finisher *f, uint32_t id)
{
    if (id && !f->states[id].is_live) {
        f->states[id].is_live = true;
        f->stack[f->stack_size++] = id;
    }
}

static void mark_live(finisher *f)
{
    for (size_t i = 0; i < f->b->effects.count; i++)
        keep(f, f->b->effects.items[i]);
    while (f->stack_size > 0) {
        const kir_node *node = &f->nodes[f->stack[--f->stack_size]];
        for (int i = 0; i < KIR_MAX_ARGS; i++)
            keep(f, node->inst.args[i]);
        keep(f, node->block);
        keep(f, node->other_writer);
        if (names_storage(&node->inst))
            keep(f, f->b->storage.items[node->inst.subject].last_writer);
    }
}

/* ---- Blocks ---- */

static uint32_t common_block(const kir_node *nodes, uint32_t x, uint32_t y)
{
    while (x != y) {
        if (nodes[x].depth > nodes[y].depth)
            x = nodes[x].block;
        else
            y = nodes[y].block;
    }
    return x;
}

/* Hoists loop-invariant integer and bool operations. Floats stay where they are used: holding them
 * in registers across a loop costs more than it saves. */
static uint32_t hoisted_block(const kir_node *nodes, const kir_node *node)
{
    if (!node->inst.args[0])
        return 0;
    uint32_t best = node->block;
    if (node->inst.type != KIR_WORD && node->inst.type != KIR_BOOL)
        return best;
    for (uint32_t block = best; nodes[block].depth > node->depth; block = nodes[block].block) {
        if (nodes[block].inst.op == KIR_BEGIN_FOR)
            best = nodes[block].block;
    }
    return best;
}

/* A pure node goes into the innermost block that holds all its users, so it is computed once. */
static void choose_blocks(finisher *f)
{
    for (size_t id = f->b->nodes.count - 1; id > 0; id--) {
        kir_node *node = &f->nodes[id];
        if (!f->states[id].is_live)
            continue;
        if (kir_is_pure(node->inst.op))
            node->block = hoisted_block(f->nodes, node);
        for (int i = 0; i < KIR_MAX_ARGS; i++) {
            kir_node *operand = &f->nodes[node->inst.args[i]];
            node_state *state = &f->states[node->inst.args[i]];
            if (!kir_is_pure(operand->inst.op))
                continue;
            operand->block = state->has_block ? common_block(f->nodes, operand->block, node->block)
                                              : node->block;
            state->has_block = true;
        }
    }
}

/* ---- Order ---- */

/* While an inner block is open, the outer one's tail stays before it: hoisted nodes go there. */
static void append(finisher *f, uint32_t id)
{
    const kir_node *node = &f->nodes[id];
    node_state *state = &f->states[id], *block = &f->states[node->block];
    state->is_placed = true;
    state->next = f->states[block->tail].next;
    f->states[block->tail].next = id;
    if (kir_begins_block(node->inst.op))
        state->tail = id;
    else if (node->inst.op == KIR_END)
        f->states[f->nodes[node->block].block].tail = id;
    else
        block->tail = id;
}

static uint32_t first_unplaced_operand(const finisher *f, uint32_t id)
{
    for (int i = 0; i < KIR_MAX_ARGS; i++) {
        uint32_t operand = f->nodes[id].inst.args[i];
        if (operand && !f->states[operand].is_placed)
            return operand;
    }
    return 0;
}

static void place_after_operands(finisher *f, uint32_t id)
{
    f->stack[f->stack_size++] = id;
    while (f->stack_size > 0) {
        uint32_t operand = first_unplaced_operand(f, f->stack[f->stack_size - 1]);
        if (operand)
            f->stack[f->stack_size++] = operand;
        else
            append(f, f->stack[--f->stack_size]);
    }
}

static void put_in_order(finisher *f)
{
    for (size_t i = 0; i < f->b->ordered.count; i++) {
        uint32_t id = f->b->ordered.items[i];
        const kir_inst *inst = &f->nodes[id].inst;
        if (f->states[inst->op == KIR_END ? inst->subject : id].is_live)
            place_after_operands(f, id);
    }
}

/* ---- The finished kernel ---- */

typedef struct tables {
    IG_LIST(kir_type) locals;
    IG_LIST(kir_array) arrays;
    IG_LIST(uint32_t) param_tags;
} tables;

/* Locals, arrays and parameters are numbered as they first appear. */
static uint32_t final_subject(finisher *f, tables *t, const kir_inst *inst)
{
    ig_arena *arena = f->b->arena;
    if (inst->op == KIR_END)
        return f->states[inst->subject].number;
    if (inst->op == KIR_PARAM) {
        IG_PUSH(arena, t->param_tags, inst->subject);
        return (uint32_t)t->param_tags.count - 1;
    }
    if (!names_storage(inst))
        return inst->subject;
    const kir_storage *storage = &f->b->storage.items[inst->subject];
    uint32_t *number = &f->storage_numbers[inst->subject];
    if (!*number && kir_describe(inst->op)->space == KIR_IN_LOCAL) {
        IG_PUSH(arena, t->locals, storage->type);
        *number = (uint32_t)t->locals.count;
    } else if (!*number) {
        IG_PUSH(arena, t->arrays, (kir_array){kir_type_words(storage->type), storage->count});
        *number = (uint32_t)t->arrays.count;
    }
    return *number - 1;
}

static void list_instructions(finisher *f, kir_kernel *kernel)
{
    for (uint32_t id = f->states[0].next; id; id = f->states[id].next)
        f->states[id].number = ++kernel->inst_count;
    kir_inst *insts = IG_NEW(f->b->arena, kir_inst, kernel->inst_count + 1);
    tables t = {0};
    for (uint32_t id = f->states[0].next; id; id = f->states[id].next) {
        kir_inst *inst = &insts[f->states[id].number];
        *inst = f->nodes[id].inst;
        for (int i = 0; i < KIR_MAX_ARGS; i++)
            inst->args[i] = f->states[inst->args[i]].number;
        inst->subject = final_subject(f, &t, inst);
    }
    kernel->insts = insts;
    kernel->locals = t.locals.items;
    kernel->local_count = (uint32_t)t.locals.count;
    kernel->arrays = t.arrays.items;
    kernel->array_count = (uint32_t)t.arrays.count;
    kernel->param_tags = t.param_tags.items;
    kernel->param_count = (uint32_t)t.param_tags.count;
}

static void summarise(ig_arena *arena, kir_kernel *kernel)
{
    kir_binding *bindings = IG_NEW(arena, kir_binding, kernel->config.binding_count);
    for (uint32_t number = 1; number <= kernel->inst_count; number++) {
        const kir_inst *inst = &kernel->insts[number];
        kernel->used_types |= 1U << inst->type;
        kernel->features |= kir_describe(inst->op)->feature;
        if (inst->op == KIR_ASYNC_COPY && inst->detail < kernel->config.binding_count)
            bindings[inst->detail].read_sizes |= 16;
        if (kir_describe(inst->op)->space != KIR_IN_BINDING ||
            inst->subject >= kernel->config.binding_count)
            continue;
        uint32_t bytes = kir_access_bytes(kernel, inst);
        if (inst->op == KIR_LOAD || inst->op == KIR_ATOMIC)
            bindings[inst->subject].read_sizes |= bytes;
        if (inst->op != KIR_LOAD)
            bindings[inst->subject].written_sizes |= bytes;
    }
    kernel->bindings = bindings;
    kernel->key = ig_key_join(ig_key_of(&kernel->config, sizeof kernel->config),
                              ig_key_of(kernel->insts + 1, kernel->inst_count * sizeof(kir_inst)));
    for (uint32_t i = 0; i < kernel->array_count; i++) {
        const kir_array *array = &kernel->arrays[i];
        kernel->shared_bytes += 4 * array->words * array->count;
        kernel->key = ig_key_join(kernel->key, ig_key_of(array, sizeof *array));
    }
}

const kir_kernel *kir_finish(kir_builder *b)
{
    assert(b->outer_scopes.count == 0);
    finisher f = {.b = b, .nodes = b->nodes.items};
    f.states = IG_NEW(b->arena, node_state, b->nodes.count);
    f.stack = IG_NEW(b->arena, uint32_t, b->nodes.count);
    f.storage_numbers = IG_NEW(b->arena, uint32_t, b->storage.count);
    mark_live(&f);
    choose_blocks(&f);
    put_in_order(&f);

    kir_kernel *kernel = IG_NEW(b->arena, kir_kernel, 1);
    kernel->config = b->config;
    list_instructions(&f, kernel);
    summarise(b->arena, kernel);
    return kernel;
}
