/* A tile is 4x4 results, from 6x6 inputs. Once inputs and weights are transformed, each of a tile's
 * 36 points has a matmul of its own, over the channels. */
#include "cpu/winograd.h"

#include <math.h>

#include "cpu/matmul.h"
#include "cpu/padding.h"

enum {
    TAPS = 3,
    SIDE = 4,
    SPAN = SIDE + TAPS - 1,
    POINTS = SPAN * SPAN,
    MIN_CHANNELS = 16,
    /* With these, the transformed operands of a panel stay in the second-level cache. */
    CHANNEL_BLOCK = 32,
    MAX_TILES = 64,
    MAX_RESULTS = 128 << 10
};

/* Costs, in multiply-adds. The first three are for each float of a tile or of a filter. */
#define INPUT_COST 260.0
#define FILTER_COST 160.0
#define OUTPUT_COST 180.0
#define TASK_COST 100000.0

struct ig_winograd {
    const ig_isa *isa;
    const ig_patch *patch;
    const ig_block_matmul *direct;
    ig_matrix_tile_loop epilogue;
    int image_axis, y_axis, x_axis;
    int64_t channels, channel_block, most_tiles;
    ptrdiff_t filter_down, filter_across, filter_pitch; /* in a panel of the weights */
    size_t inputs, filters, products;
};

/* ---- Planning ---- */

static int64_t tiles_along(int64_t size)
{
    return ig_ceil_div(size, SIDE);
}

static bool is_plain_window(const ig_space *space, ig_overlap o, int axis)
{
    return o.position_axis == axis && o.stride == 1 && o.dilation == 1 &&
           space->axes[o.tap_axis].extent == TAPS;
}

/* An epilogue that makes integers needs sums of whole numbers to be exact. */
static bool makes_integers(const ig_group *group)
{
    bool found = false;
    for (int i = 0; i < group->expr_count; i++) {
        const ig_expr *x = &group->exprs[i];
        found |= x->kind == IG_EXPR_MAP && x->op == IG_OP_CAST && !ig_type_is_float(x->type) &&
                 x->vars & IG_BIT(IG_VAR_M) && x->vars & IG_BIT(IG_VAR_N);
    }
    return found;
}

static bool match_form(const ig_cpu_routine *routine, const ig_patch *patch, ig_winograd *w)
{
    const ig_group *group = routine->group;
    const ig_space *space = patch->space;
    const ig_overlap across = patch->overlaps[0], down = patch->overlaps[1];
    const ptrdiff_t line = 4 * (ptrdiff_t)routine->isa->panel_n;
    w->x_axis = across.position_axis;
    w->y_axis = w->x_axis - 1;
    w->channels = group->extents[IG_VAR_K] / TAPS / TAPS;
    if (patch->overlap_count != 2 || space->axes[w->x_axis].place != 1 ||
        !is_plain_window(space, across, w->x_axis) || !is_plain_window(space, down, w->y_axis) ||
        ig_min(w->channels, group->extents[IG_VAR_N]) < MIN_CHANNELS ||
        group->has_unlisted_padding || !group->b_is_packed ||
        group->exprs[group->b].vars >> IG_VAR_GATHERED ||
        group->tensors[group->exprs[group->b].tensor].type != INGOT_FLOAT32 ||
        makes_integers(group))
        return false;
    w->image_axis = space->axes[w->y_axis - 1].var == IG_VAR_M ? w->y_axis - 1 : IG_UNIT_AXIS;
    w->filter_across = space->axes[across.tap_axis].place * line;
    w->filter_down = space->axes[down.tap_axis].place * line;
    /* The channels are either outside the taps, or inside them. */
    w->filter_pitch = w->filter_across == line ? line * TAPS * TAPS : line;
    return w->filter_down == TAPS * w->filter_across &&
           (w->filter_across == line || w->filter_across == w->channels * line);
}

/* For tasks of so many images, lines of each, and columns. */
static double estimate_time(const ig_cpu_routine *routine, const ig_winograd *w,
                            const ig_space *space, int64_t images, int64_t lines, int64_t columns)
{
    const int64_t *extents = routine->group->extents;
    const int64_t height = space->axes[w->y_axis].extent, width = space->axes[w->x_axis].extent;
    const int64_t tiles = images * tiles_along(lines) * tiles_along(width);
    if (images * lines * width * columns > MAX_RESULTS &&
        columns > 2 * (int64_t)routine->isa->panel_n)
        return INFINITY;
    const double c = (double)w->channels, n = (double)columns;
    double task = TASK_COST + (double)ig_ceil_div(tiles, MAX_TILES) * c * n * FILTER_COST +
                  (double)tiles * (c * INPUT_COST + c * n * POINTS + n * OUTPUT_COST);
    int64_t tasks = extents[IG_VAR_BATCH] *
                    ig_ceil_div(extents[IG_VAR_M] / height / width, images) *
                    ig_ceil_div(height, lines) * ig_ceil_div(extents[IG_VAR_N], columns);
    return task * ig_rounds_of_tasks(routine, tasks);
}

