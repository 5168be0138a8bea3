/* Top-k, as an argsort and a gather. */
#include "ops/sorting.h"

#include "ops/indexing.h"

ig_sorted(ig_top_k)(ig_graph *g, const ig_tensor *x, int axis, ig_size k, bool takes_largest)
{
    if (ig_size_less(k, 0) || ig_size_less(x->sizes[axis], k))
        ig_invalid(g, "k is %" PRId64 ", but axis %d of shape %s has %" PRId64 " elements",
                   ig_size_now(k), axis, ig_shape_text(g, x), ig_size_now(x->sizes[axis]));
    const ig_tensor *positions = ig_argsort(g, x, axis, takes_largest, k);
    const ig_tensor *values = ig_take_along(g, x, positions, axis);
    return (ig_sorted){values, ig_cast(g, positions, INGOT_INT64)};
}
