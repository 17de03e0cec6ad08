"""What `transformers` gives for one model. main.ts runs this, and compares.

    python reference.py FOLDER

FOLDER/request.json has the model's directory, or null for a random Marian, and the texts. The answer is
FOLDER/answer.json and FOLDER/answer.safetensors.
"""

import io
import json
import sys
from pathlib import Path
from unittest.mock import patch

import torch
import transformers as tf
from safetensors.torch import save_file


def random_marian(directory, sentences):
    """The config and the file layout of Helsinki-NLP/opus-mt-en-de, with pieces learned from the sentences."""
    import sentencepiece

    directory.mkdir()
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=pieces, vocab_size=2000, hard_vocab_limit=False, minloglevel=2
    )
    for side in "source", "target":
        (directory / f"{side}.spm").write_bytes(pieces.getvalue())
    learned = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue())
    tokens = ["</s>", "<unk>"] + [learned.id_to_piece(i) for i in range(3, len(learned))]
    pad = 58100
    tokens += [f"▁filler{i}" for i in range(len(tokens), pad)] + ["<pad>"]
    (directory / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    config = dict(
        model_type="marian", architectures=["MarianMTModel"], vocab_size=pad + 1, d_model=512, max_position_embeddings=512,
        encoder_layers=6, decoder_layers=6, encoder_attention_heads=8, decoder_attention_heads=8, encoder_ffn_dim=2048,
        decoder_ffn_dim=2048, activation_function="swish", scale_embedding=True, bos_token_id=0, eos_token_id=0,
        forced_eos_token_id=0, pad_token_id=pad, decoder_start_token_id=pad, bad_words_ids=[[pad]], num_beams=4, max_length=512,
    )
    (directory / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    state = tf.MarianMTModel(tf.MarianConfig.from_pretrained(directory)).state_dict()
    state = {name: x for name, x in state.items() if "embed_positions" not in name}
    for name, x in state.items():
        x.normal_(1 if name.endswith("norm.weight") else 0, 0.05)
    torch.save(state, directory / "pytorch_model.bin", _use_new_zipfile_serialization=False)


def search(model, tokenizer, prompt, beams, max_tokens):
    """The text, and the least gap between two scores that decided it: below rounding, either choice is right."""
    gaps, topk = [], torch.topk

    def note_gap(scores, k):
        if scores.shape[-1] > k:
            kept, dropped = topk(scores, k + 1).values[0, -2:].tolist()
            gaps.append(kept - dropped if dropped > -1e8 else 1)

    def watched_topk(scores, k, **options):
        note_gap(scores, k)
        return topk(scores, k, **options)

    ids = tokenizer(prompt, return_tensors="pt").input_ids
    with patch("torch.topk", watched_topk):
        result = model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, num_beams=beams, num_return_sequences=min(beams, 2),
            max_new_tokens=max_tokens, output_scores=True, return_dict_in_generate=True,
        )
    for scores in result.scores if beams == 1 else [result.sequences_scores[None]]:
        note_gap(scores, 1)
    new = result.sequences[0, 1 if model.config.is_encoder_decoder else ids.shape[1]:]
    return {"text": tokenizer.decode(new, skip_special_tokens=True), "gap": min(gaps, default=1)}


def outputs(model, inputs):
    """The logits or hidden states for each input alone, as one flat tensor."""
    more = lambda target: {"decoder_input_ids": torch.tensor([target])} if target else {}
    return torch.cat([model(torch.tensor([each["ids"]]), **more(each["target"]))[0].flatten() for each in inputs])


def main(folder):
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    sentences, directory = request["sentences"], Path(request["directory"] or folder / "model")
    if not request["directory"]:
        random_marian(directory, sentences)
    config, tokenizer = tf.AutoConfig.from_pretrained(directory), tf.AutoTokenizer.from_pretrained(directory)
    model = getattr(tf, config.architectures[0]).from_pretrained(directory, dtype=torch.float32)

    rows = tokenizer(request["awkward"] + sentences).input_ids
    answer = {"directory": str(directory), "ids": rows, "decoded": tokenizer.batch_decode(rows, skip_special_tokens=True)}
    if tokenizer.chat_template:
        answer["chat"] = tokenizer.apply_chat_template(request["chat"], add_generation_prompt=True)["input_ids"]

    answer["inputs"], tensors = [], {}
    for ids in rows[len(request["awkward"]):][: request["logitSentences"]]:
        has_target = model.can_generate() and config.is_encoder_decoder
        target = [config.decoder_start_token_id] + ids[:-1] if has_target else None
        answer["inputs"].append({"ids": ids, "target": target})
    tensors["outputs"] = outputs(model, answer["inputs"])

    if (directory / "modules.json").exists():
        from sentence_transformers import SentenceTransformer

        tensors["embeddings"] = SentenceTransformer(str(directory), device="cpu").encode(sentences, convert_to_tensor=True)
    if model.can_generate():
        prefix = (getattr(config, "task_specific_params", None) or {}).get("translation_en_to_de", {}).get("prefix", "")
        prompts = [prefix + sentence for sentence in sentences]
        if not config.is_encoder_decoder:  # half a sentence leaves something to say
            prompts = [" ".join(words[: len(words) // 2 + 1]) for words in map(str.split, sentences)]
        answer["prompts"] = prompts
        answer["searches"] = {
            beams: [search(model, tokenizer, prompt, beams, request["maxTokens"]) for prompt in prompts] for beams in (1, 4)
        }
    tensors["exact"] = outputs(model.double(), answer["inputs"])
    (folder / "answer.json").write_text(json.dumps(answer))
    save_file(tensors, folder / "answer.safetensors")


torch.set_grad_enabled(False)
tf.logging.set_verbosity_error()
tf.logging.disable_progress_bar()
main(Path(sys.argv[1]))
