#include "cpu/stencil.h"

#include "cpu/isa/byte_isa.h"
#include "cpu/patch.h"

enum {
    MAX_TAPS = 4096,
    MAX_TAPS_IN_PLACE = 128,
    FEW_TAPS = 9, /* with more, a patch costs less than the many cases at the edges */
    MAX_BOUNDS = 6,
    MIN_LANES = 4,
    MAX_LANE_STRIDE = 3,
    PADDING_LANES = 512,
    STRIDING_BYTES = 8 << 10 /* more than the longest line at every lane */
};

bool ig_is_padded_load(const ig_expr *exprs, const ig_expr *expr)
{
    if (expr->kind != IG_EXPR_MAP || expr->op != IG_OP_WHERE)
        return false;
    const ig_expr *inside = &exprs[expr->args[0]], *load = &exprs[expr->args[1]];
    if (inside->kind != IG_EXPR_INSIDE || load->kind != IG_EXPR_LOAD ||
        exprs[expr->args[2]].kind != IG_EXPR_LITERAL || inside->guard_count != load->guard_count)
        return false;
    for (int i = 0; i < load->guard_count; i++) {
        if (inside->guards[i].index != load->guards[i].index ||
            inside->guards[i].limit != load->guards[i].limit)
            return false;
    }
    return true;
}

/* ---- Matching ---- */

static const int64_t *tap_offsets(ig_arena *arena, const ig_stencil *w, const ig_linear *linear)
{
    return ig_space_offsets(arena, w->space, linear, IG_VAR_K, w->tap_count);
}

static bool match_operand(ig_arena *arena, const ig_stencil *w, const ig_expr *load,
                          ig_stencil_operand *operand)
{
    if (load->kind != IG_EXPR_LOAD || !ig_space_index(w->space, load->index, &operand->address))
        return false;
    operand->tensor = load->tensor;
    operand->offsets = tap_offsets(arena, w, &operand->address);
    return true;
}

static bool match_source(ig_arena *arena, ig_stencil *w, const ig_expr *load)
{
    if (!match_operand(arena, w, load, &w->source) || load->guard_count > MAX_BOUNDS)
        return false;
    for (int i = 1; i < w->space->count; i++) {
        const ig_space_axis *axis = &w->space->axes[i];
        if (axis->var != IG_VAR_K && w->source.address.scales[i] == 1 && axis->extent >= MIN_LANES)
            w->lane_axis = i;
    }
    ig_linear_bound *bounds = IG_NEW(arena, ig_linear_bound, load->guard_count);
    w->bounds = bounds;
    w->bound_count = load->guard_count;
    w->bound_offsets = IG_NEW(arena, const int64_t *, load->guard_count);
    for (int i = 0; i < load->guard_count; i++) {
        if (!ig_space_index(w->space, load->guards[i].index, &bounds[i].value) ||
            bounds[i].value.scales[w->lane_axis] != 0)
            return false;
        bounds[i].limit = load->guards[i].limit;
        w->bound_offsets[i] = tap_offsets(arena, w, &bounds[i].value);
    }
    return w->lane_axis != IG_UNIT_AXIS;
}

/* Weights vary with the tap and the lane alone. */
static bool match_weights(ig_arena *arena, ig_stencil *w, const ig_expr *load)
{
    if (!match_operand(arena, w, load, &w->weights) || load->guard_count > 0)
        return false;
    for (int i = 1; i < w->space->count; i++) {
        if (w->space->axes[i].var != IG_VAR_K &&
            w->weights.address.scales[i] != (i == w->lane_axis))
            return false;
    }
    return true;
}

