/* Fits matmuls to the device, by rewriting them as other primitives: packs constant weights, turns
 * matrix-vector shapes into reductions, and splits a long K. */
#include "graph/low_bit.h"
#include "ops/compose.h"
#include "plan/masks.h"
#include "plan/norms.h"
#include "plan/padding.h"
#include "plan/panels.h"
#include "plan/quantized_packing.h"

enum {
    /* With an M or N this small, or this few results, a GPU's tiles would be mostly padding. */
    MAX_VECTORS = 2,
    MAX_TINY_TILE = 16,
    /* A second dispatch pays only for this many parts, each with at least this K. */
    MIN_SPLITS = 3,
    MIN_SPLIT_K = 1024,
    MIN_SPLIT_K_BESIDE_CLUSTERS = 8192,
    MAX_CLUSTER = 8,
    /* A matmul with a longer K is always split. */
    MAX_SERIAL_K = 1 << 17,
    PART_ALIGNMENT = 64,
    MAX_JOINED_ROWS = 4,
    /* The smallest tile that keeps a core busy. */
    TILE_SIDE = 32,
    /* An input that is read this many times over is worth a float16 copy. */
    MIN_REUSE_FOR_COPY = 2048,
    /* So are quantised weights, up to this many of them. */
    MIN_REUSE_FOR_EXPANSION = 512,
    MAX_EXPANDED_WEIGHTS = 1 << 27
};

/* An operand as [batch, M or N, K]. */
static const ig_tensor *as_operand(ig_graph *g, ig_value *v, int64_t batch, int64_t k)
{
    return ig_wrap(g, v, IG_SHAPE(batch, v->count / batch / k, k), NULL);
}

/* The same operand, read from a copy that is packed in the device's panels. Null if it cannot be
 * packed, or would be folded instead of read from memory. */
static ig_value *pack_weights(ig_graph *g, const ig_limits *limits, const ig_tensor *b)
{
    const ig_index *position;
    ig_value *packed = ig_store_in_panels(g, limits, b, &position);
    if (!packed)
        return NULL;
    ig_value *unpacked = ig_value_reindex(g, packed, ig_count(b), position);
    bool reads_packed =
        unpacked == packed || (unpacked->kind == IG_VIEW && unpacked->args[0] == packed);
    return reads_packed ? unpacked : NULL;
}

/* Whether the kernel for a few vectors and quantised weights will take it. */
static bool is_low_bit(const ig_plan_options *options, const ig_value *matmul, const ig_value *b)
{
    ig_extents e = matmul->extents;
    return ig_has_low_bit_kernel(options->limits) && !options->is_parametric && ig_is_expanded(b) &&
           ig_may_round_to_half(options, matmul->args[0]->type) &&
           !ig_block_is_set(matmul->block) && e.batch == 1 && e.m <= IG_MAX_LOW_BIT_M &&
           e.k % IG_LOW_BIT_K_MULTIPLE == 0;
}

/* A long prompt would expand each weight again for every tile along M. It is quicker to expand them
 * once, into scratch memory that the next layer reuses. */
static ig_value *expand_for_each_run(ig_graph *g, const ig_plan_options *options,
                                     const ig_value *matmul, ig_value *b)
{
    if (!ig_is_expanded(b) || !options->limits->mma_m ||
        !ig_may_round_to_half(options, matmul->args[0]->type) ||
        matmul->extents.m < MIN_REUSE_FOR_EXPANSION || b->count > MAX_EXPANDED_WEIGHTS)
        return b;
    ig_value copy = {.kind = IG_MAP,
                     .type = b->type,
                     .count = b->count,
                     .op = IG_OP_CAST,
                     .flags = IG_VALUE_STORED | IG_VALUE_EACH_RUN,
                     .arg_count = 1};
    return ig_value_like(g, &copy, &b);
}

static bool is_thin(const ig_plan_options *options, ig_extents e)
{
    return !options->limits->is_cpu &&
           (ig_min(e.m, e.n) <= (options->is_parametric ? 1 : MAX_VECTORS) ||
            e.m * e.n <= MAX_TINY_TILE);
}

/* Replaces a constant right operand by one in the device's panels. False if it stays as it is. */
static bool pack_if_constant(ig_graph *g, const ig_limits *limits, ig_value **b, ig_extents e)
{
    if (!(*b)->is_constant || ig_is_expanded(*b))
        return false;
    ig_value *packed = pack_weights(g, limits, as_operand(g, *b, e.batch, e.k));
    *b = packed ? packed : *b;
    return packed != NULL;
}

static ig_value *multiply(ig_graph *g, const ig_limits *limits, ig_value *a, ig_value *b,
                          ig_extents e, ig_work_block block)
{
    bool is_packed = pack_if_constant(g, limits, &b, e);
    ig_value *matmul = ig_value_matmul(g, a, b, e, block);
    matmul->flags |= is_packed ? IG_VALUE_PACKED : 0;
    return matmul;
}

