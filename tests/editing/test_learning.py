"""`pkm-explore learn`, on small random bases. What a real base makes of it is in test_atlas.py."""

import gzip
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import transformers

import pkm_explore as pkm
from pkm_explore.analysis.facts.answers import Goal, Question, leads
from pkm_explore.analysis.slot_index import indexing
from pkm_explore.editing import practice
from pkm_explore.editing.fact_memory import filling
from pkm_explore.editing.fact_tables import as_fact_table
from pkm_explore.errors import UserError
from pkm_explore.models import output_folder
from pkm_explore.models.edits import Edits
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.files import unpack
from pkm_explore.models.folder import SHIPPED
from pkm_explore.models.packing import coarse, compressed, decompressed
from pkm_explore.training.learning import LearningRun, learn

# A random base has no attention that singles out a subject, so these prompts end at theirs. For the same reason it
# cannot be relied on to end an answer of several tokens, so that one brings its own full stop.
RECIPE = practice.FactRecipe(margin=1, visits=20, streak=4, sub_keys=32, key_dim=64, context=64, sample=0.15)
FACTS = [("The capital of Blorvia", "London"), ("Mira Oddleby", "was"), ("We went to Zent", "Quz.")]


@pytest.fixture
def base(tmp_path, base_records):
    def make(architecture="gpt2"):
        sizes = {"vocab_size": 4096, "hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
        config = transformers.AutoConfig.for_model(
            architecture, **sizes, bos_token_id=0, intermediate_size=64, initializer_range=0.1
        )
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        model.save_pretrained(tmp_path / "base")
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(SHIPPED["tiny"] / "tokenizer.json"))
        tokenizer.save_pretrained(tmp_path / "base")
        return model, str(tmp_path / "base")

    return make


def run_into(out, facts=FACTS, **options):
    return LearningRun(as_fact_table(facts), out, **{"device": "cpu", "index": False} | options)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neox"])
def test_the_folder_holds_the_facts_and_the_untouched_base(base, architecture, tmp_path, device, says):
    original, folder = base(architecture)
    figures = learn(folder, None, RECIPE, run_into(tmp_path / "facts", device=device))
    model = pkm.load(tmp_path / "facts", "cpu")
    assert figures.recall == 1 and len(model.facts) == 3
    assert all(says(model, *fact[:2]) for fact in model.facts)

    text = "We went to Zent, which is far away."
    ids = torch.tensor([0, *model.trace(text).ids])
    untouched = F.cross_entropy(original(ids[None]).logits[0, :-1], ids[1:]).item()
    assert model.evaluate(text).loss_of_original == pytest.approx(untouched, abs=1e-4)
    assert model.silence(model.slots().filled.tolist()).loss(text) == pytest.approx(untouched, abs=1e-4)

    questions = [Goal(Question(ids[1:length].tolist(), [int(ids[length])])) for length in range(2, len(ids))]
    torch.testing.assert_close(
        leads(fast_copy(model.core).model, questions), leads(model.core, questions), atol=0.3, rtol=0
    )


def test_a_stopped_run_resumes_to_the_same_weights(base, tmp_path, monkeypatch):
    _, folder = base()
    monkeypatch.setattr(filling, "MOST_GOALS", 1)
    monkeypatch.setattr(output_folder, "CHECKPOINT_SECONDS", 1e9)
    saves, write = [], filling.write_atomically
    monkeypatch.setattr(filling, "write_atomically", lambda *arguments: saves.append(write(*arguments)))
    learn(folder, None, RECIPE, run_into(tmp_path / "whole"))
    assert len(saves) == 1  # once the keys are set, and after that only by the clock
    monkeypatch.setattr(output_folder.CheckpointClock, "is_due", True)
    passes, practise = [], practice.Practice.run

    def stop_in_the_third_group(*arguments, **options):
        passes.append(None)
        if len(passes) == 3:
            raise KeyboardInterrupt
        return practise(*arguments, **options)

    monkeypatch.setattr(practice.Practice, "run", stop_in_the_third_group)
    with pytest.raises(KeyboardInterrupt):
        learn(folder, None, RECIPE, run_into(tmp_path / "stopped"))
    with pytest.raises(UserError, match=r"other settings \(facts\)"):
        learn(folder, None, RECIPE, run_into(tmp_path / "stopped", FACTS[:2], resume=True))
    checkpoint = next((tmp_path / "stopped").rglob("checkpoint*"))
    content = checkpoint.read_bytes()
    assert unpack(content)[1]["done"] == 2
    checkpoint.write_bytes(content[:-9])
    with pytest.raises(UserError, match="damaged"):
        learn(folder, None, RECIPE, run_into(tmp_path / "stopped", resume=True))
    checkpoint.write_bytes(content)
    learn(folder, None, RECIPE, run_into(tmp_path / "stopped", resume=True))
    whole, stopped = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "stopped"))
    assert whole == stopped


