#include "picture.h"

#include "picture_header.h"
#include "text.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <stb_image.h>

enum { IMAGENET_CROP = 224, IMAGENET_RESIZE = 256, MAX_SIDE = 1 << 15 };

typedef struct area {
    int height, width;
} area;

/* One plane of floats after another, with values from 0 to 255. */
typedef struct planes {
    area size;
    int channels;
    float *data;
} planes;

/* Which of the input's axes is which; the width's follows the height's. */
typedef struct layout {
    int channels;
    int height_axis;
    bool is_channels_last;
} layout;

bool is_picture(const file_contents *file)
{
    return file_starts_with(file, "\x89PNG") || file_starts_with(file, "\xff\xd8\xff");
}

static size_t pixels_in(area size)
{
    return (size_t)size.height * (size_t)size.width;
}

static bool is_channel_count(int64_t extent)
{
    return extent == 1 || extent == 3 || extent == 4;
}

static ingot_status find_layout(const extents *shape, layout *axes, ingot_error *error)
{
    const int rank = shape->rank;
    const int64_t *sizes = shape->sizes;
    const bool holds_one = rank == 3 || (rank == 4 && (sizes[0] == 1 || sizes[0] < 0));
    if (holds_one && is_channel_count(sizes[rank - 3]))
        *axes = (layout){(int)sizes[rank - 3], rank - 2, false};
    else if (holds_one && is_channel_count(sizes[rank - 1]))
        *axes = (layout){(int)sizes[rank - 1], rank - 3, true};
    else
        return FAIL(error, INGOT_INVALID_INPUT,
                    "a picture needs an input of shape 1xCxHxW or 1xHxWxC with 1, 3 or 4 channels, "
                    "and this one is %s; --shape sets dynamic dimensions",
                    shape_phrase(rank, sizes, NULL).text);
    return INGOT_OK;
}

/* How to get the upright picture from the stored one: flip it, and then transpose it. */
typedef struct turn {
    bool flips_x, flips_y, transposes;
} turn;

/* By EXIF orientation. */
static const turn turns[] = {
    [1] = {false, false, false}, [2] = {true, false, false}, [3] = {true, true, false},
    [4] = {false, true, false},  [5] = {false, false, true}, [6] = {false, true, true},
    [7] = {true, true, true},    [8] = {true, false, true},
};

/* Each stored pixel has `step` samples, and the image takes the first ones. */
static void fill_planes(planes *image, const stbi_us *samples, area stored, int step, turn how)
{
    image->size = how.transposes ? (area){stored.width, stored.height} : stored;
    const size_t pixels = pixels_in(stored), channels = (size_t)image->channels;
    image->data = allocate_zeroed(pixels * channels, sizeof(float));
    for (int y = 0; y < stored.height; y++) {
        const size_t row = (size_t)(how.flips_y ? stored.height - 1 - y : y);
        for (int x = 0; x < stored.width; x++, samples += step) {
            const size_t column = (size_t)(how.flips_x ? stored.width - 1 - x : x);
            const size_t place =
                how.transposes ? column * stored.height + row : row * stored.width + column;
            /* 8-bit values arrive multiplied by 257. */
            for (size_t c = 0; c < channels; c++)
                image->data[c * pixels + place] = (float)samples[c] / 257;
        }
    }
}

/* Alpha is the last of each pixel's `step` samples. */
static bool is_opaque(const stbi_us *samples, area size, int step)
{
    for (size_t i = 1; i <= pixels_in(size); i++) {
        if (samples[i * (size_t)step - 1] != UINT16_MAX)
            return false;
    }
    return true;
}

