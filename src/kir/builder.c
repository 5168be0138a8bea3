/* The kernel IR builder: leaves (constants, parameters and indices), interning of pure nodes, and
 * the instructions that happen in order. Arithmetic is in fold.c. */
#include "kir/builder.h"

#include <assert.h>
#include <string.h>

#include "base/type.h"

kir_builder *kir_create(ig_arena *arena, const kir_config *config)
{
    kir_builder *b = IG_NEW(arena, kir_builder, 1);
    b->arena = arena;
    b->config = *config;
    IG_PUSH(arena, b->nodes, (kir_node){.inst.op = KIR_END});
    IG_PUSH(arena, b->storage, (kir_storage){0});
    return b;
}

static kir_val add_node(kir_builder *b, kir_node node)
{
    IG_PUSH(b->arena, b->nodes, node);
    return (kir_val){(uint32_t)b->nodes.count - 1};
}

/* ---- Pure nodes ---- */

/* The slot that holds this instruction's node, or the empty one where it would go. */
static uint32_t *find_slot(const kir_builder *b, const kir_inst *inst)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t hash = ((uint64_t)inst->subject << 16 | inst->op << 8 | inst->type) * golden_ratio;
    for (int i = 0; i < KIR_MAX_ARGS; i++)
        hash = (hash ^ hash >> 32 ^ inst->args[i]) * golden_ratio;
    size_t mask = b->interned_capacity - 1, at = (size_t)(hash >> 32) & mask;
    while (b->interned[at] &&
           memcmp(&b->nodes.items[b->interned[at]].inst, inst, sizeof *inst) != 0)
        at = (at + 1) & mask;
    return &b->interned[at];
}

static void grow_interned(kir_builder *b)
{
    b->interned_capacity = b->interned ? 4 * b->interned_capacity : 1 << 12;
    b->interned = IG_NEW(b->arena, uint32_t, b->interned_capacity);
    for (uint32_t id = 1; id < b->nodes.count; id++) {
        if (kir_is_pure(b->nodes.items[id].inst.op))
            *find_slot(b, &b->nodes.items[id].inst) = id;
    }
}

kir_val kir_intern(kir_builder *b, kir_inst inst, uint32_t bound)
{
    while (b->nodes.count * 2 >= b->interned_capacity)
        grow_interned(b);
    uint32_t *slot = find_slot(b, &inst);
    if (!*slot) {
        kir_node node = {.inst = inst, .bound = bound};
        for (int i = 0; i < KIR_MAX_ARGS; i++) {
            uint32_t depth = b->nodes.items[inst.args[i]].depth;
            node.depth = depth > node.depth ? depth : node.depth;
        }
        *slot = add_node(b, node).id;
    }
    return (kir_val){*slot};
}

kir_val kir_constant(kir_builder *b, kir_type type, uint32_t bits)
{
    return kir_intern(b, (kir_inst){.op = KIR_CONSTANT, .type = type, .subject = bits}, bits);
}

kir_val kir_bool(kir_builder *b, bool x)
{
    return kir_constant(b, KIR_BOOL, x);
}

kir_val kir_word(kir_builder *b, uint32_t x)
{
    if (x >= IG_COUNT(b->small_words))
        return kir_constant(b, KIR_WORD, x);
    if (!b->small_words[x])
        b->small_words[x] = kir_constant(b, KIR_WORD, x).id;
    return (kir_val){b->small_words[x]};
}

kir_val kir_float(kir_builder *b, float x)
{
    return kir_constant(b, KIR_FLOAT, ig_float_bits(x));
}

kir_val kir_zero(kir_builder *b, kir_type type)
{
    assert(type != KIR_VOID && type != KIR_MATRIX_A && type != KIR_MATRIX_B);
    if (!kir_type_words(type))
        return kir_constant(b, type, 0);
    kir_val zero = kir_word(b, 0);
    return kir_vector(b, (kir_val[]){zero, zero, zero, zero}, (int)kir_type_words(type));
}

static kir_val word_leaf(kir_builder *b, uint16_t op, uint32_t subject, uint32_t bound)
{
    if (bound == 0)
        return kir_word(b, 0);
    return kir_intern(b, (kir_inst){.op = op, .type = KIR_WORD, .subject = subject}, bound);
}

kir_val kir_param(kir_builder *b, uint32_t tag)
{
    return word_leaf(b, KIR_PARAM, tag, UINT32_MAX);
}

kir_val kir_thread_index(kir_builder *b)
{
    return word_leaf(b, KIR_THREAD_INDEX, 0, b->config.threads - 1);
}

kir_val kir_subgroup_index(kir_builder *b)
{
    assert(b->config.subgroup_size);
    return word_leaf(b, KIR_SUBGROUP_INDEX, 0, b->config.threads / b->config.subgroup_size - 1);
}

