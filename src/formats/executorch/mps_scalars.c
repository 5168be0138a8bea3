/* Works around a fault in ExecuTorch's MPS exporter.
 *
 * The exporter remembers the id that it gave a Python number, and does not forget it between
 * partitions. Where a later partition uses the same number, as each layer of a transformer does,
 * its operand is a stale id: one of the other partition. A scatter's indices go the same way.
 *
 * An operand is taken from another partition only if that is the one way to read it. A program
 * with an operand that can be read in two ways is refused. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "formats/executorch/mps.h"

/* An element-wise node of two operands. Only the second can be a number. */
typedef struct binary {
    uint64_t tag;
    int64_t first, second, result;
} binary;

/* The constants that the exporter has remembered under one id. */
typedef struct definition {
    const ig_mps_blob *blob; /* the first to have one */
    bool has_conflict;       /* another blob has one that may differ */
} definition;

typedef struct search {
    ig_model *model;
    ig_table numbers, indices; /* from an id to its definition */
    size_t borrowed, ambiguous;
} search;

#define EXPORT_AGAIN \
    "export the model without the MPS partitioner, or as docs/using/executorch.md shows"

static bool read_binary(const ig_mps_blob *blob, size_t position, binary *b)
{
    ig_mps_node node = ig_mps_node_at(blob, position);
    *b = (binary){.tag = node.tag,
                  .first = ig_flat_int(node.fields, 0, 4),
                  .second = ig_flat_int(node.fields, 1, 4),
                  .result = ig_flat_int(node.fields, 2, 4)};
    bool is_binary = (b->tag >= IG_MPS_ADD && b->tag <= IG_MPS_MINIMUM) ||
                     (b->tag >= IG_MPS_EQ && b->tag <= IG_MPS_LT);
    return is_binary && (uint64_t)b->first < blob->values.count &&
           (uint64_t)b->result < blob->values.count;
}

static ig_declared declared(const search *s, const ig_mps_blob *blob, int64_t id)
{
    return ig_mps_declared(s->model, blob, id, "a node");
}

static bool is_number(const search *s, const ig_mps_blob *blob, int64_t id)
{
    if ((uint64_t)id >= blob->values.count || ig_mps_bytes(s->model, blob, id).size == 0)
        return false;
    ig_declared x = declared(s, blob, id);
    return x.rank == 1 && x.count == 1 && ig_mps_bytes(s->model, blob, id).size <= sizeof(int64_t);
}

/* A new number gets its id just before the node's result does. */
static bool defines_number(const search *s, const ig_mps_blob *blob, binary b)
{
    return b.result == b.second + 1 && is_number(s, blob, b.second);
}

/* -1 unless the node is a scatter. New indices get their id just after the node's result. */
static int64_t scatter_indices(const search *s, const ig_mps_blob *blob, size_t position,
                               bool *are_new)
{
    enum { RESULT = 1, INDICES = 3 };
    ig_mps_node node = ig_mps_node_at(blob, position);
    int64_t id = node.tag == IG_MPS_SCATTER ? ig_flat_int(node.fields, INDICES, 4) : -1;
    *are_new = (uint64_t)id < blob->values.count && id > ig_flat_int(node.fields, RESULT, 4) &&
               declared(s, blob, id).type == INGOT_INT64 &&
               ig_mps_bytes(s->model, blob, id).size > 0;
    return id;
}

/* Larger constants count as different, so that none has to be read. */
static bool are_same_number(const search *s, const ig_mps_blob *one, const ig_mps_blob *other,
                            int64_t id)
{
    ig_bytes a = ig_mps_bytes(s->model, one, id), b = ig_mps_bytes(s->model, other, id);
    return a.size == b.size && a.size <= sizeof(int64_t) && !memcmp(a.data, b.data, a.size);
}

