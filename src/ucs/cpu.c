#include "ucs/cpu.h"

#include "ucs/system.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>

/* Not every compiler's builtin knows it. A virtual machine is slow to answer, so it is asked once.
 */
static bool has_f16c(void)
{
    static _Atomic unsigned known;
    unsigned unused, features = known;
    if (!features && __get_cpuid(1, &unused, &unused, &features, &unused))
        known = features;
    return features & bit_F16C;
}
#endif

ucs_simd_t ucs_cpu_simd(void)
{
#ifdef __x86_64__
    if (!has_f16c())
        return UCS_SIMD_BASE;
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return UCS_SIMD_AVX512;
    if (__builtin_cpu_supports("avx2"))
        return UCS_SIMD_AVX2;
#endif
    return UCS_SIMD_BASE;
}

bool ucs_cpu_has_mesh(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("intel") && ucs_cpu_simd() == UCS_SIMD_AVX512;
#else
    return false;
#endif
}

bool ucs_cpu_has_clusters(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

bool ucs_cpu_overwrites_quickly(void)
{
#ifdef __x86_64__
    return ucs_cpu_has_clusters() && __builtin_cpu_supports("avx512vp2intersect");
#else
    return false;
#endif
}

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
/* memcpy picks its instructions for memory that is this core's: some versions of glibc avoid the
 * string copy on AMD's processors, where vectors reach another core at a third of its speed. */
static void overwrite_lines(void *to, const void *from, size_t length)
{
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
}

void ucs_cache_wipe(void *lines, size_t length)
{
    __asm__ volatile("rep stosb" : "+D"(lines), "+c"(length) : "a"(0) : "memory");
}
#else
void ucs_cache_wipe(void *lines, size_t length)
{
    memset(lines, 0, length);
}

static void overwrite_lines(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}
#endif

void ucs_cache_overwrite(void *to, const void *from, size_t length)
{
    const size_t front = -(uintptr_t)to % UCS_CACHE_LINE;
    const size_t back = length - (length - front) % UCS_CACHE_LINE;

    memcpy((char *)to + back, (const char *)from + back, length - back);
    (ucs_string_copy_stalls(to, from) ? ucs_copy_in_steps : overwrite_lines)(
        (char *)to + front, (const char *)from + front, back - front);
    memcpy(to, from, front);
}

/* memcpy does steps so short with vectors. */
void ucs_copy_in_steps(void *to, const void *from, size_t length)
{
    for (size_t at = 0, step; at < length; at += step) {
        step = length - at < UCS_LEAST_OVERWRITE ? length - at : UCS_LEAST_OVERWRITE / 2;
        __asm__("" : "+r"(step)); /* or the compiler would make a string copy of it */
        memcpy((char *)to + at, (const char *)from + at, step);
    }
}

static size_t cache_size(int name, size_t typical)
{
    long size = sysconf(name);
    return size > 0 ? (size_t)size : typical;
}

size_t ucs_cpu_shared_cache(void)
{
    return cache_size(_SC_LEVEL3_CACHE_SIZE, 32 << 20);
}

/* The number that is word `index` (0 or 1) of a file; 0 if there is none, as for "max". */
static long read_number(const char *folder, const char *name, int index)
{
    const ucs_line_t line = ucs_read_line("%s/%s", folder, name);
    return strtol(line.text + (index ? strcspn(line.text, " ") : 0), NULL, 10);
}

/* Of a list such as 0-7,64-71. */
static unsigned count_cpus(char *list)
{
    unsigned count = 0;
    for (const char *range; (range = strsep(&list, ","));) {
        const char *dash = strchr(range, '-');
        count += 1 + (dash ? strtol(dash + 1, NULL, 10) - strtol(range, NULL, 10) : 0);
    }
    return count;
}

/* The C library gives the sum of AMD's caches, of which a core can use only its cluster's. */
size_t ucs_cpu_near_cache(unsigned processes)
{
    static _Atomic size_t bytes;
    static _Atomic unsigned sharers;

    if (!bytes && ucs_cpu_has_mesh()) {
        sharers = 1;
        bytes = cache_size(_SC_LEVEL2_CACHE_SIZE, 1 << 20);
    } else if (!bytes) {
        const char *folder = "/sys/devices/system/cpu/cpu0/cache/index3";
        const size_t kib = read_number(folder, "size", 0);
        ucs_line_t cpus = ucs_read_line("%s/shared_cpu_list", folder);
        sharers = kib ? count_cpus(cpus.text) : UINT_MAX;
        bytes = kib ? kib << 10 : ucs_cpu_shared_cache();
    }
    const unsigned most = sharers;
    return bytes / ucs_min(processes, most);
}

/* The least quota of a group and its ancestors. A container may show only the topmost. */
static unsigned group_quota(const char *root, const char *controllers, const char *group)
{
    char folder[PATH_MAX];
    size_t top = snprintf(NULL, 0, "%s/sys/fs/cgroup/%s", root, controllers);
    snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s/", root, controllers, group);
    bool unified = !*controllers;
    unsigned least = UINT_MAX;
    for (char *end; (end = strrchr(folder, '/')) && (size_t)(end - folder) >= top;) {
        *end = '\0';
        long time = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
        long period = read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
        if (time > 0 && period > 0 && time / period < least)
            least = ucs_max(time / period, 1);
    }
    return least;
}

unsigned ucs_cpu_quota(const char *root)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return UINT_MAX;
    unsigned least = UINT_MAX;
    /* Each line is "id:controllers:path", with no controllers in version 2. */
    for (char *rest; (rest = fgets(line, sizeof line, file));) {
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || strstr(controllers, "cpu"))) {
            unsigned quota = group_quota(root, controllers, group);
            least = ucs_min(least, quota);
        }
    }
    fclose(file);
    return least;
}
