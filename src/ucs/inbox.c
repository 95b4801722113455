#include "ucs/inbox.h"

#include "ucs/withhold.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

bool ucs_inbox_open(ucs_inbox_t *inbox, int *set)
{
    ucs_list_init(&inbox->news);
    *set = epoll_create1(EPOLL_CLOEXEC);
    ucs_withhold_begin(); /* or a child that closes what it inherited would ring it */
    inbox->bell = ucs_withhold(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    return *set >= 0 && inbox->bell >= 0 &&
           !epoll_ctl(*set, EPOLL_CTL_ADD, inbox->bell, &(struct epoll_event){ .events = EPOLLIN });
}

void ucs_inbox_post(ucs_inbox_t *inbox, ucs_list_t *link)
{
    if (link)
        ucs_list_move(&inbox->news, link);
    if (!__atomic_exchange_n(&inbox->is_rung, true, __ATOMIC_RELAXED))
        eventfd_write(inbox->bell, 1);
}

ucs_list_t *ucs_inbox_take(ucs_inbox_t *inbox)
{
    ucs_list_t *link = inbox->news.next;
    if (link != &inbox->news) {
        ucs_list_detach(link);
        return link;
    }
    eventfd_read(inbox->bell, &(eventfd_t){ 0 });
    __atomic_store_n(&inbox->is_rung, false, __ATOMIC_RELAXED);
    return NULL;
}
