/* Ranks a generator's schedules by their estimated cost, and picks the nominal extents that a
 * parametric kernel is scheduled for. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/gen.h"

typedef struct offer {
    void *schedule;
    double cost;
    size_t order;
} offer;

struct ig_choice {
    const ig_gen *gen;
    size_t size, count;
    IG_LIST(offer) kept; /* all, or only the cheapest if that is the one asked for */
};

void ig_offer_schedule(ig_choice *choice, const void *schedule, double cycles, int code_size)
{
    const ig_gen *gen = choice->gen;
    /* Where compiling is slow, one more access must save this share of the running time. */
    const double worth_of_access = 0.05;
    double cost = gen->limits->compiles_slowly ? log(cycles) + worth_of_access * code_size : cycles;
    if (gen->schedule_rank != 0 || choice->count == 0) {
        offer kept = {ig_copy(gen->arena, schedule, 1, choice->size), cost, choice->count};
        IG_PUSH(gen->arena, choice->kept, kept);
    } else if (cost < choice->kept.items[0].cost) {
        memcpy(choice->kept.items[0].schedule, schedule, choice->size);
        choice->kept.items[0].cost = cost;
    }
    choice->count++;
}

double ig_spill_factor(const ig_gen *gen, int registers, int threads)
{
    enum { FITTED_REGISTERS = 255, LEAST_DOUBLINGS = 20, MOST_DOUBLINGS = 900 };
    const ig_core *core = &gen->limits->core;
    /* The cost models were fitted to times that include the spills of such a core. */
    if (core->thread_registers >= FITTED_REGISTERS)
        return 1;
    int64_t excess = registers - ig_min(core->thread_registers, core->registers / threads);
    return excess > 0 ? ldexp(1, (int)ig_min(LEAST_DOUBLINGS + excess / 4, MOST_DOUBLINGS)) : 1;
}

static int compare_offers(const void *a, const void *b)
{
    const offer *first = a, *second = b;
    if (first->cost != second->cost)
        return first->cost < second->cost ? -1 : 1;
    return (first->order > second->order) - (first->order < second->order);
}

void ig_gen_choose(ig_gen *gen, ig_schedule_lister *list, ig_key key, void *schedule, size_t size)
{
    key = ig_key_join(IG_KEY(key.low, key.high, (uintptr_t)list, gen->schedule_rank,
                             gen->limits->core.thread_registers),
                      ig_key_of(gen->nominal, sizeof gen->nominal));
    for (int i = 0; i < gen->group->padded_var_count; i++) {
        ig_padded_var padded = gen->group->padded_vars[i];
        key = IG_KEY(key.low, key.high, (uint64_t)padded.var, (uint64_t)padded.period);
    }
    ig_remembered_schedule *slot = &gen->memo->slots[key.low % IG_COUNT(gen->memo->slots)];
    assert(size <= sizeof slot->bytes);
    if (!ig_key_equal(slot->key, key)) {
        ig_choice choice = {.gen = gen, .size = size};
        list(gen, &choice, schedule);
        if (choice.count == 0)
            ig_raise(gen->arena, INGOT_UNSUPPORTED, "no schedule for %s fits this device's limits",
                     ig_group_name(gen->arena, gen->group));
        qsort(choice.kept.items, choice.kept.count, sizeof(offer), compare_offers);
        memcpy(slot->bytes, choice.kept.items[gen->schedule_rank % choice.count].schedule, size);
        slot->key = key;
        slot->count = (uint32_t)choice.count;
    }
    memcpy(schedule, slot->bytes, size);
    gen->launch->schedule_count = slot->count;
}

/* ---- Nominal extents ---- */

static int64_t nominal_side(int64_t extent)
{
    return extent <= 384 ? 128 : extent <= 1 << 15 ? 1024 : 1 << 16;
}

/* Rounds up to a power of four. It must not round down, since a short row is held in registers. */
static int64_t nominal_row_length(int64_t extent)
{
    int64_t power = ig_ceil_pow2(extent);
    return extent <= 9 ? extent : __builtin_ctzll((uint64_t)power) % 2 ? 2 * power : power;
}

/* Whether the right operand is a weight: packed, or dequantised by a map. */
static bool has_fixed_weights(const ig_group *group)
{
    return group->b_is_packed || group->exprs[group->b].kind == IG_EXPR_MAP;
}

static int64_t nominal_in_attention(const ig_group *group, int var)
{
    int64_t extent = group->extents[var];
    if (var == IG_VAR_BATCH)
        return 32;
    if (var == IG_VAR_N || var == IG_VAR_K) /* the head size */
        return ig_ceil_pow2(extent);
    if (var == IG_VAR_KEY && group->extents[IG_VAR_M] == 1) /* a decoder's KV cache */
        return 1024;
    return extent == 1 ? 1 : 256;
}

static int64_t nominal_in_matmul(const ig_group *group, int var)
{
    int64_t extent = group->extents[var];
    if (!has_fixed_weights(group))
        return extent <= 32 ? 16 : nominal_side(extent);
    return var == IG_VAR_M ? nominal_side(extent) : extent;
}

static int64_t nominal_extent(const ig_group *group, int var)
{
    int64_t extent = group->extents[var];
    if (group->kind == IG_GROUP_ATTENTION)
        return nominal_in_attention(group, var);
    if (extent == 1)
        return 1;
    if (group->kind == IG_GROUP_MATMUL)
        return nominal_in_matmul(group, var);
    if (var == IG_VAR_M)
        return extent <= 1 << 14 ? 1024 : 1 << 20;
    return nominal_row_length(extent);
}

void ig_gen_find_nominal(ig_gen *gen)
{
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        gen->nominal[var] =
            gen->is_parametric ? nominal_extent(gen->group, var) : gen->group->extents[var];
}
