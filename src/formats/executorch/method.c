/* Decodes a method. Its instructions work on memory, so this also follows the addresses that the
 * exporter planned, to learn which tensors are views of others and which outlast a run. */
#include <string.h>

#include "base/type.h"
#include "formats/executorch/program.h"

/* Slots of the schema's tables. */
enum { CALL_TARGET, CALL_ARGUMENTS };
enum { STEP_OPERAND, STEP_DESTINATION }; /* of a move or a jump */
enum { OPERATOR_NAME, OPERATOR_OVERLOAD };
enum { ALLOCATION_MEMORY, ALLOCATION_OFFSET_LOW, ALLOCATION_OFFSET_HIGH };

enum { MAX_NAME_LENGTH = 256 };

typedef struct decoding {
    ig_method *method;
    ig_model *model;
    ig_table first_at;  /* from an address to the first slot there */
    ig_table latest_at; /* and to the slot that owns it now */
} decoding;

/* ---- Values ---- */

bool ig_slot_is_number(const pte_slot *slot)
{
    return slot->kind == IG_SLOT_INT || slot->kind == IG_SLOT_BOOL || slot->kind == IG_SLOT_DOUBLE;
}

const ig_declared *ig_slot_declarations(ig_arena *arena, pte_slot_list slots)
{
    ig_declared *all = IG_NEW(arena, ig_declared, slots.count);
    for (size_t i = 0; i < slots.count; i++)
        all[i] = slots.items[i]->declared;
    return all;
}

const int64_t *ig_slot_inverse_order(ig_arena *arena, const pte_slot *slot)
{
    int64_t *inverse = IG_NEW(arena, int64_t, slot->declared.rank);
    for (int i = 0; i < slot->declared.rank; i++)
        inverse[slot->order[i]] = i;
    return inverse;
}

static pte_slot *slot_at(const ig_method *method, int64_t index)
{
    if (index < 0 || (uint64_t)index >= method->slot_count)
        ig_damaged(method->pte->model, "the method refers to value %" PRId64 ", but has %zu values",
                   index, method->slot_count);
    return &method->slots[index];
}

static pte_slot_list slots_of(const ig_method *method, ig_flat_vector indices, bool allows_none)
{
    const int64_t *items = ig_flat_ints(indices);
    pte_slot_list list = {IG_NEW(&method->pte->model->arena, pte_slot *, indices.count),
                          indices.count, indices.count};
    for (size_t i = 0; i < indices.count; i++) {
        pte_slot *slot = allows_none && items[i] == -1 ? NULL : slot_at(method, items[i]);
        list.items[i] = allows_none && slot && slot->kind == IG_SLOT_NULL ? NULL : slot;
    }
    return list;
}

pte_slot_list ig_method_items(const ig_method *method, const pte_slot *list)
{
    bool has_integers = list->kind == IG_SLOT_INTS;
    pte_slot_list items = slots_of(method, ig_flat_list(list->table, 0, has_integers ? 8 : 4),
                                   list->kind == IG_SLOT_OPTIONAL_TENSORS);
    for (size_t i = 0; i < items.count; i++) {
        const pte_slot *item = items.items[i];
        if (item && item->kind != (has_integers ? IG_SLOT_INT : IG_SLOT_TENSOR))
            ig_damaged(method->pte->model, "the list %zu holds value %zu, which is no %s",
                       list->index, item->index, has_integers ? "integer" : "tensor");
    }
    return items;
}

/* Empty tensors take no memory, so their addresses mean nothing. */
static bool find_address(const pte_slot *slot, ig_key *address)
{
    if (slot->kind != IG_SLOT_TENSOR || slot->declared.count == 0)
        return false;
    ig_flat_table allocation = ig_flat_child(slot->table, IG_TENSOR_ALLOCATION);
    *address = IG_KEY(ig_flat_uint(allocation, ALLOCATION_MEMORY, 4),
                      ig_flat_uint(allocation, ALLOCATION_OFFSET_LOW, 4),
                      ig_flat_uint(allocation, ALLOCATION_OFFSET_HIGH, 4));
    return allocation.at != 0;
}

