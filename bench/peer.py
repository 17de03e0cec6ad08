"""PyTorch's side of the benchmark. peer.ts starts it, and it answers each line of JSON with another.

start {device, threads} -> {version, blas, simd, threads}
prepare {workload}      -> {refused}
time {method}           -> {ms, way?}
load {course, dtype}    -> {}
epoch                   -> {ms, tokens, loss}
free                    -> {}

A request that fails gets {error}.
"""

import gc
import math
import re
import statistics
import time
from collections.abc import Callable

import torch
from answering import answer
from peer_epoch import Course
from peer_runs import RUNS, Run, Ways


def time_round(run: Run, synchronize: Callable[[], None], method: dict) -> float:
    """The milliseconds that a call takes, found as `timeRound` in timing.ts does."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        synchronize()
        return (time.perf_counter() - start) * 1000 / calls

    time.sleep(method["restMs"] / 1000)
    calls, ms = 1, sample(1)
    while calls * ms < method["sampleMs"]:
        calls = math.ceil(1.1 * method["sampleMs"] / ms)
        ms = sample(calls)
    count = next((samples["count"] for samples in method["samples"] if ms < samples["belowMs"]), 0)
    return statistics.median(sample(calls) for _ in range(count)) if count else ms


def blas() -> str:
    found = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
    name = found[1] if found else "unknown BLAS"
    return {"mkl": "MKL", "open": "OpenBLAS"}.get(name, name)


def snake_case(settings: dict) -> dict:
    return {re.sub("([A-Z])", r"_\1", name).lower(): value for name, value in settings.items()}


class Peer:
    def __init__(self) -> None:
        self.gpu = False
        self.runs: dict[str, Run] = {}
        self.course: Course | None = None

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
        def make(dtype: str) -> Run | Ways:
            place = {"device": workload["device"], "dtype": getattr(torch, dtype)}
            return RUNS[workload["kind"]](place, **snake_case(workload["settings"]))

        made = make(workload["dtype"])
        # On a CPU, a user would train in whichever precision is faster.
        if not self.gpu and workload["kind"] == "step" and workload["dtype"] == "bfloat16":
            made = Ways({"bfloat16": made, "float32": make("float32")}, [])
        ways = made if isinstance(made, Ways) else Ways({"": made}, [])
        self.runs = ways.runs
        for run in self.runs.values():
            run()
        self.synchronize()
        return {"refused": ways.refused}

    def time(self, method: dict) -> dict:
        ms, way = min((time_round(run, self.synchronize, method), way) for way, run in self.runs.items())
        return {"ms": ms, "way": way} if way else {"ms": ms}

    def load(self, course: dict, dtype: str) -> dict:
        self.course = Course(dtype, **snake_case(course))
        return {}

    def epoch(self) -> dict:
        return self.course.epoch()

    def free(self) -> dict:
        self.runs, self.course = {}, None
        gc.collect()
        if self.gpu:
            torch.cuda.empty_cache()
        return {}


if __name__ == "__main__":
    answer(Peer())
