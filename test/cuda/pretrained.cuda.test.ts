import { test } from "uvu";
import { familyCases } from "../models/pretrained-cases.js";

familyCases(test, "cuda");
test.run();
