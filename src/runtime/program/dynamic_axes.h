/* Which axes of a run's inputs are dynamic in its plan. Callers declare nothing: the first shapes
 * get a plan of their own, and an axis is dynamic once it has changed. */
#ifndef IG_RUNTIME_PROGRAM_DYNAMIC_AXES_H
#define IG_RUNTIME_PROGRAM_DYNAMIC_AXES_H

#include "runtime/objects.h"

/* Further axes that change take a plan for each size. */
enum { IG_MAX_INPUT_SYMBOLS = 32 };

/* Axes that have always been equal share a symbol. This is the first of them. */
typedef struct ig_input_symbol {
    int64_t input, axis;
    int64_t bound;
} ig_input_symbol;

/* A zeroed one stands for exact shapes. */
typedef struct ig_dynamic_axes {
    size_t count;
    ig_input_symbol symbols[IG_MAX_INPUT_SYMBOLS];
    const uint8_t *axes;    /* INGOT_MAX_RANK for each input: 1 + the axis's symbol, or 0 */
    bool has_exact_changes; /* an axis that changes could not have a symbol */
} ig_dynamic_axes;

/* Null for a fixed axis. */
static inline const ig_input_symbol *ig_axis_symbol(const ig_dynamic_axes *sizes, size_t input,
                                                    int axis)
{
    int number = sizes->count ? sizes->axes[input * INGOT_MAX_RANK + (size_t)axis] : 0;
    return number ? &sizes->symbols[number - 1] : NULL;
}

struct ig_request;

/* These are called under the program's mutex. */

IG_MUST_CHECK ingot_status ig_shape_history_create(ingot_program *program, ingot_error *error);
/* Adds the request's shapes to the history, and chooses by it. `sizes->axes` is valid until the
 * next call. */
void ig_choose_dynamic_axes(ingot_program *program, const struct ig_request *request,
                            ig_dynamic_axes *sizes);
/* Keeps the axes of these symbols exact in later plans. Returns the first that was not already, or
 * null. */
const ig_input_symbol *ig_pin_dynamic_axes(ingot_program *program, const ig_dynamic_axes *sizes,
                                           uint64_t pinned);

#endif
