// What each of the tokenizer classes of `transformers` does. Such a class takes the vocabulary from a model's files,
// and has its own way to normalise and split text, whatever tokenizer.json says.
import { readSettings, readText, readWith } from "../folder.js";
import { type Description, type Frames, framed, type Model, type Stage, vocabulary } from "./description.js";
import { type Pieces, parsePieces } from "./sentencepiece.js";
import type { Role, Settings } from "./settings.js";

/** A vocabulary, and the stage that applies its SentencePiece character map, if it has one. */
export interface Vocabulary {
  model: Model;
  characterMap: Stage[];
}

export interface TokenizerClass {
  roles: Partial<Record<Role, string>>;
  type: Model["type"];
  /** The vocabulary of a folder that has no tokenizer.json. */
  read(directory: string, settings: Settings): Promise<Vocabulary>;
  describe(vocabulary: Vocabulary, settings: Settings, unknown?: string): Omit<Description, "added">;
  /** Without this, tokenizer.json or the settings say what surrounds a text. */
  frames?(ids: (role: Role) => number[]): Frames;
  /** More special tokens. */
  extra?(settings: Settings): string[];
  /** Whether its models read type ids. */
  typed?: boolean;
}

async function readLines(directory: string, name: string): Promise<string[]> {
  return (await readText(directory, name)).replace(/\r?\n$/, "").split(/\r?\n/);
}

async function readPieces(directory: string, name: string, algorithm: Pieces["algorithm"]) {
  const { pieces, characterMap } = await readWith(directory, name, (bytes) => parsePieces(bytes, algorithm));
  const stage = { type: "Precompiled", precompiled_charsmap: characterMap.toString("base64") };
  const vocab = pieces.map(({ text, score }): [string, number] => [text, score]);
  return { vocab, characterMap: characterMap.length ? [stage] : [] };
}

const unscored = (tokens: string[]) => tokens.map((token): [string, number] => [token, 0]);
const numbered = (tokens: string[]) => Object.fromEntries(tokens.map((token, id) => [token, id]));

const bert: TokenizerClass = {
  roles: { unk: "[UNK]", sep: "[SEP]", pad: "[PAD]", cls: "[CLS]", mask: "[MASK]" },
  type: "WordPiece",
  async read(directory) {
    const vocab = numbered(await readLines(directory, "vocab.txt"));
    return { model: { type: "WordPiece", vocab, unk_token: "" }, characterMap: [] };
  },
  describe: ({ model }, settings, unk_token = "") => ({
    normalizers: [
      {
        type: "BertNormalizer",
        clean_text: true,
        handle_chinese_chars: settings.tokenize_chinese_chars ?? true,
        strip_accents: settings.strip_accents ?? null,
        lowercase: settings.do_lower_case ?? true,
      },
    ],
    preTokenizers: [{ type: "BertPreTokenizer" }],
    decoders: [{ type: "WordPiece", prefix: "##", cleanup: true }],
    model: { ...model, unk_token, continuing_subword_prefix: "##", max_input_chars_per_word: 100 } as Model,
  }),
  frames: (ids) => framed(ids("cls"), ids("sep"), [], 1),
  typed: true,
};

function byteLevel({ add_prefix_space }: Settings, use_regex = true): Stage {
  return { type: "ByteLevel", add_prefix_space: add_prefix_space ?? false, trim_offsets: false, use_regex };
}

const END = "<|endoftext|>";

const gpt2: TokenizerClass = {
  roles: { bos: END, eos: END, unk: END },
  type: "BPE",
  async read(directory) {
    const vocab = await readSettings(directory, "vocab.json", vocabulary);
    const lines = (await readLines(directory, "merges.txt")).filter((line) => line && !line.startsWith("#version"));
    return { model: { type: "BPE", vocab, merges: lines.map((line) => line.split(" ")) }, characterMap: [] };
  },
  describe: ({ model: { vocab, merges } }, settings) => ({
    normalizers: [],
    preTokenizers: [byteLevel(settings)],
    decoders: [byteLevel(settings)],
    model: { type: "BPE", vocab, merges } as Model,
  }),
};

const roberta: TokenizerClass = {
  ...gpt2,
  roles: { bos: "<s>", eos: "</s>", unk: "<unk>", sep: "</s>", pad: "<pad>", cls: "<s>", mask: "<mask>" },
  frames: (ids) => framed(ids("cls"), ids("sep"), ids("sep"), 0),
};

