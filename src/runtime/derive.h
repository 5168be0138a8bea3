/* Models that are another one with more inputs or outputs, and share all the rest with it. */
#ifndef IG_RUNTIME_DERIVE_H
#define IG_RUNTIME_DERIVE_H

#include "runtime/objects.h"

typedef struct ig_derivation {
    ig_model *model; /* a shallow copy of the original, with an arena of its own */
    const char *const *names;
    size_t count;
} ig_derivation;

/* `change` is given an ig_derivation, and may raise in its model's arena. */
IG_MUST_CHECK ingot_status ig_derive_model(ingot_model *original, void (*change)(void *),
                                           const char *const *names, size_t count,
                                           ingot_model **derived, ingot_error *error);

typedef struct ig_new_ports {
    ig_id *ids;
    ingot_value_info *infos;
} ig_new_ports;

/* Makes room for an input or an output for each name, after the model's own, for the caller to
 * fill in. The model's values may be changed from then on. */
ig_new_ports ig_insert_ports(const ig_derivation *d, bool are_outputs);

#endif
