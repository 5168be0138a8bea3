#include "cpu/tile.h"

#include <string.h>

#include "base/checked.h"
#include "graph/graph.h"

enum { MIN_HALVED_LANES = 32 };

static bool is_one_line(const ig_tile *tile, ig_area area)
{
    return tile->pitch == tile->step * area.lanes;
}

/* Lines that follow each other in every operand are one long line, which has a single tail. */
static ig_area join_lines(const ig_tile *out, const ig_tile *args, int count, ig_area area)
{
    bool joins = out->step != 0 && is_one_line(out, area);
    for (int i = 0; i < count; i++)
        joins = joins && is_one_line(&args[i], area);
    return joins ? (ig_area){1, area.lines * area.lanes} : area;
}

/* ---- Copies ---- */

static inline __attribute__((always_inline)) void move_sized(ig_tile to, ig_tile from, ig_area area,
                                                             size_t size)
{
    for (int64_t line = 0; line < area.lines; line++) {
        char *target = ig_tile_at(to, line, 0).data;
        const char *source = ig_tile_at(from, line, 0).data;
#pragma GCC unroll 4
        for (int64_t lane = 0; lane < area.lanes; lane++)
            memcpy(target + lane * to.step, source + lane * from.step, size);
    }
}

/* Lines of `piece` to twice that many bytes, each as two pieces that may overlap. */
static inline __attribute__((always_inline)) void
move_short(ig_tile to, ig_tile from, int64_t lines, ptrdiff_t bytes, ptrdiff_t piece)
{
    for (int64_t line = 0; line < lines; line++) {
        char *target = ig_tile_at(to, line, 0).data;
        const char *source = ig_tile_at(from, line, 0).data;
        memcpy(target, source, (size_t)piece);
        memcpy(target + bytes - piece, source + bytes - piece, (size_t)piece);
    }
}

static void move_each(ig_tile to, ig_tile from, ig_area area, ptrdiff_t size)
{
    if (to.step == size && from.step == size) {
        for (int64_t line = 0; line < area.lines; line++)
            memcpy(ig_tile_at(to, line, 0).data, ig_tile_at(from, line, 0).data,
                   (size_t)(area.lanes * size));
    } else if (size == 1) {
        move_sized(to, from, area, 1);
    } else if (size == 2) {
        move_sized(to, from, area, 2);
    } else if (size == 4) {
        move_sized(to, from, area, 4);
    } else {
        move_sized(to, from, area, 8);
    }
}

static void move(const ig_isa *isa, const ig_tile *to, const ig_tile *from, ig_area area,
                 ptrdiff_t size)
{
    ig_area transposed_area = {.lines = area.lanes, .lanes = area.lines};
    ptrdiff_t run = to->step == size && from->step == size ? area.lanes * size : 0;
    int64_t side = ig_min(area.lines, area.lanes);
    if (run >= 16 && run <= 32)
        move_short(*to, *from, area.lines, run, 16);
    else if (run >= 8 && run < 16)
        move_short(*to, *from, area.lines, run, 8);
    else if (size == 1 && run > 0 && run % IG_CACHE_LINE == 0)
        isa->copy(&(ig_tile){to->data, to->pitch, 4}, &(ig_tile){from->data, from->pitch, 4},
                  (ig_area){area.lines, run / 4});
    else if (size == 4 && to->step == 4 && (from->step == 4 || from->step == 0) && area.lanes >= 8)
        isa->copy(to, from, area);
    else if (size == 4 && to->step == 4 && from->step == 8 && area.lanes >= 4)
        ig_isa_for_lanes(isa, area.lanes)->copy_every_other(to, from, area);
    else if (size == 4 && to->step == 8 && from->step == 4 && isa->copy_to_every_other &&
             area.lanes >= isa->lanes)
        isa->copy_to_every_other(to, from, area);
    else if (size == 4 && to->step == 4 && from->pitch == 4 && side >= 4)
        ig_isa_for_lanes(isa, side)->transpose(to, from, area);
    else if (size == 4 && to->pitch == 4 && from->step == 4 && side >= 4)
        ig_isa_for_lanes(isa, side)->transpose(&(ig_tile){to->data, to->step, 4},
                                               &(ig_tile){from->data, 4, from->pitch},
                                               transposed_area);
    else if (area.lanes < 8 && area.lines > area.lanes)
        move_each(ig_tile_transposed(*to), ig_tile_transposed(*from), transposed_area, size);
    else
        move_each(*to, *from, area, size);
}

/* Narrow elements that lie apart, as a transpose reads them, are first gathered into lines. */
static void gather_and_widen(ig_map_fn widen, ig_tile to, ig_tile from, ig_area area,
                             ptrdiff_t size)
{
    enum { SIDE = 32 };
    uint32_t scratch[SIDE * SIDE];
    const ig_tile gathered = {(char *)scratch, SIDE * size, size};
    for (int64_t lane = 0; lane < area.lanes; lane += SIDE) {
        for (int64_t line = 0; line < area.lines; line += SIDE) {
            ig_area block = {ig_min(SIDE, area.lines - line), ig_min(SIDE, area.lanes - lane)};
            ig_tile target = ig_tile_at(to, line, lane);
            move_each(gathered, ig_tile_at(from, line, lane), block, size);
            widen(&target, &gathered, block);
        }
    }
}

