/* Kernel IR: one compute kernel, as scalar operations under structured control flow.
 *
 * Memory is untyped 32-bit words, so that no kernel needs optional storage features to read. There
 * are no 64-bit or 16-bit values: the generators build those from words.
 *
 * Arithmetic is pure: the builder folds and interns it, and kir_finish places it just before its
 * first use, hoisting integer and bool operations out of the loops that they do not depend on. So
 * it may run outside a KIR_IF that was open when it was built: guard a divisor with a select.
 * Everything else (loads, stores, kir_get, shuffles, barriers) happens in the order of the calls,
 * and its result may be used only inside the block that made it. The finished kernel does not
 * depend on the order in which C evaluates arguments, provided that the only ordered calls nested
 * in one expression are kir_get. */
#ifndef IG_KIR_KIR_H
#define IG_KIR_KIR_H

#include "base/table.h"

typedef enum kir_type {
    KIR_VOID,
    KIR_BOOL,
    KIR_WORD, /* 32 bits; operations say whether they are signed */
    KIR_FLOAT,
    KIR_WORD2,
    KIR_WORD4,
    KIR_ACCUMULATOR, /* only a local has this type: see mma.h */
    KIR_MATRIX_A,    /* a tensor core fragment, held by a subgroup: float16, M by K */
    KIR_MATRIX_B,    /* float16, K by N */
    KIR_MATRIX_SUM   /* the accumulator: float32, M by N */
} kir_type;

/* The pure operations that kir_op1, kir_op2 and kir_op3 take. */
typedef enum kir_op {
    /* Words, wrapping. A divisor must not be 0, nor a shift count above 31. */
    KIR_ADD,
    KIR_SUB,
    KIR_MUL,
    KIR_MUL_HIGH, /* the top half of the unsigned product */
    KIR_UDIV,
    KIR_UMOD,
    KIR_UMIN,
    KIR_UMAX,
    KIR_SMIN,
    KIR_SMAX,
    KIR_SHL,
    KIR_USHR,
    KIR_SSHR,
    KIR_FIND_MSB, /* the position of the highest set bit; all ones for 0 */
    KIR_ULT,
    KIR_SLT,
    /* Words or bools. */
    KIR_AND,
    KIR_OR,
    KIR_XOR,
    KIR_NOT,
    KIR_EQ,
    /* Floats. The driver may fuse a multiplication and an addition, but not reassociate. */
    KIR_FADD,
    KIR_FSUB,
    KIR_FMUL,
    KIR_FDIV,
    KIR_FMA, /* not always fused */
    KIR_FNEG,
    KIR_FABS,
    KIR_FMIN, /* these two are unspecified on NaN */
    KIR_FMAX,
    KIR_FLOOR,
    KIR_CEIL,
    KIR_ROUND_EVEN,
    KIR_SQRT, /* these three have only the accuracy and the domain that Vulkan promises */
    KIR_EXP2,
    KIR_LOG2,
    KIR_FEQ, /* these three are false on NaN */
    KIR_FLT,
    KIR_FLE,
    KIR_IS_NAN,
    /* Conversions. A float must fit the integer, and is truncated. */
    KIR_FLOAT_TO_SINT,
    KIR_FLOAT_TO_UINT,
    KIR_SINT_TO_FLOAT,
    KIR_UINT_TO_FLOAT,
    KIR_FLOAT_TO_BITS,
    KIR_BITS_TO_FLOAT,
    KIR_PACK_HALVES, /* two floats into a word, the first in the low half */
    KIR_LOW_HALF,    /* a word's float16 as a float; packing both halves again gives the word */
    KIR_HIGH_HALF,
    KIR_SELECT, /* a bool, then two bools, words or floats */
    KIR_PURE_OP_COUNT
} kir_op;

/* Handles; an id of 0 means none. */
typedef struct kir_val {
    uint32_t id;
} kir_val;
typedef struct kir_var {
    uint32_t id;
} kir_var;
typedef struct kir_shared {
    uint32_t id;
} kir_shared;

