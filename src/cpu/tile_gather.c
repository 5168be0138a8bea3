/* Gathers: loads whose addresses are computed for each line or each lane of a tile. */
#include "base/checked.h"
#include "cpu/tile.h"

enum {
    CHUNK = 128, /* elements that are converted at a time */
    LINES_AT_ONCE = 64
};

static inline int64_t element_at(const ig_gather *g, int64_t line, int64_t lane)
{
    return g->first + line * g->per_line + lane * g->per_lane +
           ig_int64_at(g->offsets[0], line, lane) + ig_int64_at(g->offsets[1], line, lane);
}

static void gather_any_lanes(const ig_isa *isa, const ig_gather *g, ig_tile to, ingot_type to_type,
                             int64_t line, int64_t lanes)
{
    const ptrdiff_t size = (ptrdiff_t)ingot_type_size(g->type);
    const ig_gather own = *g; /* a copy, which the stores cannot change */
    for (int64_t first = 0; first < lanes; first += CHUNK) {
        int64_t count = ig_min(CHUNK, lanes - first);
        char staged[CHUNK * sizeof(int64_t)];
        memset(staged, 0, (size_t)(count * size));
        for (int64_t i = 0; i < count; i++) {
            if (ig_bool_at(own.holds, line, first + i))
                ig_move_element(staged + i * size,
                                own.tensor + element_at(&own, line, first + i) * size, size);
        }
        ig_tile part = ig_tile_at(to, line, first);
        ig_tile_copy(isa, &part, to_type, &(ig_tile){.data = staged, .step = size}, g->type,
                     (ig_area){1, count});
    }
}

/* In these, elements are words, and only offsets[0] moves along the lanes. */
static void gather_words(const ig_gather *g, ig_tile to, int64_t lines, int64_t first, int64_t end)
{
    for (int64_t line = 0; line < lines; line++) {
        const int64_t base = g->first + line * g->per_line + ig_int64_at(g->offsets[1], line, 0);
        const ig_tile offsets = {.data = ig_tile_at(g->offsets[0], line, 0).data, .step = 8};
        const int64_t per_lane = g->per_lane;
        const char *tensor = g->tensor;
        char *target = ig_tile_at(to, line, 0).data;
#pragma GCC unroll 4
        for (int64_t lane = first; lane < end; lane++)
            memcpy(target + 4 * lane,
                   tensor + 4 * (base + lane * per_lane + ig_int64_at(offsets, 0, lane)), 4);
    }
}

/* All lines have the same offsets. Where a vector's lie close together, as in upsampling or in
 * reflected padding, it takes one load and a shuffle. */
static void gather_vectors(const ig_isa *isa, const ig_gather *g, ig_tile to, ig_area area)
{
    ig_shuffle shuffle = {.to = to, .tensor = g->tensor, .lines = area.lines};
    int64_t starts[LINES_AT_ONCE];
    for (int64_t line = 0; line < area.lines; line++)
        starts[line] = g->first + line * g->per_line + ig_int64_at(g->offsets[1], line, 0);
    shuffle.starts = starts;
    for (int64_t next = 0; next < area.lanes; next += isa->lanes) {
        const int64_t first = ig_min(next, area.lanes - isa->lanes);
        shuffle.to.data = ig_tile_at(to, 0, first).data;
        shuffle.offsets = ig_tile_at(g->offsets[0], 0, first).data;
        if (!isa->shuffle(&shuffle))
            gather_words(g, to, area.lines, next, first + isa->lanes);
    }
}

/* Lines so short that a call for each would take longer than its copy. Each has 4 words at least.
 */
static void gather_short_lines(const ig_gather *g, ig_tile to, ig_area area)
{
    enum { PIECE = 16 };
    const ig_gather own = *g; /* a copy, which the stores cannot change */
    const ptrdiff_t last = 4 * area.lanes - PIECE;
    for (int64_t line = 0; line < area.lines; line++, to.data += to.pitch) {
        const char *from = own.tensor + 4 * element_at(&own, line, 0);
        for (ptrdiff_t at = 0; at < last; at += PIECE)
            memcpy(to.data + at, from + at, PIECE);
        memcpy(to.data + last, from + last, PIECE);
    }
}

void ig_tile_gather(const ig_isa *isa, ig_gather g, ig_tile to, ingot_type to_type, ig_area area)
{
    enum { MANY_LINES = 4, LONGEST_SHORT_LINE = 32 };
    const bool always_holds = !g.holds.step && !g.holds.pitch && ig_bool_at(g.holds, 0, 0);
    const ptrdiff_t size = (ptrdiff_t)ingot_type_size(g.type);
    if (g.offsets[0].step == 0) {
        ig_tile other = g.offsets[1];
        g.offsets[1] = g.offsets[0];
        g.offsets[0] = other;
    }
    if (g.offsets[0].step != 0 && g.offsets[1].step == 0 && size == 4 && g.type == to_type &&
        always_holds) {
        if (g.offsets[0].pitch != 0 || g.per_lane != 0 || area.lines < MANY_LINES ||
            area.lanes < isa->lanes) {
            gather_words(&g, to, area.lines, 0, area.lanes);
            return;
        }
        for (int64_t left = area.lines; left > 0; left -= LINES_AT_ONCE) {
            gather_vectors(isa, &g, to, (ig_area){ig_min(left, LINES_AT_ONCE), area.lanes});
            g.first += LINES_AT_ONCE * g.per_line;
            g.offsets[1] = ig_tile_at(g.offsets[1], ig_min(left - 1, LINES_AT_ONCE), 0);
            to = ig_tile_at(to, ig_min(left - 1, LINES_AT_ONCE), 0);
        }
        return;
    }
    const bool copies_words = size == 4 && g.type == to_type && g.per_lane == 1 && area.lanes > 1;
    if (copies_words && area.lanes >= 4 && area.lanes <= LONGEST_SHORT_LINE && !g.offsets[0].step &&
        always_holds) {
        gather_short_lines(&g, to, area);
        return;
    }
    for (int64_t line = 0; line < area.lines; line++) {
        if (g.offsets[0].step != 0 || g.holds.step != 0 || !ig_bool_at(g.holds, line, 0)) {
            gather_any_lanes(isa, &g, to, to_type, line, area.lanes);
            continue;
        }
        if (line + 1 < area.lines && area.lanes > CHUNK && copies_words &&
            ig_bool_at(g.holds, line + 1, 0))
            ig_prefetch_run(g.tensor + element_at(&g, line + 1, 0) * size, area.lanes * size);
        ig_tile part = ig_tile_at(to, line, 0);
        ig_tile from = {.data = (char *)g.tensor + element_at(&g, line, 0) * size,
                        .step = g.per_lane * size};
        if (copies_words)
            isa->copy(&part, &from, (ig_area){1, area.lanes});
        else
            ig_tile_copy(isa, &part, to_type, &from, g.type, (ig_area){1, area.lanes});
    }
}
