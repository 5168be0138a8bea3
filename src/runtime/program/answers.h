/* Answers: the values that a run reads back between segments, and how they choose the next one.
 *
 * A few integers, such as a count of boxes or a length of speech, usually differ on every run. Each
 * that has been seen to differ becomes a symbol, so that one segment serves a range of them. */
#ifndef IG_RUNTIME_PROGRAM_ANSWERS_H
#define IG_RUNTIME_PROGRAM_ANSWERS_H

#include "runtime/program/specialization.h"

/* Whether an answer's elements may become symbols. */
bool ig_may_be_symbols(const ig_value *answer);

/* Which answers of `parent` (null for none) lead to the same segment as this one. `varying` has a
 * bit for each element that is a symbol; those are set, from `first_symbol` on. */
ig_answer_match ig_match_answer(const ig_segment *parent, const void *answer, uint32_t varying,
                                size_t first_symbol, int64_t *symbols);

/* Adds an answer to the program's history, and gives a bit for each element that has differed at
 * this depth and node. Raises in `arena`. */
uint32_t ig_observe_answer(ingot_program *program, ig_arena *arena, size_t depth,
                           const ig_value *value, const void *answer);

#endif
