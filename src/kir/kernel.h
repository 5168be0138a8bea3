/* A finished kernel, as emitters and devices read it: one flat list of instructions, in which
 * markers open and close the blocks. An instruction's number names its result, which is used only
 * later in the same block and in the blocks inside it. */
#ifndef IG_KIR_KERNEL_H
#define IG_KIR_KERNEL_H

#include "base/file.h"
#include "graph/limits.h"
#include "kir/async.h"
#include "kir/mma.h"

/* The instructions other than kir_op's, whose numbers they continue. Comments give the operands,
 * then `subject` and `detail`. */
enum {
    /* The leaves appear once each, outside every block. */
    KIR_CONSTANT = KIR_PURE_OP_COUNT, /* (); its bits. A bool is 0 or 1, and a matrix is zeros. */
    KIR_PARAM,                        /* (); its position in param_tags */
    KIR_THREAD_INDEX,
    KIR_SUBGROUP_INDEX,
    KIR_GROUP_INDEX,   /* (); the axis */
    KIR_ARRAY_ADDRESS, /* (); the array. Its place in shared memory, in units of 16 bytes. */
    KIR_VECTOR,        /* (2 or 4 words) */
    KIR_EXTRACT,       /* (vector); which word */

    /* From here on, the order matters. */
    KIR_GET,                 /* (); the local */
    KIR_SET,                 /* (value); the local */
    KIR_BEGIN_IF,            /* (condition) */
    KIR_BEGIN_FOR,           /* (start, end, step). Its result is the counter, inside its block. */
    KIR_END,                 /* (); the instruction that began the block */
    KIR_LOAD,                /* (index); the binding */
    KIR_STORE,               /* (index, words); the binding */
    KIR_STORE_NARROW,        /* (index, word); the binding; 1 or 2 bytes */
    KIR_ATOMIC,              /* (index, word); the binding; the kir_op */
    KIR_SHARED_LOAD,         /* (element); the array */
    KIR_SHARED_LOAD_WORD,    /* (word); the array, which has 4-word elements */
    KIR_SHARED_STORE,        /* (element, words); the array */
    KIR_BARRIER,             /* () */
    KIR_SHUFFLE_XOR,         /* (word or float); the mask */
    KIR_MATRIX_LOAD_ROWS,    /* (element); the array; the pitch */
    KIR_MATRIX_LOAD_COLUMNS, /* the same */
    KIR_MATRIX_STORE,        /* (element, sum); the array; the pitch */
    KIR_MATRIX_MUL_ADD,      /* (a, b, sum) */

    /* Those of async.h. */
    KIR_ASYNC_COPY,   /* (element, index, is_wanted); the array; the binding */
    KIR_ASYNC_COMMIT, /* () */
    KIR_ASYNC_WAIT,   /* (); 0; the pending batches */
    KIR_AWAIT_PREVIOUS_KERNEL,
    KIR_MBARRIER_INIT,   /* (element); the array; the arrivals */
    KIR_MBARRIER_ARRIVE, /* (element); the array */
    KIR_MBARRIER_EXPECT, /* (element); the array; the bytes */
    KIR_MBARRIER_ARRIVE_AFTER_COPIES,
    KIR_MBARRIER_ARRIVE_REMOTE, /* (element, rank); the array */
    KIR_MBARRIER_WAIT,          /* (element, parity); the array */
    KIR_ASYNC_FENCE,
    /* (four coordinates, a fifth, element, barrier); the array; map * KIR_RANKS_PER_MAP + rank */
    KIR_TENSOR_COPY,
    KIR_TENSOR_MULTICAST, /* as a copy */
    KIR_CLUSTER_ARRIVE,
    KIR_CLUSTER_WAIT,
    KIR_REMOTE_STORE, /* (element, words, barrier, rank); the array */

    /* Those of mma.h. */
    KIR_SUBGROUP_BARRIER,
    KIR_FRAGMENT_LOAD,   /* (element); the array; whether it transposes */
    KIR_FRAGMENT_MMA,    /* (x, y, sum); 0; the kir_mma_type */
    KIR_ACCUMULATOR_GET, /* (); the local; which float */
    KIR_ACCUMULATOR_SET, /* (float); the local; which float */
    KIR_WARPGROUP_BEGIN,
    KIR_WARPGROUP_MMA, /* (a, b, adds); the local; a packed kir_warpgroup_shape */
    KIR_WARPGROUP_COMMIT,
    KIR_WARPGROUP_WAIT, /* (); 0; the pending batches */
    KIR_TAKE_REGISTERS, /* (); 0; the count */
    KIR_GIVE_REGISTERS,
    KIR_RETURN,

