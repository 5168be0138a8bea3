/* Schedules maps and reductions. Heuristics give the default, and the schedules near it are the
 * autotuning candidates. */
#include "kernels/rows_schedule.h"

#include <stdlib.h>

enum {
    GROUP_THREADS = 128,
    MAX_THREAD_GROUP = 1024,
    MAX_UNROLLED_EXPRS = 2048,
    ROW_REGISTERS = 8,
    WINDOW_VECTORS = 9, /* those of a 3x3 window stay in registers, however wide they are */
    /* The elements of a row that a thread can keep in registers without lowering occupancy. */
    KEPT_ELEMENTS = 32,
    /* The most that a thread of the largest thread group can keep, if it reads one tensor. */
    CROWDED_ELEMENTS = 56,
    MIN_QUANTIZED_K = 32 * IG_QUANTIZED_VECTOR_WIDTH, /* a vector for each thread of a subgroup */
    MIN_PEELED_K = 192, /* in a shorter row, the ends cost more than vectors save */
    /* A GPU starts about one workgroup in a nanosecond, so in a grid of more than this many for
     * each core, a workgroup needs this many elements to keep the memory busy. */
    MANY_GROUPS = 16,
    GROUP_ELEMENTS = 2048,
    MAX_GROUP_THREADS = 512,
    GATHERING_WIDTH = 2,
    BUSY_THREADS = 256 /* on each core, to hide the latency of memory */
};

/* Analyses the accesses that happen for every element, not just once a row. */
static ig_access analyze_accesses(const ig_gen *gen, int var)
{
    const ig_group *group = gen->group;
    bool is_map = group->extents[IG_VAR_K] == 1;
    uint64_t needed =
        is_map ? 0 : IG_BIT(IG_VAR_K) | (group->extents[IG_VAR_M] > 1 ? IG_BIT(IG_VAR_M) : 0);
    ig_access access = {.width = 1};
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind == IG_EXPR_REDUCE)
            ig_analyze_expr_access(gen, group->exprs[i].args[0], var, needed, &access);
    }
    for (int i = 0; i < group->store_count; i++) {
        if (is_map || ig_store_is_wide(&group->stores[i])) {
            ig_analyze_expr_access(gen, group->stores[i].expr, var, needed, &access);
            ig_analyze_store_access(gen, &group->stores[i], var, &access);
        }
    }
    return access;
}

const ig_index *ig_find_row_index(const ig_gen *gen)
{
    return analyze_accesses(gen, IG_VAR_K).adjacent;
}

/* Whether the group is like a matrix-vector multiplication: each row gives one value, and all rows
 * read the same vector. */
static bool shares_vector(const ig_group *group)
{
    bool shares = false;
    for (int i = 0; i < group->expr_count; i++)
        shares |= group->exprs[i].kind == IG_EXPR_LOAD && group->exprs[i].vars == IG_BIT(IG_VAR_K);
    for (int i = 0; i < group->store_count; i++)
        shares &= !ig_store_is_wide(&group->stores[i]);
    return shares;
}

/* Whether more than one load moves along the row. */
static bool reads_several(const ig_group *group)
{
    int count = 0;
    for (int i = 0; i < group->expr_count; i++)
        count += group->exprs[i].kind == IG_EXPR_LOAD && group->exprs[i].vars & IG_BIT(IG_VAR_K);
    return count > 1;
}

/* Whether some load's windows overlap: it moves to the next element with both M and K. */
static bool has_adjacent_windows(const ig_group *group)
{
    const int64_t zeros[IG_MAX_VARS] = {0}, next_row[IG_MAX_VARS] = {[IG_VAR_M] = 1},
                  next_element[IG_MAX_VARS] = {[IG_VAR_K] = 1};
    for (const ig_expr *e = group->exprs; e < group->exprs + group->expr_count; e++) {
        int64_t next = e->kind == IG_EXPR_LOAD ? ig_index_eval(e->index, zeros) + 1 : 0;
        if (e->kind == IG_EXPR_LOAD && ig_index_eval(e->index, next_row) == next &&
            ig_index_eval(e->index, next_element) == next)
            return true;
    }
    return false;
}

