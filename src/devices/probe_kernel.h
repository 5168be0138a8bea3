/* The probe's kernel, with its input and the answers that it must give. */
#ifndef IG_DEVICES_PROBE_KERNEL_H
#define IG_DEVICES_PROBE_KERNEL_H

#include "devices/features.h"

enum { IG_PROBE_CHECK_COUNT = 13 };

/* The kernel's bindings. Each dispatch reads one half of the chain and writes the other. */
enum {
    IG_PROBE_INPUT,
    IG_PROBE_ANSWERS,
    IG_PROBE_CHAIN_FROM,
    IG_PROBE_CHAIN_TO,
    IG_PROBE_BINDINGS
};
/* The dispatches are even in number, so the chain ends in the half where it began. */
enum { IG_PROBE_DISPATCHES = 6, IG_PROBE_GROUPS = 8 };
/* Every answer's word before the kernel runs. */
#define IG_PROBE_UNWRITTEN 0xa5a5a5a5U

typedef struct ig_probe_check {
    const char *name;
    uint32_t feature;     /* what to turn off if it fails */
    uint32_t required_in; /* a bit for each ig_language that must pass it without the feature too */
} ig_probe_check;

/* They are in an order in which none depends on a later one's feature. */
const ig_probe_check *ig_describe_probe_check(int check);

typedef IG_LIST(uint32_t) ig_probe_words;

typedef struct ig_probe_kernel {
    const kir_kernel *code; /* its one parameter, if it has any, numbers the dispatch from 0 */
    const kir_tensor_map *tensor_maps;
    ig_probe_words input;
    /* The two halves of the chain come first, and take `chain_bytes` each. */
    ig_probe_words expected;
    uint64_t chain_bytes;
    size_t ends[IG_PROBE_CHECK_COUNT]; /* of each check's words among those */
} ig_probe_kernel;

/* `chosen` has a bit for each check to include. A kernel has one shape of matrix, so that of
 * IG_OPTIONAL_INT8_MATRICES needs a kernel to itself. Raises. */
ig_probe_kernel ig_build_probe(ig_arena *arena, const ig_limits *limits, uint32_t chosen);

#endif
