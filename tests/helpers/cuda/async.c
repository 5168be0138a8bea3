/* Asynchronous copies to shared memory, and the mbarriers that count them. */
#include <string.h>

#include "machine.h"

enum { MAX_MBARRIER_COUNT = (1 << 20) - 1 };

/* Its bytes are zeros so far. */
static transfer begin_transfer(const warp *w, block *to, uint32_t address)
{
    transfer t = {.offset = shared_offset(w, to, address, CHUNK_BYTES)};
    memset(to->shared + t.offset, POISON, CHUNK_BYTES);
    return t;
}

static void finish_transfer(block *b, const transfer *t)
{
    memcpy(b->shared + t->offset, t->bytes, CHUNK_BYTES);
    b->written_at[t->offset / CHUNK_BYTES] = t->is_async_proxy ? 0 : b->proxy_fences;
}

static void proxy_fence(warp *w, const instruction *in)
{
    w->block->proxy_fences++;
}

block *running_block(const warp *w, uint32_t rank)
{
    cluster *c = w->block->cluster;
    if (rank >= c->size || !c->blocks[rank].live_warps)
        fault(w, "the cluster has no running block of rank %u", rank);
    return &c->blocks[rank];
}

/* ---- mbarrier ---- */

static mbarrier *search_mbarriers(const block *b, uint32_t offset)
{
    for (size_t i = 0; i < b->mbarriers.count; i++) {
        if (b->mbarriers.items[i].offset == offset)
            return &b->mbarriers.items[i];
    }
    return NULL;
}

/* The state is kept aside, and the barrier's own bytes hold a mark that any stray store spoils. */
static const char mbarrier_mark[8] = "barrier";

mbarrier *find_mbarrier(const warp *w, const block *owner, uint32_t address)
{
    uint32_t offset = shared_offset(w, owner, address, sizeof mbarrier_mark);
    mbarrier *m = search_mbarriers(owner, offset);
    if (!m || memcmp(owner->shared + offset, mbarrier_mark, sizeof mbarrier_mark) != 0)
        fault(w, "byte %u of shared memory is not an initialised mbarrier", offset);
    return m;
}

static void count_down(const warp *w, mbarrier *m, int64_t arrivals, int64_t bytes)
{
    m->pending -= arrivals;
    m->bytes -= bytes;
    if (m->pending < 0 || m->bytes > MAX_MBARRIER_COUNT || m->bytes < -MAX_MBARRIER_COUNT)
        fault(w, "the mbarrier at byte %u got too many arrivals or bytes", m->offset);
    if (m->pending == 0 && m->bytes == 0) {
        m->phase++;
        m->pending = m->expected;
    }
}

static void deliver(const warp *w, mbarrier *m)
{
    if (!m->coming_arrivals && !m->coming_bytes)
        return;
    for (size_t i = 0; i < m->transfers.count; i++)
        finish_transfer(w->block, &m->transfers.items[i]);
    count_down(w, m, m->coming_arrivals, m->coming_bytes);
    m->transfers.count = 0;
    m->coming_arrivals = m->coming_bytes = m->copying_warps = 0;
    w->block->cluster->has_progressed = true;
}

static void mbarrier_init(warp *w, const instruction *in)
{
    block *b = w->block;
    FOR_ACTIVE_LANES (w, lane) {
        uint32_t offset = shared_offset(w, b, shared_address(w, in, 0, lane), sizeof mbarrier_mark);
        uint32_t count = row_of(w, in, 1)[lane];
        if (count < 1 || count > MAX_MBARRIER_COUNT || search_mbarriers(b, offset))
            fault(w, "cannot initialise the mbarrier at byte %u with %u", offset, count);
        IG_PUSH(&b->cluster->arena, b->mbarriers,
                (mbarrier){.offset = offset, .expected = count, .pending = count});
        memcpy(b->shared + offset, mbarrier_mark, sizeof mbarrier_mark);
    }
}

enum { IN_BLOCK, IN_CLUSTER, EXPECTS_BYTES };

static void mbarrier_arrive(warp *w, const instruction *in)
{
    FOR_ACTIVE_LANES (w, lane) {
        uint32_t address = shared_address(w, in, 1, lane);
        block *owner =
            in->form->detail == IN_CLUSTER ? running_block(w, address >> RANK_SHIFT) : w->block;
        count_down(w, find_mbarrier(w, owner, address), 1,
                   in->form->detail == EXPECTS_BYTES ? -(int64_t)row_of(w, in, 2)[lane] : 0);
    }
}

/* The instruction may suspend a thread for a time. Here it does so until the phase has ended. */
static void mbarrier_try_wait(warp *w, const instruction *in)
{
    row passed = {0};
    FOR_ACTIVE_LANES (w, lane) {
        mbarrier *m = find_mbarrier(w, w->block, shared_address(w, in, 1, lane));
        uint32_t parity = row_of(w, in, 2)[lane];
        if (parity > 1)
            fault(w, "%u is not a parity", parity);
        if (m->phase % 2 == parity)
            deliver(w, m);
        if (m->phase % 2 == parity) {
            w->outcome = WAITS;
            return;
        }
        passed[lane] = 1;
    }
    put_row(w, in->operands[0].rows[0], passed);
}

