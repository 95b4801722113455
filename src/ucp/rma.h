/* What puts, gets and atomics share. */
#ifndef UCP_RMA_H
#define UCP_RMA_H

#include "ucp/rkey.h"

/* The place of a remote range in this process, if the operation may simply be done there now. */
UCS_INLINE char *ucp_rma_view(const struct ucp_ep *ep, const struct ucp_rkey *rkey,
                              uint64_t address, size_t length, unsigned access)
{
    if (ucs_unlikely(!rkey->host_view || ep->rma_issued != ep->rma_confirmed ||
                     ep->status != UCS_OK || access & ~rkey->access || !ucp_rkey_is_of(rkey, ep) ||
                     !ucp_region_holds(&rkey->region, address, length)))
        return NULL;
    return rkey->host_view + (address - (uintptr_t)rkey->region.address);
}

/* Checks the access, and starts a request whose data is open. Its step begins with
 * ucp_rma_may_run(). The result is as from ucp_request_start(). */
ucs_status_t ucp_rma_start(ucp_request_t *request, ucp_ep_h ep, ucp_rkey_h rkey, uint64_t address,
                           size_t length, unsigned access, ucp_step_t step);

/* For a put or get that only a flush will wait for: does it without a request, if it is short and
 * goes by cma. False if it has done nothing; else `status` is the call's. */
bool ucp_rma_start_unwatched(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                             ucp_rkey_h rkey, bool writes, ucs_status_t *status);

/* `ahead` counts the operations that this one cannot overtake. Anything but UCS_OK is the step's
 * result. Only now is the peer sure to be known. */
UCS_INLINE ucs_status_t ucp_rma_may_run(const ucp_request_t *request, uint64_t ahead)
{
    if (request->exchange.rma_mark > ahead)
        return UCS_ERR_NO_RESOURCE;
    return ucp_rkey_check_owner(request->exchange.rkey, request->ep);
}

/* For the step of one that goes as a message. Until it has a place, it is not yet counted. */
UCS_INLINE void ucp_rma_needs_target(ucp_request_t *request, bool is_answered)
{
    request->exchange.is_unconfirmed |= !is_answered;
    request->ep->annex->rma_served = request->ep->rma_issued + (request->place == UCP_PLACE_NONE);
}

#endif
