/* The generator for maps and reductions: element-wise chains, softmax and the norms, pooling,
 * depthwise convolution, and matrix-vector products.
 *
 * A team of threads shares each row, or each vector of adjacent rows. The reductions run one after
 * another. If a thread's part of the row is short, it is loaded once and kept in registers. */
#include "kernels/point.h"

enum {
    GROUP_THREADS = 128,
    MAX_TEAM = 1024,
    MAX_KEPT_VECTORS = 9, /* for each thread: a 3x3 window */
    LOOP_VECTORS = 4,     /* in flight in each trip of a longer row */
    MAX_UNROLLED_EXPRS = 2048,
    BUSY_THREADS = 256 /* on each core, to hide the latency of memory */
};

typedef struct schedule {
    int lane_var, width;
    int team, threads;
    int vectors; /* along the depth, for each thread in each trip */
    bool loops;
} schedule;

static bool is_wide(const ig_store *store)
{
    return store->index->vars & IG_BIT(IG_VAR_DEPTH);
}

/* Of the accesses that happen for every element, not just once a row. */
static ig_access survey(const ig_gen *gen, int var)
{
    const ig_group *group = gen->group;
    bool is_map = group->extents[IG_VAR_DEPTH] == 1;
    uint64_t needed =
        is_map ? 0
               : IG_BIT(IG_VAR_DEPTH) | (group->extents[IG_VAR_ROW] > 1 ? IG_BIT(IG_VAR_ROW) : 0);
    ig_access access = {.width = 1};
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind == IG_EXPR_REDUCE)
            ig_survey_expr(gen, group->exprs[i].args[0], var, needed, &access);
    }
    for (int i = 0; i < group->store_count; i++) {
        if (is_map || is_wide(&group->stores[i])) {
            ig_survey_expr(gen, group->stores[i].expr, var, needed, &access);
            ig_survey_store(gen, &group->stores[i], var, &access);
        }
    }
    return access;
}

/* Rows lie along the depth: a subgroup reads each, or more threads if there are few rows. */
static int team_along_depth(const ig_gen *gen, int64_t vectors)
{
    int64_t busy = (int64_t)gen->limits->cores * BUSY_THREADS,
            rows = gen->group->extents[IG_VAR_ROW];
    int64_t team =
        ig_min(ig_ceil_pow2(vectors), gen->limits->subgroup_size ? gen->limits->subgroup_size : 16);
    while (vectors > team * LOOP_VECTORS &&
           team < (rows * team < busy ? MAX_TEAM : 2 * GROUP_THREADS))
        team *= 2;
    return (int)team;
}

/* Rows lie side by side: one thread reads each vector of them, or more if there are few. */
static int team_across_rows(const ig_gen *gen, int width)
{
    int64_t busy = (int64_t)gen->limits->cores * BUSY_THREADS,
            depth = gen->group->extents[IG_VAR_DEPTH];
    int64_t columns = ig_ceil_div(gen->group->extents[IG_VAR_ROW], width), team = 1;
    while (depth > team * MAX_KEPT_VECTORS && (columns * team < busy || depth > team * 4096) &&
           team < MAX_TEAM / 8)
        team *= 2;
    return (int)team;
}

