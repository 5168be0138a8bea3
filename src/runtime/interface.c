/* The public calls that describe a model's defaults and packed values, and override defaults. */
#include <string.h>

#include "formats/package/package.h"
#include "model/packing.h"
#include "runtime/derive.h"

ingot_packing ingot_model_input_packing(const ingot_model *model, size_t index)
{
    return model ? ig_model_packing(model->model, false, index) : (ingot_packing){0};
}

ingot_packing ingot_model_output_packing(const ingot_model *model, size_t index)
{
    return model ? ig_model_packing(model->model, true, index) : (ingot_packing){0};
}

const ingot_value_info *ingot_model_default(const ingot_model *model, size_t index)
{
    return model && index < model->model->defaults.count ? &model->model->defaults.items[index].info
                                                         : NULL;
}

/* Removes it from the list, in which a damaged file may have it twice. */
static ig_default take_default(ig_model *model, const char *name)
{
    ig_default *all = model->defaults.items;
    size_t count = model->defaults.count, found = 0;
    while (found < count && strcmp(all[found].info.name, name) != 0)
        found++;
    if (found == count)
        ig_raise(&model->arena, INGOT_INVALID_INPUT, "%s has no input '%s' with a default",
                 model->source, name);
    const ig_default taken = all[found];
    model->defaults.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (all[i].id != taken.id)
            all[model->defaults.count++] = all[i];
    }
    return taken;
}

static void override(void *context)
{
    const ig_derivation *d = context;
    ig_model *model = d->model;
    model->defaults.items =
        IG_COPY(&model->arena, ig_default, model->defaults.items, model->defaults.count);
    if (model->package) { /* whose shapes are for fewer inputs */
        ig_package *package = IG_COPY(&model->arena, ig_package, model->package, 1);
        package->info.input_set_count = 0;
        model->package = package;
    }
    ig_new_ports ports = ig_insert_ports(d, false);
    for (size_t i = 0; i < d->count; i++) {
        ig_default taken = take_default(model, d->names[i]);
        ports.ids[i] = taken.id;
        ports.infos[i] = taken.info;
        model->values.items[taken.id].weights = NULL;
    }
}

ingot_status ingot_model_override(ingot_model *model, const char *const *names, size_t count,
                                  ingot_model **overridden, ingot_error *error)
{
    IG_REQUIRE(overridden, error);
    *overridden = NULL;
    IG_REQUIRE(model, error);
    return ig_derive_model(model, override, names, count, overridden, error);
}
