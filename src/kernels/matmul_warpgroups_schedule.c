/* Lists the schedules of a matmul on warpgroups. */
#include "kernels/matmul_warpgroups.h"

enum {
    MAX_STAGES = 12,
    MAX_K_SPLITS = 8,
    MAX_SHORT_K = 128,
    MAX_KEPT_TILES = 12, /* along N, for keeps_b: the grid is rounded down to a multiple of them */
    MAX_ACCUMULATORS = 128,       /* floats in one thread */
    EPILOGUE_REGISTERS = 56,      /* beside those */
    RESERVED_SHARED_BYTES = 1024, /* that the driver takes for each workgroup */
    CORE_PARTITIONS = 4           /* each has its own share of the registers, and whole subgroups */
};

static bool is_copied_by(const ig_warpgroup_schedule *s, ig_copy_method method)
{
    return s->a.copy == method || s->b.copy == method;
}

static int count_accumulators(const ig_warpgroup_schedule *s)
{
    return s->m_repeats * s->b.outer / 2;
}

int ig_producer_registers(const ig_warpgroup_schedule *s)
{
    if (s->consumers == 1 || s->resident > 1 || count_accumulators(s) < 96)
        return 0;
    if (is_copied_by(s, IG_COPY_REGISTERS) || is_copied_by(s, IG_COPY_ASYNC))
        return is_copied_by(s, IG_COPY_REGISTERS) ? 120 : 88;
    return s->consumers > 2 ? 32 : 40;
}

int ig_producer_threads(const ig_warpgroup_schedule *s)
{
    bool needs_one = s->a.copy == IG_COPY_TENSOR && s->b.copy == IG_COPY_TENSOR;
    return needs_one && !ig_producer_registers(s) ? 32 : KIR_WARPGROUP_THREADS;
}

int ig_consumer_registers(const ig_warpgroup_schedule *s)
{
    int subgroups =
        s->resident * (s->consumers * KIR_WARPGROUP_THREADS + ig_producer_threads(s)) / 32;
    int in_partition = (int)ig_ceil_div(subgroups, CORE_PARTITIONS);
    int each = IG_CORE_REGISTERS / CORE_PARTITIONS / 32 / in_partition / 8 * 8;
    int kept = ig_producer_registers(s);
    return kept ? (each * (s->consumers + 1) - kept) / s->consumers / 8 * 8
                : (int)ig_min(each, 255);
}

int ig_count_lookahead(const ig_warpgroup_schedule *s)
{
    int spare = ig_consumer_registers(s) - count_accumulators(s);
    if (ig_is_byte(s->a.atom.type)) /* each column has a 32-bit zero point and scale */
        spare -= 24;
    return spare >= 88 ? 8 : spare >= 56 ? 4 : spare >= 40 ? 2 : 0;
}

double ig_count_tiles(const ig_gen *gen, const ig_warpgroup_schedule *s)
{
    int64_t rows = ig_round_up(ig_ceil_div(gen->nominal[IG_VAR_M], s->a.outer), s->sharers);
    return (double)(gen->nominal[IG_VAR_BATCH] * rows *
                    ig_ceil_div(gen->nominal[IG_VAR_N], s->b.outer));
}

int ig_count_steps(const ig_gen *gen, const ig_warpgroup_schedule *s)
{
    return (int)ig_ceil_div(gen->nominal[IG_VAR_K], s->a.k) / s->k_splits;
}

/* ---- The schedules ---- */

/* What the schedules of one group have in common. */
typedef struct candidate {
    ig_warpgroup_schedule s;
    ig_epilogue_work work;
    int store_width; /* of the widest store */
    bool may_split, may_keep_b, has_unaligned_rows;
} candidate;

/* The widest that the stores can use and that cuts the tile evenly, or 0 if a split has none. A
 * tensor copy interleaves whole groups of columns, with axes that a batch would need. */
static int choose_width(const ig_gen *gen, const candidate *c)
{
    const ig_warpgroup_schedule *s = &c->s;
    int least = s->k_splits > 1 ? 4 : 2;
    for (int width = (int)ig_max(c->store_width, least); width >= least; width /= 2) {
        bool can_copy = s->b.copy != IG_COPY_TENSOR || width == 2 ||
                        ig_operand_can_interleave(gen, &s->b, width);
        if (can_copy && s->b.outer % (4 * width) == 0 &&
            s->m_repeats * s->b.outer / (2 * width) % s->k_splits == 0)
            return width;
    }
    return 0;
}

