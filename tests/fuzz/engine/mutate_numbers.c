#include <math.h>
#include <string.h>

#include "base/type.h"
#include "mutate.h"

uint64_t mutate_integer(mutation *m, uint64_t old)
{
    static const int edges[] = {7, 8, 15, 16, 24, 30, 31, 31, 31, 32, 32, 33, 61, 62, 63, 63, 63};
    uint64_t nudge = random_below(m, 3) - 1;
    switch (random_below(m, 8)) {
    case 0:
        return old + (one_in(m, 2) ? 1 : -1);
    case 1:
        return one_in(m, 2) ? old * 2 : one_in(m, 2) ? -old : old / 2;
    case 2:
        return nudge;
    case 3:
    case 4:
        return random_below(m, 24) - 5;
    case 5:
        return ((uint64_t)1 << random_below(m, 32)) + nudge;
    default: {
        uint64_t edge = (uint64_t)1 << edges[random_below(m, IG_COUNT(edges))];
        return (one_in(m, 3) ? -edge : edge) + nudge;
    }
    }
}

uint64_t mutate_float(mutation *m, size_t size)
{
    static const double edges[] = {0,      0.5,    1,    1.5,  2,    3,     1e-3,     1e-40, 65536,
                                   0x1p31, 0x1p63, 1e30, 3e38, 1e-9, 1e300, INFINITY, NAN};
    double number = edges[random_below(m, IG_COUNT(edges))] * (one_in(m, 3) ? -1 : 1);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return size == 8 ? bits : ig_float_bits((float)number) >> (size == 2 ? 16 : 0);
}

void mutate_number(mutation *m, uint8_t *number, size_t size, bool is_float)
{
    uint64_t bits = 0;
    memcpy(&bits, number, size);
    bits = is_float ? mutate_float(m, size) : mutate_integer(m, bits);
    memcpy(number, &bits, size);
}

/* From anywhere in the donor to the same place, as inputs of one descent have one layout; or else
 * between any two places. */
static void copy_words(mutation *m)
{
    ig_bytes from = m->donor.size ? m->donor : (ig_bytes){m->data, m->size};
    size_t size = 4 << random_below(m, 3);
    if (from.size < size || m->size < size)
        return;
    size_t source = 4 * random_below(m, (from.size - size) / 4 + 1);
    bool stays = m->donor.size && source + size <= m->size;
    size_t place = stays ? source : 4 * random_below(m, (m->size - size) / 4 + 1);
    memmove(m->data + place, from.data + source, size);
}

/* An extent occurs in several tensors, which must go on agreeing. Its equals that are lengths or
 * ids had better stay, and those lie between the others, so only some change. */
static void replace_equals(mutation *m)
{
    uint32_t old;
    memcpy(&old, m->data + 4 * random_below(m, m->size / 4), sizeof old);
    uint32_t new = (uint32_t)mutate_integer(m, old);
    size_t spared = 2 + random_below(m, 8);
    for (size_t at = 0; old > 1 && at + 4 <= m->size; at += 4) {
        if (memcmp(m->data + at, &old, 4) == 0 && !one_in(m, spared))
            memcpy(m->data + at, &new, 4);
    }
}

void mutate_words(mutation *m)
{
    static const size_t sizes[] = {1, 2, 4, 4, 4, 4, 8, 8};
    size_t size = sizes[random_below(m, IG_COUNT(sizes))];
    if (m->donor.size || one_in(m, 12))
        copy_words(m);
    else if (m->size < size || one_in(m, 8))
        m->size =
            LLVMFuzzerMutate(m->data, m->size, m->size < 8 || one_in(m, 4) ? m->capacity : m->size);
    else if (size >= 4 && one_in(m, 4))
        replace_equals(m);
    else
        mutate_number(m, m->data + size * random_below(m, m->size / size), size,
                      size >= 4 && one_in(m, 6));
}
