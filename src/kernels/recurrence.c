/* The generator for recurrences. A thread group computes the sums of one unit's gates, and then its
 * cell.
 *
 * If a core's cache can hold the weights, one workgroup takes a whole sequence through many steps
 * in one launch, and passes the states between its threads in shared memory. Otherwise the units
 * are spread over the device, and the kernel is launched again for each phase of each step. Both
 * directions run side by side. */
#include "graph/recurrence.h"

#include "kernels/gen.h"

enum {
    RESIDENT_WEIGHT_BYTES = 256 << 10,
    RESIDENT_THREADS = 512,
    SPREAD_THREADS = 128,
    MAX_ROWS = 8,
    /* The loop iterations of one launch. It ends well before any driver's watchdog, and before a
     * software driver stops its loops. */
    MAX_ITERATIONS = 1 << 15,
    MAX_UNROLLED_VECTORS = 4
};

typedef struct recurrer {
    ig_gen *gen;
    kir_builder *b;
    const ig_recurrence *r;
    bool is_resident;
    int threads, members; /* in a workgroup, and in the thread group of one unit */
    int rows;             /* batch entries of a thread group; member i computes the cell of row i */
    int width;            /* weights in one load */
    int64_t steps_per_launch;

    kir_val steps, length, batch;
    kir_val direction, first_row, member;
    kir_val unit, row; /* of this thread's cell, clamped to those that exist */
    kir_val owns_cell;
    kir_var states[IG_MAX_CELL_STATES];
    /* Two vectors of units that phases use in turn, so that one barrier for each is enough. */
    kir_shared sources;
} recurrer;

static kir_val mul(kir_builder *b, kir_val x, kir_val y)
{
    return kir_op2(b, KIR_MUL, x, y);
}

static kir_val is_zero(kir_builder *b, kir_val x)
{
    return kir_opk(b, KIR_EQ, x, 0);
}

static kir_val last_of(kir_builder *b, kir_val count)
{
    return kir_opk(b, KIR_SUB, count, 1);
}

/* Where a row starts in a [directions][batch][units] block of the initial states or the result. */
static kir_val row_start(const recurrer *c, kir_val block, kir_val row)
{
    kir_builder *b = c->b;
    kir_val sequence =
        mul(b, kir_mad(b, block, (uint32_t)c->r->directions, c->direction), c->batch);
    return kir_opk(b, KIR_MUL, kir_add(b, sequence, row), (uint32_t)c->r->units);
}

static kir_val last_state_block(const recurrer *c, int state)
{
    return kir_opk(c->b, KIR_ADD, c->steps, (uint32_t)state);
}

static kir_val time_of(const recurrer *c, kir_val step)
{
    kir_builder *b = c->b;
    kir_val is_reversed = kir_select(b, is_zero(b, c->direction), kir_bool(b, c->r->is_reversed[0]),
                                     kir_bool(b, c->r->is_reversed[c->r->directions - 1]));
    return kir_select(b, is_reversed, kir_op2(b, KIR_SUB, last_of(b, c->length), step), step);
}

/* `count` elements of a state: the initial ones if `is_initial`, else from a block of the result.
 */
static void load_state(const recurrer *c, int state, kir_val is_initial, kir_val block, kir_val row,
                       kir_val unit, int count, kir_val *elements)
{
    kir_builder *b = c->b;
    ig_reg initial[IG_MAX_VECTOR_WIDTH], later[IG_MAX_VECTOR_WIDTH];
    ig_gen_load(c->gen, IG_RECURRENCE_INITIAL,
                kir_add(b, row_start(c, kir_word(b, (uint32_t)state), row), unit), count,
                is_initial, initial);
    ig_gen_load(c->gen, IG_RECURRENCE_RESULT, kir_add(b, row_start(c, block, row), unit), count,
                kir_op1(b, KIR_NOT, is_initial), later);
    for (int i = 0; i < count; i++)
        elements[i] = kir_select(b, is_initial, initial[i].low, later[i].low);
}

