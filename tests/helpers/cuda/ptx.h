/* PTX, parsed into a form that is quick to interpret, and the calls that run it.
 *
 * The interpreter follows NVIDIA's "Parallel Thread Execution ISA", and shares nothing with Ingot's
 * emitter or generators. It knows only the instructions that they use, and rejects any other. */
#ifndef TESTS_CUDA_PTX_H
#define TESTS_CUDA_PTX_H

#include "base/arena.h"

enum { WARP_SIZE = 32, MAX_OPERANDS = 8, MAX_RANK = 5, MAX_CLUSTER_SIZE = 8 };

/* A warp keeps a row of 32 words for each register, two rows for a 64-bit one, and rows for each
 * constant. These come first. NO_ROW is also the sink, `_`. */
enum {
    NO_ROW,
    TID_ROW,
    CTAID_ROW,
    SHARED_ROW = CTAID_ROW + 3,
    TIMER_ROW,
    FIRST_ROW = TIMER_ROW + 2
};

typedef struct operand {
    const uint32_t *rows; /* one, or those of a list in braces */
    uint32_t count;
    int64_t value;     /* a constant, an address's offset, or the place of a label */
    const char *label; /* its name, if this is one */
} operand;

typedef struct warp warp;
typedef struct instruction instruction;

/* A spelling of an instruction. In the name, # stands for a number. */
typedef struct form {
    const char *name;
    uint32_t operand_count;
    void (*run)(warp *w, const instruction *in);
    uint32_t detail;
    int since; /* the oldest architecture that has it, such as 80 */
    bool is_hopper_only;
} form;

struct instruction {
    const form *form;
    const operand *operands;
    uint32_t operand_count;
    uint32_t number; /* what stood for the # */
    uint32_t guard;  /* a predicate's row, or NO_ROW */
    bool is_guard_negated;
    uint32_t line;
};

typedef struct constant {
    uint32_t row;
    uint64_t value;
} constant;

typedef struct program {
    const char *entry;
    int version, architecture; /* such as 81 and 90 */
    bool is_hopper_only;
    uint32_t argument_bytes, max_threads, resident_blocks, cluster_size, row_count;
    IG_LIST(instruction) code;
    IG_LIST(constant) constants;
} program;

/* Raises, with the line and what is wrong there. */
const program *parse_ptx(ig_arena *arena, const char *text);

/* What a CUtensorMap holds. Its layout is the driver's own business. */
typedef struct tensor_map {
    uint64_t address, strides[MAX_RANK];
    uint32_t magic, rank, element_bytes, swizzle_bytes, sizes[MAX_RANK], box[MAX_RANK];
    /* In im2col mode the rank is 4, and the box has its channels and then its pixels. */
    bool is_im2col;
    int8_t lower[2], upper[2];
    uint8_t steps[2];
} tensor_map;

enum { TENSOR_MAP_MAGIC = 0x70616d74 };

typedef struct launch {
    const program *program;
    uint32_t grid[3], threads, shared_bytes;
    const uint8_t *arguments;
    /* Launches are numbered. Those from `first_overlapped` on may still run when this one starts.
     */
    uint64_t number, first_overlapped;
} launch;

/* False if the kernel does what the specification forbids, or can never end. */
bool run_kernel(const launch *job, ingot_error *error);

/* ---- What the interpreter needs from the driver ---- */

enum { TRACKED_BYTES = 256 };

/* The last two launches that wrote a block of TRACKED_BYTES. */
typedef struct writers {
    uint64_t last, previous;
} writers;

typedef struct allocation {
    uint64_t address, size;
    uint8_t *bytes;
    bool is_on_host;
    writers *blocks;
} allocation;

/* Null unless one holds all those bytes. */
allocation *find_allocation(uint64_t address, uint64_t size);

#endif
