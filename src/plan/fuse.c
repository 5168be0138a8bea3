/* Fusion by rule, in one pass from inputs to outputs. A cluster is the set of values that will
 * become one fused group, and so one kernel.
 *
 * An anchor starts a cluster. A map joins the latest cluster that it depends on, if it reads that
 * cluster's members exactly where the cluster computes them; since everything else it needs comes
 * earlier, no cycle can form. A reduction joins a cluster with the same rows by the same test,
 * which is all that softmax and the norms need. Any other map is recomputed by each user if that is
 * cheap, and otherwise starts a cluster. */
#include <string.h>

#include "base/checked.h"
#include "graph/loop.h"
#include "graph/recurrence.h"
#include "plan/demand.h"
#include "plan/quantized.h"

/* Bounds on what is inlined into one operand, and on a whole cluster. They keep kernels quick to
 * compile, walks over operands short, and gathered variables within IG_MAX_VARS. */
enum {
    MAX_INLINE_SIZE = 96,
    MAX_INLINE_LOADS = 20, /* a 3x3 window has 18, with its weights */
    MAX_INLINE_ATOMS = 1 << 14,
    MAX_POSITION_ATOMS = 1 << 10, /* a member's position multiplies from view to view too */
    MAX_CLUSTER_SIZE = 512,
    MAX_CLUSTER_LOADS = 48,
    MAX_INLINE_VARIABLES = 8,
    MAX_CLUSTER_VARIABLES = 16
};

/* Costs are in additions. Recomputing a map may add MAX_REPEATED_COST for each element. A map of up
 * to MAX_SMALL_COST may instead add MAX_SMALL_TOTAL in all, which is cheaper than a dispatch. */
enum {
    EXPENSIVE_OP_COST = 8,
    MAX_REPEATED_COST = 4,
    MAX_SMALL_COST = 16,
    MAX_SMALL_TOTAL = 1 << 20
};

/* What it takes to compute a value from stored ones. Shared operands count once for each use. */
typedef struct inline_cost {
    int latest; /* the last cluster that it reads from */
    int size, loads, cost;
    int variables; /* the gathered ones that need no fault word, and so are not among the loads */
    int64_t atoms; /* a bound on the size of its addresses, which multiplies from view to view */
    bool has_score;
} inline_cost;

typedef struct cluster_state {
    int size, loads, variables;
    /* Where the first reduction's operand lies, for maps that broadcast its result over a row. */
    const ig_index *row_elements;
} cluster_state;

typedef struct fuser {
    const ig_region *region;
    ig_index_pool *pool;
    const ig_demand *demands;
    const bool *is_weight;
    int max_loads;
    IG_LIST(ig_cluster) clusters;
    IG_LIST(cluster_state) states;
    inline_cost *inline_costs;
    int *cluster_of;
    const ig_index **position_of;
} fuser;

static bool is_stored(const fuser *f, const ig_value *v)
{
    return v->kind == IG_INPUT || f->is_weight[v->id] || f->cluster_of[v->id] != IG_NO_CLUSTER;
}

static int count_bindings(const fuser *f, const ig_value *v)
{
    const ig_plan_options *options = f->region->options;
    if (!options->binds_each_tensor)
        return 1;
    uint64_t bytes = (uint64_t)ig_min(v->count, IG_MAX_ELEMENTS) * ingot_type_size(v->type);
    return (int)ig_ceil_div((int64_t)bytes, (int64_t)options->limits->max_binding_bytes);
}

/* What it takes for a user to get the value. */
static inline_cost access(const fuser *f, const ig_value *v)
{
    if (!is_stored(f, v))
        return f->inline_costs[v->id];
    return (inline_cost){
        .latest = f->cluster_of[v->id], .size = 1, .loads = count_bindings(f, v), .atoms = 1};
}

