#include "folding.h"

#include "session.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_BLOCK_LENGTH = 256 };

typedef struct search {
    const ingot_kernel_info **kernels;
    block *blocks;
} search;

/* The nodes may differ, since a mask or a reshape that all layers share is named in the first. */
static bool are_alike(const ingot_kernel_info *a, const ingot_kernel_info *b)
{
    return a->flops == b->flops && a->bytes == b->bytes && strcmp(a->name, b->name) == 0 &&
           strcmp(a->schedule, b->schedule) == 0;
}

static size_t hidden_by(block b)
{
    return b.length * (b.repeats - 1);
}

/* The block in [begin, end) that hides the most kernels; of equals, the shortest and first. */
static block best_block(const search *s, size_t begin, size_t end)
{
    block best = {.first = begin, .length = 1, .repeats = 1};
    for (size_t length = 1; length <= MAX_BLOCK_LENGTH && 2 * length <= end - begin; length++) {
        for (size_t i = begin, matches = 0; i + length < end; i++) {
            matches = are_alike(s->kernels[i], s->kernels[i + length]) ? matches + 1 : 0;
            const block found = {i + 1 - matches, length, matches / length + 1};
            best = hidden_by(found) > hidden_by(best) ? found : best;
        }
    }
    return best;
}

/* It recurses into the shorter side only, which bounds the depth. */
static void fold(const search *s, size_t begin, size_t end)
{
    for (block best; (best = best_block(s, begin, end)).repeats > 1;) {
        const size_t after = best.first + best.length * best.repeats;
        for (size_t i = best.first; i < after; i++)
            s->blocks[i] = best;
        if (best.first - begin < end - after) {
            fold(s, begin, best.first);
            begin = after;
        } else {
            fold(s, after, end);
            end = best.first;
        }
    }
}

block *find_blocks(ingot_runner *runner)
{
    const size_t count = plan_of(runner)->dispatches;
    const search s = {allocate_zeroed(count, sizeof(void *)),
                      allocate_zeroed(count, sizeof(block))};
    for (size_t i = 0; i < count; i++) {
        s.kernels[i] = kernel_of(runner, i);
        s.blocks[i] = (block){.first = i, .length = 1, .repeats = 1};
    }
    fold(&s, 0, count);
    free(s.kernels);
    return s.blocks;
}
