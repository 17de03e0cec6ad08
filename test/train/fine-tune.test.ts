// A very small model of each family through fine-tuning, saving and loading.
import { existsSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { crossEntropy, getRngState, noGrad, tensor } from "../../src/index.js";
import { loadSafetensors } from "../../src/io/index.js";
import { plotTraining } from "../../src/plot/index.js";
import { loadPretrained } from "../../src/pretrained/index.js";
import { train } from "../../src/tasks/translate.js";
import { holdOut } from "../../src/train/fine-tune/examples.js";
import { assertClose } from "../helpers.js";
import { assertRejects } from "../nn/helpers.js";
import { copyOf, fixture, newFolder } from "../pretrained/helpers.js";
import { writeScratch } from "../text/helpers.js";
import { ENGLISH, FIXTURE, GERMAN } from "./helpers.js";
import { metricsOf, newPlace, weightsOf } from "./runs.js";

const lines = (name, rows) => writeScratch(name, `${rows.join("\n")}\n`);
const jsonLines = (name, values) =>
  lines(
    name,
    values.map((value) => JSON.stringify(value)),
  );
const ROWS = ENGLISH.map((text) => [text, text.includes("dog") ? "dog" : "cat"]);
const pairs = lines(
  "pairs.tsv",
  ENGLISH.map((line, i) => `${line}\t${GERMAN[i]}`),
);
const labelled = lines(
  "rows.tsv",
  ROWS.map((row) => row.join("\t")),
);
const text = lines("story.txt", [...ENGLISH, "", ...GERMAN]);
const DATA = {
  pairs: { pairs, validPairs: pairs },
  labelled: { labelled, validLabelled: labelled },
  text: { text, validText: text },
};

async function tune(model, options) {
  const [out, events] = [options.out ?? newPlace(), []];
  const result = await train({
    fineTune: fixture(model),
    out,
    epochs: 1,
    onEvent: (event) => events.push(event),
    ...options,
  });
  return { out, start: events[0], result };
}

/** The loss on the held-out data of a model that has been saved. */
async function lossOfSaved(fineTune, data) {
  const stop = new AbortController();
  const onEvent = ({ before }) => stop.abort(before);
  return (await tune("", { ...data, fineTune, signal: stop.signal, onEvent }).catch((before) => before)).validLoss;
}

for (const [model, kind, lora] of [
  ["marian", "pairs"],
  ["bart", "pairs", 2],
  ["t5", "pairs", 2],
  ["gpt2", "text", 2],
  ["llama", "pairs"],
  ["qwen2", "labelled", 2],
  ["bert", "labelled"],
  ["roberta", "labelled", 2],
]) {
  test(`${model} learns from ${kind}${lora ? " with adapters" : ""}, and what is saved scores the same`, async () => {
    const { out, result } = await tune(model, { ...DATA[kind], lora, epochs: 2, lr: 0.01, dropout: 0 });
    const after = result.epochs[1].validLoss;
    assert.ok(after < result.before.validLoss, `${result.before.validLoss} became ${after}`);
    assert.is(existsSync(join(out, "adapter")), Boolean(lora));
    for (const saved of lora ? [out, join(out, "adapter")] : [out]) {
      assertClose(await lossOfSaved(saved, DATA[kind]), after, { rtol: 1e-4 });
    }
  });
}

for (const [model, options] of [
  ["bert", DATA.labelled],
  ["gpt2", { ...DATA.text, lora: 2 }],
]) {
  test(`a run of ${model} that is stopped and resumed ends with the same bits, and leaves the generator alone`, async () => {
    const [same, stop, rng] = [{ ...options, epochs: 3, batchTokens: 16 }, new AbortController(), getRngState()];
    const [out, onEvent] = [newPlace(), ({ type }) => type === "epoch" && stop.abort()];
    await assertRejects(tune(model, { ...same, out, signal: stop.signal, onEvent }), /abort/);
    const checkpoint = join(out, "checkpoints", readdirSync(join(out, "checkpoints"))[0]);
    if (options.lora) {
      const files = readdirSync(checkpoint).filter((name) => name.endsWith(".safetensors"));
      const tensors = (await Promise.all(files.map((name) => loadSafetensors(join(checkpoint, name))))).flatMap(
        (state) => [...state.values()],
      );
      assert.ok(
        tensors.every(({ shape }) => shape.length === 0 || shape.includes(2)),
        "only adapters are kept",
      );
    }
    const [resumed, unbroken] = [await tune(model, { ...same, out, resume: true }), await tune(model, same)];
    assert.ok(resumed.start.step > 0 && weightsOf(out).equals(weightsOf(unbroken.out)));
    assert.equal(
      [metricsOf(out), resumed.result.before, getRngState()],
      [metricsOf(unbroken.out), unbroken.result.before, rng],
    );
    assert.is((await tune(model, { ...same, out, resume: true })).start, undefined);
    await assertRejects(tune(model, { ...same, out, resume: true, lora: 3 }), /lora: the run that is being resumed/);
  });
}

/** The mean loss of the tokens of `ids` from `first` on. */
function lossFrom(model, ids, first) {
  const logits = noGrad(() => model.forward(tensor([ids.slice(0, -1)], { dtype: "int32" })).squeeze(0));
  return crossEntropy(logits.slice(0, first - 1), tensor(ids.slice(first), { dtype: "int32" })).item();
}

test("a causal model's loss is on the answer and its end alone, and in a chat on the assistant's turn", async () => {
  const { model, tokenizer } = await loadPretrained(fixture("llama"));
  const one = jsonLines("one.jsonl", [{ prompt: "red dog", completion: "roter Hund" }]);
  const [prompt, whole] = [await tokenizer.encode("red dog"), await tokenizer.encode("red dog roter Hund")];
  const answer = await tune("llama", { pairs: one, validPairs: one });
  assertClose(answer.start.before.validLoss, lossFrom(model, [...whole, tokenizer.special.eos], prompt.length), {
    rtol: 1e-5,
  });

  const { model: chatty, tokenizer: template } = await loadPretrained(fixture("qwen2"));
  const messages = [
    { role: "user", content: "red dog" },
    { role: "assistant", content: "roter Hund" },
  ];
  const chats = jsonLines("chats.txt", [{ messages }]);
  const [asked, all] = [
    await template.encodeChat(messages.slice(0, 1)),
    await template.encodeChat(messages, { generationPrompt: false }),
  ];
  const chat = await tune("qwen2", { text: chats, validText: chats });
  assertClose(chat.start.before.validLoss, lossFrom(chatty, all, asked.length), { rtol: 1e-5 });
  assert.is(chat.result.epochs[0].tokens, all.length - asked.length);
});

test("every token of running text but the first is learned once", async () => {
  const { tokenizer } = await loadPretrained(fixture("gpt2"));
  const ids = await tokenizer.encode(`${[...ENGLISH, "", ...GERMAN].join("\n")}\n`);
  const { result, start } = await tune("gpt2", { ...DATA.text, maxLength: 7 });
  assert.equal([result.epochs[0].tokens, start.skipped.tooLong], [ids.length, 0]);
});

test("labelled rows give one model from TSV, a spreadsheet's CSV and JSON Lines, with its labels by name", async () => {
  const sheet = writeScratch(
    "sheet.csv",
    `\ufeffLabel;Text\r\n;\r\n${ROWS.map(([a, b]) => `${b};"${a}"\r\n`).join("")}`,
  );
  const json = jsonLines(
    "rows.jsonl",
    ROWS.map(([text, label], id) => ({ id, label, text })),
  );
  const runs = [];
  for (const file of [labelled, sheet, json]) runs.push(await tune("bert", { labelled: file }));
  for (const { out } of runs) assert.ok(weightsOf(out).equals(weightsOf(runs[0].out)));
  assert.equal(
    [runs[1].start.pairs, runs[1].start.notes],
    [5, [`${sheet}: skipped the header Label, Text`, "Held out for validation: 1 more"]],
  );
  assert.equal((await loadPretrained(runs[0].out)).model.labels, ["cat", "dog"]);
  assert.not(existsSync(join(runs[0].out, "modules.json")), "it no longer embeds");
  const accuracy = (await plotTraining(runs[0].out)).spec.vconcat.find(
    ({ encoding }) => encoding.y.title === "accuracy",
  );
  assert.is(accuracy.data.values[0].step, 0);
});

test("a tenth of each class is held out, and a repeated text stays on one side", () => {
  const examples = Array.from({ length: 200 }, (_, i) => ({
    source: Int32Array.of(i % 100),
    target: Int32Array.of(Number(i % 100 < 30)),
  }));
  const [kept, held] = holdOut(examples, ({ target }) => target[0]);
  assert.equal([kept.length, held.length, held.filter(({ target }) => target[0]).length], [180, 20, 6]);
  assert.not(kept.some(({ source }) => held.some((each) => each.source[0] === source[0])));
});

test("a row that is too long is counted, and T5 keeps the prefix that it learned with", async () => {
  const long = lines("long.tsv", ["red dog\troter Hund", `${"dog ".repeat(600)}\tHund`]);
  const { start, out } = await tune("t5", { pairs: long, validPairs: long, to: "de", lora: 2 });
  assert.equal(
    [start.pairs, start.skipped.tooLong, start.notes],
    [1, 1, [`${long}: skipped 1 with more than 512 tokens`]],
  );
  for (const folder of [".", "adapter", "best"]) {
    assert.is((await loadPretrained(join(out, folder))).config.prefix, "translate English to German: ");
  }
});

test("bad data and options that do not suit the model are named, and nothing is made", async () => {
  const [out, rows] = [newPlace(), (name, ...all) => ({ labelled: lines(name, all) })];
  for (const [model, options, pattern] of [
    ["bert", rows("a.tsv", "x\tyes", "y\t", "z\tno"), /a.tsv: line 2 has no label/],
    ["bert", rows("b.tsv", "x\tyes", "y\tyes"), /from line 1 on has the label "yes": .* two classes/],
    ["bert", rows("c.tsv", "x\tyes", "y\tno", "z\tYes"), /line 3 has the label "Yes", and line 1 has "yes"/],
    ["bert", rows("d.tsv", "x\tyes", "y\tno", "z\tno "), /line 3 has the label "no ", and line 2 has "no"/],
    ["bert", rows("e.tsv", ...ROWS.map((row) => row.toReversed().join("\t"))), /6 different labels.*--columns 2,1/],
    ["bert", rows("f.jsonl", '{"text":"x","label":1}', '{"text":"y"}'), /f.jsonl: line 2: it has no "label"/],
    ["bert", rows("k.tsv", "x\tyes", "y\tno", "z\tｎｏ\u200b"), /line 3 has the label .* and line 2 has "no"/],
    [
      "bert",
      rows("l.tsv", "Satz\tTier", ...ROWS.map((row) => row.join("\t"))),
      /line 1 has the label "Tier": pass --header/,
    ],
    ["bert", rows("g.tsv", "x\tyes", "y\tno"), /too little to hold a tenth out/],
    [
      "bert",
      { labelled, validLabelled: lines("h.tsv", ["x\tbird"]) },
      /line 1 has the label "bird", which no training/,
    ],
    ["bert", DATA.pairs, /pairs: .*bert writes no text, so it learns from labelled/],
    ["bert", { labelled, text }, /labelled and text are different kinds/],
    ["bert", { labelled, dModel: 8 }, /dModel: with fineTune, the model keeps its own/],
    ["t5", DATA.text, /text: .*t5 is an encoder-decoder/],
    ["t5", { pairs, to: "xx" }, /to: .*t5 translates into de, fr, not into "xx"$/],
    [
      "gpt2",
      { text: jsonLines("i.jsonl", [[{ role: "user", content: "x" }]]) },
      /line 1: this model has no chat template$/,
    ],
    ["qwen2", { text: jsonLines("j.jsonl", [[{ role: "user", content: "x" }]]) }, /line 1: .* nothing to learn/],
    ["", { pairs, lora: 2, fineTune: FIXTURE }, /lora: needs a pretrained model/],
  ]) {
    await assertRejects(tune(model, { ...options, out }), pattern);
  }
  assert.not(existsSync(out));
});

test("a run cannot replace the model that it starts from, behind a link or an adapter", async () => {
  const [out, link] = [copyOf("gpt2"), join(newFolder(), "link")];
  symlinkSync(out, link, "junction");
  const adapter = join((await tune("", { ...DATA.text, fineTune: out, lora: 2 })).out, "adapter");
  for (const fineTune of [link, adapter]) {
    await assertRejects(tune("", { ...DATA.text, fineTune, out, overwrite: true }), /does not hold the model/);
  }
});

test.run();
