// Small training runs, on any number of ranks.
import { join } from "node:path";
import * as assert from "uvu/assert";
import { loadSafetensors } from "../../src/io/index.js";
import { train } from "../../src/tasks/translate.js";
import { flat, generator } from "../helpers.js";
import { scratch, writeScratch } from "../text/helpers.js";
import { mpirun, program, reportsOf } from "./helpers.js";

const random = generator();
const line = () => Array.from({ length: 1 + 5 * random() }, () => "abcdefgh"[Math.floor(8 * random())]).join(" ");

export const pairs = writeScratch("pairs.tsv", Array.from({ length: 24 }, () => `${line()}\t${line()}\n`).join(""));

/** An epoch is seven batches of unequal sizes, so its last round leaves some of two or three ranks with none. */
export const SMALL = { pairs, dModel: 16, heads: 2, dFF: 16, layers: 1, dropout: 0, epochs: 3, average: 1 };
Object.assign(SMALL, { optimizer: "adam", dtype: "float32", batchTokens: 20, lr: 0.01, warmup: 2, clipNorm: 1 });

let runs = 0;
export const freshOut = () => join(scratch, `run-${runs++}`);

/** The command for programs/train.js. */
export const trainProgram = (options) => [...program("train.js"), JSON.stringify({ ...SMALL, ...options })];

export const trainOn = (ranks, options, env) => reportsOf(mpirun(ranks, trainProgram(options), env));

export async function trainAlone(options) {
  const out = options.out ?? freshOut();
  return { out, ...(await train({ ...SMALL, ...options, out })) };
}

/** A bias on the keys changes no softmax. Its gradient is rounding error alone, which Adam scales up to full steps. */
async function meaningfulWeights(out) {
  const isKeyBias = (name, i) => name.endsWith("qkv.bias") && Math.floor(i / SMALL.dModel) === 1;
  const state = await loadSafetensors(join(out, "model.safetensors"));
  return [...state].flatMap(([name, x]) => flat(x).filter((_, i) => !isKeyBias(name, i)));
}

/** To float32 rounding, relative to the norm of the weights. A learning rate that is 0.1% off gives 8e-4. */
export async function assertSameWeights(out, expectedOut) {
  const [found, expected] = [await meaningfulWeights(out), await meaningfulWeights(expectedOut)];
  const norm = (values) => Math.sqrt(values.reduce((sum, x) => sum + x * x, 0));
  const error = norm(expected.map((x, i) => x - found[i])) / norm(expected);
  assert.ok(error < 2e-6, `the weights differ by ${error}`);
}
