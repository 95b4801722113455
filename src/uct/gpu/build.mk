libcore_la_SOURCES += src/uct/gpu/transports.c src/uct/gpu/gpu.h src/uct/gpu/ipc.h \
	src/uct/gpu/export.c src/uct/gpu/import.c src/uct/gpu/keeper.c src/uct/gpu/room.c
