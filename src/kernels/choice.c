/* Ranks a generator's schedules by their estimated cost. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/gen.h"

void ig_gen_offer(const ig_gen *gen, ig_choice *choice, const void *schedule, size_t size,
                  double cycles, int code_size)
{
    /* Where compiling is slow, one more access must save this share of the running time. */
    const double worth_of_access = 0.05;
    double cost = gen->limits->compiles_slowly ? log(cycles) + worth_of_access * code_size : cycles;
    if (gen->schedule_rank != 0 || choice->count == 0) {
        ig_offer offer = {ig_copy(gen->arena, schedule, 1, size), cost, choice->count};
        IG_PUSH(gen->arena, *choice, offer);
    } else if (cost < choice->items[0].cost) {
        memcpy(choice->items[0].schedule, schedule, size);
        choice->items[0].cost = cost;
    }
}

static int compare_offers(const void *a, const void *b)
{
    const ig_offer *first = a, *second = b;
    if (first->cost != second->cost)
        return first->cost < second->cost ? -1 : 1;
    return (first->order > second->order) - (first->order < second->order);
}

const void *ig_gen_choose(const ig_gen *gen, ig_choice *choice)
{
    if (choice->count == 0)
        ig_raise(gen->arena, INGOT_UNSUPPORTED, "no schedule for %s fits this device's limits",
                 ig_group_name(gen->arena, gen->group));
    qsort(choice->items, choice->count, sizeof *choice->items, compare_offers);
    return choice->items[gen->schedule_rank % choice->count].schedule;
}
