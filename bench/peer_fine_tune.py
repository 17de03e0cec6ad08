"""One fine-tuning run in transformers and peft, with the recipe in its argument. It prints what fine-tune-run.js does."""
import json
import random
import re
import sys
import time

import torch
import transformers
from peft import LoraConfig, get_peft_model

run = json.loads(sys.argv[1])
kind, IGNORED, BLOCK = run["kind"], -100, 256
torch.manual_seed(run["seed"])
random.seed(run["seed"])
tokenizer = transformers.AutoTokenizer.from_pretrained(run["fineTune"])
texts = [open(path, encoding="utf-8").read() for path in run["files"]]
tables = [[line.split("\t") for line in text.splitlines()] for text in texts]
labels = sorted({row[1] for row in tables[0]}) if kind == "labelled" else []


def examples(text, table):
    if kind == "labelled":
        return [(tokenizer(source).input_ids, [labels.index(label)]) for source, label in table]
    if kind == "pairs":
        return [(tokenizer(run["prefix"] + a).input_ids, tokenizer(text_target=b).input_ids) for a, b in table]
    ids = tokenizer(text).input_ids + [tokenizer.eos_token_id]
    return [(ids[at : at + BLOCK + 1],) * 2 for at in range(0, len(ids) - 1, BLOCK)]


def batches(all_examples, count):
    """As many as heed has in an epoch, of equal tokens. They are sorted by length, so that little is padding."""
    ordered = sorted(random.sample(all_examples, len(all_examples)), key=lambda each: len(each[0]))
    total, done, groups = sum(len(source) for source, _ in ordered), 0, [[] for _ in range(count)]
    for each in ordered:
        groups[done * count // total].append(each)
        done += len(each[0])
    return random.sample([group for group in groups if group], sum(map(bool, groups)))


def forward(batch):
    def padded(lists, value):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in lists], True, value)

    sources, targets = zip(*batch)
    mask, wanted = padded([[1] * len(each) for each in sources], 0), padded(targets, IGNORED)
    with torch.autocast("cpu", torch.bfloat16, enabled=run["dtype"] == "bfloat16"):
        inputs = dict(input_ids=padded(sources, 0), attention_mask=None if mask.all() else mask, labels=wanted)
        output = model(**inputs, **({} if labels else {"use_cache": False}))
    return output, wanted[:, 1:] if kind == "text" else wanted


train, valid = map(examples, texts, tables)
auto, task = {
    "labelled": (transformers.AutoModelForSequenceClassification, "SEQ_CLS"),
    "pairs": (transformers.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM"),
    "text": (transformers.AutoModelForCausalLM, "CAUSAL_LM"),
}[kind]
model = auto.from_pretrained(run["fineTune"], dtype=torch.float32, **({"num_labels": len(labels)} if labels else {}))
if run.get("lora"):
    model = get_peft_model(model, LoraConfig(r=run["lora"], lora_alpha=run["lora"], task_type=task))
learned = [x for x in model.parameters() if x.requires_grad]
groups = [{"params": [x for x in learned if (x.dim() > 1) == decays], "weight_decay": 0.01 * decays} for decays in (True, False)]
optimizer = torch.optim.AdamW(groups, lr=run["lr"], betas=(0.9, 0.98), eps=1e-9, fused=True)
steps, warmup = run["steps"], run["warmup"]
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: min((done + 1) / warmup, (steps - done) / (steps + 1 - warmup)))

model.train()
began = time.perf_counter()
for _ in range(run["epochs"]):
    for batch in batches(train, steps // run["epochs"]):
        forward(batch)[0].loss.backward()
        torch.nn.utils.clip_grad_norm_(learned, 1, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
seconds = time.perf_counter() - began

model.eval()
loss = count = right = 0
with torch.no_grad():
    for batch in batches(valid, max(1, steps // run["epochs"] // 9)):
        output, wanted = forward(batch)
        counted = int((wanted != IGNORED).sum())
        loss, count = loss + counted * float(output.loss), count + counted
        right += int((output.logits.argmax(-1) == wanted[:, 0]).sum()) if labels else 0
peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
print(json.dumps({"seconds": seconds, "peak": peak, "validLoss": loss / count, **({"validAccuracy": right / count} if labels else {})}))