static int own_cost(const ig_value *v)
{
    if (v->kind != IG_MAP)
        return v->kind == IG_VIEW ? v->view.guard_count > 0 : 0;
    if (v->op == IG_OP_CAST)
        return ig_type_is_float(v->type) != ig_type_is_float(v->args[0]->type);
    return ig_op_is_cheap(v->op) ? 1 : EXPENSIVE_OP_COST;
}

/* A scatter's own kernel does not read it. */
static bool is_scatter_base(const ig_value *v, int arg)
{
    return v->kind == IG_SCATTER && arg == IG_SCATTER_BASE;
}

static bool is_checked(const ig_value *v, int arg)
{
    return v->kind == IG_SCATTER
               ? arg >= IG_SCATTER_INDICES
               : v->kind == IG_VIEW && arg >= IG_VIEW_INDICES && !ig_is_trusted(v, arg);
}

static inline_cost measure_inline_cost(const fuser *f, const ig_value *v)
{
    inline_cost r = {.latest = IG_NO_CLUSTER,
                     .size = v->kind != IG_LITERAL,
                     .loads = 0,
                     .cost = own_cost(v),
                     .atoms = 1,
                     .has_score = v->kind == IG_SCORE};
    for (int i = 0; i < v->arg_count; i++) {
        if ((v->kind == IG_MAP && ig_is_repeated_arg(v, i)) || is_scatter_base(v, i))
            continue;
        inline_cost arg = access(f, v->args[i]);
        if (v->kind == IG_VIEW && i == IG_VIEW_SOURCE)
            arg.atoms *= ig_max(v->view.index->size, 1);
        r.latest = (int)ig_max(r.latest, arg.latest);
        r.size += arg.size;
        r.cost += arg.cost + (r.loads > 0 && arg.loads > 0);
        r.loads += arg.loads + is_checked(v, i); /* the fault word */
        r.variables += arg.variables + ig_is_trusted(v, i);
        r.atoms = ig_max(r.atoms, arg.atoms);
        r.has_score |= arg.has_score;
    }
    return r;
}

/* ---- Clusters ---- */

static const ig_index *variable(const fuser *f, const ig_cluster *cluster, int var)
{
    return ig_index_var(f->pool, var, cluster->extents[var]);
}

static const ig_index *row_elements(const fuser *f, int64_t rows, int64_t k)
{
    return ig_index_mad(f->pool, ig_index_var(f->pool, IG_VAR_M, rows), k,
                        ig_index_var(f->pool, IG_VAR_K, k));
}

static void add_member(fuser *f, int id, ig_value *v, const ig_index *position,
                       int reads_of_members)
{
    IG_PUSH(f->region->arena, f->clusters.items[id].members, v);
    f->cluster_of[v->id] = id;
    f->position_of[v->id] = position;
    cluster_state *state = &f->states.items[id];
    state->size += f->inline_costs[v->id].size - reads_of_members;
    state->loads += f->inline_costs[v->id].loads - reads_of_members;
    state->variables += f->inline_costs[v->id].variables;
    if (v->kind == IG_REDUCE && !state->row_elements) {
        const ig_value *source = v->args[0];
        state->row_elements = row_elements(f, v->extents.m, v->extents.k);
        if (ig_value_is_reindex(source) &&
            ig_index_inverse(f->pool, source->view.index, source->count))
            state->row_elements = ig_index_at(f->pool, source->view.index, state->row_elements);
    }
}

static int add_cluster(fuser *f, ig_cluster cluster)
{
    IG_PUSH(f->region->arena, f->clusters, cluster);
    IG_PUSH(f->region->arena, f->states, (cluster_state){0});
    return (int)f->clusters.count - 1;
}

