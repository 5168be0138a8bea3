/* A program's cache of specializations. Plans for declared shapes stay as long as the program. The
 * others share a budget of bytes, and the least recently used go first. */
#include "runtime/program/specialization.h"
#include "runtime/program/stored.h"

enum {
    BUDGET_BYTES = 128 << 20,
    MIN_SHARE_BYTES = 256 << 10, /* that a plan takes of it, which keeps the list quick to search */
    MAX_RETRACED_BYTES = 256 << 20
};

static bool is_pinned(const ig_specialization *specialization)
{
    return specialization->is_declared && !specialization->texel_maps && !specialization->links;
}

/* ---- Evicting ---- */

/* Which plans go besides the replaced ones and those over the budget. */
typedef struct eviction {
    const ig_specialization *discarded; /* compared, and never read */
    bool discards_all;
} eviction;

static uint64_t share_of_budget(const ig_specialization *specialization)
{
    uint64_t bytes = specialization->bytes;
    return is_pinned(specialization) || bytes > MIN_SHARE_BYTES ? bytes : MIN_SHARE_BYTES;
}

static bool should_evict(const ig_specialization *specialization, eviction e, uint64_t newer_bytes)
{
    if (specialization->is_replaced)
        return true;
    if (is_pinned(specialization) || specialization->users > 0)
        return false;
    bool is_discarded = e.discards_all || specialization == e.discarded;
    return (is_discarded && specialization->references == 1) ||
           newer_bytes + share_of_budget(specialization) > BUDGET_BYTES;
}

/* The newest specialization with a plan always stays, because the next will share its weights.
 * Freeing a plan takes time and calls the device, so that is done outside the mutex. */
static void evict(ingot_program *program, eviction e)
{
    ig_specialization *evicted = NULL;
    uint64_t newer_bytes = 0;
    bool holds_weights = false;
    pthread_mutex_lock(&program->mutex);
    for (ig_specialization **link = &program->specializations; *link;) {
        ig_specialization *specialization = *link;
        if (should_evict(specialization, e, newer_bytes) &&
            (holds_weights || !specialization->first)) {
            *link = specialization->next;
            specialization->is_evicted = true;
            specialization->next = evicted;
            evicted = specialization;
        } else {
            holds_weights |= specialization->first != NULL;
            newer_bytes += share_of_budget(specialization);
            link = &specialization->next;
        }
    }
    pthread_mutex_unlock(&program->mutex);
    for (ig_specialization *next; evicted; evicted = next) {
        next = evicted->next;
        ig_specialization_release(evicted);
    }
}

void ig_specialization_measure(ig_specialization *specialization)
{
    uint64_t bytes = specialization->arena.bytes + specialization->constant_bytes;
    specialization->bytes = is_pinned(specialization) ? 0 : bytes;
    /* Each new answer adds a branch, so a tree that has grown too large starts again. Declaring the
     * shapes and the first run may each trace it once, however large the plan is. */
    if (specialization->trace_count > 2 && bytes > MAX_RETRACED_BYTES)
        specialization->is_outdated = true;
    evict(specialization->program, (eviction){0});
}

void ig_specialization_discard(ig_specialization *specialization)
{
    ingot_program *program = specialization->program;
    eviction e = {.discarded = specialization};
    ig_specialization_release(specialization);
    evict(program, e);
}

void ig_program_trim(ingot_program *program)
{
    evict(program, (eviction){.discards_all = true});
}

/* ---- Outdating ---- */

void ig_outdate_specializations(ingot_program *program)
{
    for (ig_specialization *specialization = program->specializations; specialization;
         specialization = specialization->next)
        atomic_store(&specialization->is_outdated, true);
}

void ig_program_outdate(ingot_program *program)
{
    pthread_mutex_lock(&program->mutex);
    ig_outdate_specializations(program);
    pthread_mutex_unlock(&program->mutex);
}

/* ---- Looking up ---- */

/* Declared shapes count as declared whatever images or links they are used with. */
static bool are_declared(const ingot_program *program, const ingot_tensor *inputs, ig_key shapes)
{
    for (const ig_specialization *specialization = program->specializations; specialization;
         specialization = specialization->next) {
        if (specialization->is_declared && ig_key_equal(specialization->shapes, shapes))
            return true;
    }
    return ig_package_declares(program->model->model, inputs);
}

/* Otherwise a runner that has already run these shapes would keep its undeclared plan. */
static void outdate_undeclared(ingot_program *program, ig_key shapes)
{
    for (ig_specialization *specialization = program->specializations; specialization;
         specialization = specialization->next) {
        if (!specialization->is_declared && ig_key_equal(specialization->shapes, shapes))
            atomic_store(&specialization->is_outdated, true);
    }
}

static ig_specialization **find(ingot_program *program, ig_key shapes, ig_key cache_key)
{
    ig_specialization **link = &program->specializations;
    while (*link &&
           !(ig_key_equal((*link)->shapes, shapes) && ig_key_equal((*link)->cache_key, cache_key)))
        link = &(*link)->next;
    return link;
}

/* A plan for exactly these shapes comes first. */
static ingot_status find_or_add(ingot_program *program, const ig_request *request,
                                ig_specialization **result, ingot_error *error)
{
    const ig_model *model = program->model->model;
    ig_dynamic_axes sizes = {0};
    ig_key shapes = ig_request_shapes_key(model, request, &sizes);
    ig_key cache_key = ig_request_cache_key(model, request);
    if (request->declares)
        outdate_undeclared(program, shapes);
    ig_specialization **link = find(program, shapes, cache_key);
    bool is_declared = request->declares;
    if (!*link || (*link)->is_outdated)
        is_declared |= are_declared(program, request->inputs, shapes);
    if (*link)
        sizes.has_exact_changes = (*link)->sizes.has_exact_changes && !is_declared;
    else if (!is_declared)
        ig_choose_dynamic_axes(program, request, &sizes);
    if (sizes.count > 0)
        link = find(program, ig_request_shapes_key(model, request, &sizes), cache_key);
    ig_specialization *specialization = *link;
    if (specialization && !specialization->is_outdated) {
        *link = specialization->next;
    } else {
        IG_TRY(ig_specialization_create(program, request, &sizes, &specialization, error));
        if (*link)
            (*link)->is_replaced = true;
        specialization->is_declared = is_declared;
        specialization->bytes = is_pinned(specialization) ? 0 : specialization->arena.bytes;
    }
    specialization->next = program->specializations;
    program->specializations = specialization;
    ig_retain(&specialization->references);
    specialization->users++;
    *result = specialization;
    return INGOT_OK;
}

ingot_status ig_specialization_acquire(ingot_program *program, const ig_request *request,
                                       ig_specialization **specialization, ingot_error *error)
{
    pthread_mutex_lock(&program->mutex);
    ingot_status status = find_or_add(program, request, specialization, error);
    pthread_mutex_unlock(&program->mutex);
    return status;
}

void ig_specialization_leave(ig_specialization *specialization)
{
    specialization->users--;
}
