/* The generator for maps and reductions: element-wise chains, softmax and the norms, pooling,
 * depthwise convolution, and matrix-vector products.
 *
 * A team of threads shares each row, or each vector of adjacent rows. The reductions run one after
 * another. If a thread's part of the row is short, it is loaded once and kept in registers. */
#include <assert.h>
#include <math.h>

#include "kernels/rows_schedule.h"

typedef struct row {
    ig_point *point;
    kir_val is_real;
    ig_point *vectors[IG_MAX_KEPT_VECTORS]; /* of the current trip, or of the only one */
} row;

typedef struct row_walker {
    ig_gen *gen;
    ig_rows_schedule s;
    kir_val member; /* this thread's place in its team */
    row rows[IG_MAX_TEAM_ROWS];
} row_walker;

/* A thread has a total for each of its rows, or for each lane of its one vector of rows. */
static int row_width(const row_walker *w)
{
    return w->s.lane_var == IG_VAR_ROW ? w->s.width : 1;
}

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
        for (row *r = w->rows; r < w->rows + w->s.rows; r++) {
            r->vectors[i] = ig_point_within(r->point, w->s.lane_var, w->s.width, depth, exists);
            r->vectors[i]->twin = r == w->rows ? NULL : w->rows[0].vectors[i];
        }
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

static const ig_expr *as_product(const ig_group *group, int expr)
{
    const ig_expr *e = &group->exprs[expr];
    return e->kind == IG_EXPR_MAP && e->op == IG_OP_MUL && e->type == INGOT_FLOAT32 ? e : NULL;
}

/* `total` with one more element. A product joins a sum in one step. */
static ig_reg add_element(ig_point *p, const ig_expr *e, int lane, ig_reg total)
{
    kir_builder *b = p->gen->b;
    const ig_expr *term = as_product(p->gen->group, e->args[0]);
    if (total.low.id && e->op == IG_OP_ADD && term)
        return (ig_reg){.low = kir_op3(b, KIR_FMA, ig_point_eval(p, term->args[0])[lane].low,
                                       ig_point_eval(p, term->args[1])[lane].low, total.low)};
    ig_reg x = ig_point_eval(p, e->args[0])[lane];
    return total.low.id ? ig_gen_op(b, e->op, e->type, (ig_reg[]){total, x}) : x;
}

/* For a sum of x * (integer * scale), where one scale serves a whole vector: adds the vector with
 * one multiplication by it. False for any other reduction. */
static bool add_scaled_vector(ig_point *p, const ig_expr *e, ig_reg *total)
{
    kir_builder *b = p->gen->b;
    const ig_group *group = p->gen->group;
    const ig_expr *term = e->op == IG_OP_ADD ? as_product(group, e->args[0]) : NULL;
    const ig_expr *weight = term ? as_product(group, term->args[1]) : NULL;
    const ig_expr *cast = weight ? &group->exprs[weight->args[0]] : NULL;
    if (!cast || cast->kind != IG_EXPR_MAP || cast->op != IG_OP_CAST ||
        p->lane_var != IG_VAR_DEPTH || group->exprs[cast->args[0]].type != INGOT_INT32)
        return false;
    const ig_reg *x = ig_point_eval(p, term->args[0]),
                 *integers = ig_point_eval(p, weight->args[0]);
    const ig_reg *scales = ig_point_eval(p, weight->args[1]);
    kir_val sum = kir_op2(b, KIR_FMUL, x[0].low, integers[0].low);
    for (int lane = 1; lane < p->width; lane++) {
        if (scales[lane].low.id != scales[0].low.id ||
            ig_point_lane_exists(p, lane).id != p->active.id)
            return false;
        sum = kir_op3(b, KIR_FMA, x[lane].low, integers[lane].low, sum);
    }
    kir_val before = total->low.id ? total->low : kir_float(b, 0);
    total->low = kir_select(b, p->active, kir_op3(b, KIR_FMA, sum, scales[0].low, before), before);
    return true;
}

/* The least or greatest of a vector of floats takes one test for NaN, not one in each comparison.
 * False for any other reduction. */
static bool add_extreme_vector(ig_point *p, const ig_expr *e, ig_reg identity, ig_reg *total)
{
    kir_builder *b = p->gen->b;
    if (e->type != INGOT_FLOAT32 || (e->op != IG_OP_MAX && e->op != IG_OP_MIN) ||
        p->lane_var != IG_VAR_DEPTH || p->width == 1 ||
        ig_point_lane_exists(p, p->width - 1).id != p->active.id)
        return false;
    const ig_reg *x = ig_point_eval(p, e->args[0]);
    kir_val best = x[0].low, has_nan = kir_op1(b, KIR_IS_NAN, best);
    for (int lane = 1; lane < p->width; lane++) {
        best = kir_op2(b, e->op == IG_OP_MAX ? KIR_FMAX : KIR_FMIN, best, x[lane].low);
        has_nan = kir_op2(b, KIR_OR, has_nan, kir_op1(b, KIR_IS_NAN, x[lane].low));
    }
    best = kir_select(b, has_nan, kir_float(b, NAN), best);
    ig_reg part = {.low = kir_select(b, p->active, best, identity.low)};
    *total = total->low.id ? ig_gen_op(b, e->op, e->type, (ig_reg[]){*total, part}) : part;
    return true;
}

