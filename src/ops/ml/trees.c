/* Reads the two ways in which ONNX writes a tree ensemble. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/ml/common.h"
#include "ops/ml/forest.h"

/* In the order of TreeEnsemble's numbers. */
enum { LEQ, LT, GTE, GT, EQ, NEQ, MEMBER };
enum { AVERAGE, SUM, MIN, MAX };

enum { MAX_TREE_NODES = 1 << 26 };

/* A branch as a file has it. */
typedef struct test {
    int mode;
    int64_t feature;
    double threshold;
    bool is_true_if_missing;
    int32_t if_true, if_false;
} test;

static ig_branch branch_of(test t)
{
    /* A bit for each outcome that makes the test true. */
    static const uint8_t truths[] = {
        [LEQ] = 3, [LT] = 1, [GTE] = 6, [GT] = 4, [EQ] = 2, [NEQ] = 15 - 2};
    unsigned truth = !isnan(t.threshold) ? truths[t.mode] : t.mode == NEQ ? 15 : 0;
    truth |= (unsigned)t.is_true_if_missing << IG_MISSING;
    ig_branch b = {.threshold = isnan(t.threshold) ? 0 : t.threshold, .feature = t.feature};
    for (int outcome = 0; outcome < IG_OUTCOMES; outcome++)
        b.next[outcome] = truth >> outcome & 1 ? t.if_true : t.if_false;
    return b;
}

static void check_node_count(ig_graph *g, size_t count)
{
    if (count > MAX_TREE_NODES)
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED, "its trees are past the limit of %d nodes",
                 MAX_TREE_NODES);
}

/* Float64 features are compared as they are, and all others as float32. */
static const ig_tensor *score(const ig_call *call, const ig_forest *forest, int aggregate)
{
    ig_graph *g = call->g;
    bool is_double = call->inputs[0]->type == INGOT_FLOAT64;
    const ig_tensor *x = ig_ml_rows(call, is_double ? INGOT_FLOAT64 : INGOT_FLOAT32);
    ig_op combine = aggregate == MIN ? IG_OP_MIN : aggregate == MAX ? IG_OP_MAX : IG_OP_ADD;
    const ig_tensor *scores = ig_forest_scores(g, forest, x, combine);
    return aggregate == AVERAGE
               ? ig_binary_number(g, IG_OP_DIV, scores, (double)forest->roots.count)
               : scores;
}

/* ---- TreeEnsembleRegressor and TreeEnsembleClassifier, where a tree and an id name each node ----
 */

typedef struct node_ids {
    ig_graph *g;
    size_t count;
    const int64_t *trees, *ids;
    int32_t *numbers;       /* in the forest */
    ig_table first_of_tree; /* these two point into `numbers` */
    ig_table by_name;       /* filled only if it is needed */
} node_ids;

static int32_t find_node(node_ids *n, int64_t tree, int64_t id)
{
    /* Converters list each tree's nodes in the order of their ids. */
    const int32_t *first = ig_table_get(&n->first_of_tree, IG_KEY((uint64_t)tree));
    size_t guess = first ? (size_t)(first - n->numbers) + (size_t)id : n->count;
    if (guess < n->count && n->trees[guess] == tree && n->ids[guess] == id)
        return n->numbers[guess];
    for (size_t i = n->by_name.count ? n->count : 0; i < n->count; i++)
        ig_table_put(n->g->arena, &n->by_name, IG_KEY((uint64_t)n->trees[i], (uint64_t)n->ids[i]),
                     &n->numbers[i]);
    const int32_t *found = ig_table_get(&n->by_name, IG_KEY((uint64_t)tree, (uint64_t)id));
    if (!found)
        ig_invalid(n->g, "tree %" PRId64 " has no node %" PRId64, tree, id);
    return *found;
}

