/* How the helper thread hands objects to a worker, which may be polling or asleep. All calls but
 * ucs_inbox_is_rung() and ucs_inbox_open() need the helper's lock. */
#ifndef UCS_INBOX_H
#define UCS_INBOX_H

#include "ucs/list.h"

typedef struct ucs_inbox {
    bool is_rung; /* atomic */
    int bell;     /* an eventfd, readable while it is rung; for ucs_socket_close() */
    ucs_list_t news;
} ucs_inbox_t;

/* Makes an epoll set that holds the bell, with NULL for its data. False, with errno set, if that
 * fails; both descriptors are to be closed in any case. */
bool ucs_inbox_open(ucs_inbox_t *inbox, int *set);

/* The worker's hint to take the lock. */
UCS_INLINE bool ucs_inbox_is_rung(const ucs_inbox_t *inbox)
{
    return __atomic_load_n(&inbox->is_rung, __ATOMIC_RELAXED);
}

/* `link` is initialised or on a list; or NULL, only to ring. */
void ucs_inbox_post(ucs_inbox_t *inbox, ucs_list_t *link);
/* Detaches the oldest link. NULL if there is none, which silences the bell. */
ucs_list_t *ucs_inbox_take(ucs_inbox_t *inbox);

#endif
