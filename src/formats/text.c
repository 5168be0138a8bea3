#include "formats/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void ig_append_double(ig_arena *arena, ig_text *text, double x)
{
    char *digits = ig_format(arena, "%.15g", x);
    for (int count = 16; count <= 17 && isfinite(x) && strtod(digits, NULL) != x; count++)
        digits = ig_format(arena, "%.*g", count, x);
    char *comma = strchr(digits, ',');
    if (comma)
        *comma = '.';
    ig_append(arena, text, "%s", digits);
}
