/* A line on the terminal that shows how far a long compile has come. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <ingot/cancel.h>

/* Null unless standard error is a terminal. */
ingot_progress_fn choose_progress(void);
/* Wipes the line, if it is showing, before something else is printed. */
void clear_progress(void);

#endif
