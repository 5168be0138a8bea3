/* Loads, stores and atomics, and the checks on every address. */
#include <inttypes.h>
#include <string.h>

#include "machine.h"

/* The check on overlapping kernels goes by blocks of TRACKED_BYTES. */
uint8_t *global_bytes(warp *w, uint32_t lane, uint64_t address, uint32_t size, access kind)
{
    cluster *c = w->block->cluster;
    const launch *job = c->job;
    allocation *a = c->recent;
    if (!a || address < a->address || address - a->address + size > a->size)
        a = c->recent = find_allocation(address, size);
    if (!a)
        fault(w, "lane %u is out of bounds at global address %#" PRIx64, lane, address);
    if (address & (size - 1))
        fault(w, "lane %u is misaligned at global address %#" PRIx64, lane, address);
    writers *seen = &a->blocks[(address - a->address) / TRACKED_BYTES];
    if (job->first_overlapped < job->number && (kind == READS_EARLY || !(w->awaited >> lane & 1))) {
        uint64_t writer = seen->last == job->number ? seen->previous : seen->last;
        if (kind == WRITES || writer >= job->first_overlapped)
            fault(w, "lane %u races with the previous kernel, which may still be running", lane);
    }
    if (kind == WRITES && seen->last != job->number) {
        seen->previous = seen->last;
        seen->last = job->number;
    }
    return a->bytes + (address - a->address);
}

uint32_t shared_offset(const warp *w, const block *owner, uint32_t address, uint32_t size)
{
    uint32_t offset = address - (owner->rank << RANK_SHIFT | SHARED_START);
    if ((uint64_t)offset + size > owner->cluster->job->shared_bytes)
        fault(w, "out of bounds at byte %d of shared memory", (int)offset);
    if (offset & (size - 1))
        fault(w, "misaligned at byte %u of shared memory", offset);
    return offset;
}

enum { GLOBAL, NON_COHERENT, SHARED };

static uint8_t *locate(warp *w, const instruction *in, int number, uint32_t lane, uint32_t size,
                       access kind)
{
    if (in->form->detail != SHARED)
        return global_bytes(w, lane, global_address(w, in, number, lane), size, kind);
    block *b = w->block;
    uint32_t offset = shared_offset(w, b, shared_address(w, in, number, lane), size);
    if (kind == WRITES)
        b->written_at[offset / CHUNK_BYTES] = b->proxy_fences;
    return b->shared + offset;
}

/* The form's number is the bits of each element. A narrow load fills its register with zeros. */
static void load(warp *w, const instruction *in)
{
    const operand *to = &in->operands[0];
    uint32_t each = in->number / 8;
    /* A non-coherent load is of memory that nothing changes, so it may be moved up. */
    access kind = in->form->detail == NON_COHERENT ? READS_EARLY : READS;
    FOR_ACTIVE_LANES (w, lane) {
        const uint8_t *from = locate(w, in, 1, lane, each * to->count, kind);
        for (uint32_t i = 0; i < to->count; i++, from += each) {
            uint32_t *word = &w->rows[to->rows[i]][lane];
            if (each == 4)
                memcpy(word, from, 4);
            else
                *word = each == 1 ? from[0] : (uint32_t)(from[0] | from[1] << 8);
        }
    }
}

static void store(warp *w, const instruction *in)
{
    const operand *from = &in->operands[1];
    uint32_t each = in->number / 8;
    FOR_ACTIVE_LANES (w, lane) {
        uint8_t *to = locate(w, in, 0, lane, each * from->count, WRITES);
        for (uint32_t i = 0; i < from->count; i++, to += each) {
            uint64_t value = each == 8 ? wide_value(w, in, 1, lane) : w->rows[from->rows[i]][lane];
            for (uint32_t byte = 0; byte < each; byte++)
                to[byte] = (uint8_t)(value >> 8 * byte);
        }
    }
}

static void load_argument(warp *w, const instruction *in)
{
    const launch *job = w->block->cluster->job;
    uint64_t offset = global_address(w, in, 1, (uint32_t)__builtin_ctz(w->active));
    uint32_t size = in->number / 8;
    if (offset % size || offset + size > job->program->argument_bytes)
        fault(w, "no argument at byte %" PRIu64, offset);
    for (uint32_t i = 0; i < size / 4; i++) {
        row words;
        FOR_LANES (lane)
            memcpy(&words[lane], job->arguments + offset + 4 * i, 4);
        put_row(w, in->operands[0].rows[0] + i, words);
    }
}

enum { AND, OR, ADD, MIN, MAX, SIGNED = 8 };

static void reduce(warp *w, const instruction *in)
{
    FOR_ACTIVE_LANES (w, lane) {
        uint8_t *at = global_bytes(w, lane, global_address(w, in, 0, lane), 4, WRITES);
        uint32_t old, x = row_of(w, in, 1)[lane];
        memcpy(&old, at, 4);
        int op = in->form->detail % SIGNED;
        bool is_greater = in->form->detail >= SIGNED ? (int32_t)old > (int32_t)x : old > x;
        x = op == AND                   ? old & x
            : op == OR                  ? old | x
            : op == ADD                 ? old + x
            : is_greater == (op == MAX) ? old
                                        : x;
        memcpy(at, &x, 4);
    }
}

const form access_forms[] = {{"ld.param.b#", 2, load_argument},
                             {"ld.global.b#", 2, load, GLOBAL},
                             {"ld.global.v2.b#", 2, load, GLOBAL},
                             {"ld.global.v4.b#", 2, load, GLOBAL},
                             {"ld.global.nc.b#", 2, load, NON_COHERENT},
                             {"ld.global.nc.v2.b#", 2, load, NON_COHERENT},
                             {"ld.global.nc.v4.b#", 2, load, NON_COHERENT},
                             {"ld.shared.b#", 2, load, SHARED},
                             {"ld.shared.v2.b#", 2, load, SHARED},
                             {"ld.shared.v4.b#", 2, load, SHARED},
                             {"st.global.b#", 2, store, GLOBAL},
                             {"st.global.v2.b#", 2, store, GLOBAL},
                             {"st.global.v4.b#", 2, store, GLOBAL},
                             {"st.shared.b#", 2, store, SHARED},
                             {"st.shared.v2.b#", 2, store, SHARED},
                             {"st.shared.v4.b#", 2, store, SHARED},
                             {"red.global.and.b32", 2, reduce, AND},
                             {"red.global.or.b32", 2, reduce, OR},
                             {"red.global.add.u32", 2, reduce, ADD},
                             {"red.global.min.u32", 2, reduce, MIN},
                             {"red.global.max.u32", 2, reduce, MAX},
                             {"red.global.min.s32", 2, reduce, SIGNED + MIN},
                             {"red.global.max.s32", 2, reduce, SIGNED + MAX},
                             {0}};
