#include "ucs/inspect.h"

#include "ucs/log.h"
#include "ucs/socket.h"
#include "ucs/system.h"
#include "ucs/unix.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

/* Bounds the time for which a list keeps the helper thread. */
#define MOST_COUNTED 10000

/* Under the helper's lock. */
static ucs_list_t subjects = { &subjects, &subjects };
static ucs_watch_t listener = { .fd = -1 };

bool ucs_report_read(const ucs_report_t *report, void *to, const void *from, size_t size)
{
    return pread(report->memory, to, size, (off_t)(uintptr_t)from) == (ssize_t)size;
}

void ucs_report_list(ucs_report_t *report, const ucs_list_t *head, size_t most, const char *indent,
                     void (*describe)(ucs_report_t *report, const ucs_list_t *link))
{
    const ucs_list_t *previous = head;
    size_t count = 0;
    ucs_list_t link;

    if (!ucs_report_read(report, &link, head, sizeof link))
        return;
    for (; link.next != head && count < MOST_COUNTED; count++) {
        const ucs_list_t *at = link.next;
        if ((uintptr_t)at % _Alignof(ucs_list_t) ||
            !ucs_report_read(report, &link, at, sizeof link) || link.prev != previous) {
            ucs_strbuf_add(&report->text, "%s(this list is changing)\n", indent);
            return;
        }
        if (count < most)
            describe(report, at);
        previous = at;
    }
    if (count > most)
        ucs_strbuf_add(&report->text, "%sand %s%zu more\n", indent,
                       link.next == head ? "" : "over ", count - most);
}

ucs_strbuf_t ucs_inspect_report(void)
{
    ucs_report_t report = { .memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC) };

    if (report.memory < 0) {
        ucs_strbuf_add(&report.text, "the process cannot read its own /proc/self/mem: %m\n");
        return report.text;
    }
    ucs_helper_lock();
    ucs_list_for_each (link, &subjects) {
        const ucs_subject_t *subject = ucs_container_of(link, ucs_subject_t, link);
        subject->describe(&report, subject);
    }
    ucs_helper_unlock();
    close(report.memory);
    /* It quotes the names of other hosts, which must not steer a terminal. */
    for (size_t i = 0; i < report.text.length; i++)
        if (iscntrl((unsigned char)report.text.text[i]) && report.text.text[i] != '\n')
            report.text.text[i] = '?';
    return report.text;
}

static void answer(int caller)
{
    ucs_strbuf_t text = ucs_inspect_report();
    int file = memfd_create("weft-report", MFD_CLOEXEC);

    if (file >= 0) {
        if (pwrite(file, ucs_strbuf_text(&text), text.length, 0) >= 0)
            ucs_unix_send(caller, "", 1, file);
        close(file);
    }
    ucs_strbuf_free(&text);
}

static void listener_ready(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    for (int caller; ucs_unix_accept(watch->fd, &caller, NULL) == UCS_OK; close(caller))
        answer(caller);
}

static void forget_in_child(void)
{
    ucs_list_for_each_safe (link, &subjects) {
        ucs_subject_t *subject = ucs_container_of(link, ucs_subject_t, link);
        subject->tally = NULL;
        ucs_subject_withdraw(subject);
    }
}

static void tally_once(ucs_subject_t *subject)
{
    if (subject->tally)
        subject->tally(subject);
    subject->tally = NULL;
}

static void tally_the_rest(void)
{
    ucs_helper_lock();
    ucs_list_for_each (link, &subjects)
        tally_once(ucs_container_of(link, ucs_subject_t, link));
    ucs_helper_unlock();
}

/* Edge-triggered, or a caller for whom there is no descriptor would make the helper spin. */
static void open_listener(void)
{
    uint64_t name = (uint64_t)UCS_INSPECT_MARK << UCS_INSPECT_SHIFT |
                    (ucs_random() & UCS_MASK(UCS_INSPECT_SHIFT));

    listener.ready = listener_ready;
    if (ucs_unix_listen(name, &listener.fd) != UCS_OK ||
        ucs_watch_start(&listener, EPOLLIN | EPOLLET) != UCS_OK)
        ucs_watch_close(&listener);
}

void ucs_subject_enter(ucs_subject_t *subject,
                       void (*describe)(ucs_report_t *report, const ucs_subject_t *subject),
                       void (*tally)(const ucs_subject_t *subject))
{
    static ucs_fork_guard_t guard = { forget_in_child };
    static bool is_exit_watched;

    ucs_helper_lock();
    ucs_helper_on_fork(&guard);
    subject->describe = describe;
    subject->tally = tally;
    if (tally && !is_exit_watched)
        is_exit_watched = !atexit(tally_the_rest);
    ucs_list_append(&subjects, &subject->link);
    if (listener.fd < 0)
        open_listener();
    ucs_helper_unlock();
}

void ucs_subject_withdraw(ucs_subject_t *subject)
{
    ucs_helper_lock();
    tally_once(subject);
    if (subject->describe)
        ucs_list_remove(&subject->link);
    subject->describe = NULL;
    if (ucs_list_is_empty(&subjects))
        ucs_watch_close(&listener);
    ucs_helper_unlock();
}
