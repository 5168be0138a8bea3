/* More about the kernels that ingot_runner_kernel describes: their tensors and their code.
 *
 * What these calls give is valid for as long as the plan that ingot_runner_plan gives. */
#ifndef INGOT_INSPECT_H
#define INGOT_INSPECT_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The type and shape of the first result of one of a kernel's nodes, with null data. The type is 0
 * if that is no tensor. The shape is valid until the next call on the runner. */
INGOT_API ingot_status ingot_runner_node_result(ingot_runner *runner, size_t kernel, size_t node,
                                                ingot_tensor *result, ingot_error *error);

typedef struct ingot_kernel_code {
    const char *ir; /* the fused group, and on a GPU the kernel IR, for people to read */
    /* "ptx", "cl" or "metal" for text, which a zero byte follows, or "spv". On the host it is "",
     * and there is no code. */
    const char *language;
    const void *code;
    size_t code_size;
} ingot_kernel_code;

/* What ingot_runner_dump writes for one kernel. */
INGOT_API ingot_status ingot_runner_kernel_code(ingot_runner *runner, size_t kernel,
                                                const ingot_kernel_code **code, ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
