/* Branches, barriers, shuffles, and the other instructions by which threads wait for each other. */
#include "machine.h"

bool is_converged(warp *w)
{
    if (w->active != w->live)
        w->outcome = WAITS;
    return w->active == w->live;
}

static void set_outcome(warp *w, const instruction *in)
{
    w->outcome = in->form->detail;
}

/* ---- Barriers ---- */

static void release_barriers(block *b)
{
    cluster *c = b->cluster;
    c->has_progressed = true;
    if (b->arrived_warps >= b->live_warps) {
        b->arrived_warps = 0;
        b->barrier_phase++;
    }
    if (c->arrived_warps >= c->live_warps) {
        c->arrived_warps = 0;
        c->barrier_phase++;
    }
}

void retire_warp(warp *w)
{
    cluster *c = w->block->cluster;
    if (w->multiplies.count)
        fault(w, "the warp ended without waiting for its wgmma");
    c->arrived_warps -= w->cluster_phase > c->barrier_phase;
    c->live_warps--;
    w->block->live_warps--;
    release_barriers(w->block);
}

static void wait_for_phase(warp *w, uint32_t *wanted, uint32_t phase)
{
    if (phase < *wanted)
        w->outcome = WAITS;
    else
        *wanted = 0;
}

static void block_barrier(warp *w, const instruction *in)
{
    block *b = w->block;
    if (in->operand_count > 1 || in->operands[0].value != 0)
        fault(w, "the stand-in has only barrier 0, for the whole block");
    if (!is_converged(w))
        return;
    if (!w->block_phase) {
        w->block_phase = b->barrier_phase + 1;
        b->arrived_warps++;
        release_barriers(b);
    }
    wait_for_phase(w, &w->block_phase, b->barrier_phase);
}

static void warp_barrier(warp *w, const instruction *in)
{
    if (in->operands[0].value != ALL_LANES)
        fault(w, "the stand-in synchronises only whole warps");
    is_converged(w);
}

static void cluster_arrive(warp *w, const instruction *in)
{
    cluster *c = w->block->cluster;
    if (!is_converged(w))
        return;
    if (w->cluster_phase)
        fault(w, "a second arrival before the wait");
    w->cluster_phase = c->barrier_phase + 1;
    c->arrived_warps++;
    release_barriers(w->block);
}

static void cluster_wait(warp *w, const instruction *in)
{
    if (!is_converged(w))
        return;
    if (!w->cluster_phase)
        fault(w, "a wait with no arrival");
    wait_for_phase(w, &w->cluster_phase, w->block->cluster->barrier_phase);
}

static void await_earlier_grids(warp *w, const instruction *in)
{
    w->awaited |= w->active;
}

/* ---- The rest ---- */

enum { BUTTERFLY, INDEXED };

static void shuffle(warp *w, const instruction *in)
{
    if (!is_converged(w))
        return;
    const uint32_t *a = row_of(w, in, 1), *b = row_of(w, in, 2), *c = row_of(w, in, 3);
    row result = {0};
    FOR_ACTIVE_LANES (w, lane) {
        uint32_t segment = c[lane] >> 8 & 31, first = lane & segment;
        uint32_t last = first | (c[lane] & 31 & ~segment);
        uint32_t from = in->form->detail == BUTTERFLY ? lane ^ (b[lane] & 31)
                                                      : first | (b[lane] & 31 & ~segment);
        if (row_of(w, in, 4)[lane] != ALL_LANES)
            fault(w, "the stand-in shuffles only whole warps");
        from = from <= last ? from : lane;
        result[lane] = w->active >> from & 1 ? a[from] : UINT32_MAX; /* undefined: poison */
    }
    put_row(w, in->operands[0].rows[0], result);
}

/* A warp that wants more registers waits until others of its block have given up as many. */
static void set_registers(warp *w, const instruction *in)
{
    int64_t count = in->operands[0].value, more = count - w->registers;
    if (count < 24 || count > 256 || count % 8 || (in->form->detail ? more < 0 : more > 0))
        fault(w, "cannot go from %u registers to %d", w->registers, (int)count);
    if (!is_converged(w) || more > w->block->free_registers) {
        w->outcome = WAITS;
        return;
    }
    w->block->free_registers -= more;
    w->registers = (uint32_t)count;
}

const form control_forms[] = {
    {"bra", 1, set_outcome, JUMPS},
    {"ret", 0, set_outcome, ENDS},
    {"bar.sync", 1, block_barrier},
    {"bar.warp.sync", 1, warp_barrier},
    {"barrier.cluster.arrive.relaxed", 0, cluster_arrive, .since = 90},
    {"barrier.cluster.wait", 0, cluster_wait, .since = 90},
    {"griddepcontrol.wait", 0, await_earlier_grids, .since = 90},
    {"shfl.sync.bfly.b32", 5, shuffle, BUTTERFLY},
    {"shfl.sync.idx.b32", 5, shuffle, INDEXED},
    {"setmaxnreg.inc.sync.aligned.u32", 1, set_registers, true, .is_hopper_only = true},
    {"setmaxnreg.dec.sync.aligned.u32", 1, set_registers, false, .is_hopper_only = true},
    /* Hints, and a fence for an order that an interpreter has anyway. */
    {"griddepcontrol.launch_dependents", 0, set_outcome, GOES_ON, .since = 90},
    {"cp.async.bulk.prefetch.L2.global", 2, set_outcome, GOES_ON, .since = 90},
    {"prefetch.tensormap", 1, set_outcome, GOES_ON, .since = 90},
    {"fence.mbarrier_init.release.cluster", 0, set_outcome, GOES_ON, .since = 90},
    {0}};
