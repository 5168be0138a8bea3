/* PNG and JPEG files as a model's input. */
#ifndef CLI_PICTURE_H
#define CLI_PICTURE_H

#include "array.h"
#include "files.h"

enum { MAX_CHANNELS = 4 };

typedef struct channel_values {
    int count; /* 0 if none was given; a single value serves every channel */
    double values[MAX_CHANNELS];
} channel_values;

/* The steps, in the order in which they apply. Zero leaves a step out. */
typedef struct picture_options {
    extents resize; /* the shorter side, or the height and the width */
    extents crop;   /* a square's side, or the height and the width */
    double scale;   /* of values from 0 to 255; the default is 1/255 for an input of floats */
    channel_values mean, std;
    bool imagenet; /* fills in the steps that are left out */
} picture_options;

bool is_picture(const file_contents *file);
/* `values` arrives with the input's type and shape, in which -1 marks what the picture decides. */
ingot_status picture_read(const file_contents *file, const picture_options *options, array *values,
                          ingot_error *error);

#endif
