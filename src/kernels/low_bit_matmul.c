/* The generator for a few vectors times quantised weights. See low_bit_matmul.h.
 *
 * Lane 4g + c of a subgroup has word c of each piece, in rows g and g + 8 of a fragment. It ends
 * with columns 2c and 2c + 1 of those rows. With several vectors, each column is one of them. With
 * one, column j is that vector's product with the step's piece j, so that each lane reads a
 * different part of the vector and applies different scales.
 *
 * The tensor cores multiply by integer + bias. So each sum then gains (offset - bias) times the sum
 * of the vector over the piece, which they also compute. */
#include "kernels/low_bit_matmul.h"

#include <string.h>

#include "kernels/tile.h"
#include "kir/async.h"
#include "kir/mma.h"

enum { MAX_BLOCKS = IG_MAX_LOW_BIT_VECTORS / IG_LOW_BIT_COLUMNS, MAX_PAIRS = 4, SUMS = 4 };

/* For a lane's four sums, in the order of kir_fragment_mma's. */
typedef struct quad {
    kir_val at[SUMS];
} quad;

/* The elements of a vector that meet one word of weights. */
typedef struct part {
    ig_point *point;
    kir_val is_inside;
} part;

typedef struct step {
    /* By block of columns, and piece. With one vector, a lane has only the first. */
    part parts[MAX_BLOCKS][IG_STEP_PIECES];
} step;

/* A subgroup's tiles are numbered by step, and then by band. */
typedef struct tile {
    kir_val step, band, stage;
} tile;

enum { SCALES, OFFSETS, FACTOR_KINDS };

/* Of a tile's fragments, for rows g and g + 8 and pieces 2c and 2c + 1. */
typedef struct factors {
    quad of[FACTOR_KINDS][IG_MAX_LOW_BIT_FRAGMENTS];
} factors;

/* For one band, by fragment and block of columns. */
typedef struct band {
    quad of[IG_MAX_LOW_BIT_FRAGMENTS][MAX_BLOCKS];
} band;

/* A step's parts as the tensor cores' right operands, and the sum of each of their columns. */
typedef struct operands {
    quad x[MAX_BLOCKS][IG_STEP_PIECES];
    kir_val column_sums[MAX_BLOCKS][IG_STEP_PIECES];
} operands;

typedef struct multiplier {
    ig_gen *gen;
    ig_low_bit_schedule s;
    bool checks_vector; /* for values that overflow float16 */
    kir_shared array;
    kir_val firsts[IG_VAR_GATHERED];
    kir_val lane, g, c, subgroup, ring;
    ig_point *vectors[MAX_BLOCKS]; /* the lane's own, in each block of columns */
    step steps[IG_MAX_LOW_BIT_STEPS];
    factors queue[IG_MAX_LOW_BIT_STAGES]; /* for the next tiles */
    band totals[IG_MAX_LOW_BIT_BANDS];    /* from the next band on */
} multiplier;

static int count_blocks(const multiplier *m)
{
    return (int)ig_ceil_div(m->s.vectors, IG_LOW_BIT_COLUMNS);
}

static int count_parts(const multiplier *m)
{
    return m->s.vectors > 1 ? IG_STEP_PIECES : 1;
}

/* Of float16, in a word of weights. */
static int count_pairs(const multiplier *m)
{
    return 16 / m->s.bits;
}

static const ig_low_bit_weights *matrix_of(const multiplier *m, int fragment)
{
    return &m->s.matrices[fragment / (m->s.rows / IG_LOW_BIT_ROWS)];
}

static kir_val float_of(kir_builder *b, kir_val words, int i)
{
    return kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, words, i));
}

/* ---- Fetching ---- */

static tile find_tile(const multiplier *m, kir_val number)
{
    kir_builder *b = m->gen->b;
    return (tile){.step = kir_opk(b, KIR_UDIV, number, (uint32_t)m->s.bands),
                  .band = kir_opk(b, KIR_UMOD, number, (uint32_t)m->s.bands),
                  .stage = kir_opk(b, KIR_UMOD, number, (uint32_t)m->s.stages)};
}

