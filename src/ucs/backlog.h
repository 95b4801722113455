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
 * `last_word`, unless that is empty. False if nobody waits: accept fails before it looks.
 *
 * A caller that has left data and gone can be told of no loss. Unless `kept` is NULL it is not
 * turned away, but gets the last descriptor, which is stored there. */
bool ucs_backlog_wait(int listener, const char *last_word, int *kept);

/* Follows an accept that has succeeded. */
void ucs_backlog_moved(void);

/* Whether the peer of a socket has left data and gone. */
bool ucs_backlog_is_bequest(int fd);

#endif
