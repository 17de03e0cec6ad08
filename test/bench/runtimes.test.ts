import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { withOutputFlags } from "../../bench/flags.js";
import { benchmark } from "../../bench/runtimes/benchmark.js";
import { runtimesProgram } from "../../bench/runtimes/main.js";
import { measure } from "../../bench/runtimes/measure.js";
import { formatRows, formatSummary } from "../../bench/runtimes/report.js";
import { comparisonsOf, loadResults } from "../../bench/runtimes/results.js";
import { Side } from "../../bench/runtimes/sides.js";
import { workOf } from "../../bench/runtimes/work.js";
import { passagesOf } from "../../bench/runtimes/workloads.js";
import { fixture } from "../pretrained/helpers.js";
import { writeScratch } from "../text/helpers.js";

/** A token for each word. */
const tokenizer = { encodeTexts: async (texts) => texts.map((text) => ({ ids: text.match(/\S+/g) ?? [] })) };
const model = { tokenizer, config: { hidden_size: 1000, intermediate_size: 3000, num_hidden_layers: 1 } };
const ways = [{ batch: 1 }, { batch: 2 }];
const workload = {
  name: "sentences",
  kind: "batch",
  job: { texts: ["a b", "c d e"] },
  ways,
  callers: 64,
  targets: [1.15, 1.5],
};
const SETUP = {
  processor: "Chip",
  simd: "avx512",
  threads: 2,
  node: "20",
  rounds: 2,
  versions: {},
  limits: [],
  failures: [],
};
const resultsOf = (rows, more) => ({ ...SETUP, peaks: { float32: 20, int8: 80, read: 1 }, rows, ...more });

/** Measures sides given as [runtime, precision, the time of a way, each text's vector]. */
async function measureMocks(...given) {
  const [turns, errors] = [[], []];
  const sides = given.map(([runtime, precision, msOf, vector = [1, 0]]) => ({
    loading: { runtime, precision, suite: "embed" },
    async run({ texts }, way) {
      turns.push(runtime);
      return { ms: msOf(way), outputs: texts.map(() => vector) };
    },
  }));
  const row = await measure("embed", model, workload, {
    sides,
    rounds: 2,
    onFailure: ({ message }) => errors.push(message),
  });
  return { row, turns, errors };
}

test("the sides take turns, the peer in its fastest way, and each gets a share of its peak and an accuracy", async () => {
  const { row, turns } = await measureMocks(
    ["heed", "float32", ({ callers }) => (callers ? 12 : 10), [2, 0]],
    ["heed", "int8", ({ callers }) => (callers ? 8 : 5), [3, 4]],
    ["onnxruntime", "float32", ({ batch }) => 40 / batch],
  );
  const round = ["heed", "heed", "heed", "heed", "onnxruntime"];
  assert.equal(turns.slice(-10), [...round, ...round]);
  const [rows, summary] = [formatRows, formatSummary].map((format) => format(resultsOf([row]), "text"));
  // Five tokens by ten million weights are 0.1 GFLOP.
  assert.match(rows, /^heed, float32 +10\.0 \(\+0%\) +500 +50% +1\.0000$/m);
  assert.match(rows, /^ONNX Runtime, float32 +batches of 2 +20\.0 \(\+0%\) +250 +25% +1\.0000 +2\.00×$/m);
  assert.match(rows, /^heed, int8 +5\.00 \(\+0%\) +1000 +25% +0\.6000$/m);
  assert.match(summary, /^embed sentences, float32 +500 +ONNX Runtime +250 +2\.00× +1\.15× +yes$/m);
  assert.match(summary, /Cosine +1\.0000 +0\.6000 +no$/m);
  assert.match(summary, /float32, time of 64 callers .* 1\.20× +1\.25× +yes\n.*int8, .* 1\.60× +1\.25× +no$/m);
});

test("a side that fails is reported once, and the others are still measured", async () => {
  let calls = 0;
  const failing = () => (++calls > 4 ? assert.unreachable("out of memory") : 1);
  const { row, errors } = await measureMocks(["onnxruntime", "int8", failing], ["heed", "int8", () => 1]);
  assert.equal([errors, row.entries.map(({ role }) => role)], [["out of memory"], ["heed", "busy"]]);
});

