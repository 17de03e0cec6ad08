"""PyTorch's side of the workloads in workloads.ts. Each function sets one up, and returns what to time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from peer_model import Translator
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Run = Callable[[], object]

SPECIAL_TOKENS = 4
SDPA = F.scaled_dot_product_attention
KERNELS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


class Ways(NamedTuple):
    """Several ways to do one workload, of which the fastest counts, and why any other could not be used."""

    runs: dict[str, Run]
    refused: list[str]


def graphed(place: dict, run: Run) -> Run:
    """On a GPU, replays `run` as a CUDA graph so that Python's overhead is not what is measured."""
    if place["device"] == "cpu":
        return run
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        run()
    # The graph reads tensors that only `run` keeps alive.
    return lambda _held=run: graph.replay()


def attending(place: dict, shape: list[int], backward: bool, attend: Callable = SDPA, **options: object) -> Run:
    q, k, v = (torch.randn(shape, **place, requires_grad=backward) for _ in range(3))
    forward = partial(attend, q, k, v, **options)
    if not backward:
        return forward
    dy = torch.randn(shape, **place)
    return lambda: torch.autograd.grad(forward(), (q, k, v), dy)


def with_each_kernel(place: dict, run: Run, kernels: list[str]) -> Run | Ways:
    """On a GPU, a graph of `run` for each attention kernel that takes its shape. The CPU has only one fused kernel."""
    if place["device"] == "cpu":
        return run
    ways = Ways({}, [])
    for name in kernels:
        with sdpa_kernel(KERNELS[name]):
            try:
                run()
            except RuntimeError as error:
                ways.refused.append(f"{name}: {error}")
                continue
            ways.runs[name] = graphed(place, run)
    if not ways.runs:
        raise RuntimeError("; ".join(ways.refused))
    return ways


def attention(place: dict, shape: list[int], causal: bool, backward: bool) -> Run | Ways:
    kernels = ["cuDNN", "flash"] if place["dtype"] == torch.bfloat16 else ["efficient"]
    return with_each_kernel(place, attending(place, shape, backward, is_causal=causal), kernels)


def windowed(place: dict, shape: list[int], window: int, backward: bool) -> Run | Ways:
    """The fused kernels take a window only as a mask."""
    mask = torch.ones(shape[2], shape[2], dtype=torch.bool, device=place["device"]).tril().triu(1 - window)
    return with_each_kernel(place, attending(place, shape, backward, attn_mask=mask), ["cuDNN", "efficient"])


def capped(place: dict, shape: list[int], softcap: float, backward: bool) -> Run:
    """The fused kernels have no cap, so the scores are written out."""

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return ((q * (shape[3] ** -0.5 / softcap) @ k.mT).tanh() * softcap).softmax(-1) @ v

    return graphed(place, attending(place, shape, backward, attend))


def additive(place: dict, shape: list[int], backward: bool) -> Run:
    batch, heads, length, width = shape
    x, memory, dy = (torch.randn(batch * heads, length, width, **place, requires_grad=backward) for _ in range(3))
    sizes = ((width, width), (width, width), (width,), (width,))
    w, u, b, v = ((torch.randn(size, **place) * width**-0.5).requires_grad_(backward) for size in sizes)

    def forward() -> Tensor:
        return ((F.linear(x, w)[:, :, None] + F.linear(memory, u, b)[:, None]).tanh_() @ v).softmax(-1) @ memory

    return graphed(place, (lambda: torch.autograd.grad(forward(), (x, memory, w, u, b, v), dy)) if backward else forward)


def packed(place: dict, lengths: list[int], heads: int, width: int, dropout: float, backward: bool) -> Run | Ways:
    """The same sentences, padded to the longest. The flash kernel takes no mask."""
    padding = torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None]
    mask = torch.zeros(padding.shape).masked_fill(padding, -torch.inf)[:, None, None].to(**place)
    run = attending(place, [len(lengths), heads, max(lengths), width], backward, attn_mask=mask, dropout_p=dropout)
    return with_each_kernel(place, run, ["cuDNN", "efficient"])


def gemm(place: dict, m: int, n: int, k: int, product: str) -> Run:
    x, w, dy = (torch.randn(shape, **place) for shape in ((m, k), (n, k), (m, n)))
    return graphed(place, {"y": lambda: x @ w.T, "dx": lambda: dy @ w, "dw": lambda: dy.T @ x}[product])


def softmax(place: dict, shape: list[int]) -> Run:
    x = torch.randn(shape, **place)
    return graphed(place, lambda: x.softmax(-1))


def copy(place: dict, shape: list[int]) -> Run:
    return graphed(place, torch.randn(shape, **place).clone)


def overhead(place: dict, values: list[float], ops: int) -> Run:
    x = torch.tensor(values, **place, requires_grad=True)

    def run() -> None:
        y = x
        for _ in range(ops // 2):
            y = (y * x).tanh()
        y.sum().backward()

    return run


def random_ids(place: dict, vocab: int, sentences: int, length: int) -> Tensor:
    return torch.randint(SPECIAL_TOKENS, vocab, (sentences, length), device=place["device"])


def step(place: dict, model: dict, vocab: int, sentences: int, length: int, lr: float, label_smoothing: float) -> Run:
    gpu, mixed = place["device"] == "cuda", place["dtype"] == torch.bfloat16
    translator = Translator(vocab, model).to(place["device"])
    adam = torch.optim.Adam(translator.parameters(), lr, (0.9, 0.98), 1e-9, fused=True, capturable=gpu)
    source, target = (random_ids(place, vocab, sentences, length + extra) for extra in (0, 1))
    loss_of = torch.compile(translator, dynamic=False) if gpu else translator

    def run() -> None:
        adam.zero_grad()
        with torch.autocast(place["device"], torch.bfloat16, enabled=mixed, cache_enabled=False):
            loss = loss_of(source, target, label_smoothing)
        loss.backward()
        adam.step()

    return graphed(place, run)


def decode(place: dict, model: dict, vocab: int, sentences: int, length: int, beam: int) -> Run:
    translator = Translator(vocab, model).to(**place).eval()
    source = random_ids(place, vocab, sentences, length)
    return graphed(place, lambda: translator.beam_search(source, beam, length))


RUNS = {
    run.__name__: run
    for run in (attention, windowed, capped, additive, packed, gemm, softmax, copy, overhead, step, decode)
}