static void define(search *s, ig_table *definitions, const ig_mps_blob *blob, int64_t id)
{
    definition *earlier = ig_table_get(definitions, IG_KEY((uint64_t)id));
    if (!earlier) {
        ig_table_put(&s->model->arena, definitions, IG_KEY((uint64_t)id),
                     IG_COPY(&s->model->arena, definition, &(definition){.blob = blob}, 1));
        return;
    }
    earlier->has_conflict |= !are_same_number(s, earlier->blob, blob, id);
}

static void note_definitions(search *s, const ig_mps_blob *blob)
{
    for (size_t i = 0; i < blob->nodes.count; i++) {
        binary b;
        bool are_new = false;
        int64_t indices = scatter_indices(s, blob, i, &are_new);
        if (are_new)
            define(s, &s->indices, blob, indices);
        else if (read_binary(blob, i, &b) && defines_number(s, blob, b))
            define(s, &s->numbers, blob, b.second);
    }
}

static int64_t extent_from_end(ig_declared x, int back)
{
    return back <= x.rank ? x.shape[x.rank - back] : 1;
}

/* Whether the first operand and the value `other` broadcast to the node's result. */
static bool fits(const search *s, const ig_mps_blob *blob, binary b, int64_t other)
{
    ig_declared x = declared(s, blob, b.first), y = declared(s, blob, other),
                result = declared(s, blob, b.result);
    bool all_fit = y.rank <= ig_max(result.rank, 1);
    for (int back = 1; back <= result.rank; back++) {
        int64_t mine = extent_from_end(x, back), theirs = extent_from_end(y, back);
        all_fit &= (mine == 1 ? theirs : mine) == extent_from_end(result, back) &&
                   (mine == theirs || mine == 1 || theirs == 1);
    }
    return all_fit;
}

/* The exporter writes no dead code, so an operand that nothing else accounts for is genuine. */
static bool *find_accounted_for(const search *s, const ig_mps_blob *blob)
{
    ig_arena *arena = &s->model->arena;
    ig_mps_ids ids = {0};
    for (size_t i = 0; i < blob->outputs.count; i++)
        IG_PUSH(arena, ids, ig_flat_int_at(blob->outputs, i));
    for (size_t i = 0; i < blob->nodes.count; i++) {
        binary b;
        ig_mps_node node = ig_mps_node_at(blob, i);
        if (read_binary(blob, i, &b))
            IG_PUSH(arena, ids, b.first);
        else if (node.tag != IG_MPS_CAST)
            ig_mps_list_ids(arena, node, "tT", &ids);
        size_t first_result = ids.count;
        ig_mps_list_ids(arena, node, "oO", &ids);
        if (ids.count > first_result) /* further results may go unused */
            ids.items[first_result] = -1;
    }
    bool *is_accounted_for = IG_NEW(arena, bool, blob->values.count);
    for (size_t i = 0; i < ids.count; i++) {
        if ((uint64_t)ids.items[i] < blob->values.count)
            is_accounted_for[ids.items[i]] = true;
    }
    return is_accounted_for;
}

/* Ids are given out in order, so an operand's is below its result's. */
static bool may_be_own(const search *s, const ig_mps_blob *blob, binary b)
{
    return b.second >= 0 && b.second < b.result && fits(s, blob, b, b.second);
}

/* For each value, how many nodes could have it as their second operand. */
static size_t *count_readers(const search *s, const ig_mps_blob *blob)
{
    size_t *counts = IG_NEW(&s->model->arena, size_t, blob->values.count);
    binary b;
    for (size_t i = 0; i < blob->nodes.count; i++) {
        if (read_binary(blob, i, &b) && may_be_own(s, blob, b))
            counts[b.second]++;
    }
    return counts;
}