static ig_extents extents_of(const ig_value *v)
{
    const int64_t *sizes = v->placing.sizes;
    if (v->kind == IG_SCATTER)
        return (ig_extents){.batch = sizes[IG_PLACING_BATCH],
                            .m = sizes[IG_PLACING_ROW],
                            .n = sizes[IG_PLACING_COLUMN],
                            .k = 1,
                            .keys = 1};
    const ig_recurrence *r = v->recurrence;
    if (v->kind == IG_RECURRENCE)
        return (ig_extents){
            .batch = r->directions, .m = r->batch, .n = r->units, .k = r->units, .keys = r->steps};
    return (ig_value_is_anchor(v) && !ig_value_is_opaque(v)) || v->kind == IG_SUPPRESS
               ? v->extents
               : (ig_extents){.batch = 1, .m = v->count, .n = 1, .k = 1, .keys = 1};
}

static void start_cluster(fuser *f, ig_value *v, const char *reason)
{
    static const ig_group_kind kinds[] = {[IG_MATMUL] = IG_GROUP_MATMUL,
                                          [IG_ATTENTION] = IG_GROUP_ATTENTION,
                                          [IG_SCATTER] = IG_GROUP_SCATTER,
                                          [IG_SCAN] = IG_GROUP_SCAN,
                                          [IG_SORT] = IG_GROUP_SORT,
                                          [IG_FFT] = IG_GROUP_FFT,
                                          [IG_SUPPRESS] = IG_GROUP_SUPPRESS,
                                          [IG_HOST] = IG_GROUP_HOST,
                                          [IG_RECURRENCE] = IG_GROUP_RECURRENCE,
                                          [IG_LOOP] = IG_GROUP_HOST};
    ig_extents e = extents_of(v);
    ig_cluster cluster = {.kind = ig_value_is_anchor(v) ? kinds[v->kind] : IG_GROUP_ROWS,
                          .extents = {[IG_VAR_BATCH] = e.batch,
                                      [IG_VAR_M] = e.m,
                                      [IG_VAR_N] = e.n,
                                      [IG_VAR_K] = e.k,
                                      [IG_VAR_KEY] = e.keys},
                          .reason = reason};
    const ig_index *position =
        v->kind == IG_SCAN
            ? ig_position(f->pool, cluster.extents, IG_VAR_M, IG_VAR_K, IG_VAR_N)
            : ig_position(f->pool, cluster.extents, IG_VAR_BATCH, IG_VAR_M, IG_VAR_N);
    add_member(f, add_cluster(f, cluster), v,
               v->kind == IG_SCATTER || ig_value_is_opaque(v) ? NULL : position, 0);
}

/* ---- Joining ---- */

/* Whether computing `v` inside the cluster would read one of its members. A value that was given a
 * later cluster is computed again. */
static bool reaches(const fuser *f, const ig_value *v, int id)
{
    int own = f->cluster_of[v->id];
    if (own != IG_NO_CLUSTER && own <= id)
        return own == id;
    return v->kind != IG_INPUT && !f->is_weight[v->id] && f->inline_costs[v->id].latest == id;
}

/* Whether `v`, at this position, reads each of the cluster's members only at the element that the
 * cluster computes there. Adds the number of such reads to `*reads`. */
static bool reads_in_place(const fuser *f, const ig_value *v, const ig_index *position, int id,
                           int *reads)
{
    if (!reaches(f, v, id))
        return true;
    if (f->cluster_of[v->id] == id) {
        ++*reads;
        bool adds_store = f->region->options->binds_each_tensor && f->region->users[v->id] > 1;
        return f->position_of[v->id] == position && !adds_store;
    }
    for (int i = 0; i < v->arg_count; i++) {
        const ig_index *at = position;
        if (!reaches(f, v->args[i], id) || (v->kind == IG_MAP && ig_is_repeated_arg(v, i)))
            continue;
        if (v->kind == IG_VIEW && i == IG_VIEW_SOURCE) {
            if (!ig_value_is_reindex(v))
                return false;
            at = ig_index_at(f->pool, v->view.index, position);
        }
        if (!reads_in_place(f, v->args[i], at, id, reads))
            return false;
    }
    return true;
}

