import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { bestOf, nextCandidate } from "../../bench/compare/results.js";
import { scratch, writeScratch } from "../text/helpers.js";
import { ENGLISH, GERMAN } from "../train/helpers.js";

const trials = (...pairs) =>
  pairs.map(([lr, validLoss], i) => ({ optimizer: i === 0 ? "adam" : "muon", lr, steps: 1, validLoss }));

test("the better optimiser goes on to other rates, and a trial that diverged is never the best", () => {
  const usual = [
    { optimizer: "adam", lr: 3 },
    { optimizer: "muon", lr: 10 },
  ];
  const next = (...pairs) => Object.values(nextCandidate(trials(...pairs), usual) ?? {}).join(" ");
  assert.equal([next(), next([3, 5])], ["adam 3", "muon 10"]);
  assert.equal([next([3, 5], [10, 4]), next([3, 5], [10, null])], ["muon 20", "adam 6"]);
  assert.equal([next([3, 5], [10, 4], [20, 3]), next([3, 5], [10, 4], [20, 4.5])], ["muon 40", "muon 5"]);
  assert.is(next([3, 5], [10, 4], [20, 3], [40, 2]), "");
  assert.is(bestOf(trials([3, null], [6, 4], [12, 7])).lr, 6);
});

test("the command goes on from what is saved, and fills in its page", () => {
  for (const part of ["train", "val", "test2016"]) {
    writeScratch(`${part}.en`, ENGLISH.join("\n"));
    writeScratch(`${part}.de`, GERMAN.join("\n"));
  }
  const page = writeScratch("page.md", "Before\n<!-- results -->\nstale\n<!-- end of results -->\nAfter\n");
  const [json, chart] = ["page.json", "page.png"].map((name) => join(scratch, name));
  const compare = (...flags) => {
    const main = join(import.meta.dirname, "../../bench/compare/main.ts");
    const args = ["--corpus", scratch, "--page", page, "--models", "nat", "--trial-minutes", "0.001", ...flags];
    return spawnSync(process.execPath, ["--import", "tsx", main, ...args], { encoding: "utf8" });
  };
  const corpus = createHash("sha256")
    .update(
      [ENGLISH, GERMAN]
        .map((lines) => lines.join("\n"))
        .join("")
        .repeat(3),
    )
    .digest("hex");
  const saved = { nat: { trials: trials([0.001, 1], [0.002, 1e-9], [0.004, null]) } };
  const setup = { minutes: 0.002, trialMinutes: 0.001, corpus };
  writeScratch("page.json", JSON.stringify({ formatVersion: 1, setup, models: saved }));

  const { status, stderr } = compare("--minutes", "0.002");
  assert.is(status, 0, stderr);
  assert.equal(stderr.match(/with .*/g), ["with muon at a rate of 0.001", "with muon at a rate of 0.002"]);
  const { trials: tried, outcome } = JSON.parse(readFileSync(json, "utf8")).models.nat;
  assert.ok(tried[3].validLoss > 0 && outcome.seconds >= 0.12 && outcome.tokens > 0);
  assert.ok(existsSync(chart));
  const text = readFileSync(page, "utf8");
  assert.match(
    text,
    /^Before\n.*\| nat, 10 rounds .*\(page.png\).*After\n.*\*\*muon 2e-3: 1.000e-9 \(1\)\*\* \| muon 4e-3: diverged/s,
  );
  assert.not.match(text, "stale");
  assert.match(compare("--minutes", "1").stderr, /page.json has minutes 0.002, not 1/);
});

test.run();
