check_PROGRAMS += uct_test
TESTS += uct_test
uct_test_SOURCES = test/gtest/uct/memory.cc test/gtest/uct/messages.cc test/gtest/uct/node.cc \
	test/gtest/uct/node.h test/gtest/uct/shm_state.c test/gtest/uct/tcp.cc \
	test/gtest/uct/tcp_nagle.cc test/gtest/uct/tcp_routes.cc test/gtest/uct/tcp_state.c
uct_test_LDADD = $(test_libs)
if HAVE_VERBS
uct_test_SOURCES += test/gtest/uct/verbs.cc test/gtest/uct/verbs.h test/gtest/uct/verbs_ports.cc
endif
