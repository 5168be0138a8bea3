/* The generator for scans (prefix sums and the like) along K. If K is innermost, a thread group
 * walks each row and passes totals along through shared memory. Otherwise one thread walks each
 * vector of columns. */
#include "kernels/thread_layout.h"

enum { THREADS = 128, THREAD_GROUP_ELEMENTS = 8, MAX_UNROLL = 8, UNROLLED_EXPRS = 128 };

/* The running total of a segmented scan at some element, and the key of its segment. */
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
    ig_thread_layout thread_layout;
    kir_shared reduction_scratch;
} scanner;

static total_var make_total_var(kir_builder *b, total t)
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

/* `own`, with `before` taken in if it exists and is of the same segment. */
static total extend(const scanner *s, total before, kir_val exists, total own)
{
    kir_builder *b = s->gen->b;
    const ig_group *group = s->gen->group;
    ig_reg joins = {.low = exists};
    if (group->exprs[group->b].vars & IG_BIT(IG_VAR_K))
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
    kir_shared_store(b, s->reduction_scratch, kir_thread_index(b), kir_vector(b, words, 4));
    kir_barrier(b);
}

/* What another member of the thread group has published. Its number wraps around. */
static total published(const scanner *s, kir_val member)
{
    kir_builder *b = s->gen->b;
    kir_val leader = kir_op2(b, KIR_SUB, kir_thread_index(b), s->thread_layout.member);
    kir_val thread = kir_add(
        b, leader, kir_opk(b, KIR_AND, member, (uint32_t)s->thread_layout.thread_group - 1));
    kir_val words = kir_shared_load(b, s->reduction_scratch, thread);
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
    total before = published(s, kir_opk(b, KIR_SUB, s->thread_layout.member, distance));
    return extend(s, before,
                  kir_op2(b, KIR_ULT, kir_word(b, distance - 1), s->thread_layout.member), own);
}

/* Scans the elements of the whole thread group in order, and returns the last total. */
static total scan_thread_group(const scanner *s, total *totals, int width)
{
    kir_builder *b = s->gen->b;
    for (int element = 1; element < width; element++)
        totals[element] = extend(s, totals[element - 1], kir_bool(b, true), totals[element]);
    total *last = &totals[width - 1];
    if (s->thread_layout.thread_group == 1)
        return *last;
    for (int distance = 1; distance < s->thread_layout.thread_group; distance *= 2) {
        publish(s, *last);
        *last = extend_from(s, (uint32_t)distance, *last);
    }
    publish(s, *last);
    for (int element = 0; element < width - 1; element++)
        totals[element] = extend_from(s, 1, totals[element]);
    return published(s, kir_word(b, (uint32_t)s->thread_layout.thread_group - 1));
}

/* `running` has one total for each column, or a single one if the vector lies along K. */
static void scan_iteration(const scanner *s, ig_point *p, const total_var *running, kir_val follows)
{
    kir_builder *b = s->gen->b;
    const ig_reg *elements = ig_point_eval(p, s->gen->group->a);
    const ig_reg *keys = ig_point_eval(p, s->gen->group->b);
    total totals[IG_MAX_VECTOR_WIDTH] = {0};
    ig_reg results[IG_MAX_VECTOR_WIDTH];
    for (int element = 0; element < p->width; element++)
        totals[element] = (total){elements[element], keys[element].low};
    bool is_along = p->vector_var == IG_VAR_K;
    total last = is_along ? scan_thread_group(s, totals, p->width) : totals[0];
    for (int element = 0; element < p->width; element++) {
        total own = extend(s, get(b, running[is_along ? 0 : element]), follows, totals[element]);
        results[element] = own.value;
        if (!is_along)
            set(b, running[element], own);
    }
    if (is_along)
        set(b, running[0], extend(s, get(b, running[0]), follows, last));
    ig_point_store_results(p, results);
}

/* A load cannot pass the store before it, so a thread that walks a column starts several first. */
static int choose_unroll(const ig_gen *gen, int width)
{
    if (gen->limits->compiles_slowly || ig_has_few_registers(gen))
        return 1;
    int64_t most =
        ig_min(UNROLLED_EXPRS / gen->group->expr_count, width > 4 ? MAX_UNROLL / 2 : MAX_UNROLL);
    return (int)ig_ceil_pow2(ig_clamp(most, 1, gen->nominal[IG_VAR_K]) + 1) / 2;
}

void ig_gen_scan(ig_gen *gen)
{
    const ig_group *group = gen->group;
    int64_t k = group->extents[IG_VAR_K];
    bool is_along = group->extents[IG_VAR_N] == 1;
    ig_access access = {.width = 1};
    ig_analyze_store_access(gen, &group->stores[0], IG_VAR_N, &access);
    int width = !is_along ? access.width
                          : (int)ig_clamp(ig_ceil_pow2(k) / 32, 2,
                                          gen->limits->compiles_slowly ? 4 : THREAD_GROUP_ELEMENTS);
    int threads = ig_gen_fit_threads(gen, THREADS);
    int thread_group = is_along ? (int)ig_min(ig_ceil_pow2(ig_ceil_div(k, width)), threads) : 1;
    scanner s = {.gen = gen,
                 .type = group->exprs[group->a].type,
                 .thread_layout = {.count = 2,
                                   .vars = {IG_VAR_N, IG_VAR_M},
                                   .width = is_along ? 1 : width,
                                   .vectors = 1,
                                   .thread_group = thread_group}};
    ig_gen_thread_layout(gen, threads, &s.thread_layout);
    gen->launch->schedule =
        ig_format(gen->arena, "%d threads, %d per row, vector width %d %s", threads, thread_group,
                  width, is_along ? "along the row" : "across rows");
    kir_builder *b = gen->b;
    if (thread_group > 1)
        s.reduction_scratch = kir_shared_array(b, 4, (uint32_t)threads);
    total_var running[IG_MAX_VECTOR_WIDTH] = {0};
    for (int element = 0; element < s.thread_layout.width; element++)
        running[element] =
            make_total_var(b, (total){ig_gen_literal(b, s.type, (ig_scalar){0}), kir_word(b, 0)});
    uint32_t each = is_along ? (uint32_t)width : 1, iteration = each * (uint32_t)thread_group;
    int unroll = is_along ? 1 : choose_unroll(gen, width);
    uint32_t reach = iteration * (uint32_t)unroll;
    KIR_FOR (b, start, kir_word(b, 0), ig_gen_extent(gen, IG_VAR_K), kir_word(b, reach)) {
        ig_point *points[MAX_UNROLL];
        for (int i = 0; i < unroll; i++) {
            ig_point *p = points[i] = ig_thread_layout_point(gen, &s.thread_layout,
                                                             is_along ? IG_VAR_K : IG_VAR_N, width);
            p->vars[IG_VAR_K] =
                kir_mad(b, s.thread_layout.member, each, kir_opk(b, KIR_ADD, start, (uint32_t)i));
            p->active =
                kir_and(b, p->active, ig_gen_in_range(gen, IG_VAR_K, p->vars[IG_VAR_K], reach));
            ig_point_eval(p, group->a);
            ig_point_eval(p, group->b);
        }
        for (int i = 0; i < unroll; i++)
            scan_iteration(&s, points[i], running,
                           i > 0 ? kir_bool(b, true) : kir_op2(b, KIR_ULT, kir_word(b, 0), start));
    }
    ig_gen_finish(gen);
}
