/* The transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. Each is
 * applied down the columns of a grid of vectors, and then across its rows. */
#ifndef IG_CPU_ISA_WINOGRAD_H
#define IG_CPU_ISA_WINOGRAD_H

#include "cpu/isa/maps.h"

enum { FILTER_SIDE = 3, RESULT_SIDE = 4, POINTS_SIDE = 6 };

INLINE void transform_input(vfloat *y, const vfloat *x)
{
    vfloat even = mad(x[2], splat(-4), x[4]), odd = mad(x[1], splat(-4), x[3]);
    y[0] = mad(x[0], splat(4), mad(x[2], splat(-5), x[4]));
    y[1] = even + odd;
    y[2] = even - odd;
    y[3] = mad(x[3] - x[1], splat(2), x[4] - x[2]);
    y[4] = mad(x[3] - x[1], splat(-2), x[4] - x[2]);
    y[5] = mad(x[1], splat(4), mad(x[3], splat(-5), x[5]));
}

INLINE void transform_filter(vfloat *y, const vfloat *x)
{
    vfloat near = (x[0] + x[2]) * (-1.0F / 6), far = mad(x[0], splat(1.0F / 24), x[2] * (1.0F / 6));
    y[0] = x[0] * 0.25F;
    y[1] = mad(x[1], splat(-1.0F / 6), near);
    y[2] = mad(x[1], splat(1.0F / 6), near);
    y[3] = mad(x[1], splat(1.0F / 12), far);
    y[4] = mad(x[1], splat(-1.0F / 12), far);
    y[5] = x[2];
}

INLINE void transform_product(vfloat *y, const vfloat *x)
{
    y[0] = x[0] + (x[1] + x[2]) + (x[3] + x[4]);
    y[1] = mad(x[3] - x[4], splat(2), x[1] - x[2]);
    y[2] = mad(x[3] + x[4], splat(4), x[1] + x[2]);
    y[3] = mad(x[3] - x[4], splat(8), x[1] - x[2]) + x[5];
}

INLINE void transform_line(vfloat *y, const vfloat *x, int from_side, int to_side)
{
    if (from_side == FILTER_SIDE)
        transform_filter(y, x);
    else if (to_side == RESULT_SIDE)
        transform_product(y, x);
    else
        transform_input(y, x);
}

/* Stores only the corner `kept`. Returns zeros, or NaN where one of its values is not finite. */
INLINE vfloat transform_grid(ig_grid to, ig_grid from, int from_side, int to_side, ig_area kept)
{
    vfloat halfway[POINTS_SIDE][POINTS_SIDE], x[POINTS_SIDE], y[POINTS_SIDE], flaws = {0};
    for (int column = 0; column < from_side; column++, from.data += from.across) {
        UNROLL
        for (int i = 0; i < from_side; i++)
            x[i] = load(from.data + i * from.down);
        transform_line(y, x, from_side, to_side);
        UNROLL
        for (int i = 0; i < to_side; i++)
            halfway[i][column] = y[i];
    }
    for (int64_t row = 0; row < kept.lines; row++, to.data += to.down) {
        transform_line(y, halfway[row], from_side, to_side);
        UNROLL
        for (int i = 0; i < to_side; i++) {
            if (i < kept.lanes)
                store(to.data + i * to.across, y[i]);
            flaws = mad(y[i], splat(0), flaws);
        }
    }
    return flaws;
}

INLINE ig_grid grid_at(ig_grid grid, int64_t line, int64_t lane)
{
    grid.data += line * grid.pitch + 4 * lane;
    return grid;
}

INLINE void transform_to_points(ig_grid to, ig_grid from, ig_area area, int from_side)
{
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t lane = 0; lane < area.lanes; lane += LANES)
            transform_grid(grid_at(to, line, lane), grid_at(from, line, lane), from_side,
                           POINTS_SIDE, (ig_area){POINTS_SIDE, POINTS_SIDE});
    }
}

ROUTINE void winograd_inputs(const ig_grid *to, const ig_grid *from, ig_area area)
{
    transform_to_points(*to, *from, area, POINTS_SIDE);
}

ROUTINE void winograd_filters(const ig_grid *to, const ig_grid *from, ig_area area)
{
    transform_to_points(*to, *from, area, FILTER_SIDE);
}

ROUTINE bool winograd_results(const ig_grid *to, const ig_grid *from, int64_t lanes, ig_area kept)
{
    vfloat flaws = {0};
    for (int64_t lane = 0; lane < lanes; lane += LANES)
        flaws += transform_grid(grid_at(*to, 0, lane), grid_at(*from, 0, lane), POINTS_SIDE,
                                RESULT_SIDE, kept);
    return fold_lanes(false, flaws) == 0;
}

#endif
