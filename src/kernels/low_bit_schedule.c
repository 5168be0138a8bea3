/* Finds the groups that are a few vectors times quantised weights, and lists their schedules. */
#include "kernels/low_bit_matmul.h"

enum {
    MAX_SUBGROUPS = IG_LOW_BIT_CORE_SUBGROUPS,
    MAX_TOTALS = 8, /* fragments of sums, in a subgroup's registers */
    /* For schedules that leave room. */
    MIN_LARGE_K = 4096,
    ROOMY_STAGES = 2,
    ROOMY_FRAGMENTS = 8 /* in a stage, over a workgroup's subgroups */
};

/* The fitted constants of the cost model, in cycles. A subgroup's `issue` takes that long from the
 * others that share its scheduler, and a `latency` delays only its own workgroup. */
static const struct {
    double fixed_issue, step_issue, fragment_issue;
    double fixed_latency, fragment_latency, fetch_latency;
    double spill_latency;  /* for each later step of several vectors, unless it is a loop */
    double schedulers;     /* in a core */
    double overlap_factor; /* for the workgroups that overlap best with the next kernel's */
} core = {.fixed_issue = 140,
          .step_issue = 120,
          .fragment_issue = 220,
          .fixed_latency = 540,
          .fragment_latency = 130,
          .fetch_latency = 620,
          .spill_latency = 400,
          .schedulers = 4,
          .overlap_factor = 0.8};

/* ---- Matching ---- */

static bool add_matrix(const ig_gen *gen, ig_low_bit_schedule *s, int vector, int weights,
                       int result)
{
    ig_low_bit_weights w;
    bool is_first = s->matrix_count == 0;
    if (s->matrix_count == IG_MAX_LOW_BIT_FRAGMENTS ||
        !ig_match_low_bit_weights(gen, weights, &w) ||
        (!is_first && (vector != s->vector || w.bits != s->bits)))
        return false;
    s->vector = vector;
    s->bits = w.bits;
    s->results[s->matrix_count] = result;
    s->matrices[s->matrix_count++] = w;
    return true;
}

static bool match_matmul(const ig_gen *gen, ig_low_bit_schedule *s)
{
    const ig_group *group = gen->group;
    int result = 0;
    while (group->exprs[result].kind != IG_EXPR_RESULT)
        result++;
    s->row_var = IG_VAR_N;
    return group->extents[IG_VAR_M] <= IG_MAX_LOW_BIT_M && group->extents[IG_VAR_BATCH] == 1 &&
           add_matrix(gen, s, group->a, group->b, result);
}

/* Whether an expression differs between rows, given that for the earlier ones. Its own `vars` has
 * the row after any reduction, even one of the vector alone. */
static bool differs_by_row(const ig_group *group, const ig_expr *e, const bool *differs)
{
    uint64_t vars = e->index ? e->index->vars : 0;
    for (int i = 0; i < e->guard_count; i++)
        vars |= e->guards[i].index->vars;
    bool found = vars & IG_BIT(IG_VAR_M);
    for (int var = IG_VAR_GATHERED; var < IG_MAX_VARS; var++)
        found = found || (vars & IG_BIT(var) && differs[group->checks[var]]);
    for (int i = 0; i < e->arg_count; i++)
        found |= differs[e->args[i]];
    return found;
}

/* Each reduction must be a matrix's product with the vector, or the same for all rows. */
static bool match_rows(const ig_gen *gen, ig_low_bit_schedule *s)
{
    const ig_group *group = gen->group;
    bool *differs = IG_NEW(gen->arena, bool, group->expr_count), matches = true;
    for (int i = 0; i < group->expr_count && matches; i++) {
        const ig_expr *e = &group->exprs[i], *term = &group->exprs[e->args[0]];
        differs[i] = differs_by_row(group, e, differs);
        if (e->kind == IG_EXPR_REDUCE && differs[i])
            matches = e->op == IG_OP_ADD && term->kind == IG_EXPR_MAP && term->op == IG_OP_MUL &&
                      !differs[term->args[0]] &&
                      add_matrix(gen, s, term->args[0], term->args[1], i);
    }
    for (int i = 0; i < group->store_count; i++)
        matches &= !(group->stores[i].index->vars & IG_BIT(IG_VAR_K));
    s->row_var = IG_VAR_M;
    return matches && s->matrix_count > 0;
}

/* ---- Scheduling ---- */

static int count_shared_bytes(const ig_low_bit_schedule *s)
{
    int threads = s->subgroups * IG_LOW_BIT_LANES;
    return IG_VECTOR_BYTES * s->subgroups * ig_low_bit_subgroup_size(s) +
           (int)ig_combine_bytes((uint32_t)threads, IG_LOW_BIT_LANES,
                                 (ig_thread_group){1, threads});
}

