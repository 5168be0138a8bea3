#include "ops/ml/forest.h"

#include <math.h>

#include "ops/indexing.h"
#include "ops/loop.h"

enum { NO_TARGET = -1, SEVERAL_TARGETS = -2 };
enum { UNSEEN, OPEN, DONE };

/* What lies below a node. */
typedef struct subtree {
    int32_t depth, target;
    uint8_t state;
} subtree;

static int32_t merge_targets(int32_t a, int32_t b)
{
    return a == NO_TARGET || a == b ? b : b == NO_TARGET ? a : SEVERAL_TARGETS;
}

static int32_t node_count(const ig_forest *f)
{
    return f->leaf_count + (int32_t)f->branches.count;
}

/* A depth-first search with its own stack, since a tree may be one long chain. */
static const subtree *measure_subtrees(ig_graph *g, const ig_forest *f)
{
    subtree *all = IG_NEW(g->arena, subtree, node_count(f));
    for (int32_t i = 0; i < node_count(f); i++)
        all[i] = (subtree){.target = NO_TARGET, .state = i < f->leaf_count ? DONE : UNSEEN};
    for (const ig_leaf_weight *w = f->weights; w < f->weights + f->weight_count; w++) {
        if (w->target < 0 || w->target >= f->target_count)
            ig_invalid(g, "a leaf has a weight for target %" PRId64 ", but there are %" PRId64,
                       w->target, f->target_count);
        all[w->leaf].target = merge_targets(all[w->leaf].target, (int32_t)w->target);
    }
    IG_LIST(int32_t) stack = {0};
    for (size_t i = 0; i < f->roots.count; i++)
        IG_PUSH(g->arena, stack, f->roots.items[i]);
    while (stack.count > 0) {
        int32_t node = stack.items[stack.count - 1];
        subtree *own = &all[node];
        stack.count -= own->state != UNSEEN;
        if (own->state == DONE)
            continue;
        own->state++;
        for (int outcome = 0; outcome < IG_OUTCOMES; outcome++) {
            int32_t child = f->branches.items[node - f->leaf_count].next[outcome];
            if (all[child].state == OPEN)
                ig_invalid(g, "a tree has a cycle");
            if (all[child].state == UNSEEN)
                IG_PUSH(g->arena, stack, child);
            own->depth = (int32_t)ig_max(own->depth, all[child].depth + 1);
            own->target = merge_targets(own->target, all[child].target);
        }
    }
    return all;
}

/* Boosting for several classes grows trees that each score one class. Those are laid out in a row
 * for each target, so that a leaf holds one weight instead of one for every target. Gives the
 * [groups, trees] roots, padded with -1; one group holds all the trees of any other forest. */
static const ig_tensor *group_roots(ig_graph *g, const ig_forest *f, const subtree *subtrees)
{
    int64_t count = (int64_t)f->roots.count, longest = 1;
    double *sizes = ig_host_table(g, 1, &f->target_count);
    bool are_single = true;
    for (int64_t i = 0; i < count; i++) {
        int32_t target = subtrees[f->roots.items[i]].target;
        are_single &= target != SEVERAL_TARGETS;
        longest = ig_max(longest, (int64_t)++sizes[ig_max(target, 0)]);
    }
    if (!are_single || longest * f->target_count > 2 * count)
        return ig_constant(g, INGOT_INT32, IG_SHAPE(1, count), f->roots.items);
    int32_t *roots = IG_NEW(g->arena, int32_t, longest * f->target_count);
    for (int64_t i = 0; i < longest * f->target_count; i++)
        roots[i] = -1;
    for (int64_t i = count; i-- > 0;) {
        int64_t target = ig_max(subtrees[f->roots.items[i]].target, 0);
        roots[target * longest + (int64_t)--sizes[target]] = f->roots.items[i];
    }
    return ig_constant(g, INGOT_INT32, IG_SHAPE(f->target_count, longest), roots);
}

/* The tables have a row for each node. A leaf leads to itself, so all trees take equally many
 * steps. */
typedef struct descent {
    ig_graph *g;
    const ig_tensor *x, *features, *thresholds, *next;
} descent;

