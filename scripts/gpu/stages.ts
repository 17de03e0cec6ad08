// What the bundle does on a GPU. On the simulator the same commands run on small work, as a rehearsal.
import { existsSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import type { Context, Stage } from "./session.js";

export const ROOT = join(import.meta.dirname, "../..");
export const CORPUS_FILES = ["train.en", "train.de", "test2016.en", "test2016.de"];
/** What the default recipe must reach on Multi30k. */
const LEAST_BLEU = 37.5;

/** What probe.ts finds. */
export interface Machine {
  gpu: { name: string; architecture: number; totalBytes: number } | null;
  simulated: boolean;
  /** The names of the smoke launches. */
  families: string[];
}

/** `args` are the words that followed the stage's name. */
type Work = (context: Context & Machine & { out: string; args: string[] }) => Promise<string | undefined>;

export const script = (path: string, ...args: string[]): string[] => [
  process.execPath,
  "--import",
  "tsx",
  path,
  ...args,
];
const heed = (...args: string[]): string[] => [process.execPath, "dist/cli/main.js", ...args];
const SMOKE = "test/cuda/smoke.cuda.test.ts";
/** Many processes at once would otherwise each spin on every core. */
const FEW_THREADS = { HEED_THREADS: "2" };
/** A simulated card that skips its kernels, and so takes work at its full size. */
const IDLE = { HEED_SIMULATE: "idle_h100" };

const or = (args: string[], usual: string[]): string[] => (args.length > 0 ? args : usual);

function find(tool: string): string | undefined {
  const folders = [...(process.env.PATH ?? "").split(delimiter), "/usr/local/cuda/bin"];
  return folders.map((folder) => join(folder, tool)).find(existsSync);
}

/** Waits for all of them, and reports every one that failed. */
async function all(runs: Promise<unknown>[]): Promise<undefined> {
  const failures = (await Promise.allSettled(runs)).flatMap((run) =>
    run.status === "rejected" ? run.reason.message : [],
  );
  if (failures.length > 0) throw new Error(failures.join("\n"));
}

/** Later stages load what this builds. */
const build: Work = async ({ run }) => {
  const env = { HEED_CUDA: "1", HEED_MPI: "0", CUDACXX: process.env.CUDACXX ?? find("nvcc") };
  const cards = process.env.HEED_CUDA_ARCHITECTURES ?? "native";
  await run("build", [process.execPath, "scripts/build-addon.js"], { ...env, HEED_CUDA_ARCHITECTURES: cards });
};

/** Each in its own process, since a kernel's fault ends every later use of the GPU by that process. */
const smoke: Work = ({ run, families, args }) =>
  all(or(args, families).map((name) => run(`smoke ${name}`, script(SMOKE), { HEED_SMOKE: name, HEED_THREADS: "1" })));

const tests: Work = async ({ run, findings, simulated, args }) => {
  const patterns = or(args, simulated ? ["device.cuda.", "runs.cuda.", "junk.cuda."] : [".cuda."]);
  findings.tests = (await run("tests", script("test/run.ts", ...patterns), FEW_THREADS)).trim().split("\n").at(-1);
};

const train: Work = async ({ run, findings, simulated, out, args }) => {
  const [source, target, heldOut, reference] = CORPUS_FILES.map((name) => join("corpus", name));
  if (!existsSync(join(ROOT, source))) return "the bundle was packed with no --corpus";
  const recipe = or(args, simulated ? ["--d-model", "16", "--d-ff", "16", "--layers", "1", "--epochs", "1"] : []);
  const [model, translations, begun] = ["runs/bundle", join(out, "translations.txt"), performance.now()];
  await run(
    "train",
    heed("train", "--source", source, "--target", target, "--out", model, "--overwrite", "--device", "cuda", ...recipe),
  );
  findings.trainingSeconds = Math.round((performance.now() - begun) / 1000);
  writeFileSync(translations, await run("translate", heed("translate", model, heldOut, "--device", "cuda")));
  const scores = await run("score", heed("score", reference, translations, "--tokenize", "none"));
  const bleu = Number(/BLEU\S* = ([\d.]+)/.exec(scores)?.[1]);
  findings.bleu = bleu;
  if (!(bleu >= (simulated ? 0 : LEAST_BLEU))) throw new Error(`BLEU is ${bleu}, short of ${LEAST_BLEU}`);
};

const profile: Work = async ({ run, findings, simulated }) => {
  findings.table = (await run("profile", script("scripts/gpu/profile.ts"), simulated ? IDLE : {}))
    .trimEnd()
    .split("\n");
};

const sanitizer: Work = async ({ run, simulated, args }) => {
  const program = find("compute-sanitizer");
  if (!program && !simulated) return "compute-sanitizer is not installed";
  // The simulator makes checks of its own.
  const under = (tool: string): string[] =>
    simulated ? [] : [program as string, "--tool", tool, "--error-exitcode", "1"];
  const files = or(args, [SMOKE]);
  return all(
    ["memcheck", "racecheck", "synccheck"].flatMap((tool) =>
      files.map((file) => run(`${tool} ${file}`, [...under(tool), ...script(file)], FEW_THREADS)),
    ),
  );
};

const bench: Work = async ({ run, simulated, out, args }) => {
  const hasTorch = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))";
  const python =
    process.env.PYTHON ??
    (await run("peer", ["python3", "-c", hasTorch]).then(
      () => "python3",
      () => undefined,
    ));
  const work = or(args, simulated ? ["gemm", "--filter", "25000x512x512 dw"] : []);
  const flags = [
    "--device",
    "cuda",
    "--rounds",
    "1",
    "--save",
    join(out, "bench.json"),
    ...(python ? ["--peer", python] : []),
  ];
  await run("bench", script("bench/main.ts", ...flags, ...work), simulated ? IDLE : {});
  return python ? undefined : "heed was timed alone: set PYTHON to one that has PyTorch";
};

/** Each with its seconds. The benchmark is last, where it has the time that the others did not need. */
const USUAL: Record<string, [number, Work]> = {
  smoke: [25, smoke],
  tests: [120, tests],
  train: [80, train],
  profile: [15, profile],
  sanitizer: [50, sanitizer],
  bench: [220, bench],
};
const STAGES: Record<string, [number, Work]> = { build: [240, build], ...USUAL };

/** The stages for some of "NAME", "NAME=SECONDS" and "NAME ARGUMENT…", or the usual ones. `machine` is read as each starts. */
export function stagesOf(asked: string[], machine: Machine, out: string): Stage[] {
  return or(asked, Object.keys(USUAL)).map((text) => {
    const [first, ...args] = text.trim().split(/\s+/);
    const [, name = "", seconds] = /^(\w+)(?:=([1-9]\d{0,4}))?$/.exec(first) ?? [];
    if (!Object.hasOwn(STAGES, name)) {
      throw new Error(`unknown stage "${first}": expected NAME or NAME=SECONDS, of ${Object.keys(STAGES).join(", ")}`);
    }
    const [usual, work] = STAGES[name];
    return { name, seconds: Number(seconds ?? usual), work: (context) => work({ ...context, ...machine, out, args }) };
  });
}
