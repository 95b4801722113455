#include "ucs/machine.h"

#include <stdlib.h>

#ifdef __x86_64__
#include <cpuid.h>

/* Ranges of a vendor's family, in the high bits, and model, in the low 8. */
static const struct {
    const char *vendor, *model;
    unsigned first, last;
} models[] = {
    { "AMD", "Naples", 0x1700, 0x172f },         { "AMD", "Rome", 0x1730, 0x17ff },
    { "AMD", "Milan", 0x1900, 0x190f },          { "AMD", "Genoa", 0x1910, 0x191f },
    { "AMD", "Genoa", 0x19a0, 0x19af },          { "AMD", "Turin", 0x1a00, 0x1a1f },
    { "Intel", "SandyBridge", 0x62d, 0x62d },    { "Intel", "IvyBridge", 0x63e, 0x63e },
    { "Intel", "Haswell", 0x63f, 0x63f },        { "Intel", "Broadwell", 0x64f, 0x64f },
    { "Intel", "Skylake", 0x655, 0x655 },        { "Intel", "Icelake", 0x66a, 0x66c },
    { "Intel", "SapphireRapids", 0x68f, 0x68f }, { "Intel", "EmeraldRapids", 0x6cf, 0x6cf },
};

static void name_cpu(ucs_machine_t *machine)
{
    unsigned signature = 0, unused;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    unsigned number = family << 8 | (signature >> 12 & 0xf0) | (signature >> 4 & 0xf);
    if (__builtin_cpu_is("amd") || __builtin_cpu_is("intel"))
        machine->cpu_vendor = __builtin_cpu_is("amd") ? "AMD" : "Intel";
    for (size_t i = 0; i < ucs_static_array_size(models); i++)
        if (!strcmp(models[i].vendor, machine->cpu_vendor) && number >= models[i].first &&
            number <= models[i].last)
            machine->cpu_model = models[i].model;
}
#else
/* Grace has the same cores as other makers' processors, so it is known by its chip. */
static void name_cpu(ucs_machine_t *machine)
{
    unsigned long id = strtoul(
        ucs_read_line("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1").text, NULL, 16);
    unsigned maker = id >> 24 & 0xff, part = id >> 4 & 0xfff;
    bool is_grace = !strcmp(ucs_read_line("/sys/devices/soc0/soc_id").text, "jep106:036b:0241");
    if (!id)
        return;
    machine->cpu_vendor = maker == 'F'               ? "Fujitsu ARM"
                          : maker == 'N' || is_grace ? "Nvidia"
                                                     : "Generic ARM";
    machine->cpu_model = is_grace                       ? "Grace"
                         : maker == 'N' && part == 0x10 ? "Vera"
                         : maker == 'F' && part == 0x1  ? "FUJITSU-A64FX"
                                                        : "ARM 64-bit";
}
#endif

ucs_machine_t ucs_machine(void)
{
    ucs_machine_t machine = { "unknown", "unknown",
                              ucs_read_line("/sys/class/dmi/id/product_name") };
    if (!*machine.product.text)
        machine.product = (ucs_line_t){ "unknown" };
    name_cpu(&machine);
    return machine;
}
