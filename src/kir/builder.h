/* A kernel under construction. Private to this folder. */
#ifndef IG_KIR_BUILDER_H
#define IG_KIR_BUILDER_H

#include "kir/kernel.h"

/* Nodes are numbered as they are made, so operands come before their users. A block goes by the
 * number of the node that begins it, and node 0 stands for the outermost. */
typedef struct kir_node {
    kir_inst inst;
    uint32_t block;        /* the one that holds it; for a pure node, kir_finish decides */
    uint32_t depth;        /* nesting depth of the outermost block that can compute it */
    uint32_t bound;        /* a word's largest possible value */
    uint32_t other_writer; /* the previous write to the same local or shared array */
} kir_node;

/* A local or a shared array. */
typedef struct kir_storage {
    kir_type type;
    uint32_t count;
    uint32_t last_writer;
} kir_storage;

typedef struct kir_scope {
    uint32_t block;
    bool is_unreachable;
} kir_scope;

struct kir_builder {
    ig_arena *arena;
    kir_config config;
    IG_LIST(kir_node) nodes;
    IG_LIST(uint32_t) ordered; /* the nodes that are not pure, in the order in which they happen */
    IG_LIST(uint32_t) effects; /* those of them that must stay, whatever else is dropped */
    IG_LIST(kir_storage) storage;
    kir_scope scope;
    IG_LIST(kir_scope) outer_scopes;
    uint32_t *interned; /* an open hash table of the pure nodes */
    size_t interned_capacity;
    uint32_t small_words[64]; /* the nodes of the commonest constants, once they exist */
};

static inline bool kir_is_pure(unsigned op)
{
    return op < KIR_GET;
}

/* Sets every bit below the highest set bit. */
static inline uint32_t kir_fill_low_bits(uint32_t x)
{
    return x ? UINT32_MAX >> __builtin_clz(x) : 0;
}

/* Valid until the next node is made. */
static inline const kir_node *kir_node_of(const kir_builder *b, kir_val x)
{
    return &b->nodes.items[x.id];
}

/* Finds or adds the node for a pure instruction, without simplifying it. `bound` matters only for a
 * word. */
kir_val kir_intern(kir_builder *b, kir_inst inst, uint32_t bound);
kir_val kir_constant(kir_builder *b, kir_type type, uint32_t bits);
/* Folds `op` on constants with these bits into a constant of `type`. Returns no value (id 0) if the
 * operation must be left to the device. */
kir_val kir_evaluate(kir_builder *b, kir_op op, kir_type type, uint32_t x, uint32_t y);
/* The same for the operations on words, up to KIR_EQ. */
uint32_t kir_evaluate_words(kir_op op, uint32_t x, uint32_t y);
/* An upper bound on the word that `op` yields, from upper bounds on its last two operands and a
 * lower bound on the last. It passes UINT32_MAX if the result may wrap. */
uint64_t kir_result_bound(kir_op op, uint32_t left, uint32_t right, uint32_t least_right);

/* Add an instruction that happens in order. The first is dropped unless its result is used, and the
 * second is always kept, unless it is unreachable. */
kir_val kir_add_ordered(kir_builder *b, kir_inst inst);
void kir_add_effect(kir_builder *b, kir_inst inst);
/* Adds a local or a shared array, and gives its number. */
uint32_t kir_add_storage(kir_builder *b, kir_type type, uint32_t count);

#endif
