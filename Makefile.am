# One non-recursive build. Each folder's build.mk adds to the lists that start here.
ACLOCAL_AMFLAGS = -I m4

# Installed parts find each other by relative paths, so a prefix can be moved. An /etc outside the
# prefix would not move with it, and stays absolute.
path_from = $(shell realpath -ms --relative-to='$1' $3 '$2/')
libdir_from_bindir = $(call path_from,$(bindir),$(libdir))
sysconfdir_from_libdir := $(call path_from,$(libdir),$(sysconfdir),--relative-base='$(prefix)/')

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/src -DWEFT_SYSCONFDIR='"$(sysconfdir_from_libdir)"' \
	$(DEPS_CFLAGS)
# Without contraction, a reduction gives the same bits on every instruction set.
AM_CFLAGS = -std=c11 -pthread -fno-semantic-interposition -fno-plt -ffp-contract=off \
	$(WARNINGS) -Wstrict-prototypes -Wmissing-prototypes
AM_CXXFLAGS = -std=gnu++17 -pthread $(WARNINGS) -I$(srcdir)/test/gtest $(GTEST_CFLAGS)
AM_LIBTOOLFLAGS = --quiet

bin_PROGRAMS =
bin_SCRIPTS =
check_PROGRAMS =
check_DATA =
check_LTLIBRARIES =
noinst_PROGRAMS =
noinst_HEADERS =
pkglib_LTLIBRARIES =
CLEANFILES =
TESTS =
EXTRA_DIST = autogen.sh CHANGELOG.md LICENSE README.md .ci .clang-format .clang-tidy contrib docs

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -r {} +

# The whole implementation. Tests link it directly; everything else goes through libweft.so.
noinst_LTLIBRARIES = libcore.la
libcore_la_SOURCES =
libcore_la_LIBADD = $(DEPS_LIBS) -lm

# Public headers are installed under their path below src/.
public_headers =

include src/ucs/build.mk
include src/ucs/gpu/build.mk
include src/uct/build.mk
include src/uct/tcp/build.mk
include src/uct/verbs/build.mk
include src/uct/gpu/build.mk
include src/ucp/build.mk
include src/ucc/build.mk
include src/ucc/gpu/build.mk
include src/ucc/stream/build.mk
include src/ucc/channel/build.mk
include src/compat/build.mk
include src/nccl/build.mk
include src/export/headers.mk
include src/export/build.mk
include examples/build.mk
include src/tools/info/build.mk
include src/tools/perf/build.mk
include src/tools/run/build.mk
include src/tools/help/build.mk
include src/package/build.mk
include test/build.mk
