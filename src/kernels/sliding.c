/* A thread computes several neighbouring windows along one axis, and loads each element that they
 * share once.
 *
 * Only addresses are left of the windows by now. So the generator splits M and K into digits, and
 * looks for a digit of each that every access moves with in the same proportion. It then works on a
 * copy of the group in which those digits are variables of their own. */
#include "kernels/sliding.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/point.h"
#include "kernels/sums.h"

/* The copy's variables. M keeps the digits inside WINDOW, and K all those but TAP. */
enum { OUTER = IG_VAR_BATCH, WINDOW = IG_VAR_N, TAP = IG_VAR_KEY };

enum {
    THREADS = 128,
    MAX_PLACES = 8,
    MAX_WINDOWS = 8,
    MAX_TOTALS = 32,      /* in a thread's registers */
    MAX_HELD_TAPS = 64,   /* the elements of its vectors of weights */
    MAX_TAPS = 16,        /* in one iteration */
    SPARE_REGISTERS = 24, /* for addresses */
    MAX_K = 1 << 14,      /* one thread adds up a whole window */
    MAX_EXPRS = 96,
    SMALL_K = 9,
    BUSY_THREADS = 256, /* on each core; twice that with a small window, which is soon loaded */
    ADJACENT_LANES = 8
};

/* A variable / place % radix. */
typedef struct digit {
    int64_t place, radix;
} digit;

/* Tap t of window w reads the input at w * stride + t * dilation. */
typedef struct sliding {
    ig_group group;
    digit window;
    int reduction, input, weight; /* expressions; the weight is -1 if there is none */
    int64_t stride, dilation;
} sliding;

typedef struct schedule {
    int windows, width, taps;
} schedule;

/* ---- Digits ---- */

/* Ascending, from 1 to the variable's extent. */
typedef struct places {
    int count;
    int64_t items[MAX_PLACES];
} places;

/* It is left out unless it fits between its neighbours. */
static void add_place(places *p, int64_t place)
{
    int at = 1;
    while (at < p->count && p->items[at] < place)
        at++;
    if (at == p->count || p->count == MAX_PLACES || place == 1 || p->items[at] == place ||
        p->items[at] % place != 0 || place % p->items[at - 1] != 0)
        return;
    memmove(&p->items[at + 1], &p->items[at], (size_t)(p->count++ - at) * sizeof *p->items);
    p->items[at] = place;
}

/* Adds the places at which the index divides `var`. Returns that of its own lowest digit. */
static int64_t add_places(places *p, const ig_index *index, int var)
{
    int64_t place = 1;
    for (int i = 0; index && i < index->count; i++) {
        const ig_atom *atom = index->terms[i].atom;
        if (atom->kind == IG_ATOM_VAR || !(atom->vars & IG_BIT(var)))
            continue;
        place = add_places(p, atom->of, var);
        if (atom->kind != IG_ATOM_WITHIN && atom->n <= p->items[p->count - 1] / place) {
            add_place(p, place * atom->n);
            place *= atom->kind == IG_ATOM_DIV ? atom->n : 1;
        }
    }
    return place;
}

static places find_places(const ig_group *group, const bool *needed, int var)
{
    places p = {2, {1, group->extents[var]}};
    for (const ig_expr *e = group->exprs; e < group->exprs + group->expr_count; e++) {
        for (int i = -1; i < e->guard_count && needed[e - group->exprs]; i++)
            add_places(&p, i < 0 ? e->index : e->guards[i].index, var);
    }
    return p;
}

/* ---- The group with those digits as variables ---- */

typedef struct rewriter {
    ig_index_pool *pool;
    const ig_index *values[IG_VAR_GATHERED];
    const ig_group *group; /* the copy */
} rewriter;

/* Also adds what the new index depends on to `vars`. */
static const ig_index *rewrite_index(const rewriter *r, const ig_index *index, uint64_t *vars)
{
    index =
        ig_index_unwrap(r->pool, ig_index_substitute(r->pool, index, r->values, IG_VAR_GATHERED));
    *vars |= index->vars;
    for (int var = IG_VAR_GATHERED; var < IG_MAX_VARS && index->vars >> var; var++)
        *vars |= index->vars & IG_BIT(var) ? r->group->exprs[r->group->checks[var]].vars : 0;
    return index;
}