static schedule choose_schedule(const ig_gen *gen)
{
    const int64_t *extents = gen->group->extents;
    ig_access across = survey(gen, IG_VAR_ROW), along = survey(gen, IG_VAR_DEPTH);
    bool is_along = extents[IG_VAR_DEPTH] > 1 &&
                    (extents[IG_VAR_ROW] == 1 || along.adjacent_bytes > across.adjacent_bytes) &&
                    (extents[IG_VAR_DEPTH] > MAX_KEPT_VECTORS || along.width > 1);
    schedule s = {is_along ? IG_VAR_DEPTH : IG_VAR_ROW,
                  .width = is_along ? along.width : across.width};
    while (!is_along && s.width > 2 &&
           extents[IG_VAR_ROW] / s.width < (int64_t)gen->limits->cores * BUSY_THREADS / 4)
        s.width /= 2;
    int64_t vectors = ig_ceil_div(extents[IG_VAR_DEPTH], is_along ? s.width : 1);
    /* The exchange between subgroups takes 16 bytes a thread. */
    int64_t most = ig_min(gen->limits->max_invocations, gen->limits->max_shared_bytes / 16);
    most = ig_ceil_pow2(most + 1) / 2;
    s.team = (int)ig_min(is_along ? team_along_depth(gen, vectors) : team_across_rows(gen, s.width),
                         most);
    s.threads = (int)ig_min(ig_max(s.team * (is_along ? 1 : 8), GROUP_THREADS), most);

    int64_t each = ig_ceil_div(vectors, s.team);
    int64_t affordable = ig_max(MAX_UNROLLED_EXPRS / (gen->limits->compiles_slowly ? 16 : 1) /
                                    (gen->group->expr_count * s.width),
                                1);
    s.loops = each > ig_min(MAX_KEPT_VECTORS, affordable);
    s.vectors = (int)(s.loops ? ig_min(LOOP_VECTORS, affordable) : each);
    return s;
}

typedef struct row_walker {
    ig_gen *gen;
    schedule s;
    ig_point *row;
    kir_val member;                     /* this thread's place in its team */
    ig_point *points[MAX_KEPT_VECTORS]; /* of the current trip, or of the only one */
} row_walker;

static int depth_width(const row_walker *w)
{
    return w->s.lane_var == IG_VAR_DEPTH ? w->s.width : 1;
}

static uint32_t trip_length(const row_walker *w)
{
    return (uint32_t)(w->s.vectors * w->s.team * depth_width(w));
}

static void make_points(row_walker *w, kir_val start)
{
    ig_gen *gen = w->gen;
    kir_builder *b = gen->b;
    int64_t step = (int64_t)w->s.team * depth_width(w);
    for (int i = 0; i < w->s.vectors; i++) {
        kir_val depth = kir_mad(b, w->member, (uint32_t)depth_width(w),
                                kir_opk(b, KIR_ADD, start, (uint32_t)(i * step)));
        bool is_inside = !w->s.loops && !gen->is_parametric &&
                         (i + 1) * step <= gen->group->extents[IG_VAR_DEPTH];
        kir_val exists = ig_gen_in_range(gen, IG_VAR_DEPTH, depth, is_inside ? 1 : trip_length(w));
        w->points[i] = ig_point_within(w->row, w->s.lane_var, w->s.width, depth, exists);
    }
}

/* What stands between these two is done for every trip along the row. */
static void begin_trips(row_walker *w)
{
    kir_builder *b = w->gen->b;
    if (w->s.loops)
        make_points(w, kir_for(b, kir_word(b, 0), ig_gen_extent(w->gen, IG_VAR_DEPTH),
                               kir_word(b, trip_length(w))));
}

static void end_trips(row_walker *w)
{
    if (w->s.loops)
        kir_end(w->gen->b);
}

/* Adds the current trip's elements to the totals: one for each lane of the row point. */
static void accumulate(row_walker *w, const ig_expr *e, ig_reg identity, ig_reg *totals)
{
    kir_builder *b = w->gen->b;
    const ig_reg *elements[MAX_KEPT_VECTORS];
    for (int i = 0; i < w->s.vectors; i++)
        elements[i] = ig_point_eval(w->points[i], e->args[0]);
    for (int i = 0; i < w->s.vectors; i++) {
        for (int lane = 0; lane < w->s.width; lane++) {
            ig_reg exists = {.low =
                                 ig_point_lane_exists(w->points[i], w->row->width > 1 ? 0 : lane)};
            ig_reg x =
                ig_gen_op(b, IG_OP_WHERE, e->type, (ig_reg[]){exists, elements[i][lane], identity});
            ig_reg *total = &totals[lane % w->row->width];
            *total = total->low.id ? ig_gen_op(b, e->op, e->type, (ig_reg[]){*total, x}) : x;
        }
    }
}

