import { test } from "uvu";
import { captureCases } from "./capture-cases.js";

captureCases(test, "cpu");

test.run();