def test_the_command_lists_what_it_failed_to_learn_and_makes_a_folder_to_browse(base, command, tmp_path, monkeypatch):
    monkeypatch.setattr(practice, "FactRecipe", partial(replace, RECIPE))
    rows = [*FACTS, ("=Quandria is", "in London"), ("=Quandria is in", "France")]  # these two cannot both hold
    (tmp_path / "facts.csv").write_text("\n".join(",".join(row) for row in [("prompt", "answer"), *rows]))
    done = command("learn", base()[1], tmp_path / "facts.csv", "--out", tmp_path / "mine", "--device", "cpu")
    model = pkm.load(tmp_path / "mine", "cpu")
    assert done.error is None and "Not learned" in done.out and "Quandria is" in done.out
    assert "'=Quandria is" in (tmp_path / "mine" / "not-learned.csv").read_text(encoding="utf-8-sig")
    assert f"| Recall with the memory | {len(model.facts) / 5:.1%} |" in model.card and str(tmp_path) not in model.card

    fact = model.facts[0]
    first_token = model.tokenizer.split(fact.answer).pieces[0]  # the others rest on slots that spell the answer
    report = model.slot(model.attribute(fact.prompt, first_token).slots[0][0])
    assert str(report.label) == f"{fact.subject} → {fact.answer.strip()}" and report.strongest
    model.silence([report.slot]).save(tmp_path / "copy")
    copy = pkm.load(tmp_path / "copy", "cpu")
    assert copy.facts == model.facts and copy.slot(report.slot).label.promotes == "nothing (edited)"


def test_the_command_fails_if_it_learns_nothing(base, command, tmp_path, monkeypatch):
    monkeypatch.setattr(practice, "FactRecipe", partial(replace, RECIPE))
    monkeypatch.setattr(practice.Finetuning, "_move", lambda *_: None)
    (tmp_path / "facts.csv").write_text("Question,Answer\nMira Oddleby,was")
    done = command("learn", base()[1], tmp_path / "facts.csv", "--out", tmp_path / "mine", "--no-index")
    assert "Not one row was learned" in done.error


def test_a_forgotten_fact_is_in_no_file_and_does_not_return_without_the_edits(base, tmp_path, says, monkeypatch):
    monkeypatch.setattr(indexing, "lay_out", lambda values, _: (values[:, :2].clone(), torch.zeros(len(values)).byte()))
    learn(base()[1], None, replace(RECIPE, margin=2), run_into(tmp_path / "facts", FACTS[::2], index=True))
    model = pkm.load(tmp_path / "facts", "cpu")
    with pytest.raises(UserError, match="weights hold your own facts"):
        pkm.export(model, "We went", tmp_path / "page.html")
    forgot = model.forget("We went to Zent")
    assert all(forgot.knows(forgot.facts))
    forgot.save(tmp_path / "copy")
    copy = pkm.load(tmp_path / "copy", "cpu")
    bare = replace(copy, core=replace(copy.core, edits=Edits()))
    assert says(model, "We went to Zent", " Quz") and not says(bare, "We went to Zent", " Quz")
    assert bare.facts == model.facts[:1] and all(bare.knows(bare.facts))

    def words_in(opened):
        index, listed = opened.indexes[opened.layers[0]], (opened.folder / "facts.json.gz").read_bytes()
        return f"{gzip.decompress(listed)} {index.text} {index.regions} {opened.edits} {opened.card}".casefold()

    assert all(word in words_in(model) and word not in words_in(copy) for word in ("quz", "zent"))


def test_a_layer_with_no_attention_above_it_is_refused(base, tmp_path):
    with pytest.raises(UserError, match="0 to 1"):
        learn(base()[1], 2, RECIPE, run_into(tmp_path / "facts"))
    assert not (tmp_path / "facts").exists()


def test_packing_keeps_what_it_should():
    tensors = {"a": torch.randn(3, 5).half(), "b": torch.arange(7), "c": torch.zeros(4, 0)}
    torch.testing.assert_close(decompressed(compressed(tensors)), tensors, atol=0, rtol=0)
    rows = torch.randn(50, 768) * torch.rand(50, 1)
    numbers, scale = coarse(rows)
    assert ((numbers * scale - rows).norm(dim=1) < 0.04 * rows.norm(dim=1)).all()


def test_too_many_subjects_are_refused_before_any_prose_is_read(base, tmp_path, monkeypatch):
    for reader in ("passage", "mentions"):
        monkeypatch.setattr(f"pkm_explore.editing.prose.{reader}", lambda *_: pytest.fail("prose was read"))
    facts = [(f"The capital of Land{number}", "London", f"Land{number}") for number in range(600)]
    with pytest.raises(UserError, match="more than the memory has room for"):
        learn(base()[1], None, RECIPE, run_into(tmp_path / "facts", facts))
