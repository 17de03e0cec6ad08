// The gradient-check table: at least one row for each differentiable op and each module.
import { attentions } from "./attention.js";
import { elementwise } from "./elementwise.js";
import { modules } from "./modules.js";
import { products } from "./products.js";
import { reductions } from "./reductions.js";
import { rivals } from "./rivals.js";
import { shapes } from "./shapes.js";

export const table = [...elementwise, ...shapes, ...reductions, ...products, ...attentions, ...modules, ...rivals];

/** The exports of heed, heed/nn and heed/models that have no gradient to check. Every other one needs a row. */
export const NOT_DIFFERENTIABLE = [
  ...["eq", "ne", "lt", "le", "gt", "ge", "logicalAnd", "logicalOr", "logicalNot", "argmax", "oneHot"],
  ...["argmin", "any", "all", "isNaN", "isFinite", "allClose", "zerosLike", "onesLike", "eye", "linspace"],
  ...["randint", "randperm", "multinomial"],
  ...["Tensor", "tensor", "zeros", "ones", "full", "arange", "rand", "randn"],
  ...[
    "defineOp",
    "gradcheck",
    "noGrad",
    "unfused",
    "autocast",
    "scope",
    "keep",
    "manualSeed",
    "getRngState",
    "setRngState",
  ],
  ...["info", "memory", "resetPeakMemory", "setThreads", "synchronize", "capture", "profile"],
  ...["Module", "TranslationModel", "parameter", "KeyValueCache", "PRESETS"],
  ...["SequenceLayout", "init", "packWeights", "grad", "checkpoint", "releaseMemory"],
];