ig_winograd *ig_winograd_match(const ig_cpu_routine *routine, const ig_patch *patch,
                               int64_t sizes[IG_SPACE_AXES], int64_t *columns)
{
    const ig_space *space = patch->space;
    const int64_t *extents = routine->group->extents, panel = routine->isa->panel_n;
    ig_winograd w = {.isa = routine->isa, .patch = patch};
    if (!match_form(routine, patch, &w))
        return NULL;
    const int64_t height = space->axes[w.y_axis].extent, width = space->axes[w.x_axis].extent;
    double least = (double)(extents[IG_VAR_BATCH] * extents[IG_VAR_M]) *
                   (double)(extents[IG_VAR_N] * extents[IG_VAR_K]) / (double)routine->threads;
    for (int64_t strips = 1; strips == 1 || strips * tiles_along(width) <= MAX_TILES; strips++) {
        int64_t lines = ig_even_block(height, strips * SIDE, SIDE);
        int64_t images =
            ig_clamp(strips / tiles_along(height), 1, space->axes[w.image_axis].extent);
        for (int64_t most = panel; most < 2 * ig_round_up(extents[IG_VAR_N], panel); most *= 2) {
            int64_t n = ig_even_block(extents[IG_VAR_N], most, panel);
            double time = estimate_time(routine, &w, space, images, lines, n);
            if (time >= least)
                continue;
            least = time;
            for (int axis = 1; axis < w.y_axis; axis++)
                sizes[axis] = axis == w.image_axis ? images : 1;
            sizes[w.y_axis] = lines;
            sizes[w.x_axis] = width;
            *columns = n;
            w.most_tiles =
                ig_even_block(images * tiles_along(lines) * tiles_along(width), MAX_TILES, 1);
        }
    }
    return w.most_tiles > 0 ? IG_COPY(routine->arena, ig_winograd, &w, 1) : NULL;
}

/* The bytes from one point's matrix to the next. An odd number of cache lines keeps a tile's points
 * in different sets of the cache. */
static ptrdiff_t point_stride(int64_t rows, int64_t columns)
{
    return (ig_ceil_div(4 * rows * columns, IG_CACHE_LINE) | 1) * IG_CACHE_LINE;
}

void ig_winograd_reserve(ig_cpu_routine *routine, ig_winograd *w, ig_patch *patch,
                         const int64_t sizes[IG_SPACE_AXES], const ig_block_matmul *direct)
{
    int64_t whole_tiles[IG_SPACE_AXES];
    memcpy(whole_tiles, sizes, sizeof whole_tiles);
    whole_tiles[w->y_axis] = ig_round_up(sizes[w->y_axis], SIDE);
    whole_tiles[w->x_axis] = ig_round_up(sizes[w->x_axis], SIDE);
    ig_patch_lay_out(patch, whole_tiles, true);

    const int64_t panel = w->isa->panel_n, unit = IG_CACHE_LINE / sizeof(float);
    w->direct = direct;
    w->epilogue = ig_matrix_epilogue(routine, &direct->c);
    w->channel_block = ig_round_up(ig_even_block(w->channels, CHANNEL_BLOCK, unit), unit);
    w->inputs = ig_reserve_local(routine, ig_ceil_div(w->channels, w->channel_block) * POINTS *
                                              point_stride(w->most_tiles, w->channel_block));
    w->filters = ig_reserve_local(routine, POINTS * point_stride(w->channel_block, panel));
    w->products = ig_reserve_local(routine, POINTS * point_stride(w->most_tiles, panel));
}

/* ---- Running ---- */

/* The matrices of all the points. */
static ig_grid points_at(char *data, int64_t rows, int64_t columns)
{
    ptrdiff_t stride = point_stride(rows, columns);
    return (ig_grid){.data = data, .down = SPAN * stride, .across = stride, .pitch = 4 * columns};
}

static ig_grid inputs_of_block(const ig_winograd *w, const ig_frame *frame, int64_t block)
{
    ig_grid inputs = points_at(frame->locals + w->inputs, w->most_tiles, w->channel_block);
    inputs.data += block * POINTS * inputs.across;
    return inputs;
}

typedef struct corner {
    int64_t image, y, x;
} corner;

static corner corner_of(const ig_winograd *w, const ig_box *box, int64_t tile)
{
    int64_t across = tiles_along(box->size[w->x_axis]), down = tiles_along(box->size[w->y_axis]);
    return (corner){tile / across / down, tile / across % down * SIDE, tile % across * SIDE};
}

static void transform_inputs(const ig_winograd *w, const ig_frame *frame, const ig_box *box,
                             ig_range tiles)
{
    const int64_t *scales = w->patch->local.address.scales;
    ig_grid from = {.down = 4 * scales[w->y_axis], .across = 4 * scales[w->x_axis]};
    for (int64_t block = 0; block * w->channel_block < w->channels; block++) {
        ig_range channels = ig_block_range(w->channels, w->channel_block, block);
        ig_grid to = inputs_of_block(w, frame, block);
        for (int64_t i = 0; i < tiles.count; i++, to.data += to.pitch) {
            corner at = corner_of(w, box, tiles.first + i);
            from.data = frame->locals + w->patch->local.offset + at.y * from.down +
                        at.x * from.across +
                        4 * (at.image * scales[w->image_axis] + channels.first);
            w->isa->winograd_inputs(&to, &from, (ig_area){1, channels.count});
        }
    }
}

