# Lets `omp simd` ask for a loop to be vectorised. It links no OpenMP library.
AM_CFLAGS += -fopenmp-simd

libcore_la_SOURCES += \
	src/ucc/algorithm.h src/ucc/arguments.c src/ucc/arguments.h src/ucc/call.h \
	src/ucc/collective.c src/ucc/context.c src/ucc/context.h src/ucc/control.c \
	src/ucc/costs.c src/ucc/datatype.c src/ucc/datatype.h src/ucc/detour.c src/ucc/detour.h \
	src/ucc/engine.c src/ucc/engine.h src/ucc/events.c src/ucc/float8.h src/ucc/inspect.c \
	src/ucc/join.c src/ucc/kernels/avx2.c src/ucc/kernels/avx512.c src/ucc/kernels/base.c \
	src/ucc/kernels/halves.h src/ucc/kernels/kernels.h src/ucc/kernels/loops.h \
	src/ucc/kernels/scalar.c src/ucc/kernels/vector.h src/ucc/lib.c src/ucc/lib.h \
	src/ucc/mapping.c src/ucc/members.c src/ucc/mpi.c src/ucc/mpi.h src/ucc/names.c \
	src/ucc/names.h src/ucc/open_mpi.c src/ucc/open_mpi.h \
	src/ucc/peer.c src/ucc/recipe.h src/ucc/reduce.c src/ucc/reduce.h \
	src/ucc/request.h src/ucc/roll_call.c src/ucc/roll_call.h src/ucc/select.c \
	src/ucc/select.h src/ucc/shm/boxes.h src/ucc/shm/costs.h src/ucc/shm/direct.c \
	src/ucc/shm/reach.c src/ucc/shm/rounds.c src/ucc/shm/shm.c src/ucc/shm/shm.h \
	src/ucc/shm/slices.c src/ucc/shm/staged.c src/ucc/shm/swap.c src/ucc/shm/timed.c \
	src/ucc/shm/whole.c \
	src/ucc/shm/letters.h src/ucc/shm/stages.h src/ucc/shm/tree.c src/ucc/sim/model.c src/ucc/sim/model.h src/ucc/sim/network.c \
	src/ucc/sim/network.h src/ucc/sim/report.c src/ucc/sim/sim.h src/ucc/sim/trial.c \
	src/ucc/split.c src/ucc/status.c src/ucc/steps/bruck.c src/ucc/steps/butterfly.c \
	src/ucc/steps/carriers.c src/ucc/steps/direct.c src/ucc/steps/hierarchy.c \
	src/ucc/steps/hierarchy.h src/ucc/steps/lanes.c src/ucc/steps/messages.c \
	src/ucc/steps/messages.h \
	src/ucc/steps/plan.h src/ucc/steps/ring.c src/ucc/steps/run.c src/ucc/steps/spread.c \
	src/ucc/steps/steps.h src/ucc/steps/tree.c src/ucc/subteam.c src/ucc/subteam.h \
	src/ucc/team.c src/ucc/team.h src/ucc/trace.c src/ucc/tree.h src/ucc/tune.c \
	src/ucc/watch.c
