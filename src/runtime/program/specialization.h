/* A specialization: a program planned for one set of input shapes, or for one bucket of each axis
 * that is dynamic.
 *
 * Its plan is a tree of segments. A segment ends where lowering needs a value that depends on the
 * inputs, such as a data-dependent shape or a branch condition. That value is read back (the
 * "answer"). The next segment is the child that was planned for that answer and whose guards hold.
 * Most models have a single segment. */
#ifndef IG_RUNTIME_PROGRAM_SPECIALIZATION_H
#define IG_RUNTIME_PROGRAM_SPECIALIZATION_H

#include "cpu/bad_index.h"
#include "graph/tensor.h"
#include "kernels/generate.h"
#include "ops/texels.h"
#include "plan/checkpoints.h"
#include "plan/segments.h"
#include "runtime/program/dynamic_axes.h"
#include "runtime/program/tuning_results.h"

struct ig_binding_plan;
struct ig_revision;

/* A range of a weight buffer. With no buffer, it is a range of the workspace of any runner. */
typedef ig_span ig_location;

/* What autotuning needs to give a dispatch another schedule. */
typedef struct ig_tuning_site {
    ig_key key; /* as ig_tuning_key's */
    ig_schedule_choice choice;
    const struct ig_binding_plan *bindings;
    const ig_location *storages; /* the segment's locations */
} ig_tuning_site;

/* A fused group that is ready to run, except that its workspace buffers are not yet known. */
typedef struct ig_dispatch {
    ig_step step;                         /* its bindings are ig_locations */
    const ig_launch *launch;              /* null on the host */
    const struct ig_cpu_routine *routine; /* set if it falls back from a GPU to the CPU */
    const ig_tuning_site *site;           /* null unless tuning may choose its schedule */
} ig_dispatch;

/* A run has its inputs' symbols first, and then those of its answers. Further answers are exact. */
enum { IG_MAX_SYMBOLS = 256 };

/* See ig_match_answer. */
typedef struct ig_answer_match {
    ig_key key;
    uint32_t varying;
    size_t first_symbol;
} ig_answer_match;

typedef struct ig_segment {
    const ig_plan *plan;
    const ig_location *locations; /* of each of the plan's storages */
    ig_dispatch *dispatches;
    uint64_t first_free; /* the workspace below this is not the segment's to write */
    bool has_checks;
    bool may_draw; /* it may read the random key */

    /* The last segment's roots are the outputs and the states' new values. Another's first root is
     * the value to read back. */
    ig_value_list roots;
    const ig_tensor *const *outputs;
    const ig_tensor *const *node_results; /* of the last segment, for reports */
    const size_t *fed_slots;       /* for each root, 1 + the input or state that it feeds, or 0 */
    const uint64_t *state_buffers; /* as the planner takes them */
    struct ig_segment *commit;     /* see state_layout.h; it may be null */
    uint64_t copied_bytes;         /* of the state buffers that a run rewrites whole */
    ig_answer_match answer;        /* of the segment before, that leads to this one */
    const ig_size_guard *guards;   /* besides those of the segments before */
    size_t guard_count;
    /* A segment is complete before it is linked in, so runs read the tree with no lock. */
    _Atomic(struct ig_segment *) first_child, next_sibling;
} ig_segment;

/* What a thread borrows from the program for the length of a trace. */
typedef struct ig_planner {
    struct ig_planner *next;
    bool is_busy;
    pthread_t thread;
    ig_schedule_memo schedules;
} ig_planner;

