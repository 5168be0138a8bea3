/* A model's outputs, as lines in a report and as .npy files. */
#ifndef CLI_OUTPUTS_H
#define CLI_OUTPUTS_H

#include <cJSON.h>
#include <ingot/ingot.h>

typedef struct output_file {
    char *name, *stem, *path; /* the last two once it is saved */
    ingot_tensor tensor;
} output_file;

/* One with no name is called by its index. */
output_file name_output(const char *name, size_t index, ingot_tensor tensor);
/* A single output goes to `path` itself if that ends in .npy. Otherwise `path` is a folder, in
 * which each output gets a file with a safe name of its own. */
ingot_status save_outputs(const char *path, output_file *outputs, size_t count, ingot_error *error);
/* Also frees the list. */
void free_outputs(output_file *outputs, size_t count);

void print_output_heading(const output_file *output);
cJSON *json_append_output(cJSON *list, const output_file *output);

#endif
