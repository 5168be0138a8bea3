/* Makes the system and the drivers fail, and counts what is taken from them.
 *
 * The linker sends the library's calls to the wrappers in this folder, so the library has no hooks.
 * A wrapper gets only the real call's arguments, which is why its state is global. */
#ifndef TESTS_FAULTS_INJECT_H
#define TESTS_FAULTS_INJECT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Declares the real function, and starts the definition of what is called in its place. */
#define WRAPPER(type, name, parameters) \
    type __real_##name parameters;      \
    type __wrap_##name parameters;      \
    type __wrap_##name parameters

/* ---- plan.c: which calls fail ---- */

typedef enum fault_kind {
    NO_FAULT,
    HOST_FAULT,   /* memory, mappings, threads and file descriptors run out */
    DISK_FAULT,   /* the disk is full */
    DRIVER_FAULT, /* a driver runs out of memory */
    LOSS_FAULT,   /* a call that can report a lost device does */
    FAULT_KIND_COUNT
} fault_kind;

extern const char *const fault_names[FAULT_KIND_COUNT];

typedef struct fault_plan {
    fault_kind kind;
    long turn;       /* among the calls that can have that kind of fault, from 0; -1 for none */
    bool is_lasting; /* all later ones fail too */
    void (*observe)(long turn); /* unless null, it is told of each, on that call's stack */
    /* The clock moves only when it is read, so that timed loops make the same calls each time. */
    bool steadies_clock;
} fault_plan;

/* Until the next plan. */
void faults_arm(fault_plan next);
fault_plan faults_plan(void);
/* Counts a call, and says whether it is to fail. */
bool is_turn_to_fail(fault_kind kind, const char *call);
/* The first call that failed under the latest plan of a real kind; null if none has. */
const char *failed_call(void);
void print_failed_stack(void);

/* ---- ledger.c: what has been taken and not given back ---- */

typedef enum resource {
    HOST_MEMORY,
    MAPPING,
    THREAD,
    OPEN_FILE,
    DEVICE_MEMORY,
    DRIVER_OBJECT,
    SUBMISSION, /* an event or a command buffer, which some APIs need anew for each run */
    RESOURCE_COUNT
} resource;

typedef struct balance {
    int64_t count[RESOURCE_COUNT], bytes[RESOURCE_COUNT];
    int64_t taken[RESOURCE_COUNT]; /* ever */
} balance;

/* Null handles are passed over. Taking one that is held adds a reference to it. */
void ledger_take(resource kind, uint64_t handle, uint64_t bytes);
/* So are those that were never taken, such as memory that the C library allocated by itself. */
void ledger_give_back(resource kind, uint64_t handle);
balance ledger_balance(void);
/* Whether the same is held now. It can print the differences. */
bool ledger_is_at(const balance *expected, bool prints);

/* ---- drivers.c, and a file for each API ---- */

typedef void (*any_function)(void);

typedef struct stand_in {
    const char *name;
    void *real; /* the pointer that it calls the driver through */
    any_function function;
} stand_in;

/* Each gives the stand-in for a driver's function, or the function if there is none. The rows end
 * with an empty one. */
any_function choose_stand_in(const stand_in *rows, const char *name, any_function function);
any_function vulkan_stand_in(const char *name, any_function function);
any_function opencl_stand_in(const char *name, any_function function);

#endif
