#ifndef UCC_ARGUMENTS_H
#define UCC_ARGUMENTS_H

#include "ucc/lib.h"
#include "ucc/recipe.h"
#include "ucc/request.h"

/* A request that the program made. */
typedef struct ucc_collective {
    ucc_request_t request;
    /* The blocks of a V form: allocated, or else NULL and in `few_tables`. */
    ucc_range_t *tables;
    ucc_range_t few_tables[2 * UCC_FEW_RANKS];
    ucc_recipe_t recipe;
} ucc_collective_t;

UCS_INLINE ucc_collective_t *ucc_collective_of(ucc_request_t *request)
{
    return ucs_container_of(request, ucc_collective_t, request);
}

UCS_INLINE uint64_t ucc_arguments_flags(const ucc_coll_args_t *args)
{
    return args->mask & UCC_COLL_ARGS_FIELD_FLAGS ? args->flags : 0;
}

/* Fills in the `call`, `kernel`, `tables` and `detour` of a collective that has its team, and adds
 * to its `recipe`. It logs what is wrong. The last two are the caller's to free even then. */
ucc_status_t ucc_arguments_read(const ucc_coll_args_t *args, ucc_request_t *request);

#define ucc_refuse(...) ucc_fail(UCC_ERR_INVALID_PARAM, "ucc_collective_init: " __VA_ARGS__)

/* UCC_ERR_NOT_SUPPORTED. Programs try a collective and fall back, so this is no error to log. */
ucc_status_t ucc_decline(const char *reason) __attribute__((cold));

#endif
