/* Multiplies tiles, on tensor cores or in registers, and stages the accumulators for the epilogue.
 * Each owner's atoms are interleaved with the others', so that every subtile has work for all of
 * them. */
#include "kernels/tile.h"

enum { QUAD = 4, QUAD_ACCUMULATORS = QUAD * QUAD };

static ig_mma_atom choose_byte_atom(const ig_limits *l)
{
    bool is_matrix = l->mma_m && l->byte_mma_m;
    return (ig_mma_atom){.is_matrix = is_matrix,
                         .m = is_matrix ? (int)l->byte_mma_m : QUAD,
                         .n = is_matrix ? (int)l->byte_mma_n : QUAD,
                         .k = is_matrix ? (int)l->byte_mma_k : IG_VECTOR_BYTES,
                         .threads = is_matrix ? (int)l->subgroup_size : 1,
                         .vector_width = IG_VECTOR_BYTES,
                         .type = INGOT_INT8};
}

ig_mma_atom ig_choose_mma_atom(const ig_gen *gen)
{
    const ig_limits *l = gen->limits;
    if (ig_multiplies_bytes(gen))
        return choose_byte_atom(l);
    if (!gen->group->allows_half || l->mma_m == 0)
        return (ig_mma_atom){.is_matrix = false,
                             .m = QUAD,
                             .n = QUAD,
                             .k = QUAD,
                             .threads = 1,
                             .vector_width = 4,
                             .type = INGOT_FLOAT32};
    return (ig_mma_atom){.is_matrix = true,
                         .m = (int)l->mma_m,
                         .n = (int)l->mma_n,
                         .k = (int)l->mma_k,
                         .threads = (int)l->subgroup_size,
                         .vector_width = 8,
                         .type = INGOT_FLOAT16};
}

kir_config ig_tiling_config(const ig_tiling *t)
{
    kir_config config = {.threads = (uint32_t)ig_tiling_threads(t)};
    if (t->atom.is_matrix) {
        config.subgroup_size = (uint32_t)t->atom.threads;
        config.mma_m = (uint32_t)t->atom.m;
        config.mma_n = (uint32_t)t->atom.n;
        config.mma_k = (uint32_t)t->atom.k;
        config.multiplies_bytes = ig_is_byte(t->atom.type);
    }
    return config;
}

int ig_tiling_registers(const ig_tiling *t)
{
    int accumulators = t->atoms_m * t->atoms_n * t->atom.m * t->atom.n / t->atom.threads;
    return accumulators +
           (t->atoms_m + 1) * t->atom.m * t->atom.k * 4 / t->atom.vector_width / t->atom.threads;
}

/* The shorter side varies fastest, so that the workgroups running together share the most. */
void ig_gen_matmul_grid(ig_gen *gen, int tile_m, int tile_n, kir_val *firsts)
{
    bool is_tall = gen->nominal[IG_VAR_M] > gen->nominal[IG_VAR_N];
    const int vars[] = {is_tall ? IG_VAR_N : IG_VAR_M, is_tall ? IG_VAR_M : IG_VAR_N, IG_VAR_BATCH};
    const int64_t tiles[] = {is_tall ? tile_n : tile_m, is_tall ? tile_m : tile_n, 1};
    ig_gen_grid(gen, 3, vars, tiles, firsts);
    ig_gen_skip_padding(gen, 3, vars, tiles, firsts);
}

void ig_load_quad(kir_builder *b, kir_shared array, kir_val slot, kir_val *floats)
{
    kir_val vector = kir_shared_load(b, array, slot);
    for (int element = 0; element < QUAD; element++)
        floats[element] = kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, vector, element));
}

void ig_store_quad(kir_builder *b, kir_shared array, kir_val slot, const kir_val *floats)
{
    kir_val words[QUAD];
    for (int element = 0; element < QUAD; element++)
        words[element] = ig_gen_to_word(b, floats[element]);
    kir_shared_store(b, array, slot, kir_vector(b, words, QUAD));
}

