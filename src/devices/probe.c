/* Runs the probe, finds the features to blame when it fails, and remembers the verdict. */
#include "devices/probe.h"

#include <stdlib.h>
#include <string.h>

#include "devices/probe_kernel.h"

/* Raise this when a check is added or changed, so that cached verdicts no longer count. */
enum { PROBE_REVISION = 1 };

/* ---- One run ---- */

enum { MAX_KERNELS = 2 };

typedef struct probe_run {
    ig_device *device;
    uint32_t checks;
    ig_arena arena;
    ig_probe_kernel probe;
    uint32_t *results;
    ig_span input, output;
    ig_kernel *kernel;
    ig_commands *commands;
} probe_run;

static void prepare(void *context)
{
    probe_run *r = context;
    r->probe = ig_build_probe(&r->arena, &r->device->properties.limits, r->checks);
    r->results = IG_NEW(&r->arena, uint32_t, r->probe.expected.count);
    for (size_t i = 0; i < r->probe.expected.count; i++)
        r->results[i] = IG_PROBE_UNWRITTEN;
}

static ingot_status upload(ig_device *device, const uint32_t *words, size_t count, ig_span *span,
                           ingot_error *error)
{
    span->bytes = count * sizeof *words;
    IG_TRY(device->ops->buffer_create(device, span->bytes, IG_MEMORY_DEVICE, &span->buffer, error));
    return device->ops->write(device, *span, words, error);
}

static ingot_status record(probe_run *r, ingot_error *error)
{
    uint64_t half = r->probe.chain_bytes;
    ig_span bindings[2][IG_PROBE_BINDINGS];
    for (uint64_t odd = 0; odd < 2; odd++) {
        ig_span *own = bindings[odd];
        own[IG_PROBE_INPUT] = r->input;
        own[IG_PROBE_ANSWERS] = (ig_span){r->output.buffer, 2 * half, r->output.bytes - 2 * half};
        own[IG_PROBE_CHAIN_FROM] = (ig_span){r->output.buffer, odd * half, half};
        own[IG_PROBE_CHAIN_TO] = (ig_span){r->output.buffer, (1 - odd) * half, half};
    }
    ig_step steps[IG_PROBE_DISPATCHES];
    uint32_t numbers[IG_PROBE_DISPATCHES];
    for (uint32_t i = 0; i < IG_PROBE_DISPATCHES; i++) {
        numbers[i] = i;
        steps[i] = (ig_step){.kernel = r->kernel,
                             .bindings = bindings[i % 2],
                             .binding_count = IG_PROBE_BINDINGS,
                             .params = &numbers[i],
                             .param_count = r->probe.code->param_count,
                             .tensor_maps = r->probe.tensor_maps,
                             .groups = {IG_PROBE_GROUPS, 1, 1},
                             .waits = true};
    }
    ig_recording recording = {.steps = steps, .count = IG_PROBE_DISPATCHES};
    return r->device->ops->record(r->device, &recording, &r->commands, error);
}

static ingot_status compare(const probe_run *r, ingot_error *error)
{
    const uint32_t *expected = r->probe.expected.items;
    size_t at = 0;
    for (int check = 0; check < IG_PROBE_CHECK_COUNT; check++) {
        for (; at < r->probe.ends[check]; at++) {
            if (r->results[at] != expected[at])
                return ig_fail(error, INGOT_DEVICE_ERROR, "%s gave %#" PRIx32 ", not %#" PRIx32,
                               ig_describe_probe_check(check)->name, r->results[at], expected[at]);
        }
    }
    return INGOT_OK;
}

static ingot_status execute(probe_run *r, ingot_error *error)
{
    ig_device *device = r->device;
    const ig_device_ops *ops = device->ops;
    IG_TRY(upload(device, r->probe.input.items, r->probe.input.count, &r->input, error));
    IG_TRY(upload(device, r->results, r->probe.expected.count, &r->output, error));
    IG_TRY(record(r, error));
    IG_TRY(ops->submit(device, r->commands, error));
    IG_TRY(ops->wait(device, r->commands, error));
    IG_TRY(ops->read(device, r->output, r->results, error));
    return compare(r, error);
}

