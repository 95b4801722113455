/* What becomes of connections that cannot be accepted, for want of descriptors or memory. They wait
 * for a second, which many shortages do not last. Then they are turned away, so that their callers
 * get an error. The log tells of both, once for each shortage. */
#ifndef UCS_BACKLOG_H
#define UCS_BACKLOG_H

#include "ucs/clock.h"

#define UCS_BACKLOG_PAUSE (100 * UCS_MSEC)

/* For the errno of an accept. */
bool ucs_backlog_is_short(int error);

/* Follows such an accept; the next is due after the pause. Whoever is turned away is sent
 * `last_word`, unless that is empty. False if nobody waits: accept fails before it looks. */
bool ucs_backlog_wait(int listener, const char *last_word);

#endif
