/* Non-maximum suppression, determinants and bit casts of floats, each with a host step. */
#include "ops/serial.h"

#include <math.h>
#include <string.h>

#include "ops/indexing.h"
#include "ops/indexing_advanced.h"

/* ---- Box suppression ---- */

enum { BOXES, CANDIDATES, MOST_KEPT, MOST_OVERLAP, SUPPRESSION_OPERANDS };
enum { BOX_COUNT, CLASS_COUNT, IS_CENTRED };

typedef struct box {
    float low[2], high[2];
} box;

static box read_box(const void *boxes, int64_t index, bool is_centred)
{
    float given[4];
    memcpy(given, (const char *)boxes + (size_t)index * sizeof given, sizeof given);
    box b;
    for (int axis = 0; axis < 2; axis++) {
        float first = given[axis], second = given[2 + axis];
        b.low[axis] = is_centred ? first - second / 2 : fminf(first, second);
        b.high[axis] = is_centred ? first + second / 2 : fmaxf(first, second);
    }
    return b;
}

static bool overlaps(const box *a, const box *b, float most)
{
    float shared = 1, areas[2] = {1, 1};
    for (int axis = 0; axis < 2; axis++) {
        float low = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        float high = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
        if (!(high > low))
            return false;
        shared *= high - low;
        areas[0] *= a->high[axis] - a->low[axis];
        areas[1] *= b->high[axis] - b->low[axis];
    }
    return shared / (areas[0] + areas[1] - shared) > most;
}

/* Marks the candidates of one class that are kept. They come best first, and -1 is none. */
static void suppress(const ig_host_task *task)
{
    const void *const *in = task->operands;
    int64_t count = task->sizes[BOX_COUNT], first = task->number * count, kept = 0;
    int64_t first_box = task->number / task->sizes[CLASS_COUNT] * count;
    int64_t most_kept = ig_scalar_load(INGOT_INT64, in[MOST_KEPT], 0).integer;
    float most_overlap = (float)ig_scalar_load(INGOT_FLOAT32, in[MOST_OVERLAP], 0).real;
    uint8_t *is_kept = memset((uint8_t *)task->result + first, 0, (size_t)count);
    box *chosen = task->scratch;
    for (int64_t i = 0; i < count && kept < most_kept && !ig_is_cancelled(task->cancel); i++) {
        int64_t candidate = ig_scalar_load(INGOT_INT32, in[CANDIDATES], first + i).integer;
        if (candidate < 0 || candidate >= count)
            continue;
        chosen[kept] = read_box(in[BOXES], first_box + candidate, task->sizes[IS_CENTRED]);
        int64_t other = 0;
        while (other < kept && !overlaps(&chosen[other], &chosen[kept], most_overlap))
            other++;
        is_kept[i] = other == kept;
        kept += is_kept[i];
    }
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
    /* The step sees the bounds, and no candidates in the padding. */
    const ig_size *sizes = candidates->sizes;
    const ig_size box_sizes[] = {sizes[0], sizes[2], IG_SIZE(4)};
    int64_t count = sizes[2].bound, total = candidates->value->count;
    ig_value *operands[SUPPRESSION_OPERANDS];
    operands[BOXES] = ig_lay_out(g, ig_cast(g, s->boxes, INGOT_FLOAT32), 3, box_sizes, NULL);
    operands[CANDIDATES] = ig_lay_out(
        g, ig_hide_padding(g, candidates, UINT64_MAX, (ig_scalar){.integer = -1}), 3, sizes, NULL);
    operands[MOST_KEPT] = ig_cast(g, s->most_kept, INGOT_INT64)->value;
    operands[MOST_OVERLAP] = ig_cast(g, s->most_overlap, INGOT_FLOAT32)->value;
    ig_host_step step = {.name = "suppress",
                         .run = suppress,
                         .task_count = total / count,
                         .scratch_bytes = count * (int64_t)sizeof(box),
                         .sizes = {count, sizes[1].bound, s->is_centred}};
    ig_value *is_kept = ig_value_host(g, &step, INGOT_BOOL, total, operands, SUPPRESSION_OPERANDS);
    const ig_tensor *mask = ig_wrap(g, is_kept, 3, sizes, NULL);
    IG_PUSH(g->arena, call->held, mask);
    IG_PUSH(g->arena, call->held, candidates);
    const ig_tensor *positions = ig_nonzero(call, mask);
    const ig_tensor *boxes = ig_cast(g, ig_take_points(g, candidates, positions, 0), INGOT_INT64);
    boxes = ig_insert_axis(g, boxes, 1);
    return ig_join(g, ig_slice(g, positions, 1, 0, 1, 2), boxes, 1);
}

