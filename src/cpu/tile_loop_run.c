/* Executes a tile loop. A value is a tile that is as small as it can be: one that is the same along
 * the lanes or the lines is computed once and repeated, and a load that needs no conversion is
 * just a pointer into its tensor. */
#if defined(__x86_64__) && !defined(__clang__)
/* GCC copies a tile in a vector register just after it has written the fields. The processor
 * cannot forward those stores, and the waits took half of the interpreter's time. */
#pragma GCC target("general-regs-only")
#endif

#include <stdlib.h>
#include <string.h>

#include "cpu/tile_loop_code.h"

/* What the current tile needs of an instruction. The two in the middle are numbers of arguments. */
enum { NOTHING, FIRST_VALUE, SECOND_VALUE, EVERYTHING };

typedef struct interpreter {
    const ig_tile_loop *tile_loop;
    ig_frame *frame;
    const int64_t *origin; /* where locals start */
    ig_tile *values;
    uint8_t *needs;               /* of each instruction, if there are choices */
    int64_t point[IG_SPACE_AXES]; /* the first of the current tile */
    ig_area area;
} interpreter;

/* Where a result goes, and how much of it there is to compute. */
typedef struct target {
    ig_tile tile;
    ingot_type type;
    ig_area area;
} target;

/* A linear value over the current tile. */
typedef struct plane {
    int64_t first, per_line, per_lane;
} plane;

static plane plane_of(const interpreter *m, const ig_linear *linear)
{
    const ig_tile_loop *tile_loop = m->tile_loop;
    return (plane){ig_linear_at(linear, tile_loop->space, m->point),
                   linear->scales[tile_loop->line_axis], linear->scales[tile_loop->lane_axis]};
}

/* The memory from a line and lane of the current tile on, `further` elements ahead. */
static inline ig_tile locate(const interpreter *m, const ig_tile_loop_access *access, int64_t line,
                             int64_t lane, int64_t further)
{
    plane p = plane_of(m, &access->address);
    int64_t element = p.first + line * p.per_line + lane * p.per_lane + further;
    char *base;
    if (access->tensor == IG_NONE) {
        base = m->frame->locals + access->local;
        element -= ig_linear_at(&access->address, m->tile_loop->space, m->origin);
    } else {
        base = m->frame->tensors[access->tensor];
    }
    return (ig_tile){base + element * access->size, p.per_line * access->size,
                     p.per_lane * access->size};
}

static ig_tile repeated(const void *cell)
{
    return (ig_tile){.data = (char *)cell};
}

static target in_slot(const interpreter *m, const ig_instruction *in, bool has_lines,
                      bool has_lanes)
{
    ig_area area = {has_lines ? m->area.lines : 1, has_lanes ? m->area.lanes : 1};
    ig_tile tile = {m->frame->workspace + (ptrdiff_t)in->slot * IG_SLOT_BYTES,
                    area.lines > 1 ? area.lanes * in->size : 0, area.lanes > 1 ? in->size : 0};
    return (target){tile, ig_cell_type(in->type), area};
}

/* For a value that is the same on each line or lane if `like` is. */
static target target_like(const interpreter *m, const ig_instruction *in, ig_tile like)
{
    if (in->destination)
        return (target){locate(m, in->destination, 0, 0, 0), in->destination->type, m->area};
    return in_slot(m, in, like.pitch && in->axes >> m->tile_loop->line_axis & 1,
                   like.step && in->axes >> m->tile_loop->lane_axis & 1);
}

static inline target target_of(const interpreter *m, const ig_instruction *in)
{
    return target_like(m, in, (ig_tile){.pitch = 1, .step = 1});
}

static inline void copy_to(const interpreter *m, const target *to, ig_range lines, ig_range lanes,
                           ig_tile from, ingot_type type)
{
    ig_tile part = ig_tile_at(to->tile, lines.first, lanes.first);
    ig_tile_copy(m->tile_loop->isa, &part, to->type, &from, type,
                 (ig_area){lines.count, lanes.count});
}

static void copy_all(const interpreter *m, const target *to, const ig_instruction *in)
{
    ig_tile_copy(m->tile_loop->isa, &to->tile, to->type, &m->values[in->args[0]],
                 ig_cell_type(in->type), to->area);
}

/* ---- Loads ---- */

static ig_range shifted(ig_range range, int64_t distance)
{
    return (ig_range){range.first + distance, range.count};
}

/* Narrows the ranges to where the bounds hold. Fails if a bound cuts the tile diagonally. `lines`
 * then has the lines on which it holds throughout: usually all but a few. */
