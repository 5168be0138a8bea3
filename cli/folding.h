/* Finds the blocks of kernels that a plan repeats, such as a transformer's layers. */
#ifndef CLI_FOLDING_H
#define CLI_FOLDING_H

#include <ingot/ingot.h>

/* The `length` kernels from `first` on come `repeats` times in a row. */
typedef struct block {
    size_t first, length, repeats;
} block;

/* Gives each kernel's block; one that is in none has a block of its own. The caller frees them. */
block *find_blocks(ingot_runner *runner);

/* The kernel in a block's first repeat that stands for this one. */
static inline size_t first_alike(const block *blocks, size_t kernel)
{
    return blocks[kernel].first + (kernel - blocks[kernel].first) % blocks[kernel].length;
}

#endif
