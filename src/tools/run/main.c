/* weft-run: runs an unmodified program on Weft. */
#include "tools/run/run.h"

#include "ucs/system.h"
#include "ucs/unix.h"
#include "ucs/witness.h"

#include "config.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

static const char usage[] =
    "Usage: weft-run [OPTION]... COMMAND [ARGUMENT]...\n"
    "Runs an unmodified program on Weft, in place of UCX, UCC and NCCL.\n"
    "\n"
    "  weft-run mpirun -n 4 ./app\n"
    "  weft-run torchrun --nproc-per-node 4 train.py\n"
    "  srun weft-run ./app\n"
    "\n"
    "It preloads Weft's libraries, also in ranks on other hosts, and sets what Open MPI and MPICH\n"
    "need in order to choose them, unless you have. It warns if nothing then used Weft.\n"
    "\n"
    "      --all-collectives  take all of the MPI's collectives, not only barriers and\n"
    "                         reductions; a call hangs if just some ranks pass a derived,\n"
    "                         packed or pair type\n"
    "      --keep-ucx         leave UCX and UCC, and so MPI, as they are\n"
    "      --keep-nccl        leave NCCL and RCCL as they are\n"
    "  -h, --help             print this text\n"
    "      --version          print Weft's version\n"
    "\n"
    "The exit status is the command's; or 125 if weft-run failed, 126 if the command cannot be\n"
    "executed, and 127 if it was not found. `weft-run env` shows what is set.\n";

static char **parse(int argc, char **argv, run_options_t *options)
{
    static const struct option names[] = {
        { "all-collectives", no_argument, NULL, 'a' }, { "keep-ucx", no_argument, NULL, 'u' },
        { "keep-nccl", no_argument, NULL, 'n' },       { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'v' },         { 0 },
    };
    /* The + stops at the command, whose options are its own. */
    for (int option; (option = getopt_long(argc, argv, "+h", names, NULL)) != -1;) {
        switch (option) {
        case 'a':
            options->all_collectives = true;
            break;
        case 'u':
            options->keep_ucx = true;
            break;
        case 'n':
            options->keep_nccl = true;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(0);
        case 'v':
            puts("weft-run " PACKAGE_VERSION);
            exit(0);
        default:
            errx(RUN_FAILED, "see weft-run --help");
        }
    }
    if (options->all_collectives && options->keep_ucx)
        errx(RUN_FAILED, "--all-collectives needs Weft's UCC, which --keep-ucx leaves out");
    if (optind == argc)
        errx(RUN_FAILED, "no command given; see weft-run --help");
    return argv + optind;
}

static bool never_started(int status)
{
    return WIFEXITED(status) && WEXITSTATUS(status) >= RUN_FAILED &&
           WEXITSTATUS(status) <= RUN_NOT_FOUND;
}

int main(int argc, char **argv)
{
    run_options_t options = { .witness = ucs_random() };
    char **command = parse(argc, argv, &options);

    int listener, user;
    if (ucs_unix_listen(options.witness, &listener) != UCS_OK)
        errx(RUN_FAILED, "cannot listen for the processes that use Weft");

    int status = run_child(&options, command);

    if (ucs_unix_accept(listener, &user, NULL) == UCS_OK)
        ucs_witness_tell(); /* for a weft-run around this one */
    else if (!never_started(status))
        warnx("warning: no process on this host communicated through Weft. Unless rank 0 ran "
              "elsewhere and logged \"" UCS_WITNESS_LINE "\", the program was built without UCX, "
              "UCC and NCCL, links them statically, or was set to use something else.");
    run_exit_like(status);
}