static void store_state(const recurrer *c, int state, kir_val block)
{
    ig_reg x = {.low = kir_get(c->b, c->states[state])};
    ig_gen_store(c->gen, IG_RECURRENCE_RESULT, kir_add(c->b, row_start(c, block, c->row), c->unit),
                 1, c->owns_cell, &x);
}

static kir_val shared_source(const recurrer *c, const ig_phase *phase, kir_val step, kir_val unit)
{
    kir_builder *b = c->b;
    kir_val number = kir_mad(b, step, (uint32_t)c->r->phase_count,
                             kir_word(b, (uint32_t)(phase - c->r->phases)));
    return kir_mad(b, kir_opk(b, KIR_AND, number, 1), (uint32_t)c->r->units, unit);
}

/* One load's worth of the state that a phase multiplies, from unit `k` on. */
static void load_source(const recurrer *c, const ig_phase *phase, kir_val step, int row, kir_val k,
                        kir_val *elements)
{
    kir_builder *b = c->b;
    if (c->is_resident) {
        for (int i = 0; i < c->width; i++) {
            kir_val at = shared_source(c, phase, step, kir_opk(b, KIR_ADD, k, (uint32_t)i));
            elements[i] = kir_op1(b, KIR_BITS_TO_FLOAT, kir_shared_load(b, c->sources, at));
        }
        return;
    }
    kir_val entry = kir_op2(b, KIR_UMIN, kir_opk(b, KIR_ADD, c->first_row, (uint32_t)row),
                            last_of(b, c->batch));
    kir_val is_initial = phase->source ? kir_bool(b, false) : is_zero(b, step);
    kir_val block =
        phase->source ? last_state_block(c, phase->source) : time_of(c, last_of(b, step));
    const int each = (int)ig_min(c->width, IG_VECTOR_BYTES / sizeof(float));
    for (int i = 0; i < c->width; i += each)
        load_state(c, phase->source, is_initial, block, entry, kir_opk(b, KIR_ADD, k, (uint32_t)i),
                   each, elements + i);
}

/* Adds this member's vector of the units from `start` on to `sums`, which is [rows][gates]. */
static void add_products(const recurrer *c, const ig_phase *phase, kir_val step, kir_val start,
                         const kir_var *sums)
{
    kir_builder *b = c->b;
    const uint32_t units = (uint32_t)c->r->units;
    kir_val k = kir_mad(b, c->member, (uint32_t)c->width, start), exists = kir_bool(b, true);
    if (units % (uint32_t)(c->members * c->width) != 0)
        exists = kir_opk(b, KIR_ULT, k, units);
    KIR_IF (b, exists) {
        ig_reg weights[IG_MAX_GATES][IG_MAX_VECTOR_WIDTH];
        for (int g = 0; g < phase->gate_count; g++) {
            kir_val gate = kir_mad(b, c->direction, (uint32_t)c->r->gate_count,
                                   kir_word(b, (uint32_t)(phase->first_gate + g)));
            ig_gen_load(c->gen, IG_RECURRENCE_WEIGHTS,
                        kir_mad(b, kir_mad(b, gate, units, c->unit), units, k), c->width,
                        kir_bool(b, true), weights[g]);
        }
        for (int row = 0; row < c->rows; row++) {
            kir_val source[IG_MAX_VECTOR_WIDTH];
            load_source(c, phase, step, row, k, source);
            for (int g = 0; g < phase->gate_count; g++) {
                kir_var sum = sums[row * phase->gate_count + g];
                for (int i = 0; i < c->width; i++)
                    kir_set(b, sum,
                            kir_op3(b, KIR_FMA, weights[g][i].low, source[i], kir_get(b, sum)));
            }
        }
    }
}

static int64_t vectors_per_member(const recurrer *c)
{
    return ig_ceil_div(c->r->units, (int64_t)c->members * c->width);
}

