/* From a method's instructions to nodes. Each write to a slot makes a new value, jumps become
 * ONNX's If and Loop, and the graphs of delegates join the nodes around them. */
#include <assert.h>
#include <string.h>

#include "formats/executorch/program.h"
#include "formats/executorch/torchao.h"

enum { CONTROL_FLOW_OPSET = 21 };

typedef struct change {
    pte_slot *slot;
    ig_id id;
} change;

typedef IG_LIST(change) change_list;

typedef struct translation {
    const ig_method *method;
    ig_model *model;
    ig_subgraph *graph;  /* that takes new nodes */
    change_list journal; /* what each write replaced, so that a branch's writes can be undone */
    int depth;
    size_t stamp; /* marks the slots that are already in a list */
} translation;

/* ---- Reading and writing slots ---- */

/* The weights with their shape in memory, which differs from the declared one if the tensor is
 * channels-last. */
static const ig_weights *stored_weights(const translation *t, const pte_slot *slot)
{
    ig_declared stored = slot->declared;
    ig_bytes bytes = stored.count ? ig_pte_contents(t->method->pte, slot->table, stored)
                                  : (ig_bytes){(const uint8_t *)"", 0};
    int64_t *shape = IG_COPY(&t->model->arena, int64_t, stored.shape, stored.rank);
    for (int i = 0; slot->order && i < stored.rank; i++)
        shape[i] = stored.shape[slot->order[i]];
    stored.shape = shape;
    return ig_declared_weights(t->model, stored, 0, bytes, slot->index);
}

static ig_id read_constant(translation *t, pte_slot *slot)
{
    ig_model *model = t->model;
    if (slot->declared.count > 0 && !ig_pte_has_contents(slot->table))
        ig_damaged(model, "value %zu is read, but no instruction before has produced it",
                   slot->index);
    ig_id id = ig_model_add_value(model, stored_weights(t, slot));
    if (!slot->order)
        return slot->id = id;
    return ig_add_simple_call(model, t->graph, "aten", "permute_copy.out", id,
                              ig_slot_inverse_order(&model->arena, slot), slot->declared);
}

/* What a slot holds now, which for a number begins as the file gives it. Else IG_NO_VALUE. */
static ig_id current_id(const translation *t, pte_slot *slot)
{
    if (slot->id != IG_NO_VALUE)
        return slot->id;
    if (slot->kind == IG_SLOT_INT)
        slot->id = ig_add_integer(t->model, ig_flat_int(slot->table, 0, 8));
    else if (slot->kind == IG_SLOT_DOUBLE)
        slot->id = ig_add_real(t->model, ig_flat_float(slot->table, 0, 8));
    else if (slot->kind == IG_SLOT_BOOL)
        slot->id = ig_add_flag(t->model, ig_flat_uint(slot->table, 0, 1) != 0);
    return slot->id;
}

/* The contents of `from`, as the tensor `to` at the same address sees them. */
static ig_id viewed(const translation *t, ig_id id, const pte_slot *from, const pte_slot *to)
{
    ig_declared had = from->declared, has = to->declared;
    if (had.type != has.type || had.count != has.count)
        ig_damaged(t->model,
                   "no instruction produces value %zu, and it is no view of value %zu, "
                   "which has its address",
                   (to == to->base ? from : to)->index, to->base->index);
    if (had.rank == has.rank &&
        (has.rank == 0 || !memcmp(had.shape, has.shape, (size_t)has.rank * sizeof *has.shape)))
        return id;
    return ig_add_simple_call(t->model, t->graph, "aten", "view_copy.out", id, has.shape, has);
}

static ig_id read_slot(translation *t, pte_slot *slot)
{
    if (slot->kind != IG_SLOT_TENSOR && !ig_slot_is_number(slot))
        ig_damaged(t->model, "value %zu must be a tensor or a number", slot->index);
    ig_id id = current_id(t, slot->base);
    return viewed(t, id != IG_NO_VALUE ? id : read_constant(t, slot->base), slot->base, slot);
}

static void bind(translation *t, pte_slot *base, ig_id id)
{
    IG_PUSH(&t->model->arena, t->journal, (change){base, base->id});
    base->id = id;
}

static void write_slot(translation *t, pte_slot *slot, ig_id id)
{
    bind(t, slot->base, viewed(t, id, slot, slot->base));
}

/* ---- Calls ---- */

