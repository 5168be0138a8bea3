/* The generator for a few vectors times quantised weights: it reads the vectors, and adds up and
 * stores the results. low_bit_matmul_tiles.c does the multiplying. */
#include "kernels/low_bit_matmul_kernel.h"
#include "kernels/tile.h"
#include "kir/async.h"

/* ---- The vectors ---- */

static void locate_parts(ig_low_bit_kernel *m, int number)
{
    kir_builder *b = m->gen->b;
    int width = 2 * ig_low_bit_pairs(m);
    kir_val own = kir_word(b, (uint32_t)number);
    for (int block = 0; block < ig_low_bit_blocks(m); block++) {
        for (int i = 0; i < ig_low_bit_parts(m); i++) {
            kir_val piece = m->s.vectors > 1 ? kir_word(b, (uint32_t)i) : m->g;
            kir_val k = kir_mad(b, m->c, (uint32_t)width, ig_low_bit_start(m, own, piece));
            ig_low_bit_part *p = &m->steps[number].parts[block][i];
            p->point = ig_point_within(m->vectors[block], IG_VAR_K, width, k, kir_bool(b, true));
            p->is_inside = ig_point_clamp(p->point, IG_VAR_K, k, ig_low_bit_reach(m, own));
        }
    }
}

static void preload_parts(const ig_low_bit_kernel *m, int number, int expr)
{
    for (int block = 0; block < ig_low_bit_blocks(m); block++) {
        for (int i = 0; i < ig_low_bit_parts(m); i++)
            ig_point_preload(m->steps[number].parts[block][i].point, expr);
    }
}

/* Such as a norm's scale. */
static void preload_constants(const ig_low_bit_kernel *m, int number)
{
    const ig_group *group = m->gen->group;
    for (int i = 0; i < group->expr_count; i++) {
        const ig_expr *e = &group->exprs[i];
        if (e->kind == IG_EXPR_LOAD && e->vars == IG_BIT(IG_VAR_K) &&
            group->tensors[e->tensor].is_weight)
            preload_parts(m, number, i);
    }
}

static bool is_norm(const ig_low_bit_kernel *m, int expr)
{
    bool is_product = false;
    for (int i = 0; i < m->s.matrix_count; i++)
        is_product |= m->s.results[i] == expr;
    return m->gen->group->exprs[expr].kind == IG_EXPR_REDUCE && !is_product;
}

