/* Writing a model's values as the text of its metadata. */
#ifndef IG_FORMATS_TEXT_H
#define IG_FORMATS_TEXT_H

#include "base/arena.h"

/* With the fewest digits that read back as the same number, and a point in every locale. */
void ig_append_double(ig_arena *arena, ig_text *text, double x);

#endif
