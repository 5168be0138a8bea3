/* Moves an operand's tile from its expression to shared memory, by way of registers. */
#include "kernels/tile.h"

ig_operand ig_operand_describe(const ig_gen *gen, ig_mma_atom atom, int expr, int outer_var,
                               int k_var)
{
    ig_access along = {0}, across = {0};
    ig_analyze_expr_access(gen, expr, k_var, 0, &along);
    ig_analyze_expr_access(gen, expr, outer_var, 0, &across);
    bool is_packed = gen->group->b_is_packed && expr == gen->group->b && outer_var == IG_VAR_N;
    bool is_adjacent_in_outer =
        !is_packed && (along.width != across.width ? across.width > along.width
                                                   : across.adjacent_bytes > along.adjacent_bytes);
    return (ig_operand){.expr = expr,
                        .outer_var = outer_var,
                        .k_var = k_var,
                        .is_along_k = !is_adjacent_in_outer || across.width <= 1,
                        .is_read_across = is_adjacent_in_outer && across.width <= 1,
                        .is_padded =
                            is_packed && gen->limits->panel_k % (uint32_t)atom.vector_width == 0,
                        .atom = atom};
}

ig_key ig_operand_key(const ig_operand *o)
{
    return IG_KEY((uint64_t)o->expr, o->is_along_k, o->is_read_across, o->is_padded,
                  o->atom.is_matrix);
}

static int count_lines(const ig_operand *o)
{
    return o->is_along_k ? o->outer : o->k;
}

static int line_vectors(const ig_operand *o)
{
    return (o->is_along_k ? o->k : o->outer) / o->atom.vector_width;
}

int ig_operand_pitch(const ig_operand *o)
{
    return line_vectors(o) | 1;
}

int ig_operand_size(const ig_operand *o)
{
    return count_lines(o) * ig_operand_pitch(o);
}

int ig_operand_share(const ig_operand *o, int threads)
{
    return (int)ig_ceil_div((int64_t)count_lines(o) * line_vectors(o), threads);
}

kir_val ig_operand_slot(kir_builder *b, const ig_operand *o, kir_val line, kir_val vector)
{
    /* Neighbouring threads read lines that are four apart, so those are stored side by side. */
    if (!o->atom.is_matrix && o->is_along_k)
        line = kir_mad(b, kir_opk(b, KIR_UMOD, line, 4), (uint32_t)o->outer / 4,
                       kir_opk(b, KIR_UDIV, line, 4));
    kir_val slot = kir_mad(b, line, (uint32_t)ig_operand_pitch(o), vector);
    return kir_opk(b, KIR_ADD, slot, (uint32_t)o->start);
}

kir_val ig_operand_pack(kir_builder *b, const ig_operand *o, const kir_val *elements)
{
    kir_val words[4];
    for (size_t w = 0; w < 4; w++)
        words[w] = o->atom.is_matrix
                       ? kir_op2(b, KIR_PACK_HALVES, elements[2 * w], elements[2 * w + 1])
                       : kir_op1(b, KIR_FLOAT_TO_BITS, elements[w]);
    return kir_vector(b, words, 4);
}

/* Vector `i` of this thread's share. */
typedef struct tile_position {
    kir_val line, vector, exists;
} tile_position;

static tile_position find_position(const ig_gen *gen, const ig_operand *o, int i)
{
    kir_builder *b = gen->b;
    uint32_t lines = (uint32_t)count_lines(o), vectors = (uint32_t)line_vectors(o);
    uint32_t fast = o->is_read_across ? lines : vectors, slow = o->is_read_across ? vectors : lines;
    uint32_t threads = gen->config.threads, skipped = (uint32_t)i * threads;
    /* Multiples of `fast` are added separately, as constants, so that a thread's vectors share
     * their address arithmetic. */
    kir_val at = kir_opk(b, KIR_ADD, kir_thread_index(b), skipped % fast);
    kir_val high = kir_opk(b, KIR_ADD, kir_opk(b, KIR_UDIV, at, fast), skipped / fast);
    kir_val low = kir_opk(b, KIR_UMOD, at, fast);
    kir_val exists =
        skipped + threads > fast * slow ? kir_opk(b, KIR_ULT, high, slow) : kir_bool(b, true);
    return o->is_read_across ? (tile_position){low, high, exists}
                             : (tile_position){high, low, exists};
}