/* Whether the elements of a vector of rows each have a gathered index of their own. */
static bool gathers_elements(const ig_gen *gen)
{
    const ig_group *group = gen->group;
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind == IG_EXPR_CHECK &&
            !ig_is_uniform_in_vector(gen, i, IG_VAR_M, GATHERING_WIDTH))
            return true;
    }
    return false;
}

/* Whether each element of a row is gathered, together with those of the next rows. The indices and
 * weights that lie along the row then matter less. */
static bool gathers_across_rows(const ig_gen *gen)
{
    const ig_group *group = gen->group;
    int width = ig_gen_multiple(gen, IG_VAR_M, group->extents[IG_VAR_M], GATHERING_WIDTH);
    for (const ig_expr *e = group->exprs; e < group->exprs + group->expr_count; e++) {
        if (e->kind != IG_EXPR_LOAD || !(e->vars & IG_BIT(IG_VAR_K)) ||
            e->index->vars & IG_BIT(IG_VAR_K))
            continue;
        ig_element_run run = ig_longest_run(gen, e, IG_VAR_M, width);
        if (run.count > 1 && !run.repeats && e->index->vars >> IG_VAR_GATHERED)
            return true;
    }
    return false;
}

static int64_t busy_threads(const ig_gen *gen)
{
    return (int64_t)gen->limits->cores * BUSY_THREADS;
}

/* The most threads in a workgroup. The reduction scratch takes 16 bytes a thread. */
static int64_t most_threads(const ig_gen *gen)
{
    int64_t most = ig_min(gen->limits->max_invocations, gen->limits->max_shared_bytes / 16);
    return ig_ceil_pow2(most + 1) / 2;
}

/* In one thread's part of a row. */
static int64_t count_vectors(const ig_gen *gen, const ig_rows_schedule *s)
{
    return ig_ceil_div(gen->nominal[IG_VAR_K],
                       (int64_t)s->thread_group * (s->vector_var == IG_VAR_K ? s->width : 1));
}

static int64_t count_threads(const ig_gen *gen, const ig_rows_schedule *s)
{
    return gen->nominal[IG_VAR_M] / s->rows * s->thread_group;
}

/* A thread group reads the vector once for two rows, if that still leaves work for every core. */
static void share_matrix(const ig_gen *gen, ig_rows_schedule *s)
{
    int64_t busy = busy_threads(gen);
    if (count_threads(gen, s) >= 2 * busy && !gen->limits->compiles_slowly)
        s->rows = 2;
    while (count_vectors(gen, s) > IG_LOOP_VECTORS && s->thread_group < MAX_THREAD_GROUP &&
           count_threads(gen, s) < 2 * s->rows * busy)
        s->thread_group *= 2;
    /* Quantised weights take many registers to expand, so a thread is best off with few. */
    while (s->width == IG_QUANTIZED_VECTOR_WIDTH && count_vectors(gen, s) > 2 &&
           s->thread_group < GROUP_THREADS)
        s->thread_group *= 2;
}

/* The vectors of a row that a thread has room for, beside what it computes from them. */
static int64_t room_for_vectors(const ig_gen *gen, const ig_rows_schedule *s)
{
    bool is_window = s->vector_var != IG_VAR_K && gen->nominal[IG_VAR_K] <= WINDOW_VECTORS;
    if (!ig_has_few_registers(gen) || is_window)
        return IG_MAX_KEPT_VECTORS;
    return ig_max(gen->limits->core.thread_registers / 4 / (uint32_t)(s->width * s->rows), 1);
}

/* Whether a row that is read several times, as a norm's is, is better off with twice the
 * threads. */
