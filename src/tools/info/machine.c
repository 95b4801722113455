/* The build, the system and its topology. */
#include "config.h"

#include "tools/info/info.h"

#include "ucs/gpu/gpu.h"
#include "ucs/machine.h"

#include <ctype.h>
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <net/if.h>
#include <numa.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#define TEXT_OF(value) #value
#define PRINT_MACRO(name) print_macro(#name, TEXT_OF(name), name)
#define PRINT_NUMBER(name) report("- " #name, "#define %-22s %d\n", #name, name)

info_line_t info_read_line(const char *key, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);

    info_line_t line, found = { "unknown" };
    FILE *file = fopen(path, "re");
    while (file && fgets(line.text, sizeof line.text, file))
        if (!strncmp(line.text, key, strlen(key))) {
            const char *value = line.text + strlen(key);
            value += strspn(value, " \t:");
            snprintf(found.text, sizeof found.text, "%.*s", (int)strcspn(value, "\n"), value);
            break;
        }
    if (file)
        fclose(file);
    return found;
}

void info_implementation(void)
{
    report("implementation", "# Implementation: %s\n", PACKAGE_STRING);
    report("configured_with", "# Configured with:%s\n", WEFT_CONFIGURE_FLAGS);
}

void info_version(void)
{
    report_object("version");
    Dl_info library = { .dli_fname = "unknown" };
    dladdr(dlsym(RTLD_DEFAULT, "ucp_get_version"), &library);
    report("library", "# Library version: %s\n", ucp_get_version_string());
    report("path", "# Library path: %s\n", library.dli_fname);
    report("api_major api_minor", "# API headers version: %d.%d.0\n", UCP_API_MAJOR, UCP_API_MINOR);
    info_implementation();
    report_close();
}

static void print_macro(const char *name, const char *spelling, const char *value)
{
    report_text("#define %-22s %s\n", name, spelling);
    if (value)
        report_json(name, "%s", value);
}

void info_build(void)
{
    report_object("build");
    PRINT_MACRO(PACKAGE_NAME);
    PRINT_MACRO(PACKAGE_VERSION);
    PRINT_NUMBER(UCP_API_MAJOR);
    PRINT_NUMBER(UCP_API_MINOR);
    PRINT_MACRO(WEFT_CONFIGURE_FLAGS);
    PRINT_MACRO(WEFT_CUDA_MODULE);
    PRINT_MACRO(WEFT_ROCM_MODULE);
    PRINT_MACRO(WEFT_SYSCONFDIR);
    report("- WEFT_COMPILER_VERSION", "#define %-22s \"%s\"\n", "WEFT_COMPILER_VERSION",
           __VERSION__);
    report_close();
}

void info_system(void)
{
    report_object("system");
    struct utsname system = { 0 };
    struct timespec tick = { 0 };
    uname(&system);
    clock_getres(CLOCK_MONOTONIC, &tick);
    report("host", "# Host: %s\n", system.nodename);
    report("kernel release machine", "# Kernel: %s %s %s\n", system.sysname, system.release,
           system.machine);
    const ucs_machine_t machine = ucs_machine();
    report("product", "# Product name: %s\n", machine.product.text);
    report("cpu_vendor", "# CPU vendor: %s\n", machine.cpu_vendor);
    report("cpu_model", "# CPU model: %s\n", machine.cpu_model);
    report("cpu_name", "# CPU name: %s\n", info_read_line("model name", "/proc/cpuinfo").text);
    report("cpus_online cpus_allowed", "# CPUs: %s online, %s allowed\n",
           info_read_line("", "/sys/devices/system/cpu/online").text,
           info_read_line("Cpus_allowed_list", "/proc/self/status").text);
    report("page_size", "# Page size: %d bytes\n", getpagesize());
    report(
        "timer timer_step_ns", "# Timer: %s, in steps of %ld ns\n",
        info_read_line("", "/sys/devices/system/clocksource/clocksource0/current_clocksource").text,
        tick.tv_nsec);
    report_close();
}

static void print_nodes(void)
{
    if (numa_available() < 0) {
        report_row("cpus", "# NUMA: not available; CPUs %s\n",
                   info_read_line("", "/sys/devices/system/cpu/online").text);
        return;
    }
    for (int node = 0; node <= numa_max_node(); node++) {
        if (!numa_bitmask_isbitset(numa_nodes_ptr, node))
            continue;
        info_line_t cpus = info_read_line("", "/sys/devices/system/node/node%d/cpulist", node);
        report_row("node cpus mib distances", "# NUMA node %d: CPUs %s, %lld MiB, distances %s\n",
                   node, *cpus.text ? cpus.text : "none", numa_node_size64(node, NULL) >> 20,
                   info_read_line("", "/sys/devices/system/node/node%d/distance", node).text);
    }
}

/* Ends a device's line and object. Virtual devices have no node, and others may report -1. */
static void print_node_of(info_line_t node)
{
    if (isdigit((unsigned char)*node.text))
        report("numa_node", "NUMA node %ld\n", strtol(node.text, NULL, 10));
    else
        report_text("no NUMA node\n");
    report_close();
}

static void print_gpus(ucs_memory_type_t type)
{
    const char *why = "", *vendor = ucs_memory_type_name(type);
    unsigned count = ucs_gpu_count(type, &why);
    if (!count)
        report_row("type off", "# No %s GPU: %s\n", vendor, why);
    for (unsigned ordinal = 0; ordinal < count; ordinal++) {
        ucs_gpu_info_t gpu;
        if (ucs_gpu_describe(type, ordinal, &gpu) != UCS_OK)
            continue;
        for (char *digit = gpu.pci; *digit; digit++)
            *digit = (char)tolower((unsigned char)*digit);
        report_object(NULL);
        report("type ordinal name pci", "# GPU %s:%u: %s, PCI %s, ", vendor, ordinal, gpu.name,
               gpu.pci);
        print_node_of(info_read_line("", "/sys/bus/pci/devices/%s/numa_node", gpu.pci));
    }
}

static void print_network_devices(void)
{
    struct if_nameindex *interfaces = if_nameindex();
    report_array("network_devices");
    for (const struct if_nameindex *each = interfaces; each && each->if_name; each++) {
        report_object(NULL);
        report("name", "# Network device %s: ", each->if_name);
        print_node_of(info_read_line("", "/sys/class/net/%s/device/numa_node", each->if_name));
    }
    if (interfaces)
        if_freenameindex(interfaces);
    report_close();

    glob_t adapters = { 0 };
    glob("/sys/class/infiniband/*", 0, NULL, &adapters);
    report_array("rdma_devices");
    for (size_t i = 0; i < adapters.gl_pathc; i++) {
        report_object(NULL);
        report("name", "# RDMA device %s: ", basename(adapters.gl_pathv[i]));
        print_node_of(info_read_line("", "%s/device/numa_node", adapters.gl_pathv[i]));
    }
    report_close();
    globfree(&adapters);
}

void info_topology(void)
{
    report_object("topology");
    report_array("nodes");
    print_nodes();
    report_close();
    report_array("gpus");
    print_gpus(UCS_MEMORY_TYPE_CUDA);
    print_gpus(UCS_MEMORY_TYPE_ROCM);
    report_close();
    print_network_devices();
    report_close();
}
