"""Ways to rank the slots that a token or a word reads."""

import pytest

from pkm_explore.analysis.reading.token_report import report_token


@pytest.mark.parametrize("text", ["A lion is larger", "She sailed from the United", "the Second World"])
def test_the_order_by_effect_is_that_of_measuring_every_slot(tiny, text):
    trace = tiny.trace(text)
    found = report_token(tiny.slots(), trace.ids, trace, len(trace.ids) - 1, "effect").found[:5]
    every_slot = [slot for slot, _ in trace.strongest(-1)]
    measured = tiny.slot_effects(text, int(tiny.log_probabilities(text).argmax()), every_slot)
    best = sorted(measured, key=lambda row: -row.effect)[:5]
    assert [(row.slot, row.score) for row in found] == [(row.slot, pytest.approx(row.effect, abs=1e-4)) for row in best]


def test_a_word_is_never_taken_for_one_of_its_pieces_and_always_reads_slots(tiny):
    slots = tiny.slots()
    assert slots.word_tokens("1234") == slots.word_tokens(" ") == []
    assert {tiny.tokenizer.vocabulary[token].strip().lower() for token in slots.word_tokens("river")} == {"river"}
    assert slots.read_by("larger")[0].slot == 1635  # the slot that the index knows for it
    assert len(slots.read_by("xylophone", 5)) == 5
