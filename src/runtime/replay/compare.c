/* Compares two tensors within a tolerance, for autotuning and verification. */
#include "runtime/replay/compare.h"

#include <math.h>
#include <string.h>

#include "base/type.h"

/* Relative errors that a different summation order or rounding can cause. */
static const double coarse_tolerance = 1e-2, float16_tolerance = 2e-3, float32_tolerance = 5e-5;
/* One element may be wrong by this many tolerances, relative to the largest element. */
enum { WORST_ELEMENT_FACTOR = 4 };

double ig_element_at(ig_elements elements, int64_t index)
{
    ig_scalar x = ig_scalar_load(elements.type, elements.data, index);
    return ig_type_is_float(elements.type) ? x.real : (double)x.integer;
}

/* Quantised bytes may round the other way, and other integers may not. */
double ig_group_tolerance(const ig_group *group, ingot_type type)
{
    if (type == INGOT_BFLOAT16 || type == INGOT_INT8 || type == INGOT_UINT8)
        return coarse_tolerance;
    if (!ig_type_is_float(type))
        return 0;
    return type == INGOT_FLOAT16 || group->allows_half ? float16_tolerance : float32_tolerance;
}

ingot_difference ig_compare(ig_elements expected, ig_elements actual, int64_t count,
                            double tolerance)
{
    ingot_difference result = {.agrees = true, .tolerance = tolerance};
    bool is_one_type = expected.type == actual.type;
    size_t bytes = (size_t)count * ingot_type_size(actual.type);
    if (count == 0 || (is_one_type && memcmp(expected.data, actual.data, bytes) == 0))
        return result;
    double squares = 0, error_squares = 0, largest = 0, worst = 0;
    for (int64_t i = 0; i < count; i++) {
        double a = ig_element_at(expected, i), b = ig_element_at(actual, i);
        bool is_same = a == b || (isnan(a) && isnan(b));
        double gap = is_same ? 0 : isfinite(a - b) ? fabs(a - b) : INFINITY;
        if (gap > worst) {
            worst = gap;
            result.index = (uint64_t)i;
            result.expected = a;
            result.actual = b;
        }
        error_squares += gap * gap;
        squares += isfinite(a) ? a * a : 0;
        largest = isfinite(a) && fabs(a) > largest ? fabs(a) : largest;
    }
    result.relative_error = worst > 0 ? sqrt(error_squares / squares) : 0;
    /* A sum of squares would hide one bad element among millions, so the worst is bounded too. With
     * no tolerance the bits decide, since a double cannot tell all integers apart. */
    result.agrees = result.relative_error <= tolerance &&
                    worst <= WORST_ELEMENT_FACTOR * tolerance * largest &&
                    (tolerance > 0 || !is_one_type);
    return result;
}
