/* Moves an operand's tile from its expression to shared memory. */
#include "kernels/tile.h"
#include "kir/bytes.h"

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
    /* No instruction takes bytes that are adjacent across K. */
    bool has_vectors_across = across.width > 1 && !ig_is_byte(atom.type);
    return (ig_operand){.expr = expr,
                        .outer_var = outer_var,
                        .k_var = k_var,
                        .is_along_k = !is_adjacent_in_outer || !has_vectors_across,
                        .is_read_across = is_adjacent_in_outer && !has_vectors_across,
                        .is_padded =
                            is_packed && (ig_is_byte(atom.type) ||
                                          gen->limits->panel_k % (uint32_t)atom.vector_width == 0),
                        .atom = atom};
}

ig_key ig_operand_key(const ig_operand *o)
{
    return IG_KEY((uint64_t)o->expr, o->is_along_k, o->is_read_across, o->is_padded,
                  o->atom.is_matrix, o->atom.type, o->copy);
}

/* Where the elements along the tile's lines end. */
static int64_t line_end(const ig_gen *gen, const ig_operand *o, int width)
{
    int64_t extent = gen->group->extents[o->is_along_k ? o->k_var : o->outer_var];
    bool moves = gen->group->exprs[o->expr].vars & IG_BIT(o->k_var);
    return o->is_padded && moves ? ig_round_up(extent, width) : extent;
}

static bool is_tile_type(const ig_operand *o, ingot_type type)
{
    return ig_is_byte(o->atom.type) ? ig_is_byte(type) : type == o->atom.type;
}

ig_copy_method ig_operand_fastest_copy(const ig_gen *gen, const ig_operand *o)
{
    const ig_expr *e = &gen->group->exprs[o->expr];
    int var = o->is_along_k ? o->k_var : o->outer_var, width = o->atom.vector_width;
    if (!(gen->limits->features & IG_FEATURE_ASYNC_COPY) || !o->atom.is_matrix ||
        e->kind != IG_EXPR_LOAD || !is_tile_type(o, gen->group->tensors[e->tensor].type) ||
        !ig_gen_is_one_piece(gen, e->tensor) || !(e->vars & IG_BIT(o->k_var)))
        return IG_COPY_REGISTERS;
    ig_element_run run =
        ig_longest_run(gen, e, var, ig_gen_multiple(gen, var, line_end(gen, o, width), width));
    if (run.count != width || run.repeats)
        return IG_COPY_REGISTERS;
    bool has_boxes = gen->limits->features & IG_FEATURE_WARPGROUPS && o->is_swizzled;
    return has_boxes && ig_operand_is_strided(gen, o) ? IG_COPY_TENSOR : IG_COPY_ASYNC;
}

bool ig_operand_is_constant(const ig_gen *gen, const ig_operand *o)
{
    const bool *needed = ig_needed_exprs(gen, o->expr);
    for (int i = 0; i <= o->expr; i++) {
        const ig_expr *e = &gen->group->exprs[i];
        bool reads_others = e->kind == IG_EXPR_LOAD && !gen->group->tensors[e->tensor].is_weight;
        if (needed[i] && (reads_others || e->kind == IG_EXPR_CHECK))
            return false;
    }
    return true;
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
    return o->has_panels ? 8 : line_vectors(o) | !o->is_swizzled;
}

int ig_operand_size(const ig_operand *o)
{
    return count_lines(o) * (o->has_panels ? line_vectors(o) : ig_operand_pitch(o));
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
    if (o->is_swizzled)
        vector = kir_op2(
            b, KIR_XOR, vector,
            kir_opk(b, KIR_UDIV, kir_opk(b, KIR_UMOD, line, 8), line_vectors(o) == 4 ? 2 : 1));
    if (o->has_panels)
        vector = kir_mad(b, kir_opk(b, KIR_UDIV, vector, 8), 8 * (uint32_t)count_lines(o),
                         kir_opk(b, KIR_UMOD, vector, 8));
    kir_val slot = kir_mad(b, line, (uint32_t)ig_operand_pitch(o), vector);
    return kir_opk(b, KIR_ADD, slot, (uint32_t)o->start);
}

