#include "runtime/program/tuned.h"

#include <stdlib.h>
#include <string.h>

#include "formats/package/package.h"

ig_key ig_tuning_key(const ingot_program *program, ig_key launch)
{
    const ig_limits *l = &program->limits;
    ig_key key = IG_KEY(launch.low, launch.high, l->cores, l->panel_columns, l->panel_depth,
                        l->max_invocations, l->max_shared_bytes, l->max_groups, l->subgroup_size,
                        l->matrix_rows, l->matrix_columns, l->matrix_depth, l->has_byte_stores,
                        l->has_short_stores, l->compiles_slowly, program->options.precision,
                        program->options.flags & INGOT_COMPILE_NO_SHARED_TILES,
                        program->device->device->facts.code.language);
    return ig_key_join(key, ig_key_of_text(INGOT_VERSION));
}

uint32_t ig_schedule_mark(const ig_launch *launch)
{
    return (uint32_t)ig_key_of_text(launch->schedule).low + launch->schedule_count;
}

static ig_key entry_key(const ingot_device *device, ig_key key)
{
    const ig_device_facts *facts = &device->device->facts;
    return ig_key_join(key,
                       ig_key_join(ig_key_of_text(facts->name), ig_key_of_text(facts->driver)));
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

static bool read_target(const ig_package_target *target, ig_key key, ig_pick *pick)
{
    const ig_package_schedule *found = target ? ig_table_get(&target->schedules_by_key, key) : NULL;
    if (!found || found->count * sizeof *found->choices != sizeof *pick)
        return false;
    memcpy(pick, found->choices, sizeof *pick);
    return true;
}

ig_tuning ig_tuning_find(const ingot_program *program, ig_key key)
{
    for (const ig_findings *f = atomic_load(&program->device->findings); f; f = f->older) {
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

void ig_findings_publish(ingot_device *device, ig_findings *findings)
{
    findings->older = atomic_load(&device->findings);
    while (!atomic_compare_exchange_weak(&device->findings, &findings->older, findings))
        continue;
}

void ig_findings_free(ig_findings *findings)
{
    for (ig_findings *older; findings; findings = older) {
        older = findings->older;
        ig_arena_free(&findings->arena);
        free(findings);
    }
}
