/* Copies a state's value into and out of the leading corner of its buffer: from the host, to the
 * host, and to a larger buffer on the device. */
#include <stdlib.h>

#include "base/type.h"
#include "devices/common.h"
#include "runtime/runner/state_manager.h"

/* The value as rows, each of which is contiguous in both of two layouts. */
typedef struct rows {
    const ig_state_slot *slot;
    int axes; /* the leading ones, which count the rows */
    size_t count, length;
} rows;

static size_t product(int count, const int64_t *extents)
{
    return ig_dense_bytes(INGOT_UINT8, count, extents);
}

static rows find_rows(const ig_state_slot *slot, const int64_t *first, const int64_t *second)
{
    int axes = slot->rank - (slot->rank > 0);
    while (axes > 0 && slot->shape[axes] == first[axes] && slot->shape[axes] == second[axes])
        axes--;
    return (rows){.slot = slot,
                  .axes = axes,
                  .count = product(axes, slot->shape),
                  .length = product(slot->rank - axes, slot->shape + axes)};
}

/* In elements. */
static size_t row_start(rows r, size_t row, const int64_t *capacity)
{
    size_t start = 0, stride = product(r.slot->rank - r.axes, capacity + r.axes);
    for (int axis = r.axes; axis-- > 0; stride *= (size_t)capacity[axis]) {
        start += row % (size_t)r.slot->shape[axis] * stride;
        row /= (size_t)r.slot->shape[axis];
    }
    return start;
}

static ingot_type stored_type(const ig_state_slot *slot, const ig_link *link)
{
    return link->is_half ? INGOT_FLOAT16 : slot->type;
}

/* ---- The host ---- */

static void copy_elements(ingot_type to_type, char *to, ingot_type from_type, const char *from,
                          size_t count)
{
    if (to_type == from_type)
        memcpy(to, from, count * ingot_type_size(to_type));
    for (int64_t i = 0; to_type != from_type && i < (int64_t)count; i++)
        ig_scalar_store(to_type, to, i, ig_scalar_load(from_type, from, i));
}

/* Consecutive rows that move in one transfer, with the gaps between them. */
typedef struct piece {
    size_t first_row, end_row;
    size_t start, count; /* of its elements in the buffer */
} piece;

/* A GPU moves a gap of this size in less time than it takes to start another transfer. */
static piece find_piece(const ingot_runner *runner, rows r, const ig_link *link, size_t first_row)
{
    enum { SMALL_GAP_BYTES = 32 << 10 };
    const size_t small_gap = ig_program_limits(runner->program)->is_cpu
                                 ? 0
                                 : SMALL_GAP_BYTES / ingot_type_size(stored_type(r.slot, link));
    piece p = {first_row, first_row + 1, row_start(r, first_row, link->capacity), r.length};
    for (; p.end_row < r.count; p.end_row++) {
        const size_t next = row_start(r, p.end_row, link->capacity) - p.start;
        if (next - p.count > small_gap)
            break;
        p.count = next + r.length;
    }
    return p;
}

/* A value on its way between dense memory and the state buffer `link`, which is at `location`. */
typedef struct corner_transfer {
    rows r;
    const ig_link *link;
    ig_location location;
    const char *from; /* for an upload; null for zeros */
    char *to;         /* null for an upload */
    ig_host_buffer image;
} corner_transfer;

static void copy_rows(const corner_transfer *t, piece p)
{
    const ingot_type own = t->r.slot->type, stored = stored_type(t->r.slot, t->link);
    for (size_t row = p.first_row; row < p.end_row; row++) {
        const size_t dense = row * t->r.length * ingot_type_size(own);
        char *inside = (char *)t->image.data + (row_start(t->r, row, t->link->capacity) - p.start) *
                                                   ingot_type_size(stored);
        if (t->to)
            copy_elements(own, t->to + dense, stored, inside, t->r.length);
        else if (t->from)
            copy_elements(stored, inside, own, t->from + dense, t->r.length);
        else
            memset(inside, 0, t->r.length * ingot_type_size(stored));
    }
}

static ingot_status transfer_piece(ingot_runner *runner, corner_transfer *t, piece p,
                                   ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    const size_t size = ingot_type_size(stored_type(t->r.slot, t->link));
    const ig_location part = {NULL, t->location.offset + p.start * size, p.count * size};
    if (p.end_row == p.first_row + 1 && !t->link->is_half && (t->from || t->to))
        return t->to ? ig_workspace_read(w, part, t->to + p.first_row * part.bytes, error)
                     : ig_workspace_write(w, part, t->from + p.first_row * part.bytes, error);
    IG_TRY(ig_host_buffer_reserve(runner->pool, &t->image, part.bytes, error));
    if (t->to)
        IG_TRY(ig_workspace_read(w, part, t->image.data, error));
    else
        memset(t->image.data, runner->program->options.flags & INGOT_COMPILE_POISON ? 0xff : 0,
               part.bytes);
    copy_rows(t, p);
    return t->to ? INGOT_OK : ig_workspace_write(w, part, t->image.data, error);
}

/* The time follows the value's size, and not the buffer's. */
static ingot_status transfer_corner(ingot_runner *runner, const ig_state_slot *slot,
                                    corner_transfer t, ingot_error *error)
{
    ingot_status status = INGOT_OK;
    t.r = find_rows(slot, t.link->capacity, t.link->capacity);
    for (size_t row = 0; row < t.r.count && t.r.length > 0 && status == INGOT_OK;) {
        const piece p = find_piece(runner, t.r, t.link, row);
        status = transfer_piece(runner, &t, p, error);
        row = p.end_row;
    }
    ig_host_buffer_free(runner->pool, &t.image);
    return status;
}

