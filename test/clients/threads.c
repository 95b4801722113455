/* MPI_THREAD_MULTIPLE: the threads of each rank all use one worker at once. */
#include "mpi_check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

enum { THREADS = 3, ROUNDS = 24, SIZES = COUNT(sizes) - 1 };

static MPI_Comm own[THREADS];
static atomic_int taken[THREADS * ROUNDS];

static void *exchange(void *argument)
{
    int thread = (int)(intptr_t)argument;
    char *out = zeroed(LARGEST), *in = zeroed(LARGEST);
    for (int round = 0; round < ROUNDS; round++) {
        /* With the same thread of the neighbours. */
        int size = sizes[(round + thread) % SIZES], tag = thread * ROUNDS + round;
        MPI_Sendrecv(fill(out, size, tag + me), size, MPI_BYTE, next, 0, in, size, MPI_BYTE,
                     previous, 0, own[thread], MPI_STATUS_IGNORE);
        CHECK(is_filled(in, size, tag + previous));

        /* With whichever thread is first. */
        MPI_Request request;
        MPI_Message message;
        MPI_Status status;
        MPI_Isend(out, size, MPI_BYTE, next, tag, WORLD, &request);
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
        MPI_Mrecv(in, LARGEST, MPI_BYTE, &message, &status);
        CHECK(is_filled(in, bytes_of(&status), status.MPI_TAG + previous));
        taken[status.MPI_TAG]++;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    for (int round = 0; round < 10 * ROUNDS; round++) {
        int sum;
        MPI_Comm copy;
        MPI_Comm_dup(own[thread], &copy);
        MPI_Allreduce(&thread, &sum, 1, MPI_INT, MPI_SUM, round % 2 ? copy : own[thread]);
        CHECK(sum == thread * ranks);
        MPI_Comm_free(&copy);
    }
    free(out);
    free(in);
    return NULL;
}

static void concurrent_messages(void)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(WORLD, &own[i]);
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, exchange, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_free(&own[i]);
    for (int i = 0; i < COUNT(taken); i++)
        CHECK(taken[i] == 1);
}

int main(void)
{
    start(MPI_THREAD_MULTIPLE);
    RUN(concurrent_messages);
    return MPI_Finalize();
}
