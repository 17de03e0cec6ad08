// Chat templates. Only the template's own markers become special tokens: whatever a message spells stays text.
import { runInNewContext } from "node:vm";
import { Template } from "@huggingface/jinja";
import { clip } from "../../io/json.js";
import { anyOf, type Codec, secretDigits } from "./codec.js";

/** One turn of a chat. The role is usually "system", "user" or "assistant". */
export interface ChatMessage {
  role: string;
  content: string;
}

/** A template comes with a model, and can loop. Real ones take a few milliseconds. */
const MAX_SECONDS = 5;
/** As in Jinja's own sandbox. */
const MAX_RANGE = 100_000;

function boundedRange(first: number, end?: number, step = 1): number[] {
  const start = end === undefined ? 0 : first;
  const length = Math.ceil(((end ?? first) - start) / step);
  if (!(length <= MAX_RANGE)) throw new Error(`a range may have at most ${MAX_RANGE} items`);
  return Array.from({ length }, (_, i) => start + i * step);
}

/** A function from messages to a literal text, in which stand-ins take the place of the template's markers. */
export function chatRenderer(
  source: string,
  { standIns, roles }: Codec,
): (messages: readonly ChatMessage[], prompt: boolean) => string {
  const anyMarker = anyOf(standIns.keys());
  const longest = [...standIns.keys()].reduce((most, { length }) => Math.max(most, length), 0);
  const beginnings = new Set(
    [...standIns.keys()].flatMap((marker) => [...marker].map((_, i) => marker.slice(0, i + 1))),
  );
  const tokens = Object.fromEntries(Object.entries(roles).map(([role, token]) => [`${role}_token`, token]));
  let template: Template | undefined;

  return (messages, prompt) => {
    const secret = secretDigits();
    const hide = (text: string): string =>
      text.replace(/./gs, (unit) => secret + `${unit.charCodeAt(0)}`.padStart(5, "0"));
    /** Hides each marker, and the start of one at the end, which the text after it might complete. */
    function disarm(text: string): string {
      const hidden = text.replace(anyMarker, hide);
      const end = hidden.trimEnd().length;
      for (let start = Math.max(0, end - longest); start < end; start++) {
        const tail = hidden.slice(start, end);
        if (beginnings.has(tail) && !/^\w+$/.test(tail)) return hidden.slice(0, start) + hide(tail) + hidden.slice(end);
      }
      return hidden;
    }
    const reveal = (text: string): string =>
      text.replace(new RegExp(`${secret}(\\d{5})`, "g"), (_, code) => String.fromCharCode(Number(code)));

    const variables = {
      ...tokens,
      messages: messages.map(({ role, content }) => ({ role: disarm(role), content: disarm(content) })),
      add_generation_prompt: prompt,
      bounded_range: boundedRange,
    };
    function render(): string {
      template ??= new Template(`{% set range = bounded_range %}\n${source}`);
      return template.render(variables);
    }
    try {
      const text: string = runInNewContext("render()", { render }, { timeout: MAX_SECONDS * 1000 });
      return reveal(text.replace(anyMarker, (marker) => standIns.get(marker) ?? marker));
    } catch (cause) {
      throw new Error(`the model's chat template failed: ${clip(reveal((cause as Error).message))}`, { cause });
    }
  };
}
