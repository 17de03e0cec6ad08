"""`convert.py RUNTIME MODEL OUT` writes a Hugging Face model into OUT as a runtime reads it, in float32 and int8."""

import json
import shutil
import sys
from pathlib import Path

import torch


class PlainBert(torch.nn.Module):
    """BERT with attention in the form that ONNX Runtime's optimiser recognises, which `transformers` no longer has."""

    def __init__(self, bert) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, input_ids, attention_mask, token_type_ids):
        tables, config = self.bert.embeddings, self.bert.config
        heads, width = config.num_attention_heads, config.hidden_size // config.num_attention_heads
        positions = tables.position_embeddings(tables.position_ids[:, : input_ids.size(1)])
        x = tables.word_embeddings(input_ids) + tables.token_type_embeddings(token_type_ids)
        x = tables.LayerNorm(x + positions)
        bias = (1.0 - attention_mask[:, None, None, :].float()) * -10000.0
        for layer in self.bert.encoder.layer:
            own = layer.attention.self
            q, k, v = (y.view(y.size(0), y.size(1), heads, width) for y in (own.query(x), own.key(x), own.value(x)))
            scores = q.permute(0, 2, 1, 3) @ k.permute(0, 2, 3, 1) / width**0.5 + bias
            y = (scores.softmax(-1) @ v.permute(0, 2, 1, 3)).permute(0, 2, 1, 3)
            x = layer.attention.output(y.reshape(y.size(0), y.size(1), heads * width), x)
            x = layer.output(layer.intermediate(x), x)
        return x


def export_bert(model: Path, path: Path) -> None:
    from transformers import AutoModel

    inputs, output = ["input_ids", "attention_mask", "token_type_ids"], "last_hidden_state"
    torch.onnx.export(
        PlainBert(AutoModel.from_pretrained(model)).eval(),
        tuple(torch.ones(2, 5, dtype=torch.int64) for _ in inputs),
        path,
        input_names=inputs,
        output_names=[output],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in [*inputs, output]},
        opset_version=17,
        dynamo=False,
    )


def quantize(source: Path, target: Path) -> None:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, per_channel=True, extra_options={"DefaultTensorType": TensorProto.FLOAT})


def onnx_runtime(model: Path, out: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    config, path = json.loads((model / "config.json").read_text()), out / "float32.onnx"
    export_bert(model, path)
    fused = optimize_model(str(path), "bert", config["num_attention_heads"], config["hidden_size"], opt_level=0)
    counts, layers = fused.get_fused_operator_statistics(), config["num_hidden_layers"]
    if counts["Attention"] < layers or counts["BiasGelu"] < layers or counts["SkipLayerNormalization"] < 2 * layers:
        raise RuntimeError(f"the optimiser left part of the graph unfused: {counts}")
    fused.save_model_to_file(str(path))
    quantize(path, out / "int8.onnx")


def transformers_js(model: Path, out: Path) -> None:
    """As its models are published: a plain graph, which ONNX Runtime optimises when it loads it."""
    (out / "onnx").mkdir()
    export_bert(model, out / "onnx/model.onnx")
    quantize(out / "onnx/model.onnx", out / "onnx/model_quantized.onnx")
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json"]:
        shutil.copyfile(model / name, out / name)


def ctranslate2(model: Path, out: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    for precision in ["float32", "int8"]:
        TransformersConverter(str(model)).convert(str(out / precision), quantization=precision)


def llama_cpp(model: Path, out: Path) -> None:
    import gguf
    from safetensors.torch import load_file

    config = json.loads((model / "config.json").read_text())
    layers, heads, key_heads = config["num_hidden_layers"], config["num_attention_heads"], config["num_key_value_heads"]
    ids = json.loads((model / "vocab.json").read_text())
    names, weights = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers), load_file(model / "model.safetensors")
    for precision, kind in [("float32", gguf.GGMLQuantizationType.F32), ("int8", gguf.GGMLQuantizationType.Q8_0)]:
        writer = gguf.GGUFWriter(out / f"{precision}.gguf", "llama")
        writer.add_block_count(layers)
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(heads)
        writer.add_head_count_kv(key_heads)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(sorted(ids, key=ids.get))
        writer.add_add_bos_token(False)
        gguf.SpecialVocab(model, load_merges=True).add_to_gguf(writer, quiet=True)
        for name, weight in weights.items():
            values = weight.float().numpy()
            if rotated := {"q_proj": heads, "k_proj": key_heads}.get(name.split(".")[-2]):
                # llama.cpp rotates neighbours, where `transformers` pairs a head's two halves.
                values = values.reshape(rotated, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            held = kind if values.ndim == 2 else gguf.GGMLQuantizationType.F32
            renamed = names.get_name(name, try_suffixes=[".weight"])
            writer.add_tensor(renamed, gguf.quantize(values, held), raw_dtype=held)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


CONVERTERS = {
    "onnxruntime": onnx_runtime,
    "transformers.js": transformers_js,
    "ctranslate2": ctranslate2,
    "llama.cpp": llama_cpp,
}

if __name__ == "__main__":
    CONVERTERS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