/* Numbers the leaves and the branches, and takes each tree's first node for its root. */
static node_ids number_nodes(const ig_call *call, const ig_attribute *modes, ig_forest *f)
{
    ig_graph *g = call->g;
    node_ids n = {.g = g, .count = modes->count};
    check_node_count(g, n.count);
    n.trees = ig_ml_ints(call, "nodes_treeids", n.count, false);
    n.ids = ig_ml_ints(call, "nodes_nodeids", n.count, false);
    n.numbers = IG_NEW(g->arena, int32_t, n.count);
    for (size_t i = 0; i < n.count; i++)
        n.numbers[i] = strcmp(modes->strings[i], "LEAF") ? -1 : f->leaf_count++;
    int32_t next_branch = f->leaf_count;
    for (size_t i = 0; i < n.count; i++) {
        n.numbers[i] = n.numbers[i] < 0 ? next_branch++ : n.numbers[i];
        if (i > 0 && n.trees[i] == n.trees[i - 1])
            continue;
        ig_key tree = IG_KEY((uint64_t)n.trees[i]);
        if (!ig_table_get(&n.first_of_tree, tree)) {
            ig_table_put(g->arena, &n.first_of_tree, tree, &n.numbers[i]);
            IG_PUSH(g->arena, f->roots, n.numbers[i]);
        }
    }
    return n;
}

/* `prefix` starts the names of the attributes that list the weights. */
static void read_weights(const ig_call *call, const char *prefix, node_ids *n, ig_forest *f)
{
    ig_arena *arena = call->g->arena;
    ig_floats values = ig_ml_floats(call, ig_format(arena, "%s_weights", prefix));
    const char *const names[] = {"treeids", "nodeids", "ids"};
    const int64_t *lists[3];
    for (int i = 0; i < 3; i++)
        lists[i] =
            ig_ml_ints(call, ig_format(arena, "%s_%s", prefix, names[i]), values.count, false);
    ig_leaf_weight *weights = IG_NEW(arena, ig_leaf_weight, values.count);
    for (size_t i = 0; i < values.count; i++) {
        int32_t node = find_node(n, lists[0][i], lists[1][i]);
        if (node < f->leaf_count) /* old converters give weights to branches too */
            weights[f->weight_count++] = (ig_leaf_weight){node, lists[2][i], values.items[i]};
    }
    f->weights = weights;
}

static ig_forest read_named_nodes(const ig_call *call, const char *prefix, int64_t target_count)
{
    ig_graph *g = call->g;
    ig_forest f = {.target_count = target_count};
    const ig_attribute *modes = ig_need_attribute(call, "nodes_modes", IG_ATTRIBUTE_STRINGS);
    node_ids n = number_nodes(call, modes, &f);
    ig_floats thresholds = ig_ml_floats(call, "nodes_values");
    ig_expect_count(g, "nodes_values", thresholds.count, n.count);
    const int64_t *features = ig_ml_ints(call, "nodes_featureids", n.count, false);
    const int64_t *if_true = ig_ml_ints(call, "nodes_truenodeids", n.count, false);
    const int64_t *if_false = ig_ml_ints(call, "nodes_falsenodeids", n.count, false);
    const int64_t *missing = ig_ml_ints(call, "nodes_missing_value_tracks_true", n.count, true);
    for (size_t i = 0; i < n.count; i++) {
        if (n.numbers[i] < f.leaf_count)
            continue;
        test t = {.feature = features[i],
                  .threshold = thresholds.items[i],
                  .is_true_if_missing = missing[i] != 0};
        t.mode = ig_find_word("BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ",
                              modes->strings[i]);
        if (t.mode < 0)
            ig_invalid(g, "a node has the unknown mode '%s'", modes->strings[i]);
        t.if_true = find_node(&n, n.trees[i], if_true[i]);
        t.if_false = find_node(&n, n.trees[i], if_false[i]);
        IG_PUSH(g->arena, f.branches, branch_of(t));
    }
    read_weights(call, prefix, &n, &f);
    return f;
}

/* `most` is how many the attribute may have; any past the last target are not used. */
static const ig_tensor *add_base_values(const ig_call *call, const ig_tensor *scores, size_t most)
{
    ig_graph *g = call->g;
    ig_floats base = ig_ml_floats(call, "base_values");
    if (base.count > most)
        ig_expect_count(g, "base_values", base.count, most);
    if (base.count > 0) {
        const ig_tensor *list = ig_ml_list(g, scores->type, base);
        list = ig_pad_axis(g, list, 0, 0, ig_extent(scores, 1) - (int64_t)base.count, NULL);
        scores = ig_add(g, scores, list);
    }
    return scores;
}

