/* Kernels as source text, in languages of the C family. One printer decides names, nesting and
 * order; a dialect is a table of text templates, called forms. */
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
    IG_FORM_ATOMIC,                /* (element, word, the operation's name) */
    IG_FORM_SIGNED_ATOMIC,
    IG_FORM_ZERO_SUM, /* KIR_CONSTANT of a matrix */
    IG_FORM_COUNT
};

/* In `text`, $0 to $4 stand for the operands; an instruction's subject follows its own operands.
 * The matrix instructions are statements. Those that access an array get its pitch next, and those
 * that have a result get the variable to put it in last.
 * `helper` is put at the top of any source that uses the form, once however many forms share it.
 * `argument` is added to any kernel that has the instruction. */
typedef struct ig_form {
    const char *text, *helper, *argument;
} ig_form;

/* A form that is missing here is spelled as in plain C. */
typedef struct ig_dialect {
    ig_form forms[IG_FORM_COUNT];
    const char *prologue;
    const char *operand_matrix, *sum_matrix; /* the names of the types */
    uint32_t max_listed_params;              /* more than these come as one table */
    bool rejoins;                            /* a branch that holds a barrier also ends with one */
} ig_dialect;

/* A 16-bit store may alias a word that is also read whole. */
#define IG_ALIASING_SHORT "typedef ushort __attribute__((may_alias)) word_half;\n"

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
enum { IG_OPENCL_OFFSET_UNIT = 16, IG_MAX_LISTED_PARAMS = 64 };
void ig_opencl_dialect(ig_opencl_features features, ig_dialect *dialect);

#endif
