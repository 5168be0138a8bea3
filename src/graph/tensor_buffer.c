/* Tensors that lie at the start of a larger buffer, as a KV cache does. */
#include "base/checked.h"
#include "graph/tensor_order.h"

const ig_tensor *ig_in_buffer(ig_graph *g, const ig_tensor *buffer, const ig_size *sizes)
{
    const ig_tensor *whole = ig_wrap(g, buffer->value, buffer->rank, buffer->bounds, buffer->order);
    const ig_tensor *t = whole;
    for (int axis = 0; axis < t->rank; axis++) {
        ig_size size = sizes[axis];
        size.bound = ig_min(size.bound, whole->bounds[axis]);
        t = ig_slice(g, t, axis, 0, 1, size);
    }
    ig_tensor *result = IG_COPY(g->arena, ig_tensor, t, 1);
    result->buffer = whole;
    return result;
}

const ig_tensor *ig_buffer_along(ig_graph *g, const ig_tensor *t, int axis)
{
    if (!t->buffer)
        return NULL;
    ig_size sizes[IG_MAX_AXES];
    for (int i = 0; i < t->rank; i++) {
        sizes[i] = i == axis ? t->buffer->sizes[i] : t->sizes[i];
        if (!sizes[i].formula && sizes[i].bound != t->buffer->bounds[i])
            return NULL;
        sizes[i].bound = t->buffer->bounds[i];
    }
    return ig_wrap(g, t->buffer->value, t->rank, sizes, t->buffer->order);
}

/* The bound follows the length and not the capacity, and so does the work of whatever reads it. */
const ig_tensor *ig_begin_buffer(ig_graph *g, const ig_tensor *buffer, int axis, ig_size length)
{
    ig_size *sizes = IG_COPY(g->arena, ig_size, buffer->sizes, buffer->rank);
    sizes[axis] = ig_size_in_bucket(length, IG_SMALLEST_CACHE_BUCKET);
    return ig_in_buffer(g, buffer, sizes);
}

const ig_tensor *ig_write_rows(ig_graph *g, const ig_tensor *t, const ig_tensor *starts,
                               const ig_tensor *rows, int axis)
{
    ig_size shape[IG_MAX_AXES];
    ig_coordinate to[IG_MAX_AXES];
    for (int i = 0; i < t->rank; i++) {
        shape[i] = i == axis ? rows->sizes[axis] : ig_fixed_size(1);
        to[i] = (ig_coordinate){.index = ig_index_var(g->indices, i, rows->bounds[i])};
    }
    const ig_tensor *steps =
        ig_reshape(g, ig_iota(g, starts->type, rows->sizes[axis]), t->rank, shape);
    to[axis] = (ig_coordinate){.gathered = ig_binary(g, IG_OP_ADD, starts, steps)};
    ig_reindexing how = {.rank = t->rank, .sizes = rows->sizes, .coordinates = to};
    return ig_scatter(
        g, t, &how,
        (ig_updates){
            .values = rows, .combine = IG_OVERWRITE, .is_distinct = true, .is_in_place = true});
}
