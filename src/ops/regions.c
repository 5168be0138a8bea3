/* A bin combines a grid of pixels, its taps, whose size differs from box to box. So each box is cut
 * into pieces that take the same few taps from each of its bins, and the pieces are then combined.
 *
 * The taps along one axis are [pieces, bins, taps]. */
#include "ops/regions.h"

#include <math.h>

#include "ops/indexing.h"
#include "ops/sizes.h"
#include "ops/window.h"

enum { PIECE_SAMPLES = 2, PIECE_PIXELS = 4, MIN_ADJACENT_CHANNELS = 4, FIRST_BUCKET = 512 };

typedef struct pieces {
    const ig_tensor *boxes;      /* of each piece; null if each box is one piece */
    const ig_tensor *lasts;      /* the last piece of each box */
    const ig_tensor *numbers[2]; /* its place among the box's pieces along each axis, as floats */
} pieces;

/* Each box has at least one piece, for `counts` steps along each axis in pieces of `length`. */
static pieces cut_into_pieces(const ig_call *call, const ig_tensor *const counts[2], int length)
{
    ig_graph *g = call->g;
    const ig_tensor *along[2];
    for (int axis = 0; axis < 2; axis++) {
        const ig_tensor *needed = ig_unary(g, IG_OP_CEIL, ig_times(g, counts[axis], 1.0 / length));
        along[axis] = ig_binary_number(g, IG_OP_MAX, ig_cast(g, needed, INGOT_INT32), 1);
    }
    /* Enough to pass the limit below, without overflowing the sum. */
    const ig_tensor *each = ig_cast(g, along[0], INGOT_INT64);
    each =
        ig_binary_number(g, IG_OP_MIN, ig_mul(g, each, ig_cast(g, along[1], INGOT_INT64)), 0x1p31);
    ig_size total = ig_read_size(call, ig_reduce(g, IG_OP_ADD, each, 1, false), "the count");
    if (ig_size_less(IG_MAX_ELEMENTS, total))
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED,
                 "the boxes are too large: they would need over 2^31 samples");
    total = ig_size_in_bucket(total, FIRST_BUCKET);
    each = ig_cast(g, each, INGOT_INT32);
    const ig_tensor *ends = ig_scan(g, IG_OP_ADD, each, 0), *firsts = ig_sub(g, ends, each);
    const ig_tensor *marks = ig_filled(g, INGOT_INT32, 0, 1, &total);
    ig_mapping m = ig_taking(g, marks, firsts, 0);
    marks = ig_mapping_put(&m, marks,
                           (ig_updates){.values = ig_number(g, INGOT_INT32, 1),
                                        .combine = IG_OVERWRITE,
                                        .is_distinct = true});
    pieces p = {.boxes = ig_plus(g, ig_scan(g, IG_OP_ADD, marks, 0), -1)};
    p.lasts = ig_plus(g, ends, -1);
    const ig_tensor *number = ig_iota(g, INGOT_INT32, total);
    number = ig_sub(g, number, ig_take(g, firsts, p.boxes, 0));
    const ig_tensor *columns = ig_take(g, along[1], p.boxes, 0);
    for (int axis = 0; axis < 2; axis++)
        p.numbers[axis] = ig_cast(g, ig_binary(g, axis ? IG_OP_REM : IG_OP_DIV, number, columns),
                                  counts[0]->type);
    return p;
}

/* From [boxes, ...] to [pieces, ...], with rank 3. */
static const ig_tensor *for_pieces(ig_graph *g, pieces p, const ig_tensor *t)
{
    return ig_align(g, p.boxes ? ig_take(g, t, p.boxes, 0) : t, 0, 3);
}

/* The steps that each piece takes along an axis, as [pieces, 1, length]. */
static const ig_tensor *steps_of(ig_graph *g, pieces p, int axis, ingot_type type, int64_t length)
{
    const ig_tensor *steps = ig_align(g, ig_iota(g, type, length), 2, 3);
    return p.boxes
               ? ig_add(g, ig_align(g, ig_times(g, p.numbers[axis], (double)length), 0, 3), steps)
               : steps;
}

/* The taps of one axis, among [pieces, bins, bins, taps, taps, channels]. */
static const ig_tensor *spread(ig_graph *g, const ig_tensor *t, int axis)
{
    t = ig_insert_axis(g, ig_insert_axis(g, t, 2 - axis), 4 - axis);
    return ig_insert_axis(g, t, 5);
}

