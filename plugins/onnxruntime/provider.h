/* Ingot as a plug-in execution provider of ONNX Runtime.
 *
 * ONNX Runtime makes one factory, and from it a provider for each session. It asks the provider
 * which nodes it takes (support.c, partition.c), and fuses each group of those into one node. The
 * provider writes that group as an ONNX model, and runs it with Ingot's public calls
 * (fused_node.c). */
#ifndef ORT_PROVIDER_H
#define ORT_PROVIDER_H

#include <pthread.h>

#include "gpu_memory.h"
#include "graph.h"

/* ONNX Runtime lists up to 8 devices for a provider, and the first is for tensors on the host. */
enum { MAX_GPUS = 7 };

typedef struct factory {
    OrtEpFactory base;
    const OrtApi *api;
    const OrtLogger *logger;
    gpu_memory *gpus[MAX_GPUS];
    size_t gpu_count;

    pthread_mutex_t mutex;
    struct shared_device *devices;
} factory;

typedef struct provider {
    OrtEp base;
    factory *factory;
    const OrtLogger *logger;
    ingot_device *device;
    gpu_memory *memory; /* null if the session's tensors are on the host */
    ingot_compile_options options;
    ingot_device *checker; /* the CPU, on which single nodes are tried */
    /* The model's inputs, whose shapes ONNX Runtime checks in each run. Those that it infers for
     * other values may be wrong. */
    char **checked_inputs;
    size_t checked_input_count;
} provider;

/* ---- devices.c ---- */

/* Sessions with the same device and threads share it, until the last of them gives it back. */
ingot_device *borrow_device(task *t, factory *f, const char *id, uint32_t threads);
void return_device(factory *f, ingot_device *device);
/* Logs to ONNX Runtime, and keeps kernels in the user's cache. `folder` receives its path. */
ingot_device_options device_options(factory *f, char *folder, size_t size);

/* ---- provider.c ---- */

/* `memory` is that of the device that the session selected, if any. */
provider *create_provider(task *t, factory *f, gpu_memory *memory, const OrtSessionOptions *options,
                          const OrtLogger *logger);
void release_provider(provider *p);
bool is_checked_input(const provider *p, const char *name);

/* ---- support.c ---- */

/* Whether Ingot can run the node and all that is in its subgraphs. If not, `reason` says why. */
bool is_supported(const provider *p, const OrtGraph *graph, const OrtNode *handle,
                  ingot_error *reason);

/* ---- partition.c ---- */

void claim_nodes(task *t, const provider *owner, const OrtGraph *graph,
                 OrtEpGraphSupportInfo *claims);

/* ---- fused_node.c ---- */

OrtNodeComputeInfo *compile_fused_node(task *t, const provider *p, const OrtGraph *graph,
                                       const OrtNode *fused);
void release_fused_node(OrtNodeComputeInfo *info);

#endif