/* The element of `v` that corresponds one to one to the element that the cluster computes, or
 * null. */
static const ig_index *locate(const fuser *f, const ig_value *v, int id)
{
    if (!reaches(f, v, id))
        return NULL;
    if (f->cluster_of[v->id] == id)
        return f->position_of[v->id];
    if (ig_value_is_reindex(v) && v->count == v->args[IG_VIEW_SOURCE]->count) {
        const ig_index *inverse = ig_index_inverse(f->pool, v->view.index, v->count);
        const ig_index *source = inverse ? locate(f, v->args[IG_VIEW_SOURCE], id) : NULL;
        return source ? ig_index_at(f->pool, inverse, source) : NULL;
    }
    const ig_index *position = NULL;
    for (int i = v->kind == IG_VIEW ? IG_VIEW_OTHERWISE : 0; i < v->arg_count && !position; i++)
        position = locate(f, v->args[i], id);
    return position;
}

static bool fits_cluster(const fuser *f, int id, const ig_value *v, int reads)
{
    const cluster_state *state = &f->states.items[id];
    return state->size + f->inline_costs[v->id].size - reads <= MAX_CLUSTER_SIZE &&
           (f->inline_costs[v->id].variables == 0 ||
            state->variables + f->inline_costs[v->id].variables <= MAX_CLUSTER_VARIABLES) &&
           state->loads + f->inline_costs[v->id].loads - reads <=
               f->max_loads - count_bindings(f, v);
}

static bool join_at(fuser *f, ig_value *v, int id, const ig_index *position)
{
    int reads = 0;
    if (!position || position->size > MAX_POSITION_ATOMS ||
        !reads_in_place(f, v, position, id, &reads) || !fits_cluster(f, id, v, reads) ||
        (reads == 0 && f->region->options->binds_each_tensor))
        return false;
    add_member(f, id, v, position, reads);
    return true;
}

static bool join_as_map(fuser *f, ig_value *v)
{
    int id = f->inline_costs[v->id].latest;
    if (id == IG_NO_CLUSTER || f->region->options->no_fusion)
        return false;
    const int64_t *extents = f->clusters.items[id].extents;
    const ig_index *spread = f->states.items[id].row_elements;
    if (join_at(f, v, id, locate(f, v, id)))
        return true;
    return spread && v->count == extents[IG_VAR_M] * extents[IG_VAR_K] &&
           (join_at(f, v, id, spread) ||
            join_at(f, v, id, row_elements(f, extents[IG_VAR_M], extents[IG_VAR_K])));
}

/* Horizontal fusion: independent maps of one size share a kernel, as the parts of a split do. */
static bool join_as_neighbour(fuser *f, ig_value *v, int id)
{
    if (id == IG_NO_CLUSTER || f->region->options->no_fusion)
        return false;
    const ig_cluster *cluster = &f->clusters.items[id];
    return cluster->kind == IG_GROUP_ROWS && cluster->extents[IG_VAR_K] == 1 &&
           cluster->extents[IG_VAR_M] == v->count &&
           join_at(f, v, id, variable(f, cluster, IG_VAR_M));
}

/* Turns a cluster of maps into one over the reduction's rows, if it computes the operand whole. */
static bool adopt_rows(fuser *f, int id, const ig_value *reduction)
{
    ig_cluster *cluster = &f->clusters.items[id];
    const ig_value *source = reduction->args[0];
    const ig_index *position = locate(f, source, id), *vars[IG_VAR_M + 1] = {0};
    int reads = 0;
    if (!position || !reads_in_place(f, source, position, id, &reads) ||
        !fits_cluster(f, id, reduction, reads))
        return false;
    vars[IG_VAR_M] = ig_index_var(f->pool, 0, source->count);
    position = ig_index_substitute(f->pool, position, vars, IG_COUNT(vars));
    const ig_index *inverse = ig_index_inverse(f->pool, position, source->count);
    if (!inverse)
        return false;
    ig_extents e = reduction->extents;
    vars[IG_VAR_M] = ig_index_at(f->pool, inverse, row_elements(f, e.m, e.k));
    for (size_t i = 0; i < cluster->members.count; i++) {
        const ig_index **own = &f->position_of[cluster->members.items[i]->id];
        *own = ig_index_substitute(f->pool, *own, vars, IG_COUNT(vars));
    }
    cluster->extents[IG_VAR_M] = e.m;
    cluster->extents[IG_VAR_K] = e.k;
    return true;
}

