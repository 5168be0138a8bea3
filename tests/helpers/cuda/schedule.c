/* Runs a grid: one cluster at a time, and its warps in turns. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "machine.h"

enum { REGISTERS_PER_MULTIPROCESSOR = 65536, MAX_REGISTERS = 248 };

void fault(const warp *w, const char *format, ...)
{
    char problem[256];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    const block *b = w->block;
    ig_raise(&b->cluster->arena, INGOT_DEVICE_ERROR,
             "%s: line %u (%s), warp %u of block (%u, %u, %u)", problem, w->current->line,
             w->current->form->name, w->index, b->index[0], b->index[1], b->index[2]);
}

/* ---- One warp ---- */

static uint32_t guarded_lanes(const warp *w, const instruction *in)
{
    uint32_t lanes = 0;
    FOR_LANES (lane)
        lanes |= (w->rows[in->guard][lane] & 1) << lane;
    return in->is_guard_negated ? ~lanes : lanes;
}

static void move_lanes(warp *w, uint32_t lanes, uint32_t place)
{
    FOR_LANES (lane)
        w->counters[lane] = lanes >> lane & 1 ? place : w->counters[lane];
}

/* Runs lanes that are all at `place`, until they part, wait or reach `limit`, where others are.
 * Gives those that wait. */
static uint32_t run_lanes(warp *w, uint32_t lanes, uint32_t place, uint32_t limit)
{
    cluster *c = w->block->cluster;
    const instruction *code = c->job->program->code.items;
    while (place < limit) {
        const instruction *in = w->current = &code[place];
        w->active = in->guard ? lanes & guarded_lanes(w, in) : lanes;
        w->outcome = GOES_ON;
        if (w->active)
            in->form->run(w, in);
        if (w->outcome == WAITS)
            break;
        c->has_progressed = true;
        place++;
        if (w->outcome == GOES_ON)
            continue;
        if (w->outcome == JUMPS && w->active == lanes) {
            place = (uint32_t)in->operands[0].value;
            continue;
        }
        if (w->outcome == JUMPS)
            move_lanes(w, w->active, (uint32_t)in->operands[0].value);
        else
            w->live &= ~w->active;
        lanes &= ~w->active;
        break;
    }
    move_lanes(w, lanes, place);
    return w->outcome == WAITS ? lanes : 0;
}

/* The lanes that are furthest behind go first, so that lanes which have parted meet again. */
static void run_warp(warp *w)
{
    if (!w->live)
        return;
    for (uint32_t waiting = 0; w->live & ~waiting;) {
        uint32_t ready = w->live & ~waiting, first = UINT32_MAX, second = UINT32_MAX, lanes = 0;
        FOR_LANES (lane) {
            if (ready >> lane & 1 && w->counters[lane] < first)
                first = w->counters[lane];
        }
        FOR_LANES (lane) {
            if (ready >> lane & 1 && w->counters[lane] == first)
                lanes |= 1U << lane;
            else if (ready >> lane & 1 && w->counters[lane] < second)
                second = w->counters[lane];
        }
        waiting |= run_lanes(w, lanes, first, second);
    }
    if (!w->live)
        retire_warp(w);
}

/* ---- One cluster ---- */

static void fill_row(uint32_t *to, uint32_t value)
{
    FOR_LANES (lane)
        to[lane] = value;
}

static void fill_wide_row(row *to, uint64_t value)
{
    fill_row(to[0], (uint32_t)value);
    fill_row(to[1], (uint32_t)(value >> 32));
}

static void start_warp(warp *w, uint64_t time)
{
    const block *b = w->block;
    const launch *job = b->cluster->job;
    uint32_t threads = job->threads - w->index * WARP_SIZE;
    uint32_t registers = REGISTERS_PER_MULTIPROCESSOR / job->program->max_threads /
                         job->program->resident_blocks / 8 * 8;
    warp fresh = {.block = w->block,
                  .index = w->index,
                  .rows = w->rows,
                  .live = threads < WARP_SIZE ? (1U << threads) - 1 : ALL_LANES,
                  .copies = w->copies,
                  .multiplies = w->multiplies,
                  .registers = registers < MAX_REGISTERS ? registers : MAX_REGISTERS};
    fresh.copies.count = fresh.multiplies.count = 0;
    *w = fresh;
    FOR_LANES (lane)
        w->rows[TID_ROW][lane] = w->index * WARP_SIZE + lane;
    for (int axis = 0; axis < 3; axis++)
        fill_row(w->rows[CTAID_ROW + axis], b->index[axis]);
    fill_row(w->rows[SHARED_ROW], b->rank << RANK_SHIFT | SHARED_START);
    fill_wide_row(&w->rows[TIMER_ROW], time);
}

