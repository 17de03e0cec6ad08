// Each error names the op that was called and what was wrong with the call.
import { test } from "uvu";
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import { assertThrows, ints, leakedBy, ops } from "../helpers.js";

const { zeros } = heed;
const [x, heads, tokens, ids] = [zeros([2, 3]), zeros([1, 2, 3, 4]), zeros([3, 2, 4]), ints([0, 1])];

const MISTAKES = [
  [
    () => zeros([8, 32, 64]).matmul(zeros([8, 48, 64])),
    "matmul: [8, 32, 64] × [8, 48, 64]: inner sizes 64 and 48 differ",
  ],
  [() => zeros([2, 1, 1]).matmul(zeros([3, 1, 1])), "matmul: batch axes: [2] and [3] do not broadcast"],
  [() => x.matmul(zeros([])), "matmul: [2, 3] × []: a scalar has no rows"],
  [() => x.add(zeros([2])), "add: [2, 3] and [2] do not broadcast"],
  [() => x.gt(zeros([2])), "gt: [2, 3] and [2] do not broadcast"],
  [() => x.add(x.to("float64")), "add: types float32 and float64 differ"],
  [() => x.mul("2"), 'mul: expected a number, got "2"'],
  [() => ids.add(0.5), "add: 0.5 is not a value of type int32"],
  [() => ids.div(2), "div: expected a floating type, got int32"],
  [() => ids.exp(), "exp: expected a floating type, got int32"],
  [() => x.logicalNot(), "logicalNot: expected a bool type, got float32"],
  [() => x.where(1, 2), "where: the condition must be bool, got float32"],
  [() => x.sum(2), "sum: axis 2 is out of range for [2, 3]"],
  [() => x.mean([1, -1]), "mean: the axes [1, -1] name one twice"],
  [() => x.sum(0, true), "sum: expected options such as { keepDims }, got true"],
  [() => x.softmax(0.5), "softmax: axis 0.5 is out of range"],
  [() => x.reshape([4, -1]), "reshape: [2, 3] cannot become [4, -1]"],
  [() => x.reshape(6), "reshape: expected an array of sizes, got 6"],
  [() => x.reshape([2, 3, 1, 1, 1, 1, 1, 1, 1]), "reshape: [2, 3, 1, 1, 1, 1, 1, 1, 1] has more than the 8 axes"],
  [() => x.permute([0, 0]), "permute: [0, 0] must name each axis of [2, 3] once"],
  [() => x.expand([4, 3]), "expand: [2, 3] cannot become [4, 3]"],
  [() => x.slice(0, 0.5), "slice: expected a whole number, got 0.5"],
  [() => x.split([1, 1], 1), "split: the sizes [1, 1] do not add up to axis 1 of [2, 3]"],
  [() => x.to("float16"), 'to: "float16" is neither a dtype nor a device'],
  [() => heed.concat([x, zeros([2, 2])]), "concat: [2, 3] and [2, 2] may differ only in axis 0"],
  [() => heed.concat([x, zeros([2])], 1), "concat: [2, 3] and [2] may differ only in axis 1"],
  [() => heed.concat([]), "concat: expected an array of at least one tensor"],
  [() => heed.stack([x, zeros([3])]), "stack: the shapes [2, 3] and [3] differ"],
  [() => x.gather(0, ids), "gather: an index of [2] does not fit [2, 3] along axis 0"],
  [() => x.embedding(x), "embedding: the ids must be int32, got float32"],
  [() => x.topk(4), "topk: cannot take 4 along axis 1 of [2, 3]"],
  [() => x.linear(zeros([3, 2])), "linear: x [2, 3] and weight [3, 2] must be"],
  [() => x.linear(x, zeros([3])), "linear: bias [3] must be [2]"],
  [
    () => x.linear(x, null, { outputs: [1, 3] }),
    "linear: outputs must be [from, to], within the 2 of the weight, got [1, 3]",
  ],
  [() => x.linear(x, null, { activation: "swish" }), 'linear: unknown activation "swish"'],
  [() => x.layerNorm(zeros([2])), "layerNorm: [2] does not match the last axis of [2, 3]"],
  [() => x.dropout(1.5), "dropout: a dropout probability must be from 0 to 1, got 1.5"],
  [() => x.crossEntropy(ints([0])), "crossEntropy: logits [2, 3] and targets [1] must be"],
  [() => x.crossEntropy(ids, { labelSmoothing: NaN }), "crossEntropy: labelSmoothing must be from 0 to 1, got NaN"],
  [() => x.crossEntropy(ids, { reduction: "avg" }), 'crossEntropy: reduction must be "mean", "sum" or "none"'],
  [() => x.attention(x, x), "attention: q [2, 3], k [2, 3], v [2, 3]: each must be [batch, heads, length, width]"],
  [
    () => heads.slice(1, 1).attention(heads, heads),
    "attention: q [1, 1, 3, 4], k [1, 2, 3, 4], v [1, 2, 3, 4]: the heads",
  ],
  [() => heads.attention(heads, heads, { mask: x }), "attention: a mask of [2, 3] does not broadcast"],
  [() => heads.attention(heads, heads, { window: 0 }), "attention: window must be a whole number, 1 or more, got 0"],
  [() => heads.attention(heads, heads, { softcap: -1 }), "attention: softcap must be a positive number"],
  [() => heads.attention(heads, heads, { keyLengths: [1, 2] }), "attention: 2 keyLengths for a batch of 1"],
  [
    () => tokens.packedAttention(tokens, tokens, { queryOffsets: ids }),
    "packedAttention: offsets given as a tensor need",
  ],
  [() => tokens.packedAttention(tokens, tokens, {}), "packedAttention: queryOffsets must be an array"],
];

for (const [mistake, start] of MISTAKES) {
  test(start, () => {
    const fail = () =>
      assert.throws(mistake, (error) => assert.is(error.message.slice(0, start.length), start) ?? true);
    assert.is(
      leakedBy(() => heed.scope(fail)),
      0,
    );
  });
}

test("every op names itself when it is given something that is not a tensor", () => {
  for (const [name, op] of Object.entries(ops)) {
    for (const junk of [undefined, null, [1, 2], "x"]) {
      assertThrows(
        () => op(junk, ...({ clamp: [{}], packedAttention: [junk, junk, {}] }[name] ?? [])),
        new RegExp(`^${name}: expected a tensor`),
      );
    }
  }
});

test.run();