/* The matrix-vector form: a row reduction, which reads along K with every thread. */
static ig_value *multiply_thin(ig_rewrite *rewrite, const ig_value *v, ig_value *a, ig_value *b)
{
    ig_graph *g = rewrite->g;
    ig_extents e = v->extents;
    pack_if_constant(g, rewrite->old->options->limits, &b, e);
    if (ig_is_byte(a->type)) {
        a = ig_unstored(ig_value_cast(g, a, v->type));
        return ig_matmul_as_reduction(g, a, ig_unstored(ig_value_cast(g, b, v->type)), e);
    }
    bool shares_norm = is_low_bit(rewrite->old->options, v, b);
    ig_value *normed =
        e.batch * e.m == 1 ? ig_repeat_with_norm(rewrite, v->args[0], e.n, shares_norm) : NULL;
    if (!normed)
        return ig_matmul_as_reduction(g, a, b, e);
    ig_value *products = ig_value_map(g, IG_OP_MUL, v->type, normed, b, NULL);
    return ig_value_reduce(g, IG_OP_ADD, products, e.n, e.k);
}

/* A cluster's workgroups each take as many whole steps of K. */
static bool suits_cluster(int64_t k)
{
    int64_t steps = ig_ceil_div(k, PART_ALIGNMENT), members = MIN_SPLITS;
    while (members <= MAX_CLUSTER && steps % members != 0)
        members++;
    return members <= MAX_CLUSTER;
}

static int64_t count_splits(const ig_plan_options *options, ig_extents e)
{
    if (options->limits->is_cpu)
        return 1;
    int64_t tiles = e.batch * ig_ceil_div(e.m, TILE_SIDE) * ig_ceil_div(e.n, TILE_SIDE);
    /* Warpgroup kernels split K by themselves, over a cluster. */
    bool has_clusters = options->limits->features & IG_FEATURE_WARPGROUPS && options->stores_half;
    int64_t least_k =
        has_clusters && suits_cluster(e.k) ? MIN_SPLIT_K_BESIDE_CLUSTERS : MIN_SPLIT_K;
    int64_t for_idle_cores = ig_min(ig_cores_to_fill(options) / tiles, e.k / least_k);
    return ig_max(for_idle_cores >= MIN_SPLITS ? for_idle_cores : 1,
                  ig_ceil_div(e.k, MAX_SERIAL_K));
}

/* Split K: the parts of K become more batches, and a reduction adds them up. */
static ig_value *multiply_split_k(ig_graph *g, const ig_limits *limits, ig_value **operands,
                                  const ig_value *v, int64_t splits)
{
    ig_extents e = v->extents, part = e;
    part.k = ig_round_up(ig_ceil_div(e.k, splits), PART_ALIGNMENT);
    splits = ig_ceil_div(e.k, part.k);
    part.batch *= splits;
    for (int i = 0; i < 2; i++) {
        const ig_tensor *t = as_operand(g, operands[i], e.batch, e.k);
        operands[i] = ig_flatten(g, ig_cut_axis(g, t, 2, part.k, NULL), (uint8_t[]){0, 2, 1, 3});
    }
    ig_value *parts = multiply(g, limits, operands[0], operands[1], part, (ig_work_block){0});
    if (e.batch == 1)
        parts = ig_with_padding(g, parts, ig_padding_of_rows(g, v->padding, 1, 1, parts->count));
    const ig_tensor *t = ig_wrap(g, parts, IG_SHAPE(e.batch, splits, e.m * e.n), NULL);
    ig_value *sum = ig_reduce(g, IG_OP_ADD, ig_full_precision(t), IG_BIT(1), false)->value;
    sum->flags |= IG_VALUE_SPLIT_SUM;
    return sum;
}

/* The rows of a matmul of bytes may be too short to move quickly. This is how many of them it had
 * better take as one. */
static int64_t count_joined_rows(const ig_limits *limits, const ig_value *v, ig_value **operands)
{
    enum { SHORT = 32, MAX_K = 256, MIN_M = 1 << 14, VECTOR = 16, LINE = 64 };
    ig_extents e = v->extents;
    if (!(limits->features & IG_FEATURE_BYTE_WARPGROUPS) || !ig_is_byte(operands[0]->type) ||
        (e.k > SHORT && (e.n >= SHORT || e.k > MAX_K)) || e.n > MAX_K || e.m < MIN_M ||
        e.batch > 1 || v->padding || operands[0]->kind == IG_VIEW || !operands[1]->is_constant)
        return 1;
    for (int64_t rows = 2; rows <= MAX_JOINED_ROWS && e.m % rows == 0; rows *= 2) {
        if (rows * e.k >= LINE && rows * e.k % VECTOR == 0 &&
            rows * e.n % (e.k > SHORT ? SHORT : LINE) == 0)
            return rows;
    }
    return 1;
}