static void rewrite_expr(const rewriter *r, ig_expr *e)
{
    uint64_t vars = e->vars >> IG_VAR_GATHERED << IG_VAR_GATHERED;
    for (int i = 0; i < e->arg_count; i++)
        vars |= r->group->exprs[e->args[i]].vars;
    e->index = e->index ? rewrite_index(r, e->index, &vars) : NULL;
    ig_guard *guards = IG_COPY(r->pool->arena, ig_guard, e->guards, e->guard_count);
    for (int i = 0; i < e->guard_count; i++)
        guards[i].index = rewrite_index(r, guards[i].index, &vars);
    e->guards = guards;
    e->vars = e->kind == IG_EXPR_REDUCE ? vars & ~(IG_BIT(IG_VAR_K) | IG_BIT(TAP)) : vars;
}

static void split_variables(ig_index_pool *pool, ig_group *group, digit window, digit tap)
{
    int64_t *extents = group->extents;
    extents[OUTER] = extents[IG_VAR_M] / window.place / window.radix;
    extents[WINDOW] = window.radix;
    extents[IG_VAR_M] = window.place;
    extents[TAP] = tap.radix;
    extents[IG_VAR_K] /= tap.radix;
    rewriter r = {.pool = pool, .group = group};
    const ig_index *own[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        own[var] = ig_index_var(pool, var, extents[var]);
    const ig_index *outer = ig_index_mad(pool, own[OUTER], window.radix, own[WINDOW]);
    r.values[IG_VAR_M] = ig_index_mad(pool, outer, window.place, own[IG_VAR_M]);
    outer = ig_index_mad(pool, ig_index_div(pool, own[IG_VAR_K], tap.place), tap.radix, own[TAP]);
    r.values[IG_VAR_K] =
        ig_index_mad(pool, outer, tap.place, ig_index_mod(pool, own[IG_VAR_K], tap.place));

    ig_expr *exprs = IG_COPY(pool->arena, ig_expr, group->exprs, group->expr_count);
    ig_store *stores = IG_COPY(pool->arena, ig_store, group->stores, group->store_count);
    group->exprs = exprs;
    group->stores = stores;
    for (int i = 0; i < group->expr_count; i++)
        rewrite_expr(&r, &exprs[i]);
    for (int i = 0; i < group->store_count; i++)
        stores[i].index = rewrite_index(&r, stores[i].index, &(uint64_t){0});
}

/* Whether the index depends on the window and the tap only through the input's position. The first
 * that depends on them sets the stride and the dilation. */
static bool follows_position(sliding *s, const ig_index *index)
{
    int64_t scales[IG_VAR_GATHERED] = {0};
    for (int i = 0; index && i < index->count; i++) {
        const ig_atom *atom = index->terms[i].atom;
        if (!(atom->vars & (IG_BIT(WINDOW) | IG_BIT(TAP))))
            continue;
        if (atom->kind != IG_ATOM_VAR)
            return false;
        scales[atom->var] = index->terms[i].scale;
    }
    if (s->stride == 0 && scales[WINDOW] != 0) {
        int64_t unit = ig_gcd(llabs(scales[WINDOW]), llabs(scales[TAP]));
        s->stride = scales[WINDOW] / unit;
        s->dilation = scales[TAP] / unit;
    }
    return scales[WINDOW] * s->dilation == scales[TAP] * s->stride &&
           !scales[WINDOW] == !scales[TAP];
}

static bool find_operands(ig_arena *arena, sliding *s)
{
    const ig_expr *exprs = s->group.exprs, *reduction = &exprs[s->reduction];
    const ig_expr *term = &exprs[reduction->args[0]];
    s->input = reduction->args[0];
    s->weight = -1;
    bool is_product =
        reduction->op == IG_OP_ADD && term->kind == IG_EXPR_MAP && term->op == IG_OP_MUL;
    for (int side = 0; side < 2 && is_product; side++) {
        if (!(exprs[term->args[side]].vars & IG_BIT(WINDOW))) {
            s->weight = term->args[side];
            s->input = term->args[!side];
        }
    }
    bool *needed = IG_NEW(arena, bool, s->group.expr_count), slides = true;
    ig_group_mark(&s->group, s->input, needed);
    for (int e = 0; e <= s->input; e++) {
        for (int i = -1; i < exprs[e].guard_count && needed[e]; i++)
            slides &= follows_position(s, i < 0 ? exprs[e].index : exprs[e].guards[i].index);
    }
    return slides && s->stride != 0;
}

/* ---- Choosing ---- */

/* Whether no earlier window of a thread reads the element that this window reads for this tap. */
static bool is_first_use(const sliding *s, int window, int tap, int taps)
{
    int64_t sign = s->dilation < 0 ? -1 : 1, other_tap = tap + sign * s->stride;
    return window < sign * s->dilation || other_tap < 0 || other_tap >= taps;
}

/* The share of a window's loads that a thread still does. */
static double share_loaded(const sliding *s, schedule by)
{
    int loads = 0;
    for (int i = 0; i < by.windows * by.taps; i++)
        loads += is_first_use(s, i / by.taps, i % by.taps, by.taps);
    return (double)loads / (by.windows * by.taps);
}

static int64_t count_threads(const sliding *s, schedule by)
{
    const int64_t *extents = s->group.extents;
    return extents[OUTER] * ig_ceil_div(extents[WINDOW], by.windows) * extents[IG_VAR_M] / by.width;
}

/* A thread holds its totals, and one iteration's inputs and weights. */
static bool would_spill(const ig_gen *gen, const sliding *s, schedule by)
{
    int inputs = (int)(share_loaded(s, by) * by.windows * by.taps);
    int vectors = by.windows + inputs + (s->weight >= 0 ? by.taps : 0);
    return ig_spill_factor(gen, vectors * by.width + SPARE_REGISTERS, THREADS) > 1;
}

static schedule default_schedule(const ig_gen *gen, const sliding *s)
{
    ig_gen view = {.arena = gen->arena, .group = &s->group, .limits = gen->limits};
    const int64_t *extents = s->group.extents, k = extents[IG_VAR_K] * extents[TAP];
    ig_access access = {.width = 1};
    ig_analyze_expr_access(&view, s->input, IG_VAR_M, IG_BIT(WINDOW), &access);
    int shrink = gen->limits->compiles_slowly ? 4 : 1;
    schedule by = {.width = access.width};
    by.windows = (int)ig_min(ig_min(MAX_TOTALS / by.width, MAX_WINDOWS / shrink), extents[WINDOW]);
    int64_t most_taps = ig_min(MAX_HELD_TAPS / by.width, MAX_TAPS / shrink);
    by.taps = (int)ig_ceil_div(extents[TAP], ig_ceil_div(extents[TAP], most_taps));
    int64_t busy = (int64_t)gen->limits->cores * BUSY_THREADS * (k <= SMALL_K ? 2 : 1);
    while (by.windows > 1 && count_threads(s, by) < busy)
        by.windows /= 2;
    while (by.windows > 1 && would_spill(gen, s, by))
        *(by.windows < 4 && by.width > 2 ? &by.width : &by.windows) /= 2;
    return by;
}

/* The only reduction, if each row's stores are all that follows it. Otherwise -1. */
static int find_reduction(const ig_group *group)
{
    int found = -1;
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind == IG_EXPR_REDUCE &&
            (found >= 0 || ingot_type_size(group->exprs[i].type) != 4))
            return -1;
        found = group->exprs[i].kind == IG_EXPR_REDUCE ? i : found;
    }
    for (int i = 0; i < group->store_count; i++)
        found = group->stores[i].index->vars & IG_BIT(IG_VAR_K) ? -1 : found;
    return found;
}

