/* Brings tiles of quantised weights through a subgroup's ring, and multiplies by them. */
#include <string.h>

#include "kernels/low_bit_matmul_kernel.h"
#include "kernels/tile.h"
#include "kir/async.h"
#include "kir/mma.h"

/* A subgroup's tiles are numbered by step, and then by band. */
typedef struct tile {
    kir_val step, band, stage;
} tile;

/* A step's parts as the tensor cores' right operands, and the sum of each of their columns. */
typedef struct operands {
    ig_quad x[IG_LOW_BIT_MAX_BLOCKS][IG_STEP_PIECES];
    kir_val column_sums[IG_LOW_BIT_MAX_BLOCKS][IG_STEP_PIECES];
} operands;

static const ig_low_bit_weights *matrix_of(const ig_low_bit_kernel *m, int fragment)
{
    return &m->s.matrices[fragment / (m->s.rows / IG_LOW_BIT_ROWS)];
}

static kir_val float_of(kir_builder *b, kir_val words, int i)
{
    return kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, words, i));
}

/* ---- Fetching ---- */

static tile find_tile(const ig_low_bit_kernel *m, kir_val number)
{
    kir_builder *b = m->gen->b;
    return (tile){.step = kir_opk(b, KIR_UDIV, number, (uint32_t)m->s.bands),
                  .band = kir_opk(b, KIR_UMOD, number, (uint32_t)m->s.bands),
                  .stage = kir_opk(b, KIR_UMOD, number, (uint32_t)m->s.stages)};
}

/* Past the ends it reads the last weights again, which the vectors' zeros cancel. */
static ig_point *weights_at(const ig_low_bit_kernel *m, tile t, int fragment, kir_val row,
                            kir_val piece)
{
    kir_builder *b = m->gen->b;
    ig_point *p = ig_point_create(m->gen, IG_VAR_K, 1, IG_VAR_K);
    row = kir_opk(b, KIR_ADD, row, (uint32_t)(fragment * IG_LOW_BIT_ROWS % m->s.rows));
    row = kir_mad(b, t.band, (uint32_t)m->s.rows, kir_add(b, m->firsts[m->s.row_var], row));
    ig_point_clamp(p, m->s.row_var, row, ig_low_bit_group_rows(&m->s));
    ig_point_clamp(p, IG_VAR_K, ig_low_bit_start(m, t.step, piece), ig_low_bit_reach(m, t.step));
    return p;
}

/* A row's pieces are swizzled, so that a column of them lies in different banks. */
static kir_val slot_of(const ig_low_bit_kernel *m, tile t, int fragment, kir_val row, kir_val piece)
{
    kir_builder *b = m->gen->b;
    kir_val place = kir_op2(b, KIR_XOR, piece, kir_opk(b, KIR_UMOD, row, IG_STEP_PIECES));
    kir_val slot = kir_mad(b, t.stage, (uint32_t)ig_low_bit_stage_size(&m->s),
                           kir_add(b, m->ring, kir_mad(b, row, IG_STEP_PIECES, place)));
    return kir_opk(b, KIR_ADD, slot, (uint32_t)fragment * IG_LOW_BIT_ROWS * IG_STEP_PIECES);
}

/* Past the last tile, the batch of copies is empty. */
static void fetch_tile(const ig_low_bit_kernel *m, kir_val number)
{
    kir_builder *b = m->gen->b;
    KIR_IF (b, kir_opk(b, KIR_ULT, number, (uint32_t)ig_low_bit_tiles(&m->s))) {
        tile t = find_tile(m, number);
        kir_val piece = kir_opk(b, KIR_UMOD, m->lane, IG_STEP_PIECES);
        for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
            for (uint32_t i = 0; i < IG_LOW_BIT_ROWS; i += IG_LOW_BIT_LANES / IG_STEP_PIECES) {
                kir_val row = kir_opk(b, KIR_ADD, kir_opk(b, KIR_UDIV, m->lane, IG_STEP_PIECES), i);
                ig_point_copy_async(weights_at(m, t, f, row, piece), matrix_of(m, f)->load,
                                    m->array, slot_of(m, t, f, row, piece));
            }
        }
    }
    kir_async_commit(b);
}

