/* The arenas as a sanitized build has them, in any build. With a block for each allocation, every
 * allocation in an arena is a call that can fail. The linker takes this and leaves the library's.
 */
#include <stdio.h>

#ifndef __SANITIZE_ADDRESS__
#define __SANITIZE_ADDRESS__ 1
#endif
#include "base/arena.c" /* NOLINT(bugprone-suspicious-include) */