/* A reduction of the one vector, whose elements the workgroup's threads hold between them. */
static ig_reg reduce_vector(const ig_low_bit_kernel *m, const ig_expr *e)
{
    kir_builder *b = m->gen->b;
    ig_reg identity = ig_gen_literal(b, e->type, ig_scalar_identity(e->op, e->type));
    ig_reg total = identity;
    for (int number = 0; number < m->s.steps; number++) {
        ig_low_bit_part p = m->steps[number].parts[0][0];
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
static ig_quad pack_part(const ig_low_bit_kernel *m, ig_low_bit_part p)
{
    ig_gen *gen = m->gen;
    kir_builder *b = gen->b;
    const ig_reg *x = ig_point_eval(p.point, m->s.vector);
    int pairs = ig_low_bit_pairs(m);
    kir_val words[IG_LOW_BIT_MAX_PAIRS] = {{0}};
    for (int i = 0; i < 2 * pairs; i++) {
        if (m->checks_vector)
            ig_gen_check_overflow(gen, gen->group->tensor_count, x[i].low);
        /* Neighbours go together first, which takes no conversion if they were stored so. */
        if (i % 2)
            words[i / 2] =
                kir_select(b, p.is_inside, kir_op2(b, KIR_PACK_HALVES, x[i - 1].low, x[i].low),
                           kir_word(b, 0));
    }
    ig_quad packed = {0};
    for (int i = 0; i < pairs; i += 2) {
        kir_val low = words[i / 2], high = words[(i + pairs) / 2];
        packed.at[i] =
            kir_op2(b, KIR_OR, kir_opk(b, KIR_AND, low, 0xffff), kir_opk(b, KIR_SHL, high, 16));
        packed.at[i + 1] = kir_op2(b, KIR_OR, kir_opk(b, KIR_USHR, low, 16),
                                   kir_opk(b, KIR_AND, high, 0xffff0000));
    }
    return packed;
}

static void multiply_step(ig_low_bit_kernel *m, int number)
{
    ig_quad x[IG_LOW_BIT_MAX_BLOCKS][IG_STEP_PIECES] = {0};
    preload_parts(m, number, m->s.vector);
    for (int block = 0; block < ig_low_bit_blocks(m); block++) {
        for (int i = 0; i < ig_low_bit_parts(m); i++)
            x[block][i] = pack_part(m, m->steps[number].parts[block][i]);
    }
    ig_low_bit_multiply_step(m, number, x);
}

/* ---- The results ---- */

/* Each subgroup leaves its sums at the start of its ring. */
static void publish_totals(const ig_low_bit_kernel *m)
{
    ig_gen *gen = m->gen;
    kir_builder *b = gen->b;
    int blocks = ig_low_bit_blocks(m), in_band = ig_low_bit_fragments(&m->s) * blocks;
    for (int i = 0; i < m->s.bands * in_band; i++) {
        ig_quad own = m->totals[i / in_band].of[i % in_band / blocks][i % blocks];
        if (m->s.vectors == 1) {
            ig_reg rows[] = {{.low = kir_op2(b, KIR_FADD, own.at[0], own.at[1])},
                             {.low = kir_op2(b, KIR_FADD, own.at[2], own.at[3])}};
            ig_gen_combine(gen, (ig_thread_group){1, 4}, IG_OP_ADD, INGOT_FLOAT32, rows, 2);
            own = (ig_quad){{rows[0].low, rows[0].low, rows[1].low, rows[1].low}};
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

static result locate_result(const ig_low_bit_kernel *m, int number)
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

static ig_reg add_subgroups(const ig_low_bit_kernel *m, result r, int matrix)
{
    kir_builder *b = m->gen->b;
    uint32_t rows = (uint32_t)m->s.rows;
    kir_val in_band =
        kir_opk(b, KIR_ADD, kir_opk(b, KIR_UMOD, r.row, rows), (uint32_t)matrix * rows);
    kir_val fragment =
        kir_mad(b, kir_opk(b, KIR_UDIV, r.row, rows), (uint32_t)ig_low_bit_fragments(&m->s),
                kir_opk(b, KIR_UDIV, in_band, IG_LOW_BIT_ROWS));
    kir_val block = kir_mad(b, fragment, (uint32_t)ig_low_bit_blocks(m),
                            kir_opk(b, KIR_UDIV, r.vector, IG_LOW_BIT_COLUMNS));
    kir_val column = kir_opk(b, KIR_UMOD, r.vector, IG_LOW_BIT_COLUMNS);
    kir_val lane = kir_mad(b, kir_opk(b, KIR_UMOD, r.row, 8), 4, kir_opk(b, KIR_UDIV, column, 2));
    kir_val sum = kir_mad(b, kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, r.row, 8), 2), 2,
                          kir_opk(b, KIR_UMOD, column, 2));
    kir_val word = kir_mad(b, kir_mad(b, block, IG_LOW_BIT_LANES, lane), IG_LOW_BIT_SUMS, sum),
            total = {0};
    for (int i = 0; i < m->s.subgroups; i++) {
        uint32_t start = (uint32_t)(i * IG_LOW_BIT_SUMS * ig_low_bit_subgroup_size(&m->s));
        kir_val x = kir_op1(b, KIR_BITS_TO_FLOAT,
                            kir_shared_load_word(b, m->array, kir_opk(b, KIR_ADD, word, start)));
        total = i ? kir_op2(b, KIR_FADD, total, x) : x;
    }
    return (ig_reg){.low = total};
}

static void store_result(const ig_low_bit_kernel *m, result r)
{
    const ig_group *group = m->gen->group;
    KIR_IF (m->gen->b, r.is_real) {
        for (int i = 0; i < m->s.matrix_count; i++) {
            ig_reg product = add_subgroups(m, r, i);
            product.low =
                ig_redo_unless_finite(r.point, m->s.vector, m->s.matrices[i].expr, product.low);
            ig_point_set(r.point, m->s.results[i], &product);
        }
        for (int i = 0; i < group->store_count; i++)
            ig_point_store(r.point, &group->stores[i], r.point->active);
    }
}

/* ---- The kernel ---- */

static void start(ig_low_bit_kernel *m)
{
    ig_gen *gen = m->gen;
    const ig_low_bit_schedule *s = &m->s;
    bool is_rationed = s->vectors > 1 || s->leaves_room;
    uint32_t resident = is_rationed ? IG_LOW_BIT_CORE_SUBGROUPS / (uint32_t)s->subgroups : 0;
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)s->subgroups * IG_LOW_BIT_LANES,
                                   .subgroup_size = IG_LOW_BIT_LANES,
                                   .resident_groups = resident,
                                   .streams_weights = 1});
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
    for (int block = 0; block < ig_low_bit_blocks(m); block++) {
        m->vectors[block] = ig_point_create(gen, IG_VAR_M, 1, IG_VAR_K);
        kir_val own = kir_opk(b, KIR_ADD, m->g, (uint32_t)block * IG_LOW_BIT_COLUMNS);
        if (s->vectors > 1)
            ig_point_clamp(m->vectors[block], IG_VAR_M, kir_add(b, m->firsts[IG_VAR_M], own),
                           s->vectors);
        for (int i = 0; i < s->bands * ig_low_bit_fragments(s); i++)
            m->totals[i % s->bands].of[i / s->bands][block] = (ig_quad){{zero, zero, zero, zero}};
    }
}

bool ig_gen_low_bit_matmul(ig_gen *gen)
{
    const ig_group *group = gen->group;
    ig_low_bit_kernel *m = IG_NEW(gen->arena, ig_low_bit_kernel, 1);
    m->gen = gen;
    if (!ig_schedule_low_bit(gen, &m->s))
        return false;
    start(m);
    ig_low_bit_start_fetching(m);
    for (int number = 0; number < m->s.steps; number++) {
        locate_parts(m, number);
        preload_constants(m, number);
    }
    if (gen->limits->features & IG_FEATURE_KERNEL_OVERLAP)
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
