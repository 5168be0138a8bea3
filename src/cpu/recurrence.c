/* Recurrences. A task usually takes some batch entries of one direction through every step, with
 * their states in its own memory. If that would leave threads idle and the weights are large, tasks
 * share out the units too. Each phase of each step is then a round of tasks. */
#include "graph/recurrence.h"

#include <string.h>

#include "cpu/routine.h"

enum {
    MAX_ROWS = 48,
    /* The multiply-adds of one phase that repay starting a round. */
    MIN_ROUND_WORK = 1 << 18,
    /* The multiply-adds between two checks for cancellation. */
    WORK_BETWEEN_POLLS = 1 << 24
};

/* Each of a cell's values has a slot of [rows][span] elements. An instruction computes `count`
 * consecutive slots, since neighbouring values often apply one function to several gates. */
typedef struct instruction {
    ig_tile_op operation;
    int64_t out, args[3], count;
} instruction;

typedef struct cell_code {
    const int64_t *slots; /* by the id of a value */
    IG_LIST(instruction) instructions;
    size_t operands; /* among the locals */
} cell_code;

typedef struct recurrence_plan {
    const ig_recurrence *r;
    const ig_isa *isa;
    ingot_type input_type, weight_type;
    int64_t input_size, weight_size; /* of an element */
    int64_t gate_bytes;              /* of the weights */
    int64_t rows, span; /* the most batch entries, and units, of a task; the span is whole panels */
    int64_t row_blocks, unit_blocks;
    int64_t phases_per_round;
    cell_code cells[IG_MAX_PHASES];
    int64_t slot_count, slot_bytes;
    size_t slots, panel;
} recurrence_plan;

typedef struct task {
    const recurrence_plan *plan;
    const ig_frame *frame;
    int64_t direction, length;
    ig_range rows, units;
    int64_t panels;
    const char *weights; /* of its direction */
} task;

/* The slots start with the sums, the inputs and the states. */
static int64_t state_slot(const ig_recurrence *r, int state)
{
    return 2 * r->gate_count + state;
}

static ig_tile slot(const task *t, int64_t number)
{
    return (ig_tile){t->frame->locals + t->plan->slots + number * t->plan->slot_bytes,
                     t->plan->span * (ptrdiff_t)sizeof(float), sizeof(float)};
}

/* The task's rows of a [directions][batch][units] block of the initial states or of the result. */
static ig_tile block(const task *t, int tensor, int64_t number, int64_t first_unit)
{
    const ig_recurrence *r = t->plan->r;
    int64_t row = (number * r->directions + t->direction) * r->batch + t->rows.first;
    return (ig_tile){(char *)t->frame->tensors[tensor] + (row * r->units + first_unit) * 4,
                     r->units * 4, sizeof(float)};
}

static void copy(const task *t, ig_tile to, ig_tile from, ingot_type from_type)
{
    ig_area area = {t->rows.count, t->units.count};
    if (from_type == INGOT_FLOAT32 && area.lines == 1)
        memcpy(to.data, from.data, (size_t)area.lanes * sizeof(float));
    else
        ig_tile_copy(t->plan->isa, &to, INGOT_FLOAT32, &from, from_type, area);
}

static int64_t time_of(const task *t, int64_t step)
{
    return t->plan->r->is_reversed[t->direction] ? t->length - 1 - step : step;
}

static ig_tile source_of(const task *t, const ig_phase *phase, int64_t step)
{
    const ig_recurrence *r = t->plan->r;
    if (t->plan->unit_blocks == 1)
        return slot(t, state_slot(r, phase->source));
    if (phase->source != 0)
        return block(t, IG_RECURRENCE_RESULT, r->steps + phase->source, 0);
    return step == 0 ? block(t, IG_RECURRENCE_INITIAL, 0, 0)
                     : block(t, IG_RECURRENCE_RESULT, time_of(t, step - 1), 0);
}

/* Weights that no planner has packed for this processor, as when it checks a GPU's kernel. */
static const char *gather_panel(const task *t, const char *gate, int64_t first_unit)
{
    const recurrence_plan *plan = t->plan;
    const ig_recurrence *r = plan->r;
    const int64_t width = plan->isa->panel_n, size = plan->weight_size;
    char *panel = t->frame->locals + plan->panel;
    memset(panel, 0, (size_t)(r->units * width * size));
    for (int64_t unit = first_unit; unit < ig_min(first_unit + width, r->units); unit++) {
        const char *row = gate + (unit / r->panel * r->panel * r->units + unit % r->panel) * size;
        ig_tile to = {panel + (unit - first_unit) * size, 0, width * size};
        ig_tile_copy(plan->isa, &to, plan->weight_type, &(ig_tile){(char *)row, 0, r->panel * size},
                     plan->weight_type, (ig_area){1, r->units});
    }
    return panel;
}

