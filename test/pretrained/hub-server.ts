// A hub on loopback that serves folders as models, and sends large files on to a second server, as the real one does.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { join, sep } from "node:path";

const hash = (algorithm, ...parts) =>
  parts.reduce((sum, part) => sum.update(part), createHash(algorithm)).digest("hex");
const isLarge = (path) => /\.(safetensors|bin)$/.test(path);
const PAGE = 5;

async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { server, url: `http://127.0.0.1:${server.address().port}` };
}

export async function startHub() {
  /** The files of each commit, and the commit of each "name@revision". */
  const [commits, refs] = [new Map(), new Map()];

  function sendFile(request, response, bytes) {
    const start = Number(/^bytes=(\d+)-$/.exec(request.headers.range ?? "")?.[1] ?? 0);
    const range = start ? { "content-range": `bytes ${start}-${bytes.length - 1}/${bytes.length}` } : {};
    response
      .writeHead(start ? 206 : 200, { "content-length": bytes.length - start, ...range })
      .end(bytes.subarray(start));
  }

  function sendPage(response, files, url) {
    const first = Number(url.searchParams.get("cursor"));
    const page = [...files].slice(first, first + PAGE).map(([path, bytes]) => ({
      type: "file",
      path,
      size: bytes.length,
      oid: hash("sha1", `blob ${bytes.length}\0`, isLarge(path) ? "a pointer" : bytes),
      lfs: isLarge(path) ? { oid: hash("sha256", bytes), size: bytes.length, pointerSize: 130 } : undefined,
    }));
    url.searchParams.set("cursor", first + PAGE);
    response
      .writeHead(200, first + PAGE < files.size ? { link: `<${url}>; rel="next"` } : {})
      .end(JSON.stringify(page));
  }

  const handler = (host) => (request, response) => {
    const url = new URL(request.url, hub.url);
    const [, name, action, revision, path] = /^(?:\/api\/models)?\/(.+?)\/(revision|tree|resolve)\/([^/]+)\/?(.*)/
      .exec(url.pathname)
      .map(decodeURIComponent);
    const commit = refs.get(`${name}@${revision}`);
    const bytes = commits.get(commit)?.get(path);
    const seen = { host, action, path, revision, headers: request.headers };
    hub.requests.push(seen);
    if (hub.interfere?.(seen, response, bytes)) return;
    if (!commit)
      response.writeHead(404, { "x-error-code": refs.has(`${name}@main`) ? "RevisionNotFound" : "RepoNotFound" }).end();
    else if (action === "revision") response.end(JSON.stringify({ id: name, sha: commit }));
    else if (action === "tree") sendPage(response, commits.get(commit), url);
    else if (host === "hub" && isLarge(path)) response.writeHead(302, { location: store.url + request.url }).end();
    else sendFile(request, response, bytes);
  };

  const [front, store] = [await listen(handler("hub")), await listen(handler("store"))];
  const hub = {
    url: front.url,
    requests: [],
    /** Answers a request itself if it returns something. */
    interfere: undefined,
    /** Makes a commit of a folder, and moves a branch to it. */
    publish(name, folder, branch = "main") {
      const paths = readdirSync(folder, { recursive: true }).filter((path) => statSync(join(folder, path)).isFile());
      const commit = hash("sha1", name, folder);
      commits.set(commit, new Map(paths.map((path) => [path.replaceAll(sep, "/"), readFileSync(join(folder, path))])));
      refs.set(`${name}@${branch}`, commit).set(`${name}@${commit}`, commit);
      return commit;
    },
    close() {
      for (const { server } of [front, store]) server.close().closeAllConnections();
    },
  };
  return hub;
}
