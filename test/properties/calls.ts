// A good call of everything that heed, heed/nn and heed/optim export. junk.ts spoils their arguments.
import * as heed from "../../src/index.js";
import * as nn from "../../src/nn/index.js";
import * as optim from "../../src/optim/index.js";

const classes = { ...nn, ...optim };

/** Each is [name, a function that makes fresh arguments, what to call with them]. Methods go by `Class.method`. */
export function callsOn(device) {
  const x = (...shape) => heed.randn(shape, { device, requiresGrad: true });
  const plain = (...shape) => heed.randn(shape, { device });
  const ids = (...values) => heed.tensor(values, { dtype: "int32", device });
  const yes = (...shape) => heed.full(shape, true, { device });
  const made = { dtype: "float32", device, requiresGrad: false };
  const loss = { labelSmoothing: 0.1, ignoreIndex: 0, reduction: "mean" };
  const scores = { causal: true, window: 2, softcap: 3, dropout: 0.1, scale: 1 };
  const hidden = () => ({ ...scores, mask: yes(3, 3), keyLengths: [2] });
  const packed = { queryOffsets: [0, 1, 3], keyOffsets: [0, 2, 3], maxQueryLength: 2, maxKeyLength: 2 };
  const heads = () => x(1, 2, 3, 4);
  const work = () => x(2).exp();
  const learned = () => Object.assign(x(2, 2), { grad: plain(2, 2) });

  const functions = (module, table) =>
    Object.entries(table).flatMap(([names, args]) => names.split(" ").map((name) => [name, args, module[name]]));
  const methods = (name, make, table) =>
    Object.entries(table).flatMap(([keys, args]) =>
      keys.split(" ").map((key) => [`${name}.${key}`, args, (...given) => make()[key](...given)]),
    );
  const onTensor = (name, args, call = (self, ...rest) => self[name](...rest)) => [
    `Tensor.${name}`,
    args,
    (self, ...rest) => (self instanceof heed.Tensor ? call(self, ...rest) : undefined),
  ];
  /** Its constructor, followed by a good call; and each of those calls, on a good module. */
  const module = (name, args, ...inputs) => {
    const build = (...given) => new classes[name](...given).to(device);
    const good = build(...args);
    const forward = (...given) => good.forward(...given);
    return [
      [name, () => args, (...given) => build(...given).forward(...inputs[0]())],
      ...inputs.map((input) => [`${name}.forward`, input, forward]),
    ];
  };
  const optimizer = (name, options) => [
    [name, () => [[learned(), learned()], options], (...given) => new classes[name](...given).step()],
    [
      name,
      () => [[{ params: [learned()], lr: 0.1, weightDecay: 0 }]],
      (...given) => new classes[name](...given).step(),
    ],
    ...methods(name, () => new classes[name]([learned()], options), {
      "step zeroGrad stateDict": () => [],
      loadStateDict: () => [new classes[name]([learned()], options).stateDict()],
    }),
  ];

  const layer = { dModel: 4, heads: 2, dFF: 4 };
  const styled = { ...layer, dropout: 0.1, attentionDropout: 0.1, activationDropout: 0.1, activation: "gelu" };
  const attending = [
    () => [x(1, 3, 4), x(1, 3, 4), { causal: true, mask: yes(3, 3), keyLengths: [2] }],
    () => [x(3, 4), x(3, 4), packed],
    () => [x(1, 2, 4), x(1, 3, 4), { keyLengths: [2], cache: new nn.KeyValueCache() }],
  ];
  const encoding = [
    () => [x(1, 3, 4), { lengths: [2], mask: yes(3, 3), causal: true, cache: new nn.KeyValueCache() }],
    () => [x(3, 4), { offsets: [0, 1, 3], maxLength: 2 }],
  ];
  const decoding = [
    () => [x(1, 3, 4), x(1, 2, 4), { memoryLengths: [1], memoryMask: yes(3, 2) }],
    () => [x(3, 4), x(2, 4), { offsets: [0, 1, 3], memoryOffsets: [0, 1, 2], maxMemoryLength: 1 }],
  ];
  const placing = [
    () => [x(3, 4), { offsets: [0, 1, 3], start: 1 }],
    () => [x(2, 4), { positions: ids(0, 1), maxLength: 2 }],
  ];
  const stacked = [4, 2, { layers: 1, bidirectional: false, dropout: 0.1 }];
  const filled = () => {
    const [cache, input] = [new nn.KeyValueCache(), plain(2, 1, 4)];
    heed.noGrad(() => new nn.MultiHeadAttention(layer).to(device).forward(input, input, { cache }));
    return cache;
  };

  return [
    ...functions(heed, {
      tensor: () => [[[1, 2], new Float32Array(2)], { ...made, shape: [4] }],
      "zeros ones rand randn": () => [[2, 3], made],
      full: () => [[2, 3], 1, made],
      arange: () => [0, 3, 1, made],
      "eye randperm": () => [3, made],
      linspace: () => [0, 1, 3, made],
      randint: () => [0, 3, [2], made],
      "zerosLike onesLike": () => [x(2), made],
      multinomial: () => [plain(2, 3).exp(), 2, { replacement: true }],
      "sign floor ceil round rsqrt erf log1p expm1 softplus isNaN isFinite": () => [x(2)],
      allClose: () => [x(2), x(2), { rtol: 0.1, atol: 0.1, equalNaN: true }],
      "variance std": () => [x(2, 3), [1], { correction: 0, keepDims: true }],
      "argmax argmin": () => [x(2, 3), 1, { keepDims: true }],
      sort: () => [x(2, 3), 1, { descending: false }],
      scatterAdd: () => [x(3), 0, ids(0, 2), x(2)],
      maskedFill: () => [x(2, 3), yes(3), 1],
      maskedSelect: () => [x(2, 3), yes(3)],
      pad: () => [x(2, 3), 1, 1, 1, 0],
      flip: () => [x(2, 3), [1]],
      flatten: () => [x(2, 3), 0, 1],
      chunk: () => [x(2, 3), 2, 1],
      repeatInterleave: () => [x(2, 3), [1, 2], 0],
      einsum: () => ["ij,jk->ik", x(2, 3), x(3, 2)],
      "mseLoss binaryCrossEntropy": () => [x(2), plain(2), { reduction: "sum" }],
      klDivergence: () => [x(2), plain(2), { reduction: "sum", logTarget: true }],
      "neg abs exp log sqrt sin cos tanh sigmoid relu silu clone contiguous keep": () => [x(2, 3)],
      "add sub mul div pow maximum minimum eq ne lt le gt ge": () => [x(2, 3), x(3)],
      "logicalAnd logicalOr": () => [yes(2, 3), yes(3)],
      gelu: () => [x(2, 3), { approximate: "tanh" }],
      gate: () => [x(2, 4), "silu"],
      clamp: () => [x(2, 3), { min: x(3), max: 1 }],
      indexSelect: () => [x(2, 3), 1, ids(0, 2)],
      rmsNorm: () => [x(2, 3), x(3), { eps: 1e-5 }],
      rotary: () => [x(2, 1, 4), ids(0, 2), { interleaved: true, frequencies: plain(2) }],
      logicalNot: () => [yes(3)],
      where: () => [yes(3), x(2, 3), x(3)],
      "sum mean max min logSumExp norm any all": () => [x(2, 3), [1], { keepDims: true }],
      "cumsum tril triu topk squeeze unsqueeze softmax logSoftmax": () => [x(2, 3), 1],
      "reshape expand": () => [x(2, 3), [2, -1]],
      permute: () => [x(2, 3), [1, 0]],
      transpose: () => [x(2, 3), 0, 1],
      slice: () => [x(2, 3), 1, 0, 2, 1],
      split: () => [x(2, 3), [1, 2], 1],
      "concat stack": () => [[x(2, 3), x(2, 3)], 1],
      to: () => [x(2, 3), "bfloat16"],
      gather: () => [x(3), 0, ids(0, 2)],
      embedding: () => [x(3, 2), ids(0, 2)],
      oneHot: () => [ids(0, 2), 3],
      matmul: () => [x(2, 3), x(3, 2)],
      linear: () => [x(2, 3), x(3, 3), x(3), { activation: "relu" }],
      layerNorm: () => [x(2, 3), x(3), x(3), { eps: 1e-5 }],
      dropout: () => [x(2, 3), 0.5],
      dropoutAdd: () => [x(2, 3), x(2, 3), 0.5],
      crossEntropy: () => [x(2, 3), ids(0, 2), { ...loss, weight: plain(3) }],
      linearCrossEntropy: () => [x(2, 3), x(3, 3), ids(0, 2), loss],
      attention: () => [heads(), heads(), heads(), hidden()],
      attentionWeights: () => [heads(), heads(), hidden()],
      packedAttention: () => [x(3, 2, 4), x(3, 2, 4), x(3, 2, 4), { ...scores, ...packed, mask: yes(2, 2) }],
      "scope noGrad unfused profile": () => [work],
      autocast: () => ["bfloat16", work],
      grad: () => {
        const input = x(2);
        return [input.exp(), [input], { gradient: plain(2), retainGraph: true }];
      },
      checkpoint: () => [work],
      gradcheck: () => [
        heed.exp,
        [heed.ones([1], { dtype: "float64", requiresGrad: true })],
        { eps: 1e-6, atol: 1e-5 },
      ],
      "manualSeed setThreads": () => [1],
      setRngState: () => [{ seed: 1, calls: 0 }],
      memory: () => [device],
      "getRngState info synchronize resetPeakMemory": () => [],
      releaseMemory: () => [device],
    }),
    [
      "capture",
      () => [(a) => [a, plain(2).exp()], plain(2)],
      (fn, a) => {
        using step = heed.capture(fn);
        return [step(a), step(a)].length;
      },
    ],
    [
      "defineOp",
      () => ["defineOp", (_, a) => ({ value: a, backward: (dy) => [dy] }), x(2)],
      (name, define, a) => heed.defineOp(name, define)(a),
    ],
    [
      "defineOp",
      () => [plain(2), plain(2), plain(2)],
      (value, saved, dx) => {
        const op = heed.defineOp("defineOp", (context) => ({
          saved: context.save(saved),
          value,
          backward: () => [dx],
        }));
        return op(x(2));
      },
    ],
    ["Tensor", () => [1], (given) => given === 1 || new heed.Tensor(given)],
    ...["data", "item", "toArray", "toJSON", "toString", "detach", "dispose"].map((name) =>
      onTensor(name, () => [x(1)]),
    ),
    onTensor("backward", () => [work(), plain(2), { createGraph: true, retainGraph: true }]),
    onTensor("retainGrad", () => [work()]),
    onTensor("assign", () => [plain(2, 3), plain(3)]),
    ...["grad", "requiresGrad"].map((name) =>
      onTensor(
        name,
        () => [x(2), plain(2)],
        (self, value) => void Object.assign(self, { [name]: value })[name],
      ),
    ),

    ...functions(nn, {
      parameter: () => [plain(2)],
      splitHeads: () => [x(2, 6), [2, 1]],
      joinHeads: () => [x(2, 3, 2)],
      attend: () => {
        const layout = nn.SequenceLayout.of(plain(1, 3), { lengths: [2] });
        const options = { ...scores, layout, mask: yes(3, 3), bias: x(2, 3), onWeights: () => {} };
        return [x(1, 3, 2, 4), x(1, 3, 1, 4), x(1, 3, 1, 4), options];
      },
      projectMemory: () => [x(1, 2, 4), { memoryLayout: nn.SequenceLayout.of(plain(1, 2)) }, () => [x(1, 2, 1, 4)]],
    }),
    ...(device === "cpu" ? functions(nn, { packWeights: () => [new nn.Linear(2, 2), { weights: "int8" }] }) : []),
    ...methods("init", () => nn.init, {
      uniform: () => [x(2, 2), { low: 0, high: 1 }],
      normal: () => [x(2, 2), { mean: 0, std: 1 }],
      constant: () => [x(2, 2), { value: 1 }],
      "xavier kaiming": () => [x(2, 2), { gain: 1, distribution: "normal" }],
    }),
    ...[
      { lengths: [1, 2], cache: filled() },
      { offsets: [0, 1, 2], maxLength: 1 },
    ].map((options) => [
      "SequenceLayout.of",
      () => [plain(2, 2), options],
      (...given) => nn.SequenceLayout.of(...given).positions,
    ]),
    ...methods("SequenceLayout", () => nn.SequenceLayout.of(plain(3), { offsets: [0, 1, 3] }), {
      pad: () => [x(3, 2)],
      unpad: () => [x(2, 2, 2)],
      at: () => [x(3, 2), -1],
    }),
    ...methods("Module", () => new nn.Sequential(new nn.Dropout()), {
      "namedModules zeroGrad toString": () => [],
      onForward: () => [() => {}],
      setModule: () => ["layers.0", new nn.Dropout()],
    }),
    ...methods("Module", () => new nn.Linear(2, 2).to(device), {
      "parameters namedParameters stateDict eval": () => [],
      train: () => [true],
      to: () => ["bfloat16"],
      loadStateDict: () => [new nn.Linear(2, 2).stateDict(), { strict: true }],
    }),
    ...methods("KeyValueCache", filled, { reorder: () => [[1, 0]], dispose: () => [], pass: () => [work] }),
    ...module("Linear", [3, 2, { bias: true }], () => [x(2, 3), { activation: "relu" }]),
    ...module("RMSNorm", [3, { eps: 1e-5 }], () => [x(2, 3)]),
    ...module("GatedFeedForward", [{ dModel: 4, dFF: 4, bias: true }], () => [x(2, 4)]),
    ...module("Embedding", [3, 2, { paddingIndex: 0 }], () => [ids(0, 2)]),
    ...module("LayerNorm", [3, { eps: 1e-5 }], () => [x(2, 3)]),
    ...module("Dropout", [0.5], () => [x(2, 3)]),
    ...module("Sequential", [heed.relu, [heed.tanh]], () => [x(2, 3)]),
    ...module("FeedForward", [{ dModel: 4, dFF: 4, activation: "relu", dropout: 0 }], () => [x(2, 4)]),
    ...module("AddNorm", [{ dModel: 4, dropout: 0.1, normFirst: false }], () => [x(2, 4), heed.relu]),
    ...module("SinusoidalPositions", [4], ...placing),
    ...module("LearnedPositions", [8, 4], ...placing),
    ...module("MultiHeadAttention", [{ dModel: 4, heads: 2, dropout: 0.1 }], ...attending),
    ...module("AdditiveAttention", [{ dModel: 4, dMemory: 4, dHidden: 2 }], ...attending),
    ...module("GRU", stacked, () => [x(1, 2, 4), { lengths: [1], hidden: x(1, 1, 2) }]),
    ...module("LSTM", stacked, () => [x(2, 4), { offsets: [0, 2], hidden: x(1, 1, 2), cell: x(1, 1, 2) }]),
    ...module(
      "Conv1d",
      [4, 2, 2, { padding: "causal", stride: 1, dilation: 1, bias: true }],
      () => [x(1, 3, 4), { lengths: [2], before: x(1, 1, 4) }],
      () => [x(3, 4), { offsets: [0, 1, 3] }],
    ),
    ...module("TransformerEncoderLayer", [styled], ...encoding),
    ...module("TransformerDecoderLayer", [layer], ...decoding),
    ...module("TransformerEncoder", [{ ...layer, layers: 1, finalNorm: true }], encoding[1]),
    ...module("TransformerDecoder", [{ ...layer, layers: 1 }], decoding[0]),
    ...module(
      "Transformer",
      [{ ...layer, encoderLayers: 1, decoderLayers: 1 }],
      () => [x(1, 3, 4), x(1, 2, 4), { sourceLengths: [2] }],
      () => [x(3, 4), x(2, 4), { sourceOffsets: [0, 3], targetOffsets: [0, 2], maxSourceLength: 3 }],
    ),

    ...optimizer("SGD", { lr: 0.1, momentum: 0.9, weightDecay: 0.1 }),
    ...optimizer("Adam", { lr: 0.1, betas: [0.9, 0.98], eps: 1e-9, weightDecay: 0.1 }),
    ...optimizer("Muon", { lr: 0.1, momentum: 0.9, weightDecay: 0.1, precision: "bfloat16" }),
    ...optimizer("AdamW", { lr: 0.1, weightDecay: 0.1 }),
    ...functions(optim, {
      clipGradNorm: () => [[learned(), learned()], 1],
      "cosine linearDecay": () => [{ peak: 1, warmup: 2, steps: 4, end: 0.1 }],
      noam: () => [{ dModel: 4, warmup: 2 }],
      inverseSqrt: () => [{ peak: 1, warmup: 2 }],
    }),
    [
      "StateAverage.add",
      () => [new Map([["a", plain(2)]]), new Map([["a", plain(2)]])],
      (first, second) => new optim.StateAverage().add(first).add(second).state,
    ],
  ];
}
