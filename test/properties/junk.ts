// Spoils good calls. Each must then give a result that can be used, or an error of heed's own that says whose it is.
import { inspect } from "node:util";
import * as assert from "uvu/assert";
import * as heed from "../../src/index.js";
import * as nn from "../../src/nn/index.js";
import * as optim from "../../src/optim/index.js";
import { generator } from "../helpers.js";
import { callsOn } from "./calls.js";

const { Tensor, scope, zeros } = heed;
const EXPORTS = Object.keys({ ...heed, ...nn, ...optim });
const isPlain = (value) => value?.constructor === Object;

function detached() {
  const array = new Int32Array(2);
  structuredClone(array.buffer, { transfer: [array.buffer] });
  return array;
}

function disposed(good) {
  const x = good instanceof Tensor ? good.detach() : zeros([2], { dtype: "int32" });
  x.dispose();
  return x;
}

function cycle() {
  const list = [];
  list.push(list);
  return list;
}

/** Ways to spoil an argument, by name. Sizes are small or far too large, since one in between would fill the machine. */
export const VALUES = {
  ...Object.fromEntries(
    [undefined, null, true, "x", 1n, Symbol("s"), NaN, -Infinity, -1, 0, 0.5, 2 ** 47, 2 ** 53].map((value) => [
      inspect(value),
      () => value,
    ]),
  ),
  "an empty array": () => [],
  "a sparse array": () => new Array(2),
  "an array inside itself": cycle,
  "an object": () => ({}),
  "an object with no prototype": () => Object.create(null),
  "a false array": () => ({ length: 2 ** 47 }),
  "a false tensor": () => ({ shape: [2], dtype: "int32", device: "cpu", size: 2 }),
  "a function": () => () => {},
  "a detached array": detached,
  "a DataView": () => new DataView(new ArrayBuffer(8)),
  "a disposed tensor": disposed,
  "a scalar": () => zeros([]),
  "an empty tensor": (good) => zeros(good?.shape?.with(0, 0) ?? [0], { dtype: good?.dtype }),
  "a tensor of no width": (good) => zeros(good?.shape?.with(-1, 0) ?? [2, 0], { dtype: good?.dtype }),
  "a tensor of eight axes": (good) => zeros([1, 1, 1, 1, 1, 1, 2, 3], { dtype: good?.dtype }),
  "a float64 tensor": (good) => zeros(good?.shape ?? [2], { dtype: "float64" }),
  "a bool tensor": (good) => zeros(good?.shape ?? [2], { dtype: "bool" }),
  "ids out of range": (good) => heed.full(good?.shape ?? [good?.length || 2], 2 ** 31 - 1, { dtype: "int32" }),
};

/** The members of arguments, arrays, options and states, as paths of keys. Of an array, the first and last will do. */
function pathsIn(value, depth = 0) {
  if (!Array.isArray(value) && !isPlain(value) && !(value instanceof Map)) return [];
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  const some = isPlain(value) || depth === 0 ? entries : entries.slice(-1);
  return some.flatMap(([key, member]) => [[key], ...pathsIn(member, depth + 1).map((path) => [key, ...path])]);
}

function replaced(value, [key, ...rest], spoil) {
  if (key === undefined) return spoil(value);
  if (value instanceof Map) return new Map(value).set(key, replaced(value.get(key), rest, spoil));
  return Object.assign(Array.isArray(value) ? [...value] : { ...value }, { [key]: replaced(value[key], rest, spoil) });
}

/** Reads every tensor of a result, and takes the gradients of one. */
function use(result) {
  const members = isPlain(result) ? Object.values(result) : [result].flat();
  const tensors = members.filter((y) => y instanceof Tensor && !y.disposed);
  for (const y of tensors) y.data();
  const y = tensors.find((each) => each.requiresGrad);
  y?.backward(heed.ones(y.shape, { dtype: y.dtype, device: y.device }));
  heed.synchronize();
}

/** A function names itself. A class, or a part of a layer, may leave that to an op of its own. */
function isClear(name, { message }) {
  if (/^(out of memory on|unknown device|requiresGrad:|an earlier op on the GPU:) /.test(message)) return true;
  const [, subject] = /^(\w+)(?:\.\w+| backward)?: /.exec(message) ?? [];
  const isClass = /^([A-Z]|(attend|splitHeads)$)/.test(name) && !name.startsWith("Tensor.");
  return name.split(".").includes(subject) || (isClass && EXPORTS.includes(subject));
}

/** Spoils each argument of each call in each way, and then `pairs` seeded pairs of them. */
export function junkCases(test, device, junk, pairs) {
  const calls = callsOn(device);
  const kinds = Object.keys(junk);
  for (const name of new Set(calls.map(([name]) => name.split(".")[0]))) {
    test(`${name} gives a result or a clear error, whatever it is passed`, () => {
      const unclear = new Map();
      const random = generator(Number(process.env.HEED_SEED ?? 1));
      const pick = (list) => list[Math.floor(random() * list.length)];
      for (const [full, args, call] of calls.filter(([full]) => full.split(".")[0] === name)) {
        scope(() => use(call(...args())));
        const paths = scope(() => pathsIn(args()));
        const singles = paths.flatMap((path) => kinds.map((kind) => [[path, kind]]));
        const doubles = Array.from({ length: singles.length && pairs }, () => [...pick(singles), ...pick(singles)]);
        for (const changes of [...singles, ...doubles.filter(([[a], [b]]) => a[0] !== b[0])]) {
          scope(() => {
            const given = changes.reduce((all, [path, kind]) => replaced(all, path, junk[kind]), args());
            if (asksForBaseModel(full, given)) return;
            try {
              use(call(...given));
            } catch (error) {
              if (!isClear(full, error)) unclear.set(error.message, `${full}, ${changes.join("; ")}: ${error.message}`);
            }
          });
        }
      }
      assert.equal([...unclear.values()], []);
    });
  }
  return calls.map(([name]) => name);
}

/** With no sizes, a module is as large as the paper's, which is right and takes too long. */
function asksForBaseModel(name, [options]) {
  const sized = /^(Transformer\w*|\w*FeedForward|\w+Attention)$/.test(name) && name in nn;
  return sized && (options === undefined || (typeof options === "object" && options && options.dModel === undefined));
}
