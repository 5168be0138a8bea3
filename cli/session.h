/* A model made ready to run: what run, bench and inspect all start from. */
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
} session;

/* Loads, compiles and sets the inputs. Call session_close whatever this returns. */
ingot_status session_open(const options *given, session *job, ingot_error *error);
void session_close(session *job);

double now_ms(void);
ingot_status session_run(const session *job, double *milliseconds, ingot_error *error);

/* What every report starts with: the model, the device and the number of kernels. */
void print_session(const options *given, const session *job);
cJSON *session_json(const options *given, const session *job);

#endif
