/* Decides how warps multiply a matmul's operands, lists its schedules, and prices each by a
 * model of one core. */
#include <math.h>

#include "kernels/matmul_warps.h"

enum {
    MAX_WARPS = 8,
    WARPGROUP_WARPS = 4,
    MAX_STAGES = 6,
    MAX_REGISTERS = 255,
    SPARE_REGISTERS = 28,         /* for addresses */
    RESERVED_SHARED_BYTES = 1024, /* that the driver takes for each workgroup */
    CORE_PARTITIONS = 4,          /* each issues for its own warps, and has its own tensor core */
    MAX_RESIDENT = 4,
    MIN_LINE_VECTORS = 4,
    MAX_LINE_VECTORS = 32,
    MAX_COPIED_VECTORS = 16, /* by one thread, in one step */
    MAX_HELD_VECTORS = 8,    /* of those, through registers */
    MAX_EXACT_INTEGER = 2048 /* in TF32 */
};

/* ---- The operands ---- */

/* The type that an expression's values were last rounded to. */
static ingot_type stored_type(const ig_group *group, int expr)
{
    const ig_expr *e = &group->exprs[expr];
    if (e->kind == IG_EXPR_LOAD)
        return group->tensors[e->tensor].type;
    return e->kind == IG_EXPR_MAP && e->op == IG_OP_CAST ? e->target : e->type;
}

/* The largest magnitude of an expression that is known to be a small integer; else infinity. */
static double bound_integer(const ig_group *group, int expr, const double *bounds)
{
    const ig_expr *e = &group->exprs[expr];
    ingot_type type = stored_type(group, expr);
    if (ingot_type_size(type) == 1 && !ig_type_is_float(type))
        return UINT8_MAX;
    if (e->kind == IG_EXPR_LITERAL) {
        double x = ig_type_is_float(type) ? e->literal.real : (double)e->literal.integer;
        return x == floor(x) ? fabs(x) : INFINITY;
    }
    /* A negative number would wrap around in an unsigned type. */
    if (e->kind != IG_EXPR_MAP || !(ig_type_is_float(type) || ig_type_is_signed(type)))
        return INFINITY;
    if (e->op == IG_OP_ADD || e->op == IG_OP_SUB)
        return bounds[e->args[0]] + bounds[e->args[1]];
    return e->op == IG_OP_CAST ? bounds[e->args[0]] : INFINITY;
}

static bool fits_tf32(const ig_gen *gen, int expr)
{
    ingot_type type = stored_type(gen->group, expr);
    if (type == INGOT_FLOAT16 || type == INGOT_BFLOAT16)
        return true;
    double *bounds = IG_NEW(gen->arena, double, expr + 1);
    for (int i = 0; i <= expr; i++)
        bounds[i] = bound_integer(gen->group, i, bounds);
    return bounds[expr] <= MAX_EXACT_INTEGER;
}

static ingot_type choose_tile_type(const ig_gen *gen)
{
    const ig_group *group = gen->group;
    if (ig_multiplies_bytes(gen))
        return INGOT_INT8;
    if (gen->limits->features & IG_FEATURE_WIDE_RANGE_MMA &&
        stored_type(group, group->a) == INGOT_BFLOAT16 &&
        stored_type(group, group->b) == INGOT_BFLOAT16)
        return INGOT_BFLOAT16;
    return group->allows_half ? INGOT_FLOAT16 : INGOT_FLOAT32;
}

static ig_operand describe_operand(const ig_gen *gen, ingot_type type, int expr, int outer_var)
{
    int width = IG_VECTOR_BYTES / (int)ingot_type_size(type);
    ig_mma_atom atom = {.is_matrix = true,
                        .m = IG_BLOCK_SIDE,
                        .n = IG_BLOCK_SIDE,
                        .k = 2 * width,
                        .threads = IG_WARP_THREADS,
                        .vector_width = width,
                        .type = type};
    ig_operand o = ig_operand_describe(gen, atom, expr, outer_var, IG_VAR_K);
    /* This comes before the swizzle, which would allow a tensor copy. */
    o.copy = ig_operand_fastest_copy(gen, &o);
    o.is_swizzled = o.is_along_k;
    return o;
}

