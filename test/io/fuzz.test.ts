// Every stored file, damaged at random. FUZZ_SEED chooses other damage, and FUZZ_SCALE multiplies the number of tries.
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { loadSafetensors } from "../../src/io/index.js";
import { plotTraining } from "../../src/plot/index.js";
import { loadModel } from "../../src/pretrained/directory.js";
import { Translator, train } from "../../src/tasks/translate.js";
import { Tokenizer } from "../../src/text/index.js";
import { loadCheckpoint } from "../../src/train/checkpoint.js";
import { startMetrics } from "../../src/train/metrics.js";
import { AWKWARD, scratch } from "../text/helpers.js";
import { damagedJson, damagedJsonLines, damagedSafetensors, fuzz } from "./damage.js";

const run = join(scratch, "run");
const checkpoint = join(run, "checkpoints/step-000003");
cpSync(join(import.meta.dirname, "../fixtures/run-1"), run, { recursive: true });

/** Resumes a copy of the run for one step. */
async function resume() {
  const [out, pairs, stop] = [join(scratch, "resumed"), join(run, "pairs.tsv"), new AbortController()];
  rmSync(out, { recursive: true, force: true });
  cpSync(run, out, { recursive: true });
  const sizes = { dModel: 4, heads: 1, dFF: 4, layers: 1, vocab: 290, dropout: 0 };
  const recipe = { epochs: 3, average: 3, batchTokens: 16, warmup: 2, lr: 0.02 };
  const onEvent = () => {
    stop.abort();
  };
  await train({ pairs, validPairs: pairs, out, resume: true, ...sizes, ...recipe, signal: stop.signal, onEvent }).catch(
    (error) => stop.signal.aborted || Promise.reject(error),
  );
}

async function translate() {
  const { model } = await Translator.load(checkpoint);
  for (const x of model.parameters()) x.dispose();
}

async function tokenize(path) {
  const [tokenizer, line] = [await Tokenizer.load(path), `red dog ${AWKWARD.join("")}`];
  assert.is(tokenizer.decode(tokenizer.encode(line)), line.normalize("NFC"));
}

async function loadTensors(path) {
  for (const x of (await loadSafetensors(path)).values()) x.dispose();
}

const open = () => loadCheckpoint(checkpoint, loadModel);
const plot = () => plotTraining(run);
const inModel = (name) => join(checkpoint, name);

// Where two files disagree, either may be the damaged one, so the message names their directory.
const CASES = {
  "safetensors file": [inModel("model.safetensors"), damagedSafetensors, loadTensors, { runs: 300 }],
  tokenizer: [inModel("tokenizer.json"), damagedJson, tokenize, { runs: 300 }],
  config: [inModel("config.json"), damagedJson, translate, { name: /step-000003.*config\.json/, runs: 100 }],
  "model's weights": [inModel("model.safetensors"), damagedSafetensors, translate, { name: checkpoint, runs: 40 }],
  "checkpoint.json": [
    inModel("checkpoint.json"),
    damagedJson,
    open,
    { name: /step-000003.*checkpoint\.json/, runs: 100 },
  ],
  "checkpoint's state": [
    inModel("checkpoint.safetensors"),
    damagedSafetensors,
    open,
    { name: /step-000003.*checkpoint\.safetensors/, runs: 40 },
  ],
  "run.json": [join(run, "run.json"), damagedJson, resume, { name: /run\.json/, runs: 40 }],
  "metrics.jsonl": [join(run, "metrics.jsonl"), damagedJsonLines, plot],
};

for (const [kind, [path, damages, read, options]] of Object.entries(CASES)) {
  test(`a damaged ${kind} is either usable or refused by name, within the caps`, async () => {
    assert.ok((await fuzz(path, damages, () => read(path), options)) > 0);
  });
}

test("so is a damaged config of each other kind of model", async () => {
  for (const kind of ["rnn", "rnn-attention", "convs2s", "nat"]) {
    const model = join(scratch, kind);
    cpSync(join(import.meta.dirname, `../fixtures/${kind}-1`), model, { recursive: true });
    const options = { name: RegExp(`${kind}.*config\\.json`), runs: 30 };
    assert.ok((await fuzz(join(model, "config.json"), damagedJson, () => Translator.load(model), options)) > 0);
  }
});

test("damaged metrics keep no run from resuming, unless they claim a newer format", async () => {
  const path = join(run, "metrics.jsonl");
  await fuzz(path, damagedJsonLines, () => startMetrics(path, 3), { name: /metrics\.jsonl: it has format/, runs: 30 });
});

test.run();