static void find_scalar_sources(search *s, ig_mps_blob *blob)
{
    const bool *is_accounted_for = find_accounted_for(s, blob);
    const size_t *readers = count_readers(s, blob);
    blob->scalar_sources = IG_NEW(&s->model->arena, const ig_mps_blob *, blob->nodes.count);
    binary b;
    for (size_t i = 0; i < blob->nodes.count; i++) {
        if (!read_binary(blob, i, &b) || defines_number(s, blob, b) || !fits(s, blob, b, b.first))
            continue;
        const definition *number = ig_table_get(&s->numbers, IG_KEY((uint64_t)b.second));
        if (!number)
            continue;
        if (!may_be_own(s, blob, b)) {
            blob->scalar_sources[i] = number->blob;
            s->borrowed++;
            s->ambiguous += number->has_conflict;
        } else if (is_accounted_for[b.second] || readers[b.second] > 1) {
            /* Both readings fit, which is harmless only if they are the same number. */
            s->ambiguous += number->has_conflict || !is_number(s, blob, b.second) ||
                            !are_same_number(s, blob, number->blob, b.second);
        }
    }
}

/* Indices are never borrowed, so any that are not plainly the blob's own are in doubt. */
static void check_indices(search *s, const ig_mps_blob *blob)
{
    bool *is_own = IG_NEW(&s->model->arena, bool, blob->values.count);
    for (size_t i = 0; i < blob->nodes.count; i++) {
        bool are_new = false;
        int64_t id = scatter_indices(s, blob, i, &are_new);
        const definition *known = ig_table_get(&s->indices, IG_KEY((uint64_t)id));
        if (are_new)
            is_own[id] = true;
        else if (known)
            s->ambiguous +=
                known->has_conflict || (uint64_t)id >= blob->values.count || !is_own[id];
    }
}

void ig_mps_find_scalar_sources(ig_model *model, ig_mps_blob_list used, ig_mps_blob_list others,
                                const ig_logger *logger)
{
    search s = {.model = model};
    for (size_t i = 0; i < used.count; i++)
        note_definitions(&s, used.items[i]);
    for (size_t i = 0; i < others.count; i++)
        note_definitions(&s, others.items[i]);
    for (size_t i = 0; i < used.count; i++) {
        if (used.items[i]->has_fresh_ids)
            continue;
        find_scalar_sources(&s, used.items[i]);
        check_indices(&s, used.items[i]);
    }
    if (s.ambiguous > 0)
        ig_damaged(model,
                   "the MPS exporter reuses a constant's id from one partition in the next, and "
                   "here %zu operand(s) could mean either partition's value; " EXPORT_AGAIN,
                   s.ambiguous);
    if (s.borrowed > 0)
        ig_log(logger, INGOT_LOG_NOTICE,
               "%s: the MPS exporter gave %zu scalars the ids that they have in other partitions, "
               "and they were taken from there",
               model->source, s.borrowed);
}

/* The exporter labels a number with the type of the other operand, so a float beside an int32
 * tensor looks like an int32 tensor of one element. Integers within 2^23 of zero have the bits of a
 * subnormal or a NaN, which no model writes, and a float would not give an int32 result. */
void ig_mps_check_labels(ig_model *model, const ig_mps_blob *blob)
{
    const search s = {.model = model};
    binary b;
    for (size_t i = 0; i < blob->nodes.count; i++) {
        if (!read_binary(blob, i, &b) || declared(&s, blob, b.result).type == INGOT_INT32)
            continue;
        const ig_mps_blob *owner =
            blob->scalar_sources && blob->scalar_sources[i] ? blob->scalar_sources[i] : blob;
        if (!is_number(&s, owner, b.second) || declared(&s, owner, b.second).type != INGOT_INT32)
            continue;
        ig_bytes bytes = ig_mps_bytes(model, owner, b.second);
        float number = 0;
        if (bytes.size == sizeof number)
            memcpy(&number, bytes.data, sizeof number);
        if (isnormal(number) || isinf(number))
            ig_damaged(model,
                       "MPS node %zu has a scalar that is labelled int32 and may be the float %g, "
                       "which the exporter labels the same; " EXPORT_AGAIN,
                       i, number);
    }
}
