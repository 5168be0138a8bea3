/* Top-k, as an argsort and a gather. */
#include "ops/sorting.h"

#include "ops/indexing.h"

ig_sorted ig_top_k(ig_graph *g, const ig_tensor *x, int axis, int64_t k, bool takes_largest)
{
    if (k < 0 || k > ig_extent(x, axis))
        ig_invalid(g, "k is %" PRId64 ", but axis %d of shape %s has %" PRId64 " elements", k, axis,
                   ig_shape_text(g, x), ig_extent(x, axis));
    const ig_tensor *positions = ig_argsort(g, x, axis, takes_largest, k);
    const ig_tensor *values = ig_take_along(g, x, positions, axis);
    return (ig_sorted){values, ig_cast(g, positions, INGOT_INT64)};
}