typedef struct kir_config {
    uint32_t threads; /* in a workgroup, which has one dimension */
    /* Threads in a subgroup (a warp), or 0 if the kernel uses no shuffles and no matrices. It
     * divides `threads`. */
    uint32_t subgroup_size;
    uint32_t mma_m, mma_n, mma_k; /* the shape of one tensor core instruction */
    uint32_t multiplies_bytes;    /* if 1, its operands are int8 and its accumulator is int32 */
    uint32_t binding_count;
    /* The rest are for the instructions of async.h and mma.h, and are 0 in other kernels. */
    uint32_t weight_bindings; /* a bit for each of the first 32 that no kernel ever writes */
    uint32_t tensor_map_count;
    uint32_t cluster_size;    /* in workgroups */
    uint32_t resident_groups; /* registers are rationed so that this many workgroups fit a core */
    /* If 1, the kernel keeps the memory busy with weights until its last barrier. So that is where
     * it prefetches for a later kernel, and not at its start. */
    uint32_t streams_weights;
} kir_config;

static inline bool kir_binds_weights(const kir_config *config, uint32_t binding)
{
    return binding < 32 && config->weight_bindings >> binding & 1;
}

typedef struct kir_builder kir_builder;
typedef struct kir_kernel kir_kernel; /* see kernel.h */

kir_builder *kir_create(ig_arena *arena, const kir_config *config);
/* Drops dead code, unused locals and unused parameters, and numbers what is left. */
const kir_kernel *kir_finish(kir_builder *b);

/* ---- Values ---- */

kir_val kir_bool(kir_builder *b, bool x);
kir_val kir_word(kir_builder *b, uint32_t x);
kir_val kir_float(kir_builder *b, float x);
/* All zeros, of any type but the two matrix operands. */
kir_val kir_zero(kir_builder *b, kir_type type);
/* A word supplied with each dispatch. The finished kernel lists the tags that it still uses. */
kir_val kir_param(kir_builder *b, uint32_t tag);
/* In [0, threads). With a subgroup size S, the threads of subgroup i are numbered from i * S. */
kir_val kir_thread_index(kir_builder *b);
/* kir_thread_index / subgroup_size, which the driver knows to be uniform. */
kir_val kir_subgroup_index(kir_builder *b);
/* The workgroup's position in the grid, along axis 0, 1 or 2. */
kir_val kir_group_index(kir_builder *b, int axis);

kir_val kir_op1(kir_builder *b, kir_op op, kir_val x);
kir_val kir_op2(kir_builder *b, kir_op op, kir_val x, kir_val y);
kir_val kir_op3(kir_builder *b, kir_op op, kir_val x, kir_val y, kir_val z);
/* Of 1, 2 or 4 words. A vector of one word is that word, here and in kir_extract. */
kir_val kir_vector(kir_builder *b, const kir_val *words, int count);
kir_val kir_extract(kir_builder *b, kir_val vector, int word);

kir_type kir_type_of(const kir_builder *b, kir_val x);
/* Whether it has folded to a constant bool, word or float; `bits` may be null. */
bool kir_is_constant(const kir_builder *b, kir_val x, uint32_t *bits);

/* Whether a signed word is known to lie within 2^11 of 0. */
bool kir_is_small(kir_builder *b, kir_val x);

/* ---- Locals and control flow ---- */

kir_var kir_local(kir_builder *b, kir_val initial);
kir_val kir_get(kir_builder *b, kir_var var);
void kir_set(kir_builder *b, kir_var var, kir_val x);

/* A condition that is constant true opens no block, so its results stay usable afterwards. */
void kir_if(kir_builder *b, kir_val condition);
/* for (i = start; i < end; i += step), unsigned; returns i. */
kir_val kir_for(kir_builder *b, kir_val start, kir_val end, kir_val step);
void kir_end(kir_builder *b);

