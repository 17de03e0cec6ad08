// A call of every op of heed's, beside the same in PyTorch, and the inputs that both are given.
import * as heed from "heed";
import { type Shape, Tensor } from "heed";

/** A matrix's shape, and whether it is stored transposed. */
export interface Layout {
  shape: [number, number];
  transposed?: boolean;
}

export const LAYOUTS: Record<string, Layout> = {
  small: { shape: [4, 8] },
  square: { shape: [1024, 1024] },
  transposed: { shape: [1024, 1024], transposed: true },
  narrow: { shape: [2 ** 18, 4] },
  wide: { shape: [3, 2 ** 18] },
};

/** `inputs_for` in peer.py makes the same. */
export function inputsFor({ shape, transposed }: Layout) {
  const [m, n] = shape;
  const laid = (make: (stored: Shape) => Tensor): Tensor => (transposed ? make([n, m]).transpose() : make(shape));
  const leaves = {
    x: laid(heed.randn),
    y: laid(heed.randn),
    positive: laid((stored) => heed.rand(stored).add(0.01)),
    rising: laid((stored) => heed.linspace(0, 1, m * n).reshape(stored)),
    column: heed.randn([m, 1]),
    row: heed.randn([n]),
    table: heed.randn([4, n]),
  };
  const constants = {
    mask: laid((stored) => heed.rand(stored).lt(0.5)),
    index: heed.randint(0, n, shape),
    classes: heed.randint(0, n, [m]),
    rows: heed.randint(0, m, [m]),
  };
  return { leaves: Object.values(leaves), inputs: { ...leaves, ...constants, m, n } };
}

type Inputs = ReturnType<typeof inputsFor>["inputs"];

/** The name starts with the export that is timed. `torch` is a Python expression over the same inputs. */
export type Case = [name: string, run: (inputs: Inputs) => Tensor | boolean, torch: string];

const ops = heed as unknown as Record<string, (...args: unknown[]) => Tensor>;
const snake = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

/** Ops that take the same arguments on both sides. Each is `name`, or `name=` and PyTorch's. */
function alike(names: string, ...args: (keyof Inputs | number)[]): Case[] {
  return names.split(" ").map((entry) => {
    const [name, theirs = `torch.${snake(name)}`] = entry.split("=");
    const run = (t: Inputs): Tensor => ops[name](...args.map((arg) => (typeof arg === "number" ? arg : t[arg])));
    return [`${name}(${args.join(", ")})`, run, `${theirs}(${args.join(", ")})`];
  });
}

/** x cut into small square matrices. */
const squares = (x: Tensor, side: number): Tensor =>
  x
    .flatten()
    .slice(0, 0, x.size - (x.size % side ** 2))
    .reshape([-1, side, side]);

/** x cut into sentences of one head, each at most 64 by 64. */
const heads = (x: Tensor): Tensor => x.reshape([-1, 1, ...x.shape.map((size) => Math.min(size, 64))]);

/** The same sentences end to end, attending to themselves. */
function packed(x: Tensor): Tensor {
  const [length, width] = x.shape.map((size) => Math.min(size, 64));
  const [q, queryOffsets] = [x.reshape([-1, 1, width]), [0]];
  for (let end = length; end <= x.size / width; end += length) queryOffsets.push(end);
  return q.packedAttention(q, q, { queryOffsets });
}

const REDUCTIONS = "sum mean max=torch.amax min=torch.amin logSumExp=torch.logsumexp variance=torch.var std norm=norm";
const ALONG = "argmax argmin cumsum softmax logSoftmax flip=flip";

