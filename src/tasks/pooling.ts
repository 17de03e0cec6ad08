// From the states of a text's tokens to one vector, by the stages that a sentence-transformers model lists.
import { join, posix } from "node:path";
import { z } from "zod";
import { concat, stack } from "../ops/index.js";
import { openCheckpoint } from "../pretrained/checkpoint.js";
import { readSettings, readStages } from "../pretrained/folder.js";
import type { Pretrained } from "../pretrained/load.js";
import { tensor } from "../tensor/create.js";
import { keep, scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

/** The weight of token `i` of `n`, in the modes that are sums. */
const WEIGHTS = {
  cls: (i: number): number => Number(i === 0),
  mean: (_: number, n: number): number => 1 / n,
  mean_sqrt_len_tokens: (_: number, n: number): number => n ** -0.5,
  weightedmean: (i: number, n: number): number => (2 * (i + 1)) / (n * (n + 1)),
  lasttoken: (i: number, n: number): number => Number(i === n - 1),
};

type Mode = keyof typeof WEIGHTS | "max";

/** Older files have a switch for each mode. This is the order in which their vectors are joined. */
const SWITCHES: Record<string, Mode> = {
  pooling_mode_cls_token: "cls",
  pooling_mode_max_tokens: "max",
  pooling_mode_mean_tokens: "mean",
  pooling_mode_mean_sqrt_len_tokens: "mean_sqrt_len_tokens",
  pooling_mode_weightedmean_tokens: "weightedmean",
  pooling_mode_lasttoken: "lasttoken",
};

const mode = z.enum(Object.values(SWITCHES));
const onSentences = z.literal("sentence_embedding").nullish();
const denseSchema = z.object({
  bias: z.boolean().default(true),
  activation_function: z
    .string()
    .default("Tanh")
    .transform((name) => name.replace(/^torch\.nn\.(\w+\.)*/, ""))
    .pipe(z.enum(["Identity", "Tanh", "ReLU", "GELU", "Sigmoid"])),
  use_residual: z.literal(false).optional(),
  module_input_name: onSentences,
  module_output_name: onSentences,
});

/** From packed states to [texts, width]. */
function pool(states: Tensor, offsets: number[], mode: Mode): Tensor {
  const lengths = offsets.slice(1).map((end, text) => end - offsets[text]);
  if (mode === "max") return stack(states.split(lengths).map((own) => own.max(0)));
  const shape = [lengths.length, states.shape[0]];
  const weights = new Float32Array(shape[0] * shape[1]);
  for (const [text, n] of lengths.entries())
    for (let i = 0; i < n; i++) weights[text * shape[1] + offsets[text] + i] = WEIGHTS[mode](i, n);
  return tensor(weights, { shape, device: states.device }).matmul(states);
}

async function readModes(directory: string, path: string, prompted: boolean): Promise<Mode[]> {
  const schema = z.looseObject({
    pooling_mode: z.union([mode, z.array(mode).min(1).max(6)]).nullish(),
    include_prompt: (prompted ? z.literal(true) : z.boolean()).optional(),
  });
  const config = await readSettings(directory, posix.join(path, "config.json"), schema);
  const modes = [
    config.pooling_mode ?? Object.keys(SWITCHES).flatMap((key) => (config[key] ? SWITCHES[key] : [])),
  ].flat();
  return modes.length > 0 ? modes : ["mean"];
}

async function readDense({ directory, model }: Pretrained, path: string): Promise<(x: Tensor) => Tensor> {
  const config = await readSettings(directory, posix.join(path, "config.json"), denseSchema);
  const checkpoint = await openCheckpoint(directory, path);
  const read = (name: string): Tensor => scope(() => keep(checkpoint.read(name).to("float32").to(model.device)));
  const [weight, bias] = [read("linear.weight"), config.bias ? read("linear.bias") : null];
  const activation = ({ Identity: undefined, Tanh: "tanh", ReLU: "relu", GELU: "gelu", Sigmoid: "sigmoid" } as const)[
    config.activation_function
  ];
  return (x) => (activation ? x.linear(weight, bias)[activation]() : x.linear(weight, bias));
}

const normalize = (x: Tensor): Tensor => x.div(x.mul(x).sum(1, { keepDims: true }).sqrt().clamp({ min: 1e-12 }));

/** From packed states to [texts, width]. A model that lists no stages gets the mean, or if it is causal, its last token. */
export async function readPooling(
  pretrained: Pretrained,
  prompted: boolean,
): Promise<(states: Tensor, offsets: number[]) => Tensor> {
  const { directory, model } = pretrained;
  const listed = await readStages(directory);
  let modes: Mode[] = [model.decoder && model.head === "language" ? "lasttoken" : "mean"];
  const stages: ((x: Tensor) => Tensor)[] = [];
  for (const [i, { type, path }] of listed?.entries() ?? []) {
    const name = type.replace(/^sentence_transformers\.(\w+\.)*/, "");
    if (i === 1 && name === "Pooling") modes = await readModes(directory, path, prompted);
    else if (i > 1 && name === "Dense") stages.push(await readDense(pretrained, path));
    else if (i > 1 && name === "Normalize") stages.push(normalize);
    else if (i > 0 || name !== "Transformer" || path !== "") {
      const known = "the folder's own Transformer, then Pooling, then any Dense and Normalize";
      throw new Error(`${join(directory, "modules.json")}: stage ${i + 1} is ${type}, but heed implements ${known}`);
    }
  }
  return (states, offsets) => {
    const pooled = modes.map((each) => pool(states.to("float32"), offsets, each));
    return stages.reduce((x, stage) => stage(x), concat(pooled, 1));
  };
}