/* ---- Registers ---- */

static int count_products(const ig_warp_schedule *s)
{
    return 1 + s->a_has_low + s->b_has_low;
}

static int count_copied(const ig_warp_schedule *s, ig_copy_method method)
{
    int threads = ig_warp_threads(s);
    return (s->a.copy == method ? ig_operand_share(&s->a, threads) : 0) +
           (s->b.copy == method ? ig_operand_share(&s->b, threads) : 0);
}

static int count_registers(const ig_warp_schedule *s)
{
    if (s->in_warpgroups)
        return 3 * ig_warp_sums(s) + 2 * 4 * IG_MAX_CHAIN + SPARE_REGISTERS;
    int sums = ig_warp_sums(s) * (count_products(s) > 1 ? 2 : 1);
    int blocks = s->chain ? s->chain * s->blocks_n * (1 + s->b_has_low) + 2 * s->blocks_n +
                                2 * (1 + s->a_has_low)
                          : 2 * (s->blocks_m + s->blocks_n);
    return sums + 4 * blocks + 5 * count_copied(s, IG_COPY_REGISTERS) +
           count_copied(s, IG_COPY_ASYNC) + SPARE_REGISTERS;
}

/* 0 if not even one fits. */
static int count_resident(const ig_gen *gen, const ig_warp_schedule *s)
{
    int registers = count_registers(s), bytes = IG_VECTOR_BYTES * ig_warp_shared_size(s);
    int by_registers = IG_CORE_REGISTERS / ig_warp_threads(s) / (int)ig_round_up(registers, 8);
    int by_memory = ((int)gen->limits->max_shared_bytes + RESERVED_SHARED_BYTES) /
                    (bytes + RESERVED_SHARED_BYTES);
    return registers > MAX_REGISTERS ? 0
                                     : (int)ig_min(MAX_RESIDENT, ig_min(by_registers, by_memory));
}

/* ---- The cost model ---- */

/* One core of an H100, in cycles and bytes, fitted to the times of several hundred schedules. */
static const struct {
    /* A partition's times for one mma.sync and for any other instruction, which add up. */
    double mma_cycles, instruction_cycles;
    double warpgroup_mma_cycles; /* for the work of one mma.sync */
    double warpgroup_instruction_cycles;
    double shared_bytes_per_cycle;
    double core_bytes_per_cycle;  /* that one core can copy from the L2 cache */
    double total_bytes_per_cycle; /* and all of them together, for each core */
    double exposed_share;         /* of the units' times, that the busiest one does not hide */
    double copy_latency;          /* before a stage that was released is full again */
    double step_latency, warpgroup_step_latency; /* of the barriers, and of the loads after them */
    double two_stage_latency; /* more, if a step's barrier awaits the copies that it started */
    double async_instructions, register_instructions; /* for each vector that a thread copies */
    double result_instructions;                       /* for each sum, and each expression */
    double store_cycles;                              /* for each byte of a tile */
    double tile_latency;      /* from a workgroup's start to its first multiply */
    double split_latency;     /* to exchange partial sums */
    double instruction_fetch; /* for each instruction, once: a kernel's code is cold */
} core = {.mma_cycles = 6.2,
          .instruction_cycles = 0.74,
          .warpgroup_mma_cycles = 2.8,
          .warpgroup_instruction_cycles = 1.15,
          .shared_bytes_per_cycle = 186,
          .core_bytes_per_cycle = 75,
          .total_bytes_per_cycle = 66,
          .exposed_share = 0.19,
          .copy_latency = 550,
          .step_latency = 128,
          .warpgroup_step_latency = 300,
          .two_stage_latency = 250,
          .async_instructions = 5,
          .register_instructions = 30,
          .result_instructions = 0.3,
          .store_cycles = 0.05,
          .tile_latency = 310,
          .split_latency = 150,
          .instruction_fetch = 0.55};

