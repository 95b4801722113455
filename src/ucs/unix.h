/* Abstract SOCK_SEQPACKET Unix sockets between processes of one user, named by a 64-bit id.
 * They are non-blocking and close-on-exec, raise no SIGPIPE, and leave nothing behind.
 * UCS_ERR_NO_RESOURCE means "try again", and UCS_ERR_UNREACHABLE and UCS_ERR_CONNECTION_RESET
 * that the peer is gone; these three are not logged, and any other failure is. */
#ifndef UCS_UNIX_H
#define UCS_UNIX_H

#include "ucs/base.h"

#include <sys/types.h>

/* False where this process's own user reads as the kernel's stand-in for all those that its user
 * namespace does not map. Every peer is then refused. */
bool ucs_unix_tells_users_apart(void);

ucs_status_t ucs_unix_listen(uint64_t name, int *fd);

/* Both refuse another user, connect with UCS_ERR_REJECTED and one warning a process. `pid` is the
 * peer's in our pid namespace, or 0 if it has none. After UCS_ERR_EXCEEDS_LIMIT from accept the
 * caller waits as backlog.h says, and one that is turned away gets a packet of one byte. */
ucs_status_t ucs_unix_connect(uint64_t name, int *fd, pid_t *pid);
ucs_status_t ucs_unix_accept(int listener, int *fd, pid_t *pid);

/* One packet, with a descriptor unless `passed` is -1. */
ucs_status_t ucs_unix_send(int fd, const void *data, size_t length, int passed);

/* Copies the next packet and leaves it there; false unless it has `length` bytes. */
bool ucs_unix_peek(int fd, void *data, size_t length);

/* One packet of exactly `length` bytes, else UCS_ERR_INVALID_PARAM, which is not logged since a
 * stranger may cause it. `*passed` is its descriptor, or -1; with `passed` NULL a descriptor is
 * dropped. */
ucs_status_t ucs_unix_receive(int fd, void *data, size_t length, int *passed);

#endif
