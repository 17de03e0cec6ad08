// Values at the edges, on any device. Each was checked against PyTorch, but for the errors in place of a wrapped int32.
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import { assertClose, assertThrows, flat } from "../helpers.js";

export function edgeCases(test, device) {
  const on = { device };
  const real = (data) => heed.tensor(data, { device, requiresGrad: true });
  const whole = (data) => heed.tensor(data, { device, dtype: "int32" });
  const assertIs = (x, expected) => assert.equal(x.toArray(), expected);
  const slopes = (y, ...xs) => heed.grad(y.sum(), xs).map(flat);

  test("a result that int32 cannot hold is an error", () => {
    const [top, bottom] = [whole([2 ** 31 - 1, 1]), whole([-(2 ** 31)])];
    for (const overflow of [
      () => top.sum(),
      () => heed.full([70_000, 2], 2 ** 15, { device, dtype: "int32" }).sum(0),
      () => top.cumsum(0),
      () => top.scatterAdd(0, whole([0]), whole([1])),
      () => top.add(1),
      () => top.mul(top),
      () => bottom.sub(1),
      () => bottom.neg(),
      () => bottom.abs(),
      () => real([2 ** 31]).to("int32"),
      () => real([NaN]).to("int32"),
    ]) {
      assertThrows(() => overflow().data(), /does not fit int32/);
    }
    assertIs(whole([2 ** 31 - 1, 2 ** 31 - 1, -(2 ** 31), 1]).sum(), 2 ** 31 - 1);
    assertIs(real([-(2 ** 31), 2 ** 31 - 128]).to("int32"), [-(2 ** 31), 2 ** 31 - 128]);
  });

  test("round takes a half to the even number, and whole numbers stay as they are", () => {
    assertClose(real([-2.5, -0.5, 0.5, 1.5, 2.5]).round(), [-2, 0, 0, 2, 2]);
    for (const op of ["round", "floor", "ceil"]) assertIs(whole([2 ** 24 + 1])[op](), [2 ** 24 + 1]);
  });

  test("clamp passes a gradient at its bounds, keeps NaN, and lets the upper bound win where they cross", () => {
    const [x, min, max] = [real([0, 1, 2, 5]), real([0, 2, 3, 0]), real([1, 3, 1, 4])];
    assertIs(x.clamp({ min, max }), [0, 2, 1, 4]);
    assert.equal(slopes(x.clamp({ min, max }), x, min, max), [
      [1, 0, 0, 0],
      [0, 1, 0, 0],
      [0, 0, 1, 1],
    ]);
    assertClose(real([NaN, -Infinity]).clamp({ max: 1 }), [NaN, -Infinity]);
    assertIs(whole([-(2 ** 31), 7]).clamp({ max: 3 }), [-(2 ** 31), 3]);
  });

  test("sort keeps equals in their order either way, with NaN as the largest, however long the row", () => {
    const x = real([2, NaN, 0, 2, -0, -Infinity]);
    assertIs(x.sort().indices, [5, 2, 4, 0, 3, 1]);
    assertIs(x.sort(0, { descending: true }).indices, [1, 0, 3, 2, 4, 5]);
    const values = Array.from({ length: 300 }, (_, i) => ((i * i) % 37) - 18);
    for (const y of [real(values), whole(values)])
      assertIs(
        y.sort().indices,
        [...values.keys()].sort((a, b) => values[a] - values[b]),
      );
  });

  test("topk finds a few or many in rows that rise, fall or are level", () => {
    for (const at of [(i) => i, (i) => -i, (i) => i % 7, () => -Infinity]) {
      const values = Array.from({ length: 700 }, (_, i) => at(i));
      const order = [...values.keys()].sort((a, b) => values[b] - values[a] || 0);
      for (const k of [1, 5, 40, 200]) assertIs(real(values).topk(k).indices, order.slice(0, k));
    }
  });

  test("argmin finds the first smallest, or a NaN", () => {
    assertIs(
      real([
        [3, 1, 1],
        [0, NaN, -1],
      ]).argmin(1, { keepDims: true }),
      [[1], [1]],
    );
    assertIs(whole([[0, -(2 ** 31)]]).argmin(), 1);
  });

  test("scatterAdd adds up repeated indices, which counts them in int32", () => {
    const index = whole([2, 0, 2, 2]);
    assertIs(real([1, 1, 1]).scatterAdd(0, index, real([1, 2, 3, 4])), [3, 1, 9]);
    assertIs(whole([0, 0, 0]).scatterAdd(0, index, index.onesLike()), [1, 0, 3]);
    assertThrows(
      () =>
        real([1, 1])
          .scatterAdd(0, index, real([1, 2, 3, 4]))
          .data(),
      /index 2 is out of range/,
    );
  });

  test("empty axes and those of size 1 give what PyTorch gives", () => {
    const [none, one] = [heed.zeros([2, 0], on), real([[3], [4]])];
    assertClose([none.any(1), none.all(1), none.norm(1), none.variance(1), one.std(1)].map(flat), [
      0,
      0,
      1,
      1,
      0,
      0,
      NaN,
      NaN,
      NaN,
      NaN,
    ]);
    const shaped = [
      none.cumsum(1),
      none.sort().values,
      none.flip(1),
      none.tril(),
      none.repeatInterleave(2, 1),
      none.chunk(2, 1)[1],
    ];
    for (const y of shaped) assert.equal(y.shape, [2, 0]);
    assertIs(none.pad(1, 1, 0, 7), [[7], [7]]);
    assertIs(heed.einsum("ij,kj->ik", none, none), [
      [0, 0],
      [0, 0],
    ]);
    assertIs(one.variance(1, { correction: 0 }), [0, 0]);
  });

  test("tril and triu cut wide matrices at any diagonal", () => {
    const x = heed.arange(1, 6601, on).reshape([2, 3, 1100]);
    for (const diagonal of [-9, -1, 0, 70, 1098]) {
      const kept = (side) =>
        flat(x).map((value, at) => (side * ((at % 1100) - (Math.floor(at / 1100) % 3) - diagonal) >= 0 ? value : 0));
      assertIs(x.tril(diagonal).flatten(), kept(-1));
      assertIs(x.triu(diagonal).flatten(), kept(1));
    }
  });

  test("variance, std and norm of each column are those of their definitions", () => {
    const x = real([1, 0, 3, -4, 8, 1]).reshape([3, 2]);
    assertClose(x.variance(0), [13, 7]);
    assertClose(x.transpose().std(1, { correction: 2 }), [26, 14].map(Math.sqrt));
    assertClose(x.norm(0), [74, 17].map(Math.sqrt));
    assertIs(x.norm([]).flatten(), [1, 0, 3, 4, 8, 1]);
  });

  test("variance is accurate far from zero, and norm and std have no gradient at 0", () => {
    assertClose(real([1e6 + 1, 1e6 + 2, 1e6 + 3]).variance(), 1);
    const x = real([0, 0]);
    for (const y of [x.norm(), x.std()]) assertClose(slopes(y, x), [0, 0]);
  });

  test("pieces, repeats, pads, steps and triangles", () => {
    const x = heed.arange(6, on);
    assert.equal(x.chunk(4).map(flat), [
      [0, 1],
      [2, 3],
      [4, 5],
    ]);
    assertIs(x.slice(0, 1, undefined, 2), [1, 3, 5]);
    assertIs(x.pad(0, 1, -4, 9), [9, 0, 1]);
    assertIs(x.slice(0, 0, 3).repeatInterleave(whole([2, 0, 1])), [0, 0, 2]);
    assertIs(x.reshape([2, 3]).flip([0, 1]), [
      [5, 4, 3],
      [2, 1, 0],
    ]);
    assertIs(x.reshape([2, 3]).triu(1), [
      [0, 1, 2],
      [0, 0, 5],
    ]);
    assertIs(x.reshape([3, 2]).tril(-1), [
      [0, 0],
      [2, 0],
      [4, 5],
    ]);
    assertIs(x.maskedSelect(x.gt(3)), [4, 5]);
    assertIs(x.maskedFill(x.gt(1), 7).cumsum(0), [0, 1, 8, 15, 22, 29]);
  });

  test("einsum takes traces, transposes, broadcasts, and orders an implied result by its letters", () => {
    const x = real([
      [1, 2],
      [3, 4],
    ]);
    assertIs(heed.einsum("ii", x), 5);
    assertIs(heed.einsum("ji", x), [
      [1, 3],
      [2, 4],
    ]);
    assertIs(heed.einsum("ij, jk, k -> i", x, x, real([1, -1])), [-3, -7]);
    assertIs(heed.einsum("...j,...j->...", x, real([[10]])), [30, 70]);
    assertThrows(() => heed.einsum("ij,j", x, real([1, 2, 3])), /^einsum: j has the sizes 2 and 3/);
  });

  test("the losses are right at a logit of 0, at large ones, and where a probability is 0", () => {
    const x = real([0, 200, -200]);
    const losses = x.binaryCrossEntropy(real([1, 0, 0]), { reduction: "none" });
    assertClose([flat(losses), slopes(losses, x)], [Math.LN2, 200, 0, -0.5, 1, 0]);
    assertClose(real([-1, -Infinity]).klDivergence(real([1, 0])), 0.5);
    assertClose(real([0, 0, -Infinity]).crossEntropy(real([0.25, 0.75, 0])), Math.LN2);
    const options = { weight: real([1, 2, 3]), labelSmoothing: 0.1 };
    assertClose(
      real([
        [1, 2, 3],
        [0, 0, 0],
        [1, 0, 0],
      ]).crossEntropy(whole([2, -100, 0]), options),
      0.5221616,
    );
    assertThrows(() => x.mseLoss(x.unsqueeze(1)), /^mseLoss: the shapes \[3\] and \[3, 1\] differ/);
  });

  test("allClose measures from its second tensor, and an infinity is close only to itself", () => {
    const close = (a, b, options) => real(a).allClose(real(b), options);
    assert.equal([close([1], [2], { rtol: 0.5 }), close([2], [1], { rtol: 0.5 })], [true, false]);
    assert.equal([close([Infinity], [Infinity]), close([1], [Infinity])], [true, false]);
    assert.equal([close([NaN], [NaN]), close([NaN], [NaN], { equalNaN: true })], [false, true]);
    assert.equal(
      ["isNaN", "isFinite"].map((op) => flat(real([NaN, -Infinity, 3e38])[op]())),
      [
        [1, 0, 0],
        [0, 0, 1],
      ],
    );
  });

  test("arange, linspace and eye", () => {
    assertIs(heed.arange(5, -1, -2, on), [5, 3, 1]);
    assertIs(heed.arange(0, 1, 0.25, on), [0, 0.25, 0.5, 0.75]);
    assert.equal([heed.arange(1, 3, on).dtype, heed.arange(2.5, on).dtype], ["int32", "float32"]);
    assertThrows(() => heed.arange(3, 1), /^arange: steps of 1 do not lead/);
    assertThrows(() => heed.arange(2 ** 31 - 1, 2 ** 31 + 1), /^arange: .* not a value of type int32/);
    assert.equal(
      [0, 1, 3].map((n) => flat(heed.linspace(1, 0, n, on))),
      [[], [1], [1, 0.5, 0]],
    );
    assertIs(
      heed.arange(2 ** 31 - 1, -(2 ** 31), -(2 ** 19), on),
      Array.from({ length: 8192 }, (_, i) => 2 ** 31 - 1 - i * 2 ** 19),
    );
    assertClose(
      heed.linspace(0, 1, 5001, on),
      Array.from({ length: 5001 }, (_, i) => i / 5000),
      { atol: 0, rtol: 2e-7 },
    );
    assertIs(heed.eye(2, on), [
      [1, 0],
      [0, 1],
    ]);
  });

  test("randint covers its whole range evenly, and randperm is a permutation", () => {
    heed.manualSeed(1);
    const wide = flat(heed.randint(-(2 ** 31), 2 ** 31, [4000], on));
    assertClose(
      [(x) => x < 0, (x) => x & 1].map((holds) => wide.filter(holds).length),
      [2000, 2000],
      { rtol: 0.06 },
    );
    assert.equal([...new Set(flat(heed.randint(-1, 2, [99], on)))].sort(), [-1, 0, 1]);
    const order = heed.randperm(200, on);
    assertIs(order.sort().values, flat(heed.arange(200)));
    assert.ok(order.eq(heed.arange(200, on)).sum().item() < 8);
  });

  test("multinomial draws in proportion, never a weight of 0, and refuses what it cannot draw from", () => {
    heed.manualSeed(1);
    const weights = real([0, 1, 0, 3, 0]);
    const rows = weights.expand([1000, 5]);
    const twice = rows.multinomial(2);
    for (const drawn of [weights.multinomial(1000, { replacement: true }), rows.multinomial(1), twice.slice(1, 0, 1)]) {
      assertClose(drawn.flatten().oneHot(5).sum(0), [0, 250, 0, 750, 0], { rtol: 0.2 });
    }
    assert.ok(twice.sum(1).eq(4).all().item());
    assertThrows(() => weights.multinomial(3), /^multinomial: a row has fewer than 3 weights above 0/);
    for (const bad of [
      [0, 0],
      [1, -1],
      [1, NaN],
      [1, Infinity],
    ])
      assertThrows(() => real(bad).multinomial(1), /^multinomial: the weights/);
  });
}
