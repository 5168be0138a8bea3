/* Ctrl-C and the other signals that ask the command to end. They cancel the library's call, which
 * removes what it was writing, and the command then dies of the signal, as a shell expects. */
#ifndef CLI_INTERRUPT_H
#define CLI_INTERRUPT_H

#include <ingot/ingot.h>

ingot_status catch_interrupts(ingot_error *error);
/* Does not return if a signal has arrived. Otherwise the signals get their old actions back. */
void stop_catching_interrupts(void);

/* While this is on, one Ctrl-C cancels nothing, and only asks the work to finish early. */
void soften_interrupt(bool is_on);
bool is_asked_to_wind_up(void);

#endif
