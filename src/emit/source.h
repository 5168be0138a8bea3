/* Kernels as source text, in languages of the C family. One printer decides names, nesting and
 * order; a dialect is a table of spellings. */
#ifndef IG_EMIT_SOURCE_H
#define IG_EMIT_SOURCE_H

#include "kir/kernel.h"

/* What a dialect spells besides the instructions, whose numbers these continue. Comments give the
 * operands. */
enum {
    IG_FORM_KERNEL = KIR_OP_COUNT, /* (name, threads, arguments) */
    IG_FORM_BUFFER_ARGUMENT,       /* (binding, "const " or nothing) */
    IG_FORM_PARAM_ARGUMENT,        /* (name) */
    IG_FORM_TABLE_ARGUMENT,        /* (name): all parameters, when they are too many to list */
    IG_FORM_POINTER,               /* (binding, type, name): a view of a binding */
    IG_FORM_ARRAY,                 /* (name, type, count) */
    IG_FORM_PAIR,                  /* KIR_VECTOR of two words */
    IG_FORM_ATOMIC_AND,            /* (element, word) */
    IG_FORM_ATOMIC_OR,
    IG_FORM_ATOMIC_MAX,
    IG_FORM_COUNT
};

/* In `text`, $0 to $3 stand for the operands; an instruction's subject follows its own operands.
 * `helper` is put at the top of any source that uses the form, once however many forms share it. */
typedef struct ig_form {
    const char *text, *helper;
} ig_form;

/* A form that is missing here is spelled as in plain C. */
typedef struct ig_dialect {
    ig_form forms[IG_FORM_COUNT];
    bool rejoins; /* a branch that holds a barrier also ends with one */
} ig_dialect;

enum { IG_MAX_LISTED_PARAMS = 64 };

/* One source that holds all the kernels, named by IG_KERNEL_NAME and their position. Each takes
 * the bindings that it uses, in order, and then its parameters. Raises. */
ig_text ig_emit_source(ig_arena *arena, const ig_dialect *dialect, const kir_kernel *const *kernels,
                       size_t count);
#define IG_KERNEL_NAME "kernel%zu"

typedef struct ig_opencl_features {
    bool has_fp16; /* cl_khr_fp16 */
    bool has_ptx;  /* NVIDIA's inline assembly, for halves and for shuffles in subgroups of 32 */
    bool is_software;
} ig_opencl_features;

/* OpenCL C 1.2. A binding is two arguments: a buffer, and an offset in units of this size. */
enum { IG_OPENCL_OFFSET_UNIT = 16 };
void ig_opencl_dialect(ig_opencl_features features, ig_dialect *dialect);

#endif