/* Where a piece of one of the subgroup's steps starts along K. */
static kir_val start_of(const multiplier *m, kir_val number, kir_val piece)
{
    kir_builder *b = m->gen->b;
    kir_val own = kir_mad(b, number, (uint32_t)m->s.subgroups, m->subgroup);
    return kir_opk(b, KIR_MUL, kir_mad(b, own, IG_STEP_PIECES, piece),
                   (uint32_t)ig_piece_weights(m->s.bits));
}

/* A tile along K for the steps up to this one. Only the last can overhang. */
static int64_t reach_of(const multiplier *m, kir_val number)
{
    uint32_t known;
    bool is_early = kir_is_constant(m->gen->b, number, &known) && known + 1 < (uint32_t)m->s.steps;
    return is_early ? 1 : (int64_t)m->s.subgroups * IG_STEP_PIECES * ig_piece_weights(m->s.bits);
}

/* Past the ends it reads the last weights again, which the vectors' zeros cancel. */
static ig_point *weights_at(const multiplier *m, tile t, int fragment, kir_val row, kir_val piece)
{
    kir_builder *b = m->gen->b;
    ig_point *p = ig_point_create(m->gen, IG_VAR_K, 1, IG_VAR_K);
    row = kir_opk(b, KIR_ADD, row, (uint32_t)(fragment * IG_LOW_BIT_ROWS % m->s.rows));
    row = kir_mad(b, t.band, (uint32_t)m->s.rows, kir_add(b, m->firsts[m->s.row_var], row));
    ig_point_clamp(p, m->s.row_var, row, ig_low_bit_group_rows(&m->s));
    ig_point_clamp(p, IG_VAR_K, start_of(m, t.step, piece), reach_of(m, t.step));
    return p;
}

/* A row's pieces are swizzled, so that a column of them lies in different banks. */
static kir_val slot_of(const multiplier *m, tile t, int fragment, kir_val row, kir_val piece)
{
    kir_builder *b = m->gen->b;
    kir_val place = kir_op2(b, KIR_XOR, piece, kir_opk(b, KIR_UMOD, row, IG_STEP_PIECES));
    kir_val slot = kir_mad(b, t.stage, (uint32_t)ig_low_bit_stage_size(&m->s),
                           kir_add(b, m->ring, kir_mad(b, row, IG_STEP_PIECES, place)));
    return kir_opk(b, KIR_ADD, slot, (uint32_t)fragment * IG_LOW_BIT_ROWS * IG_STEP_PIECES);
}

/* Past the last tile, the batch of copies is empty. */
static void fetch_tile(const multiplier *m, kir_val number)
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

static factors fetch_factors(const multiplier *m, kir_val number)
{
    kir_builder *b = m->gen->b;
    tile t = find_tile(m, kir_opk(b, KIR_UMIN, number, (uint32_t)ig_low_bit_tiles(&m->s) - 1));
    factors fetched = {0};
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
        for (uint32_t i = 0; i < SUMS; i++) {
            ig_point *p = weights_at(m, t, f, kir_opk(b, KIR_ADD, m->g, i / 2 * 8),
                                     kir_mad(b, m->c, 2, kir_word(b, i % 2)));
            ig_dequantization d = ig_eval_dequantization(matrix_of(m, f), p);
            fetched.of[SCALES][f].at[i] = d.scale;
            fetched.of[OFFSETS][f].at[i] =
                kir_opf(b, KIR_FSUB, d.offset, ig_low_bit_bias(m->s.bits));
        }
    }
    return fetched;
}

/* How many tiles ahead factors are fetched. A loop's iteration waits for its loads at its end. */
static int count_queued(const multiplier *m)
{
    return m->s.bands > 1 ? 1 : m->s.stages;
}

/* ---- The vectors ---- */

static void locate_parts(multiplier *m, int number)
{
    kir_builder *b = m->gen->b;
    int width = 2 * count_pairs(m);
    kir_val own = kir_word(b, (uint32_t)number);
    for (int block = 0; block < count_blocks(m); block++) {
        for (int i = 0; i < count_parts(m); i++) {
            kir_val piece = m->s.vectors > 1 ? kir_word(b, (uint32_t)i) : m->g;
            kir_val k = kir_mad(b, m->c, (uint32_t)width, start_of(m, own, piece));
            part *p = &m->steps[number].parts[block][i];
            p->point = ig_point_within(m->vectors[block], IG_VAR_K, width, k, kir_bool(b, true));
            p->is_inside = ig_point_clamp(p->point, IG_VAR_K, k, reach_of(m, own));
        }
    }
}