static ig_low_bit_factors fetch_factors(const ig_low_bit_kernel *m, kir_val number)
{
    kir_builder *b = m->gen->b;
    tile t = find_tile(m, kir_opk(b, KIR_UMIN, number, (uint32_t)ig_low_bit_tiles(&m->s) - 1));
    ig_low_bit_factors fetched = {0};
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
        for (uint32_t i = 0; i < IG_LOW_BIT_SUMS; i++) {
            ig_point *p = weights_at(m, t, f, kir_opk(b, KIR_ADD, m->g, i / 2 * 8),
                                     kir_mad(b, m->c, 2, kir_word(b, i % 2)));
            ig_dequantization d = ig_eval_dequantization(matrix_of(m, f), p);
            fetched.of[IG_LOW_BIT_SCALES][f].at[i] = d.scale;
            fetched.of[IG_LOW_BIT_OFFSETS][f].at[i] =
                kir_opf(b, KIR_FSUB, d.offset, ig_low_bit_bias(m->s.bits));
        }
    }
    return fetched;
}

/* How many tiles ahead factors are fetched. A loop's iteration waits for its loads at its end. */
static int count_queued(const ig_low_bit_kernel *m)
{
    return m->s.bands > 1 ? 1 : m->s.stages;
}

void ig_low_bit_start_fetching(ig_low_bit_kernel *m)
{
    kir_builder *b = m->gen->b;
    for (int number = 0; number < m->s.stages; number++)
        fetch_tile(m, kir_word(b, (uint32_t)number));
    for (int number = 0; number < count_queued(m); number++)
        m->queue[number] = fetch_factors(m, kir_word(b, (uint32_t)number));
}

/* ---- Multiplying ---- */

/* A piece of a fragment's weights, as the left operands of its one or two instructions. */
typedef struct expanded_piece {
    kir_val operands[IG_LOW_BIT_MAX_PAIRS / 2];
} expanded_piece;

/* Two neighbouring pieces. */
static void expand_pieces(const ig_low_bit_kernel *m, tile t, int fragment, uint32_t first,
                          expanded_piece *pieces)
{
    kir_builder *b = m->gen->b;
    kir_val row = kir_opk(b, KIR_UMOD, m->lane, IG_LOW_BIT_ROWS);
    kir_val piece = kir_opk(b, KIR_ADD, kir_opk(b, KIR_UDIV, m->lane, IG_LOW_BIT_ROWS), first);
    kir_val words = kir_fragment_load(b, m->array, slot_of(m, t, fragment, row, piece), false);
    for (int p = 0; p < 2; p++) {
        for (int half = 0; half < ig_low_bit_pairs(m) / 2; half++) {
            kir_val pairs[4];
            for (int i = 0; i < 4; i++)
                pairs[i] = ig_expand_pair(b, kir_extract(b, words, 2 * p + i % 2), m->s.bits,
                                          2 * half + i / 2);
            pieces[p].operands[half] = kir_vector(b, pairs, 4);
        }
    }
}

static kir_val multiply_piece(const ig_low_bit_kernel *m, expanded_piece weights, ig_quad x,
                              kir_val sums)
{
    kir_builder *b = m->gen->b;
    for (size_t half = 0; half < (size_t)ig_low_bit_pairs(m) / 2; half++)
        sums = kir_fragment_mma(b, KIR_MMA_FLOAT16, weights.operands[half],
                                kir_vector(b, &x.at[2 * half], 2), sums);
    return sums;
}

/* The sum of each column. */
static kir_val add_up(const ig_low_bit_kernel *m, ig_quad x)
{
    kir_builder *b = m->gen->b;
    kir_val pair = kir_word(b, 0x3c003c00);
    kir_val ones = kir_vector(b, (kir_val[]){pair, pair, pair, pair}, 4);
    return multiply_piece(m, (expanded_piece){{ones, ones}}, x, kir_zero(b, KIR_WORD4));
}

