// heed/distributed in one process. The tests under mpirun are the *.mpi.test.ts files.
import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "uvu";
import * as assert from "uvu/assert";
import { allReduce, broadcast, DataParallel, localDevice, localRank, rank, size } from "../../src/distributed/index.js";
import { launchedAs } from "../../src/distributed/world.js";
import { defineOp, ones, randn, scope, tensor } from "../../src/index.js";
import { MPI_LIBRARY } from "../../src/native/addon.js";
import { Linear, Sequential } from "../../src/nn/index.js";
import { assertClose, assertThrows, leakedBy } from "../helpers.js";
import { scratch, writeScratch } from "../text/helpers.js";
import { MAIN, start } from "./helpers.js";

const gradientsOf = (model) => model.parameters().flatMap((x) => [...x.grad.data()]);
const squares = (model) => (x) => ({ loss: model.forward(x).pow(2).mean(), tokens: x.shape[0] });

test("a process that mpirun did not start is the only rank, and has not loaded MPI", () => {
  assert.equal([rank, size, localRank, localDevice("cuda:1")], [0, 1, 0, "cuda:1"]);
  assert.equal(broadcast(allReduce(tensor([1, 2]))).toArray(), [1, 2]);
  if (process.platform === "linux") assert.not.match(readFileSync("/proc/self/maps", "utf8"), /libmpi|heed-mpi/);
});

test("each launcher's ranks are told from a task that is alone", () => {
  for (const [env, expected] of [
    [{ PMIX_RANK: "0", SLURM_STEP_NUM_TASKS: "4" }, { size: 4 }],
    [{ PMIX_RANK: "0", SLURM_STEP_NUM_TASKS: "1" }, undefined],
    [{ SLURM_STEP_NUM_TASKS: "4" }, undefined],
    [{ PMIX_RANK: "3" }, { rank: 3 }],
    [{ PMI_SIZE: "2" }, { size: 2 }],
    [{ PMI_SIZE: "1" }, undefined],
    [{ OMPI_COMM_WORLD_SIZE: "1", PMIX_RANK: "0", SLURM_STEP_NUM_TASKS: "4" }, { size: 1 }],
  ]) {
    assert.equal(launchedAs(env), expected);
  }
});

for (const dtype of ["float32", "float64", "bfloat16"]) {
  test(`batches of unequal size give the loss and the gradient of one large batch, in ${dtype}`, () => {
    const layer = new Linear(3, 3);
    const model = new Sequential(layer, new Linear(3, 3), layer).to(dtype);
    const x = randn([7, 3], { dtype });
    const { loss } = squares(model)(x);
    loss.backward();
    const expected = [loss.item(), ...gradientsOf(model)];
    const found = new DataParallel(model, { bucketBytes: 1 }).backward(x.split([1, 6]), squares(model));
    const tolerance = { float32: 1e-5, float64: 1e-12, bfloat16: 0.05 }[dtype] * Math.max(...expected.map(Math.abs));
    assertClose([found.item(), ...gradientsOf(model)], expected, { atol: tolerance, rtol: 0 });
    assert.ok(model.parameters().every((each) => each.grad.dtype === dtype));
  });
}

test("no batch gives zeros, a frozen parameter gets no gradient, and nothing leaks", () => {
  const model = new Linear(2, 1);
  const parallel = new DataParallel(model);
  model.bias.requiresGrad = false;
  assert.is(parallel.backward([], squares(model)).item(), 0);
  assert.equal([model.weight.grad.toArray(), model.bias.grad], [[[0, 0]], null]);
  const step = () => {
    scope(() => void parallel.backward([ones([3, 2])], squares(model)));
    model.weight.grad.dispose();
  };
  assert.is(leakedBy(step), 0);
});

test("bad arguments are named", () => {
  const model = new Linear(1, 1);
  const parallel = new DataParallel(model);
  const loss = () => model.forward(ones([1, 1])).sum();
  const later = loss();
  const nesting = defineOp("nesting", (_, x) => ({ value: x, backward: (dy) => later.backward() ?? [dy] }));
  const nested = () => model.forward(nesting(ones([1, 1], { requiresGrad: true }))).sum();
  for (const [call, pattern] of [
    [() => allReduce([1]), /allReduce: expected a tensor/],
    [() => allReduce(ones([1]), "mean"), /expected "sum", "max" or "min", got "mean"/],
    [() => allReduce(tensor(true)), /bool cannot be reduced/],
    [() => allReduce(ones([1]).expand([2])), /broadcast view/],
    [() => broadcast(ones([1]), 1), /root must be a rank from 0 to 0, got 1/],
    [() => new DataParallel(model.parameters()), /expected a Module/],
    [() => new DataParallel(model, { bucketBytes: 0 }), /bucketBytes must be a whole number/],
    [() => parallel.backward(loss()), /expected an array of batches/],
    [() => parallel.backward([0], loss), /must return { loss, tokens }/],
    [() => parallel.backward([0], () => ({ loss: ones([2]), tokens: 1 })), /loss must be .* got \[2\]/],
    [() => parallel.backward([0], () => ({ loss: loss(), tokens: -1 })), /tokens must be .* got -1/],
    [() => parallel.backward([0], () => ({ loss: nested(), tokens: 1 })), /nested backward/],
  ]) {
    assertThrows(call, pattern);
  }
});

test("under mpirun, a build without MPI, or whose MPI has gone, says how to rebuild and trains nothing", async () => {
  const [addon, out] = [join(scratch, "heed.node"), join(scratch, "model")];
  copyFileSync(join(MPI_LIBRARY, "../heed.node"), addon);
  const command = [process.execPath, MAIN, "train", "--pairs", writeScratch("pairs.tsv", "a\tb\n"), "--out", out];
  for (const cause of [/built without MPI/, /MPI did not start .*heed-mpi.so/]) {
    const { status, stderr } = await start(command, { HEED_ADDON: addon, OMPI_COMM_WORLD_SIZE: "2" }).ended;
    assert.equal([status, existsSync(out)], [1, false]);
    for (const pattern of [cause, /HEED_MPI=1 npm rebuild heed/]) assert.match(stderr, pattern);
    writeScratch("heed-mpi.so", "");
  }
});

test.run();
