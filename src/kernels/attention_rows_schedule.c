/* Lists the schedules of flash attention for one or two queries, with their estimated times. */
#include "kernels/attention_rows.h"

enum {
    ELEMENTS = IG_ROW_ATTENTION_ELEMENTS,
    MAX_QUERIES = 2,
    MAX_THREAD_GROUP = 32,
    MAX_PARTS = 8,
    MAX_CLUSTER_SLOTS = 32,
    MIN_THREADS = 64,
    MAX_REGISTERS = 128,   /* of a thread, with ig_resident_attention_groups */
    SPARE_REGISTERS = 24,  /* for addresses and the softmax */
    MAX_KEY_THREADS = 4096 /* keys times threads times heads, to bound a workgroup's registers */
};

/* The fitted constants of the cost model, in cycles. A thread's `issue` takes that long from the
 * others on its core, and a `latency` delays only its own workgroup. */
static const struct {
    double load_issue, key_issue; /* for a key, and for each head's work on it */
    double fixed_issue;           /* for all the other instructions of a head */
    double fixed_latency, iteration_latency, key_latency;
    double slot_latency, cluster_latency; /* of merging */
    double issue_width;                   /* threads that a core issues for in a cycle */
    double spill_factor;
} core = {.load_issue = 10,
          .key_issue = 2,
          .fixed_issue = 170,
          .fixed_latency = 2300,
          .iteration_latency = 400,
          .key_latency = 80,
          .slot_latency = 30,
          .cluster_latency = 130,
          .issue_width = 128,
          .spill_factor = 2};

static void offer(const ig_gen *gen, ig_choice *choice, const ig_row_attention_schedule *s)
{
    const int64_t *sizes = gen->nominal;
    int slots = ig_count_softmax_slots(gen, s);
    int64_t groups = ig_ceil_div(sizes[IG_VAR_BATCH], s->heads) * sizes[IG_VAR_M] * s->parts;
    int64_t each = ig_ceil_div(groups, gen->limits->cores);
    int64_t waves = ig_ceil_div(each, ig_resident_attention_groups(s));
    /* A KV cache is between half full and full. */
    int64_t length =
        gen->group->has_key_range ? ig_ceil_div(3 * sizes[IG_VAR_KEY], 4) : sizes[IG_VAR_KEY];
    double iterations =
        (double)ig_ceil_div(length, (int64_t)s->threads / s->thread_group * s->keys * s->parts);
    double issue = (core.load_issue + core.key_issue * s->heads) * s->keys * iterations +
                   core.fixed_issue * s->heads;
    double latency = core.fixed_latency + core.slot_latency * slots +
                     (core.iteration_latency + core.key_latency * s->keys * s->heads) * iterations +
                     (s->parts > 1 ? core.cluster_latency : 0);
    double cycles =
        (double)(each * s->threads) * issue / core.issue_width + (double)waves * latency;
    /* The merge is unrolled, and compilers load its slots early. */
    int registers = 4 * (int)ig_max(ELEMENTS * (s->keys + s->heads) / 2, slots) + SPARE_REGISTERS;
    if (s->heads > 1 && registers > MAX_REGISTERS)
        cycles *= core.spill_factor;
    ig_offer_schedule(choice, s, cycles * ig_spill_factor(gen, registers, s->threads),
                      4 * s->keys * s->heads + slots);
}

static void list_threads(const ig_gen *gen, ig_choice *choice, ig_row_attention_schedule s)
{
    const ig_limits *limits = gen->limits;
    for (s.threads = (int)ig_max(MIN_THREADS, (int64_t)4 * s.thread_group);
         (uint32_t)s.threads <= limits->max_invocations; s.threads *= 2) {
        uint32_t bytes = (uint32_t)(ig_row_attention_shared_size(gen, &s) * IG_VECTOR_BYTES) +
                         ig_combine_bytes((uint32_t)s.threads, limits->subgroup_size,
                                          (ig_thread_group){1, s.thread_group});
        bool fits = bytes <= limits->max_shared_bytes &&
                    s.heads * ig_softmax_slot_size(&s) <= s.threads &&
                    (s.parts == 1 || ig_count_softmax_slots(gen, &s) <= MAX_CLUSTER_SLOTS);
        for (s.keys = 1;
             fits && s.keys <= IG_MAX_ROW_KEYS && s.keys * s.threads * s.heads <= MAX_KEY_THREADS;
             s.keys *= 2)
            offer(gen, choice, &s);
    }
}

/* `most` has the most heads and parts that the group allows. */
static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *most)
{
    const ig_row_attention_schedule *limit = most;
    ig_row_attention_schedule s = *limit;
    for (s.heads = 1; s.heads <= limit->heads; s.heads *= 2) {
        for (s.parts = 1; s.parts <= limit->parts; s.parts *= 2)
            list_threads(gen, choice, s);
    }
}

static int count_sharing_heads(const ig_gen *gen)
{
    const ig_group *group = gen->group;
    const int shared[] = {group->b, group->values, group->first_key, group->end_key};
    int heads = (int)ig_gcd(group->extents[IG_VAR_BATCH], IG_MAX_SHARING_HEADS);
    for (int i = 0; i < (group->has_key_range ? 4 : 2); i++) {
        while (heads > 1 && !ig_is_same_in_vector(gen, shared[i], IG_VAR_BATCH, heads))
            heads /= 2;
    }
    return heads;
}

static int count_parts(const ig_gen *gen)
{
    const int64_t *extents = gen->group->extents;
    bool has_idle_cores = extents[IG_VAR_BATCH] * extents[IG_VAR_M] <
                          IG_MAX_SHARING_HEADS * (int64_t)gen->limits->cores;
    return gen->limits->features & IG_FEATURE_WARPGROUPS && has_idle_cores
               ? (int)ig_gcd(extents[IG_VAR_KEY], MAX_PARTS)
               : 1;
}

bool ig_schedule_row_attention(ig_gen *gen, const ig_heads *heads,
                               ig_row_attention_schedule *schedule)
{
    const int64_t *extents = gen->group->extents;
    int64_t head = ig_max(extents[IG_VAR_K],
                          extents[IG_VAR_N] - (gen->group->is_partial ? IG_PARTIAL_COLUMNS : 0));
    if (gen->nominal[IG_VAR_M] > MAX_QUERIES || head > (int64_t)MAX_THREAD_GROUP * ELEMENTS ||
        gen->limits->subgroup_size > 64 || !heads->k.is_along_k || heads->k.is_read_across ||
        heads->v.is_along_k)
        return false;
    ig_row_attention_schedule s = {.thread_group = (int)ig_ceil_pow2(ig_ceil_div(head, ELEMENTS)),
                                   .heads = gen->is_parametric ? 1 : count_sharing_heads(gen),
                                   .parts = gen->is_parametric ? 1 : count_parts(gen)};
    ig_gen_choose(gen, list_schedules, ig_key_of(&s, sizeof s), &s, sizeof s);
    *schedule = s;
    return true;
}