static void read_order(ig_model *model, pte_slot *slot)
{
    ig_flat_vector order = ig_flat_list(slot->table, IG_TENSOR_DIM_ORDER, 1);
    uint32_t seen = 0;
    bool is_row_major = true;
    for (size_t i = 0; i < order.count && i < INGOT_MAX_RANK; i++) {
        uint64_t axis = ig_flat_uint_at(order, i);
        seen |= axis < INGOT_MAX_RANK ? 1U << axis : 0;
        is_row_major &= axis == i;
    }
    if (is_row_major)
        return;
    if (order.count != (size_t)slot->declared.rank || seen != (1U << order.count) - 1)
        ig_damaged(model, "the order of value %zu does not list each of its %d axes once",
                   slot->index, slot->declared.rank);
    slot->order = ig_flat_ints(order);
}

/* A complex tensor is held as a real one, with its two parts along one more axis. */
static void add_axis_of_parts(ig_model *model, pte_slot *slot)
{
    ig_declared *declared = &slot->declared;
    if (declared->rank == INGOT_MAX_RANK)
        ig_raise(&model->arena, INGOT_LIMIT_EXCEEDED,
                 "the complex value %zu has rank %d, past the limit of %d", slot->index,
                 declared->rank, INGOT_MAX_RANK - 1);
    int64_t *shape = IG_NEW(&model->arena, int64_t, 2 * INGOT_MAX_RANK),
            *order = shape + INGOT_MAX_RANK;
    for (int axis = 0; axis <= declared->rank; axis++) {
        shape[axis] = axis < declared->rank ? declared->shape[axis] : 2;
        order[axis] = axis < declared->rank && slot->order ? slot->order[axis] : axis;
    }
    declared->shape = shape;
    declared->count = ig_capped_count((size_t)++declared->rank, shape);
    slot->order = slot->order ? order : NULL;
}

static void refuse_complex(const decoding *d, pte_slot_list slots, const char *place)
{
    for (size_t i = 0; i < slots.count; i++) {
        if (slots.items[i] && slots.items[i]->is_complex)
            ig_raise(&d->model->arena, INGOT_UNSUPPORTED,
                     "value %zu of %s is complex, which only Fourier transforms and "
                     "view_as_real_copy support",
                     slots.items[i]->index, place);
        if (slots.items[i] && slots.items[i]->kind >= IG_SLOT_TENSORS)
            refuse_complex(d, ig_method_items(d->method, slots.items[i]), place);
    }
}

static void read_tensor(decoding *d, pte_slot *slot)
{
    enum { COMPLEX_FLOAT32 = 9, COMPLEX_FLOAT64, TO_REAL_TYPE = 3 };
    ig_flat_table table = slot->table;
    int64_t code = ig_flat_int(table, IG_TENSOR_TYPE, 1);
    slot->is_complex = code == COMPLEX_FLOAT32 || code == COMPLEX_FLOAT64;
    slot->declared =
        ig_declare(d->model, ig_pte_type(d->model, slot->is_complex ? code - TO_REAL_TYPE : code),
                   ig_flat_list(table, IG_TENSOR_SIZES, 4), slot->index);
    slot->declared.is_static = ig_flat_uint(table, IG_TENSOR_DYNAMISM, 1) == 0;
    if (ig_flat_int(table, IG_TENSOR_STORAGE_OFFSET, 4) != 0)
        ig_damaged(d->model, "value %zu has a storage offset, which must be 0", slot->index);
    read_order(d->model, slot);
    if (slot->is_complex)
        add_axis_of_parts(d->model, slot);
    ig_key address;
    if (find_address(slot, &address) && !ig_table_get(&d->first_at, address))
        ig_table_put(&d->model->arena, &d->first_at, address, slot);
}

