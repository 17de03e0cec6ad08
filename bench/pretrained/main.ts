// `npm run compare:pretrained`: checks real models against transformers, which reference.py runs on the same files.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { program } from "commander";
import { concat, noGrad, scope, tensor } from "heed";
import { loadSafetensors } from "heed/io";
import { loadPretrained } from "heed/pretrained";
import { Embedder, TextGenerator } from "heed/tasks";
import { findModel } from "../../dist/pretrained/find.js";

const RANDOM_MARIAN = "random-marian";
const [LOGIT_TOLERANCE, EMBEDDING_TOLERANCE] = [1e-4, 1e-5];
/** A sentence's logits can be several megabytes. */
const LOGIT_SENTENCES = 8;

const AWKWARD = [
  "",
  "   Leading, doubled  and trailing spaces.\t\r\n",
  "Crème brûlée, cre\u0300me bru\u0302le\u0301e, Vie\u0323\u0302t, İSTANBUL, STRAßE",
  "今日は晴れです。今天天气很好。한국어 \u1112\u1161\u11ab ｶﾞｷﾞ",
  "Ｆｕｌｌ－ｗｉｄｔｈ\u3000ﬁ ½ ™\u00a0\u200b\u00ad\u0085\ufeff",
  "🙂 👩🏽‍🚀 🇩🇪 ❤️ می\u200cخواهم क्\u200dष",
  "a </s> b</s>c <s> d <mask> [SEP] e[MASK] <|endoftext|> f <|im_end|>\n<extra_id_0> g <unk>",
  ">>de<< I 'm sure , she isn't  1234567.89 __proto__ ▁x \u0000",
];
const CHAT = [
  { role: "user", content: " What is  2 + 2? 🙂" },
  { role: "assistant", content: "4\n" },
  { role: "user", content: "\nAnd in 中文?" },
];

program
  .name("npm run compare:pretrained --")
  .argument(
    "<models...>",
    `folders, names on the hub, or ${RANDOM_MARIAN} for a random model of opus-mt-en-de's config`,
  )
  .requiredOption("--sentences <file>", "English sentences, one on each line")
  .option("--count <n>", "how many of them to use", Number, 200)
  .option("--max-tokens <n>", "the most that a search writes", Number, 64)
  .option("--python <path>", "one that has torch, transformers, sentence-transformers and sentencepiece", "python3")
  .parse();
const { count, maxTokens, python, sentences: file } = program.opts();
if (![count, maxTokens].every((n) => Number.isInteger(n) && n > 0)) program.error("a count must be a positive integer");
const lines = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(file)).split(/\r?\n/);
const sentences = lines.filter((line) => line.trim()).slice(0, count);
if (sentences.length < count) program.error(`${file} has ${sentences.length} sentences, and --count is ${count}`);

function report(passed, what, result) {
  console.log(`  ${passed ? "ok  " : "FAIL"} ${what}: ${result}`);
  if (!passed) process.exitCode = 1;
}

/** `isTie(i)` excuses a difference. */
function reportSame(what, inputs, found, wanted, isTie = (_) => false) {
  const differing = [...inputs.keys()].filter((i) => !isDeepStrictEqual(found[i], wanted[i]));
  const wrong = differing.filter((i) => !isTie(i));
  const ties = differing.length > wrong.length ? `, and ${differing.length - wrong.length} ties within rounding` : "";
  report(wrong.length === 0, what, `${inputs.length - differing.length} of ${inputs.length} the same${ties}`);
  for (const i of wrong.slice(0, 3)) {
    const rows = { input: inputs[i], heed: found[i], transformers: wanted[i] };
    for (const [name, value] of Object.entries(rows))
      console.log(`         ${name.padEnd(12)} ${JSON.stringify(value)}`);
  }
}

function distance(found, wanted) {
  if (found.length !== wanted.length) return Infinity;
  return wanted.reduce((worst, value, i) => Math.max(worst, Math.abs(found[i] - value)), 0);
}

/** `exact` is the reference in float64, which shows how much of a difference is each side's own rounding. */
function reportClose(what, found, wanted, tolerance, exact) {
  const within = (a, b) => distance(a, b).toExponential(1);
  const largest = wanted.reduce((most, value) => Math.max(most, Math.abs(value)), 0).toPrecision(3);
  const rounding = exact
    ? `. From float64, heed is ${within(found, exact)} and transformers ${within(wanted, exact)}`
    : "";
  report(
    distance(found, wanted) <= tolerance,
    what,
    `within ${within(found, wanted)}, of values up to ${largest}${rounding}`,
  );
}

async function compareModel(answer, tensors) {
  const { model, tokenizer } = await loadPretrained(answer.directory);
  const texts = [...AWKWARD, ...sentences];
  reportSame("token ids", texts, await Promise.all(texts.map((text) => tokenizer.encode(text))), answer.ids);
  reportSame("decoded ids", texts, await tokenizer.decodeBatch(answer.ids, { skipSpecial: true }), answer.decoded);
  if (answer.chat) reportSame("chat ids", [CHAT], [await tokenizer.encodeChat(CHAT)], [answer.chat]);
  const batchOf = (ids) => (ids ? tensor([ids], { dtype: "int32" }) : undefined);
  const run = ({ ids, target }) => model.forward(batchOf(ids), { target: batchOf(target) }).reshape([-1]);
  const found = scope(() => noGrad(() => concat(answer.inputs.map(run)).data()));
  const [wanted, exact] = ["outputs", "exact"].map((name) => tensors.get(name).data());
  reportClose(model.head === "none" ? "hidden states" : "logits", found, wanted, LOGIT_TOLERANCE, exact);
  for (const x of model.parameters()) x.dispose();
}

async function withTask(Task, directory, use) {
  const task = await Task.load(directory);
  await use(task).finally(() => task.close());
}

async function compareTasks({ directory, prompts, searches }, embeddings) {
  if (embeddings) {
    await withTask(Embedder, directory, async (embedder) => {
      const found = (await embedder.embed(sentences)).flatMap((row) => [...row]);
      reportClose("embeddings", found, embeddings.data(), EMBEDDING_TOLERANCE);
    });
  }
  if (!searches) return;
  await withTask(TextGenerator, directory, async (generator) => {
    for (const [beam, wanted] of Object.entries(searches)) {
      const found = await generator.generate(prompts, {
        beam: Number(beam),
        temperature: 0,
        maxTokens,
        onLimit: () => {},
      });
      const isTie = (i) => wanted[i].gap <= LOGIT_TOLERANCE;
      reportSame(
        beam === "1" ? "greedy text" : `beam ${beam} text`,
        prompts,
        found,
        wanted.map(({ text }) => text),
        isTie,
      );
    }
  });
}

for (const name of program.args) {
  console.log(name);
  const folder = mkdtempSync(join(tmpdir(), "heed-"));
  try {
    const directory = name === RANDOM_MARIAN ? null : await findModel(name);
    const request = { directory, sentences, maxTokens, awkward: AWKWARD, chat: CHAT, logitSentences: LOGIT_SENTENCES };
    writeFileSync(join(folder, "request.json"), JSON.stringify(request));
    execFileSync(python, [join(import.meta.dirname, "reference.py"), folder], { stdio: "inherit" });
    const answer = JSON.parse(readFileSync(join(folder, "answer.json"), "utf8"));
    const tensors = await loadSafetensors(join(folder, "answer.safetensors"));
    await compareModel(answer, tensors);
    await compareTasks(answer, tensors.get("embeddings"));
  } catch (error) {
    report(false, "error", error.message);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