/* The left operand and the result stay as they lie, and the weights repeat along a diagonal. */
static ig_value *multiply_joined_rows(ig_graph *g, const ig_limits *limits, ig_value **operands,
                                      ig_extents e, int64_t rows)
{
    const ig_tensor *b = ig_wrap(g, operands[1], IG_SHAPE(e.n, e.k), NULL), *bands[MAX_JOINED_ROWS];
    for (int64_t i = 0; i < rows; i++)
        bands[i] = ig_pad_axis(g, b, 1, i * e.k, (rows - 1 - i) * e.k, NULL);
    e = (ig_extents){.batch = 1, .m = e.m / rows, .n = e.n * rows, .k = e.k * rows};
    return multiply(g, limits, operands[0],
                    ig_flatten(g, ig_concat(g, bands, (size_t)rows, 0), NULL), e,
                    (ig_work_block){0});
}

/* Reads a float32 input through a float16 copy. Inputs keep the model's type, and a large matmul is
 * bound by how fast it can read them. */
static ig_value *read_through_copy(ig_graph *g, ig_value *operand)
{
    bool is_view = ig_value_is_reindex(operand);
    ig_value *input = is_view ? operand->args[IG_VIEW_SOURCE] : operand;
    if (input->kind != IG_INPUT || input->type != INGOT_FLOAT32 || input->count > operand->count)
        return operand;
    ig_value *copy = ig_stored_copy(g, input);
    return is_view ? ig_value_reindex(g, copy, operand->count, operand->view.index) : copy;
}

/* Has an attention store its heads side by side, as the matmul after it reads them. A tensor copy
 * can do that by itself only for heads that are whole lines of a tile. */
static ig_value *merge_heads_early(ig_rewrite *rewrite, const ig_value *old, ig_value *operand)
{
    enum { TILE_LINE = 64, VECTOR = 8 };
    const ig_value *heads = ig_value_is_reindex(old) ? old->args[IG_VIEW_SOURCE] : NULL;
    bool gains = heads && !heads->padding && heads->kind == IG_ATTENTION &&
                 heads->extents.n % TILE_LINE != 0 && rewrite->old->users[heads->id] == 1 &&
                 rewrite->old->users[old->id] == 1 && old->count == heads->count &&
                 ig_index_is_vector(old->view.index, 0, VECTOR, VECTOR) &&
                 ig_index_inverse(rewrite->g->indices, old->view.index, old->count);
    return gains ? ig_stored_copy(rewrite->g, operand) : operand;
}

/* An embedding from a quantised table expands only the rows that it takes. */
static ig_value *gather_quantized(ig_rewrite *rewrite, const ig_value *v)
{
    if (v->arg_count == IG_VIEW_INDICES || !ig_is_quantized(v->args[IG_VIEW_SOURCE]))
        return NULL;
    ig_value *args[IG_VIEW_INDICES + IG_MAX_VARS],
        *table = rewrite->moved[v->args[IG_VIEW_SOURCE]->id];
    args[IG_VIEW_SOURCE] = ig_expand_quantized(rewrite->g, table, table->count);
    for (int i = IG_VIEW_OTHERWISE; i < v->arg_count; i++)
        args[i] = rewrite->moved[v->args[i]->id];
    return ig_value_like(rewrite->g, v, args);
}

/* The copy is of no use if an earlier pass has left its source in that layout. Nor is it made where
 * the caller wants no kernels added. */
static ig_value *drop_relayout(ig_rewrite *rewrite, const ig_value *v)
{
    const ig_plan_options *options = rewrite->old->options;
    ig_value *source = rewrite->moved[v->args[0]->id];
    return source->kind != IG_VIEW || options->no_split_sums || options->no_fusion ? source : NULL;
}

/* If a right operand takes whole matrices of a constant, one for each batch, gives their numbers.
 */
static ig_value *find_chosen_matrices(ig_rewrite *rewrite, const ig_value *b, ig_extents e)
{
    ig_index_pool *pool = rewrite->g->indices;
    if (b->kind != IG_VIEW || b->is_constant || b->arg_count != IG_VIEW_INDICES + 1 ||
        b->view.guard_count > 0 || b->view.trusted || b->view.extents[0].formula ||
        !b->args[IG_VIEW_SOURCE]->is_constant)
        return NULL;
    const int64_t size = e.n * e.k, count = b->view.extents[0].bound;
    const ig_index *at = ig_index_var(pool, 0, b->count);
    const ig_index *whole =
        ig_index_mad(pool, ig_index_var(pool, 1, count), size, ig_index_mod(pool, at, size));
    const ig_value *numbers = b->args[IG_VIEW_INDICES];
    if (b->view.index != whole || b->args[IG_VIEW_SOURCE]->count != count * size ||
        !ig_value_is_reindex(numbers))
        return NULL;
    const ig_index *batch = ig_index_var(pool, 0, e.batch);
    const ig_index *index = ig_index_at(
        pool, numbers->view.index, ig_index_mad(pool, batch, size, ig_index_var(pool, 1, size)));
    return index->vars & IG_BIT(1)
               ? NULL
               : ig_value_reindex(rewrite->g, rewrite->moved[numbers->args[IG_VIEW_SOURCE]->id],
                                  e.batch, index);
}

