import { type Command, Option } from "commander";
import type { Prompt, TextOptions } from "../tasks/index.js";
import { streamLines } from "../text/lines.js";
import { isBlank } from "../text/sentences.js";
import { count, number } from "./flags.js";
import { print } from "./output.js";
import { useSeed, warnOfLimit, withSearchFlags } from "./search-flags.js";
import { inFlags, modelCommand, open, ownFlags, type TaskFlags, TRUNCATE } from "./task.js";

type Flags = TaskFlags & TextOptions & { chat?: boolean; system?: string };

async function generate(model: string, given: string | undefined, flags: Flags): Promise<void> {
  const { chat, system, seed, ...options } = ownFlags(flags);
  if (system !== undefined && !chat) throw new Error("--system goes with --chat");
  const generator = await open(import("../tasks/generating.js"), model, flags);
  if (chat && !generator.chats) throw new Error(`${model} has no chat template, so it does not take --chat`);
  await inFlags(generator.generate([], options));
  await useSeed(seed);

  async function answer(prompt: Prompt): Promise<string> {
    const [{ text, truncated }] = await inFlags(generator.stream([prompt], options, { onEvent: print }));
    await print("\n");
    if (truncated) warnOfLimit("the text");
    return text;
  }
  const messages = system === undefined ? [] : [{ role: "system", content: system }];
  async function reply(content: string): Promise<void> {
    messages.push({ role: "user", content });
    messages.push({ role: "assistant", content: await answer(messages) });
  }
  const typed = (): AsyncIterable<string[]> =>
    streamLines(process.stdin, "standard input", { encoding: flags.encoding });
  const invite = (text: string): unknown => process.stdin.isTTY && process.stderr.write(text);

  if (given !== undefined && given !== "-") await (chat ? reply : answer)(given);
  else if (chat) {
    invite("> ");
    for await (const lines of typed()) {
      for (const line of lines) if (!isBlank(line)) await reply(line);
      invite("> ");
    }
    invite("\n");
  } else {
    invite("Type the prompt, and end it with Ctrl-D.\n");
    const groups: string[][] = [];
    for await (const lines of typed()) groups.push(lines);
    await answer(groups.flat().join("\n"));
  }
}

const noRepeatNgram = new Option("--no-repeat-ngram <n>", "no run of n tokens occurs twice").argParser(count);
noRepeatNgram.negate = false; // its name only looks like a negation

/** `heed generate`. */
export const generateCommand: Command = withSearchFlags(
  modelCommand("generate", "continue a text, summarise one, or chat"),
)
  .argument("[prompt]", "in quotes (default: all of standard input)")
  .option("--chat", "answer under the model's chat template; with no prompt, each line of input is a turn")
  .option("--system <text>", "the chat's system message")
  .option("--min-tokens <n>", "the fewest tokens to write", count)
  .option("--repetition-penalty <x>", "above 1, makes tokens that have occurred less likely", number)
  .addOption(noRepeatNgram)
  .option(...TRUNCATE)
  .action(generate);