/* Takes the pair of digits that saves the most loads. Along the innermost digit, adjacent threads
 * would read far apart. */
static bool find_sliding(const ig_gen *gen, int reduction, sliding *best)
{
    const bool *needed = ig_needed_exprs(gen, gen->group->exprs[reduction].args[0]);
    places m = find_places(gen->group, needed, IG_VAR_M),
           k = find_places(gen->group, needed, IG_VAR_K);
    ig_index_pool pool = {.arena = gen->arena};
    double best_saving = 0;
    for (const int64_t *w = m.items; w + 1 < m.items + m.count; w++) {
        for (const int64_t *t = k.items; t + 1 < k.items + k.count; t++) {
            sliding s = {
                .group = *gen->group, .window = {w[0], w[1] / w[0]}, .reduction = reduction};
            split_variables(&pool, &s.group, s.window, (digit){t[0], t[1] / t[0]});
            if (!find_operands(gen->arena, &s))
                continue;
            double saving = 1 - share_loaded(&s, default_schedule(gen, &s));
            saving /= s.window.place < ADJACENT_LANES ? 2 : 1;
            if (saving > best_saving) {
                best_saving = saving;
                *best = s;
            }
        }
    }
    return best_saving > 0;
}

/* A candidate's cost is its distance from the default. */
static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    const schedule *rule = common;
    schedule by = *rule;
    for (by.width = rule->width; by.width >= 1 && 4 * by.width >= rule->width; by.width /= 2) {
        int64_t most =
            ig_min(ig_min(MAX_WINDOWS, 2 * MAX_TOTALS / by.width), gen->group->extents[WINDOW]);
        for (by.windows = 1; by.windows <= most; by.windows++) {
            if (by.windows == rule->windows || by.windows == ig_ceil_pow2(by.windows))
                ig_offer_schedule(choice, &by,
                                  abs(by.windows - rule->windows) + (double)rule->width / by.width,
                                  0);
        }
    }
}

