"""What is compared: each family is a function that yields its benchmarks."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from .machine import can_make_hosts, cpus_by_core, gpus
from .settings import Settings, collective_variants, message_variants

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
LONG = 16 * MIB  # Beyond it a few calls are enough, and only the plain cases run.
# Each class: what the processor has, what is converted, what is wide, and what is not a sum.
REDUCTIONS = {
    "types": "-d int8,int32,uint64,bfloat16,float64,float128,float32_complex",
    "operators": "-d int32,float32 -o prod,max,land,bxor",
    "averages": "-d float32,float64 -o avg",
}
# UCC lacks these on the host, and says so too late for a run to go on. Its average of integers
# fails the check from some number of ranks on.
WITHOUT_PEER = "-d int32,int128,float16 -o sum,maxloc,avg"


class Benchmark(NamedTuple):
    label: str  # a # in it stands for the scale
    command: str  # SIZES in it stands for the sizes
    sizes: Sequence[int]  # without any, it is left out
    transport: str
    peers: Sequence[str]
    quick: bool = False  # whether the quick form has it
    ranks: int = 2
    mpi: str = ""  # the one that Weft runs under
    hosts: int = 0  # network namespaces that the ranks are dealt to
    scale: int | None = None
    least_cpus: int = 1  # with fewer, it would time the scheduler
    most_cpus: int | None = None
    floor: str = ""  # the command of a bare program that bounds it
    variants: Callable[[str], dict[str, Settings]] = lambda peer: {}  # for --search

    def words(self) -> list[str]:
        return self.command.split()

    def objection(self) -> str | None:
        """Why this host cannot run it."""
        if self.transport == "gpu" and not gpus():
            return "no GPU"
        if self.words()[0].endswith(".py") and not importlib.util.find_spec("torch"):
            return "this Python has no torch"
        if self.least_cpus > len(cpus_by_core()):
            return f"fewer than {self.least_cpus} CPUs"
        return "no network namespaces" if self.hosts and not can_make_hosts() else None


@dataclass
class Plan:
    """What the user chose, and the benchmark that each program makes of it."""

    drawn: list[int]
    thins: bool  # whether slow benchmarks may skip sizes
    ranks: list[int]
    milliseconds: int
    quick: bool

    @property
    def seconds(self) -> float:
        return self.milliseconds / 1000

    def sizes(self, most: int = LONG, least: int = 0, every: int = 1) -> list[int]:
        sizes = [size for size in self.drawn if least <= size <= most]
        return sizes[:: -every if self.thins and len(sizes) > 6 else -1][::-1]

    def long(self, most: int = GIB) -> list[int]:
        sizes = self.sizes(most, LONG + 1)
        return sizes[::-2][::-1] if self.thins else sizes

    def floor(self, transport: str, one_sided: bool = False) -> str:
        return f"floors -x {transport} -m {self.seconds} -s SIZES" + " -1" * one_sided

    def ucx(self, transport: str, label: str, command: str, sizes: list[int]) -> Benchmark:
        peers = ["ucx", "ucx-tuned"] if transport == "tcp" else ["ucx"]
        return Benchmark(label, command, sizes, transport, peers)

    def perftest(self, transport: str, label: str, options: str, sizes: list[int]) -> Benchmark:
        common = f"--local --csv --time {self.seconds} --sizes SIZES"
        return self.ucx(transport, label, f"ucx_perftest {common} {options}", sizes)

    def patterns(self, transport: str, label: str, options: str, sizes: list[int]) -> Benchmark:
        return self.ucx(
            transport, label, f"ucp_patterns -m {self.seconds} -s SIZES {options}", sizes
        )

    def ucc(
        self, transport: str, ranks: int, label: str, options: str, sizes: list[int]
    ) -> Benchmark:
        common = f"--csv -n {ranks} -t {self.seconds} --place out --sizes SIZES"
        return self.ucx(transport, label, f"ucc_perftest {common} {options}", sizes)

    def mpi(self, transport: str, label: str, command: str, sizes: list[int]) -> Benchmark:
        peers = ["ompi", "ompi+ucx", "mpich+ucx" if transport == "tcp" else "mpich"]
        command = f"{command} -t {self.milliseconds} -s SIZES"
        return Benchmark(label, command, sizes, transport, peers, mpi="ompi")

    def collectives(self, ranks: int, label: str, options: str, sizes: list[int]) -> Benchmark:
        benchmark = self.mpi("shm", label, f"mpi_collectives {options}", sizes)
        peers, floor = [*benchmark.peers, "ompi+ucc"], f"{benchmark.command} -f"
        return benchmark._replace(ranks=ranks, peers=peers, floor=floor)


def ucp(transport: str, plan: Plan) -> Iterator[Benchmark]:
    perftest, patterns = partial(plan.perftest, transport), partial(plan.patterns, transport)
    some, few, floor = plan.sizes(), plan.sizes(MIB), plan.floor(transport)
    tags, remote = "-t tag_lat,tag_bw", "-t ucp_put_lat,ucp_put_bw,ucp_get"
    atomics = "-t ucp_add,ucp_fadd,ucp_swap,ucp_cswap"
    yield perftest("tags", tags, some)._replace(quick=True, floor=floor, variants=message_variants)
    yield perftest("long tags", f"{tags} -n 1", plan.long())._replace(floor=floor)
    yield perftest("rewritten", f"{tags} --rewrite", some)
    yield perftest("mapped", f"{tags} --mapped", some)
    yield perftest("synchronous", "-t tag_sync_lat,tag_sync_bw", some)._replace(floor=floor)
    yield perftest("unexpected", f"{tags} -U", some)._replace(floor=floor)
    yield perftest("masked", f"{tags} -C", few)._replace(floor=floor)
    yield perftest("iov of 8", f"{tags} -D iov -s 1:8", some)._replace(floor=floor)
    yield perftest("sleeping", f"{tags} -E sleep", few)
    messages = perftest("active messages", "-t ucp_am_lat,ucp_am_bw -y", some)
    yield messages._replace(quick=True, floor=floor)
    yield perftest("streams", "-t stream_lat,stream_bw", some)._replace(floor=floor)
    for label, options, sizes in ("remote memory", remote, some), ("atomics", atomics, [8]):
        floor_of_access = plan.floor(transport, one_sided=True)
        yield perftest(label, options, sizes)._replace(quick=True, floor=floor_of_access)
        mapped = perftest(f"mapped {label}", f"{options} --mapped", sizes)
        yield mapped._replace(floor=floor_of_access if transport == "shm" else "")
    others = "-t both_ways,generic_latency,generic_stream"
    yield patterns("patterns", others, some)._replace(quick=True, floor=floor)
    yield patterns("3 senders", "-t stream -n 3", few)._replace(least_cpus=4)
    yield patterns("2 threads", "-t latency,stream -T 2", few)._replace(least_cpus=4)


def mpi_messages(transport: str, plan: Plan) -> Iterator[Benchmark]:
    def run(label: str, tests: str, sizes: list[int]) -> Benchmark:
        return plan.mpi(transport, label, f"mpi_messages -c {tests}", sizes)

    messages, floor = run("messages", "latency,stream", plan.sizes()), plan.floor(transport)
    yield messages._replace(quick=True, floor=floor, variants=message_variants)
    yield run("long messages", "latency", plan.long())
    others = "sync_latency,strided_latency,both_ways,unexpected"
    yield run("variants", others, plan.sizes())._replace(floor=floor)
    # MPICH 5.0 often hangs in these when UCX carries them.
    wild = run("any source", "any_source", plan.sizes(MIB))._replace(floor=floor)
    yield wild._replace(peers=[peer for peer in wild.peers if peer != "mpich+ucx"])
    yield run("3 senders", "stream", plan.sizes(MIB))._replace(ranks=4, least_cpus=4)
    if transport == "shm":
        one_sided = "put,get,accumulate,fetch_add,compare_swap"
        access = run("one-sided", one_sided, sorted({8, *plan.sizes(every=2)}))
        yield access._replace(quick=True, floor=plan.floor(transport, one_sided=True))


def mpich(plan: Plan) -> Iterator[Benchmark]:
    """Weft under MPICH, whose collectives are its own, on Weft's messages."""
    chosen = [*mpi_messages("shm", plan), next(mpi_messages("tcp", plan))]
    chosen += [plan.collectives(2, "collectives", "-b unchanged", plan.sizes(4 * MIB, 1, 2))]
    for each in chosen:
        on_shm = each.transport == "shm"
        if each.label not in ("long messages", "any source"):
            yield each._replace(
                label=each.label if on_shm else f"{each.label} on TCP",
                mpi="mpich",
                peers=["mpich", "mpich+ucx"] if on_shm else ["mpich+ucx"],
                quick=each.label == "messages" and on_shm,
            )