static double count_tiles(const ig_gen *gen, const ig_warp_schedule *s)
{
    return (double)(gen->nominal[IG_VAR_BATCH] * ig_ceil_div(gen->nominal[IG_VAR_M], s->a.outer) *
                    ig_ceil_div(gen->nominal[IG_VAR_N], s->b.outer));
}

/* Of one warp in one step. */
static double count_mmas(const ig_warp_schedule *s)
{
    return 2.0 * s->blocks_m * s->blocks_n * s->blocks_k * count_products(s);
}

static double count_other_instructions(const ig_warp_schedule *s)
{
    enum { SPLIT_BLOCK = 12, SPLIT_IN_SHARED = 18 };
    int for_a = s->blocks_k * s->blocks_m * (1 + SPLIT_BLOCK * s->a_has_low);
    int for_b = s->in_warpgroups ? SPLIT_IN_SHARED * ig_operand_share(&s->b, ig_warp_threads(s))
                                 : s->blocks_k * s->blocks_n * (1 + SPLIT_BLOCK * s->b_has_low);
    int for_sums = s->chain ? s->blocks_k / s->chain * ig_warp_sums(s) : 0;
    return for_a + for_b + for_sums + core.async_instructions * count_copied(s, IG_COPY_ASYNC) +
           core.register_instructions * count_copied(s, IG_COPY_REGISTERS);
}

/* That a workgroup writes to and reads from shared memory in one step. */
static double count_shared_bytes(const ig_warp_schedule *s)
{
    enum { BLOCK_VECTORS = 32, SPLIT_PASSES = 2 };
    int warps = ig_warp_threads(s) / IG_WARP_THREADS;
    int for_a = warps * s->blocks_k * s->blocks_m * BLOCK_VECTORS;
    int for_b = s->in_warpgroups
                    ? (s->warps_m / WARPGROUP_WARPS * count_products(s) + SPLIT_PASSES) *
                          ig_operand_size(&s->b)
                    : warps * s->blocks_k * s->blocks_n * BLOCK_VECTORS;
    return IG_VECTOR_BYTES * (ig_warp_stage_size(s) + for_a + for_b);
}

/* The steps that a copy has to arrive in. Warpgroups start it late in a step, and need B early. */
static double count_steps_ahead(const ig_warp_schedule *s)
{
    if (count_copied(s, IG_COPY_REGISTERS))
        return 1;
    return s->holds_all_k ? s->stages : s->stages - (s->in_warpgroups ? 2.5 : 1);
}

/* How the workgroups are spread over the cores. */
typedef struct occupancy {
    double each;     /* the tiles of the busiest core */
    double together; /* of those, at once */
    double turns;    /* the warps that the busiest partition runs for each tile */
} occupancy;

static double estimate_main_loop(const ig_gen *gen, const ig_warp_schedule *s, occupancy o)
{
    double steps = (double)ig_ceil_div(gen->nominal[IG_VAR_K], s->a.k),
           ahead = count_steps_ahead(s);
    double mma = s->in_warpgroups ? core.warpgroup_mma_cycles : core.mma_cycles;
    double other = s->in_warpgroups ? core.warpgroup_instruction_cycles : core.instruction_cycles;
    double issue = o.turns * (count_mmas(s) * mma + count_other_instructions(s) * other);
    double shared = count_shared_bytes(s) / core.shared_bytes_per_cycle;
    double rate = core.total_bytes_per_cycle * gen->limits->cores * o.each / count_tiles(gen, s);
    double copy = IG_VECTOR_BYTES * ig_warp_stage_size(s) / fmin(core.core_bytes_per_cycle, rate);
    double wait = fmax(steps - ahead, 0) / steps * core.copy_latency / ahead / o.together;
    double busiest = fmax(fmax(issue, shared), fmax(copy, wait));
    double latency = s->in_warpgroups ? core.warpgroup_step_latency : core.step_latency;
    if (s->stages == 2 && !s->holds_all_k && !s->chain && !count_copied(s, IG_COPY_REGISTERS))
        latency += core.two_stage_latency;
    return steps * (busiest + core.exposed_share * (issue + shared + copy + wait - busiest) +
                    latency / o.together);
}