/* The kernels compile side by side. */
static ingot_status execute_all(ig_device *device, probe_run *runs, size_t count,
                                ingot_error *error)
{
    const kir_kernel *codes[MAX_KERNELS];
    ig_kernel *kernels[MAX_KERNELS];
    for (size_t i = 0; i < count; i++) {
        IG_TRY(ig_protect(&runs[i].arena, prepare, &runs[i], error));
        codes[i] = runs[i].probe.code;
    }
    IG_TRY(device->ops->compile(device, codes, count, kernels, error));
    for (size_t i = 0; i < count; i++)
        runs[i].kernel = kernels[i];
    for (size_t i = 0; i < count; i++)
        IG_TRY(execute(&runs[i], error));
    return INGOT_OK;
}

static void release(probe_run *r)
{
    ig_device *device = r->device;
    if (r->commands)
        device->ops->commands_destroy(device, r->commands);
    if (r->input.buffer)
        device->ops->buffer_destroy(device, r->input.buffer);
    if (r->output.buffer)
        device->ops->buffer_destroy(device, r->output.buffer);
    if (r->kernel)
        device->ops->kernel_destroy(device, r->kernel);
    ig_arena_free(&r->arena);
}

/* `checks` has a bit for each, and is not 0. */
static ingot_status run_checks(ig_device *device, uint32_t checks, ingot_error *error)
{
    uint32_t alone = 0;
    for (int i = 0; i < IG_PROBE_CHECK_COUNT; i++)
        alone |= (uint32_t)(ig_describe_probe_check(i)->feature == IG_OPTIONAL_INT8_MATRICES) << i;
    probe_run runs[MAX_KERNELS];
    size_t count = 0;
    if (checks & ~alone)
        runs[count++] = (probe_run){.device = device, .checks = checks & ~alone};
    if (checks & alone)
        runs[count++] = (probe_run){.device = device, .checks = alone};
    ingot_status status = execute_all(device, runs, count, error);
    for (size_t i = 0; i < count; i++)
        release(&runs[i]);
    return status;
}

/* A bit for each check that the device must pass as it now is. */
static uint32_t due_checks(const ig_device_properties *properties)
{
    uint32_t due = 0;
    for (int i = 0; i < IG_PROBE_CHECK_COUNT; i++) {
        const ig_probe_check *check = ig_describe_probe_check(i);
        if (check->feature & ig_features_in_use(properties) ||
            check->required_in >> properties->code.language & 1)
            due |= 1U << i;
    }
    return due;
}

static ingot_status name_device(const ig_device *device, ingot_status status, ingot_error *error)
{
    if (status != INGOT_OK)
        ig_error_context(error, "%s failed its self-test", device->properties.name);
    return status;
}

ingot_status ig_device_probe(ig_device *device, ingot_error *error)
{
    return name_device(device, run_checks(device, due_checks(&device->properties), error), error);
}

/* ---- Verdicts: the features that failed ---- */

/* Each slot has a verdict in its low half, under 32 bits of its key. */
static atomic_uint_least64_t process_verdicts[64];

static ig_key verdict_key(const ig_device_properties *p)
{
    const ig_limits *l = &p->limits;
    ig_key names = ig_key_join(ig_key_of_text(p->name), ig_key_of_text(p->driver));
    return ig_key_join(ig_key_join(names, ig_key_of_text(INGOT_VERSION)),
                       IG_KEY(PROBE_REVISION, p->build.low, p->build.high, ig_features_in_use(p),
                              p->code.features, l->subgroup_size, l->mma_m, l->mma_n, l->mma_k));
}

static uint64_t tag_of(ig_key key)
{
    return (key.high | 1) << 32;
}

static atomic_uint_least64_t *slot_of(ig_key key)
{
    return &process_verdicts[key.low % IG_COUNT(process_verdicts)];
}

