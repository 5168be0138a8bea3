/* Graphs, of the one shape that Ingot builds: each node depends on the one before it. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct CUgraphNode_st {
    cu_node next;
    enum { UNORDERED, WAITS, STARTS_EARLY } order; /* after the node before it */
    cu_copy copy;
    cu_launch launch; /* its function is null in a copy */
    size_t argument_bytes;
    uint8_t arguments[];
};

/* An instantiated graph is a copy of one. */
struct CUgraph_st {
    cu_node first, before_last, last;
};

static cu_node append(cu_graph graph, size_t argument_bytes)
{
    cu_node node = must_have(calloc(1, sizeof *node + argument_bytes));
    node->argument_bytes = argument_bytes;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->before_last = graph->last;
    return graph->last = node;
}

static cu_node add_node(cu_graph graph, const cu_node *dependencies, size_t count,
                        size_t argument_bytes)
{
    checked("graph", graph);
    if (count > 1 || (count == 1 && dependencies[0] != graph->last))
        misuse("the stand-in runs only chains of nodes");
    cu_node node = append(graph, argument_bytes);
    node->order = count ? WAITS : UNORDERED;
    return node;
}

static cu_result destroy(const char *type, cu_graph graph)
{
    checked(type, graph);
    for (cu_node node = graph->first, next; node; node = next) {
        next = node->next;
        free(node);
    }
    free_object(type, graph);
    return CUDA_SUCCESS;
}

cu_result cuGraphCreate(cu_graph *graph, unsigned flags)
{
    BEGIN_CALL(ALLOCATES);
    *graph = make_object("graph", sizeof **graph);
    return CUDA_SUCCESS;
}

cu_result cuGraphDestroy(cu_graph graph)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    return destroy("graph", graph);
}

cu_result cuGraphAddKernelNode(cu_node *node, cu_graph graph, const cu_node *dependencies,
                               size_t count, const cu_launch *kernel)
{
    BEGIN_CALL(ALLOCATES);
    const program *p = program_to_launch(kernel);
    if (!p)
        return INVALID_VALUE;
    *node = add_node(graph, dependencies, count, p->argument_bytes);
    (*node)->launch = *kernel;
    memcpy((*node)->arguments, kernel->arguments[0], p->argument_bytes);
    return CUDA_SUCCESS;
}

cu_result cuGraphAddMemcpyNode(cu_node *node, cu_graph graph, const cu_node *dependencies,
                               size_t count, const cu_copy *copy, cu_context context)
{
    BEGIN_CALL(ALLOCATES);
    if (!is_valid_copy(copy))
        return INVALID_VALUE;
    *node = add_node(graph, dependencies, count, 0);
    (*node)->copy = *copy;
    return CUDA_SUCCESS;
}

cu_result cuGraphAddDependencies_v2(cu_graph graph, const cu_node *from, const cu_node *to,
                                    const cu_edge *edges, size_t count)
{
    BEGIN_CALL(ALLOCATES);
    checked("graph", graph);
    if (count != 1 || !*from || *from != graph->before_last || *to != graph->last)
        misuse("the stand-in runs only chains of nodes");
    bool is_early = edges && edges->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    if ((*to)->order != UNORDERED ||
        (is_early && !((*from)->launch.function && (*to)->launch.function)))
        return INVALID_VALUE;
    (*to)->order = is_early ? STARTS_EARLY : WAITS;
    return CUDA_SUCCESS;
}

cu_result cuGraphInstantiateWithFlags(cu_graph_exec *exec, cu_graph graph, unsigned long long flags)
{
    BEGIN_CALL(ALLOCATES);
    checked("graph", graph);
    cu_graph instance = make_object("executable graph", sizeof *instance);
    for (cu_node node = graph->first; node; node = node->next) {
        if (node != graph->first && node->order == UNORDERED)
            misuse("a node does not depend on the one before it");
        cu_node twin = append(instance, node->argument_bytes);
        memcpy(twin, node, sizeof *node + node->argument_bytes);
        twin->next = NULL;
    }
    *exec = (cu_graph_exec)instance;
    return CUDA_SUCCESS;
}

cu_result cuGraphExecDestroy(cu_graph_exec exec)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    finish_all_work();
    return destroy("executable graph", (cu_graph)exec);
}

cu_result cuGraphLaunch(cu_graph_exec exec, cu_stream stream)
{
    BEGIN_CALL(ALLOCATES | CAN_LOSE);
    enqueue(stream, (work){.graph = checked("executable graph", exec)});
    return CUDA_SUCCESS;
}

bool run_graph(cu_graph_exec graph, ingot_error *fault)
{
    static uint64_t launch_count;
    uint64_t first_overlapped = 0;
    for (cu_node node = ((cu_graph)graph)->first; node; node = node->next) {
        const cu_launch *l = &node->launch;
        if (!l->function) {
            run_copy(&node->copy);
            continue;
        }
        launch_count++;
        first_overlapped = node->order == STARTS_EARLY ? first_overlapped : launch_count;
        launch job = {.program = program_to_launch(l),
                      .grid = {l->grid[0], l->grid[1], l->grid[2]},
                      .threads = l->block[0],
                      .shared_bytes = l->shared_bytes,
                      .arguments = node->arguments,
                      .number = launch_count,
                      .first_overlapped = first_overlapped};
        if (!job.program)
            misuse("a kernel has changed since its node was added");
        if (!run_kernel(&job, fault))
            return false;
    }
    return true;
}
