/* A .pte file, read in three steps: the container (container.c), one method's values and
 * instructions (method.c), and the graph that they stand for (translate.c). Each delegate in the
 * table of delegates.c reads its own blobs. */
#ifndef IG_FORMATS_EXECUTORCH_PROGRAM_H
#define IG_FORMATS_EXECUTORCH_PROGRAM_H

#include "formats/executorch/nodes.h"

/* ---- The container ---- */

/* Slots of the schema's tables that both the container and the methods read. */
enum {
    PROGRAM_VERSION,
    PROGRAM_METHODS,
    PROGRAM_BUFFERS,
    PROGRAM_BLOBS,
    PROGRAM_SEGMENTS,
    PROGRAM_CONSTANTS,
    PROGRAM_MUTABLE_DATA,
    PROGRAM_NAMED_DATA
};
enum {
    PLAN_NAME,
    PLAN_VALUES = 2,
    PLAN_INPUTS,
    PLAN_OUTPUTS,
    PLAN_CHAINS,
    PLAN_OPERATORS,
    PLAN_DELEGATES
};
enum { CHAIN_INSTRUCTIONS = 2 };
enum { DELEGATE_ID, DELEGATE_BLOB, DELEGATE_SPECS };
enum { UNION_TAG, UNION_TABLE }; /* of a value or an instruction */

typedef struct ig_pte {
    ig_model *model;
    const char *path;
    const ingot_load_options *options;
    ig_flat_table root;
    ig_bytes segments; /* everything from the first of them on */
    bool has_read_data, has_read_names;
    ig_table external;   /* from a name to its entry in a .ptd file */
    ig_table named;      /* and to its entry in the program's own table */
    uint64_t blob_bytes; /* see ig_pte_count_blob */
    uint64_t file_bytes; /* of the program, and of the data files that have been read */
    struct torchao_reader *torchao;
} ig_pte;

/* Raises unless ExecuTorch's scalar type is supported. */
ingot_type ig_pte_type(ig_model *model, int64_t code);
/* These two take a Tensor table. The contents may run on past the tensor's end. */
bool ig_pte_has_contents(ig_flat_table tensor);
ig_bytes ig_pte_contents(ig_pte *pte, ig_flat_table tensor, ig_declared declared);
/* The name of a buffer or of an external tensor, else "". */
const char *ig_pte_tensor_name(ig_flat_table tensor);
/* The bytes of a BackendDelegate's blob, which have not been read from the file. */
ig_bytes ig_pte_blob(const ig_pte *pte, ig_flat_table delegate);
/* What a delegate stored under this key, in the program or else in a .ptd file. */
ig_bytes ig_pte_named_data(ig_pte *pte, const char *key);

/* Gives the model an entry for each constant method that returns numbers or strings. */
void ig_pte_read_metadata(const ig_pte *pte);

/* Slots of the Tensor table. */
enum {
    IG_TENSOR_TYPE,
    IG_TENSOR_STORAGE_OFFSET,
    IG_TENSOR_SIZES,
    IG_TENSOR_DIM_ORDER,
    IG_TENSOR_BUFFER = 5,
    IG_TENSOR_ALLOCATION,
    IG_TENSOR_DYNAMISM = 8,
    IG_TENSOR_EXTRA
};

/* ---- A method ---- */

/* The schema's own tags. */
typedef enum pte_slot_kind {
    IG_SLOT_NULL = 1,
    IG_SLOT_INT,
    IG_SLOT_BOOL,
    IG_SLOT_DOUBLE,
    IG_SLOT_TENSOR,
    IG_SLOT_STRING,
    IG_SLOT_INTS,
    IG_SLOT_DOUBLES,
    IG_SLOT_BOOLS,
    IG_SLOT_TENSORS,
    IG_SLOT_OPTIONAL_TENSORS
} pte_slot_kind;

