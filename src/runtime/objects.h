/* The structs behind the public handles for models, devices and programs, and the helpers that all
 * public calls share: reference counts, null checks and option structs. */
#ifndef IG_RUNTIME_OBJECTS_H
#define IG_RUNTIME_OBJECTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/lock.h"
#include "devices/device.h"
#include "kernels/generate.h"
#include "model/model.h"
#include "runtime/device_info.h"

struct ingot_model {
    atomic_size_t references;
    ig_model *model;
    ingot_model *lender; /* another, whose memory this one points into; or null */
};

struct ingot_device {
    atomic_size_t references;
    ig_device *device;
    ig_pool *pool;
    ig_logger logger;
    ig_cache cache;
    ingot_device_info info;
    ig_device_texts texts;
    uint32_t disabled_features; /* as the user asked */
    const char *profile; /* whose limits it is held to, unless its driver sees to that; or null */
    atomic_uint_least64_t allocation_count;
    _Atomic(struct ig_tuning_results *) tuning_results; /* the newest first */
};

typedef IG_LIST(ig_kernel *) ig_kernel_list;

struct ingot_program {
    atomic_size_t references;
    ingot_model *model;
    ingot_device *device;
    ingot_compile_options options;
    bool is_dry_run;     /* see ig_dry_run */
    bool checks_weights; /* for values that overflow float16, which takes reading them */
    ig_limits limits;    /* the device's, or those of the profile whose stored kernels it uses */
    const struct ig_package_target *stored; /* in its model's package; or null */

    /* Threads plan side by side. These two are taken only by a plan that lacks kernels, or weights
     * of the model, so that two threads never make the same ones. */
    ig_lock compile_lock, upload_lock;

    /* Guards the fields below, and each specialization's table of weights. Runs take it, so it is
     * never held while planning, compiling, calling a device or calling back. */
    pthread_mutex_t mutex;
    struct ig_specialization *specializations; /* the most recently used first */
    ig_arena arena;
    ig_table kernels_by_key;
    ig_kernel_list kernels;
    ig_table refusals;              /* from a kernel's key to the driver's error */
    atomic_uint reported_fallbacks; /* see fallback.c */
    size_t stored_kernel_count;
    size_t plan_count;
    struct ig_planner *planners;
    struct ig_shape_history *shapes;    /* see dynamic_axes.h */
    ig_table answers;                   /* see answers.h */
    const struct ig_fp32_choices *fp32; /* replaced whole, so a plan can go on reading it */
    ingot_program *steps;               /* what its generators run; null until there is one */
};

static inline void ig_retain(atomic_size_t *references)
{
    atomic_fetch_add(references, 1);
}

/* Returns whether that was the last reference. */
static inline bool ig_release(atomic_size_t *references)
{
    return atomic_fetch_sub(references, 1) == 1;
}

/* Fails if a public function was passed null. */
#define IG_REQUIRE(argument, error)                                                     \
    do {                                                                                \
        if (!(argument))                                                                \
            return ig_fail(error, INGOT_INVALID_ARGUMENT, "%s: `%s` is null", __func__, \
                           #argument);                                                  \
    } while (0)

/* Copies an option struct of any version, or null, into this version's. */
IG_MUST_CHECK ingot_status ig_read_options(void *options, size_t size, const void *given,
                                           ingot_error *error);

IG_MUST_CHECK ingot_status ig_read_compile_options(ingot_compile_options *options,
                                                   const ingot_compile_options *given,
                                                   ingot_error *error);

/* A model with nothing in it yet. It keeps `lender` alive, if there is one. */
IG_MUST_CHECK ingot_status ig_create_empty_model(ingot_model *lender, ingot_model **model,
                                                 ingot_error *error);

/* Does all that ingot_compile does but touch the device: no weights are uploaded, and the kernels
 * are generated but not compiled. The program has its plans, and cannot run. Only with
 * `checks_weights` does it find the weights that must stay in float32, as a real program does. */
IG_MUST_CHECK ingot_status ig_dry_run(ingot_model *model, ingot_device *device,
                                      const ingot_compile_options *options, bool checks_weights,
                                      ingot_program **program, ingot_error *error);

/* Opens the application's own device through the named driver's `adopt`. */
IG_MUST_CHECK ingot_status ig_adopt_device(const char *api, void *own,
                                           const ingot_device_options *options,
                                           ingot_device **device, ingot_error *error);

#endif
