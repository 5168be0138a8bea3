#include "progress.h"

#include "text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The log callback that wipes the line has no context in common with the one that draws it. */
static int shown_columns;

/* Spaces, since not every console knows the escape that clears a line. */
void clear_progress(void)
{
    if (shown_columns > 0)
        fprintf(stderr, "\r%*s\r", shown_columns, "");
    shown_columns = 0;
}

static void show_progress(void *context, ingot_stage stage, uint64_t done, uint64_t total)
{
    (void)context;
    if (stage == INGOT_STAGE_DONE) {
        clear_progress();
        return;
    }
    char *line = stage == INGOT_STAGE_PLANNING ? format_text("planning")
                 : stage == INGOT_STAGE_WEIGHTS
                     ? format_text("packing weights: %s of %s", bytes_phrase(done).text,
                                   bytes_phrase(total).text)
                     : format_text("%s kernels: %" PRIu64 " of %" PRIu64,
                                   stage == INGOT_STAGE_GENERATING ? "generating" : "compiling",
                                   done, total);
    shown_columns = fprintf(stderr, "\r%-*s", shown_columns, line) - 1;
    free(line);
}

ingot_progress_fn choose_progress(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0) ? show_progress
                                                                                 : NULL;
}