int ig_tile_matmul_lay_out(const ig_tiling *tiling, ig_operand *a, ig_operand *b)
{
    a->outer = ig_tiling_m(tiling);
    b->outer = ig_tiling_n(tiling);
    a->k = b->k = tiling->k;
    b->start = ig_operand_size(a);
    return b->start + ig_operand_size(b);
}

int ig_tile_matmul_code_size(const ig_tiling *tiling, const ig_operand *a, const ig_operand *b)
{
    int threads = ig_tiling_threads(tiling), atoms = tiling->atoms_m * tiling->atoms_n;
    int staging = 3 * (ig_operand_share(a, threads) + ig_operand_share(b, threads));
    return staging + QUAD * (tiling->atoms_m + tiling->atoms_n + atoms) + tiling->owners_k;
}

static kir_var *atom_accumulators(const ig_tile_matmul *p, int i, int j)
{
    size_t each = p->tiling.atom.is_matrix ? 1 : QUAD_ACCUMULATORS;
    return &p->accumulators[(size_t)(i * p->tiling.atoms_n + j) * each];
}

ig_tile_matmul ig_tile_matmul_start(ig_gen *gen, const ig_tiling *tiling, kir_shared array,
                                    ig_operand a, ig_operand b)
{
    kir_builder *k = gen->b;
    bool is_matrix = tiling->atom.is_matrix;
    kir_val owner = is_matrix ? kir_subgroup_index(k) : kir_thread_index(k);
    kir_val beyond_row = kir_opk(k, KIR_UDIV, owner, (uint32_t)tiling->owners_n);
    int count = tiling->atoms_m * tiling->atoms_n * (is_matrix ? 1 : QUAD_ACCUMULATORS);
    ig_tile_matmul p = {.gen = gen,
                        .tiling = *tiling,
                        .array = array,
                        .a = a,
                        .b = b,
                        .owner_m = kir_opk(k, KIR_UMOD, beyond_row, (uint32_t)tiling->owners_m),
                        .owner_n = kir_opk(k, KIR_UMOD, owner, (uint32_t)tiling->owners_n),
                        .owner_k = tiling->owners_k > 1 ? kir_opk(k, KIR_UDIV, beyond_row,
                                                                  (uint32_t)tiling->owners_m)
                                                        : kir_word(k, 0),
                        .accumulators = IG_NEW(gen->arena, kir_var, count)};
    for (int i = 0; i < count; i++)
        p.accumulators[i] =
            kir_local(k, is_matrix ? kir_zero(k, KIR_MATRIX_SUM) : ig_zero_sum(gen));
    return p;
}

/* One owner's view of an operand: where its first atom is, and the strides to the next ones. */
typedef struct side {
    const ig_operand *o;
    kir_val first;
    uint32_t next_atom, next_k;
} side;

static side find_side(const ig_tile_matmul *p, const ig_operand *o, kir_val owner, int owners,
                      int extent)
{
    kir_builder *b = p->gen->b;
    ig_mma_atom atom = p->tiling.atom;
    uint32_t pitch = (uint32_t)ig_operand_pitch(o), elements = (uint32_t)atom.vector_width;
    uint32_t lines = atom.is_matrix ? (uint32_t)extent : 1; /* see ig_operand_slot */
    uint32_t outer = o->is_along_k ? lines * pitch : (uint32_t)extent / elements;
    uint32_t k_stride = o->is_along_k ? (uint32_t)atom.k / elements : (uint32_t)atom.k * pitch;
    kir_val first =
        kir_mad(b, owner, outer, kir_mad(b, p->owner_k, k_stride, kir_word(b, (uint32_t)o->start)));
    return (side){.o = o,
                  .first = first,
                  .next_atom = outer * (uint32_t)owners,
                  .next_k = k_stride * (uint32_t)p->tiling.owners_k};
}

