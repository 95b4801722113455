/* Breaks the link after each packet in turn, in every protocol and collective. Each request must
 * end once, and one that reports success must have the right data. */
#include "faults/fuse.h"
#include "ucc/case.h"
#include "ucp/job.h"

extern "C" {
#include "ucc/context.h"
#include "ucp/peer.h"
}

#include <algorithm>
#include <climits>
#include <deque>

using namespace test;

namespace
{

/* More than one piece of a message. A network has longer pieces. */
constexpr size_t kLong = 20000, kLongOnNetwork = 70000;

/* Two endpoints, and the operations of one protocol between them. */
struct Trial {
    Trial(const Settings &settings, size_t length, bool crosses)
        : a(std::make_shared<Node>(settings)),
          b(settings.at("TLS") == "self" ? a : std::make_shared<Node>(settings)),
          sent(pattern(length, 1)), got(length)
    {
        fuse.wrap(a->worker);
        if (b != a)
            fuse.wrap(b->worker);
        to_b = a->connect(b->address(), &a_failure, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);
        if (!crosses)
            ucp_worker_catch_up(b->worker);
        to_a = b->connect(a->address(), &b_failure, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);
        void *greeting = ucp_tag_recv_nbx(b->worker, nullptr, 0, 0, kExact, &kNoParams);
        EXPECT_OK(wait(ucp_tag_send_sync_nbx(to_b, nullptr, 0, 0, &kNoParams)));
        EXPECT_OK(wait(greeting));
    }

    Op &add() { return ops.emplace_back(); }