static bool recall_in_process(ig_key key, uint32_t *verdict)
{
    uint64_t slot = atomic_load(slot_of(key));
    *verdict = (uint32_t)slot;
    return slot - *verdict == tag_of(key);
}

static bool recall_from_disk(ig_cache *cache, ig_key key, uint32_t *verdict)
{
    size_t size;
    void *entry = ig_store_get(cache->store, key, &size);
    bool is_known = entry && size == sizeof *verdict;
    if (is_known)
        memcpy(verdict, entry, size);
    free(entry);
    return is_known;
}

/* ---- Vetting ---- */

/* Running out of memory, or losing the device, says nothing about a feature. */
static bool is_a_fault(const ig_device *device, ingot_status status)
{
    return (status == INGOT_DEVICE_ERROR || status == INGOT_LIMIT_EXCEEDED) &&
           !atomic_load(&device->is_lost);
}

static void turn_off(ig_device *device, uint32_t feature, const char *reason,
                     const ig_logger *logger)
{
    ig_turn_off_features(&device->properties, feature);
    ig_log(logger, INGOT_LOG_NOTICE, "turned off %s on %s: %s",
           ig_feature_names[__builtin_ctz(feature)], device->properties.name, reason);
}

/* The checks share kernels, so a sound driver compiles once. If that fails, each check gets
 * a kernel of its own, since one bad feature can spoil the others' answers. */
static ingot_status find_verdict(ig_device *device, const ig_logger *logger, uint32_t *verdict,
                                 ingot_error *error)
{
    const ig_device_properties *properties = &device->properties;
    *verdict = 0;
    ingot_status status = run_checks(device, due_checks(properties), error);
    if (!is_a_fault(device, status))
        return status;
    for (int i = 0; i < IG_PROBE_CHECK_COUNT; i++) {
        uint32_t feature = ig_describe_probe_check(i)->feature & ig_features_in_use(properties);
        if (!feature)
            continue;
        status = run_checks(device, 1U << i, error);
        if (status == INGOT_OK)
            continue;
        if (!is_a_fault(device, status))
            return status;
        turn_off(device, feature, error->message, logger);
        *verdict |= feature;
        /* The fault lies elsewhere if a check that every device must pass still fails. */
        if (due_checks(properties) >> i & 1)
            IG_TRY(run_checks(device, 1U << i, error));
    }
    return run_checks(device, due_checks(properties), error);
}

static ingot_status vet(ig_device *device, ig_cache *cache, ingot_error *error)
{
    ig_key key = verdict_key(&device->properties);
    uint32_t verdict;
    bool is_on_disk = recall_from_disk(cache, key, &verdict);
    if (is_on_disk || recall_in_process(key, &verdict)) {
        for (int i = 0; i < IG_OPTIONAL_COUNT; i++) {
            if (verdict >> i & 1)
                turn_off(device, 1U << i, "it failed the probe earlier", cache->logger);
        }
    } else {
        uint64_t start = ig_now_ns();
        IG_TRY(name_device(device, find_verdict(device, cache->logger, &verdict, error), error));
        ig_log(cache->logger, INGOT_LOG_TRACE, "probed %s in %.2f ms", device->properties.name,
               (double)(ig_now_ns() - start) / 1e6);
        atomic_store(&cache->misses, 0); /* they count the kernels of models */
    }
    atomic_store(slot_of(key), tag_of(key) | verdict);
    if (!is_on_disk) {
        ig_store_put(cache->store, key, &verdict, sizeof verdict);
        ig_cache_tidy(cache);
    }
    return INGOT_OK;
}

ingot_status ig_device_vet(ig_device *device, ig_cache *cache, ingot_error *error)
{
    if (!(ig_features_in_use(&device->properties) & IG_OPTIONAL_PROBE))
        return INGOT_OK;
    ingot_error reason;
    ingot_status status = vet(device, cache, &reason);
    return status == INGOT_OK ? status : ig_fail(error, status, "%s", reason.message);
}