/* Gives each gate's sum for this thread's row. */
static void multiply(const recurrer *c, const ig_phase *phase, kir_val step, ig_reg *own)
{
    kir_builder *b = c->b;
    const int count = c->rows * phase->gate_count;
    const uint32_t stride = (uint32_t)(c->members * c->width), units = (uint32_t)c->r->units;
    kir_var sums[MAX_ROWS * IG_MAX_GATES] = {0};
    for (int i = 0; i < count; i++)
        sums[i] = kir_local(b, kir_float(b, 0));
    if (vectors_per_member(c) * c->rows <= MAX_UNROLLED_VECTORS &&
        !c->gen->limits->compiles_slowly) {
        for (uint32_t start = 0; start < units; start += stride)
            add_products(c, phase, step, kir_word(b, start), sums);
    } else {
        KIR_FOR (b, start, kir_word(b, 0), kir_word(b, units), kir_word(b, stride))
            add_products(c, phase, step, start, sums);
    }
    ig_reg totals[MAX_ROWS * IG_MAX_GATES] = {0};
    for (int i = 0; i < count; i++)
        totals[i].low = kir_get(b, sums[i]);
    ig_gen_combine(c->gen, (ig_thread_group){1, c->members}, IG_OP_ADD, INGOT_FLOAT32, totals,
                   count);
    for (int g = 0; g < phase->gate_count; g++) {
        own[g] = totals[g];
        for (int row = 1; row < c->rows; row++)
            own[g].low = kir_select(b, kir_opk(b, KIR_EQ, c->member, (uint32_t)row),
                                    totals[row * phase->gate_count + g].low, own[g].low);
    }
}

static kir_val load_input(const recurrer *c, int gate, kir_val step)
{
    kir_builder *b = c->b;
    const ig_recurrence *r = c->r;
    kir_val at = kir_add(b, mul(b, time_of(c, step), c->batch), c->row);
    at = kir_mad(b, at, (uint32_t)r->directions, c->direction);
    at = kir_mad(b, at, (uint32_t)r->gate_count, kir_word(b, (uint32_t)gate));
    ig_reg x;
    ig_gen_load(c->gen, IG_RECURRENCE_INPUTS, kir_mad(b, at, (uint32_t)r->units, c->unit), 1,
                kir_bool(b, true), &x);
    return x.low;
}

/* `inputs` has one for each gate of the step. */
static void run_phase(const recurrer *c, const ig_phase *phase, kir_val step, const kir_val *inputs)
{
    kir_builder *b = c->b;
    const ig_recurrence *r = c->r;
    ig_value_list values = phase->cell->values;
    ig_reg *regs = IG_NEW(c->gen->arena, ig_reg, values.count);
    multiply(c, phase, step, regs);
    for (int g = 0; g < phase->gate_count; g++)
        regs[phase->gate_count + g].low = inputs[phase->first_gate + g];
    for (int s = 0; s < r->state_count; s++)
        regs[2 * phase->gate_count + s].low = kir_get(b, c->states[s]);
    for (size_t id = 0; id < values.count; id++) {
        const ig_value *v = values.items[id];
        ig_reg args[3] = {0};
        for (int a = 0; a < v->arg_count; a++)
            args[a] = regs[v->args[a]->id];
        if (v->kind == IG_LITERAL)
            regs[id] = ig_gen_literal(b, v->type, v->literal);
        else if (v->kind == IG_MAP && v->op == IG_OP_CAST)
            regs[id] = ig_gen_cast(b, v->args[0]->type, v->type, args[0]);
        else if (v->kind == IG_MAP)
            regs[id] = ig_gen_op(b, v->op, v->args[v->arg_count - 1]->type, args);
    }
    for (int s = 0; s < r->state_count; s++) {
        if (phase->next[s])
            kir_set(b, c->states[s], regs[phase->next[s]->id].low);
    }
    if (phase == &r->phases[r->phase_count - 1])
        store_state(c, 0, time_of(c, step));
}

