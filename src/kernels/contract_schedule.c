/* Every tiling that fits the device is priced by a model of one core, and the cheapest is taken. No
 * single tile serves: a small product wants one workgroup for each core and all its loads in flight
 * at once, and a large one wants the most arithmetic for each byte. */
#include "kernels/contract_schedule.h"

#include <math.h>

enum {
    MIN_THREADS = 32,
    MAX_THREADS = 512,
    MAX_STAGES = 4,
    MAX_REGISTERS = 200,
    SPARE_REGISTERS = 32 /* for addresses */
};

static int count_registers(const ig_contract_schedule *s)
{
    const ig_tiling *t = &s->tiling;
    int threads = ig_tiling_threads(t);
    int sums = ig_tiling_rows(t) * ig_tiling_columns(t) * t->splits / threads;
    int operands =
        (t->units_down + 1) * t->unit.rows * t->unit.depth * 4 / t->unit.lanes / t->unit.threads;
    return sums + operands +
           s->stages * 4 * (ig_operand_share(&s->a, threads) + ig_operand_share(&s->b, threads));
}

/* One core, in cycles and bytes. These were fitted to the times of a few thousand schedules on an
 * H100; only their proportions matter. */
static const struct {
    double matrix_rate, scalar_rate; /* multiply-adds in a cycle */
    double shared_rate, global_rate; /* bytes in a cycle */
    double busy_threads;             /* that it takes to reach those */
    double memory_latency, step_latency, load_issue, band_latency;
    double result_cost, spill_cost; /* for each element of a tile */
    double instruction_fetch;       /* a kernel's code is cold, so each instruction costs once */
} core = {4096, 140, 200, 200, 100, 420, 250, 6, 200, 0.25, 0.1, 4.6};

/* The workgroups that share a core at once. */
static double count_resident(const ig_gen *gen, const ig_contract_schedule *s)
{
    int by_registers = IG_CORE_REGISTERS /
                       (ig_tiling_threads(&s->tiling) * (count_registers(s) + SPARE_REGISTERS));
    int by_memory = (int)gen->limits->max_shared_bytes / (IG_VECTOR_BYTES * s->shared_size);
    return (double)ig_max(ig_min(by_registers, by_memory), 1);
}

/* In cycles. */
static double estimate(const ig_gen *gen, const ig_contract_schedule *s)
{
    const ig_tiling *t = &s->tiling;
    const int64_t *extents = gen->nominal;
    int threads = ig_tiling_threads(t);
    double rows = s->a.outer, columns = s->b.outer, products = rows * columns * t->depth;
    double tiles = (double)(extents[IG_VAR_BATCH] * ig_ceil_div(extents[IG_VAR_ROW], s->a.outer) *
                            ig_ceil_div(extents[IG_VAR_COLUMN], s->b.outer));
    double each = ceil(tiles / gen->limits->cores), resident = fmin(each, count_resident(gen, s));
    double steps = (double)ig_ceil_div(extents[IG_VAR_DEPTH], t->depth);
    double busy = fmin(1, resident * threads / core.busy_threads);

    /* Threads that read one vector of shared memory together pay for it once. */
    double line = (double)t->depth * IG_VECTOR_BYTES / t->unit.lanes,
           staged = (rows + columns) * line;
    double read = (rows * t->across + columns * t->down) * line / (t->unit.is_matrix ? 1 : 4);
    double math = products / (t->unit.is_matrix ? core.matrix_rate : core.scalar_rate);
    double step = (math + (staged + read) / core.shared_rate) / busy + staged / core.global_rate;
    double epilogue = rows * columns * (core.result_cost + t->splits * core.spill_cost) / busy;

    double loads = ig_operand_share(&s->a, threads) + ig_operand_share(&s->b, threads);
    double latency = core.memory_latency * ceil(steps / s->stages) +
                     (core.step_latency + core.load_issue * loads) * steps +
                     core.band_latency * s->bands;
    double instructions =
        s->stages * fmin(10 * loads + products / threads / (t->unit.is_matrix ? 64 : 1), 4000);
    return each * (steps * step + epilogue) + ceil(each / resident) * latency +
           instructions * core.instruction_fetch;
}