/* Adds the current trip's elements to the totals, which start empty. */
static void accumulate(row_walker *w, const ig_expr *e, ig_reg identity, ig_reg *totals)
{
    for (int i = 0; i < w->s.vectors * w->s.rows; i++)
        ig_point_eval(w->rows[i % w->s.rows].vectors[i / w->s.rows], e->args[0]);
    for (int i = 0; i < w->s.vectors * w->s.rows; i++) {
        ig_point *p = w->rows[i % w->s.rows].vectors[i / w->s.rows];
        if (add_scaled_vector(p, e, &totals[i % w->s.rows]) ||
            add_extreme_vector(p, e, identity, &totals[i % w->s.rows]))
            continue;
        for (int lane = 0; lane < w->s.width; lane++) {
            ig_reg exists = {.low = ig_point_lane_exists(p, row_width(w) > 1 ? 0 : lane)};
            ig_reg *total = &totals[i % w->s.rows + lane % row_width(w)];
            ig_reg choices[] = {exists, add_element(p, e, lane, *total),
                                total->low.id ? *total : identity};
            *total = ig_gen_op(w->gen->b, IG_OP_WHERE, e->type, choices);
        }
    }
}

/* Each trip is summed by itself first, which keeps long sums accurate. */
static void accumulate_trips(row_walker *w, const ig_expr *e, ig_reg identity, ig_reg *totals)
{
    kir_builder *b = w->gen->b;
    kir_var low[IG_MAX_LANES] = {{0}}, high[IG_MAX_LANES] = {{0}};
    for (int lane = 0; lane < w->s.rows * row_width(w); lane++) {
        low[lane] = kir_local(b, identity.low);
        high[lane] = kir_local(b, identity.high.id ? identity.high : kir_word(b, 0));
    }
    begin_trips(w);
    accumulate(w, e, identity, totals);
    for (int lane = 0; lane < w->s.rows * row_width(w); lane++) {
        ig_reg before = {kir_get(b, low[lane]),
                         identity.high.id ? kir_get(b, high[lane]) : identity.high};
        ig_reg after = ig_gen_op(b, e->op, e->type, (ig_reg[]){before, totals[lane]});
        kir_set(b, low[lane], after.low);
        if (after.high.id)
            kir_set(b, high[lane], after.high);
    }
    end_trips(w);
    for (int lane = 0; lane < w->s.rows * row_width(w); lane++)
        totals[lane] = (ig_reg){kir_get(b, low[lane]),
                                identity.high.id ? kir_get(b, high[lane]) : identity.high};
}

static ig_team find_team(ig_rows_schedule s)
{
    return (ig_team){s.lane_var == IG_VAR_DEPTH ? 1 : s.threads / s.team, s.team};
}

static void reduce(row_walker *w, int expr)
{
    const ig_expr *e = &w->gen->group->exprs[expr];
    ig_reg identity = ig_gen_literal(w->gen->b, e->type, ig_scalar_identity(e->op, e->type));
    ig_reg totals[IG_MAX_LANES] = {0};
    for (int r = 0; r < w->s.rows; r++)
        ig_point_hoist(w->rows[r].point, e->args[0]);
    (w->s.loops ? accumulate_trips : accumulate)(w, e, identity, totals);
    ig_gen_combine(w->gen, find_team(w->s), e->op, e->type, totals, w->s.rows * row_width(w));
    for (int r = 0; r < w->s.rows; r++)
        ig_point_set(w->rows[r].point, expr, totals + r);
}

static void store_results(row_walker *w, const row *r)
{
    const ig_group *group = w->gen->group;
    kir_val leads = kir_opk(w->gen->b, KIR_EQ, w->member, 0);
    bool has_wide = false;
    for (int i = 0; i < group->store_count; i++) {
        ig_point_hoist(r->point, group->stores[i].expr);
        has_wide |= ig_store_is_wide(&group->stores[i]);
        if (!ig_store_is_wide(&group->stores[i]))
            ig_point_store(r->point, &group->stores[i], kir_and(w->gen->b, r->is_real, leads));
    }
    if (!has_wide)
        return;
    begin_trips(w);
    for (int v = 0; v < w->s.vectors; v++) {
        for (int i = 0; i < group->store_count; i++) {
            if (ig_store_is_wide(&group->stores[i]))
                ig_point_store(r->vectors[v], &group->stores[i], r->is_real);
        }
    }
    end_trips(w);
}