/* ---- cp.async ---- */

static void copy(warp *w, const instruction *in)
{
    FOR_ACTIVE_LANES (w, lane) {
        uint32_t size = row_of(w, in, in->operand_count > 3 ? 3 : 2)[lane];
        if (in->operands[2].value != CHUNK_BYTES || size > CHUNK_BYTES)
            fault(w, "cannot copy %u of %d bytes", size, (int)in->operands[2].value);
        transfer t = begin_transfer(w, w->block, shared_address(w, in, 0, lane));
        t.lane = lane;
        t.group = w->copy_groups[lane];
        if (size)
            memcpy(t.bytes,
                   global_bytes(w, lane, global_address(w, in, 1, lane), CHUNK_BYTES, READS), size);
        IG_PUSH(&w->block->cluster->arena, w->copies, t);
    }
}

static void commit_copies(warp *w, const instruction *in)
{
    FOR_ACTIVE_LANES (w, lane)
        w->copy_groups[lane]++;
}

static void wait_for_copies(warp *w, const instruction *in)
{
    block *b = w->block;
    size_t kept = 0;
    for (size_t i = 0; i < w->copies.count; i++) {
        const transfer *t = &w->copies.items[i];
        if (w->active >> t->lane & 1 && t->group + in->operands[0].value < w->copy_groups[t->lane])
            finish_transfer(b, t);
        else
            w->copies.items[kept++] = *t;
    }
    w->copies.count = kept;
    for (size_t i = 0; i < b->mbarriers.count; i++) {
        if (b->mbarriers.items[i].copying_warps >> w->index & 1)
            deliver(w, &b->mbarriers.items[i]);
    }
}

/* Hands the threads' copies over to the barrier. */
static void arrive_after_copies(warp *w, const instruction *in)
{
    mbarrier *barriers[WARP_SIZE] = {0};
    FOR_ACTIVE_LANES (w, lane) {
        mbarrier *m = barriers[lane] = find_mbarrier(w, w->block, shared_address(w, in, 0, lane));
        m->coming_arrivals++;
        m->copying_warps |= 1U << w->index;
    }
    size_t kept = 0;
    for (size_t i = 0; i < w->copies.count; i++) {
        const transfer *t = &w->copies.items[i];
        if (barriers[t->lane])
            IG_PUSH(&w->block->cluster->arena, barriers[t->lane]->transfers, *t);
        else
            w->copies.items[kept++] = *t;
    }
    w->copies.count = kept;
}

/* ---- Copies that an mbarrier counts in bytes ---- */

void send_chunk(const warp *w, block *to, uint32_t address, const void *chunk, mbarrier *m)
{
    transfer t = begin_transfer(w, to, address);
    t.is_async_proxy = true;
    memcpy(t.bytes, chunk, CHUNK_BYTES);
    IG_PUSH(&w->block->cluster->arena, m->transfers, t);
    m->coming_bytes += CHUNK_BYTES;
}

static void map_address(warp *w, const instruction *in)
{
    row result;
    FOR_LANES (lane)
        result[lane] = shared_address(w, in, 1, lane) % (1U << RANK_SHIFT) +
                       (row_of(w, in, 2)[lane] << RANK_SHIFT);
    put_row(w, in->operands[0].rows[0], result);
}

static void store_remotely(warp *w, const instruction *in)
{
    FOR_ACTIVE_LANES (w, lane) {
        uint32_t address = shared_address(w, in, 0, lane), words[4] = {0};
        block *to = running_block(w, address >> RANK_SHIFT);
        for (uint32_t i = 0; i < in->operands[1].count && i < 4; i++)
            words[i] = w->rows[in->operands[1].rows[i]][lane];
        send_chunk(w, to, address, words, find_mbarrier(w, to, shared_address(w, in, 2, lane)));
    }
}

const form async_forms[] = {
    {"cp.async.cg.shared.global", 3, copy, .since = 80},
    {"cp.async.commit_group", 0, commit_copies, .since = 80},
    {"cp.async.wait_group", 1, wait_for_copies, .since = 80},
    {"cp.async.mbarrier.arrive.noinc.shared::cta.b64", 1, arrive_after_copies, .since = 80},
    {"mbarrier.init.shared::cta.b64", 2, mbarrier_init, .since = 80},
    {"mbarrier.arrive.shared::cta.b64", 2, mbarrier_arrive, IN_BLOCK, .since = 80},
    {"mbarrier.arrive.shared::cluster.b64", 2, mbarrier_arrive, IN_CLUSTER, .since = 90},
    {"mbarrier.arrive.expect_tx.shared::cta.b64", 3, mbarrier_arrive, EXPECTS_BYTES, .since = 90},
    {"mbarrier.try_wait.parity.shared::cta.b64", 3, mbarrier_try_wait, .since = 90},
    {"fence.proxy.async.shared::cta", 0, proxy_fence, .since = 90},
    {"mapa.shared::cluster.u32", 3, map_address, .since = 90},
    {"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32", 3, store_remotely,
     .since = 90},
    {0}};