/* A constant, unless some of the integers are computed. */
static ig_id read_integers(translation *t, const pte_slot *list)
{
    ig_arena *arena = &t->model->arena;
    pte_slot_list items = ig_method_items(t->method, list);
    int64_t *numbers = IG_NEW(arena, int64_t, items.count);
    bool is_computed = false;
    for (size_t i = 0; i < items.count; i++) {
        numbers[i] = ig_flat_int(items.items[i]->table, 0, 8);
        is_computed |= items.items[i]->is_written;
    }
    if (!is_computed)
        return ig_add_list(t->model, INGOT_INT64, numbers, items.count);
    ig_torch_call call = {.domain = "prim", .name = "ListConstruct"};
    IG_PUSH(arena, call.arguments, IG_NO_VALUE);
    for (size_t i = 0; i < items.count; i++)
        IG_PUSH(arena, call.items, read_slot(t, items.items[i]));
    return ig_add_call(t->model, t->graph, &call, &(ig_declared){.type = INGOT_INT64}, 1)[0];
}

/* For a slot that is no list of tensors. */
static ig_id read_value(translation *t, pte_slot *slot)
{
    static const uint8_t types[] = {[IG_SLOT_STRING] = INGOT_UINT8,
                                    [IG_SLOT_DOUBLES] = INGOT_FLOAT64,
                                    [IG_SLOT_BOOLS] = INGOT_BOOL};
    if (slot->kind == IG_SLOT_INTS)
        return read_integers(t, slot);
    if (slot->kind >= IG_COUNT(types) || !types[slot->kind])
        return read_slot(t, slot);
    ingot_type type = (ingot_type)types[slot->kind];
    ig_flat_vector list = ig_flat_list(slot->table, 0, ingot_type_size(type));
    return ig_add_list(t->model, type, ig_flat_elements(list).data, list.count);
}

static ig_id read_argument(translation *t, ig_torch_call *call, pte_slot *slot)
{
    if (!slot || slot->kind == IG_SLOT_NULL)
        return IG_NO_VALUE;
    if (slot->kind == IG_SLOT_STRING) {
        call->text = ig_flat_string(slot->table, 0);
        return IG_NO_VALUE;
    }
    if (slot->kind < IG_SLOT_TENSORS)
        return read_value(t, slot);
    pte_slot_list items = ig_method_items(t->method, slot);
    for (size_t i = 0; i < items.count; i++)
        IG_PUSH(&t->model->arena, call->items,
                items.items[i] ? read_slot(t, items.items[i]) : IG_NO_VALUE);
    return IG_NO_VALUE;
}

/* These two return an id for each of the step's writes. */
static const ig_id *call_kernel(translation *t, const pte_step *step)
{
    ig_torch_call call = {.domain = step->domain, .name = step->name};
    for (size_t i = 0; i < step->reads.count; i++)
        IG_PUSH(&t->model->arena, call.arguments, read_argument(t, &call, step->reads.items[i]));
    const ig_id *unpacked = ig_torchao_add_nodes(t->method->pte, t->graph, step, call.arguments);
    if (unpacked)
        return unpacked;
    const pte_slot *first = step->reads.count > 0 ? step->reads.items[0] : NULL;
    if (first) {
        call.order = first->order;
        call.order_count = first->declared.rank;
    }
    return ig_add_call(t->model, t->graph, &call,
                       ig_slot_declarations(&t->model->arena, step->writes), step->writes.count);
}

static const ig_id *call_delegate(translation *t, const pte_step *step)
{
    ig_id *inputs = IG_NEW(&t->model->arena, ig_id, step->reads.count);
    for (size_t i = 0; i < step->reads.count; i++)
        inputs[i] = read_slot(t, step->reads.items[i]);
    return step->delegate->add_nodes(t->method->pte, t->graph, step, inputs);
}

static void translate_call(translation *t, const pte_step *step)
{
    const ig_id *ids = step->delegate ? call_delegate(t, step) : call_kernel(t, step);
    for (size_t i = 0; i < step->writes.count; i++)
        write_slot(t, step->writes.items[i], ids[i]);
}

/* ---- Control flow ---- */

/* `gathered` is null unless the steps are the body of a loop. */
static void translate_steps(translation *t, size_t begin, size_t end, change_list *gathered);

typedef struct block {
    ig_subgraph *graph, *outer;
    size_t journal_start;
    change_list changes; /* what the slots that it wrote held at its end */
} block;

static block open_block(translation *t)
{
    ig_check_nesting(&t->model->arena, ++t->depth);
    block b = {.graph = IG_NEW(&t->model->arena, ig_subgraph, 1),
               .outer = t->graph,
               .journal_start = t->journal.count,
               .changes = {0}};
    b.graph->first_value = (ig_id)t->model->values.count;
    t->graph = b.graph;
    return b;
}

