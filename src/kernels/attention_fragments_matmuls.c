/* The two matmuls of flash attention, by mma.sync or by wgmma. Both leave the same layout. */
#include "kernels/attention_fragments.h"

enum { SIDE = IG_FRAGMENT_SIDE, BLOCK = 8 };

/* ---- One subgroup: mma.sync ---- */

/* A position in a tile: the subgroup's own part, which may be none, and a constant. */
typedef struct coordinate {
    kir_val base;
    int offset;
} coordinate;

/* Loads 16 x 16 elements as four blocks. They go first along "outer" for a left operand, and first
 * along K for a right one. */
static kir_val load_square(const ig_flash_matmuls *m, const ig_operand *o, kir_val stage,
                           coordinate outer, coordinate k)
{
    kir_builder *b = m->b;
    bool is_left = o->outer_var == IG_VAR_M;
    coordinate line = o->is_along_k ? outer : k, along = o->is_along_k ? k : outer;
    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), IG_FRAGMENT_THREADS);
    kir_val low = kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, lane, BLOCK), 2);
    kir_val high = kir_opk(b, KIR_UDIV, lane, 2 * BLOCK);
    bool has_lines_first = is_left == o->is_along_k;
    kir_val own_line =
        kir_mad(b, has_lines_first ? low : high, BLOCK, kir_opk(b, KIR_UMOD, lane, BLOCK));
    kir_val vector =
        kir_add(b, has_lines_first ? high : low, kir_opk(b, KIR_UDIV, along.base, BLOCK));
    kir_val slot =
        kir_add(b, ig_operand_slot(b, o, kir_add(b, own_line, line.base), vector), stage);
    /* The constants come last, so that all of a tile's loads share one address. */
    int offset = line.offset * ig_operand_pitch(o) + along.offset / BLOCK;
    return kir_fragment_load(b, m->array, kir_opk(b, KIR_ADD, slot, (uint32_t)offset),
                             !o->is_along_k);
}

/* Adds x * y to the eight floats at `sums`, for 16 columns. */
static void multiply_square(kir_builder *b, kir_val x, kir_val y, kir_val *sums)
{
    for (int half = 0; half < 2; half++, sums += 4) {
        kir_val right[2], words[4];
        for (int i = 0; i < 2; i++)
            right[i] = kir_extract(b, y, 2 * half + i);
        for (int i = 0; i < 4; i++)
            words[i] = kir_op1(b, KIR_FLOAT_TO_BITS, sums[i]);
        kir_val result = kir_fragment_mma(b, KIR_MMA_FLOAT16, x, kir_vector(b, right, 2),
                                          kir_vector(b, words, 4));
        for (int i = 0; i < 4; i++)
            sums[i] = kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, result, i));
    }
}

static void load_queries(ig_flash_matmuls *m, ig_arena *arena)
{
    const ig_flash_schedule *s = m->s;
    kir_val zero = kir_word(m->b, 0);
    int count = s->head_k / SIDE * s->atoms;
    m->queries = IG_NEW(arena, kir_val, count);
    for (int i = 0; i < count; i++)
        m->queries[i] =
            load_square(m, &s->heads.q, zero, (coordinate){m->first_row, i % s->atoms * SIDE},
                        (coordinate){zero, i / s->atoms * SIDE});
}

static void multiply_keys_in_subgroup(const ig_flash_matmuls *m, kir_val stage)
{
    kir_builder *b = m->b;
    const ig_flash_schedule *s = m->s;
    for (int i = 0; i < ig_flash_score_count(s); i++)
        m->dots[i] = kir_float(b, 0);
    for (int k = 0; k < s->head_k; k += SIDE) {
        for (int key = 0; key < s->own_keys; key += SIDE) {
            kir_val keys = load_square(m, &s->heads.k, stage, (coordinate){m->first_key, key},
                                       (coordinate){kir_word(b, 0), k});
            for (int atom = 0; atom < s->atoms; atom++)
                multiply_square(b, m->queries[k / SIDE * s->atoms + atom], keys,
                                m->dots + (atom * s->own_keys + key) / 2);
        }
    }
}

static void multiply_values_in_subgroup(const ig_flash_matmuls *m, kir_val stage,
                                        const kir_val *weights)
{
    kir_builder *b = m->b;
    const ig_flash_schedule *s = m->s;
    for (int key = 0; key < s->own_keys; key += SIDE) {
        for (int n = 0; n < s->head_n; n += SIDE) {
            kir_val values = load_square(m, &s->heads.v, stage, (coordinate){kir_word(b, 0), n},
                                         (coordinate){m->first_key, key});
            for (int atom = 0; atom < s->atoms; atom++) {
                kir_val sums[8];
                int first = (atom * s->head_n + n) / 2;
                for (int i = 0; i < 8; i++)
                    sums[i] = ig_flash_sum(m, first + i);
                multiply_square(b, kir_vector(b, weights + (atom * s->own_keys + key) / 4, 4),
                                values, sums);
                for (int i = 0; i < 8; i++)
                    ig_flash_set_sum(m, first + i, sums[i]);
            }
        }
    }
}