static double estimate(const ig_gen *gen, const ig_warp_schedule *s)
{
    occupancy o = {.each = ceil(count_tiles(gen, s) / gen->limits->cores)};
    o.together = fmin(o.each, s->resident);
    o.turns =
        ceil(o.together * ig_warp_threads(s) / IG_WARP_THREADS / CORE_PARTITIONS) / o.together;

    double results =
        core.result_instructions * gen->group->expr_count * ig_warp_sums(s) / s->warps_k;
    double tile_bytes = (double)ingot_type_size(s->a.atom.type) * s->a.outer * s->b.outer;
    double ends = core.tile_latency + o.turns * results + tile_bytes * core.store_cycles;
    double partial_bytes = 2.0 * sizeof(float) * ig_warp_threads(s) * ig_warp_sums(s);
    if (s->warps_k > 1)
        ends += core.split_latency + partial_bytes / core.shared_bytes_per_cycle;
    double code = (s->in_warpgroups ? 0 : count_mmas(s)) + count_other_instructions(s) + results;
    return o.each * (estimate_main_loop(gen, s, o) + ends / o.together) +
           core.instruction_fetch * code;
}

/* ---- The schedules ---- */

/* What the schedules of one group have in common. */
typedef struct candidate {
    ig_warp_schedule s;
    int store_width; /* of the widest store */
    bool needs_chains;
} candidate;

/* The widest that the stores can use and that cuts a warp's sums evenly, or 0 if none does. Only
 * lines along K can be interleaved. */
static int choose_width(const candidate *c)
{
    const ig_warp_schedule *s = &c->s;
    int widest = s->b.is_along_k ? (int)ig_max(c->store_width, s->warps_k > 1 ? 4 : 2) : 2;
    for (int width = widest; width >= 2; width /= 2) {
        if (s->blocks_n * IG_BLOCK_SIDE % (4 * width) == 0 &&
            ig_warp_sums(s) / width % s->warps_k == 0)
            return width;
    }
    return 0;
}

/* For each number of workgroups in a core, takes as many stages as fit. Copies through registers
 * are only ever one step ahead. */
static void offer_stages(const ig_gen *gen, ig_choice *choice, candidate c)
{
    ig_warp_schedule *s = &c.s;
    int64_t steps = ig_ceil_div(gen->nominal[IG_VAR_K], s->a.k);
    int64_t most = count_copied(s, IG_COPY_REGISTERS) ? 2 : MAX_STAGES;
    int needed = (int)fmin(ceil(count_tiles(gen, s) / gen->limits->cores) + 1, MAX_RESIDENT),
        offered = 0;
    for (s->stages = (int)ig_min(most, steps + gen->is_parametric); s->stages > 0; s->stages--) {
        s->holds_all_k = !gen->is_parametric && s->stages == steps;
        s->resident = (int)ig_min(count_resident(gen, s), needed);
        if (s->resident > offered && (s->stages > (s->in_warpgroups ? 2 : 1) || s->holds_all_k)) {
            offered = s->resident;
            ig_offer_schedule(choice, &c, estimate(gen, s), 0);
        }
    }
}

