from collections import Counter, defaultdict

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.analysis.labels.label import can_be_named, shown, token_list
from pkm_explore.analysis.slot_index import indexing, slot_map, tallies
from pkm_explore.analysis.slot_index.index import STRONGEST
from pkm_explore.analysis.slot_index.tallies import BestReads, TokenPlaces, TokenWeights


def test_the_index_holds_what_brute_force_finds(small, documents, monkeypatch):
    monkeypatch.setattr(indexing, "GROUP", 1000)  # so that text is cut away several times on the way
    monkeypatch.setattr(indexing, "SLACK", 0)
    model, reads = small.index(documents[:8]), defaultdict(list)
    for document in documents[:8]:
        trace, start = small.trace(document), 0
        for token, piece in enumerate(trace.tokens):
            for slot, weight in zip(
                trace.slots[token].flatten().tolist(), trace.weights[token].flatten().tolist(), strict=True
            ):
                reads[slot].append((weight, piece, document[:start], document[start + len(piece) :]))
            start += len(piece)
    assert 0 < len(reads) < 256
    for slot in range(256):
        report, own = model.slot(slot), sorted(reads[slot], reverse=True)
        assert report.reads == len(own) == sum(report.histogram)
        if not own:
            assert report.label.fires_on == "never fired" and not report.strongest
            continue
        assert report.strongest[0].weight == pytest.approx(own[0][0], abs=1e-3)
        assert report.strongest[-1].weight >= own[:STRONGEST][-1][0] - 1e-3
        for context in report.strongest + report.weaker:
            assert any(
                abs(weight - context.weight) < 1e-3
                and piece == context.token
                and before.endswith(context.before)
                and after.startswith(context.after)
                for weight, piece, before, after in own
            )
        totals = Counter()
        for weight, piece, *_ in own:
            totals[piece] += weight
        assert report.fires_on[0][1] == pytest.approx(max(totals.values()) / totals.total(), abs=2e-3)


def test_token_tallies_stay_bounded_and_keep_the_heaviest():
    tally = TokenWeights(slots=4, vocabulary=1000, most_pairs=40)
    for _ in range(50):
        tally.add(torch.arange(4), torch.arange(4), torch.ones(4))
        tally.add(torch.randint(4, (20,)), torch.randint(4, 1000, (20,)), torch.full((20,), 0.1))
        assert tally.sums.nnz + sum(len(weights) for *_, weights in tally.pending) <= 80
    assert tally.heaviest(1, torch.ones(4))[0].flatten().tolist() == [0, 1, 2, 3]


def test_the_best_reads_are_those_that_sorting_finds(monkeypatch):
    monkeypatch.setattr(tallies, "FEWEST_PENDING", 10)
    slots, priorities, tally = torch.randint(7, (600,)), torch.rand(600) ** 9, BestReads(slots=8, keep=5)
    for part in torch.arange(600).split(25):
        tally.add(slots[part], priorities[part], priorities[part], torch.arange(25), TokenPlaces(part, part, part))
    best = [priorities.where(slots == slot, 0).topk(5).indices.tolist() for slot in range(7)]
    assert tally.table().starts.tolist() == [*best, [-1] * 5]


def test_a_new_index_keeps_the_map_unless_values_were_edited(
    small, documents, command, text_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(indexing, "lay_out", lambda values, _: (values[:, :2], torch.zeros(len(values), dtype=int)))
    assert not command("index", small.folder, text_file, "--out", tmp_path / "copy").error
    for model in small.index(documents[:2]), pkm.load(tmp_path / "copy", "cpu"):
        assert torch.equal(model.slots().index.positions, small.slots().index.positions)
    edited = small.boost([3], -1)
    assert torch.equal(edited.index(documents[:2]).slots().index.positions[3], edited.values([3])[0, :2])


def test_pushes_are_what_the_networks_own_last_layers_make_of_the_values(small):
    network, values = small.core.network, small.core.memories[2].values.weight
    logits = network.unembedding(network.final_norm(values)) * values.square().mean(1, keepdim=True).sqrt()
    logits -= logits.mean(1, keepdim=True)
    expected, vocabulary = logits / logits.square().mean(0).sqrt(), small.core.tokenizer.vocabulary
    slot = int(small.slots(2).index.reads.argmax())
    expected[:, [not can_be_named(token) for token in vocabulary]] = 0
    report, token = small.slot(slot, layer=2), int(expected[slot].argmax())
    assert report.promotes[0] == (vocabulary[token], pytest.approx(expected[slot].max().item(), abs=1e-2))
    assert report.suppresses[0][1] == pytest.approx(expected[slot].min().item(), abs=1e-2)
    for found in small.slots(2).promoting(token):
        assert found.score == pytest.approx(expected[found.slot, token].item(), abs=1e-2)


def test_search_and_relatives(small):
    slots = small.slots()
    slot = slots.firing_on(slots.word_tokens("fox"))[0].slot
    assert " fox" in dict(small.slot(slot).fires_on)
    row, column = slots.grid_lines(slot, head=0)
    assert {found.slot // 16 for found in row.busiest} == {slot // 16}
    assert {found.slot % 16 for found in column.busiest} == {slot % 16}
    table = small.core.memories[1].values.weight
    assert slots.nearest(slot)[0].slot == torch.cosine_similarity(table, table[slot]).topk(2).indices[1]


def test_the_map_keeps_clusters_together_also_beyond_the_slots_it_fits(monkeypatch):
    monkeypatch.setattr(slot_map, "MOST_FITTED", 200)
    cluster = torch.arange(400) % 4
    positions, _ = slot_map.lay_out(torch.eye(8)[cluster] + 0.05 * torch.randn(400, 8), torch.rand(400))
    nearest = torch.cdist(positions, positions).fill_diagonal_(torch.inf).argmin(1)
    assert torch.equal(cluster[nearest], cluster)


def test_names_of_tokens():
    assert [shown(token) for token in (" bank", "ing", " ", "\n\n", "")] == ["bank", "‑ing", "␣", "↵↵", "…"]
    assert token_list([" a", ",", " a"]) == "a, “,”"
