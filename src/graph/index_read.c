/* Evaluates and prints index expressions, and finds out whether they allow vector accesses. */
#include "base/checked.h"
#include "graph/index.h"

const ig_atom *ig_index_sole_atom(const ig_index *a, ig_atom_kind kind)
{
    bool is_sole = a->count == 1 && a->offset == 0 && a->terms[0].scale == 1;
    return is_sole && a->terms[0].atom->kind == kind ? a->terms[0].atom : NULL;
}

static int64_t eval_atom(const ig_atom *atom, const int64_t *vars)
{
    if (atom->kind == IG_ATOM_VAR)
        return vars[atom->var];
    int64_t of = ig_index_eval(atom->of, vars);
    return atom->kind == IG_ATOM_DIV ? of / atom->n : atom->kind == IG_ATOM_MOD ? of % atom->n : of;
}

int64_t ig_index_eval(const ig_index *a, const int64_t *vars)
{
    uint64_t total = (uint64_t)a->offset; /* garbage under a failed guard may wrap */
    for (int i = 0; i < a->count; i++)
        total += (uint64_t)a->terms[i].scale * (uint64_t)eval_atom(a->terms[i].atom, vars);
    return (int64_t)total;
}

bool ig_guard_holds(ig_guard guard, const int64_t *vars)
{
    int64_t index = ig_index_eval(guard.index, vars);
    return index >= 0 && index < guard.limit;
}

/* Whether all the elements of a vector always lie between the same two multiples of n. */
static bool share_block(ig_vector_pattern pattern, int64_t n, int64_t width)
{
    int64_t block = ig_gcd(pattern.modulus, n);
    int64_t last = ig_floor_mod(pattern.residue, block) + pattern.stride * (width - 1);
    return pattern.is_linear && last >= 0 && last < block;
}

static ig_vector_pattern atom_vector_pattern(const ig_atom *atom, int var, int64_t width)
{
    const ig_vector_pattern uniform = {.is_linear = true, .modulus = 1};
    if (!(atom->vars & IG_BIT(var)))
        return uniform;
    if (atom->kind == IG_ATOM_VAR)
        return (ig_vector_pattern){.is_linear = true, .stride = 1, .modulus = width};
    ig_vector_pattern of = ig_index_vector_pattern(atom->of, var, width);
    if (atom->kind == IG_ATOM_WITHIN || !of.is_linear)
        return of;
    bool is_div = atom->kind == IG_ATOM_DIV;
    if (of.stride % atom->n == 0)
        return (ig_vector_pattern){
            .is_linear = true, .stride = is_div ? of.stride / atom->n : 0, .modulus = 1};
    if (!share_block(of, atom->n, width))
        return (ig_vector_pattern){0};
    if (is_div)
        return uniform;
    of.modulus = ig_gcd(of.modulus, atom->n);
    of.residue = ig_floor_mod(of.residue, of.modulus);
    return of;
}

ig_vector_pattern ig_index_vector_pattern(const ig_index *a, int var, int64_t width)
{
    ig_vector_pattern total = {.is_linear = true, .residue = a->offset};
    for (int i = 0; i < a->count; i++) {
        ig_vector_pattern pattern = atom_vector_pattern(a->terms[i].atom, var, width);
        if (!pattern.is_linear)
            return pattern;
        total.stride += a->terms[i].scale * pattern.stride;
        total.residue += a->terms[i].scale * pattern.residue;
        total.modulus = ig_gcd(total.modulus, a->terms[i].scale * pattern.modulus);
    }
    if (total.modulus != 0)
        total.residue = ig_floor_mod(total.residue, total.modulus);
    return total;
}

bool ig_guard_is_uniform(ig_guard guard, int var, int64_t width)
{
    return share_block(ig_index_vector_pattern(guard.index, var, width), guard.limit, width);
}

bool ig_index_is_vector(const ig_index *a, int var, int64_t width, int64_t alignment)
{
    ig_vector_pattern pattern = ig_index_vector_pattern(a, var, width);
    return pattern.is_linear && (width == 1 || pattern.stride == 1) &&
           pattern.modulus % alignment == 0 && pattern.residue % alignment == 0;
}

void ig_index_print(ig_arena *arena, ig_text *text, const ig_index *a)
{
    static const char *const operators[] = {
        [IG_ATOM_DIV] = "/", [IG_ATOM_MOD] = "%", [IG_ATOM_WITHIN] = "within"};
    for (int i = 0; i < a->count; i++) {
        const ig_atom *atom = a->terms[i].atom;
        ig_append(arena, text, "%s", i ? " + " : "");
        if (a->terms[i].scale != 1)
            ig_append(arena, text, "%" PRId64 "*", a->terms[i].scale);
        if (atom->kind == IG_ATOM_VAR) {
            ig_append(arena, text, "v%d", atom->var);
            continue;
        }
        bool is_sum = atom->of->count > 1 || atom->of->offset != 0;
        ig_append(arena, text, "(%s", is_sum ? "(" : "");
        ig_index_print(arena, text, atom->of);
        ig_append(arena, text, "%s %s %" PRId64 ")", is_sum ? ")" : "", operators[atom->kind],
                  atom->n);
    }
    if (a->offset != 0 || a->count == 0)
        ig_append(arena, text, "%s%" PRId64, a->count ? " + " : "", a->offset);
}
