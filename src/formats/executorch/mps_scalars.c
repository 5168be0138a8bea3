/* The MPS exporter remembers the id that it gave a Python number, and does not forget it between
 * partitions. Where a later partition uses the same number, as each layer of a transformer does,
 * its operand is an id of the other partition. This finds those operands, and the graphs that they
 * mean. */
#include <string.h>

#include "base/checked.h"
#include "formats/executorch/mps.h"

/* An element-wise node of two operands. Only the second can be a number. */
typedef struct binary {
    uint64_t tag;
    int64_t first, second, result;
} binary;

typedef struct definition {
    const ig_mps_blob *blob;
    bool is_disputed; /* another graph has another number under the same key */
} definition;

typedef struct search {
    ig_model *model;
    ig_table definitions; /* by id, and by id with the kind of node and the shape that it meets */
    size_t certain, likely, doubtful;
} search;

static bool read_binary(const ig_mps_blob *blob, size_t place, binary *b)
{
    ig_mps_node node = ig_mps_node_at(blob, place);
    *b = (binary){node.tag, ig_flat_int(node.fields, 0, 4), ig_flat_int(node.fields, 1, 4),
                  ig_flat_int(node.fields, 2, 4)};
    bool is_binary = (b->tag >= IG_MPS_ADD && b->tag <= IG_MPS_MINIMUM) ||
                     (b->tag >= IG_MPS_EQ && b->tag <= IG_MPS_LT);
    return is_binary && (uint64_t)b->first < blob->values.count &&
           (uint64_t)b->result < blob->values.count;
}

static ig_declared declared(const search *s, const ig_mps_blob *blob, int64_t id)
{
    return ig_mps_declared(s->model, blob, id, "a node");
}

static ig_key use_key(const search *s, const ig_mps_blob *blob, binary b)
{
    ig_declared x = declared(s, blob, b.first);
    return ig_key_join(IG_KEY((uint64_t)b.second, b.tag),
                       ig_key_of(x.shape, (size_t)x.rank * sizeof *x.shape));
}

static bool is_number(const search *s, const ig_mps_blob *blob, int64_t id)
{
    if ((uint64_t)id >= blob->values.count || ig_mps_bytes(s->model, blob, id).size == 0)
        return false;
    ig_declared x = declared(s, blob, id);
    return x.rank == 1 && x.count == 1 && ig_mps_bytes(s->model, blob, id).size <= sizeof(int64_t);
}

static void define(search *s, ig_key key, const ig_mps_blob *blob, int64_t id)
{
    definition *earlier = ig_table_get(&s->definitions, key);
    if (!earlier) {
        ig_table_put(&s->model->arena, &s->definitions, key,
                     IG_COPY(&s->model->arena, definition, &(definition){.blob = blob}, 1));
        return;
    }
    ig_bytes a = ig_mps_bytes(s->model, earlier->blob, id), b = ig_mps_bytes(s->model, blob, id);
    earlier->is_disputed |= a.size != b.size || memcmp(a.data, b.data, a.size) != 0;
}

static void note_numbers(search *s, const ig_mps_blob *blob)
{
    binary b;
    for (size_t i = 0; i < blob->nodes.count; i++) {
        if (read_binary(blob, i, &b) && is_number(s, blob, b.second)) {
            define(s, IG_KEY((uint64_t)b.second), blob, b.second);
            define(s, use_key(s, blob, b), blob, b.second);
        }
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
static void find_lenders(search *s, ig_mps_blob *blob)
{
    const bool *is_accounted_for = find_accounted_for(s, blob);
    blob->lenders = IG_NEW(&s->model->arena, const ig_mps_blob *, blob->nodes.count);
    binary b;
    for (size_t i = 0; i < blob->nodes.count; i++) {
        if (!read_binary(blob, i, &b))
            continue;
        const definition *any = ig_table_get(&s->definitions, IG_KEY((uint64_t)b.second));
        if (!any || (b.second < b.result && is_number(s, blob, b.second)) ||
            !fits(s, blob, b, b.first))
            continue;
        bool is_certain = b.second >= b.result || !fits(s, blob, b, b.second);
        if (!is_certain && !is_accounted_for[b.second])
            continue;
        const definition *alike = ig_table_get(&s->definitions, use_key(s, blob, b));
        const definition *meant = alike ? alike : is_certain ? any : NULL;
        blob->lenders[i] = meant ? meant->blob : NULL;
        s->certain += is_certain;
        s->likely += !is_certain && alike;
        s->doubtful += !meant || meant->is_disputed;
    }
}

void ig_mps_find_lenders(ig_model *model, ig_mps_blob *const *blobs, size_t count,
                         const ig_logger *logger)
{
    search s = {.model = model};
    for (size_t i = 0; i < count; i++)
        note_numbers(&s, blobs[i]);
    for (size_t i = 0; i < count; i++)
        find_lenders(&s, blobs[i]);
    /* Without one operand that is plainly wrong, the others match by chance. */
    if (s.certain == 0) {
        for (size_t i = 0; i < count; i++)
            blobs[i]->lenders = NULL;
        return;
    }
    if (s.doubtful > 0)
        ig_damaged(model,
                   "its MPS partitions use the same scalars, which the exporter has given the "
                   "wrong ids, and %zu of them cannot be worked out; "
                   "export the model without the MPS partitioner",
                   s.doubtful);
    ig_log(logger, INGOT_LOG_WARNING,
           "%s: the MPS exporter gave %zu scalars the ids that they have in other partitions, and "
           "they were taken from there (%zu by their likeness to a node there); check the results, "
           "or export the model without the MPS partitioner",
           model->source, s.certain + s.likely, s.likely);
}
