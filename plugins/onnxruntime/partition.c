/* Divides the nodes that Ingot supports into as few groups as can each run in one piece. */
#include "provider.h"

typedef struct member {
    node node;
    bool is_taken;
    /* The nodes that are taken and have the same stage form a group. Another node of stage s runs
     * before group s, and after the groups before it. */
    size_t stage;
    bool is_needed_outside; /* of its group */
} member;

typedef struct partition {
    task *t;
    const provider *provider;
    member *members; /* in topological order */
    size_t count;
    member **by_id;
    size_t id_count;
} partition;

static size_t id_of(task *t, const OrtNode *handle)
{
    size_t id = 0;
    ORT(t, Node_GetId, handle, &id);
    return id;
}

static void read_members(partition *p, const OrtGraph *graph)
{
    node_list nodes = graph_nodes(p->t, graph);
    for (size_t i = 0; i < nodes.count; i++) {
        size_t id = id_of(p->t, nodes.items[i]);
        p->id_count = id >= p->id_count ? id + 1 : p->id_count;
    }
    p->members = TASK_NEW(p->t, member, nodes.count);
    p->by_id = TASK_NEW(p->t, member *, p->id_count);
    for (; p->count < nodes.count && !p->t->status; p->count++) {
        p->members[p->count].node = read_node(p->t, nodes.items[p->count]);
        p->by_id[id_of(p->t, nodes.items[p->count])] = &p->members[p->count];
    }
}

/* Null for a value that no node of this graph computes. */
static member *producer_of(const partition *p, const OrtValueInfo *value)
{
    bool is_outer = true;
    const OrtNode *producer = NULL;
    ORT(p->t, ValueInfo_IsFromOuterScope, value, &is_outer);
    if (!is_outer)
        ORT(p->t, ValueInfo_GetValueProducer, value, &producer, NULL);
    return producer ? p->by_id[id_of(p->t, producer)] : NULL;
}

/* Returns whether that changed anything. */
static bool leave(const partition *p, member *m, const char *reason)
{
    if (!m || !m->is_taken)
        return false;
    m->is_taken = false;
    log_message(p->t->api, p->provider->logger, ORT_LOGGING_LEVEL_INFO,
                "leaving %s '%s' to ONNX Runtime: %s", m->node.op, m->node.name, reason);
    return true;
}

static void assign_stages(const partition *p)
{
    for (member *m = p->members; m < p->members + p->count; m++) {
        m->stage = 0;
        m->is_needed_outside = false;
        for (size_t i = 0; i < m->node.uses.count; i++) {
            const member *from = producer_of(p, m->node.uses.items[i]);
            size_t earliest = from ? from->stage + (from->is_taken && !m->is_taken) : 0;
            m->stage = earliest > m->stage ? earliest : m->stage;
        }
    }
}

/* `user` is null for an output of the graph. Returns whether it had to leave a node. */
static bool check_edge(const partition *p, const OrtValueInfo *value, member *user)
{
    member *from = producer_of(p, value);
    if (from && user && from->is_taken && user->is_taken && from->stage == user->stage)
        return false;
    if (from)
        from->is_needed_outside = true;
    if (type_of(p->t, value).kind == VALUE_TENSOR || constant_of(p->t, value))
        return false;
    const char *reason =
        "it exchanges a sequence, an optional or a type under 8 bits with ONNX Runtime";
    bool has_left_producer = leave(p, from, reason);
    return leave(p, user, reason) || has_left_producer;
}

static bool check_edges(const partition *p, value_list outputs)
{
    bool has_changed = false;
    for (member *m = p->members; m < p->members + p->count; m++) {
        for (size_t i = 0; i < m->node.uses.count; i++)
            has_changed |= check_edge(p, m->node.uses.items[i], m);
    }
    for (size_t i = 0; i < outputs.count; i++)
        has_changed |= check_edge(p, outputs.items[i], NULL);
    return has_changed;
}

static void claim_groups(const partition *p, OrtEpGraphSupportInfo *claims)
{
    const OrtNode **group = TASK_NEW(p->t, const OrtNode *, p->count);
    size_t last_stage = 0;
    for (size_t stage = 0; stage <= last_stage && !p->t->status; stage++) {
        size_t count = 0;
        bool has_outputs = false;
        for (const member *m = p->members; m < p->members + p->count; m++) {
            last_stage = m->stage > last_stage ? m->stage : last_stage;
            if (m->is_taken && m->stage == stage) {
                group[count++] = m->node.handle;
                has_outputs |= m->is_needed_outside;
            }
        }
        /* The weights are copied when the group is compiled, so ONNX Runtime can free its own. */
        OrtNodeFusionOptions options = {.ort_version_supported = API_VERSION,
                                        .drop_constant_initializers = true};
        if (has_outputs)
            ORT(p->t, GetEpApi()->EpGraphSupportInfo_AddNodesToFuse, claims, group, count,
                &options);
    }
}

/* ONNX Runtime asks about a subgraph before the node that holds it. If that node will be taken, its
 * subgraphs must stay as they are. */
static bool waits_for_parent(const partition *p, const OrtGraph *graph)
{
    const OrtNode *parent = NULL;
    ORT(p->t, Graph_GetParentNode, graph, &parent);
    ingot_error reason;
    return parent && is_supported(p->provider, graph, parent, &reason);
}

void claim_nodes(task *t, const provider *owner, const OrtGraph *graph,
                 OrtEpGraphSupportInfo *claims)
{
    partition p = {.t = t, .provider = owner};
    if (waits_for_parent(&p, graph))
        return;
    read_members(&p, graph);
    for (member *m = p.members; m < p.members + p.count && !t->status; m++) {
        ingot_error reason;
        m->is_taken = true;
        if (!is_supported(owner, graph, m->node.handle, &reason))
            leave(&p, m, reason.message);
    }
    value_list outputs = graph_outputs(t, graph);
    do
        assign_stages(&p);
    while (check_edges(&p, outputs));
    claim_groups(&p, claims);
}
