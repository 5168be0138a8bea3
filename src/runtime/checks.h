/* Checks on the tensors and indices that callers pass, and helpers for their error messages. */
#ifndef IG_RUNTIME_CHECKS_H
#define IG_RUNTIME_CHECKS_H

#include "runtime/objects.h"

/* Appends as much as fits to a string in a buffer of `size` bytes, so errors need no allocation. */
void ig_extend_text(char *text, size_t size, const char *format, ...) IG_PRINTF(3, 4);

/* Such as "float32 [1, 3]". */
typedef struct ig_tensor_label {
    char text[24 * INGOT_MAX_RANK + 16];
} ig_tensor_label;

ig_tensor_label ig_label_tensor(const ingot_tensor *tensor);

/* ---- Any tensor ---- */

IG_MUST_CHECK ingot_status ig_check_known_type(ingot_type type, ingot_error *error);
/* Checks a shape against the limits. A message calls the tensor "KIND 'NAME'". */
IG_MUST_CHECK ingot_status ig_count_elements(const char *kind, const char *name,
                                             const ingot_tensor *tensor, size_t *count,
                                             ingot_error *error);
/* Checks a type and a shape, and gives them back with their size. */
IG_MUST_CHECK ingot_status ig_measure_tensor(const ingot_tensor *like, ingot_tensor *measured,
                                             ingot_error *error);
/* Fails unless the tensor has data of the size that was measured. */
IG_MUST_CHECK ingot_status ig_check_data(const ingot_tensor *given, size_t bytes,
                                         ingot_error *error);
IG_MUST_CHECK ingot_status ig_check_capacity(uint64_t bytes, const void *to, size_t capacity,
                                             ingot_error *error);

bool ig_have_same_shape(const ingot_tensor *first, const ingot_tensor *second);
/* Fails unless the types and shapes are equal. The names are for the message. */
IG_MUST_CHECK ingot_status ig_check_alike(const char *first_name, const ingot_tensor *first,
                                          const char *second_name, const ingot_tensor *second,
                                          ingot_error *error);

/* ---- A model's inputs and outputs ---- */

IG_MUST_CHECK ingot_status ig_check_input_count(const ig_model *model, const ingot_tensor *inputs,
                                                size_t count, ingot_error *error);
IG_MUST_CHECK ingot_status ig_check_input_index(const ig_model *model, size_t index,
                                                ingot_error *error);
IG_MUST_CHECK ingot_status ig_check_output_index(const ig_model *model, size_t index,
                                                 ingot_error *error);
/* Checks a tensor's type and shape against the model's input, and gives its size. */
IG_MUST_CHECK ingot_status ig_check_input(const ig_model *model, size_t index,
                                          const ingot_tensor *tensor, size_t *bytes,
                                          ingot_error *error);

#endif
