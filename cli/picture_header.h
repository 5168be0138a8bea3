/* What a PNG or JPEG file says about its pixels, and the decoder does not read. */
#ifndef CLI_PICTURE_HEADER_H
#define CLI_PICTURE_HEADER_H

#include "files.h"

typedef struct picture_header {
    int orientation;       /* EXIF's, from 1 to 8; 1 is upright, and stands in for none */
    bool has_damaged_exif; /* so that the orientation is not known */
    bool has_unknown_inks; /* a JPEG with four components and no Adobe segment to name them */
} picture_header;

/* Takes any bytes. Damage outside the EXIF data is left for the decoder to report. */
picture_header read_picture_header(const file_contents *file);

#endif
