/* Lists the schedules of flash attention in registers, and estimates their times. */
#include <math.h>

#include "kernels/attention_fragments.h"
#include "kernels/attention_masks.h"

enum {
    SIDE = IG_FRAGMENT_SIDE,
    PANEL = IG_FLASH_PANEL,
    MAX_HEAD = 256,
    MAX_SUBGROUPS = 16,
    MAX_KEY_SPLITS = 8,
    MAX_BLOCK_KEYS = 256, /* longer blocks would leave few for a mask to skip */
    MAX_SHARE = 16,       /* vectors of one operand that a thread copies */
    MAX_REGISTERS = 255,
    SPARE_REGISTERS = 40,     /* for addresses and the softmax */
    RING_SAVED_REGISTERS = 8, /* of those, since tensor copies need no addresses */
    SCHEDULERS = 4,           /* in a core; each has its own tensor core */
    RESERVED_SHARED_BYTES = 1024
};

static int count_share(const ig_flash_schedule *s, const ig_operand *o)
{
    return ig_flash_has_ring(s) ? 0
                                : ig_flash_panels(s, o) * ig_operand_share(o, ig_flash_threads(s));
}

static int count_registers(const ig_gen *gen, const ig_flash_schedule *s)
{
    const ig_heads *h = &s->heads;
    int queries = s->uses_warpgroups ? 0 : s->atoms * s->head_k / 4;
    /* A copy holds an address for each vector, or else the vector as floats. */
    int copies = s->stages == 1                   ? 0
                 : h->k.copy == IG_COPY_REGISTERS ? 8 * count_share(s, &h->k)
                 : h->v.copy == IG_COPY_REGISTERS ? 8 * count_share(s, &h->v)
                                                  : count_share(s, &h->k);
    int weights = ig_flash_score_count(s) / 2;
    /* With wgmma, ptxas keeps some of a block's weights as floats until the next has begun. */
    int held = s->uses_warpgroups && s->stages > 1 ? weights / 4 : 0;
    if (ig_flash_has_ring(s) && gen->nominal[IG_VAR_KEY] > 2 * (int64_t)s->own_keys)
        held = (int)ig_max(held, weights - RING_SAVED_REGISTERS);
    int masks = s->own_keys / 4 * s->mask_bytes / 4;
    return (int)ig_round_up(queries + ig_flash_sum_count(s) + 3 * weights + ig_max(held, masks) +
                                copies + SPARE_REGISTERS,
                            8);
}

static int64_t count_groups(const ig_gen *gen, const ig_flash_schedule *s)
{
    return gen->nominal[IG_VAR_BATCH] * ig_ceil_div(gen->nominal[IG_VAR_M], s->heads.q.outer);
}

static int count_resident(const ig_gen *gen, const ig_flash_schedule *s)
{
    /* Registers are handed out to each scheduler's subgroups separately. */
    int64_t subgroups =
        IG_CORE_REGISTERS / (SCHEDULERS * IG_FRAGMENT_THREADS * count_registers(gen, s));
    int64_t by_registers = subgroups * SCHEDULERS / ((int64_t)s->subgroups_m * s->key_splits);
    int64_t by_memory = (gen->limits->max_shared_bytes + RESERVED_SHARED_BYTES) /
                        (ig_flash_shared_size(s) * IG_VECTOR_BYTES + RESERVED_SHARED_BYTES);
    return (int)ig_min(ig_min(by_registers, by_memory),
                       ig_ceil_div(count_groups(gen, s), gen->limits->cores));
}

