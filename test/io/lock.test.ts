import { existsSync, mkdtempSync, rmdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { tryLock } from "../../src/io/lock.js";

test("a lock has one holder at a time, and leaves no file", () => {
  const folder = mkdtempSync(join(tmpdir(), "heed-lock-"));
  const path = join(folder, "lock");
  for (let turn = 0; turn < 2; turn++) {
    const unlock = tryLock(path);
    assert.is(tryLock(path), undefined);
    unlock();
    assert.not(existsSync(path));
  }
  rmdirSync(folder);
});

test.run();
