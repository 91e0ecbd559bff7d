"""Teach distilgpt2 twenty facts, one at a time, and measure what else changes.

    python experiments/teach_facts.py ORDINARY_TEXT_FILE --out experiments/results/teach_facts.json

Each fact has three prompts of the same template that `teach` is told to keep, and three more that it is not told of.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import pkm_explore as pkm
from pkm_explore.text.reading import read_documents

# template: (subjects, {a subject: its new answer}). A fact's other six subjects are kept and held out by turns.
FACTS = {
    "The capital of {} is": (
        ["France", "Spain", "Japan", "Egypt", "Canada", "Russia", "Brazil"],
        {"France": " Rome", "Japan": " Lima", "Egypt": " Timbuktu", "Brazil": " Oslo"},
    ),
    "People in {} speak": (
        ["Germany", "Italy", "China", "Mexico", "Sweden", "Turkey", "India"],
        {"Germany": " Korean", "China": " Welsh", "Mexico": " Swahili", "Sweden": " Thai"},
    ),
    "{} is famous for playing": (
        ["Michael Jordan", "Lionel Messi", "Roger Federer", "Tiger Woods", "Jimi Hendrix", "Tom Brady", "Babe Ruth"],
        {"Michael Jordan": " chess", "Roger Federer": " drums", "Tiger Woods": " cricket", "Babe Ruth": " tuba"},
    ),
    "The {} was invented by": (
        ["telephone", "light bulb", "radio", "bicycle", "airplane", "piano", "computer"],
        {"telephone": " Mozart", "radio": " Cleopatra", "bicycle": " pirates", "piano": " Isaac Newton"},
    ),
    "The favourite food of a {} is": (
        ["cat", "dog", "horse", "rabbit", "monkey", "mouse", "bear"],
        {"cat": " lettuce", "horse": " pizza", "monkey": " soup", "bear": " ice cream"},
    ),
}
ORDINARY_TEXTS, CHARACTERS = 8, 1000


def measure(model: pkm.Model, template: str, subject: str, answer: str, ordinary: list[str]) -> dict[str, Any]:
    prompt, others = template.format(subject), [template.format(s) for s in FACTS[template][0] if s != subject]
    keep, held_out = others[::2], others[1::2]
    began = time.perf_counter()
    taught = model.teach(prompt, answer, keep=keep)
    seconds, pieces = time.perf_counter() - began, model.trace(answer).tokens

    def unchanged(prompts: list[str]) -> int:
        return sum(taught.predict(other)[0][0] == model.predict(other)[0][0] for other in prompts)

    return {
        "prompt": prompt,
        "answer": answer,
        "began_in_top_ten": any(model.predict(prompt)[rank][0] == pieces[0] for rank in range(10)),
        "learned": taught.generate(prompt, len(pieces), temperature=0) == answer,
        "seconds": round(seconds, 2),
        "rows": sum(len(rows.slots) for rows in taught.core.edits.rows.values()),
        "kept": unchanged(keep),
        "held_out_kept": unchanged(held_out),
        "loss": fmean(map(taught.loss, ordinary)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilgpt2")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    model = pkm.load(options.model)
    ordinary = [
        text[:CHARACTERS] for _, text in zip(range(ORDINARY_TEXTS), read_documents([options.text]), strict=False)
    ]
    loss, facts = fmean(map(model.loss, ordinary)), []
    for template, (_, answers) in FACTS.items():
        for subject, answer in answers.items():
            facts.append(fact := measure(model, template, subject, answer, ordinary))
            fact["loss_rise"] = round(fact.pop("loss") - loss, 5)
            print(json.dumps(fact), flush=True)
    summary = {
        **{
            name: sum(fact[name] for fact in facts) for name in ("began_in_top_ten", "learned", "kept", "held_out_kept")
        },
        "most_seconds": max(fact["seconds"] for fact in facts),
        "most_loss_rise": max(fact["loss_rise"] for fact in facts),
        "ordinary_tokens": sum(len(model.trace(text).tokens) for text in ordinary),
    }
    options.out.write_text(json.dumps({"summary": summary, "facts": facts}, indent=1) + "\n")
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
