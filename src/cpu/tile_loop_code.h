/* The instructions of a tile loop: what tile_loop_build.c writes, tile_loop_schedule.c arranges and
 * tile_loop_run.c executes. */
#ifndef IG_CPU_TILE_LOOP_CODE_H
#define IG_CPU_TILE_LOOP_CODE_H

#include "cpu/quantizer.h"
#include "cpu/tile_loop.h"

enum { IG_SLOT_BYTES = 16384, IG_NONE = -1 };

typedef struct ig_tile_loop_access {
    int tensor; /* IG_NONE for a local */
    size_t local;
    ingot_type type;
    ptrdiff_t size; /* of an element */
    ig_linear address;
} ig_tile_loop_access;

typedef enum ig_opcode {
    IG_CODE_LITERAL,
    IG_CODE_LINEAR, /* the address of `access` itself */
    /* Where the bounds hold, the element of `access`, or true if there is none; elsewhere the
     * literal. */
    IG_CODE_LOAD,
    /* Where args[1] is true, the element args[0] + args[2] further on; elsewhere zero. */
    IG_CODE_GATHER,
    IG_CODE_STENCIL, /* if it has args[0], that is a bias, and the literal has two bounds */
    IG_CODE_MAP,
    IG_CODE_QUANTIZE,
    IG_CODE_CHECK, /* of the int32 or int64 args[0], reported where args[1] is true */
    /* The rest are run for their effect. */
    IG_CODE_STORE,   /* of args[0] */
    IG_CODE_SCATTER, /* of args[0], to the element args[1] further on */
    IG_CODE_REDUCE,  /* access = operation(access, args[0]) */
    IG_CODE_OVERFLOW /* reports `fault` if args[0] overflows float16 */
} ig_opcode;

typedef struct ig_instruction {
    ig_opcode code;
    ingot_type type; /* a compute type: of its result, or of what it writes */
    ptrdiff_t size;  /* of a cell of that type */
    int arg_count, args[IG_MAX_MAP_ARGS];
    uint32_t axes; /* a bit for each that it depends on */

    _Alignas(8) char literal[8]; /* in cells */
    ig_tile_op operation;
    const ig_tile_loop_access *access;
    const ig_linear_bound *bounds;
    int bound_count;
    const ig_stencil *stencil;
    const ig_quantizer *quantizer;
    const ig_byte_maps *byte_maps; /* that run it */
    const ig_expr *check;
    const ig_expr *extent; /* loads that of the check, if it is dynamic */
    uint32_t fault;
    /* If set, it computes a reduction's terms from args[0] and any args[1], and may write them to
     * `terms`. */
    ig_map_fn fold;
    const ig_tile_loop_access *terms;
    bool keeps_slots; /* those of its arguments last as long as its own, so it can pass them on */

    /* Its result is computed straight into `destination`, if it has one, and else into a slot of
     * the workspace. */
    const ig_tile_loop_access *destination;
    int slot;
} ig_instruction;

/* Every address moves as far in one step of the outer axis as in `size` of the inner. So a box of
 * that size can run along the inner alone, in larger tiles. */
typedef struct ig_axis_join {
    int outer, inner;
    int64_t size;
} ig_axis_join;

static inline void ig_join_axes(ig_axis_join join, int64_t *sizes)
{
    if (sizes[join.inner] != join.size)
        return;
    sizes[join.inner] *= sizes[join.outer];
    sizes[join.outer] = 1;
}

struct ig_tile_loop {
    const ig_isa *isa;
    const ig_space *space;
    ig_instruction *code;
    int count, slot_count;
    int line_axis, lane_axis;
    ig_area tile; /* the largest */
    double cost;
    IG_LIST(ig_axis_join) joins;
    /* The bounds that decide a choice, as at the true size of a KV cache, and that run along
     * the lanes alone or the lines alone. Tiles end at them, so that each needs one part. */
    IG_LIST(const ig_linear_bound *) cuts;
    bool has_choices;
    /* If set, these two run in its place, before and from a position along an axis. */
    ig_tile_loop *sides;
    int split_axis;
    int64_t split_at;
};

/* Its size along the axis may be negative. */
static inline ig_box ig_side_of_split(const ig_tile_loop *tile_loop, const ig_box *box, int side)
{
    const int axis = tile_loop->split_axis;
    const int64_t end = box->first[axis] + box->size[axis];
    ig_box part = *box;
    part.first[axis] = side ? ig_max(box->first[axis], tile_loop->split_at) : box->first[axis];
    part.size[axis] = (side ? end : ig_min(end, tile_loop->split_at)) - part.first[axis];
    return part;
}

/* Whether it picks one of two values by bounds alone. */
static inline bool ig_is_choice(const ig_tile_loop *tile_loop, const ig_instruction *in)
{
    const ig_instruction *condition = &tile_loop->code[in->args[0]];
    return in->code == IG_CODE_MAP && in->operation.op == IG_OP_WHERE &&
           condition->code == IG_CODE_LOAD && !condition->access;
}

/* Whether it must run even if nothing uses its value. */
static inline bool ig_has_effect(const ig_instruction *in)
{
    return in->code >= IG_CODE_STORE || in->destination;
}

/* Keeps the effects that `skips`, if given, does not mark, and what they need. */
void ig_tile_loop_drop_unused(ig_arena *arena, ig_tile_loop *tile_loop, const bool *skips);
/* How many instructions take each as an argument. */
int *ig_tile_loop_count_uses(ig_arena *arena, const ig_tile_loop *tile_loop);
/* In tile_loop_merge.c. */
void ig_tile_loop_merge(ig_arena *arena, ig_tile_loop *tile_loop);
/* Merges instructions, chooses the tiles and assigns slots. Returns the workspace's bytes:
 * the slots, and then a tile and a byte for each instruction. */
size_t ig_tile_loop_schedule(ig_arena *arena, ig_tile_loop *tile_loop,
                             const int64_t sizes[IG_SPACE_AXES]);

/* The same, for each part of a concatenation by itself (tile_loop_split.c). */
size_t ig_tile_loop_split_and_schedule(ig_arena *arena, ig_tile_loop *tile_loop,
                                       const int64_t sizes[IG_SPACE_AXES]);

#endif
