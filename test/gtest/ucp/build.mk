check_PROGRAMS += ucp_test
TESTS += ucp_test
ucp_test_SOURCES = test/gtest/ucp/job.cc test/gtest/ucp/job.h \
	test/gtest/ucp/buffers.cc \
	test/gtest/ucp/endpoint.cc \
	test/gtest/ucp/faults.cc \
	test/gtest/ucp/listener.cc \
	test/gtest/ucp/messages.cc \
	test/gtest/ucp/rdma.cc \
	test/gtest/ucp/rma.cc \
	test/gtest/ucp/select.cc \
	test/gtest/ucp/tag.cc \
	test/gtest/ucp/worker.cc
ucp_test_LDADD = $(test_libs)
ucp_test_LDFLAGS = -Wl,--wrap=ucs_cpu_overwrites_quickly,--wrap=ucs_cpu_has_clusters

check_PROGRAMS += registration_bench
registration_bench_SOURCES = test/bench/registration.c
registration_bench_LDADD = libcore.la