    KIR_DOT_BYTES,   /* of bytes.h: (x, y, sum); 0; whether x is signed */
    KIR_ROUND_BYTES, /* (the bits of two floats, the later first; the half above them) */
    KIR_OP_COUNT
};

enum { KIR_MAX_ARGS = 4, KIR_RANKS_PER_MAP = 8, KIR_MAX_WARPGROUP_N = 256 };

typedef struct kir_warpgroup_shape {
    uint32_t n;
    kir_mma_type type;
    bool b_is_along_n;
} kir_warpgroup_shape;

static inline uint32_t kir_pack_warpgroup_shape(kir_warpgroup_shape shape)
{
    return shape.n | (uint32_t)shape.type << 16 | (uint32_t)shape.b_is_along_n << 24;
}

static inline kir_warpgroup_shape kir_unpack_warpgroup_shape(uint32_t bits)
{
    return (kir_warpgroup_shape){
        .n = bits & 0xffff, .type = (kir_mma_type)(bits >> 16 & 0xff), .b_is_along_n = bits >> 24};
}

typedef struct kir_inst {
    uint16_t op;
    uint16_t type;               /* the kir_type of its result */
    uint32_t args[KIR_MAX_ARGS]; /* instruction numbers, then zeros */
    uint32_t subject, detail;
} kir_inst;

typedef struct kir_array {
    uint32_t words, count;
} kir_array;

/* How a kernel uses a buffer: the sizes in bytes of its accesses, or-ed together. An atomic reads
 * and writes 4. */
typedef struct kir_binding {
    uint8_t read_sizes, written_sizes;
} kir_binding;

/* Device code that was made ahead of time. Kernels may share one `code`, or one `binary`. */
typedef struct kir_stored_code {
    ig_bytes code;   /* SPIR-V, at any alignment; or source, followed by a zero byte; or empty */
    ig_bytes binary; /* a metallib, or empty */
    const char *entry_point;
} kir_stored_code;

struct kir_kernel {
    kir_config config;
    const kir_inst *insts; /* numbered from 1 to inst_count; insts[0] is a void placeholder */
    uint32_t inst_count;
    const kir_type *locals; /* they last for the whole kernel, and are set before they are read */
    uint32_t local_count;
    const kir_array *arrays; /* in shared memory */
    uint32_t array_count;
    const kir_binding *bindings; /* config.binding_count of them; some may be unused */
    const uint32_t *param_tags;  /* a dispatch supplies one word for each, in this order */
    uint32_t param_count;
    uint32_t shared_bytes;
    uint32_t used_types;           /* bit t is set if an instruction yields kir_type t */
    uint32_t features;             /* the IG_FEATURE_* that its instructions need */
    ig_key key;                    /* hashes all but the tags: equal keys give equal code */
    const kir_stored_code *stored; /* for a device to use instead of emitting; usually null */
    bool is_transient;             /* an autotuning candidate: keep it out of the disk cache */
};

/* The kind of memory that an instruction's `subject` refers to, if any. */
typedef enum kir_space { KIR_NO_SPACE, KIR_IN_LOCAL, KIR_IN_BINDING, KIR_IN_ARRAY } kir_space;

typedef struct kir_op_info {
    const char *name;
    uint8_t arity;    /* for a vector, the most */
    uint8_t operands; /* a kir_op's one type of operand; KIR_VOID where it takes several */
    uint8_t result;   /* a kir_op's type; KIR_VOID where it is the last operand's */
    uint8_t space;
    bool commutes;
    uint8_t feature; /* the IG_FEATURE_* that it needs, or 0 */
} kir_op_info;

const kir_op_info *kir_describe(unsigned op);
/* The type that `op` yields, or KIR_VOID if it does not take these. Missing operands are void. */
kir_type kir_result_type(kir_op op, kir_type x, kir_type y, kir_type z);
/* The words in a KIR_WORD, KIR_WORD2 or KIR_WORD4, else 0; and the reverse. */
uint32_t kir_type_words(kir_type type);
kir_type kir_words_type(uint32_t words);
/* The size of one access by an instruction whose space is KIR_IN_BINDING. */
uint32_t kir_access_bytes(const kir_kernel *kernel, const kir_inst *inst);

static inline bool kir_is_matrix(kir_type type)
{
    return type >= KIR_MATRIX_A;
}

static inline bool kir_uses_matrices(const kir_kernel *kernel)
{
    return kernel->used_types >> KIR_MATRIX_A != 0;
}

static inline bool kir_begins_block(unsigned op)
{
    return op == KIR_BEGIN_IF || op == KIR_BEGIN_FOR;
}

void kir_print(ig_arena *arena, ig_text *text, const kir_kernel *kernel);
/* Null if the kernel is well formed, else what is wrong with it. */
const char *kir_verify(ig_arena *arena, const kir_kernel *kernel);

#endif
