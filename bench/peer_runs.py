"""PyTorch's side of the workloads in workloads.ts. Each function sets one up, and returns the ways to run it."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from peer_model import Translator
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Run = Callable[[], object]

SPECIAL_TOKENS = 4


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


def attending(place: dict, shape: list[int], backward: bool, **options: object) -> Run:
    q, k, v = (torch.randn(shape, **place, requires_grad=backward) for _ in range(3))
    forward = partial(F.scaled_dot_product_attention, q, k, v, **options)
    if not backward:
        return forward
    dy = torch.randn(shape, **place)
    return lambda: torch.autograd.grad(forward(), (q, k, v), dy)


def attention(place: dict, shape: list[int], causal: bool, backward: bool) -> list[Run]:
    run = attending(place, shape, backward, is_causal=causal)
    if place["device"] == "cpu":
        # Here PyTorch picks its flash kernel unasked.
        return [run]
    graphs = []
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        with sdpa_kernel(backend):
            graphs.append(graphed(place, run))
    return graphs


def packed(place: dict, lengths: list[int], heads: int, width: int, dropout: float, backward: bool) -> list[Run]:
    """The same sentences, padded to the longest."""
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = real[:, None, None].to(place["device"])
    shape = [len(lengths), heads, max(lengths), width]
    return [graphed(place, attending(place, shape, backward, attn_mask=mask, dropout_p=dropout))]


def gemm(place: dict, m: int, n: int, k: int, product: str) -> list[Run]:
    x, w, dy = (torch.randn(shape, **place) for shape in ((m, k), (n, k), (m, n)))
    return [graphed(place, {"y": lambda: x @ w.T, "dx": lambda: dy @ w, "dw": lambda: dy.T @ x}[product])]


def softmax(place: dict, shape: list[int]) -> list[Run]:
    x = torch.randn(shape, **place)
    return [graphed(place, lambda: x.softmax(-1))]


def overhead(place: dict, values: list[float], ops: int) -> list[Run]:
    x = torch.tensor(values, **place, requires_grad=True)

    def run() -> None:
        y = x
        for _ in range(ops // 2):
            y = (y * x).tanh()
        y.sum().backward()

    return [run]


def random_ids(place: dict, vocab: int, sentences: int, length: int) -> Tensor:
    return torch.randint(SPECIAL_TOKENS, vocab, (sentences, length), device=place["device"])


def step(
    place: dict, model: dict, vocab: int, sentences: int, length: int, lr: float, label_smoothing: float
) -> list[Run]:
    gpu = place["device"] == "cuda"
    translator = Translator(vocab, model).to(place["device"])
    adam = torch.optim.Adam(translator.parameters(), lr, (0.9, 0.98), 1e-9, fused=True, capturable=gpu)
    source, target = (random_ids(place, vocab, sentences, length + extra) for extra in (0, 1))
    loss_of = torch.compile(translator, dynamic=False) if gpu else translator

    def run() -> None:
        adam.zero_grad()
        with torch.autocast(place["device"], torch.bfloat16, enabled=gpu, cache_enabled=False):
            loss = loss_of(source, target, label_smoothing)
        loss.backward()
        adam.step()

    return [graphed(place, run)]


def decode(place: dict, model: dict, vocab: int, sentences: int, length: int, beam: int) -> list[Run]:
    translator = Translator(vocab, model).to(**place).eval()
    source = random_ids(place, vocab, sentences, length)
    return [graphed(place, lambda: translator.beam_search(source, beam, length))]


RUNS = {run.__name__: run for run in (attention, packed, gemm, softmax, overhead, step, decode)}
