#include "outputs.h"

#include "npy.h"
#include "text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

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

/* Who uses a file name. Case is ignored, because some file systems ignore it. */
typedef struct claim {
    char *text;
    bool is_taken;
    size_t owners_end; /* 1 + the last output that has it as its name */
    size_t suffixes;   /* that have been tried on it */
} claim;

/* A hash table with room to spare for each output's name, plain stem and stem. */
typedef struct claims {
    claim *entries;
    size_t capacity;
} claims;

static claim *find_claim(claims all, const char *text)
{
    uint64_t hash = 0;
    for (const char *c = text; *c; c++)
        hash = (hash + (unsigned)tolower((unsigned char)*c)) * UINT64_C(0x9e3779b97f4a7c15);
    size_t at = (size_t)(hash >> 32) % all.capacity;
    while (all.entries[at].text && strcasecmp(all.entries[at].text, text) != 0)
        at = (at + 1) % all.capacity;
    if (!all.entries[at].text)
        all.entries[at].text = format_text("%s", text);
    return &all.entries[at];
}

/* An output whose name needs no change has first claim to it. */
static char *choose_stem(claims all, const char *name, size_t index)
{
    char *plain = plain_stem(name), *stem = format_text("%s", plain);
    claim *const first = find_claim(all, plain), *own = first;
    while (own->is_taken || (own->owners_end > index && strcmp(stem, name) != 0)) {
        free(stem);
        stem = format_text("%s_%zu", plain, 2 + first->suffixes++);
        own = find_claim(all, stem);
    }
    own->is_taken = true;
    free(plain);
    return stem;
}

static void choose_stems(output_file *outputs, size_t count)
{
    claims all = {allocate_zeroed(4 * count + 1, sizeof(claim)), 4 * count + 1};
    for (size_t i = 0; i < count; i++)
        find_claim(all, outputs[i].name)->owners_end = i + 1;
    for (size_t i = 0; i < count; i++)
        outputs[i].stem = choose_stem(all, outputs[i].name, i);
    for (size_t at = 0; at < all.capacity; at++)
        free(all.entries[at].text);
    free(all.entries);
}

static ingot_status save_in_folder(const char *folder, output_file *outputs, size_t count,
                                   ingot_error *error)
{
    TRY(make_folder(folder, error));
    choose_stems(outputs, count);
    for (size_t i = 0; i < count; i++) {
        output_file *each = &outputs[i];
        each->path = format_text("%s/%s.npy", folder, each->stem);
        TRY(npy_write(each->path, &each->tensor, error));
    }
    return INGOT_OK;
}

static ingot_status save_as(const char *path, output_file *output, ingot_error *error)
{
    char *folder = parent_of(path);
    const ingot_status status = *folder ? make_folder(folder, error) : INGOT_OK;
    free(folder);
    TRY(status);
    output->path = format_text("%s", path);
    return npy_write(path, &output->tensor, error);
}

static bool names_npy_file(const char *path)
{
    const char *extension = strrchr(path, '.');
    struct stat found;
    return extension && strcasecmp(extension, ".npy") == 0 &&
           !(stat(path, &found) == 0 && S_ISDIR(found.st_mode));
}

ingot_status save_outputs(const char *path, output_file *outputs, size_t count, ingot_error *error)
{
    if (!names_npy_file(path))
        return save_in_folder(path, outputs, count, error);
    if (count == 1)
        return save_as(path, outputs, error);
    print_notice("there are %zu outputs, so %s is a folder with a file for each", count, path);
    return save_in_folder(path, outputs, count, error);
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