    void send(bool is_sync = false)
    {
        Op &op = add();
        op = (is_sync ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(to_b, sent.data(), sent.size(), 1,
                                                                  op.send());
    }

    void receive()
    {
        posted = proof = &add();
        *posted =
            ucp_tag_recv_nbx(b->worker, got.data(), got.size(), 1, kExact, posted->tag_receive());
    }

    void await_arrival()
    {
        progress_until([&] {
            return ucp_tag_probe_nb(b->worker, 1, kExact, 0, nullptr) || b_failure != UCS_OK;
        });
    }

    void send_active(unsigned flags)
    {
        ucp_am_handler_param_t handler = { UCP_AM_HANDLER_PARAM_FIELD_ID |
                                           UCP_AM_HANDLER_PARAM_FIELD_CB |
                                           UCP_AM_HANDLER_PARAM_FIELD_ARG |
                                           UCP_AM_HANDLER_PARAM_FIELD_FLAGS };
        handler.flags = UCP_AM_FLAG_PERSISTENT_DATA;
        handler.arg = this;
        handler.cb = [](void *arg, const void *, size_t, void *data, size_t length,
                        const ucp_am_recv_param_t *) {
            auto &trial = *static_cast<Trial *>(arg);
            Op &op = *(trial.proof = &trial.add());
            op = ucp_am_recv_data_nbx(trial.b->worker, data, trial.got.data(), length,
                                      op.length_receive());
            return UCS_INPROGRESS;
        };
        EXPECT_OK(ucp_worker_set_am_recv_handler(b->worker, &handler));
        Op &op = add();
        op =
            ucp_am_send_nbx(to_b, 0, "header", 6, sent.data(), sent.size(), op.flags(flags).send());
    }

    uint64_t expose(Bytes &bytes)
    {
        region = std::make_unique<Mapped>(*b, bytes.size(), bytes.data());
        rkey = unpack(to_b, region->key());
        return region->at();
    }

    void flush()
    {
        proof = &add();
        *proof = ucp_ep_flush_nbx(to_b, proof->send());
    }

    /* A tagged receive belongs to no peer, so one that nothing has matched stays. */
    bool is_over()
    {
        bool is_broken = a_failure != UCS_OK && b_failure != UCS_OK;
        if (posted && is_broken)
            ucp_request_cancel(b->worker, posted->request);
        return (fuse.has_blown ? is_broken : proof != nullptr) &&
               std::all_of(ops.begin(), ops.end(), [](Op &op) { return op.done(); });
    }

    Fuse fuse;
    std::shared_ptr<Node> a, b;
    ucs_status_t a_failure = UCS_OK, b_failure = UCS_OK;
    ucp_ep_h to_b, to_a;
    Bytes sent, got;
    std::unique_ptr<Mapped> region;
    Rkey rkey = { nullptr, ucp_rkey_destroy };
    std::deque<Op> ops;
    Op *posted = nullptr, *proof = nullptr; /* if `proof` succeeds, `got` must equal `sent` */
};

void expected(Trial &t)
{
    t.receive();
    t.send();
}

void unexpected(Trial &t)
{
    t.send();
    t.await_arrival();
    t.receive();
}

const Settings kEager = { { "RNDV_THRESH", "inf" } };

Settings rendezvous(const char *scheme)
{
    return { { "RNDV_THRESH", "0" }, { "RNDV_SCHEME", scheme } };
}

const struct Protocol {
    const char *name;
    Settings settings;
    size_t length;
    void (*start)(Trial &t);
} protocols[] = {
    { "short", kEager, 8, expected },
    { "eager", kEager, kLong, expected },
    { "eager, unexpected", kEager, kLong, unexpected },
    { "synchronous", {}, 8, [](Trial &t) { t.receive(), t.send(true); } },
    { "rendezvous", rendezvous("auto"), 200000, unexpected },
    { "rendezvous, read", rendezvous("get_zcopy"), kLong, expected },
    { "rendezvous, written", rendezvous("put_zcopy"), kLong, expected },
    { "rendezvous, in messages", rendezvous("am"), kLong, expected },
    { "cancelled", rendezvous("auto"), kLong,
      [](Trial &t) {
          t.send();
          t.await_arrival();
          ucp_request_cancel(t.a->worker, t.ops[0].request);
          t.receive();
      } },
    { "held back", kEager, 140000, [](Trial &t) { expected(t), t.send(), t.ops.back().wait(); } },
    { "close", kEager, kLong,
      [](Trial &t) {
          expected(t);
          Op &close = t.add();
          close = ucp_ep_close_nbx(t.to_b, close.send());
          t.a_failure = UCS_ERR_CANCELED; /* its handler runs no more */
      } },
    { "active, eager", {}, kLong, [](Trial &t) { t.send_active(UCP_AM_SEND_FLAG_EAGER); } },
    { "active, rendezvous", {}, kLong, [](Trial &t) { t.send_active(UCP_AM_SEND_FLAG_RNDV); } },
    { "stream",
      {},
      kLong,
      [](Trial &t) {
          Op &receive = *(t.proof = &t.add()), &send = t.add();
          receive =
              ucp_stream_recv_nbx(t.to_a, t.got.data(), t.sent.size(), nullptr,
                                  receive.flags(UCP_STREAM_RECV_FLAG_WAITALL).length_receive());
          send = ucp_stream_send_nbx(t.to_b, t.sent.data(), t.sent.size(), send.send());
      } },
    { "put, fence and flush",
      {},
      kLong,
      [](Trial &t) {
          uint64_t at = t.expose(t.got);
          for (size_t length : { size_t(8), t.sent.size() }) {
              Op &put = t.add();
              put = ucp_put_nbx(t.to_b, t.sent.data(), length, at, t.rkey.get(), put.send());
              ucp_worker_fence(t.a->worker);
          }
          t.flush();
      } },
    { "get",
      {},
      kLong,
      [](Trial &t) {
          uint64_t at = t.expose(t.sent);
          Op &get = *(t.proof = &t.add());
          get = ucp_get_nbx(t.to_b, t.got.data(), t.sent.size(), at, t.rkey.get(), get.send());
      } },
    { "atomic",
      {},
      8,
      [](Trial &t) {
          uint64_t at = t.expose(t.sent), zero = 0;
          Op &add = *(t.proof = &t.add());
          add.type(ucp_dt_make_contig(8)).with(UCP_OP_ATTR_FIELD_REPLY_BUFFER);
          add.plain()->reply_buffer = t.got.data();
          add =
              ucp_atomic_op_nbx(t.to_b, UCP_ATOMIC_OP_ADD, &zero, 1, at, t.rkey.get(), add.send());
      } },
};

/* Returns whether there was a packet after that many. */
bool try_protocol(const Protocol &protocol, const char *transports, bool crosses, unsigned packets)
{
    Settings settings = protocol.settings;
    settings["TLS"] = transports;
    bool is_network = settings["TLS"] == "tcp" || settings["TLS"] == "rc";
    Trial trial(settings, protocol.length == kLong && is_network ? kLongOnNetwork : protocol.length,
                crosses);

    trial.fuse.blow_after(packets);
    protocol.start(trial);
    EXPECT_TRUE(progress_until([&] { return trial.is_over(); }));
    if (trial.proof && trial.proof->status == UCS_OK) {
        EXPECT_TRUE(trial.sent == trial.got);
    }
    for (const Op &op : trial.ops)
        EXPECT_TRUE(op.status == UCS_OK || trial.fuse.has_blown) << ucs_status_string(op.status);
    return trial.fuse.has_blown;
}

class BrokenLink : public testing::TestWithParam<const char *>
{
protected:
    BrokenLink() { rings_are_quick = std::string(GetParam()) == "posix"; }
    ~BrokenLink() override { rings_are_quick = false; }
};
INSTANTIATE_TEST_SUITE_P(Over, BrokenLink, and_rdma({ "self", "shm", "posix", "tcp" }, "rc"),
                         list_name);

TEST_P(BrokenLink, EndsEveryProtocol)
{
    unsigned breaks = 0;
    for (const Protocol &protocol : protocols)
        for (bool crosses : { false, true })
            for (unsigned packets = 0;; packets++, breaks++) {
                SCOPED_TRACE(testing::Message() << protocol.name << ", after " << packets
                                                << (crosses ? ", crossed" : ""));
                if (!try_protocol(protocol, GetParam(), crosses, packets) || HasFailure())
                    break;
            }
    EXPECT_GT(breaks, 2 * std::size(protocols));
    RecordProperty("breaks", int(breaks));
}

/* A job that serves one collective after another, each on a new team of the same contexts. */
struct Bench {
    explicit Bench(const std::vector<int> &where) : hosts(where), job(hosts.size(), hosts)
    {
        for (auto &rank : job.ranks)
            fuse.wrap(rank->context->worker);
    }