static void read_values(decoding *d)
{
    ig_flat_vector values = ig_flat_list(d->method->plan, PLAN_VALUES, 4);
    d->method->slots = IG_NEW(&d->model->arena, pte_slot, values.count);
    d->method->slot_count = values.count;
    for (size_t i = 0; i < values.count; i++) {
        ig_flat_table value = ig_flat_child_at(values, i);
        uint64_t tag = ig_flat_uint(value, UNION_TAG, 1);
        if (tag < IG_SLOT_NULL || tag > IG_SLOT_OPTIONAL_TENSORS)
            ig_damaged(d->model, "value %zu is of the unknown kind %" PRIu64, i, tag);
        pte_slot *slot = &d->method->slots[i];
        *slot = (pte_slot){.kind = (pte_slot_kind)tag,
                           .index = i,
                           .table = ig_flat_child(value, UNION_TABLE),
                           .base = slot,
                           .id = IG_NO_VALUE};
        if (tag == IG_SLOT_TENSOR)
            read_tensor(d, slot);
    }
}

/* ---- Memory ---- */

static bool is_known(const pte_slot *slot)
{
    return slot->is_written || slot->is_preexisting || slot->base != slot;
}

/* A tensor that nothing has written is a view of whatever was last written at its address. If
 * nothing was, then it is, or is a view of, a buffer that was there before the run. */
static void note_read(decoding *d, pte_slot *slot)
{
    if (slot && slot->kind >= IG_SLOT_TENSORS) {
        pte_slot_list items = ig_method_items(d->method, slot);
        for (size_t i = 0; i < items.count; i++)
            note_read(d, items.items[i]);
    }
    if (!slot || slot->kind != IG_SLOT_TENSOR || is_known(slot))
        return;
    ig_key address;
    if (find_address(slot, &address)) {
        pte_slot *owner = ig_table_get(&d->latest_at, address);
        slot->base = owner ? owner : ((pte_slot *)ig_table_get(&d->first_at, address))->base;
        ig_table_put(&d->model->arena, &d->latest_at, address, slot->base);
    }
    slot->base->is_preexisting |= !slot->base->is_written;
}

static void note_write(decoding *d, pte_slot *slot)
{
    if (slot->kind != IG_SLOT_TENSOR && !ig_slot_is_number(slot))
        ig_damaged(d->model, "value %zu is written, but is no tensor and no number", slot->index);
    ig_key address;
    if (!is_known(slot) && find_address(slot, &address)) {
        pte_slot *owner = ig_table_get(&d->latest_at, address);
        if (owner && owner->is_preexisting)
            slot->base = owner;
        else
            ig_table_put(&d->model->arena, &d->latest_at, address, slot);
    }
    slot->base->is_written = true;
}

/* ---- Instructions ---- */

/* "aten::add" and "out" give the domain "aten" and the name "add.out". */
static void read_operator(const decoding *d, pte_step *step, uint64_t index)
{
    ig_flat_table op = ig_flat_child_at(ig_flat_list(d->method->plan, PLAN_OPERATORS, 4), index);
    const char *overload = ig_flat_string(op, OPERATOR_OVERLOAD);
    char *whole = ig_format(&d->model->arena, "%.*s%s%.*s", MAX_NAME_LENGTH,
                            ig_flat_string(op, OPERATOR_NAME), overload[0] ? "." : "",
                            MAX_NAME_LENGTH, overload);
    char *colons = strstr(whole, "::");
    if (!colons || colons == whole)
        ig_damaged(d->model, "the operator '%s' has no namespace", whole);
    *colons = '\0';
    step->domain = whole;
    step->name = colons + 2;
}

/* A bit for each argument that a kernel changes, besides its results. */
static unsigned mutated_arguments(const pte_step *step)
{
    if (strcmp(step->domain, "llama") != 0)
        return 0;
    if (!strncmp(step->name, "update_cache", strlen("update_cache")))
        return 1U << 1;
    return !strcmp(step->name, "sdpa_with_kv_cache.out") ? 1U << 3 | 1U << 4 : 0;
}

