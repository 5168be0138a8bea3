/* What the operators of ai.onnx.ml share: lists of numbers in attributes, rows of features, and the
 * steps from a model's raw scores to its outputs. Where the specification is silent, they do as
 * ONNX Runtime does, since converters are tested against it. */
#ifndef IG_OPS_ML_COMMON_H
#define IG_OPS_ML_COMMON_H

#include "ops/onnx/table.h"

/* Thresholds and unscaled features would not survive float16. */
#define IG_ML .takes = IG_TAKES_FULL_PRECISION

/* The attribute as a list of floats or a tensor, or else the tensor NAME_as_tensor. */
ig_floats ig_ml_floats(const ig_call *call, const char *name);
/* A constant of rank 1. */
const ig_tensor *ig_ml_list(ig_graph *g, ingot_type type, ig_floats list);
/* Raises unless the attribute has `count` integers. If it is optional and absent, gives zeros. */
const int64_t *ig_ml_ints(const ig_call *call, const char *name, size_t count, bool is_optional);
/* Raises INGOT_UNSUPPORTED if the node has one of the attributes named ..._strings. */
void ig_ml_refuse_strings(const ig_call *call);

/* The first input as [rows, features] of this type. A vector is one row. */
const ig_tensor *ig_ml_rows(const ig_call *call, ingot_type type);

/* In the order of TreeEnsemble's numbers. */
typedef enum ig_transform {
    IG_TRANSFORM_NONE,
    IG_TRANSFORM_SOFTMAX,
    IG_TRANSFORM_LOGISTIC,
    IG_TRANSFORM_SOFTMAX_ZERO,
    IG_TRANSFORM_PROBIT
} ig_transform;

ig_transform ig_ml_transform_attribute(const ig_call *call);
/* Of [rows, targets]. A single target takes only the probit. */
const ig_tensor *ig_ml_transform(ig_graph *g, const ig_tensor *scores, ig_transform transform);
/* The scores of two classes, from [rows, 1] for the second. That is a probability, or else a
 * margin around zero. */
const ig_tensor *ig_ml_both_scores(ig_graph *g, const ig_tensor *score, ig_transform transform,
                                   bool is_probability);

/* A classifier's integer labels, as a constant of rank 1. */
const ig_tensor *ig_ml_labels(const ig_call *call, const char *name);
/* The label of each row's highest score; of equal ones, the first. */
const ig_tensor *ig_ml_best_label(ig_graph *g, const ig_tensor *labels, const ig_tensor *scores);
/* The second label where the [rows, 1] score is above the threshold, and elsewhere the first. */
const ig_tensor *ig_ml_binary_label(ig_graph *g, const ig_tensor *labels, const ig_tensor *score,
                                    double threshold);

#endif
