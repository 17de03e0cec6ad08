// tokenizer_config.json, with what older models keep in special_tokens_map.json and added_tokens.json.
import { z } from "zod";
import { listOf } from "../../io/json.js";
import { has, readOptional, readText } from "../folder.js";
import { type AddedToken, addedToken, tokenId, vocabulary } from "./description.js";

/** The parts that a special token can play. */
export const ROLES = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"] as const;
export type Role = (typeof ROLES)[number];

const namedToken = z.preprocess((value) => (typeof value === "string" ? { content: value } : value), addedToken);
/** Some files say "" for a token that the model lacks. */
const roleToken = z
  .preprocess((value) => (value === "" || (value as AddedToken)?.content === "" ? null : value), namedToken.nullable())
  .optional();
const namedTokens = z.preprocess((value) => Object.values(value ?? []), listOf(namedToken));

const roleTokens = Object.fromEntries(ROLES.map((role) => [`${role}_token`, roleToken]));

const specialTokens = z.object({
  ...(roleTokens as Record<`${Role}_token`, typeof roleToken>),
  additional_special_tokens: namedTokens.optional(),
  extra_special_tokens: namedTokens.optional(),
});

const flag = z.boolean().nullish();
const configFile = specialTokens.extend({
  tokenizer_class: z.string().nullish(),
  added_tokens_decoder: z.record(z.string().regex(/^\d{1,7}$/), addedToken).optional(),
  model_max_length: z.number().positive().nullish(),
  max_len: z.number().positive().nullish(),
  model_input_names: listOf(z.string()).nullish(),
  chat_template: z.union([z.string(), listOf(z.object({ name: z.string(), template: z.string() }))]).nullish(),
  extra_ids: tokenId.max(10_000).nullish(),
  do_lower_case: flag,
  strip_accents: flag,
  tokenize_chinese_chars: flag,
  add_prefix_space: flag,
  add_bos_token: flag,
  add_eos_token: flag,
  legacy: flag,
  separate_vocabs: flag,
  clean_up_tokenization_spaces: flag,
  split_special_tokens: z.literal(false).nullish(),
  auto_map: z.null("it names a tokenizer that is code, and heed runs no code from a model").optional(),
});

/** The keys of tokenizer_config.json, with the added tokens and the chat template from wherever they are kept. */
export type Settings = z.infer<typeof configFile> & { added: AddedToken[]; chatTemplate?: string };

export async function readTokenizerSettings(directory: string): Promise<Settings> {
  const config = (await readOptional(directory, "tokenizer_config.json", configFile)) ?? configFile.parse({});
  const listed = config.chat_template;
  const chatTemplate = has(directory, "chat_template.jinja")
    ? (await readText(directory, "chat_template.jinja")).replace(/\r\n/g, "\n")
    : Array.isArray(listed)
      ? listed.find(({ name }) => name === "default")?.template
      : (listed ?? undefined);
  if (config.added_tokens_decoder) {
    const added = Object.entries(config.added_tokens_decoder).map(([id, token]) => ({ ...token, id: Number(id) }));
    return { ...config, chatTemplate, added };
  }
  const older = await readOptional(directory, "special_tokens_map.json", specialTokens);
  const ids = (await readOptional(directory, "added_tokens.json", vocabulary)) ?? {};
  const added = Object.entries(ids).map(([content, id]) => ({
    ...addedToken.parse({ content }),
    normalized: true,
    id,
  }));
  return { ...config, ...older, chatTemplate, added };
}

/** The token for each role, where the settings or else the tokenizer's class have one. */
export function rolesOf(settings: Settings, defaults: Partial<Record<Role, string>>): Partial<Record<Role, string>> {
  const tokenFor = (role: Role) =>
    settings[`${role}_token`] === undefined ? defaults[role] : settings[`${role}_token`]?.content;
  return Object.fromEntries(ROLES.map((role) => [role, tokenFor(role)]).filter(([, token]) => token));
}
