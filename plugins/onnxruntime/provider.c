/* A session's provider: its options, and the calls that ONNX Runtime makes on it. */
#include "provider.h"

#include <errno.h>
#include <stdlib.h>

#define OPTION_PREFIX "ep.ingotexecutionprovider."

/* ---- Options ---- */

typedef struct settings {
    const char *device;
    uint32_t threads;
} settings;

static uint64_t parse_number(task *t, const char *key, const char *text, uint64_t most)
{
    char *end;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || *end || errno || number > most)
        task_fail(t, ORT_INVALID_ARGUMENT,
                  "the option %s is '%s', but must be a number from 0 to %llu", key, text,
                  (unsigned long long)most);
    return number;
}

static ingot_precision parse_precision(task *t, const char *text)
{
    if (!strcmp(text, "f16") || !strcmp(text, "fp16"))
        return INGOT_PRECISION_F16;
    if (strcmp(text, "model") != 0)
        task_fail(t, ORT_INVALID_ARGUMENT, "the option precision is '%s', but must be model or f16",
                  text);
    return INGOT_PRECISION_MODEL;
}

/* It has already chosen the session's device, unless the application did that itself. */
static void check_device_id(task *t, const provider *p, const char *text)
{
    if (!p->memory && !strcmp(text, "-1"))
        return;
    uint64_t number = parse_number(t, "device_id", text, INT32_MAX);
    if (number >= p->factory->gpu_count || p->factory->gpus[number] != p->memory)
        task_fail(t, ORT_INVALID_ARGUMENT, "the session's device does not have the device_id %s",
                  text);
}

static void read_option(task *t, provider *p, settings *s, const char *key, const char *text)
{
    if (!strcmp(key, "device")) {
        s->device = text;
    } else if (!strcmp(key, "precision")) {
        p->options.precision = parse_precision(t, text);
    } else if (!strcmp(key, "threads")) {
        s->threads = (uint32_t)parse_number(t, key, text, UINT16_MAX);
    } else if (!strcmp(key, "seed")) {
        p->options.has_seed = true;
        p->options.seed = parse_number(t, key, text, UINT64_MAX);
    } else if (!strcmp(key, "max_iterations")) {
        p->options.max_iterations = parse_number(t, key, text, INT64_MAX);
    } else if (!strcmp(key, "device_id")) {
        check_device_id(t, p, text);
    } else {
        task_fail(t, ORT_INVALID_ARGUMENT,
                  "there is no option '%s'; the options are device, device_id, max_iterations, "
                  "precision, seed and threads",
                  key);
    }
}

static void open_devices(task *t, provider *p, const settings *s)
{
    const char *selected = p->memory ? gpu_memory_device_name(p->memory) : NULL;
    if (selected && s->device && strcmp(s->device, selected) != 0)
        task_fail(t, ORT_INVALID_ARGUMENT, "the option device is '%s', but device_id selects %s",
                  s->device, selected);
    p->device = p->memory
                    ? gpu_memory_open(t, p->memory)
                    : borrow_device(t, p->factory, s->device ? s->device : "auto", s->threads);
    p->checker = borrow_device(t, p->factory, "cpu", 1);
}

static void configure(task *t, provider *p, const OrtSessionOptions *options)
{
    OrtKeyValuePairs *entries = NULL;
    ORT(t, GetSessionOptionsConfigEntries, options, &entries);
    if (!entries)
        return;
    const char *const *keys, *const *values;
    size_t count, prefix = strlen(OPTION_PREFIX);
    t->api->GetKeyValuePairs(entries, &keys, &values, &count);
    settings s = {0};
    for (size_t i = 0; i < count; i++) {
        if (!strncmp(keys[i], OPTION_PREFIX, prefix))
            read_option(t, p, &s, keys[i] + prefix, values[i]);
    }
    open_devices(t, p, &s);
    t->api->ReleaseKeyValuePairs(entries);
}

/* ---- The model's inputs ---- */

static void forget_checked_inputs(provider *p)
{
    while (p->checked_input_count > 0)
        free(p->checked_inputs[--p->checked_input_count]);
    free(p->checked_inputs);
    p->checked_inputs = NULL;
}

/* A graph's fused nodes are compiled straight after it has been partitioned. */
static void note_checked_inputs(task *t, provider *p, const OrtGraph *graph)
{
    forget_checked_inputs(p);
    const OrtNode *parent = NULL;
    ORT(t, Graph_GetParentNode, graph, &parent);
    value_list inputs = parent ? (value_list){0} : graph_inputs(t, graph);
    p->checked_inputs = task_check_memory(t, calloc(inputs.count + 1, sizeof(char *)));
    for (size_t i = 0; i < inputs.count && !t->status; i++)
        p->checked_inputs[p->checked_input_count++] =
            task_check_memory(t, strdup(value_name(t, inputs.items[i])));
}

bool is_checked_input(const provider *p, const char *name)
{
    for (size_t i = 0; i < p->checked_input_count; i++) {
        if (!strcmp(p->checked_inputs[i], name))
            return true;
    }
    return false;
}

/* ---- ONNX Runtime's calls ---- */

static const char *ORT_API_CALL get_name(const OrtEp *self)
{
    (void)self;
    return PROVIDER_NAME;
}

static OrtStatus *ORT_API_CALL get_capability(OrtEp *self, const OrtGraph *graph,
                                              OrtEpGraphSupportInfo *claims)
{
    provider *p = (provider *)self;
    task t = {.api = p->factory->api};
    note_checked_inputs(&t, p, graph);
    claim_nodes(&t, p, graph, claims);
    return task_end(&t);
}

static OrtStatus *ORT_API_CALL compile(OrtEp *self, const OrtGraph **graphs, const OrtNode **fused,
                                       size_t count, OrtNodeComputeInfo **infos,
                                       OrtNode **context_nodes)
{
    (void)context_nodes;
    provider *p = (provider *)self;
    task t = {.api = p->factory->api};
    for (size_t i = 0; i < count && !t.status; i++)
        infos[i] = compile_fused_node(&t, p, graphs[i], fused[i]);
    return task_end(&t);
}

static void ORT_API_CALL release_infos(OrtEp *self, OrtNodeComputeInfo **infos, size_t count)
{
    (void)self;
    for (size_t i = 0; i < count; i++)
        release_fused_node(infos[i]);
}

provider *create_provider(task *t, factory *f, gpu_memory *memory, const OrtSessionOptions *options,
                          const OrtLogger *logger)
{
    provider *p = task_check_memory(t, malloc(sizeof *p));
    if (!p)
        return NULL;
    *p = (provider){.base = {.ort_version_supported = API_VERSION,
                             .GetName = get_name,
                             .GetCapability = get_capability,
                             .Compile = compile,
                             .ReleaseNodeComputeInfos = release_infos},
                    .factory = f,
                    .logger = logger,
                    .memory = memory,
                    .options = {.size = sizeof p->options}};
    configure(t, p, options);
    if (!t->status)
        return p;
    release_provider(p);
    return NULL;
}

void release_provider(provider *p)
{
    if (p->memory)
        gpu_memory_trim(p->memory);
    else
        return_device(p->factory, p->device);
    return_device(p->factory, p->checker);
    forget_checked_inputs(p);
    free(p);
}
