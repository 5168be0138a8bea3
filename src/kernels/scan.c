/* The generator for scans. Where the depth is innermost a team of threads walks each row, and
 * passes totals along through shared memory. Otherwise one thread walks each vector of columns. */
#include "kernels/spread.h"

enum { THREADS = 128, TEAM_LANES = 8 };

/* The total of the run that ends at some element, and that run's key. */
typedef struct total {
    ig_reg value;
    kir_val key;
} total;

typedef struct total_var {
    kir_var low, high, key;
} total_var;

typedef struct scanner {
    ig_gen *gen;
    ingot_type type;
    ig_spread spread;
    kir_shared exchange;
} scanner;

static total_var keep(kir_builder *b, total t)
{
    total_var var = {.low = kir_local(b, t.value.low)};
    var.high = t.value.high.id ? kir_local(b, t.value.high) : var.high;
    var.key = kir_local(b, t.key);
    return var;
}

static total get(kir_builder *b, total_var var)
{
    return (total){{kir_get(b, var.low), var.high.id ? kir_get(b, var.high) : (kir_val){0}},
                   kir_get(b, var.key)};
}

static void set(kir_builder *b, total_var var, total t)
{
    kir_set(b, var.low, t.value.low);
    if (var.high.id)
        kir_set(b, var.high, t.value.high);
    kir_set(b, var.key, t.key);
}

/* `own`, with `before` taken in if it exists and is of the same run. */
static total extend(const scanner *s, total before, kir_val exists, total own)
{
    kir_builder *b = s->gen->b;
    const ig_group *group = s->gen->group;
    ig_reg joins = {.low = exists};
    if (group->exprs[group->b].vars & IG_BIT(IG_VAR_DEPTH))
        joins.low = kir_and(b, exists, kir_op2(b, KIR_EQ, before.key, own.key));
    ig_reg both = ig_gen_op(b, group->op, s->type, (ig_reg[]){before.value, own.value});
    own.value = ig_gen_op(b, IG_OP_WHERE, s->type, (ig_reg[]){joins, both, own.value});
    return own;
}

static void publish(const scanner *s, total t)
{
    kir_builder *b = s->gen->b;
    kir_val words[] = {ig_gen_to_word(b, t.value.low), t.key,
                       t.value.high.id ? t.value.high : t.key, t.key};
    kir_barrier(b);
    kir_shared_store(b, s->exchange, kir_thread_index(b), kir_vector(b, words, 4));
    kir_barrier(b);
}

/* What another member of the team has published. Its number wraps around. */
static total published(const scanner *s, kir_val member)
{
    kir_builder *b = s->gen->b;
    kir_val leader = kir_op2(b, KIR_SUB, kir_thread_index(b), s->spread.member);
    kir_val thread = kir_add(b, leader, kir_opk(b, KIR_AND, member, (uint32_t)s->spread.team - 1));
    kir_val words = kir_shared_load(b, s->exchange, thread);
    total t = {{.low = ig_gen_from_word(b, s->type, kir_extract(b, words, 0))},
               kir_extract(b, words, 1)};
    if (ingot_type_size(s->type) == 8)
        t.value.high = kir_extract(b, words, 2);
    return t;
}

/* Takes in the total published by the member `distance` earlier. */
static total extend_from(const scanner *s, uint32_t distance, total own)
{
    kir_builder *b = s->gen->b;
    total before = published(s, kir_opk(b, KIR_SUB, s->spread.member, distance));
    return extend(s, before, kir_op2(b, KIR_ULT, kir_word(b, distance - 1), s->spread.member), own);
}

