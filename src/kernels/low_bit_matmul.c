/* The generator for a few vectors times quantised weights. See low_bit_matmul.h.
 *
 * Lane 4g + c of a subgroup has word c of each piece, in rows g and g + 8 of a fragment. It ends
 * with columns 2c and 2c + 1 of those rows. With several vectors, each column is one of them. With
 * one, column j is that vector's product with the step's piece j, so that each lane reads a
 * different part of the vector and applies different scales.
 *
 * The tensor cores multiply by integer + bias. So each sum starts at (offset - bias) times the sum
 * of the vector over the piece, which they also compute. */
#include "kernels/low_bit_matmul.h"

#include "kernels/tile.h"
#include "kir/async.h"
#include "kir/mma.h"

enum {
    MAX_BLOCKS = IG_MAX_LOW_BIT_VECTORS / IG_LOW_BIT_COLUMNS,
    MAX_PAIRS = 4,
    SUMS = 4,
    RESIDENT_SUBGROUPS = 16 /* on a core */
};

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
    /* For rows g and g + 8 and pieces 2c and 2c + 1. */
    quad scales[IG_MAX_LOW_BIT_FRAGMENTS], offsets[IG_MAX_LOW_BIT_FRAGMENTS];
    /* By block of columns, and piece. With one vector, a lane has only the first. */
    part parts[MAX_BLOCKS][IG_STEP_PIECES];
} step;

typedef struct multiplier {
    ig_gen *gen;
    ig_low_bit_schedule s;
    bool checks_vector; /* for values that overflow float16 */
    kir_shared array;
    kir_val firsts[IG_VAR_GATHERED];
    kir_val lane, g, c, subgroup, ring;
    ig_point *vectors[MAX_BLOCKS]; /* the lane's own, in each block of columns */
    step steps[IG_MAX_LOW_BIT_STEPS];
    quad totals[IG_MAX_LOW_BIT_FRAGMENTS][MAX_BLOCKS];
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

static kir_val pack_quad(kir_builder *b, quad q)
{
    for (int i = 0; i < SUMS; i++)
        q.at[i] = kir_op1(b, KIR_FLOAT_TO_BITS, q.at[i]);
    return kir_vector(b, q.at, SUMS);
}

static kir_val float_of(kir_builder *b, kir_val words, int i)
{
    return kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, words, i));
}

/* ---- Fetching ---- */

/* Where a piece of one of the subgroup's steps starts along K. */
static kir_val start_of(const multiplier *m, int number, kir_val piece)
{
    kir_builder *b = m->gen->b;
    kir_val own = kir_opk(b, KIR_ADD, m->subgroup, (uint32_t)(number * m->s.subgroups));
    return kir_opk(b, KIR_MUL, kir_mad(b, own, IG_STEP_PIECES, piece),
                   (uint32_t)ig_piece_weights(m->s.bits));
}

/* A tile along K for the steps up to this one. Only the last can overhang. */
static int64_t reach_of(const multiplier *m, int number)
{
    int64_t each = (int64_t)m->s.subgroups * IG_STEP_PIECES * ig_piece_weights(m->s.bits);
    return number == m->s.steps - 1 ? each : 1;
}

/* Past the ends it reads the last weights again, which the vectors' zeros cancel. */
static ig_point *weights_at(const multiplier *m, int number, int fragment, kir_val row,
                            kir_val piece)
{
    kir_builder *b = m->gen->b;
    ig_point *p = ig_point_create(m->gen, IG_VAR_K, 1, IG_VAR_K);
    row = kir_opk(b, KIR_ADD, row, (uint32_t)(fragment * IG_LOW_BIT_ROWS % m->s.rows));
    ig_point_clamp(p, m->s.row_var, kir_add(b, m->firsts[m->s.row_var], row), m->s.rows);
    ig_point_clamp(p, IG_VAR_K, start_of(m, number, piece), reach_of(m, number));
    return p;
}