/* ---- The kernel ---- */

typedef struct thread {
    const sliding *s;
    schedule by;
    ig_point *base; /* at its first window, with what all its windows and taps share */
    kir_var totals[MAX_WINDOWS][IG_MAX_VECTOR_WIDTH];
} thread;

static ig_point *point_at(const thread *t, int window, kir_val k, kir_val tap)
{
    ig_gen *gen = t->base->gen;
    ig_point *p = IG_COPY(gen->arena, ig_point, t->base, 1);
    p->values = IG_COPY(gen->arena, const ig_reg *, p->values, gen->group->expr_count);
    p->vars[WINDOW] = kir_opk(gen->b, KIR_ADD, p->vars[WINDOW], (uint32_t)window);
    p->vars[IG_VAR_K] = k;
    p->vars[TAP] = tap;
    return p;
}

static void add_taps(const thread *t, kir_val k, kir_val first_tap, int taps)
{
    const sliding *s = t->s;
    kir_builder *b = t->base->gen->b;
    const ig_expr *reduction = &s->group.exprs[s->reduction];
    const ig_reg *inputs[MAX_WINDOWS][MAX_TAPS] = {0}, *weights[MAX_TAPS] = {0};
    for (int i = 0; i < t->by.windows * taps; i++) {
        int window = i / taps, tap = i % taps, sign = s->dilation < 0 ? -1 : 1;
        ig_point *p = point_at(t, window, k, kir_opk(b, KIR_ADD, first_tap, (uint32_t)tap));
        inputs[window][tap] = is_first_use(s, window, tap, taps)
                                  ? ig_point_eval(p, s->input)
                                  : inputs[window - sign * s->dilation][tap + sign * s->stride];
        if (window == 0 && s->weight >= 0)
            weights[tap] = ig_point_eval(p, s->weight);
    }
    for (int i = 0; i < t->by.windows * t->by.width; i++) {
        int window = i / t->by.width, element = i % t->by.width;
        ig_reg total = {.low = kir_get(b, t->totals[window][element])};
        for (int tap = 0; tap < taps; tap++) {
            assert(inputs[window][tap]);
            ig_reg x = inputs[window][tap][element];
            if (!weights[tap])
                total = ig_gen_op(b, reduction->op, reduction->type, (ig_reg[]){total, x});
            else if (reduction->type == INGOT_FLOAT32)
                total.low = kir_op3(b, KIR_FMA, x.low, weights[tap][element].low, total.low);
            else
                total.low = ig_add_integer_product(t->base->gen, inputs[window][tap], weights[tap],
                                                   t->by.width, element, total.low);
        }
        kir_set(b, t->totals[window][element], total.low);
    }
}

static void add_windows(thread *t)
{
    const sliding *s = t->s;
    ig_gen *gen = t->base->gen;
    kir_builder *b = gen->b;
    const ig_expr *reduction = &s->group.exprs[s->reduction];
    const bool *needed = ig_needed_exprs(gen, reduction->args[0]);
    for (int i = 0; i < s->reduction; i++) {
        if (needed[i] &&
            !(s->group.exprs[i].vars & (IG_BIT(WINDOW) | IG_BIT(IG_VAR_K) | IG_BIT(TAP))))
            ig_point_eval(t->base, i);
    }
    ig_reg identity =
        ig_gen_literal(b, reduction->type, ig_scalar_identity(reduction->op, reduction->type));
    for (int i = 0; i < t->by.windows * t->by.width; i++)
        t->totals[i / t->by.width][i % t->by.width] = kir_local(b, identity.low);
    int left = (int)(s->group.extents[TAP] % t->by.taps);
    kir_val zero = kir_word(b, 0), whole = kir_word(b, (uint32_t)(s->group.extents[TAP] - left));
    KIR_FOR (b, k, zero, ig_gen_extent(gen, IG_VAR_K), kir_word(b, 1)) {
        KIR_FOR (b, tap, zero, whole, kir_word(b, (uint32_t)t->by.taps))
            add_taps(t, k, tap, t->by.taps);
        if (left > 0)
            add_taps(t, k, whole, left);
    }
}