static void close_block(translation *t, block *b)
{
    for (size_t i = b->journal_start; i < t->journal.count; i++) {
        pte_slot *slot = t->journal.items[i].slot;
        IG_PUSH(&t->model->arena, b->changes, (change){slot, slot->id});
    }
    while (t->journal.count > b->journal_start) {
        change undone = t->journal.items[--t->journal.count];
        undone.slot->id = undone.id;
    }
    t->graph = b->outer;
    t->depth--;
}

static ig_attribute finish_block(const translation *t, const block *b, const char *name,
                                 ig_id_list outputs)
{
    b->graph->outputs = (ig_ids){outputs.items, outputs.count};
    ig_subgraph_finish(t->model, b->graph);
    return (ig_attribute){name, IG_ATTRIBUTE_GRAPH, 1, .graph = b->graph};
}

static void add_control_node(translation *t, const char *name, ig_id_list inputs,
                             const ig_attribute *blocks, size_t block_count, pte_slot_list results)
{
    ig_model *model = t->model;
    ig_id *outputs = IG_NEW(&model->arena, ig_id, results.count);
    for (size_t i = 0; i < results.count; i++) {
        outputs[i] = ig_model_add_value(model, NULL);
        bind(t, results.items[i], outputs[i]);
    }
    ig_node node = {.name = "",
                    .type = ig_model_op_type(model, "", name, CONTROL_FLOW_OPSET),
                    .inputs = {inputs.items, inputs.count},
                    .outputs = {outputs, results.count},
                    .attributes = IG_COPY(&model->arena, ig_attribute, blocks, block_count),
                    .attribute_count = block_count};
    ig_model_add_node(model, t->graph, &node);
}

/* Sets `branch_ids` of each slot that either branch changed, and lists those. */
static pte_slot_list changed_slots(translation *t, const block *branches)
{
    pte_slot_list changed = {0};
    t->stamp++;
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < branches[side].changes.count; i++) {
            change c = branches[side].changes.items[i];
            if (c.slot->stamp != t->stamp) {
                c.slot->stamp = t->stamp;
                c.slot->branch_ids[!side] = current_id(t, c.slot);
                IG_PUSH(&t->model->arena, changed, c.slot);
            }
            c.slot->branch_ids[side] = c.id;
        }
    }
    return changed;
}

static _Noreturn void refuse_jump(const translation *t, size_t position)
{
    ig_damaged(t->model, "instruction %zu jumps to %zu, which fits no cond, map or scan", position,
               t->method->steps.items[position].destination);
}

/* The first branch ends with a jump, always taken, over the second. Returns the position after it.
 */
static size_t translate_cond(translation *t, size_t position, size_t limit)
{
    ig_arena *arena = &t->model->arena;
    const pte_step *steps = t->method->steps.items;
    size_t middle = steps[position].destination;
    const pte_step *skip = middle > position + 1 && middle <= limit ? &steps[middle - 1] : NULL;
    if (!skip || skip->kind != IG_STEP_JUMP_IF_FALSE || skip->destination < middle ||
        skip->destination > limit)
        refuse_jump(t, position);
    const pte_slot *never = skip->reads.items[0];
    if (never->kind != IG_SLOT_BOOL || never->is_written || ig_flat_uint(never->table, 0, 1))
        refuse_jump(t, position);
    ig_id_list inputs = {0}, outputs[2] = {{0}};
    IG_PUSH(arena, inputs, read_slot(t, steps[position].reads.items[0]));
    block branches[2];
    for (int side = 0; side < 2; side++) {
        branches[side] = open_block(t);
        translate_steps(t, side ? middle : position + 1, side ? skip->destination : middle - 1,
                        NULL);
        close_block(t, &branches[side]);
    }
    pte_slot_list changed = changed_slots(t, branches), results = {0};
    for (size_t i = 0; i < changed.count; i++) {
        const ig_id *ids = changed.items[i]->branch_ids;
        if (ids[0] == IG_NO_VALUE || ids[1] == IG_NO_VALUE)
            continue;
        IG_PUSH(arena, results, changed.items[i]);
        for (int side = 0; side < 2; side++)
            IG_PUSH(arena, outputs[side], ids[side]);
    }
    ig_attribute graphs[2];
    for (int side = 0; side < 2; side++)
        graphs[side] =
            finish_block(t, &branches[side], side ? "else_branch" : "then_branch", outputs[side]);
    add_control_node(t, "If", inputs, graphs, 2, results);
    return skip->destination;
}