static bool join_as_reduction(fuser *f, ig_value *v, int id)
{
    if (id == IG_NO_CLUSTER || f->clusters.items[id].kind != IG_GROUP_ROWS ||
        f->region->options->no_fusion)
        return false;
    ig_extents e = v->extents;
    const ig_cluster *cluster = &f->clusters.items[id];
    if (cluster->extents[IG_VAR_K] == 1 && !adopt_rows(f, id, v))
        return false;
    int reads = 0;
    if (cluster->extents[IG_VAR_M] != e.m || cluster->extents[IG_VAR_K] != e.k ||
        !reads_in_place(f, v->args[0], row_elements(f, e.m, e.k), id, &reads) ||
        !fits_cluster(f, id, v, reads) || (reads == 0 && f->region->options->binds_each_tensor))
        return false;
    add_member(f, id, v, variable(f, cluster, IG_VAR_M), reads);
    return true;
}

/* ---- Deciding ---- */

static void store(fuser *f, ig_value *v);

/* Stores operands, the one with the most loads first, until `v` fits a kernel. */
static void store_operands_to_fit(fuser *f, ig_value *v)
{
    while (f->inline_costs[v->id].loads > f->max_loads - count_bindings(f, v)) {
        ig_value *heaviest = NULL;
        for (int i = 0; i < v->arg_count; i++) {
            ig_value *arg = v->args[i];
            inline_cost r = access(f, arg);
            if (r.loads > count_bindings(f, arg) && !r.has_score && !is_scatter_base(v, i) &&
                (!heaviest || r.loads > access(f, heaviest).loads))
                heaviest = arg;
        }
        if (!heaviest)
            return;
        store(f, heaviest);
        f->inline_costs[v->id] = measure_inline_cost(f, v);
    }
}

/* Why `v` joined no cluster, in words that follow "because". */
static const char *reason_not_fused(const fuser *f, const ig_value *v)
{
    int latest = f->inline_costs[v->id].latest;
    if (f->region->options->no_fusion)
        return "fusion is turned off";
    if (v->kind == IG_MATMUL || v->kind == IG_ATTENTION)
        return "a matmul starts a kernel, and fuses only views and casts of its operands";
    if (ig_value_is_anchor(v) && v->kind != IG_REDUCE)
        return "a scatter, a scan, a sort or an FFT starts a kernel";
    if (v->flags & IG_VALUE_SPLIT_SUM)
        return "it adds up the parts of a matmul that was split along K to fill the device";
    if (v->flags & IG_VALUE_RELAYOUT)
        return "it copies a convolution's input so that the channels are adjacent";
    if (latest == IG_NO_CLUSTER)
        return "it reads no other kernel's results";
    if (f->clusters.items[latest].kind == IG_GROUP_SCATTER)
        return "it reads the result of a scatter, which has no epilogue";
    if (f->clusters.items[latest].kind == IG_GROUP_HOST)
        return "it reads the result of a loop, or of a step on the host";
    if (f->clusters.items[latest].kind == IG_GROUP_SUPPRESS)
        return "it reads the result of box suppression, which has no epilogue";
    if (f->clusters.items[latest].kind == IG_GROUP_RECURRENCE)
        return "it reads the result of a recurrence, which has no epilogue";
    if (!fits_cluster(f, latest, v, 0))
        return "the kernel before it can take no more operations or tensors";
    if (v->kind == IG_REDUCE)
        return "a reduction joins only a kernel that has no matmul and runs over the same rows";
    return "it does not use the elements of the kernel before it one to one, as they are computed";
}