typedef struct ig_specialization {
    atomic_size_t references;
    ingot_program *program;
    ig_key shapes, cache_key; /* the second covers its images and links */
    bool is_declared;
    bool is_exact;              /* no answer becomes a symbol */
    const ingot_tensor *inputs; /* types and shapes alone; a dynamic axis has its bound */
    ig_dynamic_axes sizes;
    /* For the inputs and then the outputs. An image's location holds texels. Null with no
     * images. */
    const ig_texel_map *texel_maps;
    const struct ig_link *links; /* for each input; null if none is linked */
    bool may_draw;               /* it has a slot for the random key */
    const ig_location *input_locations;
    uint64_t inputs_end;
    _Atomic(ig_segment *) first;

    /* Its place in the program's cache, which changes under the program's mutex. */
    struct ig_specialization *next;
    bool is_replaced;
    atomic_bool is_evicted;
    atomic_bool is_outdated;     /* a declaration, a tuning or an overflow calls for a new plan */
    atomic_size_t users;         /* the runners and calls that are using it */
    atomic_uint_least64_t bytes; /* that it counts against the budget */

    ig_lock lock; /* held by a trace; guards the fields below */
    ig_arena arena;
    size_t trace_count;
    ig_planner *planner;
    ig_fold_history folds;
    ig_table weights; /* from a constant's key to its ig_weight */
    IG_LIST(struct ig_weight_buffer *) weight_buffers;
    uint64_t constant_bytes; /* of those weights that belong to its shapes, such as a mask */
} ig_specialization;

/* The binding offset that stands for the runner's fault word. */
#define IG_FAULT_WORD UINT64_MAX

static inline const ig_limits *ig_program_limits(const ingot_program *program)
{
    return &program->limits;
}

/* Null unless that input or output, counted as in `texel_maps`, is an image. */
static inline const ig_texel_map *
ig_specialization_texel_map(const ig_specialization *specialization, size_t number)
{
    const ig_texel_map *map =
        specialization->texel_maps ? &specialization->texel_maps[number] : NULL;
    return map && map->image.format ? map : NULL;
}

/* ---- Locking (program.c) ---- */

/* Runs `body` under the program's mutex. It may raise in the program's arena. */
IG_MUST_CHECK ingot_status ig_program_protect(ingot_program *program, void (*body)(void *),
                                              void *context, ingot_error *error);
/* The same, but `body` may raise in `arena` too, and either error is raised again in `arena`. */
void ig_with_program_mutex(ingot_program *program, ig_arena *arena, void (*body)(void *),
                           void *context);
/* Runs `body`, which may raise in `arena`, while holding `lock`. */
void ig_with_lock(ig_lock *lock, ig_arena *arena, void (*body)(void *), void *context);

/* ---- Creating a specialization (specialization.c) ---- */

/* What selects a specialization. The inputs have been checked; the other fields may be null. */
typedef struct ig_request {
    const ingot_tensor *inputs;
    const ig_texel_map *texel_maps;
    const struct ig_link *links;
    bool declares;        /* the shapes, as ingot_program_declare_shapes does */
    bool refuses_padding; /* since a plan with dynamic sizes has failed */
} ig_request;

/* Whether its plan must have no dynamic sizes. */
bool ig_request_is_exact(const ingot_program *program, const ig_request *request);
ig_key ig_request_shapes_key(const ig_model *model, const ig_request *request,
                             const ig_dynamic_axes *sizes);
ig_key ig_request_cache_key(const ig_model *model, const ig_request *request);
/* It has no segments yet. */
IG_MUST_CHECK ingot_status ig_specialization_create(ingot_program *program,
                                                    const ig_request *request,
                                                    const ig_dynamic_axes *sizes,
                                                    ig_specialization **specialization,
                                                    ingot_error *error);
void ig_specialization_release(ig_specialization *specialization);

/* ---- The program's cache of specializations (plan_cache.c) ---- */

/* Finds or adds a specialization. The caller gets a reference to it, and becomes one of its users,
 * which keeps it in the cache. */
IG_MUST_CHECK ingot_status ig_specialization_acquire(ingot_program *program,
                                                     const ig_request *request,
                                                     ig_specialization **specialization,
                                                     ingot_error *error);
