// The speeds that heed aims for, as PyTorch's time over its own, and the limits that it keeps to.

/** The geometric mean of the ratios of the workloads that share a target must reach `ratio`. */
export interface Target {
  name: string;
  ratio: number;
  /** Or that of heed's rates must reach this share of the rate of a plain copy. */
  orOfCopy?: number;
  /** In place of PyTorch's time: heed's own in float32, or with a causal mask in place of the window. */
  over?: "float32" | "causal";
}

/** A measurement that must not exceed `most`. */
export interface Limit {
  name: string;
  most: number;
  unit: "MiB" | "×";
}

/** Whatever the mean, no one workload may fall below this ratio. */
export const FLOOR = 0.9;

interface Targets {
  attention(length: number, backward: boolean): Target;
  window?: Target;
  gemm?(rows: number): Target;
  softmax?: Target;
  overhead?: Target;
  step: Record<"tiny" | "base", Target>;
  decode?(sentences: number): Target;
  epoch?: Target;
  odd?: Target;
}

const target = (name: string, ratio: number, over?: Target["over"]): Target => ({ name, ratio, ...(over && { over }) });
const steps = (tiny: number, base: number): Targets["step"] => ({
  tiny: target("Training step, tiny", tiny),
  base: target("Training step, base", base),
});

export const TARGETS: Record<"cpu" | "cuda", Partial<Record<"float32" | "bfloat16", Targets>>> = {
  cpu: {
    float32: {
      attention: (length) =>
        length < 512 ? target("Attention, length 32", 3) : target("Attention, length 512 and up", 1.6),
      window: target("A window of 64, over heed's causal attention", 8, "causal"),
      gemm: (rows) => (rows < 1024 ? target("GEMM, 1 and 32 rows", 1.3) : target("GEMM, 1,024 rows and up", 1.1)),
      softmax: target("Softmax", 1.8),
      overhead: target("1,000 ops on 8 elements", 3),
      step: steps(2, 1.3),
      decode: (sentences) =>
        sentences === 1 ? target("Beam search, 1 sentence", 3) : target("Beam search, 32 sentences", 2),
      epoch: target("A Multi30k epoch, tiny", 2),
      odd: target("Odd sizes and other widths", 1),
    },
    // For a processor that multiplies it.
    bfloat16: {
      attention: (length) =>
        length < 512
          ? target("Attention, length 32, over heed's float32", 1.2, "float32")
          : target("Attention, length 512 and up, over heed's float32", 1.6, "float32"),
      step: steps(3, 1.8),
    },
  },
  cuda: {
    bfloat16: {
      attention: (length, backward) => {
        if (length < 512) return target("Attention, length 32", 2.5);
        return target(`Attention, length 512 and up, ${backward ? "fwd+bwd" : "fwd"}`, backward ? 0.95 : 1);
      },
      gemm: () => target("GEMM", 1),
      softmax: { ...target("Softmax", 1.4), orOfCopy: 0.85 },
      step: steps(1.5, 1.5),
      decode: () => target("Beam search", 1.5),
    },
  },
};

export const LIMITS: Record<"attention" | "step" | "resident" | "growth" | "preparation", Limit> = {
  attention: { name: "Tensors of attention at length 16,384, fwd+bwd", most: 400, unit: "MiB" },
  step: { name: "Tensors of the base step", most: 8192, unit: "MiB" },
  resident: { name: "Resident memory, training tiny", most: 600, unit: "MiB" },
  growth: { name: "Its growth after the second epoch", most: 1.05, unit: "×" },
  preparation: { name: "Time to prepare ten times the text", most: 11, unit: "×" },
};
