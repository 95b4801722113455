#include "ucs/alarm.h"

#include "ucs/clock.h"
#include "ucs/log.h"
#include "ucs/socket.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

static void alarm_ready(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    ucs_alarm_t *alarm = ucs_container_of(watch, ucs_alarm_t, watch);
    uint64_t expirations;
    if (read(watch->fd, &expirations, sizeof expirations) < 0)
        return;
    alarm->due = UINT64_MAX;
    alarm->ring(alarm, ucs_now());
}

ucs_status_t ucs_alarm_open(ucs_alarm_t *alarm, ucs_alarm_ring_t ring)
{
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (fd < 0)
        return ucs_fail_errno("cannot create a timer");
    *alarm = (ucs_alarm_t){ { .fd = fd, .ready = alarm_ready }, ring, UINT64_MAX };
    return ucs_watch_start(&alarm->watch, EPOLLIN);
}

void ucs_alarm_set(ucs_alarm_t *alarm, uint64_t due)
{
    if (due >= alarm->due)
        return;
    alarm->due = due;
    struct itimerspec time = { .it_value = { due / UCS_SEC, due % UCS_SEC } };
    timerfd_settime(alarm->watch.fd, TFD_TIMER_ABSTIME, &time, NULL);
}

void ucs_alarm_close(ucs_alarm_t *alarm)
{
    if (!alarm->ring)
        return;
    ucs_watch_close(&alarm->watch);
    alarm->ring = NULL;
}
