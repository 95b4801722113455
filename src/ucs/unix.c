#include "ucs/unix.h"

#include "ucs/backlog.h"
#include "ucs/log.h"
#include "ucs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define UNMAPPED_USER 65534
#define STRANGERS_AT_ONCE 64 /* so that a flood of them cannot keep the caller */

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} one_descriptor_t;

static ucs_status_t failure(const char *action)
{
    ucs_status_t status = ucs_status_from_errno(errno);
    bool expected = status == UCS_ERR_NO_RESOURCE || status == UCS_ERR_UNREACHABLE ||
                    status == UCS_ERR_CONNECTION_RESET;
    return expected ? status : ucs_fail_errno("cannot %s a Unix socket", action);
}

static socklen_t address_of(uint64_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    int length = sprintf(address->sun_path + 1, "weft-%016" PRIx64, name);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

bool ucs_unix_tells_users_apart(void)
{
    if (geteuid() != UNMAPPED_USER)
        return true;
    /* Its last number counts the users of a range, and only one range can hold them all. */
    return strstr(ucs_read_line("/proc/self/uid_map").text, " 4294967295");
}

static ucs_status_t refuse_user(void)
{
    static atomic_flag told = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&told))
        ucs_log_warn("shm is off for some peers on this host: they run as another user, and shared "
                     "memory joins only the processes of one");
    return UCS_ERR_REJECTED;
}

static bool is_same_user(int fd, pid_t *pid)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) || peer.uid != geteuid() ||
        !ucs_unix_tells_users_apart())
        return false;
    if (pid)
        *pid = peer.pid;
    return true;
}

static ucs_status_t close_unless_ok(ucs_status_t status, int *fd)
{
    if (status != UCS_OK && *fd >= 0) {
        close(*fd);
        *fd = -1;
    }
    return status;
}

ucs_status_t ucs_unix_listen(uint64_t name, int *fd)
{
    struct sockaddr_un address;
    socklen_t length = address_of(name, &address);
    *fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (*fd < 0 || bind(*fd, (struct sockaddr *)&address, length) || listen(*fd, INT_MAX))
        return close_unless_ok(failure("listen on"), fd);
    return UCS_OK;
}

ucs_status_t ucs_unix_connect(uint64_t name, int *fd, pid_t *pid)
{
    struct sockaddr_un address;
    socklen_t length = address_of(name, &address);
    ucs_status_t status = UCS_OK;
    *fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (*fd < 0 || connect(*fd, (struct sockaddr *)&address, length))
        status = failure("connect");
    else if (!is_same_user(*fd, pid))
        status = refuse_user();
    return close_unless_ok(status, fd);
}

ucs_status_t ucs_unix_accept(int listener, int *fd, pid_t *pid)
{
    /* Anyone may connect, so a stranger is no error of ours, and cannot fill the log. */
    for (int i = 0; i < STRANGERS_AT_ONCE; i++) {
        *fd = accept4(listener, NULL, NULL, SOCKET_FLAGS);
        if (*fd >= 0)
            ucs_backlog_moved();
        else if (!ucs_backlog_is_short(errno))
            return failure("accept on");
        else if (!ucs_backlog_wait(listener, "!", fd))
            return UCS_ERR_NO_RESOURCE;
        if (*fd < 0)
            return UCS_ERR_EXCEEDS_LIMIT;
        if (is_same_user(*fd, pid))
            return UCS_OK;
        ucs_log_debug("dropped a connection from another user");
        close_unless_ok(UCS_ERR_REJECTED, fd);
    }
    return UCS_ERR_NO_RESOURCE;
}

ucs_status_t ucs_unix_send(int fd, const void *data, size_t length, int passed)
{
    struct iovec piece = { (void *)data, length };
    struct msghdr message = { .msg_iov = &piece, .msg_iovlen = 1 };
    one_descriptor_t control = { .space = { 0 } };
    if (passed >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof passed);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? failure("send on") : UCS_OK;
}

bool ucs_unix_peek(int fd, void *data, size_t length)
{
    return recv(fd, data, length, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC) == (ssize_t)length;
}

static ucs_status_t check_packet(const struct msghdr *message, size_t received, bool takes_fd)
{
    if (received == 0)
        return UCS_ERR_CONNECTION_RESET;
    if (received != message->msg_iov->iov_len)
        return UCS_ERR_INVALID_PARAM;
    if (takes_fd && message->msg_flags & MSG_CTRUNC)
        return ucs_fail(UCS_ERR_EXCEEDS_LIMIT, "cannot take a peer's descriptor; if this process "
                                               "has too many open files, raise `ulimit -n`");
    return UCS_OK;
}

static bool has_no_descriptor_left(int fd)
{
    int trial = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return trial < 0 || close(trial);
}

ucs_status_t ucs_unix_receive(int fd, void *data, size_t length, int *passed)
{
    /* The kernel would drop the descriptor, and there is nobody left to tell. */
    if (passed && ucs_backlog_is_bequest(fd) && has_no_descriptor_left(fd)) {
        *passed = -1;
        return UCS_ERR_NO_RESOURCE;
    }
    struct iovec piece = { data, length };
    one_descriptor_t control;
    /* The kernel closes the descriptors for which there is no room. */
    struct msghdr message = { .msg_iov = &piece,
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = passed ? CMSG_LEN(sizeof(int)) : 0 };
    const int flags = MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC;
    ssize_t received = recvmsg(fd, &message, flags);
    /* A peer that closed with packets unread is reported once, ahead of those that it sent. */
    if (received < 0 && errno == ECONNRESET)
        received = recvmsg(fd, &message, flags);

    int descriptor = -1;
    const struct cmsghdr *header = received < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    ucs_status_t status =
        received < 0 ? failure("receive on") : check_packet(&message, received, passed != NULL);
    close_unless_ok(status, &descriptor);
    if (passed)
        *passed = descriptor;
    return status;
}
