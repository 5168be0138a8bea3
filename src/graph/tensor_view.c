/* Views: tensors that rearrange, repeat, select or surround the elements of others. */
#include <assert.h>

#include "base/checked.h"
#include "graph/tensor_order.h"

const ig_tensor *ig_transpose(ig_graph *g, const ig_tensor *t, const int *permutation)
{
    int positions[IG_MAX_AXES];
    ig_size sizes[IG_MAX_AXES];
    uint8_t order[IG_MAX_AXES];
    ig_order_axis_positions(t, positions);
    for (int axis = 0; axis < t->rank; axis++) {
        sizes[axis] = t->sizes[permutation[axis]];
        order[positions[permutation[axis]]] = (uint8_t)axis;
    }
    return ig_wrap(g, t->value, t->rank, sizes, order);
}

const ig_tensor *(ig_broadcast)(ig_graph *g, const ig_tensor *t, int rank, const ig_size *sizes)
{
    uint8_t order[IG_MAX_AXES] = {0};
    ig_size fitted[IG_MAX_AXES];
    ig_check_rank(g, rank);
    for (int axis = 0, own = t->rank - rank; axis < rank; axis++, own++) {
        fitted[axis] = ig_size_fit(sizes[axis]);
        if (own >= 0 && t->bounds[own] != 1 && ig_size_equal(t->sizes[own], fitted[axis]))
            fitted[axis] = ig_size_either(t->sizes[own], fitted[axis]);
    }
    if (t->rank <= rank)
        ig_order_follow(&t, 1, rank, order);
    return ig_wrap(g, ig_lay_out(g, t, rank, fitted, order), rank, fitted, order);
}

/* A view of the same rank as `t`, being described axis by axis. It starts as the identity. */
typedef struct view_builder {
    ig_size sizes[IG_MAX_AXES];
    ig_coordinate coordinates[IG_MAX_AXES];
} view_builder;

static void set_axis(ig_graph *g, view_builder *f, int axis, ig_size start, int64_t step,
                     ig_size count)
{
    count = f->sizes[axis] = ig_size_fit(count);
    const ig_index *own = ig_index_var(g->indices, axis, count.bound);
    f->coordinates[axis] = (ig_coordinate){
        .index = ig_index_affine(g->indices, own, count.bound > 1 ? step : 1, 0), .offset = start};
}

static void start_view(ig_graph *g, view_builder *f, int rank, const ig_size *sizes)
{
    for (int axis = 0; axis < rank; axis++) {
        set_axis(g, f, axis, ig_fixed_size(0), 1, sizes[axis]);
        f->coordinates[axis].is_inside = true;
    }
}

static const ig_tensor *finish_view(ig_graph *g, const view_builder *f, const ig_tensor *t,
                                    const ig_tensor *fill, const uint8_t *order)
{
    ig_reindexing how = {
        .rank = t->rank, .sizes = f->sizes, .coordinates = f->coordinates, .fill = fill};
    return ig_reindex_in_order(g, t, &how, order);
}

const ig_tensor *(ig_slice)(ig_graph *g, const ig_tensor *t, int axis, ig_size start, int64_t step,
                            ig_size count)
{
    if (!start.formula && start.bound == 0 && step == 1 && ig_size_is_same(count, t->sizes[axis]))
        return t;
    /* A bound that is no greater than what the source has left spares the view a guard. */
    if (count.formula && !start.formula && step == 1)
        count.bound = ig_min(count.bound, t->bounds[axis] - start.bound);
    view_builder f;
    start_view(g, &f, t->rank, t->sizes);
    set_axis(g, &f, axis, start, step, count);
    f.coordinates[axis].is_inside = true;
    return finish_view(g, &f, t, NULL, t->order);
}

const ig_tensor *ig_pad(ig_graph *g, const ig_tensor *t, const ig_size *before,
                        const ig_size *after, const ig_tensor *fill)
{
    view_builder f;
    for (int axis = 0; axis < t->rank; axis++) {
        ig_size padded = ig_size_add(t->sizes[axis], before[axis]);
        ig_size start = ig_size_sub(0, before[axis]);
        padded = ig_size_add(padded, after[axis]);
        /* These raise where the sizes have saturated. */
        ig_checked_add(g->arena, ig_checked_add(g->arena, t->bounds[axis], before[axis].bound),
                       after[axis].bound);
        ig_checked_mul(g->arena, before[axis].bound, -1);
        set_axis(g, &f, axis, start, 1, padded);
    }
    return finish_view(g, &f, t, fill, t->order);
}