static bool wants_more_threads(const ig_gen *gen, const ig_rows_schedule *s)
{
    int64_t vectors = count_vectors(gen, s), elements = vectors * s->width;
    if (vectors > room_for_vectors(gen, s))
        return true;
    if (gen->nominal[IG_VAR_M] < gen->limits->cores)
        return vectors > IG_LOOP_VECTORS;
    /* A large thread group waits long at its barriers, so its threads would rather hold twice as
     * much. */
    if (s->thread_group >= MAX_THREAD_GROUP / 4)
        return elements > 2 * KEPT_ELEMENTS || vectors > IG_MAX_KEPT_VECTORS;
    bool fills_cores = !gen->is_parametric && count_threads(gen, s) >= 2 * busy_threads(gen);
    return fills_cores ? elements > KEPT_ELEMENTS : vectors > IG_LOOP_VECTORS;
}

/* A row too long for registers gets the largest thread group, so that the few rows in flight stay
 * in the hardware cache. */
static void share_long_rows(const ig_gen *gen, ig_rows_schedule *s)
{
    while (s->thread_group < MAX_THREAD_GROUP && wants_more_threads(gen, s))
        s->thread_group *= 2;
    /* A small norm is bound by one thread's latency, so idle cores get a share of it. */
    if (s->width != IG_MAX_VECTOR_WIDTH)
        return;
    while (s->width > 2 && count_vectors(gen, s) > 1 &&
           2 * count_threads(gen, s) <= busy_threads(gen)) {
        s->width /= 2;
        s->thread_group *= 2;
    }
    /* Three whole vectors each are quicker than two that need a test for the row's end. */
    if (s->width < IG_MAX_VECTOR_WIDTH &&
        2 * gen->nominal[IG_VAR_K] == 3 * (int64_t)s->thread_group * s->width)
        s->thread_group /= 2;
}

/* For rows whose elements are adjacent: a subgroup reads each row, or more threads do. */
static void share_along_k(const ig_gen *gen, ig_rows_schedule *s)
{
    uint32_t subgroup = gen->limits->subgroup_size ? gen->limits->subgroup_size : 16;
    s->thread_group = (int)ig_min(ig_ceil_pow2(count_vectors(gen, s)), subgroup);
    (shares_vector(gen->group) ? share_matrix : share_long_rows)(gen, s);
}

/* For adjacent rows: one thread reads each vector of rows, or more do if there are few rows. */
static void share_across_rows(const ig_gen *gen, ig_rows_schedule *s)
{
    int64_t busy = busy_threads(gen), rows = gen->nominal[IG_VAR_M];
    int64_t k = gen->nominal[IG_VAR_K];
    /* With vector width 1, a small kernel serves every length, whatever divides it. */
    while (s->width > (gen->is_parametric ? 1 : 2) && rows / s->width < busy / 4)
        s->width /= 2;
    /* Each row of the vector has running totals of its own. */
    while (s->width > 1 && (uint32_t)s->width * ROW_REGISTERS > gen->limits->core.thread_registers)
        s->width /= 2;
    int64_t columns = ig_ceil_div(rows, s->width);
    while (k > (int64_t)s->thread_group * WINDOW_VECTORS &&
           s->thread_group < MAX_THREAD_GROUP / 8 &&
           (columns * s->thread_group < 4 * busy || k > (int64_t)s->thread_group * 4096))
        s->thread_group *= 2;
}

static bool can_peel(const ig_gen *gen)
{
    return !gen->is_parametric && gen->group->extents[IG_VAR_K] >= MIN_PEELED_K &&
           !shares_vector(gen->group) && most_threads(gen) >= 2 * IG_MAX_VECTOR_WIDTH;
}

/* The most vectors of a row that a thread keeps in registers. */
static int64_t max_kept_vectors(const ig_gen *gen, const ig_rows_schedule *s)
{
    if (s->rows > 1 || s->width > IG_MAX_VECTOR_WIDTH)
        return IG_LOOP_VECTORS;
    if (s->threads == MAX_THREAD_GROUP) {
        bool holds_little_else =
            s->thread_group == MAX_THREAD_GROUP && s->width >= 4 && !reads_several(gen->group);
        return holds_little_else ? CROWDED_ELEMENTS / s->width : IG_LOOP_VECTORS;
    }
    return s->vector_var == IG_VAR_K
               ? ig_clamp(2 * KEPT_ELEMENTS / s->width, WINDOW_VECTORS, IG_MAX_KEPT_VECTORS)
               : WINDOW_VECTORS;
}

