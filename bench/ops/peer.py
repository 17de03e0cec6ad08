"""PyTorch's side of main.ts. It answers {layout, expression, backward, sampleMs, samples} with {ms}, and {} with {version}."""

import functools
import json
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F


def rotary(x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    a, b = x.chunk(2, -1)
    angles = positions[:, None] * 1e4 ** -torch.linspace(0, 1, a.shape[-1])
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


NAMES = {
    "torch": torch,
    "F": F,
    "rotary": rotary,
    "norm": lambda x, axis: torch.linalg.vector_norm(x, dim=axis),
    "flip": lambda x, axis: x.flip(axis),
    "heads": lambda x: x.reshape(-1, 1, *(min(size, 64) for size in x.shape)),
    "squares": lambda x, side: x.flatten()[: x.numel() // side**2 * side**2].reshape(-1, side, side),
}


@functools.lru_cache(maxsize=1)
def inputs_for(m: int, n: int, transposed: bool) -> tuple[list[torch.Tensor], dict]:
    """The leaves, and every input by name, as `inputsFor` in cases.ts makes them."""

    def laid(make: Callable[..., torch.Tensor]) -> torch.Tensor:
        return make(n, m).t() if transposed else make(m, n)

    leaves = {
        "x": laid(torch.randn),
        "y": laid(torch.randn),
        "positive": laid(lambda *stored: torch.rand(stored) + 0.01),
        "rising": laid(torch.linspace(0, 1, m * n).reshape),
        "column": torch.randn(m, 1),
        "row": torch.randn(n),
        "table": torch.randn(4, n),
    }
    constants = {
        "mask": laid(lambda *stored: torch.rand(stored) < 0.5),
        "index": torch.randint(0, n, (m, n)),
        "classes": torch.randint(0, n, (m,)),
        "rows": torch.randint(0, m, (m,)),
    }
    return list(leaves.values()), {**NAMES, **leaves, **constants, "m": m, "n": n}


def best(call: Callable[[], object], sample_ms: float, samples: int) -> float:
    calls, times = 1, []
    while len(times) < samples:
        start = time.process_time()
        for _ in range(calls):
            call()
        ms = (time.process_time() - start) * 1000
        calls, times = (2 * calls, []) if ms < sample_ms else (calls, [*times, ms / calls])
    return min(times)


def time_case(request: dict) -> float:
    leaves, inputs = inputs_for(*request["layout"]["shape"], request["layout"].get("transposed", False))
    for x in leaves:
        x.requires_grad_(request["backward"])
    call = run = eval(f"lambda: {request['expression']}", inputs)
    if request["backward"]:
        gradient = torch.ones(run().shape, dtype=run().dtype)

        def call() -> None:
            run().backward(gradient)
            for x in leaves:
                x.grad = None

    return best(call, request["sampleMs"], request["samples"])


torch.set_num_threads(1)
for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps({"ms": time_case(request)} if request else {"version": torch.__version__}), flush=True)
