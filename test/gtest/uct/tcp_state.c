/* For tests that look at a tcp endpoint's socket. Its header is not C++. */
#include "uct/tcp/tcp.h"

int tcp_socket_of(uct_ep_t *ep);

int tcp_socket_of(uct_ep_t *ep)
{
    return tcp_ep(ep)->fd;
}
