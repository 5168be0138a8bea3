/* Turns clusters into groups, from the last to the first: what the later ones load is what the
 * earlier ones must store. */
#include <assert.h>
#include <stdlib.h>

#include "graph/low_bit.h"
#include "graph/recurrence.h"
#include "plan/padding.h"
#include "plan/quantized.h"

typedef struct grouper {
    const ig_region *region;
    const ig_fusion *fusion;
    const bool *is_large;
    const ingot_type *types;
    IG_LIST(ig_storage) storages;
    size_t *storage_of; /* by id: 1 + its storage, or 0 if nothing has asked for it */
    size_t size_storages[INGOT_UINT64 + 1]; /* the same for the size table, by type */
    IG_LIST(ig_group_tensor) tensors;       /* of the group being built */
    ig_expr_builder last; /* of the group before, whose table and list the next one reuses */
    /* Both run from the last to the first until the end, and so a loop counts its groups from the
     * last. */
    IG_LIST(ig_group) groups;
    IG_LIST(ig_plan_loop) loops;
} grouper;

/* Sets the constant that a weight holds, cast to its storage type. */
static void round_weight(ig_graph *g, ig_value *v, ig_storage *storage)
{
    storage->constant = v;
    if (storage->type == v->type)
        return;
    if (ig_is_map(v, IG_OP_CAST) && v->args[0]->type == storage->type) {
        storage->constant = v->args[0]; /* as a package holds it, and so needs no copy */
        storage->unrounded = NULL;
    } else {
        storage->constant = ig_value_map(g, IG_OP_CAST, storage->type, v, NULL, NULL);
    }
}

static size_t storage_of(grouper *gr, ig_value *v)
{
    if (gr->storage_of[v->id])
        return gr->storage_of[v->id] - 1;
    if (v->count > IG_MAX_ELEMENTS)
        ig_raise(gr->region->arena, INGOT_LIMIT_EXCEEDED,
                 "a tensor of %" PRId64 " elements is past the limit of 2^31 - 1", v->count);
    ig_storage storage = {.role =
                              gr->region->is_root[v->id] ? IG_STORAGE_RESULT : IG_STORAGE_SCRATCH,
                          .type = gr->types[v->id],
                          .origin = v->origin};
    storage.bytes = (uint64_t)v->count * ingot_type_size(storage.type);
    if (v->type == INGOT_FLOAT32 && storage.type == INGOT_FLOAT16)
        storage.unrounded = v;
    if (v->kind == IG_INPUT) {
        storage.role = IG_STORAGE_GIVEN;
        storage.offset = v->slot;
    } else if (gr->fusion->is_weight[v->id]) {
        storage.role = IG_STORAGE_WEIGHT;
        round_weight(gr->region->g, v, &storage);
    }
    IG_PUSH(gr->region->arena, gr->storages, storage);
    gr->storage_of[v->id] = gr->storages.count;
    return gr->storages.count - 1;
}

static int tensor_in(grouper *gr, size_t storage, int64_t count)
{
    size_t at = 0;
    while (at < gr->tensors.count && gr->tensors.items[at].storage != storage)
        at++;
    if (at == gr->tensors.count)
        IG_PUSH(
            gr->region->arena, gr->tensors,
            (ig_group_tensor){.type = gr->storages.items[storage].type,
                              .count = count,
                              .storage = storage,
                              .is_weight = gr->storages.items[storage].role == IG_STORAGE_WEIGHT});
    return (int)at;
}

static int tensor_of(void *context, ig_value *v)
{
    return tensor_in(context, storage_of(context, v), v->count);
}

static int sizes_tensor(void *context, ingot_type type)
{
    grouper *gr = context;
    if (!gr->size_storages[type]) {
        IG_PUSH(gr->region->arena, gr->storages,
                (ig_storage){.role = IG_STORAGE_SIZES, .type = type, .origin = IG_NO_ORIGIN});
        gr->size_storages[type] = gr->storages.count;
    }
    int number = tensor_in(gr, gr->size_storages[type] - 1, 0);
    ig_group_tensor *tensor = &gr->tensors.items[number];
    tensor->count = (int64_t)(ig_size_table_bytes(gr->region->sizes) / ingot_type_size(type));
    tensor->is_sizes = tensor->is_weight = true;
    return number;
}

