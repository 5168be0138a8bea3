/* The named values that a model's file carries for applications. */
#include "model/model.h"

void ig_model_add_metadata(ig_model *model, const char *name, const char *value, size_t size)
{
    ig_key key = ig_key_of_text(name);
    ingot_metadata *entry = ig_table_get(&model->metadata_by_name, key);
    if (!entry) {
        entry = IG_NEW(&model->arena, ingot_metadata, 1);
        ig_table_put(&model->arena, &model->metadata_by_name, key, entry);
        IG_PUSH(&model->arena, model->metadata, entry);
    }
    *entry = (ingot_metadata){.name = name, .value = value, .size = size};
}
