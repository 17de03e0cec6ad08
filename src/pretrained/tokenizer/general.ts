// Every tokenizer but Marian's: a description is put together from the model's files, and `tokenizers` runs it.
import { clip } from "../../io/json.js";
import { readOptional } from "../folder.js";
import { classNamed, type TokenizerClass } from "./classes.js";
import { anyOf, type Codec, gathering, secretDigits } from "./codec.js";
import {
  type AddedToken,
  addedToken,
  checkMerges,
  type Description,
  framed,
  type Stage,
  serialize,
  tokenizerFile,
} from "./description.js";
import { Tokenizer } from "./library.js";
import { ROLES, type Role, rolesOf, type Settings } from "./settings.js";

function renameKeys(ids: Record<string, number>, names: Iterable<[string, string]>): void {
  for (const [old, name] of names) {
    if (!Object.hasOwn(ids, old)) continue;
    ids[name] = ids[old];
    delete ids[old];
  }
}

/** The library's tokenizer, with some tokens under other names. A token that is renamed takes part in no merge. */
function build(description: Description, names: ReadonlyMap<string, string> = new Map()): Tokenizer {
  const rename = (token: string): string => names.get(token) ?? token;
  const added = description.added.map((token) => ({ ...token, content: rename(token.content), id: 0 }));
  const model = { ...description.model };
  if (model.type === "Unigram") model.vocab = model.vocab.map(([text, score]) => [rename(text), score]);
  else model.unk_token &&= rename(model.unk_token);
  if (model.type === "BPE")
    model.merges = model.merges.filter(([a, b]) => ![a, b, a + b].some((each) => names.has(each)));
  // There and back, since a copy of a vocabulary takes as long as all the rest.
  const ids = model.type === "Unigram" ? {} : model.vocab;
  renameKeys(ids, names);
  const json = serialize({ ...description, added, model });
  renameKeys(
    ids,
    [...names].map(([old, name]) => [name, old]),
  );
  return Tokenizer.fromString(json);
}

/**
 * Two kinds of added token are fatal to the library. One that is normalised to nothing is looked for as it is written,
 * and one that is blank takes no spaces from its neighbours.
 */
function harmless(added: AddedToken[], normalizers: Stage[]): AddedToken[] {
  const model = { type: "Unigram" as const, vocab: [] };
  const normalizer = added.some(({ normalized }) => normalized)
    ? build({ added: [], normalizers, preTokenizers: [], decoders: [], model }).getNormalizer()
    : null;
  return added.map((token) => {
    const sought = token.normalized && normalizer ? normalizer.normalizeString(token.content) : token.content;
    const unstripped = /^\p{White_Space}*$/u.test(sought) && { lstrip: false, rstrip: false };
    return { ...token, ...unstripped, normalized: token.normalized && sought !== "" };
  });
}

/** The listed tokens in order, and then the special ones that no list has, whose ids the library will give. */
function addedTokens(listed: AddedToken[], settings: Settings, names: string[]): AddedToken[] {
  const named = [
    ...ROLES.flatMap((role) => settings[`${role}_token`] ?? []),
    ...(settings.additional_special_tokens ?? []),
    ...(settings.extra_special_tokens ?? []),
    ...names.map((content) => addedToken.parse({ content })),
  ];
  const tokens = new Map(listed.sort((a, b) => a.id - b.id).map((token) => [token.content, token]));
  for (const token of named) {
    tokens.set(token.content, { id: -1, ...token, ...tokens.get(token.content), special: true });
  }
  return [...tokens.values()];
}

/** The class that `transformers` would choose. Without one, tokenizer.json says everything. */
function classOf(
  settings: Settings,
  modelType: string,
  fromFile?: Omit<Description, "added">,
): TokenizerClass | undefined {
  const name = modelType === "qwen2" ? modelType : (settings.tokenizer_class ?? modelType);
  const kind = classNamed(name);
  if (!fromFile) {
    if (!kind) throw new Error(`it has no tokenizer.json, and heed lacks the tokenizer_class "${clip(name)}"`);
    return kind;
  }
  // Llama 3 and its kin are often filed under the class of Llama 2, whose pieces are not bytes.
  const bytes = [...fromFile.preTokenizers, ...fromFile.decoders].some(({ type }) => type === "ByteLevel");
  const misfiled = kind === classNamed("llama") && (bytes || !settings.tokenizer_class);
  return misfiled || kind?.type !== fromFile.model.type ? undefined : kind;
}