/* The vectors that a thread reads in each iteration of a loop. */
static int64_t choose_unroll(const ig_gen *gen, const ig_rows_schedule *s)
{
    if (s->vector_var != IG_VAR_K)
        return IG_LOOP_VECTORS;
    if (s->width == IG_QUANTIZED_VECTOR_WIDTH)
        return 1;
    /* A thread of the largest thread group has few registers for what it reads. */
    if (s->thread_group == MAX_THREAD_GROUP && s->width > 1 && !shares_vector(gen->group))
        return IG_LOOP_VECTORS / (reads_several(gen->group) ? 2 : 1);
    /* Single elements need more loads under way to keep the memory busy. */
    bool is_starved = s->width == 1 && count_vectors(gen, s) > 2 * IG_LOOP_VECTORS;
    return is_starved ? 2 * IG_LOOP_VECTORS : IG_LOOP_VECTORS;
}

/* Fits the schedule to the device's limits, and decides the loop and its unrolling. */
static ig_rows_schedule complete(const ig_gen *gen, ig_rows_schedule s, int threads)
{
    bool is_along = s.vector_var == IG_VAR_K;
    int64_t most = most_threads(gen);
    /* Each element of a peeled row's two ends needs a thread. */
    s.thread_group = (int)ig_min(ig_max(s.thread_group, s.peels ? 2 * s.width : 1), most);
    s.threads = (int)ig_min(ig_max((int64_t)s.thread_group * (is_along ? 1 : 8), threads), most);
    int64_t each = count_vectors(gen, &s);
    int64_t affordable = ig_max(MAX_UNROLLED_EXPRS / (gen->limits->compiles_slowly ? 16 : 1) /
                                    (gen->group->expr_count * s.width),
                                1);
    affordable = ig_min(affordable, room_for_vectors(gen, &s));
    s.loops = each > ig_min(max_kept_vectors(gen, &s), affordable);
    s.vectors = (int)(s.loops ? ig_min(choose_unroll(gen, &s), affordable) : each);
    return s;
}

/* Whether starting the workgroups would take longer than their work. */
static bool is_bound_by_starts(const ig_gen *gen, const ig_rows_schedule *s, int threads)
{
    int64_t rows = (int64_t)ig_max(threads / s->thread_group, 1) * s->rows *
                   (s->vector_var == IG_VAR_M ? s->width : 1);
    return !gen->limits->compiles_slowly && !gen->is_parametric &&
           rows * gen->nominal[IG_VAR_K] < GROUP_ELEMENTS &&
           gen->nominal[IG_VAR_M] / rows > (int64_t)gen->limits->cores * MANY_GROUPS;
}

/* A narrow map's thread takes several vectors, whose loads are then under way together. */
static void enlarge_groups(const ig_gen *gen, ig_rows_schedule *s)
{
    s->threads = GROUP_THREADS;
    while (gen->group->extents[IG_VAR_K] == 1 && s->rows * s->width < IG_MAX_THREAD_GROUP_ROWS &&
           is_bound_by_starts(gen, s, s->threads))
        s->rows *= 2;
    while (s->threads < MAX_GROUP_THREADS && !ig_has_few_registers(gen) &&
           is_bound_by_starts(gen, s, s->threads))
        s->threads *= 2;
}

static int64_t scaled(int64_t x, int shift)
{
    return shift < 0 ? x >> -shift : x << shift;
}

/* Offers the same threads with other unroll factors. */
static void offer_unrolls(const ig_gen *gen, ig_choice *choice, ig_rows_schedule s, int distance)
{
    int usual = s.loops ? s.vectors : 0;
    int64_t each = count_vectors(gen, &s);
    s.loops = true;
    for (s.vectors = 1; s.vectors < each && s.vectors <= IG_LOOP_VECTORS; s.vectors *= 2) {
        if (s.vectors != usual)
            ig_offer_schedule(choice, &s, distance, 0);
    }
}