/* A row's pieces are swizzled, so that a column of them lies in different banks. */
static kir_val slot_of(const multiplier *m, int number, int fragment, kir_val row, kir_val piece)
{
    kir_builder *b = m->gen->b;
    int start = number % m->s.stages * ig_low_bit_stage_size(&m->s) +
                fragment * IG_LOW_BIT_ROWS * IG_STEP_PIECES;
    kir_val place = kir_op2(b, KIR_XOR, piece, kir_opk(b, KIR_UMOD, row, IG_STEP_PIECES));
    return kir_opk(b, KIR_ADD, kir_add(b, m->ring, kir_mad(b, row, IG_STEP_PIECES, place)),
                   (uint32_t)start);
}

static void fetch_weights(multiplier *m, int number)
{
    kir_builder *b = m->gen->b;
    kir_val piece = kir_opk(b, KIR_UMOD, m->lane, IG_STEP_PIECES);
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
        for (uint32_t i = 0; i < IG_LOW_BIT_ROWS; i += IG_LOW_BIT_LANES / IG_STEP_PIECES) {
            kir_val row = kir_opk(b, KIR_ADD, kir_opk(b, KIR_UDIV, m->lane, IG_STEP_PIECES), i);
            ig_point_copy_async(weights_at(m, number, f, row, piece), matrix_of(m, f)->load,
                                m->array, slot_of(m, number, f, row, piece));
        }
    }
    kir_async_commit(b);
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
        for (uint32_t i = 0; i < SUMS; i++) {
            ig_point *p = weights_at(m, number, f, kir_opk(b, KIR_ADD, m->g, i / 2 * 8),
                                     kir_mad(b, m->c, 2, kir_word(b, i % 2)));
            ig_dequantization d = ig_eval_dequantization(matrix_of(m, f), p);
            m->steps[number].scales[f].at[i] = d.scale;
            m->steps[number].offsets[f].at[i] =
                kir_opf(b, KIR_FSUB, d.offset, ig_low_bit_bias(m->s.bits));
        }
    }
}

/* ---- The vectors ---- */