test("saved runs join, a later row replacing an earlier and its failures, and AVX2 has its own int8 target", async () => {
  const save = async (name, peerMs, more) => {
    const { row } = await measureMocks(["heed", "int8", () => 1], ["onnxruntime", "int8", () => peerMs]);
    return writeScratch(name, JSON.stringify(resultsOf([row], more)));
  };
  const failures = [{ name: "embed sentences", message: "killed" }];
  const [first, second, avx2] = [
    await save("1.json", 2, { failures }),
    await save("2.json", 3),
    await save("3.json", 4, { simd: "avx2" }),
  ];
  const outcome = (paths, suite = "embed") => {
    const results = loadResults(paths, [suite]);
    return [comparisonsOf(results).map(({ ratio, target }) => [ratio, target]), results.failures.length];
  };
  assert.equal(outcome([first, second]), [[[3, 1.5]], 0]);
  assert.equal(outcome([second, first]), [[[2, 1.5]], 1]);
  assert.equal(outcome([avx2]), [[[4, 1.2]], 0]);
  assert.equal(outcome([first], "generate"), [[], 0]);
  assert.throws(() => outcome([first, avx2]), /3.json has simd avx2/);
});

test("a causal model reads its weights once for each token that it writes", async () => {
  const config = {
    hidden_size: 4,
    intermediate_size: 8,
    num_hidden_layers: 2,
    num_attention_heads: 2,
    num_key_value_heads: 1,
    vocab_size: 10,
  };
  const [stack, output] = [2 * (16 + 8 + 8 + 16 + 3 * 32), 40];
  const work = (tokens) => workOf("generate", { tokenizer, config }, { texts: ["a b c"], tokens }, []);
  assert.equal(await work(1), { tokens: 3, operations: 2 * (3 * stack + output), weights: stack + output });
  assert.equal(await work(5), { tokens: 5, operations: 2 * (7 * stack + 5 * output), weights: 5 * (stack + output) });
});

test("passages are full, follow one another, and need enough text", async () => {
  assert.equal(await passagesOf(tokenizer, ["a b", "", "c  d e f g"], 3, 9), ["a b c", "d e f"]);
  assert.match(await passagesOf(tokenizer, ["a b"], 3, 9).catch(String), "too short for a passage of 3 tokens");
});

test("heed's side gives the same vectors to many callers as to one, and reports a long call that fails", async () => {
  const side = new Side({ runtime: "heed", suite: "embed", precision: "float32", threads: 1, model: fixture("bert") });
  const job = { texts: ["the house", "a small dog runs", "no"] };
  try {
    await side.load();
    const [one, many] = [await side.run(job, {}, true), await side.run(job, { callers: 2 }, true)];
    const gaps = one.outputs.flatMap((vector, i) => vector.map((value, j) => Math.abs(value - many.outputs[i][j])));
    assert.ok(one.outputs.length === 3 && Math.max(...gaps) < 1e-4);
    assert.ok((await side.weigh()) > 0);
    assert.match(
      await side.run({ texts: ["no"], long: [7] }, { behind: true }).catch(String),
      "heed in float32 failed",
    );
  } finally {
    await side.stop();
  }
});

test("what could not run is refused before any model is opened", async () => {
  const [sentences, blank] = [writeScratch("two.en", "a\nb\n"), writeScratch("blank.en", "\n")];
  for (const [options, cause] of [
    [{}, "need --sentences"],
    [{ sentences: blank }, "blank.en has no sentences"],
    [{ sentences, references: blank }, /two.en has 2 lines/],
    [{ sentences, side: ["llama.cpp"] }, "needs --peers"],
  ]) {
    assert.match(await benchmark(["embed"], options).next().catch(String), cause);
  }
});

test("the docs name every flag", () => {
  const page = readFileSync(join(import.meta.dirname, "../../docs/runtimes.md"), "utf8");
  assert.equal(
    withOutputFlags(runtimesProgram())
      .options.map(({ long }) => long)
      .filter((flag) => !page.includes(`\`${flag}`)),
    [],
  );
});

test.run();