/* The result of a call such as copy_ is its first argument, under a second name. */
static void decode_in_place(decoding *d, pte_step *step, pte_slot *result)
{
    pte_slot *self = step->reads.items[0];
    if (self->kind != IG_SLOT_TENSOR || result->kind != IG_SLOT_TENSOR)
        ig_damaged(d->model, "%s changes value %zu, which is no tensor", step->name, self->index);
    bool is_buffer = ig_pte_has_contents(self->table) || ig_pte_tensor_name(self->table)[0];
    if (!strcmp(step->name, "copy_") && !is_known(self) && !is_buffer) {
        step->reads.items[0] = NULL; /* this is what first fills it */
        note_write(d, self);
    }
    note_read(d, self);
    if (!is_known(result))
        result->base = self->base;
    IG_PUSH(&d->model->arena, step->writes, self);
}

/* The kernels of other back ends, such as cortex_m, also take scratch tensors, which nothing writes
 * and which are no views. None of those kernels is supported, so leaving out whatever may be
 * scratch loses nothing, and lets the method be read to its end, where they are all listed. */
static void omit_scratch(pte_step *step)
{
    static const char usual[][21] = {"aten",    "dim_order_ops", "executorch_prim",
                                     "et_copy", "executorch",    "quantized_decomposed",
                                     "llama",   "torchao"};
    for (size_t i = 0; i < IG_COUNT(usual); i++) {
        if (!strcmp(step->domain, usual[i]))
            return;
    }
    for (size_t i = 0; i < step->reads.count; i++) {
        const pte_slot *slot = step->reads.items[i];
        if (slot && slot->kind == IG_SLOT_TENSOR && !is_known(slot))
            step->reads.items[i] = NULL;
    }
}

/* The arguments are those of the operator's out variant, and then its result once more. */
static void decode_kernel(decoding *d, pte_step *step)
{
    ig_arena *arena = &d->model->arena;
    pte_slot_list *reads = &step->reads;
    if (reads->count < 2)
        ig_damaged(d->model, "a call of %s has only %zu arguments", step->name, reads->count);
    if (!strcmp(step->name, "et_copy_index.tensor")) {
        step->kind = IG_STEP_GATHER;
        IG_PUSH(arena, step->writes, reads->items[0]);
        *reads = (pte_slot_list){reads->items + 1, 1, 1};
        return;
    }
    pte_slot *result = reads->items[--reads->count], *last = reads->items[reads->count - 1];
    size_t length = strcspn(step->name, ".");
    if (length > 1 && step->name[length - 1] == '_' && step->name[length - 2] != '_') {
        decode_in_place(d, step, result);
    } else if (result->kind == IG_SLOT_TENSORS) {
        step->writes = ig_method_items(d->method, result);
        size_t outs = last->kind == IG_SLOT_TENSORS ? 1 : step->writes.count;
        reads->count -= outs < reads->count ? outs : reads->count;
    } else {
        IG_PUSH(arena, step->writes, result);
        reads->count -= last == result && result->kind == IG_SLOT_TENSOR;
    }
    for (unsigned i = 0, mutated = mutated_arguments(step); mutated >> i && i < reads->count; i++) {
        if (mutated >> i & 1 && reads->items[i])
            IG_PUSH(arena, step->writes, reads->items[i]);
    }
    omit_scratch(step);
}

