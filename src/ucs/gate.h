/* A listening TCP socket that the helper thread serves, and that keeps strangers out. Only a
 * connection that opens with a whole greeting reaches the owner. The others delay no one: they are
 * dropped at their first wrong byte, at a deadline, or when too many of them wait. */
#ifndef UCS_GATE_H
#define UCS_GATE_H

#include "ucs/alarm.h"
#include "ucs/clock.h"
#include "ucs/list.h"
#include "ucs/socket.h"

#define UCS_GREETING_MAX 64

typedef struct ucs_gate ucs_gate_t;

struct ucs_gate {
    /* The owner sets these, and zeroes the rest. */
    uint64_t magic; /* the first 8 bytes of a greeting */
    size_t greeting_length;
    uint64_t timeout; /* for the greeting, and for ucs_socket_keep_alive */
    /* Runs as a watch's callback does, and takes over `fd`. `greeting` is aligned to 8 bytes. */
    void (*greeted)(ucs_gate_t *gate, int fd, const void *greeting);
    void *owner;

    ucs_watch_t watch;
    ucs_alarm_t alarm;
    ucs_list_t visitors; /* accepted, but not through their greeting; oldest first */
    unsigned visitor_count;
};

/* Takes over `fd`, which is from ucs_socket_listen, also if it fails. */
ucs_status_t ucs_gate_open(ucs_gate_t *gate, int fd);
/* Afterwards `greeted` does not run. Accepts a gate that was not opened, or failed to. */
void ucs_gate_close(ucs_gate_t *gate);

/* How long either side of a new connection may be silent, given the setting's `timeout`. */
UCS_INLINE uint64_t ucs_gate_patience(uint64_t timeout)
{
    return ucs_min(timeout, 60 * UCS_SEC);
}

/* Tells a silent stranger from a gate whose process is stopped, for which the kernel accepts too.
 * A gate's kernel ignores packets with few hops left, so a port that accepts those is no gate.
 * Use it under the helper's lock. */
typedef struct ucs_probe {
    ucs_watch_t watch;
    void (*exposed)(struct ucs_probe *probe); /* NULL while it is not running */
} ucs_probe_t;

/* `exposed` runs as a watch's callback does, and only for a stranger. Both accept a probe that is
 * zeroed, running or stopped. */
void ucs_probe_start(ucs_probe_t *probe, const ucs_sockaddr_t *remote,
                     void (*exposed)(ucs_probe_t *probe));
void ucs_probe_stop(ucs_probe_t *probe);

#endif
