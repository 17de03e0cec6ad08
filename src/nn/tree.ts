// The tree that a module's fields make: walking it, replacing a branch, noticing a change and printing it.
import { show } from "../tensor/layout.js";
import { Holder } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { isParameter } from "./parameter.js";

/** What this file needs of a `Module`. */
export abstract class Branch extends Holder {
  abstract parameters(): Tensor[];
}

function entriesOf(value: object): [unknown, unknown][] {
  if (value instanceof Map) return [...value];
  if (value instanceof Set) return [...[...value].entries()];
  const plain = [Object.prototype, null].includes(Object.getPrototypeOf(value));
  return plain || value instanceof Branch || Array.isArray(value) ? Object.entries(value) : [];
}

/**
 * Every module and tensor below `value` with its dotted name, once, or a tensor under each of its names.
 * Plain objects, Maps and Sets are where caches live, so a tensor in one is listed only if it is a parameter.
 */
export function* walk(
  value: unknown,
  name = "",
  seen = new Set(),
  buffers = true,
): Generator<[string, Branch | Tensor]> {
  if (value instanceof Tensor && (isParameter(value) || buffers)) yield [name, value];
  if (typeof value !== "object" || value === null || value instanceof Tensor || seen.has(value)) return;
  seen.add(value);
  if (value instanceof Branch) yield [name, value];
  const inner = value instanceof Branch || (buffers && Array.isArray(value));
  for (const [key, member] of entriesOf(value)) yield* walk(member, name ? `${name}.${key}` : `${key}`, seen, inner);
}

/** Puts `module` where `walk` finds `name`. A Map's key may itself hold dots. Returns whether there is such a place. */
export function replaceAt(holder: object, name: string, module: Branch): boolean {
  return entriesOf(holder).some(([key, member]) => {
    if (name.startsWith(`${key}.`) && Object(member) === member)
      return replaceAt(member as object, name.slice(`${key}.`.length), module);
    if (name !== `${key}` || !(member instanceof Branch)) return false;
    if (holder instanceof Set) throw new TypeError("setModule: that module is in a Set, which has no places");
    return holder instanceof Map ? Boolean(holder.set(key, module)) : Reflect.set(holder, `${key}`, module);
  });
}

const isPart = (value: unknown): boolean =>
  value instanceof Tensor ? isParameter(value) : value instanceof Branch || typeof value === "function";

function membersOf(holder: object): readonly unknown[] {
  return Array.isArray(holder) ? holder : entriesOf(holder).map(([, member]) => member);
}

/** A test for each collection in `value` that holds a child, a parameter or a function: whether it still holds the same. */
function collectionTests(value: unknown, seen: Set<unknown>): (() => boolean)[] {
  if (Object(value) !== value || value instanceof Tensor || value instanceof Branch || seen.has(value)) return [];
  seen.add(value);
  const members = [...membersOf(value as object)];
  const below = members.flatMap((member) => collectionTests(member, seen));
  if (below.length === 0 && !members.some(isPart)) return [];
  const same = (now: readonly unknown[]): boolean =>
    now.length === members.length && now.every((member, i) => Object.is(member, members[i]));
  return [() => same(membersOf(value as object)), ...below];
}

/** A test of whether a module still has the children, parameters and settings that it has now. */
export function unchanged(module: Branch): () => boolean {
  const [fields, tests]: [[string, unknown][], (() => boolean)[]] = [[], []];
  for (const [key, value] of Object.entries(module)) {
    const inside = collectionTests(value, new Set());
    if (inside.length > 0 || isPart(value) || Object(value) !== value) fields.push([key, value]);
    tests.push(...inside);
  }
  return () => fields.every(([key, value]) => Object.is(Reflect.get(module, key), value)) && tests.every((is) => is());
}

/** A line for each module, indented below its parent: its name, class, sizes and number of parameters. */
export function printTree(modules: ReadonlyMap<string, Branch>): string {
  const above: string[] = [];
  const lines = [...modules].map(([name, module]) => {
    while (above.length > 0 && !name.startsWith(above[above.length - 1])) above.pop();
    const label = name && `${"  ".repeat(above.length)}${name.slice(above[above.length - 1].length)}: `;
    above.push(name && `${name}.`);
    const sizes = Object.entries(module).flatMap(([key, x]) =>
      x instanceof Tensor ? `${key} ${show(x.shape)}` : ["number", "string"].includes(typeof x) ? `${key} ${x}` : [],
    );
    const count = module.parameters().reduce((sum, x) => sum + x.size, 0);
    const total = count ? `, ${count.toLocaleString("en")} parameters` : "";
    return `${label}${module.constructor.name}(${sizes.join(", ")})${total}`;
  });
  return lines.join("\n");
}