/* Null if no routine takes these types, or they cannot hold the padding. */
static ig_stencil_fn find_routine(const ig_cpu_routine *routine, const ig_stencil *w,
                                  ig_stencil_kind kind, ig_scalar padding)
{
    ingot_type type = routine->group->tensors[w->source.tensor].type;
    ingot_type weights = routine->group->tensors[w->weights.tensor].type;
    if (type == INGOT_UINT8 && (!w->has_weights || weights == INGOT_INT16))
        return ig_byte_isa_beside(routine->isa)->maps->stencils[kind];
    if ((type != INGOT_FLOAT32 && type != INGOT_FLOAT16) || type != weights ||
        ig_scalar_cast(INGOT_FLOAT32, type, padding).real != padding.real)
        return NULL;
    const ig_isa *isa = ig_isa_for_lanes(routine->isa, w->space->axes[w->lane_axis].extent);
    return (type == INGOT_FLOAT32 ? isa->float_stencils : isa->half_stencils)[kind];
}

static ig_stencil *match_in_place(const ig_cpu_routine *routine, const ig_space *space,
                                  ig_stencil_kind kind, const ig_expr *source,
                                  const ig_expr *weights)
{
    const ig_group *group = routine->group;
    ig_scalar padding = {.real = 0};
    if (source->kind == IG_EXPR_MAP && source->op == IG_OP_CAST && source->target == INGOT_INT32 &&
        group->exprs[source->args[0]].type == INGOT_UINT32)
        source = &group->exprs[source->args[0]];
    if (ig_is_padded_load(group->exprs, source)) {
        padding = group->exprs[source->args[2]].literal;
        source = &group->exprs[source->args[1]];
    }
    ig_stencil w = {.space = space, .tap_count = (int)group->extents[IG_VAR_K]};
    if (w.tap_count > MAX_TAPS_IN_PLACE || !match_source(routine->arena, &w, source))
        return NULL;
    w.has_weights = weights != NULL;
    w.weights = w.source;
    if (weights && !match_weights(routine->arena, &w, weights))
        return NULL;

    ingot_type type = group->tensors[w.source.tensor].type;
    w.routine = find_routine(routine, &w, kind, padding);
    if (!w.routine)
        return NULL;
    w.weight_size = (ptrdiff_t)ingot_type_size(group->tensors[w.weights.tensor].type);
    w.element_size = (ptrdiff_t)ingot_type_size(type);
    w.takes_bias = kind == IG_STENCIL_WEIGHTED_SUM && type == INGOT_FLOAT32;
    char *line = ig_alloc(routine->arena, PADDING_LANES, (size_t)w.element_size);
    ig_scalar_store(type, line, 0, padding);
    ig_tile_copy(routine->isa, &(ig_tile){.data = line + w.element_size, .step = w.element_size},
                 type, &(ig_tile){.data = line}, type, (ig_area){1, PADDING_LANES - 1});
    w.padding = line;
    return IG_COPY(routine->arena, ig_stencil, &w, 1);
}

static ig_stencil *match_patch(const ig_cpu_routine *routine, const ig_space *space,
                               ig_stencil_kind kind, const ig_expr *source, const ig_expr *weights)
{
    const ig_group *group = routine->group;
    ig_stencil w = {.space = space,
                    .tap_count = (int)group->extents[IG_VAR_K],
                    .element_size = sizeof(float),
                    .weight_size = sizeof(float),
                    .has_weights = weights != NULL,
                    .patch = ig_patch_match(routine, space, (int)(source - group->exprs))};
    for (int i = 1; i < space->count; i++)
        w.lane_axis = space->axes[i].var != IG_VAR_K ? i : w.lane_axis;
    if (!w.patch)
        return NULL;
    ig_overlap inner = w.patch->overlaps[0];
    int64_t stride = inner.position_axis == w.lane_axis ? inner.stride : 1;
    if (stride > MAX_LANE_STRIDE)
        return NULL;
    if (weights) {
        if (!match_operand(routine->arena, &w, weights, &w.weights) || weights->guard_count > 0 ||
            group->tensors[weights->tensor].type != INGOT_FLOAT32)
            return NULL;
        int64_t per_lane = w.weights.address.scales[w.lane_axis];
        if (per_lane != 0 && (per_lane != 1 || stride != 1))
            return NULL;
        kind = per_lane == 0 ? IG_STENCIL_SCALED_SUM : kind;
    }
    int64_t lanes = space->axes[w.lane_axis].extent;
    w.joins_lanes = kind == IG_STENCIL_WEIGHTED_SUM && w.lane_axis > 1 &&
                    w.weights.address.scales[w.lane_axis - 1] == lanes;
    lanes *= w.joins_lanes ? space->axes[w.lane_axis - 1].extent : 1;
    if (lanes < MIN_LANES)
        return NULL;
    w.routine = ig_isa_for_lanes(routine->isa, lanes)->float_stencils[kind];
    w.takes_bias = kind == IG_STENCIL_WEIGHTED_SUM;
    return IG_COPY(routine->arena, ig_stencil, &w, 1);
}

