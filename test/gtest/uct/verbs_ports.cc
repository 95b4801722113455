/* Which RDMA ports are chosen, and how they are set up; mostly on machines that are made up. */
#include "uct/verbs.h"

#include "nccl/nccl.h"

extern "C" {
#include "nccl/options.h"
}

#include <arpa/inet.h>
#include <filesystem>
#include <fstream>
#include <sys/resource.h>

using namespace test;

namespace
{

struct Gid {
    const char *address;
    ibv_gid_type type;
};

struct Device {
    const char *name;
    uint8_t speed = 32; /* 25 Gb/s on each of four lanes */
    std::vector<Gid> gids = { { "fe80::1", IBV_GID_TYPE_IB } };
    std::vector<uint16_t> pkeys = { 0xffff };
    ibv_port_state state = IBV_PORT_ACTIVE;
    uint8_t ports = 1;
    ibv_device device = {};
};

std::vector<Device> devices;
int open_contexts;

const Device &device_of(const ibv_context *context)
{
    for (const Device &each : devices)
        if (&each.device == context->device)
            return each;
    throw std::runtime_error("no such device");
}

verbs_calls_t made_up_calls()
{
    verbs_calls_t calls = {};
    calls.get_device_list = [](int *) {
        auto **list = new ibv_device *[devices.size() + 1]();
        for (size_t i = 0; i < devices.size(); i++) {
            list[i] = &devices[i].device;
            snprintf(list[i]->name, sizeof list[i]->name, "%s", devices[i].name);
        }
        return list;
    };
    calls.free_device_list = [](ibv_device **list) { delete[] list; };
    calls.open_device = [](ibv_device *device) {
        return open_contexts++, new ibv_context{ device };
    };
    calls.close_device = [](ibv_context *context) { return open_contexts--, delete context, 0; };
    calls.query_device_ex = [](ibv_context *context, const ibv_query_device_ex_input *,
                               ibv_device_attr_ex *all) {
        *all = {};
        all->orig_attr.phys_port_cnt = device_of(context).ports;
        all->orig_attr.max_srq = all->orig_attr.max_qp_rd_atom = 16;
        return 0;
    };
    calls.query_port = [](ibv_context *context, uint8_t, ibv_port_attr *port) {
        const Device &device = device_of(context);
        *port = { device.state, IBV_MTU_4096, IBV_MTU_2048, int(device.gids.size()) };
        port->pkey_tbl_len = device.pkeys.size();
        port->active_width = 2;
        port->active_speed = device.speed;
        port->link_layer = device.gids[0].type == IBV_GID_TYPE_IB ? IBV_LINK_LAYER_INFINIBAND
                                                                  : IBV_LINK_LAYER_ETHERNET;
        return 0;
    };
    calls.query_gid_table = [](ibv_context *context, ibv_gid_entry *entries, size_t, uint32_t) {
        const Device &device = device_of(context);
        ssize_t count = 0;
        for (uint32_t port = 1; port <= device.ports; port++)
            for (uint32_t i = 0; i < device.gids.size(); i++) {
                entries[count] = { {}, i, port, device.gids[i].type };
                inet_pton(AF_INET6, device.gids[i].address, &entries[count++].gid);
            }
        return count;
    };
    calls.query_pkey = [](ibv_context *context, uint8_t, int index, __be16 *pkey) {
        return *pkey = htons(device_of(context).pkeys[index]), 0;
    };
    return calls;
}

class VerbsPorts : public testing::Test
{
protected:
    VerbsPorts()
    {
        EXPECT_NE(UCS_ERR_NO_MEMORY, Domain(UCT_VERBS).status); /* loads the real calls */
        real_ = std::exchange(verbs, &calls_);
    }
    ~VerbsPorts() override { verbs = real_; }

    /* The names of the rails, or why there are none. */
    std::string chosen(const std::vector<std::pair<const char *, const char *>> &variables = {})
    {
        std::list<ScopedEnv> environment;
        ScopedEnv all("UCX_NET_DEVICES", nullptr);
        for (auto [name, value] : variables)
            environment.emplace_back(name, value);
        ucs_settings_t *settings = nullptr;
        EXPECT_OK(ucs_settings_read(prefix, nullptr, &settings));
        ucs_strbuf_t text = {};
        const char *why = "";
        unsigned count = 2;
        std::string names;
        if (verbs_ports_open(settings, rails, &count, &text, &why) != UCS_OK)
            names = why, count = 0;
        for (unsigned i = 0; i < count; i++) {
            names += std::string(i ? "," : "") + rails[i].name;
            verbs->close_device(rails[i].context);
        }
        EXPECT_EQ(0, open_contexts);
        details = ucs_strbuf_text(&text);
        ucs_strbuf_free(&text);
        ucs_settings_free(settings);
        return names;
    }

