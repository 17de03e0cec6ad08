// A folder of peft's: adapter_config.json, and weights that change those of a base model.
import { z } from "zod";
import { clip, listOf } from "../io/json.js";
import type { Checkpoint } from "../models/weights.js";
import { show } from "../tensor/layout.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { has, readOptional, readSettings } from "./folder.js";
import type { PretrainedConfig } from "./registry.js";

/** The last two are heed's own: peft keeps neither the names of a classifier's classes nor the prefix of a source. */
export const ADAPTER_FILES = {
  config: "adapter_config.json",
  weights: "adapter_model.safetensors",
  labels: "labels.json",
  prefix: "prefix.json",
};

/** What peft puts before a model's own names. */
export const PEFT_PREFIX = "base_model.model.";

/** The first part of the names in a model's body, which a model with no head leaves out. */
export const BODY = /^(bert|roberta|distilbert|transformer|model)\./;

/** Settings that turn LoRA into something else. peft names each new variant's `use_…` or `…_config`. */
const VARIANT =
  /^(use_(?!rslora$).*|(?!eva_|megatron_).*_config|lora_bias|alpha_pattern|layer_replication|target_parameters|.*_(tokens|token_indices))$/;

const isSet = (value: unknown): boolean =>
  Boolean(value) && !(value instanceof Object && Object.keys(value).length === 0);

const configSchema = z
  .object({
    peft_type: z.literal("LORA", "heed reads LoRA alone"),
    base_model_name_or_path: z.string("it must name the base model").min(1),
    revision: z.string().nullish(),
    task_type: z.string().nullish(),
    lora_alpha: z.number().default(8),
    use_rslora: z.boolean().default(false),
    // The other ways to start an adapter change the base model's weights too.
    init_lora_weights: z
      .literal([true, false, "gaussian", "eva", "orthogonal"], "heed does not implement it")
      .optional(),
  })
  .loose()
  .superRefine((config, context) => {
    const key = Object.keys(config).find((each) => VARIANT.test(each) && isSet(config[each]));
    if (key) context.addIssue({ code: "custom", path: [key], message: "heed does not implement it" });
  });

/** An adapter's settings. */
export type AdapterConfig = z.infer<typeof configSchema> & { labels?: string[]; prefix?: string };

/** The settings of the adapter in a folder, unless that holds none, or a whole model beside it. */
export async function readAdapterConfig(directory: string): Promise<AdapterConfig | undefined> {
  const whole = ["model.safetensors", "pytorch_model.bin"].some(
    (name) => has(directory, name) || has(directory, `${name}.index.json`),
  );
  if (whole || !has(directory, ADAPTER_FILES.config)) return undefined;
  const config = await readSettings(directory, ADAPTER_FILES.config, configSchema);
  return {
    ...config,
    labels: await readOptional(directory, ADAPTER_FILES.labels, listOf(z.string())),
    prefix: await readOptional(directory, ADAPTER_FILES.prefix, z.string()),
  };
}

const CLASSES = {
  bert: "Bert",
  distilbert: "DistilBert",
  roberta: "Roberta",
  "xlm-roberta": "XLMRoberta",
  bart: "Bart",
  gpt2: "GPT2",
  llama: "Llama",
  qwen2: "Qwen2",
};

/** The config of the same model as a classifier, of texts or of tokens. */
export function withLabels(
  config: PretrainedConfig,
  labels: readonly string[],
  of: "Sequence" | "Token",
): PretrainedConfig {
  const { num_labels: _count, _num_labels, problem_type: _type, ...rest } = config;
  return {
    ...rest,
    architectures: [`${CLASSES[config.model_type as keyof typeof CLASSES]}For${of}Classification`],
    id2label: Object.fromEntries(labels.entries()),
    label2id: Object.fromEntries(labels.map((label, id) => [label, id])),
  };
}

/** The base model's config, with the head that the adapter was trained for. */
function configWith(
  base: PretrainedConfig,
  { task_type: task, labels }: AdapterConfig,
  tensors: Map<string, () => Tensor>,
): PretrainedConfig {
  const last = ["classifier.out_proj", "classification_head.out_proj", "classifier", "score"]
    .map((name) => tensors.get(`${name}.weight`))
    .find(Boolean);
  if (!last || (task !== "SEQ_CLS" && task !== "TOKEN_CLS")) return base;
  const count = scope(() => last().shape[0]);
  const own = Object.values(base.id2label ?? {});
  const names = labels ?? (own.length === count ? own : Array.from({ length: count }, (_, id) => `LABEL_${id}`));
  return withLabels(base, names, task === "SEQ_CLS" ? "Sequence" : "Token");
}

/** A base model as an adapter changes it. Each weight is merged as it is read, so the model runs at full speed. */
export function applyAdapter(
  base: { config: PretrainedConfig; checkpoint: Checkpoint },
  settings: AdapterConfig,
  adapter: Checkpoint,
): { config: PretrainedConfig; checkpoint: Checkpoint } {
  const tensors = new Map(base.checkpoint.names.map((name) => [name, () => base.checkpoint.read(name)]));
  /** The base's own spelling of a name, since either may leave out the body's prefix. */
  const inBase = (name: string): string | undefined =>
    [name, name.replace(BODY, "")].find((each) => tensors.has(each)) ??
    base.checkpoint.names.find((each) => each.replace(BODY, "") === name);
  const ownName = (key: string): string => key.replace(PEFT_PREFIX, "").replace(".base_layer.", ".");
  const isFactor = (key: string): boolean => /\.lora_[AB]\.weight$/.test(key);

  for (const key of adapter.names.filter((each) => !isFactor(each))) {
    if (/lora_|embed|wte|shared/.test(key)) throw new Error(`heed does not implement an adapter with ${clip(key)}`);
    tensors.set(inBase(ownName(key)) ?? ownName(key), () => adapter.read(key));
  }
  for (const layer of new Set(adapter.names.filter(isFactor).map((key) => key.slice(0, -".lora_A.weight".length)))) {
    const name = inBase(`${ownName(layer)}.weight`) ?? "";
    const read = tensors.get(name);
    if (!read)
      throw new Error(`the adapter is for ${clip(ownName(layer))}, whose weight its base model does not store`);
    const merge = (): Tensor => {
      const [a, b] = ["A", "B"].map((factor) => adapter.read(`${layer}.lora_${factor}.weight`).to("float32"));
      const change = b.matmul(a).mul(settings.lora_alpha / a.shape[0] ** (settings.use_rslora ? 0.5 : 1));
      // GPT-2 stores these matrices as [inputs, outputs].
      const [weight, fitted] = [read(), /\.c_(attn|proj|fc)\./.test(name) ? change.transpose() : change];
      if (`${weight.shape}` === `${fitted.shape}`) return weight.to("float32").add(fitted).contiguous();
      throw new RangeError(
        `the adapter's ${name} is ${show(fitted.shape)}, but the base model's is ${show(weight.shape)}`,
      );
    };
    tensors.set(name, () => scope(merge));
  }
  // Parts that a model joins must have one type, whether the adapter has changed them or not.
  const read = (name: string): Tensor => scope(() => (tensors.get(name) as () => Tensor)().to("float32"));
  const checkpoint = { names: [...tensors.keys()], read };
  const { prefix } = settings;
  return {
    config: { ...configWith(base.config, settings, tensors), ...(prefix !== undefined && { prefix }) },
    checkpoint,
  };
}
