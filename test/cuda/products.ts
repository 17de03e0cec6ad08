// Products that reach each GEMM kernel and epilogue, with the launches that they take on the simulated Hopper.
import { full, rand } from "../../src/index.js";
import { gemm, transposed } from "../../src/tensor/kernels.js";

/** The height that gives a GPU as many tiles for each processor as `tiles` gives the simulator's three. */
const tall = (tiles) => 128 * tiles * (process.env.HEED_SIMULATE ? 1 : 132 / 3) - 88;

const LAYOUTS = { y: "K, K", dx: "K, MN", dw: "MN, MN", other: "MN, K" };
const EPILOGUES = [
  { bias: true, activation: "relu" },
  { activation: "reluBackward" },
  { bias: true, accumulate: true },
  { out: "float32", accumulate: true },
];

/** Each has ragged edges, several tiles to a block, and more steps than its ring has stages. */
const BY_WIDTH = { 256: [tall(3), 504, 136], 128: [tall(2), 264, 264], 64: [tall(5), 56, 264] };

const hopper = (layout, width) => `hopper_gemm<${LAYOUTS[layout]}, ${width}>`;
const [FILL, SMOOTH, SLOPE, COPY] = ["packed_map<1>", "packed_map<1>", "packed_map<3>", "map<float>"];
const SUMMED = { layout: "dw", out: "float32", sums: true };

/** [m, n, k], settings, and kernels. */
export const products = [
  ...Object.entries(BY_WIDTH).flatMap(([width, sizes]) => [
    [sizes, { layout: "y", ...EPILOGUES[0] }, [hopper("y", width)]],
    [sizes, { layout: "dx", ...EPILOGUES[1] }, [hopper("dx", width)]],
    [sizes, { layout: "dx", ...EPILOGUES[2] }, [hopper("dx", width)]],
    [sizes, { layout: "dw", ...EPILOGUES[3] }, [hopper("dw", width)]],
  ]),
  [[tall(18), 72, 8], { layout: "y", out: "float32", bias: true }, [hopper("y", 128)]],
  [[104, 61, 72], { layout: "y", ...EPILOGUES[0] }, [hopper("y", 64), "gemm<BFloat16, K, K>"]],
  [[104, 64, 72], { layout: "y", bias: true, activation: "gelu" }, [hopper("y", 64), SMOOTH]],
  [[104, 64, 72], { layout: "dx", activation: "siluBackward" }, [hopper("dx", 64), SLOPE]],
  [[104, 64, 72], { layout: "y", out: "float32", activation: "relu" }, [hopper("y", 64), SMOOTH]],

  // Long sums, split between blocks.
  [[64, 56, 2056], { layout: "dw", out: "float32" }, [hopper("dw", 64)]],
  [[64, 56, 2056], { layout: "dw", out: "float32", accumulate: true, bias: true }, [hopper("dw", 64)]],
  [[64, 56, 2056], { layout: "dw" }, [hopper("dw", 64), "short_sum"]],
  [[104, 56, 2056], { layout: "y", bias: true }, [hopper("y", 64), "short_sum"]],
  [[24, 16, 800], { layout: "dw", dtype: "float32" }, [FILL, "gemm<float, MN, MN>"]],
  [[24, 16, 800], { layout: "other", out: "float32", accumulate: true }, ["gemm<BFloat16, MN, K>"]],

  // The sums of a's rows, which are a bias's gradient.
  ...Object.entries(BY_WIDTH).map(([width, sizes]) => [sizes, { ...SUMMED, accumulate: true }, [hopper("dw", width)]]),
  [[70, 56, 2056], SUMMED, [hopper("dw", 64)]],
  [[200, 61, 72], SUMMED, [hopper("dw", 64), "gemm<BFloat16, MN, MN>"]],
  [[64, 56, 72], { layout: "dw", sums: true }, [hopper("dw", 64), "column_sum<BFloat16>"]],
  [[24, 16, 72], { ...SUMMED, dtype: "float32" }, ["gemm<float, MN, MN>", "column_sum<float>"]],

  // Operands whose rows are not aligned, which are copied unless they are small.
  [[104, 64, 73], { layout: "dx", tight: true }, [COPY, hopper("dx", 64)]],
  [[73, 64, 104], { ...SUMMED, tight: true }, [COPY, hopper("dw", 64)]],
  [[41, 37, 75], { layout: "other", batch: [2], tight: true }, [COPY, COPY, "gemm<BFloat16, MN, K>"]],
  [[17, 13, 75], { layout: "y", tight: true }, ["gemm<BFloat16, K, K>"]],

  ...Object.entries({ float32: "float", bfloat16: "BFloat16" }).flatMap(([dtype, type]) => [
    ...[
      [1, 16, 8],
      [5, 41, 1064],
      [9, 17, 264],
      [8, 16 * 193, 8],
    ].flatMap((sizes, i) =>
      [EPILOGUES[i], { bias: true, activation: "silu" }].map((epilogue) => [
        sizes,
        { layout: "y", dtype, ...epilogue },
        [`few_rows_gemm<${type}>`],
      ]),
    ),
    // A batch, in packs and out of them.
    ...Object.keys(LAYOUTS).flatMap((layout, i) =>
      [136, 13].map((n) => [
        [17, n, 72],
        { layout, dtype, batch: [2], ...EPILOGUES[i] },
        [`gemm<${type}, ${LAYOUTS[layout]}>`],
      ]),
    ),
  ]),
];

/**
 * Sets a product up, for `multiply` to compute. The operands are −1, 0 and 1, whose sums every type holds
 * exactly. Each lies within a larger matrix of NaN, and that of c is the result, so that a stray write shows.
 */
export function setUp([m, n, k], settings, device) {
  const { layout, dtype = "bfloat16", out = dtype, batch = [], bias, activation, accumulate, tight } = settings;
  const draw = (shape) => rand(shape).mul(3).to("int32").sub(1).to("float32");
  const framed = (rows, columns, type, fill = true) => {
    const within = (x) => x.slice(-2, 0, rows).slice(-1, 0, columns);
    const frame = full([...batch, rows + 1, 8 * Math.ceil(columns / 8) + 8], NaN);
    if (fill) within(frame).assign(draw([...batch, rows, columns]));
    const whole = frame.to(type).to(device);
    return [within(whole), whole];
  };
  const [majorA, majorB] = LAYOUTS[layout].split(", ");
  const input = (rows, columns) => (tight ? framed(rows, columns, dtype)[0].clone() : framed(rows, columns, dtype)[0]);
  const a = majorA === "K" ? input(m, k) : transposed(input(k, m));
  const b = majorB === "K" ? transposed(input(n, k)) : input(k, n);
  const [c, whole] = framed(m, n, out, accumulate === true);
  const operand = activation?.endsWith("Backward") ? framed(m, n, dtype)[0] : undefined;
  const allSums = full([m + 8], NaN, { dtype: out, device });
  const sums = settings.sums && allSums.slice(0, 0, m);
  const epilogue = { bias: bias && draw([n]).to(device), activation, accumulate, operand, sums };
  return { multiply: () => gemm(c, a, b, epilogue), result: [whole, allSums] };
}
