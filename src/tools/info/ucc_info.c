/* ucc_info: the collectives' algorithms, a layout's choices among them, and the simulator. */
#include "tools/info/info.h"
#include "tools/perf/cli.h"
#include "ucc/algorithm.h"
#include "ucc/lib.h"
#include "ucc/sim/sim.h"

#include <inttypes.h>
#include <stdlib.h>

enum { CYCLIC = PERF_LONG_ONLY, JSON };

typedef struct options {
    bool version, build, config, algorithms, choices, simulates, cyclic, json;
    unsigned print_flags, kinds, root;
    size_t bytes;
    unsigned hosts, size, ranks_on[UCC_SIM_MAX_RANKS];
} options_t;

static const perf_option_t option_table[] = {
    { 'v', "version", NULL, "the version" },
    { 'b', "build", NULL, "how Weft was built" },
    { 'c', "config", NULL, "the settings in force" },
    { 'f', "full", NULL, "the settings, each with its description" },
    { 'a', "all", NULL, "the same as -c, since no setting is hidden" },
    { 'A', "algorithms", NULL, "each collective's algorithms, as UCC_TUNE names and numbers them" },
    { 's', "choices", NULL, "the algorithm that the layout chooses for each range of sizes" },
    { 'S', "simulate", NULL, "runs the layout's choices on simulated ranks, and checks them" },
    { 'l', "layout", "HOSTS",
      "for -s and -S: a list of RANKS on a host, or HOSTSxRANKS, such as\n"
      "8 or 4x8,3; the default is 4x8, and the limit 16384 ranks" },
    { CYCLIC, "cyclic", NULL, "deals the ranks to the hosts in turn, instead of filling each" },
    { 'C', "collectives", "NAMES", "for -s and -S: only these, such as bcast,allreduce" },
    { 'm', "bytes", "SIZE", "for -S: what one rank has for one other; the default is 4" },
    { 'r', "root", "RANK", "for -S: the root; the default is 0" },
    { JSON, "json", NULL, "all of it as one JSON object" },
    { 0 },
};

static void parse_layout(options_t *options, const char *text)
{
    char *copy, **groups = perf_alloc(UCC_SIM_MAX_RANKS, sizeof *groups);
    options->hosts = options->size = 0;
    for (size_t i = 0, count = perf_split(text, ',', &copy, groups, UCC_SIM_MAX_RANKS); i < count;
         i++) {
        char *rest = groups[i], *first = strsep(&rest, "x");
        unsigned hosts = rest ? perf_parse_count(first, 1, UCC_SIM_MAX_RANKS) : 1;
        unsigned ranks = perf_parse_count(rest ? rest : first, 1, UCC_SIM_MAX_RANKS);
        if ((options->size += hosts * ranks) > UCC_SIM_MAX_RANKS)
            perf_refuse("a layout may have at most %d ranks", UCC_SIM_MAX_RANKS);
        while (hosts--)
            options->ranks_on[options->hosts++] = ranks;
    }
    free(copy);
    free(groups);
}

static unsigned parse_kinds(const char *text)
{
    const char *names[UCC_KINDS];
    for (unsigned kind = 0; kind < UCC_KINDS; kind++)
        names[kind] = ucc_kind_name(kind);
    return perf_parse_names(text, PERF_NAMES(names));
}

static void apply(void *settings, int key, const char *value)
{
    options_t *options = settings;
    options->version |= key == 'v';
    options->build |= key == 'b';
    options->config |= key == 'c' || key == 'f' || key == 'a';
    options->algorithms |= key == 'A';
    options->choices |= key == 's';
    options->simulates |= key == 'S';
    options->cyclic |= key == CYCLIC;
    options->json |= key == JSON;
    if (key == 'f')
        options->print_flags = UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC;
    else if (key == 'l')
        parse_layout(options, value);
    else if (key == 'C')
        options->kinds = parse_kinds(value);
    else if (key == 'm')
        options->bytes = perf_parse_bytes(value);
    else if (key == 'r')
        options->root = perf_parse_count(value, 0, UCC_SIM_MAX_RANKS - 1);
}

/* Each rank's host. */
static unsigned *deal(const options_t *options)
{
    unsigned *hosts = perf_alloc(options->size, sizeof *hosts), rank = 0;
    for (unsigned turn = 0; rank < options->size; turn++)
        for (unsigned host = 0; host < options->hosts; host++) {
            unsigned count = options->ranks_on[host];
            for (count = options->cyclic ? turn < count : count; count; count--)
                hosts[rank++] = host;
        }
    return hosts;
}

static void print_algorithms(void)
{
    report_object("algorithms");
    for (unsigned kind = 0; kind < UCC_KINDS; kind++) {
        report_text("%s\n", ucc_kind_name(kind));
        report_array(ucc_kind_name(kind));
        const ucc_algorithm_t *algorithm;
        for (unsigned row = 0; (algorithm = ucc_algorithm_at(row)); row++) {
            if (!(algorithm->collectives >> kind & 1))
                continue;
            bool is_host = algorithm->memories & UCC_HOST_MEMORY;
            report_object(NULL);
            report("number name", "  %2u : %s%s\n", row, algorithm->name,
                   is_host ? "" : " (GPU memory)");
            report_json("memory", "%s", is_host ? "host" : "gpu");
            report_close();
        }
        report_close();
    }
    report_close();
}

