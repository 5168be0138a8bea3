/* The cost model for matmuls. Every tiling that fits the device is priced by a model of one core
 * (an SM on NVIDIA), and the cheapest is taken. No single tile serves: a small matmul wants one
 * workgroup for each core and all its loads in flight at once, and a large one wants the most
 * arithmetic for each byte. */
#include "kernels/matmul_schedule.h"

#include <math.h>

enum {
    MIN_THREADS = 32,
    MAX_THREADS = 512,
    MAX_PIPELINE_STAGES = 4,
    MAX_TILE_K = 256,
    MAX_OWNERS_K = 16,
    MAX_REGISTERS = 200,
    SPARE_REGISTERS = 32 /* for addresses */
};

static int count_registers(const ig_matmul_schedule *s)
{
    const ig_tiling *t = &s->tiling;
    int threads = ig_tiling_threads(t);
    return ig_tiling_registers(t) +
           s->pipeline_stages * 4 *
               (ig_operand_share(&s->a, threads) + ig_operand_share(&s->b, threads));
}

/* One core, in cycles and bytes. These were fitted to the times of a few thousand schedules on an
 * H100; only their proportions matter. A device's ig_core scales the four rates. */
static const struct {
    double matrix_rate, scalar_rate; /* multiply-adds in a cycle */
    double shared_rate, global_rate; /* bytes in a cycle */
    double busy_threads;             /* resident threads needed to reach those rates */
    double memory_latency;           /* cycles for a load from global memory */
    double step_latency;             /* cycles for each step along K */
    double load_issue;               /* cycles for each vector that a thread loads */
    double subtile_latency;          /* cycles for each subtile of the epilogue */
    double result_cost;              /* cycles for each element of the output tile */
    double staging_cost;             /* cycles for each accumulator staged through shared memory */
    double instruction_fetch; /* cycles for each instruction, once: a kernel's code is cold */
    double load_instructions; /* instructions for each vector that a thread loads */
    double mma_multiply_adds; /* a thread's multiply-adds for each tensor core instruction */
    double max_instructions;  /* the most that are counted for one pipeline stage */
} core = {.matrix_rate = 4096,
          .scalar_rate = 140,
          .shared_rate = 200,
          .global_rate = 200,
          .busy_threads = 100,
          .memory_latency = 420,
          .step_latency = 250,
          .load_issue = 6,
          .subtile_latency = 200,
          .result_cost = 0.25,
          .staging_cost = 0.1,
          .instruction_fetch = 4.6,
          .load_instructions = 10,
          .mma_multiply_adds = 64,
          .max_instructions = 4000};

/* The workgroups that share a core at once. */
static double count_resident(const ig_gen *gen, const ig_matmul_schedule *s)
{
    int by_registers = (int)gen->limits->core.registers /
                       (ig_tiling_threads(&s->tiling) * (count_registers(s) + SPARE_REGISTERS));
    int by_memory = (int)gen->limits->max_shared_bytes / (IG_VECTOR_BYTES * s->shared_size);
    return (double)ig_max(ig_min(by_registers, by_memory), 1);
}

/* In cycles. */
static double estimate(const ig_gen *gen, const ig_matmul_schedule *s)
{
    const ig_tiling *t = &s->tiling;
    const int64_t *extents = gen->nominal;
    int threads = ig_tiling_threads(t);
    double m = s->a.outer, n = s->b.outer, multiply_adds = m * n * t->k;
    if (ig_multiplies_bytes(gen)) /* counted as the float ones that take as long */
        multiply_adds *= t->atom.is_matrix ? 0.5 : ig_multiply_cost(gen) / 4.0;
    double tiles = (double)(extents[IG_VAR_BATCH] * ig_ceil_div(extents[IG_VAR_M], s->a.outer) *
                            ig_ceil_div(extents[IG_VAR_N], s->b.outer));
    double per_core = ceil(tiles / gen->limits->cores),
           resident = fmin(per_core, count_resident(gen, s));
    double steps = (double)ig_ceil_div(extents[IG_VAR_K], t->k);
    double busy = fmin(1, resident * threads / core.busy_threads);

    /* Threads that read one vector of shared memory together pay for it once. */
    double line = (double)t->k * IG_VECTOR_BYTES / t->atom.vector_width, staged = (m + n) * line;
    double read = (m * t->owners_n + n * t->owners_m) * line / (t->atom.is_matrix ? 1 : 4);
    const ig_core *own = &gen->limits->core;
    double math = multiply_adds / (t->atom.is_matrix ? core.matrix_rate * own->matrix_rate
                                                     : core.scalar_rate * own->scalar_rate);
    double step = (math + (staged + read) / (core.shared_rate * own->shared_rate)) / busy +
                  staged / (core.global_rate * own->global_rate);
    double epilogue = m * n * (core.result_cost + t->owners_k * core.staging_cost) / busy;

    double loads = ig_operand_share(&s->a, threads) + ig_operand_share(&s->b, threads);
    double latency = core.memory_latency * ceil(steps / s->pipeline_stages) +
                     (core.step_latency + core.load_issue * loads) * steps +
                     core.subtile_latency * s->subtiles;
    double instructions =
        s->pipeline_stages *
        fmin(core.load_instructions * loads +
                 multiply_adds / threads / (t->atom.is_matrix ? core.mma_multiply_adds : 1),
             core.max_instructions);
    double cycles = per_core * (steps * step + epilogue) + ceil(per_core / resident) * latency +
                    instructions * core.instruction_fetch;
    return cycles * ig_spill_factor(gen, count_registers(s) + SPARE_REGISTERS, threads);
}

