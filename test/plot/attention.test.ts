import { rejects } from "node:assert/strict";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { plotAttention, traceAttention, tracePretrained } from "../../src/plot/index.js";
import { loadPretrained } from "../../src/pretrained/load.js";
import { Translator } from "../../src/tasks/translate.js";
import { assertNear, leaked } from "../nn/helpers.js";
import { folderOf } from "../tasks/helpers.js";
import { FIXTURE } from "../train/helpers.js";
import { textsOf } from "./helpers.js";

const translator = await Translator.load(FIXTURE);
const { encoder, decoder } = translator.model.transformer;
const trace = traceAttention(translator, " forty-two ");

test("a trace holds the sentence, its translation, and a distribution for each layer, head and row", () => {
  assert.equal([trace.source.join(""), trace.target.join("")], ["▁forty-two</s>", "▁zweiundvierzig</s>"]);
  const { source, target, ...stacks } = traceAttention(translator, "seven", { target: "neunundneunzig zwölf" });
  assert.is(target.join(""), "▁neunundneunzig▁zwölf</s>");
  const { heads } = decoder.layers[0].crossAttention;
  const sizes = (x) => (Array.isArray(x) ? [x.length, ...sizes(x[0])] : []);
  assert.equal(Object.values(stacks).map(sizes), [
    [encoder.layers.length, heads, source.length, source.length],
    [decoder.layers.length, heads, target.length, target.length],
    [decoder.layers.length, heads, target.length, source.length],
  ]);
  const sums = Object.values(stacks)
    .flat(3)
    .map((row) => row.reduce((sum, x) => sum + x));
  assertNear(
    sums,
    sums.map(() => 1),
    1e-5,
  );
  assert.ok(stacks.decoder.flat().every((rows) => rows.every((row, i) => row.slice(i + 1).every((x) => x === 0))));
});

test("tracing leaves no memory live and no watcher behind", () => {
  assert.is(
    leaked(() => traceAttention(translator, "seven")),
    0,
  );
  assert.is(decoder.layers[0].crossAttention.onWeights, undefined);
});

// Two layers of two heads, with one row of two weights.
const small = {
  source: ["a", "a"],
  target: ["b"],
  cross: [
    [[[1, 0]], [[0.5, 0.5]]],
    [[[0, 1]], [[0.25, 0.75]]],
  ],
};

test("the chosen layers and heads are drawn", () => {
  const drawn = (options) =>
    plotAttention(small, options)
      .spec.data.values.filter(({ key }) => key === 0)
      .map(({ panel, weight }) => `${panel}: ${weight}`);
  assert.equal(drawn({}), ["layer 2, head 1: 0", "layer 2, head 2: 0.25"]);
  assert.equal(drawn({ layer: "all", head: 2 }), ["layer 1, head 2: 0.5", "layer 2, head 2: 0.25"]);
  assert.equal(drawn({ layer: 1, head: "mean" }), ["layer 1, mean of 2 heads: 0.75"]);
});

test("each kind has its own tokens on its axes, in order", async () => {
  const { source, target } = trace;
  const axes = {
    cross: [source, target],
    encoder: [source, source],
    decoder: [["<s>", ...target.slice(0, -1)], target],
  };
  for (const [kind, tokens] of Object.entries(axes)) {
    const texts = textsOf(await plotAttention(trace, { kind, head: 1 }).svg());
    assert.ok(texts.join(" ").includes(tokens.flat().join(" ")), `${kind}: ${texts}`);
  }
});

test("tokens stay text, whatever they hold, and a repeated one keeps its own column", async () => {
  const plain = ["</text><script>", "&amp;", "\"'\\", "]]>", "__proto__", "datum.value", "1", "1", "漢😀"];
  const source = [...plain, "a\0\n\uffff", "\u202e\u00a0\ud800", "😀".repeat(40)];
  const plot = plotAttention({ source, target: ["b"], cross: [[[source.map(() => 0)]]] });
  const texts = textsOf(await plot.svg());
  const spelled = ["a<U+0000><U+000A><U+FFFF>", "<U+202E><U+00A0><U+D800>", `${"😀".repeat(30)}…`];
  assert.equal(texts.slice(texts.indexOf(plain[0])).slice(0, source.length), [...plain, ...spelled]);
  assert.ok((await plot.png()).length > 0); // resvg refuses XML that is not well formed
});

test("bad input is named", () => {
  assert.throws(() => traceAttention(translator, " "), /the sentence has 0 tokens, and must have 1 to 256/);
  assert.throws(() => traceAttention(translator, "a", { target: "漢".repeat(100) }), /the target has 301 tokens/);
  assert.throws(() => traceAttention(translator.model, "a"), /expected a Translator/);
  assert.throws(() => plotAttention(small, { layer: 0 }), /layer must be from 1 to 2, or all, got 0/);
  assert.throws(() => plotAttention(small, { kind: "self" }), /kind must be/);
  assert.throws(() => plotAttention(translator), /as traceAttention gives/);
  assert.throws(() => plotAttention({ ...small, source: ["a"] }), /1 rows of 1 weights/);
  const source = Array(400).fill("a");
  assert.throws(
    () => plotAttention({ source, target: source, cross: [[source.map(() => Array(400).fill(0))]] }),
    /160000 cells/,
  );
});

test("a pretrained model shows each attention that it has, and the first is drawn by default", async () => {
  const trace = async (name, options) => tracePretrained(await loadPretrained(folderOf(name)), "A dog.", options);
  for (const [name, options, kinds] of [
    ["t5", { to: "de" }, ["cross", "encoder", "decoder"]],
    ["marian", { to: "fr", target: "Ein Hund" }, ["cross", "encoder", "decoder"]],
    ["bert", {}, ["encoder"]],
    ["bart-classifier", {}, ["encoder"]],
    ["llama", {}, ["decoder"]],
  ]) {
    const found = await trace(name, options);
    assert.equal(
      ["cross", "encoder", "decoder"].filter((kind) => found[kind].length > 0),
      kinds,
    );
    assert.match(plotAttention(found).spec.title.text.toLowerCase(), kinds[0]);
    for (const kind of kinds) {
      plotAttention(found, { kind, layer: "all" }); // which checks the weights against the tokens
      assert.ok(found[kind].flat(2).every((row) => Math.abs(row.reduce((a, b) => a + b) - 1) < 1e-5));
    }
    if (options.to) assert.match(found.source.join(""), name === "t5" ? "German" : ">>fr<<");
  }
  await rejects(trace("marian"), /translates into de, fr/);
  await rejects(trace("bert", { target: "a" }), /only an encoder-decoder/);
});

test.run();
