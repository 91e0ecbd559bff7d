"""Students keep their copies of the notebooks, so whatever a released notebook uses must stay.

`released_names.txt` lists what they take from the package. In a call, `_` is an argument given by its place.
"""

import inspect
import pkgutil
import re
from operator import attrgetter
from pathlib import Path

import torch

USES = Path(__file__).with_name("released_names.txt").read_text(encoding="utf-8").splitlines()


def fault_in(use):
    name, is_call, arguments = use.partition("(")
    try:
        found = pkgutil.resolve_name(name)
        if is_call:
            by_place = re.findall(r"\b_\b", arguments)
            inspect.signature(found).bind(*by_place, **dict.fromkeys(re.findall(r"(\w+)=", arguments)))
    except (ImportError, AttributeError, TypeError) as error:
        return f"{use}: {error}"
    return None


def test_every_name_is_there_and_takes_the_same_arguments():
    assert [fault for use in USES if (fault := fault_in(use))] == []
    assert fault_in("pkm_explore.load(_, colour=)") and fault_in("pkm_explore.course.teapot")


def test_what_they_take_from_a_model_is_there(tiny):
    from pkm_explore.analysis.interventions import with_changes
    from pkm_explore.analysis.prediction import next_log_probabilities, top_tokens

    core, layer, slots, trace = tiny.core, tiny.layers[0], tiny.slots(), tiny.trace("The United")
    wanted = [
        (tiny, "notice card folder generate loss teach silence boost lookup"),
        (core, "tokenizer.decode tokenizer.split unembedding final_norm.weight"),
        (core.network, "embedding unembedding final_norm.weight"),
        (core.network.blocks[2], "attention.key attention_norm feed_forward memory.search memory.queries"),
        (slots, "labels labelled nearest index.slot_weights index.tokens index.reads index.positions"),
        (slots.index, "typical_pushes"),
        (tiny.slot(0), "strongest weaker histogram reads promotes label.promotes"),
        (trace, "ids tokens slots weights weight_on strongest"),
        (tiny.lookup("The", head=3), "scored agrees_with_brute_force slots sub_key_scores"),
    ]
    for owner, names in wanted:
        attrgetter(*names.split())(owner)
    value = core.values(layer, torch.arange(1))
    edited = with_changes(core, layer, torch.tensor([0]), value, "Changed slot 0")
    assert top_tokens(core, next_log_probabilities(edited, trace.ids), 1)[0][0] == tiny.predict("The United")[0][0]