static void locate_parts(multiplier *m, int number)
{
    kir_builder *b = m->gen->b;
    int width = 2 * count_pairs(m);
    for (int block = 0; block < count_blocks(m); block++) {
        for (int i = 0; i < count_parts(m); i++) {
            kir_val piece = m->s.vectors > 1 ? kir_word(b, (uint32_t)i) : m->g;
            kir_val k = kir_mad(b, m->c, (uint32_t)width, start_of(m, number, piece));
            part *p = &m->steps[number].parts[block][i];
            p->point = ig_point_within(m->vectors[block], IG_VAR_K, width, k, kir_bool(b, true));
            p->is_inside = ig_point_clamp(p->point, IG_VAR_K, k, reach_of(m, number));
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
static void expand_pieces(const multiplier *m, int number, int fragment, uint32_t first,
                          expanded_piece *pieces)
{
    kir_builder *b = m->gen->b;
    kir_val row = kir_opk(b, KIR_UMOD, m->lane, IG_LOW_BIT_ROWS);
    kir_val piece = kir_opk(b, KIR_ADD, kir_opk(b, KIR_UDIV, m->lane, IG_LOW_BIT_ROWS), first);
    kir_val words = kir_fragment_load(b, m->array, slot_of(m, number, fragment, row, piece), false);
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

static kir_val start_sums(kir_builder *b, kir_val column_sums, quad offsets)
{
    for (int i = 0; i < SUMS; i++)
        offsets.at[i] = kir_op2(b, KIR_FMUL, offsets.at[i], float_of(b, column_sums, i % 2));
    return pack_quad(b, offsets);
}

static void add_scaled(kir_builder *b, quad *totals, kir_val sums, quad scales)
{
    for (int i = 0; i < SUMS; i++)
        totals->at[i] = kir_op3(b, KIR_FMA, float_of(b, sums, i), scales.at[i], totals->at[i]);
}

static void multiply_one_vector(multiplier *m, int number)
{
    kir_builder *b = m->gen->b;
    const step *own = &m->steps[number];
    quad x = pack_part(m, own->parts[0][0]);
    kir_val column_sums = add_up(m, x), sums[IG_MAX_LOW_BIT_FRAGMENTS] = {{0}};
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++)
        sums[f] = start_sums(b, column_sums, own->offsets[f]);
    for (uint32_t first = 0; first < IG_STEP_PIECES; first += 2) {
        for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
            expanded_piece pieces[2];
            expand_pieces(m, number, f, first, pieces);
            for (uint32_t p = 0; p < 2; p++) {
                quad in_column = {0};
                for (int i = 0; i < count_pairs(m); i++)
                    in_column.at[i] =
                        kir_select(b, kir_opk(b, KIR_EQ, m->g, first + p), x.at[i], kir_word(b, 0));
                sums[f] = multiply_piece(m, pieces[p], in_column, sums[f]);
            }
        }
    }
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++)
        add_scaled(b, &m->totals[f][0], sums[f], own->scales[f]);
}

/* The four lanes that have the same rows each need the scales and offsets of all four. */
static kir_val exchange_slot(const multiplier *m, int fragment, bool is_offset, kir_val lane)
{
    int start =
        m->s.stages * ig_low_bit_stage_size(&m->s) + (2 * fragment + is_offset) * IG_LOW_BIT_LANES;
    return kir_opk(m->gen->b, KIR_ADD, kir_add(m->gen->b, m->ring, lane), (uint32_t)start);
}

/* The scales or the offsets of two neighbouring pieces, each for a lane's four sums. */
static void read_exchanged(const multiplier *m, const step *own, int fragment, bool is_offset,
                           uint32_t first, quad *pieces)
{
    kir_builder *b = m->gen->b;
    quad all = is_offset ? own->offsets[fragment] : own->scales[fragment];
    if (!kir_is_constant(b, all.at[0], NULL))
        ig_load_quad(
            b, m->array,
            exchange_slot(m, fragment, is_offset, kir_mad(b, m->g, 4, kir_word(b, first / 2))),
            all.at);
    for (int p = 0; p < 2; p++)
        pieces[p] = (quad){{all.at[p], all.at[p], all.at[2 + p], all.at[2 + p]}};
}

static void multiply_vectors(multiplier *m, int number)
{
    kir_builder *b = m->gen->b;
    const step *own = &m->steps[number];
    for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
        ig_store_quad(b, m->array, exchange_slot(m, f, false, m->lane), own->scales[f].at);
        if (!kir_is_constant(b, own->offsets[f].at[0], NULL))
            ig_store_quad(b, m->array, exchange_slot(m, f, true, m->lane), own->offsets[f].at);
    }
    kir_subgroup_barrier(b);
    for (uint32_t first = 0; first < IG_STEP_PIECES; first += 2) {
        quad x[MAX_BLOCKS][2];
        kir_val column_sums[MAX_BLOCKS][2];
        for (int i = 0; i < 2 * count_blocks(m); i++) {
            x[i / 2][i % 2] = pack_part(m, own->parts[i / 2][first + (uint32_t)i % 2]);
            column_sums[i / 2][i % 2] = add_up(m, x[i / 2][i % 2]);
        }
        for (int f = 0; f < ig_low_bit_fragments(&m->s); f++) {
            expanded_piece pieces[2];
            quad scales[2], offsets[2];
            expand_pieces(m, number, f, first, pieces);
            read_exchanged(m, own, f, false, first, scales);
            read_exchanged(m, own, f, true, first, offsets);
            for (int i = 0; i < 2 * count_blocks(m); i++) {
                int block = i / 2, p = i % 2;
                kir_val sums = start_sums(b, column_sums[block][p], offsets[p]);
                add_scaled(b, &m->totals[f][block], multiply_piece(m, pieces[p], x[block][p], sums),
                           scales[p]);
            }
        }
    }
}

