/* Shorthands for a reader that spells one call out as several ATen and ONNX nodes. Each function
 * returns the id of its last node's result. */
#ifndef IG_FORMATS_EXECUTORCH_WRITER_H
#define IG_FORMATS_EXECUTORCH_WRITER_H

#include "formats/executorch/nodes.h"

typedef struct ig_node_writer {
    ig_model *model;
    ig_subgraph *graph;
} ig_node_writer;

/* A call whose result has this type. `name` begins with "NAMESPACE::" unless that is aten.
 * `letters` has one for each argument:
 *
 *     t  an ig_id     i  an int     r  a double     l  an int, and a list of that many int64
 *     _  None, for which nothing is passed */
ig_id ig_write_aten(const ig_node_writer *w, const char *name, ingot_type type, const char *letters,
                    ...);
/* The same for an ONNX operator. Its attributes have the letter `a`: a name and an int. */
ig_id ig_write_onnx(const ig_node_writer *w, const char *name, const char *letters, ...);

/* The two arguments of the letter `l`. */
#define IG_INTS(...) \
    (int)IG_COUNT(((const int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})

/* Adds nothing if the types are equal. */
ig_id ig_write_cast(const ig_node_writer *w, ig_id x, ingot_type from, ingot_type to);

/* Dynamic quantisation: float32 to int8 and back, with a scale and a zero point that suit each row
 * of the last axis. */
ig_id ig_write_rounded_rows(const ig_node_writer *w, ig_id x);
/* Float32 from constant integers, in the form that stays packed on a device. The parameters are
 * those of ONNX's DequantizeLinear, and the zero points may be IG_NO_VALUE. */
ig_id ig_write_dequantized(const ig_node_writer *w, ig_id steps, ig_id scales, ig_id zero_points,
                           int axis, int block);

#endif
