#include "ucs/socket.h"

#include "ucs/clock.h"
#include "ucs/withhold.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* since Linux 6.15 */
#endif

static socklen_t sockaddr_length(sa_family_t family)
{
    return family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

bool ucs_sockaddr_set(ucs_sockaddr_t *address, const struct sockaddr *from, size_t length)
{
    if (!from || length < sizeof(struct sockaddr_in) ||
        (from->sa_family != AF_INET && from->sa_family != AF_INET6) ||
        length < sockaddr_length(from->sa_family))
        return false;
    memset(address, 0, sizeof *address);
    memcpy(address, from, sockaddr_length(from->sa_family));
    return true;
}

const char *ucs_sockaddr_parse(const char *text, const char *port, ucs_sockaddr_t *address)
{
    const char *end = port ? strchr(text, '\0') : strrchr(text, ':');
    if (!end || end == text)
        return "it is not HOST:PORT";
    port = port ? port : end + 1;
    char host[NI_MAXHOST], *rest;
    unsigned long number = strtoul(port, &rest, 10);
    if (*port < '0' || *port > '9' || *rest || !number || number > UINT16_MAX)
        return "a port is a number from 1 to 65535";
    bool bracketed = *text == '[' && end[-1] == ']';
    if (end - text >= (ptrdiff_t)sizeof host)
        return "the host's name is too long";
    snprintf(host, sizeof host, "%.*s", (int)(end - text) - 2 * bracketed, text + bracketed);

    struct addrinfo *found;
    int error = getaddrinfo(host, port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
    if (error)
        return gai_strerror(error);
    const struct addrinfo *best = found;
    while (best->ai_next && best->ai_family != AF_INET)
        best = best->ai_next;
    best = best->ai_family == AF_INET ? best : found;
    bool is_ip = ucs_sockaddr_set(address, best->ai_addr, best->ai_addrlen);
    freeaddrinfo(found);
    return is_ip ? NULL : "it has no IP address";
}

bool ucs_sockaddr_equal(const ucs_sockaddr_t *a, const ucs_sockaddr_t *b)
{
    if (a->any.sa_family != b->any.sa_family || a->v4.sin_port != b->v4.sin_port)
        return false;
    return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
                                       : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

ucs_sockaddr_text_t ucs_sockaddr_text(const ucs_sockaddr_t *address)
{
    bool v4 = address->any.sa_family == AF_INET;
    char host[INET6_ADDRSTRLEN] = "?";
    inet_ntop(address->any.sa_family,
              v4 ? (const void *)&address->v4.sin_addr : (const void *)&address->v6.sin6_addr, host,
              sizeof host);
    ucs_sockaddr_text_t result;
    snprintf(result.text, sizeof result.text, v4 ? "%s:%hu" : "[%s]:%hu", host,
             ntohs(address->v4.sin_port));
    return result;
}

void ucs_socket_tune(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

void ucs_socket_close(int *fd)
{
    if (*fd >= 0)
        ucs_withheld_close(*fd);
    *fd = -1;
}

void ucs_watch_close(ucs_watch_t *watch)
{
    ucs_watch_stop(watch);
    ucs_socket_close(&watch->fd);
}

/* Accepted sockets inherit these options. A port whose last connections still wait out their time
 * can be bound again only if they too had SO_REUSEADDR. */
static int socket_open(sa_family_t family, const ucs_sockaddr_t *local)
{
    ucs_withhold_begin();
    int fd = ucs_withhold(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_TCP));
    if (fd < 0)
        return -1;
    ucs_socket_tune(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    ucs_socket_tune(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (family == AF_INET6)
        ucs_socket_tune(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (local && bind(fd, &local->any, sockaddr_length(local->any.sa_family)))
        ucs_socket_close(&fd);
    return fd;
}

int ucs_socket_listen(const ucs_sockaddr_t *address, ucs_range_t ports)
{
    ucs_sockaddr_t local = *address;
    for (unsigned port = ports.first;; port++) {
        local.v4.sin_port = htons(port); /* sin6_port lies at the same place */
        int fd = socket_open(local.any.sa_family, &local);
        if (fd >= 0 && listen(fd, INT_MAX))
            ucs_socket_close(&fd);
        if (fd >= 0 || (errno != EADDRINUSE && errno != EACCES) || port >= ports.last)
            return fd;
    }
}

int ucs_socket_accept(int listener)
{
    ucs_withhold_begin();
    return ucs_withhold(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

static int start_connect(int fd, const ucs_sockaddr_t *remote)
{
    if (fd >= 0 && connect(fd, &remote->any, sockaddr_length(remote->any.sa_family)) &&
        errno != EINPROGRESS)
        ucs_socket_close(&fd);
    return fd;
}

int ucs_socket_connect(const ucs_sockaddr_t *remote, const ucs_sockaddr_t *local)
{
    return start_connect(socket_open(remote->any.sa_family, local), remote);
}

int ucs_socket_connect_within(const ucs_sockaddr_t *remote, int hops)
{
    int fd = socket_open(remote->any.sa_family, NULL);
    if (fd >= 0) {
        ucs_socket_tune(fd, IPPROTO_IP, IP_TTL, hops);
        ucs_socket_tune(fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, hops);
    }
    return start_connect(fd, remote);
}

ucs_sockaddr_t ucs_socket_local(int fd)
{
    ucs_sockaddr_t address = { .v6 = { .sin6_family = AF_UNSPEC } };
    getsockname(fd, &address.any, &(socklen_t){ sizeof address });
    return address;
}

ucs_sockaddr_t ucs_socket_remote(int fd)
{
    ucs_sockaddr_t address = { .v6 = { .sin6_family = AF_UNSPEC } };
    getpeername(fd, &address.any, &(socklen_t){ sizeof address });
    return address;
}

void ucs_socket_keep_alive(int fd, uint64_t timeout)
{
    /* The kernel counts whole seconds, up to 32767. Probes fill the second half of the time. */
    int seconds = ucs_max(ucs_min(timeout / UCS_SEC, INT16_MAX), 2);
    int probes = ucs_min(seconds / 2, 5), interval = seconds / 2 / probes;
    ucs_socket_tune(fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds - probes * interval);
    ucs_socket_tune(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    ucs_socket_tune(fd, IPPROTO_TCP, TCP_KEEPCNT, probes);
    ucs_socket_tune(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    /* Probes of a full window would else back off until they are two minutes apart. */
    ucs_socket_tune(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, 1000 * ucs_max(ucs_min(seconds / 4, 120), 1));
}

void ucs_socket_limit_wait(int fd, uint64_t timeout)
{
    ucs_socket_tune(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, ucs_min(timeout / UCS_MSEC, INT_MAX));
}

ucs_status_t ucs_socket_status(int error)
{
    bool cut = error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH ||
               error == EHOSTDOWN || error == ENETDOWN;
    return cut ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_CONNECTION_RESET;
}

static ucs_status_t advance(ssize_t moved, size_t length, size_t *done)
{
    if (moved > 0)
        *done += moved;
    else if (moved == 0)
        errno = ECONNRESET;
    if (moved <= 0 && errno != EAGAIN && errno != EINTR)
        return ucs_socket_status(errno);
    return *done == length ? UCS_OK : UCS_INPROGRESS;
}

ucs_status_t ucs_socket_send(int fd, const void *record, size_t length, size_t *done)
{
    if (*done == length)
        return UCS_OK;
    return advance(send(fd, (const char *)record + *done, length - *done, MSG_NOSIGNAL), length,
                   done);
}

ucs_status_t ucs_socket_receive(int fd, void *record, size_t length, size_t *done)
{
    if (*done == length)
        return UCS_OK;
    return advance(recv(fd, (char *)record + *done, length - *done, 0), length, done);
}
