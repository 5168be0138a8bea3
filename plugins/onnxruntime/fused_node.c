/* A group of nodes as one Ingot program, with a runner for each run that is in progress. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "onnx_writer.h"
#include "provider.h"

typedef struct pooled_runner {
    struct pooled_runner *next;
    ingot_runner *runner;
    /* Whether its outputs' shapes are known only after part of a run. */
    enum { NOT_PLANNED, ONE_SEGMENT, SEGMENTED } plan;
} pooled_runner;

typedef struct fused_node {
    OrtNodeComputeInfo base;
    const OrtApi *api;
    gpu_memory *memory; /* null if its tensors are on the host */
    pid_t process;
    uint8_t *file; /* holds the weights */
    ingot_model *model;
    ingot_program *program;
    size_t *input_places; /* each of the model's inputs among the node's */
    size_t input_count, output_count;

    pthread_mutex_t mutex;
    pooled_runner *idle;
    uint64_t runner_count, seed;
} fused_node;

/* ---- Runners ---- */

static pooled_runner *take_runner(task *t, fused_node *f)
{
    pthread_mutex_lock(&f->mutex);
    pooled_runner *pooled = f->idle;
    f->idle = pooled ? pooled->next : NULL;
    uint64_t number = pooled ? 0 : f->runner_count++;
    pthread_mutex_unlock(&f->mutex);
    if (pooled)
        return pooled;
    pooled = task_check_memory(t, calloc(1, sizeof *pooled));
    if (!pooled)
        return NULL;
    INGOT(t, ingot_runner_create, f->program, &pooled->runner);
    /* With a seed, it would repeat the first runner's random numbers. */
    if (number > 0)
        INGOT(t, ingot_runner_seed, pooled->runner, f->seed + number);
    if (!t->status)
        return pooled;
    ingot_runner_release(pooled->runner);
    free(pooled);
    return NULL;
}

static void return_runner(fused_node *f, pooled_runner *pooled)
{
    pthread_mutex_lock(&f->mutex);
    pooled->next = f->idle;
    f->idle = pooled;
    pthread_mutex_unlock(&f->mutex);
}

/* ---- Running ---- */

/* One of ONNX Runtime's tensors. Even a session whose tensors are on the GPU leaves on the host
 * those that come from its own nodes. */
typedef struct port {
    ingot_tensor tensor;
    ingot_device_tensor *view; /* to be released; null if it is on the host, or empty */
} port;

static port open_port(task *t, const fused_node *f, const OrtValue *value)
{
    port p = {.tensor = read_tensor(t, value, NULL)};
    if (f->memory && p.tensor.bytes > 0 &&
        !is_host(t->api, t->api->GetEpApi()->Value_GetMemoryDevice(value)))
        p.view = gpu_memory_view(t, f->memory, &p.tensor);
    return p;
}

static void give_input(task *t, const fused_node *f, ingot_runner *runner,
                       const OrtKernelContext *context, size_t index)
{
    const OrtValue *value = NULL;
    ORT(t, KernelContext_GetInput, context, f->input_places[index], &value);
    port input = open_port(t, f, value);
    if (input.view)
        INGOT(t, ingot_runner_bind_input, runner, index, input.view);
    else
        INGOT(t, ingot_runner_lend_input, runner, index, &input.tensor);
    ingot_device_tensor_release(input.view);
}

/* Has ONNX Runtime allocate an output, in the shape of the runner's current plan. */
static port open_output(task *t, const fused_node *f, ingot_runner *runner,
                        OrtKernelContext *context, size_t index)
{
    ingot_tensor form = {0};
    OrtValue *value = NULL;
    INGOT(t, ingot_runner_describe_output, runner, index, &form);
    ORT(t, KernelContext_GetOutput, context, index, form.shape, (size_t)form.rank, &value);
    return open_port(t, f, value);
}

static void copy_output(task *t, ingot_runner *runner, size_t index, const port *to)
{
    if (!to->view) {
        INGOT(t, ingot_runner_read_output, runner, index, (void *)to->tensor.data,
              to->tensor.bytes);
        return;
    }
    ingot_device_tensor *result = NULL;
    INGOT(t, ingot_runner_take_output, runner, index, &result);
    INGOT(t, ingot_device_tensor_copy, to->view, result);
    ingot_device_tensor_release(result);
}