/* An operand of the anchor, which is laid out as [batch, outer, inner]. */
static int express_operand(ig_expr_builder *x, const ig_group *group, ig_value *v, int outer,
                           int inner)
{
    return ig_express(x, v, ig_position(x->pool, group->extents, IG_VAR_BATCH, outer, inner));
}

/* Of a scan, a sort or an FFT. */
static void express_along_rows(ig_expr_builder *x, ig_group *group, ig_value *anchor)
{
    group->op = anchor->op;
    group->merges = anchor->flags & IG_VALUE_MERGES;
    group->a = anchor->kind == IG_SCAN
                   ? ig_express(x, anchor->args[0], x->fusion->position_of[anchor->id])
                   : express_operand(x, group, anchor->args[0], IG_VAR_M, IG_VAR_K);
    if (anchor->kind != IG_SORT)
        group->b = express_operand(x, group, anchor->args[1], IG_VAR_M, IG_VAR_K);
}

/* A view that a pass has made belongs to no node, so its source's node is reported. */
static uint32_t overflow_code(ig_fault_kind kind, const ig_value *v)
{
    while (v->origin == IG_NO_ORIGIN && v->arg_count > 0)
        v = v->args[0];
    return ig_fault_code(kind, v->origin == IG_NO_ORIGIN ? 0 : v->origin);
}

/* Lets the kernel round these operands of `anchor` to float16, if their type and the options do. */
static void allow_half(const grouper *gr, ig_group *group, const ig_value *anchor,
                       ig_value *const *operands, int count)
{
    ingot_type type = operands[0]->type;
    group->allows_half = ig_may_round_to_half(gr->region->options, type);
    for (int i = 0; i < count; i++)
        group->allows_half &= !gr->is_large[operands[i]->id];
    if (type == INGOT_FLOAT32 && gr->region->options->limits->mma_m)
        group->operand_overflow_code = overflow_code(IG_FAULT_OPERAND_OVERFLOW, anchor);
}

/* The same for a vector that is multiplied by quantised weights, which may use tensor cores. */
static void allow_half_vector(const grouper *gr, ig_group *group, ig_value_list members)
{
    for (size_t i = 0; i < members.count && ig_has_low_bit_kernel(gr->region->options->limits);
         i++) {
        const ig_value *v = members.items[i];
        if (v->kind == IG_REDUCE && ig_is_map(v->args[0], IG_OP_MUL) &&
            ig_is_expanded(v->args[0]->args[1])) {
            allow_half(gr, group, v, v->args[0]->args, 1);
            return;
        }
    }
}

static void express_matmul(const grouper *gr, ig_expr_builder *x, ig_group *group, ig_value *anchor)
{
    bool is_attention = group->kind == IG_GROUP_ATTENTION;
    group->a = express_operand(x, group, anchor->args[0], IG_VAR_M, IG_VAR_K);
    group->b =
        express_operand(x, group, anchor->args[1], is_attention ? IG_VAR_KEY : IG_VAR_N, IG_VAR_K);
    if (is_attention) {
        group->values = express_operand(x, group, anchor->args[2], IG_VAR_N, IG_VAR_KEY);
        group->score = express_operand(x, group, anchor->args[3], IG_VAR_M, IG_VAR_KEY);
    }
    group->has_key_range = is_attention && anchor->arg_count > 4;
    if (group->has_key_range) {
        const int64_t extents[] = {group->extents[IG_VAR_BATCH], group->extents[IG_VAR_M], 1};
        const ig_index *row = ig_position(x->pool, extents, IG_VAR_BATCH, IG_VAR_M, IG_VAR_N);
        group->first_key = ig_express(x, anchor->args[4], row);
        group->end_key = ig_express(x, anchor->args[5], row);
    }
    group->b_is_packed =
        (anchor->flags & IG_VALUE_PACKED) && x->exprs.items[group->b].kind == IG_EXPR_LOAD;
    group->block = anchor->block;
    group->left_type = anchor->args[0]->type;
    group->is_partial = anchor->flags & IG_VALUE_PARTIAL;
    group->zero_hidden_rows = anchor->flags & IG_VALUE_ZERO_HIDDEN_ROWS;
    group->zero_nan_rows = anchor->flags & IG_VALUE_ZERO_NAN_ROWS;
    allow_half(gr, group, anchor, anchor->args, is_attention ? 3 : 2);
}

