"""How each interface is run on Weft and on its peers, and how we know which library it was."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from . import settings as tuning
from .families import Benchmark
from .machine import MPI_PROGRAMS, ROOT, Installation, cpus_by_core, free_port, gpus
from .method import FLOOR, Side
from .settings import Settings

MPI_PEERS = ["ompi", "ompi+ucx", "ompi+ucc", "mpich", "mpich+ucx"]
NAMES = ["weft", "ucx", "ucx-tuned", *MPI_PEERS, "nccl", "gloo", FLOOR]
# Runs its arguments on the CPU that stands in this rank's place in $0.
PIN = (
    'cpu=$(echo "$0" | cut -d " " -f $((${OMPI_COMM_WORLD_RANK:-$PMI_RANK} + 1)));'
    'exec taskset -c "$cpu" "$@"'
)


def doubt(folder: Path | None, proof: str, log: str) -> str | None:
    """Each program names the files that its calls resolve to. MPI and PyTorch can also load a
    library and not use it, which weft-run notices, or `proof` shows."""
    libraries = re.findall(r"^# library: (.*?)(?: \(version.*)?$", log, re.MULTILINE)
    if folder and not libraries:
        return "did not name its library"
    for library in map(Path, libraries):
        if folder and library.resolve() != (folder / library.name).resolve():
            return f"used {library}, not the one in {folder}"
    if "weft-run: warning" in log and "uses Weft\n" not in log:
        return "did not use Weft"
    return None if proof in log else f"did not log '{proof}'"


def library_path(*folders: Path) -> Settings:
    inherited = os.environ.get("LD_LIBRARY_PATH")
    return {"LD_LIBRARY_PATH": ":".join(filter(None, [*map(str, folders), inherited]))}


@dataclass
class Sides:
    installation: Installation
    only: list[str] = field(default_factory=list)
    extra: list[tuple[str, str, str]] = field(default_factory=list)  # side, name, value
    options: list[str] = field(default_factory=list)  # the user's, for the benchmark
    search: int = -1  # the peers' other settings are tried up to this size
    hosts: list[str] = field(default_factory=list)
    remote_shell: str = "ssh"

    def of(self, benchmark: Benchmark) -> list[Side]:
        """Weft's side, and then the others. Builds and installs what they need."""
        names = [name for name in benchmark.peers if not self.only or name in self.only]
        if benchmark.peers and not names:
            return []
        sides = [self.side(name, benchmark, {}) for name in ["weft", *names]]
        short = [size for size in benchmark.sizes if size <= self.search]
        for name in names if short else []:
            for label, settings in benchmark.variants(name).items():
                sides.append(self.side(name, benchmark._replace(sizes=short), settings))
                sides[-1].name += f"/{label}"
        wanted = not self.only or FLOOR in self.only
        if benchmark.floor and wanted and not self.hosts and benchmark.ranks <= len(cpus_by_core()):
            sides.append(self.floor(benchmark._replace(command=benchmark.floor)))
        return sides

    def floor(self, benchmark: Benchmark) -> Side:
        program, *options = benchmark.words()
        if program in MPI_PROGRAMS:
            return replace(self.side("ompi", benchmark._replace(mpi="ompi"), {}), name=FLOOR)
        if program.endswith(".py"):
            return self.side(FLOOR, benchmark, {})
        command = [self.installation.program(program), *options]
        settings = library_path(self.installation.libraries)
        return Side(FLOOR, command, settings, partial(doubt, None, ""), benchmark.sizes)

    def side(self, name: str, benchmark: Benchmark, variant: Settings) -> Side:
        if benchmark.hosts or (benchmark.mpi and self.hosts):
            benchmark = benchmark._replace(transport="hosts")
        own = {key: value for whose, key, value in self.extra if whose == name}
        settings = {**tuning.of_side(name, benchmark.transport), **variant, **own}
        if name == "nccl" and benchmark.ranks > len(gpus()):
            crowd = benchmark.ranks > 2 and "-t" in benchmark.words()
            settings = {**tuning.SHARED_GPU, **(tuning.FEW_BLOCKS if crowd else {}), **settings}
        cpus = cpus_by_core()[: benchmark.most_cpus]
        command = benchmark.words() + self.options
        if benchmark.mpi:
            side = self.mpi(name, benchmark, command, settings, cpus)
        elif command[0].endswith(".py"):
            side = self.pytorch(name, benchmark.ranks, command, settings)
        else:
            side = self.linked(name, benchmark.transport, command, settings)
        if benchmark.most_cpus:
            side.command[:0] = ["taskset", "-c", ",".join(map(str, cpus))]
        return replace(side, sizes=benchmark.sizes)

    def folder(self, name: str) -> Path:
        """Where a side's libraries are."""
        peer = "ompi" if name.startswith("ucx") else name.partition("+")[0]
        return (
            self.installation.libraries if name == "weft" else self.installation.peer(peer) / "lib"
        )

    def linked(self, name: str, transport: str, command: list[str], settings: Settings) -> Side:
        """The programs take their services from libweft.so whichever library they measure."""
        runtime = [self.folder("cudart")] if (name, transport) == ("ucx", "gpu") else []
        path = library_path(self.folder(name), *runtime, self.folder("weft"))
        command = [self.installation.program(command[0]), *command[1:]]
        return Side(name, command, {**path, **settings}, partial(doubt, self.folder(name), ""))

    def pytorch(self, name: str, ranks: int, command: list[str], settings: Settings) -> Side:
        line = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks)]
        line += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
        line += [str(ROOT / "test/clients" / command[0])]
        backend = {"gloo": "gloo", FLOOR: "none"}.get(name, "nccl")
        line += [backend, *command[1:]]
        if backend != "nccl":
            return Side(name, line, settings, partial(doubt, None, f",{backend},"))
        if name == "weft":
            line.insert(0, str(self.installation.build / "weft-run"))
            own = library_path(self.folder(name))
        else:
            own = {"LD_PRELOAD": str(self.folder(name) / "libnccl.so.2")}
        return Side(name, line, {**own, **settings}, partial(doubt, self.folder(name), ""))

    def mpi(
        self, name: str, run: Benchmark, command: list[str], settings: Settings, cpus: list[int]
    ) -> Side:
        mpi = run.mpi if name == "weft" else name.partition("+")[0]
        crowded = run.ranks > len(cpus)
        settings = {"OMPI_MCA_mpi_yield_when_idle": str(int(crowded)), **settings}
        line = []
        if run.hosts and not self.hosts:
            line += [str(ROOT / "contrib/comparison/on-hosts"), str(run.hosts)]
        if name == "weft":
            line += [str(self.installation.build / "weft-run"), "--all-collectives"]
            logs = tuning.UCC_LOGS if mpi == "ompi" else {}
            settings = {**library_path(self.folder(name)), **logs, **settings}
        line += [str(self.installation.peer(mpi) / "bin/mpiexec"), "--bind-to", "none"]
        line += [*self.launcher_options(mpi, run, settings), "-n", str(run.ranks)]
        if not crowded:  # The launchers would each pin in their own way.
            line += ["sh", "-c", PIN, " ".join(map(str, cpus[: run.ranks]))]
        line += [self.installation.mpi_program(command[0], mpi), *command[1:]]
        proof = tuning.UCC_STARTED if tuning.UCC_LOGS.items() <= settings.items() else ""
        return Side(name, line, settings, partial(doubt, self.folder(name), proof))

    def launcher_options(self, mpi: str, run: Benchmark, settings: Settings) -> list[str]:
        options = [] if mpi == "mpich" else ["--allow-run-as-root", "--oversubscribe"]
        hosts = self.hosts or [f"node{number + 1}" for number in range(run.hosts)]
        if not hosts:
            return options
        shell = self.remote_shell if self.hosts else str(ROOT / "test/clients/remote-shell")
        places = [hosts[rank * len(hosts) // run.ranks] for rank in range(run.ranks)]
        slots = ",".join(f"{host}:{places.count(host)}" for host in dict.fromkeys(places))
        if mpi == "mpich":
            return ["-launcher", "ssh", "-launcher-exec", shell, "-hosts", slots]
        options += ["--prtemca", "plm_ssh_agent", shell, "--host", slots]
        options += ["--prtemca", "plm_ssh_no_tree_spawn", "1"]
        return options + [word for key in settings for word in ("-x", key)]