/* The pixels at these int32 positions, which are inside the image. */
static const ig_tensor *read_taps(ig_graph *g, const ig_tensor *x, const ig_regions *r, pieces p,
                                  const ig_tensor *const positions[2])
{
    const ig_tensor *images = ig_align(g, for_pieces(g, p, r->images), 0, 6);
    int64_t taps = positions[0]->bounds[2];
    double reads =
        (double)positions[0]->value->count * (double)(r->bins[1] * taps) * (double)x->bounds[1];
    if (x->bounds[1] >= MIN_ADJACENT_CHANNELS && 4 * reads >= (double)x->value->count)
        x = ig_stored_channels_last(g, x);
    ig_mapping m = {.g = g,
                    .rank = 5,
                    .sizes = {images->sizes[0], IG_SIZE(r->bins[0]), IG_SIZE(r->bins[1]),
                              IG_SIZE(taps), IG_SIZE(taps)}};
    m.from[0].gathered = images;
    ig_mapping_keep(&m, x, 1, 2);
    for (int axis = 0; axis < 2; axis++)
        m.from[2 + axis] =
            (ig_coordinate){.gathered = spread(g, positions[axis], axis), .is_inside = true};
    return ig_row_major(g, ig_mapping_apply(&m, x));
}

/* From each piece's taps to [boxes, bins, bins, channels]. */
static const ig_tensor *combine(ig_graph *g, ig_op op, pieces p, const ig_tensor *taps)
{
    const ig_tensor *y = ig_full_precision(ig_reduce(g, op, taps, ig_axis_range(3, 5), false));
    if (!p.boxes)
        return y;
    /* A box's pieces are adjacent, so a scan that restarts at each box has its total at its last.
     */
    ig_extents e = {.m = 1, .k = y->bounds[0], .n = y->value->count / y->bounds[0]};
    ig_value *totals = ig_value_scan(g, op, ig_lay_out(g, y, 4, y->sizes, NULL), p.boxes->value, e);
    return ig_take(g, ig_full_precision(ig_wrap(g, totals, 4, y->sizes, NULL)), p.lasts, 0);
}

/* The result if there is nothing to read; else null. */
static const ig_tensor *empty_result(ig_graph *g, const ig_tensor *x, const ig_regions *r)
{
    const ig_size sizes[] = {r->images->sizes[0], x->sizes[1], IG_SIZE(r->bins[0]),
                             IG_SIZE(r->bins[1])};
    ig_expect_within_limits(g, 4, sizes);
    return ig_is_empty(x) || ig_is_empty(r->images) ? ig_filled(g, x->type, 0, 4, sizes) : NULL;
}

static const ig_tensor *clamped(ig_graph *g, const ig_tensor *x, double low, ig_size high)
{
    return ig_binary_size(g, IG_OP_MIN, ig_binary_number(g, IG_OP_MAX, x, low), high);
}