static void offer_k_tiles(const ig_gen *gen, ig_choice *choice, candidate c)
{
    ig_warp_schedule *s = &c.s;
    s->b.interleave = s->width = choose_width(&c);
    for (s->blocks_k = 1; s->width && s->blocks_k <= IG_MAX_CHAIN; s->blocks_k *= 2) {
        int line = 2 * s->blocks_k * s->warps_k;
        s->a.k = s->b.k = line * s->a.atom.vector_width;
        s->b.start = ig_operand_size(&s->a);
        int held = count_copied(s, IG_COPY_REGISTERS);
        if (line < MIN_LINE_VECTORS || line > MAX_LINE_VECTORS ||
            (line > MIN_LINE_VECTORS && s->a.k >= 2 * gen->nominal[IG_VAR_K]) ||
            held > MAX_HELD_VECTORS || held + count_copied(s, IG_COPY_ASYNC) > MAX_COPIED_VECTORS)
            continue;
        s->chain = c.needs_chains ? s->blocks_k : 0;
        if (s->chain > 2 && count_registers(s) > MAX_REGISTERS)
            s->chain = 2;
        offer_stages(gen, choice, c);
    }
}

/* Splitting K is for filling the cores, which a large matmul does anyway. */
static void offer_k_splits(const ig_gen *gen, ig_choice *choice, candidate c)
{
    ig_warp_schedule *s = &c.s;
    int warps = s->warps_m * s->warps_n;
    double all_warps = count_tiles(gen, s) * warps / gen->limits->cores;
    for (s->warps_k = 1; warps * s->warps_k <= MAX_WARPS; s->warps_k *= 2) {
        bool fills_partitions = warps * s->warps_k >= CORE_PARTITIONS;
        bool is_least = warps * s->warps_k == CORE_PARTITIONS &&
                        gen->nominal[IG_VAR_K] >= (int64_t)s->a.atom.k * s->warps_k;
        if (fills_partitions &&
            (s->warps_k == 1 || is_least || all_warps * s->warps_k <= 4 * MAX_WARPS))
            offer_k_tiles(gen, choice, c);
    }
}

/* A way to cover M or N of a tile: how many warps, and how many blocks for each. */
typedef struct cover {
    int warps, blocks;
} cover;

/* Two warps of one block are always listed, so that the thinnest matmul has four warps too. */
static bool is_too_long(cover c, int64_t extent)
{
    int side = c.warps * c.blocks * IG_BLOCK_SIDE;
    return side >= 2 * extent && (c.blocks > 1 || c.warps > 2);
}

/* Each warpgroup along K has one panel of a tile, and all threads have equal
 * shares of B to split. */
static void offer_warpgroups(const ig_gen *gen, ig_choice *choice, candidate c)
{
    static const struct {
        int along_m, along_k;
    } shapes[] = {{1, 1}, {2, 1}, {1, 2}, {1, 4}, {2, 2}};
    ig_warp_schedule *s = &c.s;
    if (!(gen->limits->features & IG_FEATURE_WARPGROUPS) || count_products(s) < 3 ||
        !s->a.is_along_k || !s->b.is_along_k || s->a.copy != IG_COPY_ASYNC ||
        s->b.copy != IG_COPY_ASYNC)
        return;
    s->in_warpgroups = true;
    s->a.has_panels = s->b.has_panels = true;
    s->blocks_m = s->warps_n = 1;
    s->blocks_k = s->chain = IG_MAX_CHAIN;
    for (size_t i = 0; i < IG_COUNT(shapes); i++) {
        s->warps_m = WARPGROUP_WARPS * shapes[i].along_m;
        s->warps_k = shapes[i].along_k;
        s->a.outer = s->warps_m * IG_BLOCK_SIDE;
        s->a.k = s->b.k = s->warps_k * s->blocks_k * s->a.atom.k;
        s->b.start = ig_operand_size(&s->a);
        for (s->blocks_n = 1; s->blocks_n <= IG_MAX_WARPGROUP_BLOCKS; s->blocks_n++) {
            s->b.outer = s->blocks_n * IG_BLOCK_SIDE;
            s->b.interleave = s->width = choose_width(&c);
            if (s->width && ig_operand_size(&s->b) % ig_warp_threads(s) == 0 &&
                s->b.outer < gen->nominal[IG_VAR_N] + 2 * IG_BLOCK_SIDE)
                offer_stages(gen, choice, c);
        }
    }
}