static void start_block(block *b, uint64_t number)
{
    const cluster *c = b->cluster;
    for (int axis = 0; axis < 3; number /= c->job->grid[axis++])
        b->index[axis] = (uint32_t)(number % c->job->grid[axis]);
    memset(b->shared, POISON, c->job->shared_bytes);
    b->proxy_fences++;
    b->mbarriers.count = 0;
    b->live_warps = c->warps_per_block;
    b->arrived_warps = 0;
    b->free_registers = 0;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (uint32_t i = 0; i < c->warps_per_block; i++)
        start_warp(&b->warps[i], (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
}

static void check_ended_block(const block *b)
{
    for (size_t i = 0; i < b->mbarriers.count; i++) {
        if (b->mbarriers.items[i].coming_bytes)
            fault(b->warps, "the block ended with copies still on their way to it");
    }
    for (uint32_t i = 0; i < b->cluster->warps_per_block; i++) {
        if (b->warps[i].multiply_count != b->warps[i - i % WARPGROUP_WARPS].multiply_count)
            fault(&b->warps[i], "the warps of a warpgroup ran different numbers of wgmma");
    }
}

/* Each warp gets as far ahead of the others as it can. The order changes from one cluster to the
 * next, so that a missing barrier shows whichever way the data flows. */
static void run_cluster(cluster *c, uint64_t number)
{
    uint32_t warps = c->size * c->warps_per_block;
    bool is_backwards = (number + c->job->number) % 2;
    for (uint32_t i = 0; i < c->size; i++)
        start_block(&c->blocks[i], number * c->size + i);
    c->live_warps = warps;
    c->arrived_warps = 0;
    while (c->live_warps) {
        const warp *waiting = NULL;
        c->has_progressed = false;
        for (uint32_t turn = 0; turn < warps; turn++) {
            uint32_t i = is_backwards ? warps - 1 - turn : turn;
            warp *w = &c->blocks[i / c->warps_per_block].warps[i % c->warps_per_block];
            run_warp(w);
            waiting = w->live ? w : waiting;
        }
        if (waiting && !c->has_progressed)
            fault(waiting, "deadlock");
    }
    for (uint32_t i = 0; i < c->size; i++)
        check_ended_block(&c->blocks[i]);
}

/* ---- The grid ---- */

static void make_block(cluster *c, uint32_t rank)
{
    const program *p = c->job->program;
    block *b = &c->blocks[rank];
    *b = (block){.cluster = c,
                 .rank = rank,
                 .warps = IG_NEW(&c->arena, warp, c->warps_per_block),
                 .shared = IG_NEW(&c->arena, uint8_t, c->job->shared_bytes),
                 .written_at = IG_NEW(&c->arena, uint32_t, c->job->shared_bytes / CHUNK_BYTES + 1)};
    for (uint32_t i = 0; i < c->warps_per_block; i++) {
        row *rows = IG_NEW(&c->arena, row, p->row_count);
        memset(rows, POISON, p->row_count * sizeof *rows);
        for (size_t j = 0; j < p->constants.count; j++)
            fill_wide_row(&rows[p->constants.items[j].row], p->constants.items[j].value);
        b->warps[i] = (warp){.block = b, .index = i, .rows = rows};
    }
}

/* Backwards, since a GPU promises no order and a kernel would most likely rely on the other. */
static void run_grid(void *context)
{
    cluster *c = context;
    const uint32_t *grid = c->job->grid;
    uint64_t clusters = (uint64_t)grid[0] * grid[1] * grid[2] / c->size;
    for (uint32_t rank = 0; rank < c->size; rank++)
        make_block(c, rank);
    for (uint64_t number = clusters; number-- > 0;)
        run_cluster(c, number);
}

bool run_kernel(const launch *job, ingot_error *error)
{
    cluster c = {.job = job,
                 .size = job->program->cluster_size,
                 .warps_per_block = (job->threads + WARP_SIZE - 1) / WARP_SIZE};
    ingot_status status = ig_protect(&c.arena, run_grid, &c, error);
    ig_arena_free(&c.arena);
    return status == INGOT_OK;
}
