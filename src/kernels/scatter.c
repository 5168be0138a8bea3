/* The generator for scatters. A thread reads one row's indices, and moves a few vectors of it. */
#include "kernels/thread_layout.h"

enum { THREADS = 128, MAX_VECTORS = 4, LINE_THREADS = 16, BUSY_THREADS = 2048 /* on each core */ };

static int count_vectors(const ig_gen *gen, int width)
{
    const int64_t *extents = gen->group->extents, in_row = extents[IG_VAR_N] / width;
    int64_t in_all = extents[IG_VAR_BATCH] * extents[IG_VAR_M] * in_row;
    int64_t most =
        ig_min(in_row / LINE_THREADS, in_all / ((int64_t)gen->limits->cores * BUSY_THREADS));
    most = ig_clamp(most, 1, gen->limits->compiles_slowly ? 2 : MAX_VECTORS);
    return (int)ig_ceil_pow2(most + 1) / 2;
}

static void write_vector(ig_point *p, const ig_store *store, kir_val is_wanted)
{
    ig_gen *gen = p->gen;
    const ig_group *group = gen->group;
    int tensor = store->tensor;
    kir_val address = ig_point_eval(p, group->address)[0].low;
    const ig_reg *updates = ig_point_eval(p, store->expr);
    ig_reg totals[IG_MAX_VECTOR_WIDTH];
    if (!group->is_distinct) {
        assert(group->op == IG_OP_MAX && group->tensors[tensor].type == INGOT_UINT32);
        ig_gen_atomic_max(gen, tensor, address, is_wanted, updates[0].low);
        return;
    }
    if (group->op != IG_OVERWRITE) {
        ig_gen_load(gen, tensor, address, p->width, is_wanted, totals);
        for (int element = 0; element < p->width; element++)
            totals[element] = ig_gen_op(gen->b, group->op, group->exprs[group->a].type,
                                        (ig_reg[]){totals[element], updates[element]});
        updates = totals;
    }
    ig_gen_store(gen, tensor, address, p->width, is_wanted, updates);
}

void ig_gen_scatter(ig_gen *gen)
{
    const ig_group *group = gen->group;
    ig_access access = {.width = IG_MAX_VECTOR_WIDTH};
    for (int i = 0; i < group->store_count; i++) {
        ig_access own = {.width = 1};
        ig_analyze_store_access(gen, &group->stores[i], IG_VAR_N, &own);
        access.width = (int)ig_min(access.width, own.width);
    }
    ig_thread_layout s = {.count = 3,
                          .vars = {IG_VAR_N, IG_VAR_M, IG_VAR_BATCH},
                          .width = access.width,
                          .vectors = count_vectors(gen, access.width),
                          .thread_group = 1};
    ig_gen_thread_layout(gen, THREADS, &s);
    gen->launch->schedule = ig_format(gen->arena, "%d threads, vector width %d, unrolled %dx",
                                      THREADS, s.width, s.vectors);
    kir_builder *b = gen->b;
    KIR_IF (b, s.is_real) {
        s.is_real = kir_bool(b, true);
        ig_point *row = ig_thread_layout_point(gen, &s, IG_VAR_N, s.width), *points[MAX_VECTORS];
        /* The updates are loaded first, so that their latency overlaps that of the indices. */
        for (int v = 0; v < s.vectors; v++) {
            kir_val column = kir_opk(b, KIR_ADD, s.firsts[IG_VAR_N], (uint32_t)(v * s.step));
            kir_val exists = ig_gen_in_range(gen, IG_VAR_N, column, v ? s.step * s.vectors : 1);
            points[v] = ig_point_within(row, IG_VAR_N, s.width, column, exists);
            for (int i = 0; i < group->store_count; i++)
                ig_point_preload(points[v], group->stores[i].expr);
        }
        kir_val mask = ig_point_eval(row, group->b)[0].low;
        for (int v = 0; v < s.vectors; v++) {
            for (int i = 0; i < group->store_count; i++)
                write_vector(points[v], &group->stores[i], kir_and(b, mask, points[v]->active));
        }
    }
    ig_gen_finish(gen);
}
