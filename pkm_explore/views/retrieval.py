"""A notebook view of Unlimiformer: click a generated token to see the passages it was read from, and move k."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import traitlets

from pkm_explore.attention import Retrieval, Unlimiformer
from pkm_explore.attention.lookup import LONGEST_TRAINING_LIST, lookup_pairs, lookup_reader, lookup_text
from pkm_explore.errors import UserError
from pkm_explore.views.picture import escape
from pkm_explore.views.retrieval_passages import passages, retrieved_shares
from pkm_explore.views.steady_widget import STEADY_JS, SteadyWidget

PASSAGES_SHOWN = 6
MAP_COLUMNS = 240
K_CHOICES = [1, 2, 4, 8, 16, 32, 64, 128, 256]


class RetrievalView(SteadyWidget):
    """`run(k)` gives the data for a k. It is called anew when k moves, since another k may write another output."""

    _esm = STEADY_JS + Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _css = Path(__file__).with_suffix(".css")

    choosable = ("k", "token", "layer", "head")
    k = traitlets.Int(min=1)
    token = traitlets.Int(0, min=0)
    layer = traitlets.Int(None, min=0, allow_none=True)
    head = traitlets.Int(None, min=0, allow_none=True)

    def __init__(self, run: Callable[[int], Retrieval], k: int, window: int, start: str = "", about: str = "") -> None:
        self.retrieval = run(k)
        length = len(self.retrieval.source.ids)
        self._run = run
        self._fixed = {
            "about": about,
            "start": start,
            "length": length,
            "window": window,
            "choices": sorted({min(choice, length) for choice in [*K_CHOICES, k]}),
        }
        chosen: dict[str, Any] = {"k": min(k, length), "token": 0, "layer": None, "head": None}
        self.shown = self._described(**chosen)
        super().__init__(self.shown, **chosen)
        self.observe(self._generate, "k")
        self.observe(self._show, ["token", "layer", "head"])

    @traitlets.validate("layer", "head")
    def _exists(self, proposal: Any) -> int | None:
        name, number = proposal.trait.name, proposal.value
        count = self.retrieval.positions.shape[1 if name == "layer" else 2]
        if number is not None and number >= count:
            raise UserError(f"There is no {name} {number}: choose from 0 to {count - 1}, or None for all.")
        return number

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """A viewer without widgets still gets the output, and the passages that its chosen token was read from."""
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        shown, rows = self.shown, ""
        for passage in shown["passages"]:
            words = "".join(
                escape(text) if share is None else f"<b>{escape(text)}</b>" for text, share in passage["pieces"]
            )
            rows += f"<tr><td>{passage['share']:.1%}</td><td>{passage['position']:,}</td><td>{words}</td></tr>"
        story = (
            f"{shown['about']} It wrote “{''.join(shown['tokens']).strip()}”. To write "
            f"“{shown['tokens'][shown['token']].strip()}”, it read {shown['read']:,} of {shown['length']:,} tokens:"
        )
        header = (
            "<tr><th>Share of attention</th><th>Position</th><th>Passage, with the retrieved tokens in bold</th></tr>"
        )
        return data | {"text/html": f"<p>{escape(story)}</p><table>{header}{rows}</table>"}, metadata

    def _generate(self, _: object) -> None:
        self.retrieval = self._run(self.k)
        self._show()

    def _show(self, _: object = None) -> None:
        self.shown = self._described(self.k, self.token, self.layer, self.head)
        self.deliver(self.shown)

    def _described(self, k: int, token: int, layer: int | None, head: int | None) -> dict[str, Any]:
        retrieval = self.retrieval
        token = min(token, len(retrieval.tokens) - 1)  # the output may have become shorter
        shares = retrieved_shares(retrieval, token, layer, head)
        found = passages(retrieval.source, shares)
        columns = [0.0] * min(MAP_COLUMNS, len(retrieval.source.ids))
        for position, share in shares.items():
            columns[position * len(columns) // len(retrieval.source.ids)] += share
        return self._fixed | {
            "k": k,
            "read": retrieval.positions.shape[-1],
            "tokens": retrieval.tokens,
            "token": token,
            "layers": retrieval.positions.shape[1],
            "heads": retrieval.positions.shape[2],
            "mass": min(sum(shares.values()), 1),
            "columns": columns,
            "passages": [passage._asdict() for passage in found[:PASSAGES_SHOWN]],
            "more": len(found[PASSAGES_SHOWN:]),
            "more_share": sum(passage.share for passage in found[PASSAGES_SHOWN:]),
        }


def retrieval_view(
    reader: Unlimiformer,
    text: str,
    *,
    question: str = "",
    start: str = "",
    k: int | None = None,
    about: str = "",
    **options: Any,
) -> RetrievalView:
    """The view for any document, which is encoded once. `about` is a caption; the rest is as in `reader.generate`."""
    document = reader.encode(text, question)
    return RetrievalView(
        lambda k: reader.trace(document, start=start, k=k, **options),
        reader.k if k is None else k,
        reader.window,
        start,
        about,
    )


def lookup_view(pairs: int = 800, k: int = 4, seed: int = 1) -> RetrievalView:
    """The view for the demonstration: from the list's last key, the model looks up its own answer six times."""
    table = lookup_pairs(pairs, seed)
    about = (
        f"The input is a list of {pairs:,} lines, each “key → value”. The model is given a key and writes its value, "
        f"then looks that up in turn. It was trained on lists of at most {LONGEST_TRAINING_LIST} lines."
    )
    return retrieval_view(lookup_reader(k), lookup_text(table), start=list(table)[-1], about=about, max_new_tokens=6)
