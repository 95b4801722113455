/* TCP sockets over IPv4 and IPv6. They are non-blocking and close-on-exec, send without delay,
 * raise no SIGPIPE, and are withheld from forked children. Nothing here logs: a call that fails
 * leaves the cause in errno. */
#ifndef UCS_SOCKET_H
#define UCS_SOCKET_H

#include "ucs/helper.h"
#include "ucs/settings.h"

#include <netinet/in.h>
#include <sys/socket.h>

typedef union ucs_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} ucs_sockaddr_t;

typedef struct {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
} ucs_sockaddr_text_t;

/* Copies a caller's address; false unless it is a whole IPv4 or IPv6 one. */
bool ucs_sockaddr_set(ucs_sockaddr_t *address, const struct sockaddr *from, size_t length);
/* Reads "host:port" or "[::1]:port", or only a host if `port` is given. Of a name's addresses it
 * prefers IPv4. Returns NULL, or what is wrong. */
const char *ucs_sockaddr_parse(const char *text, const char *port, ucs_sockaddr_t *address);
bool ucs_sockaddr_equal(const ucs_sockaddr_t *a, const ucs_sockaddr_t *b);
/* "10.0.0.1:80" or "[::1]:80" */
ucs_sockaddr_text_t ucs_sockaddr_text(const ucs_sockaddr_t *address);

/* Listens on the first free port of `ports`, where 0 is any. The IPv6 wildcard takes IPv4 too.
 * Returns the descriptor, or -1. */
int ucs_socket_listen(const ucs_sockaddr_t *address, ucs_range_t ports);

/* Returns the descriptor, or -1. */
int ucs_socket_accept(int listener);

/* Starts to connect, from `local` unless that is NULL. The socket turns writable when it has
 * succeeded or failed, and its first send tells which. Returns the descriptor, or -1. */
int ucs_socket_connect(const ucs_sockaddr_t *remote, const ucs_sockaddr_t *local);

/* The same from any address, with packets that expire after `hops` routers. */
int ucs_socket_connect_within(const ucs_sockaddr_t *remote, int hops);

/* The two ends of a socket. One that is not known reads as AF_UNSPEC. */
ucs_sockaddr_t ucs_socket_local(int fd);
ucs_sockaddr_t ucs_socket_remote(int fd);

/* An option that only tunes the socket, so that a refusal does no harm. */
void ucs_socket_tune(int fd, int level, int option, int value);

/* Makes the kernel end an idle connection whose other host is silent for `timeout` ns. */
void ucs_socket_keep_alive(int fd, uint64_t timeout);
/* The same for a connection that is being made, or has data to send; 0 lifts the limit. It also
 * counts against a live peer that lets its window fill up, so it suits handshakes alone. */
void ucs_socket_limit_wait(int fd, uint64_t timeout);

/* Move the rest of a record of `length` bytes, of which `*done` are through. UCS_INPROGRESS until
 * all are. The end of the stream reads as ECONNRESET. */
ucs_status_t ucs_socket_send(int fd, const void *record, size_t length, size_t *done);
ucs_status_t ucs_socket_receive(int fd, void *record, size_t length, size_t *done);

/* What a connection's errno means for its endpoint: UCS_ERR_CONNECTION_RESET, or
 * UCS_ERR_ENDPOINT_TIMEOUT if the network gave out. */
ucs_status_t ucs_socket_status(int error);

/* The only way to close one. Accepts -1, sets `*fd` to that, and keeps errno. */
void ucs_socket_close(int *fd);
/* Stops the watch, and closes its descriptor likewise. */
void ucs_watch_close(ucs_watch_t *watch);

#endif
