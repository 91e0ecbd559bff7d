import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.analysis.labels.label import PARTIAL, can_be_named, is_fit, unfit_words
from pkm_explore.analysis.labels.triggers import NO_PATTERN, SampledRead, fires_on
from pkm_explore.analysis.slot_index import indexing
from pkm_explore.analysis.slot_index.index_file import index_files, indexes_from
from pkm_explore.models.files import unpack


def named(*passages, rates=None):
    """What a slot fires on, if it reads the bracketed token of each passage equally."""
    text, reads = "", []
    for passage in passages:
        before, token = passage.removesuffix("]").split("[")
        text += before + token
        reads.append(SampledRead(len(text) - len(token), len(text), 1 / len(passages)))
        text += "\0"
    return fires_on(text, reads, rates or {})


def test_a_phrase_grows_as_far_as_the_reads_share_it():
    assert named(*(f"{verb} at the age[ of]" for verb in ("died", "left", "wed", "won"))) == "at the age of"
    assert named(*["some[ of]", "many[ of]"] * 3) == "some of, many of"
    assert named(*["to New Zeal[and]", "in New Zeal[and]"] * 2) == "New Zealand"
    assert named(*["是日本的首[都]", "中国的首[都]"] * 2) == "的首都"
    assert named(*["Yes, sir.[ The]"] * 4) == "The"
    assert named("a cup[ of]", "a cup[ of]", "king[ of]", "out[ of]") == "of"


def test_a_common_token_or_a_scatter_of_tokens_is_not_named():
    assert named(*["[ the]"] * 4, *["[ arm]", "[ leg]"] * 3, rates={"the": 0.3}) == "arm, leg, …"
    assert named(*(f"[ {number}]" for number in range(40))) == NO_PATTERN


def test_a_listed_word_is_neither_named_nor_part_of_a_phrase():
    word = min(word for word in unfit_words() if word.isalpha() and len(word) == 5)
    assert named(*[f"[ {word.capitalize()}]"] * 4) == NO_PATTERN
    assert named(*[f"the {word}[ was]"] * 4) == "was"
    assert is_fit("a classic analysis of Scunthorpe")


def test_promoted_tokens_came_next_and_are_pushed_up(small, documents):
    model = small.index(documents[:10])
    followed = set()
    for trace in (small.trace(document, layer=2) for document in documents[:10]):
        for slots, following in zip(trace.slots.flatten(1).tolist(), trace.ids[1:], strict=False):
            followed.update((slot, following) for slot in slots)
    promoted = [(slot, token) for slot, name in enumerate(model.indexes[2].names) for token in name.promoted]
    assert len(promoted) > 20 and set(promoted) <= followed
    logits = small.network.unembedding(small.network.final_norm(small.core.memories[2].values.weight))
    assert all(logits[slot, token] > logits[slot].mean() for slot, token in promoted)


def test_cutting_the_text_on_the_way_changes_no_label(small, documents, monkeypatch):
    for name, size in {"GROUP": 1, "MOST_EVIDENCE": 4, "STRONGEST": 1, "SAMPLED": 1, "BEFORE": 0, "AFTER": 0}.items():
        monkeypatch.setattr(indexing, name, size)
    whole = small.index(documents[:12]).indexes[1].names
    monkeypatch.setattr(indexing, "SLACK", -(10**9))
    assert small.index(documents[:12]).indexes[1].names == whole and any(" " in name.fires_on for name in whole)


def test_chinese_and_japanese_are_shown_in_whole_characters(small):
    text = "東京は日本の首都です。" * 10
    slots = small.index(text).slots()
    busiest = slots.index.slot_weights.topk(10).indices.tolist()
    for report in map(slots.report, busiest):
        assert {token for token, _ in report.fires_on} <= set(text)
        assert set(report.label.fires_on) <= {*text, *", …“”"}
        assert PARTIAL not in str(report)
    found = slots.firing_on(slots.word_tokens("京"))[0]
    assert "京" in dict(slots.report(found.slot).fires_on)
    bare = replace(slots, index=slots.index.without_passages())
    assert all(set(label.fires_on) <= {*text, *", …“”"} for label in bare.labels(busiest))


def test_phrases_stay_with_the_passages(small):
    everything = list(range(256))
    assert any("was born" in label.fires_on for label in small.slots().labels(everything))
    tensors, facts = unpack(index_files(small.indexes, small.core, quote_text=False)[0])
    assert not any(name.endswith(".names") for name in tensors)
    for index in indexes_from(tensors, facts, small.core)[1], small.indexes[1].without_passages():
        labels = replace(small.slots(), index=index).labels(everything)
        assert not any("was born" in label.fires_on or label.promotes for label in labels)
        assert any("born" in label.fires_on for label in labels)


def test_a_boosted_slot_keeps_its_promoted_tokens(tiny):
    before = tiny.slot(1635).label
    assert tiny.boost([1635], 5).slot(1635).label == (before.fires_on, f"{before.promotes} (edited)")


def test_an_index_of_format_1_is_labelled_from_its_contexts():
    slots = pkm.load(Path(__file__).parents[1] / "models/format-1/trained", "cpu").slots()
    read = (slots.index.reads >= 20).nonzero()[:, 0].tolist()
    labels = slots.labels(read)
    assert not slots.index.names and any(label.promotes for label in labels) and len(slots.regions()) > 0
    for slot, label in zip(read, labels, strict=True):
        contexts = [context for kind in slots.index.contexts(slot) for context in kind]
        for phrase in re.findall(r"\w[\w ]*", label.fires_on.replace(NO_PATTERN, "")):
            assert any((context.before + context.token).rstrip().endswith(phrase.rstrip()) for context in contexts)
        for token in re.findall(r"\w+", label.promotes):
            assert any(context.after.lstrip().startswith(token) for context in contexts)


def test_an_index_of_format_2_without_stored_labels_gets_much_the_same_ones(tiny):
    tensors, facts = unpack(index_files(tiny.indexes, tiny.core, quote_text=True)[0])
    del tensors["2.names"]
    tensors["2.promoted_ids"] = torch.zeros(128**2, 3, dtype=torch.int32)
    older = replace(tiny.slots(), index=indexes_from(tensors, facts, tiny.core)[2])
    (label,) = older.labels([1635])
    assert "larger" in label.fires_on and label.promotes.startswith("than")


@pytest.mark.parametrize("name", ["tiny", pytest.param("distilgpt2", marks=pytest.mark.hub)])
def test_the_shipped_labels_are_stored_and_fit_for_a_classroom(name, request):
    slots = request.getfixturevalue(name).slots()
    names = [*map(str, slots.labels(list(range(len(slots.index.names))))), *slots.regions()]
    assert len(names) == 128**2 + 24
    assert all(can_be_named(part) and "‹" not in part for name in names for part in re.split(", | → ", name))