/* A persistent workgroup may copy B only once, or share each copy with a second workgroup. */
static void offer_copies(const ig_gen *gen, ig_choice *choice, candidate c)
{
    ig_warpgroup_schedule *s = &c.s;
    int steps = ig_count_steps(gen, s);
    int64_t most_columns = s->b.outer * ig_min(MAX_KEPT_TILES, gen->limits->cores);
    if (s->is_persistent && c.may_keep_b && steps <= s->stages &&
        gen->nominal[IG_VAR_N] <= most_columns) {
        candidate keeping = c;
        keeping.s.keeps_b = true;
        keeping.s.stages -= s->stages % steps;
        ig_offer_schedule(choice, &keeping, ig_estimate_warpgroups(gen, &keeping.s, c.work), 0);
        if (keeping.s.stages == s->stages)
            return;
    }
    bool can_share = s->is_persistent && s->resident == 1 && s->b.outer % 64 == 0 &&
                     gen->limits->cores % 2 == 0 && s->a.copy == IG_COPY_TENSOR &&
                     s->b.copy == IG_COPY_TENSOR && gen->nominal[IG_VAR_M] > s->a.outer;
    for (s->sharers = 1; s->sharers <= 1 + can_share; s->sharers++)
        ig_offer_schedule(choice, &c, ig_estimate_warpgroups(gen, s, c.work), 0);
}

/* Takes as many stages as fit, and as the workgroup can use. */
static void offer_with_stages(const ig_gen *gen, ig_choice *choice, candidate c)
{
    ig_warpgroup_schedule *s = &c.s;
    double tiles = ig_count_tiles(gen, s), cores = gen->limits->cores;
    int room = ((int)gen->limits->max_shared_bytes + RESERVED_SHARED_BYTES) / s->resident -
               RESERVED_SHARED_BYTES - 4 * ig_staging_size(s);
    int useful = ig_count_steps(gen, s) * (s->is_persistent ? MAX_STAGES : 1);
    for (s->stages = (int)ig_clamp(useful, 2, MAX_STAGES);
         s->stages >= 2 && IG_VECTOR_BYTES * ig_warpgroup_shared_size(s) > room;)
        s->stages--;
    int needed =
        count_accumulators(s) + (is_copied_by(s, IG_COPY_REGISTERS) ? 24 : 0) + EPILOGUE_REGISTERS;
    if (s->stages < ig_clamp(useful, 2, 3) ||
        ig_consumer_registers(s) < ig_min(needed, 192) - (s->resident > 1 ? 24 : 0))
        return;
    if (s->is_persistent ? tiles <= cores * s->resident
                         : s->alternates || (s->resident == 1 && tiles > cores))
        return;
    offer_copies(gen, choice, c);
}

static void offer_tile(const ig_gen *gen, ig_choice *choice, candidate c)
{
    ig_warpgroup_schedule *s = &c.s;
    s->b.start = ig_operand_size(&s->a);
    double tiles = ig_count_tiles(gen, s), cores = gen->limits->cores;
    int64_t steps = ig_ceil_div(gen->nominal[IG_VAR_K], s->a.k);
    for (s->k_splits = 1; s->k_splits <= (c.may_split && !s->alternates ? MAX_K_SPLITS : 1);
         s->k_splits++) {
        s->b.interleave = s->width = choose_width(gen, &c);
        s->is_staged = c.has_unaligned_rows && s->k_splits == 1 && s->b.outer % 32 == 0;
        bool is_worthwhile = s->k_splits == 1 || (tiles * s->k_splits <= 1.5 * cores &&
                                                  steps >= 2 * (int64_t)s->k_splits);
        if (!s->width || steps % s->k_splits != 0 || !is_worthwhile)
            continue;
        for (s->resident = 1; s->resident <= (s->alternates ? 1 : 3); s->resident++) {
            for (int persists = 0; persists <= (s->k_splits == 1); persists++) {
                s->is_persistent = persists;
                if (s->resident < 3 || tiles * s->k_splits > cores)
                    offer_with_stages(gen, choice, c);
            }
        }
    }
}

