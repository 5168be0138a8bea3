/* Tensors that the command owns, and their elements as numbers. */
#ifndef CLI_ARRAY_H
#define CLI_ARRAY_H

#include <ingot/ingot.h>

typedef struct extents {
    int rank;
    int64_t sizes[INGOT_MAX_RANK];
} extents;

typedef struct array {
    ingot_type type;
    extents shape;
    size_t count;
    void *data; /* null until it is allocated; the owner frees it */
} array;

extents extents_of(int rank, const int64_t *sizes);

/* Sets the count from the shape, or refuses a shape past the library's limit. */
ingot_status array_measure(array *values, ingot_error *error);
/* Also gives it zeroed data. */
ingot_status array_allocate(array *values, ingot_error *error);
/* A view, valid while the array stays where it is. */
ingot_tensor array_tensor(const array *values);
/* A view of each, in a list that the caller frees. */
ingot_tensor *array_tensors(const array *list, size_t count);
/* Frees their data and the list, which may be null. */
void free_arrays(array *list, size_t count);
/* Floats may round to narrower floats. Any other change of a value is an error. */
ingot_status array_convert(array *values, ingot_type type, ingot_error *error);

bool is_float_type(ingot_type type);
size_t tensor_count(const ingot_tensor *tensor);
double tensor_get(const ingot_tensor *tensor, size_t index);
/* An integer type takes the value truncated, and wrapped to its width. */
void array_set(array *values, size_t index, double value);

#endif
