"""What scholar learned, beside its twin, and how few slots a fact rests on."""

from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from pkm_explore.results.panels import COLOURS, percent
from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import written

MODELS = ("scholar", "twin")
GROUPS = {
    "all": "all {facts:,} facts",
    "countries": "the {countries:,} facts about countries",
    "elements": "the {elements:,} facts about elements",
    "cities": "the {cities:,} largest cities",
    "towns": "the {towns:,} other towns",
    "reworded": "5,000 facts, each in a form drawn at random",
}
ASKED = {
    "own_words": "Right answers to {answerable} prompts in a visitor's own words",
    "own_words_about_towns": "The same, for those about towns alone",
    "stored_answer": "Of {unanswerable} questions that it cannot answer, those that draw a stored answer",
    "refused": "The same questions, answered with “I don't know”",
    "made_up_refused": "Of {made_up} made-up places, those that get “I don't know”",
}


def together(runs: FindRuns) -> dict[str, Any]:
    return {run["part"]: run for run in runs()}


def rounded_down(share: float) -> str:
    """So that 100% means every one."""
    return f"{int(share * 1000) / 1000:.1%}"


def tables(runs: FindRuns) -> Iterator[str]:
    parts = together(runs)
    knowing, asking, finding = parts["knowing"], parts["asking"], parts["finding"]
    sizes = knowing["sizes"] | {"facts": sum(knowing["sizes"].values())}
    body = [
        [f"Recall of {name.format(**sizes)}", *(rounded_down(knowing[model][group]) for model in MODELS)]
        for group, name in GROUPS.items()
    ]
    body += [
        [name.format(**asking["prompts"]), *(f"{asking[model][figure]:.1%}" for model in MODELS)]
        for figure, name in ASKED.items()
    ]
    body.append(
        [
            "Loss on held-out prose, in bits a byte",
            *(f"{parts['reading']['bits_a_byte'][model]:.3f}" for model in MODELS),
        ]
    )
    yield written(["", "scholar", "its twin"], body)
    curves = {"The slots that `locate` finds": "gone", "Other seldom-read slots of the same prompt": "gone_by_chance"}
    body = [[name, *map("{:.0%}".format, finding[figure])] for name, figure in curves.items()]
    yield written(["Facts gone, by the number of slots silenced", *map(str, finding["counts"])], body)


def plot(figure: Figure, runs: FindRuns) -> None:
    finding, axes = together(runs)["finding"], figure.subplots()
    axes.plot(finding["counts"], finding["gone"], "o-", color=COLOURS[0], label="the slots that locate finds")
    axes.plot(
        finding["counts"], finding["gone_by_chance"], "o--", color=COLOURS[-1], label="others that the prompt reads"
    )
    axes.set_title("Facts that are gone", loc="left")
    axes.set(xscale="log", xlabel="seldom-read slots silenced", ylim=(0, 1))
    axes.set_xticks(finding["counts"], map(str, finding["counts"]))
    axes.minorticks_off()
    percent(axes)
    axes.legend()


def quoted(runs: FindRuns) -> dict[str, float]:
    parts = together(runs)
    knowing, finding = parts["knowing"], parts["finding"]
    places = {place.replace(" ", "_"): share for place, share in finding["places"].items()}
    return {
        "facts": sum(knowing["sizes"].values()),
        "recall": knowing["scholar"]["all"],
        "twin_recall": knowing["twin"]["all"],
        "silenced": knowing["silenced"],
        "spelling": knowing["spelling"],
        **parts["asking"]["scholar"],
        "second_subject": parts["following"]["second_subject"],
        **{f"{model}_bits": bits for model, bits in parts["reading"]["bits_a_byte"].items()},
        "gone": finding["gone"][finding["counts"].index(16)],
        "gone_by_chance": finding["gone_by_chance"][finding["counts"].index(16)],
        **{name: finding[name] for name in ("located", "others_kept", "alike_kept")},
        **{f"in_{place}": share for place, share in places.items()},
    }
