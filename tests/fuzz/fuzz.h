/* What the fuzzers share. A target takes any bytes, and must return without a crash, a leak or
 * undefined behaviour. */
#ifndef FUZZ_H
#define FUZZ_H

#include "base/arena.h"
#include "base/file.h"

typedef enum fuzz_syntax { FUZZ_BYTES, FUZZ_WORDS, FUZZ_ONNX_MODEL, FUZZ_ONNX_TENSOR } fuzz_syntax;

typedef struct fuzz_target {
    const char *name;
    /* `way` is below `ways`, and picks the device and the options. A fuzzer tries one way for each
     * input, and a replay tries them all. */
    void (*run)(ig_bytes input, unsigned way);
    unsigned ways;
    fuzz_syntax syntax; /* for the mutator */
} fuzz_target;

/* ---- targets.c ---- */

/* Ends the program if there is none of that name. */
const fuzz_target *fuzz_find_target(const char *name);
_Noreturn void fuzz_fail(const char *format, ...) IG_PRINTF(1, 2);
/* Whether the call succeeded. A failure must be one that a file can cause, and have a message. */
bool fuzz_succeeds(ingot_status status, const ingot_error *error);
/* The same for a reader, which must not run out of memory either. */
bool fuzz_reads(ingot_status status, const ingot_error *error);
/* How often a reader has succeeded. */
uint64_t fuzz_read_count(void);
/* Has the sanitizer look at every byte. */
void fuzz_touch(const void *data, size_t size);

typedef struct fuzz_path {
    char text[1024];
} fuzz_path;

/* In a folder of this process's own, which goes when it ends. "" gives the folder. */
fuzz_path fuzz_scratch(const char *name);
fuzz_path fuzz_write(const char *name, ig_bytes contents);

/* ---- budget.c ---- */

/* A valid model may ask for gigabytes, or for hours. Past a small budget, allocations and the CPU's
 * routines fail as they do when memory runs out. */
void fuzz_limit_work(void);
/* Reading has no such excuse, and gets memory in proportion to the file. */
void fuzz_limit_reading(size_t file_bytes);
void fuzz_lift_limits(void);
/* The bytes and operations spent since the last call: a measure of time that is the same on every
 * run. */
uint64_t fuzz_take_cost(void);

/* ---- idle_gpu.c ---- */

/* A GPU of that profile which takes code and commands, checks them and runs nothing. */
ingot_device *fuzz_open_gpu(const char *profile);

/* ---- The targets ---- */

enum { FUZZ_MODEL_WAYS = 13, FUZZ_CACHE_WAYS = 3 };

/* Compiles and runs the model, and releases it (exercise.c). */
void fuzz_exercise(ingot_model *model, unsigned way);
/* With made-up inputs. False if those do not suit it, or are too large. */
bool fuzz_set_inputs(ingot_runner *runner, const ingot_model *model);

void fuzz_onnx(ig_bytes input, unsigned way);
void fuzz_methods(ig_bytes input, unsigned way);
void fuzz_data_file(ig_bytes input, unsigned way);
void fuzz_package(ig_bytes input, unsigned way);
void fuzz_cache(ig_bytes input, unsigned way);
void fuzz_npy(ig_bytes input, unsigned way);
void fuzz_onnx_tensor(ig_bytes input, unsigned way);
void fuzz_metal_executable(ig_bytes input, unsigned way);
void fuzz_spirv(ig_bytes input, unsigned way);

#endif
