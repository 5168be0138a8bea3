/* Counting runs of tokens against a vocabulary. */
#include "ops/onnx/table.h"
#include "ops/scatter.h"

/* How often each of the [grams, length] occurs in each of the [rows, 1, tokens], with any number of
 * tokens up to `most_skipped` between its neighbours. */
static const ig_tensor *count_grams(ig_graph *g, const ig_tensor *tokens, const ig_tensor *grams,
                                    int64_t most_skipped)
{
    int64_t length = ig_extent(grams, 1);
    const ig_tensor *counts =
        ig_filled(g, INGOT_INT32, 0, IG_SHAPE(ig_extent(tokens, 0), ig_extent(grams, 0)));
    ig_window window = {.rank = 1, .axes = {{length, 1, 1, 0, 0}}};
    for (int64_t skipped = 0; skipped <= (length > 1 ? most_skipped : 0); skipped++) {
        window.axes[0].dilation = skipped + 1;
        if (ig_window_span(window.axes[0]) > ig_extent(tokens, 2))
            break;
        ig_check_node_count(g->arena, g->values.count);
        const ig_tensor *found = ig_windows(g, tokens, &window, NULL);
        found = ig_cast(g, ig_binary(g, IG_OP_EQ, found, ig_insert_axis(g, grams, 1)), INGOT_INT32);
        found = ig_reduce(g, IG_OP_MIN, found, IG_BIT(3), false);
        counts = ig_add(g, counts, ig_reduce(g, IG_OP_ADD, found, IG_BIT(2), false));
    }
    return counts;
}

/* [rows, grams]. The pool lists the grams of length 1, then those of length 2, and so on. */
static const ig_tensor *count_pool(const ig_call *call, const ig_tensor *tokens)
{
    ig_graph *g = call->g;
    const ig_attribute *pool = ig_need_attribute(call, "pool_int64s", IG_ATTRIBUTE_INTS);
    const ig_attribute *starts = ig_need_attribute(call, "ngram_counts", IG_ATTRIBUTE_INTS);
    int64_t shortest = ig_size_attribute(call, "min_gram_length", 0);
    int64_t longest = ig_size_attribute(call, "max_gram_length", 0);
    int64_t skip = ig_need_attribute(call, "max_skip_count", IG_ATTRIBUTE_INT)->ints[0];
    if (skip < 0 || shortest > longest || longest > (int64_t)starts->count)
        ig_invalid(g,
                   "grams of %" PRId64 " to %" PRId64 " tokens, skipping %" PRId64
                   ", do not fit a pool of %zu lengths",
                   shortest, longest, skip, starts->count);
    const ig_tensor **counts = IG_NEW(g->arena, const ig_tensor *, starts->count);
    for (size_t i = 0; i < starts->count; i++) {
        int64_t length = (int64_t)i + 1, start = starts->ints[i];
        int64_t end = i + 1 < starts->count ? starts->ints[i + 1] : (int64_t)pool->count;
        if (start < 0 || start > end || end > (int64_t)pool->count)
            ig_invalid(g, "ngram_counts is %s, which does not fit a pool of %zu",
                       ig_ints_text(g, (ig_ints){starts->ints, starts->count}), pool->count);
        const int64_t shape[] = {ig_split_evenly(g, end - start, length, "tokens"), length};
        const ig_tensor *grams = ig_constant(g, INGOT_INT64, 2, shape, pool->ints + start);
        counts[i] = length >= shortest && length <= longest
                        ? count_grams(g, tokens, grams, skip)
                        : ig_filled(g, INGOT_INT32, 0, IG_SHAPE(ig_extent(tokens, 0), shape[0]));
    }
    return ig_concat(g, counts, starts->count, 1);
}

/* The result's width: one more than the last column that a gram is counted in. */
static int64_t width_for(ig_graph *g, ig_ints columns)
{
    int64_t width = 0;
    for (size_t i = 0; i < columns.count; i++) {
        if (columns.items[i] < 0 || columns.items[i] >= IG_MAX_ELEMENTS)
            ig_invalid(g, "ngram_indexes holds %" PRId64 ", which is not a valid index",
                       columns.items[i]);
        width = ig_max(width, columns.items[i] + 1);
    }
    return width;
}

static const ig_tensor *lower_tf_idf(ig_call *call)
{
    enum { TF, IDF, TFIDF };
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_expect_integer(g, x, "the input");
    ig_expect_rank(g, x, "the input", 1, 2);
    int64_t rows = x->rank == 2 ? ig_extent(x, 0) : 1;
    const ig_tensor *tokens = ig_reshape(g, x, IG_SHAPE(rows, 1, ig_extent(x, x->rank - 1)));
    const ig_tensor *counts = count_pool(call, ig_cast(g, tokens, INGOT_INT64));
    ig_ints columns = ig_ints_attribute(call, "ngram_indexes");
    ig_expect_count(g, "ngram_indexes", columns.count, (size_t)ig_extent(counts, 1));
    int64_t width = width_for(g, columns);
    const ig_tensor *indices = ig_constant(g, INGOT_INT64, 1, ig_shape(counts) + 1, columns.items);
    ig_need_attribute(call, "mode", IG_ATTRIBUTE_STRING);
    int mode = ig_choice_attribute(call, "mode", "TF IDF TFIDF", TF);
    counts =
        ig_cast(g, mode == IDF ? ig_binary_number(g, IG_OP_MIN, counts, 1) : counts, INGOT_FLOAT32);
    const ig_attribute *weights = ig_find_attribute(call, "weights", IG_ATTRIBUTE_FLOATS);
    if (mode != TF && weights) {
        ig_expect_count(g, "weights", weights->count, columns.count);
        counts = ig_mul(g, counts,
                        ig_table_tensor(g, INGOT_FLOAT32, 1, ig_shape(indices), weights->floats));
    }
    const ig_tensor *y = ig_filled(g, INGOT_FLOAT32, 0, IG_SHAPE(rows, width));
    y = ig_put(g, y, indices, counts, 1, IG_OP_ADD);
    return x->rank == 2 ? y : ig_select(g, y, 0, 0);
}

/* clang-format off */
const ig_operator ig_onnx_ngrams[] = {
    {"TfIdfVectorizer", 9, lower_tf_idf, {1, 1},
     .attributes = "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes "
                   "pool_int64s pool_strings weights"},
    {0}
};
/* clang-format on */
