"""PyTorch's side of the benchmark. peer.ts starts it, and it answers each line of JSON with another.

start {device, threads} -> {version, blas, simd, threads}
prepare {workload}      -> {}
time {method}           -> {ms}
free                    -> {}

A request that fails gets {error}.
"""

import gc
import json
import math
import os
import re
import statistics
import sys
import time
from collections.abc import Callable

import torch
from peer_runs import RUNS, Run


def time_round(run: Run, synchronize: Callable[[], None], method: dict) -> float:
    """The milliseconds that a call takes, found as `timeRound` in timing.ts does."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        synchronize()
        return (time.perf_counter() - start) * 1000 / calls

    calls, ms = 1, sample(1)
    while calls * ms < method["sampleMs"]:
        calls = math.ceil(1.1 * method["sampleMs"] / ms)
        ms = sample(calls)
    count = next((samples["count"] for samples in method["samples"] if ms < samples["belowMs"]), 0)
    return statistics.median(sample(calls) for _ in range(count)) if count else ms


def wait_until_idle() -> None:
    """OpenMP and OpenBLAS threads spin for up to 200 ms after their work, which would come out of heed's turn."""
    pause = 0.025
    for _ in range(40):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 20:
            return


def blas() -> str:
    found = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
    name = found[1] if found else "unknown BLAS"
    return {"mkl": "MKL", "open": "OpenBLAS"}.get(name, name)


class Peer:
    def __init__(self) -> None:
        self.gpu = False
        # Where PyTorch has several ways to do a workload, the fastest counts.
        self.runs: list[Run] = []

    def synchronize(self) -> None:
        if self.gpu:
            torch.cuda.synchronize()

    def start(self, device: str, threads: int) -> dict:
        self.gpu = device == "cuda"
        if self.gpu and not torch.cuda.is_available():
            raise RuntimeError(f"PyTorch {torch.__version__} finds no CUDA device")
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        return {
            "version": torch.__version__,
            "blas": "cuBLAS" if self.gpu else blas(),
            "simd": torch.backends.cpu.get_cpu_capability().lower(),
            "threads": torch.get_num_threads(),
        }

    def prepare(self, workload: dict) -> dict:
        place = {"device": workload["device"], "dtype": getattr(torch, workload["dtype"])}
        settings = {re.sub("([A-Z])", r"_\1", name).lower(): value for name, value in workload["settings"].items()}
        self.runs = RUNS[workload["kind"]](place, **settings)
        for run in self.runs:
            run()
        self.synchronize()
        return {}

    def time(self, method: dict) -> dict:
        return {"ms": min(time_round(run, self.synchronize, method) for run in self.runs)}

    def free(self) -> dict:
        self.runs = []
        gc.collect()
        if self.gpu:
            torch.cuda.empty_cache()
        return {}


def main() -> None:
    # Whatever a library prints goes to standard error, so that it is not taken for a reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    peer = Peer()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(peer, request.pop("op"))(**request)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        wait_until_idle()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