/* Each step's inputs are loaded during the step before, which hides their latency. */
static void run_resident(recurrer *c, kir_val launch)
{
    kir_builder *b = c->b;
    const ig_recurrence *r = c->r;
    c->sources = kir_shared_array(b, 1, 2 * (uint32_t)r->units);
    kir_val first = kir_opk(b, KIR_MUL, launch, (uint32_t)c->steps_per_launch);
    kir_val left = kir_op2(b, KIR_SUB, c->length, kir_op2(b, KIR_UMIN, first, c->length));
    kir_val count = kir_opk(b, KIR_UMIN, left, (uint32_t)c->steps_per_launch);
    kir_val last = last_of(b, c->length);
    kir_var upcoming[IG_MAX_GATES] = {0};
    for (int g = 0; g < r->gate_count; g++)
        upcoming[g] = kir_local(b, load_input(c, g, kir_op2(b, KIR_UMIN, first, last)));
    KIR_FOR (b, i, kir_word(b, 0), count, kir_word(b, 1)) {
        kir_val step = kir_add(b, first, i), inputs[IG_MAX_GATES] = {0};
        kir_val next = kir_op2(b, KIR_UMIN, kir_opk(b, KIR_ADD, step, 1), last);
        for (int g = 0; g < r->gate_count; g++) {
            inputs[g] = kir_get(b, upcoming[g]);
            kir_set(b, upcoming[g], load_input(c, g, next));
        }
        for (const ig_phase *phase = r->phases; phase < r->phases + r->phase_count; phase++) {
            KIR_IF (b, c->owns_cell)
                kir_shared_store(b, c->sources, shared_source(c, phase, step, c->unit),
                                 ig_gen_to_word(b, kir_get(b, c->states[phase->source])));
            kir_barrier(b);
            run_phase(c, phase, step, inputs);
        }
    }
    for (int s = 0; s < r->state_count; s++)
        store_state(c, s, last_state_block(c, s));
}

static void run_spread(const recurrer *c, kir_val launch)
{
    kir_builder *b = c->b;
    const ig_recurrence *r = c->r;
    kir_val step = kir_opk(b, KIR_UDIV, launch, (uint32_t)r->phase_count);
    kir_val number = kir_opk(b, KIR_UMOD, launch, (uint32_t)r->phase_count);
    for (int p = 0; p < r->phase_count; p++) {
        const ig_phase *phase = &r->phases[p];
        KIR_IF (b, kir_and(b, kir_opk(b, KIR_EQ, number, (uint32_t)p),
                           kir_op2(b, KIR_ULT, step, c->length))) {
            kir_val inputs[IG_MAX_GATES] = {0};
            for (int g = phase->first_gate; g < phase->first_gate + phase->gate_count; g++)
                inputs[g] = load_input(c, g, step);
            run_phase(c, phase, step, inputs);
            /* Other workgroups may be reading the source there, and it has not changed. */
            for (int s = 0; s < r->state_count; s++) {
                if (s == 0 || s != phase->source)
                    store_state(c, s, last_state_block(c, s));
            }
        }
    }
}

static void choose_schedule(recurrer *c)
{
    const ig_recurrence *r = c->r;
    const ig_limits *limits = c->gen->limits;
    const int64_t size =
        (int64_t)ingot_type_size(c->gen->group->tensors[IG_RECURRENCE_WEIGHTS].type);
    const int64_t padded = ig_ceil_pow2(r->units);
    const int64_t most = ig_gen_fit_threads(c->gen, RESIDENT_THREADS);
    c->width = (int)ig_gcd(r->units, IG_VECTOR_BYTES / size);
    c->is_resident =
        padded <= most && r->gate_count * r->units * r->units * size <= RESIDENT_WEIGHT_BYTES;
    int64_t members = ig_min(ig_ceil_pow2(r->units / c->width), ig_max(limits->subgroup_size, 4));
    c->rows = 1;
    if (c->is_resident) {
        c->members = (int)ig_min(members, most / padded);
        c->threads = (int)ig_max(padded * c->members, limits->subgroup_size);
        int64_t iterations = 1 + r->phase_count * (vectors_per_member(c) + 1);
        c->steps_per_launch = ig_max(MAX_ITERATIONS / iterations, 1);
        return;
    }
    /* Several rows share each load of weights. Fewer members then have fewer sums to combine. */
    if (r->batch > 2)
        c->rows = (int)ig_min(r->batch < 4 * MAX_ROWS ? MAX_ROWS / 2 : MAX_ROWS, members);
    c->members = (int)(c->rows == MAX_ROWS ? MAX_ROWS : members);
    c->threads = ig_gen_fit_threads(c->gen, SPREAD_THREADS);
}