/* Each trip is summed by itself first, which keeps long sums accurate. */
static void accumulate_trips(row_walker *w, const ig_expr *e, ig_reg identity, ig_reg *totals)
{
    kir_builder *b = w->gen->b;
    kir_var low[IG_MAX_LANES] = {{0}}, high[IG_MAX_LANES] = {{0}};
    for (int lane = 0; lane < w->row->width; lane++) {
        low[lane] = kir_local(b, identity.low);
        high[lane] = kir_local(b, identity.high.id ? identity.high : kir_word(b, 0));
    }
    begin_trips(w);
    accumulate(w, e, identity, totals);
    for (int lane = 0; lane < w->row->width; lane++) {
        ig_reg before = {kir_get(b, low[lane]),
                         identity.high.id ? kir_get(b, high[lane]) : identity.high};
        ig_reg after = ig_gen_op(b, e->op, e->type, (ig_reg[]){before, totals[lane]});
        kir_set(b, low[lane], after.low);
        if (after.high.id)
            kir_set(b, high[lane], after.high);
    }
    end_trips(w);
    for (int lane = 0; lane < w->row->width; lane++)
        totals[lane] = (ig_reg){kir_get(b, low[lane]),
                                identity.high.id ? kir_get(b, high[lane]) : identity.high};
}

static ig_team find_team(schedule s)
{
    return (ig_team){s.lane_var == IG_VAR_DEPTH ? 1 : s.threads / s.team, s.team};
}

static void reduce(row_walker *w, int expr)
{
    const ig_expr *e = &w->gen->group->exprs[expr];
    ig_reg identity = ig_gen_literal(w->gen->b, e->type, ig_scalar_identity(e->op, e->type));
    ig_reg totals[IG_MAX_LANES] = {0};
    ig_point_hoist(w->row, e->args[0]);
    (w->s.loops ? accumulate_trips : accumulate)(w, e, identity, totals);
    ig_gen_combine(w->gen, find_team(w->s), e->op, e->type, totals, w->row->width);
    ig_point_set(w->row, expr, totals);
}

static void store_results(row_walker *w, kir_val is_real)
{
    const ig_group *group = w->gen->group;
    kir_val leads = kir_opk(w->gen->b, KIR_EQ, w->member, 0);
    bool has_wide = false;
    for (int i = 0; i < group->store_count; i++) {
        ig_point_hoist(w->row, group->stores[i].expr);
        has_wide |= is_wide(&group->stores[i]);
        if (!is_wide(&group->stores[i]))
            ig_point_store(w->row, &group->stores[i], kir_and(w->gen->b, is_real, leads));
    }
    if (!has_wide)
        return;
    begin_trips(w);
    for (int v = 0; v < w->s.vectors; v++) {
        for (int i = 0; i < group->store_count; i++) {
            if (is_wide(&group->stores[i]))
                ig_point_store(w->points[v], &group->stores[i], is_real);
        }
    }
    end_trips(w);
}

/* All the loads go first, so that their latencies overlap. */
static void preload(row_walker *w)
{
    const ig_group *group = w->gen->group;
    for (int v = 0; v < w->s.vectors; v++) {
        for (int i = 0; i < group->expr_count; i++) {
            if (group->exprs[i].kind == IG_EXPR_REDUCE)
                ig_point_preload(w->points[v], group->exprs[i].args[0]);
        }
        for (int i = 0; i < group->store_count && (w->s.vectors <= LOOP_VECTORS || v == 0); i++)
            ig_point_preload(w->points[v], group->stores[i].expr);
    }
}

