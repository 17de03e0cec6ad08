// Finding and downloading models, against a hub on loopback.
import { existsSync, mkdirSync, readdirSync, readFileSync, readlinkSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { hubCache } from "../../src/io/inside.js";
import { loadModel } from "../../src/pretrained/directory.js";
import { findModel } from "../../src/pretrained/find.js";
import { addLora, loadPretrained, savePretrained } from "../../src/pretrained/index.js";
import { assertRejects } from "../nn/helpers.js";
import { copyOf, fixture, newFolder } from "./helpers.js";
import { startHub } from "./hub-server.js";

const hub = await startHub();
const WEIGHTS = "model.safetensors";
const weights = readFileSync(fixture("bert", WEIGHTS));
const inCache = (...path) => join(hubCache(), "models--a--bert", ...path);
const fetched = () => hub.requests.filter(({ host, action }) => host === "hub" && action === "resolve");
const isWeights = ({ host, path }) => host === "store" && path === WEIGHTS;
const assertWhole = (folder) => assert.ok(weights.equals(readFileSync(join(folder, WEIGHTS))));
let commit = "";

/** Sends the start of a file, and then does `end`. */
function sendPart(response, bytes, length, end = () => response.destroy()) {
  response
    .writeHead(200, { "content-length": bytes.length })
    .write(bytes.subarray(0, length), () => setTimeout(end, 20));
  return true;
}

/** Leaves half of the weights in the cache, by stopping their download. */
async function stopHalfway() {
  const controller = new AbortController();
  hub.interfere = (request, response, bytes) => isWeights(request) && sendPart(response, bytes, 9000, () => {});
  const onProgress = ({ file }) => file === WEIGHTS && controller.abort(new Error("enough"));
  await assertRejects(findModel("a/bert", { signal: controller.signal, onProgress }), /^enough$/);
  hub.interfere = undefined;
  return inCache(
    "blobs",
    readdirSync(inCache("blobs")).find((name) => name.endsWith(".incomplete")),
  );
}

test.before.each(() => {
  for (const name of Object.keys(process.env)) if (name.startsWith("HF_")) delete process.env[name];
  Object.assign(process.env, { HF_ENDPOINT: hub.url, HF_HUB_CACHE: newFolder() });
  Object.assign(hub, { requests: [], interfere: undefined });
  process.chdir(newFolder());
  commit = hub.publish("a/bert", fixture("bert"));
});
test.after(hub.close);

test("a model is downloaded once, with progress, into Python's layout", async () => {
  const reports = [];
  const { directory, tokenizer } = await loadPretrained("a/bert", { onProgress: (report) => reports.push(report) });
  assert.is(directory, inCache("snapshots", commit));
  assert.is(readFileSync(inCache("refs/main"), "utf8"), commit);
  assert.match(readlinkSync(join(directory, "2_Dense", WEIGHTS)), /^\.\.\/\.\.\/\.\.\/blobs\/[0-9a-f]{64}$/);
  assert.is(tokenizer.special.cls, 2);
  const total = readdirSync(inCache("blobs")).reduce(
    (sum, name) => sum + readFileSync(inCache("blobs", name)).length,
    0,
  );
  assert.equal([reports.at(-1).done, reports.at(-1).total], [total, total]);
  assert.ok(reports.every(({ done, total }, i) => done <= total && done >= (reports[i - 1]?.done ?? 0)));
  hub.requests = [];
  await loadPretrained("a/bert", { onProgress: assert.unreachable });
  assert.equal(hub.requests, []);
});

test("only the files that are needed are fetched", async () => {
  const unneeded = { "pytorch_model.bin": "x", "vocab.txt": "x", "modeling.py": "x", "tf_model.h5": "x" };
  for (const name of ["bert", "marian", "llama", "gpt2"]) {
    hub.requests = [];
    hub.publish(`b/${name}`, name === "bert" ? copyOf(name, unneeded) : fixture(name));
    await loadPretrained(`b/${name}`);
    const wanted = readdirSync(fixture(name), { recursive: true }).filter((path) => /^(?!expected).*\./.test(path));
    assert.equal(
      fetched()
        .map(({ path }) => path)
        .sort(),
      wanted.sort(),
    );
  }
  hub.requests = [];
  hub.publish("b/other", copyOf("gpt2", { "config.json": { model_type: "mamba" } }));
  await assertRejects(findModel("b/other"), /model_type: heed runs .* "mamba"/);
  assert.equal(
    fetched().map(({ path }) => path),
    ["config.json"],
  );
});

test("a model that heed trained opens from the hub's cache", async () => {
  hub.publish("b/own", join(import.meta.dirname, "../fixtures/format-1"));
  assert.ok((await loadModel(await findModel("b/own"))).tokenizer.size > 256);
  await assertRejects(loadPretrained("b/own"), "open it with Translator.load");
});

test("all files come from one commit though the branch moves, and revisions share blobs", async () => {
  const later = copyOf("bert", { "sentence_bert_config.json": { max_seq_length: 9 } });
  hub.interfere = ({ action }) => void (action === "tree" && hub.publish("a/bert", later));
  await findModel("a/bert");
  assert.equal([...new Set(fetched().map(({ revision }) => revision))], [commit]);
  hub.requests = [];
  const next = hub.publish("a/bert", later, "refs/pr/1");
  assert.is(basename(await findModel("a/bert", { revision: "refs/pr/1" })), next);
  assert.equal(
    fetched().map(({ path }) => path),
    ["sentence_bert_config.json"],
  );
  process.env.HF_HUB_OFFLINE = "1";
  assert.is(basename(await findModel("a/bert", { revision: commit })), commit);
  await assertRejects(findModel("a/bert", { revision: "../x" }), "revision must be");
});

test("a cut connection is resumed, or begun again if the server cannot resume", async () => {
  let calls = 0;
  hub.interfere = (request, response, bytes) =>
    isWeights(request) && ++calls <= 2 && sendPart(response, bytes, 5000 * calls);
  assertWhole(await findModel("a/bert"));
  assert.equal(
    hub.requests.filter(isWeights).map(({ headers }) => headers.range),
    [undefined, "bytes=5000-", "bytes=10000-"],
  );
});

test("a server that falls silent or fails for a moment is asked again", async () => {
  process.env.HF_HUB_DOWNLOAD_TIMEOUT = "0.5";
  const faults = [
    (response, bytes) => sendPart(response, bytes, 100, () => {}),
    (response) => response.writeHead(503).end(),
  ];
  hub.interfere = (request, response, bytes) => isWeights(request) && faults.shift()?.(response, bytes);
  assertWhole(await findModel("a/bert"));
  assert.is(faults.length, 0);
});

test("a stopped download is never used, and a later call goes on from it, past a dead process's lock", async () => {
  const partial = await stopHalfway();
  const { length } = readFileSync(partial);
  process.env.HF_HUB_OFFLINE = "1";
  await assertRejects(findModel("a/bert", { revision: commit }), "the cache lacks its model.safetensors");
  delete process.env.HF_HUB_OFFLINE;
  const lock = join(hubCache(), ".locks/models--a--bert", basename(partial, ".incomplete"));
  writeFileSync(lock, "");
  assertWhole(await findModel("a/bert"));
  assert.is(hub.requests.findLast(isWeights).headers.range, `bytes=${length}-`);
  assert.not(existsSync(lock) || existsSync(partial));
});

test("a damaged remnant is begun again", async () => {
  writeFileSync(await stopHalfway(), "rubbish");
  assertWhole(await findModel("a/bert"));
});

test("a file of the wrong hash or size never enters the snapshot", async () => {
  for (const [file, spoil, reason] of [
    ["config.json", (bytes) => bytes.toReversed(), "config.json arrived damaged"],
    [WEIGHTS, (bytes) => bytes.toReversed(), "model.safetensors arrived damaged"],
    [WEIGHTS, (bytes) => Buffer.concat([bytes, bytes]), "model.safetensors is longer than the hub says"],
  ]) {
    hub.interfere = ({ path }, response, bytes) => path === file && response.end(spoil(bytes));
    await assertRejects(findModel("a/bert"), reason);
    assert.not(existsSync(inCache("snapshots", commit, file)));
  }
});

test("callers that want one model at once fetch each file once", async () => {
  for (const folder of await Promise.all([1, 2, 3].map(() => findModel("a/bert")))) assertWhole(folder);
  assert.is(fetched().length, new Set(fetched().map(({ path }) => path)).size);
});

test("the token goes to the hub alone, and no message shows it", async () => {
  process.env.HF_TOKEN = "hf_secret\n";
  await findModel("a/bert");
  const sent = new Set(hub.requests.map(({ host, headers }) => `${host} ${headers.authorization}`));
  assert.equal([...sent], ["hub Bearer hf_secret", "store undefined"]);
  process.env.HF_TOKEN = "hf_sec\nret";
  await assertRejects(findModel("a/other"), /HF_TOKEN has a character that no token has$/);
});

test("a name from an index, from modules.json or from the hub cannot leave the cache", async () => {
  const outside = (json) => Object.assign(json.weight_map, { x: "../../../x.safetensors" });
  hub.publish("b/index", copyOf("llama", { "model.safetensors.index.json": outside }));
  hub.publish("b/stage", copyOf("bert", { "modules.json": [{ type: "Dense", path: ".." }] }));
  for (const name of ["b/index", "b/stage"]) await assertRejects(findModel(name), "is not a name inside");
  hub.interfere = ({ action }, response) =>
    action === "tree" && response.end('[{"type":"file","path":"config.json","size":1,"oid":"../x"}]');
  await assertRejects(findModel("a/bert"), "blob_id");
  hub.interfere = (_, response) => response.end('{"sha":"../x"}');
  await assertRejects(findModel("a/bert"), "does not answer as the hub does");
});

test("a path is never sent anywhere, and a name that the hub lacks gets both readings", async () => {
  await assertRejects(findModel("runs/en-de"), /runs\/en-de is not a folder here.* no model of that name/);
  hub.requests = [];
  mkdirSync("runs");
  await assertRejects(
    findModel("runs/en-de"),
    "it does not exist. It was not looked for on the hub, since runs exists",
  );
  for (const path of ["./a/bert", "../bert", "/a/bert", ".bert", "a/b/c", "a--bert", "a/bert?x", "a b"]) {
    await assertRejects(findModel(path), "it does not exist");
  }
  assert.is(await findModel("runs"), "runs");
  await assertRejects(findModel("runs", { revision: "v1" }), "only a model on the hub has a revision");
  assert.equal(hub.requests, []);
});

test("each refusal says what to do", async () => {
  await assertRejects(findModel("a/bert", { revision: "v9" }), "no such revision");
  for (const [status, headers, advice] of [
    [401, {}, /not a folder here.*\(401\).* set HF_TOKEN/],
    [403, {}, `accept its terms at ${hub.url}/a/bert`],
    [401, { "x-error-code": "GatedRepo" }, "accept its terms"],
    [404, {}, "Check the spelling"],
    [429, { "retry-after": "70" }, "Try again in 70 s, or set HF_TOKEN"],
  ]) {
    hub.interfere = (_, response) => response.writeHead(status, headers).end();
    await assertRejects(findModel("a/bert"), advice);
  }
});

test("with no network a cached model loads, even from an older Python's cache, and another is explained", async () => {
  const snapshot = await findModel("a/bert");
  rmSync(inCache("trees"), { recursive: true });
  hub.interfere = (_, response) => response.destroy();
  const [found] = await Promise.all([findModel("a/bert"), assertRejects(findModel("a/other"), "Check the network")]);
  assert.is(found, snapshot);
  hub.requests = [];
  process.env.HF_HUB_OFFLINE = "true";
  assert.is(await findModel("a/bert"), snapshot);
  await assertRejects(findModel("a/other"), "HF_HUB_OFFLINE is set");
  assert.equal(hub.requests, []);
});

test("what Python left out of a snapshot is fetched", async () => {
  const snapshot = await findModel("a/bert");
  for (const path of [inCache("trees"), join(snapshot, "modules.json")]) rmSync(path, { recursive: true });
  assert.ok(existsSync(join(await findModel("a/bert"), "modules.json")));
});

test("a folder loads with its generation config, new or old, and a fault names the model and the cause", async () => {
  assert.is((await loadPretrained(fixture("bart"))).generation.no_repeat_ngram_size, 2);
  const { generation } = await loadPretrained(fixture("marian"));
  assert.equal([generation.num_beams, generation.d_model], [4, undefined]);
  assert.equal((await loadPretrained(fixture("bert"), { labels: ["no", "yes"] })).model.labels, ["no", "yes"]);
  await assertRejects(loadPretrained(fixture("bert"), { labels: ["no", "no"] }), "labels must be");
  await assertRejects(loadPretrained(fixture("bert"), { revison: "main" }), "revison");
  await assertRejects(loadPretrained(fixture("bert", "config.json")), "it is a file");
  await assertRejects(loadPretrained(newFolder()), "it has no config.json");
  const deeper = copyOf("gpt2", { "config.json": (json) => json.n_layer++ });
  await assertRejects(loadPretrained(deeper), `cannot load ${deeper}: the checkpoint has no transformer.h.2.`);
  assert.equal(hub.requests, []);
});

test("the cache is where Python has it", () => {
  Object.assign(process.env, { HF_HUB_CACHE: "/a", HF_HOME: "~/b", XDG_CACHE_HOME: "/c", HOME: "/d" });
  const found = ["HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "NOTHING"].map((name) => {
    const cache = hubCache();
    delete process.env[name];
    return cache;
  });
  assert.equal(found, ["/a", "/d/b/hub", "/c/huggingface/hub", "/d/.cache/huggingface/hub"]);
});

test("an adapter on the hub keeps the names of its classes", async () => {
  const [out, loaded] = [newFolder(), await loadPretrained("a/bert", { labels: ["no", "yes"] })];
  addLora(loaded.model);
  await savePretrained(out, loaded);
  hub.publish("a/adapter", join(out, "adapter"));
  assert.equal((await loadPretrained("a/adapter")).model.labels, ["no", "yes"]);
});

test.run();