static ingot_status decode(const file_contents *file, planes *image, ingot_error *error)
{
    if (file->size > INT_MAX)
        return FAIL(error, INGOT_LIMIT_EXCEEDED, "a picture file must be smaller than 2 GiB");
    const picture_header header = read_picture_header(file);
    if (header.has_unknown_inks)
        return FAIL(
            error, INGOT_UNSUPPORTED,
            "the JPEG has four components, and does not say that they are CMYK; save it as RGB");
    /* Apple's tools write a kind of PNG in BGR order, with the colour multiplied by alpha. */
    stbi_convert_iphone_png_to_rgb(1);
    stbi_set_unpremultiply_on_load(1);
    const bool drops_alpha = image->channels < 4 && file_starts_with(file, "\x89PNG");
    const int step = image->channels + drops_alpha;
    area stored = {0};
    stbi_us *samples = stbi_load_16_from_memory((const stbi_uc *)file->data, (int)file->size,
                                                &stored.width, &stored.height, NULL, step);
    if (!samples)
        return FAIL(error, INGOT_INVALID_INPUT, "the picture is damaged or truncated (%s)",
                    stbi_failure_reason() ? stbi_failure_reason() : "no reason given");
    if (header.has_damaged_exif)
        print_notice("warning: the picture's EXIF data is damaged, so it is taken to be upright");
    if (drops_alpha && !is_opaque(samples, stored, step))
        print_notice("the model takes no alpha, so it sees the colours under the picture's "
                     "transparent pixels");
    fill_planes(image, samples, stored, step, turns[header.orientation]);
    stbi_image_free(samples);
    return INGOT_OK;
}

/* One value of a row that is stretched by 1 / step. The weights are a triangle that widens when
 * the row shrinks: Pillow's and torchvision's bilinear filter. stb's resizer has this filter too,
 * but fails an assertion with it at some ratios. */
static float resample(const float *row, int length, double step, int position)
{
    const double centre = (position + 0.5) * step - 0.5, radius = fmax(step, 1);
    double sum = 0, weights = 0;
    for (int i = (int)fmax(ceil(centre - radius), 0); i < length && i < centre + radius; i++) {
        const double weight = radius - fabs(i - centre);
        sum += weight * row[i];
        weights += weight;
    }
    return (float)(sum / weights);
}

/* Doing this twice resizes both ways, and leaves the picture upright. */
static void resize_rows_and_transpose(planes *image, int length)
{
    const area old = image->size, size = {length, old.height};
    const double step = (double)old.width / length;
    float *resized = allocate_zeroed(pixels_in(size) * (size_t)image->channels, sizeof(float));
    const float *row = image->data;
    for (size_t c = 0; c < (size_t)image->channels; c++) {
        float *plane = resized + c * pixels_in(size);
        for (int y = 0; y < old.height; y++, row += old.width) {
            for (int x = 0; x < length; x++)
                plane[(size_t)x * old.height + y] = resample(row, old.width, step, x);
        }
    }
    free(image->data);
    *image = (planes){size, image->channels, resized};
}

/* For sizes that come from the user or the model, and so must be checked. */
static ingot_status checked_area(double height, double width, area *size, ingot_error *error)
{
    if (height < 1 || width < 1 || height > MAX_SIDE || width > MAX_SIDE)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "the picture cannot become %.0fx%.0f: each side must be from 1 to %d", height,
                    width, MAX_SIDE);
    *size = (area){(int)height, (int)width};
    return INGOT_OK;
}

static ingot_status resize(planes *image, const extents *request, ingot_error *error)
{
    const area old = image->size;
    const double first = (double)request->sizes[0], shorter = fmin(old.height, old.width);
    area size = {0};
    if (request->rank == 1)
        TRY(checked_area(first * old.height / shorter, first * old.width / shorter, &size, error));
    else
        TRY(checked_area(first, (double)request->sizes[1], &size, error));
    resize_rows_and_transpose(image, size.width);
    resize_rows_and_transpose(image, size.height);
    return INGOT_OK;
}

static ingot_status crop(planes *image, const extents *request, ingot_error *error)
{
    const area old = image->size;
    area size = {0};
    TRY(checked_area((double)request->sizes[0], (double)request->sizes[request->rank - 1], &size,
                     error));
    if (size.height > old.height || size.width > old.width)
        return FAIL(error, INGOT_INVALID_INPUT, "cannot crop %dx%d from a picture of %dx%d",
                    size.height, size.width, old.height, old.width);
    /* torchvision rounds an odd margin to even, and classifiers are scored that way. */
    const size_t top = (size_t)rint((old.height - size.height) / 2.0);
    const size_t left = (size_t)rint((old.width - size.width) / 2.0);
    float *to = image->data;
    for (size_t c = 0; c < (size_t)image->channels; c++) {
        const float *plane = image->data + c * pixels_in(old);
        for (size_t y = top; y < top + (size_t)size.height; y++, to += size.width)
            memmove(to, plane + y * (size_t)old.width + left, (size_t)size.width * sizeof *to);
    }
    image->size = size;
    return INGOT_OK;
}