/* ---- Concatenation ---- */

static void note_embedding(ig_graph *g, const ig_tensor *part, const ig_tensor *whole, int axis,
                           int64_t start)
{
    ig_value *v = whole->value;
    bool fits = v->kind == IG_VIEW && v->args[IG_VIEW_SOURCE] == part->value &&
                v->view.guard_count > 0 && !(whole->dynamic_axes & IG_BIT(axis));
    for (int other = 0; other < part->rank; other++)
        fits &= other == axis ? !part->sizes[axis].formula
                              : part->bounds[other] == whole->bounds[other];
    if (!fits || v->arg_count > IG_VIEW_INDICES)
        return;
    const ig_index *coordinates[IG_MAX_AXES];
    ig_order_coordinates(g, part->rank, part->sizes, part->order, coordinates);
    coordinates[axis] = ig_index_affine(g->indices, coordinates[axis], 1, start);
    v->view.embedding = ig_order_position(g, whole, coordinates);
}

/* A few parts make a chain of views, each the fill of the next. Many make a tree of such chains,
 * so that an element is never tested against all of them. `like` has the sizes of the other axes.
 */
static const ig_tensor *concat_in_order(ig_graph *g, const ig_tensor *const *parts, size_t count,
                                        int axis, const ig_size *like, const uint8_t *order)
{
    enum { CHAIN = 8 };
    const ig_tensor *links[CHAIN], *result = NULL;
    size_t link_count = 0, per_link = (count + CHAIN - 1) / CHAIN;
    ig_size total = ig_fixed_size(0), start = total;
    if (count == 1)
        return parts[0];
    for (size_t i = 0; i < count; i += per_link) {
        size_t taken = count - i < per_link ? count - i : per_link;
        links[link_count] = concat_in_order(g, parts + i, taken, axis, like, order);
        total = ig_size_add(total, links[link_count++]->sizes[axis]);
    }
    view_builder f;
    start_view(g, &f, parts[0]->rank, like);
    for (size_t i = 0; i < link_count; i++) {
        set_axis(g, &f, axis, ig_size_sub(0, start), 1, total);
        /* What a part reads past its end is either covered by the next parts, or is padding. */
        f.coordinates[axis].is_inside = true;
        result = finish_view(g, &f, links[i], result, order);
        note_embedding(g, links[i], result, axis, start.bound);
        start = ig_size_add(start, links[i]->sizes[axis]);
    }
    return result;
}

/* Writes `rows` after `past` in its buffer. Null if they do not fit. */
static const ig_tensor *append_in_place(ig_graph *g, const ig_tensor *past, const ig_tensor *rows,
                                        int axis)
{
    const ig_tensor *buffer = ig_buffer_along(g, past, axis);
    ig_size total = ig_size_add(past->sizes[axis], rows->sizes[axis]);
    if (!buffer || ig_size_less(buffer->sizes[axis], total))
        return NULL;
    const ig_tensor *start = ig_size_number(g, INGOT_INT32, past->sizes[axis]);
    return ig_begin_buffer(g, ig_write_rows(g, buffer, start, rows, axis), axis, total);
}

const ig_tensor *ig_concat(ig_graph *g, const ig_tensor *const *parts, size_t count, int axis)
{
    assert(count > 0);
    const ig_tensor *first = parts[0];
    ig_size like[IG_MAX_AXES] = {0};
    for (int other = 0; other < first->rank; other++)
        like[other] = first->sizes[other];
    for (size_t i = 1; i < count; i++) {
        bool fits = parts[i]->rank == first->rank;
        for (int other = 0; fits && other < first->rank; other++) {
            fits = other == axis || ig_size_equal(parts[i]->sizes[other], like[other]);
            if (fits && other != axis)
                like[other] = ig_size_either(like[other], parts[i]->sizes[other]);
        }
        if (!fits)
            ig_raise(g->arena, INGOT_INVALID_MODEL, "shapes %s and %s cannot be joined on axis %d",
                     ig_sizes_text(g, first->rank, first->sizes),
                     ig_sizes_text(g, parts[i]->rank, parts[i]->sizes), axis);
        ig_check_operands(g, IG_OP_WHERE, first, parts[i]);
    }
    const ig_tensor *appended = count == 2 ? append_in_place(g, first, parts[1], axis) : NULL;
    if (appended)
        return appended;
    uint8_t order[IG_MAX_AXES];
    ig_order_follow(parts, count, first->rank, order);
    return concat_in_order(g, parts, count, axis, like, order);
}
