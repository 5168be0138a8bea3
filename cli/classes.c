#include "classes.h"

#include "array.h"
#include "text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static char *trim(char *text)
{
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text + strspn(text, " \t");
}

/* Cuts the first line off the text, whichever way it ends. */
static char *take_line(char **text)
{
    char *line = *text, *end = line + strcspn(line, "\r\n");
    *text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
    *end = '\0';
    return line;
}

static ingot_status read_labels(const char *path, size_t classes, ranking *result,
                                ingot_error *error)
{
    file_contents *file = &result->label_file;
    TRY(read_file(path, file, error));
    if (strlen(file->data) != file->size || !is_utf8(file->data))
        return FAIL(error, INGOT_INVALID_INPUT, "%s is not UTF-8 text; save it as UTF-8", path);
    char *text = file->data;
    if (file_starts_with(file, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    result->labels = allocate_zeroed(classes, sizeof *result->labels);
    size_t count = 0;
    for (text = trim(text); *text; count++) {
        const char *label = trim(take_line(&text));
        if (count < classes)
            result->labels[count] = label;
    }
    /* A title, a blank line or a background class would shift every answer. */
    if (count != classes)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "%s has %zu lines, and the model scores %zu classes; it needs one line for "
                    "each, and no others",
                    path, count, classes);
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

ingot_status rank_classes(const ingot_tensor *scores, size_t top, const char *label_path,
                          ranking *result, ingot_error *error)
{
    size_t classes = 1;
    for (int axis = 0; axis < scores->rank; axis++)
        classes = scores->shape[axis] > 1 ? (size_t)scores->shape[axis] : classes;
    if (classes < 2)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "--top needs a score for each class, and the first output is %s",
                    shape_phrase(scores->rank, scores->shape, NULL).text);
    if (label_path)
        TRY(read_labels(label_path, classes, result, error));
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
    free(result->label_file.data);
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