static void preload_parts(const multiplier *m, int number, int expr)
{
    for (int block = 0; block < count_blocks(m); block++) {
        for (int i = 0; i < count_parts(m); i++)
            ig_point_preload(m->steps[number].parts[block][i].point, expr);
    }
}

/* Such as a norm's scale. */
static void preload_constants(const multiplier *m, int number)
{
    const ig_group *group = m->gen->group;
    for (int i = 0; i < group->expr_count; i++) {
        const ig_expr *e = &group->exprs[i];
        if (e->kind == IG_EXPR_LOAD && e->vars == IG_BIT(IG_VAR_K) &&
            group->tensors[e->tensor].is_weight)
            preload_parts(m, number, i);
    }
}

static bool is_norm(const multiplier *m, int expr)
{
    bool is_product = false;
    for (int i = 0; i < m->s.matrix_count; i++)
        is_product |= m->s.results[i] == expr;
    return m->gen->group->exprs[expr].kind == IG_EXPR_REDUCE && !is_product;
}

/* A reduction of the one vector, whose elements the workgroup's threads hold between them. */
static ig_reg reduce_vector(const multiplier *m, const ig_expr *e)
{
    kir_builder *b = m->gen->b;
    ig_reg identity = ig_gen_literal(b, e->type, ig_scalar_identity(e->op, e->type));
    ig_reg total = identity;
    for (int number = 0; number < m->s.steps; number++) {
        part p = m->steps[number].parts[0][0];
        const ig_reg *elements = ig_point_eval(p.point, e->args[0]);
        ig_reg own = elements[0];
        for (int i = 1; i < p.point->width; i++)
            own = ig_gen_op(b, e->op, e->type, (ig_reg[]){own, elements[i]});
        own = ig_gen_op(b, IG_OP_WHERE, e->type, (ig_reg[]){{.low = p.is_inside}, own, identity});
        total = number ? ig_gen_op(b, e->op, e->type, (ig_reg[]){total, own}) : own;
    }
    ig_gen_combine(m->gen, (ig_thread_group){1, (int)m->gen->config.threads}, e->op, e->type,
                   &total, 1);
    return total;
}

/* Rounds a part to float16, in the pairs that ig_expand_pair makes. */
static quad pack_part(const multiplier *m, part p)
{
    ig_gen *gen = m->gen;
    kir_builder *b = gen->b;
    const ig_reg *x = ig_point_eval(p.point, m->s.vector);
    int pairs = count_pairs(m);
    kir_val words[MAX_PAIRS] = {{0}};
    for (int i = 0; i < 2 * pairs; i++) {
        if (m->checks_vector)
            ig_gen_check_overflow(gen, gen->group->tensor_count, x[i].low);
        /* Neighbours go together first, which takes no conversion if they were stored so. */
        if (i % 2)
            words[i / 2] =
                kir_select(b, p.is_inside, kir_op2(b, KIR_PACK_HALVES, x[i - 1].low, x[i].low),
                           kir_word(b, 0));
    }
    quad packed = {0};
    for (int i = 0; i < pairs; i += 2) {
        kir_val low = words[i / 2], high = words[(i + pairs) / 2];
        packed.at[i] =
            kir_op2(b, KIR_OR, kir_opk(b, KIR_AND, low, 0xffff), kir_opk(b, KIR_SHL, high, 16));
        packed.at[i + 1] = kir_op2(b, KIR_OR, kir_opk(b, KIR_USHR, low, 16),
                                   kir_opk(b, KIR_AND, high, 0xffff0000));
    }
    return packed;
}

/* ---- Multiplying ---- */

/* A piece of a fragment's weights, as the left operands of its one or two instructions. */
typedef struct expanded_piece {
    kir_val operands[MAX_PAIRS / 2];
} expanded_piece;

