/* Looks up and saves autotuning results. */
#include "runtime/program/tuning_results.h"

#include <stdlib.h>
#include <string.h>

#include "formats/package/package.h"

ig_key ig_tuning_key(const ingot_program *program, ig_key launch)
{
    const ig_limits *l = &program->limits;
    ig_key key = IG_KEY(
        launch.low, launch.high, l->cores, l->panel_n, l->panel_k, l->max_invocations,
        l->max_shared_bytes, l->max_groups, l->subgroup_size, l->mma_m, l->mma_n, l->mma_k,
        l->byte_mma_k, l->features, l->has_byte_stores, l->has_short_stores, l->compiles_slowly,
        l->core.thread_registers, l->core.registers, l->core.has_shared_memory,
        program->options.precision, program->options.flags & INGOT_COMPILE_NO_SHARED_TILES,
        program->device->device->properties.code.language);
    return ig_key_join(key, ig_key_of_text(INGOT_VERSION));
}

uint32_t ig_schedule_fingerprint(const ig_launch *launch)
{
    return (uint32_t)ig_key_of_text(launch->schedule).low + launch->schedule_count;
}

static ig_key entry_key(const ingot_device *device, ig_key key)
{
    const ig_device_properties *properties = &device->device->properties;
    return ig_key_join(
        key, ig_key_join(ig_key_of_text(properties->name), ig_key_of_text(properties->driver)));
}

static bool read_entry(const ingot_device *device, ig_key key, ig_tuning *tuning)
{
    size_t size;
    void *entry = ig_store_get(device->cache.store, entry_key(device, key), &size);
    bool is_found = entry && size == sizeof *tuning;
    if (is_found)
        memcpy(tuning, entry, size);
    free(entry);
    return is_found;
}

static bool read_target(const ig_package_target *target, ig_key key, ig_schedule_choice *choice)
{
    const ig_package_schedule *found = target ? ig_table_get(&target->schedules_by_key, key) : NULL;
    if (!found || found->count * sizeof *found->choices != sizeof *choice)
        return false;
    memcpy(choice, found->choices, sizeof *choice);
    return true;
}

ig_tuning ig_tuning_find(const ingot_program *program, ig_key key)
{
    for (const ig_tuning_results *f = atomic_load(&program->device->tuning_results); f;
         f = f->older) {
        const ig_tuning *found = ig_table_get(&f->by_key, key);
        if (found)
            return *found;
    }
    ig_tuning tuning = {0};
    const ig_package *package = program->model->model->package;
    bool is_found = read_entry(program->device, key, &tuning) ||
                    read_target(program->stored, key, &tuning.chosen);
    /* The key holds the limits, so another target answers only if it is for a device like this. */
    for (size_t i = 0; package && i < package->targets.count && !is_found; i++)
        is_found = read_target(&package->targets.items[i], key, &tuning.chosen);
    return tuning;
}

void ig_tuning_save(ingot_device *device, ig_key key, const ig_tuning *tuning)
{
    ig_store_put(device->cache.store, entry_key(device, key), tuning, sizeof *tuning);
}

void ig_tuning_results_publish(ingot_device *device, ig_tuning_results *results)
{
    results->older = atomic_load(&device->tuning_results);
    while (!atomic_compare_exchange_weak(&device->tuning_results, &results->older, results))
        continue;
}

void ig_tuning_results_free(ig_tuning_results *results)
{
    for (ig_tuning_results *older; results; results = older) {
        older = results->older;
        ig_arena_free(&results->arena);
        free(results);
    }
}
