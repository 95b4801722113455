/* How `ucx_info --pid` learns what a live process waits for. While the process has subjects, the
 * helper thread answers each connection of the same user to a Unix socket with a file of text.
 *
 * The program may be anywhere meanwhile: computing, asleep, or changing a subject that has no lock.
 * So a subject is never touched, but copied in a way that cannot fault. That costs the program
 * nothing, and is exact while it waits. A copy may be torn: trust no index, string or bool in it.
 */
#ifndef UCS_INSPECT_H
#define UCS_INSPECT_H

#include "ucs/list.h"
#include "ucs/strbuf.h"

#include <stdio.h>
#include <stdlib.h>

/* The socket's name is random, but for its top bits. */
#define UCS_INSPECT_MARK 0x1a5bec
#define UCS_INSPECT_SHIFT 40

/* The name of such a socket in a line of /proc/net/unix, or 0. */
static inline uint64_t ucs_inspect_socket_in(const char *line, char inode[32])
{
    char digits[17];
    if (sscanf(line, "%*s %*s %*s %*s %*s %*s %31s @weft-%16s", inode, digits) != 2)
        return 0;
    uint64_t name = strtoull(digits, NULL, 16);
    return name >> UCS_INSPECT_SHIFT == UCS_INSPECT_MARK ? name : 0;
}

typedef struct ucs_report {
    ucs_strbuf_t text;
    int memory;
} ucs_report_t;

typedef struct ucs_subject {
    ucs_list_t link;
    /* Runs as a watch's callback does. NULL while the subject is not entered. */
    void (*describe)(ucs_report_t *report, const struct ucs_subject *subject);
    /* Logs what it has counted, once: when it is withdrawn, or else at exit, while other threads
     * may still use it. So it reads only counters and constants. May be NULL. */
    void (*tally)(const struct ucs_subject *subject);
} ucs_subject_t;

typedef struct {
    uint64_t calls, bytes;
} ucs_count_t;

UCS_INLINE void ucs_count(ucs_count_t *count, size_t bytes)
{
    count->calls++;
    count->bytes += bytes;
}

/* A process that cannot be inspected works all the same, so a failure is only logged. */
void ucs_subject_enter(ucs_subject_t *subject,
                       void (*describe)(ucs_report_t *report, const ucs_subject_t *subject),
                       void (*tally)(const ucs_subject_t *subject));
/* Accepts a subject that is zeroed, or was inherited through fork. */
void ucs_subject_withdraw(ucs_subject_t *subject);

/* What the process answers, for the caller to free. It holds no control character but line ends. */
ucs_strbuf_t ucs_inspect_report(void);

/* False if `from` is not all readable. */
bool ucs_report_read(const ucs_report_t *report, void *to, const void *from, size_t size);

/* The same for a member of an object whose address is from a copy, and so may be anything. */
#define ucs_report_member(report, to, object, member)                                              \
    ucs_report_read(report, to,                                                                    \
                    (const void *)((uintptr_t)(object) + offsetof(__typeof__(*(object)), member)), \
                    sizeof *(to))

/* Calls `describe` with the links of the first `most` elements, and adds a line that counts the
 * rest, after `indent`. */
void ucs_report_list(ucs_report_t *report, const ucs_list_t *head, size_t most, const char *indent,
                     void (*describe)(ucs_report_t *report, const ucs_list_t *link));

#endif