static void store(fuser *f, ig_value *v)
{
    store_operands_to_fit(f, v);
    int latest = f->inline_costs[v->id].latest, last = (int)f->clusters.count - 1;
    if (v->kind == IG_REDUCE && join_as_reduction(f, v, latest))
        return;
    /* If a sibling was cut into two passes, the first of them is the cluster before the last. */
    for (int id = last; v->kind == IG_REDUCE && id > latest && id >= last - 1; id--) {
        if (join_as_reduction(f, v, id))
            return;
    }
    if (ig_value_is_anchor(v) || !join_as_neighbour(f, v, last))
        start_cluster(f, v, reason_not_fused(f, v));
}

static bool fits_inline(const fuser *f, const ig_value *v)
{
    inline_cost r = f->inline_costs[v->id];
    return r.size <= MAX_INLINE_SIZE && r.atoms <= MAX_INLINE_ATOMS &&
           r.variables <= MAX_INLINE_VARIABLES &&
           r.loads <= ig_min(MAX_INLINE_LOADS, f->max_loads - 1);
}

static bool is_worth_repeating(const fuser *f, const ig_value *v)
{
    const ig_demand *demand = &f->demands[v->id];
    double cost = f->inline_costs[v->id].cost, added = cost * (demand->repeats - 1);
    /* The CPU packs an operand once for a whole block of results, in a pass that a map can share.
     */
    bool is_packed =
        f->region->options->limits->is_cpu && demand->repeats <= 1 && ig_op_is_cheap(v->op);
    if (f->region->options->no_fusion ||
        (demand->feeds_matmul && v->op != IG_OP_CAST && !is_packed))
        return false;
    /* For parametric kernels, fusion must not depend on the size. Integers and bools, which are
     * mostly indices and masks, count as small. */
    bool is_small = f->region->options->is_parametric ? !ig_type_is_float(v->type)
                                                      : added * (double)v->count <= MAX_SMALL_TOTAL;
    return added <= MAX_REPEATED_COST || (cost <= MAX_SMALL_COST && is_small);
}

/* Whether `v` is inlined into the reduction that uses it. The multiplications of a matmul that runs
 * as a reduction always are, even with fusion off. */
static bool belongs_to_reduction(const fuser *f, const ig_value *v)
{
    bool spreads =
        v->op == IG_OP_MUL && (v->args[0]->kind == IG_VIEW || v->args[1]->kind == IG_VIEW);
    return f->demands[v->id].feeds_reduction && (spreads || !f->region->options->no_fusion);
}

static ig_fusion summarise(const fuser *f)
{
    return (ig_fusion){.clusters = f->clusters.items,
                       .cluster_count = f->clusters.count,
                       .cluster_of = f->cluster_of,
                       .position_of = f->position_of,
                       .is_weight = f->is_weight};
}

static bool join_as_slices(fuser *f, ig_value *v)
{
    const ig_region *region = f->region;
    if (region->options->no_fusion || region->options->binds_each_tensor)
        return false;
    ig_fusion so_far = summarise(f);
    ig_output_list slices = ig_find_slices(region, &so_far, v);
    for (size_t i = 0; i < slices.count; i++) {
        ig_cluster *cluster = &f->clusters.items[f->cluster_of[slices.items[i].member->id]];
        IG_PUSH(region->arena, cluster->slices, slices.items[i]);
    }
    return slices.count > 0;
}

/* Whether computing `v` from stored values would load `stored`. */
static bool loads(const fuser *f, const ig_value *v, const ig_value *stored)
{
    bool found = v == stored;
    for (int i = 0; i < v->arg_count && !found && !is_stored(f, v); i++)
        found = loads(f, v->args[i], stored);
    return found;
}

