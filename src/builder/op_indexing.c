/* Indexing, scatter, scan and sort operators, as PyTorch defines them. */
#include "builder/draft.h"

static void draft_combining(ig_draft *d)
{
    static const char *const names[] = {"none", "add", "mul", "min", "max"};
    ingot_put_options options;
    ig_draft_options(d, &options, sizeof options);
    ig_draft_string(d, "reduction",
                    names[ig_draft_choice(d, "the combining", options.combining,
                                          INGOT_COMBINE_OVERWRITE, INGOT_COMBINE_MAX)]);
}

/* ---- Reading ---- */

static void write_index_select(ig_draft *d)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_id indices = ig_draft_ranked(d, 1, "the index tensor", 1, 1);
    ig_draft_axis(d);
    IG_DRAFT_ONNX(d, "Gather", x, indices);
}

ingot_op ingot_op_index_select(ingot_value x, ingot_value indices, int axis)
{
    return ig_seal((ig_op_request){.write = write_index_select,
                                   .name = "index_select",
                                   .operands = {x, indices},
                                   .integers = {axis}});
}

static void write_gather_elements(ig_draft *d)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_id indices = ig_draft_operand(d, 1, "the index tensor");
    ig_draft_axis(d);
    IG_DRAFT_ONNX(d, "GatherElements", x, indices);
}

ingot_op ingot_op_gather_elements(ingot_value x, ingot_value indices, int axis)
{
    return ig_seal((ig_op_request){.write = write_gather_elements,
                                   .name = "gather_elements",
                                   .operands = {x, indices},
                                   .integers = {axis}});
}

static void write_embedding(ig_draft *d)
{
    ingot_embedding_options options;
    ig_draft_options(d, &options, sizeof options);
    ig_id table = ig_draft_ranked(d, 0, "the table", 2, 2);
    ig_id indices = ig_draft_operand(d, 1, "the index tensor");
    ig_draft_int(d, "zeroed_row", options.zeroes_padding ? options.padding_idx : -1);
    ig_draft_extension(d, "Embedding", IG_IDS(table, indices), 1);
}

ingot_op ingot_op_embedding(ingot_value table, ingot_value indices,
                            const ingot_embedding_options *options)
{
    return ig_seal((ig_op_request){.write = write_embedding,
                                   .name = "embedding",
                                   .operands = {table, indices},
                                   .options = options});
}

/* The request's first operands, and then its list of indices. */
static ig_ids draft_subscript(ig_draft *d, int operand_count)
{
    const ingot_value *indices = d->request.list;
    int count =
        ig_draft_choice(d, "the number of indices", d->request.integers[0], 1, INGOT_MAX_RANK);
    if (!indices)
        ig_refuse(d, "the list of indices is null");
    ig_id *inputs = IG_NEW(d->arena, ig_id, operand_count + count);
    for (int i = 0; i < operand_count; i++)
        inputs[i] = ig_draft_operand(d, i, i == 0 ? "the input" : "the tensor of values");
    for (int i = 0; i < count; i++)
        inputs[operand_count + i] =
            ig_draft_value(d, indices[i], ig_format(d->arena, "index %d", i));
    return (ig_ids){inputs, (size_t)(operand_count + count)};
}

static void write_index(ig_draft *d)
{
    ig_draft_extension(d, "Index", draft_subscript(d, 1), 1);
}

ingot_op ingot_op_index(ingot_value x, const ingot_value *indices, size_t count)
{
    return ig_seal((ig_op_request){.write = write_index,
                                   .name = "index",
                                   .operands = {x},
                                   .list = indices,
                                   .integers = {(int64_t)count}});
}

/* ---- Writing ---- */

static void write_index_put(ig_draft *d)
{
    draft_combining(d);
    ig_draft_extension(d, "IndexPut", draft_subscript(d, 2), 1);
}

ingot_op ingot_op_index_put(ingot_value x, const ingot_value *indices, size_t count,
                            ingot_value values, const ingot_put_options *options)
{
    return ig_seal((ig_op_request){.write = write_index_put,
                                   .name = "index_put",
                                   .operands = {x, values},
                                   .options = options,
                                   .list = indices,
                                   .integers = {(int64_t)count}});
}

