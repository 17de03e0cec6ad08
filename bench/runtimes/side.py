"""ONNX Runtime and CTranslate2, from text to result. side.js lists the requests."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from tokenizers import Tokenizer

sys.path.append(str(Path(__file__).parent.parent))
from answering import answer  # noqa: E402

Call = Callable[[list[str]], list]


def onnx_runtime(model: Path, files: Path, precision: str, threads: int):
    import numpy as np
    import onnxruntime

    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    pool = ThreadPoolExecutor(threads)

    @cache
    def open_session(own_threads: int):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = own_threads
        return onnxruntime.InferenceSession(files / f"{precision}.onnx", options, ["CPUExecutionProvider"])

    def arrange(_job: dict, batch: int = 1, apart: bool = False) -> Call:
        session = open_session(1 if apart else threads)

        def embed_batch(rows: list[list[int]]):
            ids = np.zeros((len(rows), len(rows[0])), np.int64)
            mask = np.zeros_like(ids)
            for i, row in enumerate(rows):
                ids[i, : len(row)], mask[i, : len(row)] = row, 1
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            sums = (mask[:, None].astype(np.float32) @ session.run(None, inputs)[0])[:, 0]
            return sums / np.linalg.norm(sums, axis=1, keepdims=True)

        def embed(texts: list[str]):
            if len(texts) == 1:
                return embed_batch([tokenizer.encode(texts[0]).ids])
            rows = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
            order = sorted(range(len(rows)), key=lambda i: -len(rows[i]))
            batches = [[rows[i] for i in order[at : at + batch]] for at in range(0, len(rows), batch)]
            return np.concatenate(list((pool.map if apart else map)(embed_batch, batches)))[np.argsort(order)]

        return embed

    return onnxruntime.__version__, arrange


def ctranslate2(model: Path, files: Path, precision: str, threads: int):
    # The package imports these for its converters if it finds them. A server has neither, nor their time and memory.
    sys.modules.update(torch=None, transformers=None)
    import ctranslate2

    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tasks = json.loads((model / "config.json").read_text())["task_specific_params"]

    @cache
    def open_translator(apart: bool):
        split = {"inter_threads": threads, "intra_threads": 1} if apart else {"intra_threads": threads}
        return ctranslate2.Translator(str(files / precision), compute_type=precision, **split)

    def arrange(job: dict, batch: int = 1, apart: bool = False) -> Call:
        translator, task = open_translator(apart), tasks[f"translation_en_to_{job['to']}"]

        def translate(texts: list[str]) -> list[str]:
            sources = [each.tokens for each in tokenizer.encode_batch([task["prefix"] + text for text in texts])]
            found = translator.translate_batch(
                sources, max_batch_size=batch, beam_size=job["beam"], max_decoding_length=task["max_length"]
            )
            return [tokenizer.decoder.decode(each.hypotheses[0]) for each in found]

        return translate

    return ctranslate2.__version__, arrange


class Side:
    def load(self, runtime: str, model: str, files: str, precision: str, threads: int, **_) -> dict:
        opener = {"onnxruntime": onnx_runtime, "ctranslate2": ctranslate2}[runtime]
        version, self.arrange = opener(Path(model), Path(files), precision, threads)
        return {"version": version}

    def run(self, job: dict, way: dict, keep: bool) -> dict:
        call, texts = self.arrange(job, **way), job["texts"]
        start = time.perf_counter()
        outputs = [call([text])[0] for text in texts] if job.get("inTurn") else call(texts)
        ms, done_at = 1000 * (time.perf_counter() - start), 1000 * time.time()
        kept = [each if isinstance(each, str) else each.tolist() for each in outputs] if keep else []
        return {"ms": ms, "doneAt": done_at, "outputs": kept}

    def first(self, loading: dict, job: dict) -> dict:
        self.load(**loading)
        return self.run(job, {}, False)


if __name__ == "__main__":
    answer(Side())
