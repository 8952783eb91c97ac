"""Fine-tunes distilgpt2 for a few steps, generates from it, and prints the results as JSON."""

import argparse
import json
import tempfile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "distilbert/distilgpt2"
STEPS = 4
NEW_TOKENS = 5
SENTENCES = [
    "The ferry leaves the harbour at dawn and is back before the tide turns.",
    "A slow oven and a long rest make a better loaf than any recipe does.",
    "She counted the stairs twice and got a different number each time she tried.",
    "Nobody in the village remembers who planted the walnut tree by the old mill.",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--compile", action="store_true")
options = parser.parse_args()

set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL)
tokens = tokenizer(SENTENCES, truncation=True, max_length=12)["input_ids"]

with tempfile.TemporaryDirectory() as directory:
    trainer = Trainer(
        model,
        TrainingArguments(
            directory,
            max_steps=STEPS,
            per_device_train_batch_size=2,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
            torch_compile=options.compile,
        ),
        train_dataset=[{"input_ids": each, "labels": each} for each in tokens],
    )
    trainer.train()

model.eval()
if options.compile:
    model.forward = torch.compile(model.forward, dynamic=True)
prompt = tokenizer("The ferry leaves", return_tensors="pt")
generated = model.generate(**prompt, max_new_tokens=NEW_TOKENS, min_new_tokens=NEW_TOKENS)

results = {
    "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
    "text": tokenizer.decode(generated[0]),
    "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
    "graph_breaks": sum(torch._dynamo.utils.counters["graph_break"].values()),
}
print(json.dumps(results))
