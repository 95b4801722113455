libcore_la_SOURCES += \
	src/uct/uct.h src/uct/uct.c \
	src/uct/self.c \
	src/uct/shm/shm.h src/uct/shm/hints.h src/uct/shm/stay.h src/uct/shm/ring.h \
	src/uct/shm/cma.c src/uct/shm/connection.c src/uct/shm/errands.c src/uct/shm/md.c \
	src/uct/shm/messages.c
