// Each pretrained family against what transformers gave for a very small model of it, on any device.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import * as assert from "uvu/assert";
import { beamSearch } from "../../src/generate/index.js";
import { concat, noGrad, scope, tensor } from "../../src/index.js";
import { loadSafetensors } from "../../src/io/index.js";
import { bart } from "../../src/models/bart.js";
import { bert } from "../../src/models/bert.js";
import { gpt2 } from "../../src/models/gpt2.js";
import { llama } from "../../src/models/llama.js";
import { t5 } from "../../src/models/t5.js";
import { unjoin, Weights } from "../../src/models/weights.js";
import { calls } from "../../src/nn/calls.js";
import { openCheckpoint } from "../../src/pretrained/checkpoint.js";
import { assertClose, assertThrows, flat } from "../helpers.js";

const ROOT = join(import.meta.dirname, "../fixtures/pretrained");
const FAMILIES = { marian: bart, bart, t5, gpt2, llama, qwen2: llama };
const CLOSE = { atol: 1e-4, rtol: 0 };
const json = (name, file) => JSON.parse(readFileSync(join(ROOT, name, file), "utf8"));

export function familyCases(test, device) {
  const ints = (values) => values && tensor(values, { dtype: "int32", device });

  async function open(name) {
    const [config, checkpoint] = [json(name, "config.json"), await openCheckpoint(join(ROOT, name))];
    const build = (changes = {}, options = {}, from = checkpoint) =>
      (FAMILIES[config.model_type] ?? bert)({ ...config, ...changes }, new Weights(from, { device }), options);
    return { build, checkpoint };
  }

  const real = (rows, lengths) => rows?.map((row, i) => row.slice(0, lengths[i]));
  const offsetsOf = (lengths) =>
    lengths && [0, ...lengths.map((_, i) => lengths.slice(0, i + 1).reduce((a, b) => a + b))];

  for (const { name } of readdirSync(ROOT, { withFileTypes: true }).filter((entry) => entry.isDirectory())) {
    test(`${name} gives the outputs of transformers: padded, packed and a step at a time`, async () => {
      const model = (await open(name)).build();
      const { ids, lengths, typeIds, target, targetLengths } = json(name, "expected.json");
      const whole = (await loadSafetensors(join(ROOT, name, "expected.safetensors"))).get("output").toArray();
      const cut = (rows) => (model.head === "sequence" ? rows : real(rows, targetLengths ?? lengths));
      const padded = model.forward(ints(ids), { lengths, typeIds: ints(typeIds), target: ints(target), targetLengths });
      assertClose(cut(padded.toArray()), cut(whole), CLOSE);

      const packed = model.forward(ints(real(ids, lengths).flat()), {
        offsets: offsetsOf(lengths),
        typeIds: ints(real(typeIds, lengths)?.flat()),
        target: ints(real(target, targetLengths)?.flat()),
        targetOffsets: offsetsOf(targetLengths),
      });
      assertClose(packed, cut(whole), CLOSE);
      packed.sin().sum().backward();
      const idle = [...model.namedParameters()].filter(([, x]) => x.requiresGrad && !flat(x.grad ?? [0]).some(Boolean));
      assert.equal(
        idle.map(([each]) => each),
        [],
      );

      if (model.head !== "language") return;
      const texts = real(target ?? ids, targetLengths ?? lengths);
      noGrad(() => {
        const state = model.start(real(ids, lengths));
        const logitsAt = (back) => texts.map((text, row) => whole[row][text.length - back]);
        assertClose(
          model.prefill(
            state,
            texts.map((text) => text.slice(0, -2)),
          ),
          logitsAt(3),
          CLOSE,
        );
        for (const back of [2, 1])
          assertClose(
            model.step(
              state,
              texts.map((text) => text.at(-back)),
            ),
            logitsAt(back),
            CLOSE,
          );
        model.finish(state);
      });
    });

    if (device !== "cpu") continue;
    test(`the parameters of ${name} come apart again into a checkpoint that gives the same model`, async () => {
      const { build } = await open(name);
      const model = build();
      const stored = new Map([...model.sources].flatMap(([x, source]) => unjoin(x, source)));
      const again = build({}, {}, { names: [...stored.keys()], read: (key) => stored.get(key).clone() });
      assert.equal(again.parameters().map(flat), model.parameters().map(flat));
    });
  }
  if (device !== "cpu") return;

  test("a config value that heed does not implement, and a weight that is missing or misshapen, are named", async () => {
    for (const [name, changes, message] of [
      [
        "bert",
        { position_embedding_type: "relative_key" },
        /position_embedding_type is "relative_key", which heed does not/,
      ],
      ["bert", { hidden_act: "mish" }, /hidden_act is "mish"/],
      ["bert", { architectures: ["BertForMultipleChoice"] }, /architectures is BertForMultipleChoice/],
      ["bert", { architectures: ["BertForTokenClassification"] }, /checkpoint has no classifier.weight/],
      ["llama", { rope_scaling: { rope_type: "yarn" } }, /rope_scaling.rope_type is "yarn"/],
      ["llama", { quantization_config: { bits: 4 } }, /quantization_config/],
      ["llama", { is_causal: false }, /is_causal is false/],
      ["bert", { is_causal: true }, /is_causal is true/],
      ["qwen2", { rope_parameters: { full_attention: { rope_theta: 9 } } }, /rope_parameters.full_attention/],
      ["distilbert", { activation: "mish" }, /activation is "mish"/],
      ["gpt2", { auto_map: {} }, /code of its own/],
      ["gpt2", { n_layer: 9 }, /checkpoint has no transformer.h.2.attn.c_attn.weight/],
      ["t5", { d_ff: 3 }, /DenseReluDense.wi.weight is \[\d+, \d+\] in the checkpoint, but the config makes it \[3, /],
    ]) {
      const { build } = await open(name);
      assertThrows(() => build(changes), message);
    }
  });

  test("a setting acts alike under each of the names that transformers reads it by", async () => {
    const [ids, rope] = [ints([[3, 4, 5, 6, 7]]), json("llama", "config.json").rope_scaling];
    const context = { original_max_position_embeddings: 8 };
    for (const [name, changes, same] of [
      ["gpt2", { num_attention_heads: 4 }, { n_head: 4 }],
      ["marian", { num_attention_heads: 4 }, { encoder_attention_heads: 4 }],
      ["distilbert", { num_attention_heads: 4 }, { n_heads: 4 }],
      [
        "t5-gated",
        { dense_act_fn: "silu" },
        { dense_act_fn: undefined, is_gated_act: undefined, feed_forward_proj: "gated-silu" },
      ],
      ["llama", context, { rope_scaling: { ...rope, ...context } }],
    ]) {
      const { build } = await open(name);
      const [plain, a, b] = [{}, changes, same].map((each) => {
        const model = build(each);
        return flat(model.forward(ids, { target: model.encoderDecoder ? ids : undefined }));
      });
      assert.equal(a, b, name);
      assert.not.equal(a, plain, name);
    }
  });

  test("Qwen2's window is 4,096 unless it is set, and hides older tokens in a pass and in steps", async () => {
    const { build } = await open("qwen2");
    const sliding = { use_sliding_window: true, layer_types: undefined, max_window_layers: 0 };
    assert.is(build({ ...sliding, sliding_window: undefined }).decoder.layers[0].selfAttention.window, 4096);
    const model = build({ ...sliding, sliding_window: 2 });
    // Two layers reach two tokens back.
    const last = model.forward(ints([[9, 9, 5, 6, 7]])).slice(1, -1);
    noGrad(() => {
      const state = model.start([[]]);
      model.prefill(state, [[3, 4, 5, 6]]);
      assertClose(flat(model.step(state, [7])), flat(last), CLOSE);
    });
  });

  test("untied, each of BART's stacks reads its own embeddings", async () => {
    const { build, checkpoint } = await open("bart");
    const own = ["model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight"];
    const read = (name) =>
      own.includes(name) ? checkpoint.read("model.shared.weight").add(1 + own.indexOf(name)) : checkpoint.read(name);
    const model = build({ tie_word_embeddings: false }, {}, { names: [...checkpoint.names, ...own], read });
    assert.equal(
      [model.encoder.embedding, model.decoder.embedding, model.output].map(({ weight }) => flat(weight)),
      own.map((name) => flat(read(name))),
    );
  });

  test("a decoder classifies by its last token that is not padding, and BART by its last end token", async () => {
    for (const [name, changes, row, place] of [
      ["gpt2", { pad_token_id: 0 }, [3, 0, 5, 0, 0], 2],
      ["llama", { pad_token_id: 2 }, [3, 4, 2], 1],
      ["bart-classifier", {}, [0, 2, 5, 2, 7], 3],
    ]) {
      const model = (await open(name)).build(changes, { labels: ["a", "b"] });
      const wanted = flat(model.output.forward(model.hidden(ints([row])).slice(1, place, place + 1)));
      const padded = model.forward(ints([[...row, 2, 9]]), { lengths: [row.length] });
      const packed = model.forward(ints([8, 2, ...row]), { offsets: [0, 2, 2 + row.length] }).slice(0, 1);
      for (const logits of [padded, packed]) assertClose(flat(logits), wanted, CLOSE);
    }
  });

  test("RoBERTa's positions pass over the id of padding, wherever it is", async () => {
    const model = (await open("roberta")).build();
    const seen = [];
    model.encoder.positions.onForward((_, [positions]) => void seen.push(flat(positions)));
    model.forward(
      ints([
        [0, 1, 5],
        [1, 6, 2],
      ]),
    );
    model.forward(ints([0, 1, 5, 1, 6, 2]), { offsets: [0, 3, 6] });
    assert.equal(seen, Array(2).fill([2, 1, 3, 1, 2, 3]));
  });

  test("converting Llama to bfloat16 leaves the angles of far positions as they were", async () => {
    const { build } = await open("llama");
    const [exact, rounded] = [build(), build().to("bfloat16")].map((model) => {
      let seen = [];
      model.decoder.layers[0].selfAttention.onForward((_, [, , options]) => {
        seen = flat(options.frequencies);
      });
      model.forward(ints([[3]]));
      return seen;
    });
    assert.is(exact.length, 4);
    assert.equal(rounded, exact);
  });

  test("labels give a new head over the same body, unless the checkpoint has just those", async () => {
    const ids = ints([[3, 4, 5]]);
    for (const name of ["bert", "bert-masked", "roberta", "distilbert", "gpt2", "llama", "bart-classifier"]) {
      const { build } = await open(name);
      const model = build({}, { labels: ["a", "b", "c", "d", "e"] });
      assert.equal(model.forward(ids).shape, [1, 5]);
      assert.equal(flat(model.hidden(ids)), flat(build().hidden(ids)));
    }
    const { build } = await open("bert-classifier");
    assert.equal(flat(build({}, { labels: build().labels }).forward(ids)), flat(build().forward(ids)));
  });

  test("a sealed model replays one search's recordings in the next, and finds what a plain one does", async () => {
    for (const name of ["t5", "marian", "llama"]) {
      const { build } = await open(name);
      const [plain, sealed] = [build(), build().seal()];
      const prompt = plain.encoderDecoder ? undefined : (ids) => ids;
      const search = (model, source, beam) => beamSearch(model, [source], { beam, prompt, eos: null, maxTokens: 4 })[0];
      const sources = [3, 9, 3, 9, 3, 9].map((length, i) => Array.from({ length }, (_, j) => 3 + ((i + 5 * j) % 11)));
      for (const [i, source] of sources.entries()) {
        const [found, expected] = [sealed, plain].map((model) => search(model, source, i === 3 ? 1 : 3));
        assert.equal(found.ids, expected.ids);
        assertClose(found.score, expected.score, CLOSE);
      }
      assertThrows(() => search(sealed, [3, 4, 10 ** 6], 3), /out of range/);
      for (const _ of [1, 2, 3]) assert.equal(search(sealed, sources[0], 3).ids, search(plain, sources[0], 3).ids);
      const before = calls.begun;
      search(sealed, sources[2], 3);
      if (!prompt) assert.is(calls.begun - before, 4, "only the output layer is called");
    }
  });

  test("more tokens than the model reads are refused, also by a replayed step, which then changes nothing", async () => {
    const model = (await open("gpt2")).build();
    const message = new RegExp(`at most ${model.maxLength} tokens, but was given ${model.maxLength + 1}`);
    assertThrows(() => model.forward(ints([Array(model.maxLength + 1).fill(3)])), message);
    noGrad(() => {
      const state = model.start([[]]);
      model.prefill(state, [Array(model.maxLength - 3).fill(3)]);
      const logits = [0, 1].map(() => scope(() => model.step(state, [4]).clone()));
      assertThrows(() => model.step(state, [10 ** 6]), /out of range/);
      logits.push(model.step(state, [4]).clone());
      assertThrows(() => model.step(state, [4]), message);
      assertClose(
        concat(logits),
        model.forward(ints([[...Array(model.maxLength - 3).fill(3), 4, 4, 4]])).slice(1, -3),
        CLOSE,
      );
    });
  });
}