/* How a candidate differs from the default, in doublings (or halvings, if negative). */
typedef struct doublings {
    int thread_group;
    int work; /* the rows of a thread group if they share a vector, else the vector width */
    int threads;
} doublings;

static void offer_neighbour(const ig_gen *gen, ig_choice *choice, const ig_rows_schedule *rule,
                            doublings by)
{
    ig_rows_schedule s = *rule;
    s.thread_group = (int)scaled(s.thread_group, by.thread_group);
    if (rule->vector_var == IG_VAR_K && shares_vector(gen->group))
        s.rows = (int)scaled(s.rows, by.work);
    else
        s.width = (int)scaled(s.width, by.work);
    bool is_possible = s.thread_group >= 1 && s.rows >= 1 && s.rows <= IG_MAX_THREAD_GROUP_ROWS &&
                       s.width >= 1 && s.width <= ig_max(IG_MAX_VECTOR_WIDTH, rule->width);
    if (!is_possible || (by.thread_group > 0 && s.thread_group > gen->nominal[IG_VAR_K]))
        return;
    s = complete(gen, s, (int)scaled(rule->threads, by.threads));
    if (by.threads != 0 && s.threads == complete(gen, s, rule->threads).threads)
        return;
    int distance = 1 + abs(by.thread_group) + abs(by.work) + abs(by.threads);
    ig_offer_schedule(choice, &s, distance, 0);
    offer_unrolls(gen, choice, s, distance + 1);
}

/* A candidate's cost is its distance from the default, so the default ranks first. */
static void list_neighbours(const ig_gen *gen, ig_choice *choice, const void *rule)
{
    doublings by;
    for (by.threads = -1; by.threads <= 1; by.threads++) {
        for (by.work = -2; by.work <= 2; by.work++) {
            for (by.thread_group = -2; by.thread_group <= 2; by.thread_group++)
                offer_neighbour(gen, choice, rule, by);
        }
    }
}

ig_rows_schedule ig_schedule_rows(ig_gen *gen)
{
    const int64_t *extents = gen->group->extents;
    ig_access across = analyze_accesses(gen, IG_VAR_M), along = analyze_accesses(gen, IG_VAR_K);
    bool is_along = extents[IG_VAR_K] > 1 &&
                    (extents[IG_VAR_M] == 1 || along.adjacent_bytes > across.adjacent_bytes) &&
                    (extents[IG_VAR_K] > WINDOW_VECTORS || along.width > 1) &&
                    !has_adjacent_windows(gen->group) && !gathers_across_rows(gen);
    ig_rows_schedule s = {.vector_var = is_along ? IG_VAR_K : IG_VAR_M,
                          .width = is_along ? along.width : across.width,
                          .thread_group = 1,
                          .rows = 1};
    if (is_along && along.is_quantized && extents[IG_VAR_K] >= MIN_QUANTIZED_K &&
        shares_vector(gen->group))
        s.width = IG_QUANTIZED_VECTOR_WIDTH;
    s.peels = is_along && along.width < along.adjacent_width && can_peel(gen);
    if (s.peels)
        s.width = along.adjacent_width;
    /* A parametric map is either fully vectorised or scalar, so that it has two kernels
     * and not one for each way that its extents may divide. */
    if (gen->is_parametric && extents[IG_VAR_K] == 1 && across.has_short_runs)
        s.width = 1;
    /* Gathered elements are often neighbours, and then adjacent threads should read them. */
    if (extents[IG_VAR_K] == 1 && s.width > GATHERING_WIDTH && gathers_elements(gen))
        s.width = GATHERING_WIDTH;
    (is_along ? share_along_k : share_across_rows)(gen, &s);
    enlarge_groups(gen, &s);
    ig_key key = IG_KEY((uint64_t)s.vector_var, (uint64_t)s.width, (uint64_t)s.thread_group,
                        (uint64_t)s.rows, (uint64_t)s.threads, (uint64_t)gen->group->expr_count,
                        shares_vector(gen->group), reads_several(gen->group), s.peels);
    ig_gen_choose(gen, list_neighbours, key, &s, sizeof s);
    return s;
}
