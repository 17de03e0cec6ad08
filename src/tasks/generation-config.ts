// From a model's generation_config.json, and a caller's options over it, to a search.
import { z } from "zod";
import type { GenerateOptions } from "../generate/search.js";
import { conform, listOf } from "../io/json.js";
import type { Pretrained } from "../pretrained/load.js";
import type { Work } from "./batcher.js";
import { contextOf } from "./reading.js";
import { type Search, searchFor, searchWork } from "./searching.js";

/** What a caller may set. */
export type Choices = Pick<
  GenerateOptions,
  "beam" | "lengthPenalty" | "temperature" | "topK" | "topP" | "repetitionPenalty" | "noRepeatNgram" | "canEnd"
> & { minTokens?: number; maxTokens?: number };

const whole = z.int().nonnegative();
const schema = z
  .object({
    ...{ bos_token_id: whole, decoder_start_token_id: whole, eos_token_id: z.union([whole, listOf(whole)]) },
    ...{ forced_bos_token_id: whole, forced_eos_token_id: whole },
    ...{ max_length: whole, max_new_tokens: whole, min_length: whole, min_new_tokens: whole },
    ...{ num_beams: whole, length_penalty: z.number(), early_stopping: z.literal([true, false, "never"]) },
    ...{ do_sample: z.boolean(), temperature: z.number(), top_k: whole, top_p: z.number() },
    ...{ repetition_penalty: z.number(), no_repeat_ngram_size: whole, bad_words_ids: listOf(listOf(whole)) },
    ...{ suppress_tokens: listOf(whole), begin_suppress_tokens: listOf(whole), renormalize_logits: z.boolean() },
  })
  .partial();

/** The settings that heed does not implement, each with the value at which it does nothing. */
const UNIMPLEMENTED = {
  ...{ num_beam_groups: 1, diversity_penalty: 0, penalty_alpha: 0, guidance_scale: 1, num_return_sequences: 1 },
  ...{ encoder_repetition_penalty: 1, encoder_no_repeat_ngram_size: 0, token_healing: false },
  ...{ exponential_decay_length_penalty: null, sequence_bias: null, force_words_ids: null, constraints: null },
  ...{ forced_decoder_ids: null, stop_strings: null, max_time: null, dola_layers: null, watermarking_config: null },
};
const UNIMPLEMENTED_IN_SAMPLING = { min_p: 0, top_h: null, typical_p: 1, epsilon_cutoff: 0, eta_cutoff: 0 };

/** Old configs list `transformers`' own default among theirs, and it is too short for any use. */
const UNCHOSEN_LENGTH = 20;

/** A batch's caches have room for about this many tokens, counting up to `ROW_TOKENS` for each row. */
const [CACHE_TOKENS, ROW_TOKENS] = [65_536, 1024];

/** About 32 sentences with a beam of 4, which is rows enough for packed products to run at full speed. */
const CPU_BATCH = 1280;

export interface Decoding {
  work: Work<Search>;
  samples: boolean;
  beam: number;
  /** What an encoder-decoder's decoder reads first. */
  start?: number;
  /** The search for a source, or for a causal model's prompt. */
  searchFor(ids: number[]): Search;
}

/** @param overrides settings that go over the model's own, as T5 has for each task */
export function decodingOf(op: string, pretrained: Pretrained, n: number, choices: Choices, overrides = {}): Decoding {
  const { model, config, directory } = pretrained;
  const { bos_token_id, eos_token_id, decoder_start_token_id } = config;
  const layers = [{ bos_token_id, eos_token_id, decoder_start_token_id }, pretrained.generation, overrides];
  const raw = Object.fromEntries(layers.flatMap((layer) => Object.entries(layer).filter(([, value]) => value != null)));
  function refuse(problem: string): never {
    throw new Error(`${op}: the generation config in ${directory}: ${problem}`);
  }
  let own: z.infer<typeof schema>;
  try {
    own = conform(schema, raw);
  } catch (error) {
    refuse((error as Error).message);
  }

  const asked = (choices.temperature ?? choices.topK ?? choices.topP) !== undefined;
  const samples = asked || (choices.beam === undefined && own.do_sample === true);
  const beam = choices.beam ?? (samples ? 1 : Math.max(own.num_beams ?? 1, n));
  const draws = samples && choices.temperature !== 0;
  for (const [key, idle] of Object.entries({ ...UNIMPLEMENTED, ...(draws && UNIMPLEMENTED_IN_SAMPLING) })) {
    if (key in raw && raw[key] !== idle) refuse(`${key} is ${JSON.stringify(raw[key])}, which heed does not implement`);
  }
  if (samples && !asked && (own.num_beams ?? 1) > 1) refuse("heed does not implement do_sample with num_beams above 1");

  if (own.forced_bos_token_id !== undefined && own.begin_suppress_tokens?.length)
    refuse("heed does not implement begin_suppress_tokens after a forced_bos_token_id");

  const eos = [own.eos_token_id ?? []].flat();
  const start = model.encoderDecoder ? (own.decoder_start_token_id ?? own.bos_token_id) : undefined;
  if (model.encoderDecoder && start === undefined) refuse("it has no decoder_start_token_id");
  const badWords = (own.bad_words_ids ?? []).filter((run) => run.length > 1 || !eos.includes(run[0]));
  const work = searchWork(op, model, samples ? 1 : n, {
    ...{ rule: "transformers", beam, earlyStopping: own.early_stopping, eos, canEnd: choices.canEnd },
    ...(start === undefined ? { bos: null, prompt: (ids) => ids } : { bos: start }),
    ...(samples && {
      temperature: choices.temperature ?? own.temperature ?? 1,
      topK: choices.topK ?? ((own.top_k ?? 50) || undefined),
      topP: choices.topP ?? own.top_p,
    }),
    lengthPenalty: choices.lengthPenalty ?? own.length_penalty,
    repetitionPenalty: choices.repetitionPenalty ?? own.repetition_penalty,
    noRepeatNgram: choices.noRepeatNgram ?? own.no_repeat_ngram_size,
    suppress: [...badWords, ...(own.suppress_tokens ?? [])],
    suppressFirst: own.begin_suppress_tokens,
    forceFirst: start === undefined ? undefined : own.forced_bos_token_id,
    forceLast: own.forced_eos_token_id,
    renormalize: own.renormalize_logits,
  });

  const maxTokens = choices.maxTokens ?? own.max_new_tokens;
  const maxLength = own.max_length === UNCHOSEN_LENGTH ? undefined : own.max_length;
  const rowTokens = Math.min(maxTokens ?? maxLength ?? Infinity, ROW_TOKENS);
  return {
    ...{ samples, beam, start },
    work: {
      ...work,
      key: `${work.key} ${rowTokens}`,
      most: Math.ceil(CACHE_TOKENS / beam / rowTokens),
      mostSize: model.device === "cpu" ? CPU_BATCH : undefined,
    },
    searchFor(ids) {
      // The config's lengths count what the decoder was given. A prompt may be longer than they foresaw.
      const given = start === undefined ? ids.length : 1;
      const length = maxLength !== undefined && maxLength > given ? maxLength : contextOf(pretrained);
      return {
        ...searchFor(ids, beam, Math.min(maxTokens ?? length - given, model.maxLength - given)),
        minTokens: choices.minTokens ?? own.min_new_tokens ?? Math.max(0, (own.min_length ?? 0) - given),
      };
    },
  };
}