static void print_pick(const ucc_pick_t *pick)
{
    if (pick->is_first) {
        report_text("# %s: %u rank%s on %u host%s\n", pick->team, pick->ranks,
                    pick->ranks == 1 ? "" : "s", pick->hosts, pick->hosts == 1 ? "" : "s");
        report_text("%-16s %-24s %-13s %10s\n", "# collective", "bytes", "algorithm", "from, us");
    }
    char range[48] = "any";
    if (pick->is_sized)
        snprintf(range, sizeof range, pick->last < SIZE_MAX ? "%zu..%zu" : "%zu..inf", pick->first,
                 pick->last);
    report_object(NULL);
    report_json("team ranks hosts from_bytes", "%s %u %u %zu", pick->team, pick->ranks, pick->hosts,
                pick->first);
    report("collective", "%-16s %-24s ", pick->kind, range);
    if (pick->algorithm)
        report("algorithm us", "%-13s %10.1f\n", pick->algorithm, pick->nanoseconds / 1000);
    else
        report_text("none\n");
    report_close();
}

static ucc_status_t simulate(const options_t *options, ucc_context_h context,
                             const ucc_layout_t *layout)
{
    report_object("simulation");
    report("ranks bytes", "# Simulated: %u ranks, %zu bytes from one to another\n", layout->size,
           options->bytes);
    report_array("collectives");
    report_text("%-16s %-13s %6s %10s %14s %14s %10s %12s %6s\n", "# collective", "algorithm",
                "steps", "messages", "bytes", "between_hosts", "most_sent", "most_bytes", "turns");
    ucc_status_t result = UCC_OK;
    ucs_for_each_bit (kind, options->kinds) {
        ucc_trial_t trial = { 1u << kind, options->bytes, options->root };
        ucc_outcome_t outcome;
        ucc_status_t status = ucc_simulate(context, layout, &trial, &outcome);
        if (status != UCC_OK) {
            perf_warn("%s was not simulated: %s", ucc_kind_name(kind), ucc_status_string(status));
            result = status;
            continue;
        }
        report_row(
            "collective algorithm steps messages bytes between_hosts most_sent most_bytes turns",
            "%-16s %-13s %6u %10" PRIu64 " %14" PRIu64 " %14" PRIu64 " %10" PRIu64 " %12" PRIu64
            " %6u\n",
            ucc_kind_name(kind), outcome.algorithm, outcome.steps, outcome.messages, outcome.bytes,
            outcome.network_bytes, outcome.rank_messages, outcome.rank_bytes, outcome.turns);
        fflush(stdout);
    }
    report_close();
    report_close();
    return result;
}

static ucc_status_t report_on_layout(const options_t *options, ucc_lib_config_h config)
{
    ucc_lib_h lib = NULL;
    ucc_context_h context = NULL;
    unsigned *hosts = deal(options);
    ucc_layout_t layout = { options->size, hosts };
    ucc_status_t status = ucc_init(&(ucc_lib_params_t){ 0 }, config, &lib);
    if (status == UCC_OK)
        status = ucc_context_create(lib, &(ucc_context_params_t){ 0 }, NULL, &context);
    if (status == UCC_OK && options->choices) {
        report_array("choices");
        status = ucc_visit_choices(context, &layout, options->kinds, print_pick);
        report_close();
    }
    if (status == UCC_OK && options->simulates)
        status = simulate(options, context, &layout);
    if (context)
        ucc_context_destroy(context);
    if (lib)
        ucc_finalize(lib);
    free(hosts);
    return status;
}

static ucc_status_t report_with_settings(const options_t *options)
{
    ucc_lib_config_h config;
    ucc_status_t status = ucc_lib_config_read(NULL, NULL, &config);
    if (status != UCC_OK)
        return status;
    if (options->config)
        info_settings(config->settings, UCS_FAMILY_UCC, "Settings of Weft's collectives",
                      options->print_flags, NULL);
    if (options->choices || options->simulates)
        status = report_on_layout(options, config);
    ucc_lib_config_release(config);
    return status;
}

int main(int argc, char **argv)
{
    static const perf_cli_t cli = {
        "Usage: ucc_info OPTION...\n"
        "Describes Weft's collectives. For example, `ucc_info -s -l 16x8` shows the algorithms\n"
        "that 16 hosts of 8 ranks would use, and `ucc_info -S -l 4096x1` simulates 4096 hosts.\n",
        option_table, apply
    };
    static options_t options = { .kinds = UCC_ALL_KINDS, .bytes = 4 };
    parse_layout(&options, "4x8");
    int operand = perf_parse(&cli, &options, argc, argv);
    bool needs_settings = options.config || options.choices || options.simulates;
    if (operand < argc)
        perf_refuse("unexpected argument '%s'; see --help", argv[operand]);
    if (!needs_settings && !options.version && !options.build && !options.algorithms)
        perf_refuse("nothing to show; give one of -v -b -c -f -A -s -S, or see --help");
    if (options.root >= options.size)
        perf_refuse("a layout of %u ranks has no root %u", options.size, options.root);

    if (options.json)
        report_use_json();
    if (options.version) {
        report_object("version");
        report("library", "# UCC version=%s\n", ucc_get_version_string());
        info_implementation();
        report_close();
    }
    if (options.build)
        info_build();
    if (options.algorithms)
        print_algorithms();
    ucc_status_t status = needs_settings ? report_with_settings(&options) : UCC_OK;
    report_end();
    return status == UCC_OK ? EXIT_SUCCESS : PERF_EXIT_FAILED;
}
