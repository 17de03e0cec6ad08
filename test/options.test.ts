// An option or an argument that heed does not know is an error: passed over, it could be a mask that never applies.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Classifier, Embedder, TextGenerator } from "heed/tasks";
import { AsyncTranslator, Translator, train } from "heed/translate";
import { test } from "uvu";
import * as assert from "uvu/assert";
import * as heed from "../src/index.js";
import * as models from "../src/models/index.js";
import * as nn from "../src/nn/index.js";
import { SGD } from "../src/optim/index.js";
import * as text from "../src/text/index.js";
import { assertThrows } from "./helpers.js";
import { assertRejects } from "./nn/helpers.js";
import { callsOn } from "./properties/calls.js";

const ROOT = join(import.meta.dirname, "..");
const read = (path) => readFileSync(join(ROOT, path), "utf8");
const x = heed.randn([1, 3, 4]);
const heads = new nn.MultiHeadAttention({ dModel: 4, heads: 2 });

const pages = readdirSync(join(ROOT, "docs")).filter((name) => name.endsWith(".md"));
const DOCUMENTED = new Set(pages.flatMap((name) => read(`docs/${name}`).match(/\w+(?=\()/g) ?? []));
const EXEMPT = [
  // Users implement these, and heed or JavaScript calls them.
  /Model\.(start|prefill|step|reorder|finish|attentionLayers|teach|embed)$|^(GRU|LSTM)\.step$|\.toString$/,
  /^(Module|TranslationModel|TranslationModel\.loss|KeyValueCache\.(pass|project|memory)|Tensor\.(dispose|view))$/,
  // heed makes these.
  /^(Tensor|Plot|Tokenizer|(Async)?Translator|Classifier|Embedder|TextGenerator|SequenceLayout(\.(?!of)\w+)?)$/,
  // These take any number of arguments.
  /^(Sequential|einsum|checkpoint)$/,
];
const isExempt = (name) => EXEMPT.some((pattern) => pattern.test(name));

/** The documented methods of an object, its inherited ones included. */
function methodsOf(owner, object) {
  if (object === Object.prototype || object === Function.prototype || object === null) return [];
  const own = Object.entries(Object.getOwnPropertyDescriptors(object)).filter(
    ([key, { value }]) => typeof value === "function" && key !== "constructor" && DOCUMENTED.has(key),
  );
  return own
    .map(([key, { value }]) => [`${owner}.${key}`, value])
    .concat(methodsOf(owner, Object.getPrototypeOf(object)));
}

/** Every function, constructor and documented method of every subpath, as [name, the function, how to call it]. */
const EXPORTS = [];
for (const path of Object.values(JSON.parse(read("package.json")).exports).filter((path) => path.endsWith(".js"))) {
  for (const [name, value] of Object.entries(await import(path.replace("./dist", "../src")))) {
    const isClass = typeof value === "function" && /^class\b/.test(value);
    const self = name === "Tensor" ? x : isClass ? Object.create(value.prototype) : undefined;
    if (typeof value === "function")
      EXPORTS.push([name, value, (args) => (isClass ? new value(...args) : value(...args))]);
    for (const owner of isClass ? [value, value.prototype] : name === "init" ? [value] : []) {
      for (const [key, method] of methodsOf(name, owner))
        EXPORTS.push([key, method, (args) => method.apply(owner === value ? value : self, args)]);
    }
  }
}

/** What a call throws, at once, by its promise, or as a generator that starts. */
async function complaint(call, args) {
  try {
    await (await call(args))?.next?.();
    return "nothing";
  } catch (error) {
    return error.message;
  }
}

test("every export of every subpath refuses an argument too many", async () => {
  const ignoring = [];
  for (const [name, , call] of EXPORTS.filter(([name]) => !isExempt(name))) {
    const message = await complaint(call, [{}, {}, ...new Array(6), { alpha: 2 }]);
    if (!/: too many arguments/.test(message)) ignoring.push(`${name}: ${message}`);
  }
  assert.ok(EXPORTS.length > 300);
  assert.equal(ignoring, []);
});

/** Where a function takes its options, by the name of the parameter, or −1. */
function placeOfOptions(fn) {
  const source = /^class\b/.test(fn) ? (/\bconstructor\(.*/s.exec(fn)?.[0] ?? "()") : `${fn}`;
  const parameters =
    /\(([^)]*)\)/
      .exec(source)?.[1]
      .replace(/\{[^}]*\}|\[[^\]]*\]/g, "")
      .split(",") ?? [];
  return parameters.findIndex((parameter) => /^\s*(options|config)\d*\b/.test(parameter));
}

