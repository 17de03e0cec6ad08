// Einstein's summation, as permutations and matrix products from left to right.
import { describe } from "../checks/describe.js";
import { checkShape, show, sizeOf } from "../tensor/layout.js";
import { checkFloating, type Tensor } from "../tensor/tensor.js";
import { composite } from "./fused.js";

/** A tensor with a label for each axis: a letter, or for the axes of an ellipsis, a digit that counts from its end. */
type Term = { x: Tensor; labels: string[] };

const SUBSCRIPTS = /^[a-zA-Z]*(\.\.\.)?[a-zA-Z]*$/;

function labelsOf(subscripts: string, ellipsis: number): string[] {
  return [...subscripts.replace("...", "76543210".slice(8 - ellipsis))];
}

/** The terms, and the labels of the result. */
function parse(equation: string, xs: readonly Tensor[]): { terms: Term[]; output: string[] } {
  const [left, right, ...more] = typeof equation === "string" ? equation.replace(/\s/g, "").split("->") : ["?"];
  const inputs = left.split(",");
  if (more.length > 0 || ![...inputs, right ?? ""].every((subscripts) => SUBSCRIPTS.test(subscripts))) {
    throw new TypeError(`einsum: expected an equation such as "ij,jk->ik", got ${describe(equation)}`);
  }
  if (inputs.length !== xs.length)
    throw new TypeError(`einsum: "${equation}" is for ${inputs.length} tensors, not ${xs.length}`);
  const terms = xs.map((x, i) => {
    checkFloating("einsum", x, xs[0]);
    const labels = labelsOf(inputs[i], Math.max(0, x.dims.length - labelsOf(inputs[i], 0).length));
    if (labels.length !== x.dims.length) throw new RangeError(`einsum: "${inputs[i]}" does not fit ${show(x.dims)}`);
    return { x, labels };
  });
  const all = terms.flatMap(({ labels }) => labels);
  const ellipsis = new Set(all.filter((label) => label < "A")).size;
  const lone = all.filter((label) => label >= "A" && all.indexOf(label) === all.lastIndexOf(label));
  const output = labelsOf(right ?? `...${lone.sort().join("")}`, ellipsis);
  const stray = output.find((label, i) => !all.includes(label) || output.indexOf(label) < i);
  if (stray) throw new RangeError(`einsum: the result of "${equation}" has ${stray} twice, or no tensor has it`);
  return { terms, output };
}

/** The size of each label. A size of 1 broadcasts from one tensor to another. */
function sizesOf(terms: readonly Term[]): Map<string, number> {
  const sizes = new Map<string, number>();
  for (const { x, labels } of terms) {
    for (const [axis, label] of labels.entries()) {
      const [size, known] = [x.dims[axis], sizes.get(label) ?? 1];
      if ((size !== known && size !== 1 && known !== 1) || size !== x.dims[labels.indexOf(label)]) {
        throw new RangeError(`einsum: ${label < "A" ? "an axis of ..." : label} has the sizes ${known} and ${size}`);
      }
      sizes.set(label, size === 1 ? known : size);
    }
  }
  return sizes;
}

/** The term with no label twice, by taking diagonals, and without its axes of size 1. */
function simplified({ x, labels }: Term): Term {
  const second = labels.findIndex((label, axis) => labels.indexOf(label) < axis);
  if (second < 0) return { x: x.squeeze(), labels: labels.filter((_, axis) => x.dims[axis] !== 1) };
  const first = labels.indexOf(labels[second]);
  const others = [...labels.keys()].filter((axis) => axis !== first && axis !== second);
  const diagonal = x
    .permute([...others, first, second])
    .flatten(-2)
    .slice(-1, 0, undefined, x.dims[first] + 1);
  return simplified({ x: diagonal, labels: [...others, first].map((axis) => labels[axis]) });
}

/** The term, summed over every label but the `wanted` ones. */
function summed({ x, labels }: Term, wanted: readonly string[]): Term {
  const axes = [...labels.keys()].filter((axis) => !wanted.includes(labels[axis]));
  return { x: axes.length > 0 ? x.sum(axes) : x, labels: labels.filter((label) => wanted.includes(label)) };
}

/** A term's tensor with one axis for each group of labels. A label that it lacks has size 1. */
function arranged({ x, labels }: Term, groups: readonly string[][]): Tensor {
  const order = groups.flat().map((label) => labels.indexOf(label));
  const shape = groups.map((group) => sizeOf(group.map((label) => x.dims[labels.indexOf(label)] ?? 1)));
  return x.permute(order.filter((axis) => axis >= 0)).reshape(checkShape("einsum", shape));
}

const each = (labels: readonly string[]): string[][] => labels.map((label) => [label]);

/** The product of two terms, summed over every label but the `wanted` ones. */
function contracted(left: Term, right: Term, wanted: readonly string[], sizes: Map<string, number>): Term {
  const [a, b] = [summed(left, [...wanted, ...right.labels]), summed(right, [...wanted, ...left.labels])];
  const shared = a.labels.filter((label) => b.labels.includes(label));
  const [batch, depth] = [true, false].map((stays) => shared.filter((label) => wanted.includes(label) === stays));
  const [rows, columns] = [a, b].map(({ labels }) => labels.filter((label) => !shared.includes(label)));
  if (depth.length === 0 || rows.length + columns.length === 0) {
    const labels = [...a.labels, ...columns];
    return summed({ x: arranged(a, each(labels)).mul(arranged(b, each(labels))), labels }, wanted);
  }
  const [labels, batches] = [[...batch, ...rows, ...columns], each(batch)];
  const product = arranged(a, [...batches, rows, depth]).matmul(arranged(b, [...batches, depth, columns]));
  return {
    x: product.reshape(
      checkShape(
        "einsum",
        labels.map((label) => sizes.get(label) as number),
      ),
    ),
    labels,
  };
}

/** The sum of products that an equation such as "bij,bjk->bik" describes. "..." stands for further axes. */
export function einsum(equation: string, ...xs: Tensor[]): Tensor {
  const { terms, output } = parse(equation, xs);
  const sizes = sizesOf(terms);
  return composite(() => {
    const all = terms.map(simplified);
    const wantedAfter = (i: number): string[] => [...output, ...all.slice(i + 1).flatMap(({ labels }) => labels)];
    const product = all.reduce((left, right, i) => contracted(left, right, wantedAfter(i), sizes));
    return arranged(summed(product, output), each(output));
  });
}
