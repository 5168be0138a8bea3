/* A scenario's use of the library: the handles that it holds, and the results that it sees. */
#ifndef TESTS_FAULTS_SCENE_H
#define TESTS_FAULTS_SCENE_H

#include <setjmp.h>
#include <stdio.h>

#include "base/table.h"
#include "ingot/graph.h"
#include "ingot/image.h"
#include "ingot/mtl1.h"
#include "ingot/verify.h"
#include "inject/inject.h"

/* From the root of the repository. */
#define MODELS "tests/faults/models/"
#define PROGRAMS "tests/pte/files/"

enum { PATH_BYTES = 256, RUNNERS = 2, TENSORS = 3, MOST_NUMBERS = 256, MOST_RESULTS = 128 };

typedef struct target {
    const char *name, *id, *limits;
    bool is_sampled; /* outside a full run */
    int slowness;    /* it makes that many times fewer runs in a full one */
} target;

/* In the order that they are seen. */
typedef struct results {
    ig_key keys[MOST_RESULTS];
    size_t count;
} results;

typedef struct scene {
    const target *target;
    char folder[PATH_BYTES], cache[PATH_BYTES]; /* for the files that it writes */

    ingot_device *device;
    ingot_model *model, *exposed;
    ingot_graph *graph;
    ingot_program *program;
    ingot_runner *runners[RUNNERS];
    ingot_device_tensor *tensors[TENSORS];
    ingot_image *image;
    ingot_image_copier *copier;
    ingot_verify_report *report;
    ingot_mtl1 *executable;

    /* What passes for the application's. It outlives the device. */
    ingot_device *lender;
    void *lent;
    void (*take_back)(struct scene *); /* destroys what is lent, unless it is null */

    ingot_error error;
    size_t failure_count;
    bool was_told_of_cache; /* that it cannot be written */
    results seen;
    const results *expected; /* null if there is nothing to compare with */
    /* Judges a call that failed. It returns only if that is to be made again. Null allows none. */
    void (*on_failure)(struct scene *, ingot_status, const char *call);
    jmp_buf ending;
    bool has_complaint;
} scene;

/* ---- Programs ---- */

extern const target targets[];
extern const size_t target_count;

bool is_full_run(void);
bool is_on(const target *t, const char *id);
bool is_cpu(const target *t);
/* Whether it is built, and INGOT_TARGETS allows it. It loads a stand-in driver. */
bool can_use(const target *t);

/* Makes the folders. */
void scene_open(scene *s);
void scene_close(scene *s);
/* Returns whether it reached its end. Either way, only the device is then still held. */
bool scene_play(scene *s, void (*scenario)(scene *));
void release_handles(scene *s);
void close_device(scene *s);
void empty_folder(const char *folder);

/* ---- Scenarios ---- */

void complain(scene *s, const char *format, ...) IG_PRINTF(2, 3);
bool must_retry(scene *s, ingot_status status, const char *call);

/* Calls a function whose last argument is an error, until that succeeds or the scenario ends. */
#define CALL(s, function, ...)                                           \
    while (must_retry(s, function(__VA_ARGS__, &(s)->error), #function)) \
    continue
#define EXPECT(s, condition) ((condition) ? (void)0 : complain(s, "expected %s", #condition))

/* A result, which must be the same whatever has failed on the way. */
void see(scene *s, const void *data, size_t bytes);
void see_outputs(scene *s, ingot_runner *runner);

/* Unless it is open. */
void use_device(scene *s);
void open_device(scene *s, const char *cache, uint32_t threads);
/* Gives the scene a program of its model, and a runner. */
void compile_model(scene *s);
/* The same, with the device and the model. */
void start_file(scene *s, const char *path);

/* A tensor of small whole numbers, whose sums are exact in any order. */
typedef struct made_up {
    ingot_tensor tensor;
    int64_t shape[INGOT_MAX_RANK];
    union {
        float floats[MOST_NUMBERS];
        int64_t integers[MOST_NUMBERS];
    };
} made_up;

/* Each free extent is `extent`. */
void make_up(made_up *x, const ingot_value_info *info, int64_t extent);
void set_input(scene *s, ingot_runner *runner, size_t index, int64_t extent);
/* Sets all the inputs of the first runner, runs it, and sees the outputs. */
void run_with(scene *s, int64_t extent);

#endif