/* Fills in what follows from the tiling. False if the device cannot hold it. */
static bool complete(const ig_gen *gen, ig_contract_schedule *s)
{
    const ig_tiling *t = &s->tiling;
    int room = (int)gen->limits->max_shared_bytes / IG_VECTOR_BYTES;
    s->shared_size = ig_product_lay_out(t, &s->a, &s->b);
    for (s->bands = 1; s->bands < t->units_down &&
                       (t->units_down % s->bands != 0 || ig_spill_size(t, s->bands) > room);)
        s->bands++;
    s->shared_size = (int)ig_max(s->shared_size, ig_spill_size(t, s->bands));
    return s->shared_size <= room &&
           count_registers(s) <=
               ig_min(MAX_REGISTERS, IG_CORE_REGISTERS / ig_tiling_threads(t) - SPARE_REGISTERS);
}

static void try_depths(const ig_gen *gen, ig_choice *choice, ig_contract_schedule s)
{
    int least = s.tiling.unit.depth * s.tiling.splits;
    int64_t extent = gen->nominal[IG_VAR_DEPTH];
    for (int depth = least; depth <= 256 && (depth == least || depth < 2 * extent); depth *= 2) {
        s.tiling.depth = depth;
        for (s.stages = 1;
             s.stages <= ig_min(MAX_STAGES, ig_ceil_div(extent, depth)) && complete(gen, &s);
             s.stages++)
            ig_offer(choice, &s, estimate(gen, &s),
                     s.stages * ig_product_code_size(&s.tiling, &s.a, &s.b));
    }
}

/* The ways to cover one side: workers, and units for each. */
typedef struct cover {
    int workers, units;
} cover;

static int list_covers(ig_unit unit, int unit_extent, int64_t extent, cover *covers)
{
    int count = 0;
    for (int workers = unit.is_matrix ? 1 : 4; workers <= (unit.is_matrix ? 4 : 16); workers *= 2) {
        for (int units = 1; units <= (unit.is_matrix ? IG_MAX_UNITS : 2); units++) {
            if (count == 0 || workers * units * unit_extent < 2 * extent)
                covers[count++] = (cover){workers, units};
        }
    }
    return count;
}

static void list_tilings(const ig_gen *gen, ig_choice *choice, const void *common)
{
    ig_contract_schedule s = *(const ig_contract_schedule *)common;
    ig_unit unit = s.a.unit;
    cover downs[3 * IG_MAX_UNITS], acrosses[3 * IG_MAX_UNITS];
    int down_count = list_covers(unit, unit.rows, gen->nominal[IG_VAR_ROW], downs);
    int across_count = list_covers(unit, unit.columns, gen->nominal[IG_VAR_COLUMN], acrosses);

    for (int i = 0; i < down_count * across_count; i++) {
        cover down = downs[i / across_count], across = acrosses[i % across_count];
        s.tiling = (ig_tiling){unit,       down.workers, across.workers, 1,
                               down.units, across.units, .depth = 0};
        for (; ig_tiling_threads(&s.tiling) <= ig_min(MAX_THREADS, gen->limits->max_invocations) &&
               s.tiling.splits <= 16;
             s.tiling.splits *= 2) {
            if (ig_tiling_threads(&s.tiling) >= MIN_THREADS)
                try_depths(gen, choice, s);
        }
    }
}

ig_contract_schedule ig_schedule_contract(ig_gen *gen)
{
    ig_unit unit = ig_choose_unit(gen);
    ig_contract_schedule s = {
        .a = ig_operand_describe(gen, unit, gen->group->a, IG_VAR_ROW, IG_VAR_DEPTH),
        .b = ig_operand_describe(gen, unit, gen->group->b, IG_VAR_COLUMN, IG_VAR_DEPTH)};
    ig_gen_choose(gen, list_tilings, ig_key_join(ig_operand_key(&s.a), ig_operand_key(&s.b)), &s,
                  sizeof s);
    return s;
}