/* Fills in what follows from the sizes. False if the device cannot hold them. */
static bool complete(const ig_gen *gen, ig_flash_schedule *s)
{
    ig_heads *h = &s->heads;
    h->q.is_swizzled = h->k.is_swizzled = h->v.is_swizzled = s->uses_warpgroups;
    s->head_k = (int)ig_round_up(gen->nominal[IG_VAR_K], SIDE);
    s->head_n = (int)ig_round_up(gen->nominal[IG_VAR_N], s->uses_warpgroups ? PANEL : SIDE);
    h->q.outer = s->subgroups_m * s->atoms * SIDE;
    h->k.outer = h->v.k = s->key_splits * s->own_keys;
    h->q.k = h->k.k = s->uses_warpgroups ? PANEL : s->head_k;
    h->v.outer = s->uses_warpgroups ? PANEL : s->head_n;
    h->k.start = ig_flash_panels(s, &h->q) * ig_operand_size(&h->q);
    h->v.start = h->k.start + ig_flash_panels(s, &h->k) * ig_operand_size(&h->k);
    s->resident = count_resident(gen, s);
    return s->resident > 0 && count_registers(gen, s) <= MAX_REGISTERS &&
           (uint32_t)ig_flash_threads(s) <= gen->limits->max_invocations &&
           count_share(s, &h->q) <= MAX_SHARE && count_share(s, &h->k) <= MAX_SHARE &&
           count_share(s, &h->v) <= MAX_SHARE;
}

/* A block that divides the keys badly wastes its work, and one that is longer than needed has a
 * better neighbour. Leaving those out keeps the tuner's candidates distinct. */
static bool is_sensible(const ig_gen *gen, const ig_flash_schedule *s)
{
    int64_t keys = gen->nominal[IG_VAR_KEY], rows = gen->nominal[IG_VAR_M];
    int64_t blocks = ig_ceil_div(keys, s->heads.k.outer),
            tiles = ig_ceil_div(rows, s->heads.q.outer);
    bool has_even_keys = blocks * s->key_splits * (s->own_keys - SIDE) < keys;
    int fewer_rows = s->heads.q.outer - (s->uses_warpgroups ? KIR_WARPGROUP_M : s->atoms * SIDE);
    return has_even_keys && tiles * fewer_rows < rows &&
           (s->key_splits - 1) * (int64_t)s->own_keys < keys &&
           (blocks <= 2 || s->own_keys == ig_ceil_pow2(s->own_keys) ||
            (ig_flash_has_ring(s) && s->own_keys % (2 * SIDE) == 0));
}

/* The constants of the cost model, in cycles of one core, fitted on Hopper. */
static const struct {
    /* Multiply-adds in a cycle, for one scheduler. Those of wgmma are mostly hidden. */
    double mma_rate, wgmma_rate;
    double score_cycles; /* for each score that a thread holds */
    double edge_cycles;  /* more for each, if any subgroup may have the last key */
    double copy_cycles;  /* for each vector that a thread copies */
    double merge_cycles; /* for each split of each vector that a thread stores */
    /* Bytes in a cycle: of shared memory, and from the L2 cache when all cores read or only one. */
    double shared_rate, cache_rate, lone_rate;
    double start_latency, block_latency;
    double crowding; /* to find room on every core, beside the kernel before */
    /* With tensor copies. Lines that are not whole panels straddle the cache's sectors. */
    struct {
        double wgmma_rate, cache_rate, ragged_cache_rate, block_latency;
        double exposure;      /* the share of another warpgroup's work that delays a block */
        double late_per_byte; /* of a block, if only two stages let its copy start late */
    } ring;
} core = {.mma_rate = 390,
          .wgmma_rate = 1500,
          .score_cycles = 7.9,
          .edge_cycles = 4.5,
          .copy_cycles = 25,
          .merge_cycles = 80,
          .shared_rate = 128,
          .cache_rate = 38,
          .lone_rate = 82,
          .start_latency = 1100,
          .block_latency = 550,
          .crowding = 400,
          .ring = {.wgmma_rate = 700,
                   .cache_rate = 50,
                   .ragged_cache_rate = 25,
                   .block_latency = 510,
                   .exposure = 0.16,
                   .late_per_byte = 0.0036}};

/* What one subgroup spends on a block of keys. */
static double estimate_block(const ig_gen *gen, const ig_flash_schedule *s)
{
    const ig_heads *h = &s->heads;
    bool has_edges = s->key_splits > 1 && ig_gen_is_ragged(gen, IG_VAR_KEY, h->k.outer);
    double multiply_adds = s->atoms * SIDE * s->own_keys * (s->head_k + s->head_n);
    double rate = ig_flash_has_ring(s) ? core.ring.wgmma_rate
                  : s->uses_warpgroups ? core.wgmma_rate
                                       : core.mma_rate;
    return multiply_adds / rate +
           (core.score_cycles + has_edges * core.edge_cycles) * ig_flash_score_count(s) +
           ig_flash_sum_count(s) +
           core.copy_cycles * (count_share(s, &h->k) + count_share(s, &h->v));
}