static void decode_step(decoding *d, ig_flat_table instruction, size_t chain_start)
{
    ig_arena *arena = &d->model->arena;
    ig_method *method = d->method;
    uint64_t tag = ig_flat_uint(instruction, UNION_TAG, 1);
    if (tag < IG_STEP_KERNEL || tag > IG_STEP_FREE)
        ig_damaged(d->model, "instruction %zu is of the unknown kind %" PRIu64, method->steps.count,
                   tag);
    ig_flat_table fields = ig_flat_child(instruction, UNION_TABLE);
    pte_step step = {.kind = (pte_step_kind)tag};
    if (tag == IG_STEP_KERNEL || tag == IG_STEP_DELEGATE)
        step.reads = slots_of(method, ig_flat_list(fields, CALL_ARGUMENTS, 4), false);
    else if (tag != IG_STEP_FREE)
        IG_PUSH(arena, step.reads, slot_at(method, ig_flat_int(fields, STEP_OPERAND, 4)));
    if (tag == IG_STEP_KERNEL) {
        read_operator(d, &step, ig_flat_uint(fields, CALL_TARGET, 4));
        decode_kernel(d, &step);
    } else if (tag == IG_STEP_DELEGATE) {
        ig_flat_vector delegates = ig_flat_list(method->plan, PLAN_DELEGATES, 4);
        ig_pte_open_delegate(
            method->pte, ig_flat_child_at(delegates, ig_flat_uint(fields, CALL_TARGET, 4)), &step);
    } else if (tag == IG_STEP_MOVE) {
        IG_PUSH(arena, step.writes, slot_at(method, ig_flat_int(fields, STEP_DESTINATION, 4)));
    } else if (tag == IG_STEP_JUMP_IF_FALSE) {
        step.destination = chain_start + (size_t)ig_flat_uint(fields, STEP_DESTINATION, 4);
        if (step.destination < method->steps.count)
            method->steps.items[step.destination].loop_end = method->steps.count + 1;
    }
    const char *name = tag == IG_STEP_KERNEL ? step.name : "a delegate or a branch";
    if (strncmp(name, "_fft_", strlen("_fft_")) != 0 &&
        strcmp(name, "view_as_real_copy.out") != 0) {
        refuse_complex(d, step.reads, name);
        refuse_complex(d, step.writes, name);
    }
    for (size_t i = 0; i < step.reads.count; i++)
        note_read(d, step.reads.items[i]);
    for (size_t i = 0; i < step.writes.count; i++)
        note_write(d, step.writes.items[i]);
    ig_check_node_count(arena, method->steps.count + 1);
    IG_PUSH(arena, method->steps, step);
}

/* ---- The method ---- */

/* Leaves out None among a model's inputs and outputs, and strings among its inputs. */
static pte_slot_list interface_slots(const decoding *d, int field)
{
    pte_slot_list all = slots_of(d->method, ig_flat_list(d->method->plan, field, 4), false),
                  kept = {0};
    for (size_t i = 0; i < all.count; i++) {
        pte_slot_kind kind = all.items[i]->kind;
        if (kind != IG_SLOT_NULL && (kind != IG_SLOT_STRING || field == PLAN_OUTPUTS))
            IG_PUSH(&d->model->arena, kept, all.items[i]);
    }
    refuse_complex(d, kept, "the method's inputs and outputs");
    return kept;
}

/* A buffer that this method only reads has a name when another method writes it. */
static bool is_state(const pte_slot *slot)
{
    if (!slot->is_preexisting || slot->is_written)
        return slot->is_preexisting;
    bool is_planned = ig_flat_has(slot->table, IG_TENSOR_ALLOCATION);
    return ig_pte_tensor_name(slot->table)[0] && (is_planned || !ig_pte_has_contents(slot->table));
}

ig_method ig_method_read(ig_pte *pte, ig_flat_table plan)
{
    ig_method method = {.pte = pte, .plan = plan};
    decoding d = {.method = &method, .model = pte->model};
    read_values(&d);
    method.inputs = interface_slots(&d, PLAN_INPUTS);
    for (size_t i = 0; i < method.inputs.count; i++)
        note_write(&d, method.inputs.items[i]);
    ig_flat_vector chains = ig_flat_list(plan, PLAN_CHAINS, 4);
    for (size_t i = 0; i < chains.count; i++) {
        ig_flat_vector instructions =
            ig_flat_list(ig_flat_child_at(chains, i), CHAIN_INSTRUCTIONS, 4);
        for (size_t position = 0, start = method.steps.count; position < instructions.count;
             position++)
            decode_step(&d, ig_flat_child_at(instructions, position), start);
    }
    method.outputs = interface_slots(&d, PLAN_OUTPUTS);
    for (size_t i = 0; i < method.outputs.count; i++)
        note_read(&d, method.outputs.items[i]);
    for (size_t i = 0; i < method.slot_count; i++) {
        if (is_state(&method.slots[i]))
            IG_PUSH(&pte->model->arena, method.states, &method.slots[i]);
    }
    ig_method_link_delegates(&method);
    return method;
}