static bool find_inside(const interpreter *m, const ig_instruction *in, ig_range *lines,
                        ig_range *lanes)
{
    for (int i = 0; i < in->bound_count && lines->count > 0 && lanes->count > 0; i++) {
        plane p = plane_of(m, &in->bounds[i].value);
        int64_t limit = in->bounds[i].limit, count = lines->count;
        int64_t first = p.first + lines->first * p.per_line + lanes->first * p.per_lane;
        if (count == 1 || p.per_line == 0) {
            *lanes = shifted(ig_range_inside(first, p.per_lane, limit, lanes->count), lanes->first);
            continue;
        }
        int64_t across = (lanes->count - 1) * p.per_lane, spread = llabs(across);
        int64_t least = first + ig_min(across, 0);
        ig_range whole = spread < limit ? ig_range_inside(least, p.per_line, limit - spread, count)
                                        : (ig_range){0, 0};
        *lines = shifted(whole, lines->first);
        if (spread > 0 &&
            ig_range_inside(least + spread, p.per_line, limit + spread, count).count > whole.count)
            return false;
    }
    return true;
}

static ig_tile source_of(const interpreter *m, const ig_instruction *in, int64_t line, int64_t lane)
{
    static const uint32_t truth = 1;
    return in->access ? locate(m, in->access, line, lane, 0) : repeated(&truth);
}

static ingot_type source_type(const ig_instruction *in)
{
    return in->access ? in->access->type : INGOT_UINT32;
}

static inline void fill(const interpreter *m, const ig_instruction *in, const target *to,
                        ig_range lines, ig_range lanes)
{
    if (lines.count > 0 && lanes.count > 0)
        copy_to(m, to, lines, lanes, repeated(in->literal), ig_cell_type(in->type));
}

static ig_range before(ig_range whole, ig_range part)
{
    return (ig_range){whole.first, part.first - whole.first};
}

static ig_range after(ig_range whole, ig_range part)
{
    int64_t first = part.first + part.count;
    return (ig_range){first, whole.first + whole.count - first};
}

/* Splits the lines until the part inside the bounds is a rectangle, as it always is for a single
 * line. */
static void load_lines(const interpreter *m, const ig_instruction *in, const target *to,
                       ig_range all_lines)
{
    ig_range all_lanes = {0, to->area.lanes}, lines = all_lines, lanes = all_lanes;
    if (all_lines.count == 0)
        return;
    if (!find_inside(m, in, &lines, &lanes)) {
        if (lines.count == 0)
            lines = (ig_range){all_lines.first, all_lines.count / 2};
        load_lines(m, in, to, before(all_lines, lines));
        load_lines(m, in, to, lines);
        load_lines(m, in, to, after(all_lines, lines));
        return;
    }
    if (lines.count == 0 || lanes.count == 0) {
        fill(m, in, to, all_lines, all_lanes);
        return;
    }
    fill(m, in, to, before(all_lines, lines), all_lanes);
    fill(m, in, to, lines, before(all_lanes, lanes));
    copy_to(m, to, lines, lanes, source_of(m, in, lines.first, lanes.first), source_type(in));
    fill(m, in, to, lines, after(all_lanes, lanes));
    fill(m, in, to, after(all_lines, lines), all_lanes);
}

static ig_tile load(const interpreter *m, const ig_instruction *in)
{
    ig_range lines = {0, m->area.lines}, lanes = {0, m->area.lanes};
    if (!in->destination && find_inside(m, in, &lines, &lanes)) {
        if (lines.count == 0 || lanes.count == 0)
            return repeated(in->literal);
        if (lines.count == m->area.lines && lanes.count == m->area.lanes &&
            source_type(in) == ig_cell_type(in->type)) {
            ig_tile source = source_of(m, in, 0, 0);
            if (source.step == 0 || source.step == in->size)
                return source;
        }
    }
    target to = target_of(m, in);
    load_lines(m, in, &to, (ig_range){0, to.area.lines});
    return to.tile;
}

/* ---- Computed addresses ---- */

static ig_tile gather(const interpreter *m, const ig_instruction *in)
{
    plane p = plane_of(m, &in->access->address);
    target to = target_of(m, in);
    ig_gather g = {.tensor = m->frame->tensors[in->access->tensor],
                   .type = in->access->type,
                   .first = p.first,
                   .per_line = p.per_line,
                   .per_lane = p.per_lane,
                   .offsets = {m->values[in->args[0]], m->values[in->args[2]]},
                   .holds = m->values[in->args[1]]};
    ig_tile_gather(m->tile_loop->isa, g, to.tile, to.type, to.area);
    return to.tile;
}

