/* The generator for scatters. A thread reads one row's indices, and moves a few vectors of it. */
#include "kernels/thread_layout.h"

enum {
    THREADS = 128,
    MAX_THREADS = 512,
    MAX_VECTORS = 4,
    LINE_THREADS = 16,
    BUSY_THREADS = 2048 /* on each core */
};

/* A workgroup of single elements ends sooner than the GPU can start the next. */
static int count_threads(const ig_gen *gen, int width)
{
    const int64_t *extents = gen->nominal;
    int64_t vectors = extents[IG_VAR_BATCH] * extents[IG_VAR_M] * extents[IG_VAR_N] / width;
    bool is_bound_by_starts = width == 1 && vectors >= (int64_t)gen->limits->cores * BUSY_THREADS;
    return is_bound_by_starts && !ig_has_few_registers(gen) ? MAX_THREADS : THREADS;
}

static int count_vectors(const ig_gen *gen, int width)
{
    const int64_t *extents = gen->group->extents, in_row = extents[IG_VAR_N] / width;
    int64_t in_all = extents[IG_VAR_BATCH] * extents[IG_VAR_M] * in_row;
    int64_t most =
        ig_min(in_row / LINE_THREADS, in_all / ((int64_t)gen->limits->cores * BUSY_THREADS));
    most = ig_clamp(most, 1, gen->limits->compiles_slowly ? 2 : MAX_VECTORS);
    return (int)ig_ceil_pow2(most + 1) / 2;
}

/* With enough threads to hide the wait for the mask, the updates that it drops are not read. A
 * gather among them still is, since a bad index must fail the run. */
static bool skips_masked_rows(const ig_gen *gen)
{
    const ig_group *group = gen->group;
    bool skips =
        group->extents[IG_VAR_N] > 1 &&
        group->extents[IG_VAR_BATCH] * group->extents[IG_VAR_M] * group->extents[IG_VAR_N] >=
            (int64_t)gen->limits->cores * BUSY_THREADS * IG_MAX_VECTOR_WIDTH;
    for (int i = 0; i < group->store_count; i++)
        skips &= group->exprs[group->stores[i].expr].vars >> IG_VAR_GATHERED == 0;
    return skips;
}

/* Floats with no sign are ordered as their signed bits are, and the others against their unsigned
 * bits. A NaN gets the sign with which it beats them all. */
static void combine_atomically(ig_gen *gen, int tensor, kir_val address, kir_val is_wanted,
                               kir_val x)
{
    kir_builder *b = gen->b;
    ingot_type type = gen->group->tensors[tensor].type;
    bool is_max = gen->group->op == IG_OP_MAX;
    kir_op op = gen->group->op == IG_OP_ADD ? KIR_ADD
                : type == INGOT_UINT32      ? (is_max ? KIR_UMAX : KIR_UMIN)
                                            : (is_max ? KIR_SMAX : KIR_SMIN);
    assert(ingot_type_size(type) == 4 && (type != INGOT_FLOAT32 || op != KIR_ADD));
    if (type == INGOT_FLOAT32) {
        x = kir_select(b, kir_op1(b, KIR_IS_NAN, x), kir_word(b, is_max ? 0x7fc00000 : 0xffc00000),
                       ig_gen_to_word(b, x));
        kir_val has_sign = kir_opk(b, KIR_SLT, x, 0);
        ig_gen_atomic(gen, is_max ? KIR_UMIN : KIR_UMAX, tensor, address,
                      kir_and(b, is_wanted, has_sign), x);
        is_wanted = kir_and(b, is_wanted, kir_op1(b, KIR_NOT, has_sign));
    }
    ig_gen_atomic(gen, op, tensor, address, is_wanted, x);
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
        combine_atomically(gen, tensor, address, is_wanted, updates[0].low);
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
    ig_access access = {.width = group->is_distinct ? IG_MAX_VECTOR_WIDTH : 1};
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
    int threads = ig_gen_fit_threads(gen, count_threads(gen, s.width));
    ig_gen_thread_layout(gen, threads, &s);
    gen->launch->schedule = ig_format(gen->arena, "%d threads, vector width %d, unrolled %dx",
                                      threads, s.width, s.vectors);
    kir_builder *b = gen->b;
    KIR_IF (b, s.is_real) {
        s.is_real = kir_bool(b, true);
        ig_point *row = ig_thread_layout_point(gen, &s, IG_VAR_N, s.width), *points[MAX_VECTORS];
        kir_val is_read = kir_bool(b, true);
        if (skips_masked_rows(gen))
            is_read = ig_point_eval(row, group->b)[0].low;
        /* The updates are loaded first, so that their latency overlaps that of the indices. */
        for (int v = 0; v < s.vectors; v++) {
            kir_val column = kir_opk(b, KIR_ADD, s.firsts[IG_VAR_N], (uint32_t)(v * s.step));
            kir_val exists = ig_gen_in_range(gen, IG_VAR_N, column, v ? s.step * s.vectors : 1);
            points[v] =
                ig_point_within(row, IG_VAR_N, s.width, column, kir_and(b, exists, is_read));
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