/* One of a method's values. Instructions may write it any number of times. */
typedef struct pte_slot {
    pte_slot_kind kind;
    size_t index;
    ig_flat_table table;
    ig_declared declared;
    const int64_t *order; /* a tensor's axes in memory, unless it is row-major */
    /* The slot whose memory it names, which is itself unless it is a view. The exporter writes no
     * instruction for a static view: it only gives it its base's address. */
    struct pte_slot *base;
    bool is_written;     /* it is an input, or an instruction writes it */
    bool is_preexisting; /* it is read before any write: a constant or a state */
    bool is_complex;     /* `declared` then has one more axis, for the two parts */
    /* For the translation. */
    ig_id id, branch_ids[2];
    size_t stamp;
} pte_slot;

typedef IG_LIST(pte_slot *) pte_slot_list;

typedef enum pte_step_kind {
    IG_STEP_KERNEL = 1,
    IG_STEP_DELEGATE,
    IG_STEP_MOVE,
    IG_STEP_JUMP_IF_FALSE,
    IG_STEP_FREE,
    /* Not the schema's: the call of et_copy_index, which keeps one iteration's result. */
    IG_STEP_GATHER
} pte_step_kind;

typedef struct pte_step {
    pte_step_kind kind;
    const char *domain, *name; /* of a kernel */
    const struct pte_delegate *delegate;
    void *blob; /* the delegate's own */
    /* A read may be null. The writes are the results, and then the arguments that are mutated. */
    pte_slot_list reads, writes;
    size_t destination; /* of a jump */
    size_t loop_end;    /* 1 + the index of the jump that comes back here, else 0 */
} pte_step;

typedef struct ig_method {
    ig_pte *pte;
    ig_flat_table plan;
    pte_slot *slots;
    size_t slot_count;
    pte_slot_list inputs, outputs, states;
    IG_LIST(pte_step) steps;
} ig_method;

/* Decodes an ExecutionPlan, and finds its views and its states. */
ig_method ig_method_read(ig_pte *pte, ig_flat_table plan);
/* The slots that a list of integers or of tensors refers to; null for None. */
pte_slot_list ig_method_items(const ig_method *method, const pte_slot *list);
bool ig_slot_is_number(const pte_slot *slot);

/* Fills in the model's graph, inputs, outputs and states. */
void ig_method_translate(const ig_method *method);

/* ---- Delegates ---- */

/* A back end whose blobs are graphs. Their nodes join the method's, and fuse with them. */
typedef struct pte_delegate {
    const char *id;
    /* Sets the step's blob from a BackendDelegate table. The step's reads are all of the call's
     * arguments at first, and this moves the results to its writes. */
    void (*open)(ig_pte *pte, ig_flat_table delegate, pte_step *step);
    /* May be null. It is called once all of a method's blobs are open. */
    void (*link)(const ig_method *method);
    /* Takes an id for each of the step's reads, and returns one for each of its writes. */
    const ig_id *(*add_nodes)(ig_pte *pte, ig_subgraph *graph, const pte_step *step,
                              const ig_id *inputs);
    bool has_named_data; /* so its weights may be in a .ptd file */
} pte_delegate;

extern const pte_delegate ig_mps_delegate, ig_xnnpack_delegate;

/* Of a BackendDelegate table. Null if it is not supported. */
const pte_delegate *ig_pte_find_delegate(ig_flat_table delegate);
/* Opens the step's blob, or refuses the delegate by name. */
void ig_pte_open_delegate(ig_pte *pte, ig_flat_table delegate, pte_step *step);
void ig_method_link_delegates(const ig_method *method);
/* Any number of calls may share a blob, so a small file could stand for a huge graph. This adds to
 * the size of all that were opened, and raises past a limit. */
void ig_pte_count_blob(ig_pte *pte, uint64_t bytes);
const ig_declared *ig_slot_declarations(ig_arena *arena, pte_slot_list slots);
/* The permutation that takes a tensor from its order in memory to its declared shape. */
const int64_t *ig_slot_inverse_order(ig_arena *arena, const pte_slot *slot);

#endif
