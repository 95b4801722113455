/* An intrusive circular list. The head is a link that belongs to no element. */
#ifndef UCS_LIST_H
#define UCS_LIST_H

#include "ucs/base.h"

typedef struct ucs_list {
    struct ucs_list *next, *prev;
} ucs_list_t;

UCS_INLINE void ucs_list_init(ucs_list_t *head)
{
    head->next = head->prev = head;
}

UCS_INLINE bool ucs_list_is_empty(const ucs_list_t *head)
{
    return head->next == head;
}

UCS_INLINE void ucs_list_append(ucs_list_t *head, ucs_list_t *link)
{
    ucs_list_t *last = head->prev;
    link->next = head;
    link->prev = last;
    last->next = head->prev = link;
}

UCS_INLINE void ucs_list_remove(ucs_list_t *link)
{
    ucs_list_t *next = link->next, *prev = link->prev;
    prev->next = next;
    next->prev = prev;
}

/* Moves a link, which is on some list or initialised, to the end of `head`. */
UCS_INLINE void ucs_list_move(ucs_list_t *head, ucs_list_t *link)
{
    ucs_list_remove(link);
    ucs_list_append(head, link);
}

/* Removes a link and leaves it initialised, so that removing it again is harmless. */
UCS_INLINE void ucs_list_detach(ucs_list_t *link)
{
    ucs_list_remove(link);
    ucs_list_init(link);
}

/* Makes `head`, which need not be initialised, the head of all that `from` had. */
UCS_INLINE void ucs_list_take_all(ucs_list_t *head, ucs_list_t *from)
{
    ucs_list_append(from, head);
    ucs_list_detach(from);
}

/* Moves the links from `first` to `last`, of one list, to the end of `head`. */
UCS_INLINE void ucs_list_move_range(ucs_list_t *head, ucs_list_t *first, ucs_list_t *last)
{
    first->prev->next = last->next;
    last->next->prev = first->prev;
    first->prev = head->prev;
    head->prev->next = first;
    last->next = head;
    head->prev = last;
}

#define ucs_list_first(head, type, member) ucs_container_of((head)->next, type, member)

// NOLINTBEGIN(bugprone-macro-parentheses): `link` is being declared
#define ucs_list_for_each(link, head)                                                              \
    for (ucs_list_t *link = (head)->next; (link) != (head); (link) = (link)->next)

/* The body may remove `link`, but no other element. */
#define ucs_list_for_each_safe(link, head)                                                         \
    for (ucs_list_t *link = (head)->next, *link##_next = (link)->next; (link) != (head);           \
         (link) = link##_next, link##_next = (link)->next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
