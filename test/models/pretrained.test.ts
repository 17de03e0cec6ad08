import { test } from "uvu";
import { familyCases } from "./pretrained-cases.js";

familyCases(test, "cpu");
test.run();