/* All the loads go first, so that their latencies overlap. */
static void preload(const row_walker *w, const row *r)
{
    const ig_group *group = w->gen->group;
    for (int v = 0; v < w->s.vectors; v++) {
        for (int i = 0; i < group->expr_count; i++) {
            if (group->exprs[i].kind == IG_EXPR_REDUCE)
                ig_point_preload(r->vectors[v], group->exprs[i].args[0]);
        }
        for (int i = 0; i < group->store_count && (w->s.vectors <= IG_LOOP_VECTORS || v == 0); i++)
            ig_point_preload(r->vectors[v], group->stores[i].expr);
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
static kir_val in_patches(ig_gen *gen, kir_val place, int width)
{
    enum { PATCH_VECTORS = 4, PATCH_LINES = 32 };
    kir_builder *b = gen->b;
    bool is_fixed_map = gen->group->extents[IG_VAR_DEPTH] == 1 && !gen->is_parametric;
    int64_t step = is_fixed_map ? find_transposed_step(gen->group) : 0;
    if (step == 0 || step % width != 0)
        return place;
    uint32_t run = (uint32_t)ig_gcd(step, (int64_t)width * PATCH_VECTORS);
    uint32_t lines = (uint32_t)ig_gcd(gen->group->extents[IG_VAR_ROW] / step, PATCH_LINES);
    kir_val patch = kir_opk(b, KIR_UDIV, place, run * lines),
            across = kir_word(b, (uint32_t)(step / run));
    kir_val line = kir_mad(b, kir_op2(b, KIR_UDIV, patch, across), lines,
                           kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, place, run), lines));
    kir_val runs =
        kir_add(b, kir_op2(b, KIR_MUL, line, across), kir_op2(b, KIR_UMOD, patch, across));
    return kir_mad(b, runs, run, kir_opk(b, KIR_UMOD, place, run));
}

static void find_rows(row_walker *w)
{
    ig_gen *gen = w->gen;
    kir_builder *b = gen->b;
    ig_team team = find_team(w->s);
    uint32_t each = (uint32_t)(w->s.rows * row_width(w));
    int64_t tile = (int64_t)w->s.threads / team.count * each;
    kir_val firsts[IG_VAR_GATHERED], thread = kir_thread_index(b);
    ig_gen_grid(gen, 1, (int[]){IG_VAR_ROW}, &tile, firsts);
    w->member = kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, thread, (uint32_t)team.stride),
                        (uint32_t)team.count);
    kir_val own = w->s.lane_var == IG_VAR_ROW ? kir_opk(b, KIR_UMOD, thread, (uint32_t)team.stride)
                                              : kir_opk(b, KIR_UDIV, thread, (uint32_t)team.count);
    kir_val first = in_patches(gen, kir_mad(b, own, each, firsts[IG_VAR_ROW]), row_width(w));
    for (int i = 0; i < w->s.rows; i++) {
        row *r = &w->rows[i];
        r->point = ig_point_create(gen, IG_VAR_ROW, row_width(w), IG_VAR_DEPTH);
        r->is_real =
            ig_point_clamp(r->point, IG_VAR_ROW, kir_opk(b, KIR_ADD, first, (uint32_t)i), tile);
    }
}

void ig_gen_rows(ig_gen *gen)
{
    ig_rows_schedule s = ig_schedule_rows(gen);
    uint32_t subgroup = gen->limits->subgroup_size;
    bool shuffles =
        s.team > 1 && (uint32_t)find_team(s).stride < subgroup && subgroup <= (uint32_t)s.threads;
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)s.threads,
                                   .subgroup_size = shuffles ? subgroup : 0});
    gen->launch->schedule =
        ig_format(gen->arena, "%d threads, %d %s, %d lanes %s", s.threads, s.team,
                  s.rows > 1 ? ig_format(gen->arena, "for %d rows", s.rows) : "a row", s.width,
                  s.lane_var == IG_VAR_DEPTH ? "along it" : "across rows");
    if (s.loops)
        gen->launch->schedule =
            ig_format(gen->arena, "%s, %d a trip", gen->launch->schedule, s.vectors);
    assert(s.rows > 0 && s.vectors > 0);
    gen->widest_point = s.width;
    row_walker w = {gen, .s = s};
    find_rows(&w);
    if (!s.loops)
        make_points(&w, kir_word(gen->b, 0));
    for (int r = 0; r < s.rows && !s.loops; r++)
        preload(&w, &w.rows[r]);
    for (int i = 0; i < gen->group->expr_count; i++) {
        if (gen->group->exprs[i].kind == IG_EXPR_REDUCE)
            reduce(&w, i);
    }
    for (int r = 0; r < s.rows; r++)
        store_results(&w, &w.rows[r]);
    ig_gen_finish(gen);
}
