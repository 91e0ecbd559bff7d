import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from torch import nn

import pkm_explore as pkm
from pkm_explore.analysis.labels.label import token_list
from pkm_explore.errors import UserError
from pkm_explore.models.files import pack, unpack

TEXT = "The old fox eats"


class TwoMemories(nn.Module):
    """A user's own model, whose memories share a table."""

    def __init__(self, **options):
        super().__init__()
        self.embedding, self.norm, self.out = nn.Embedding(330, 16), nn.LayerNorm(16), nn.Linear(16, 330)
        self.first = pkm.ProductKeyMemory(16, 8, 2, 4, 8, **options)
        self.second = pkm.ProductKeyMemory(16, 8, 2, 4, 8, values=self.first.values, **options)

    def forward(self, ids):
        x = self.embedding(ids).cumsum(1)
        x = x + self.first(x)
        return self.out(self.norm(x + self.second(x)))


@pytest.fixture
def tokenizer(small_folder):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(small_folder / "tokenizer.json"))


@pytest.mark.parametrize(
    "options", [{}, {"gate": True}, {"combine": "concat"}, {"continuous": True}, {"flat_keys": True}]
)
def test_an_edit_equals_writing_the_table(tokenizer, options, device):
    module = TwoMemories(**options).to(device)
    model = pkm.wrap(module, tokenizer)
    slots = model.trace(TEXT, layer=1).slots[-1].unique().tolist()
    with torch.no_grad():
        module.first.values.weight[slots] *= 3
        module.first.values.weight[slots[0]] = 0
    edited, written = model.boost(slots, 3, layer=1).silence(slots[:1]), pkm.wrap(module, tokenizer)
    assert edited.loss(TEXT) == pytest.approx(written.loss(TEXT), abs=1e-5)
    assert dict(edited.predict(TEXT)) == pytest.approx(dict(written.predict(TEXT)), abs=1e-5)
    assert dict(edited.predict(TEXT)) != pytest.approx(dict(model.predict(TEXT)), abs=1e-5)


def test_a_wrapped_model_can_be_traced_indexed_taught_and_explored(tokenizer, documents):
    module = TwoMemories(gate=True)
    model = pkm.wrap(module, tokenizer).index(documents[:3])
    assert module.training and model.layers == [0, 1]
    slot = int(model.trace(documents[0]).slots[3, 0, 0])
    assert model.slot(slot).strongest and model.slot(slot).promotes
    assert model.teach(TEXT, " mice", layer=1).predict(TEXT)[0][0] == " mice"
    widget = pkm.explore(model, TEXT)
    widget.slot = slot
    assert f"weight on slot {slot}" in widget.html


def test_a_module_that_cannot_be_wrapped_is_told_why(tokenizer):
    with pytest.raises(UserError, match="no ProductKeyMemory"):
        pkm.wrap(nn.Embedding(330, 330), tokenizer)
    with pytest.raises(UserError, match="logits"):
        pkm.wrap(nn.Sequential(nn.Embedding(330, 16), pkm.ProductKeyMemory(16, 8, 2, 4, 8)), tokenizer)
    with pytest.raises(UserError, match="tokenizer"):
        pkm.wrap(TwoMemories(), str.split)


def test_teaching_changes_a_few_rows_of_a_copy(small_folder, device):
    model = pkm.load(small_folder, device)
    weights, keep = copy.deepcopy(model.core.network.state_dict()), ["The old owl eats", "The old bear eats"]
    taught = model.teach(TEXT, " mice in", keep=keep)
    assert taught.generate(TEXT, tokens=2, temperature=0) == " mice in"
    assert [taught.predict(prompt)[0][0] for prompt in keep] == [" mice", " h"]  # honey
    assert 0 < sum(len(rows.slots) for rows in taught.core.edits.rows.values()) < 256  # of 512
    assert model.predict(TEXT)[0][0] == " hens" and model.edits == ()
    torch.testing.assert_close(model.core.network.state_dict(), weights, atol=0, rtol=0)


def test_an_edited_slot_is_described_as_it_now_is(small):
    slot = small.trace(TEXT).strongest(-1)[0][0]
    silenced, reversed_ = small.silence(slot), small.boost([slot], -1)
    assert silenced.slot(slot).label.promotes == "nothing (edited)" and silenced.slots().nearest(slot) == []
    assert reversed_.slot(slot).label.promotes.startswith(token_list([small.slot(slot).suppresses[0][0]]))
    neighbour = small.slots().nearest(slot)[0].slot
    assert neighbour not in [found.slot for found in small.silence(neighbour).slots().nearest(slot)]


