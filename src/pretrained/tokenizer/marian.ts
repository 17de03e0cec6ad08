// Marian's tokenizer: SentencePiece splits each side into pieces, and vocab.json gives their ids.
import { clip } from "../../io/json.js";
import { readSettings, readWith } from "../folder.js";
import { anyOf, type Codec, type Tokens } from "./codec.js";
import { framed, serialize, vocabulary } from "./description.js";
import { Tokenizer } from "./library.js";
import { CharacterMap, type Pieces, parsePieces } from "./sentencepiece.js";
import { rolesOf, type Settings } from "./settings.js";

const LANGUAGE = /^>>([\w-]+)<</;

/**
 * SentencePiece's pieces for each text. Text is normalised here, since the library maps a cluster of characters by its
 * first one alone, and so drops the second of two accents.
 */
function splitter(model: Pieces): (texts: string[]) => Promise<string[][]> {
  const map = model.characterMap.length ? new CharacterMap(model.characterMap) : undefined;
  function normalize(text: string): string {
    const mapped = map?.apply(text) ?? text;
    const spaced = model.squeeze ? mapped.replace(/ +/g, " ").replace(/^ | $/g, "") : mapped;
    return (spaced && model.dummyPrefix ? ` ${spaced}` : spaced).replaceAll(" ", "▁");
  }
  // No space is left in a text, so one before a control piece keeps it from being found.
  const vocab = model.pieces.map(({ text, score, control }): [string, number] => [control ? ` ${text}` : text, score]);
  const unigram = { type: "Unigram" as const, vocab, unk_id: model.unknown, byte_fallback: model.byteFallback };
  let tokenizer: Tokenizer | undefined;
  return async (texts) => {
    tokenizer ??= Tokenizer.fromString(
      serialize({ added: [], normalizers: [], preTokenizers: [], decoders: [], model: unigram }),
    );
    return (await tokenizer.encodeBatch(texts.map(normalize))).map((encoding) => encoding.getTokens());
  };
}

function noOffsets(): never {
  throw new Error("a Marian tokenizer gives no offsets");
}

export async function openMarian(directory: string, settings: Settings): Promise<Codec> {
  const roles = rolesOf(settings, { eos: "</s>", unk: "<unk>", pad: "<pad>" });
  const readIds = async (name: string) => new Map(Object.entries(await readSettings(directory, name, vocabulary)));
  const readSplitter = (name: string) => readWith(directory, name, (bytes) => splitter(parsePieces(bytes, "unigram")));
  const source = { ids: await readIds("vocab.json"), split: await readSplitter("source.spm") };
  const target = {
    ids: settings.separate_vocabs ? await readIds("target_vocab.json") : source.ids,
    split: await readSplitter("target.spm"),
  };
  const special = new Set([
    ...Object.values(roles),
    ...settings.added.filter((token) => token.special).map(({ content }) => content),
  ]);
  for (const { content, id } of settings.added) if (!source.ids.has(content)) source.ids.set(content, id);
  const [eos, unk] = [roles.eos, roles.unk].map((token = "") => {
    const id = source.ids.get(token);
    if (id === undefined) throw new Error(`vocab.json lacks the token "${clip(token)}"`);
    return id;
  });
  const tokens = new Map([...target.ids].map(([token, id]) => [id, token]));
  const added = new Set([...special, ...settings.added.map(({ content }) => content)]);
  const anyAdded = { plain: anyOf(added), literal: anyOf([...added].filter((token) => !special.has(token))) };

  async function split(texts: string[], options: { literal: boolean; target: boolean }): Promise<Tokens[]> {
    const side = options.target ? target : source;
    const idOf = (token: string): number => side.ids.get(token) ?? unk;
    // Runs of text are at the even places of each list, and added tokens at the odd ones.
    const lists = texts.map((text) => text.split(options.literal ? anyAdded.literal : anyAdded.plain));
    const runs = lists.flatMap((list) => list.filter((_, i) => i % 2 === 0));
    const pieces = await side.split(runs.map((run) => run.replace(LANGUAGE, "")));
    let next = 0;
    return lists.map((list) => {
      const ids = list.flatMap((part, i) => {
        if (i % 2) return [idOf(part)];
        const code = LANGUAGE.exec(part)?.slice(0, 1) ?? [];
        return [...code, ...pieces[next++]].map((piece) => (special.has(piece) ? unk : idOf(piece)));
      });
      return { getIds: () => ids, getOffsets: noOffsets, getWordIds: noOffsets };
    });
  }

  function join(ids: number[], skipSpecial: boolean): string {
    const kept = ids.map((id) => tokens.get(id) ?? "").filter((token) => !skipSpecial || !special.has(token));
    const begins = (i: number): boolean => i === 0 || special.has(kept[i - 1]);
    const text = kept
      .map((token, i) => (special.has(token) ? `${token} ` : begins(i) ? token.replace(/^▁/, "") : token))
      .join("");
    return text.replaceAll("▁", " ").trim();
  }

  return {
    roles,
    frames: {
      ...framed([], [eos], [], 0),
      pair: ["A" as const, "B" as const, [eos]].map((part) => ({ part, type: 0 })),
    },
    typed: false,
    cleanable: true,
    languages: [...source.ids.keys()].flatMap((token) => LANGUAGE.exec(token)?.[1] ?? []),
    standIns: new Map(),
    split,
    join: async (rows, skipSpecial) => rows.map((ids) => join(ids, skipSpecial)),
    idOf: (token) => source.ids.get(token),
    tokenOf: (id) => tokens.get(id),
  };
}
