/* For the tests, since shm.h is no C++. */
#include "uct/shm/shm.h"

bool next_poll_pauses(const uct_iface_t *iface);
bool next_wait_watches(const uct_iface_t *iface);
void set_ring_is_quick(uct_iface_t *iface, bool is_quick);
unsigned long_rings(const uct_iface_t *iface);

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
