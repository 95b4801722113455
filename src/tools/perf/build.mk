perf_sources = src/tools/perf/buffer.c src/tools/perf/buffer.h src/tools/perf/cli.c \
	src/tools/perf/cli.h src/tools/perf/job.c src/tools/perf/job.h src/tools/perf/place.c \
	src/tools/perf/star.c

bin_PROGRAMS += ucc_perftest
ucc_perftest_SOURCES = $(perf_sources) src/tools/perf/call.c src/tools/perf/call.h \
	src/tools/perf/numbers.c src/tools/perf/numbers.h src/tools/perf/pmix.c src/tools/perf/team.c \
	src/tools/perf/team.h src/tools/perf/ucc_perftest.c
ucc_perftest_CFLAGS = $(AM_CFLAGS) $(PMIX_CFLAGS)
ucc_perftest_LDADD = libucc.la libucs.la libprivate.la $(PMIX_LIBS) -lm
ucc_perftest_LDFLAGS = $(tool_flags)

bin_PROGRAMS += ucx_perftest
ucx_perftest_SOURCES = $(perf_sources) src/tools/perf/batch.c src/tools/perf/batch.h \
	src/tools/perf/link.c src/tools/perf/link.h \
	src/tools/perf/loops.c src/tools/perf/traffic.c src/tools/perf/traffic.h \
	src/tools/perf/ucx_perftest.c
ucx_perftest_LDADD = libucp.la libucs.la libprivate.la
ucx_perftest_LDFLAGS = $(tool_flags)
