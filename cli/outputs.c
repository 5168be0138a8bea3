#include "outputs.h"

#include "npy.h"
#include "text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* It leaves room for suffixes within the 255 bytes that file systems allow a name. */
enum { MAX_STEM = 200 };

output_file name_output(const char *name, size_t index, ingot_tensor tensor)
{
    return (output_file){*name ? format_text("%s", name) : format_text("output_%zu", index),
                         .tensor = tensor};
}

static char *plain_stem(const char *name)
{
    char *stem = allocate_zeroed(MAX_STEM + 1, 1);
    for (size_t length = 0; *name && length < MAX_STEM; name++) {
        const bool continues_character = ((unsigned char)*name & 0xc0) == 0x80 && length;
        if (isalnum((unsigned char)*name) || *name == '-' || *name == '.')
            stem[length++] = *name;
        else if (!continues_character)
            stem[length++] = '_';
    }
    return stem;
}

/* An output whose name needs no change has first claim to it. Some file systems ignore case. */
static bool is_stem_taken(const output_file *outputs, size_t count, size_t index, const char *stem)
{
    const bool is_own_name = strcmp(stem, outputs[index].name) == 0;
    for (size_t i = 0; i < count; i++) {
        const output_file *other = &outputs[i];
        if (i < index ? strcasecmp(stem, other->stem) == 0
                      : !is_own_name && strcasecmp(stem, other->name) == 0)
            return true;
    }
    return false;
}

ingot_status save_outputs(const char *folder, output_file *outputs, size_t count,
                          ingot_error *error)
{
    TRY(make_folder(folder, error));
    for (size_t i = 0; i < count; i++) {
        output_file *each = &outputs[i];
        char *plain = plain_stem(each->name);
        each->stem = format_text("%s", plain);
        for (size_t suffix = 2; is_stem_taken(outputs, count, i, each->stem); suffix++) {
            free(each->stem);
            each->stem = format_text("%s_%zu", plain, suffix);
        }
        free(plain);
        each->path = format_text("%s/%s.npy", folder, each->stem);
        TRY(npy_write(each->path, &each->tensor, error));
    }
    return INGOT_OK;
}

void free_outputs(output_file *outputs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(outputs[i].name);
        free(outputs[i].stem);
        free(outputs[i].path);
    }
    free(outputs);
}

void print_output_heading(const output_file *output)
{
    const ingot_tensor *tensor = &output->tensor;
    print_line("output   %s: %s %s%s%s", output->name, ingot_type_name(tensor->type),
               shape_phrase(tensor->rank, tensor->shape, NULL).text, output->path ? " -> " : "",
               output->path ? output->path : "");
}

cJSON *json_append_output(cJSON *list, const output_file *output)
{
    const ingot_tensor *tensor = &output->tensor;
    cJSON *object = json_append_object(list);
    json_add_value(
        object, &(ingot_value_info){output->name, tensor->type, tensor->rank, tensor->shape, NULL});
    if (output->path)
        json_add_text(object, "file", output->path);
    return object;
}
