from dataclasses import replace

import pytest

from pkm_explore.analysis.facts import slot_facts
from pkm_explore.models.facts import Fact, Knowledge

FACTS = [
    Fact("The old fox eats", " hens", "fox"),
    Fact("owl eats", " mice", "owl"),
    Fact("A seal eats", " fish", "seal"),
]


def test_each_facts_reads_and_losses_are_those_of_its_own_trace(small, monkeypatch):
    monkeypatch.setattr(slot_facts, "SELDOM", 0.05)  # a memory this small has few slots that are read less
    core = replace(small.core, stored_knowledge=Knowledge.of_training(FACTS, None))
    for layer, index in small.indexes.items():
        reads = slot_facts.fact_reads(core, layer, index, lambda share: None)
        seldom, traces = slot_facts.seldom_read(index), small.trace([f.prompt for f in FACTS], layer)
        strong = [set(trace.slots[trace.weights >= slot_facts.LEAST_WEIGHT].tolist()) for trace in traces]
        assert 0 < len(reads.slots) < sum(trace.slots.numel() for trace in traces)
        for slot in range(small.config(layer).slots):
            expected = [place for place, slots in enumerate(strong) if slot in slots and seldom[slot]]
            assert sorted(slot_facts.readers_of(reads, slot)) == expected

    def probability(model, fact):
        losses = model.token_losses(fact.prompt + fact.answer)
        return float(losses[len(model.tokenizer.split(fact.prompt).ids) :].sum().neg().exp())

    monkeypatch.setattr(slot_facts, "LEAST_FALL", 1e-4)
    slot = small.attribute(*FACTS[0][:2]).slots[0][0]
    rows = slot_facts.resting_on(core, small.layers[0], slot, FACTS)
    assert FACTS[0] in [row.fact for row in rows]
    for fact, before, after in rows:
        expected = probability(small, fact), probability(small.silence([slot]), fact)
        assert (before, after) == pytest.approx(expected, abs=1e-4) and after < before
