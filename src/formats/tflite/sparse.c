/* Expands sparse constants. The file walks a tree with one level for each axis, and then one for
 * each axis of a block. A level is dense, or lists the children that it has, as CSR does. */
#include <string.h>

#include "formats/tflite/reader.h"

enum { TRAVERSAL_ORDER, BLOCK_MAP, LEVELS };
enum { LEVEL_FORMAT, LEVEL_SIZE, LEVEL_SEGMENTS, LEVEL_INDICES = 4 };

typedef struct level {
    bool is_dense;
    int64_t extent, stride; /* the stride is in the dense tensor */
    ig_flat_vector segments, indices;
} level;

typedef struct expansion {
    ig_tfl_reader *r;
    ig_flat_table sparsity;
    ig_bytes values; /* those that are left */
    const ig_weights *dense;
    char *data;
    level levels[2 * INGOT_MAX_RANK];
    int level_count;
} expansion;

static void require(const expansion *e, bool holds, const char *what)
{
    if (!holds)
        ig_tfl_invalid(e->r, "%s", what);
}

/* A union of tables that each hold a list: of int32, uint16 or uint8. */
static ig_flat_vector index_list(const expansion *e, ig_flat_table table, int slot)
{
    uint64_t kind = ig_flat_uint(table, slot, 1);
    require(e, kind >= 1 && kind <= 3, "a level has no list of a known type");
    return ig_flat_list(ig_flat_child(table, slot + 1), 0, 8 >> kind);
}

/* From the innermost level outwards, so that each takes its part of what is left of its axis. */
static void read_levels(expansion *e)
{
    const int rank = e->dense->rank;
    ig_flat_vector order = ig_flat_list(e->sparsity, TRAVERSAL_ORDER, 4);
    ig_flat_vector blocks = ig_flat_list(e->sparsity, BLOCK_MAP, 4);
    ig_flat_vector levels = ig_flat_list(e->sparsity, LEVELS, 4);
    require(e, blocks.count <= (size_t)rank && levels.count == (size_t)rank + blocks.count,
            "its levels do not match its axes");
    e->level_count = (int)levels.count;
    int64_t extents[INGOT_MAX_RANK], strides[INGOT_MAX_RANK], stride = 1;
    for (int axis = rank; axis-- > 0; stride *= extents[axis]) {
        extents[axis] = e->dense->shape[axis];
        strides[axis] = stride;
    }
    uint64_t seen = 0;
    for (int i = e->level_count; i-- > 0;) {
        uint64_t place = ig_flat_uint_at(order, (uint64_t)i);
        bool is_block = i >= rank;
        require(e,
                place < levels.count && (place >= (uint64_t)rank) == is_block &&
                    !(seen & IG_BIT(place)),
                "its traversal order is no order of its axes");
        seen |= IG_BIT(place);
        uint64_t axis = is_block ? ig_flat_uint_at(blocks, place - (uint64_t)rank) : place;
        require(e, axis < (uint64_t)rank, "a block lies along no axis");
        ig_flat_table table = ig_flat_child_at(levels, (uint64_t)i);
        int64_t size = ig_flat_int(table, LEVEL_SIZE, 4);
        level *l = &e->levels[i];
        *l = (level){.is_dense = ig_flat_uint(table, LEVEL_FORMAT, 1) == 0,
                     .extent = is_block ? size : extents[axis],
                     .stride = strides[axis]};
        require(e,
                l->extent > 0 && extents[axis] % l->extent == 0 &&
                    (!l->is_dense || size == l->extent),
                "a level's size does not fit its shape");
        extents[axis] /= l->extent;
        strides[axis] *= l->extent;
        if (l->is_dense)
            continue;
        l->segments = index_list(e, table, LEVEL_SEGMENTS);
        l->indices = index_list(e, table, LEVEL_INDICES);
    }
}

/* `node` counts among those of its level, and `position` is where its elements begin. */
static void walk(expansion *e, int depth, uint64_t node, int64_t position)
{
    if (depth == e->level_count) {
        size_t size = ingot_type_size(e->dense->type);
        require(e, e->values.size >= size, "it has too few values");
        memcpy(e->data + (size_t)position * size, e->values.data, size);
        e->values = (ig_bytes){e->values.data + size, e->values.size - size};
        return;
    }
    const level *l = &e->levels[depth];
    uint64_t extent = (uint64_t)l->extent;
    uint64_t first = l->is_dense ? node * extent : ig_flat_uint_at(l->segments, node);
    uint64_t end = l->is_dense ? first + extent : ig_flat_uint_at(l->segments, node + 1);
    require(e, first <= end, "its segments are out of order");
    ig_tfl_spend(e->r, end - first);
    for (uint64_t child = first; child < end; child++) {
        uint64_t index = l->is_dense ? child - first : ig_flat_uint_at(l->indices, child);
        require(e, index < extent, "an index lies outside its shape");
        walk(e, depth + 1, child, position + (int64_t)index * l->stride);
    }
}

static void expand(void *context)
{
    expansion *e = context;
    ig_tfl_reader *r = e->r;
    if (e->dense->packed_bits)
        ig_tfl_unsupported(r, "it has %d-bit values, which are supported only in dense tensors",
                           e->dense->packed_bits);
    if (e->dense->count > 0)
        read_levels(e);
    ig_model_keep(r->model, e->values.data, e->values.size);
    /* A sparse tensor stands for a large one by design. */
    size_t before = r->arena->bytes;
    e->data = ig_alloc(r->arena, (size_t)e->dense->count, ingot_type_size(e->dense->type));
    r->allowance +=
        ig_min((int64_t)(r->arena->bytes - before), 2 * (int64_t)ig_weights_bytes(e->dense));
    if (e->dense->count > 0)
        walk(e, 0, 0, 0);
}

void ig_tfl_expand(ig_tfl_reader *r, const char *name, ig_flat_table sparsity, ig_bytes values,
                   ig_weights *dense)
{
    /* Each call of a subgraph asks for its constants again. */
    ig_key key = ig_key_join(IG_KEY(sparsity.at, (uintptr_t)values.data, dense->type),
                             ig_key_of(dense->shape, (size_t)dense->rank * sizeof *dense->shape));
    expansion e = {.r = r, .sparsity = sparsity, .values = values, .dense = dense};
    e.data = dense->packed_bits ? NULL : ig_table_get(&r->expanded, key);
    ingot_error error;
    if (!e.data && ig_protect(r->arena, expand, &e, &error) != INGOT_OK) {
        ig_error_context(&error, "expanding sparse tensor '%s'", name);
        ig_raise_error(r->arena, &error);
    }
    ig_table_put(r->arena, &r->expanded, key, e.data);
    dense->data = e.data;
    dense->source = NULL;
}
