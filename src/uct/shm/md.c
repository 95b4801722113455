/* The shm memory domain: peers map the host memory that Weft allocated, and use it in place. */
#include "ucs/log.h"
#include "ucs/share.h"
#include "ucs/unix.h"
#include "uct/shm/shm.h"

#include <stdlib.h>

typedef struct {
    ucs_share_t share;
    uint64_t offset;
} shm_key_t;

ucs_status_t shm_md_open(const ucs_settings_t *settings, uct_md_t **md, const char **why)
{
    static atomic_flag told = ATOMIC_FLAG_INIT;
    const bool is_quick = ucs_cpu_overwrites_quickly();

    if (!ucs_unix_tells_users_apart()) {
        *why =
            "this user namespace does not map the process's own user, so others would pass for it";
        if (!atomic_flag_test_and_set(&told))
            ucs_log_warn("shm is off: %s", *why);
        return UCS_ERR_NO_DEVICE;
    }
    return uct_md_clone(&(uct_md_t){ .transport = &uct_shm,
                                     .settings = settings,
                                     .device = "memory",
                                     .memory_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
                                     .segments_only = true,
                                     .overwrites = is_quick,
                                     .bypasses = !is_quick && ucs_cpu_has_clusters(),
                                     .message = { 200, is_quick ? 0.02 : 0.125 },
                                     .direct = { 20, is_quick ? 0.016 : 0.05 },
                                     .max_message = RING_MAX_MESSAGE,
                                     .fragment = is_quick ? RING_MAX_MESSAGE : SHM_FRAGMENT },
                        md);
}

ucs_status_t shm_reg(uct_md_t *md, const uct_region_t *region, void **registration, uct_key_t *key)
{
    (void)md;
    if (!region->segment)
        return UCS_ERR_UNSUPPORTED;

    ucs_share_t *share = malloc(sizeof *share);
    ucs_status_t status = share ? ucs_share_offer(region->segment, share) : UCS_ERR_NO_MEMORY;
    if (status != UCS_OK) {
        free(share);
        return status;
    }
    shm_key_t packed = { *share, (char *)region->address - (char *)region->segment->address };
    key->length = sizeof packed;
    memcpy(key->bytes, &packed, sizeof packed);
    *registration = share;
    return UCS_OK;
}

void shm_dereg(uct_md_t *md, void *registration)
{
    (void)md;
    ucs_share_withdraw(registration);
    free(registration);
}

ucs_status_t shm_attach(uct_md_t *md, const uct_region_t *remote, const uct_key_t *key,
                        ucs_memory_t local, uct_mapping_t *mapping)
{
    shm_key_t packed;

    (void)md, (void)local;
    if (key->length != sizeof packed)
        return UCS_ERR_INVALID_PARAM;
    memcpy(&packed, key->bytes, sizeof packed);

    if (!mapping->state) {
        mapping->state = malloc(sizeof(ucs_import_t));
        if (!mapping->state)
            return UCS_ERR_NO_MEMORY;
        ucs_import_open(mapping->state, &packed.share);
    }
    ucs_import_t *import = mapping->state;
    ucs_status_t status = ucs_import_test(import);
    if (status != UCS_OK)
        return status;

    size_t size = import->segment.size;
    if (packed.offset > size || remote->length > size - packed.offset)
        return UCS_ERR_INVALID_PARAM;
    mapping->address = (char *)import->segment.address + packed.offset;
    return UCS_OK;
}

void shm_detach(uct_mapping_t *mapping)
{
    if (mapping->state)
        ucs_import_close(mapping->state);
    free(mapping->state);
    *mapping = (uct_mapping_t){ 0 };
}