/* The slots that hold something before a loop, and that it writes. */
static pte_slot_list carried_slots(translation *t, size_t begin, size_t end)
{
    pte_slot_list carried = {0};
    t->stamp++;
    for (size_t position = begin; position < end; position++) {
        const pte_step *step = &t->method->steps.items[position];
        for (size_t i = 0; i < step->writes.count; i++) {
            pte_slot *slot = step->writes.items[i]->base;
            if (slot->stamp != t->stamp && current_id(t, slot) != IG_NO_VALUE)
                IG_PUSH(&t->model->arena, carried, slot);
            slot->stamp = t->stamp;
        }
    }
    return carried;
}

/* The body runs until the condition of the jump after it holds. */
static void translate_loop(translation *t, size_t begin, size_t jump)
{
    ig_model *model = t->model;
    ig_arena *arena = &model->arena;
    pte_slot_list carried = carried_slots(t, begin, jump);
    ig_id_list inputs = {0}, arguments = {0}, outputs = {0};
    IG_PUSH(arena, inputs, IG_NO_VALUE);
    IG_PUSH(arena, inputs, ig_add_flag(model, true));
    for (size_t i = 0; i < carried.count; i++)
        IG_PUSH(arena, inputs, carried.items[i]->id);
    block body = open_block(t);
    assert(inputs.count == 2 + carried.count && inputs.count >= 2);
    for (size_t i = 0; i < inputs.count; i++)
        IG_PUSH(arena, arguments, ig_model_add_value(model, NULL));
    body.graph->inputs = (ig_ids){arguments.items, arguments.count};
    for (size_t i = 0; i < carried.count; i++)
        bind(t, carried.items[i], arguments.items[2 + i]);
    change_list gathered = {0};
    translate_steps(t, begin, jump, &gathered);
    ig_id is_done = read_slot(t, t->method->steps.items[jump].reads.items[0]);
    IG_PUSH(arena, outputs,
            ig_add_simple_call(model, t->graph, "executorch_prim", "sym_not.Scalar", is_done, NULL,
                               (ig_declared){0}));
    for (size_t i = 0; i < carried.count; i++)
        IG_PUSH(arena, outputs, carried.items[i]->id);
    for (size_t i = 0; i < gathered.count; i++) {
        IG_PUSH(arena, outputs, gathered.items[i].id);
        IG_PUSH(arena, carried, gathered.items[i].slot);
    }
    close_block(t, &body);
    ig_attribute graph = finish_block(t, &body, "body", outputs);
    add_control_node(t, "Loop", inputs, &graph, 1, carried);
}

static void translate_steps(translation *t, size_t begin, size_t end, change_list *gathered)
{
    for (size_t position = begin, next; position < end; position = next) {
        const pte_step *step = &t->method->steps.items[position];
        next = position + 1;
        if (step->loop_end && !(gathered && position == begin)) {
            next = step->loop_end;
            if (next > end)
                refuse_jump(t, next - 1);
            translate_loop(t, position, next - 1);
        } else if (step->kind == IG_STEP_JUMP_IF_FALSE) {
            next = translate_cond(t, position, end);
        } else if (step->kind == IG_STEP_MOVE) {
            write_slot(t, step->writes.items[0], read_slot(t, step->reads.items[0]));
        } else if (step->kind == IG_STEP_GATHER) {
            if (!gathered)
                ig_damaged(t->model, "instruction %zu keeps a loop's result, but is in no loop",
                           position);
            IG_PUSH(&t->model->arena, *gathered,
                    (change){step->writes.items[0]->base, read_slot(t, step->reads.items[0])});
        } else if (step->kind != IG_STEP_FREE) {
            translate_call(t, step);
        }
    }
}

/* ---- Inputs, outputs and states ---- */

static ingot_value_info describe(const translation *t, const pte_slot *slot, const char *prefix,
                                 size_t position)
{
    static const uint8_t types[] = {
        [IG_SLOT_INT] = INGOT_INT64, [IG_SLOT_BOOL] = INGOT_BOOL, [IG_SLOT_DOUBLE] = INGOT_FLOAT64};
    ingot_value_info info = ig_declared_info(t->model, slot->declared, prefix, position);
    if (ig_slot_is_number(slot))
        info.type = (ingot_type)types[slot->kind];
    else if (slot->kind != IG_SLOT_TENSOR)
        info.rank = -1;
    return info;
}

