// The paper's equations on plain arrays, for one sentence: a matrix is an array of rows. Modules only lend weights.

const dot = (a, b) => a.reduce((sum, x, i) => sum + x * b[i], 0);
const columns = (x, start, count) => x.map((row) => row.slice(start, start + count));

export const add = (a, b) => a.map((row, i) => row.map((x, j) => x + b[i][j]));

export function affine(x, { weight, bias }) {
  const [w, b] = [weight.toArray(), bias?.toArray()];
  return x.map((row) => w.map((unit, j) => dot(row, unit) + (b?.[j] ?? 0)));
}

/** Equation 1. */
function attend(q, k, v, causal) {
  return q.map((query, i) => {
    const weights = k.map((key, j) => (causal && j > i ? 0 : Math.exp(dot(query, key) / Math.sqrt(key.length))));
    const total = weights.reduce((a, b) => a + b);
    return v[0].map((_, c) => weights.reduce((sum, weight, j) => sum + weight * v[j][c], 0) / total);
  });
}

/** Section 3.2.2. */
export function multiHead({ qkv, output, heads }, x, memory, causal = false) {
  const [d, width] = [x[0].length, x[0].length / heads];
  const [own, other] = [affine(x, qkv), affine(memory, qkv)];
  const results = Array.from({ length: heads }, (_, h) => {
    const [q, k, v] = [own, other, other].map((rows, part) => columns(rows, part * d + h * width, width));
    return attend(q, k, v, causal);
  });
  return affine(
    x.map((_, i) => results.flatMap((head) => head[i])),
    output,
  );
}

/** Equation 2. */
export function feedForward({ inner, outer }, x, activation = (h) => Math.max(0, h)) {
  return affine(
    affine(x, inner).map((row) => row.map(activation)),
    outer,
  );
}

function layerNorm({ weight, bias }, x) {
  const [gain, shift] = [weight.toArray(), bias.toArray()];
  return x.map((row) => {
    const centred = row.map((h) => h - row.reduce((a, b) => a + b) / row.length);
    const deviation = Math.sqrt(dot(centred, centred) / row.length + 1e-5);
    return centred.map((h, j) => (h / deviation) * gain[j] + shift[j]);
  });
}

/** Section 3.1, and its pre-norm variant. */
export function addNorm({ norm }, x, sublayer, normFirst) {
  return normFirst ? add(x, sublayer(layerNorm(norm, x))) : layerNorm(norm, add(x, sublayer(x)));
}

/** Section 3.5. */
export function sinusoids(length, d, start = 0) {
  const row = (position) =>
    Array.from({ length: Math.ceil(d / 2) }, (_, i) => position / 10000 ** ((2 * i) / d))
      .flatMap((angle) => [Math.sin(angle), Math.cos(angle)])
      .slice(0, d);
  return Array.from({ length }, (_, i) => row(start + i));
}

/** Figure 1, between the embeddings and the output layer. */
export function transformer({ encoder, decoder }, source, target, normFirst) {
  let memory = source;
  for (const layer of encoder.layers) {
    memory = addNorm(layer.addNorm1, memory, (h) => multiHead(layer.selfAttention, h, h), normFirst);
    memory = addNorm(layer.addNorm2, memory, (h) => feedForward(layer.feedForward, h), normFirst);
  }
  if (normFirst) memory = layerNorm(encoder.norm, memory);
  let x = target;
  for (const layer of decoder.layers) {
    x = addNorm(layer.addNorm1, x, (h) => multiHead(layer.selfAttention, h, h, true), normFirst);
    x = addNorm(layer.addNorm2, x, (h) => multiHead(layer.crossAttention, h, memory), normFirst);
    x = addNorm(layer.addNorm3, x, (h) => feedForward(layer.feedForward, h), normFirst);
  }
  return normFirst ? layerNorm(decoder.norm, x) : x;
}