kir_val kir_group_index(kir_builder *b, int axis)
{
    assert(axis >= 0 && axis < 3);
    return word_leaf(b, KIR_GROUP_INDEX, (uint32_t)axis, UINT32_MAX);
}

kir_type kir_type_of(const kir_builder *b, kir_val x)
{
    return kir_node_of(b, x)->inst.type;
}

bool kir_is_constant(const kir_builder *b, kir_val x, uint32_t *bits)
{
    const kir_inst *inst = &kir_node_of(b, x)->inst;
    if (inst->op != KIR_CONSTANT || kir_is_matrix(inst->type))
        return false;
    if (bits)
        *bits = inst->subject;
    return true;
}

/* ---- Ordered nodes ---- */

kir_val kir_add_ordered(kir_builder *b, kir_inst inst)
{
    uint32_t block = b->scope.block;
    uint32_t depth = b->nodes.items[block].depth + kir_begins_block(inst.op);
    kir_val result =
        add_node(b, (kir_node){.inst = inst, .block = block, .depth = depth, .bound = UINT32_MAX});
    IG_PUSH(b->arena, b->ordered, result.id);
    return result;
}

void kir_add_effect(kir_builder *b, kir_inst inst)
{
    kir_val effect = kir_add_ordered(b, inst);
    if (!b->scope.is_unreachable)
        IG_PUSH(b->arena, b->effects, effect.id);
}

/* Adds a write that is dropped unless its local or shared array is read. */
static void add_writer(kir_builder *b, kir_inst inst)
{
    kir_val writer = kir_add_ordered(b, inst);
    if (b->scope.is_unreachable)
        return;
    kir_storage *storage = &b->storage.items[inst.subject];
    b->nodes.items[writer.id].other_writer = storage->last_writer;
    storage->last_writer = writer.id;
}

uint32_t kir_add_storage(kir_builder *b, kir_type type, uint32_t count)
{
    IG_PUSH(b->arena, b->storage, (kir_storage){.type = type, .count = count});
    return (uint32_t)b->storage.count - 1;
}

kir_var kir_local(kir_builder *b, kir_val initial)
{
    kir_var var = {kir_add_storage(b, kir_type_of(b, initial), 1)};
    kir_set(b, var, initial);
    return var;
}

/* Consecutive reads are kept sorted and distinct, since C may have made them in any order. */
kir_val kir_get(kir_builder *b, kir_var var)
{
    assert(var.id);
    size_t at = b->ordered.count;
    for (; at > 0; at--) {
        kir_val earlier = {b->ordered.items[at - 1]};
        const kir_inst *inst = &kir_node_of(b, earlier)->inst;
        if (inst->op != KIR_GET || inst->subject < var.id)
            break;
        if (inst->subject == var.id)
            return earlier;
    }
    kir_type type = b->storage.items[var.id].type;
    kir_val result = kir_add_ordered(b, (kir_inst){.op = KIR_GET, .type = type, .subject = var.id});
    uint32_t *slot = &b->ordered.items[at];
    memmove(slot + 1, slot, (b->ordered.count - 1 - at) * sizeof *slot);
    *slot = result.id;
    return result;
}

void kir_set(kir_builder *b, kir_var var, kir_val x)
{
    assert(var.id);
    add_writer(b, (kir_inst){.op = KIR_SET, .args = {x.id}, .subject = var.id});
}

static kir_val begin_block(kir_builder *b, kir_inst inst, bool never_runs)
{
    kir_val begin = kir_add_ordered(b, inst);
    b->scope = (kir_scope){begin.id, b->scope.is_unreachable || never_runs};
    return begin;
}

void kir_if(kir_builder *b, kir_val condition)
{
    IG_PUSH(b->arena, b->outer_scopes, b->scope);
    uint32_t holds = 0;
    bool is_known = kir_type_of(b, condition) == KIR_BOOL && kir_is_constant(b, condition, &holds);
    if (!holds)
        begin_block(b, (kir_inst){.op = KIR_BEGIN_IF, .args = {condition.id}}, is_known);
}

static bool runs_at_most_once(const kir_builder *b, kir_val start, kir_val end, kir_val step)
{
    uint32_t least_start = 0, stride = 0;
    kir_is_constant(b, start, &least_start);
    kir_is_constant(b, step, &stride);
    return kir_node_of(b, end)->bound <= (uint64_t)least_start + stride;
}

kir_val kir_for(kir_builder *b, kir_val start, kir_val end, kir_val step)
{
    kir_val runs = kir_op2(b, KIR_ULT, start, end);
    if (runs.id == kir_bool(b, false).id || runs_at_most_once(b, start, end, step)) {
        kir_if(b, runs);
        return start;
    }
    IG_PUSH(b->arena, b->outer_scopes, b->scope);
    kir_inst inst = {.op = KIR_BEGIN_FOR, .type = KIR_WORD, .args = {start.id, end.id, step.id}};
    kir_val counter = begin_block(b, inst, false);
    b->nodes.items[counter.id].bound = kir_node_of(b, end)->bound - 1;
    return counter;
}

