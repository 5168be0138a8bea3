/* The state of a running kernel, which the files of instructions share.
 *
 * Each thread has its own program counter. Those of a warp that are at the same instruction run it
 * together, and a warp runs until all its threads must wait. Whatever is asynchronous happens as
 * late as it may, and its destination holds poison until then, so that a missing wait shows. */
#ifndef TESTS_CUDA_MACHINE_H
#define TESTS_CUDA_MACHINE_H

#include "ptx.h"

/* The poison is a NaN as a float32, a float16 and a bfloat16. Shared memory starts after the
 * kilobyte that the system reserves, and an address has its block's rank in the top byte. */
enum { POISON = 0xff, SHARED_START = 1024, RANK_SHIFT = 24, CHUNK_BYTES = 16, WARPGROUP_WARPS = 4 };

#define ALL_LANES UINT32_MAX
#define PARAM_WINDOW ((uint64_t)1 << 60) /* where cvta.param puts the kernel's arguments */

typedef uint32_t row[WARP_SIZE];

/* Sixteen bytes on their way to shared memory. */
typedef struct transfer {
    uint32_t offset, lane, group;
    bool is_async_proxy;
    uint8_t bytes[CHUNK_BYTES];
} transfer;

typedef struct mbarrier {
    uint32_t offset, phase;
    int64_t expected, pending, bytes;
    /* What will reach it once a thread waits for it. */
    IG_LIST(transfer) transfers;
    int64_t coming_arrivals, coming_bytes;
    uint32_t copying_warps;
} mbarrier;

/* A wgmma that has been issued. */
typedef struct multiply {
    const instruction *in;
    uint64_t a, b;
    uint32_t group;
    bool adds;
} multiply;

typedef struct block {
    struct cluster *cluster;
    uint32_t rank, index[3];
    warp *warps;
    uint8_t *shared;
    /* For each 16 bytes, the value of `proxy_fences` when a thread last wrote them. */
    uint32_t *written_at, proxy_fences;
    IG_LIST(mbarrier) mbarriers;
    uint32_t live_warps, arrived_warps, barrier_phase;
    int64_t free_registers;
} block;

typedef struct cluster {
    const launch *job;
    ig_arena arena;
    block blocks[MAX_CLUSTER_SIZE];
    uint32_t size, warps_per_block;
    uint32_t live_warps, arrived_warps, barrier_phase;
    allocation *recent;
    bool has_progressed;
} cluster;

struct warp {
    block *block;
    uint32_t index;
    row *rows;
    row counters;
    uint32_t live;    /* the lanes that have not ended */
    uint32_t active;  /* those that run this instruction */
    uint32_t awaited; /* those that are past griddepcontrol.wait */
    const instruction *current;
    enum { GOES_ON, JUMPS, WAITS, ENDS } outcome; /* of the instruction, for the active lanes */
    /* The phases that end the barriers at which it has arrived, or 0. */
    uint32_t block_phase, cluster_phase;
    IG_LIST(transfer) copies;
    row copy_groups;
    IG_LIST(multiply) multiplies;
    uint32_t multiply_group, multiply_count, registers;
    bool has_multiply_fence;
};

#define FOR_LANES(lane) for (uint32_t lane = 0; (lane) < WARP_SIZE; (lane)++)
#define FOR_ACTIVE_LANES(w, lane) \
    FOR_LANES (lane)              \
        if ((w)->active >> (lane)&1)

/* Each list ends with a null name. */
extern const form arithmetic_forms[], access_forms[], async_forms[], control_forms[],
    matrix_forms[], tensor_forms[];

static inline uint32_t *row_of(const warp *w, const instruction *in, int number)
{
    return w->rows[in->operands[number].rows[0]];
}

static inline uint64_t wide_value(const warp *w, const instruction *in, int number, uint32_t lane)
{
    uint32_t low = in->operands[number].rows[0];
    return (uint64_t)w->rows[low + 1][lane] << 32 | w->rows[low][lane];
}

static inline uint64_t global_address(const warp *w, const instruction *in, int number,
                                      uint32_t lane)
{
    return wide_value(w, in, number, lane) + (uint64_t)in->operands[number].value;
}

static inline uint32_t shared_address(const warp *w, const instruction *in, int number,
                                      uint32_t lane)
{
    return row_of(w, in, number)[lane] + (uint32_t)in->operands[number].value;
}

/* Writes the active lanes of a register. */
static inline void put_row(warp *w, uint32_t number, const uint32_t *restrict values)
{
    uint32_t *restrict to = w->rows[number], active = w->active;
    FOR_LANES (lane)
        to[lane] = active >> lane & 1 ? values[lane] : to[lane];
}

/* Permutes the 16-byte chunks of each line of `width` bytes, by the address's bits from 7 on. */
static inline uint32_t swizzle(uint32_t address, uint32_t width)
{
    return address ^ (address >> 3 & (width - CHUNK_BYTES));
}

/* ---- schedule.c ---- */

/* Ends the kernel, with a message that says where the warp is. */
_Noreturn void fault(const warp *w, const char *format, ...) IG_PRINTF(2, 3);

/* ---- control.c ---- */

/* For an instruction that the whole warp runs as one. If false, it is tried again later. */
bool is_converged(warp *w);
/* Warps that have ended no longer count towards barriers. */
void retire_warp(warp *w);

/* ---- access.c ---- */

typedef enum access { READS, WRITES, READS_EARLY } access;

/* These two check bounds and alignment. `size` is a power of two. */
uint8_t *global_bytes(warp *w, uint32_t lane, uint64_t address, uint32_t size, access kind);
uint32_t shared_offset(const warp *w, const block *owner, uint32_t address, uint32_t size);

/* ---- async.c ---- */

/* These two fault if there is none. */
block *running_block(const warp *w, uint32_t rank);
mbarrier *find_mbarrier(const warp *w, const block *owner, uint32_t address);
/* Starts 16 bytes on their way. They count towards the barrier, which is in the same block. */
void send_chunk(const warp *w, block *to, uint32_t address, const void *chunk, mbarrier *m);

#endif
