/* Merges a tile loop's instructions where one routine does the work of several, to save passes. */
#include <math.h>
#include <string.h>

#include "cpu/tile_loop_code.h"

/* The chain that does `second` to the result of `first`. The first two arguments of `second` may
 * change places. */
typedef struct rule {
    ig_map_fn first, second;
    ig_chain chain;
} rule;

/* Has `second` compute its operand `arg` too, if nothing else uses that and it is no smaller. */
static bool merge_pair(const ig_tile_loop *tile_loop, const int *uses, ig_instruction *second,
                       int arg)
{
    const ig_isa *isa = tile_loop->isa;
    const ig_map_fn *ops = isa->floats, *chains = isa->chains;
    const rule rules[] = {
        {ops[IG_OP_MUL], ops[IG_OP_ADD], IG_CHAIN_MUL_ADD},
        {ops[IG_OP_ADD], ops[IG_OP_MUL], IG_CHAIN_ADD_MUL},
        {ops[IG_OP_SUB], ops[IG_OP_MUL], IG_CHAIN_SUB_MUL},
        {ops[IG_OP_MUL], ops[IG_OP_MUL], IG_CHAIN_MUL_MUL},
        {ops[IG_OP_SUB], ops[IG_OP_MUL], IG_CHAIN_SUB_SQUARE},
        {ops[IG_OP_SUB], ops[IG_OP_EXP], IG_CHAIN_SUB_EXP},
        {ops[IG_OP_MUL], ops[IG_OP_ERF], IG_CHAIN_MUL_ERF},
        {ops[IG_OP_SIGMOID], ops[IG_OP_MUL], IG_CHAIN_SIGMOID_MUL},
        {ops[IG_OP_MUL], chains[IG_CHAIN_ADD_CLAMP], IG_CHAIN_MUL_ADD_CLAMP},
        {chains[IG_CHAIN_ADD_MUL], ops[IG_OP_MUL], IG_CHAIN_ADD_MUL_MUL},
        {chains[IG_CHAIN_MUL_ERF], chains[IG_CHAIN_ADD_MUL_MUL], IG_CHAIN_GELU},
        {chains[IG_CHAIN_SUB_MUL], chains[IG_CHAIN_MUL_ADD], IG_CHAIN_NORMALISE},
        {isa->integers[IG_OP_SUB], isa->integer_casts[INGOT_FLOAT32], IG_CHAIN_SUB_FLOAT},
        {chains[IG_CHAIN_SUB_FLOAT], chains[IG_CHAIN_MUL_ADD], IG_CHAIN_DEQUANTIZE}};
    const ig_instruction *first = &tile_loop->code[second->args[arg]];
    const bool is_square = second->arg_count >= 2 && second->args[0] == second->args[1];
    if (arg >= second->arg_count || uses[second->args[arg]] != 1 + is_square ||
        first->axes != second->axes)
        return false;
    for (const rule *r = rules; r < rules + IG_COUNT(rules); r++) {
        if (first->operation.routine != r->first || second->operation.routine != r->second ||
            is_square != (r->chain == IG_CHAIN_SUB_SQUARE))
            continue;
        const ig_instruction old = *second;
        int count = first->arg_count;
        memcpy(second->args, first->args, sizeof second->args);
        for (int i = 0; i < old.arg_count && !is_square; i++) {
            if (i != arg)
                second->args[count++] = old.args[i];
        }
        second->arg_count = second->operation.arity = count;
        second->operation.routine = chains[r->chain];
        return true;
    }
    return false;
}

/* The same for the last operand of x * y + z, if it is a product too, as in a rotation. */
static void merge_products(const ig_tile_loop *tile_loop, const int *uses, ig_instruction *sum)
{
    const ig_isa *isa = tile_loop->isa;
    const ig_instruction *product = &tile_loop->code[sum->args[2]];
    const bool is_scaled = product->operation.routine == isa->chains[IG_CHAIN_MUL_MUL];
    if (sum->operation.routine != isa->chains[IG_CHAIN_MUL_ADD] || uses[sum->args[2]] != 1 ||
        product->axes != sum->axes ||
        !(is_scaled || product->operation.routine == isa->floats[IG_OP_MUL]))
        return;
    memcpy(sum->args + 2, product->args, 3 * sizeof *sum->args);
    sum->arg_count = sum->operation.arity = 2 + product->arg_count;
    sum->operation.routine =
        isa->chains[is_scaled ? IG_CHAIN_TWO_PRODUCTS_SCALED : IG_CHAIN_TWO_PRODUCTS];
}

/* Has a weighted sum over a window start from the bias that is added to it, and apply any clamp. */
static bool merge_bias(const ig_tile_loop *tile_loop, const int *uses, ig_instruction *sum)
{
    ig_instruction window = tile_loop->code[sum->args[0]];
    const bool clamps = sum->operation.routine == tile_loop->isa->chains[IG_CHAIN_ADD_CLAMP];
    if (!window.stencil ||
        !(clamps || sum->operation.routine == tile_loop->isa->floats[IG_OP_ADD]) ||
        !window.stencil->takes_bias || window.arg_count > 0 || uses[sum->args[0]] != 1)
        return false;
    const ig_instruction *bias = &tile_loop->code[sum->args[1]];
    if (bias->code != IG_CODE_LOAD || bias->bound_count > 0 ||
        bias->axes != IG_BIT(window.stencil->lane_axis))
        return false;
    window.args[window.arg_count++] = sum->args[1];
    memcpy(window.literal, clamps ? sum->literal : (char *)(float[]){-INFINITY, INFINITY},
           sizeof window.literal);
    *sum = window;
    return true;
}

static void add_short_routine(const ig_isa *isa, ig_tile_op *own)
{
    const ig_isa *narrower = isa->narrower;
    if (!narrower || !own->routine)
        return;
    ig_map_fn found = own->routine == isa->floats[own->op] ? narrower->floats[own->op] : NULL;
    for (int chain = 0; chain < IG_CHAIN_COUNT; chain++)
        found = own->routine == isa->chains[chain] ? narrower->chains[chain] : found;
    own->short_routine = found;
    own->short_lanes = found ? isa->lanes : 0;
}

void ig_tile_loop_merge(ig_arena *arena, ig_tile_loop *tile_loop)
{
    const int *uses = ig_tile_loop_count_uses(arena, tile_loop);
    for (ig_instruction *in = tile_loop->code; in < tile_loop->code + tile_loop->count; in++) {
        if (in->code == IG_CODE_MAP && !merge_bias(tile_loop, uses, in)) {
            while (merge_pair(tile_loop, uses, in, 0) || merge_pair(tile_loop, uses, in, 1))
                continue;
            merge_products(tile_loop, uses, in);
        }
        add_short_routine(tile_loop->isa, &in->operation);
    }
    ig_tile_loop_drop_unused(arena, tile_loop, NULL);
}