/* Odd steps go backwards through the weights, to start with those that the cache still holds. */
static void multiply(const task *t, const ig_phase *phase, int64_t step)
{
    const recurrence_plan *plan = t->plan;
    const ig_recurrence *r = plan->r;
    const ig_isa *isa = plan->isa;
    const int64_t row_bytes = r->units * plan->weight_size;
    const bool is_half = plan->weight_type == INGOT_FLOAT16, is_packed = r->panel == isa->panel_n;
    const bool takes_several = is_packed && !is_half && plan->rows == 1, is_odd = step % 2;
    /* The panels of whole gates follow one another, in the weights and in the slots. */
    const int joined = takes_several && plan->unit_blocks == 1 ? phase->gate_count : 1;
    const int64_t panels = t->panels * joined, each = takes_several ? IG_PANELS_AT_ONCE : 1;
    const ig_tile source = source_of(t, phase, step);
    for (int g = 0; g < phase->gate_count; g += joined) {
        int gate = phase->first_gate + (is_odd ? phase->gate_count - joined - g : g);
        const char *weights = t->weights + gate * plan->gate_bytes;
        for (int64_t done = 0; done < panels; done += each) {
            int64_t count = ig_min(each, panels - done);
            int64_t offset = (is_odd ? panels - done - count : done) * isa->panel_n;
            int64_t unit = t->units.first + offset;
            const char *b = is_packed ? weights + unit * row_bytes : gather_panel(t, weights, unit);
            ig_tile c = ig_tile_at(slot(t, gate), 0, offset);
            if (takes_several) {
                isa->weigh_panels(c.data, source.data, b, r->units, count);
                continue;
            }
            ig_panel_matmul p = {
                .a = source, .b = b, .c = c, .m = t->rows.count, .n = isa->panel_n, .k = r->units};
            if (is_half)
                isa->weigh_lines[is_half](&p, isa->panel_n * plan->weight_size);
            else
                isa->multiply(&p);
        }
    }
}

static void load_inputs(const task *t, const ig_phase *phase, int64_t step)
{
    const recurrence_plan *plan = t->plan;
    const ig_recurrence *r = plan->r;
    const int64_t size = plan->input_size, row = r->directions * r->gate_count * r->units;
    int64_t at = (time_of(t, step) * r->batch + t->rows.first) * row +
                 (t->direction * r->gate_count + phase->first_gate) * r->units + t->units.first;
    ig_tile from = {(char *)t->frame->tensors[IG_RECURRENCE_INPUTS] + at * size, row * size, size};
    ig_tile to = slot(t, r->gate_count + phase->first_gate);
    if (plan->rows == 1 && plan->span == r->units && plan->input_type == INGOT_FLOAT32) {
        memcpy(to.data, from.data, (size_t)(phase->gate_count * plan->slot_bytes));
        return;
    }
    for (int g = 0; g < phase->gate_count; g++) {
        copy(t, to, from, plan->input_type);
        to.data += plan->slot_bytes;
        from.data += r->units * size;
    }
}

/* Where a task's instruction reads and writes. */
typedef struct operands {
    ig_tile out, args[3];
    ig_area area;
} operands;

static operands *operands_of(const task *t, const cell_code *code)
{
    return (operands *)(t->frame->locals + code->operands);
}

static void run_cell(const task *t, const cell_code *code)
{
    const operands *own = operands_of(t, code);
    for (size_t i = 0; i < code->instructions.count; i++, own++) {
        const ig_tile_op *operation = &code->instructions.items[i].operation;
        if (operation->routine)
            operation->routine(&own->out, own->args, own->area);
        else
            ig_tile_map(operation, &own->out, own->args, own->area);
    }
}

static void locate_operands(const task *t, const cell_code *code)
{
    operands *own = operands_of(t, code);
    for (size_t i = 0; i < code->instructions.count; i++, own++) {
        const instruction *in = &code->instructions.items[i];
        own->out = slot(t, in->out);
        for (int a = 0; a < 3; a++)
            own->args[a] = slot(t, in->args[a]);
        own->area = (ig_area){1, in->count * t->plan->rows * t->plan->span};
    }
}

