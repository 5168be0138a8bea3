/* What libFuzzer calls. It passes over flags with two dashes, so --target=NAME is ours. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "mutate.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *donor,
                                 size_t donor_size, uint8_t *result, size_t capacity,
                                 unsigned seed);

enum { FAIR_COST = 128 << 10, REMEMBERED_COSTS = 1 << 22 };

static const fuzz_target *target;
static uint8_t costs[REMEMBERED_COSTS]; /* in fair costs, by an input's hash */

/* libFuzzer counts every input, and most are refused at once. */
static void report_reads(void)
{
    fprintf(stderr, "stat::accepted_units: %" PRIu64 "\n", fuzz_read_count());
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    static const char flag[] = "--target=";
    const char *name = "";
    for (int i = 1; i < *argc; i++) {
        if (strncmp((*argv)[i], flag, strlen(flag)) == 0)
            name = (*argv)[i] + strlen(flag);
    }
    target = fuzz_find_target(name);
    atexit(report_reads);
    return 0;
}

/* The way comes from a hash, so that an input stays a file of its format. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ig_key hash = ig_key_of(data, size);
    target->run((ig_bytes){data, size}, (unsigned)(hash.low % target->ways));
    costs[hash.high % REMEMBERED_COSTS] = (uint8_t)ig_min(fuzz_take_cost() / FAIR_COST, UINT8_MAX);
    return 0;
}

static size_t mutate(mutation m)
{
    /* libFuzzer gives inputs equal turns, so the slow ones would take all the time. They forfeit
     * most of theirs, by being cut down to one byte. */
    if (m.size > 0 && !one_in(&m, 1 + costs[ig_key_of(m.data, m.size).high % REMEMBERED_COSTS]))
        return 1;
    if (target->syntax == FUZZ_WORDS)
        mutate_words(&m);
    else if (target->syntax == FUZZ_BYTES || one_in(&m, 16) || !mutate_onnx(&m, target->syntax))
        return LLVMFuzzerMutate(m.data, m.size, m.capacity);
    return m.size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    return mutate((mutation){data, size, capacity, .seed = seed});
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *donor,
                                 size_t donor_size, uint8_t *result, size_t capacity, unsigned seed)
{
    if (size > capacity)
        return 0;
    mutation m = {memcpy(result, data, size), size, capacity, .seed = seed};
    /* libFuzzer asks for as many crosses as mutations, and crosses find less. */
    if (one_in(&m, 4))
        m.donor = (ig_bytes){donor, donor_size};
    return mutate(m);
}
