// Holds backward up just before its end, and watches the first bucket from there, without a call to MPI.
import { defineOp, ones, tensor } from "heed";
import { DataParallel, rank } from "heed/distributed";
import { Linear, Sequential } from "heed/nn";
import { download } from "../../../dist/native/launch.js";
import { observers } from "../../../dist/native/observers.js";
import { report } from "./report.js";

// Far more than MPI sends without the receiver's help.
const WIDTH = 1 << 19;
const [first, last] = [new Linear(1, 1), new Linear(1, WIDTH, { bias: false })];
const parallel = new DataParallel(new Sequential(first, last));
first.weight.assign(0);
first.bias.assign(rank + 1);

let [bucket, seen] = [undefined, undefined];
observers.timer = {
  time(kernel, args, run) {
    if (kernel === "collective") bucket ??= args[1];
    run();
  },
};

const watch = defineOp("watch", (_, x) => ({
  value: x,
  backward(dy) {
    const values = new Float32Array(WIDTH);
    for (let tries = 0; tries < 2000 && !seen?.summed; tries++) {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
      download(bucket.store, 0, values);
      seen = { summed: values.every((value) => value === 1 + 2), firstLayerDone: first.bias.grad !== null };
    }
    return [dy];
  },
}));
parallel.backward([ones([1, 1])], (x) => ({ loss: last.forward(watch(first.forward(x))).sum(), tokens: tensor(1) }));
report({ ...seen, mean: last.weight.grad.data()[0] });