/* ---- Determinants ---- */

/* Brings the largest element of a column to the diagonal, clears those below it, and gives its
 * part in the determinant. */
static double eliminate(double *matrix, int64_t side, int64_t column)
{
    double *top = matrix + column * side, *best = top, *end = matrix + side * side;
    for (double *row = top + side; row < end; row += side)
        best = fabs(row[column]) > fabs(best[column]) || isnan(row[column]) ? row : best;
    for (int64_t i = column; i < side; i++) {
        double moved = top[i];
        top[i] = best[i];
        best[i] = moved;
    }
    for (double *row = top + side; row < end && top[column] != 0; row += side) {
        double factor = row[column] / top[column];
        for (int64_t i = column + 1; i < side; i++)
            row[i] -= factor * top[i];
    }
    return best == top ? top[column] : -top[column];
}

static void determinant(const ig_host_task *task)
{
    int64_t side = task->sizes[0], exponent = 0;
    ingot_type type = (ingot_type)task->sizes[1];
    double *matrix = task->scratch, fraction = 1;
    for (int64_t i = 0; i < side * side; i++)
        matrix[i] = ig_scalar_load(type, task->operands[0], task->number * side * side + i).real;
    /* The exponent is kept apart, so that the product cannot overflow on its way. */
    for (int64_t column = 0; column < side && !ig_is_cancelled(task->cancel); column++) {
        int more = 0;
        fraction = frexp(fraction * eliminate(matrix, side, column), &more);
        exponent += isfinite(fraction) ? more : 0;
    }
    ig_scalar product = {.real = ldexp(fraction, (int)exponent)};
    ig_scalar_store(type, task->result, task->number, ig_scalar_cast(INGOT_FLOAT64, type, product));
}

const ig_tensor *ig_determinant(ig_graph *g, const ig_tensor *x)
{
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    int rank = x->rank - 2;
    int64_t side = ig_extent(x, rank);
    if (ig_extent(x, rank + 1) != side)
        ig_invalid(g, "the matrices of shape %s are not square", ig_shape_text(g, x));
    if (ig_is_empty(x))
        return ig_filled(g, x->type, 1, rank, x->sizes);
    ig_host_step step = {.name = "determinant",
                         .run = determinant,
                         .task_count = ig_count(x) / (side * side),
                         .scratch_bytes = side * side * (int64_t)sizeof(double),
                         .sizes = {side, x->type}};
    ig_value *matrices = ig_flatten(g, x, NULL);
    return ig_wrap(g, ig_value_host(g, &step, x->type, step.task_count, &matrices, 1), rank,
                   ig_shape(x), NULL);
}

/* ---- Bit casts ---- */

static void copy_bits(const ig_host_task *task)
{
    memcpy(task->result, task->operands[0], (size_t)task->sizes[0]);
}

/* Kernels widen floats, and may flush subnormals and quieten NaNs, so they cannot keep the bits. */
const ig_tensor *ig_reinterpret(ig_graph *g, const ig_tensor *x, ingot_type type)
{
    if (ingot_type_size(type) != ingot_type_size(x->type))
        ig_invalid(g, "%s and %s differ in size", ingot_type_name(x->type), ingot_type_name(type));
    if (type == x->type || ig_is_empty(x) || !(ig_type_is_float(type) || ig_type_is_float(x->type)))
        return ig_cast(g, x, type);
    ig_host_step step = {.name = "copy_bits",
                         .run = copy_bits,
                         .task_count = 1,
                         .scratch_bytes = 0,
                         .sizes = {ig_count(x) * (int64_t)ingot_type_size(type)}};
    ig_value *elements = ig_flatten(g, x, x->order);
    return ig_wrap(g, ig_value_host(g, &step, type, ig_count(x), &elements, 1), x->rank,
                   ig_shape(x), x->order);
}