/* The cell also computes a slot's spare rows and units, so those must hold ordinary numbers. */
static void prepare_slots(const task *t)
{
    const recurrence_plan *plan = t->plan;
    const ig_recurrence *r = plan->r;
    memset(slot(t, 0).data, 0, (size_t)(state_slot(r, r->state_count) * plan->slot_bytes));
    for (int p = 0; p < r->phase_count; p++) {
        locate_operands(t, &plan->cells[p]);
        ig_value_list values = r->phases[p].cell->values;
        for (size_t id = 0; id < values.count; id++) {
            const ig_value *v = values.items[id];
            if (v->kind != IG_LITERAL)
                continue;
            uint32_t bits;
            ig_scalar_store(ig_cell_type(v->type), &bits, 0, v->literal);
            uint32_t *cells = (uint32_t *)slot(t, plan->cells[p].slots[id]).data;
            for (int64_t i = 0; i < plan->rows * plan->span; i++)
                cells[i] = bits;
        }
    }
}

static void run_task(const void *context, ig_frame *frame, int64_t number)
{
    const recurrence_plan *plan = context;
    const ig_recurrence *r = plan->r;
    task t = {
        .plan = plan,
        .frame = frame,
        .length = *(const int32_t *)frame->tensors[IG_RECURRENCE_LENGTH],
        .direction = number / plan->unit_blocks / plan->row_blocks,
        .rows = ig_block_range(r->batch, plan->rows, number / plan->unit_blocks % plan->row_blocks),
        .units = ig_block_range(r->units, plan->span, number % plan->unit_blocks)};
    t.panels = ig_ceil_div(t.units.count, plan->isa->panel_n);
    t.weights = (const char *)frame->tensors[IG_RECURRENCE_WEIGHTS] +
                t.direction * r->gate_count * plan->gate_bytes;
    const int64_t first = frame->round * plan->phases_per_round;
    const int64_t count = ig_min(plan->phases_per_round, t.length * r->phase_count - first);
    if (count <= 0)
        return;
    prepare_slots(&t);
    for (int s = 0; s < r->state_count; s++)
        copy(&t, slot(&t, state_slot(r, s)),
             first == 0 ? block(&t, IG_RECURRENCE_INITIAL, s, t.units.first)
                        : block(&t, IG_RECURRENCE_RESULT, r->steps + s, t.units.first),
             INGOT_FLOAT32);
    int64_t step = first / r->phase_count, work = 0;
    int p = (int)(first % r->phase_count), source = 0;
    for (int64_t i = 0; i < count; i++) {
        const ig_phase *phase = &r->phases[p];
        load_inputs(&t, phase, step);
        multiply(&t, phase, step);
        run_cell(&t, &plan->cells[p]);
        source = phase->source;
        if (++p == r->phase_count) {
            copy(&t, block(&t, IG_RECURRENCE_RESULT, time_of(&t, step++), t.units.first),
                 slot(&t, state_slot(r, 0)), INGOT_FLOAT32);
            p = 0;
        }
        work += plan->slot_bytes * r->units;
        if (work >= WORK_BETWEEN_POLLS && ig_is_cancelled(frame->cancel))
            return;
        work = work >= WORK_BETWEEN_POLLS ? 0 : work;
    }
    for (int s = 0; s < r->state_count; s++) {
        /* Other tasks may be reading the source there, and it has not changed. */
        if (s == 0 || s != source || plan->unit_blocks == 1)
            copy(&t, block(&t, IG_RECURRENCE_RESULT, r->steps + s, t.units.first),
                 slot(&t, state_slot(r, s)), INGOT_FLOAT32);
    }
}

/* Whether `in` does what `run` does, on the slots just after it, and reads none of its results. */
static bool continues(const instruction *run, const instruction *in)
{
    bool does = run->operation.routine && run->operation.routine == in->operation.routine &&
                in->out == run->out + run->count;
    for (int a = 0; a < in->operation.arity; a++)
        does &= in->args[a] == run->args[a] + run->count &&
                (in->args[a] < run->out || in->args[a] >= in->out);
    return does;
}

/* A state's next value is computed straight into its slot, if nothing later reads the old one. */
static int64_t choose_slot(recurrence_plan *plan, const ig_phase *phase, const ig_value *v)
{
    const ig_recurrence *r = plan->r;
    const int gates = phase->gate_count, id = (int)v->id;
    if (v->kind == IG_INPUT && id < 2 * gates)
        return id / gates * r->gate_count + phase->first_gate + id % gates;
    if (v->kind == IG_INPUT)
        return state_slot(r, id - 2 * gates);
    ig_value_list values = phase->cell->values;
    for (int s = 0; s < r->state_count && v->kind == IG_MAP; s++) {
        bool is_free = phase->next[s] == v;
        for (size_t later = v->id + 1; is_free && later < values.count; later++) {
            for (int a = 0; a < values.items[later]->arg_count; a++)
                is_free &= values.items[later]->args[a] != values.items[2 * gates + s];
        }
        if (is_free)
            return state_slot(r, s);
    }
    return plan->slot_count++;
}