static void run_and_copy(task *t, const fused_node *f, ingot_runner *runner,
                         OrtKernelContext *context)
{
    INGOT(t, ingot_runner_run, runner);
    for (size_t i = 0; i < f->output_count && !t->status; i++) {
        port output = open_output(t, f, runner, context, i);
        if (output.tensor.bytes > 0)
            copy_output(t, runner, i, &output);
        ingot_device_tensor_release(output.view);
    }
}

/* The kernels write straight into ONNX Runtime's tensors. */
static void run_in_place(task *t, const fused_node *f, ingot_runner *runner,
                         OrtKernelContext *context)
{
    port *outputs = TASK_NEW(t, port, f->output_count);
    if (!outputs)
        return;
    INGOT(t, ingot_runner_prepare, runner);
    for (size_t i = 0; i < f->output_count; i++) {
        outputs[i] = open_output(t, f, runner, context, i);
        INGOT(t, ingot_runner_bind_output, runner, i, outputs[i].view);
    }
    INGOT(t, ingot_runner_run, runner);
    for (size_t i = 0; i < f->output_count; i++) {
        if (!outputs[i].view && outputs[i].tensor.bytes > 0)
            copy_output(t, runner, i, &outputs[i]);
        ingot_runner_bind_output(runner, i, NULL, NULL);
        ingot_device_tensor_release(outputs[i].view);
    }
}

static void run_on_gpu(task *t, const fused_node *f, pooled_runner *pooled,
                       OrtKernelContext *context)
{
    if (pooled->plan == NOT_PLANNED) {
        INGOT(t, ingot_runner_prepare, pooled->runner);
        const ingot_plan_info *plan = t->status ? NULL : ingot_runner_plan(pooled->runner);
        if (plan)
            pooled->plan = plan->segments > 1 ? SEGMENTED : ONE_SEGMENT;
    }
    /* Preparing a plan of several segments runs all but the last, which costs more than a copy. */
    (pooled->plan == ONE_SEGMENT ? run_in_place : run_and_copy)(t, f, pooled->runner, context);
}

static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *self, void *state,
                                       OrtKernelContext *context)
{
    (void)state;
    fused_node *f = (fused_node *)self;
    task t = {.api = f->api};
    if (f->process != getpid())
        task_fail(&t, ORT_EP_FAIL, "the session was made before the process forked");
    pooled_runner *pooled = t.status ? NULL : take_runner(&t, f);
    if (!pooled)
        return task_end(&t);
    for (size_t i = 0; i < f->input_count; i++)
        give_input(&t, f, pooled->runner, context, i);
    if (f->memory)
        run_on_gpu(&t, f, pooled, context);
    else
        run_and_copy(&t, f, pooled->runner, context);
    /* ONNX Runtime may free the inputs now. A run that succeeded has let go of any that were lent.
     */
    for (size_t i = 0; i < f->input_count && (f->memory || t.status); i++)
        ingot_runner_bind_input(pooled->runner, i, NULL, NULL);
    return_runner(f, pooled);
    return task_end(&t);
}

static OrtStatus *ORT_API_CALL create_state(OrtNodeComputeInfo *self,
                                            OrtNodeComputeContext *context, void **state)
{
    (void)context;
    *state = self;
    return NULL;
}

static void ORT_API_CALL release_state(OrtNodeComputeInfo *self, void *state)
{
    (void)self, (void)state;
}

/* ---- Compiling ---- */

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const declaration *)a)->name, ((const declaration *)b)->name);
}

/* Each constant that the nodes use, once, in a list with room for `spare` more. */
static declaration_list list_constants(task *t, node_list handles, size_t spare)
{
    node *nodes = TASK_NEW(t, node, handles.count);
    for (size_t n = 0; n < handles.count && !t->status; n++) {
        nodes[n] = read_node(t, handles.items[n]);
        spare += nodes[n].uses.count;
    }
    declaration *found = TASK_NEW(t, declaration, spare);
    if (!found)
        return (declaration_list){0};
    size_t count = 0;
    for (size_t n = 0; n < handles.count; n++) {
        for (size_t i = 0; i < nodes[n].uses.count; i++) {
            const OrtValueInfo *value = nodes[n].uses.items[i];
            const OrtValue *constant = constant_of(t, value);
            if (constant)
                found[count++] = (declaration){.name = value_name(t, value), .constant = constant};
        }
    }
    qsort(found, count, sizeof *found, compare_names);
    declaration_list list = {found, 0};
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_names(&found[i], &found[i - 1]) != 0)
            found[list.count++] = found[i];
    }
    return list;
}