/* Whether a scatter overwrites the same places of its tensor as the one that `id` starts with, as
 * those of a KV cache's keys and values do, and can share its kernel. */
static bool is_twin(const fuser *f, const ig_value *v, int id)
{
    const ig_plan_options *options = f->region->options;
    if (id == IG_NO_CLUSTER || f->clusters.items[id].kind != IG_GROUP_SCATTER ||
        f->clusters.items[id].members.count > 1 || options->no_fusion || options->binds_each_tensor)
        return false;
    const ig_value *first = f->clusters.items[id].members.items[0];
    bool is_same = v->op == IG_OVERWRITE && first->op == IG_OVERWRITE && v->type == first->type &&
                   v->count == first->count && v->arg_count == first->arg_count &&
                   v->placing.address == first->placing.address && v->placing.is_distinct &&
                   first->placing.is_distinct && v->placing.wraps == first->placing.wraps &&
                   memcmp(v->placing.sizes, first->placing.sizes, sizeof v->placing.sizes) == 0;
    for (int i = 0; i < v->arg_count && is_same; i++)
        is_same =
            i < IG_SCATTER_MASK ? access(f, v->args[i]).latest < id : v->args[i] == first->args[i];
    for (int i = 0; i < v->arg_count - IG_SCATTER_INDICES && is_same; i++)
        is_same = ig_key_equal(ig_size_key(v->placing.extents[i]),
                               ig_size_key(first->placing.extents[i]));
    return is_same && fits_cluster(f, id, v, 0);
}

/* A scatter gets two clusters: a copy of its base, which is dropped later if it can work in place,
 * and the scatter itself. It cannot work in place while it reads the base, so operands that do are
 * stored first. */
static void store_scatter(fuser *f, ig_value *v)
{
    ig_value *base = v->args[IG_SCATTER_BASE];
    for (int i = IG_SCATTER_UPDATES; i < v->arg_count && is_stored(f, base); i++) {
        if (!is_stored(f, v->args[i]) && loads(f, v->args[i], base))
            store(f, v->args[i]);
    }
    f->inline_costs[v->id] = measure_inline_cost(f, v);
    store_operands_to_fit(f, v);
    int last = (int)f->clusters.count - 1;
    ig_value *twin = is_twin(f, v, last) ? f->clusters.items[last].members.items[0] : NULL;
    add_cluster(f,
                (ig_cluster){.kind = IG_GROUP_ROWS,
                             .extents = {1, v->count, 1, 1, 1},
                             .prepares = v,
                             .reason = "a scatter cannot write into the tensor that it is given"});
    if (!twin) {
        start_cluster(f, v, reason_not_fused(f, v));
        return;
    }
    /* The twin's cluster moves past that copy, and leaves an empty one. */
    int id = add_cluster(f, f->clusters.items[last]);
    f->clusters.items[last].members = (ig_value_list){0};
    f->states.items[id] = f->states.items[last];
    f->cluster_of[twin->id] = id;
    add_member(f, id, v, NULL, 0);
}

/* A loop's cluster stands for all the groups of its body, and its states are the other members.
 * Their initial values need not be stored, since they are copied in. */
static void store_opaque(fuser *f, ig_value *v)
{
    if (v->kind == IG_LOOP_STATE) {
        add_member(f, f->cluster_of[v->args[0]->id], v, NULL, 0);
        return;
    }
    for (int i = v->kind == IG_LOOP ? v->loop->state_count : 0; i < v->arg_count; i++) {
        if (!is_stored(f, v->args[i]))
            store(f, v->args[i]);
    }
    start_cluster(f, v,
                  v->kind == IG_HOST       ? "it is a function that runs on the host"
                  : v->kind == IG_SUPPRESS ? "it goes through each class's boxes in order"
                  : v->kind == IG_LOOP     ? "it gives a loop's state its initial value"
                                           : "it loops over the steps of a recurrent layer");
}

