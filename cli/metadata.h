/* A model's metadata: as `inspect` shows it, and as the names of a classifier's classes. */
#ifndef CLI_METADATA_H
#define CLI_METADATA_H

#include <cJSON.h>
#include <ingot/ingot.h>

void print_metadata(const ingot_model *model);
void json_add_metadata(cJSON *report, const ingot_model *model);

/* A list of strings, one for each line. This cuts the text up. */
cJSON *labels_of_lines(char *text);
/* A list of exactly `classes` strings, or null if no entry holds one. */
cJSON *labels_of_metadata(const ingot_model *model, size_t classes);

#endif
