/* The tiles that the vector routines for quantised tensors cannot take as they are. */
#include <string.h>

#include "base/checked.h"
#include "cpu/isa/byte_isa.h"
#include "cpu/tile.h"

enum { MAX_LANES = 16, WORD = 4 };

/* Copies a vector's worth at a time, and back. */
static void quantize_by_copies(const ig_byte_maps *maps, const ig_quantizer *q, ig_tile out,
                               const ig_tile *args, ig_area area)
{
    uint32_t words[IG_QUANTIZER_ARGS][MAX_LANES] = {0};
    char bytes[MAX_LANES];
    ig_tile copies[IG_QUANTIZER_ARGS];
    for (int i = 0; i < IG_QUANTIZER_ARGS; i++)
        copies[i] = (ig_tile){(char *)words[i], .step = i < 3 ? WORD : 1};
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t first = 0; first < area.lanes; first += maps->lanes) {
            const int64_t lanes = ig_min(maps->lanes, area.lanes - first);
            for (int64_t lane = 0; lane < lanes; lane++) {
                for (int i = 0; i < 3; i++)
                    memcpy(&words[i][lane], ig_tile_at(args[i], line, first + lane).data, WORD);
                if (q->kind == IG_QUANTIZE_RESIDUAL)
                    copies[3].data[lane] = *ig_tile_at(args[3], line, first + lane).data;
            }
            maps->quantize(q, &(ig_tile){bytes, .step = 1}, copies, (ig_area){1, maps->lanes});
            for (int64_t lane = 0; lane < lanes; lane++)
                *ig_tile_at(out, line, first + lane).data = bytes[lane];
        }
    }
}

/* The routine prepares its parameters for each column of vectors, so a line whose parameters are
 * all the same is folded into one column. Its last vector may overlap the one before. */
static void quantize_long_line(const ig_byte_maps *maps, const ig_quantizer *q, ig_tile out,
                               const ig_tile *args, int64_t lanes)
{
    ig_tile from[IG_QUANTIZER_ARGS];
    for (int i = 0; i < IG_QUANTIZER_ARGS; i++)
        from[i] = (ig_tile){args[i].data, maps->lanes * args[i].step, args[i].step};
    out.pitch = maps->lanes;
    maps->quantize(q, &out, from, (ig_area){lanes / maps->lanes, maps->lanes});
    for (int i = 0; i < IG_QUANTIZER_ARGS; i++)
        from[i] = ig_tile_at(from[i], 0, lanes - maps->lanes);
    out = ig_tile_at(out, 0, lanes - maps->lanes);
    maps->quantize(q, &out, from, (ig_area){1, maps->lanes});
}

void ig_quantize_tile(const ig_byte_maps *widest, const ig_quantizer *q, const ig_tile *out,
                      const ig_tile args[IG_QUANTIZER_ARGS], ig_area area)
{
    const ig_byte_maps *maps = area.lanes < widest->lanes ? &ig_byte_maps_baseline : widest;
    if (area.lanes < maps->lanes || args[0].step == 0 || out->step != 1) {
        quantize_by_copies(maps, q, *out, args, area);
    } else if (area.lines == 1 && area.lanes > 2 * (int64_t)maps->lanes && !args[1].step &&
               !args[2].step) {
        quantize_long_line(maps, q, *out, args, area.lanes);
    } else if (args[1].pitch == 0 && args[2].pitch == 0) {
        maps->quantize(q, out, args, area);
    } else {
        for (int64_t line = 0; line < area.lines; line++) {
            ig_tile to = ig_tile_at(*out, line, 0), from[IG_QUANTIZER_ARGS];
            for (int i = 0; i < IG_QUANTIZER_ARGS; i++)
                from[i] = ig_tile_at(args[i], line, 0);
            maps->quantize(q, &to, from, (ig_area){1, area.lanes});
        }
    }
    if (q->table)
        ig_look_up_bytes(widest, q->table, *out, area);
}

void ig_slide_over_few_lanes(ig_stencil_kind kind, const ig_tile *out, const ig_tap *taps,
                             int count, ig_area area)
{
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t lane = 0; lane < area.lanes; lane++) {
            int32_t total = 0;
            for (const ig_tap *tap = taps; tap != taps + count; tap++) {
                int32_t x = (uint8_t)tap->source[line * tap->pitch + lane];
                int16_t weight = 1;
                if (kind == IG_STENCIL_WEIGHTED_SUM)
                    memcpy(&weight, tap->weights + 2 * lane, sizeof weight);
                total = kind == IG_STENCIL_MAX ? (int32_t)ig_max(total, x) : total + x * weight;
            }
            memcpy(out->data + line * out->pitch + 4 * lane, &total, sizeof total);
        }
    }
}
