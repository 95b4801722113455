# One GoogleTest program for each layer, linked with the implementation itself.
AM_TESTS_ENVIRONMENT = export LD_LIBRARY_PATH='$(abs_builddir)/.libs' srcdir='$(abs_srcdir)';
TEST_EXTENSIONS = .sh
EXTRA_DIST += test/lib.sh test/ruff.toml test/bench/mpi_collectives.c \
	test/bench/rdma_counts.c test/verbs/guest.sh test/coverage/endings.c test/coverage/report.py

if HAVE_GTEST
check_LTLIBRARIES += libtest.la
libtest_la_SOURCES = test/gtest/common/main.cc test/gtest/common/test.h \
	test/gtest/common/checks.h test/gtest/common/cma.h test/gtest/common/network.cc \
	test/gtest/common/network.h test/gtest/common/process.cc test/gtest/common/process.h \
	test/gtest/common/rdma.h
test_libs = libtest.la libcore.la $(GTEST_LIBS)

include test/gtest/ucs/build.mk
include test/gtest/uct/build.mk
include test/gtest/ucp/build.mk
include test/gtest/ucc/build.mk
include test/gtest/guest/build.mk
include test/gtest/faults/build.mk
include test/gtest/ranks/build.mk
include test/gtest/gpu/build.mk
include test/gtest/nccl/build.mk
else
check-local:
	@echo "make check needs GoogleTest (Debian: libgtest-dev); install it and configure again" >&2
	@false
endif

include test/fuzz/build.mk
include test/abi/build.mk
include test/simgpu/build.mk
include test/bench/build.mk
include test/rocm/build.mk
include test/tools/build.mk
include test/clients/build.mk
include test/install/build.mk
