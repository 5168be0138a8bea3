#include "formats/methods.h"

#include <string.h>

size_t ig_choose_method(ig_model *model, const char *const *names, size_t count, const char *wanted)
{
    model->methods = names;
    model->method_count = count;
    ig_text all = {0};
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(names[i], wanted))
            return i;
        if (all.length < sizeof(ingot_error))
            ig_append(&model->arena, &all, "%s'%.100s'", i ? ", " : "", names[i]);
    }
    ig_raise(&model->arena, INGOT_INVALID_INPUT, "it has no method '%s'; choose one of %s", wanted,
             all.chars);
}
