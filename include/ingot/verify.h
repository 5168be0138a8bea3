/* Checks a device against the CPU, on a model or with a self-test, and makes a model's intermediate
 * tensors into outputs. */
#ifndef INGOT_VERIFY_H
#define INGOT_VERIFY_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Two tensors agree if their NaNs and infinities match, the relative L2 error is within the
 * tolerance, and no element is off by more than 4 * tolerance * the largest magnitude. */
typedef struct ingot_difference {
    bool agrees;
    double tolerance;
    double relative_error; /* infinite if a NaN, an infinity or the shape differs */
    uint64_t index;        /* of the worst element, as the tensor is stored */
    double expected, actual;
} ingot_difference;

/* A kernel of the plan, and what is wrong with a tensor that it stores. */
typedef struct ingot_finding {
    size_t dispatch;
    const char *kernel, *schedule;
    const char *node, *op; /* whose result the tensor is */
    size_t node_count;
    const char *const *node_names; /* all that the kernel fused */
    ingot_difference difference;
} ingot_finding;

typedef struct ingot_verified_output {
    const char *name;
    ingot_tensor tensor;            /* as the device gave it in the first run */
    ingot_difference from_cpu;      /* at the model's own precision */
    ingot_difference from_expected; /* it agrees if nothing was expected */
    bool changes;                   /* in any bit, between runs */
} ingot_verified_output;

typedef struct ingot_verify_report {
    /* No kernel is wrong, nothing changes and all outputs agree. A NaN or an overflow that spoils
     * no output is only reported. */
    bool passed;
    size_t kernel_count;
    size_t unchecked_count; /* of those, the ones checked only through the model's outputs */
    size_t wrong_count;

    /* The first kernel of each kind, or null. */
    const ingot_finding *wrong; /* the CPU gets another result from the same operands */
    /* A tensor that the model declares as float16 cannot hold a value that float32 can. */
    const ingot_finding *overflow;
    const ingot_finding *nan;
    const ingot_finding *change; /* its result changes from run to run */

    size_t output_count;
    const ingot_verified_output *const *outputs;
} ingot_verify_report;

typedef struct ingot_verify_options {
    size_t size;
    uint32_t runs;    /* of the whole plan, and of each kernel alone; 0 means 1 */
    double tolerance; /* 0 means 1e-4, or up to 1e-2 where results are rounded to fewer bits */
    /* Null, or a tensor of any type for each output. One whose type is 0 is not compared. */
    const ingot_tensor *expected;
} ingot_verify_options;

/* Runs the program's own plan for these inputs, from its initial state, and then steps through its
 * kernels. The CPU repeats each on the operands that the device holds, so a kernel is never blamed
 * for an error that it inherits. A failed comparison is in the report, and is not an error. */
INGOT_API ingot_status ingot_verify(ingot_program *program, const ingot_tensor *inputs,
                                    size_t count, const ingot_verify_options *options,
                                    ingot_verify_report **report, ingot_error *error);
/* Verifies a small built-in model that uses every kernel generator, and then its matmuls in
 * float16. A GPU that gets barriers or special floats wrong fails with INGOT_DEVICE_ERROR. */
INGOT_API ingot_status ingot_device_self_test(ingot_device *device,
                                              const ingot_verify_options *options,
                                              ingot_verify_report **report, ingot_error *error);
INGOT_API void ingot_verify_report_release(ingot_verify_report *report);

/* The same model, with these tensors of its main graph as further outputs. A node's name stands for
 * its first result. No weights are copied. An output must be stored, so less may be fused. */
INGOT_API ingot_status ingot_model_expose(ingot_model *model, const char *const *names,
                                          size_t count, ingot_model **exposed, ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
