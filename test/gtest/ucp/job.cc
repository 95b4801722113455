#include "ucp/job.h"

#include "common/process.h"

extern "C" {
#include "ucs/gpu/gpu.h"
}

#include <algorithm>
#include <csignal>
#include <sys/socket.h>
#include <sys/wait.h>

namespace test
{

static std::vector<Node *> nodes;

/* Set-up that fails leaves nothing to test. */
static void require(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        throw std::runtime_error(std::string(what) + ": " + ucs_status_string(status));
}

static Bytes bytes_of(const void *data, size_t length)
{
    const auto *first = static_cast<const uint8_t *>(data);
    return { first, first + length };
}

Node::Node(const Settings &settings, uint64_t features, ucp_worker_params_t worker_params)
{
    ucp_params_t params = { UCP_PARAM_FIELD_FEATURES, features };
    ucp_config_t *config;

    require(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read");
    for (const auto &[name, value] : settings)
        require(ucp_config_modify(config, name.c_str(), value.c_str()), "ucp_config_modify");
    ucs_status_t status = ucp_init(&params, config, &context);
    ucp_config_release(config);
    require(status, "ucp_init");
    require(ucp_worker_create(context, &worker_params, &worker), "ucp_worker_create");
    nodes.push_back(this);
}

Node::~Node()
{
    nodes.erase(std::remove(nodes.begin(), nodes.end(), this), nodes.end());
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

Bytes Node::address() const
{
    ucp_address_t *packed;
    size_t length;

    require(ucp_worker_get_address(worker, &packed, &length), "ucp_worker_get_address");
    Bytes bytes = bytes_of(packed, length);
    ucp_worker_release_address(worker, packed);
    return bytes;
}

ucp_ep_h Node::connect(const Bytes &address, ucs_status_t *failure, unsigned flags)
{
    ucp_ep_params_t params = { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_FLAGS,
                               reinterpret_cast<const ucp_address_t *>(address.data()) };
    ucp_ep_h ep;

    params.flags = flags;
    if (failure) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler.arg = failure;
        params.err_handler.cb = [](void *arg, ucp_ep_h, ucs_status_t status) {
            EXPECT_OK(*static_cast<ucs_status_t *>(arg)) << "the error handler ran twice";
            *static_cast<ucs_status_t *>(arg) = status;
        };
    }
    require(ucp_ep_create(worker, &params, &ep), "ucp_ep_create");
    return ep;
}

bool progress_until(const std::function<bool()> &done)
{
    unsigned idle = 0;

    return eventually(
        [&] {
            if (done())
                return true;
            for (Node *node : nodes)
                idle = ucp_worker_progress(node->worker) ? 0 : idle + 1;
            if (idle > 100)
                sched_yield();
            return false;
        },
        60);
}

void progress_a_while()
{
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
    int rounds = 0;

    progress_until([&] { return std::chrono::steady_clock::now() > end && ++rounds > 50; });
}

ucs_status_t wait(ucs_status_ptr_t answer)
{
    if (!UCS_PTR_IS_PTR(answer))
        return UCS_PTR_RAW_STATUS(answer);
    progress_until([&] { return ucp_request_is_completed(answer); });
    ucs_status_t status = ucp_request_check_status(answer);
    ucp_request_free(answer);
    return status;
}

Op::~Op()
{
    ucp_request_free(request);
}

ucp_request_param_t *Op::prepare()
{
    param_.op_attr_mask |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    param_.user_data = this;
    return &param_;
}

static void ended(void *request, ucs_status_t status, void *user_data)
{
    auto *op = static_cast<Op *>(user_data);

    EXPECT_EQ(1, ++op->callbacks);
    EXPECT_EQ(status, ucp_request_check_status(request));
    op->status = status;
}

ucp_request_param_t *Op::send()
{
    param_.cb.send = ended;
    return prepare();
}

ucp_request_param_t *Op::tag_receive()
{
    param_.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
    param_.recv_info.tag_info = &info;
    param_.cb.recv = [](void *handle, ucs_status_t result, const ucp_tag_recv_info_t *tag,
                        void *op) {
        static_cast<Op *>(op)->info = *tag;
        ended(handle, result, op);
    };
    return prepare();
}

ucp_request_param_t *Op::length_receive()
{
    param_.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
    param_.recv_info.length = &info.length;
    param_.cb.recv_stream = [](void *handle, ucs_status_t result, size_t length, void *op) {
        static_cast<Op *>(op)->info.length = length;
        ended(handle, result, op);
    };
    return prepare();
}

Op &Op::type(ucp_datatype_t datatype)
{
    param_.datatype = datatype;
    return with(UCP_OP_ATTR_FIELD_DATATYPE);
}

Op &Op::flags(uint32_t flags)
{
    param_.flags = flags;
    return with(UCP_OP_ATTR_FIELD_FLAGS);
}

Op &Op::with(uint32_t attributes)
{
    param_.op_attr_mask |= attributes;
    return *this;
}

void Op::operator=(ucs_status_ptr_t answer)
{
    if (UCS_PTR_IS_PTR(answer)) {
        request = answer;
    } else {
        EXPECT_EQ(0, callbacks) << "a call that answers at once runs no callback";
        status = UCS_PTR_RAW_STATUS(answer);
    }
}

ucs_status_t Op::wait()
{
    progress_until([&] { return done(); });
    return status;
}

std::vector<ucs_memory_type_t> memory_types()
{
    std::vector<ucs_memory_type_t> types = { UCS_MEMORY_TYPE_HOST };

    for (auto type : { UCS_MEMORY_TYPE_CUDA, UCS_MEMORY_TYPE_CUDA_MANAGED, UCS_MEMORY_TYPE_ROCM,
                       UCS_MEMORY_TYPE_ROCM_MANAGED })
        if (ucs_memory_types() & UCS_BIT(type) && ucs_gpu_count(type, nullptr) &&
            ucs_gpu_select(type, 0) == UCS_OK)
            types.push_back(type);
    return types;
}

std::vector<ucs_memory_type_t> memory_types(const Node &node)
{
    ucp_context_attr_t attr = { UCP_ATTR_FIELD_MEMORY_TYPES };
    std::vector<ucs_memory_type_t> served;

    require(ucp_context_query(node.context, &attr), "ucp_context_query");
    for (auto type : memory_types())
        if (attr.memory_types & UCS_BIT(type))
            served.push_back(type);
    return served;
}

constexpr size_t kGuard = 67; /* odd, so that the data is unaligned */
constexpr uint8_t kGuardByte = 0xa5;

static void copy(const void *gpu_side, void *to, const void *from, size_t length)
{
    ucs_memory_t memory = ucs_memory_query(gpu_side);

    if (memory.type == UCS_MEMORY_TYPE_HOST)
        memcpy(to, from, length);
    else
        require(ucs_memory_copy(memory, to, from, length), "ucs_memory_copy");
}

static void *start(void *buffer)
{
    static_cast<Buffer *>(buffer)->starts++;
    return buffer;
}

/* It packs whole elements of 12 bytes where it can, and so often less than it is offered. */
static const ucp_generic_dt_ops_t generic_ops = {
    [](void *buffer, const void *, size_t) { return start(buffer); },
    [](void *buffer, void *, size_t) { return start(buffer); },
    [](void *state) { return static_cast<Buffer *>(state)->length; },
    [](void *state, size_t offset, void *to, size_t room) {
        auto *buffer = static_cast<Buffer *>(state);
        size_t size = std::min(room > 12 ? room - room % 12 : room, buffer->length - offset);
        copy(buffer->data, to, buffer->data + offset, size);
        return size;
    },
    [](void *state, size_t offset, const void *from, size_t size) {
        auto *buffer = static_cast<Buffer *>(state);
        copy(buffer->data, buffer->data + offset, from, size);
        return UCS_OK;
    },
    [](void *state) { static_cast<Buffer *>(state)->finishes++; },
};

Buffer::Buffer(const Bytes &contents, ucs_memory_type_t type, Layout layout)
    : length(contents.size()), type_(type), layout_(layout)
{
    Bytes whole(length + 2 * kGuard, kGuardByte);
    void *base = nullptr;

    std::copy(contents.begin(), contents.end(), whole.begin() + kGuard);
    if (type == UCS_MEMORY_TYPE_HOST)
        base = new uint8_t[whole.size()];
    else
        require(ucs_memory_alloc(type, whole.size(), &base), "ucs_memory_alloc");
    copy(base, base, whole.data(), whole.size());
    data = static_cast<uint8_t *>(base) + kGuard;

    if (layout == Layout::Generic)
        require(ucp_dt_create_generic(&generic_ops, this, &datatype), "ucp_dt_create_generic");
    if (layout == Layout::Iov) {
        size_t first = length / 7, second = length / 2;
        datatype = ucp_dt_make_iov();
        pieces_ = { { nullptr, 0 },
                    { data, first },
                    { data + first, second },
                    { data, 0 },
                    { data + first + second, length - first - second } };
    }
}

Buffer::~Buffer()
{
    EXPECT_EQ(starts, finishes);
    ucp_dt_destroy(datatype);
    if (type_ == UCS_MEMORY_TYPE_HOST)
        delete[](data - kGuard);
    else
        ucs_memory_free(ucs_memory_query(data), data - kGuard);
}

Bytes Buffer::read() const
{
    Bytes whole(length + 2 * kGuard), guard(kGuard, kGuardByte);

    copy(data, whole.data(), data - kGuard, whole.size());
    EXPECT_EQ(guard, bytes_of(whole.data(), kGuard));
    EXPECT_EQ(guard, bytes_of(whole.data() + kGuard + length, kGuard));
    return bytes_of(whole.data() + kGuard, length);
}

Mapped::Mapped(Node &node, size_t length, void *address, ucs_memory_type_t type, unsigned prot)
    : context(node.context)
{
    ucp_mem_map_params_t params = { UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                        UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                        UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                                        UCP_MEM_MAP_PARAM_FIELD_PROT |
                                        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                    address,
                                    length,
                                    address ? 0u : unsigned(UCP_MEM_MAP_ALLOCATE),
                                    prot,
                                    type };
    ucp_mem_attr_t attr = { UCP_MEM_ATTR_FIELD_ADDRESS };

    require(ucp_mem_map(context, &params, &memh), "ucp_mem_map");
    require(ucp_mem_query(memh, &attr), "ucp_mem_query");
    data = static_cast<uint8_t *>(attr.address);
}

Mapped::~Mapped()
{
    EXPECT_OK(ucp_mem_unmap(context, memh));
}

Bytes Mapped::key() const
{
    void *packed;
    size_t size;

    require(ucp_rkey_pack(context, memh, &packed, &size), "ucp_rkey_pack");
    Bytes bytes = bytes_of(packed, size);
    ucp_rkey_buffer_release(packed);
    return bytes;
}

Rkey unpack(ucp_ep_h ep, const Bytes &key)
{
    Bytes unaligned(key.size() + 1);
    ucp_rkey_h rkey;

    std::copy(key.begin(), key.end(), unaligned.begin() + 1);
    require(ucp_ep_rkey_unpack(ep, &unaligned[1], &rkey), "ucp_ep_rkey_unpack");
    return { rkey, ucp_rkey_destroy };
}

std::string printed(const std::function<void(FILE *)> &print)
{
    char *text = nullptr;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);

    print(stream);
    fclose(stream);
    std::string result(text, size);
    free(text);
    return result;
}

std::string list_name(const testing::TestParamInfo<const char *> &info)
{
    std::string name = info.param;

    std::replace(name.begin(), name.end(), ',', '_');
    return name;
}

bool rings_are_quick, rings_are_bypassed;

// NOLINTNEXTLINE(*-reserved-identifier): the linker's name
extern "C" bool __wrap_ucs_cpu_overwrites_quickly()
{
    return rings_are_quick;
}

// NOLINTNEXTLINE(*-reserved-identifier): the linker's name
extern "C" bool __wrap_ucs_cpu_has_clusters()
{
    return rings_are_bypassed;
}

void Pair::open(Settings settings, uint64_t features, ucp_worker_params_t params)
{
    /* These lists would otherwise leave GPU memory untested on their message transport. */
    settings["TLS"] = GetParam() + std::string(is("self") || is_network() ? ",cuda_copy" : "");
    a.reset();
    b.reset();
    a = std::make_shared<Node>(settings, features, params);
    b = is("self") ? a : std::make_shared<Node>(settings, features, params);
    to_b = a->connect(b->address(), nullptr, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);
    to_a = b->connect(a->address(), nullptr, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);
}

Child::Child(const std::function<void(Child &)> &body)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        throw std::runtime_error("socketpair failed");
    pid_ = start_child([&] {
        socket_ = ends[1];
        close(ends[0]);
        nodes.clear();
        body(*this);
    });
    socket_ = ends[0];
    close(ends[1]);
}

Child::~Child()
{
    kill();
    close(socket_);
}

void Child::send(const Bytes &bytes) const
{
    EXPECT_EQ(ssize_t(bytes.size()), ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

Bytes Child::receive() const
{
    Bytes bytes(4096);

    bytes.resize(std::max<ssize_t>(0, recv(socket_, bytes.data(), bytes.size(), 0)));
    return bytes;
}

void Child::kill()
{
    if (pid_ > 0 && !::kill(pid_, SIGKILL))
        waitpid(pid_, nullptr, 0);
    pid_ = 0;
}

bool Child::succeeded()
{
    int status = -1;

    if (!progress_until([&] { return waitpid(pid_, &status, WNOHANG) == pid_; }))
        return false;
    pid_ = 0;
    return status == 0;
}

} // namespace test
