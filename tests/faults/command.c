/* Linked with the ingot command, to make ingot_with_faults. INGOT_FAULT="disk 3" fails the call of
 * that kind with that number, and "disk 3+" all from there on. Without a number none fails. The
 * last line on standard error says how many such calls there were. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "inject/inject.h"

static long call_count;

static void count_call(long turn)
{
    call_count = turn + 1;
}

static void report_calls(void)
{
    fprintf(stderr, "%ld\n", call_count);
}

__attribute__((constructor)) static void arm(void)
{
    const char *words = getenv("INGOT_FAULT");
    for (fault_kind kind = HOST_FAULT; words && kind < FAULT_KIND_COUNT; kind++) {
        size_t length = strlen(fault_names[kind]);
        if (strncmp(words, fault_names[kind], length) != 0)
            continue;
        long turn = words[length] ? strtol(words + length, NULL, 10) : -1;
        faults_arm((fault_plan){kind, turn, strchr(words, '+'), count_call, kind == LOSS_FAULT});
        atexit(report_calls);
    }
}
