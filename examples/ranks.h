// What the examples share: ranks that are threads, each with a stream, a buffer and channels.
// Any UCC team would do as well, such as one made over MPI.
#pragma once

#include <cuda_runtime.h>
#include <weft/channel.h>

#include <err.h>
#include <pthread.h>

#include <cstring>
#include <functional>
#include <thread>
#include <vector>

#define CHECK(call) ((call) ? errx(1, "%s failed", #call) : (void)0)

struct Rank {
    unsigned index, size;
    pthread_barrier_t *barrier;
    void **sources;
    cudaStream_t stream;
    char *buffer; // starts as zeros
    weft_channel_set_h set;
    weft_channels_t channels;

    void meet() const { pthread_barrier_wait(barrier); }
};

inline ucc_status_t gather(void *mine, void *all, size_t size, void *info, void **request)
{
    Rank &rank = *static_cast<Rank *>(*request = info);
    rank.sources[rank.index] = mine;
    rank.meet();
    for (unsigned from = 0; from < rank.size; from++)
        memcpy(static_cast<char *>(all) + from * size, rank.sources[from], size);
    rank.meet();
    return UCC_OK;
}

inline ucc_team_h make_team(Rank &rank, ucc_lib_h lib, ucc_context_h *context)
{
    auto done = [](void *) { return UCC_OK; };
    ucc_context_params_t context_params = {};
    ucc_team_params_t params = { UCC_TEAM_PARAM_FIELD_OOB };
    params.oob = { gather, done, done, &rank, rank.size, rank.index };
    ucc_team_h team;
    ucc_status_t status;
    CHECK(ucc_context_create(lib, &context_params, nullptr, context));
    CHECK(ucc_team_create_post(context, 1, &params, &team));
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS)
        ucc_context_progress(*context);
    CHECK(status);
    return team;
}

// Rank N gets GPU N, modulo their number. `params.buffer` is filled in here.
template <class Kernel>
void run_ranks(unsigned size, weft_channel_params_t params, Kernel kernel,
               const std::function<void(Rank &)> &body)
{
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) || !gpus)
        errx(77, "there is no GPU");
    ucc_lib_params_t lib_params = { UCC_LIB_PARAM_FIELD_THREAD_MODE, UCC_THREAD_MULTIPLE };
    ucc_lib_config_h config;
    ucc_lib_h lib;
    CHECK(ucc_lib_config_read(nullptr, nullptr, &config));
    CHECK(ucc_init(&lib_params, config, &lib));
    ucc_lib_config_release(config);

    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, nullptr, size);
    std::vector<void *> sources(size);
    auto run = [&](unsigned index, weft_channel_params_t own) {
        Rank rank = { index, size, &barrier, sources.data() };
        CHECK(cudaSetDevice(index % gpus));
        // Loading a kernel may wait for those that run, so do it before any of them waits.
        cudaFuncAttributes attributes;
        CHECK(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(kernel)));
        CHECK(cudaStreamCreateWithFlags(&rank.stream, cudaStreamNonBlocking));
        CHECK(cudaMalloc(&rank.buffer, own.length));
        // Streams that are first used at the same moment may get one hardware queue.
        for (unsigned turn = 0; turn < size; rank.meet(), turn++)
            if (turn == index)
                CHECK(cudaMemsetAsync(own.buffer = rank.buffer, 0, own.length, rank.stream));
        CHECK(cudaStreamSynchronize(rank.stream));

        ucc_context_h context;
        ucc_team_h team = make_team(rank, lib, &context);
        CHECK(weft_channel_set_create(team, &own, &rank.set));
        rank.channels = weft_channel_set_channels(rank.set);
        body(rank);
        CHECK(weft_channel_set_destroy(rank.set));
        CHECK(ucc_team_destroy(team));
        CHECK(ucc_context_destroy(context));
        CHECK(cudaFree(rank.buffer));
    };
    std::vector<std::thread> threads;
    for (unsigned index = 0; index < size; index++)
        threads.emplace_back(run, index, params);
    for (std::thread &thread : threads)
        thread.join();
    CHECK(ucc_finalize(lib));
}