static kir_val atom_start(kir_builder *b, side s, int atom, kir_val step)
{
    return kir_opk(b, KIR_ADD, kir_mad(b, step, s.next_k, s.first), (uint32_t)atom * s.next_atom);
}

static void multiply_matrices(const ig_tile_matmul *p, side left, side right, kir_val step)
{
    kir_builder *b = p->gen->b;
    kir_val x[IG_MAX_MMA_ATOMS];
    for (int i = 0; i < p->tiling.atoms_m; i++)
        x[i] = kir_matrix_load(b, KIR_MATRIX_A, p->array, atom_start(b, left, i, step),
                               (uint32_t)ig_operand_pitch(left.o), !left.o->is_along_k);
    for (int j = 0; j < p->tiling.atoms_n; j++) {
        kir_val y = kir_matrix_load(b, KIR_MATRIX_B, p->array, atom_start(b, right, j, step),
                                    (uint32_t)ig_operand_pitch(right.o), right.o->is_along_k);
        for (int i = 0; i < p->tiling.atoms_m; i++) {
            kir_var sum = *atom_accumulators(p, i, j);
            kir_set(b, sum, kir_matrix_mul_add(b, x[i], y, kir_get(b, sum)));
        }
    }
}

typedef struct quad {
    kir_val at[QUAD][QUAD]; /* by outer, then by k */
} quad;

static quad load_quad(const ig_tile_matmul *p, side s, int atom, kir_val step)
{
    kir_builder *b = p->gen->b;
    uint32_t next_line =
        (uint32_t)(ig_operand_pitch(s.o) * (s.o->is_along_k ? s.o->outer / QUAD : 1));
    quad q;
    for (int line = 0; line < QUAD; line++) {
        kir_val slot =
            kir_opk(b, KIR_ADD, atom_start(b, s, atom, step), (uint32_t)line * next_line);
        kir_val floats[QUAD];
        ig_load_quad(b, p->array, slot, floats);
        for (int element = 0; element < QUAD; element++)
            *(s.o->is_along_k ? &q.at[line][element] : &q.at[element][line]) = floats[element];
    }
    return q;
}

static void add_quad_product(const ig_gen *gen, const quad *x, const quad *y,
                             const kir_var *accumulators)
{
    kir_builder *b = gen->b;
    for (int row = 0; row < QUAD; row++) {
        for (int column = 0; column < QUAD; column++) {
            kir_var accumulator = accumulators[row * QUAD + column];
            kir_val sum = kir_get(b, accumulator);
            for (int k = 0; k < QUAD; k++)
                sum = ig_multiply_add(gen, x->at[row][k], y->at[column][k], sum);
            kir_set(b, accumulator, sum);
        }
    }
}

static void multiply_quads(const ig_tile_matmul *p, side left, side right, kir_val step)
{
    quad x[IG_MAX_MMA_ATOMS];
    for (int i = 0; i < p->tiling.atoms_m; i++)
        x[i] = load_quad(p, left, i, step);
    for (int j = 0; j < p->tiling.atoms_n; j++) {
        quad y = load_quad(p, right, j, step);
        for (int i = 0; i < p->tiling.atoms_m; i++)
            add_quad_product(p->gen, &x[i], &y, atom_accumulators(p, i, j));
    }
}