def test_threads_that_share_a_model_get_their_own_results(small, documents):
    def visit(number):
        edited = small.silence(range(number * 8, number * 8 + 8))
        return edited.trace(documents[number], layer=2).slots.tolist(), edited.predict(documents[number])

    with ThreadPoolExecutor(30) as pool:
        assert list(pool.map(visit, range(30))) == [visit(number) for number in range(30)]


def test_edits_survive_a_file(small, tmp_path):
    edited = small.teach(TEXT, " fish").silence([3, 4], layer=2)
    edited.save_edits(tmp_path / "edits")
    loaded = small.load_edits(tmp_path / "edits")
    assert loaded.edits == edited.edits and loaded.predict(TEXT) == edited.predict(TEXT) != small.predict(TEXT)


def test_a_foreign_or_damaged_file_of_edits_is_refused(small, tiny, tmp_path):
    small.silence([3, 4]).save_edits(tmp_path / "edits")
    content = (tmp_path / "edits").read_bytes()
    with pytest.raises(UserError, match="another model"):
        tiny.load_edits(content)
    tensors, facts = unpack(content)
    faults = [{"1.slots": torch.tensor([3, 999])}, {"1.changes": tensors["1.changes"] / 0}, {"7.slots": torch.ones(1)}]
    for damaged in (b"", b"words", content[:-3], pack(tensors), *(pack(tensors | fault, facts) for fault in faults)):
        with pytest.raises(UserError, match="damaged"):
            small.load_edits(damaged)


def test_no_changed_byte_in_a_file_of_edits_gives_other_edits(small):
    edited = small.boost([3], 2)
    content, refused = edited.edits_as_bytes(), 0
    for place in range(len(content)):
        try:
            loaded = small.load_edits(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        except UserError:
            refused += 1
        else:  # the change hit the word "digest", and nothing else
            assert loaded.edits_as_bytes() == content
    assert refused >= len(content) - len("digest")


def as_saved_without_digests(content):
    tensors, facts = unpack(content)
    del facts["weights"]
    return safetensors.torch.save(tensors, {"facts": json.dumps(facts)})


def test_edits_without_a_digest_or_a_whole_fingerprint_still_open(small, tiny):
    older = as_saved_without_digests(small.silence([3]).edits_as_bytes())
    assert not small.load_edits(older).values([3]).any()
    with pytest.raises(UserError, match="another model"):
        tiny.load_edits(older)


def test_a_change_to_any_one_weight_is_noticed(tokenizer, device):
    module = TwoMemories().to(device)
    module.large = nn.Parameter(torch.randn(50_000, device=device))  # more than a sample would cover
    model = pkm.wrap(module, tokenizer)
    edits = model.silence([3]).edits_as_bytes()
    assert pkm.wrap(module, tokenizer).load_edits(edits).fingerprint == model.fingerprint
    for name in module.state_dict():
        changed = copy.deepcopy(module)
        changed.state_dict()[name].view(-1)[-1] += 1
        with pytest.raises(UserError, match="another model"):
            pkm.wrap(changed, tokenizer).load_edits(edits)
    before = model.fingerprint
    model.network.out.bias[0] += 1
    assert model.fingerprint != before


def test_saving_edits_replaces_only_edits(small, tmp_path):
    edited = small.silence([3])
    edited.save(tmp_path / "model")
    (tmp_path / "notes.txt").write_text("mine")
    files = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for path in [*files, tmp_path / "model"]:
        with pytest.raises(UserError, match="will not be overwritten"):
            edited.silence([4]).save_edits(path)
    assert files == {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for model in (edited, edited.silence([4])):
        model.save_edits(tmp_path / "edits")
        assert small.load_edits(tmp_path / "edits").edits == model.edits


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda model: model.silence([256]), "no slot 256"),
        (lambda model: model.slot(-1), "no slot -1"),
        (lambda model: model.boost([1], float("nan")), "finite"),
        (lambda model: model.teach(TEXT, ""), "must have some text"),
        (lambda model: model.teach(TEXT, " a", keep=[TEXT]), "cannot also keep"),
        (lambda model: model.teach(TEXT, " a", keep="The owl"), "list of prompts"),
        (lambda model: model.teach(TEXT * 20, " a"), "context of 32"),
        (lambda model: model.trace("\ud800"), "not valid Unicode"),
        (lambda model: model.loss(""), "too short"),
    ],
)
def test_a_mistake_is_named(small, mistake, cause):
    with pytest.raises(UserError, match=cause):
        mistake(small)
