/* Writes M and K as numbers with a few digits each, so that a load's address and guards are sums of
 * digits, and then pairs the digits up as the axes of an image. */
#include "kernels/windows.h"

#include <string.h>

#include "base/checked.h"

enum { MAX_DIGITS = 3, MAX_STRIDE = 8, MAX_DILATION = 64 };

/* Digit i is the variable / places[i] % (places[i + 1] / places[i]). The last place is the extent.
 */
typedef struct digits {
    int var, count;
    int64_t places[MAX_DIGITS + 1];
} digits;

/* An index atom as the variable % end / start. */
typedef struct digit_range {
    int64_t start, end;
} digit_range;

static bool find_range(const ig_atom *atom, digit_range *range)
{
    if (atom->kind == IG_ATOM_VAR) {
        *range = (digit_range){1, atom->n};
        return true;
    }
    const ig_index *of = atom->of;
    if (atom->kind == IG_ATOM_WITHIN || of->count != 1 || of->offset != 0 ||
        of->terms[0].scale != 1 || !find_range(of->terms[0].atom, range))
        return false;
    int64_t place = range->start * atom->n;
    if (range->end % place != 0)
        return false;
    *(atom->kind == IG_ATOM_DIV ? &range->start : &range->end) = place;
    return true;
}

static bool add_place(digits *d, int64_t place)
{
    int at = 0;
    while (at < d->count && d->places[at] < place)
        at++;
    if (d->places[at] == place)
        return true;
    if (d->count == MAX_DIGITS || d->places[at] % place != 0 || place % d->places[at - 1] != 0)
        return false;
    for (int i = ++d->count; i > at; i--)
        d->places[i] = d->places[i - 1];
    d->places[at] = place;
    return true;
}

static bool add_places(digits *d, const ig_index *index)
{
    for (int i = 0; i < index->count; i++) {
        const ig_atom *atom = index->terms[i].atom;
        digit_range range;
        if (atom->vars & IG_BIT(d->var) &&
            !(find_range(atom, &range) && add_place(d, range.start) && add_place(d, range.end)))
            return false;
    }
    return true;
}

static bool find_digits(const ig_group *group, const ig_expr *load, int var, digits *d)
{
    *d = (digits){.var = var, .count = 1, .places = {1, group->extents[var]}};
    bool fits = group->extents[var] > 1 && add_places(d, load->index);
    for (int i = 0; i < load->guard_count && fits; i++)
        fits = add_places(d, load->guards[i].index);
    return fits;
}

static int64_t radix_of(const digits *d, int digit)
{
    return digit < d->count ? d->places[digit + 1] / d->places[digit] : 1;
}

/* How much the index grows with one step of the digit. */
static int64_t scale_of(const ig_index *index, const digits *d, int digit)
{
    int64_t vars[IG_VAR_GATHERED] = {0};
    vars[d->var] = digit < d->count ? d->places[digit] : 0;
    return ig_index_eval(index, vars) - index->offset;
}

typedef struct matcher {
    const ig_expr *load;
    digits m, k;
    int m_digits[3], k_digits[2]; /* of each axis; MAX_DIGITS for none */
} matcher;

/* Whether the guard depends on these two digits alone. */
static bool guards_axis(const matcher *x, const ig_guard *guard, int m_digit, int k_digit)
{
    for (int i = 0; i < MAX_DIGITS; i++) {
        if ((scale_of(guard->index, &x->m, i) != 0) != (i == m_digit && i < x->m.count) ||
            (scale_of(guard->index, &x->k, i) != 0) != (i == k_digit && i < x->k.count))
            return false;
    }
    return true;
}

static bool match_axis(const matcher *x, int number, ig_image_axis *axis, int *guards_used)
{
    int m_digit = x->m_digits[number], k_digit = x->k_digits[number];
    int64_t m_scale = scale_of(x->load->index, &x->m, m_digit);
    int64_t k_scale = scale_of(x->load->index, &x->k, k_digit);
    *axis = (ig_image_axis){.windows = radix_of(&x->m, m_digit),
                            .length = radix_of(&x->k, k_digit),
                            .k_place = k_digit < x->k.count ? x->k.places[k_digit] : 1};
    if (m_scale < (axis->windows > 1) || k_scale < (axis->length > 1))
        return false;
    axis->pitch = m_scale + k_scale > 0 ? ig_gcd(m_scale, k_scale) : radix_of(&x->k, 0);
    axis->stride = m_scale / axis->pitch;
    axis->dilation = k_scale / axis->pitch;
    axis->size = (axis->windows - 1) * axis->stride + (axis->length - 1) * axis->dilation + 1;
    for (const ig_guard *guard = x->load->guards; guard < x->load->guards + x->load->guard_count;
         guard++) {
        if (!guards_axis(x, guard, m_digit, k_digit))
            continue;
        if (scale_of(guard->index, &x->m, m_digit) != axis->stride ||
            scale_of(guard->index, &x->k, k_digit) != axis->dilation)
            return false;
        axis->first = guard->index->offset;
        axis->size = guard->limit;
        ++*guards_used;
        break;
    }
    axis->stride = ig_max(axis->stride, 1);
    return axis->stride <= MAX_STRIDE && axis->dilation <= MAX_DILATION;
}

static bool match_axes(const matcher *x, ig_image_windows *w)
{
    int guards_used = 0;
    *w = (ig_image_windows){.offset = x->load->index->offset,
                            .channels = radix_of(&x->k, 0),
                            .images = radix_of(&x->m, x->m_digits[2]),
                            .image_pitch = scale_of(x->load->index, &x->m, x->m_digits[2])};
    for (int i = 0; i < 2; i++) {
        if (!match_axis(x, i, &w->axes[i], &guards_used))
            return false;
        w->offset -= w->axes[i].first * w->axes[i].pitch;
    }
    if (w->images == 1)
        w->image_pitch = w->axes[1].pitch * w->axes[1].size;
    return guards_used == x->load->guard_count && w->offset >= 0 && w->image_pitch > 0;
}

bool ig_find_windows(const ig_group *group, const ig_expr *load, ig_image_windows *found)
{
    enum { NONE = MAX_DIGITS };
    static const int m_orders[][3] = {{0, 1, 2}, {0, NONE, 1}}, k_orders[][2] = {{1, 2}, {2, 1}};
    matcher x = {.load = load};
    if (load->vars != (IG_BIT(IG_VAR_M) | IG_BIT(IG_VAR_K)) ||
        !find_digits(group, load, IG_VAR_M, &x.m) || !find_digits(group, load, IG_VAR_K, &x.k) ||
        scale_of(load->index, &x.k, 0) != 1)
        return false;
    for (int m = 0; m < (x.m.count == 2 ? 2 : 1); m++) {
        for (int k = 0; k < 2; k++) {
            memcpy(x.m_digits, m_orders[m], sizeof x.m_digits);
            memcpy(x.k_digits, k_orders[k], sizeof x.k_digits);
            if (match_axes(&x, found))
                return true;
        }
    }
    return false;
}