/* Two neighbouring pieces. */
static void expand_pieces(const multiplier *m, tile t, int fragment, uint32_t first,
                          expanded_piece *pieces)
{
    kir_builder *b = m->gen->b;
    kir_val row = kir_opk(b, KIR_UMOD, m->lane, IG_LOW_BIT_ROWS);
    kir_val piece = kir_opk(b, KIR_ADD, kir_opk(b, KIR_UDIV, m->lane, IG_LOW_BIT_ROWS), first);
    kir_val words = kir_fragment_load(b, m->array, slot_of(m, t, fragment, row, piece), false);
    for (int p = 0; p < 2; p++) {
        for (int half = 0; half < count_pairs(m) / 2; half++) {
            kir_val pairs[4];
            for (int i = 0; i < 4; i++)
                pairs[i] = ig_expand_pair(b, kir_extract(b, words, 2 * p + i % 2), m->s.bits,
                                          2 * half + i / 2);
            pieces[p].operands[half] = kir_vector(b, pairs, 4);
        }
    }
}

static kir_val multiply_piece(const multiplier *m, expanded_piece weights, quad x, kir_val sums)
{
    kir_builder *b = m->gen->b;
    for (size_t half = 0; half < (size_t)count_pairs(m) / 2; half++)
        sums = kir_fragment_mma(b, KIR_MMA_FLOAT16, weights.operands[half],
                                kir_vector(b, &x.at[2 * half], 2), sums);
    return sums;
}

/* The sum of each column. */
static kir_val add_up(const multiplier *m, quad x)
{
    kir_builder *b = m->gen->b;
    kir_val pair = kir_word(b, 0x3c003c00);
    kir_val ones = kir_vector(b, (kir_val[]){pair, pair, pair, pair}, 4);
    return multiply_piece(m, (expanded_piece){{ones, ones}}, x, kir_zero(b, KIR_WORD4));
}

static void add_scaled(kir_builder *b, quad *totals, kir_val sums, kir_val column_sums,
                       quad offsets, quad scales)
{
    for (int i = 0; i < SUMS; i++) {
        kir_val sum = kir_op3(b, KIR_FMA, offsets.at[i], float_of(b, column_sums, i % 2),
                              float_of(b, sums, i));
        totals->at[i] = kir_op3(b, KIR_FMA, sum, scales.at[i], totals->at[i]);
    }
}

static void multiply_one_vector(multiplier *m, tile t, const operands *v)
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
                quad in_column = {0};
                for (int i = 0; i < count_pairs(m); i++)
                    in_column.at[i] = kir_select(b, kir_opk(b, KIR_EQ, m->g, first + p),
                                                 v->x[0][0].at[i], kir_word(b, 0));
                sums[f] = multiply_piece(m, pieces[p], in_column, sums[f]);
            }
        }
    }
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++)
        add_scaled(b, &m->totals->of[f][0], sums[f], v->column_sums[0][0], m->queue->of[OFFSETS][f],
                   m->queue->of[SCALES][f]);
}

/* The four lanes that have the same rows each need the factors of all four. */
static kir_val exchange_slot(const multiplier *m, int kind, int fragment, kir_val lane)
{
    int start = m->s.stages * ig_low_bit_stage_size(&m->s) +
                (FACTOR_KINDS * fragment + kind) * IG_LOW_BIT_LANES;
    return kir_opk(m->gen->b, KIR_ADD, kir_add(m->gen->b, m->ring, lane), (uint32_t)start);
}

static bool is_exchanged(const multiplier *m, int kind, int fragment)
{
    return !kir_is_constant(m->gen->b, m->queue->of[kind][fragment].at[0], NULL);
}

/* The scales or the offsets of two neighbouring pieces, each for a lane's four sums. */
static void read_exchanged(const multiplier *m, int kind, int fragment, uint32_t first,
                           quad *pieces)
{
    kir_builder *b = m->gen->b;
    quad all = m->queue->of[kind][fragment];
    kir_val lane = kir_mad(b, m->g, 4, kir_word(b, first / 2));
    if (is_exchanged(m, kind, fragment))
        ig_load_quad(b, m->array, exchange_slot(m, kind, fragment, lane), all.at);
    for (int p = 0; p < 2; p++)
        pieces[p] = (quad){{all.at[p], all.at[p], all.at[2 + p], all.at[2 + p]}};
}