ingot_status ig_state_slot_upload(ingot_runner *runner, ig_state_slot *slot, ig_location location,
                                  ingot_error *error)
{
    if (runner->program->options.flags & INGOT_COMPILE_POISON)
        IG_TRY(ig_workspace_poison(&runner->workspace, location.offset,
                                   location.offset + location.bytes, error));
    ingot_status status = transfer_corner(
        runner, slot,
        (corner_transfer){.link = &slot->link, .location = location, .from = slot->value}, error);
    slot->is_on_device = status == INGOT_OK;
    slot->is_zeros = !slot->value;
    slot->location = location;
    slot->stored = slot->link;
    return status;
}

ingot_status ig_state_slot_read(ingot_runner *runner, const ig_state_slot *slot, void *to,
                                ingot_error *error)
{
    if (ig_state_slot_tensor(slot).bytes == 0)
        return INGOT_OK;
    return transfer_corner(
        runner, slot,
        (corner_transfer){.link = &slot->stored, .location = slot->location, .to = to}, error);
}

/* The device's rows stay where they are, but the host's are dense. */
void ig_state_slot_shorten(ig_state_slot *slot, int64_t length)
{
    int64_t before[INGOT_MAX_RANK];
    memcpy(before, slot->shape, sizeof before);
    slot->shape[slot->link.axis] = length;
    const rows r = find_rows(slot, before, before);
    const size_t size = ingot_type_size(slot->type);
    char *dense = slot->copy.data;
    for (size_t row = 0; slot->value && row < r.count; row++)
        memmove(dense + row * r.length * size, dense + row_start(r, row, before) * size,
                r.length * size);
}

/* ---- Moving on the device ---- */

static bool has_moved(const ingot_runner *runner, size_t index)
{
    const ig_state_slot *slot = &runner->state_manager->slots[index];
    return slot->is_on_device &&
           (slot->location.offset != runner->specialization->input_locations[index].offset ||
            !ig_same_extents(slot->rank, slot->link.capacity, slot->stored.capacity));
}

static ingot_status move_slot(ingot_runner *runner, ig_workspace *to, size_t index,
                              ingot_error *error)
{
    const ig_state_slot *slot = &runner->state_manager->slots[index];
    const ig_location target = runner->specialization->input_locations[index];
    const rows r = find_rows(slot, slot->stored.capacity, slot->link.capacity);
    const size_t size = ingot_type_size(stored_type(slot, &slot->link));
    ig_transfer *transfers = calloc(r.count, sizeof *transfers);
    if (!transfers)
        return ig_out_of_memory(error);
    for (size_t row = 0; row < r.count; row++) {
        ig_location from = {.offset = slot->location.offset +
                                      row_start(r, row, slot->stored.capacity) * size,
                            .bytes = r.length * size};
        ig_location into = {.offset = target.offset + row_start(r, row, slot->link.capacity) * size,
                            .bytes = from.bytes};
        transfers[row] = (ig_transfer){.from = ig_workspace_resolve(&runner->workspace, from),
                                       .to = ig_workspace_resolve(to, into)};
    }
    ingot_status status =
        ig_device_copy_all(to->device->device, (ig_transfers){transfers, r.count}, error);
    free(transfers);
    return status;
}

static ingot_status fill_workspace(ingot_runner *runner, ig_workspace *fresh, ingot_error *error)
{
    const uint64_t end = runner->specialization->inputs_end;
    IG_TRY(ig_workspace_shrink(&runner->workspace, ig_state_manager_end(runner), error));
    IG_TRY(ig_workspace_reserve(fresh, end, end, error));
    if (runner->program->options.flags & INGOT_COMPILE_POISON)
        IG_TRY(ig_workspace_poison(fresh, 0, end, error));
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        if (runner->state_manager->slots[i].is_on_device)
            IG_TRY(move_slot(runner, fresh, i, error));
    }
    return INGOT_OK;
}

/* The old buffers and the new ones overlap, so the values go to a new workspace. If that fails,
 * they are still in the old one. */
static ingot_status replace_workspace(ingot_runner *runner, ingot_error *error)
{
    ig_workspace fresh;
    for (size_t i = 0; i < ig_runner_model(runner)->input_count; i++)
        runner->inputs[i].is_on_device = false;
    ingot_status status = ig_workspace_create(&fresh, runner->program->device, runner->pool, error);
    if (status == INGOT_OK)
        status = fill_workspace(runner, &fresh, error);
    ig_workspace_destroy(status == INGOT_OK ? &runner->workspace : &fresh);
    IG_TRY(status);
    runner->workspace = fresh;
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        ig_state_slot *slot = &runner->state_manager->slots[i];
        slot->location = runner->specialization->input_locations[i];
        slot->stored = slot->link;
    }
    return INGOT_OK;
}

ingot_status ig_state_manager_relocate(ingot_runner *runner, ingot_error *error)
{
    ig_state_manager *manager = runner->state_manager;
    bool any_has_moved = false;
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        ig_state_slot *slot = &manager->slots[i];
        /* A failed run may have written over a value, which the host's copy then restores. */
        bool is_doubtful =
            manager->is_unsettled && (slot->value || slot->is_zeros || slot->is_torn);
        if (slot->is_on_device && (is_doubtful || slot->link.is_half != slot->stored.is_half)) {
            IG_TRY(ig_state_slot_fetch(runner, slot, error));
            slot->is_on_device = false;
        }
        any_has_moved |= has_moved(runner, i);
    }
    if (manager)
        manager->is_unsettled = false;
    return any_has_moved ? replace_workspace(runner, error) : INGOT_OK;
}
