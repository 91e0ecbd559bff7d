"""Edits can be undone and removed one by one, also after a reload. These tests send the server a browser's requests."""

import json
from base64 import b64encode
from itertools import count
from threading import Event

import pytest
import torch

from app.edits import actions_for
from app.fields import Fields
from app.history import UNDO_STEPS, History
from app.jobs import JOBS, SlowWork, StillWorkingError
from app.mailbox import Request
from app.pages import edit_scaling, facts
from pkm_explore.errors import UserError

ACTIONS, NUMBERS = actions_for(edit_scaling.EDITS | facts.EDITS), count(1)


def press(history, action, **fields):
    number = next(NUMBERS)
    request = Request(Fields(action=action, number=number, ticket=str(number), **fields), history)
    try:
        return ACTIONS[action](request)
    except StillWorkingError as waiting:
        waiting.job.outcome.exception()
        return ACTIONS[action](request)


def remove(history, place):
    press(history, "remove", removed=history.latest.steps[place].fields["number"])


def reloaded(history):
    fresh = History(history.original)
    fresh.restore(history.as_kept())
    return fresh


def test_undo_always_takes_back_one_edit(small):
    history = History(small)
    for slot in range(UNDO_STEPS + 5):
        press(history, "scale", slots=slot, factor="0")
    counts = []
    while history.can_undo:
        press(history, "undo")
        counts.append(len(history.model.edits))
    assert counts == list(range(UNDO_STEPS + 4, -1, -1))


@pytest.mark.parametrize("reload", [lambda history: history, reloaded], ids=["at once", "after a reload"])
def test_removing_an_edit_gives_the_model_of_the_others(small, reload):
    history, file = History(small), {"name": "a", "content": b64encode(small.silence([9]).edits_as_bytes()).decode()}
    press(history, "load_edits", file=file)
    for slots, factor in [("1, 2", "3"), ("2", "10"), ("1", "0")]:
        press(history, "scale", slots=slots, factor=factor)
    history = reload(history)
    remove(history, 1)
    expected = small.silence([9]).boost([2], 10).silence([1])
    assert history.edits == expected.edits and torch.equal(history.model.values(), expected.values())
    history = reload(history)
    remove(history, 0)
    assert torch.equal(history.model.values(), small.boost([2], 10).silence([1]).values())
    press(history, "undo")
    assert history.edits == expected.edits


def test_edits_that_an_earlier_version_left_in_the_browser_are_kept(small):
    history, edited = History(small), small.silence([3]).boost([4], 3)
    history.restore(edited.edits_as_bytes())
    assert history.edits == edited.edits and torch.equal(reloaded(history).model.values(), edited.values())


def test_a_silent_slot_is_left_out_of_a_boost(small):
    history = History(small)
    press(history, "scale", slots="5", factor="0")
    assert "left out 5" in press(history, "scale", slots="5", factor="10")["message"]
    assert "left out 5" in press(history, "scale", slots="5, 6", factor="10")["message"]
    assert history.edits == ("Silenced slot 5 in layer 1", "Multiplied slot 6 in layer 1 by 10")


def test_a_fact_that_already_held_is_guarded_and_leaves_no_word_once_it_is_forgotten(scholar):
    history, prompt = History(scholar), "What is the capital of Chile, Zebedee?"
    answer = scholar.generate(prompt, 12, temperature=0).partition(".")[0]
    press(history, "scale", slots="5", factor="0")
    assert "already" in press(history, "teach_answer", ask=prompt, answer=answer)["message"]
    history = reloaded(history)
    assert history.model.core.knowledge.find(prompt).answer == answer  # and what is stored is guarded
    assert b"Zebedee" in history.as_kept()
    press(history, "forget_fact", forgotten=prompt, ask=prompt)
    kept = history.as_kept()
    assert b"Zebedee" not in kept + reloaded(history).model.edits_as_bytes() and len(json.loads(kept)["steps"]) == 1
    assert not reloaded(history).model.values([5]).any()


def test_a_job_is_found_again_by_its_ticket_and_stops_when_cancelled():
    begun, ended = Event(), Event()

    def endless(progress):
        try:
            while True:
                begun.set()
                progress(0.5)
        finally:
            ended.set()

    job = JOBS.begin("ticket", (), SlowWork("Working", endless))
    assert begun.wait(60) and JOBS.begin("ticket", (), SlowWork("Again", endless)) is job
    JOBS.cancel("ticket")
    assert isinstance(job.outcome.exception(0), UserError) and ended.wait(60)
