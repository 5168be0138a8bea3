#include "picture_header.h"

#include <string.h>

#define STARTS_WITH(b, text) \
    ((b).size >= sizeof(text) - 1 && memcmp((b).data, text, sizeof(text) - 1) == 0)
#define EXIF_PREFIX "Exif\0\0"

/* At most `size` bytes from `start` on: fewer, or none, if they end before then. */
static bytes part(bytes whole, size_t start, size_t size)
{
    if (start > whole.size)
        return (bytes){whole.data, 0};
    return (bytes){(const char *)whole.data + start,
                   size < whole.size - start ? size : whole.size - start};
}

/* 0 if it is cut short. */
static uint32_t number_at(bytes whole, size_t start, size_t size, bool is_big_endian)
{
    const bytes digits = part(whole, start, size);
    uint32_t number = 0;
    for (size_t i = 0; i < size && digits.size == size; i++)
        number = number << 8 | ((const uint8_t *)digits.data)[is_big_endian ? i : size - 1 - i];
    return number;
}

/* EXIF data is a TIFF file whose first directory describes the picture; the next is about the
 * thumbnail. Returns false if it is damaged. */
static bool read_orientation(bytes exif, int *orientation)
{
    enum { ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, SHORT_TYPE = 3, LONG_TYPE = 4 };
    if (STARTS_WITH(exif, EXIF_PREFIX))
        exif = part(exif, sizeof EXIF_PREFIX - 1, SIZE_MAX);
    const bool is_big = STARTS_WITH(exif, "MM\0*");
    if (!is_big && !STARTS_WITH(exif, "II*\0"))
        return false;
    const uint32_t start = number_at(exif, 4, 4, is_big);
    const bytes directory = part(exif, start, SIZE_MAX);
    if (start < 8 || directory.size < 2)
        return false;
    for (size_t i = 0; i < number_at(directory, 0, 2, is_big); i++) {
        const bytes entry = part(directory, 2 + i * ENTRY_BYTES, ENTRY_BYTES);
        if (entry.size < ENTRY_BYTES)
            return false;
        if (number_at(entry, 0, 2, is_big) != ORIENTATION_TAG)
            continue;
        const uint32_t type = number_at(entry, 2, 2, is_big);
        const uint32_t value = number_at(entry, 8, type == LONG_TYPE ? 4 : 2, is_big);
        if ((type != SHORT_TYPE && type != LONG_TYPE) || number_at(entry, 4, 4, is_big) != 1 ||
            value > 8)
            return false;
        *orientation = value ? (int)value : 1; /* some cameras write 0 for "not known" */
        break;
    }
    return true;
}

static void read_png(bytes file, picture_header *header)
{
    enum { SIGNATURE_BYTES = 8, CRC_BYTES = 4 };
    for (bytes rest = part(file, SIGNATURE_BYTES, SIZE_MAX); rest.size > 0;) {
        const bytes type = part(rest, 4, 4), chunk = part(rest, 8, number_at(rest, 0, 4, true));
        if (STARTS_WITH(type, "eXIf"))
            header->has_damaged_exif = !read_orientation(chunk, &header->orientation);
        if (STARTS_WITH(type, "eXIf") || STARTS_WITH(type, "IEND"))
            return;
        rest = part(rest, 8 + chunk.size + CRC_BYTES, SIZE_MAX);
    }
}

static void read_jpeg(bytes file, picture_header *header)
{
    enum { SOF0 = 0xC0, SOF2 = 0xC2, SOS = 0xDA, APP1 = 0xE1, APP14 = 0xEE, MARKER = 0xFF };
    bool has_exif = false, has_adobe = false;
    uint32_t components = 0;
    for (bytes rest = part(file, 2, SIZE_MAX); rest.size >= 4;) {
        const unsigned kind = number_at(rest, 1, 1, true);
        /* The decoder, too, passes over padding between segments. */
        if (number_at(rest, 0, 1, true) != MARKER || kind == MARKER) {
            rest = part(rest, 1, SIZE_MAX);
            continue;
        }
        const size_t length = number_at(rest, 2, 2, true); /* which counts its own two bytes */
        if (kind == SOS || length < 2)
            break;
        const bytes segment = part(rest, 4, length - 2);
        if (kind == APP1 && !has_exif && STARTS_WITH(segment, EXIF_PREFIX)) {
            has_exif = true;
            header->has_damaged_exif = !read_orientation(segment, &header->orientation);
        }
        has_adobe |= kind == APP14 && STARTS_WITH(segment, "Adobe");
        if (kind >= SOF0 && kind <= SOF2)
            components = number_at(segment, 5, 1, true);
        rest = part(rest, 2 + length, SIZE_MAX);
    }
    header->has_unknown_inks = components == 4 && !has_adobe;
}

picture_header read_picture_header(const file_contents *file)
{
    const bytes whole = {file->data, file->size};
    picture_header header = {.orientation = 1};
    (STARTS_WITH(whole, "\x89PNG") ? read_png : read_jpeg)(whole, &header);
    return header;
}