static void multiply_vectors(multiplier *m, tile t, const operands *v)
{
    kir_builder *b = m->gen->b;
    for (int i = 0; i < FACTOR_KINDS * ig_low_bit_fragments(&m->s); i++) {
        int kind = i % FACTOR_KINDS, f = i / FACTOR_KINDS;
        if (is_exchanged(m, kind, f))
            ig_store_quad(b, m->array, exchange_slot(m, kind, f, m->lane),
                          m->queue->of[kind][f].at);
    }
    kir_subgroup_barrier(b);
    for (uint32_t first = 0; first < IG_STEP_PIECES; first += 2) {
        for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
            expanded_piece pieces[2];
            quad scales[2], offsets[2];
            expand_pieces(m, t, f, first, pieces);
            read_exchanged(m, SCALES, f, first, scales);
            read_exchanged(m, OFFSETS, f, first, offsets);
            for (int i = 0; i < 2 * count_blocks(m); i++) {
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
static void multiply_tile(multiplier *m, kir_val number, const operands *v)
{
    kir_builder *b = m->gen->b;
    size_t queued = (size_t)count_queued(m), bands = (size_t)m->s.bands;
    factors later = fetch_factors(m, kir_opk(b, KIR_ADD, number, (uint32_t)queued));
    kir_async_wait(b, (uint32_t)m->s.stages - 1);
    kir_subgroup_barrier(b);
    (m->s.vectors > 1 ? multiply_vectors : multiply_one_vector)(m, find_tile(m, number), v);
    kir_subgroup_barrier(b);
    fetch_tile(m, kir_opk(b, KIR_ADD, number, (uint32_t)m->s.stages));
    band done = m->totals[0];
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

static void carry(const multiplier *m, carried_list *list, quad *q)
{
    for (int i = 0; i < SUMS; i++)
        IG_PUSH(m->gen->arena, *list, (carried){&q->at[i], kir_local(m->gen->b, q->at[i])});
}

static void read_carried(kir_builder *b, carried_list list)
{
    for (size_t i = 0; i < list.count; i++)
        *list.items[i].value = kir_get(b, list.items[i].variable);
}

/* Were this unrolled, the driver's compiler would read all the tiles before it multiplied any. */
static void loop_over_bands(multiplier *m, uint32_t first, const operands *v)
{
    kir_builder *b = m->gen->b;
    carried_list list = {0};
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
        for (int kind = 0; kind < FACTOR_KINDS; kind++) {
            if (is_exchanged(m, kind, f))
                carry(m, &list, &m->queue->of[kind][f]);
        }
        for (int i = 0; i < m->s.bands * count_blocks(m); i++)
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

static void multiply_step(multiplier *m, int number)
{
    operands v = {0};
    preload_parts(m, number, m->s.vector);
    for (int block = 0; block < count_blocks(m); block++) {
        for (int i = 0; i < count_parts(m); i++) {
            v.x[block][i] = pack_part(m, m->steps[number].parts[block][i]);
            v.column_sums[block][i] = add_up(m, v.x[block][i]);
        }
    }
    if (m->s.bands > 1)
        loop_over_bands(m, (uint32_t)(number * m->s.bands), &v);
    else
        multiply_tile(m, kir_word(m->gen->b, (uint32_t)number), &v);
}

/* ---- The results ---- */

/* Each subgroup leaves its sums at the start of its ring. */
static void publish_totals(const multiplier *m)
{
    ig_gen *gen = m->gen;
    kir_builder *b = gen->b;
    int blocks = count_blocks(m), in_band = ig_low_bit_fragments(&m->s) * blocks;
    for (int i = 0; i < m->s.bands * in_band; i++) {
        quad own = m->totals[i / in_band].of[i % in_band / blocks][i % blocks];
        if (m->s.vectors == 1) {
            ig_reg rows[] = {{.low = kir_op2(b, KIR_FADD, own.at[0], own.at[1])},
                             {.low = kir_op2(b, KIR_FADD, own.at[2], own.at[3])}};
            ig_gen_combine(gen, (ig_thread_group){1, 4}, IG_OP_ADD, INGOT_FLOAT32, rows, 2);
            own = (quad){{rows[0].low, rows[0].low, rows[1].low, rows[1].low}};
        }
        kir_val slot = kir_opk(b, KIR_ADD, m->lane, (uint32_t)i * IG_LOW_BIT_LANES);
        ig_store_quad(b, m->array, kir_add(b, m->ring, slot), own.at);
    }
    kir_barrier(b);
}

/* One row's products with one vector. */
typedef struct result {
    ig_point *point;
    kir_val row, vector; /* in the workgroup's tile */
    kir_val is_real;
} result;

static result locate_result(const multiplier *m, int number)
{
    kir_builder *b = m->gen->b;
    const ig_low_bit_schedule *s = &m->s;
    uint32_t rows = (uint32_t)ig_low_bit_group_rows(s), vectors = (uint32_t)s->vectors;
    kir_val at =
        kir_opk(b, KIR_ADD, kir_thread_index(b), (uint32_t)number * m->gen->config.threads);
    result r = {.point = ig_point_create(m->gen, s->row_var, 1, IG_VAR_K),
                .row = kir_opk(b, KIR_UMOD, at, rows),
                .vector = kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, at, rows), vectors)};
    r.is_real = kir_and(
        b, kir_opk(b, KIR_ULT, at, rows * vectors),
        ig_point_clamp(r.point, s->row_var, kir_add(b, m->firsts[s->row_var], r.row), rows));
    if (vectors > 1)
        r.is_real = kir_and(
            b, r.is_real,
            ig_point_clamp(r.point, IG_VAR_M, kir_add(b, m->firsts[IG_VAR_M], r.vector), vectors));
    return r;
}

static ig_reg add_subgroups(const multiplier *m, result r, int matrix)
{
    kir_builder *b = m->gen->b;
    uint32_t rows = (uint32_t)m->s.rows;
    kir_val in_band =
        kir_opk(b, KIR_ADD, kir_opk(b, KIR_UMOD, r.row, rows), (uint32_t)matrix * rows);
    kir_val fragment =
        kir_mad(b, kir_opk(b, KIR_UDIV, r.row, rows), (uint32_t)ig_low_bit_fragments(&m->s),
                kir_opk(b, KIR_UDIV, in_band, IG_LOW_BIT_ROWS));
    kir_val block = kir_mad(b, fragment, (uint32_t)count_blocks(m),
                            kir_opk(b, KIR_UDIV, r.vector, IG_LOW_BIT_COLUMNS));
    kir_val column = kir_opk(b, KIR_UMOD, r.vector, IG_LOW_BIT_COLUMNS);
    kir_val lane = kir_mad(b, kir_opk(b, KIR_UMOD, r.row, 8), 4, kir_opk(b, KIR_UDIV, column, 2));
    kir_val sum = kir_mad(b, kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, r.row, 8), 2), 2,
                          kir_opk(b, KIR_UMOD, column, 2));
    kir_val word = kir_mad(b, kir_mad(b, block, IG_LOW_BIT_LANES, lane), SUMS, sum), total = {0};
    for (int i = 0; i < m->s.subgroups; i++) {
        uint32_t start = (uint32_t)(i * SUMS * ig_low_bit_subgroup_size(&m->s));
        kir_val x = kir_op1(b, KIR_BITS_TO_FLOAT,
                            kir_shared_load_word(b, m->array, kir_opk(b, KIR_ADD, word, start)));
        total = i ? kir_op2(b, KIR_FADD, total, x) : x;
    }
    return (ig_reg){.low = total};
}

static void store_result(const multiplier *m, result r)
{
    const ig_group *group = m->gen->group;
    KIR_IF (m->gen->b, r.is_real) {
        for (int i = 0; i < m->s.matrix_count; i++) {
            ig_reg product = add_subgroups(m, r, i);
            ig_point_set(r.point, m->s.results[i], &product);
        }
        for (int i = 0; i < group->store_count; i++)
            ig_point_store(r.point, &group->stores[i], r.point->active);
    }
}

/* ---- The kernel ---- */

static void start(multiplier *m)
{
    ig_gen *gen = m->gen;
    const ig_low_bit_schedule *s = &m->s;
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)s->subgroups * IG_LOW_BIT_LANES,
                                   .subgroup_size = IG_LOW_BIT_LANES,
                                   .resident_groups = s->vectors > 1 ? IG_LOW_BIT_CORE_SUBGROUPS /
                                                                           (uint32_t)s->subgroups
                                                                     : 0});
    gen->launch->schedule = ig_format(
        gen->arena,
        "%d-bit weights on tensor cores, %dx%d in %d bands, %d warps x %d steps along K, %d stages",
        s->bits, s->vectors, ig_low_bit_group_rows(s), s->bands, s->subgroups, s->steps, s->stages);
    kir_builder *b = gen->b;
    m->array = kir_shared_array(b, 4, (uint32_t)(s->subgroups * ig_low_bit_subgroup_size(s)));
    if (s->vectors > 1)
        ig_gen_matmul_grid(gen, s->vectors, ig_low_bit_group_rows(s), m->firsts);
    else
        ig_gen_grid(gen, 1, &s->row_var, (int64_t[]){ig_low_bit_group_rows(s)}, m->firsts);
    m->checks_vector = !ig_group_fits_half(gen->arena, gen->group)[s->vector];
    m->lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), IG_LOW_BIT_LANES);
    m->g = kir_opk(b, KIR_UDIV, m->lane, 4);
    m->c = kir_opk(b, KIR_UMOD, m->lane, 4);
    m->subgroup = kir_opk(b, KIR_UDIV, kir_thread_index(b), IG_LOW_BIT_LANES);
    m->ring = kir_opk(b, KIR_MUL, m->subgroup, (uint32_t)ig_low_bit_subgroup_size(s));
    kir_val zero = kir_float(b, 0);
    for (int block = 0; block < count_blocks(m); block++) {
        m->vectors[block] = ig_point_create(gen, IG_VAR_M, 1, IG_VAR_K);
        kir_val own = kir_opk(b, KIR_ADD, m->g, (uint32_t)block * IG_LOW_BIT_COLUMNS);
        if (s->vectors > 1)
            ig_point_clamp(m->vectors[block], IG_VAR_M, kir_add(b, m->firsts[IG_VAR_M], own),
                           s->vectors);
        for (int i = 0; i < s->bands * ig_low_bit_fragments(s); i++)
            m->totals[i % s->bands].of[i / s->bands][block] = (quad){{zero, zero, zero, zero}};
    }
}

