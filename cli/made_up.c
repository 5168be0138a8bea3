#include "made_up.h"

#include "text.h"

#include <math.h>
#include <string.h>
#include <strings.h>

/* Below the size of any vocabulary, one of characters included. */
enum { TOKEN_LIMIT = 26 };

typedef enum pattern { ONES, ZEROS, POSITIONS, TOKENS, BYTES, NOISE } pattern;

/* As strcasestr, which Windows lacks. */
static bool has_word(const char *name, const char *word)
{
    while (*name && strncasecmp(name, word, strlen(word)) != 0)
        name++;
    return *name;
}

static pattern choose_pattern(ingot_type type, const char *name)
{
    static const struct {
        const char *word;
        pattern values;
    } integer_words[] = {
        {"type", ZEROS}, {"segment", ZEROS}, {"position", POSITIONS},
        {"ids", TOKENS}, {"token", TOKENS},
    };
    if (type == INGOT_BOOL || has_word(name, "mask"))
        return ONES;
    if (is_float_type(type))
        return NOISE;
    for (size_t i = 0; i < COUNT_OF(integer_words); i++) {
        if (has_word(name, integer_words[i].word))
            return integer_words[i].values;
    }
    /* Bytes are pixels. Of other integers, 1 is the likeliest to suit an index, size or divisor. */
    return ingot_type_size(type) == 1 ? BYTES : ONES;
}

/* Knuth's 64-bit linear congruential generator: unlike rand(), the same on every system. */
static double next_fraction(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)(*state >> 11) * 0x1p-53;
}

static double next_value(pattern values, size_t position, uint64_t *state)
{
    switch (values) {
    case ONES:
        return 1;
    case POSITIONS:
        return (double)position;
    case TOKENS:
        return floor(next_fraction(state) * TOKEN_LIMIT);
    case BYTES:
        return floor(next_fraction(state) * 256);
    case NOISE:
        return next_fraction(state) * 2 - 1;
    default:
        return 0;
    }
}

void fill_with_made_up_values(array *values, const char *name, uint64_t seed)
{
    const pattern chosen = choose_pattern(values->type, name);
    const extents *shape = &values->shape;
    const size_t row = shape->rank ? (size_t)shape->sizes[shape->rank - 1] : 1;
    for (size_t i = 0; i < values->count; i++)
        array_set(values, i, next_value(chosen, i % row, &seed));
}
