// How a translator that has several target languages is told which to write.
import { z } from "zod";
import { readOptional } from "./folder.js";
import type { Pretrained } from "./load.js";

/** How a model is asked for one language. */
export interface Target {
  /** What goes before each source. */
  prefix: string;
  /** What goes over the generation config. */
  settings?: object;
}

const tasksSchema = z.record(z.string(), z.looseObject({ prefix: z.string().default("") })).catch({});

/** T5 has a prefix for each pair of languages, and Marian a token for each target. */
function targetsOf({ config, tokenizer }: Pretrained): Map<string, Target> {
  const pairs = Object.entries(tasksSchema.parse(config.task_specific_params)).flatMap(([name, settings]) => {
    const [, from, to] = /^translation_(\w+)_to_(\w+)$/.exec(name) ?? [];
    return to ? [{ from, to, target: { prefix: settings.prefix, settings } }] : [];
  });
  const oneSource = pairs.every(({ from }) => from === pairs[0].from);
  return new Map<string, Target>([
    ...pairs.map(({ from, to, target }) => [oneSource ? to : `${from}-${to}`, target] as const),
    ...tokenizer.languages.map((code) => [code, { prefix: `>>${code}<< ` }] as const),
  ]);
}

/** Gives the function that finds the language `to`, or throws an error that lists those which the model has. */
export async function readLanguages(
  name: string,
  pretrained: Pretrained,
): Promise<(op: string, to: string | undefined) => Target> {
  const { directory } = pretrained;
  const targets = targetsOf(pretrained);
  if (targets.size === 0) {
    const only = await readOptional(
      directory,
      "tokenizer_config.json",
      z.object({ target_lang: z.string().nullish() }),
    );
    if (only?.target_lang) targets.set(only.target_lang, { prefix: "" });
  }
  return (op, to) => {
    if (to === undefined && targets.size <= 1) return [...targets.values()][0] ?? { prefix: "" };
    // A model that heed has fine-tuned says which prefix it learned with.
    if (to === undefined && typeof pretrained.config.prefix === "string") return { prefix: pretrained.config.prefix };
    const target = targets.get(to as string);
    if (target) return target;
    if (targets.size === 0) throw new Error(`${op}: ${name} names no languages, so it does not take the option "to"`);
    const wrong = to === undefined ? "" : `, not into ${JSON.stringify(to)}`;
    const listed = [...targets.keys()].join(", ");
    throw new Error(`${op}: ${name} translates into ${listed}${wrong}: name one with the option "to"`);
  };
}