def ucc(plan: Plan) -> Iterator[Benchmark]:
    for ranks in plan.ranks:
        run, name = partial(plan.ucc, "shm", ranks), f"{ranks} ranks"
        sizes, few = plan.sizes(32 * MIB // ranks), plan.sizes(4 * MIB, 4 * KIB, 2)
        yield run(name, "-c all", sizes)._replace(quick=True, variants=collective_variants)
        yield run(f"{name}, rewritten", "-c all --rewrite", sizes)
        yield run(f"{name}, long", "-c allreduce,bcast -N 1 -w 0", plan.long(2 * GIB // ranks))
        for label, options in REDUCTIONS.items():
            yield run(f"{name}, {label}", options, few)
        yield run(f"{name}, without a peer", WITHOUT_PEER, few)._replace(peers=[])


def mpi_collectives(plan: Plan) -> Iterator[Benchmark]:
    for ranks in plan.ranks:
        run, name = partial(plan.collectives, ranks), f"{ranks} ranks"
        options = f"-l {2 * LONG}" + " -b unchanged" * plan.quick
        yield run(name, options, plan.sizes(least=1))._replace(
            quick=True, variants=collective_variants
        )
        longest = f"-l {2 * GIB // ranks} -b unchanged -c allreduce,bcast,alltoall"
        yield run(f"{name}, long", longest, plan.long(2 * GIB // ranks))


def mpi_hosts(plan: Plan) -> Iterator[Benchmark]:
    calls = "barrier,bcast,reduce,allreduce,reduce_scatter_block,allgather,alltoall"
    options, sizes = f"-c {calls} -b unchanged -l {LONG}", plan.sizes(8 * MIB, 1)
    for hosts, each in (2, 1), (2, 2), (4, 2):
        benchmark = plan.collectives(hosts * each, f"{hosts} hosts of {each}", options, sizes)
        yield benchmark._replace(hosts=hosts, least_cpus=hosts * each)


def start(plan: Plan) -> Iterator[Benchmark]:
    chosen = [plan.perftest("shm", "UCP", "-t ucp_startup -n 5", [8])]
    chosen += [plan.patterns(way, f"20 peers, {way}", "-i 20", [8]) for way in ("shm", "tcp")]
    for ranks in plan.ranks:
        chosen.append(plan.ucx("shm", f"UCC, {ranks} ranks", f"ucc_teams {ranks}", [8]))
        through_mpi = plan.collectives(ranks, f"MPI, {ranks} ranks", "", [8])
        chosen.append(through_mpi._replace(command="mpi_messages -c start", floor=""))
    return (benchmark._replace(quick=True) for benchmark in chosen)


def scale(plan: Plan) -> Iterator[Benchmark]:
    for depth in 1000, 10000:
        posted = plan.perftest("shm", "# masked receives", f"-t tag_match --depth {depth}", [8])
        backlog = plan.patterns("shm", "# unexpected", f"-t backlog -d {depth}", [8])
        yield from (each._replace(quick=True, scale=depth) for each in (posted, backlog))
    for window in 128, 1280:
        stream = plan.perftest("shm", "# in flight", f"-t tag_bw -O {window}", [8, 65536])
        yield stream._replace(scale=window)
    for way in "shm", "tcp":
        for peers in 100, 1000:
            idle = plan.patterns(way, f"# idle peers, {way}", f"-t latency,stream -i {peers}", [8])
            yield idle._replace(scale=peers, peers=["ucx"])
    # Both on two CPUs, so that only the ranks differ. UCC and MPICH never yield theirs.
    for ranks in 4, 40:
        calls = "-c barrier,allreduce,alltoall -b unchanged -l 4k"
        crowd = plan.collectives(ranks, "# ranks on 2 CPUs", calls, [8])
        crowd = crowd._replace(scale=ranks, most_cpus=2, peers=["ompi"], floor="")
        yield crowd
        yield crowd._replace(label="start of # ranks on 2 CPUs", command="mpi_messages -c start")
    yield plan.ucc("shm", 8, "UCC, 8 ranks on 2 CPUs", "-N 20 -w 10", [8])._replace(most_cpus=2)


def ucp_gpu(plan: Plan) -> Iterator[Benchmark]:
    run, tests = partial(plan.perftest, "gpu"), "-t tag_lat,tag_bw"
    sizes, few = plan.sizes(64 * MIB, 1), plan.sizes(64 * MIB, 1, 2)
    # A burst may need memory that the few messages of the calibration did not.
    yield run("plain", f"{tests} -m cuda -w 64", sizes)._replace(quick=True)
    yield run("registered", f"{tests} -m cuda -z", sizes)
    yield run("long", f"{tests} -m cuda -n 4", plan.sizes(GIB, 64 * MIB + 1))
    yield run("from the host", f"{tests} -m host,cuda", few)
    yield run("to the host", f"{tests} -m cuda,host", few)
    yield run("remote memory", "-t ucp_put_bw,ucp_get -m cuda", few)


def ucc_gpu(plan: Plan) -> Iterator[Benchmark]:
    for ranks in 2, 4:
        run, sizes = partial(plan.ucc, "gpu", ranks), plan.sizes(64 * MIB // ranks, 1, 3)
        yield run(f"{ranks} ranks", "-m cuda -c all -w 0", sizes)._replace(quick=ranks == 2)
    types = "-m cuda -w 0 -d int32,float16,bfloat16,float64 -o sum,max"
    yield plan.ucc("gpu", 2, "2 ranks, types", types, plan.sizes(least=MIB)[-1:])


def nccl(plan: Plan) -> Iterator[Benchmark]:
    calls = "allreduce,reduce,reducescatter,broadcast,allgather,gather,scatter,alltoall,sendrecv"
    every_way = "-b registered,window -l eager,graph -C 2"
    for ranks in 2, 4:
        # Between processes on one GPU, each of NCCL's calls takes milliseconds.
        few = plan.sizes(256 * MIB, 16, ranks + 1)
        for label, options, sizes in [
            ("", f"-c {calls}", few),
            (", all-reduce", every_way, few),
            (", threads", f"-t -c {calls}", plan.sizes(256 * MIB, 16, 2)),
            (", threads, all-reduce", f"-t {every_way}", plan.sizes(GIB, 16, 2)),
        ]:
            command = f"nccl_bench -n {ranks} -T {plan.seconds} -s SIZES {options}"
            quick = ranks == 2 and label in ("", ", threads")
            yield Benchmark(f"{ranks} ranks{label}", command, sizes, "gpu", ["nccl"], quick, ranks)


def pytorch(plan: Plan) -> Iterator[Benchmark]:
    for ranks in 2, 4:
        command = f"pytorch_step.py --steps {max(plan.milliseconds, 7)}"
        step = Benchmark(f"a step on {ranks} ranks", command, [0], "gpu", ["nccl", "gloo"])
        yield step._replace(ranks=ranks, floor=command)


FAMILIES: dict[str, Callable[[Plan], Iterator[Benchmark]]] = {
    "ucp-shm": partial(ucp, "shm"),
    "ucp-tcp": partial(ucp, "tcp"),
    "mpi-shm": partial(mpi_messages, "shm"),
    "mpi-tcp": partial(mpi_messages, "tcp"),
    "mpich": mpich,
    "ucc": ucc,
    "mpi-collectives": mpi_collectives,
    "mpi-hosts": mpi_hosts,
    "start": start,
    "scale": scale,
    "ucp-gpu": ucp_gpu,
    "ucc-gpu": ucc_gpu,
    "nccl": nccl,
    "pytorch": pytorch,
}