/* A tile is bfloat16 only if its elements already are, so there is nothing to round. */
static kir_val pack_word(kir_builder *b, ingot_type type, const kir_val *elements)
{
    if (ig_is_byte(type))
        return kir_pack_bytes(b, elements);
    if (type == INGOT_FLOAT16)
        return kir_op2(b, KIR_PACK_HALVES, elements[0], elements[1]);
    kir_val first = kir_op1(b, KIR_FLOAT_TO_BITS, elements[0]);
    if (type == INGOT_FLOAT32)
        return first;
    return kir_op2(b, KIR_OR, kir_opk(b, KIR_USHR, first, 16),
                   kir_op1(b, KIR_FLOAT_TO_BITS, elements[1]));
}

kir_val ig_operand_pack(kir_builder *b, const ig_operand *o, const kir_val *elements)
{
    kir_val words[4];
    for (size_t w = 0; w < 4; w++)
        words[w] = pack_word(b, o->atom.type, elements + w * (size_t)o->atom.vector_width / 4);
    return kir_vector(b, words, 4);
}

/* Vector `i` of this thread's share. */
typedef struct tile_position {
    kir_val line, vector, exists;
    kir_val source; /* the line of the operand that this line of the tile holds */
} tile_position;

static int count_threads(const ig_gen *gen, const ig_operand *o)
{
    return o->threads ? o->threads : (int)gen->config.threads;
}

/* This moves bits, so it may be applied separately to parts of a line's number that share none. */
static kir_val find_source(kir_builder *b, const ig_operand *o, kir_val line)
{
    uint32_t w = (uint32_t)o->interleave;
    if (w <= 2)
        return line;
    kir_val q = kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, line, 2), 4);
    kir_val j = kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, line, 8), w / 2);
    return kir_mad(b, q, w, kir_mad(b, j, 2, kir_opk(b, KIR_AND, line, ~(4 * w - 2))));
}

static tile_position find_position(const ig_gen *gen, const ig_operand *o, int i)
{
    kir_builder *b = gen->b;
    uint32_t lines = (uint32_t)count_lines(o), vectors = (uint32_t)line_vectors(o);
    uint32_t fast = o->is_read_across ? lines : vectors, slow = o->is_read_across ? vectors : lines;
    uint32_t threads = (uint32_t)count_threads(gen, o), skipped = (uint32_t)i * threads;
    kir_val thread =
        o->threads ? kir_opk(b, KIR_UMOD, kir_thread_index(b), threads) : kir_thread_index(b);
    /* Multiples of `fast` are added separately, as constants, so that a thread's vectors share
     * their address arithmetic. */
    kir_val at = kir_opk(b, KIR_ADD, thread, skipped % fast), own = kir_opk(b, KIR_UDIV, at, fast);
    kir_val high = kir_opk(b, KIR_ADD, own, skipped / fast);
    kir_val low = kir_opk(b, KIR_UMOD, at, fast);
    kir_val exists =
        skipped + threads > fast * slow ? kir_opk(b, KIR_ULT, high, slow) : kir_bool(b, true);
    if (o->is_read_across)
        return (tile_position){
            .line = low, .vector = high, .exists = exists, .source = find_source(b, o, low)};
    kir_val source = o->interleave > 2 ? kir_add(b, find_source(b, o, own),
                                                 find_source(b, o, kir_word(b, skipped / fast)))
                                       : high;
    return (tile_position){.line = high, .vector = low, .exists = exists, .source = source};
}

static void find_coordinates(kir_builder *b, const ig_operand *o, const kir_val *firsts,
                             tile_position s, kir_val at[IG_VAR_GATHERED])
{
    kir_val along = kir_opk(b, KIR_MUL, s.vector, (uint32_t)o->atom.vector_width);
    at[IG_VAR_BATCH] = firsts[IG_VAR_BATCH];
    at[o->k_var] = kir_add(b, firsts[o->k_var], o->is_along_k ? along : s.source);
    at[o->outer_var] = kir_add(b, firsts[o->outer_var], o->is_along_k ? s.source : along);
}

static ig_point *create_point(ig_gen *gen, const ig_operand *o, const kir_val *at, int width,
                              kir_val is_wanted)
{
    gen->widest_point = (int)ig_max(gen->widest_point, width);
    ig_point *p = ig_point_create(gen, o->is_along_k ? o->k_var : o->outer_var, width, o->k_var);
    p->vars[IG_VAR_BATCH] = at[IG_VAR_BATCH];
    p->vars[o->k_var] = at[o->k_var];
    ig_point_clamp(p, o->outer_var, at[o->outer_var], o->outer);
    p->active = kir_and(gen->b, is_wanted, ig_gen_in_range(gen, o->k_var, at[o->k_var], o->k));
    p->vector_var_end = line_end(gen, o, width);
    return p;
}