static void add_scaled(kir_builder *b, ig_quad *totals, kir_val sums, kir_val column_sums,
                       ig_quad offsets, ig_quad scales)
{
    for (int i = 0; i < IG_LOW_BIT_SUMS; i++) {
        kir_val sum = kir_op3(b, KIR_FMA, offsets.at[i], float_of(b, column_sums, i % 2),
                              float_of(b, sums, i));
        totals->at[i] = kir_op3(b, KIR_FMA, sum, scales.at[i], totals->at[i]);
    }
}

static void multiply_one_vector(ig_low_bit_kernel *m, tile t, const operands *v)
{
    kir_builder *b = m->gen->b;
    kir_val sums[IG_MAX_LOW_BIT_FRAGMENTS] = {{0}};
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++)
        sums[f] = kir_zero(b, KIR_WORD4);
    for (uint32_t first = 0; first < IG_STEP_PIECES; first += 2) {
        for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
            expanded_piece pieces[2];
            expand_pieces(m, t, f, first, pieces);
            for (uint32_t p = 0; p < 2; p++) {
                ig_quad in_column = {0};
                for (int i = 0; i < ig_low_bit_pairs(m); i++)
                    in_column.at[i] = kir_select(b, kir_opk(b, KIR_EQ, m->g, first + p),
                                                 v->x[0][0].at[i], kir_word(b, 0));
                sums[f] = multiply_piece(m, pieces[p], in_column, sums[f]);
            }
        }
    }
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++)
        add_scaled(b, &m->totals->of[f][0], sums[f], v->column_sums[0][0],
                   m->queue->of[IG_LOW_BIT_OFFSETS][f], m->queue->of[IG_LOW_BIT_SCALES][f]);
}

/* The four lanes that have the same rows each need the factors of all four. */
static kir_val exchange_slot(const ig_low_bit_kernel *m, int kind, int fragment, kir_val lane)
{
    int start = m->s.stages * ig_low_bit_stage_size(&m->s) +
                (IG_LOW_BIT_FACTOR_KINDS * fragment + kind) * IG_LOW_BIT_LANES;
    return kir_opk(m->gen->b, KIR_ADD, kir_add(m->gen->b, m->ring, lane), (uint32_t)start);
}

static bool is_exchanged(const ig_low_bit_kernel *m, int kind, int fragment)
{
    return !kir_is_constant(m->gen->b, m->queue->of[kind][fragment].at[0], NULL);
}

/* The scales or the offsets of two neighbouring pieces, each for a lane's four sums. */
static void read_exchanged(const ig_low_bit_kernel *m, int kind, int fragment, uint32_t first,
                           ig_quad *pieces)
{
    kir_builder *b = m->gen->b;
    ig_quad all = m->queue->of[kind][fragment];
    kir_val lane = kir_mad(b, m->g, 4, kir_word(b, first / 2));
    if (is_exchanged(m, kind, fragment))
        ig_load_quad(b, m->array, exchange_slot(m, kind, fragment, lane), all.at);
    for (int p = 0; p < 2; p++)
        pieces[p] = (ig_quad){{all.at[p], all.at[p], all.at[2 + p], all.at[2 + p]}};
}

static void multiply_vectors(ig_low_bit_kernel *m, tile t, const operands *v)
{
    kir_builder *b = m->gen->b;
    for (int i = 0; i < IG_LOW_BIT_FACTOR_KINDS * ig_low_bit_fragments(&m->s); i++) {
        int kind = i % IG_LOW_BIT_FACTOR_KINDS, f = i / IG_LOW_BIT_FACTOR_KINDS;
        if (is_exchanged(m, kind, f))
            ig_store_quad(b, m->array, exchange_slot(m, kind, f, m->lane),
                          m->queue->of[kind][f].at);
    }
    kir_subgroup_barrier(b);
    for (uint32_t first = 0; first < IG_STEP_PIECES; first += 2) {
        for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
            expanded_piece pieces[2];
            ig_quad scales[2], offsets[2];
            expand_pieces(m, t, f, first, pieces);
            read_exchanged(m, IG_LOW_BIT_SCALES, f, first, scales);
            read_exchanged(m, IG_LOW_BIT_OFFSETS, f, first, offsets);
            for (int i = 0; i < 2 * ig_low_bit_blocks(m); i++) {
                int block = i / 2, p = i % 2;
                kir_val sums =
                    multiply_piece(m, pieces[p], v->x[block][first + p], kir_zero(b, KIR_WORD4));
                add_scaled(b, &m->totals->of[f][block], sums, v->column_sums[block][first + p],
                           offsets[p], scales[p]);
            }
        }
    }
}

