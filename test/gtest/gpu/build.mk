# The GPU parts of every layer, in one program: it starts the driver, which a fork would break.
check_PROGRAMS += gpu_test
TESTS += gpu_test
gpu_test_SOURCES = test/gtest/gpu/support.cc test/gtest/gpu/support.h test/gtest/gpu/memory.cc \
	test/gtest/gpu/transport.cc test/gtest/gpu/collectives.cc test/gtest/gpu/kernels.cc \
	test/gtest/gpu/part.h test/gtest/ucc/case.cc test/gtest/ucc/job.cc test/gtest/ucc/reference.cc
gpu_test_LDADD = $(test_libs)
gpu_test_SOURCES += test/gtest/gpu/allocation.cc test/gtest/gpu/allocation.h
gpu_test_SOURCES += test/gtest/gpu/triggered.cc
gpu_test_SOURCES += test/gtest/gpu/messages.cc test/gtest/gpu/rooms.cc test/gtest/gpu/side.h
gpu_test_SOURCES += test/gtest/gpu/shuttles.cc

EXTRA_DIST += test/gtest/gpu/channel_probe.cu
if HAVE_CUDA
gpu_test_SOURCES += test/gtest/gpu/channels.cc test/gtest/gpu/channel_probe.h
CLEANFILES += channel_probe.fatbin
test/gtest/gpu/channels.$(OBJEXT): channel_probe.fatbin
channel_probe.fatbin: test/gtest/gpu/channel_probe.cu test/gtest/gpu/channel_probe.h $(channel_headers)
	$(AM_V_GEN)$(NVCC) -std=c++17 -I$(srcdir)/src -fatbin -arch=sm_80 $(NVCCFLAGS) $< -o $@
endif
