"""Under torchrun: the median time of one step of DDP, for each backend and size of model, as CSV."""

import argparse
import ctypes
import statistics
import time

import torch
import torch.distributed as dist
from pytorch_model import batch, start, train_step, transformer
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel

WARM_UP = 3


def nccl_library() -> str:
    """The file in which the loader finds NCCL's calls first, as it did for PyTorch."""
    process, info = ctypes.CDLL(None), (ctypes.c_char_p * 4)()
    if hasattr(process, "ncclAllReduce"):
        process.dladdr(process.ncclAllReduce, info)
    return str(info[0].decode()) if info[0] else "PyTorch's own"


def check_replicas(model: torch.nn.Module) -> None:
    """The ranks have different data, so their models stay equal only if all got the same sums."""
    total = torch.stack([part.detach().double().sum() for part in model.parameters()]).cpu()
    highest = total.clone()
    dist.all_reduce(highest, dist.ReduceOp.MAX)
    if not torch.equal(total, highest):
        raise SystemExit(f"rank {dist.get_rank()}: the model differs from another rank's")


def time_steps(backend: str, width: int, steps: int, device: torch.device) -> None:
    model = transformer(width, 4, device)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    group = None if backend == "none" else dist.new_group(backend=backend)
    model = DistributedDataParallel(model, process_group=group)
    if backend == "none":
        model.register_comm_hook(None, noop_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    tokens = batch(dist.get_rank(), 8, 128).to(device)
    times = []
    dist.barrier()
    for _ in range(WARM_UP + steps):
        began = time.perf_counter()
        loss = train_step(model, optimizer, tokens).item()
        times.append(time.perf_counter() - began)
    slowest = torch.tensor(times[WARM_UP:])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    if backend != "none":
        check_replicas(model)
    if dist.get_rank() == 0:
        microseconds = 1e6 * statistics.median(slowest.tolist())
        print(
            f"{parameters / 1e6:.1f} M parameters,{microseconds:.0f},{backend},{loss:.5f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+", choices=["nccl", "gloo", "none"])
    parser.add_argument("--widths", nargs="+", type=int, default=[256, 1024])
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    device = start("gloo", arguments.device)
    if dist.get_rank() == 0:
        print(f"# library: {nccl_library()}\nmodel,time_us,backend,loss", flush=True)
    for width in arguments.widths:
        for backend in arguments.backends:
            time_steps(backend, width, arguments.steps, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