static void write_scatter(ig_draft *d)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_id indices = ig_draft_operand(d, 1, "the index tensor");
    ig_id updates = ig_draft_operand(d, 2, "the update");
    ig_draft_axis(d);
    draft_combining(d);
    ig_draft_extension(d, "Scatter", IG_IDS(x, indices, updates), 1);
}

ingot_op ingot_op_scatter(ingot_value x, ingot_value indices, ingot_value updates, int axis,
                          const ingot_put_options *options)
{
    return ig_seal((ig_op_request){.write = write_scatter,
                                   .name = "scatter",
                                   .operands = {x, indices, updates},
                                   .options = options,
                                   .integers = {axis}});
}

ingot_op ingot_op_scatter_add(ingot_value x, ingot_value indices, ingot_value updates, int axis)
{
    static const ingot_put_options adding = {sizeof adding, INGOT_COMBINE_ADD};
    return ig_seal((ig_op_request){.write = write_scatter,
                                   .name = "scatter_add",
                                   .operands = {x, indices, updates},
                                   .options = &adding,
                                   .integers = {axis}});
}

/* The request's integers after the axis are the attributes with these names. */
static void draft_slice(ig_draft *d, const char *op, const char *const *names, size_t count)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_id updates = ig_draft_operand(d, 1, "the update");
    ig_draft_axis(d);
    for (size_t i = 0; i < count; i++)
        ig_draft_int(d, names[i], d->request.integers[1 + i]);
    ig_draft_extension(d, op, IG_IDS(x, updates), 1);
}

static void write_slice_scatter(ig_draft *d)
{
    draft_slice(d, "SliceScatter", (const char *[]){"start", "end", "step"}, 3);
}

ingot_op ingot_op_slice_scatter(ingot_value x, ingot_value updates, int axis, int64_t start,
                                int64_t end, int64_t step)
{
    return ig_seal((ig_op_request){.write = write_slice_scatter,
                                   .name = "slice_scatter",
                                   .operands = {x, updates},
                                   .integers = {axis, start, end, step}});
}

static void write_select_scatter(ig_draft *d)
{
    draft_slice(d, "SelectScatter", (const char *[]){"index"}, 1);
}

ingot_op ingot_op_select_scatter(ingot_value x, ingot_value updates, int axis, int64_t index)
{
    return ig_seal((ig_op_request){.write = write_select_scatter,
                                   .name = "select_scatter",
                                   .operands = {x, updates},
                                   .integers = {axis, index}});
}

/* ---- Scans and sorts ---- */

static void write_cumsum(ig_draft *d)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_id axis = ig_draft_filled(d, INGOT_INT64, NULL, (double)d->request.integers[0]);
    IG_DRAFT_ONNX(d, "CumSum", x, axis);
}

ingot_op ingot_op_cumsum(ingot_value x, int axis)
{
    return ig_seal((ig_op_request){
        .write = write_cumsum, .name = "cumsum", .operands = {x}, .integers = {axis}});
}

static void write_sort(ig_draft *d)
{
    ingot_sort_options options;
    ig_draft_options(d, &options, sizeof options);
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_draft_axis(d);
    ig_draft_int(d, "descending", options.is_descending);
    if (options.count != 0)
        ig_draft_int(d, "count", options.count);
    ig_draft_extension(d, "Sort", IG_IDS(x), 2);
}

ingot_op ingot_op_sort(ingot_value x, int axis, const ingot_sort_options *options)
{
    return ig_seal((ig_op_request){.write = write_sort,
                                   .name = "sort",
                                   .operands = {x},
                                   .options = options,
                                   .integers = {axis}});
}

static void write_nonzero(ig_draft *d)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_draft_int(d, "capacity", d->request.integers[0]);
    ig_draft_extension(d, "NonZero", IG_IDS(x), 2);
}

ingot_op ingot_op_nonzero(ingot_value x, int64_t capacity)
{
    return ig_seal((ig_op_request){
        .write = write_nonzero, .name = "nonzero", .operands = {x}, .integers = {capacity}});
}