/* The CPU reads such matrices in place, from a constant that is packed whole. */
static ig_value *multiply_chosen(ig_rewrite *rewrite, const ig_value *v)
{
    ig_graph *g = rewrite->g;
    const ig_limits *limits = rewrite->old->options->limits;
    const ig_value *b = v->args[1];
    ig_value *chosen = limits->is_cpu && !ig_is_byte(b->type)
                           ? find_chosen_matrices(rewrite, b, v->extents)
                           : NULL;
    if (!chosen)
        return NULL;
    ig_extents e = v->extents;
    e.batch = b->view.extents[0].bound;
    ig_value *table = rewrite->moved[b->args[IG_VIEW_SOURCE]->id];
    bool is_quantized = ig_is_quantized(table);
    table = is_quantized ? ig_expand_from_panels(g, limits, table, e)
                         : pack_weights(g, limits, as_operand(g, table, e.batch, e.k));
    if (!table)
        return NULL;
    const ig_index *batch =
        ig_index_div(g->indices, ig_index_var(g->indices, 0, b->count), e.n * e.k);
    ig_value *args[] = {table, rewrite->moved[b->args[IG_VIEW_OTHERWISE]->id],
                        ig_value_reindex(g, ig_stored_copy(g, chosen), b->count, batch)};
    ig_value *matmul = ig_value_matmul(g, rewrite->moved[v->args[0]->id], ig_value_like(g, b, args),
                                       v->extents, v->block);
    matmul->flags |= is_quantized ? 0 : IG_VALUE_PACKED;
    return matmul;
}

static ig_value *shape_matmul(ig_rewrite *rewrite, const ig_value *v)
{
    if (v->flags & IG_VALUE_RELAYOUT)
        return drop_relayout(rewrite, v);
    if (v->kind != IG_MATMUL)
        return v->kind == IG_VIEW ? gather_quantized(rewrite, v) : NULL;
    ig_value *chosen = multiply_chosen(rewrite, v);
    if (chosen)
        return chosen;
    const ig_plan_options *options = rewrite->old->options;
    ig_extents e = v->extents;
    ig_value *operands[] = {rewrite->moved[v->args[0]->id], rewrite->moved[v->args[1]->id]};
    for (int i = 0; i < 2; i++) {
        if (!ig_is_quantized(operands[i]) || ig_is_expanded(operands[i]))
            continue;
        ig_value *in_panels =
            i == 1 && options->limits->is_cpu
                ? ig_expand_from_panels(rewrite->g, options->limits, operands[i], e)
                : NULL;
        operands[i] = in_panels ? in_panels : ig_expand_quantized(rewrite->g, operands[i], e.k);
    }
    if (e.m > 1 && is_low_bit(options, v, operands[1]))
        return ig_value_matmul(rewrite->g, operands[0], operands[1], e, v->block);
    operands[1] = expand_for_each_run(rewrite->g, options, v, operands[1]);
    if (options->stores_half && options->limits->mma_m && ig_min(e.m, e.n) >= MIN_REUSE_FOR_COPY &&
        e.k >= MIN_REUSE_FOR_COPY) {
        for (int i = 0; i < 2; i++)
            operands[i] = read_through_copy(rewrite->g, operands[i]);
    }
    if (options->limits->features & IG_FEATURE_WARPGROUPS && options->stores_half &&
        !options->no_fusion && !options->binds_each_tensor && !is_thin(options, e))
        operands[0] = merge_heads_early(rewrite, v->args[0], operands[0]);
    if (is_thin(options, e) && !ig_block_is_set(v->block))
        return multiply_thin(rewrite, v, operands[0], operands[1]);
    int64_t rows = count_joined_rows(options->limits, v, operands);
    if (rows > 1)
        return multiply_joined_rows(rewrite->g, options->limits, operands, e, rows);
    int64_t splits = ig_block_is_set(v->block) ? 1 : count_splits(options, e);
    return splits > 1
               ? multiply_split_k(rewrite->g, options->limits, operands, v, splits)
               : multiply(rewrite->g, options->limits, operands[0], operands[1], e, v->block);
}

void ig_shape_matmuls(ig_region *region)
{
    ig_region_rewrite(region, shape_matmul, NULL);
}
