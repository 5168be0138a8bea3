#include "spelling.h"

#include "text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    LETTERS_PER_EDIT = 3, /* a word may be wrong in one letter of every three */
    MAX_EDITS = 3,
    MIN_PREFIX = 3 /* the shortest word that counts as the start of another */
};

static bool is_same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The insertions, deletions, replacements and swaps of neighbours that turn one word into the
 * other, ignoring case (the optimal string alignment distance). */
static size_t edit_distance(const char *a, const char *b)
{
    const size_t height = strlen(a) + 1, width = strlen(b) + 1;
    size_t *rows = allocate_zeroed(3 * width, sizeof *rows); /* the last three of the table */
    for (size_t i = 0; i < height; i++) {
        size_t *row = rows + i % 3 * width;
        const size_t *above = rows + (i + 2) % 3 * width, *two_above = rows + (i + 1) % 3 * width;
        for (size_t j = 0; j < width; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] =
                least(least(above[j], row[j - 1]) + 1, above[j - 1] + !is_same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && is_same(a[i - 1], b[j - 2]) && is_same(a[i - 2], b[j - 1]))
                row[j] = least(row[j], two_above[j - 2] + 1);
        }
    }
    const size_t distance = rows[(height - 1) % 3 * width + width - 1];
    free(rows);
    return distance;
}

suggestion suggestion_for(const char *typed)
{
    return (suggestion){.typed = typed, .distance = SIZE_MAX};
}

void consider(suggestion *nearest, const char *candidate)
{
    const size_t typed = strlen(nearest->typed), length = strlen(candidate);
    const size_t shorter = least(typed, length), longer = typed + length - shorter;
    const size_t allowed = least(longer / LETTERS_PER_EDIT, MAX_EDITS);
    /* "benchmark" is many edits from "bench", but plainly means it. */
    const bool is_prefix =
        shorter >= MIN_PREFIX && strncmp(nearest->typed, candidate, shorter) == 0;
    if (!is_prefix && longer - shorter > allowed)
        return;
    const size_t distance = is_prefix ? longer - shorter : edit_distance(nearest->typed, candidate);
    if ((is_prefix || distance <= allowed) && distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

ingot_status suggest(const suggestion *nearest, const char *prefix, ingot_error *error)
{
    if (nearest->best)
        set_error(error, error->status, "%s; did you mean '%s%s'?", error->message, prefix,
                  nearest->best);
    return error->status;
}

ingot_status suggest_one_of(const char *const *words, const char *typed, ingot_error *error)
{
    suggestion nearest = suggestion_for(typed);
    for (; words && *words; words++) {
        if (strcmp(*words, typed) == 0)
            return error->status; /* it is spelt right, and failed for another reason */
        consider(&nearest, *words);
    }
    return suggest(&nearest, "", error);
}
