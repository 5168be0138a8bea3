/* The tensor memory accelerator: copies of a box of a tensor, in tiled and im2col modes. */
#include <string.h>

#include "machine.h"

enum { MAP_ALIGNMENT = 64, BOX_ALIGNMENT = 128 };
enum { IM2COL = 1, MULTICAST = 2 };

typedef struct box_walk {
    tensor_map map;
    int64_t corner[MAX_RANK];
    int64_t at[MAX_RANK];      /* the start of the current line */
    int64_t offsets[MAX_RANK]; /* from there to where it is read */
} box_walk;

/* The instruction's operands from `first` on are the map and the coordinates. */
static box_walk start_walk(const warp *w, const instruction *in, int first, uint32_t lane)
{
    const launch *job = w->block->cluster->job;
    const operand *coordinates = &in->operands[first + 1];
    uint64_t offset = global_address(w, in, first, lane) - PARAM_WINDOW;
    box_walk walk = {0};
    const tensor_map *map = &walk.map;
    if (offset % MAP_ALIGNMENT == 0 && offset < UINT32_MAX &&
        offset + sizeof *map <= job->program->argument_bytes)
        memcpy(&walk.map, job->arguments + offset, sizeof *map);
    if (map->magic != TENSOR_MAP_MAGIC || map->rank != in->number ||
        map->rank != coordinates->count || map->is_im2col != (in->form->detail & IM2COL))
        fault(w, "not a tensor map of that rank and mode");
    for (uint32_t axis = 0; axis < map->rank; axis++)
        walk.at[axis] = walk.corner[axis] = (int32_t)w->rows[coordinates->rows[axis]][lane];
    if (walk.corner[0] * map->element_bytes % CHUNK_BYTES)
        fault(w, "the box is misaligned in its tensor");
    for (int i = 0; i < 2 && map->is_im2col; i++) {
        if (walk.at[i + 1] < map->lower[i] ||
            walk.at[i + 1] >= (int64_t)map->sizes[i + 1] + map->upper[i])
            fault(w, "the first pixel is outside the bounding box");
    }
    return walk;
}

static uint32_t count_lines(const tensor_map *map)
{
    uint32_t lines = 1;
    for (uint32_t axis = 1; axis < (map->is_im2col ? 2 : map->rank); axis++)
        lines *= map->box[axis];
    return lines;
}

static void next_line(box_walk *walk)
{
    const tensor_map *map = &walk->map;
    for (uint32_t axis = 1; axis < map->rank; axis++) {
        bool is_spatial = map->is_im2col && axis < 3;
        int64_t start = is_spatial ? map->lower[axis - 1] : walk->corner[axis];
        int64_t end =
            is_spatial ? (int64_t)map->sizes[axis] + map->upper[axis - 1] : start + map->box[axis];
        walk->at[axis] += is_spatial ? map->steps[axis - 1] : 1;
        if (walk->at[axis] < end || axis == map->rank - 1)
            return;
        walk->at[axis] = start;
    }
}

/* Reads the 16 bytes of the line from `column` on. Those outside the tensor are left as they are.
 */
static void read_chunk(warp *w, uint32_t lane, const box_walk *walk, int64_t column, uint8_t *to)
{
    const tensor_map *map = &walk->map;
    uint64_t address = map->address + (uint64_t)column * map->element_bytes;
    for (uint32_t axis = 1; axis < map->rank; axis++) {
        int64_t at = walk->at[axis] + walk->offsets[axis];
        if (at < 0 || at >= map->sizes[axis])
            return;
        address += (uint64_t)at * map->strides[axis];
    }
    bool is_whole = column + CHUNK_BYTES / map->element_bytes <= map->sizes[0];
    uint32_t size = is_whole ? CHUNK_BYTES : map->element_bytes;
    for (uint32_t byte = 0; byte < CHUNK_BYTES && column >= 0 && column < map->sizes[0];
         byte += size, column++)
        memcpy(to + byte, global_bytes(w, lane, address + byte, size, READS), size);
}

/* The box and the barrier have the same offsets in every block that receives them. */
static void copy_box(warp *w, const instruction *in, uint32_t lane, block *to)
{
    box_walk walk = start_walk(w, in, 1, lane);
    const tensor_map *map = &walk.map;
    for (uint32_t i = 0; map->is_im2col && i < 2 && i < in->operands[4].count; i++)
        walk.offsets[i + 1] = w->rows[in->operands[4].rows[i]][lane] & 0xffff;
    uint32_t shift = (to->rank - w->block->rank) << RANK_SHIFT;
    uint32_t address = shared_address(w, in, 0, lane) + shift;
    mbarrier *m = find_mbarrier(w, to, shared_address(w, in, 3, lane) + shift);
    if (address % BOX_ALIGNMENT)
        fault(w, "the box is misaligned in shared memory");
    for (uint32_t lines = count_lines(map); lines > 0; lines--, next_line(&walk)) {
        for (uint32_t i = 0; i < map->box[0]; i += CHUNK_BYTES / map->element_bytes) {
            uint8_t chunk[CHUNK_BYTES] = {0};
            read_chunk(w, lane, &walk, walk.at[0] + i, chunk);
            send_chunk(w, to, swizzle(address, map->swizzle_bytes), chunk, m);
            address += CHUNK_BYTES;
        }
    }
}

static void copy(warp *w, const instruction *in)
{
    FOR_ACTIVE_LANES (w, lane) {
        uint32_t ranks = in->form->detail & MULTICAST
                             ? row_of(w, in, (int)in->operand_count - 1)[lane] & 0xffff
                             : 1U << w->block->rank;
        for (; ranks; ranks &= ranks - 1)
            copy_box(w, in, lane, running_block(w, (uint32_t)__builtin_ctz(ranks)));
    }
}

#define COPY(mode, suffix) \
    "cp.async.bulk.tensor.#d.shared::cluster.global" mode ".mbarrier::complete_tx::bytes" suffix

const form tensor_forms[] = {
    {COPY("", ""), 4, copy, .since = 90},
    {COPY(".im2col", ""), 5, copy, IM2COL, .since = 90},
    {COPY("", ".multicast::cluster"), 5, copy, MULTICAST, .since = 90},
    {COPY(".im2col", ".multicast::cluster"), 6, copy, IM2COL | MULTICAST, .since = 90},
    {0}};