static void multiply_steps(multiplier *m)
{
    kir_builder *b = m->gen->b;
    for (int number = 0; number < m->s.steps; number++) {
        preload_parts(m, number, m->s.vector);
        kir_async_wait(b, (uint32_t)ig_min(m->s.stages, m->s.steps - number) - 1);
        kir_subgroup_barrier(b);
        (m->s.vectors > 1 ? multiply_vectors : multiply_one_vector)(m, number);
        kir_subgroup_barrier(b);
        if (number + m->s.stages < m->s.steps)
            fetch_weights(m, number + m->s.stages);
    }
}

/* ---- The results ---- */

/* Each subgroup leaves its sums at the start of its ring. */
static void publish_totals(const multiplier *m)
{
    ig_gen *gen = m->gen;
    kir_builder *b = gen->b;
    for (int i = 0; i < ig_low_bit_fragments(&m->s) * count_blocks(m); i++) {
        quad own = m->totals[i / count_blocks(m)][i % count_blocks(m)];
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
    kir_val at =
        kir_opk(b, KIR_ADD, kir_thread_index(b), (uint32_t)number * m->gen->config.threads);
    result r = {.point = ig_point_create(m->gen, s->row_var, 1, IG_VAR_K),
                .row = kir_opk(b, KIR_UMOD, at, (uint32_t)s->rows),
                .vector = kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, at, (uint32_t)s->rows),
                                  (uint32_t)s->vectors)};
    r.is_real = kir_and(
        b, kir_opk(b, KIR_ULT, at, (uint32_t)(s->rows * s->vectors)),
        ig_point_clamp(r.point, s->row_var, kir_add(b, m->firsts[s->row_var], r.row), s->rows));
    if (s->vectors > 1)
        r.is_real = kir_and(b, r.is_real,
                            ig_point_clamp(r.point, IG_VAR_M,
                                           kir_add(b, m->firsts[IG_VAR_M], r.vector), s->vectors));
    return r;
}

static ig_reg add_subgroups(const multiplier *m, result r, int matrix)
{
    kir_builder *b = m->gen->b;
    kir_val fragment = kir_opk(b, KIR_ADD, kir_opk(b, KIR_UDIV, r.row, IG_LOW_BIT_ROWS),
                               (uint32_t)(matrix * m->s.rows / IG_LOW_BIT_ROWS));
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
    ig_gen_start(
        gen, (kir_config){.threads = (uint32_t)s->subgroups * IG_LOW_BIT_LANES,
                          .subgroup_size = IG_LOW_BIT_LANES,
                          .resident_groups =
                              s->vectors > 1 ? RESIDENT_SUBGROUPS / (uint32_t)s->subgroups : 0});
    gen->launch->schedule = ig_format(
        gen->arena, "%d-bit weights on tensor cores, tile %dx%d, %d warps along K, %d of %d stages",
        s->bits, s->vectors, s->rows, s->subgroups, s->stages, s->steps);
    kir_builder *b = gen->b;
    m->array = kir_shared_array(b, 4, (uint32_t)(s->subgroups * ig_low_bit_subgroup_size(s)));
    if (s->vectors > 1)
        ig_gen_matmul_grid(gen, s->vectors, s->rows, m->firsts);
    else
        ig_gen_grid(gen, 1, &s->row_var, (int64_t[]){s->rows}, m->firsts);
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
        for (int f = 0; f < ig_low_bit_fragments(s); f++)
            m->totals[f][block] = (quad){{zero, zero, zero, zero}};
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
        fetch_weights(m, number);
    for (int number = 0; number < m->s.steps; number++) {
        locate_parts(m, number);
        preload_constants(m, number);
    }
    kir_await_previous_kernel(gen->b);
    for (int number = 0; number < (m->s.vectors > 1 ? 1 : m->s.steps); number++)
        preload_parts(m, number, m->s.vector);
    int count = (int)ig_ceil_div((int64_t)m->s.rows * m->s.vectors, gen->config.threads);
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
    multiply_steps(m);
    publish_totals(m);
    for (int i = 0; i < count; i++)
        store_result(m, results[i]);
    ig_gen_finish(gen);
    return true;
}