static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    static const int tile_ns[] = {16, 24, 32, 48, 64, 96, 128, 160, 192, 256};
    static const struct {
        int consumers, m_repeats;
        bool alternates;
    } shapes[] = {{1, 1, false}, {2, 1, false}, {2, 2, false},
                  {2, 1, true},  {2, 2, true},  {3, 1, false}};
    candidate c = *(const candidate *)common;
    ig_warpgroup_schedule *s = &c.s;
    int64_t m = gen->nominal[IG_VAR_M], n = gen->nominal[IG_VAR_N];
    for (size_t i = 0; i < IG_COUNT(shapes); i++) {
        s->consumers = shapes[i].consumers;
        s->m_repeats = shapes[i].m_repeats;
        s->alternates = shapes[i].alternates;
        s->a.outer = KIR_WARPGROUP_M * s->m_repeats * (s->alternates ? 1 : s->consumers);
        for (size_t j = 0; j < IG_COUNT(tile_ns) && (i == 0 || s->a.outer < 2 * m); j++) {
            s->b.outer = tile_ns[j];
            bool is_too_wide = j > 0 && tile_ns[j - 1] >= n;
            /* Narrow tiles are for filling the cores, and reread A too often in a large matmul. */
            bool is_too_narrow = s->b.outer < ig_min(n, 64) &&
                                 ig_count_tiles(gen, s) > 8.0 * gen->limits->cores && n > 32;
            if (!is_too_wide && !is_too_narrow && count_accumulators(s) <= MAX_ACCUMULATORS)
                offer_tile(gen, choice, c);
        }
    }
}

static ig_operand describe_operand(const ig_gen *gen, int expr, int outer_var)
{
    ig_mma_atom atom = ig_choose_mma_atom(gen);
    atom.is_matrix = true;
    ig_operand o = ig_operand_describe(gen, atom, expr, outer_var, IG_VAR_K);
    o.k = IG_STAGE_VECTORS * atom.vector_width;
    o.threads = KIR_WARPGROUP_THREADS;
    o.is_swizzled = true;
    o.copy = ig_operand_fastest_copy(gen, &o);
    return o;
}

bool ig_schedule_warpgroups(ig_gen *gen, ig_warpgroup_schedule *schedule)
{
    const ig_group *group = gen->group;
    if (!(gen->limits->features & IG_FEATURE_WARPGROUPS) ||
        !(ig_multiplies_bytes(gen) ? gen->limits->features & IG_FEATURE_BYTE_WARPGROUPS
                                   : group->allows_half))
        return false;
    candidate c = {.s = {.a = describe_operand(gen, group->a, IG_VAR_M),
                         .b = describe_operand(gen, group->b, IG_VAR_N),
                         .sharers = 1}};
    /* One producer is too slow at gathering A element by element. */
    if (c.s.a.copy == IG_COPY_REGISTERS || !c.s.a.is_along_k || !c.s.b.is_along_k)
        return false;
    ig_access stores = {.width = 1};
    for (int i = 0; i < group->store_count; i++)
        ig_analyze_store_access(gen, &group->stores[i], IG_VAR_N, &stores);
    c.store_width = stores.width;
    c.work = ig_measure_epilogue(group);
    /* With a short K the stores matter most, and threads can interleave any number of columns. */
    if (c.s.b.copy == IG_COPY_TENSOR && gen->nominal[IG_VAR_K] <= MAX_SHORT_K && stores.width > 2 &&
        !ig_operand_can_interleave(gen, &c.s.b, stores.width))
        c.s.b.copy = IG_COPY_ASYNC;
    c.has_unaligned_rows = stores.width == 1 && stores.adjacent_bytes > 0;
    /* A cluster has memory for the partial sums of one tile, so it must never be given a second. */
    int64_t most_tiles = group->extents[IG_VAR_BATCH] *
                         ig_ceil_div(group->extents[IG_VAR_M], KIR_WARPGROUP_M) *
                         ig_ceil_div(group->extents[IG_VAR_N], 16);
    c.may_split = gen->nominal[IG_VAR_K] == group->extents[IG_VAR_K] &&
                  most_tiles * MAX_K_SPLITS <= gen->limits->max_groups;
    c.may_keep_b = group->extents[IG_VAR_BATCH] == 1 &&
                   gen->nominal[IG_VAR_N] == group->extents[IG_VAR_N] &&
                   gen->nominal[IG_VAR_K] == group->extents[IG_VAR_K];
    ig_key key = IG_KEY((uint64_t)c.store_width, c.may_split, c.may_keep_b, c.has_unaligned_rows,
                        (uint64_t)c.work.costly_ops, c.work.has_loads,
                        ig_operand_can_interleave(gen, &c.s.b, 4),
                        ig_operand_can_interleave(gen, &c.s.b, 8));
    key = ig_key_join(key, ig_key_join(ig_operand_key(&c.s.a), ig_operand_key(&c.s.b)));
    ig_gen_choose(gen, list_schedules, key, &c, sizeof c);
    *schedule = c.s;
    return true;
}
