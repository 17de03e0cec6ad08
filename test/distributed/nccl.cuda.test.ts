// One rank through NCCL, which needs no MPI. NCCL is optional, so without it only its error is tested.
import { test } from "uvu";
import * as assert from "uvu/assert";
import { allReduce, broadcast, DataParallel } from "../../src/distributed/index.js";
import { world } from "../../src/distributed/world.js";
import { memory, tensor, zeros } from "../../src/index.js";
import { Adam } from "../../src/optim/index.js";
import { accumulatedStep } from "../../src/train/translation-step.js";
import { BATCH, smallModel } from "../cuda/helpers.js";
import { assertClose } from "../helpers.js";
import { scratch } from "../text/helpers.js";

process.env.TMPDIR = scratch; // where the simulator's NCCL keeps its files
world().connected = true;

zeros([1 << 20], { device: "cuda" }).dispose();

let missing: string | undefined;
try {
  allReduce(tensor(1, { device: "cuda" }));
} catch (error) {
  missing = error.message;
}

if (missing && !process.env.HEED_SIMULATE) {
  console.log("NCCL has NOT been tested");
  test("without NCCL, a collective says how to get it", () => assert.match(missing, /did not open.*Install NCCL/));
} else {
  test("the cache is given back before NCCL takes its buffers", () => assert.ok(memory("cuda").cachedBytes < 1 << 20));

  test("NCCL leaves one rank's values as they are", () => {
    for (const dtype of ["float32", "bfloat16", "int32"]) {
      const x = tensor([1, -2, 3], { dtype, device: "cuda" });
      for (const reduction of ["sum", "max", "min"]) allReduce(x, reduction);
      assert.equal(broadcast(x).toArray(), [1, -2, 3]);
    }
  });

  test("steps whose gradients go through NCCL learn as plain ones do, when recorded and when replayed", () => {
    const losses = (wrap) => {
      const model = smallModel("cuda");
      const [adam, parallel] = [new Adam(model.parameters(), { lr: 1e-2 }), wrap(model)];
      return [0, 1, 2].map(() => accumulatedStep(model, adam, [BATCH], { labelSmoothing: 0.1, parallel }).item());
    };
    assertClose(
      losses((model) => new DataParallel(model)),
      losses(() => undefined),
      { rtol: 1e-4 },
    );
  });
}

test.run();