/* Whether any of the thread's rows may lie within the run-time sizes. */
static kir_val is_needed(const thread *t)
{
    ig_gen *gen = t->base->gen;
    kir_builder *b = gen->b;
    digit d = t->s->window;
    const kir_val *vars = t->base->vars;
    kir_val row = kir_mad(b, kir_mad(b, vars[OUTER], (uint32_t)d.radix, vars[WINDOW]),
                          (uint32_t)d.place, vars[IG_VAR_M]);
    kir_val result = kir_bool(b, true);
    for (int i = 0; i < gen->group->padded_var_count; i++) {
        const ig_padded_var *padded = &gen->group->padded_vars[i];
        bool never_wraps = padded->period % (d.place * d.radix) == 0 ||
                           (d.place % padded->period == 0 && padded->period % t->by.width == 0);
        kir_val offset = kir_opk(b, KIR_UMOD, row, (uint32_t)padded->period);
        if (never_wraps)
            result = kir_and(b, result, kir_op2(b, KIR_ULT, offset, ig_gen_true_size(gen, padded)));
    }
    return result;
}

/* The last thread along the axis moves back until its windows all exist, so that no load needs a
 * test of its own. It stores only those from `first_own` on. */
static void gen_thread(thread *t, kir_val number)
{
    const sliding *s = t->s;
    kir_builder *b = t->base->gen->b;
    uint32_t windows = (uint32_t)t->by.windows, width = (uint32_t)t->by.width;
    uint32_t vectors = (uint32_t)s->window.place / width,
             tiles = (uint32_t)ig_ceil_div(s->window.radix, windows);
    kir_val line = kir_opk(b, KIR_UDIV, number, vectors), *vars = t->base->vars;
    kir_val first_own = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UMOD, line, tiles), windows);
    vars[IG_VAR_M] = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UMOD, number, vectors), width);
    vars[WINDOW] = kir_opk(b, KIR_UMIN, first_own, (uint32_t)s->window.radix - windows);
    vars[OUTER] = kir_opk(b, KIR_UDIV, line, tiles);
    KIR_IF (b, is_needed(t)) {
        add_windows(t);
        ig_point *points[MAX_WINDOWS];
        for (int w = 0; w < t->by.windows; w++) {
            ig_reg totals[IG_MAX_VECTOR_WIDTH] = {0};
            for (int element = 0; element < t->by.width; element++)
                totals[element].low = kir_get(b, t->totals[w][element]);
            points[w] = point_at(t, w, vars[IG_VAR_K], vars[TAP]);
            ig_point_set(points[w], s->reduction, totals);
            for (int i = 0; i < s->group.store_count; i++)
                ig_point_eval(points[w], s->group.stores[i].expr);
        }
        for (int w = 0; w < t->by.windows; w++) {
            kir_val is_own =
                kir_op1(b, KIR_NOT, kir_op2(b, KIR_ULT, points[w]->vars[WINDOW], first_own));
            for (int i = 0; i < s->group.store_count; i++)
                ig_point_store(points[w], &s->group.stores[i],
                               s->window.radix % windows ? is_own : kir_bool(b, true));
        }
    }
}

bool ig_gen_sliding(ig_gen *gen)
{
    const ig_group *group = gen->group;
    int reduction = find_reduction(group);
    sliding *s = IG_NEW(gen->arena, sliding, 1);
    if (reduction < 0 || gen->is_parametric || group->extents[IG_VAR_K] > MAX_K ||
        group->expr_count > MAX_EXPRS ||
        group->extents[IG_VAR_M] < (int64_t)gen->limits->cores * BUSY_THREADS ||
        !find_sliding(gen, reduction, s))
        return false;
    thread t = {.s = s, .by = default_schedule(gen, s)};
    gen->group = &s->group;
    ig_gen_choose(gen, list_schedules, group->key, &t.by, sizeof t.by);
    int size = ig_gen_fit_threads(gen, THREADS);
    gen->launch->schedule = ig_format(
        gen->arena, "%d threads, %d sliding windows each, vector width %d, %d taps at a time", size,
        t.by.windows, t.by.width, t.by.taps);
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)size});
    kir_builder *b = gen->b;
    ig_group threads = {.extents = {[IG_VAR_M] = count_threads(s, t.by)}};
    kir_val firsts[IG_VAR_GATHERED];
    gen->group = &threads;
    ig_gen_grid(gen, 1, (int[]){IG_VAR_M}, (int64_t[]){size}, firsts);
    kir_val number = kir_add(b, firsts[IG_VAR_M], kir_thread_index(b));
    kir_val is_real = ig_gen_in_range(gen, IG_VAR_M, number, size);
    gen->group = &s->group;
    t.base = ig_point_create(gen, IG_VAR_M, t.by.width, TAP);
    KIR_IF (b, is_real)
        gen_thread(&t, number);
    ig_gen_finish(gen);
    return true;
}