void ig_operand_load(ig_gen *gen, const ig_operand *o, const kir_val *at, int width,
                     kir_val is_wanted, kir_val *elements)
{
    kir_builder *b = gen->b;
    ig_point *p = create_point(gen, o, at, width, is_wanted);
    const ig_expr *e = &gen->group->exprs[o->expr];
    bool moves = e->vars & IG_BIT(o->k_var);

    /* Past the end of K there must be zeros, which a masked load gives by itself. */
    const ig_reg *values = ig_point_eval(p, o->expr);
    for (int element = 0; element < width; element++) {
        kir_val exists = ig_point_element_exists(p, o->is_along_k ? element : 0);
        elements[element] = e->kind == IG_EXPR_LOAD && moves
                                ? values[element].low
                                : kir_select(b, exists, values[element].low, ig_zero_sum(gen));
    }
}

/* Whether this workgroup checks the operand's tile for values that overflow float16. Of the
 * workgroups of a matmul that read the same tile, only the first does. */
static kir_val checks_overflow(const ig_gen *gen, const ig_operand *o, const kir_val *firsts)
{
    const ig_group *group = gen->group;
    if (o->atom.type != INGOT_FLOAT16 || !group->operand_overflow_code ||
        ig_group_fits_half(gen->arena, group)[o->expr])
        return kir_bool(gen->b, false);
    if (group->kind != IG_GROUP_MATMUL)
        return kir_bool(gen->b, true);
    return kir_opk(gen->b, KIR_EQ, firsts[o->outer_var == IG_VAR_M ? IG_VAR_N : IG_VAR_M], 0);
}

void ig_operand_fetch(ig_gen *gen, const ig_operand *o, const kir_val *firsts, kir_val *vectors)
{
    kir_builder *b = gen->b;
    int share = ig_operand_share(o, count_threads(gen, o));
    kir_val *registers = IG_NEW(gen->arena, kir_val, share * o->atom.vector_width);
    for (int i = 0; i < share; i++) {
        tile_position s = find_position(gen, o, i);
        kir_val at[IG_VAR_GATHERED] = {0};
        kir_val *elements = &registers[(size_t)i * (size_t)o->atom.vector_width];
        find_coordinates(b, o, firsts, s, at);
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

void ig_operand_commit_at(ig_gen *gen, const ig_operand *o, kir_shared array, kir_val offset,
                          const kir_val *vectors)
{
    kir_builder *b = gen->b;
    for (int i = 0; i < ig_operand_share(o, count_threads(gen, o)); i++) {
        tile_position s = find_position(gen, o, i);
        KIR_IF (b, s.exists)
            kir_shared_store(b, array, kir_add(b, ig_operand_slot(b, o, s.line, s.vector), offset),
                             vectors[i]);
    }
}

void ig_operand_commit(ig_gen *gen, const ig_operand *o, kir_shared array, const kir_val *vectors)
{
    ig_operand_commit_at(gen, o, array, kir_word(gen->b, 0), vectors);
}

void ig_operand_copy_vector(ig_gen *gen, const ig_operand *o, const kir_val *firsts,
                            kir_shared array, kir_val offset, int vector)
{
    kir_builder *b = gen->b;
    tile_position s = find_position(gen, o, vector);
    kir_val at[IG_VAR_GATHERED] = {0};
    find_coordinates(b, o, firsts, s, at);
    KIR_IF (b, s.exists)
        ig_point_copy_async(create_point(gen, o, at, o->atom.vector_width, kir_bool(b, true)),
                            o->expr, array,
                            kir_add(b, ig_operand_slot(b, o, s.line, s.vector), offset));
}

void ig_operand_copy(ig_gen *gen, const ig_operand *o, const kir_val *firsts, kir_shared array,
                     kir_val offset)
{
    int share = ig_operand_share(o, count_threads(gen, o));
    if (o->copy == IG_COPY_REGISTERS) {
        kir_val *vectors = IG_NEW(gen->arena, kir_val, share);
        ig_operand_fetch(gen, o, firsts, vectors);
        ig_operand_commit_at(gen, o, array, offset, vectors);
        return;
    }
    for (int i = 0; i < share; i++)
        ig_operand_copy_vector(gen, o, firsts, array, offset, i);
}
