/* The history of a program's input shapes, and the symbols and buckets that follow from it. */
#include "runtime/program/dynamic_axes.h"

#include <string.h>

#include "base/checked.h"
#include "runtime/program/state_layout.h"

typedef struct axis_history {
    int64_t first;
    uint64_t trail; /* a hash of all its extents so far */
    bool has_changed;
    bool is_pinned; /* some operator needs it as a number */
} axis_history;

typedef struct ig_shape_history {
    bool is_started;
    axis_history *axes; /* INGOT_MAX_RANK for each input */
    uint8_t *symbols;   /* room for ig_dynamic_axes's `axes` */
} ig_shape_history;

static size_t axis_count(const ingot_program *program)
{
    return program->model->model->input_count * INGOT_MAX_RANK;
}

static void create(void *context)
{
    ingot_program *program = context;
    program->shapes = IG_NEW(&program->arena, ig_shape_history, 1);
    program->shapes->axes = IG_NEW(&program->arena, axis_history, axis_count(program));
    program->shapes->symbols = IG_NEW(&program->arena, uint8_t, axis_count(program) + 1);
}

ingot_status ig_shape_history_create(ingot_program *program, ingot_error *error)
{
    return ig_protect(&program->arena, create, program, error);
}

/* The axes that have had the same extents in every run. */
typedef struct axis_class {
    ig_input_symbol first;
    uint64_t trail;
    int64_t extent;
    bool is_pinned;
    bool is_fixed_by_link; /* a state buffer has room to spare along one axis only */
    bool is_cache_length;
} axis_class;

typedef struct classes {
    axis_class items[IG_MAX_INPUT_SYMBOLS];
    size_t count;
    int64_t cache_length;  /* 0 if no linked input grows */
    int64_t longest;       /* of the classes' extents */
    int64_t largest_input; /* in elements, among those with no link */
} classes;

/* Null if there are too many. */
static axis_class *class_of(classes *c, axis_class wanted)
{
    for (size_t i = 0; i < c->count; i++) {
        if (c->items[i].trail == wanted.trail && c->items[i].extent == wanted.extent)
            return &c->items[i];
    }
    if (c->count == IG_MAX_INPUT_SYMBOLS)
        return NULL;
    c->items[c->count] = wanted;
    return &c->items[c->count++];
}

/* Leaves 1 + each axis's class in `history->symbols`. Returns whether all that need one got one. */
static bool observe(ig_shape_history *history, const ig_request *request, size_t input, classes *c)
{
    const ingot_tensor *t = &request->inputs[input];
    const ig_link *link =
        request->links && request->links[input].output ? &request->links[input] : NULL;
    int64_t elements = 1;
    bool fits = true;
    for (int axis = 0; axis < t->rank; axis++) {
        size_t at = input * INGOT_MAX_RANK + (size_t)axis;
        axis_history *h = &history->axes[at];
        int64_t extent = t->shape[axis];
        elements = ig_min(elements * ig_min(extent, IG_MAX_ELEMENTS), IG_MAX_ELEMENTS);
        h->first = history->is_started ? h->first : extent;
        h->has_changed |= extent != h->first;
        h->trail = (h->trail ^ (uint64_t)extent) * 0x100000001b3 + 1;
        if (!h->has_changed || extent <= 1)
            continue;
        axis_class *class = class_of(
            c, (axis_class){.first = {(int64_t)input, axis}, .trail = h->trail, .extent = extent});
        fits &= class != NULL;
        if (!class)
            continue;
        history->symbols[at] = (uint8_t)(1 + class - c->items);
        c->longest = ig_max(c->longest, extent);
        class->is_pinned |= h->is_pinned;
        class->is_fixed_by_link |= link && axis != link->axis;
        class->is_cache_length |= link && axis == link->axis;
        c->cache_length =
            class->is_cache_length ? ig_max(c->cache_length, extent) : c->cache_length;
    }
    c->largest_input = link ? c->largest_input : ig_max(c->largest_input, elements);
    return fits;
}

/* Small work is over before a bound matters, so small buckets are four times apart. A mask that
 * keeps pace with a KV cache shares its buckets, and the cache's leaves room for one more token so
 * that the two change together. */
static int64_t choose_bound(const classes *c, const axis_class *class)
{
    enum { LARGE_INPUT_ELEMENTS = 1 << 17, LAST_WIDE_BUCKET = 64 };
    if (class->is_cache_length)
        return ig_bucket(class->extent + 1, IG_SMALLEST_CACHE_BUCKET);
    if (c->cache_length > 0 && class->extent > c->cache_length && class->extent == c->longest)
        return ig_bucket(class->extent, IG_SMALLEST_CACHE_BUCKET);
    int64_t smallest = 2;
    if (c->largest_input < LARGE_INPUT_ELEMENTS) {
        for (smallest = 4; smallest < ig_min(class->extent, LAST_WIDE_BUCKET);)
            smallest *= 4;
    }
    return ig_bucket(class->extent, smallest);
}

void ig_choose_dynamic_axes(ingot_program *program, const ig_request *request,
                            ig_dynamic_axes *sizes)
{
    ig_shape_history *history = program->shapes;
    classes c = {0};
    uint8_t symbols[1 + IG_MAX_INPUT_SYMBOLS] = {0}; /* of each class */
    *sizes = (ig_dynamic_axes){.axes = history->symbols};
    memset(history->symbols, 0, axis_count(program));
    for (size_t i = 0; i < program->model->model->input_count; i++)
        sizes->has_exact_changes |= !observe(history, request, i, &c);
    history->is_started = true;
    for (size_t i = 0; i < c.count; i++) {
        const axis_class *class = &c.items[i];
        bool is_exact = class->is_pinned || ig_request_is_exact(program, request);
        sizes->has_exact_changes |= is_exact;
        if (is_exact || class->is_fixed_by_link)
            continue;
        sizes->symbols[sizes->count] = class->first;
        sizes->symbols[sizes->count].bound = choose_bound(&c, class);
        symbols[1 + i] = (uint8_t)++sizes->count;
    }
    for (size_t at = 0; at < axis_count(program); at++)
        history->symbols[at] = symbols[history->symbols[at]];
}

const ig_input_symbol *ig_pin_dynamic_axes(ingot_program *program, const ig_dynamic_axes *sizes,
                                           uint64_t pinned)
{
    const ig_input_symbol *first = NULL;
    for (size_t at = 0; sizes->count > 0 && at < axis_count(program); at++) {
        axis_history *h = &program->shapes->axes[at];
        if (!sizes->axes[at] || !(pinned & ig_symbol_bit(sizes->axes[at] - 1u)) || h->is_pinned)
            continue;
        h->is_pinned = true;
        first = first ? first : &sizes->symbols[sizes->axes[at] - 1];
    }
    return first;
}