static void scatter(const interpreter *m, const ig_instruction *in)
{
    const ig_tile_loop_access *access = in->access;
    ig_tile offsets = m->values[in->args[1]];
    target converted = in_slot(m, in, true, true);
    converted.type = access->type;
    copy_all(m, &converted, in);
    char *tensor = m->frame->tensors[access->tensor];
    plane p = plane_of(m, &access->address);
    for (int64_t line = 0; line < m->area.lines; line++) {
        for (int64_t lane = 0; lane < m->area.lanes; lane++) {
            int64_t at =
                p.first + line * p.per_line + lane * p.per_lane + ig_int64_at(offsets, line, lane);
            ig_move_element(tensor + at * access->size, ig_tile_at(converted.tile, line, lane).data,
                            access->size);
        }
    }
}

static ig_tile count_along(const interpreter *m, const ig_instruction *in)
{
    plane p = plane_of(m, &in->access->address);
    target to = target_of(m, in);
    for (int64_t line = 0; line < to.area.lines; line++) {
        void *cells = ig_tile_at(to.tile, line, 0).data;
        int64_t x = p.first + line * p.per_line;
        if (in->type == INGOT_INT32)
            m->tile_loop->isa->count_lanes(cells, (int32_t)x, (int32_t)p.per_lane, to.area.lanes);
        for (int64_t lane = 0; in->type == INGOT_INT64 && lane < to.area.lanes; lane++)
            ((int64_t *)cells)[lane] = x + lane * p.per_lane;
    }
    return to.tile;
}

static ig_tile check(const interpreter *m, const ig_instruction *in)
{
    const ig_isa *isa = m->tile_loop->isa;
    const ig_expr *rule = in->check;
    const int64_t extent = in->extent ? ig_frame_size(m->frame, in->extent) : rule->extent;
    const target to = target_of(m, in);
    ig_tile_copy(isa, &to.tile, INGOT_INT64, &m->values[in->args[0]],
                 m->tile_loop->code[in->args[0]].type, to.area);
    int64_t *cells = (int64_t *)to.tile.data;
    if (isa->are_below(cells, to.area.lines * to.area.lanes, extent))
        return to.tile;
    for (int64_t line = 0; line < to.area.lines; line++) {
        for (int64_t lane = 0; lane < to.area.lanes; lane++, cells++) {
            const int64_t given = *cells;
            if ((uint64_t)given < (uint64_t)extent)
                continue;
            bool wraps = rule->wraps && given < 0 && given >= -extent;
            if (!wraps && !rule->is_trusted && ig_bool_at(m->values[in->args[1]], line, lane))
                ig_frame_report_index(m->frame, rule, given, extent);
            *cells = wraps ? given + extent : 0;
        }
    }
    return to.tile;
}

/* ---- Arithmetic ---- */

static bool is_in_slot(const interpreter *m, ig_tile tile)
{
    return (uintptr_t)tile.data - (uintptr_t)m->frame->workspace <
           (uintptr_t)m->tile_loop->slot_count * IG_SLOT_BYTES;
}

/* A slot cannot usually be passed on, since it is reused as soon as its own value is dead. */
static ig_tile pass_on(const interpreter *m, const ig_instruction *in, ig_tile value)
{
    if (!in->destination && (in->keeps_slots || !is_in_slot(m, value)))
        return value;
    target to = target_like(m, in, value);
    ig_tile_copy(m->tile_loop->isa, &to.tile, to.type, &value, to.type, to.area);
    return to.tile;
}

static ig_tile map(const interpreter *m, const ig_instruction *in)
{
    ig_tile args[IG_MAX_MAP_ARGS + 1];
    args[in->arg_count] = repeated(in->literal); /* the bounds of a clamp */
    ig_tile any = {0};
    for (int i = 0; i < in->arg_count; i++) {
        args[i] = m->values[in->args[i]];
        any.pitch |= args[i].pitch;
        any.step |= args[i].step;
    }
    if (in->operation.op == IG_OP_WHERE && !args[0].pitch && !args[0].step)
        return pass_on(m, in, args[ig_bool_at(args[0], 0, 0) ? 1 : 2]);
    target to = target_like(m, in, any);
    ig_tile_map(&in->operation, &to.tile, args, to.area);
    return to.tile;
}

