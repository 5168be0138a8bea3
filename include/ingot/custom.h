/* Operators of the application's own, for models whose nodes Ingot does not know.
 *
 * Add them to a set, and give that as `custom_ops` in ingot_load_options. There are two kinds:
 *
 * - A graph operator is written with the operators of graph.h. It runs on every device, and fuses
 *   with the nodes around it.
 * - A host operator is a C function. On a GPU its tensors are copied to the host and back.
 *
 * A callback gives the same answer whenever it is given the same node, and does nothing else: Ingot
 * may skip or repeat a call. Any thread may call it, and several may at once. It must not compile
 * or run a model. To fail, it writes `error->message` and returns a status, which the call that
 * compiled or ran the model then returns. */
#ifndef INGOT_CUSTOM_H
#define INGOT_CUSTOM_H

#include "ingot/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A node that uses the operator. It is valid during one callback. */
typedef struct ingot_custom_node {
    const char *name;
    int64_t version; /* that the model declares for the operator's domain */
    const ingot_attribute *attributes;
    size_t attribute_count;
    /* An omitted input has the type 0. Before a run, `data` is null, except for a constant of 1 to
     * 1,024 elements. */
    const ingot_tensor *inputs;
    size_t input_count;
    size_t output_count;
} ingot_custom_node;

/* Adds operators to `graph`, and fills in `outputs`. Ingot has made `inputs` in that graph, and
 * will mark the outputs and release it. This is called whenever the node is planned. */
typedef ingot_status (*ingot_custom_build_fn)(void *context, const ingot_custom_node *node,
                                              ingot_graph *graph, const ingot_value *inputs,
                                              ingot_value *outputs, ingot_error *error);

/* An output of a host operator. */
typedef struct ingot_custom_output {
    ingot_type type;
    int rank;
    int64_t shape[INGOT_MAX_RANK];
    void *data; /* dense and row-major; null before a run */
    size_t bytes;
} ingot_custom_output;

/* Sets each output's type, rank and shape, which start as the first input's. This is called
 * whenever the node is planned. */
typedef ingot_status (*ingot_custom_infer_fn)(void *context, const ingot_custom_node *node,
                                              ingot_custom_output *outputs, ingot_error *error);
/* Writes every element of the outputs. */
typedef ingot_status (*ingot_custom_run_fn)(void *context, const ingot_custom_node *node,
                                            const ingot_custom_output *outputs, ingot_error *error);

typedef struct ingot_custom_ops ingot_custom_ops;

INGOT_API ingot_status ingot_custom_ops_create(ingot_custom_ops **ops, ingot_error *error);
/* A model copies what it needs from the set. Each `context` must outlive the model's programs. */
INGOT_API void ingot_custom_ops_release(ingot_custom_ops *ops);

/* The operator serves every version of its domain, and replaces any that Ingot has by that name.
 * ONNX's own domain is "". */
INGOT_API ingot_status ingot_custom_ops_add_graph(ingot_custom_ops *ops, const char *domain,
                                                  const char *name, ingot_custom_build_fn build,
                                                  void *context, ingot_error *error);
/* With a null `infer`, every output has the type and shape of the first input. */
INGOT_API ingot_status ingot_custom_ops_add_host(ingot_custom_ops *ops, const char *domain,
                                                 const char *name, ingot_custom_infer_fn infer,
                                                 ingot_custom_run_fn run, void *context,
                                                 ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