static const ig_tensor *lower_regressor(ig_call *call)
{
    ig_forest f = read_named_nodes(call, "target", ig_size_attribute(call, "n_targets", 0));
    int aggregate = ig_choice_attribute(call, "aggregate_function", "AVERAGE SUM MIN MAX", SUM);
    const ig_tensor *y = add_base_values(call, score(call, &f, aggregate), (size_t)f.target_count);
    return ig_cast(call->g, ig_ml_transform(call->g, y, ig_ml_transform_attribute(call)),
                   INGOT_FLOAT32);
}

/* With two classes, converters give the second one's score alone, and call it class 0. It is a
 * probability if no weight is negative. */
static const ig_tensor *lower_classifier(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *labels = ig_ml_labels(call, "classlabels_int64s");
    ig_forest f = read_named_nodes(call, "class", ig_count(labels));
    bool has_one_score = ig_count(labels) == 2 && f.weight_count > 0, is_probability = true;
    for (size_t i = 0; i < f.weight_count; i++) {
        has_one_score &= f.weights[i].target == f.weights[0].target;
        is_probability &= f.weights[i].weight >= 0;
    }
    f.target_count -= has_one_score && f.weights[0].target == 0;
    const ig_tensor *scores = add_base_values(call, score(call, &f, SUM), (size_t)ig_count(labels));
    ig_transform transform = ig_ml_transform_attribute(call);
    const ig_tensor *all = f.target_count < ig_count(labels)
                               ? ig_ml_both_scores(g, scores, transform, is_probability)
                               : ig_ml_transform(g, scores, transform);
    call->outputs[1] = ig_cast(g, all, INGOT_FLOAT32);
    if (!has_one_score)
        return ig_ml_best_label(g, labels, scores);
    return ig_ml_binary_label(g, labels, ig_slice(g, scores, 1, f.target_count - 1, 1, 1),
                              is_probability ? 0.5 : 0);
}

/* ---- TreeEnsemble, where branches and leaves are two lists ---- */

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A test of membership in a sorted set is a binary search, made of further branches. */
static ig_branch search_set(ig_graph *g, ig_forest *f, test t, const double *members, size_t count)
{
    size_t middle = count / 2;
    t.threshold = count ? members[middle] : NAN;
    ig_branch b = branch_of(t);
    for (int side = IG_BELOW; side <= IG_ABOVE && count > 1; side += IG_ABOVE - IG_BELOW) {
        size_t first = side == IG_BELOW ? 0 : middle + 1, end = side == IG_BELOW ? middle : count;
        if (first == end)
            continue;
        ig_branch inner = search_set(g, f, t, members + first, end - first);
        b.next[side] = f->leaf_count + (int32_t)f->branches.count;
        IG_PUSH(g->arena, f->branches, inner);
    }
    return b;
}

/* Takes the next set from `sets`, in which a NaN ends each. */
static ig_branch membership_branch(ig_graph *g, ig_forest *f, test t, ig_floats *sets)
{
    if (sets->count == 0)
        ig_invalid(g, "membership_values has fewer sets than there are nodes that test one");
    size_t count = 0;
    while (count < sets->count && !isnan(sets->items[count]))
        count++;
    double *members = IG_COPY(g->arena, double, sets->items, count);
    qsort(members, count, sizeof *members, compare_doubles);
    size_t taken = count + (count < sets->count);
    *sets = (ig_floats){sets->items + taken, sets->count - taken};
    t.mode = EQ;
    return search_set(g, f, t, members, count);
}

static int32_t listed_node(ig_graph *g, const ig_forest *f, size_t branch_count, int64_t index,
                           bool is_leaf)
{
    if (index < 0 || index >= (is_leaf ? f->leaf_count : (int64_t)branch_count))
        ig_invalid(g, "it has no %s %" PRId64, is_leaf ? "leaf" : "node", index);
    return (int32_t)index + (is_leaf ? 0 : f->leaf_count);
}

