// The part of tokenizer.json that heed accepts. The `tokenizers` library ends the whole process on some malformed
// descriptions, so whatever it would trip on is refused here first.
import { z } from "zod";
import { clip, listOf } from "../../io/json.js";
import { CharacterMap } from "./sentencepiece.js";

/** A normaliser, pre-tokenizer or decoder. */
export interface Stage {
  type: string;
  [setting: string]: unknown;
}

/** What surrounds one text (`A`) or two (`A` and `B`): ids to add, and the type id of each part. */
export type Frame = { part: "A" | "B" | readonly number[]; type: number }[];

/** The frames of a text and of a pair. */
export interface Frames {
  single: Frame;
  pair: Frame;
}

const MAX_ID = 2 ** 24;
export const tokenId = z.int().min(0).max(MAX_ID);

/** A token that is found in a text before the text is split. */
export const addedToken = z.object({
  content: z.string().min(1),
  special: z.boolean().default(false),
  single_word: z.boolean().default(false),
  lstrip: z.boolean().default(false),
  rstrip: z.boolean().default(false),
  normalized: z.boolean().default(false),
});
export type AddedToken = z.infer<typeof addedToken> & { id: number };

/** The library checks the entries of a vocabulary itself, and sooner than a schema could. */
const tokenIds = z.custom<Record<string, number>>(
  (value) => value instanceof Object && !Array.isArray(value),
  "expected an id for each token",
);
const scoredPieces = z.custom<[string, number][]>(
  (value) => Array.isArray(value) && value.every(Array.isArray),
  "expected pieces and their scores",
);

/** vocab.json and its kin. */
export const vocabulary = tokenIds.refine(
  (ids) => Object.values(ids).every((id) => Number.isInteger(id) && id >= 0 && id <= MAX_ID),
  "expected an id for each token",
);

const merges = z
  .custom<(string | string[])[]>(Array.isArray, "expected a list")
  .transform((list) => list.map((merge) => (typeof merge === "string" ? merge.split(" ") : merge)));

/** Old files do not say which kind of model they have. */
function withType(value: unknown): unknown {
  if (!(value instanceof Object) || !("vocab" in value)) return value;
  return { type: "merges" in value ? "BPE" : Array.isArray(value.vocab) ? "Unigram" : "WordPiece", ...value };
}

const model = z.discriminatedUnion("type", [
  z.looseObject({ type: z.literal("WordPiece"), vocab: tokenIds, unk_token: z.string() }),
  z.looseObject({ type: z.literal("Unigram"), vocab: scoredPieces }),
  z.looseObject({
    type: z.literal("BPE"),
    vocab: tokenIds,
    merges,
    unk_token: z.string().nullish(),
    continuing_subword_prefix: z.literal("").nullish(),
    dropout: z.literal(0).nullish(),
  }),
]);
export type Model = z.infer<typeof model>;

/** Throws unless each merge joins two tokens into a third. */
export function checkMerges(vocab: Record<string, number>, list: string[][]): void {
  const known = (token: unknown): boolean => typeof token === "string" && Object.hasOwn(vocab, token);
  const bad = list.findIndex(
    (pair) => !Array.isArray(pair) || pair.length !== 2 || ![...pair, pair.join("")].every(known),
  );
  if (bad >= 0) throw new Error(`the merge ${clip(JSON.stringify(list[bad]))} does not fit the vocabulary`);
}

function isCharacterMap(text: string): boolean {
  try {
    const bytes = Buffer.from(text, "base64");
    return bytes.toString("base64") === text && Boolean(new CharacterMap(bytes));
  } catch {
    return false;
  }
}

const plain = (...types: [string, ...string[]]) => z.looseObject({ type: z.enum(types) });

/** A stage as a flat list, whether it is missing, single or a sequence under `key`. */
function stages<T>(key: string, stage: z.ZodType<T>): z.ZodType<T[]> {
  function flatten(value: unknown): unknown[] {
    const inner = (value as Stage | null)?.type === "Sequence" && (value as Stage)[key];
    return Array.isArray(inner) ? inner.flatMap(flatten) : value ? [value] : [];
  }
  return z.preprocess(flatten, listOf(stage)).default([]);
}