static void place_thread(recurrer *c)
{
    ig_gen *gen = c->gen;
    kir_builder *b = c->b;
    kir_val firsts[IG_VAR_GATHERED], thread = kir_thread_index(b);
    ig_gen_grid(gen, 3, (const int[]){IG_VAR_N, IG_VAR_M, IG_VAR_BATCH},
                (const int64_t[]){c->threads / c->members, c->rows, 1}, firsts);
    c->steps = ig_gen_extent(gen, IG_VAR_KEY);
    ig_reg length;
    ig_gen_load(gen, IG_RECURRENCE_LENGTH, kir_word(b, 0), 1, kir_bool(b, true), &length);
    c->length = length.low;
    c->batch = ig_gen_extent(gen, IG_VAR_M);
    c->direction = firsts[IG_VAR_BATCH];
    c->first_row = firsts[IG_VAR_M];
    c->member = kir_opk(b, KIR_UMOD, thread, (uint32_t)c->members);
    kir_val unit = kir_add(b, firsts[IG_VAR_N], kir_opk(b, KIR_UDIV, thread, (uint32_t)c->members));
    kir_val row = kir_add(b, c->first_row, kir_opk(b, KIR_UMOD, c->member, (uint32_t)c->rows));
    c->owns_cell = kir_and(b, kir_opk(b, KIR_ULT, unit, (uint32_t)c->r->units),
                           kir_op2(b, KIR_ULT, row, c->batch));
    c->owns_cell = kir_and(b, c->owns_cell, kir_opk(b, KIR_ULT, c->member, (uint32_t)c->rows));
    c->unit = kir_opk(b, KIR_UMIN, unit, (uint32_t)c->r->units - 1);
    c->row = kir_op2(b, KIR_UMIN, row, last_of(b, c->batch));
}

void ig_gen_recurrence(ig_gen *gen)
{
    const ig_recurrence *r = gen->group->recurrence;
    recurrer c = {.gen = gen, .r = r};
    choose_schedule(&c);
    ig_gen_start(gen,
                 (kir_config){.threads = (uint32_t)c.threads,
                              .subgroup_size = c.members > 1 ? gen->limits->subgroup_size : 0});
    kir_builder *b = c.b = gen->b;
    place_thread(&c);
    kir_val launch = ig_gen_param(gen, IG_PARAM_LAUNCH, 0);
    for (int s = 0; s < r->state_count; s++) {
        kir_val x;
        load_state(&c, s, is_zero(b, launch), last_state_block(&c, s), c.row, c.unit, 1, &x);
        c.states[s] = kir_local(b, x);
    }
    if (c.is_resident)
        run_resident(&c, launch);
    else
        run_spread(&c, launch);
    gen->launch->count = (uint32_t)(c.is_resident ? ig_ceil_div(r->steps, c.steps_per_launch)
                                                  : r->steps * r->phase_count);
    gen->launch->schedule = ig_format(
        gen->arena, "%d threads, %d per unit, vector width %d, %s", c.threads, c.members, c.width,
        c.is_resident
            ? ig_format(gen->arena, "up to %" PRId64 " steps per launch", c.steps_per_launch)
            : ig_format(gen->arena, "batch tile %d, launched for each step", c.rows));
    ig_gen_finish(gen);
}
