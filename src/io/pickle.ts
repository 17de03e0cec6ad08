// Python's pickle, read as data. A pickle is a program for a stack machine, which can call any function that it names.
// This machine has the opcodes of protocol 2 that a state dict uses, and no names but those that its caller supplies.
import { clip } from "./json.js";

/** A tensor takes about 30, so this allows some 60,000 of them. */
const MAX_OPCODES = 2_000_000;

/** What a pickle may refer to. */
export interface PickleScope {
  /** The meaning of each name, such as `collections.OrderedDict`. A function here can be called with a tuple. */
  names: ReadonlyMap<string, unknown>;
  /** The meaning of a persistent id, which stands for something stored outside the pickle. */
  persistent(id: unknown): unknown;
}

function damaged(what: string): never {
  throw new Error(`its pickle is damaged: ${what}`);
}

/** The value of the pickle at `start`, and where it ends. Tuples and lists become arrays, and dicts become Maps. */
export function unpickle(bytes: Buffer, start: number, scope: PickleScope): { value: unknown; end: number } {
  let position = start;
  /** The values since the last mark, and those before each mark. */
  let stack: unknown[] = [];
  const marked: unknown[][] = [];
  const memo = new Map<number, unknown>();

  function take(count: number): Buffer {
    if (count < 0 || position + count > bytes.length) damaged("it is cut off, or over the limit of its size");
    position += count;
    return bytes.subarray(position - count, position);
  }
  const unsigned = (width: number) => take(width).readUIntLE(0, width);
  const line = () =>
    take(bytes.indexOf("\n", position) + 1 - position || -1)
      .toString("latin1")
      .slice(0, -1);
  const top = () => (stack.length ? stack.at(-1) : damaged("a value is missing"));
  const pop = (count: number) => (stack.length >= count ? stack.splice(-count) : damaged("a value is missing"));
  function popMark(): unknown[] {
    const items = stack;
    stack = marked.pop() ?? damaged("a mark is missing");
    return items;
  }
  function append(items: unknown[]): void {
    const list = top();
    if (!Array.isArray(list)) damaged("it appends to what is not a list");
    for (const item of items) list.push(item);
  }
  function setItems(items: unknown[]): void {
    const dict = top();
    if (!(dict instanceof Map) || items.length % 2) damaged("it sets an item of what is not a dict");
    for (let i = 0; i < items.length; i += 2) dict.set(items[i], items[i + 1]);
  }
  const push = (value: unknown) => stack.push(value);
  const recall = (key: number) => push(memo.has(key) ? memo.get(key) : damaged("it recalls what it never stored"));

  const opcodes: Record<string, () => unknown> = {
    "\x80": () => unsigned(1) === 2 || damaged("it is not of protocol 2, which torch.save writes"),
    "(": () => {
      marked.push(stack);
      stack = [];
    },
    N: () => push(null),
    "\x88": () => push(true),
    "\x89": () => push(false),
    K: () => push(unsigned(1)),
    M: () => push(unsigned(2)),
    J: () => push(take(4).readInt32LE()),
    "\x8a": () => {
      const digits = take(unsigned(1));
      const value = digits.reduceRight((sum, digit) => (sum << 8n) + BigInt(digit), 0n);
      push(Number(BigInt.asIntN(8 * digits.length, value)));
    },
    G: () => push(take(8).readDoubleBE()),
    X: () => push(take(unsigned(4)).toString()),
    ")": () => push([]),
    "\x85": () => push(pop(1)),
    "\x86": () => push(pop(2)),
    "\x87": () => push(pop(3)),
    t: () => push(popMark()),
    "]": () => push([]),
    a: () => append(pop(1)),
    e: () => append(popMark()),
    "}": () => push(new Map()),
    s: () => setItems(pop(2)),
    u: () => setItems(popMark()),
    q: () => memo.set(unsigned(1), top()),
    r: () => memo.set(unsigned(4), top()),
    h: () => recall(unsigned(1)),
    j: () => recall(unsigned(4)),
    Q: () => push(scope.persistent(pop(1)[0])),
    c: () => {
      const name = `${line()}.${line()}`;
      if (!scope.names.has(name)) throw new Error(`its pickle names ${clip(name)}, and heed reads tensors alone`);
      push(scope.names.get(name));
    },
    R: () => {
      const [callee, tuple] = pop(2);
      push(typeof callee === "function" && Array.isArray(tuple) ? callee(tuple) : damaged("a call is malformed"));
    },
    // An object's attributes. A state dict has one, the versions of its modules, which nothing needs.
    b: () => pop(1),
  };

  for (let count = 0; count < MAX_OPCODES; count++) {
    const opcode = unsigned(1);
    if (opcode === ".".charCodeAt(0)) return { value: top(), end: position };
    const run = opcodes[String.fromCharCode(opcode)];
    if (!run) throw new Error(`its pickle has the opcode 0x${opcode.toString(16)}, which no state dict uses`);
    run();
  }
  throw new Error(`its pickle is over the limit of ${MAX_OPCODES} opcodes`);
}