    /* A shape of no kind stands for making a team. */
    void start(const Shape &shape, unsigned packets)
    {
        name = "kind " + std::to_string(shape.kind) + " of " + std::to_string(shape.block) +
               ", after " + std::to_string(packets);
        call = shape.kind ? std::make_unique<Case>(hosts.size(), shape, hosts) : nullptr;
        fuse.blow_after(packets);
        for (unsigned rank = 0; rank < hosts.size(); rank++)
            if (call)
                requests.push_back(job.post(rank, call->args(rank)));
            else
                made.push_back(job.ranks[rank]->post_team(with_channel(job.channel.oob(rank))));
    }

    bool is_over()
    {
        job.progress();
        auto is_making = [](ucc_team_h team) { return ucc_team_create_test(team) > 0; };
        return !std::count_if(made.begin(), made.end(), is_making) &&
               std::none_of(requests.begin(), requests.end(),
                            [](ucc_coll_req_h request) { return request->status > 0; });
    }

    void conclude()
    {
        SCOPED_TRACE(name);
        fuse.disarm();
        std::vector<ucc_status_t> statuses = job.finish(requests);
        for (unsigned rank = 0; rank < statuses.size(); rank++)
            EXPECT_TRUE(statuses[rank] == UCC_OK ? call->is_right(rank) : fuse.has_blown);
        job.teams.insert(job.teams.end(), made.begin(), made.end());
        for (ucc_team_h team : job.teams)
            EXPECT_UCC(ucc_team_destroy(team));
        for (int round = 0; round < 4; round++) /* until both ends know of the break */
            for (auto &rank : job.ranks)
                ucp_worker_catch_up(rank->context->worker);
        requests.clear();
        made.clear();
        job.teams = job.make_teams();
    }

    Fuse fuse;
    std::vector<int> hosts;
    Job job;
    std::string name;
    std::unique_ptr<Case> call;
    std::vector<ucc_coll_req_h> requests;
    std::vector<ucc_team_h> made;
};

/* A rank may need a tenth of a second to give up, so many trials run side by side. */
void break_collectives(const std::vector<int> &hosts, const std::vector<Shape> &shapes)
{
    std::deque<Bench> benches;
    std::vector<std::pair<Shape, unsigned>> trials;
    auto finish = [&](size_t count) {
        auto is_running = [](Bench &bench) { return !bench.is_over(); };
        ASSERT_TRUE(eventually(
            [&] { return !std::count_if(benches.begin(), benches.begin() + count, is_running); }));
        for (size_t i = 0; i < count; i++)
            benches[i].conclude();
    };

    Bench &first = benches.emplace_back(hosts);
    for (const Shape &shape : shapes) {
        first.start(shape, UINT_MAX);
        ASSERT_TRUE(eventually([&] { return first.is_over(); }));
        EXPECT_GT(first.fuse.packets, 0u) << first.name;
        for (unsigned packets = 0; packets < first.fuse.packets; packets++)
            trials.emplace_back(shape, packets);
        first.conclude();
    }
    testing::Test::RecordProperty("breaks", int(trials.size()));
    while (!trials.empty() && !testing::Test::HasFailure()) {
        size_t count = 0;
        for (; count < 64 && !trials.empty(); count++, trials.pop_back())
            (count < benches.size() ? benches[count] : benches.emplace_back(hosts))
                .start(trials.back().first, trials.back().second);
        finish(count);
    }
}

void break_every_collective(const std::vector<int> &hosts)
{
    ScopedEnv threshold("UCX_RNDV_THRESH", "4k");
    std::vector<Shape> shapes = { { 0 } };
    for_each_kind(UCC_ALL_KINDS, [&](unsigned kind) {
        for (size_t block : { 3, 3000 })
            shapes.push_back({ kind, block, 1 });
    });
    EXPECT_CONTAINS(log_of([&] { break_collectives(hosts, shapes); }), "cannot be reached");
}

TEST(BrokenCollective, EndsOnEveryRankOverTcp)
{
    ScopedEnv transports("UCX_TLS", "tcp");
    break_every_collective({ 0, 1, 2 });
}

TEST(BrokenCollective, EndsOnEveryRankUnderAHierarchy)
{
    break_every_collective({ 0, 0, 1 });
}

/* Among five ranks some only receive from each other, and hold no endpoint that could fail. */
TEST(BrokenCollective, EndsThoughOnlyTheSenderSawTheBreak)
{
    EXPECT_CONTAINS(log_of([] {
                        break_collectives({ 0, 1, 2, 3, 4 }, { { UCC_COLL_TYPE_BARRIER } });
                    }),
                    "may have lost messages");
}

} // namespace
