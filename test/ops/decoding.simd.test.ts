import { test } from "uvu";
import { setThreads } from "../../src/index.js";
import { decodingCases } from "./decoding-cases.js";

setThreads(3);
decodingCases(test, "cpu");

test.run();