static ig_map_fn find_conversion(const ig_isa *isa, ingot_type from, ingot_type to)
{
    if (from == INGOT_FLOAT32 && to == INGOT_FLOAT64)
        return isa->widen_float;
    if (from == INGOT_FLOAT64 && to == INGOT_FLOAT32)
        return isa->narrow_double;
    if (from == INGOT_INT32 && to == INGOT_INT64)
        return isa->widen_int;
    if (from == INGOT_INT64 && to == INGOT_INT32)
        return isa->narrow_long;
    if (ingot_type_size(to) == 4)
        return isa->widen[from];
    return ingot_type_size(from) == 4 ? isa->narrow[to] : NULL;
}

static void fill_bytes(ig_tile to, uint8_t byte, ig_area area)
{
    if (to.step != 1)
        move_each(to, (ig_tile){.data = (char *)&byte}, area, 1);
    for (int64_t line = 0; to.step == 1 && line < area.lines; line++)
        memset(ig_tile_at(to, line, 0).data, byte, (size_t)area.lanes);
}

void ig_tile_copy(const ig_isa *isa, const ig_tile *to, ingot_type to_type, const ig_tile *from,
                  ingot_type from_type, ig_area area)
{
    ig_tile row, given;
    if (area.lanes == 1 && area.lines > 1) { /* a column is better taken as a line */
        row = (ig_tile){.data = to->data, .step = to->pitch};
        given = (ig_tile){.data = from->data, .step = from->pitch};
        to = &row;
        from = &given;
        area.lanes = area.lines;
        area.lines = 1;
    }
    ptrdiff_t to_size = (ptrdiff_t)ingot_type_size(to_type);
    area = join_lines(to, from, 1, area);
    if (to_type == from_type) {
        move(isa, to, from, area, to_size);
        return;
    }
    ptrdiff_t from_size = (ptrdiff_t)ingot_type_size(from_type);
    if (ig_is_byte(to_type) && ig_type_is_integer(from_type) && !from->step && !from->pitch) {
        fill_bytes(*to, (uint8_t)ig_scalar_load(from_type, from->data, 0).integer, area);
        return;
    }
    ig_map_fn convert = find_conversion(isa, from_type, to_type);
    if (convert && to->step == to_size && from->step == from_size)
        convert(to, from, area);
    else if (from_type == INGOT_UINT8 && to_size == 4 && to->step == 4 && from->step >= 2 &&
             from->step <= 4 && area.lanes > 2 * isa->lanes && isa->widen_channel)
        isa->widen_channel(to, from, area);
    else if (convert && to->step == to_size && from_size < to_size)
        gather_and_widen(convert, *to, *from, area, from_size);
    else if (ig_is_byte(to_type) && ig_type_is_integer(from_type))
        move_each(*to, *from, area, 1); /* the low byte comes first */
    else
        ig_wide_copy(*to, to_type, *from, from_type, area);
}

/* ---- Operations ---- */

/* Defines a scalar routine of the lanes x and y, for indices and their bounds. */
#define DEFINE_INDEX_MAP(name, arity, from_type, to_type, formula)               \
    static void name(const ig_tile *out, const ig_tile *args, ig_area area)      \
    {                                                                            \
        const ig_tile to = *out, xs = args[0], ys = args[(arity)-1];             \
        for (int64_t line = 0; line < area.lines; line++) {                      \
            for (int64_t lane = 0; lane < area.lanes; lane++) {                  \
                from_type x, y;                                                  \
                memcpy(&x, ig_tile_at(xs, line, lane).data, sizeof x);           \
                memcpy(&y, ig_tile_at(ys, line, lane).data, sizeof y);           \
                to_type result = (to_type)(formula);                             \
                memcpy(ig_tile_at(to, line, lane).data, &result, sizeof result); \
            }                                                                    \
        }                                                                        \
    }

DEFINE_INDEX_MAP(keep_low_words, 1, int64_t, uint32_t, x)
DEFINE_INDEX_MAP(extend_words, 1, int32_t, int64_t, x)
DEFINE_INDEX_MAP(is_less, 2, int64_t, uint32_t, x < y)
DEFINE_INDEX_MAP(is_at_most, 2, int64_t, uint32_t, x <= y)

static ig_map_fn find_cast(const ig_isa *isa, ingot_type from, ingot_type to)
{
    if (from == INGOT_INT64 && (to == INGOT_INT32 || to == INGOT_UINT32))
        return keep_low_words;
    if (from == INGOT_INT32 && to == INGOT_INT64)
        return extend_words;
    if (from == INGOT_FLOAT32)
        return isa->float_casts[to];
    if (from == INGOT_UINT32 && to == INGOT_FLOAT32)
        return isa->unsigned_to_float;
    return ingot_type_size(ig_cell_type(from)) == 4 ? isa->integer_casts[to] : NULL;
}

