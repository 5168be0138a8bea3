/* Reductions across threads: by shuffles inside a subgroup, and through shared memory beyond it.
 * The order is fixed, so every thread of a team gets the same bits, on every run. */
#include "kernels/gen.h"

enum {
    EXCHANGE_WORDS = 4, /* for each thread */
    MAX_FAN_IN = 16     /* values that a thread reads in one round */
};

uint32_t ig_combine_bytes(uint32_t threads, uint32_t subgroup_size, ig_team team)
{
    bool is_in_subgroup = team.count == 1 || (uint32_t)(team.stride * team.count) <= subgroup_size;
    return is_in_subgroup ? 0 : threads * EXCHANGE_WORDS * 4;
}

static ig_reg shuffle(kir_builder *b, ingot_type type, ig_reg x, uint32_t mask)
{
    ig_reg other = {
        .low = ig_gen_from_word(b, type, kir_shuffle_xor(b, ig_gen_to_word(b, x.low), mask))};
    if (x.high.id)
        other.high = kir_shuffle_xor(b, x.high, mask);
    return other;
}

/* One round for as many values as fit the exchange array. */
static void exchange(ig_gen *gen, ig_team team, ig_op op, ingot_type type, ig_reg *values,
                     int count)
{
    kir_builder *b = gen->b;
    uint32_t threads = gen->config.threads, words = values[0].high.id ? 2 : 1;
    if (!gen->exchange.id)
        gen->exchange = kir_shared_array(b, 1, threads * EXCHANGE_WORDS);
    kir_val thread = kir_thread_index(b);
    kir_barrier(b);
    for (int i = 0; i < count; i++) {
        kir_val slot = kir_opk(b, KIR_ADD, thread, (uint32_t)i * words * threads);
        kir_shared_store(b, gen->exchange, slot, ig_gen_to_word(b, values[i].low));
        if (words == 2)
            kir_shared_store(b, gen->exchange, kir_opk(b, KIR_ADD, slot, threads), values[i].high);
    }
    kir_barrier(b);
    kir_val leader = kir_opk(b, KIR_AND, thread, ~(uint32_t)((team.count - 1) * team.stride));
    for (int i = 0; i < count; i++) {
        for (int member = 0; member < team.count; member++) {
            kir_val slot =
                kir_opk(b, KIR_ADD, leader,
                        (uint32_t)i * words * threads + (uint32_t)(member * team.stride));
            ig_reg x = {.low = ig_gen_from_word(b, type, kir_shared_load(b, gen->exchange, slot))};
            if (words == 2)
                x.high = kir_shared_load(b, gen->exchange, kir_opk(b, KIR_ADD, slot, threads));
            values[i] = member == 0 ? x : ig_gen_op(b, op, type, (ig_reg[]){values[i], x});
        }
    }
}

void ig_gen_combine(ig_gen *gen, ig_team team, ig_op op, ingot_type type, ig_reg *values, int count)
{
    for (; team.count > 1 && (uint32_t)team.stride < gen->config.subgroup_size;
         team.stride *= 2, team.count /= 2) {
        for (int i = 0; i < count; i++) {
            ig_reg other = shuffle(gen->b, type, values[i], (uint32_t)team.stride);
            values[i] = ig_gen_op(gen->b, op, type, (ig_reg[]){values[i], other});
        }
    }
    int batch = values[0].high.id ? EXCHANGE_WORDS / 2 : EXCHANGE_WORDS;
    while (team.count > 1) {
        ig_team round = {team.stride, (int)ig_min(team.count, MAX_FAN_IN)};
        for (int i = 0; i < count; i += batch)
            exchange(gen, round, op, type, values + i, (int)ig_min(batch, count - i));
        team = (ig_team){team.stride * round.count, team.count / round.count};
    }
}
