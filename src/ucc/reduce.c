/* Walks the tree, a tile at a time, so that partial results stay in the first cache. */
#include "ucc/reduce.h"

#include "ucc/kernels/kernels.h"
#include "ucc/tree.h"

#define TILE 1024

typedef struct {
    _Alignas(UCS_CACHE_LINE) char bytes[TILE];
} tile_t;

typedef struct {
    const ucc_kernel_t *kernel;
    const void *const *in;
    const unsigned *starts;
    unsigned divisor;
    size_t offset, length; /* of this tile, within each operand */
} walk_t;

const ucc_kernels_t *ucc_kernels_for(ucs_simd_t simd)
{
#ifdef __x86_64__
    if (simd != UCS_SIMD_BASE)
        return simd == UCS_SIMD_AVX2 ? &ucc_kernels_avx2 : &ucc_kernels_avx512;
#endif
    (void)simd;
    return &ucc_kernels_base;
}

const ucc_kernel_t *ucc_kernel_find(const ucc_kernels_t *kernels, unsigned type, unsigned op)
{
    const ucc_kernel_t *kernel = &kernels->by_type[type][op];
    if (!kernel->pair)
        kernel = &ucc_kernels_scalar.by_type[type][op];
    return kernel->pair ? kernel : NULL;
}

/* These return where the value is: `out`, or an operand that needed no work. */

static const void *rank_value(const walk_t *walk, unsigned rank, void *out)
{
    const char *operand = (const char *)walk->in[rank] + walk->offset;
    if (!walk->kernel->widen)
        return operand;
    walk->kernel->widen(out, operand, walk->length, walk->divisor);
    return out;
}

typedef const void *(*leaf_t)(const walk_t *walk, unsigned index, void *out);

static const void *tree_value(const walk_t *walk, leaf_t leaf, unsigned first, unsigned n,
                              void *out)
{
    if (n == 1)
        return leaf(walk, first, out);
    tile_t tiles[4];
    const void *branches[4];
    size_t length = walk->length * walk->kernel->growth;
    if (n == 4) {
        for (unsigned i = 0; i < 4; i++)
            branches[i] = leaf(walk, first + i, &tiles[i]);
        walk->kernel->quad(out, branches, length);
    } else {
        unsigned left = ucc_tree_split(n);
        branches[0] = tree_value(walk, leaf, first, left, &tiles[0]);
        branches[1] = tree_value(walk, leaf, first + left, n - left, &tiles[1]);
        walk->kernel->pair(out, branches, length);
    }
    return out;
}

/* What a host has reduced is rounded to the element type, but a lone input is not: that would
 * saturate an infinity of 8 bits. An average stays wide until it is divided. */
static const void *host_value(const walk_t *walk, unsigned host, void *out)
{
    const ucc_kernel_t *kernel = walk->kernel;
    unsigned first = walk->starts[host], ranks = walk->starts[host + 1] - first;
    const void *value = tree_value(walk, rank_value, first, ranks, out);
    if (!kernel->widen || kernel->averages || ranks == 1)
        return value;
    tile_t rounded;
    kernel->narrow(&rounded, value, walk->length, 1);
    kernel->widen(out, &rounded, walk->length, 1);
    return out;
}

static void walk_tiles(walk_t *walk, leaf_t leaf, unsigned n, char *out, size_t length)
{
    const ucc_kernel_t *kernel = walk->kernel;
    size_t most = TILE >> __builtin_ctz(kernel->growth);
    for (; walk->offset < length; walk->offset += most) {
        walk->length = ucs_min(most, length - walk->offset);
        tile_t wide;
        char *result = out + walk->offset;
        const void *value = tree_value(walk, leaf, 0, n, kernel->narrow ? wide.bytes : result);
        if (kernel->narrow)
            kernel->narrow(result, value, walk->length, walk->divisor);
    }
}

/* Programs built with -ffast-math flush tiny numbers to zero, and some change the rounding. That
 * must not reach a result, which any rank may be the one to compute. */
#ifdef __x86_64__
enum { MODE_FLAGS = 0x3f, MODE_DEFAULT = 0x1f80 };

static unsigned enter_default_mode(void)
{
    unsigned mode = __builtin_ia32_stmxcsr();
    if (ucs_unlikely((mode & ~MODE_FLAGS) != MODE_DEFAULT))
        __builtin_ia32_ldmxcsr(MODE_DEFAULT);
    return mode;
}

static void restore_mode(unsigned mode)
{
    if (ucs_unlikely((mode & ~MODE_FLAGS) != MODE_DEFAULT))
        __builtin_ia32_ldmxcsr(mode);
}
#else
static unsigned enter_default_mode(void)
{
    unsigned long mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    if (ucs_unlikely(mode))
        __asm__ volatile("msr fpcr, xzr");
    return mode;
}

static void restore_mode(unsigned mode)
{
    if (ucs_unlikely(mode))
        __asm__ volatile("msr fpcr, %0" : : "r"((unsigned long)mode));
}
#endif

void ucc_reduce(const ucc_kernel_t *kernel, void *out, const void *const *in, unsigned n,
                size_t length)
{
    unsigned mode = enter_default_mode();
    if (!kernel->widen && (n == 2 || n == 4)) {
        (n == 2 ? kernel->pair : kernel->quad)(out, in, length);
    } else {
        walk_t walk = { kernel, in, NULL, kernel->averages ? n : 1 };
        walk_tiles(&walk, rank_value, n, out, length);
    }
    restore_mode(mode);
}

void ucc_reduce_hosts(const ucc_kernel_t *kernel, void *out, const void *const *in,
                      const unsigned *starts, unsigned hosts, size_t length)
{
    if (hosts == 1) {
        ucc_reduce(kernel, out, in, starts[1], length);
        return;
    }
    unsigned mode = enter_default_mode();
    walk_t walk = { kernel, in, starts, kernel->averages ? starts[hosts] : 1 };
    walk_tiles(&walk, host_value, hosts, out, length);
    restore_mode(mode);
}

void ucc_widen(const ucc_kernel_t *kernel, void *out, const void *in, size_t length, unsigned ranks)
{
    unsigned mode = enter_default_mode();
    kernel->widen(out, in, length, kernel->averages ? ranks : 1);
    restore_mode(mode);
}

void ucc_narrow(const ucc_kernel_t *kernel, void *out, const void *in, size_t length,
                unsigned ranks)
{
    unsigned mode = enter_default_mode();
    kernel->narrow(out, in, length, kernel->averages ? ranks : 1);
    restore_mode(mode);
}