static const ig_weights *row_major_copy(ig_arena *arena, const pte_slot *slot,
                                        const ig_weights *stored)
{
    size_t size = ingot_type_size(stored->type);
    int64_t strides[INGOT_MAX_RANK], stride = 1;
    for (int axis = stored->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= slot->declared.shape[axis];
    }
    ig_weights_keep(arena, stored);
    char *data = ig_alloc(arena, (size_t)stored->count, size);
    for (int64_t from = 0; from < stored->count; from++) {
        int64_t to = 0, rest = from;
        for (int i = stored->rank - 1; i >= 0; i--) {
            to += rest % stored->shape[i] * strides[slot->order[i]];
            rest /= stored->shape[i];
        }
        memcpy(data + (size_t)to * size, (const char *)stored->data + (size_t)from * size, size);
    }
    ig_weights copy = {.type = stored->type,
                       .rank = stored->rank,
                       .shape = slot->declared.shape,
                       .count = stored->count,
                       .data = data};
    return IG_COPY(arena, ig_weights, &copy, 1);
}

static ig_state describe_state(const translation *t, pte_slot *slot, size_t position)
{
    slot->declared.is_static = true;
    ig_check_storable(t->model, slot->declared, "state", position);
    ig_state state = {describe(t, slot, "state", position), NULL};
    const char *name = ig_pte_tensor_name(slot->table);
    state.info.name = name[0] ? name : state.info.name;
    if (slot->declared.count > 0 && ig_pte_has_contents(slot->table))
        state.initial = stored_weights(t, slot);
    if (state.initial && slot->order)
        state.initial = row_major_copy(&t->model->arena, slot, state.initial);
    return state;
}

static void translate_inputs(translation *t)
{
    ig_model *model = t->model;
    pte_slot_list inputs = t->method->inputs, states = t->method->states;
    ingot_value_info *infos = IG_NEW(&model->arena, ingot_value_info, inputs.count);
    ig_state *described = IG_NEW(&model->arena, ig_state, states.count);
    ig_id *ids = IG_NEW(&model->arena, ig_id, inputs.count + states.count);
    for (size_t i = 0; i < inputs.count + states.count; i++)
        ids[i] = ig_model_add_value(model, NULL);
    for (size_t i = 0; i < inputs.count; i++) {
        pte_slot *slot = inputs.items[i];
        infos[i] = describe(t, slot, "input", i);
        slot->id = ids[i];
        if (slot->kind == IG_SLOT_TENSOR && !slot->declared.is_static)
            slot->id = ig_add_simple_call(model, t->graph, "prim", "Bounded", ids[i],
                                          slot->declared.shape, slot->declared);
    }
    for (size_t i = 0; i < states.count; i++) {
        described[i] = describe_state(t, states.items[i], i);
        states.items[i]->id = ids[inputs.count + i];
    }
    t->graph->inputs = (ig_ids){ids, inputs.count + states.count};
    model->inputs = infos;
    model->input_count = inputs.count;
    model->states = described;
    model->state_count = states.count;
}

static void translate_outputs(translation *t)
{
    ig_model *model = t->model;
    pte_slot_list outputs = t->method->outputs, states = t->method->states;
    ingot_value_info *infos = IG_NEW(&model->arena, ingot_value_info, outputs.count);
    ig_id *ids = IG_NEW(&model->arena, ig_id, outputs.count + states.count);
    for (size_t i = 0; i < outputs.count; i++) {
        pte_slot *slot = outputs.items[i];
        infos[i] = describe(t, slot, "output", i);
        if (slot->kind != IG_SLOT_TENSOR && slot->is_written)
            infos[i].type = 0; /* the file calls most computed numbers integers */
        ids[i] = read_value(t, slot);
    }
    for (size_t i = 0; i < states.count; i++)
        ids[outputs.count + i] = states.items[i]->id;
    t->graph->outputs = (ig_ids){ids, outputs.count + states.count};
    model->outputs = infos;
    model->output_count = outputs.count;
}

void ig_method_translate(const ig_method *method)
{
    ig_model *model = method->pte->model;
    translation t = {
        .method = method, .model = model, .graph = IG_NEW(&model->arena, ig_subgraph, 1)};
    if (method->outputs.count + method->states.count == 0)
        ig_damaged(model, "the method has no outputs");
    translate_inputs(&t);
    translate_steps(&t, 0, method->steps.count, NULL);
    translate_outputs(&t);
    ig_finish_main_graph(model, t.graph);
}
