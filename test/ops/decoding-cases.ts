// The fused ops of a decoding step against their twins, on any device.
import * as assert from "uvu/assert";
import { attention, manualSeed, randn, scope, tensor, unfused } from "../../src/index.js";
import { launch } from "../../src/native/launch.js";
import { topLogSoftmax } from "../../src/ops/decoding.js";
import { assertClose, assertThrows, flat } from "../helpers.js";

const TOLERANCE = { float32: { atol: 2e-5, rtol: 2e-5 }, bfloat16: { atol: 3e-2, rtol: 3e-2 } };

export function decodingCases(test, device) {
  const ints = (values) => tensor(values, { dtype: "int32", device });

  /** One step over a shuffled pool, whose unused rows hold NaN, must be `attention` over each row's own keys. */
  function checkStep(
    { lengths, heads = [2, 2], widths = [8, 8], biased = 0, window = 0, softcap = 0 },
    dtype,
    appends,
  ) {
    const on = { dtype, device };
    const [rows, longest, [queryHeads, keyHeads]] = [lengths.length, Math.max(...lengths), heads];
    // Rows share all their keys but the last.
    const place = (b, j) => (j === lengths[b] - 1 ? longest + b : longest - 1 - ((j + b) % longest));
    const places = lengths.map((length, b) =>
      Array.from({ length: longest + 2 }, (_, j) => (j < length ? place(b, j) : -1)),
    );
    const whole = widths.map((width) => randn([longest + rows + 1, keyHeads, width], on));
    for (const x of whole) x.slice(0, -1).assign(NaN);
    const pools = whole.map((x) => x.clone());
    const newest = whole.map((x) => (appends ? x.slice(0, longest, -1) : undefined));
    for (const [b, length] of lengths.entries()) {
      for (const x of appends && length > 0 ? pools : []) x.slice(0, longest + b, longest + b + 1).assign(NaN);
    }
    const [q, y] = widths.map((width) => randn([rows, queryHeads, width], on));
    const bias = biased ? randn([queryHeads, biased], on) : undefined;
    launch("attentionStep", y, ...pools, q, ...newest, ints(places), ints(lengths), bias, 0.3, window, softcap);

    const expected = lengths.map((length, b) => {
      const [k, v] = whole.map((x) =>
        x
          .embedding(ints(places[b].slice(0, length)))
          .transpose(0, 1)
          .unsqueeze(0),
      );
      const back = ints(Array.from({ length }, (_, j) => Math.min(length - 1 - j, biased - 1)));
      const mask = bias?.to("float32").transpose().embedding(back).transpose().unsqueeze(1);
      const options = { mask, scale: 0.3, window: window || undefined, softcap: softcap || undefined };
      const [query, keys, values] = [q.slice(0, b, b + 1).unsqueeze(2), k, v].map((x) => x.to("float32"));
      return flat(unfused(() => attention(query, keys, values, options)));
    });
    assertClose(y, expected, TOLERANCE[dtype]);
    for (const [i, pool] of pools.entries()) assertClose(pool, whole[i], { atol: 0, rtol: 0 });
  }

  for (const sizes of [
    { lengths: [1], heads: [1, 1], widths: [1, 1] },
    { lengths: [5, 0, 3], widths: [6, 11], biased: 4 },
    { lengths: [33, 16, 17, 1, 32], heads: [8, 8], widths: [64, 64] },
    { lengths: [70, 9], heads: [6, 1], widths: [32, 16], window: 20, softcap: 0.5, biased: 30 },
    { lengths: [9, 2], heads: [4, 2], widths: [111, 35] },
    { lengths: [40, 3], widths: [264, 272] },
    { lengths: [700], heads: [6, 2], widths: [24, 24], biased: 50 },
    { lengths: [1, 1400], heads: [4, 2], widths: [16, 16], window: 1300, softcap: 2 },
  ]) {
    test(`a step is attention over each row's places: ${JSON.stringify(sizes)}`, () => {
      manualSeed(1);
      for (const dtype of ["float32", "bfloat16"]) {
        for (const appends of [false, true]) scope(() => checkStep(sizes, dtype, appends));
      }
    });
  }

  test("a step names a place or a length that is out of range", () => {
    const [y, q, pool] = [1, 1, 6].map((rows) => randn([rows, 1, 2], { device }));
    const run = (places, length, newest?) => {
      launch("attentionStep", y, pool, pool, q, newest, newest, ints([places]), ints([length]), undefined, 1, 0, 0);
      y.data();
    };
    assertThrows(() => run([0, 6, 0], 3), /index 6 is out of range for a size of 6/);
    assertThrows(() => run([0, 1, -1], 3, q), /index -1 is out of range for a size of 6/);
    assertThrows(() => run([0, 0, 0], 4), /key length 4 is out of range for 3 keys/);
  });

  test("topLogSoftmax agrees with its twin, with masked logits and with none left", () => {
    manualSeed(1);
    for (const [n, k] of [
      [1, 1],
      [19, 5],
      [300, 300],
      [37000, 4],
    ]) {
      for (const dtype of ["float32", "bfloat16"]) {
        const logits = randn([3, n], { device }).mul(4).add(50).to(dtype);
        logits.slice(0, 1, 2).slice(1, 2).assign(-Infinity);
        logits.slice(0, 2).assign(-Infinity);
        const [found, expected] = [topLogSoftmax(logits, k), unfused(() => topLogSoftmax(logits, k))];
        assert.equal(flat(found.indices), flat(expected.indices));
        assertClose(found.values, expected.values, TOLERANCE.float32);
      }
    }
  });
}