/* Fills in what follows from the tiling. False if the device cannot hold it. */
static bool complete(const ig_gen *gen, ig_matmul_schedule *s)
{
    const ig_tiling *t = &s->tiling;
    int capacity = (int)gen->limits->max_shared_bytes / IG_VECTOR_BYTES;
    s->shared_size = ig_tile_matmul_lay_out(t, &s->a, &s->b);
    for (s->subtiles = 1;
         s->subtiles < t->atoms_m &&
         (t->atoms_m % s->subtiles != 0 || ig_accumulator_staging_size(t, s->subtiles) > capacity);)
        s->subtiles++;
    s->shared_size = (int)ig_max(s->shared_size, ig_accumulator_staging_size(t, s->subtiles));
    return s->shared_size <= capacity &&
           count_registers(s) <=
               ig_min(MAX_REGISTERS, IG_CORE_REGISTERS / ig_tiling_threads(t) - SPARE_REGISTERS);
}

static void try_k_and_stages(const ig_gen *gen, ig_choice *choice, ig_matmul_schedule s)
{
    int least = s.tiling.atom.k * s.tiling.owners_k;
    int64_t extent = gen->nominal[IG_VAR_K];
    for (int k = least; k <= MAX_TILE_K && (k == least || k < 2 * extent); k *= 2) {
        s.tiling.k = k;
        for (s.pipeline_stages = 1;
             s.pipeline_stages <= ig_min(MAX_PIPELINE_STAGES, ig_ceil_div(extent, k)) &&
             complete(gen, &s);
             s.pipeline_stages++)
            ig_offer_schedule(choice, &s, estimate(gen, &s),
                              s.pipeline_stages * ig_tile_matmul_code_size(&s.tiling, &s.a, &s.b));
    }
}

/* A way to cover M or N of a tile: how many owners, and how many atoms for each. */
typedef struct cover {
    int owners, atoms;
} cover;

static int list_covers(ig_mma_atom atom, int atom_extent, int64_t extent, cover *covers)
{
    int count = 0;
    for (int owners = atom.is_matrix ? 1 : 4; owners <= (atom.is_matrix ? 4 : 16); owners *= 2) {
        for (int atoms = 1; atoms <= (atom.is_matrix ? IG_MAX_MMA_ATOMS : 2); atoms++) {
            if (count == 0 || owners * atoms * atom_extent < 2 * extent)
                covers[count++] = (cover){owners, atoms};
        }
    }
    return count;
}

/* Tries splitting K among more and more owners within the workgroup. */
static void try_k_splits(const ig_gen *gen, ig_choice *choice, ig_matmul_schedule s)
{
    int64_t max_threads = ig_min(MAX_THREADS, gen->limits->max_invocations);
    for (s.tiling.owners_k = 1;
         s.tiling.owners_k <= MAX_OWNERS_K && ig_tiling_threads(&s.tiling) <= max_threads;
         s.tiling.owners_k *= 2) {
        if (ig_tiling_threads(&s.tiling) >= MIN_THREADS)
            try_k_and_stages(gen, choice, s);
    }
}

static void list_tilings(const ig_gen *gen, ig_choice *choice, const void *common)
{
    ig_matmul_schedule s = *(const ig_matmul_schedule *)common;
    ig_mma_atom atom = s.a.atom;
    cover along_m[3 * IG_MAX_MMA_ATOMS], along_n[3 * IG_MAX_MMA_ATOMS];
    int m_count = list_covers(atom, atom.m, gen->nominal[IG_VAR_M], along_m);
    int n_count = list_covers(atom, atom.n, gen->nominal[IG_VAR_N], along_n);

    for (int i = 0; i < m_count; i++) {
        for (int j = 0; j < n_count; j++) {
            s.tiling = (ig_tiling){.atom = atom,
                                   .owners_m = along_m[i].owners,
                                   .owners_n = along_n[j].owners,
                                   .atoms_m = along_m[i].atoms,
                                   .atoms_n = along_n[j].atoms};
            try_k_splits(gen, choice, s);
        }
    }
}

ig_matmul_schedule ig_schedule_matmul(ig_gen *gen)
{
    ig_mma_atom atom = ig_choose_mma_atom(gen);
    ig_matmul_schedule s = {.a = ig_operand_describe(gen, atom, gen->group->a, IG_VAR_M, IG_VAR_K),
                            .b = ig_operand_describe(gen, atom, gen->group->b, IG_VAR_N, IG_VAR_K)};
    ig_gen_choose(gen, list_tilings, ig_key_join(ig_operand_key(&s.a), ig_operand_key(&s.b)), &s,
                  sizeof s);
    return s;
}
