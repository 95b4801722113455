# The environment for many processes. It shares ucc_perftest's way to a launcher and its checks.
check_LTLIBRARIES += libranks.la
libranks_la_SOURCES = test/gtest/ranks/inside.h test/gtest/ranks/launcher.cc \
	test/gtest/ranks/rank.cc test/gtest/ranks/supervisor.cc test/gtest/ranks/world.h \
	src/tools/perf/buffer.c src/tools/perf/call.c src/tools/perf/cli.c src/tools/perf/job.c \
	src/tools/perf/numbers.c src/tools/perf/pmix.c src/tools/perf/star.c src/tools/perf/team.c
# A rank leaves a test by an exception, which passes through these.
libranks_la_CFLAGS = $(AM_CFLAGS) $(PMIX_CFLAGS) -fexceptions
libranks_la_LIBADD = $(PMIX_LIBS)

check_PROGRAMS += ranks_test
TESTS += ranks_test test/gtest/ranks/launcher.sh
EXTRA_DIST += test/gtest/ranks/launcher.sh test/gtest/ranks/mpi_calls.cc
ranks_test_SOURCES = test/gtest/ranks/collectives.cc test/gtest/ranks/environment.cc
ranks_test_LDADD = libranks.la $(test_libs)
ranks_test_LDFLAGS = -Wl,--wrap=perf_job_allgather_start,--wrap=perf_job_allgather_test