/* The CPU reads a stored tensor in place, but would assemble a concatenation for each user. */
static bool is_shared_concatenation(const fuser *f, const ig_value *v)
{
    const ig_plan_options *options = f->region->options;
    return options->limits->is_cpu && !options->is_folding && !v->is_constant &&
           v->kind == IG_VIEW && v->view.embedding && v->args[IG_VIEW_OTHERWISE]->kind == IG_VIEW &&
           f->region->users[v->id] > 1;
}

static void decide(fuser *f, ig_value *v)
{
    if (ig_value_is_opaque(v)) {
        store_opaque(f, v);
        return;
    }
    if (v->kind == IG_SCATTER) {
        store_scatter(f, v);
        return;
    }
    /* In the kernel that computes its source, a change of layout would scatter the stores. */
    if (ig_value_is_anchor(v) || v->flags & IG_VALUE_RELAYOUT || is_shared_concatenation(f, v)) {
        store(f, v);
        return;
    }
    if (f->inline_costs[v->id].has_score)
        return;
    bool must_be_stored = (v->flags & IG_VALUE_STORED) && !v->is_constant;
    bool may_inline = !f->region->is_root[v->id] && !must_be_stored && fits_inline(f, v);
    if (may_inline && (v->kind != IG_MAP || ig_is_expanded(v) || belongs_to_reduction(f, v)))
        return;
    if (join_as_map(f, v) || (may_inline && is_worth_repeating(f, v)))
        return;
    store(f, v);
}

static bool has_sizes(ig_value_list values)
{
    bool has = false;
    for (size_t id = 0; id < values.count; id++)
        has |= values.items[id]->kind == IG_SIZES || values.items[id]->padding;
    return has;
}

ig_fusion ig_fuse(const ig_region *region)
{
    ig_arena *arena = region->arena;
    ig_value_list values = region->g->values;
    const ig_plan_options *options = region->options;
    fuser f = {
        .region = region,
        .pool = region->g->indices,
        .demands = ig_find_demands(region),
        .is_weight = ig_choose_weights(region),
        /* The overflow checks take a binding for the fault word, and so does the size table. */
        .max_loads = options->binds_each_tensor
                         ? (int)ig_min(options->limits->max_bindings - options->stores_half -
                                           has_sizes(values),
                                       MAX_CLUSTER_LOADS)
                         : MAX_CLUSTER_LOADS,
        .inline_costs = IG_NEW(arena, inline_cost, values.count),
        .cluster_of = IG_NEW(arena, int, values.count),
        .position_of = IG_NEW(arena, const ig_index *, values.count),
    };
    bool *is_needed = IG_COPY(arena, bool, region->is_root, values.count);
    for (size_t id = values.count; id-- > 0;) {
        const ig_value *v = values.items[id];
        f.cluster_of[id] = IG_NO_CLUSTER;
        for (int i = 0; i < v->arg_count && is_needed[id] && !f.is_weight[id]; i++)
            is_needed[v->args[i]->id] = true;
    }
    /* Outputs that are only views wait for the end, when their sources' positions are final. */
    ig_value_list views = {0};
    for (size_t id = 0; id < values.count; id++) {
        ig_value *v = values.items[id];
        if (!is_needed[id] || is_stored(&f, v) || v->count == 0)
            continue;
        f.inline_costs[id] = measure_inline_cost(&f, v);
        if (v->kind == IG_VIEW && region->is_root[id] && region->users[id] == 1)
            IG_PUSH(arena, views, v);
        else
            decide(&f, v);
    }
    for (size_t i = 0; i < views.count; i++) {
        if (!join_as_slices(&f, views.items[i]))
            decide(&f, views.items[i]);
    }
    return summarise(&f);
}