/* In cycles, besides the time for the weights to arrive, which no schedule changes. */
static double estimate(const ig_gen *gen, const ig_low_bit_schedule *s)
{
    int64_t groups = ig_ceil_div(gen->nominal[s->row_var], ig_low_bit_group_rows(s));
    int64_t each = ig_ceil_div(groups, gen->limits->cores);
    int64_t resident = ig_min(IG_LOW_BIT_CORE_SUBGROUPS / s->subgroups,
                              gen->limits->max_shared_bytes / (uint32_t)count_shared_bytes(s));
    int fragments = ig_low_bit_tiles(s) * ig_low_bit_fragments(s);
    double issue = core.fixed_issue + core.step_issue * s->steps + core.fragment_issue * fragments;
    double latency = core.fixed_latency + core.fragment_latency * fragments +
                     core.fetch_latency * (double)ig_ceil_div(ig_low_bit_tiles(s), s->stages);
    if (s->vectors > 1 && s->bands == 1)
        latency += core.spill_latency * (s->steps - 1);
    double cycles = (double)(each * s->subgroups) * issue / core.schedulers +
                    (double)ig_ceil_div(each, resident) * latency;
    bool overlaps_best = s->leaves_room && s->rows == IG_LOW_BIT_ROWS &&
                         s->stages == ROOMY_STAGES &&
                         s->subgroups * ig_low_bit_fragments(s) == ROOMY_FRAGMENTS;
    return overlaps_best ? cycles * core.overlap_factor : cycles;
}

static bool fits(const ig_gen *gen, const ig_low_bit_schedule *s)
{
    int results = ig_low_bit_group_rows(s) * s->vectors;
    int totals = s->bands * ig_low_bit_fragments(s) * IG_LOW_BIT_LANES *
                 (int)ig_ceil_div(s->vectors, IG_LOW_BIT_COLUMNS);
    return s->steps <= IG_MAX_LOW_BIT_STEPS && s->stages <= ig_low_bit_tiles(s) &&
           totals <= MAX_TOTALS * IG_LOW_BIT_LANES &&
           results <= IG_MAX_LOW_BIT_RESULTS * IG_LOW_BIT_LANES * s->subgroups &&
           totals <= ig_low_bit_subgroup_size(s) &&
           (uint32_t)count_shared_bytes(s) <= gen->limits->max_shared_bytes;
}

static void list_subgroups(const ig_gen *gen, ig_choice *choice, ig_low_bit_schedule s)
{
    int64_t steps = ig_ceil_div(gen->nominal[IG_VAR_K], IG_STEP_PIECES * ig_piece_weights(s.bits));
    for (s.subgroups = 1; s.subgroups <= ig_clamp(2 * steps - 1, 2, MAX_SUBGROUPS);
         s.subgroups *= 2) {
        s.steps = (int)ig_ceil_div(steps, s.subgroups);
        for (s.stages = 1; s.stages <= (s.leaves_room ? ROOMY_STAGES : IG_MAX_LOW_BIT_STAGES);
             s.stages++) {
            if (fits(gen, &s))
                ig_offer_schedule(choice, &s, estimate(gen, &s), 0);
        }
    }
}

/* Several vectors fill the registers, so they go through more rows in bands of one fragment. One
 * vector is cheap to read again in another workgroup. */
static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    ig_low_bit_schedule s = *(const ig_low_bit_schedule *)common;
    int most_bands = s.vectors > 1 ? IG_MAX_LOW_BIT_BANDS : 1;
    for (s.bands = 1; s.bands <= most_bands; s.bands *= 2)
        list_subgroups(gen, choice, s);
    if (s.vectors == 1 && s.matrix_count == 1) {
        s.rows *= 2;
        s.bands = 1;
        list_subgroups(gen, choice, s);
    }
}

bool ig_schedule_low_bit(ig_gen *gen, ig_low_bit_schedule *schedule)
{
    const ig_group *group = gen->group;
    ig_low_bit_schedule s = {.vectors = 1};
    if (!ig_has_low_bit_kernel(gen->limits) || !group->allows_half || gen->is_parametric ||
        !(group->kind == IG_GROUP_MATMUL ? match_matmul : match_rows)(gen, &s))
        return false;
    int longest = MAX_SUBGROUPS * IG_MAX_LOW_BIT_STEPS * IG_STEP_PIECES * ig_piece_weights(s.bits);
    s.rows = IG_LOW_BIT_ROWS;
    s.subgroups = MAX_SUBGROUPS;
    s.stages = 1;
    if (group->kind == IG_GROUP_MATMUL)
        s.vectors = group->extents[IG_VAR_M] > IG_LOW_BIT_COLUMNS ? IG_MAX_LOW_BIT_VECTORS
                                                                  : IG_LOW_BIT_COLUMNS;
    if (group->extents[IG_VAR_K] > longest ||
        (uint32_t)count_shared_bytes(&s) > gen->limits->max_shared_bytes)
        return false;
    s.leaves_room = s.vectors == 1 && group->extents[IG_VAR_K] >= MIN_LARGE_K &&
                    group->extents[s.row_var] > (int64_t)IG_LOW_BIT_ROWS * gen->limits->cores;
    ig_gen_choose(gen, list_schedules, group->key, &s, sizeof s);
    *schedule = s;
    return true;
}