/* Ends that use. The reference remains. */
void ig_specialization_leave(ig_specialization *specialization);
/* Call at the end of a trace. Updates `bytes`, and evicts other plans to stay within the budget. */
void ig_specialization_measure(ig_specialization *specialization);
/* Releases it, and evicts it too unless another runner keeps it. */
void ig_specialization_discard(ig_specialization *specialization);
/* Evicts the plans that no runner keeps. */
void ig_program_trim(ingot_program *program);
/* Marks every specialization to be planned again at its next use. */
void ig_program_outdate(ingot_program *program);
/* The same, for a caller that holds the program's mutex. */
void ig_outdate_specializations(ingot_program *program);

/* ---- Tracing (trace.c) ---- */

/* Runs a segment that is not the last, and gives the value that it was to read back. */
typedef ingot_status (*ig_segment_runner)(void *context, size_t depth, const ig_segment *segment,
                                          const void **answer, ingot_error *error);

/* The run that a trace is for. With no `run`, the trace stops after the first segment. */
typedef struct ig_trace_client {
    ig_segment_runner run;
    void *context;
    int64_t *symbols; /* IG_MAX_SYMBOLS of them, with the inputs' filled in; or null for none */
    struct ig_revision *revision; /* needed with links */
} ig_trace_client;

/* The segment after `parent` (null for the first), if it has been planned. It sets the symbols that
 * come from the answer (answers.c). */
ig_segment *ig_specialization_next(const ig_specialization *specialization,
                                   const ig_segment *parent, const void *answer, int64_t *symbols);
/* Lowers the model, plans the segments that are missing, and gives the last one, or null if it
 * stopped. Takes the specialization's lock. */
IG_MUST_CHECK ingot_status ig_specialization_trace(ig_specialization *specialization,
                                                   const ig_trace_client *client,
                                                   const ig_segment **last, ingot_error *error);

static inline ig_location ig_segment_result(const ig_segment *segment, size_t index)
{
    return segment->locations[segment->plan->results[index]];
}

/* ---- Steps of planning a segment. They raise in the specialization's arena, under its lock.
 * ---- */

/* Evaluates a constant into `result`, which is aligned. The history lives in `arena`, which is also
 * that of the indices. Returns as ig_cpu_run does, and describes a bad index in `bad_index`,
 * unless that is null (fold.c). */
uint32_t ig_fold(ig_arena *arena, ig_index_pool *indices, ig_pool *pool, ig_fold_history *history,
                 ig_value *value, void *result, ig_bad_index *bad_index);
/* The same, into the graph's arena; it raises for a bad index. */
const void *ig_fold_new(ig_graph *g, ig_pool *pool, ig_fold_history *history, ig_value *value);
/* Returns the location of each of the plan's storages, uploading the weights that no specialization
 * has yet. Returns null if some overflow float16: the next plan keeps those in float32
 * (weights.c). */
const ig_location *ig_place_storages(ig_specialization *specialization, ig_index_pool *indices,
                                     const ig_plan *plan);
void ig_weight_buffer_release(ig_device *device, struct ig_weight_buffer *buffer);
/* Binds and compiles the segment's groups. False if one needs too many bindings (dispatch.c). */
bool ig_prepare_dispatches(ig_specialization *specialization, ig_segment *segment,
                           bool is_parametric);
/* Gives each dispatch its compiled kernel, compiling those that the program lacks. False if the
 * driver has refused any, or if some were new and any spills (kernels.c). */
bool ig_attach_kernels(ig_specialization *specialization, ig_segment *segment);
/* The caller supplies the memo. */
ig_target ig_program_target(ingot_program *program, bool is_parametric);
/* Fills in a dispatch's bindings, parameters and grid from a launch, but not its compiled
 * kernel. */
void ig_dispatch_launch(ig_arena *arena, ig_dispatch *dispatch, const ig_launch *launch,
                        const struct ig_binding_plan *bindings);

#endif
