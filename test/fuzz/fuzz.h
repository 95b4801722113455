/* What the fuzz targets share. A target fails by a sanitizer's report, or through require(). */
#ifndef TEST_FUZZ_H
#define TEST_FUZZ_H

#include "ucs/base.h"

#include <ucp/api/ucp.h>

/* The bytes that are left. Past its end an input reads as zeros. */
typedef struct input {
    const uint8_t *data;
    size_t size;
} input_t;

void require(bool holds, const char *what);

uint8_t take_byte(input_t *input);
/* The rest as a string, for the caller to free. */
char *take_text(input_t *input);
/* Changes a few bytes of a genuine record, so that most inputs get past its first checks. */
void damage(input_t *input, void *record, size_t size);

/* The one context for that UCX_TLS. */
ucp_context_h context_for(const char *transports);
ucp_worker_h worker_open(const char *transports);
/* One that connects at once. NULL if the address is refused. */
ucp_ep_h ep_to_address(ucp_worker_h worker, const void *address);
ucp_ep_h ep_to_worker(ucp_worker_h worker, ucp_worker_h peer);

/* Makes the verbs transport use one device that is simulated in this process. */
void simulate_device(void);
/* A flag of its sends: this one is the forger's own, and counts against no limit. */
#define FORGED_SEND (1u << 30)

void fuzz_sockaddr(input_t *input), fuzz_report(input_t *input);
void fuzz_setting(input_t *input), fuzz_conf(input_t *input), fuzz_tune(input_t *input);
void fuzz_address(input_t *input), fuzz_key(input_t *input), fuzz_id(input_t *input);
void fuzz_greeting(input_t *input);
void fuzz_shm(input_t *input), fuzz_tcp(input_t *input), fuzz_verbs(input_t *input);
void fuzz_card(input_t *input), fuzz_control(input_t *input);

#endif
