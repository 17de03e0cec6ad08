// heed, llama.cpp or Transformers.js in a process of its own, from text to result. It is plain JavaScript, since a
// TypeScript loader would count towards its start and its memory. It answers each line of JSON with another:
//
//   load {runtime, suite, model, folder, files, precision, threads} -> {version}
//   run {job, way, keep}                                            -> {ms, doneAt, outputs}
//   first {loading, job}                                            -> the same, after a load
//   perplexity {texts}                                              -> {perplexity}
//   weigh                                                           -> {bytes}, of heed's weights as it holds them
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

/** Each of `callers` asks for one text at a time, until none is left. */
async function inTurn(call, texts, callers = 1) {
  const [outputs, waiting] = [[], texts.entries()];
  const caller = async () => {
    for (const [i, text] of waiting) [outputs[i]] = await call([text]);
  };
  await Promise.all(Array.from({ length: callers }, caller));
  return outputs;
}

/** The longest that a call for one of `texts` takes, while a call for all of `long` is under way. */
async function slowestBehind(call, texts, long) {
  const [stop, times] = [new AbortController(), []];
  const running = call(long, stop.signal).catch((error) => error);
  for (const text of texts) {
    await sleep(150);
    const start = performance.now();
    await call([text]);
    times.push(performance.now() - start);
  }
  stop.abort();
  const ending = await running;
  if (ending instanceof Error && ending !== stop.signal.reason) throw ending;
  if (long.length > 0 && ending !== stop.signal.reason) throw new Error("the long call ended before the short ones");
  return Math.max(...times);
}

async function heed({ suite, model, precision, threads }) {
  const { AsyncTranslator, Embedder, TextGenerator } = await import("heed/tasks");
  const Task = { embed: Embedder, translate: AsyncTranslator, generate: TextGenerator }[suite];
  const weights = precision === "int8" ? "int8" : "packed";
  const task = await Task.load(model, { threads, weights });
  // No task gives logits or a count of bytes, so those come from the model, loaded as the task loads it.
  let loading;
  const loaded = () => (loading ??= import("heed/pretrained").then((all) => all.loadPretrained(model, { weights })));
  return {
    version: createRequire(import.meta.url)("heed/package.json").version,
    arrange({ to, beam, tokens }) {
      const fixed = { beam: 1, minTokens: tokens, maxTokens: tokens, onLimit() {} };
      const options = { translate: { to, beam }, generate: fixed }[suite];
      return (texts, signal) => task[suite](texts, { ...options, signal });
    },
    async surprises(text) {
      const [{ model, tokenizer }, { crossEntropy, noGrad, scope, tensor }] = [await loaded(), await import("heed")];
      const ids = Int32Array.from(await tokenizer.encode(text));
      const logits = () => model.forward(tensor(ids.slice(0, -1)).reshape([1, -1])).reshape([ids.length - 1, -1]);
      const each = () => crossEntropy(logits(), tensor(ids.slice(1)), { reduction: "none" }).toArray();
      return noGrad(() => scope(each));
    },
    async weigh() {
      const { memory } = await import("heed");
      await loaded();
      return memory().liveBytes;
    },
  };
}

async function llamaCpp({ files, precision, threads }, require) {
  const { getLlama, getModuleVersion } = await import(pathToFileURL(require.resolve("node-llama-cpp")));
  const llama = await getLlama({
    gpu: false,
    build: "never",
    maxThreads: threads,
    logger: (_, text) => console.error(text),
  });
  const model = await llama.loadModel({ modelPath: join(files, `${precision}.gguf`) });
  const sequences = new Map();
  async function sequenceFor(flashAttention) {
    if (!sequences.has(flashAttention)) {
      const context = await model.createContext({ contextSize: 1024, batchSize: 512, threads, flashAttention });
      sequences.set(flashAttention, context.getSequence());
    }
    return sequences.get(flashAttention);
  }
  return {
    version: `${llama.llamaCppRelease.release} in node-llama-cpp ${await getModuleVersion()}`,
    async arrange({ tokens }, { flash = true }) {
      const sequence = await sequenceFor(flash);
      return async ([text]) => {
        const [prompt, written] = [model.tokenize(text), []];
        await sequence.clearHistory();
        for await (const id of sequence.evaluate(prompt, { yieldEogToken: true }))
          if (written.push(id) === tokens) break;
        return [model.detokenize(written, false, prompt)];
      };
    },
    async surprises(text) {
      const [ids, sequence] = [model.tokenize(text), await sequenceFor(true)];
      // The greedy choice has the largest logit. `includeMax` should give that, and in version 3.22 does not.
      const askFor = (id) => ({ logits: { filter: { tokens: [id], includeSelected: true } }, totalLogitWeight: true });
      await sequence.clearHistory();
      const found = await sequence.controlledEvaluate(
        ids.slice(1).map((id, i) => [ids[i], { generateNext: askFor(id) }]),
      );
      return found.map(
        ({ next: { logits, totalLogitWeight } }, i) =>
          Math.max(...logits.values()) + Math.log(totalLogitWeight) - logits.get(ids[i + 1]),
      );
    },
  };
}

async function transformersJs({ files, precision, threads }, require) {
  const { env, pipeline } = require("@huggingface/transformers");
  env.allowRemoteModels = false;
  const options = { dtype: precision === "int8" ? "q8" : "fp32", session_options: { intraOpNumThreads: threads } };
  const extract = await pipeline("feature-extraction", files, options);
  const embed = async (texts) =>
    Array.from(await extract(texts, { pooling: "mean", normalize: true }), (row) => row.data);
  return { version: env.version, arrange: () => embed };
}

let side;

const requests = {
  async load(settings) {
    const open = { heed, "llama.cpp": llamaCpp, "transformers.js": transformersJs }[settings.runtime];
    side = await open(settings, settings.folder && createRequire(join(settings.folder, "package.json")));
    return { version: side.version };
  },
  async run({ job, way, keep }) {
    const call = await side.arrange(job, way);
    if (job.long)
      return { ms: await slowestBehind(call, job.texts, way.behind ? job.long : []), doneAt: Date.now(), outputs: [] };
    const start = performance.now();
    const outputs = await (job.inTurn || way.callers ? inTurn(call, job.texts, way.callers) : call(job.texts));
    const [ms, doneAt] = [performance.now() - start, Date.now()];
    return { ms, doneAt, outputs: keep ? outputs.map((each) => (typeof each === "string" ? each : [...each])) : [] };
  },
  async first({ loading, job }) {
    await requests.load(loading);
    return requests.run({ job, way: {}, keep: false });
  },
  async perplexity({ texts }) {
    const all = [];
    for (const text of texts) all.push(...(await side.surprises(text)));
    return { perplexity: Math.exp(all.reduce((a, b) => a + b) / all.length) };
  },
  weigh: async () => ({ bytes: await side.weigh() }),
};

/** As `wait_until_idle` in answering.py. */
async function waitUntilIdle(pauseMs = 25) {
  for (let tries = 0; tries < 40; tries++) {
    const before = process.cpuUsage();
    await sleep(pauseMs);
    const { user, system } = process.cpuUsage(before);
    if ((user + system) / 1000 < pauseMs / 20) return;
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  const reply = await requests[request.op](request).catch(({ message }) => ({ error: message }));
  await waitUntilIdle();
  process.stdout.write(`${JSON.stringify(reply)}\n`);
}