static void read_listed_branches(const ig_call *call, ig_forest *f)
{
    ig_graph *g = call->g;
    ig_floats modes = ig_ml_floats(call, "nodes_modes"),
              splits = ig_ml_floats(call, "nodes_splits");
    ig_floats sets = ig_ml_floats(call, "membership_values");
    size_t count = modes.count;
    check_node_count(g, count + sets.count);
    ig_expect_count(g, "nodes_splits", splits.count, count);
    enum { FEATURES, IF_TRUE, TRUE_IS_LEAF, IF_FALSE, FALSE_IS_LEAF, MISSING, LISTS };
    const char *const names[LISTS] = {"nodes_featureids", "nodes_truenodeids",
                                      "nodes_trueleafs",  "nodes_falsenodeids",
                                      "nodes_falseleafs", "nodes_missing_value_tracks_true"};
    const int64_t *lists[LISTS];
    for (int i = 0; i < LISTS; i++)
        lists[i] = ig_ml_ints(call, names[i], count, i == MISSING);
    f->branches.items = IG_NEW(g->arena, ig_branch, count);
    f->branches.count = f->branches.capacity = count;
    for (size_t i = 0; i < count; i++) {
        if (!(modes.items[i] >= LEQ && modes.items[i] <= MEMBER))
            ig_invalid(g, "a node has the unknown mode %g", modes.items[i]);
        test t = {.mode = (int)modes.items[i],
                  .feature = lists[FEATURES][i],
                  .threshold = splits.items[i],
                  .is_true_if_missing = lists[MISSING][i] != 0};
        t.if_true = listed_node(g, f, count, lists[IF_TRUE][i], lists[TRUE_IS_LEAF][i]);
        t.if_false = listed_node(g, f, count, lists[IF_FALSE][i], lists[FALSE_IS_LEAF][i]);
        ig_branch b = t.mode == MEMBER ? membership_branch(g, f, t, &sets) : branch_of(t);
        f->branches.items[i] = b;
    }
    ig_ints roots = ig_ints_attribute(call, "tree_roots");
    for (size_t i = 0; i < roots.count; i++)
        IG_PUSH(g->arena, f->roots, listed_node(g, f, count, roots.items[i], false));
}

static int numbered_choice(const ig_call *call, const char *name, int fallback, int last)
{
    int64_t choice = ig_int_attribute(call, name, fallback);
    if (choice < 0 || choice > last)
        ig_invalid(call->g, "attribute '%s' is %" PRId64 ", but must be from 0 to %d", name, choice,
                   last);
    return (int)choice;
}

static const ig_tensor *lower_ensemble(ig_call *call)
{
    ig_graph *g = call->g;
    ig_floats values = ig_ml_floats(call, "leaf_weights");
    check_node_count(g, values.count);
    const int64_t *targets = ig_ml_ints(call, "leaf_targetids", values.count, false);
    ig_leaf_weight *weights = IG_NEW(g->arena, ig_leaf_weight, values.count);
    for (size_t i = 0; i < values.count; i++)
        weights[i] = (ig_leaf_weight){(int64_t)i, targets[i], values.items[i]};
    ig_forest f = {.leaf_count = (int32_t)values.count,
                   .weights = weights,
                   .weight_count = values.count,
                   .target_count = ig_size_attribute(call, "n_targets", 0)};
    read_listed_branches(call, &f);
    const ig_tensor *y = score(call, &f, numbered_choice(call, "aggregate_function", SUM, MAX));
    int transform = numbered_choice(call, "post_transform", 0, IG_TRANSFORM_PROBIT);
    return ig_cast(g, ig_ml_transform(g, y, (ig_transform)transform), call->inputs[0]->type);
}

/* clang-format off */
#define NODES "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true " \
              "nodes_modes nodes_truenodeids post_transform "
#define NAMED_NODES NODES "base_values base_values_as_tensor nodes_hitrates_as_tensor " \
                    "nodes_nodeids nodes_treeids nodes_values nodes_values_as_tensor "

const ig_operator ig_ml_trees[] = {
    {"TreeEnsemble", 5, lower_ensemble, {1, 1}, 1,
     NODES "aggregate_function leaf_targetids leaf_weights membership_values n_targets "
     "nodes_falseleafs nodes_splits nodes_trueleafs tree_roots", IG_ML | IG_TAKES_FLOATS},
    {"TreeEnsembleClassifier", 1, lower_classifier, {1, 1}, 2,
     NAMED_NODES "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
     "classlabels_int64s classlabels_strings", IG_ML},
    {"TreeEnsembleRegressor", 1, lower_regressor, {1, 1}, 1,
     NAMED_NODES "aggregate_function n_targets target_ids target_nodeids target_treeids "
     "target_weights target_weights_as_tensor", IG_ML},
    {0}
};
/* clang-format on */
