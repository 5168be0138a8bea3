/* A reader of FlexBuffers maps, in which custom operators keep their options. It never reads
 * outside the buffer, and raises INGOT_INVALID_MODEL on anything malformed. */
#ifndef IG_FORMATS_TFLITE_FLEXBUFFER_H
#define IG_FORMATS_TFLITE_FLEXBUFFER_H

#include "formats/bytes.h"

/* The number or bool that the root map has for `key`, or `fallback` if it has no such key. */
double ig_flex_number(ig_arena *arena, ig_bytes buffer, const char *key, double fallback);

#endif
