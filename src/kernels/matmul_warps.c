/* The generator for matmuls on warps: its division of the work, its epilogue and its split K. */
#include <float.h>

#include "kernels/accumulator_epilogue.h"
#include "kernels/matmul_warps_kernel.h"

enum {
    LOOKAHEAD_SUMS = 32, /* that the epilogue's loads run ahead by */
    MAX_EARLY_SUMS = 16 /* a thread with no more issues the epilogue's loads before the main loop */
};

static bool has_corrections(const ig_warp_matmul *p)
{
    return p->s.a_has_low || p->s.b_has_low;
}

/* ---- The epilogue ---- */

/* An infinite operand makes its corrections NaN, through inf - inf or inf * 0. The sum of the high
 * parts is then the answer by itself. */
static kir_val read_sum(const void *context, int block, int index)
{
    const ig_warp_matmul *p = context;
    kir_builder *b = p->gen->b;
    kir_val sum = ig_float_at(b, kir_get(b, p->sums[block][index / 4]), index % 4);
    if (!has_corrections(p))
        return sum;
    kir_val correction = ig_float_at(b, kir_get(b, p->corrections[block][index / 4]), index % 4);
    kir_val is_finite = kir_opf(b, KIR_FLE, kir_op1(b, KIR_FABS, correction), FLT_MAX);
    return kir_select(b, is_finite, kir_op2(b, KIR_FADD, sum, correction), sum);
}

/* Partial sums are ordered by their vector among a thread's, and then by thread. */
static void store_partial_sums(const ig_warp_matmul *p, const ig_fragments *fragments)
{
    kir_builder *b = p->gen->b;
    int width = p->s.width, threads = ig_warp_threads(&p->s);
    kir_val *sums = IG_NEW(p->gen->arena, kir_val, ig_warp_sums(&p->s));
    for (int i = 0; i < ig_warp_sums(&p->s); i += width)
        ig_fragments_read(fragments, i / width, sums + i);
    for (int i = 0; i < ig_warp_sums(&p->s); i += 4)
        ig_store_quad(b, p->array,
                      kir_opk(b, KIR_ADD, kir_thread_index(b), (uint32_t)(i / 4 * threads)),
                      sums + i);
}

/* Of the fragment `warp_k` past `number`, as the warps at `sender` along K left it. */
static void load_partial_sums(const ig_warp_matmul *p, int sender, int number, kir_val *sums)
{
    kir_builder *b = p->gen->b;
    uint32_t width = (uint32_t)p->s.width, threads = (uint32_t)ig_warp_threads(&p->s);
    uint32_t peers = threads / (uint32_t)p->s.warps_k;
    kir_val first = kir_opk(b, KIR_MUL, p->warp_k, width);
    kir_val slot = kir_mad(b, kir_opk(b, KIR_UDIV, first, 4), threads,
                           kir_opk(b, KIR_UMOD, kir_thread_index(b), peers));
    slot = kir_opk(b, KIR_ADD, slot,
                   (uint32_t)number * width / 4 * threads + (uint32_t)sender * peers);
    for (uint32_t i = 0; i < width; i++) {
        if (width < 4) {
            kir_val word =
                kir_mad(b, slot, 4, kir_opk(b, KIR_ADD, kir_opk(b, KIR_UMOD, first, 4), i));
            sums[i] = kir_op1(b, KIR_BITS_TO_FLOAT, kir_shared_load_word(b, p->array, word));
        } else if (i % 4 == 0) {
            ig_load_quad(b, p->array, kir_opk(b, KIR_ADD, slot, i / 4 * threads), sums + i);
        }
    }
}

/* Each of the warps along K finishes its share of their fragments. It adds the partial sums in a
 * fixed order, so the result has the same bits in every run. */
static void finish_split(const ig_warp_matmul *p, const ig_fragments *fragments)
{
    kir_builder *b = p->gen->b;
    kir_barrier(b);
    store_partial_sums(p, fragments);
    kir_barrier(b);
    for (int number = 0; number < ig_warp_sums(&p->s) / p->s.width; number += p->s.warps_k) {
        kir_val sums[IG_MAX_VECTOR_WIDTH] = {0}, part[IG_MAX_VECTOR_WIDTH] = {0};
        load_partial_sums(p, 0, number, sums);
        for (int sender = 1; sender < p->s.warps_k; sender++) {
            load_partial_sums(p, sender, number, part);
            for (int i = 0; i < p->s.width; i++)
                sums[i] = ig_add_sums(p->gen, sums[i], part[i]);
        }
        ig_fragments_finish(fragments, number, sums);
    }
}

/* ---- The kernel ---- */