const normalizer = z.discriminatedUnion("type", [
  plain("BertNormalizer", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "Lowercase", "Strip", "StripAccents"),
  plain("Prepend").extend({ prepend: z.string().min(1) }),
  plain("Precompiled").extend({ precompiled_charsmap: z.string().refine(isCharacterMap, "it is damaged") }),
  // A pattern that matches no text at all is fatal, and only these expressions are known never to.
  plain("Replace").extend({
    pattern: z.union([
      z.strictObject({ String: z.string().min(1) }),
      z.strictObject({ Regex: z.string().regex(/^( |\\[sn])(\+|\{[1-9],\})?$/, "heed lacks this expression") }),
    ]),
  }),
]);

const preTokenizer = plain(
  "BertPreTokenizer",
  "ByteLevel",
  "Digits",
  "Metaspace",
  "Punctuation",
  "Split",
  "Whitespace",
  "WhitespaceSplit",
);

const decoder = z.discriminatedUnion("type", [
  plain("ByteFallback", "ByteLevel", "Fuse", "Metaspace", "Replace", "WordPiece"),
  plain("Strip").extend({ stop: z.literal(0) }),
]);

/** Frames that begin with `first`, end each text with `last`, and have `between` before a second text of type `type`. */
export function framed(first: number[], last: number[], between: number[], type: number): Frames {
  const single: Frame = [first, "A" as const, last].map((part) => ({ part, type: 0 }));
  return { single, pair: [...single, ...[between, "B" as const, last].map((part) => ({ part, type }))] };
}

const marker = z.tuple([z.string(), tokenId]).transform(([, id]) => [id]);
const template = listOf(
  z.union([
    z.object({ Sequence: z.object({ id: z.enum(["A", "B"]), type_id: tokenId }) }),
    z.object({ SpecialToken: z.object({ id: z.string(), type_id: tokenId }) }),
  ]),
);

/** heed adds the ids itself, since the library encodes pairs only one at a time. */
const processor = z.discriminatedUnion("type", [
  plain("ByteLevel").transform(() => undefined),
  plain("BertProcessing")
    .extend({ cls: marker, sep: marker })
    .transform(({ cls, sep }) => framed(cls, sep, [], 1)),
  plain("RobertaProcessing")
    .extend({ cls: marker, sep: marker })
    .transform(({ cls, sep }) => framed(cls, sep, sep, 0)),
  plain("TemplateProcessing")
    .extend({
      single: template,
      pair: template,
      special_tokens: z.record(z.string(), z.object({ ids: listOf(tokenId) })),
    })
    .transform(({ single, pair, special_tokens }, context): Frames => {
      function frameOf(pieces: typeof single, texts: string): Frame {
        const frame = pieces.map((piece) =>
          "Sequence" in piece
            ? { part: piece.Sequence.id, type: piece.Sequence.type_id }
            : { part: special_tokens[piece.SpecialToken.id]?.ids, type: piece.SpecialToken.type_id },
        );
        const others = frame.map(({ part }) => part).filter((part) => !Array.isArray(part));
        if (others.sort().join() !== texts) context.addIssue("its template is malformed");
        return frame;
      }
      return { single: frameOf(single, "A"), pair: frameOf(pair, "A,B") };
    }),
]);

/** Truncation and padding are left out, as `transformers` leaves them out unless it is asked. */
export const tokenizerFile = z.object({
  added_tokens: listOf(addedToken.extend({ id: tokenId })).default([]),
  normalizer: stages("normalizers", normalizer),
  pre_tokenizer: stages("pretokenizers", preTokenizer),
  decoder: stages("decoders", decoder),
  post_processor: stages("processors", processor),
  model: z.preprocess(withType, model),
});

/** All that decides which tokens a text has. */
export interface Description {
  added: AddedToken[];
  normalizers: Stage[];
  preTokenizers: Stage[];
  decoders: Stage[];
  model: Model;
}

/** The JSON that the library reads. */
export function serialize({ added, normalizers, preTokenizers, decoders, model }: Description): string {
  const sequence = (key: string, list: Stage[]) => (list.length > 1 ? { type: "Sequence", [key]: list } : list[0]);
  return JSON.stringify({
    added_tokens: added,
    normalizer: sequence("normalizers", normalizers),
    pre_tokenizer: sequence("pretokenizers", preTokenizers),
    decoder: sequence("decoders", decoders),
    model,
  });
}