void ig_tile_matmul_add_tiles(const ig_tile_matmul *p)
{
    enum { MAX_UNROLLED_QUADS = 16 };
    kir_builder *b = p->gen->b;
    const ig_tiling *t = &p->tiling;
    side left = find_side(p, &p->a, p->owner_m, t->owners_m, t->atom.m);
    side right = find_side(p, &p->b, p->owner_n, t->owners_n, t->atom.n);
    int steps = t->k / t->atom.k / t->owners_k;
    void (*multiply)(const ig_tile_matmul *, side, side, kir_val) =
        t->atom.is_matrix ? multiply_matrices : multiply_quads;
    if (p->gen->limits->compiles_slowly || ig_has_few_registers(p->gen) ||
        (!t->atom.is_matrix &&
         steps * t->atoms_m * t->atoms_n * ig_multiply_cost(p->gen) > MAX_UNROLLED_QUADS)) {
        KIR_FOR (b, step, kir_word(b, 0), kir_word(b, (uint32_t)steps), kir_word(b, 1))
            multiply(p, left, right, step);
        return;
    }
    for (int step = 0; step < steps; step++)
        multiply(p, left, right, kir_word(b, (uint32_t)step));
}

/* ---- The main loop along K ---- */

/* A pair of tiles on its way through registers. */
typedef struct pipeline_stage {
    kir_var *held;
    kir_val *vectors;
    int first_of_b, count;
} pipeline_stage;

static pipeline_stage make_stage(const ig_tile_matmul *p)
{
    int threads = ig_tiling_threads(&p->tiling);
    pipeline_stage s = {.first_of_b = ig_operand_share(&p->a, threads)};
    s.count = s.first_of_b + ig_operand_share(&p->b, threads);
    s.held = IG_NEW(p->gen->arena, kir_var, s.count);
    s.vectors = IG_NEW(p->gen->arena, kir_val, s.count);
    for (int i = 0; i < s.count; i++)
        s.held[i] = kir_local(p->gen->b, kir_zero(p->gen->b, KIR_WORD4));
    return s;
}

static void fetch_stage(const ig_tile_matmul *p, const pipeline_stage *s, const kir_val *origin,
                        kir_val k)
{
    kir_val firsts[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        firsts[var] = var == p->a.k_var ? k : origin[var];
    /* The right operand is usually weights, which come from further away. */
    ig_operand_fetch(p->gen, &p->b, firsts, s->vectors + s->first_of_b);
    ig_operand_fetch(p->gen, &p->a, firsts, s->vectors);
    for (int i = 0; i < s->count; i++)
        kir_set(p->gen->b, s->held[i], s->vectors[i]);
}

static void commit_stage(const ig_tile_matmul *p, const pipeline_stage *s)
{
    for (int i = 0; i < s->count; i++)
        s->vectors[i] = kir_get(p->gen->b, s->held[i]);
    ig_operand_commit(p->gen, &p->a, p->array, s->vectors);
    ig_operand_commit(p->gen, &p->b, p->array, s->vectors + s->first_of_b);
}

void ig_tile_matmul_add_all(const ig_tile_matmul *p, const kir_val *firsts, int pipeline_stages)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    uint32_t step = (uint32_t)p->tiling.k, iteration = step * (uint32_t)pipeline_stages;
    kir_val extent = ig_gen_extent(gen, p->a.k_var);
    pipeline_stage *ring = IG_NEW(gen->arena, pipeline_stage, pipeline_stages);
    for (int i = 0; i < pipeline_stages; i++) {
        ring[i] = make_stage(p);
        kir_val k = kir_word(b, (uint32_t)i * step);
        KIR_IF (b, i == 0 ? kir_bool(b, true) : kir_op2(b, KIR_ULT, k, extent))
            fetch_stage(p, &ring[i], firsts, k);
    }
    bool loops = gen->is_parametric || gen->group->extents[p->a.k_var] > iteration;
    kir_val start =
        loops ? kir_for(b, kir_word(b, 0), extent, kir_word(b, iteration)) : kir_word(b, 0);
    for (int i = 0; i < pipeline_stages; i++) {
        kir_val k = kir_opk(b, KIR_ADD, start, (uint32_t)i * step),
                later = kir_opk(b, KIR_ADD, k, iteration);
        KIR_IF (b, ig_gen_in_range(gen, p->a.k_var, k, i == 0 ? 1 : iteration)) {
            commit_stage(p, &ring[i]);
            kir_barrier(b);
            KIR_IF (b, kir_op2(b, KIR_ULT, later, extent))
                fetch_stage(p, &ring[i], firsts, later);
            ig_tile_matmul_add_tiles(p);
            kir_barrier(b);
        }
    }
    if (loops)
        kir_end(b);
}