export async function openGeneral(directory: string, settings: Settings, modelType: string): Promise<Codec> {
  const file = await readOptional(directory, "tokenizer.json", tokenizerFile);
  const fromFile = file && {
    normalizers: file.normalizer,
    preTokenizers: file.pre_tokenizer,
    decoders: file.decoder,
    model: file.model,
  };
  const kind = classOf(settings, modelType, fromFile);
  const roles = rolesOf(settings, kind?.roles ?? {});
  const vocabulary = file && {
    model: file.model,
    characterMap: file.normalizer.filter(({ type }) => type === "Precompiled"),
  };
  const stages = kind?.describe(vocabulary ?? (await kind.read(directory, settings)), settings, roles.unk) ?? fromFile;
  const listed = [...settings.added, ...(kind && settings.added_tokens_decoder ? [] : (file?.added_tokens ?? []))];
  const added = addedTokens(listed, settings, [...Object.values(roles), ...(kind?.extra?.(settings) ?? [])]);
  const description = { ...stages, added: harmless(added, stages?.normalizers ?? []) } as Description;
  if (description.model.type === "BPE") checkMerges(description.model.vocab, description.model.merges);

  // The library always finds special tokens in a text. So in the tokenizer for literal text they have secret names.
  const isMarker = ({ special, content }: AddedToken) =>
    special || (content.trim() && settings.chatTemplate?.includes(content));
  const secret = secretDigits();
  const standIns = new Map(added.filter(isMarker).map(({ content }, i) => [content, secret + `${i}`.padStart(8, "0")]));
  const originals = new Map([...standIns].map(([content, name]) => [name, content]));
  const anyStandIn = new RegExp(`${secret}\\d{8}`, "g");
  const restore = (text: string): string => text.replace(anyStandIn, (name) => originals.get(name) ?? name);
  const guarded = build(description, standIns);
  const encode = gathering((texts) => guarded.encodeBatch(texts));
  // A second tokenizer can take a second and hundreds of megabytes, so it waits for a text that it would split otherwise.
  let plain: Tokenizer | undefined;
  const normalizer = guarded.getNormalizer();
  const normalize = (text: string): string => normalizer?.normalizeString(text) ?? text;
  const anyMarker = anyOf([...standIns.keys()].flatMap((marker) => [marker, normalize(marker)]));
  const hasMarker = (text: string): boolean => `${text} ${normalize(text)}`.search(anyMarker) >= 0;

  const idOf = (token: string): number | undefined => guarded.tokenToId(standIns.get(token) ?? token) ?? undefined;
  const moved = added.find(({ id, content }) => id >= 0 && id !== idOf(content));
  if (moved) throw new Error(`the added token "${clip(moved.content)}" cannot have the id ${moved.id}`);
  const ids = (role: Role, wanted: unknown = true): number[] =>
    wanted && roles[role] ? [idOf(roles[role]) as number] : [];
  const [first, last] = file
    ? [[], []]
    : [ids("bos", settings.add_bos_token ?? false), ids("eos", settings.add_eos_token ?? false)];
  return {
    roles,
    frames: kind?.frames?.(ids) ?? file?.post_processor.find(Boolean) ?? framed(first, last, first, 1),
    typed: settings.model_input_names?.includes("token_type_ids") ?? kind?.typed ?? false,
    cleanable: description.model.type !== "BPE",
    languages: [],
    standIns,
    split(texts, { literal }) {
      if (literal || !texts.some(hasMarker)) return encode(texts);
      plain ??= build(description);
      return plain.encodeBatch(texts);
    },
    join: async (rows, skipSpecial) => (await guarded.decodeBatch(rows, skipSpecial)).map(restore),
    idOf,
    tokenOf: (id) => guarded.idToToken(id)?.replace(anyStandIn, restore),
  };
}