/* A C `for` unrolls; these branch and loop on the device. Do not leave them by break or return. */
#define KIR_IF(b, condition)                                                                       \
    for (bool KIR_JOIN(open_, __LINE__) = (kir_if(b, condition), true); KIR_JOIN(open_, __LINE__); \
         KIR_JOIN(open_, __LINE__) = (kir_end(b), false))
#define KIR_FOR(b, i, start, end, step) \
    for (kir_val i = kir_for(b, start, end, step); (i).id; (i).id = (kir_end(b), 0))
#define KIR_JOIN(a, b) KIR_JOIN_EXPANDED(a, b)
#define KIR_JOIN_EXPANDED(a, b) a##b

/* ---- Buffers. An index counts units of the size that is accessed. ---- */

/* 1, 2 or 4 words. */
kir_val kir_load(kir_builder *b, uint32_t binding, kir_val index, int words);
void kir_store(kir_builder *b, uint32_t binding, kir_val index, kir_val words);
/* The low 1 or 2 bytes of a word, on devices that can. */
void kir_store_narrow(kir_builder *b, uint32_t binding, kir_val index, kir_val word, int bytes);
/* `op` is KIR_AND, KIR_OR, KIR_ADD, or one of the four minima and maxima of words. */
void kir_atomic(kir_builder *b, kir_op op, uint32_t binding, kir_val index, kir_val word);

/* ---- Shared memory, barriers, shuffles and tensor cores ---- */

/* An array of `count` elements of 1 or 4 words. */
kir_shared kir_shared_array(kir_builder *b, int words, uint32_t count);
kir_val kir_shared_load(kir_builder *b, kir_shared array, kir_val element);
/* One word of an array of either kind; the index counts words. */
kir_val kir_shared_load_word(kir_builder *b, kir_shared array, kir_val word);
void kir_shared_store(kir_builder *b, kir_shared array, kir_val element, kir_val words);
/* Orders shared memory across the workgroup. Every thread must reach it. */
void kir_barrier(kir_builder *b);
/* A butterfly shuffle: the word or float of the lane whose index is this one's XOR `mask`. Every
 * lane of the subgroup must reach it. */
kir_val kir_shuffle_xor(kir_builder *b, kir_val x, uint32_t mask);

/* Matrices live in arrays of 4-word elements: `element` is where one starts, and `pitch` counts
 * the elements from one row (or column, if `by_columns`) to the next. */
kir_val kir_matrix_load(kir_builder *b, kir_type type, kir_shared array, kir_val element,
                        uint32_t pitch, bool by_columns);
/* Stores an accumulator in row-major order. */
void kir_matrix_store(kir_builder *b, kir_shared array, kir_val element, uint32_t pitch,
                      kir_val sum);
kir_val kir_matrix_mul_add(kir_builder *b, kir_val x, kir_val y, kir_val sum);

/* ---- Shorthand ---- */

static inline kir_val kir_add(kir_builder *b, kir_val x, kir_val y)
{
    return kir_op2(b, KIR_ADD, x, y);
}

static inline kir_val kir_and(kir_builder *b, kir_val x, kir_val y)
{
    return kir_op2(b, KIR_AND, x, y);
}

static inline kir_val kir_select(kir_builder *b, kir_val condition, kir_val x, kir_val y)
{
    return kir_op3(b, KIR_SELECT, condition, x, y);
}

/* x op k, for a word k and for a float k. */
static inline kir_val kir_opk(kir_builder *b, kir_op op, kir_val x, uint32_t k)
{
    return kir_op2(b, op, x, kir_word(b, k));
}

static inline kir_val kir_opf(kir_builder *b, kir_op op, kir_val x, float k)
{
    return kir_op2(b, op, x, kir_float(b, k));
}

/* x * scale + y, of words. */
static inline kir_val kir_mad(kir_builder *b, kir_val x, uint32_t scale, kir_val y)
{
    return kir_add(b, kir_opk(b, KIR_MUL, x, scale), y);
}

#endif
