/* Works out from index expressions which accesses can be vectorised. It emits no code. */
#include "kernels/vectorize.h"

/* A vector of `count` elements along `var`, and which expressions differ between them. */
typedef struct vector {
    const ig_group *group;
    int var, count;
    bool *varies; /* by expression, as far as the last check; null where none matters */
} vector;

static bool varies_by_gather(const vector *v, const ig_index *index)
{
    for (int gathered = IG_VAR_GATHERED;
         v->varies && gathered < IG_MAX_VARS && index->vars >> gathered; gathered++) {
        if ((index->vars & IG_BIT(gathered)) && v->varies[v->group->checks[gathered]])
            return true;
    }
    return false;
}

static bool share_guards(const vector *v, const ig_expr *e)
{
    for (int i = 0; i < e->guard_count; i++) {
        if (varies_by_gather(v, e->guards[i].index) ||
            !ig_guard_is_uniform(e->guards[i], v->var, v->count))
            return false;
    }
    return true;
}

static bool share_index(const vector *v, const ig_index *index)
{
    ig_vector_pattern pattern = ig_index_vector_pattern(index, v->var, v->count);
    return pattern.is_linear && pattern.stride == 0 && !varies_by_gather(v, index);
}

/* Finds which gathered indices vary within the vector. An embedding's index depends on the
 * variable, for example, yet is the same along a whole row. Skipped unless `user` gathers or is an
 * index check. */
static vector examine_vector(const ig_gen *gen, const ig_expr *user, int var, int count)
{
    const ig_group *group = gen->group;
    vector v = {.group = group, .var = var, .count = count};
    uint64_t vars = user->vars | (user->index ? user->index->vars : 0);
    if (user->kind != IG_EXPR_CHECK && vars >> IG_VAR_GATHERED == 0)
        return v;
    int last = 0;
    for (int gathered = IG_VAR_GATHERED; gathered < IG_MAX_VARS; gathered++)
        last = (int)ig_max(last, group->checks[gathered]);
    v.varies = IG_NEW(gen->arena, bool, last + 1);
    for (int i = 0; i <= last; i++) {
        const ig_expr *e = &group->exprs[i];
        if (!(e->vars & IG_BIT(var)))
            continue;
        v.varies[i] = e->kind >= IG_EXPR_REDUCE || (e->index && !share_index(&v, e->index)) ||
                      !share_guards(&v, e);
        for (int a = 0; a < e->arg_count; a++)
            v.varies[i] |= v.varies[e->args[a]];
    }
    return v;
}

bool ig_is_uniform_in_vector(const ig_gen *gen, int expr, int var, int width)
{
    const ig_expr *e = &gen->group->exprs[expr];
    vector v = examine_vector(gen, e, var, width);
    return e->kind == IG_EXPR_CHECK ? !v.varies[expr] : share_guards(&v, e);
}

bool ig_is_same_in_vector(const ig_gen *gen, int root, int var, int width)
{
    const bool *needed = ig_needed_exprs(gen, root);
    const vector v = {.group = gen->group, .var = var, .count = width};
    for (int i = 0; i <= root; i++) {
        const ig_expr *e = &gen->group->exprs[i];
        if (needed[i] && e->vars & IG_BIT(var) &&
            (e->kind >= IG_EXPR_REDUCE || (e->index && !share_index(&v, e->index)) ||
             !share_guards(&v, e)))
            return false;
    }
    return true;
}

int ig_widest_run(const ig_gen *gen, const ig_expr *load)
{
    return IG_VECTOR_BYTES / (int)ingot_type_size(gen->group->tensors[load->tensor].type);
}

ig_element_run ig_longest_run(const ig_gen *gen, const ig_expr *load, int var, int limit)
{
    int widest = ig_widest_run(gen, load);
    for (int count = limit; count > 1; count /= 2) {
        vector v = examine_vector(gen, load, var, count);
        bool repeats = share_index(&v, load->index);
        bool is_adjacent = !repeats && count <= widest && !varies_by_gather(&v, load->index) &&
                           ig_index_is_vector(load->index, var, count, count);
        if ((repeats || is_adjacent) && share_guards(&v, load))
            return (ig_element_run){.count = count, .repeats = repeats};
    }
    return (ig_element_run){.count = 1};
}

