// heed/plot: attention, positional encodings and training curves, as SVG or PNG.
export { type AttentionPlotOptions, plotAttention } from "./attention.js";
export { Plot } from "./plot.js";
export { type PositionsPlotOptions, plotPositions } from "./positions.js";
export { type AttentionTrace, type StackWeights, traceAttention } from "./trace.js";
export { tracePretrained } from "./trace-pretrained.js";
export { plotTraining } from "./training.js";