/* Bytes that do not go straight to adjacent places in a tensor take a second pass. */
static ig_tile quantize(const interpreter *m, const ig_instruction *in)
{
    const ig_tile x = m->values[in->args[0]];
    const ig_tile args[] = {x, m->values[in->args[1]], m->values[in->args[2]], x};
    target to = target_of(m, in);
    char scratch[IG_SLOT_BYTES / sizeof(uint32_t)];
    const ig_tile bytes =
        in->destination && to.tile.step == 1 ? to.tile : (ig_tile){scratch, to.area.lanes, 1};
    ig_quantize_tile(in->byte_maps, in->quantizer, &bytes, args, to.area);
    ingot_type type = in->destination           ? to.type
                      : in->type == INGOT_INT32 ? INGOT_INT8
                                                : INGOT_UINT8;
    if (bytes.data == scratch)
        ig_tile_copy(m->tile_loop->isa, &to.tile, to.type, &bytes, type, to.area);
    return to.tile;
}

static ig_tile slide_stencil(const interpreter *m, const ig_instruction *in)
{
    target to = target_of(m, in);
    ig_window_job job = {.out = to.tile, .area = to.area};
    if (in->arg_count > 0) {
        job.bias = m->values[in->args[0]].data;
        job.bounds = in->literal;
    }
    ig_stencil_run(in->stencil, m->frame, m->origin, m->point, m->tile_loop->line_axis, &job);
    return to.tile;
}

static void reduce(const interpreter *m, const ig_instruction *in)
{
    ig_tile args[3] = {locate(m, in->access, 0, 0, 0), m->values[in->args[0]]};
    ig_area area = m->area;
    if (in->fold || (args[0].step == 0 && area.lanes > 1)) {
        static const float zero = 0, one = 1;
        target folded = in_slot(m, in, true, false);
        const ig_tile operands[] = {
            args[1], in->arg_count > 1 ? m->values[in->args[1]] : repeated(&zero),
            in->terms ? locate(m, in->terms, 0, 0, 0) : repeated(NULL), repeated(&one)};
        if (in->fold)
            in->fold(&folded.tile, operands, area);
        else
            ig_tile_fold(m->tile_loop->isa, &in->operation, folded.tile, args[1], area);
        args[1] = folded.tile;
        area = folded.area;
    }
    ig_tile_map(&in->operation, &args[0], args, area);
}

/* ---- Loops ---- */

static uint8_t need_of_choice(const interpreter *m, const ig_instruction *condition)
{
    ig_range lines = {0, m->area.lines}, lanes = {0, m->area.lanes};
    if (!find_inside(m, condition, &lines, &lanes))
        return EVERYTHING;
    if (lines.count == 0 || lanes.count == 0)
        return SECOND_VALUE;
    return lines.count == m->area.lines && lanes.count == m->area.lanes ? FIRST_VALUE : EVERYTHING;
}

/* Most tiles of a concatenation lie in one part, and need not compute the others. A bad index is
 * reported wherever it is. */
static void find_needs(interpreter *m)
{
    const ig_tile_loop *tile_loop = m->tile_loop;
    memset(m->needs, NOTHING, (size_t)tile_loop->count);
    for (int i = tile_loop->count - 1; i >= 0; i--) {
        const ig_instruction *in = &tile_loop->code[i];
        if (!m->needs[i] && !ig_has_effect(in) && !(in->check && !in->check->is_trusted))
            continue;
        uint8_t need = m->needs[i] = ig_is_choice(tile_loop, in)
                                         ? need_of_choice(m, &tile_loop->code[in->args[0]])
                                         : EVERYTHING;
        for (int k = 0; k < in->arg_count; k++)
            m->needs[in->args[k]] |= need == EVERYTHING || need == k;
    }
}

static void run_tile(interpreter *m)
{
    if (m->tile_loop->has_choices)
        find_needs(m);
    for (int i = 0; i < m->tile_loop->count; i++) {
        const ig_instruction *in = &m->tile_loop->code[i];
        if (m->tile_loop->has_choices && m->needs[i] != EVERYTHING) {
            if (m->needs[i] != NOTHING)
                m->values[i] = pass_on(m, in, m->values[in->args[m->needs[i]]]);
            continue;
        }
        switch (in->code) {
        case IG_CODE_LITERAL:
            m->values[i] = repeated(in->literal);
            break;
        case IG_CODE_LINEAR:
            m->values[i] = count_along(m, in);
            break;
        case IG_CODE_LOAD:
            m->values[i] = load(m, in);
            break;
        case IG_CODE_GATHER:
            m->values[i] = gather(m, in);
            break;
        case IG_CODE_STENCIL:
            m->values[i] = slide_stencil(m, in);
            break;
        case IG_CODE_MAP:
            m->values[i] = map(m, in);
            break;
        case IG_CODE_QUANTIZE:
            m->values[i] = quantize(m, in);
            break;
        case IG_CODE_CHECK:
            m->values[i] = check(m, in);
            break;
        case IG_CODE_STORE:
            copy_all(m, &(target){locate(m, in->access, 0, 0, 0), in->access->type, m->area}, in);
            break;
        case IG_CODE_SCATTER:
            scatter(m, in);
            break;
        case IG_CODE_REDUCE:
            reduce(m, in);
            break;
        case IG_CODE_OVERFLOW:
            if (m->tile_loop->isa->overflows_half(&m->values[in->args[0]], m->area))
                ig_frame_report(m->frame, in->fault);
            break;
        }
    }
}

