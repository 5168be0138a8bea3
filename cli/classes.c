#include "classes.h"

#include "array.h"
#include "files.h"
#include "metadata.h"
#include "text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static ingot_status read_labels(const char *path, size_t classes, cJSON **labels,
                                ingot_error *error)
{
    file_contents file = {0};
    ingot_status status = read_file(path, &file, error);
    if (status == INGOT_OK && (strlen(file.data) != file.size || !is_utf8(file.data)))
        status = FAIL(error, INGOT_INVALID_INPUT, "%s is not UTF-8 text; save it as UTF-8", path);
    if (status == INGOT_OK)
        *labels = labels_of_lines(file.data);
    free(file.data);
    TRY(status);
    /* A title, a blank line or a background class would shift every answer. */
    const size_t count = (size_t)cJSON_GetArraySize(*labels);
    if (count != classes)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "%s has %zu lines, and the model scores %zu classes; it needs one line for "
                    "each, and no others",
                    path, count, classes);
    return INGOT_OK;
}

static ingot_status find_labels(const ingot_model *model, const char *path, size_t classes,
                                ranking *result, ingot_error *error)
{
    if (path)
        TRY(read_labels(path, classes, &result->label_list, error));
    else
        result->label_list = labels_of_metadata(model, classes);
    if (!result->label_list)
        return INGOT_OK;
    const char **next = result->labels = allocate_zeroed(classes, sizeof *result->labels);
    for (const cJSON *label = result->label_list->child; label; label = label->next)
        *next++ = label->valuestring;
    return INGOT_OK;
}

/* The highest score first, NaNs last, and ties by index. */
static int compare_classes(const void *first, const void *second)
{
    const ranked_class *a = first, *b = second;
    if (a->score > b->score || (isnan(b->score) && !isnan(a->score)))
        return -1;
    if (a->score < b->score || (isnan(a->score) && !isnan(b->score)))
        return 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Scores that are already a distribution stay as they are; any others go through a softmax. */
static void add_probabilities(ranked_class *sorted, size_t count)
{
    double sum = 0, exponential_sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += sorted[i].score;
        exponential_sum += exp(sorted[i].score - sorted[0].score);
    }
    const bool is_distribution = sorted[count - 1].score >= 0 && fabs(sum - 1) < 0.01;
    for (size_t i = 0; i < count; i++)
        sorted[i].probability = is_distribution
                                    ? sorted[i].score
                                    : exp(sorted[i].score - sorted[0].score) / exponential_sum;
}

ingot_status rank_classes(const ingot_model *model, const ingot_tensor *scores, size_t top,
                          const char *label_path, ranking *result, ingot_error *error)
{
    size_t classes = 1;
    for (int axis = 0; axis < scores->rank; axis++)
        classes = scores->shape[axis] > 1 ? (size_t)scores->shape[axis] : classes;
    if (classes < 2)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "--top needs a score for each class, and the first output is %s",
                    shape_phrase(scores->rank, scores->shape, NULL).text);
    TRY(find_labels(model, label_path, classes, result, error));
    result->rows = tensor_count(scores) / classes;
    result->per_row = top < classes ? top : classes;
    result->best = allocate_zeroed(result->rows * result->per_row, sizeof *result->best);
    ranked_class *all = allocate_zeroed(classes, sizeof *all);
    for (size_t row = 0; row < result->rows; row++) {
        for (size_t i = 0; i < classes; i++)
            all[i] = (ranked_class){.index = i, .score = tensor_get(scores, row * classes + i)};
        qsort(all, classes, sizeof *all, compare_classes);
        add_probabilities(all, classes);
        memcpy(result->best + row * result->per_row, all, result->per_row * sizeof *all);
    }
    free(all);
    return INGOT_OK;
}

void ranking_free(ranking *result)
{
    free(result->best);
    cJSON_Delete(result->label_list);
    free(result->labels);
}

void print_ranking(const ranking *result)
{
    const ranked_class *each = result->best;
    for (size_t row = 0; row < result->rows; row++) {
        print_line("%s", "");
        if (result->rows > 1)
            print_line("row %zu", row);
        for (size_t place = 1; place <= result->per_row; place++, each++) {
            print_text("%2zu. %5.1f%%  ", place, 100 * each->probability);
            if (result->labels)
                print_text("%s  ", result->labels[each->index]);
            print_line("(class %zu, score %.4g)", each->index, each->score);
        }
    }
}

cJSON *ranking_json(const ranking *result)
{
    cJSON *rows = cJSON_CreateArray();
    const ranked_class *each = result->best;
    for (size_t row = 0; row < result->rows; row++) {
        cJSON *classes = cJSON_CreateArray();
        cJSON_AddItemToArray(rows, classes);
        for (size_t place = 0; place < result->per_row; place++, each++) {
            cJSON *object = json_append_object(classes);
            json_add_count(object, "index", each->index);
            if (result->labels)
                json_add_text(object, "label", result->labels[each->index]);
            cJSON_AddNumberToObject(object, "score", each->score);
            cJSON_AddNumberToObject(object, "probability", each->probability);
        }
    }
    return rows;
}