static cell_code translate_cell(ig_cpu_routine *routine, recurrence_plan *plan,
                                const ig_phase *phase)
{
    ig_arena *arena = routine->arena;
    const ig_recurrence *r = plan->r;
    ig_value_list values = phase->cell->values;
    int64_t *slots = IG_NEW(arena, int64_t, values.count);
    cell_code code = {.slots = slots};
    for (int id = 0; id < (int)values.count; id++) {
        const ig_value *v = values.items[id];
        slots[id] = choose_slot(plan, phase, v);
        if (v->kind != IG_MAP)
            continue;
        instruction in = {.operation = ig_tile_op_make(plan->isa, v->op,
                                                       v->args[v->arg_count - 1]->type, v->type),
                          .out = slots[id],
                          .count = 1};
        for (int a = 0; a < v->arg_count; a++)
            in.args[a] = slots[v->args[a]->id];
        size_t count = code.instructions.count;
        if (count > 0 && continues(&code.instructions.items[count - 1], &in))
            code.instructions.items[count - 1].count++;
        else
            IG_PUSH(arena, code.instructions, in);
    }
    for (int s = 0; s < r->state_count; s++) {
        instruction move = {
            .operation.routine = plan->isa->copy, .out = state_slot(r, s), .count = 1};
        move.args[0] = phase->next[s] ? slots[phase->next[s]->id] : move.out;
        if (move.args[0] != move.out)
            IG_PUSH(arena, code.instructions, move);
    }
    code.operands =
        ig_reserve_local(routine, (int64_t)(code.instructions.count * sizeof(operands)));
    return code;
}

static void divide_work(const ig_cpu_routine *routine, recurrence_plan *plan)
{
    const ig_recurrence *r = plan->r;
    const int64_t threads = ig_ceil_div(routine->threads, r->directions);
    const int64_t width = routine->isa->panel_n, padded = ig_round_up(r->units, width);
    int64_t work = r->batch * r->units * r->units * r->gate_count / r->phase_count;
    /* With large weights, a task with fewer rows than a register tile waits for memory. */
    int64_t fewest_rows = work / r->batch >= MIN_ROUND_WORK ? routine->isa->tile_rows : 1;
    plan->rows =
        ig_even_block(r->batch, ig_clamp(ig_ceil_div(r->batch, threads), fewest_rows, MAX_ROWS), 1);
    plan->row_blocks = ig_ceil_div(r->batch, plan->rows);
    int64_t parts = ig_clamp(work / plan->row_blocks / (MIN_ROUND_WORK / 2), 1,
                             ig_max(threads / plan->row_blocks, 1));
    plan->span = ig_round_up(ig_ceil_div(padded, parts), width);
    plan->unit_blocks = ig_ceil_div(r->units, plan->span);
    plan->phases_per_round = plan->unit_blocks > 1 ? 1 : r->steps * r->phase_count;
}

void ig_prepare_recurrence(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    const ig_recurrence *r = group->recurrence;
    recurrence_plan *plan = IG_NEW(routine->arena, recurrence_plan, 1);
    *plan = (recurrence_plan){.r = r,
                              .isa = routine->isa,
                              .input_type = group->tensors[IG_RECURRENCE_INPUTS].type,
                              .weight_type = group->tensors[IG_RECURRENCE_WEIGHTS].type,
                              .slot_count = state_slot(r, r->state_count)};
    divide_work(routine, plan);
    plan->slot_bytes = plan->rows * plan->span * (int64_t)sizeof(float);
    plan->input_size = (int64_t)ingot_type_size(plan->input_type);
    plan->weight_size = (int64_t)ingot_type_size(plan->weight_type);
    plan->gate_bytes = ig_round_up(r->units, r->panel) * r->units * plan->weight_size;
    for (int p = 0; p < r->phase_count; p++)
        plan->cells[p] = translate_cell(routine, plan, &r->phases[p]);
    plan->slots = ig_reserve_local(routine, plan->slot_count * plan->slot_bytes);
    if (r->panel != routine->isa->panel_n)
        plan->panel =
            ig_reserve_local(routine, r->units * routine->isa->panel_n * (int64_t)sizeof(float));
    routine->task_count = r->directions * plan->row_blocks * plan->unit_blocks;
    routine->round_count = r->steps * r->phase_count / plan->phases_per_round;
    routine->run_task = run_task;
    routine->plan = plan;
}
