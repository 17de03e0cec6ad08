// What the configs of pretrained models share. As in transformers, a key that a family does not have means nothing.
import { z } from "zod";
import type { Activation } from "../ops/index.js";

const ACTIVATIONS = {
  relu: "relu",
  gelu: "gelu",
  gelu_python: "gelu",
  gelu_new: "geluTanh",
  gelu_fast: "geluTanh",
  gelu_pytorch_tanh: "geluTanh",
  silu: "silu",
  swish: "silu",
} as const satisfies Record<string, Activation>;

type ActivationName = keyof typeof ACTIVATIONS;

/** An activation by its name in transformers. */
export function activation(usual: ActivationName): z.ZodType<Activation> {
  const names = z.enum(Object.keys(ACTIVATIONS) as ActivationName[]);
  return names.default(usual).transform((name) => ACTIVATIONS[name]);
}

/** A setting that heed implements only with its usual value. */
export function only(value: string | number | boolean): z.ZodType<unknown> {
  return z.literal(value).nullish();
}

/** A setting that heed refuses, whatever its value. */
export const absent = (why: string): z.ZodType<unknown> => z.null({ error: why }).optional();

/** The keys of every family. */
export const common = z.object({
  model_type: z.string(),
  architectures: z.array(z.string()).nullish(),
  id2label: z.record(z.string(), z.string()).nullish(),
  num_labels: z
    .int()
    .min(1)
    .max(2 ** 24)
    .nullish(),
  tie_word_embeddings: z.boolean().nullish(),
  is_causal: absent("each stack attends as its family's does"),
  pruned_heads: z.strictObject({}, { error: "heed does not prune heads" }).nullish(),
  quantization_config: absent("heed does not read quantised checkpoints"),
  auto_map: absent("the model needs code of its own, which heed never runs"),
});

export type CommonConfig = z.infer<typeof common>;

/** The names that transformers reads in any config, each with the family's own key, which it overrules. */
type Aliases = Readonly<Record<string, string>>;

/** The config with its defaults, or an error that names the value that heed cannot follow. */
export function parseConfig<Config>(schema: z.ZodType<Config>, config: unknown, aliases: Aliases = {}): Config {
  const all = { ...(config as Record<string, unknown>) };
  for (const [alias, key] of Object.entries(aliases)) all[key] = all[alias] ?? all[key];
  const { data, error } = schema.safeParse(all, { reportInput: true });
  if (!error) return data;
  const [{ path, message, input }] = error.issues;
  const value = input === undefined ? "missing" : JSON.stringify(input).slice(0, 80);
  throw new Error(`config.json: ${path.join(".")} is ${value}, which heed does not implement (${message})`);
}

/** What a model's last layers compute. "answer" is the start and the end of a span. */
export type Head = "none" | "language" | "masked" | "sequence" | "tokens" | "answer";

const HEADS: readonly [RegExp, Head][] = [
  [/(ForCausalLM|ForConditionalGeneration|LMHeadModel|MTModel)$/, "language"],
  [/(ForMaskedLM|ForPreTraining)$/, "masked"],
  [/ForSequenceClassification$/, "sequence"],
  [/ForTokenClassification$/, "tokens"],
  [/ForQuestionAnswering$/, "answer"],
  [/Model$/, "none"],
];

/** Which head to build, of those that the family has. */
export interface HeadPlan {
  head: Head;
  labels: readonly string[];
  /** For the head's last layer, and for any that come before it. */
  fresh: { last: "all" | undefined; others: "missing" | undefined };
}

/** The checkpoint's head; or given `labels`, a classifier, which is new unless the checkpoint's has just those. */
export function planHead(
  config: CommonConfig,
  labels: readonly string[] | undefined,
  known: readonly Head[],
): HeadPlan {
  const [architecture = "Model"] = config.architectures ?? [];
  const own = HEADS.find(([pattern]) => pattern.test(architecture))?.[1];
  const count = config.id2label ? Object.keys(config.id2label).length : (config.num_labels ?? 2);
  const named = Array.from({ length: count }, (_, id) => config.id2label?.[id] ?? `LABEL_${id}`);
  const head = labels ? "sequence" : own;
  if (!head || !known.includes(head)) {
    throw new Error(
      labels
        ? `heed has no classifier for a ${config.model_type} model`
        : `config.json: architectures is ${architecture}, which heed does not implement`,
    );
  }
  const isNew = labels && (own !== "sequence" || JSON.stringify(labels) !== JSON.stringify(named));
  const classes = head === "sequence" || head === "tokens" ? (labels ?? named) : [];
  return {
    head,
    labels: classes,
    fresh: isNew ? { last: "all", others: "missing" } : { last: undefined, others: undefined },
  };
}
