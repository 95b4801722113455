"""What is here to compare: a build of Weft, the peers, and the processors."""

from __future__ import annotations

import os
import platform
import re
import shutil
import socket
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
PROGRAMS = ["ucx_perftest", "ucc_perftest", "ucp_patterns", "ucc_teams", "floors"]
MPI_PROGRAMS = ["mpi_messages", "mpi_collectives"]
SCRIPTS = ["contrib/compare", "contrib/comparison/*.py", "contrib/comparison/on-hosts"]
SCRIPTS += [f"test/clients/{name}" for name in ("pytorch_*.py", "hosts.sh", "remote-shell")]


class Missing(Exception):
    """Something that a comparison needs cannot be had."""


def call(purpose: str, *command: str | Path, **settings: str) -> None:
    try:
        subprocess.run(command, env={**os.environ, **settings}, stdout=2, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Missing(f"cannot {purpose}: {error}") from error


def answer(*command: str | Path) -> str:
    """Empty if the program is not there, or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def cpus_by_core() -> list[int]:
    """Those that we may use: one of each physical core, and then their siblings."""
    seen: dict[str, int] = {}
    order = []
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        core = siblings.read_text() if siblings.exists() else str(cpu)
        seen[core] = seen.get(core, 0) + 1
        order.append((seen[core], cpu))
    return [cpu for _, cpu in sorted(order)]


@cache
def gpus() -> list[str]:
    return answer("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()


@cache
def can_make_hosts() -> bool:
    return bool(answer(ROOT / "contrib/comparison/on-hosts", "1", "hostname"))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def describe_hardware() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpus = f"{len(cpus_by_core())} CPUs of {model[1] if model else platform.machine()}"
    return ", ".join([cpus, *gpus(), f"Linux {platform.release()}"])


@dataclass
class Installation:
    """Makes each thing when it is first asked for. A packed copy has them all, and no sources."""

    build: Path
    peers: Path

    @property
    def libraries(self) -> Path:
        return self.build / ".libs"

    def program(self, name: str) -> str:
        """The real one: the script of that name at the top of a build always picks Weft."""
        if not (self.libraries / name).exists():
            call(f"build {name}", "make", "-s", "-C", self.build, name)
        return str(self.libraries / name)

    def peer(self, name: str) -> Path:
        if not (self.peers / name / "lib").is_dir():
            call(f"install {name}", ROOT / "test/clients/install-peers", self.peers, name)
        return self.peers / name

    def mpi_program(self, name: str, mpi: str) -> str:
        program, prefix = self.libraries / f"{name}.{mpi}", self.peer(mpi)
        folder = ROOT / "test/bench"
        sources = [*folder.glob(f"{name}.c"), *folder.glob("*.h")]
        newest = max((source.stat().st_mtime for source in sources), default=0)
        if not program.exists() or program.stat().st_mtime < newest:
            compiler = [str(prefix / "bin/mpicc"), "-O3", f"-Wl,-rpath,{prefix}/lib"]
            source = folder / f"{name}.c"
            call(f"build {name}", *compiler, "-o", program, source, OMPI_CC="cc", MPICH_CC="cc")
        return str(program)

    def pack(self, folder: Path) -> None:
        """A copy that runs without a compiler or a network, given the peers at the same path."""
        has_nccl = (self.libraries / "libnccl.so.2").exists()
        files = [self.program(name) for name in PROGRAMS + ["nccl_bench"] * has_nccl]
        files += [self.mpi_program(name, mpi) for name in MPI_PROGRAMS for mpi in ("ompi", "mpich")]
        for name in ["cudart", "nccl"] * has_nccl:
            self.peer(name)
        files += re.findall(r"=> (\S*/libinih\S*)", answer("ldd", self.libraries / "libweft.so"))
        libraries = folder / "build/.libs"
        libraries.mkdir(parents=True)
        for file in files:
            shutil.copy(file, libraries)
        for library in self.libraries.glob("lib*.so*"):
            shutil.copy(library, libraries, follow_symlinks=False)
        shutil.copy(self.build / "weft-run", folder / "build")
        for pattern in SCRIPTS:
            for source in ROOT.glob(pattern):
                target = folder / source.relative_to(ROOT)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)