/* The step in rows that moves the first transposed load to its next element; 0 if there is none. */
static int64_t find_transposed_step(const ig_group *group)
{
    for (int i = 0; i < group->expr_count; i++) {
        const ig_expr *e = &group->exprs[i];
        if (e->kind != IG_EXPR_LOAD || e->index->count < 2)
            continue;
        ig_term last = e->index->terms[e->index->count - 1];
        const ig_atom *digit =
            last.atom->kind == IG_ATOM_MOD ? last.atom->of->terms[0].atom : last.atom;
        if (last.scale == 1 && digit->kind == IG_ATOM_DIV &&
            group->extents[IG_VAR_ROW] % digit->n == 0)
            return digit->n;
    }
    return 0;
}

/* A map that transposes gives its threads patches of the result instead of runs, so that its reads
 * are adjacent as well as its writes. */
static kir_val in_patches(ig_gen *gen, kir_val row, int width)
{
    enum { PATCH_VECTORS = 4, PATCH_LINES = 32 };
    kir_builder *b = gen->b;
    int64_t step = gen->group->extents[IG_VAR_DEPTH] == 1 ? find_transposed_step(gen->group) : 0;
    if (step == 0 || step % width != 0)
        return row;
    uint32_t run = (uint32_t)ig_gcd(step, (int64_t)width * PATCH_VECTORS);
    uint32_t lines = (uint32_t)ig_gcd(gen->group->extents[IG_VAR_ROW] / step, PATCH_LINES);
    kir_val patch = kir_opk(b, KIR_UDIV, row, run * lines),
            across = ig_gen_number(gen, &gen->config, 0, step / run);
    kir_val line = kir_mad(b, kir_op2(b, KIR_UDIV, patch, across), lines,
                           kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, row, run), lines));
    kir_val runs =
        kir_add(b, kir_op2(b, KIR_MUL, line, across), kir_op2(b, KIR_UMOD, patch, across));
    return kir_mad(b, runs, run, kir_opk(b, KIR_UMOD, row, run));
}

void ig_gen_rows(ig_gen *gen)
{
    schedule s = choose_schedule(gen);
    ig_team team = find_team(s);
    uint32_t subgroup = gen->limits->subgroup_size;
    bool shuffles =
        s.team > 1 && (uint32_t)team.stride < subgroup && subgroup <= (uint32_t)s.threads;
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)s.threads,
                                   .subgroup_size = shuffles ? subgroup : 0});
    gen->launch->schedule =
        ig_format(gen->arena, "%d threads, %d a row, %d lanes %s", s.threads, s.team, s.width,
                  s.lane_var == IG_VAR_DEPTH ? "along it" : "across rows");
    kir_builder *b = gen->b;
    int row_width = s.lane_var == IG_VAR_ROW ? s.width : 1;
    int64_t tile = (int64_t)s.threads / s.team * row_width;
    kir_val firsts[IG_VAR_GATHERED], thread = kir_thread_index(b);
    ig_gen_grid(gen, 1, (int[]){IG_VAR_ROW}, &tile, firsts);

    row_walker w = {gen, s, .row = ig_point_create(gen, IG_VAR_ROW, row_width, IG_VAR_DEPTH)};
    w.member =
        kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, thread, (uint32_t)team.stride), (uint32_t)s.team);
    kir_val own = s.lane_var == IG_VAR_ROW ? kir_opk(b, KIR_UMOD, thread, (uint32_t)team.stride)
                                           : kir_opk(b, KIR_UDIV, thread, (uint32_t)s.team);
    kir_val row =
        in_patches(gen, kir_mad(b, own, (uint32_t)row_width, firsts[IG_VAR_ROW]), row_width);
    kir_val is_real = ig_point_clamp(w.row, IG_VAR_ROW, row, tile);
    if (!s.loops) {
        make_points(&w, kir_word(b, 0));
        preload(&w);
    }
    for (int i = 0; i < gen->group->expr_count; i++) {
        if (gen->group->exprs[i].kind == IG_EXPR_REDUCE)
            reduce(&w, i);
    }
    store_results(&w, is_real);
    ig_gen_finish(gen);
}