export const CASES: Case[] = [
  ...alike("neg abs sign floor ceil round exp expm1 erf sin cos tanh sigmoid relu zerosLike onesLike tril triu", "x"),
  ...alike("gelu=F.gelu silu=F.silu softplus=F.softplus isNaN=torch.isnan isFinite=torch.isfinite", "x"),
  ...alike("sum mean variance=torch.var", "x"),
  ...alike("log log1p sqrt rsqrt", "positive"),
  ...alike("add sub mul div maximum minimum eq ne lt le gt ge mseLoss=F.mse_loss", "x", "y"),
  ...alike("allClose=torch.allclose", "x", "y"),
  ...alike("binaryCrossEntropy=F.binary_cross_entropy_with_logits klDivergence=F.kl_div", "x", "positive"),
  ...alike("mul", "x", "column"),
  ...alike("add matmul", "x", "row"),
  ...alike("mul gt", "x", 2),
  ...[2, 3, -1, 0.5, 1.7].flatMap((power) => alike("pow", "positive", power)),
  ...alike("pow", "positive", "x"),
  ...alike("where", "mask", "x", "y"),
  ...alike("logicalAnd logicalOr", "mask", "mask"),
  ...alike("logicalNot any all sum", "mask"),
  ...alike("maskedSelect", "x", "mask"),
  ...alike("maskedFill", "x", "mask", 0),
  ...[0, 1].flatMap((axis) => alike(`${REDUCTIONS} ${ALONG}`, "x", axis)),
  ...alike("repeatInterleave", "x", 2, 0),
  ...alike("repeatInterleave", "x", 2, 1),
  ...alike("gather", "x", 1, "index"),
  ...alike("scatterAdd", "x", 1, "index", "y"),
  ...alike("indexSelect", "x", 0, "rows"),
  ...alike("dropout=F.dropout", "x", 0.1),
  ...alike("linear=F.linear", "x", "table"),
  ...alike("crossEntropy=F.cross_entropy", "x", "classes"),
  ...alike("crossEntropy=F.cross_entropy", "x", "positive"),
  ...alike("multinomial", "positive", 1),
  ["gelu(x), by tanh", (t) => t.x.gelu({ approximate: "tanh" }), "F.gelu(x, approximate='tanh')"],
  ["gate(x)", (t) => t.x.gate(), "F.silu(x[:, : n // 2]) * x[:, n // 2 :]"],
  ["clamp(x)", (t) => t.x.clamp({ min: -1, max: 1 }), "x.clamp(-1, 1)"],
  // These three give contiguous tensors in heed.
  ["clone(x)", (t) => t.x.clone(), "x.clone(memory_format=torch.contiguous_format)"],
  ["to(x, bfloat16)", (t) => t.x.to("bfloat16"), "x.to(torch.bfloat16, memory_format=torch.contiguous_format)"],
  ["to(x, int32)", (t) => t.x.to("int32"), "x.to(torch.int32, memory_format=torch.contiguous_format)"],
  ["add(index, index)", (t) => t.index.add(t.index), "index + index"],
  // A view costs nothing until it is read.
  ["reshape(x), negated", (t) => t.x.reshape([t.n, t.m]).neg(), "-x.reshape(n, m)"],
  ["flatten(x), negated", (t) => t.x.flatten().neg(), "-x.flatten()"],
  ["transpose(x), negated", (t) => t.x.transpose().neg(), "-x.t()"],
  ["unsqueeze(x), negated", (t) => t.x.unsqueeze(1).neg(), "-x.unsqueeze(1)"],
  ["squeeze(column), negated", (t) => t.column.squeeze().neg(), "-column.squeeze()"],
  ["contiguous(x), of the transpose", (t) => t.x.transpose().contiguous().neg(), "-x.t().contiguous()"],
  ["expand(row), copied", (t) => t.row.expand([t.m, t.n]).contiguous(), "row.expand(m, n).contiguous()"],
  [
    "permute(x), copied as heads",
    (t) => t.x.reshape([t.m, 4, -1]).permute([1, 0, 2]).contiguous(),
    "x.reshape(m, 4, -1).permute(1, 0, 2).contiguous()",
  ],
  ["slice(x), stepped and copied", (t) => t.x.slice(1, 0, t.n, 2).contiguous(), "x[:, ::2].contiguous()"],
  ["pad(x)", (t) => t.x.pad(1, 1, 2), "F.pad(x, (1, 2))"],
  ["concat(x, y)", (t) => heed.concat([t.x, t.y], 1), "torch.cat([x, y], 1)"],
  ["stack(x, y)", (t) => heed.stack([t.x, t.y], -1), "torch.stack([x, y], -1)"],
  ["split(x), stacked", (t) => heed.stack(t.x.split(t.n / 4, 1)), "torch.stack(x.split(n // 4, 1))"],
  ["chunk(x), joined", (t) => heed.concat(t.x.chunk(64)), "torch.cat(x.chunk(64))"],
  ["embedding(x, rows)", (t) => t.x.embedding(t.rows), "F.embedding(rows, x)"],
  ["oneHot(classes)", (t) => t.classes.oneHot(t.n), "F.one_hot(classes, n).float()"],
  ["topk(x, 2)", (t) => t.x.topk(2).values, "x.topk(2).values"],
  ["topk(x, half)", (t) => t.x.topk(t.n / 2).values, "x.topk(n // 2).values"],
  ["topk(rising, 4)", (t) => t.rising.topk(4).values, "rising.topk(4).values"],
  ["sort(x)", (t) => t.x.sort().values, "x.sort().values"],
  ["layerNorm(x)", (t) => t.x.layerNorm(t.row, t.row), "F.layer_norm(x, (n,), row, row)"],
  ["rmsNorm(x)", (t) => t.x.rmsNorm(t.row), "F.rms_norm(x, (n,), row)"],
  ["rotary(x)", (t) => t.x.unsqueeze(1).rotary(t.rows), "rotary(x, rows)"],
  ["dropoutAdd(x, y)", (t) => t.x.dropoutAdd(t.y, 0.1), "F.dropout(x, 0.1) + y"],
  [
    "linearCrossEntropy(x, table)",
    (t) => t.x.linearCrossEntropy(t.table, t.classes.minimum(3)),
    "F.cross_entropy(F.linear(x, table), classes.clamp(max=3))",
  ],
  [
    "attention(x, y, y)",
    (t) => heads(t.x).attention(heads(t.y), heads(t.y)),
    "F.scaled_dot_product_attention(heads(x), heads(y), heads(y))",
  ],
  [
    "attentionWeights(x, y)",
    (t) => heads(t.x).attentionWeights(heads(t.y)),
    "(heads(x) @ heads(y).mT * min(n, 64) ** -0.5).softmax(-1)",
  ],
  ["packedAttention(x, x, x)", (t) => packed(t.x), "F.scaled_dot_product_attention(q := heads(x), q, q)"],
  ...[3, 4].map(
    (side): Case => [
      `matmul(x, y), in squares of ${side}`,
      (t) => squares(t.x, side).matmul(squares(t.y, side)),
      `squares(x, ${side}) @ squares(y, ${side})`,
    ],
  ),
  ...["ij,ij->i", "ij,ij->j"].map(
    (equation): Case => [
      `einsum(${equation})`,
      (t) => heed.einsum(equation, t.x, t.y),
      `torch.einsum('${equation}', x, y)`,
    ],
  ),
  ...["zeros", "ones", "rand", "randn"].map(
    (name): Case => [name, (t) => ops[name]([t.m, t.n]), `torch.${name}(m, n)`],
  ),
  ["full", (t) => heed.full([t.m, t.n], 2), "torch.full((m, n), 2.0)"],
  ["randint", (t) => heed.randint(0, 99, [t.m, t.n]), "torch.randint(0, 99, (m, n))"],
  ["arange", (t) => heed.arange(t.m * t.n), "torch.arange(m * n)"],
  ["linspace", (t) => heed.linspace(0, 1, t.m * t.n), "torch.linspace(0, 1, m * n)"],
  ["randperm", (t) => heed.randperm(t.m * t.n), "torch.randperm(m * n)"],
  ["eye", (t) => heed.eye(Math.min(t.m, t.n)), "torch.eye(min(m, n))"],
];

/** What to time for a case: its forward pass, or both passes, if it has a gradient. */
export function callOf(run: Case[1], { leaves, inputs }: ReturnType<typeof inputsFor>, backward: boolean) {
  for (const x of leaves) x.requiresGrad = backward;
  if (!backward) return (): void => heed.scope(() => void run(inputs));
  const y = run(inputs);
  if (!(y instanceof Tensor && y.requiresGrad)) return undefined;
  const gradient = y.onesLike();
  return (): void =>
    heed.scope(() => {
      (run(inputs) as Tensor).backward(gradient);
      for (const x of leaves) x.grad = null;
    });
}