/* Also moves the queue and the totals on to the next tile. */
static void multiply_tile(ig_low_bit_kernel *m, kir_val number, const operands *v)
{
    kir_builder *b = m->gen->b;
    size_t queued = (size_t)count_queued(m), bands = (size_t)m->s.bands;
    ig_low_bit_factors later = fetch_factors(m, kir_opk(b, KIR_ADD, number, (uint32_t)queued));
    kir_async_wait(b, (uint32_t)m->s.stages - 1);
    kir_subgroup_barrier(b);
    (m->s.vectors > 1 ? multiply_vectors : multiply_one_vector)(m, find_tile(m, number), v);
    kir_subgroup_barrier(b);
    fetch_tile(m, kir_opk(b, KIR_ADD, number, (uint32_t)m->s.stages));
    ig_low_bit_band done = m->totals[0];
    memmove(m->queue, m->queue + 1, (queued - 1) * sizeof later);
    memmove(m->totals, m->totals + 1, (bands - 1) * sizeof done);
    m->queue[queued - 1] = later;
    m->totals[bands - 1] = done;
}

/* A value that goes from one iteration of a loop to the next. */
typedef struct carried {
    kir_val *value;
    kir_var variable;
} carried;

typedef IG_LIST(carried) carried_list;

static void carry(const ig_low_bit_kernel *m, carried_list *list, ig_quad *q)
{
    for (int i = 0; i < IG_LOW_BIT_SUMS; i++)
        IG_PUSH(m->gen->arena, *list, (carried){&q->at[i], kir_local(m->gen->b, q->at[i])});
}

static void read_carried(kir_builder *b, carried_list list)
{
    for (size_t i = 0; i < list.count; i++)
        *list.items[i].value = kir_get(b, list.items[i].variable);
}

/* Were this unrolled, the driver's compiler would read all the tiles before it multiplied any. */
static void loop_over_bands(ig_low_bit_kernel *m, uint32_t first, const operands *v)
{
    kir_builder *b = m->gen->b;
    carried_list list = {0};
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
        for (int kind = 0; kind < IG_LOW_BIT_FACTOR_KINDS; kind++) {
            if (is_exchanged(m, kind, f))
                carry(m, &list, &m->queue->of[kind][f]);
        }
        for (int i = 0; i < m->s.bands * ig_low_bit_blocks(m); i++)
            carry(m, &list, &m->totals[i % m->s.bands].of[f][i / m->s.bands]);
    }
    KIR_FOR (b, number, kir_word(b, first), kir_word(b, first + (uint32_t)m->s.bands),
             kir_word(b, 1)) {
        read_carried(b, list);
        multiply_tile(m, number, v);
        for (size_t i = 0; i < list.count; i++)
            kir_set(b, list.items[i].variable, *list.items[i].value);
    }
    read_carried(b, list);
}

void ig_low_bit_multiply_step(ig_low_bit_kernel *m, int number, ig_quad x[][IG_STEP_PIECES])
{
    operands v = {0};
    for (int block = 0; block < ig_low_bit_blocks(m); block++) {
        for (int i = 0; i < ig_low_bit_parts(m); i++) {
            v.x[block][i] = x[block][i];
            v.column_sums[block][i] = add_up(m, x[block][i]);
        }
    }
    if (m->s.bands > 1)
        loop_over_bands(m, (uint32_t)(number * m->s.bands), &v);
    else
        multiply_tile(m, kir_word(m->gen->b, (uint32_t)number), &v);
}