void ig_operand_load(ig_gen *gen, const ig_operand *o, const kir_val *at, int width,
                     kir_val is_wanted, kir_val *elements)
{
    kir_builder *b = gen->b;
    ig_point *p = ig_point_create(gen, o->is_along_k ? o->k_var : o->outer_var, width, o->k_var);
    p->vars[IG_VAR_BATCH] = at[IG_VAR_BATCH];
    p->vars[o->k_var] = at[o->k_var];
    ig_point_clamp(p, o->outer_var, at[o->outer_var], o->outer);
    p->active = kir_and(b, is_wanted, ig_gen_in_range(gen, o->k_var, at[o->k_var], o->k));
    const ig_expr *e = &gen->group->exprs[o->expr];
    bool moves = e->vars & IG_BIT(o->k_var);
    if (o->is_padded && moves)
        p->vector_var_end = ig_round_up(p->vector_var_end, width);

    /* Past the end of K there must be zeros, which a masked load gives by itself. */
    const ig_reg *values = ig_point_eval(p, o->expr);
    for (int element = 0; element < width; element++) {
        kir_val exists = ig_point_element_exists(p, o->is_along_k ? element : 0);
        elements[element] = e->kind == IG_EXPR_LOAD && moves
                                ? values[element].low
                                : kir_select(b, exists, values[element].low, kir_float(b, 0));
    }
}

/* Whether this workgroup checks the operand's tile for values that overflow float16. Of the
 * workgroups of a matmul that read the same tile, only the first does. */
static kir_val checks_overflow(const ig_gen *gen, const ig_operand *o, const kir_val *firsts)
{
    const ig_group *group = gen->group;
    if (!o->atom.is_matrix || !group->operand_overflow_code ||
        ig_group_fits_half(gen->arena, group)[o->expr])
        return kir_bool(gen->b, false);
    if (group->kind != IG_GROUP_MATMUL)
        return kir_bool(gen->b, true);
    return kir_opk(gen->b, KIR_EQ, firsts[o->outer_var == IG_VAR_M ? IG_VAR_N : IG_VAR_M], 0);
}

void ig_operand_fetch(ig_gen *gen, const ig_operand *o, const kir_val *firsts, kir_val *vectors)
{
    kir_builder *b = gen->b;
    int share = ig_operand_share(o, (int)gen->config.threads);
    kir_val *registers = IG_NEW(gen->arena, kir_val, share * o->atom.vector_width);
    for (int i = 0; i < share; i++) {
        tile_position s = find_position(gen, o, i);
        kir_val along = kir_opk(b, KIR_MUL, s.vector, (uint32_t)o->atom.vector_width);
        kir_val at[IG_VAR_GATHERED] = {[IG_VAR_BATCH] = firsts[IG_VAR_BATCH]};
        kir_val *elements = &registers[(size_t)i * (size_t)o->atom.vector_width];
        at[o->k_var] = kir_add(b, firsts[o->k_var], o->is_along_k ? along : s.line);
        at[o->outer_var] = kir_add(b, firsts[o->outer_var], o->is_along_k ? s.line : along);
        ig_operand_load(gen, o, at, o->atom.vector_width, s.exists, elements);
        vectors[i] = ig_operand_pack(b, o, elements);
    }
    kir_val checks = checks_overflow(gen, o, firsts);
    if (checks.id == kir_bool(b, false).id)
        return;
    KIR_IF (b, checks) {
        for (int i = 0; i < share * o->atom.vector_width; i++)
            ig_gen_check_overflow(gen, gen->group->tensor_count, registers[i]);
    }
}

void ig_operand_commit(ig_gen *gen, const ig_operand *o, kir_shared array, const kir_val *vectors)
{
    for (int i = 0; i < ig_operand_share(o, (int)gen->config.threads); i++) {
        tile_position s = find_position(gen, o, i);
        KIR_IF (gen->b, s.exists)
            kir_shared_store(gen->b, array, ig_operand_slot(gen->b, o, s.line, s.vector),
                             vectors[i]);
    }
}
