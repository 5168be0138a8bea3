/* Sorts each class's boxes, counts those that IG_SUPPRESS keeps, and lists them. */
#include "ops/boxes.h"

#include "graph/suppression.h"
#include "ops/indexing.h"
#include "ops/sizes.h"

enum { FIRST_BUCKET = 512 };

/* The lower corner and then the upper, in float32. */
static const ig_tensor *find_corners(ig_graph *g, const ig_suppression *s)
{
    const ig_tensor *boxes = ig_cast(g, s->boxes, INGOT_FLOAT32);
    const ig_tensor *first = ig_slice(g, boxes, 2, 0, 1, 2),
                    *second = ig_slice(g, boxes, 2, 2, 1, 2);
    second = s->is_centred ? ig_times(g, second, 0.5) : second;
    const ig_tensor *low = ig_binary(g, s->is_centred ? IG_OP_SUB : IG_OP_MIN, first, second);
    return ig_join(g, low, ig_binary(g, s->is_centred ? IG_OP_ADD : IG_OP_MAX, first, second), 2);
}

/* How many of each class's candidates are kept, up to and with each. */
static const ig_tensor *count_kept(ig_graph *g, const ig_suppression *s,
                                   const ig_tensor *candidates)
{
    /* The kernel sees the bounds, and no candidates in the padding. */
    const ig_size *sizes = candidates->sizes;
    ig_value *operands[IG_SUPPRESS_RESULT];
    operands[IG_SUPPRESS_BOXES] =
        ig_lay_out(g, find_corners(g, s), IG_SIZE_LIST(sizes[0], sizes[2], 4), NULL);
    operands[IG_SUPPRESS_CANDIDATES] = ig_lay_out(
        g, ig_hide_padding(g, candidates, UINT64_MAX, (ig_scalar){.integer = -1}), 3, sizes, NULL);
    operands[IG_SUPPRESS_MOST_KEPT] =
        ig_cast(g, ig_between(g, s->most_kept, 0, INT32_MAX), INGOT_INT32)->value;
    operands[IG_SUPPRESS_LIMIT] = ig_cast(g, s->most_overlap, INGOT_FLOAT32)->value;
    ig_value prototype = {
        .kind = IG_SUPPRESS,
        .type = INGOT_INT32,
        .count = candidates->value->count,
        .arg_count = IG_SUPPRESS_RESULT,
        .extents = {
            .batch = sizes[0].bound, .m = sizes[1].bound, .n = 1, .k = sizes[2].bound, .keys = 1}};
    return ig_wrap(g, ig_value_like(g, &prototype, operands), 3, sizes, NULL);
}

/* Each candidate's batch entry, class and box, as [batch, classes, boxes, 3]. */
static const ig_tensor *describe(ig_graph *g, const ig_tensor *candidates)
{
    const ig_tensor *column = ig_iota(g, INGOT_INT32, 3), *rows = ig_insert_axis(g, candidates, 3);
    for (int axis = 0; axis < 2; axis++) {
        const ig_tensor *own =
            ig_align(g, ig_iota(g, INGOT_INT32, candidates->sizes[axis]), axis, 4);
        rows = ig_where(g, ig_binary_number(g, IG_OP_EQ, column, axis), own, rows);
    }
    return ig_cast(g, rows, INGOT_INT64);
}

const ig_tensor *ig_suppress_boxes(ig_call *call, const ig_suppression *s)
{
    ig_graph *g = call->g;
    const ig_tensor *scores = s->scores;
    if (ig_is_empty(scores))
        return ig_filled(g, INGOT_INT64, 0, IG_SHAPE(0, 3));
    const ig_tensor *candidates = ig_argsort(g, scores, 2, true, scores->sizes[2]);
    if (s->low_score) {
        const ig_tensor *sorted = ig_take_along(g, scores, candidates, 2);
        candidates =
            ig_where_number(g, ig_binary(g, IG_OP_LT, s->low_score, sorted), candidates, -1);
    }
    const ig_tensor *counts = count_kept(g, s, candidates);
    const ig_tensor *totals = ig_select(g, counts, 2, ig_size_sub(counts->sizes[2], 1));
    IG_PUSH(g->arena, call->held, counts);
    IG_PUSH(g->arena, call->held, candidates);
    ig_size total = ig_read_size(call, ig_reduce(g, IG_OP_ADD, totals, ig_axis_range(0, 2), false),
                                 "the count");
    total.bound = total.formula ? ig_min(counts->value->count, FIRST_BUCKET) : total.bound;
    const ig_tensor *result = ig_filled(g, INGOT_INT64, 0, IG_SIZE_LIST(total, 3));
    if (ig_is_empty(result))
        return result;
    const ig_tensor *ends =
        ig_reshape(g, ig_scan(g, IG_OP_ADD, ig_ravel(g, totals), 0), 2, totals->sizes);
    const ig_tensor *before = ig_pad_axis(g, counts, 2, 1, -1, NULL);
    const ig_tensor *is_kept = ig_binary(g, IG_OP_LT, before, counts);
    const ig_tensor *rows = ig_add(g, before, ig_insert_axis(g, ig_sub(g, ends, totals), 2));
    ig_mapping m = ig_taking(g, result, ig_where_number(g, is_kept, rows, 0), 0);
    ig_updates updates = {
        .values = describe(g, candidates), .combine = IG_OVERWRITE, .is_distinct = true};
    updates.mask = ig_insert_axis(g, is_kept, 3);
    return ig_mapping_put(&m, result, updates);
}