static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    static const cover covers[] = {{1, 1}, {1, 2}, {1, 3}, {1, 4}, {2, 1}, {2, 2}, {2, 3},
                                   {2, 4}, {4, 1}, {4, 2}, {4, 3}, {4, 4}, {2, 5}, {2, 6}};
    candidate c = *(const candidate *)common;
    ig_warp_schedule *s = &c.s;
    offer_warpgroups(gen, choice, c);
    for (const cover *m = covers; m < covers + IG_COUNT(covers); m++) {
        for (const cover *n = covers; n < covers + IG_COUNT(covers); n++) {
            s->warps_m = m->warps;
            s->blocks_m = m->blocks;
            s->warps_n = n->warps;
            s->blocks_n = n->blocks;
            s->a.outer = m->warps * m->blocks * IG_BLOCK_SIDE;
            s->b.outer = n->warps * n->blocks * IG_BLOCK_SIDE;
            if (!is_too_long(*m, gen->nominal[IG_VAR_M]) &&
                !is_too_long(*n, gen->nominal[IG_VAR_N]))
                offer_k_splits(gen, choice, c);
        }
    }
}

/* Whether rounding the results hides the error of summing on the tensor cores alone, if any. */
static bool has_coarse_results(const ig_gen *gen, ingot_type tile_type)
{
    const ig_group *group = gen->group;
    bool is_coarse = tile_type == INGOT_BFLOAT16;
    for (int i = 0; i < group->store_count; i++)
        is_coarse &= group->tensors[group->stores[i].tensor].type == INGOT_BFLOAT16;
    return is_coarse || group->allows_half || ig_is_byte(tile_type);
}

/* Splitting costs the products' last bits. That buys no time in a matmul with less work than one
 * step of the smallest tile, which is a block for each partition. */
static bool is_worth_splitting(const ig_gen *gen)
{
    enum { TF32_K = 8, LEAST_WORK = CORE_PARTITIONS * IG_BLOCK_SIDE * IG_BLOCK_SIDE * TF32_K };
    double work = 1;
    for (int var = IG_VAR_BATCH; var <= IG_VAR_K; var++)
        work *= (double)gen->nominal[var];
    return gen->limits->features & IG_FEATURE_FAST_TF32 && work >= LEAST_WORK;
}

bool ig_schedule_warps(ig_gen *gen, ig_warp_schedule *schedule)
{
    const ig_group *group = gen->group;
    ingot_type type = choose_tile_type(gen);
    bool is_tf32 = type == INGOT_FLOAT32;
    if (!(gen->limits->features & (is_tf32 ? IG_FEATURE_WIDE_RANGE_MMA : IG_FEATURE_FRAGMENTS)))
        return false;
    candidate c = {.s = {.a = describe_operand(gen, type, group->a, IG_VAR_M),
                         .b = describe_operand(gen, type, group->b, IG_VAR_N),
                         .a_has_low = is_tf32 && !fits_tf32(gen, group->a),
                         .b_has_low = is_tf32 && !fits_tf32(gen, group->b)},
                   .needs_chains = !has_coarse_results(gen, type)};
    if (count_products(&c.s) > 1 && !is_worth_splitting(gen))
        return false;
    ig_access stores = {.width = 1};
    for (int i = 0; i < group->store_count; i++)
        ig_analyze_store_access(gen, &group->stores[i], IG_VAR_N, &stores);
    c.store_width = stores.width;
    ig_key key = IG_KEY((uint64_t)c.store_width, c.needs_chains, c.s.a_has_low, c.s.b_has_low,
                        (uint64_t)group->expr_count, gen->is_parametric);
    key = ig_key_join(key, ig_key_join(ig_operand_key(&c.s.a), ig_operand_key(&c.s.b)));
    ig_gen_choose(gen, list_schedules, key, &c, sizeof c);
    *schedule = c.s;
    return true;
}
