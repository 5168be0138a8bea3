/* A classifier's answer: --top and --labels. */
#ifndef CLI_CLASSES_H
#define CLI_CLASSES_H

#include <cJSON.h>
#include <ingot/ingot.h>

typedef struct ranked_class {
    size_t index;
    double score, probability;
} ranked_class;

typedef struct ranking {
    size_t rows, per_row;
    ranked_class *best; /* rows by per_row, the best first */
    cJSON *label_list;
    const char **labels; /* the list's strings; null if the classes have no names */
} ranking;

/* The classes lie along the last axis longer than 1. If `label_path` is null, their names come
 * from the model's metadata. Call ranking_free whatever this returns. */
ingot_status rank_classes(const ingot_model *model, const ingot_tensor *scores, size_t top,
                          const char *label_path, ranking *result, ingot_error *error);
void ranking_free(ranking *result);
void print_ranking(const ranking *result);
cJSON *ranking_json(const ranking *result);

#endif