bool ig_gen_low_bit_matmul(ig_gen *gen)
{
    const ig_group *group = gen->group;
    multiplier *m = IG_NEW(gen->arena, multiplier, 1);
    m->gen = gen;
    if (!ig_schedule_low_bit(gen, &m->s))
        return false;
    start(m);
    for (int number = 0; number < m->s.stages; number++)
        fetch_tile(m, kir_word(gen->b, (uint32_t)number));
    for (int number = 0; number < count_queued(m); number++)
        m->queue[number] = fetch_factors(m, kir_word(gen->b, (uint32_t)number));
    for (int number = 0; number < m->s.steps; number++) {
        locate_parts(m, number);
        preload_constants(m, number);
    }
    kir_await_previous_kernel(gen->b);
    for (int number = 0; number < (m->s.vectors > 1 ? 1 : m->s.steps); number++)
        preload_parts(m, number, m->s.vector);
    int count =
        (int)ig_ceil_div((int64_t)ig_low_bit_group_rows(&m->s) * m->s.vectors, gen->config.threads);
    result results[IG_MAX_LOW_BIT_RESULTS];
    for (int i = 0; i < count; i++) {
        results[i] = locate_result(m, i);
        for (int store = 0; store < group->store_count; store++)
            ig_point_preload(results[i].point, group->stores[store].expr);
    }
    for (int expr = 0; expr < group->expr_count; expr++) {
        if (!is_norm(m, expr))
            continue;
        ig_reg total = reduce_vector(m, &group->exprs[expr]);
        ig_point_set(m->vectors[0], expr, &total);
        for (int i = 0; i < count; i++)
            ig_point_set(results[i].point, expr, &total);
    }
    for (int number = 0; number < m->s.steps; number++)
        multiply_step(m, number);
    publish_totals(m);
    for (int i = 0; i < count; i++)
        store_result(m, results[i]);
    ig_gen_finish(gen);
    return true;
}
