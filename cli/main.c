#include "commands.h"
#include "executable.h"
#include "files.h"
#include "help.h"
#include "interrupt.h"
#include "system.h"
#include "text.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ingot_status run_model_command(const options *given, ingot_error *error)
{
    static ingot_status (*const commands[])(const options *, const session *,
                                            ingot_error *) = {[RUN] = command_run,
                                                              [BENCH] = command_bench,
                                                              [TUNE] = command_tune,
                                                              [VERIFY] = command_verify,
                                                              [INSPECT] = command_inspect};
    session job = {0};
    ingot_status status = session_open(given, &job, error);
    if (status == INGOT_OK)
        status = commands[given->command](given, &job, error);
    else if (given->command == INSPECT && job.has_rejected_guess)
        status = inspect_without_plan(given, &job, error);
    /* Closing would wait for the GPU to finish a cancelled run. */
    stop_catching_interrupts();
    session_close(&job);
    return status;
}

static ingot_status pack_for_metal(const options *given, ingot_error *error)
{
#if defined(WITH_METAL_PACK)
    return command_metal_pack(given, error);
#else
    (void)given;
    return FAIL(error, INGOT_UNSUPPORTED,
                "this ingot was built without SPIRV-Cross's C library, which metal-pack needs");
#endif
}

static ingot_status refuse_any_of(const text_list *inputs, const char *written, ingot_error *error)
{
    for (size_t i = 0; i < inputs->count; i++)
        TRY(refuse_same_file(inputs->items[i], written, error));
    return INGOT_OK;
}

/* Refuses to write over a file that the command reads. `compile` checks its model itself, since a
 * package may be compiled again in place, and inputs.c checks the files of -i and --expect. */
static ingot_status protect_from(const options *given, const char *written, ingot_error *error)
{
    if (!written)
        return INGOT_OK;
    if (given->command != COMPILE)
        TRY(refuse_any_of(&given->operands, written, error));
    TRY(refuse_any_of(&given->data_files, written, error));
    TRY(refuse_any_of(&given->sources, written, error));
    return given->layout ? refuse_same_file(given->layout, written, error) : INGOT_OK;
}

static ingot_status protect_inputs(const options *given, ingot_error *error)
{
    const bool packs = given->command == COMPILE || given->command == METAL_PACK;
    TRY(protect_from(given, packs ? given->output : given->trace, error));
    return protect_from(given, given->html, error);
}

static ingot_status run_command(const options *given, ingot_error *error)
{
    if (given->help)
        print_help(given->command);
    else if (given->version)
        print_line("ingot %s", ingot_version());
    else if (given->command == DEVICES)
        TRY(command_devices(given, error));
    else if (given->command == REPORT)
        TRY(command_report(given, error));
    else if (given->command == COMPLETION)
        TRY(command_completion(given, error));
    else if (given->command == VERIFY && !given->model)
        TRY(command_self_test(given, error));
    else if (given->command == COMPILE)
        TRY(command_compile(given, error));
    else if (given->command == METAL_PACK)
        TRY(pack_for_metal(given, error));
    else if (given->command == INSPECT && !given->dot && !given->html &&
             is_metal_executable(given->model))
        TRY(report_executable(given->model, given->json, given->dump_folder, error));
    else
        TRY(run_model_command(given, error));
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL(error, INGOT_IO_ERROR, "cannot write to standard output: %s", strerror(errno));
    return INGOT_OK;
}

static int exit_status(ingot_status status)
{
    switch (status) {
    case INGOT_OK:
        return EXIT_SUCCESS;
    case INGOT_INVALID_ARGUMENT:
        return EXIT_USAGE;
    case INGOT_OUT_OF_MEMORY:
    case INGOT_DEVICE_UNAVAILABLE:
    case INGOT_DEVICE_ERROR:
        return EXIT_DEVICE;
    default:
        return EXIT_BAD_INPUT;
    }
}

int main(int argc, char **argv)
{
#if defined(SIGXFSZ)
    signal(SIGXFSZ,
           SIG_IGN); /* so that a write past the limit fails, and its temporary file goes */
#endif
    set_up_console();
    json_set_up();
    options given;
    ingot_error error = {0};
    ingot_status status = options_parse(argc, argv, &given, &error);
    if (status == INGOT_OK)
        status = protect_inputs(&given, &error);
    if (status == INGOT_OK)
        status = catch_interrupts(&error);
    if (status == INGOT_OK)
        status = run_command(&given, &error);
    stop_catching_interrupts();
    if (status == INGOT_INVALID_ARGUMENT)
        print_usage_error(given.command, error.message);
    else if (status != INGOT_OK)
        print_notice("%s", error.message);
    options_free(&given);
    return exit_status(status);
}
