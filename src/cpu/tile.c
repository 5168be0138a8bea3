#include "cpu/tile.h"

#include <string.h>

#include "base/checked.h"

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

typedef uint32_t quad __attribute__((vector_size(16)));

static quad load_quad(const char *from)
{
    quad x;
    memcpy(&x, from, sizeof x);
    return x;
}

static void store_quad(char *to, quad x)
{
    memcpy(to, &x, sizeof x);
}

static quad zip_low(quad a, quad b)
{
    return (quad){a[0], b[0], a[1], b[1]};
}

static quad zip_high(quad a, quad b)
{
    return (quad){a[2], b[2], a[3], b[3]};
}

/* Of 32-bit elements that are adjacent along the lanes of `to` and along the lines of `from`. */
static void transpose(ig_tile to, ig_tile from, ig_area area)
{
    ig_area whole = {area.lines & ~3, area.lanes & ~3};
    for (int64_t lane = 0; lane < whole.lanes; lane += 4) {
        for (int64_t line = 0; line < whole.lines; line += 4) {
            const char *source = ig_tile_at(from, line, lane).data;
            char *target = ig_tile_at(to, line, lane).data;
            quad a = load_quad(source), b = load_quad(source + from.step);
            quad c = load_quad(source + 2 * from.step), d = load_quad(source + 3 * from.step);
            store_quad(target, zip_low(zip_low(a, c), zip_low(b, d)));
            store_quad(target + to.pitch, zip_high(zip_low(a, c), zip_low(b, d)));
            store_quad(target + 2 * to.pitch, zip_low(zip_high(a, c), zip_high(b, d)));
            store_quad(target + 3 * to.pitch, zip_high(zip_high(a, c), zip_high(b, d)));
        }
    }
    if (whole.lanes < area.lanes)
        move_each(ig_tile_at(to, 0, whole.lanes), ig_tile_at(from, 0, whole.lanes),
                  (ig_area){whole.lines, area.lanes - whole.lanes}, 4);
    if (whole.lines < area.lines)
        move_each(ig_tile_at(to, whole.lines, 0), ig_tile_at(from, whole.lines, 0),
                  (ig_area){area.lines - whole.lines, area.lanes}, 4);
}

static ig_tile turned(ig_tile tile)
{
    return (ig_tile){tile.data, .pitch = tile.step, .step = tile.pitch};
}

static void move(const ig_isa *isa, const ig_tile *to, const ig_tile *from, ig_area area,
                 ptrdiff_t size)
{
    ig_area turned_area = {.lines = area.lanes, .lanes = area.lines};
    ptrdiff_t run = to->step == size && from->step == size ? area.lanes * size : 0;
    if (run >= 16 && run <= 32)
        move_short(*to, *from, area.lines, run, 16);
    else if (run >= 8 && run < 16)
        move_short(*to, *from, area.lines, run, 8);
    else if (size == 4 && to->step == 4 && (from->step == 4 || from->step == 0) && area.lanes >= 8)
        isa->copy(to, from, area);
    else if (size == 4 && to->step == 4 && from->pitch == 4 && area.lanes >= 4)
        transpose(*to, *from, area);
    else if (size == 4 && to->pitch == 4 && from->step == 4 && area.lanes >= 4)
        transpose(turned(*to), turned(*from), turned_area);
    else if (area.lanes < 8 && area.lines > area.lanes)
        move_each(turned(*to), turned(*from), turned_area, size);
    else
        move_each(*to, *from, area, size);
}

void ig_tile_copy(const ig_isa *isa, const ig_tile *to, ingot_type to_type, const ig_tile *from,
                  ingot_type from_type, ig_area area)
{
    ptrdiff_t to_size = (ptrdiff_t)ingot_type_size(to_type);
    area = join_lines(to, from, 1, area);
    if (to_type == from_type) {
        move(isa, to, from, area, to_size);
        return;
    }
    ptrdiff_t from_size = (ptrdiff_t)ingot_type_size(from_type);
    ig_map_fn convert = to_size == 4     ? isa->widen[from_type]
                        : from_size == 4 ? isa->narrow[to_type]
                                         : NULL;
    if (convert && to->step == to_size && from->step == from_size)
        convert(to, from, area);
    else
        ig_wide_copy(*to, to_type, *from, from_type, area);
}

/* ---- Operations ---- */

static ig_map_fn find_cast(const ig_isa *isa, ingot_type from, ingot_type to)
{
    if (to == INGOT_FLOAT32 && (from == INGOT_INT32 || from == INGOT_BOOL))
        return isa->int_to_float;
    return from == INGOT_FLOAT32 && to == INGOT_INT32 ? isa->float_to_int : NULL;
}

static ig_map_fn find_routine(const ig_isa *isa, ig_op op, ingot_type type)
{
    bool orders = op == IG_OP_MIN || op == IG_OP_MAX || op == IG_OP_LT || op == IG_OP_LE;
    if (type == INGOT_FLOAT32)
        return isa->floats[op];
    if (type == INGOT_INT32 || type == INGOT_BOOL || (type == INGOT_UINT32 && !orders))
        return isa->integers[op];
    return NULL;
}

ig_operation ig_operation_make(const ig_isa *isa, ig_op op, ingot_type type, ingot_type result)
{
    return (ig_operation){
        .op = op,
        .arity = ig_op_arity(op),
        .types = {op == IG_OP_WHERE ? INGOT_BOOL : type, type, type},
        .result = result,
        .result_bytes = (int)ingot_type_size(ig_cell_type(ig_compute_type(result))),
        .routine = op == IG_OP_CAST ? find_cast(isa, type, result) : find_routine(isa, op, type),
    };
}

void ig_tile_map(const ig_operation *operation, const ig_tile *out, const ig_tile *args,
                 ig_area area)
{
    area = join_lines(out, args, operation->arity, area);
    if (operation->routine && (out->step == operation->result_bytes || area.lanes == 1))
        operation->routine(out, args, area);
    else
        ig_wide_map(operation, *out, args, area);
}

void ig_tile_fold(const ig_isa *isa, ig_op op, ingot_type type, ig_tile out, ig_tile source,
                  ig_area area)
{
    if (type == INGOT_FLOAT32 && source.step != 0 && (op == IG_OP_ADD || op == IG_OP_MAX))
        (op == IG_OP_ADD ? isa->fold_sum : isa->fold_max)(&out, &source, area);
    else
        ig_wide_fold(op, type, out, source, area);
}
