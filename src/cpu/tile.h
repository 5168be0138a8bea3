/* Copies and operations on tiles of any type and layout: vector routines where the instruction set
 * has one that fits, and scalar code (wide.c) for the rest. */
#ifndef IG_CPU_TILE_H
#define IG_CPU_TILE_H

#include <string.h>

#include "cpu/isa/isa.h"

/* A cell is one element of a tile. This gives its type. A bool is as wide as a float, so that their
 * lanes match. */
static inline ingot_type ig_cell_type(ingot_type type)
{
    return type == INGOT_BOOL ? INGOT_UINT32 : type;
}

static inline ig_tile ig_tile_at(ig_tile tile, int64_t line, int64_t lane)
{
    tile.data += line * tile.pitch + lane * tile.step;
    return tile;
}

static inline int64_t ig_int64_at(ig_tile tile, int64_t line, int64_t lane)
{
    int64_t x;
    memcpy(&x, ig_tile_at(tile, line, lane).data, sizeof x);
    return x;
}

static inline bool ig_bool_at(ig_tile tile, int64_t line, int64_t lane)
{
    uint32_t x;
    memcpy(&x, ig_tile_at(tile, line, lane).data, sizeof x);
    return x != 0;
}

static inline void ig_move_element(char *to, const char *from, ptrdiff_t size)
{
    if (size == 4) /* the usual size, without a call */
        memcpy(to, from, 4);
    else
        memcpy(to, from, (size_t)size);
}

/* Fetches the start of a run of memory, after which the processor follows it by itself. */
static inline void ig_prefetch_run(const char *first, ptrdiff_t bytes)
{
    enum { MOST = 8 * IG_CACHE_LINE };
    for (ptrdiff_t at = 0; at < bytes && at < MOST; at += IG_CACHE_LINE)
        __builtin_prefetch(first + at);
}

/* With its lines as lanes, and its lanes as lines. */
static inline ig_tile ig_tile_transposed(ig_tile tile)
{
    return (ig_tile){.data = tile.data, .pitch = tile.step, .step = tile.pitch};
}

/* The types are as stored, and both floats or neither. Narrowing rounds or wraps. */
void ig_tile_copy(const ig_isa *isa, const ig_tile *to, ingot_type to_type, const ig_tile *from,
                  ingot_type from_type, ig_area area);

/* Where `holds` is true, the element at a linear address plus both offsets; elsewhere zero. */
typedef struct ig_gather {
    const char *tensor;
    ingot_type type;
    int64_t first, per_line, per_lane; /* in elements */
    ig_tile offsets[2], holds;         /* of int64, and of bools */
} ig_gather;

/* The lanes of `to` are adjacent (tile_gather.c). */
void ig_tile_gather(const ig_isa *isa, ig_gather gather, ig_tile to, ingot_type to_type,
                    ig_area area);

typedef struct ig_tile_op {
    ig_op op;
    int arity;
    bool has_bounds;         /* of a clamp, in one more argument */
    ingot_type types[3];     /* of the operands: compute types */
    ingot_type result;       /* a compute type, or a cast's target */
    int result_bytes;        /* of one cell */
    ig_map_fn routine;       /* null if it takes scalar code */
    ig_map_fn short_routine; /* in its place, for several lines of under `short_lanes` */
    int short_lanes;
} ig_tile_op;

/* `type` is the last operand's. */
ig_tile_op ig_tile_op_make(const ig_isa *isa, ig_op op, ingot_type type, ingot_type result);
/* The lanes of an argument are adjacent or repeated, unless it is `out` itself. Lines are done in
 * order, so a repeated line of `out` can accumulate. */
void ig_tile_map(const ig_tile_op *operation, const ig_tile *out, const ig_tile *args,
                 ig_area area);
/* Reduces each line of `source`, which has the type of the operation's second operand, to one cell
 * of `out`. Those cells are adjacent, and `out` must have space for the whole area. */
void ig_tile_fold(const ig_isa *isa, const ig_tile_op *operation, ig_tile out, ig_tile source,
                  ig_area area);
/* Whether a routine does that, which needs only one cell of `out` for each line. */
bool ig_has_own_fold(const ig_tile_op *operation);
/* Whether that takes scalar code, for lines of this length. */
bool ig_folds_are_scalar(const ig_tile_op *operation, int64_t lanes);

/* ---- The scalar forms of those three, for any layout (wide.c) ---- */

void ig_wide_copy(ig_tile to, ingot_type to_type, ig_tile from, ingot_type from_type, ig_area area);
void ig_wide_map(const ig_tile_op *operation, ig_tile out, const ig_tile *args, ig_area area);
void ig_wide_fold(ig_op op, ingot_type type, ig_tile out, ig_tile source, ig_area area);

#endif
