/* For the tests, since shm.h is no C++. */
#include "uct/shm/shm.h"

bool next_poll_pauses(const uct_iface_t *iface);
bool next_wait_watches(const uct_iface_t *iface);
void set_ring_is_quick(uct_iface_t *iface, bool is_quick);
unsigned long_rings(const uct_iface_t *iface);
uint64_t keep_wiping(uct_ep_t *ep);

bool next_poll_pauses(const uct_iface_t *iface)
{
    return ((const shm_iface_t *)iface)->caught_up;
}

bool next_wait_watches(const uct_iface_t *iface)
{
    return stay_watches(&((const shm_iface_t *)iface)->stay);
}

void set_ring_is_quick(uct_iface_t *iface, bool is_quick)
{
    ((shm_iface_t *)iface)->overwrites = is_quick;
}

unsigned long_rings(const uct_iface_t *iface)
{
    return ((const shm_iface_t *)iface)->long_rings;
}

/* As if its reader were on another die. Gives the end of the last wipe. */
uint64_t keep_wiping(uct_ep_t *ep)
{
    ring_writer_t *writer = &((shm_ep_t *)ep)->writer;

    writer->next_wipe = 0;
    writer->is_distant = true;
    return writer->wiped;
}