static picture_options with_imagenet_steps(picture_options steps, const int64_t *wanted)
{
    if (!steps.crop.rank)
        steps.crop = (extents){
            2,
            {wanted[0] < 0 ? IMAGENET_CROP : wanted[0], wanted[1] < 0 ? IMAGENET_CROP : wanted[1]}};
    const double side = fmax((double)steps.crop.sizes[0], (double)steps.crop.sizes[1]);
    if (!steps.resize.rank)
        steps.resize =
            (extents){1, {(int64_t)fmin(side * IMAGENET_RESIZE / IMAGENET_CROP, INT32_MAX)}};
    if (!steps.mean.count)
        steps.mean = (channel_values){3, {0.485, 0.456, 0.406}};
    if (!steps.std.count)
        steps.std = (channel_values){3, {0.229, 0.224, 0.225}};
    return steps;
}

/* `wanted` is the input's height and width. */
static ingot_status fit(planes *image, const picture_options *steps, const int64_t *wanted,
                        ingot_error *error)
{
    if (steps->resize.rank)
        TRY(resize(image, &steps->resize, error));
    if (steps->crop.rank)
        TRY(crop(image, &steps->crop, error));
    const area size = image->size;
    const extents needed = {
        2, {wanted[0] < 0 ? size.height : wanted[0], wanted[1] < 0 ? size.width : wanted[1]}};
    if (needed.sizes[0] == size.height && needed.sizes[1] == size.width)
        return INGOT_OK;
    const phrase target = shape_phrase(2, needed.sizes, NULL);
    if (steps->resize.rank || steps->crop.rank)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "--resize and --crop leave the picture %dx%d, and the model takes %s",
                    size.height, size.width, target.text);
    TRY(resize(image, &needed, error));
    print_notice("resized the picture from %dx%d to the model's %s", size.height, size.width,
                 target.text);
    return INGOT_OK;
}

static double channel_value(const channel_values *given, size_t channel, double otherwise)
{
    return given->count ? given->values[given->count > 1 ? channel : 0] : otherwise;
}

static ingot_status normalise(const planes *image, const picture_options *steps, layout axes,
                              array *values, ingot_error *error)
{
    const int counts[] = {steps->mean.count, steps->std.count};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (counts[i] > 1 && counts[i] != image->channels)
            return FAIL(error, INGOT_INVALID_INPUT,
                        "the %s has %d values, and the model takes %d-channel pictures",
                        i ? "std" : "mean", counts[i], image->channels);
    }
    const ingot_type type = values->type;
    const bool is_float = is_float_type(type);
    const double scale = steps->scale ? steps->scale : is_float ? 1.0 / 255 : 1;
    values->type = INGOT_FLOAT64;
    TRY(array_allocate(values, error));
    const size_t pixels = pixels_in(image->size), channels = (size_t)image->channels;
    for (size_t c = 0; c < channels; c++) {
        const double mean = channel_value(&steps->mean, c, 0);
        const double std = channel_value(&steps->std, c, 1);
        for (size_t i = 0; i < pixels; i++) {
            const double value = (image->data[c * pixels + i] * scale - mean) / std;
            array_set(values, axes.is_channels_last ? i * channels + c : c * pixels + i,
                      is_float ? value : rint(value));
        }
    }
    return array_convert(values, type, error);
}

ingot_status picture_read(const file_contents *file, const picture_options *options, array *values,
                          ingot_error *error)
{
    layout axes = {0};
    TRY(find_layout(&values->shape, &axes, error));
    int64_t *sides = values->shape.sizes + axes.height_axis;
    const picture_options steps =
        options->imagenet ? with_imagenet_steps(*options, sides) : *options;
    planes image = {.channels = axes.channels};
    TRY(decode(file, &image, error));
    ingot_status status = fit(&image, &steps, sides, error);
    if (status == INGOT_OK) {
        if (values->shape.rank == 4)
            values->shape.sizes[0] = 1;
        sides[0] = image.size.height;
        sides[1] = image.size.width;
        status = normalise(&image, &steps, axes, values, error);
    }
    free(image.data);
    return status;
}
