/* Workers, operations and buffers for the UCP suites. */
#ifndef TEST_UCP_JOB_H
#define TEST_UCP_JOB_H

#include "common/rdma.h"

#include <ucp/api/ucp.h>

#include <map>
#include <memory>

namespace test
{

using Bytes = std::vector<uint8_t>;
using Settings = std::map<std::string, std::string>;

constexpr uint64_t kAllFeatures = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                  UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
constexpr ucp_tag_t kExact = ~0ull;
constexpr ucp_request_param_t kNoParams = {};

/* A context with one worker. */
struct Node {
    explicit Node(const Settings &settings, uint64_t features = kAllFeatures,
                  ucp_worker_params_t worker_params = {});
    Node(const Node &) = delete;
    ~Node();

    Bytes address() const;
    /* With `failure`, the endpoint handles errors and stores the peer's end there. */
    ucp_ep_h connect(const Bytes &address, ucs_status_t *failure = nullptr, unsigned flags = 0);

    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
};

/* Progresses every Node of this process until `done`; false on a time-out. */
bool progress_until(const std::function<bool()> &done);
/* Progresses them for long enough that whatever is under way would have arrived. */
void progress_a_while();
/* Waits for any call's answer, frees the request, and gives the status. */
ucs_status_t wait(ucs_status_ptr_t answer);

/* One operation, whose callback is counted. `Op op; op = ucp_...(..., op.send());` */
class Op
{
public:
    Op() = default;
    Op(const Op &) = delete;
    ~Op();

    ucp_request_param_t *plain() { return &param_; } /* with no callback */
    ucp_request_param_t *send();
    ucp_request_param_t *tag_receive();
    ucp_request_param_t *length_receive();
    Op &type(ucp_datatype_t datatype);
    Op &flags(uint32_t flags);
    Op &with(uint32_t attributes);
    void operator=(ucs_status_ptr_t answer);

    bool done() const { return status != UCS_INPROGRESS; }
    ucs_status_t wait();

    ucs_status_t status = UCS_INPROGRESS;
    ucp_tag_recv_info_t info = {};
    void *request = nullptr;
    int callbacks = 0;

private:
    ucp_request_param_t *prepare();
    ucp_request_param_t param_ = {};
};

/* Those that this machine can allocate. */
std::vector<ucs_memory_type_t> memory_types();
/* Of those, the ones that the node's transports serve. */
std::vector<ucs_memory_type_t> memory_types(const Node &node);

enum class Layout { Contig, Iov, Generic };

/* Bytes in memory of any type, described by a datatype of any class, between guard bytes. */
class Buffer
{
public:
    explicit Buffer(const Bytes &contents, ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST,
                    Layout layout = Layout::Contig);
    Buffer(const Buffer &) = delete;
    ~Buffer();

    void *argument() { return layout_ == Layout::Iov ? static_cast<void *>(pieces_.data()) : data; }
    size_t count() const { return layout_ == Layout::Iov ? pieces_.size() : length; }
    /* Also checks the guards. */
    Bytes read() const;

    uint8_t *data = nullptr;
    size_t length;
    ucp_datatype_t datatype = ucp_dt_make_contig(1);
    int starts = 0, finishes = 0; /* of a generic datatype */

private:
    ucs_memory_type_t type_;
    Layout layout_;
    std::vector<ucp_dt_iov_t> pieces_;
};

/* Mapped memory. Without `address` Weft allocates it. */
struct Mapped {
    Mapped(Node &node, size_t length, void *address = nullptr,
           ucs_memory_type_t type = UCS_MEMORY_TYPE_UNKNOWN, unsigned prot = ~0u);
    Mapped(const Mapped &) = delete;
    ~Mapped();

    Bytes key() const;
    uint64_t at(size_t offset = 0) const { return reinterpret_cast<uintptr_t>(data) + offset; }

    ucp_context_h context;
    ucp_mem_h memh = nullptr;
    uint8_t *data = nullptr;
};

using Rkey = std::unique_ptr<ucp_rkey, void (*)(ucp_rkey_h)>;
Rkey unpack(ucp_ep_h ep, const Bytes &key);

/* What a print call writes. */
std::string printed(const std::function<void(FILE *)> &print);

/* What the library is told of the processor, in the programs that are linked to ask here. So every
 * machine tests both the kernel's copies of long messages and the ring's. */
extern bool rings_are_quick, rings_are_bypassed;

/* Two nodes and an endpoint each way, over the transport list that is the parameter. For "self"
 * they are one node with twin endpoints. */
class Pair : public testing::TestWithParam<const char *>
{
protected:
    /* Two of the lists run as on a processor whose rings are quick, and one as on one with
     * clusters. */
    Pair()
    {
        rings_are_quick = is("posix") || is("all");
        rings_are_bypassed = is("shm");
    }
    ~Pair() override { rings_are_quick = rings_are_bypassed = false; }
    void SetUp() override { open({}); }
    void open(Settings settings, uint64_t features = kAllFeatures, ucp_worker_params_t params = {});
    bool is(const char *list) const { return std::string(GetParam()) == list; }
    bool is_network() const { return is("tcp") || is("rc"); }

    std::shared_ptr<Node> a, b;
    ucp_ep_h to_b = nullptr, to_a = nullptr;
};

std::string list_name(const testing::TestParamInfo<const char *> &info);

#define OVER_TRANSPORT_LISTS(suite, ...)                                                           \
    class suite : public test::Pair                                                                \
    {                                                                                              \
    };                                                                                             \
    INSTANTIATE_TEST_SUITE_P(Over, suite, test::and_rdma({ __VA_ARGS__ }, "rc"), test::list_name)

#define OVER_EVERY_TRANSPORT_LIST(suite)                                                           \
    OVER_TRANSPORT_LISTS(suite, "self", "shm", "posix", "tcp", "shm,cuda_ipc,rocm_ipc", "all")

/* A forked process, and a channel of byte strings to it. It is killed with this object. */
class Child
{
public:
    explicit Child(const std::function<void(Child &parent)> &body);
    Child(const Child &) = delete;
    ~Child();

    void send(const Bytes &bytes) const;
    Bytes receive() const;
    void kill();
    /* Whether it ended by itself with no failed check. */
    bool succeeded();

private:
    pid_t pid_ = 0;
    int socket_ = -1;
};

} // namespace test

#endif
