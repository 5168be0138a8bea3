/* Rearranges 32-bit elements in registers. */
#ifndef IG_CPU_ISA_TRANSPOSE_H
#define IG_CPU_ISA_TRANSPOSE_H

#include "cpu/isa/vector.h"

/* Numbers for a shuffle of two vectors, from f(lane, half), for each lane. */
#define FOUR_LANES(f, first, half) \
    f(first, half), f((first) + 1, half), f((first) + 2, half), f((first) + 3, half)
#if LANES == 4
#define EACH_LANE(f, half) FOUR_LANES(f, 0, half)
#elif LANES == 8
#define EACH_LANE(f, half) FOUR_LANES(f, 0, half), FOUR_LANES(f, 4, half)
#else
#define EACH_LANE(f, half) \
    FOUR_LANES(f, 0, half), FOUR_LANES(f, 4, half), FOUR_LANES(f, 8, half), FOUR_LANES(f, 12, half)
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, f, half) __builtin_shufflevector(a, b, EACH_LANE(f, half))
#else
#define SHUFFLE(a, b, f, half) __builtin_shuffle(a, b, (vint){EACH_LANE(f, half)})
#endif

/* A quad is four adjacent lanes, within which shuffles are cheapest. These interleave one half of
 * each quad of two vectors, or one half of their quads. */
#define ZIP_LANES(lane, half) ((lane) % 2 * LANES + (lane) / 4 * 4 + (lane) % 4 / 2 + 2 * (half))
#define ZIP_QUADS(lane, half) \
    ((lane) / 4 % 2 * LANES + (lane) / 8 * 4 + (lane) % 4 + LANES / 2 * (half))
/* The second vector is loaded one element early, so that it ends at the last that is wanted. */
#define EVERY_OTHER(lane, half) (2 * (lane) + (2 * (lane) >= LANES))
#define OWN_LANE(lane, half) (lane)

INLINE void transpose_quads(vfloat x[4])
{
    UNROLL
    for (int round = 0; round < 2; round++) {
        vfloat a = x[0], b = x[1], c = x[2], d = x[3];
        x[0] = SHUFFLE(a, c, ZIP_LANES, 0);
        x[1] = SHUFFLE(a, c, ZIP_LANES, 1);
        x[2] = SHUFFLE(b, d, ZIP_LANES, 0);
        x[3] = SHUFFLE(b, d, ZIP_LANES, 1);
    }
}

INLINE void transpose_square(char *to, ptrdiff_t pitch, const char *from, ptrdiff_t step)
{
    enum { QUADS = LANES / 4 };
    vfloat x[QUADS][4];
    UNROLL
    for (int quad = 0; quad < QUADS; quad++) {
        UNROLL
        for (int i = 0; i < 4; i++, from += step)
            x[quad][i] = load(from);
        transpose_quads(x[quad]);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        UNROLL
        for (int round = 1; round < QUADS; round *= 2) {
            vfloat zipped[QUADS];
            UNROLL
            for (int quad = 0; quad + 1 < QUADS; quad += 2) {
                vfloat a = x[quad / 2][i], b = x[(quad + QUADS) / 2][i];
                zipped[quad] = SHUFFLE(a, b, ZIP_QUADS, 0);
                zipped[quad + 1] = SHUFFLE(a, b, ZIP_QUADS, 1);
            }
            UNROLL
            for (int quad = 0; quad < QUADS; quad++)
                x[quad][i] = zipped[quad];
        }
        UNROLL
        for (int quad = 0; quad < QUADS; quad++)
            store(to + (4 * quad + i) * pitch, x[quad][i]);
    }
}

/* The last squares overlap those before. */
ROUTINE void transpose(const ig_tile *out, const ig_tile *args, ig_area area)
{
    const ig_tile to = *out, from = args[0];
    for (int64_t next_line = 0; next_line < area.lines; next_line += LANES) {
        int64_t line = ig_min(next_line, area.lines - LANES);
        for (int64_t next_lane = 0; next_lane < area.lanes; next_lane += LANES) {
            int64_t lane = ig_min(next_lane, area.lanes - LANES);
            transpose_square(to.data + line * to.pitch + 4 * lane, to.pitch,
                             from.data + 4 * line + lane * from.step, from.step);
        }
    }
}

INLINE vfloat permute(vfloat x, vint lanes)
{
#if LANES == 16
    return _mm512_permutexvar_ps((__m512i)lanes, x);
#elif LANES == 8
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
#else
    return (vfloat){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
#endif
}

ROUTINE bool shuffle(const ig_shuffle *job)
{
    int64_t offsets[LANES], least = INT64_MAX, most = INT64_MIN;
    memcpy(offsets, job->offsets, sizeof offsets);
    for (int lane = 0; lane < LANES; lane++) {
        least = ig_min(least, offsets[lane]);
        most = ig_max(most, offsets[lane]);
    }
    if (most - least >= LANES)
        return false;
    vint lanes = {0};
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = (int32_t)(offsets[lane] - least);
    const ig_shuffle own = *job;
    for (int64_t line = 0; line < own.lines; line++) {
        vfloat x = load_part(own.tensor + 4 * (own.starts[line] + least), most - least + 1);
        store(own.to.data + line * own.to.pitch, permute(x, lanes));
    }
    return true;
}

ROUTINE void copy_every_other(const ig_tile *out, const ig_tile *args, ig_area area)
{
    const ig_tile to = *out, from = args[0];
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t next = 0; next < area.lanes; next += LANES) {
            int64_t lane = ig_min(next, area.lanes - LANES);
            const char *source = from.data + line * from.pitch + 8 * lane;
            store(to.data + line * to.pitch + 4 * lane,
                  SHUFFLE(load(source), load(source + VECTOR_BYTES - 4), EVERY_OTHER, 0));
        }
    }
}

#if LANES > 4
/* The last load ends at the last byte that is wanted. */
ROUTINE void widen_channel(const ig_tile *out, const ig_tile *args, ig_area area)
{
    const ig_tile to = *out, from = args[0];
    const vint starts = (vint){EACH_LANE(OWN_LANE, 0)} * (int32_t)from.step;
    const int64_t last_load = (area.lanes - 1) * from.step + 1 - VECTOR_BYTES;
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t next = 0; next < area.lanes; next += LANES) {
            int64_t lane = ig_min(next, area.lanes - LANES);
            int64_t first = ig_min(lane * from.step, last_load);
            const vint bytes = starts + (int32_t)(lane * from.step - first);
            const vfloat words = permute(load(from.data + line * from.pitch + first), bytes >> 2);
            store(to.data + line * to.pitch + 4 * lane,
                  (vfloat)((vint)words >> ((bytes & 3) << 3) & 0xff));
        }
    }
}
#endif

#if LANES == 16
/* The masks leave the elements between untouched, since another task may be writing them. */
ROUTINE void copy_to_every_other(const ig_tile *out, const ig_tile *args, ig_area area)
{
    const vint halves = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
    const ig_tile to = *out, from = args[0];
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t next = 0; next < area.lanes; next += LANES) {
            int64_t lane = ig_min(next, area.lanes - LANES);
            const vfloat x = load(from.data + line * from.pitch + 4 * lane);
            char *target = to.data + line * to.pitch + 8 * lane;
            _mm512_mask_storeu_ps(target, 0x5555, permute(x, halves));
            _mm512_mask_storeu_ps(target + VECTOR_BYTES, 0x5555, permute(x, halves + LANES / 2));
        }
    }
}
#endif

#endif
