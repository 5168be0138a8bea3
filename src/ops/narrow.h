/* Floats of 8 and 4 bits, and integers of 4 and 2, as maps over the wider type that holds their
 * values. Kernels have no bit casts, so all of it is exact arithmetic. */
#ifndef IG_OPS_NARROW_H
#define IG_OPS_NARROW_H

#include "model/packing.h"
#include "ops/compose.h"

/* How a float becomes float8_e8m0, which has only powers of two. Other floats round to even. */
typedef enum ig_power_rounding { IG_POWER_UP, IG_POWER_DOWN, IG_POWER_NEAREST } ig_power_rounding;

/* As ONNX's Cast. Integers wrap. A float past the range becomes the largest one if `saturates`,
 * and otherwise an infinity or a NaN, if the type has either. */
const ig_tensor *ig_round_to_narrow(ig_graph *g, const ig_tensor *x, ig_narrow type, bool saturates,
                                    ig_power_rounding rounding);
/* Between the values and their bits, which are the low ones of a uint8. */
const ig_tensor *ig_decode_narrow(ig_graph *g, const ig_tensor *bits, ig_narrow type);
const ig_tensor *ig_encode_narrow(ig_graph *g, const ig_tensor *x, ig_narrow type);

#endif
