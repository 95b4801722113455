/* Library objects and settings. */
#include "ucc/lib.h"

#include "ucc/mpi.h"
#include "ucc/request.h"
#include "ucc/select.h"

#include <stdlib.h>

void ucc_get_version(unsigned *major, unsigned *minor, unsigned *release)
{
    if (major)
        *major = UCC_API_MAJOR;
    if (minor)
        *minor = UCC_API_MINOR;
    if (release)
        *release = 0;
}

const char *ucc_get_version_string(void)
{
    return UCC_VERSION_STRING;
}

static void config_close(ucc_config_t *config)
{
    ucs_settings_free(config->settings);
    free(config->prefix);
}

/* Copies `model`, or without one reads the file and the environment. */
static ucc_status_t config_open(ucc_config_t *config, const ucs_settings_t *model,
                                const char *prefix, const char *file)
{
    *config = (ucc_config_t){ .prefix = prefix ? strdup(prefix) : NULL };
    ucs_status_t status = UCS_ERR_NO_MEMORY;
    if (config->prefix || !prefix)
        status = model ? ucs_settings_clone(model, &config->settings)
                       : ucs_settings_read(prefix, file, &config->settings);
    if (status != UCS_OK)
        config_close(config);
    return ucc_status_from_ucs(status);
}

static ucc_status_t config_make(const ucs_settings_t *model, const char *prefix, const char *file,
                                ucc_config_t **made)
{
    ucc_config_t *config = malloc(sizeof *config);
    ucc_status_t status = config ? config_open(config, model, prefix, file) : UCC_ERR_NO_MEMORY;
    if (status == UCC_OK)
        *made = config;
    else
        free(config);
    return status;
}

ucc_status_t ucc_lib_config_read(const char *prefix, const char *filename, ucc_lib_config_h *config)
{
    return config ? config_make(NULL, prefix, filename, config) : ucc_fail_null(__func__);
}

ucc_status_t ucc_lib_config_modify(ucc_lib_config_h config, const char *name, const char *value)
{
    if (!config || !name || !value)
        return ucc_fail_null(__func__);
    return ucc_status_from_ucs(ucs_settings_modify(config->settings, UCS_FAMILY_UCC, name, value));
}

void ucc_lib_config_print(ucc_lib_config_h config, FILE *stream, const char *title,
                          ucc_config_print_flags_t flags)
{
    /* The two sets of flags have the same values. */
    if (config && stream)
        ucs_settings_print(config->settings, UCS_FAMILY_UCC, stream, title,
                           (ucs_config_print_flags_t)flags, NULL);
}

void ucc_lib_config_release(ucc_lib_config_h config)
{
    if (config)
        config_close(config);
    free(config);
}

ucc_status_t ucc_context_config_read(ucc_lib_h lib, const char *filename,
                                     ucc_context_config_h *config)
{
    if (!lib || !config)
        return ucc_fail_null(__func__);
    ucc_config_t *made = NULL;
    ucc_status_t status =
        config_make(filename ? NULL : lib->config.settings, lib->config.prefix, filename, &made);
    *config = (ucc_context_config_h)made;
    return status;
}

ucc_status_t ucc_context_config_modify(ucc_context_config_h config, const char *component,
                                       const char *name, const char *value)
{
    if (!config || !name || !value)
        return ucc_fail_null(__func__);
    /* "tl/ucp" and "TUNE" stand for TL_UCP_TUNE. */
    char whole[256];
    snprintf(whole, sizeof whole, "%s%s%s", component ? component : "", component ? "_" : "", name);
    for (char *slash; (slash = strchr(whole, '/'));)
        *slash = '_';
    return ucc_lib_config_modify((ucc_config_t *)config, whole, value);
}

void ucc_context_config_print(ucc_context_config_h config, FILE *stream, const char *title,
                              ucc_config_print_flags_t flags)
{
    ucc_lib_config_print((ucc_config_t *)config, stream, title, flags);
}

void ucc_context_config_release(ucc_context_config_h config)
{
    ucc_lib_config_release((ucc_config_t *)config);
}

ucc_status_t ucc_init_version(unsigned api_major, unsigned api_minor,
                              const ucc_lib_params_t *params, ucc_lib_config_h config,
                              ucc_lib_h *made)
{
    if (!params || !made)
        return ucc_fail_null(__func__);
    if (api_major != UCC_API_MAJOR)
        return ucc_fail(UCC_ERR_NOT_SUPPORTED, "the program was built for UCC %u.%u, not %s",
                        api_major, api_minor, UCC_VERSION_STRING);
    ucc_thread_mode_t mode =
        params->mask & UCC_LIB_PARAM_FIELD_THREAD_MODE ? params->thread_mode : UCC_THREAD_SINGLE;
    if ((unsigned)mode > UCC_THREAD_MULTIPLE)
        return ucc_fail(UCC_ERR_INVALID_PARAM, "ucc_init: %d is no thread mode", mode);

    ucc_lib_t *lib = malloc(sizeof *lib);
    if (!lib)
        return UCC_ERR_NO_MEMORY;
    lib->thread_mode = mode;
    ucc_status_t status = config_open(&lib->config, config ? config->settings : NULL,
                                      config ? config->prefix : NULL, NULL);
    if (status == UCC_OK)
        *made = lib;
    else
        free(lib);
    return status;
}

ucc_status_t ucc_finalize(ucc_lib_h lib)
{
    if (!lib)
        return ucc_fail_null(__func__);
    config_close(&lib->config);
    free(lib);
    return UCC_OK;
}

ucc_status_t ucc_lib_get_attr(ucc_lib_h lib, ucc_lib_attr_t *attr)
{
    if (!lib || !attr)
        return ucc_fail_null(__func__);
    if (attr->mask & UCC_LIB_ATTR_FIELD_THREAD_MODE)
        attr->thread_mode = lib->thread_mode;
    if (attr->mask & UCC_LIB_ATTR_FIELD_COLL_TYPES) {
        attr->coll_types = ucc_offered_collectives();
        if (lib->config.settings->ucc_offer == UCS_OFFER_REDUCTIONS)
            attr->coll_types &= UCC_SAFE_FOR_MPI;
    }
    if (attr->mask & UCC_LIB_ATTR_FIELD_REDUCTION_TYPES)
        attr->reduction_types = UCC_MASK(UCC_OP_LAST);
    if (attr->mask & UCC_LIB_ATTR_FIELD_SYNC_TYPE)
        attr->sync_type = UCC_NO_SYNC_COLLECTIVES;
    return UCC_OK;
}