static void describe(const ig_warp_matmul *p)
{
    static const char *const types[] = {[KIR_MMA_FLOAT16] = "f16",
                                        [KIR_MMA_BFLOAT16] = "bf16",
                                        [KIR_MMA_TF32] = "TF32",
                                        [KIR_MMA_BYTES] = "int8"};
    static const char *const copies[] = {
        [IG_COPY_REGISTERS] = "registers", [IG_COPY_ASYNC] = "cp.async"};
    const ig_warp_schedule *s = &p->s;
    const char *chain = s->chain ? ig_format(p->gen->arena, " in chains of %d", s->chain) : "";
    p->gen->launch->schedule =
        ig_format(p->gen->arena,
                  "%s, %dx%s%s, tile %dx%dx%d, %dx%dx%d warps, %d stages, %d per core, %s and %s",
                  s->in_warpgroups ? "wgmma" : "mma.sync", 1 + s->a_has_low + s->b_has_low,
                  types[p->type], chain, s->a.outer, s->b.outer, s->a.k, s->warps_m, s->warps_n,
                  s->warps_k, s->stages, s->resident, copies[s->a.copy], copies[s->b.copy]);
}

static void divide_work(ig_warp_matmul *p)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    const ig_warp_schedule *s = &p->s;
    ig_gen_matmul_grid(gen, s->a.outer, s->b.outer, p->firsts);
    p->steps = kir_opk(b, KIR_UDIV,
                       kir_opk(b, KIR_ADD, ig_gen_extent(gen, IG_VAR_K), (uint32_t)s->a.k - 1),
                       (uint32_t)s->a.k);
    kir_val warp = kir_subgroup_index(b), row = kir_opk(b, KIR_UDIV, warp, (uint32_t)s->warps_n);
    p->warp_n = kir_opk(b, KIR_UMOD, warp, (uint32_t)s->warps_n);
    p->warp_m = kir_opk(b, KIR_UMOD, row, (uint32_t)s->warps_m);
    p->warp_k = kir_opk(b, KIR_UDIV, row, (uint32_t)s->warps_m);
    for (int i = 0; i < s->blocks_m; i++) {
        for (int j = 0; j < 2 * s->blocks_n; j++) {
            p->sums[i][j] = kir_local(b, kir_zero(b, KIR_WORD4));
            if (has_corrections(p))
                p->corrections[i][j] = kir_local(b, kir_zero(b, KIR_WORD4));
        }
    }
}

static void multiply_and_finish(ig_warp_matmul *p)
{
    kir_builder *b = p->gen->b;
    const ig_warp_schedule *s = &p->s;
    int count = ig_warp_sums(s) / s->width, owned = count / s->warps_k;
    int rows = s->blocks_m * IG_BLOCK_SIDE, columns = s->blocks_n * IG_BLOCK_SIDE;
    ig_fragments fragments = ig_fragments_create(
        (ig_fragments){.gen = p->gen,
                       .batch = p->firsts[IG_VAR_BATCH],
                       .row = kir_mad(b, p->warp_m, (uint32_t)rows, p->firsts[IG_VAR_M]),
                       .column = kir_mad(b, p->warp_n, (uint32_t)columns, p->firsts[IG_VAR_N]),
                       .tile_m = s->a.outer,
                       .tile_n = s->b.outer,
                       .columns = columns,
                       .width = s->width,
                       .block_rows = IG_BLOCK_SIDE,
                       .read_sum = read_sum,
                       .context = p},
        count);
    int early = owned * s->width <= MAX_EARLY_SUMS ? owned : 0;
    ig_ring_start(p);
    ig_fragments_preload(&fragments, 0, early, s->warps_k, p->warp_k);
    ig_warp_multiply(p);
    if (s->warps_k == 1) {
        ig_fragments_finish_all(&fragments, count, early, LOOKAHEAD_SUMS / s->width);
        return;
    }
    ig_fragments_preload(&fragments, 0, owned - early, s->warps_k, p->warp_k);
    finish_split(p, &fragments);
}

bool ig_gen_matmul_in_warps(ig_gen *gen)
{
    ig_warp_matmul p = {.gen = gen};
    if (!ig_schedule_warps(gen, &p.s))
        return false;
    ingot_type type = p.s.a.atom.type;
    p.type = ig_is_byte(type)        ? KIR_MMA_BYTES
             : type == INGOT_FLOAT32 ? KIR_MMA_TF32
             : type == INGOT_FLOAT16 ? KIR_MMA_FLOAT16
                                     : KIR_MMA_BFLOAT16;
    describe(&p);
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)ig_warp_threads(&p.s),
                                   .subgroup_size = IG_WARP_THREADS,
                                   .resident_groups = (uint32_t)p.s.resident});
    p.array = kir_shared_array(gen->b, 4, (uint32_t)ig_warp_shared_size(&p.s));
    divide_work(&p);
    multiply_and_finish(&p);
    ig_gen_finish(gen);
    return true;
}