/* `weights` may be null. */
static ig_stencil *match(const ig_cpu_routine *routine, const ig_space *space, ig_stencil_kind kind,
                         const ig_expr *source, const ig_expr *weights)
{
    ig_stencil *in_place = match_in_place(routine, space, kind, source, weights);
    if (in_place && in_place->tap_count <= FEW_TAPS)
        return in_place;
    ig_stencil *patched = match_patch(routine, space, kind, source, weights);
    return patched ? patched : in_place;
}

ig_stencil *ig_stencil_match(const ig_cpu_routine *routine, const ig_space *space,
                             const ig_expr *reduce)
{
    const ig_expr *exprs = routine->group->exprs, *term = &exprs[reduce->args[0]];
    if (routine->group->extents[IG_VAR_K] > MAX_TAPS)
        return NULL;
    if (reduce->op == IG_OP_MAX)
        return match(routine, space, IG_STENCIL_MAX, term, NULL);
    if (reduce->op != IG_OP_ADD)
        return NULL;
    if (term->kind != IG_EXPR_MAP || term->op != IG_OP_MUL)
        return match(routine, space, IG_STENCIL_SUM, term, NULL);
    const ig_expr *x = &exprs[term->args[0]], *y = &exprs[term->args[1]];
    ig_stencil *stencil = match(routine, space, IG_STENCIL_WEIGHTED_SUM, x, y);
    return stencil ? stencil : match(routine, space, IG_STENCIL_WEIGHTED_SUM, y, x);
}

void ig_stencil_reserve(ig_cpu_routine *routine, ig_stencil *w, const int64_t *sizes)
{
    w->taps = ig_reserve_local(routine, w->tap_count * (int64_t)sizeof(ig_tap));
    if (!w->patch)
        return;
    ig_patch_lay_out(w->patch, sizes, false);
    ig_patch_reserve(routine, w->patch, sizes);
    w->source.address = w->patch->local.address;
    w->source.offsets = tap_offsets(routine->arena, w, &w->source.address);
    if (w->source.address.scales[w->lane_axis] > 1)
        w->every_lane = ig_reserve_local(routine, 2 * (int64_t)STRIDING_BYTES);
    w->isa = routine->isa;
}

/* ---- Running ---- */

/* For each tap, the lines of the tile on which it is inside the bounds. */
static void find_inside(const ig_stencil *w, const int64_t *point, int line_axis, int64_t lines,
                        ig_range *inside)
{
    for (int tap = 0; tap < w->tap_count; tap++)
        inside[tap] = (ig_range){0, lines};
    for (int i = 0; i < w->bound_count; i++) {
        const ig_linear_bound *bound = &w->bounds[i];
        int64_t first = ig_linear_at(&bound->value, w->space, point);
        const int64_t per_line = bound->value.scales[line_axis],
                      last = first + (lines - 1) * per_line;
        for (int tap = 0; tap < w->tap_count; tap++) {
            const int64_t offset = w->bound_offsets[i][tap];
            if ((uint64_t)(first + offset) >= (uint64_t)bound->limit ||
                (uint64_t)(last + offset) >= (uint64_t)bound->limit)
                inside[tap] = ig_range_overlap(
                    inside[tap], ig_range_inside(first + offset, per_line, bound->limit, lines));
        }
    }
}

