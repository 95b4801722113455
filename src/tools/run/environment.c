/* What makes the loader, the MPI libraries and their launchers choose Weft. */
#include "tools/run/run.h"

#include "ucs/base.h"
#include "ucs/witness.h"

#include "config.h"

#include <ctype.h>
#include <err.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CORE "libweft.so.0"

/* Upstream's five share their insides, so they are replaced together. */
static const char *const ucx_libraries[] = { "libucp.so.0", "libuct.so.0", "libucs.so.0",
                                             "libucm.so.0", "libucc.so.1" };
/* A build has these only with support for their GPUs. */
static const char *const nccl_libraries[] = { "libnccl.so.2", "librccl.so.1" };

static const struct {
    const char *name, *value;
} mpi_defaults[] = {
    /* Naming the only choice makes Open MPI fail, instead of falling back in silence. */
    { "OMPI_MCA_pml", "ucx" },
    /* Some distributions exclude ucx here. Shared-memory windows need sm. */
    { "OMPI_MCA_osc", "ucx,sm" },
    /* Otherwise it accepts UCX only on Mellanox hardware. */
    { "OMPI_MCA_opal_common_ucx_tls", "any" },
    { "OMPI_MCA_opal_common_ucx_devices", "any" },
    /* Its collectives over UCC are off by default, and rank below its own. */
    { "OMPI_MCA_coll_ucc_enable", "1" },
    { "OMPI_MCA_coll_ucc_priority", "100" },
    /* It keeps a call from UCC on each rank that passes a derived type, and the others would wait
     * for that one for ever. Only in reductions must all pass the same type. Its own coll_ucc_cts
     * will not do: version 4 takes a name that it does not know for all. */
    { "OMPI_UCC_OFFER", "reductions" },
    /* Otherwise MPICH uses its own shared memory within a host. */
    { "MPIR_CVAR_NOLOCAL", "1" },
    { "MPIR_CVAR_CH4_NETMOD", "ucx" },
    /* An MPICH that was built without UCC ignores it. */
    { "MPIR_CVAR_CH4_UCC_ENABLE", "1" },
};

static UCS_F_PRINTF(2, 3) void set(const char *name, const char *format, ...)
{
    char *value;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0 || setenv(name, value, 1))
        err(RUN_FAILED, "cannot set %s", name);
    va_end(arguments);
    free(value);
}

static const char *get(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static bool holds_core(const char *here, const char *relative, char folder[PATH_MAX])
{
    char core[2 * PATH_MAX];
    snprintf(core, sizeof core, "%s/%s/" CORE, here, relative);
    return access(core, F_OK) == 0 && realpath(dirname(core), folder);
}

/* Relative to this program, so that a build tree and a moved installation work too. */
static void find_libraries(char folder[PATH_MAX])
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        err(RUN_FAILED, "cannot read /proc/self/exe");
    const char *here = dirname(program);
    if (!holds_core(here, LT_OBJDIR, folder) && !holds_core(here, WEFT_LIBDIR_FROM_BINDIR, folder))
        errx(RUN_FAILED, "Weft's libraries are not in '%s/%s'", here, WEFT_LIBDIR_FROM_BINDIR);

    /* LD_PRELOAD has no quoting, and Open MPI passes it through the remote shell with none. */
    for (const char *c = folder; *c; c++)
        if (isascii(*c) && !isalnum(*c) && !strchr("/._-+@,=~%", *c))
            errx(RUN_FAILED, "cannot preload from a path that contains '%c': move '%s'", *c,
                 folder);
}

/* `list` has room for every library. */
static void add_library(char *list, const char *folder, const char *name, bool required)
{
    char *end = strchr(list, '\0'), *path = *list ? stpcpy(end, ":") : end;
    sprintf(path, "%s/%s", folder, name);
    if (access(path, R_OK) == 0)
        return;
    if (required)
        err(RUN_FAILED, "the installation is incomplete: %s", path);
    *end = '\0';
}

/* Hydra and Slurm hand every rank the whole environment; Open MPI only what it is told to. Its
 * documented mca_base_env_list will not do, since version 4 then refuses the user's -x. */
static void reach_other_hosts(const char *libraries)
{
    const char *harvested = "PMIX_MCA_pmdl_ompi_include_envars"; /* version 5 */
    set(harvested, "%s,LD_PRELOAD," UCS_WITNESS_VARIABLE, get(harvested, "OMPI_*,OPAL_*"));

    const char *daemon = "OMPI_MCA_orte_launch_agent"; /* version 4 */
    set(daemon, "env LD_PRELOAD=%s " UCS_WITNESS_VARIABLE "=%s %s", libraries,
        get(UCS_WITNESS_VARIABLE, ""), get(daemon, "orted"));
}

void run_set_environment(const run_options_t *options)
{
    enum {
        MOST = 1 + ucs_static_array_size(ucx_libraries) + ucs_static_array_size(nccl_libraries)
    };
    char folder[PATH_MAX], libraries[MOST * (PATH_MAX + NAME_MAX)] = "";
    find_libraries(folder);
    for (size_t i = 0; !options->keep_ucx && i < ucs_static_array_size(ucx_libraries); i++)
        add_library(libraries, folder, ucx_libraries[i], true);
    for (size_t i = 0; !options->keep_nccl && i < ucs_static_array_size(nccl_libraries); i++)
        add_library(libraries, folder, nccl_libraries[i], false);
    if (!*libraries)
        errx(RUN_FAILED, "--keep-ucx leaves nothing to replace%s",
             options->keep_nccl ? ", with --keep-nccl" : ": this build of Weft has no NCCL");
    /* By its path too, or a copy of an installation would load the original's. */
    add_library(libraries, folder, CORE, true);

    /* The user's own come first: a sanitizer must, and a profiler wraps what follows it. */
    const char *theirs = get("LD_PRELOAD", "");
    set("LD_PRELOAD", "%s%s%s", theirs, *theirs ? ":" : "", libraries);
    set(UCS_WITNESS_VARIABLE, "%016" PRIx64, options->witness);
    reach_other_hosts(libraries);

    for (size_t i = 0; !options->keep_ucx && i < ucs_static_array_size(mpi_defaults); i++)
        set(mpi_defaults[i].name, "%s", get(mpi_defaults[i].name, mpi_defaults[i].value));
    if (options->all_collectives) {
        set("OMPI_UCC_OFFER", "all");
        set("UCC_OFFER", "all");
    }
}