static double find_cache_rate(const ig_gen *gen, const ig_flash_schedule *s)
{
    if (!ig_flash_has_ring(s))
        return core.cache_rate;
    return gen->nominal[IG_VAR_K] % PANEL ? core.ring.ragged_cache_rate : core.ring.cache_rate;
}

/* Of one block, in a workgroup that has a core to itself. Without a ring its subgroups move in
 * step, so they do not hide each other's. */
static double estimate_latency(const ig_flash_schedule *s, double work)
{
    double others = ceil((double)s->subgroups_m * s->key_splits / SCHEDULERS) - 1;
    if (!ig_flash_has_ring(s))
        return (1 + others) * work + core.block_latency;
    double late_bytes = s->stages == 2 ? IG_VECTOR_BYTES * ig_flash_stage_size(s) : 0;
    return (1 + others * core.ring.exposure) * work + core.ring.block_latency +
           late_bytes * core.ring.late_per_byte;
}

/* A busy core is bound by its slowest unit, and an idle one by a workgroup's latency. */
static double estimate(const ig_gen *gen, const ig_flash_schedule *s)
{
    double rows = s->heads.q.outer, keys = s->heads.k.outer,
           line_bytes = 2 * (s->head_k + s->head_n);
    double per_scheduler = (double)s->subgroups_m * s->key_splits / SCHEDULERS;
    double per_core = (double)ig_ceil_div(count_groups(gen, s), gen->limits->cores);
    double all_keys = (double)gen->nominal[IG_VAR_KEY], most_blocks = ceil(all_keys / keys),
           blocks = most_blocks;
    if (ig_has_uneven_keys(gen->group))
        blocks = fmin(
            blocks, (2 * all_keys - fmin((double)gen->nominal[IG_VAR_M], all_keys) + rows + keys) /
                        2 / keys);

    double work = estimate_block(gen, s),
           readers = per_scheduler * (s->uses_warpgroups ? 1 : SCHEDULERS);
    double shared = (readers + s->key_splits) * s->own_keys * line_bytes / core.shared_rate;
    double finish = core.merge_cycles * (s->key_splits + 2) *
                    ceil(rows * s->head_n / SIDE / ig_flash_threads(s));
    double busy = fmax(blocks * fmax(per_scheduler * work, shared) + per_scheduler * finish,
                       (blocks * keys + rows) * line_bytes / find_cache_rate(gen, s));

    double block = estimate_latency(s, work);
    double fixed = core.start_latency + (keys + rows) * line_bytes / core.lone_rate + finish;
    if (gen->limits->features & IG_FEATURE_KERNEL_OVERLAP)
        fixed += core.crowding * fmin((double)count_groups(gen, s) / gen->limits->cores, 1);
    return hypot(per_core * busy, fmax(ceil(per_core / s->resident) * (fixed + blocks * block),
                                       fixed + most_blocks * block));
}

/* Returns whether any schedule fits, and offers those that do unless `choice` is null. */
static bool try_stages(const ig_gen *gen, ig_choice *choice, ig_flash_schedule s)
{
    int64_t blocks = ig_ceil_div(gen->nominal[IG_VAR_KEY], (int64_t)s.key_splits * s.own_keys);
    int least = blocks == 1 && !gen->is_parametric ? 1 : 2;
    int most = ig_flash_has_ring(&s) && least > 1 ? IG_MAX_FLASH_STAGES : least;
    for (s.stages = least; s.stages <= most && complete(gen, &s) && is_sensible(gen, &s);
         s.stages++) {
        if (choice)
            ig_offer_schedule(choice, &s, estimate(gen, &s), ig_flash_score_count(&s));
    }
    return s.stages > least;
}

static bool try_keys(const ig_gen *gen, ig_choice *choice, ig_flash_schedule s)
{
    bool fits = false;
    int most_splits =
        s.uses_warpgroups ? 1 : (int)ig_min(MAX_KEY_SPLITS, MAX_SUBGROUPS / s.subgroups_m);
    for (s.key_splits = 1; s.key_splits <= most_splits; s.key_splits++) {
        for (s.own_keys = SIDE; s.own_keys * s.key_splits <= MAX_BLOCK_KEYS; s.own_keys += SIDE) {
            fits |= try_stages(gen, choice, s);
        }
    }
    return fits;
}