bool ig_reads_nibbles(const ig_gen *gen, const ig_expr *load, int var, int width)
{
    const ig_index *index = load->index;
    int words = width / IG_MAX_VECTOR_WIDTH, found = 0;
    bool fits = gen->group->tensors[load->tensor].type == INGOT_UINT32 && load->guard_count == 0 &&
                index->vars >> IG_VAR_GATHERED == 0 && index->offset % words == 0 &&
                gen->group->extents[var] % width == 0;
    for (int i = 0; i < index->count && fits; i++) {
        const ig_atom *atom = index->terms[i].atom;
        bool moves = atom->vars & IG_BIT(var);
        found += moves;
        fits = moves ? index->terms[i].scale == 1 && atom->kind == IG_ATOM_DIV &&
                           atom->n == IG_MAX_VECTOR_WIDTH &&
                           ig_index_is_vector(atom->of, var, width, width)
                     : index->terms[i].scale % words == 0;
    }
    return fits && found == 1;
}

/* Whether one vector load of bytes serves IG_QUANTIZED_VECTOR_WIDTH elements. */
static bool reads_bytes(const ig_gen *gen, const ig_expr *load, int var)
{
    if (ingot_type_size(gen->group->tensors[load->tensor].type) != 1 ||
        gen->group->extents[var] % IG_QUANTIZED_VECTOR_WIDTH != 0)
        return false;
    ig_element_run r = ig_longest_run(gen, load, var, IG_QUANTIZED_VECTOR_WIDTH);
    return r.count == IG_QUANTIZED_VECTOR_WIDTH && !r.repeats;
}

ig_expr ig_store_as_load(const ig_store *store)
{
    return (ig_expr){.kind = IG_EXPR_LOAD, .index = store->index, .tensor = store->tensor};
}

/* Whether the index has stride 1 along `var`, whatever its alignment. */
static bool is_adjacent_along(const ig_index *index, int var)
{
    bool found = false;
    for (int i = 0; i < index->count; i++) {
        ig_term term = index->terms[i];
        if (term.atom->kind == IG_ATOM_VAR && term.atom->var == var)
            found = term.scale == 1;
        else if (term.atom->vars & IG_BIT(var))
            return false;
    }
    return found && index->vars >> IG_VAR_GATHERED == 0;
}

static void analyze_access(const ig_gen *gen, const ig_expr *load, int var, ig_access *access)
{
    const ig_group *group = gen->group;
    ig_element_run r = ig_longest_run(
        gen, load, var, ig_gen_multiple(gen, var, group->extents[var], IG_MAX_VECTOR_WIDTH));
    /* A word of nibbles is one element repeated, and the next elements take the next word. */
    if (!r.repeats ||
        (load->index->vars & IG_BIT(var) && group->tensors[load->tensor].type == INGOT_UINT32))
        access->width = (int)ig_max(access->width, r.count);
    int whole = (int)ig_min(IG_MAX_VECTOR_WIDTH, ig_widest_run(gen, load));
    access->has_short_runs |= r.count != whole && r.count != IG_MAX_VECTOR_WIDTH;
    if (!access->adjacent && load->guard_count == 0 && is_adjacent_along(load->index, var)) {
        access->adjacent = load->index;
        access->adjacent_width = whole;
    }
    access->is_quantized |=
        ig_reads_nibbles(gen, load, var, IG_QUANTIZED_VECTOR_WIDTH) || reads_bytes(gen, load, var);
    int64_t vars[IG_MAX_VARS] = {0}, first = ig_index_eval(load->index, vars);
    vars[var] = r.repeats && group->tensors[load->tensor].type == INGOT_UINT32 ? r.count : 1;
    if (ig_index_eval(load->index, vars) == first + 1)
        access->adjacent_bytes += (int64_t)ingot_type_size(group->tensors[load->tensor].type);
}

const bool *ig_needed_exprs(const ig_gen *gen, int root)
{
    bool *needed = IG_NEW(gen->arena, bool, gen->group->expr_count);
    ig_group_mark(gen->group, root, needed);
    return needed;
}

void ig_analyze_expr_access(const ig_gen *gen, int root, int var, uint64_t needed_vars,
                            ig_access *access)
{
    const bool *needed = ig_needed_exprs(gen, root);
    for (int i = 0; i <= root; i++) {
        const ig_expr *e = &gen->group->exprs[i];
        if (needed[i] && e->kind == IG_EXPR_LOAD && (e->vars & needed_vars) == needed_vars)
            analyze_access(gen, e, var, access);
    }
}

void ig_analyze_store_access(const ig_gen *gen, const ig_store *store, int var, ig_access *access)
{
    ig_expr load = ig_store_as_load(store);
    analyze_access(gen, &load, var, access);
}