    verbs_port_t rails[2] = {};
    std::string details;
    const char *prefix = nullptr;

private:
    const verbs_calls_t calls_ = made_up_calls(), *real_;
};

const std::vector<Gid> roce = { { "fe80::2", IBV_GID_TYPE_ROCE_V1 },
                                { "fe80::2", IBV_GID_TYPE_ROCE_V2 },
                                { "::ffff:169.254.0.2", IBV_GID_TYPE_ROCE_V2 },
                                { "2001:db8::2", IBV_GID_TYPE_ROCE_V2 },
                                { "::ffff:192.0.2.2", IBV_GID_TYPE_ROCE_V1 },
                                { "::ffff:192.0.2.2", IBV_GID_TYPE_ROCE_V2 } };

TEST_F(VerbsPorts, TheFastestThatAreUpAndOfOneFabricAreRails)
{
    devices = { { "mlx5_0", 8, roce },
                { "mlx5_1", 32, roce },
                { "mlx5_10" },
                { "mlx5_2" },
                { "mlx5_3", 128 } };
    devices.back().state = IBV_PORT_DOWN;
    EXPECT_EQ("mlx5_2:1,mlx5_10:1", chosen());
    EXPECT_CONTAINS(details, "mlx5_2:1, InfiniBand, 100 Gb/s, MTU 2048, GID 0 (fe80::1)\n");
    EXPECT_CONTAINS(details,
                    "mlx5_0:1, RoCE v2, 40 Gb/s, MTU 2048, GID 5 (::ffff:192.0.2.2), not used");
    EXPECT_FALSE(rails[0].is_global);

    const char *const cases[][2] = { { "mlx5_10:1,MLX5_2", "mlx5_10:1,mlx5_2:1" },
                                     { "^mlx5_2:1", "mlx5_10:1" },
                                     { "mlx5_[0-1]:1,eth0", "mlx5_1:1" } };
    for (auto [list, expected] : cases)
        EXPECT_EQ(expected, chosen({ { "UCX_NET_DEVICES", list } })) << list;
    EXPECT_CONTAINS(chosen({ { "UCX_NET_DEVICES", "mlx5_3:1" } }), "mlx5_3:1 is down");
    EXPECT_CONTAINS(chosen({ { "UCX_NET_DEVICES", "mlx5_2:2" } }), "mlx5_2:2 does not exist");
    EXPECT_CONTAINS(chosen({ { "UCX_NET_DEVICES", "eth0" } }), "devices: mlx5_0 mlx5_1 ");
    devices = { { "mlx4_0" } };
    devices[0].ports = 2;
    EXPECT_EQ("mlx4_0:1,mlx4_0:2", chosen());
}

TEST_F(VerbsPorts, ARoutableGidOfVersionTwoIsPreferred)
{
    const unsigned expected[] = { 0, 1, 2, 3, 3, 5 };
    for (size_t count = 1; count <= roce.size(); count++) {
        devices = { { "mlx5_0", 32, { roce.begin(), roce.begin() + long(count) } } };
        ASSERT_EQ("mlx5_0:1", chosen());
        EXPECT_EQ(expected[count - 1], rails[0].gid.gid_index);
        EXPECT_TRUE(rails[0].is_global);
    }
    chosen({ { "UCX_IB_GID_INDEX", "4" } });
    EXPECT_EQ(4u, rails[0].gid.gid_index);
    EXPECT_CONTAINS(log_of([&] {
                        chosen({ { "UCX_IB_GID_INDEX", "6" } });
                    }),
                    "no GID that UCX_IB_GID_INDEX allows");
}

TEST_F(VerbsPorts, AFullMembershipOfThePartitionIsPreferred)
{
    devices = { { "mlx5_0" } };
    devices[0].pkeys = { 0x7fff, 0x8000, 0x0005, 0x8003, 0x8005 };
    for (auto [pkey, index] :
         { std::pair{ "auto", 3 }, { "5", 4 }, { "0x8005", 4 }, { "0xffff", 0 } }) {
        ASSERT_EQ("mlx5_0:1", chosen({ { "UCX_IB_PKEY", pkey } }));
        EXPECT_EQ(index, rails[0].pkey_index) << pkey;
    }
    EXPECT_CONTAINS(log_of([&] { chosen({ { "UCX_IB_PKEY", "9" } }); }), "no partition");
}

TEST_F(VerbsPorts, NcclsVariablesHoldForNcclAlone)
{
    devices = { { "mlx4_0", 32, roce }, { "mlx5_1", 32, roce }, { "mlx5_10", 32, roce } };
    devices[0].ports = 2;
    EXPECT_EQ("mlx4_0:1,mlx4_0:2", chosen({ { "NCCL_IB_HCA", "mlx5" } }));

    prefix = UCS_NCCL_PREFIX;
    const char *const cases[][2] = { { "mlx5_1", "mlx5_1:1,mlx5_10:1" },
                                     { "=mlx5_1", "mlx5_1:1" },
                                     { "^=mlx4_0:1,mlx5_1", "mlx4_0:2,mlx5_10:1" },
                                     { "mlx:2", "mlx4_0:2" } };
    for (auto [list, expected] : cases)
        EXPECT_EQ(expected, chosen({ { "NCCL_IB_HCA", list } })) << list;
    EXPECT_CONTAINS(chosen({ { "NCCL_IB_HCA", "hfi" } }), "NCCL_IB_HCA");
    EXPECT_EQ("mlx4_0:1,mlx4_0:2",
              chosen({ { "NCCL_SOCKET_IFNAME", "eth" }, { "UCX_NET_DEVICES", "eth0" } }));
    for (auto [index, expected] : { std::pair{ "3", 3u }, { "-1", 5u } }) {
        chosen({ { "NCCL_IB_GID_INDEX", index } });
        EXPECT_EQ(expected, rails[0].gid.gid_index);
    }
}

TEST(VerbsForNccl, CanBeDisabled)
{
    for (bool disables : { false, true }) {
        ScopedEnv all("UCX_TLS", nullptr), variable("NCCL_IB_DISABLE", disables ? "1" : "0");
        ucs_settings_t *settings = nullptr;
        uct_map_t map = 0;
        ASSERT_EQ(ncclSuccess, nccl_settings_read(&settings));
        EXPECT_OK(uct_select(&settings->tls, &map));
        EXPECT_EQ(disables ? UCS_BIT(UCT_VERBS) : 0, ~map & UCS_MASK(UCT_TRANSPORTS));
        ucs_settings_free(settings);
    }
}

TEST(VerbsDistance, SharedBridgesCountFirstAndThenTheNode)
{
    char root[] = "/tmp/weft-test-XXXXXX";
    ASSERT_NE(nullptr, mkdtemp(root));
    auto make = [&](const char *path, int node) {
        std::string folder = root + std::string(path);
        std::filesystem::create_directories(folder);
        std::ofstream(folder + "/numa_node") << node << '\n';
        return folder;
    };
    const std::string gpu = make("/pci0000:80/80:01.0/81:00.0/82:00.0/83:00.0", 1);
    const std::string by_distance[] = { make("/pci0000:80/80:01.0/81:00.0/82:04.0/84:00.0", 1),
                                        make("/pci0000:80/80:02.0/85:00.0", 1),
                                        make("/pci0000:c0/c0:01.0/c1:00.0", 1),
                                        make("/pci0000:00/00:01.0/01:00.0", 0) };
    for (size_t i = 1; i < std::size(by_distance); i++)
        EXPECT_LT(verbs_distance(by_distance[i - 1].c_str(), gpu.c_str(), 0),
                  verbs_distance(by_distance[i].c_str(), gpu.c_str(), 0));
    EXPECT_GT(verbs_distance(by_distance[0].c_str(), nullptr, 0),
              verbs_distance(by_distance[3].c_str(), nullptr, 0));
    std::filesystem::remove_all(root);
}

TEST_F(Verbs, SettingsReachTheQueuePair)
{
    static ibv_qp_attr seen;
    ScopedEnv level("UCX_IB_SL", "3"), traffic("UCX_IB_TRAFFIC_CLASS", "106"),
        timeout("UCX_RC_TIMEOUT", "60ms"), retries("UCX_RC_RETRY_COUNT", "5"),
        rails("UCX_MAX_RNDV_RAILS", "1"), rma_rails("UCX_MAX_RMA_RAILS", "1");
    Spy spy;
    spy.calls.modify_qp = [](ibv_qp *qp, ibv_qp_attr *state, int mask) {
        if (state->qp_state == IBV_QPS_RTS)
            seen = *state;
        return real->modify_qp(qp, state, mask);
    };
    open();
    EXPECT_EQ(3, seen.ah_attr.sl);
    EXPECT_EQ(106, seen.ah_attr.grh.traffic_class);
    EXPECT_EQ(14, seen.timeout);
    EXPECT_EQ(5, seen.retry_cnt);
    EXPECT_EQ(1u, verbs_md_of(a->md)->rail_count);
}

TEST_F(Verbs, ALowMemlockLimitIsNamed)
{
    Child([](Channel &) {
        Node node(UCT_VERBS);
        Bytes large(5 << 20);
        const rlimit some = { 4 << 20, 4 << 20 }, little = { 64 << 10, 64 << 10 };
        ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &some));
        ASSERT_TRUE(geteuid() || !seteuid(65534)); /* root is not held to it */
        EXPECT_CONTAINS(
            log_of([&] { EXPECT_EQ(UCS_ERR_UNSUPPORTED, Registered(node, large).status); }),
            "the memlock limit is 4096 KiB");
        ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &little));
        EXPECT_CONTAINS(
            log_of([&] { EXPECT_EQ(UCS_ERR_NO_MEMORY, node.connect(node.address()).ended); }),
            "ulimit -l");
        EXPECT_CONTAINS(log_of([] { EXPECT_EQ(UCS_ERR_NO_DEVICE, Domain(UCT_VERBS).status); }),
                        "the memlock limit is 64 KiB");
    }).join();
}

} // namespace