/* ---- Accumulators in shared memory, as [owner along K][row of the subtile][column] ---- */

static uint32_t staging_pitch(const ig_tiling *t)
{
    return (uint32_t)ig_tiling_n(t) / 4 + (t->atom.is_matrix ? 2 : 1);
}

int ig_accumulator_staging_size(const ig_tiling *tiling, int subtiles)
{
    return tiling->owners_k * ig_tiling_m(tiling) / subtiles * (int)staging_pitch(tiling);
}

static void stage_atom(const ig_tile_matmul *p, const kir_var *accumulators, kir_val slot)
{
    kir_builder *b = p->gen->b;
    uint32_t pitch = staging_pitch(&p->tiling);
    if (p->tiling.atom.is_matrix) {
        kir_matrix_store(b, p->array, slot, pitch, kir_get(b, *accumulators));
        return;
    }
    for (uint32_t row = 0; row < QUAD; row++) {
        kir_val floats[QUAD];
        for (uint32_t column = 0; column < QUAD; column++)
            floats[column] = kir_get(b, accumulators[row * QUAD + column]);
        ig_store_quad(b, p->array, kir_opk(b, KIR_ADD, slot, row * pitch), floats);
    }
}

void ig_tile_matmul_stage_accumulators(const ig_tile_matmul *p, int subtile, int subtiles)
{
    kir_builder *b = p->gen->b;
    const ig_tiling *t = &p->tiling;
    uint32_t atom_stride_m = (uint32_t)t->atom.m * staging_pitch(t),
             atom_stride_n = (uint32_t)t->atom.n / 4;
    kir_val first = kir_opk(b, KIR_MUL, p->owner_k,
                            (uint32_t)(ig_accumulator_staging_size(t, subtiles) / t->owners_k));
    first = kir_mad(b, p->owner_n, atom_stride_n, kir_mad(b, p->owner_m, atom_stride_m, first));
    for (int i = 0, count = t->atoms_m / subtiles; i < count; i++) {
        for (int j = 0; j < t->atoms_n; j++) {
            uint32_t offset = (uint32_t)(i * t->owners_m) * atom_stride_m +
                              (uint32_t)(j * t->owners_n) * atom_stride_n;
            stage_atom(p, atom_accumulators(p, subtile * count + i, j),
                       kir_opk(b, KIR_ADD, first, offset));
        }
    }
}

void ig_tile_matmul_read(const ig_tile_matmul *p, int subtiles, kir_val row, kir_val column,
                         int width, kir_val *accumulators)
{
    kir_builder *b = p->gen->b;
    uint32_t pitch = staging_pitch(&p->tiling),
             next_split =
                 (uint32_t)(ig_accumulator_staging_size(&p->tiling, subtiles) / p->tiling.owners_k);
    for (uint32_t split = 0; split < (uint32_t)p->tiling.owners_k; split++) {
        kir_val line = kir_mad(b, row, pitch, kir_word(b, split * next_split)), words = {0};
        for (int element = 0; element < width; element++) {
            if (width == 1)
                words = kir_shared_load_word(b, p->array, kir_mad(b, line, 4, column));
            else if (element % 4 == 0)
                words = kir_shared_load(b, p->array,
                                        kir_opk(b, KIR_ADD,
                                                kir_add(b, line, kir_opk(b, KIR_UDIV, column, 4)),
                                                (uint32_t)element / 4));
            kir_val x = kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, words, element % 4));
            accumulators[element] = split == 0 ? x : ig_add_sums(p->gen, accumulators[element], x);
        }
    }
}