/* The size of the current tile along one of its two axes. */
static int64_t tile_size(const interpreter *m, const ig_box *box, int axis, int64_t most)
{
    const ig_tile_loop *tile_loop = m->tile_loop;
    int64_t size = ig_min(most, box->first[axis] + box->size[axis] - m->point[axis]);
    for (size_t i = 0; i < tile_loop->cuts.count; i++) {
        const ig_linear_bound *cut = tile_loop->cuts.items[i];
        if (cut->value.scales[axis] == 0)
            continue;
        ig_range inside = ig_range_inside(ig_linear_at(&cut->value, tile_loop->space, m->point),
                                          cut->value.scales[axis], cut->limit, size);
        size = inside.count == 0 ? size : inside.first > 0 ? inside.first : inside.count;
    }
    return size;
}

static void run_box(const ig_tile_loop *tile_loop, ig_frame *frame, const ig_box *box,
                    const int64_t *origin)
{
    for (int side = 0; tile_loop->sides && side < 2; side++) {
        ig_box part = ig_side_of_split(tile_loop, box, side);
        if (part.size[tile_loop->split_axis] > 0)
            run_box(&tile_loop->sides[side], frame, &part, origin);
    }
    if (tile_loop->sides)
        return;
    ig_box joined;
    if (tile_loop->joins.count > 0) {
        joined = *box;
        for (size_t i = 0; i < tile_loop->joins.count; i++)
            ig_join_axes(tile_loop->joins.items[i], joined.size);
        box = &joined;
    }
    char *past_slots = frame->workspace + (ptrdiff_t)tile_loop->slot_count * IG_SLOT_BYTES;
    interpreter m = {
        .tile_loop = tile_loop, .frame = frame, .origin = origin, .values = (ig_tile *)past_slots};
    m.needs = (uint8_t *)(m.values + tile_loop->count);
    memcpy(m.point, box->first, sizeof m.point);
    for (int i = tile_loop->space->first_size; i < IG_SPACE_AXES; i++)
        m.point[i] = ig_frame_size(frame, tile_loop->space->size_loads[i]);
    const int lines = tile_loop->line_axis, lanes = tile_loop->lane_axis;
    int axis;
    do {
        m.area.lines = tile_size(&m, box, lines, tile_loop->tile.lines);
        m.area.lanes = tile_size(&m, box, lanes, tile_loop->tile.lanes);
        run_tile(&m);
        for (axis = tile_loop->space->count - 1; axis > 0; axis--) {
            m.point[axis] += axis == lanes ? m.area.lanes : axis == lines ? m.area.lines : 1;
            if (m.point[axis] < box->first[axis] + box->size[axis])
                break;
            m.point[axis] = box->first[axis];
        }
    } while (axis > 0);
}

void ig_tile_loop_run(const ig_tile_loop *tile_loop, ig_frame *frame, const ig_box *box)
{
    run_box(tile_loop, frame, box, box->first);
}

/* Covers the ranges of the variables from `var` on with boxes. */
static void run_boxes(const ig_tile_loop *tile_loop, ig_frame *frame, const ig_range *ranges,
                      int var, ig_box *box, const int64_t *origin)
{
    if (var == IG_VAR_GATHERED) {
        run_box(tile_loop, frame, box, origin);
        return;
    }
    for (ig_range rest = ranges[var]; rest.count > 0;) {
        int64_t length = ig_space_cover(tile_loop->space, var, rest, box);
        run_boxes(tile_loop, frame, ranges, var + 1, box, origin);
        rest = (ig_range){rest.first + length, rest.count - length};
    }
}

void ig_tile_loop_run_ranges(const ig_tile_loop *tile_loop, ig_frame *frame,
                             const ig_range ranges[IG_VAR_GATHERED])
{
    ig_box box = {.size[IG_UNIT_AXIS] = 1};
    int64_t origin[IG_SPACE_AXES] = {0};
    for (int i = 1; i < tile_loop->space->count; i++) {
        const ig_space_axis *axis = &tile_loop->space->axes[i];
        origin[i] = ranges[axis->var].first / axis->place % axis->extent;
    }
    run_boxes(tile_loop, frame, ranges, 0, &box, origin);
}
