import { manualSeed } from "../../src/index.js";
import { TransformerModel } from "../../src/models/index.js";

/** A very small Transformer, whose products are still large enough for every GEMM kernel to take some. */
export function smallModel(device) {
  manualSeed(5);
  const sizes = { vocab: 24, dModel: 32, heads: 2, dFF: 64, encoderLayers: 1, decoderLayers: 1 };
  return new TransformerModel({ ...sizes, dropout: 0.1, attentionDropout: 0.1, normFirst: true }).to(device);
}

const tokens = Array.from({ length: 72 }, (_, i) => 3 + ((i * 7) % 21));
const offsets = [0, 9, 30, 31, 50, 72];

export const BATCH = { source: tokens, target: tokens, labels: tokens, sourceOffsets: offsets, targetOffsets: offsets };