const ig_tensor *ig_align_regions(const ig_call *call, const ig_tensor *x, const ig_regions *r,
                                  int64_t ratio, bool takes_max)
{
    ig_graph *g = call->g;
    const ig_tensor *counts[2], *positions[2], *weights[2], *y = empty_result(g, x, r);
    if (y)
        return y;
    if (ratio > 0)
        ig_expect_within_limits(g, IG_SHAPE(ratio, ratio, 4));
    ingot_type type = r->starts[0]->type, wide = x->type == INGOT_FLOAT64 ? x->type : INGOT_FLOAT32;
    for (int axis = 0; axis < 2; axis++)
        counts[axis] = ratio > 0 ? ig_filled(g, type, (double)ratio, 1, r->images->sizes)
                                 : ig_unary(g, IG_OP_CEIL, r->bin_sizes[axis]);
    pieces p = ratio > 0 ? (pieces){0} : cut_into_pieces(call, counts, PIECE_SAMPLES);
    int64_t samples = ratio > 0 ? ratio : PIECE_SAMPLES;
    for (int axis = 0; axis < 2; axis++) {
        ig_size extent = x->sizes[2 + axis], last = ig_size_sub(extent, 1);
        /* Each sample has two taps. Steps past the last repeat it, which a maximum can bear. */
        const ig_tensor *count = for_pieces(g, p, counts[axis]);
        const ig_tensor *step = ig_repeat_each(g, steps_of(g, p, axis, type, samples), 2, 2);
        /* With one shape, all that follows shares a kernel. */
        step = ig_broadcast(g, step, IG_SIZE_LIST(count->sizes[0], r->bins[axis], 2 * samples));
        const ig_tensor *at = ig_plus(g, ig_binary(g, IG_OP_MIN, step, ig_plus(g, count, -1)), 0.5);
        at = ig_div(g, at, count);
        at = ig_add(g, ig_align(g, ig_iota(g, type, r->bins[axis]), 1, 3), at);
        at = ig_mul(g, at, for_pieces(g, p, r->bin_sizes[axis]));
        at = ig_full_precision(ig_row_major(g, ig_add(g, at, for_pieces(g, p, r->starts[axis]))));
        const ig_tensor *counts_in = takes_max ? ig_number_binary(g, IG_OP_LT, 0, count)
                                               : ig_binary(g, IG_OP_LT, step, count);
        counts_in = ig_binary(g, IG_OP_AND, ig_binary(g, IG_OP_EQ, at, clamped(g, at, -1, extent)),
                              counts_in);
        at = clamped(g, at, 0, last);
        const ig_tensor *sides = ig_binary_number(g, IG_OP_REM, ig_iota(g, type, 2 * samples), 2);
        const ig_tensor *pixel = ig_add(g, ig_unary(g, IG_OP_FLOOR, at), sides);
        const ig_tensor *weight =
            ig_number_binary(g, IG_OP_SUB, 1, ig_unary(g, IG_OP_ABS, ig_sub(g, at, pixel)));
        weight = ig_where_number(g, counts_in, takes_max ? weight : ig_div(g, weight, count), 0);
        weights[axis] = spread(g, ig_full_precision(ig_cast(g, weight, wide)), axis);
        positions[axis] = ig_cast(g, ig_binary_size(g, IG_OP_MIN, pixel, last), INGOT_INT32);
    }
    const ig_tensor *taps = ig_cast(g, read_taps(g, x, r, p, positions), wide);
    const ig_tensor *weight = ig_mul(g, ig_broadcast(g, weights[0], 6, taps->sizes), weights[1]);
    taps = ig_mul(g, taps, weight);
    /* A tap that does not count may have read anything. */
    taps = ig_row_major(g, ig_number_where(g, ig_binary_number(g, IG_OP_EQ, weight, 0), 0, taps));
    y = combine(g, takes_max ? IG_OP_MAX : IG_OP_ADD, p, taps);
    return ig_channels_first(g, ig_cast(g, y, x->type));
}

const ig_tensor *ig_max_of_regions(const ig_call *call, const ig_tensor *x, const ig_regions *r)
{
    ig_graph *g = call->g;
    const ig_tensor *edges[2][2], *counts[2], *positions[2], *y = empty_result(g, x, r);
    if (y)
        return y;
    ingot_type type = r->starts[0]->type;
    const ig_tensor *has_pixels = ig_number(g, INGOT_BOOL, 1);
    for (int axis = 0; axis < 2; axis++) {
        const ig_tensor *bin = ig_iota(g, type, r->bins[axis]);
        for (int is_end = 0; is_end < 2; is_end++) {
            const ig_tensor *edge = ig_plus(g, bin, is_end);
            edge = ig_mul(g, ig_align(g, r->bin_sizes[axis], 0, 2), edge);
            edge = ig_unary(g, is_end ? IG_OP_CEIL : IG_OP_FLOOR, edge);
            edges[axis][is_end] = clamped(g, ig_add(g, edge, ig_align(g, r->starts[axis], 0, 2)), 0,
                                          x->sizes[2 + axis]);
        }
        const ig_tensor *lengths = ig_sub(g, edges[axis][1], edges[axis][0]);
        counts[axis] = ig_reduce(g, IG_OP_MAX, lengths, IG_BIT(1), false);
        lengths = ig_insert_axis(g, ig_insert_axis(g, lengths, 2 - axis), 3);
        has_pixels = ig_binary(g, IG_OP_AND, has_pixels, ig_number_binary(g, IG_OP_LT, 0, lengths));
    }
    pieces p = cut_into_pieces(call, counts, PIECE_PIXELS);
    for (int axis = 0; axis < 2; axis++) {
        /* A bin that has run out of pixels reads its last again. */
        const ig_tensor *at = for_pieces(g, p, edges[axis][0]);
        at = ig_add(g, at, steps_of(g, p, axis, type, PIECE_PIXELS));
        at = ig_binary(g, IG_OP_MIN, at, ig_plus(g, for_pieces(g, p, edges[axis][1]), -1));
        positions[axis] = ig_cast(g, ig_binary_number(g, IG_OP_MAX, at, 0), INGOT_INT32);
    }
    y = combine(g, IG_OP_MAX, p, read_taps(g, x, r, p, positions));
    return ig_channels_first(g, ig_where_number(g, has_pixels, y, 0));
}
