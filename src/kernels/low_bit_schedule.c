/* Finds the groups that are a few vectors times quantised weights, and lists their schedules. */
#include <math.h>

#include "kernels/low_bit_matmul.h"

enum { MAX_SUBGROUPS = 16 };

/* The fitted constants of the cost model. */
static const struct {
    double fixed_issue;    /* instructions of a subgroup, besides those of its steps */
    double vector_issue;   /* instructions for a step's part of the vectors */
    double fragment_issue; /* instructions for a step of one fragment */
    double issue_width;    /* instructions that a core issues in a cycle */
    double fetch_latency;  /* cycles */
    double crowding;       /* the slowdown if the next kernel cannot start beside this one */
} core = {.fixed_issue = 150,
          .vector_issue = 60,
          .fragment_issue = 170,
          .issue_width = 3,
          .fetch_latency = 600,
          .crowding = 1.5};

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
    double groups = (double)ig_ceil_div(gen->nominal[s->row_var], s->rows);
    double steps = s->steps * (core.vector_issue + core.fragment_issue * ig_low_bit_fragments(s));
    double issue = ceil(groups / gen->limits->cores) * s->subgroups * (core.fixed_issue + steps);
    double cycles = issue / core.issue_width + steps +
                    core.fetch_latency * (double)ig_ceil_div(s->steps, s->stages);
    bool is_crowded = 3 * (uint32_t)count_shared_bytes(s) > gen->limits->max_shared_bytes;
    return is_crowded ? cycles * core.crowding : cycles;
}

static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    ig_low_bit_schedule s = *(const ig_low_bit_schedule *)common;
    int64_t steps = ig_ceil_div(gen->nominal[IG_VAR_K], IG_STEP_PIECES * ig_piece_weights(s.bits));
    for (s.rows = IG_LOW_BIT_ROWS; ig_low_bit_fragments(&s) <= IG_MAX_LOW_BIT_FRAGMENTS;
         s.rows *= 2) {
        int least = (int)ig_ceil_div((int64_t)s.rows * s.vectors,
                                     IG_MAX_LOW_BIT_RESULTS * IG_LOW_BIT_LANES);
        for (s.subgroups = least; s.subgroups <= ig_clamp(2 * steps - 1, least, MAX_SUBGROUPS);
             s.subgroups *= 2) {
            s.steps = (int)ig_ceil_div(steps, s.subgroups);
            for (s.stages = 1; s.stages <= s.steps && s.steps <= IG_MAX_LOW_BIT_STEPS; s.stages++) {
                if ((uint32_t)count_shared_bytes(&s) <= gen->limits->max_shared_bytes)
                    ig_offer_schedule(choice, &s, estimate(gen, &s), 0);
            }
        }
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
    ig_gen_choose(gen, list_schedules, group->key, &s, sizeof s);
    *schedule = s;
    return true;
}