static bool suits_warpgroups(const ig_gen *gen, const ig_heads *h)
{
    return gen->limits->features & IG_FEATURE_WARPGROUPS && h->q.is_along_k && h->k.is_along_k &&
           !h->v.is_along_k && gen->nominal[IG_VAR_N] > PANEL / 2;
}

static bool has_boxes(const ig_gen *gen, const ig_heads *h)
{
    ig_operand operands[] = {h->q, h->k, h->v};
    bool all = suits_warpgroups(gen, h);
    for (size_t i = 0; i < IG_COUNT(operands) && all; i++) {
        operands[i].is_swizzled = true;
        all = ig_operand_fastest_copy(gen, &operands[i]) == IG_COPY_TENSOR;
    }
    return all;
}

static bool try_schedules(const ig_gen *gen, ig_choice *choice, ig_flash_schedule s)
{
    bool fits = false;
    for (s.atoms = 1; s.atoms <= IG_MAX_QUERY_ATOMS; s.atoms++) {
        for (s.subgroups_m = 1; s.subgroups_m <= MAX_SUBGROUPS / 2; s.subgroups_m++) {
            fits |= try_keys(gen, choice, s);
            if (fits && !choice)
                return true;
        }
    }
    s.atoms = 1;
    s.uses_warpgroups = true;
    if (has_boxes(gen, &s.heads))
        s.heads.q.copy = s.heads.k.copy = s.heads.v.copy = IG_COPY_TENSOR;
    for (s.subgroups_m = SCHEDULERS; s.subgroups_m <= MAX_SUBGROUPS; s.subgroups_m += SCHEDULERS)
        fits |= suits_warpgroups(gen, &s.heads) && try_keys(gen, choice, s);
    return fits;
}

static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    try_schedules(gen, choice, *(const ig_flash_schedule *)common);
}

/* A thread has two rows of an atom, which share whatever does not depend on the query. */
static int count_mask_bytes(const ig_gen *gen)
{
    enum { MOST = 64 }; /* so that the shortest block always fits */
    const ig_group *group = gen->group;
    ig_score_masks masks = ig_choose_score_masks(gen);
    int score = masks.are_separable ? masks.unmasked : group->score;
    const bool *needed = ig_needed_exprs(gen, score);
    int bytes = 0;
    for (int i = 0; i <= score; i++) {
        const ig_expr *e = &group->exprs[i];
        if (needed[i] && e->kind == IG_EXPR_LOAD && e->vars & IG_BIT(IG_VAR_KEY))
            bytes += (int)ingot_type_size(group->tensors[e->tensor].type) *
                     (e->vars & IG_BIT(IG_VAR_M) ? 2 : 1);
    }
    return (int)ig_min(bytes, MOST);
}

bool ig_schedule_flash(ig_gen *gen, const ig_heads *heads, ig_flash_schedule *s)
{
    if (!(gen->limits->features & IG_FEATURE_FRAGMENTS) || heads->q.atom.type != INGOT_FLOAT16 ||
        gen->nominal[IG_VAR_K] > MAX_HEAD || gen->nominal[IG_VAR_N] > MAX_HEAD)
        return false;
    *s = (ig_flash_schedule){.heads = *heads, .mask_bytes = count_mask_bytes(gen)};
    s->heads.q.copy = ig_operand_fastest_copy(gen, &heads->q);
    s->heads.k.copy = ig_operand_fastest_copy(gen, &heads->k);
    s->heads.v.copy = ig_operand_fastest_copy(gen, &heads->v);
    if (!try_schedules(gen, NULL, *s))
        return false;
    ig_key key = ig_key_join(ig_heads_key(&s->heads),
                             IG_KEY(gen->is_parametric, ig_has_uneven_keys(gen->group),
                                    has_boxes(gen, &s->heads), (uint64_t)s->mask_bytes));
    ig_gen_choose(gen, list_schedules, key, s, sizeof *s);
    return true;
}
