/* A stand-in for NVIDIA's driver: what the files that implement its calls share.
 *
 * One lock guards everything. What the real driver would refuse is refused, and what it leaves
 * undefined, such as a stale handle, ends the process with a message. */
#ifndef TESTS_CUDA_DRIVER_H
#define TESTS_CUDA_DRIVER_H

#include "devices/cuda/api.h"
#include "ptx.h"

#define DECLARE(name, suffix, ...) \
    __attribute__((visibility("default"))) cu_result cu##name##suffix(__VA_ARGS__);
IG_CU_FUNCTIONS(DECLARE)
IG_CU_OPTIONAL_FUNCTIONS(DECLARE)
#undef DECLARE

/* The errors that Ingot has no name for. */
enum {
    INVALID_VALUE = 1,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    NOT_FOUND = 500
};

/* A GPU's primary context, which is the only kind. */
struct CUctx_st {
    const char *name;
    int capability, max_shared_bytes;
    int references;
    cu_result sticky_error;
    bool has_faulted; /* a kernel has, and no wait has said so yet */
    uint64_t allocated_bytes;
};

/* ---- calls.c ---- */

/* What a call needs, and how it can fail. */
enum {
    NEEDS_CONTEXT = 1,
    CAN_FAIL = 2 | NEEDS_CONTEXT,
    ALLOCATES = 4 | CAN_FAIL,
    CAN_LOSE = 8 | CAN_FAIL
};

cu_result begin_call(const char *name, unsigned traits);
void end_call(const cu_result *unused);

/* Starts each call, and holds the lock until it returns. */
#define BEGIN_CALL(traits)                                                                     \
    const cu_result refusal __attribute__((cleanup(end_call))) = begin_call(__func__, traits); \
    if (refusal != CUDA_SUCCESS)                                                               \
    return refusal

_Noreturn void misuse(const char *format, ...) IG_PRINTF(1, 2);
/* Zeroed. The watcher counts these, and `checked` knows them by their type. */
void *make_object(const char *type, size_t size) __attribute__((returns_nonnull));
void *checked(const char *type, const void *object) __attribute__((returns_nonnull));
void free_object(const char *type, void *object);
/* Of memory that is not an object. */
void *must_have(void *allocated) __attribute__((returns_nonnull));

long setting(const char *variable, long usual);
bool has_quirk(const char *quirk);

/* ---- devices.c ---- */

cu_context current_context(void);
int ordinal_of(cu_context context);
int driver_version(void);
uint64_t total_memory(void);

/* ---- streams.c ---- */

/* A copy, a graph's launch or neither. */
typedef struct work {
    const cu_copy *copy;
    cu_graph_exec graph;
} work;

/* It runs only once something waits for it. */
void enqueue(cu_stream stream, work job);
/* For the calls that wait for the whole device. */
void finish_all_work(void);

/* ---- memory.c ---- */

bool is_valid_copy(const cu_copy *copy);
void run_copy(const cu_copy *copy);

/* ---- modules.c ---- */

/* Null if the launch is not valid. */
const program *program_to_launch(const cu_launch *launch);

/* ---- graphs.c ---- */

/* False if a kernel faults. */
bool run_graph(cu_graph_exec graph, ingot_error *fault);

#endif
