libcore_la_SOURCES += src/uct/tcp/answer.c src/uct/tcp/check.c src/uct/tcp/dial.c src/uct/tcp/ep.c \
	src/uct/tcp/linger.c src/uct/tcp/nagle.c src/uct/tcp/poll.c src/uct/tcp/receive.c \
	src/uct/tcp/routes.c src/uct/tcp/routes.h src/uct/tcp/send.c src/uct/tcp/tcp.c src/uct/tcp/tcp.h \
	src/uct/tcp/wire.h
