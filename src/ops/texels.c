/* Converts between texels and tensors: channel order, layout, scale and rounding. */
#include "ops/texels.h"

#include "ops/elementwise.h"

ingot_type ig_texel_type(ingot_image_format format)
{
    static const ingot_type types[] = {[INGOT_RGBA8] = INGOT_UINT8,
                                       [INGOT_BGRA8] = INGOT_UINT8,
                                       [INGOT_RGBA16F] = INGOT_FLOAT16,
                                       [INGOT_RGBA32F] = INGOT_FLOAT32};
    return types[(size_t)format < IG_COUNT(types) ? format : 0];
}

ingot_tensor ig_texels_of(const ingot_image_shape *image, int64_t extents[4])
{
    extents[0] = image->layers;
    extents[1] = image->height;
    extents[2] = image->width;
    extents[3] = 4;
    return (ingot_tensor){.type = ig_texel_type(image->format), .rank = 4, .shape = extents};
}

/* What a texel holds for a value of 1 in a tensor of this type. */
static double texel_unit(const ig_texel_map *map, ingot_type type)
{
    return ig_texel_type(map->image.format) == INGOT_UINT8 && ig_type_is_float(type) ? 255 : 1;
}

/* Exchanges the first and the third channel. */
static const ig_tensor *swap_red_and_blue(ig_graph *g, const ig_tensor *t)
{
    int axis = t->rank - 1;
    const ig_tensor *colours = ig_slice(g, t, axis, 2, -1, 3);
    return ig_join(g, colours, ig_slice(g, t, axis, 3, 1, ig_extent(t, axis) - 3), axis);
}

/* op(t, values[channel % 4]), unless that would change nothing. */
static const ig_tensor *by_channel(ig_graph *g, ig_op op, const ig_tensor *t,
                                   const double values[4])
{
    int64_t channels = ig_extent(t, t->rank - 1);
    float *row = IG_NEW(g->arena, float, channels);
    bool is_uniform = true;
    for (int64_t c = 0; c < channels; c++) {
        row[c] = (float)values[c % 4];
        is_uniform &= row[c] == row[0];
    }
    if (is_uniform)
        return values[0] == (op == IG_OP_MUL) ? t : ig_binary_number(g, op, t, values[0]);
    return ig_binary(g, op, t, ig_full_precision(ig_constant(g, INGOT_FLOAT32, 1, &channels, row)));
}

static const ig_tensor *scale_and_shift(ig_graph *g, const ig_tensor *t, const double scale[4],
                                        const double shift[4])
{
    return by_channel(g, IG_OP_ADD, by_channel(g, IG_OP_MUL, ig_cast(g, t, INGOT_FLOAT32), scale),
                      shift);
}

/* A cast would truncate, and wrap around in a narrow integer. */
static const ig_tensor *round_to(ig_graph *g, const ig_tensor *t, ingot_type type)
{
    return ig_type_is_integer(type) ? ig_saturate(g, ig_unary(g, IG_OP_ROUND, t), type)
                                    : ig_cast(g, t, type);
}

const ig_tensor *ig_from_texels(ig_graph *g, const ig_tensor *texels, const ig_texel_map *map,
                                const ingot_tensor *like)
{
    int64_t channels = like->shape[like->rank - (map->is_channels_last ? 1 : 3)];
    int64_t slices = ig_ceil_div(channels, 4), pictures = map->image.layers / slices;
    int64_t height = map->image.height, width = map->image.width;
    const ig_tensor *t = map->image.format == INGOT_BGRA8 ? swap_red_and_blue(g, texels) : texels;
    t = ig_reshape(g, t, IG_SHAPE(pictures, slices, height, width, 4));
    t = IG_PERMUTE(g, t, 0, 2, 3, 1, 4);
    t = ig_reshape(g, t, IG_SHAPE(pictures, height, width, 4 * slices));
    t = ig_slice(g, map->is_bgr ? swap_red_and_blue(g, t) : t, 3, 0, 1, channels);

    double scale[4], shift[4];
    for (int c = 0; c < 4; c++) {
        scale[c] = 1 / (texel_unit(map, like->type) * map->deviation[c]);
        shift[c] = -(double)map->mean[c] / map->deviation[c];
    }
    t = round_to(g, scale_and_shift(g, t, scale, shift), like->type);
    t = map->is_channels_last ? t : IG_PERMUTE(g, t, 0, 3, 1, 2);
    return like->rank == 4 ? t : ig_reshape(g, t, like->rank, like->shape);
}

/* As [pictures, height, width, channels]. */
static const ig_tensor *as_pictures(ig_graph *g, const ig_tensor *given, const ig_texel_map *map,
                                    const char *name)
{
    const ingot_image_shape *image = &map->image;
    const ig_tensor *t = given;
    if (t->rank == 3)
        t = ig_insert_axis(g, t, 0);
    if (t->rank == 4 && !map->is_channels_last)
        t = IG_PERMUTE(g, t, 0, 2, 3, 1);
    if (t->rank == 4 && ig_extent(t, 1) == image->height && ig_extent(t, 2) == image->width &&
        ig_extent(t, 0) * ig_ceil_div(ig_extent(t, 3), 4) == image->layers)
        return t;
    ig_raise(g->arena, INGOT_INVALID_INPUT,
             "output '%s' has shape %s, which as [N,] %s does not fill an image %" PRIu32
             " wide and %" PRIu32 " high, of %" PRIu32 " layers",
             name, ig_format_shape(g->arena, given->rank, ig_shape(given)),
             map->is_channels_last ? "H, W, C" : "C, H, W", image->width, image->height,
             image->layers);
}

const ig_tensor *ig_to_texels(ig_graph *g, const ig_tensor *t, const ig_texel_map *map,
                              const char *name)
{
    double unit = texel_unit(map, t->type), scale[4], shift[4];
    for (int c = 0; c < 4; c++) {
        scale[c] = unit * map->deviation[c];
        shift[c] = unit * map->mean[c];
    }
    t = scale_and_shift(g, as_pictures(g, t, map, name), scale, shift);

    int64_t channels = ig_extent(t, 3), slices = ig_ceil_div(channels, 4), extents[4];
    if (channels < 4) {
        t = ig_pad_axis(g, t, 3, 0, 3 - channels, NULL);
        t = ig_pad_axis(g, t, 3, 0, 1, ig_number(g, INGOT_FLOAT32, texel_unit(map, INGOT_FLOAT32)));
    } else {
        t = ig_pad_axis(g, t, 3, 0, 4 * slices - channels, NULL);
    }
    t = map->is_bgr ? swap_red_and_blue(g, t) : t;
    t = ig_reshape(g, t, IG_SHAPE(ig_extent(t, 0), ig_extent(t, 1), ig_extent(t, 2), slices, 4));
    ingot_tensor texels = ig_texels_of(&map->image, extents);
    t = ig_reshape(g, IG_PERMUTE(g, t, 0, 3, 1, 2, 4), 4, texels.shape);
    return round_to(g, map->image.format == INGOT_BGRA8 ? swap_red_and_blue(g, t) : t, texels.type);
}