/* Scans the lanes of all the team's members in turn, and gives the total of the last. */
static total scan_team(const scanner *s, total *lanes, int width)
{
    kir_builder *b = s->gen->b;
    for (int lane = 1; lane < width; lane++)
        lanes[lane] = extend(s, lanes[lane - 1], kir_bool(b, true), lanes[lane]);
    total *last = &lanes[width - 1];
    if (s->spread.team == 1)
        return *last;
    for (int distance = 1; distance < s->spread.team; distance *= 2) {
        publish(s, *last);
        *last = extend_from(s, (uint32_t)distance, *last);
    }
    publish(s, *last);
    for (int lane = 0; lane < width - 1; lane++)
        lanes[lane] = extend_from(s, 1, lanes[lane]);
    return published(s, kir_word(b, (uint32_t)s->spread.team - 1));
}

/* `carried` has one total for each lane across the columns, or one for all along the depth. */
static void scan_trip(const scanner *s, ig_point *p, const total_var *carried, kir_val follows)
{
    kir_builder *b = s->gen->b;
    const ig_reg *elements = ig_point_eval(p, s->gen->group->a);
    const ig_reg *keys = ig_point_eval(p, s->gen->group->b);
    total lanes[IG_MAX_LANES] = {0};
    ig_reg results[IG_MAX_LANES];
    for (int lane = 0; lane < p->width; lane++)
        lanes[lane] = (total){elements[lane], keys[lane].low};
    bool is_along = p->lane_var == IG_VAR_DEPTH;
    total last = is_along ? scan_team(s, lanes, p->width) : lanes[0];
    for (int lane = 0; lane < p->width; lane++) {
        total own = extend(s, get(b, carried[is_along ? 0 : lane]), follows, lanes[lane]);
        results[lane] = own.value;
        if (!is_along)
            set(b, carried[lane], own);
    }
    if (is_along)
        set(b, carried[0], extend(s, get(b, carried[0]), follows, last));
    ig_point_store_results(p, results);
}

void ig_gen_scan(ig_gen *gen)
{
    const ig_group *group = gen->group;
    int64_t depth = group->extents[IG_VAR_DEPTH];
    bool is_along = group->extents[IG_VAR_COLUMN] == 1;
    ig_access access = {.width = 1};
    ig_survey_store(gen, &group->stores[0], IG_VAR_COLUMN, &access);
    int width = !is_along ? access.width
                          : (int)ig_clamp(ig_ceil_pow2(depth) / 32, 2,
                                          gen->limits->compiles_slowly ? 4 : TEAM_LANES);
    int team = is_along ? (int)ig_min(ig_ceil_pow2(ig_ceil_div(depth, width)), THREADS) : 1;
    scanner s = {gen, group->exprs[group->a].type,
                 .spread = {2, {IG_VAR_COLUMN, IG_VAR_ROW}, is_along ? 1 : width, 1, .team = team}};
    ig_gen_spread(gen, THREADS, &s.spread);
    gen->launch->schedule = ig_format(gen->arena, "%d threads, %d a line, %d lanes %s", THREADS,
                                      team, width, is_along ? "along it" : "across lines");
    kir_builder *b = gen->b;
    if (team > 1)
        s.exchange = kir_shared_array(b, 4, THREADS);
    total_var carried[IG_MAX_LANES] = {0};
    for (int lane = 0; lane < s.spread.width; lane++)
        carried[lane] = keep(b, (total){ig_gen_literal(b, s.type, (ig_scalar){0}), kir_word(b, 0)});
    uint32_t each = is_along ? (uint32_t)width : 1, trip = each * (uint32_t)team;
    KIR_FOR (b, start, kir_word(b, 0), ig_gen_extent(gen, IG_VAR_DEPTH), kir_word(b, trip)) {
        ig_point *p =
            ig_spread_point(gen, &s.spread, is_along ? IG_VAR_DEPTH : IG_VAR_COLUMN, width);
        p->vars[IG_VAR_DEPTH] = kir_mad(b, s.spread.member, each, start);
        p->active =
            kir_and(b, p->active, ig_gen_in_range(gen, IG_VAR_DEPTH, p->vars[IG_VAR_DEPTH], trip));
        scan_trip(&s, p, carried, kir_op2(b, KIR_ULT, kir_word(b, 0), start));
    }
    ig_gen_finish(gen);
}
