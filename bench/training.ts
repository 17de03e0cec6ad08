// The workloads that need a corpus: whole epochs of heed's own `train`, and the time that it takes to prepare the text.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { info } from "heed";
import { PRESETS } from "heed/models";
import { readParallel, type Sentences } from "heed/text";
import type { TrainOptions } from "heed/translate";
import { z } from "zod";
import { encodeText, learnTokenizer, readText } from "../dist/train/data.js";
import { Child } from "./child.js";
import { Epoch, type Peer } from "./peer.js";
import { type Findings, rowOf } from "./results.js";
import { LIMITS } from "./targets.js";
import type { Workload } from "./workloads.js";

/** The recipe of `heed train --optimizer adam`, spelt out for the peer. */
const RECIPE = { vocab: 10_000, batchTokens: 1024, maxLength: 256, lr: 3e-3, warmup: 800, labelSmoothing: 0.1 };

const Ready = z.object({ ms: z.number() });
const OwnEpoch = Epoch.extend({ peakBytes: z.number(), residentBytes: z.number(), mostResidentBytes: z.number() });

type Files = Record<"source" | "target", string>;

/** The training text in a corpus's directory. */
export function filesOf(corpus: string): Files {
  return { source: join(corpus, "train.en"), target: join(corpus, "train.de") };
}

/** Lends `work` a scratch directory and a way to start trainer.js, and clears both away. */
async function withTrainers(
  work: (start: (options: Files & Partial<TrainOptions>) => Child, scratch: string) => Promise<Findings>,
): Promise<Findings> {
  const scratch = mkdtempSync(join(tmpdir(), "heed-bench-"));
  const trainers: Child[] = [];
  try {
    return await work((options) => {
      // No checkpoint falls due, since the peer writes none.
      const saving = { out: join(scratch, `model-${trainers.length}`), checkpointEvery: Number.MAX_VALUE };
      const json = JSON.stringify({ ...RECIPE, optimizer: "adam", ...options, ...saving });
      const command = [process.execPath, join(import.meta.dirname, "trainer.js"), json];
      trainers.push(new Child("heed's trainer", command, { ...process.env, HEED_THREADS: String(info().threads) }));
      return trainers[trainers.length - 1];
    }, scratch);
  } finally {
    for (const trainer of trainers) await trainer.stop();
    rmSync(scratch, { recursive: true });
  }
}

/** What a peer needs to train on the same token ids as heed. */
async function courseOf({ source, target }: Files): Promise<object> {
  const { vocab, maxLength, ...recipe } = RECIPE;
  const text = await readText([source, target], {});
  const tokenizer = learnTokenizer(text, vocab);
  const corpus = encodeText(tokenizer, text, maxLength);
  const numbersIn = ({ ids, offsets }: Sentences): number[][] =>
    Array.from({ length: corpus.size }, (_, i) => Array.from(ids.subarray(offsets[i], offsets[i + 1])));
  const [sources, targets] = [corpus.source, corpus.target].map(numbersIn);
  return { ...recipe, model: PRESETS.tiny, vocab: tokenizer.size, sources, targets };
}

/** A round is one more epoch of the same run, for each side in turn. */
export function measureEpochs(workload: Workload<"epoch">, peers: Peer[], rounds: number): Promise<Findings> {
  return withTrainers(async (start) => {
    const files = filesOf(workload.settings.corpus);
    const dtypes = [...new Set([workload.dtype, "float32" as const])];
    const trainers = dtypes.map((dtype) => start({ ...files, dtype, epochs: rounds }));
    for (const trainer of trainers) await trainer.ask({}, Ready);
    const course = peers.length > 0 ? await courseOf(files) : {};
    for (const peer of peers) await peer.load(course, workload.dtype);

    const own = trainers.map((): z.infer<typeof OwnEpoch>[] => []);
    const theirs = peers.map(({ python }) => ({ python, roundsMs: [] as number[] }));
    const note = (who: string, { ms, tokens, loss }: z.infer<typeof Epoch>): number => {
      console.error(`  ${who}: ${(ms / 1000).toFixed(1)} s, loss ${loss.toFixed(3)}`);
      if (tokens === own[0][0].tokens) return ms;
      throw new Error(`${who} trained on ${tokens} target tokens, and heed on ${own[0][0].tokens}`);
    };
    for (let round = 0; round < rounds; round++) {
      for (const [i, trainer] of trainers.entries()) {
        own[i].push(await trainer.ask({}, OwnEpoch));
        note(`heed, ${dtypes[i]}`, own[i][round]);
      }
      for (const [i, peer] of peers.entries()) theirs[i].roundsMs.push(note(peer.name, await peer.epoch()));
    }
    for (const peer of peers) await peer.free();

    const [heed, float32] = own.map((epochs) => ({
      roundsMs: epochs.map(({ ms }) => ms),
      peakBytes: epochs[rounds - 1].peakBytes,
    }));
    const [, second, ...later] = own[0].map(({ residentBytes }) => residentBytes);
    const { tokens, mostResidentBytes } = own[0][rounds - 1];
    const limits = [{ ...LIMITS.resident, value: mostResidentBytes / 2 ** 20 }];
    if (later.length > 0) limits.push({ ...LIMITS.growth, value: Math.max(...later) / second });
    const work = { ...workload.work, amount: tokens };
    return { row: rowOf({ ...workload, work }, { heed, float32, peers: theirs }), limits };
  });
}

/** The time from calling `train` to its first step, for the text ten times over and for the text once. */
export function measurePreparation(workload: Workload<"preparation">, rounds: number): Promise<Findings> {
  return withTrainers(async (start, scratch) => {
    const [once, tenfold] = [filesOf(workload.settings.corpus), filesOf(scratch)];
    const text = await readParallel(once.source, once.target);
    for (const side of ["source", "target"] as const)
      writeFileSync(tenfold[side], `${text[side].join("\n")}\n`.repeat(10));
    const best = [Infinity, Infinity];
    for (let round = 0; round < rounds; round++)
      for (const [i, files] of [once, tenfold].entries()) {
        const trainer = start({ ...files, epochs: 1 });
        best[i] = Math.min(best[i], (await trainer.ask({}, Ready)).ms);
        await trainer.stop();
      }
    return { limits: [{ ...LIMITS.preparation, value: best[1] / best[0] }] };
  });
}