/* Gives the group the checks that it needs, and no others. */
static void check_overflows(grouper *gr, ig_group *group)
{
    if (!gr->region->options->stores_half) {
        group->operand_overflow_code = 0;
        return;
    }
    const bool *fits = ig_group_fits_half(gr->region->arena, group);
    bool accumulates = group->kind == IG_GROUP_SCATTER && group->op != IG_OVERWRITE;
    for (const ig_store *s = group->stores; s < group->stores + group->store_count; s++) {
        ig_group_tensor *tensor = &gr->tensors.items[s->tensor];
        const ig_value *unrounded = gr->storages.items[tensor->storage].unrounded;
        if (unrounded && (accumulates || !fits[s->expr]))
            tensor->overflow_code = overflow_code(IG_FAULT_RESULT_OVERFLOW, unrounded);
    }
    if (!group->allows_half || (ig_group_has_matmul(group) && fits[group->a] && fits[group->b] &&
                                (group->kind != IG_GROUP_ATTENTION || fits[group->values])))
        group->operand_overflow_code = 0;
}

static int compare_origins(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static void list_origins(ig_group *group, uint32_t *origins, size_t count)
{
    if (count > 0)
        qsort(origins, count, sizeof *origins, compare_origins);
    for (size_t i = 0; i < count; i++) {
        if (origins[i] != IG_NO_ORIGIN && (i == 0 || origins[i] != origins[i - 1]))
            origins[group->origin_count++] = origins[i];
    }
    group->origins = origins;
}

static ig_key group_key(const ig_group *group, ig_key exprs)
{
    ig_key key =
        IG_KEY(exprs.low, exprs.high, group->kind, (uint64_t)group->a, (uint64_t)group->b,
               (uint64_t)group->values, (uint64_t)group->score, group->b_is_packed,
               group->allows_half, group->zero_nan_rows, group->zero_hidden_rows, group->is_partial,
               (uint64_t)group->block.m, (uint64_t)group->block.n, (uint64_t)group->block.k);
    key = IG_KEY(key.low, key.high, group->op, (uint64_t)group->address, group->is_distinct,
                 group->merges, group->operand_overflow_code != 0, group->has_key_range,
                 (uint64_t)group->first_key, (uint64_t)group->end_key, ig_is_byte(group->left_type),
                 group->has_unlisted_padding);
    key = ig_key_join(key, ig_key_of(group->extents, sizeof group->extents));
    for (int i = 0; i < group->padded_var_count; i++) {
        ig_padded_var p = group->padded_vars[i];
        key = IG_KEY(key.low, key.high, (uint64_t)p.var, (uint64_t)p.period, (uint64_t)p.end);
    }
    for (int i = 0; i < group->store_count; i++) {
        const ig_store *store = &group->stores[i];
        key = IG_KEY(key.low, key.high, (uint64_t)store->expr, (uint64_t)store->tensor,
                     store->index->key.low, store->index->key.high);
    }
    for (int i = 0; i < group->tensor_count; i++)
        key = IG_KEY(key.low, key.high, group->tensors[i].type, (uint64_t)group->tensors[i].count,
                     group->tensors[i].is_weight, group->tensors[i].overflow_code != 0);
    return key;
}

static ig_expr_builder start_group(grouper *gr, int id)
{
    gr->tensors.items = NULL;
    gr->tensors.count = 0;
    return (ig_expr_builder){.arena = gr->region->arena,
                             .pool = gr->region->g->indices,
                             .fusion = gr->fusion,
                             .cluster = id,
                             .tensor_of = tensor_of,
                             .sizes_tensor = sizes_tensor,
                             .context = gr,
                             .sizes = gr->region->sizes,
                             .exprs = {gr->last.exprs.items, 0, gr->last.exprs.capacity},
                             .known = ig_table_recycle(&gr->last.known)};
}

static void finish_group(grouper *gr, const ig_expr_builder *x, ig_group *group,
                         const ig_store *stores, size_t store_count)
{
    for (size_t i = 0; i < store_count; i++)
        gr->tensors.items[stores[i].tensor].is_written = true;
    gr->last = *x;
    group->exprs = IG_COPY(x->arena, ig_expr, x->exprs.items, x->exprs.count);
    group->expr_count = (int)x->exprs.count;
    group->stores = IG_COPY(x->arena, ig_store, stores, store_count);
    group->store_count = (int)store_count;
    group->tensors = gr->tensors.items;
    group->tensor_count = (int)gr->tensors.count;
    for (int var = 0; var < IG_MAX_VARS; var++)
        group->checks[var] = x->checks[var];
    list_origins(group, x->origins.items, x->origins.count);
    for (size_t i = 0; i < group->origin_count; i++)
        group->allows_half &=
            ig_fp32_level_of(gr->region->options, group->origins[i]) != IG_FP32_EVERYTHING;
    check_overflows(gr, group);
    group->key = group_key(group, x->key);
}

/* ---- Padding ---- */

/* Whether each expression so far is known not to overflow float16. */
static const bool *find_fits(const grouper *gr, const ig_expr_builder *x)
{
    ig_group so_far = {
        .exprs = x->exprs.items, .expr_count = (int)x->exprs.count, .tensors = gr->tensors.items};
    return ig_group_fits_half(x->arena, &so_far);
}

/* `stores` lack only `may_overflow`. `anchor` is null unless the group has a matmul. */
static void add_padding(grouper *gr, ig_expr_builder *x, ig_group *group, const ig_value *anchor,
                        const ig_store *stores, ig_padded_store *padded, size_t count)
{
    ig_size key_count = anchor ? anchor->key_count : ig_fixed_size(0);
    bool has_padding = key_count.formula;
    for (size_t i = 0; i < count; i++)
        has_padding |= padded[i].padding != NULL;
    const int padded_axes = anchor && anchor->padding ? anchor->padding->axis_count : 0;
    group->has_unlisted_padding = padded_axes > 0;
    if (!has_padding)
        return;
    const bool *fits = find_fits(gr, x);
    for (size_t i = 0; i < count; i++) {
        size_t storage = gr->tensors.items[stores[i].tensor].storage;
        padded[i].may_overflow = gr->storages.items[storage].unrounded && !fits[stores[i].expr];
    }
    ig_express_padding(x, group, padded, count, key_count);
    group->has_unlisted_padding &= padded_axes != group->padded_var_count;
    if (!anchor || !gr->region->options->stores_half || !group->operand_overflow_code)
        return;
    int *operands[] = {&group->a, &group->b, &group->values};
    for (int i = 0; i < (group->kind == IG_GROUP_ATTENTION ? 3 : 2); i++) {
        if (group->allows_half && !fits[*operands[i]] && !anchor->args[i]->is_constant)
            *operands[i] = ig_express_without_padding(x, group, *operands[i]);
    }
}

/* ---- Writing in place ---- */

/* The members differ only in their updates and in the tensors that they write. */
static void build_scatter(grouper *gr, int id, ig_group *group, ig_output_list members)
{
    ig_expr_builder x = start_group(gr, id);
    ig_value *v = members.items[0].member;
    ig_store *stores = IG_NEW(x.arena, ig_store, members.count);
    group->op = v->op;
    group->is_distinct = v->placing.is_distinct;
    for (size_t i = 0; i < members.count; i++)
        stores[i].expr = express_operand(
            &x, group, members.items[i].member->args[IG_SCATTER_UPDATES], IG_VAR_M, IG_VAR_N);
    group->a = stores[0].expr;
    group->b = ig_express(&x, v->args[IG_SCATTER_MASK],
                          ig_index_var(x.pool, IG_VAR_M, group->extents[IG_VAR_M]));
    group->address = ig_express_address(&x, v, &group->b);
    for (size_t i = 0; i < members.count; i++) {
        stores[i].tensor = tensor_of(gr, members.items[i].member);
        stores[i].index = x.exprs.items[group->address].index;
        gr->tensors.items[stores[i].tensor].is_updated = true;
        IG_PUSH(x.arena, x.origins, members.items[i].member->origin);
    }
    finish_group(gr, &x, group, stores, members.count);
}

/* Writes all of `v` to a storage. */
static void build_copy(grouper *gr, int id, ig_group *group, ig_value *v, size_t storage,
                       uint32_t origin)
{
    ig_expr_builder x = start_group(gr, id);
    const ig_index *position = ig_index_var(x.pool, IG_VAR_M, v->count);
    ig_store store = {.expr = ig_express(&x, v, position), .index = position};
    store.tensor = tensor_in(gr, storage, v->count);
    gr->tensors.items[store.tensor].is_updated = id == (int)gr->fusion->cluster_count;
    IG_PUSH(x.arena, x.origins, origin);
    ig_padded_store padded = {.padding = v->padding, .position = position, .expr = &store.expr};
    add_padding(gr, &x, group, NULL, &store, &padded, 1);
    finish_group(gr, &x, group, &store, 1);
}

static bool is_state_buffer_of(const grouper *gr, uint64_t offset, size_t storage)
{
    const ig_region *region = gr->region;
    for (size_t i = 0; region->options->state_buffers && i < region->root_count; i++) {
        if (region->options->state_buffers[i] == offset &&
            gr->storage_of[region->roots[i]->id] == storage + 1)
            return true;
    }
    return false;
}

/* Lets the base of a scatter live in the scatter's memory, if it may. Since groups are built from
 * the last, it has a later reader exactly if something has asked for its storage already. */
static bool share_storage(grouper *gr, const ig_value *base, size_t shared)
{
    ig_storage *storage = &gr->storages.items[shared];
    if (gr->storage_of[base->id])
        return false;
    if (base->kind == IG_INPUT && is_state_buffer_of(gr, base->slot, shared)) {
        storage->role = IG_STORAGE_GIVEN;
        storage->offset = base->slot;
    } else if (gr->fusion->cluster_of[base->id] == IG_NO_CLUSTER || ig_value_is_opaque(base) ||
               ingot_type_size(gr->types[base->id]) > ingot_type_size(storage->type)) {
        return false;
    }
    gr->storage_of[base->id] = shared + 1;
    return true;
}

/* Builds the group that copies a root into its state buffer. False if it is there already. */
static bool build_state_copy(grouper *gr, ig_value *root, uint64_t state_buffer, ig_group *group)
{
    size_t own = storage_of(gr, root), at = 0;
    assert(gr->storages.items);
    while (at < gr->storages.count && (gr->storages.items[at].role != IG_STORAGE_GIVEN ||
                                       gr->storages.items[at].offset != state_buffer))
        at++;
    if (at == own || root->count == 0)
        return false;
    ig_storage fresh = {.role = IG_STORAGE_GIVEN,
                        .type = gr->storages.items[own].type,
                        .bytes = gr->storages.items[own].bytes,
                        .offset = state_buffer};
    if (at == gr->storages.count)
        IG_PUSH(gr->region->arena, gr->storages, fresh);
    *group = (ig_group){.kind = IG_GROUP_ROWS,
                        .extents = {1, root->count, 1, 1, 1},
                        .reason = "a new state replaces the old one only after its last reader"};
    build_copy(gr, (int)gr->fusion->cluster_count, group, root, at, root->origin);
    return true;
}

/* ---- From clusters to groups ---- */

/* Each operand has a tensor of its own, even one that is given twice. */
static void build_opaque(grouper *gr, int id, ig_group *group, ig_value *v)
{
    ig_expr_builder x = start_group(gr, id);
    for (int i = 0; i <= v->arg_count; i++) {
        ig_value *own = i < v->arg_count ? v->args[i] : v;
        size_t storage = storage_of(gr, own);
        ig_group_tensor tensor = {.type = gr->storages.items[storage].type,
                                  .count = own->count,
                                  .is_written = own == v,
                                  .is_weight =
                                      gr->storages.items[storage].role == IG_STORAGE_WEIGHT,
                                  .storage = storage};
        IG_PUSH(x.arena, gr->tensors, tensor);
    }
    if (v->kind == IG_HOST) {
        group->host_step = v->step;
    } else if (v->kind == IG_RECURRENCE) {
        group->recurrence = v->recurrence;
        x.key = ig_recurrence_key(v->recurrence);
    }
    IG_PUSH(x.arena, x.origins, v->origin);
    finish_group(gr, &x, group, NULL, 0);
}

static void build_members(grouper *gr, int id, ig_group *group, ig_output_list stored)
{
    ig_value *anchor = gr->fusion->clusters[id].members.items[0];
    ig_expr_builder x = start_group(gr, id);
    if (ig_group_has_matmul(group))
        express_matmul(gr, &x, group, anchor);
    else if (group->kind == IG_GROUP_ROWS)
        allow_half_vector(gr, group, gr->fusion->clusters[id].members);
    else
        express_along_rows(&x, group, anchor);
    ig_store *stores = IG_NEW(x.arena, ig_store, stored.count);
    ig_padded_store *padded = IG_NEW(x.arena, ig_padded_store, stored.count);
    for (size_t i = 0; i < stored.count; i++) {
        ig_output output = stored.items[i];
        padded[i] = (ig_padded_store){.padding = output.member->padding,
                                      .position = gr->fusion->position_of[output.member->id],
                                      .expr = &stores[i].expr};
        stores[i].expr = ig_express(&x, output.member, padded[i].position);
        stores[i].index = ig_express_index(&x, output.index);
        stores[i].tensor = tensor_of(gr, output.target);
        IG_PUSH(x.arena, x.origins, output.target->origin);
    }
    add_padding(gr, &x, group, ig_group_has_matmul(group) ? anchor : NULL, stores, padded,
                stored.count);
    finish_group(gr, &x, group, stores, stored.count);
}

/* False if nothing needs the cluster: its users have computed it again for themselves. */
static bool build_group(grouper *gr, int id, ig_group *group)
{
    const ig_cluster *cluster = &gr->fusion->clusters[id];
    *group = (ig_group){.kind = cluster->kind, .reason = cluster->reason};
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        group->extents[var] = cluster->extents[var];
    if (cluster->prepares) {
        ig_value *base = cluster->prepares->args[IG_SCATTER_BASE];
        size_t known = gr->storage_of[cluster->prepares->id];
        if (!known || share_storage(gr, base, known - 1))
            return false;
        build_copy(gr, id, group, base, known - 1, cluster->prepares->origin);
        return true;
    }
    ig_output_list stored = cluster->slices;
    for (size_t i = 0; i < cluster->members.count; i++) {
        ig_value *v = cluster->members.items[i];
        group->is_split_sum |= (v->flags & IG_VALUE_SPLIT_SUM) != 0;
        if (gr->storage_of[v->id])
            IG_PUSH(gr->region->arena, stored, (ig_output){v, v, gr->fusion->position_of[v->id]});
    }
    if (stored.count > 0 && group->kind == IG_GROUP_SCATTER)
        build_scatter(gr, id, group, stored);
    else if (stored.count > 0 && ig_value_is_opaque(cluster->members.items[0]))
        build_opaque(gr, id, group, cluster->members.items[0]);
    else if (stored.count > 0)
        build_members(gr, id, group, stored);
    return stored.count > 0;
}

/* ---- Loops ---- */

/* The storage of each of a loop's parameters. Null if nothing needs the loop. */
static const size_t *parameter_storages(grouper *gr, const ig_cluster *cluster)
{
    const ig_value *loop = cluster->members.items[0];
    size_t *storages = IG_NEW(gr->region->arena, size_t, loop->arg_count);
    bool *is_read_later = IG_NEW(gr->region->arena, bool, loop->arg_count), is_needed = false;
    for (size_t i = 1; i < cluster->members.count; i++) {
        const ig_value *state = cluster->members.items[i];
        is_needed |= is_read_later[state->slot] = gr->storage_of[state->id] != 0;
        storages[state->slot] = gr->storage_of[state->id] - 1;
    }
    for (int i = 0; is_needed && i < loop->arg_count; i++) {
        ig_value *v = loop->args[i];
        if (i >= loop->loop->state_count) {
            storages[i] = storage_of(gr, v);
        } else if (!is_read_later[i]) {
            storages[i] = gr->storages.count;
            IG_PUSH(gr->region->arena, gr->storages,
                    (ig_storage){.role = IG_STORAGE_SCRATCH,
                                 .type = v->type,
                                 .bytes = (uint64_t)v->count * ingot_type_size(v->type),
                                 .origin = loop->origin});
        }
    }
    return is_needed ? storages : NULL;
}

/* Takes over the storages, the groups and the inner loops of a loop's body. */
static void adopt_body(grouper *gr, const ig_plan *body, const size_t *parameters)
{
    ig_arena *arena = gr->region->arena;
    size_t *adopted = IG_NEW(arena, size_t, body->storage_count);
    for (size_t s = 0; s < body->storage_count; s++) {
        ig_storage storage = body->storages[s];
        bool is_parameter = storage.role == IG_STORAGE_GIVEN;
        adopted[s] = is_parameter ? parameters[storage.offset] : gr->storages.count;
        storage.role = storage.role == IG_STORAGE_RESULT ? IG_STORAGE_SCRATCH : storage.role;
        if (!is_parameter)
            IG_PUSH(arena, gr->storages, storage);
    }
    for (size_t i = body->loop_count; i-- > 0;) {
        ig_plan_loop inner = body->loops[i];
        inner.first = gr->groups.count + body->group_count - inner.first;
        inner.end = gr->groups.count + body->group_count - inner.end;
        inner.condition = adopted[inner.condition];
        IG_PUSH(arena, gr->loops, inner);
    }
    for (size_t i = body->group_count; i-- > 0;) {
        ig_group group = body->groups[i];
        ig_group_tensor *tensors =
            IG_COPY(arena, ig_group_tensor, group.tensors, group.tensor_count);
        for (int t = 0; t < group.tensor_count; t++)
            tensors[t].storage = adopted[tensors[t].storage];
        group.tensors = tensors;
        IG_PUSH(arena, gr->groups, group);
    }
}

/* A copy of each initial state, and then the body. */
static void build_loop(grouper *gr, int id)
{
    const ig_cluster *cluster = &gr->fusion->clusters[id];
    const ig_value *v = cluster->members.items[0];
    const size_t *parameters = parameter_storages(gr, cluster);
    if (!parameters)
        return;
    ig_plan_loop loop = {.end = gr->groups.count,
                         .bound = v->loop->bound,
                         .condition = parameters[0],
                         .origin = v->origin};
    adopt_body(gr, ig_plan_body(gr->region, v), parameters);
    loop.first = gr->groups.count;
    IG_PUSH(gr->region->arena, gr->loops, loop);
    for (int i = 0; i < v->loop->state_count; i++) {
        ig_group copy = {.kind = IG_GROUP_ROWS,
                         .extents = {1, v->args[i]->count, 1, 1, 1},
                         .reason = cluster->reason};
        build_copy(gr, id, &copy, v->args[i], parameters[i], v->origin);
        IG_PUSH(gr->region->arena, gr->groups, copy);
    }
}

/* ---- The pass ---- */

/* Builds the clusters' groups, and leaves them and the loops in the order that they run. */
static void build_clusters(grouper *gr, ig_plan *plan)
{
    ig_arena *arena = gr->region->arena;
    for (int id = (int)gr->fusion->cluster_count; id-- > 0;) {
        ig_value_list members = gr->fusion->clusters[id].members;
        ig_group group;
        if (members.count > 0 && members.items[0]->kind == IG_LOOP)
            build_loop(gr, id);
        else if (build_group(gr, id, &group))
            IG_PUSH(arena, gr->groups, group);
    }
    size_t count = gr->groups.count;
    for (size_t i = 0; i < count / 2; i++) {
        ig_group group = gr->groups.items[i];
        gr->groups.items[i] = gr->groups.items[count - 1 - i];
        gr->groups.items[count - 1 - i] = group;
    }
    ig_plan_loop *loops = IG_NEW(arena, ig_plan_loop, gr->loops.count);
    for (size_t i = 0; i < gr->loops.count; i++) {
        loops[i] = gr->loops.items[gr->loops.count - 1 - i];
        loops[i].first = count - loops[i].first;
        loops[i].end = count - loops[i].end;
    }
    plan->loops = loops;
    plan->loop_count = gr->loops.count;
}

void ig_build_groups(const ig_region *region, const ig_fusion *fusion, ig_plan *plan)
{
    ig_arena *arena = region->arena;
    const uint64_t *state_buffers = region->options->state_buffers;
    const bool *is_large = ig_find_large_values(region);
    grouper gr = {.region = region,
                  .fusion = fusion,
                  .is_large = is_large,
                  .types = ig_choose_types(region, is_large),
                  .storage_of = IG_NEW(arena, size_t, region->g->values.count)};
    size_t *results = IG_NEW(arena, size_t, region->root_count);
    for (size_t i = 0; i < region->root_count; i++)
        results[i] = storage_of(&gr, region->roots[i]);

    gr.groups.capacity = fusion->cluster_count + (state_buffers ? region->root_count : 0);
    gr.groups.items = IG_NEW(arena, ig_group, gr.groups.capacity);
    build_clusters(&gr, plan);
    for (size_t i = 0; state_buffers && i < region->root_count; i++) {
        ig_group copy;
        if (state_buffers[i] != IG_NO_STATE_BUFFER &&
            build_state_copy(&gr, region->roots[i], state_buffers[i], &copy))
            IG_PUSH(arena, gr.groups, copy);
    }
    plan->groups = gr.groups.items;
    plan->group_count = gr.groups.count;
    plan->storages = gr.storages.items;
    plan->storage_count = gr.storages.count;
    plan->results = results;
}
