client_tests = test/clients/weft-run.sh test/clients/openmpi5.sh test/clients/openmpi4.sh \
	test/clients/mpich.sh test/clients/collectives.sh test/clients/mpich-ucc.sh
TESTS += $(client_tests)
EXTRA_DIST += $(client_tests) test/clients/install-peers test/clients/hosts.sh test/clients/mpi.sh \
	test/clients/remote-shell test/clients/check.h test/clients/mpi_check.h \
	test/clients/messages.c test/clients/one_sided.c test/clients/threads.c \
	test/clients/openshmem.c test/clients/early_post.c test/clients/objects.py \
	test/clients/shared_window.c test/clients/handover.sh \
	test/clients/collectives.c test/clients/broken_collective.c test/clients/spawn.c

TESTS += test/clients/pytorch.sh
EXTRA_DIST += test/clients/pytorch.sh test/clients/pytorch.py test/clients/pytorch_model.py \
	test/clients/pytorch_step.py