const QWEN_WORDS = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

const qwen2: TokenizerClass = {
  ...gpt2,
  roles: { eos: END, unk: END, pad: END },
  describe: (vocabulary, settings) => ({
    ...gpt2.describe(vocabulary, settings),
    normalizers: [{ type: "NFC" }],
    preTokenizers: [
      { type: "Split", pattern: { Regex: QWEN_WORDS }, behavior: "Isolated", invert: false },
      byteLevel(settings, false),
    ],
  }),
};

function unigram({ model, characterMap }: Vocabulary, unk_id: number, prefixed: boolean): Omit<Description, "added"> {
  const spaces = { type: "Metaspace", replacement: "▁", prepend_scheme: prefixed ? "always" : "never", split: true };
  return {
    normalizers: characterMap,
    preTokenizers: [{ type: "WhitespaceSplit" }, spaces],
    decoders: [spaces],
    model: { ...model, unk_id, byte_fallback: false },
  };
}

const sentinels = ({ extra_ids }: Settings) => Array.from({ length: extra_ids ?? 100 }, (_, i) => `<extra_id_${i}>`);

const t5: TokenizerClass = {
  roles: { eos: "</s>", unk: "<unk>", pad: "<pad>" },
  type: "Unigram",
  async read(directory, settings) {
    const { vocab, characterMap } = await readPieces(directory, "spiece.model", "unigram");
    return { model: { type: "Unigram", vocab: [...vocab, ...unscored(sentinels(settings).reverse())] }, characterMap };
  },
  describe: (vocabulary) => unigram(vocabulary, 2, true),
  frames: (ids) => framed([], ids("eos"), [], 0),
  extra: sentinels,
};

const xlmRoberta: TokenizerClass = {
  roles: roberta.roles,
  type: "Unigram",
  async read(directory) {
    const { vocab, characterMap } = await readPieces(directory, "sentencepiece.bpe.model", "unigram");
    const reordered = [...unscored(["<s>", "<pad>", "</s>", "<unk>"]), ...vocab.slice(3), ...unscored(["<mask>"])];
    return { model: { type: "Unigram", vocab: reordered }, characterMap };
  },
  describe: (vocabulary, settings) => unigram(vocabulary, 3, settings.add_prefix_space ?? true),
  frames: (ids) => framed(ids("bos"), ids("eos"), ids("eos"), 0),
};

const llama: TokenizerClass = {
  roles: { bos: "<s>", eos: "</s>", unk: "<unk>" },
  type: "BPE",
  /** SentencePiece stores no merges: any two pieces that spell a third merge, in the order of the third. */
  async read(directory) {
    const tokens = (await readPieces(directory, "tokenizer.model", "bpe")).vocab.map(([text]) => text);
    const vocab = numbered(tokens);
    const splits = (token: string) =>
      Array.from({ length: token.length }, (_, i) => [token.slice(0, i), token.slice(i)]);
    const merges = tokens.flatMap(splits).filter((pair) => pair.every((half) => Object.hasOwn(vocab, half)));
    return { model: { type: "BPE", vocab, merges }, characterMap: [] };
  },
  describe({ model: { vocab, merges } }, { add_prefix_space, legacy }) {
    const prefixed = add_prefix_space ?? true;
    const prepend_scheme = prefixed ? (legacy ? "always" : "first") : "never";
    return {
      normalizers: [],
      preTokenizers: [{ type: "Metaspace", replacement: "▁", prepend_scheme, split: false }],
      decoders: [
        { type: "Replace", pattern: { String: "▁" }, content: " " },
        { type: "ByteFallback" },
        { type: "Fuse" },
        { type: "Strip", content: " ", start: prefixed ? 1 : 0, stop: 0 },
      ],
      model: { type: "BPE", vocab, merges, fuse_unk: true, byte_fallback: true } as Model,
    };
  },
};

/** By `tokenizer_class` or `model_type`, in lower case and with nothing but letters and digits. */
const CLASSES = new Map(
  Object.entries({ bert, distilbert: bert, gpt2, roberta, bart: roberta, qwen2, t5, xlmroberta: xlmRoberta, llama }),
);

export function classNamed(name: string): TokenizerClass | undefined {
  return CLASSES.get(name.toLowerCase().replace(/tokenizer(fast)?$|-/g, ""));
}
