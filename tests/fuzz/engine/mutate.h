/* Mutators that keep a file's structure, so that most of their results get past its reader. */
#ifndef FUZZ_MUTATE_H
#define FUZZ_MUTATE_H

#include "base/table.h"
#include "fuzz.h"

/* An input being changed in place. */
typedef struct mutation {
    uint8_t *data;
    size_t size, capacity;
    ig_bytes donor; /* another input to take a part from; or empty */
    uint64_t seed;
} mutation;

/* libFuzzer's own mutator. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static inline size_t random_below(mutation *m, size_t bound)
{
    m->seed = m->seed * 6364136223846793005 + 1442695040888963407;
    return (size_t)(m->seed >> 33) % bound;
}

static inline bool one_in(mutation *m, size_t odds)
{
    return random_below(m, odds) == 0;
}

/* The bits of a number near the old one, or of one at which arithmetic tends to go wrong. */
uint64_t mutate_integer(mutation *m, uint64_t old);
uint64_t mutate_float(mutation *m, size_t size);
/* One number, of `size` bytes at any alignment. */
void mutate_number(mutation *m, uint8_t *number, size_t size, bool is_float);

/* For FlatBuffers and SPIR-V, where every number is aligned and nothing can move. */
void mutate_words(mutation *m);
/* False if the input is not well enough formed. */
bool mutate_onnx(mutation *m, fuzz_syntax syntax);

#endif
