/* One function for each command. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "session.h"

ingot_status command_devices(const options *given, ingot_error *error);
ingot_status command_completion(const options *given, ingot_error *error);
ingot_status command_report(const options *given, ingot_error *error);
ingot_status command_compile(const options *given, ingot_error *error);
/* Only in a build that has WITH_METAL_PACK. */
ingot_status command_metal_pack(const options *given, ingot_error *error);
ingot_status command_run(const options *given, const session *job, ingot_error *error);
ingot_status command_bench(const options *given, const session *job, ingot_error *error);
ingot_status command_tune(const options *given, const session *job, ingot_error *error);
ingot_status command_verify(const options *given, const session *job, ingot_error *error);
ingot_status command_self_test(const options *given, ingot_error *error);
ingot_status command_inspect(const options *given, const session *job, ingot_error *error);
/* For a session that has rejected its guess. `error` holds the reason, and stays if the options
 * ask for kernels. */
ingot_status inspect_without_plan(const options *given, const session *job, ingot_error *error);

#endif
