# What contrib/compare runs beside the two perftests. It builds the MPI programs itself.
TESTS += test/bench/compare.sh
EXTRA_DIST += test/bench/compare.sh test/bench/mpi_messages.c test/bench/mpi_bench.h \
	test/bench/mpi_call.h test/bench/mpi_bare.h test/bench/mpi_pipes.h test/bench/mpi_hosts.h

check_PROGRAMS += ucp_patterns
ucp_patterns_SOURCES = $(perf_sources) src/tools/perf/link.c test/bench/ucp_patterns.c \
	test/bench/ucp_flow.c test/bench/ucp_flow.h test/bench/resident.h
ucp_patterns_LDADD = libucp.la libucs.la libprivate.la

check_PROGRAMS += ucc_teams
ucc_teams_SOURCES = $(perf_sources) src/tools/perf/call.c src/tools/perf/numbers.c \
	src/tools/perf/team.c test/bench/ucc_teams.c
ucc_teams_LDADD = libucc.la libucs.la libprivate.la -lm

check_PROGRAMS += floors
floors_SOURCES = $(perf_sources) test/bench/floors.c
floors_LDADD = libucs.la libprivate.la
