/* Bare messages between ranks on several hosts: a socket to each rank of another host, and slots in
 * the own desk for each neighbour. Both sides know what comes, so there are no headers. */
#ifndef BENCH_MPI_PIPES_H
#define BENCH_MPI_PIPES_H

#include "mpi_bare.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>

enum { PIPE_SLOTS = 8, LONGEST_WRITE = 252 << 10, IDLE_POLLS = 1024 };

/* So many runs of `count` floats, each `step` after the last. */
typedef struct runs {
    float *at;
    int count, runs, step;
} runs_t;

typedef struct message {
    int peer;
    bool sends;
    runs_t data;
    size_t done; /* bytes through a socket, or runs through slots */
} message_t;

/* A run that does not fit stays where it is, and its reader has the kernel copy it. */
typedef struct letter {
    _Atomic uint64_t number;
    float *lent;
    _Atomic uint64_t taken; /* the number, once it has been read */
    float data[];
} letter_t;

static struct {
    int sockets[MOST_BARE_RANKS];
    uint64_t letters[MOST_BARE_RANKS][2]; /* that have come from a neighbour, and gone to it */
    message_t open[2 * MOST_BARE_RANKS];
    int count;
    /* Short messages share packets, by Nagle's algorithm. A reader that runs dry acknowledges. */
    bool merges, is_owed[MOST_BARE_RANKS];
} pipes;

static bool is_neighbour(int rank)
{
    return rank / bare.neighbours == me / bare.neighbours;
}

static void set_option(int rank, int option, int value)
{
    setsockopt(pipes.sockets[rank], IPPROTO_TCP, option, &value, sizeof value);
}

static void set_merging(bool merges)
{
    pipes.merges = merges;
    for (int rank = 0; rank < ranks; rank++)
        if (!is_neighbour(rank))
            set_option(rank, TCP_NODELAY, !merges);
}

/* Each of these returns whether the message has ended. */
static bool move_by_socket(message_t *m)
{
    size_t run = m->data.count * sizeof(float), left = run * m->data.runs - m->done;
    struct iovec parts[MOST_BARE_RANKS];
    struct msghdr header = { .msg_iov = parts };
    size_t end = m->done + (m->sends && left > LONGEST_WRITE ? LONGEST_WRITE : left);
    for (size_t at = m->done, length; at < end; at += length) {
        length = run - at % run < end - at ? run - at % run : end - at;
        parts[header.msg_iovlen++] =
            (struct iovec){ (char *)(m->data.at + at / run * m->data.step) + at % run, length };
    }
    int fd = pipes.sockets[m->peer];
    ssize_t done = header.msg_iovlen > 1 ? m->sends ? sendmsg(fd, &header, MSG_DONTWAIT)
                                                    : recvmsg(fd, &header, MSG_DONTWAIT)
                   : m->sends ? send(fd, parts->iov_base, parts->iov_len, MSG_DONTWAIT)
                                         : recv(fd, parts->iov_base, parts->iov_len, MSG_DONTWAIT);
    if (done == 0 || (done < 0 && errno != EAGAIN))
        errx(1, "the connection to rank %d failed", m->peer);
    if (pipes.merges && !m->sends) {
        for (int quick = 1; done < 0 && pipes.is_owed[m->peer] && quick >= 0; quick--)
            set_option(m->peer, TCP_QUICKACK, quick);
        pipes.is_owed[m->peer] = done > 0;
    }
    m->done += done > 0 ? done : 0;
    return done == (ssize_t)left;
}

static bool move_by_slots(message_t *m)
{
    int from = (m->sends ? me : m->peer) % bare.neighbours, count = m->data.count;
    int to = (m->sends ? m->peer : me) % bare.neighbours;
    size_t stride = (size_t)least(RING / PIPE_SLOTS / bare.neighbours, 32 << 10) / LINE * LINE;
    bool fits = sizeof(letter_t) + count * sizeof(float) <= stride;
    for (uint64_t *passed = &pipes.letters[m->peer][m->sends]; m->done < (size_t)m->data.runs;
         m->done++, ++*passed) {
        size_t slot = (size_t)to * PIPE_SLOTS + *passed % PIPE_SLOTS;
        letter_t *letter = (letter_t *)(bare.desks[from].ring + slot * stride);
        float *data = m->data.at + m->done * m->data.step;
        uint64_t number = letter->number;
        if (m->sends && number <= *passed && letter->taken == number) {
            letter->lent = data;
            copy(letter->data, data, fits ? count : 0);
            atomic_store_explicit(&letter->number, number = *passed + 1, memory_order_release);
        }
        if (number <= *passed || (m->sends && !fits && letter->taken != number))
            return false;
        if (m->sends)
            continue;
        copy(data, letter->data, fits ? count : 0);
        cross(true, data, from, letter->lent, fits ? 0 : count);
        atomic_store_explicit(&letter->taken, number, memory_order_release);
    }
    return true;
}

static bool move(message_t *m)
{
    return is_neighbour(m->peer) ? move_by_slots(m) : move_by_socket(m);
}

/* Two ranks have at most one message open in each direction. */
static void give(int to, runs_t data)
{
    pipes.open[pipes.count] = (message_t){ to, true, data };
    pipes.count += !move(&pipes.open[pipes.count]);
}

static void take(int from, runs_t data)
{
    pipes.open[pipes.count++] = (message_t){ from, false, data };
}

/* It yields so seldom that only ranks without a CPU of their own notice. */
static void finish_messages(void)
{
    for (unsigned polls = 1; pipes.count; polls++) {
        int kept = 0;
        for (int i = 0; i < pipes.count; i++)
            if (!move(&pipes.open[i]))
                pipes.open[kept++] = pipes.open[i];
        pipes.count = kept;
        if (polls % IDLE_POLLS == 0)
            sched_yield();
    }
}

static int listen_here(struct sockaddr_in *address)
{
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    char name[256];
    struct addrinfo *found;
    gethostname(name, sizeof name);
    if (getaddrinfo(name, NULL, &(struct addrinfo){ .ai_family = AF_INET }, &found) ||
        bind(listener, found->ai_addr, found->ai_addrlen) || listen(listener, ranks))
        errx(1, "cannot listen at %s", name);
    freeaddrinfo(found);
    getsockname(listener, (struct sockaddr *)address, &(socklen_t){ sizeof *address });
    return listener;
}

/* The later rank of each pair calls, and says who it is. */
static void connect_hosts(void)
{
    struct sockaddr_in own, all[MOST_BARE_RANKS];
    int listener = listen_here(&own);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, WORLD);
    for (int rank = 0; rank < ranks; rank++) {
        if (is_neighbour(rank))
            continue;
        int peer = rank;
        int fd = rank < me ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
        if (rank < me ? connect(fd, (struct sockaddr *)&all[rank], sizeof own) ||
                            send(fd, &me, sizeof me, 0) != sizeof me
                      : recv(fd, &peer, sizeof peer, MSG_WAITALL) != sizeof peer || peer <= me ||
                            peer >= ranks)
            err(1, "cannot connect");
        pipes.sockets[peer] = fd;
        /* It never paces. */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    }
    close(listener);
}

#endif