/* ---- Four subgroups together: wgmma ---- */

/* Describes the part of Q or K that starts at `k`. */
static kir_val describe_along_k(const ig_flash_matmuls *m, const ig_operand *o, kir_val first,
                                int k)
{
    int offset = o->start + k / o->k * ig_operand_size(o) + k % o->k / BLOCK;
    return kir_tile_descriptor(m->b, m->array, kir_opk(m->b, KIR_ADD, first, (uint32_t)offset), 0);
}

static void multiply_keys_in_warpgroup(const ig_flash_matmuls *m, kir_val stage)
{
    kir_builder *b = m->b;
    const ig_heads *h = &m->s->heads;
    kir_val rows = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UDIV, m->first_row, KIR_WARPGROUP_M),
                           KIR_WARPGROUP_M * (uint32_t)ig_operand_pitch(&h->q));
    kir_warpgroup_begin(b);
    for (int k = 0; k < m->s->head_k; k += KIR_WARPGROUP_K)
        kir_warpgroup_mma(b, m->dot_accumulator,
                          (kir_warpgroup_operands){.a = describe_along_k(m, &h->q, rows, k),
                                                   .b = describe_along_k(m, &h->k, stage, k),
                                                   .adds = kir_bool(b, k > 0)});
    kir_warpgroup_commit(b);
}

static void multiply_values_in_warpgroup(const ig_flash_matmuls *m, kir_val stage,
                                         const kir_val *weights)
{
    kir_builder *b = m->b;
    const ig_operand *v = &m->s->heads.v;
    kir_warpgroup_begin(b);
    for (int key = 0; key < m->s->own_keys; key += KIR_WARPGROUP_K) {
        kir_val first =
            kir_opk(b, KIR_ADD, stage, (uint32_t)(v->start + key * ig_operand_pitch(v)));
        kir_warpgroup_mma(
            b, m->sum_accumulator,
            (kir_warpgroup_operands){
                .a = kir_vector(b, weights + key / 4, 4),
                .b = kir_tile_descriptor(b, m->array, first, (uint32_t)ig_operand_size(v)),
                .b_is_along_n = true,
                .adds = kir_bool(b, true)});
    }
    kir_warpgroup_commit(b);
}

/* ---- Either ---- */

void ig_flash_matmuls_start(ig_flash_matmuls *m, ig_arena *arena)
{
    kir_builder *b = m->b;
    const ig_flash_schedule *s = m->s;
    if (s->uses_warpgroups) {
        m->dot_accumulator = kir_accumulator_create(b, (uint32_t)s->own_keys);
        m->sum_accumulator = kir_accumulator_create(b, (uint32_t)s->head_n);
        for (int i = 0; i < ig_flash_sum_count(s); i++)
            ig_flash_set_sum(m, i, kir_float(b, 0));
        return;
    }
    load_queries(m, arena);
    m->dots = IG_NEW(arena, kir_val, ig_flash_score_count(s));
    m->sums = IG_NEW(arena, kir_var, ig_flash_sum_count(s));
    for (int i = 0; i < ig_flash_sum_count(s); i++)
        m->sums[i] = kir_local(b, kir_float(b, 0));
}

void ig_flash_multiply_keys(ig_flash_matmuls *m, kir_val stage)
{
    (m->s->uses_warpgroups ? multiply_keys_in_warpgroup : multiply_keys_in_subgroup)(m, stage);
}

void ig_flash_multiply_values(const ig_flash_matmuls *m, kir_val stage, const kir_val *weights)
{
    if (m->s->uses_warpgroups)
        multiply_values_in_warpgroup(m, stage, weights);
    else
        multiply_values_in_subgroup(m, stage, weights);
}

void ig_flash_wait(const ig_flash_matmuls *m, uint32_t pending)
{
    if (m->s->uses_warpgroups)
        kir_warpgroup_wait(m->b, pending);
}

kir_val ig_flash_dot(const ig_flash_matmuls *m, int i)
{
    return m->dots ? m->dots[i] : kir_accumulator_get(m->b, m->dot_accumulator, (uint32_t)i);
}

kir_val ig_flash_sum(const ig_flash_matmuls *m, int i)
{
    return m->sums ? kir_get(m->b, m->sums[i])
                   : kir_accumulator_get(m->b, m->sum_accumulator, (uint32_t)i);
}

void ig_flash_set_sum(const ig_flash_matmuls *m, int i, kir_val x)
{
    if (m->sums)
        kir_set(m->b, m->sums[i], x);
    else
        kir_accumulator_set(m->b, m->sum_accumulator, (uint32_t)i, x);
}