/* Meanwhile it fetches the weights that follow: the next channels, or else the next panel. */
static void multiply_points(const ig_winograd *w, const ig_frame *frame, const char *weights,
                            int64_t tiles, int64_t columns)
{
    const int64_t panel = w->isa->panel_n, line = 4 * panel, parts = POINTS / TAPS / TAPS;
    const ig_grid filters = points_at(frame->locals + w->filters, w->channel_block, panel);
    const ig_grid products = points_at(frame->locals + w->products, w->most_tiles, panel);
    ig_panel_matmul job = {.m = tiles, .n = columns};
    job.upcoming_bytes = w->channel_block * line / parts;
    const ptrdiff_t per_tap =
        w->filter_pitch == line ? w->filter_across : parts * job.upcoming_bytes;
    for (int64_t block = 0; block * w->channel_block < w->channels; block++) {
        const ig_range channels = ig_block_range(w->channels, w->channel_block, block);
        const int64_t end = channels.first + channels.count;
        const ig_grid inputs = inputs_of_block(w, frame, block);
        const ig_grid given = {(char *)weights + channels.first * w->filter_pitch, w->filter_down,
                               w->filter_across, w->filter_pitch};
        w->isa->winograd_filters(&filters, &given, (ig_area){channels.count, columns});
        const char *next =
            weights + (end < w->channels ? end * w->filter_pitch : end * TAPS * TAPS * line);
        job.k = channels.count;
        job.adds = block > 0;
        for (int point = 0; point < POINTS; point++) {
            job.a = (ig_tile){inputs.data + point * inputs.across, inputs.pitch, 4};
            job.b = filters.data + point * filters.across;
            job.c = (ig_tile){products.data + point * products.across, products.pitch, 4};
            job.upcoming = next + point / parts * per_tap + point % parts * job.upcoming_bytes;
            w->isa->multiply(&job);
        }
    }
}

/* The results lie as the `whole` box does. */
static bool transform_products(const ig_winograd *w, const ig_frame *frame, const ig_box *whole,
                               const ig_box *box, ig_range tiles, ig_range columns)
{
    const int64_t height = box->size[w->y_axis], width = box->size[w->x_axis];
    const ig_tile results = ig_matrix_tile(&w->direct->c, frame);
    ig_grid from = points_at(frame->locals + w->products, w->most_tiles, w->isa->panel_n);
    bool is_finite = true;
    for (int64_t i = 0; i < tiles.count; i++, from.data += from.pitch) {
        corner at = corner_of(w, box, tiles.first + i);
        int64_t row = (at.image * whole->size[w->y_axis] + at.y) * whole->size[w->x_axis] + at.x;
        ig_grid to = {.data = ig_tile_at(results, row, columns.first).data,
                      .down = whole->size[w->x_axis] * results.pitch,
                      .across = results.pitch};
        ig_area inside = {ig_min(SIDE, height - at.y), ig_min(SIDE, width - at.x)};
        is_finite &= w->isa->winograd_results(&to, &from, columns.count, inside);
    }
    return is_finite;
}

bool ig_winograd_run(const ig_winograd *w, ig_frame *frame, const ig_box *whole,
                     const ig_range ranges[IG_VAR_GATHERED])
{
    /* The padding of a dynamic size may hold anything, which a tile would mix into its results. */
    ig_box trimmed = *whole, *box = &trimmed;
    if (!ig_trim_box(w->direct->group, frame, w->patch->space, box))
        return true;
    const int64_t height = box->size[w->y_axis], width = box->size[w->x_axis];
    const int64_t count = box->size[w->image_axis] * tiles_along(height) * tiles_along(width);
    const int64_t panel = w->isa->panel_n, all_columns = ranges[IG_VAR_N].count;
    if (height % SIDE != 0 || width % SIDE != 0) /* for the tiles that overhang */
        memset(frame->locals + w->patch->local.offset, 0, (size_t)w->patch->count * sizeof(float));
    ig_patch_fill(w->patch, frame, box);
    const char *weights = ig_block_matmul_weights(w->direct, frame, ranges);
    for (int64_t part = 0; part * w->most_tiles < count; part++) {
        ig_range tiles = ig_block_range(count, w->most_tiles, part);
        transform_inputs(w, frame, box, tiles);
        for (int64_t i = 0; i * panel < all_columns; i++) {
            ig_range columns = ig_block_range(all_columns, panel, i);
            multiply_points(w, frame, weights + 4 * columns.first * ranges[IG_VAR_K].count,
                            tiles.count, columns.count);
            if (!transform_products(w, frame, whole, box, tiles, columns))
                return false;
        }
    }
    ig_matrix_tile_loop_run(&w->epilogue, frame, ranges);
    return true;
}
