/* Reductions across threads: by shuffles inside a subgroup, and through shared memory beyond it.
 * The order is fixed, so every thread of a thread group gets the same bits, on every run. */
#include "kernels/gen.h"

enum {
    REDUCTION_SCRATCH_WORDS = 4,  /* for each thread */
    MAX_FAN_IN = 16,              /* values that a thread reads in one round */
    MAX_READS_BESIDE_SHUFFLES = 8 /* which are slower, since each waits for the last */
};

uint32_t ig_combine_bytes(uint32_t threads, uint32_t subgroup_size, ig_thread_group thread_group)
{
    bool is_in_subgroup = thread_group.count == 1 ||
                          (uint32_t)(thread_group.stride * thread_group.count) <= subgroup_size;
    return is_in_subgroup ? 0 : threads * REDUCTION_SCRATCH_WORDS * 4;
}

static ig_reg shuffle(kir_builder *b, ingot_type type, ig_reg x, uint32_t mask)
{
    ig_reg other = {
        .low = ig_gen_from_word(b, type, kir_shuffle_xor(b, ig_gen_to_word(b, x.low), mask))};
    if (x.high.id)
        other.high = kir_shuffle_xor(b, x.high, mask);
    return other;
}

static void combine_by_shuffles(kir_builder *b, ig_thread_group thread_group, ig_op op,
                                ingot_type type, ig_reg *values, int count)
{
    for (int step = 1; step < thread_group.count; step *= 2) {
        for (int i = 0; i < count; i++) {
            ig_reg other = shuffle(b, type, values[i], (uint32_t)(step * thread_group.stride));
            values[i] = ig_gen_op(b, op, type, (ig_reg[]){values[i], other});
        }
    }
}

static void publish(ig_gen *gen, const ig_reg *values, int count)
{
    kir_builder *b = gen->b;
    uint32_t threads = gen->config.threads, words = values[0].high.id ? 2 : 1;
    if (!gen->reduction_scratch.id)
        gen->reduction_scratch = kir_shared_array(b, 1, threads * REDUCTION_SCRATCH_WORDS);
    kir_val thread = kir_thread_index(b);
    kir_barrier(b);
    for (int i = 0; i < count; i++) {
        kir_val slot = kir_opk(b, KIR_ADD, thread, (uint32_t)i * words * threads);
        kir_shared_store(b, gen->reduction_scratch, slot, ig_gen_to_word(b, values[i].low));
        if (words == 2)
            kir_shared_store(b, gen->reduction_scratch, kir_opk(b, KIR_ADD, slot, threads),
                             values[i].high);
    }
    kir_barrier(b);
}

/* What `thread` published as its value number `i`. `like` is any value of that type. */
static ig_reg read_published(ig_gen *gen, ingot_type type, ig_reg like, kir_val thread, int i)
{
    kir_builder *b = gen->b;
    uint32_t threads = gen->config.threads;
    kir_val slot = kir_opk(b, KIR_ADD, thread, (uint32_t)i * (like.high.id ? 2 : 1) * threads);
    ig_reg x = {.low = ig_gen_from_word(b, type, kir_shared_load(b, gen->reduction_scratch, slot))};
    if (like.high.id)
        x.high = kir_shared_load(b, gen->reduction_scratch, kir_opk(b, KIR_ADD, slot, threads));
    return x;
}

static kir_val find_leader(kir_builder *b, ig_thread_group thread_group)
{
    return kir_opk(b, KIR_AND, kir_thread_index(b),
                   ~(uint32_t)((thread_group.count - 1) * thread_group.stride));
}

/* Each thread reads the value of every member. */
static void combine_by_reading(ig_gen *gen, ig_thread_group thread_group, ig_op op, ingot_type type,
                               ig_reg *values, int count)
{
    kir_builder *b = gen->b;
    publish(gen, values, count);
    for (int i = 0; i < count; i++) {
        for (int member = 0; member < thread_group.count; member++) {
            kir_val thread = kir_opk(b, KIR_ADD, find_leader(b, thread_group),
                                     (uint32_t)(member * thread_group.stride));
            ig_reg x = read_published(gen, type, values[i], thread, i);
            values[i] = member == 0 ? x : ig_gen_op(b, op, type, (ig_reg[]){values[i], x});
        }
    }
}

/* For members that are whole subgroups, each with one value in all its threads. A thread reads one
 * member's, from a bank of its own, and its subgroup combines them. */
static void combine_subgroups(ig_gen *gen, ig_thread_group thread_group, ig_op op, ingot_type type,
                              ig_reg *values, int count)
{
    kir_builder *b = gen->b;
    publish(gen, values, count);
    kir_val member = kir_opk(b, KIR_UMOD, kir_thread_index(b), (uint32_t)thread_group.count);
    kir_val thread =
        kir_mad(b, member, (uint32_t)thread_group.stride, find_leader(b, thread_group));
    for (int i = 0; i < count; i++)
        values[i] = read_published(gen, type, values[i], thread, i);
    combine_by_shuffles(b, (ig_thread_group){1, thread_group.count}, op, type, values, count);
}

void ig_gen_combine(ig_gen *gen, ig_thread_group thread_group, ig_op op, ingot_type type,
                    ig_reg *values, int count)
{
    int subgroup = (int)gen->config.subgroup_size;
    ig_thread_group in_subgroup = {
        thread_group.stride,
        (int)ig_min(thread_group.count, ig_max(subgroup / thread_group.stride, 1))};
    combine_by_shuffles(gen->b, in_subgroup, op, type, values, count);
    thread_group = (ig_thread_group){thread_group.stride * in_subgroup.count,
                                     thread_group.count / in_subgroup.count};
    int batch = values[0].high.id ? REDUCTION_SCRATCH_WORDS / 2 : REDUCTION_SCRATCH_WORDS;
    while (thread_group.count > 1) {
        bool shuffles =
            in_subgroup.count == subgroup && thread_group.count > MAX_READS_BESIDE_SHUFFLES;
        ig_thread_group round = {thread_group.stride,
                                 (int)ig_min(thread_group.count, shuffles ? subgroup : MAX_FAN_IN)};
        for (int i = 0; i < count; i += batch)
            (shuffles ? combine_subgroups : combine_by_reading)(gen, round, op, type, values + i,
                                                                (int)ig_min(batch, count - i));
        thread_group =
            (ig_thread_group){thread_group.stride * round.count, thread_group.count / round.count};
    }
}