/* Takes the lines in runs over which no tap crosses a bound. */
static void run_lanes(const ig_stencil *w, const ig_frame *frame, const int64_t *point,
                      int line_axis, ig_window_job *job, int64_t first_lane)
{
    const int64_t lines = job->area.lines;
    ig_range inside[MAX_TAPS_IN_PLACE];
    ig_tap *taps = (ig_tap *)(frame->locals + w->taps);
    find_inside(w, point, line_axis, lines, inside);
    const ptrdiff_t size = w->element_size;
    const char *source = frame->tensors[w->source.tensor];
    const char *weights = frame->tensors[w->weights.tensor];
    int64_t first_source = ig_linear_at(&w->source.address, w->space, point) + first_lane;
    int64_t first_weight = ig_linear_at(&w->weights.address, w->space, point) + first_lane;
    int64_t per_line = w->source.address.scales[line_axis];
    for (int64_t line = 0, end; line < lines; line = end) {
        end = lines;
        for (int tap = 0; tap < w->tap_count; tap++) {
            int64_t enters = inside[tap].first, leaves = enters + inside[tap].count;
            taps[tap] = (ig_tap){.source = w->padding};
            if (w->has_weights)
                taps[tap].weights =
                    weights + (first_weight + w->weights.offsets[tap]) * w->weight_size;
            if (line < enters) {
                end = ig_min(end, enters);
            } else if (line < leaves) {
                end = ig_min(end, leaves);
                taps[tap].source =
                    source + (first_source + w->source.offsets[tap] + line * per_line) * size;
                taps[tap].pitch = per_line * size;
            }
        }
        job->area.lines = end - line;
        w->routine(job);
        job->out.data += (end - line) * job->out.pitch;
    }
}

/* The axis of taps that move as the lines do, or else the unit axis. */
static ig_space_axis find_rolling_taps(const ig_stencil *w, int line_axis)
{
    const int64_t *scales = w->source.address.scales;
    for (int i = 0; i < w->patch->overlap_count; i++) {
        const ig_overlap o = w->patch->overlaps[i];
        if (o.position_axis == line_axis && scales[o.tap_axis] == scales[line_axis])
            return w->space->axes[o.tap_axis];
    }
    return (ig_space_axis){.extent = 1, .place = 1};
}

/* Lists the taps in runs along that axis. */
static void list_taps(const ig_stencil *w, ig_space_axis rolling, ig_tap first, ig_tap *taps)
{
    for (int64_t outer = 0; outer < w->tap_count; outer += rolling.extent * rolling.place) {
        for (int64_t inner = 0; inner < rolling.place; inner++) {
            for (int64_t i = 0, tap = outer + inner; i < rolling.extent; i++, tap += rolling.place)
                *taps++ =
                    (ig_tap){first.source + 4 * w->source.offsets[tap],
                             first.weights ? first.weights + 4 * w->weights.offsets[tap] : NULL,
                             first.pitch};
        }
    }
}

/* A window that strides along the lanes is computed at every lane, and then thinned out. One
 * without weights first combines its lines, which leaves few taps across. */