static ig_map_fn find_routine(const ig_isa *isa, ig_op op, ingot_type type)
{
    bool minds_sign = op == IG_OP_MIN || op == IG_OP_MAX || op == IG_OP_LT || op == IG_OP_LE ||
                      op == IG_OP_DIV || op == IG_OP_REM;
    if (type == INGOT_FLOAT32)
        return isa->floats[op];
    if (type == INGOT_FLOAT64)
        return isa->doubles[op];
    if (type == INGOT_INT64 && (op == IG_OP_LT || op == IG_OP_LE))
        return op == IG_OP_LT ? is_less : is_at_most;
    if (type == INGOT_INT64 || type == INGOT_UINT64)
        return isa->longs[op];
    if (type == INGOT_UINT32 && op == IG_OP_SHR)
        return isa->unsigned_shift_right;
    return type == INGOT_UINT32 && minds_sign ? NULL : isa->integers[op];
}

ig_tile_op ig_tile_op_make(const ig_isa *isa, ig_op op, ingot_type type, ingot_type result)
{
    return (ig_tile_op){
        .op = op,
        .arity = ig_op_arity(op),
        .types = {op == IG_OP_WHERE ? INGOT_BOOL : type, type, type},
        .result = result,
        .result_bytes = (int)ingot_type_size(ig_cell_type(ig_compute_type(result))),
        .routine = op == IG_OP_CAST ? find_cast(isa, type, result) : find_routine(isa, op, type),
    };
}

/* Lines of one lane are better taken as one line, if their elements are adjacent. */
static bool column_as_line(const ig_tile_op *operation, const ig_tile *args,
                           ig_tile *transposed_args)
{
    int count = operation->arity + (operation->has_bounds ? 1 : 0);
    for (int i = 0; i < count; i++) {
        ptrdiff_t size = (ptrdiff_t)ingot_type_size(ig_cell_type(operation->types[ig_min(i, 2)]));
        if (args[i].pitch != 0 && args[i].pitch != size)
            return false;
        transposed_args[i] = ig_tile_transposed(args[i]);
    }
    return true;
}

void ig_tile_map(const ig_tile_op *operation, const ig_tile *out, const ig_tile *args, ig_area area)
{
    ig_tile row, rows[IG_MAX_MAP_ARGS];
    if (area.lanes == 1 && out->pitch == operation->result_bytes &&
        column_as_line(operation, args, rows)) {
        row = ig_tile_transposed(*out);
        out = &row;
        args = rows;
        area = (ig_area){1, area.lines};
    }
    area = join_lines(out, args, operation->arity, area);
    bool is_short = area.lanes < operation->short_lanes && area.lines > 1;
    if (operation->routine && (out->step == operation->result_bytes || area.lanes == 1))
        (is_short ? operation->short_routine : operation->routine)(out, args, area);
    else
        ig_wide_map(operation, *out, args, area);
}

/* Combines the two halves of each line, in `scratch`, for as long as they fill vectors. */
static ig_tile halve_lines(const ig_isa *isa, const ig_tile_op *operation, char *scratch,
                           ig_tile source, ig_area *area)
{
    ingot_type cell = ig_cell_type(operation->result);
    int64_t kept = area->lanes - area->lanes / 2;
    ig_tile halves = {scratch, kept * source.step, source.step};
    ig_tile_copy(isa, &halves, cell, &source, cell, (ig_area){area->lines, kept});
    for (; area->lanes >= MIN_HALVED_LANES; area->lanes = kept, source = halves) {
        kept = area->lanes - area->lanes / 2;
        const ig_tile args[3] = {halves, ig_tile_at(source, 0, kept)};
        ig_tile_map(operation, &halves, args, (ig_area){area->lines, area->lanes / 2});
    }
    return halves;
}

bool ig_has_own_fold(const ig_tile_op *operation)
{
    return operation->types[1] == INGOT_FLOAT32 &&
           (operation->op == IG_OP_ADD || operation->op == IG_OP_MAX || operation->op == IG_OP_MIN);
}

bool ig_folds_are_scalar(const ig_tile_op *operation, int64_t lanes)
{
    return !ig_has_own_fold(operation) && (!operation->routine || lanes < MIN_HALVED_LANES);
}

void ig_tile_fold(const ig_isa *isa, const ig_tile_op *operation, ig_tile out, ig_tile source,
                  ig_area area)
{
    ig_op op = operation->op;
    ingot_type type = operation->types[1];
    if (source.step != 0 && ig_has_own_fold(operation)) {
        (op == IG_OP_ADD   ? isa->fold_sum
         : op == IG_OP_MAX ? isa->fold_max
                           : isa->fold_min)(&out, &source, area);
        return;
    }
    if (source.step != 0 && !ig_folds_are_scalar(operation, area.lanes))
        source = halve_lines(isa, operation, out.data, source, &area);
    ig_wide_fold(op, type, out, source, area);
}