/** For the calls that need more than their options before they look at them: [name, what comes before, the call]. */
async function fullCalls() {
  const fixture = (name) => join(ROOT, "test/fixtures", name);
  const sizes = { vocab: 8, dModel: 4 };
  const stacks = { ...sizes, heads: 1, dFF: 4, encoderLayers: 1, decoderLayers: 1 };
  const batch = { source: [3, 2], sourceOffsets: [0, 2], target: [1, 5], targetOffsets: [0, 2], labels: [5, 2] };
  const loaded = [
    await Translator.load(fixture("format-1")),
    await AsyncTranslator.load(fixture("format-1")),
    await Embedder.load(fixture("pretrained/bert")),
    await Classifier.load(fixture("pretrained/bert-classifier")),
    await TextGenerator.load(fixture("pretrained/gpt2")),
    ...[models.TransformerModel, models.NatModel].map((Model) => new Model(stacks)),
    ...[models.RnnModel, models.ConvS2SModel].map((Model) => new Model({ ...sizes, hidden: 4, layers: 1 })),
  ];
  const tagger = await Classifier.load(fixture("pretrained/bert-tagger"));
  test.after(() => Promise.all([...loaded, tagger].map((each) => each.close?.())));
  const BEFORE = { loss: [batch], nBest: [["a"], 1], stream: ["a"] };
  const methods = loaded.flatMap((self) =>
    ["loss", "translate", "nBest", "embed", "classify", "generate", "stream"]
      .map((key) => [`${self.constructor.name}.${key}`, BEFORE[key] ?? [["a"]], (args) => self[key](...args)])
      .filter(([name]) => !isExempt(name) && EXPORTS.some(([known]) => known === name)),
  );
  const functions = Object.entries({
    defineOp: ["op", () => {}],
    nBestSearch: [{}, [], 1],
    encodeCorpus: [null, {}],
    DataParallel: [heads],
    addLora: [heads],
  }).map(([name, before]) => [name, before, EXPORTS.find(([known]) => known === name)[2]]);
  return [
    ...methods,
    ...functions,
    ["Classifier.tag", [["a"]], (args) => tagger.tag(...args)],
    ["projectMemory", [x], (args) => nn.projectMemory(...args, () => [])],
    ["train", [], ([given]) => train(given === 8 ? given : { source: "a", target: "b", out: "c", ...given })],
  ];
}

const KNOWN = [
  ...(await fullCalls()),
  ...callsOn("cpu")
    .filter(([name, args]) => args().at(-1)?.constructor === Object && !/setRngState|constant/.test(name))
    .map(([name, args, call]) => [name, args().slice(0, -1), (given) => call(...given)]),
];

test("every export of every subpath refuses an unknown option, and anything else in the place of its options", async () => {
  const others = EXPORTS.filter(
    ([name, fn]) =>
      placeOfOptions(fn) >= 0 &&
      !isExempt(name) &&
      name !== "init.constant" &&
      !KNOWN.some(([known]) => known === name),
  );
  const ignoring = [];
  for (const [name, before, call] of [
    ...KNOWN,
    ...others.map(([name, fn, call]) => [name, new Array(placeOfOptions(fn)), call]),
  ]) {
    const messages = [await complaint(call, [...before, { isCausal: true }]), await complaint(call, [...before, 8])];
    if (!/isCausal/.test(messages[0]) || !/options|expected object/.test(messages[1]))
      ignoring.push(`${name}: ${messages.join("; ")}`);
  }
  assert.equal(ignoring, []);
});

test("an op may be the callback of map, reduce and forEach", () => {
  const xs = [1, 2].map((value) => heed.tensor(value, { requiresGrad: true }));
  new Map([["first", xs[0]]]).forEach(heed.keep);
  assert.equal(
    xs.map(heed.gelu).map((y) => y.item()),
    xs.map((x) => x.gelu().item()),
  );
  xs.map(heed.neg).reduce(heed.mul).backward();
  assert.equal(
    xs.map((each) => each.grad.item()),
    [2, 1],
  );
});

test("the readers of text refuse an unknown option, and an encoding that is not inside one", async () => {
  for (const read of [
    (options) => text.readLines(import.meta.filename, options),
    (options) => text.readParallel(import.meta.filename, import.meta.filename, options),
    (options) => text.streamLines(null, "nothing", options).next(),
  ]) {
    await assertRejects(read({ charset: "utf-16le" }), /unknown option "charset": expected encoding/);
    await assertRejects(read("utf-16le"), /expected options such as/);
  }
});

test("an option of a neighbouring call is refused too", () => {
  assertThrows(() => new nn.Transformer({ layers: 1 }), /unknown option "layers"/);
  assertThrows(() => heads.forward(x, x, { lengths: [1] }), /unknown option "lengths"/);
  assertThrows(() => new SGD([{ params: heads.parameters(), momentum: 0.9 }]), /a group: unknown option "momentum"/);
});

test("the further arguments that PyTorch takes are refused", () => {
  assertThrows(() => x.add(x, { alpha: 2 }), /^add: too many arguments/);
  assertThrows(() => x.topk(1, 0), /topk: .* no axis/);
  assertThrows(() => x.dropout(0.5, false), /dropout: .* no training flag/);
});

test("a cache is not mistaken for cross-attention's when the input is given as two equal tensors", () => {
  assertThrows(
    () => heads.forward(x, x.detach(), { causal: true, cache: new nn.KeyValueCache() }),
    /the very same tensor/,
  );
  assertThrows(() => heads.forward(x, x, { cache: {} }), /must be a KeyValueCache/);
});

test.run();
