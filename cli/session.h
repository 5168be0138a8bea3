/* A model made ready to run: what every command that runs one starts from. */
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include "options.h"

#include <cJSON.h>

typedef struct session {
    ingot_model *model;
    ingot_device *device;
    ingot_program *program;
    ingot_runner *runner;
    size_t input_count;
    array *inputs;
    double load_ms, open_ms, compile_ms;
    /* Opening failed, and the cause may be a shape or a value that the command made up. */
    bool has_rejected_guess;
} session;

/* These turn the command's options into the library's. */
ingot_log_fn choose_log(const options *given);
ingot_compile_options compile_options(const options *given);
ingot_status load_model(const options *given, ingot_model **model, ingot_error *error);
ingot_status open_device(const options *given, ingot_device **device, ingot_error *error);
/* The same, for a caller that chooses the device, and the log and the cache in `settings`. */
ingot_status open_device_with(const options *given, const char *id, ingot_device_options settings,
                              ingot_device **device, ingot_error *error);

/* Loads, compiles and sets the inputs. Call session_close whatever this returns. */
ingot_status session_open(const options *given, session *job, ingot_error *error);
void session_close(session *job);

/* As ingot_runner_plan and ingot_runner_kernel, for a runner that has a plan. Describing it takes
 * memory, and these end the program if there is none. */
const ingot_plan_info *plan_of(ingot_runner *runner);
const ingot_kernel_info *kernel_of(ingot_runner *runner, size_t index);

bool is_in_f16(const options *given, const session *job);
double now_ms(void);
ingot_status session_run(const session *job, double *milliseconds, ingot_error *error);

/* What every report starts with: the model, the device and the number of kernels. */
void print_session(const options *given, const session *job);
cJSON *session_json(const options *given, const session *job);

#endif
