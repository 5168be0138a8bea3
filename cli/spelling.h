/* "Did you mean ...?": finds the valid word that is nearest to a misspelt one. */
#ifndef CLI_SPELLING_H
#define CLI_SPELLING_H

#include <ingot/ingot.h>

typedef struct suggestion {
    const char *typed;
    const char *best; /* null until a candidate is near enough */
    size_t distance;  /* a candidate must take fewer edits than this to become the best */
} suggestion;

suggestion suggestion_for(const char *typed);
/* The candidate must outlive the suggestion. */
void consider(suggestion *nearest, const char *candidate);
/* Adds the best candidate, if there is one, to the error's message, and returns its status. */
ingot_status suggest(const suggestion *nearest, const char *prefix, ingot_error *error);
/* All three steps, for a list that ends in null. The list itself may be null. */
ingot_status suggest_one_of(const char *const *words, const char *typed, ingot_error *error);

#endif