/* Follows the constants in `inputs` with the fused node's other inputs. Returns the inferred shapes
 * of those, or null unless all are fixed. */
static const ingot_tensor *add_inputs(task *t, const provider *p, fused_node *f,
                                      declaration_list *inputs, value_list values)
{
    size_t constant_count = inputs->count;
    ingot_tensor *forms = TASK_NEW(t, ingot_tensor, values.count);
    bool are_fixed = true;
    f->input_places = task_check_memory(t, calloc(values.count + 1, sizeof(size_t)));
    for (size_t i = 0; i < values.count && inputs->items && !t->status; i++) {
        declaration *d = &inputs->items[inputs->count];
        *d = (declaration){.name = value_name(t, values.items[i]),
                           .type = type_of(t, values.items[i])};
        if (bsearch(d, inputs->items, constant_count, sizeof *d, compare_names))
            continue;
        inputs->count++;
        are_fixed &= has_fixed_shape(&d->type);
        forms[f->input_count] = (ingot_tensor){
            .type = element_type(d->type.element), .rank = d->type.rank, .shape = d->type.shape};
        f->input_places[f->input_count++] = i;
        if (!is_checked_input(p, d->name))
            d->type.rank = -1;
    }
    return are_fixed ? forms : NULL;
}

static declaration_list list_outputs(task *t, value_list values)
{
    declaration_list list = {TASK_NEW(t, declaration, values.count), 0};
    for (; list.count < values.count && !t->status; list.count++) {
        const OrtValueInfo *value = values.items[list.count];
        list.items[list.count] =
            (declaration){.name = value_name(t, value), .type = type_of(t, value)};
        list.items[list.count].type.rank = -1;
    }
    return list;
}

static void load_and_compile(task *t, const provider *p, fused_node *f, const OrtGraph *graph,
                             const node *fused)
{
    model_parts parts = {.graph = graph, .nodes = graph_nodes(t, graph)};
    parts.inputs = list_constants(t, parts.nodes, fused->inputs.count);
    const ingot_tensor *fixed = add_inputs(t, p, f, &parts.inputs, fused->inputs);
    parts.outputs = list_outputs(t, fused->outputs);
    f->output_count = parts.outputs.count;
    onnx_file file = write_model(t, &parts);
    f->file = file.data;
    INGOT(t, ingot_model_load_bytes, file.data, file.size, NULL, &f->model);
    INGOT(t, ingot_compile, f->model, p->device, &p->options, &f->program);
    /* Inferred shapes are only a hint. If they are right and still fail, so will the first run. */
    if (fixed && !t->status)
        ingot_program_declare_shapes(f->program, fixed, f->input_count, NULL);
    if (!t->status)
        log_message(t->api, p->logger, ORT_LOGGING_LEVEL_INFO, "running %zu nodes on %s",
                    parts.nodes.count, ingot_device_describe(p->device)->id);
}

static uint64_t unique_seed(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) ^ (uint64_t)getpid() << 40;
}

static void destroy(fused_node *f)
{
    while (f->idle) {
        pooled_runner *pooled = f->idle;
        f->idle = pooled->next;
        ingot_runner_release(pooled->runner);
        free(pooled);
    }
    ingot_program_release(f->program);
    ingot_model_release(f->model);
    pthread_mutex_destroy(&f->mutex);
    free(f->input_places);
    free(f->file);
    free(f);
}

OrtNodeComputeInfo *compile_fused_node(task *t, const provider *p, const OrtGraph *graph,
                                       const OrtNode *fused)
{
    fused_node *f = task_check_memory(t, malloc(sizeof *f));
    if (!f)
        return NULL;
    *f = (fused_node){.base = {.ort_version_supported = API_VERSION,
                               .CreateState = create_state,
                               .Compute = compute,
                               .ReleaseState = release_state},
                      .api = t->api,
                      .memory = p->memory,
                      .process = getpid(),
                      .mutex = PTHREAD_MUTEX_INITIALIZER,
                      .seed = p->options.has_seed ? p->options.seed : unique_seed()};
    node n = read_node(t, fused);
    load_and_compile(t, p, f, graph, &n);
    if (!t->status)
        return &f->base;
    destroy(f);
    return NULL;
}

void release_fused_node(OrtNodeComputeInfo *info)
{
    fused_node *f = (fused_node *)info;
    /* A forked child has neither the threads that a release would join nor the GPU's context. */
    if (f->process == getpid())
        destroy(f);
}