/* The tables number one more leaf than the forest does, in front: it has no weights. */
static descent make_tables(ig_graph *g, const ig_forest *f, const ig_tensor *x)
{
    int64_t count = node_count(f) + 1;
    double *thresholds = ig_host_table(g, 1, &count);
    int32_t *features = IG_NEW(g->arena, int32_t, count);
    int32_t *next = IG_NEW(g->arena, int32_t, count * IG_OUTCOMES);
    for (int32_t i = 0; i < (f->leaf_count + 1) * IG_OUTCOMES; i++)
        next[i] = i / IG_OUTCOMES;
    for (int64_t node = f->leaf_count + 1; node < count; node++) {
        ig_branch b = f->branches.items[node - f->leaf_count - 1];
        if (b.feature < 0 || b.feature >= ig_extent(x, 1))
            ig_invalid(g, "a tree tests feature %" PRId64 ", but the input has %" PRId64, b.feature,
                       ig_extent(x, 1));
        features[node] = (int32_t)b.feature;
        /* A feature that equals a rounded threshold is on one side of the exact one. */
        thresholds[node] = ig_scalar_cast(INGOT_FLOAT64, x->type, (ig_scalar){b.threshold}).real;
        if (thresholds[node] != b.threshold)
            b.next[IG_EQUAL] = b.next[thresholds[node] < b.threshold ? IG_BELOW : IG_ABOVE];
        for (int outcome = 0; outcome < IG_OUTCOMES; outcome++)
            next[node * IG_OUTCOMES + outcome] = b.next[outcome] + 1;
    }
    descent d = {.g = g, .x = x};
    d.features = ig_constant(g, INGOT_INT32, 1, &count, features);
    d.thresholds = ig_table_tensor(g, x->type, 1, &count, thresholds);
    d.next = ig_constant(g, INGOT_INT32, IG_SHAPE(count * IG_OUTCOMES), next);
    return d;
}

/* From the [rows, trees] nodes to their children. */
static bool descend(void *context, const ig_tensor *iteration, const ig_tensor **nodes)
{
    (void)iteration;
    const descent *d = context;
    ig_graph *g = d->g;
    const ig_tensor *x = ig_take_along(g, d->x, ig_take(g, d->features, *nodes, 0), 1);
    const ig_tensor *threshold = ig_take(g, d->thresholds, *nodes, 0);
    const ig_tensor *outcome = ig_number(g, INGOT_INT32, IG_MISSING);
    outcome = ig_number_where(g, ig_binary(g, IG_OP_LE, threshold, x), IG_ABOVE, outcome);
    outcome = ig_number_where(g, ig_binary(g, IG_OP_LE, x, threshold), IG_EQUAL, outcome);
    outcome = ig_number_where(g, ig_binary(g, IG_OP_LT, x, threshold), IG_BELOW, outcome);
    *nodes = ig_take(g, d->next, ig_add(g, ig_times(g, *nodes, IG_OUTCOMES), outcome), 0);
    return true;
}

static const ig_tensor *leaf_table(ig_graph *g, const ig_forest *f, ingot_type type, int64_t width,
                                   ig_op combine)
{
    const int64_t shape[] = {f->leaf_count + 1, width};
    double *table = ig_host_table(g, 2, shape);
    for (int64_t i = 0; combine != IG_OP_ADD && i < shape[0] * width; i++)
        table[i] = combine == IG_OP_MIN ? INFINITY : -INFINITY;
    for (const ig_leaf_weight *w = f->weights; w < f->weights + f->weight_count; w++) {
        double *entry = &table[(w->leaf + 1) * width + w->target % width];
        *entry = ig_scalar_apply(combine, INGOT_FLOAT64, (ig_scalar[]){{*entry}, {w->weight}}).real;
    }
    return ig_table_tensor(g, type, 2, shape, table);
}

const ig_tensor *ig_forest_scores(ig_graph *g, const ig_forest *forest, const ig_tensor *x,
                                  ig_op combine)
{
    if (forest->roots.count == 0)
        ig_invalid(g, "it has no trees");
    const subtree *subtrees = measure_subtrees(g, forest);
    descent d = make_tables(g, forest, x);
    const ig_tensor *roots = ig_plus(g, group_roots(g, forest, subtrees), 1);
    const int64_t groups = ig_extent(roots, 0), trees = ig_extent(roots, 1);
    const ig_tensor *nodes = ig_reshape(g, roots, IG_SHAPE(groups * trees));
    nodes = ig_broadcast(g, nodes, IG_SIZE_LIST(x->sizes[0], groups * trees));
    ig_repetition r = {.state_count = 1, .tensors = &nodes, .body = descend, .context = &d};
    for (size_t i = 0; i < forest->roots.count; i++)
        r.bound.iterations = ig_max(r.bound.iterations, subtrees[forest->roots.items[i]].depth);
    if (r.bound.iterations > 0)
        ig_repeat_or_unroll(g, &r);
    nodes = ig_replace_axes(g, nodes, 1, 2, IG_SHAPE(groups, trees));
    const ig_tensor *table = leaf_table(g, forest, x->type, forest->target_count / groups, combine);
    const ig_tensor *scores = ig_reduce(g, combine, ig_take(g, table, nodes, 0), IG_BIT(2), false);
    scores = ig_replace_axes(g, scores, 1, 3, 1, &forest->target_count);
    if (combine == IG_OP_ADD)
        return scores;
    return ig_number_where(g, ig_binary(g, IG_OP_EQ, scores, ig_identity(g, combine, x->type)), 0,
                           scores);
}
