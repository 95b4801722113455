# It needs a build with clang and libFuzzer's instrumentation: see `.ci/run fuzz`.
EXTRA_PROGRAMS = weft_fuzz
weft_fuzz_SOURCES = test/fuzz/device.c test/fuzz/fuzz.h test/fuzz/main.c \
	test/fuzz/records.c test/fuzz/teams.c \
	test/fuzz/text.c test/fuzz/wire.c
weft_fuzz_LDADD = libcore.la
weft_fuzz_LDFLAGS = -Wc,-fsanitize=fuzzer -Wl,--wrap=getaddrinfo
EXTRA_DIST += test/fuzz/run test/fuzz/words.dict