static void run_strided(const ig_stencil *w, const ig_frame *frame, ig_tap first, ig_window_job job)
{
    ig_tap *taps = (ig_tap *)(frame->locals + w->taps);
    const ig_tile out = job.out;
    const ig_area area = job.area;
    const int64_t stride = w->source.address.scales[w->lane_axis];
    const ig_space_axis across = w->space->axes[w->patch->overlaps[0].tap_axis];
    const int64_t lanes = (area.lanes - 1) * stride + 1;
    const bool separates = !w->has_weights && across.place == 1 && across.extent < w->tap_count &&
                           across.extent <= FEW_TAPS;
    const int64_t span = separates ? lanes + across.extent - 1 : lanes;
    const ptrdiff_t pitch = ig_round_up(4 * span, IG_CACHE_LINE);
    const int64_t most = ig_even_block(area.lines, STRIDING_BYTES / pitch, 1);
    char *combined = frame->locals + w->every_lane, *results = combined + STRIDING_BYTES;
    for (int64_t line = 0; line < area.lines; line += most, first.source += most * first.pitch) {
        job.area = (ig_area){ig_min(most, area.lines - line), span};
        list_taps(w, (ig_space_axis){.extent = 1, .place = 1}, first, taps);
        if (separates) {
            job.tap_count = w->tap_count / (int)across.extent;
            for (int i = 1; i < job.tap_count; i++)
                taps[i] = taps[i * across.extent];
            job.out = (ig_tile){combined, pitch, 4};
            w->routine(&job);
            job.tap_count = (int)across.extent;
            for (ptrdiff_t i = 0; i < job.tap_count; i++)
                taps[i] = (ig_tap){combined + 4 * i, .pitch = pitch};
        }
        job.out = (ig_tile){results, pitch, 4};
        job.area.lanes = lanes;
        w->routine(&job);
        const ig_tile to = ig_tile_at(out, line, 0);
        ig_tile_copy(w->isa, &to, INGOT_FLOAT32, &(ig_tile){results, pitch, 4 * stride},
                     INGOT_FLOAT32, (ig_area){job.area.lines, area.lanes});
    }
}

static void run_patch(const ig_stencil *w, const ig_frame *frame, const char *source,
                      const char *weights, int line_axis, ig_window_job job)
{
    const ptrdiff_t weight_pitch = 4 * w->weights.address.scales[line_axis];
    const ig_space_axis rolling = find_rolling_taps(w, line_axis);
    const int64_t lines = job.area.lines;
    ig_tap first = {source, weights, 4 * w->source.address.scales[line_axis]};
    job.area.lines = weight_pitch ? 1 : lines;
    for (int64_t line = 0; line < lines; line += job.area.lines) {
        if (w->source.address.scales[w->lane_axis] > 1) {
            run_strided(w, frame, first, job);
        } else {
            job.run = (int)rolling.extent;
            list_taps(w, rolling, first, (ig_tap *)(frame->locals + w->taps));
            w->routine(&job);
        }
        first.source += first.pitch;
        first.weights = weights ? first.weights + weight_pitch : NULL;
        job.out.data += job.out.pitch;
    }
}

void ig_stencil_run(const ig_stencil *w, const ig_frame *frame, const int64_t *origin,
                    const int64_t *point, int line_axis, const ig_window_job *whole)
{
    for (int64_t i = 0; i * PADDING_LANES < whole->area.lanes; i++) {
        const ig_range lanes = ig_block_range(whole->area.lanes, PADDING_LANES, i);
        ig_window_job job = {.out = ig_tile_at(whole->out, 0, lanes.first),
                             .area = {whole->area.lines, lanes.count},
                             .taps = (ig_tap *)(frame->locals + w->taps),
                             .tap_count = w->tap_count,
                             .bias = whole->bias ? whole->bias + 4 * lanes.first : NULL,
                             .bounds = whole->bounds};
        if (!w->patch) {
            run_lanes(w, frame, point, line_axis, &job, lanes.first);
            continue;
        }
        const ig_linear *in_patch = &w->source.address, *in_weights = &w->weights.address;
        int64_t source = ig_linear_at(in_patch, w->space, point) -
                         ig_linear_at(in_patch, w->space, origin) +
                         lanes.first * in_patch->scales[w->lane_axis];
        int64_t weight = ig_linear_at(in_weights, w->space, point) +
                         lanes.first * in_weights->scales[w->lane_axis];
        run_patch(w, frame, frame->locals + w->patch->local.offset + 4 * source,
                  w->has_weights ? (char *)frame->tensors[w->weights.tensor] + 4 * weight : NULL,
                  line_axis, job);
    }
}