void kir_end(kir_builder *b)
{
    assert(b->outer_scopes.count > 0);
    kir_scope outer = b->outer_scopes.items[--b->outer_scopes.count];
    if (outer.block != b->scope.block)
        kir_add_ordered(b, (kir_inst){.op = KIR_END, .subject = b->scope.block});
    b->scope = outer;
}

/* ---- Buffers ---- */

kir_val kir_load(kir_builder *b, uint32_t binding, kir_val index, int words)
{
    kir_type type = kir_words_type((uint32_t)words);
    return kir_add_ordered(
        b, (kir_inst){.op = KIR_LOAD, .type = type, .args = {index.id}, .subject = binding});
}

void kir_store(kir_builder *b, uint32_t binding, kir_val index, kir_val words)
{
    kir_add_effect(b,
                   (kir_inst){.op = KIR_STORE, .args = {index.id, words.id}, .subject = binding});
}

void kir_store_narrow(kir_builder *b, uint32_t binding, kir_val index, kir_val word, int bytes)
{
    assert(bytes == 1 || bytes == 2);
    kir_add_effect(b, (kir_inst){.op = KIR_STORE_NARROW,
                                 .type = KIR_VOID,
                                 .args = {index.id, word.id},
                                 .subject = binding,
                                 .detail = bytes});
}

void kir_atomic(kir_builder *b, kir_op op, uint32_t binding, kir_val index, kir_val word)
{
    assert(op == KIR_AND || op == KIR_OR || op == KIR_ADD || (op >= KIR_UMIN && op <= KIR_SMAX));
    kir_add_effect(b, (kir_inst){.op = KIR_ATOMIC,
                                 .type = KIR_VOID,
                                 .args = {index.id, word.id},
                                 .subject = binding,
                                 .detail = op});
}

/* ---- Shared memory, barriers, shuffles and tensor cores ---- */

kir_shared kir_shared_array(kir_builder *b, int words, uint32_t count)
{
    assert((words == 1 || words == 4) && count > 0);
    return (kir_shared){kir_add_storage(b, kir_words_type((uint32_t)words), count)};
}

kir_val kir_shared_load(kir_builder *b, kir_shared array, kir_val element)
{
    kir_type type = b->storage.items[array.id].type;
    return kir_add_ordered(
        b,
        (kir_inst){.op = KIR_SHARED_LOAD, .type = type, .args = {element.id}, .subject = array.id});
}

kir_val kir_shared_load_word(kir_builder *b, kir_shared array, kir_val word)
{
    bool is_scalar = b->storage.items[array.id].type == KIR_WORD;
    uint16_t op = is_scalar ? KIR_SHARED_LOAD : KIR_SHARED_LOAD_WORD;
    return kir_add_ordered(
        b, (kir_inst){.op = op, .type = KIR_WORD, .args = {word.id}, .subject = array.id});
}

void kir_shared_store(kir_builder *b, kir_shared array, kir_val element, kir_val words)
{
    add_writer(
        b, (kir_inst){.op = KIR_SHARED_STORE, .args = {element.id, words.id}, .subject = array.id});
}

void kir_barrier(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_BARRIER});
}

kir_val kir_shuffle_xor(kir_builder *b, kir_val x, uint32_t mask)
{
    return kir_add_ordered(
        b, (kir_inst){
               .op = KIR_SHUFFLE_XOR, .type = kir_type_of(b, x), .args = {x.id}, .subject = mask});
}

kir_val kir_matrix_load(kir_builder *b, kir_type type, kir_shared array, kir_val element,
                        uint32_t pitch, bool by_columns)
{
    uint16_t op = by_columns ? KIR_MATRIX_LOAD_COLUMNS : KIR_MATRIX_LOAD_ROWS;
    return kir_add_ordered(
        b, (kir_inst){
               .op = op, .type = type, .args = {element.id}, .subject = array.id, .detail = pitch});
}

void kir_matrix_store(kir_builder *b, kir_shared array, kir_val element, uint32_t pitch,
                      kir_val sum)
{
    add_writer(b, (kir_inst){.op = KIR_MATRIX_STORE,
                             .type = KIR_VOID,
                             .args = {element.id, sum.id},
                             .subject = array.id,
                             .detail = pitch});
}

kir_val kir_matrix_mul_add(kir_builder *b, kir_val x, kir_val y, kir_val sum)
{
    kir_inst inst = {
        .op = KIR_MATRIX_MUL_ADD, .type = KIR_MATRIX_SUM, .args = {x.id, y.id, sum.id}};
    return kir_add_ordered(b, inst);
}
