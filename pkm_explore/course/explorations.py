"""A figure with controls, shown once the learner has said what they expect of it."""

import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go

from pkm_explore.course.live_figure import LiveFigure
from pkm_explore.views.canvas import BLUE
from pkm_explore.views.picture import escape

BOX = f"border-left:4px solid {BLUE};background:{BLUE}1a;padding:.5em .8em;max-width:52em;line-height:1.5"

if "google.colab" in sys.modules:  # it shows widgets of our own making only when asked to
    importlib.import_module("google.colab.output").enable_custom_widget_manager()


@dataclass(frozen=True)
class Prediction:
    """All of it is plain text."""

    question: str
    choices: Sequence[str]
    answer: str
    """One of `choices`."""
    reason: str

    def __post_init__(self) -> None:
        if self.answer not in self.choices:
            raise ValueError(f"The answer {self.answer!r} is not among the choices")


class Exploration(widgets.VBox):
    children: tuple[widgets.Widget, ...]

    def __init__(self, draw: Callable[..., go.Figure], prediction: Prediction, controls: dict[str, Any]) -> None:
        self.draw, self.prediction, self.controls = draw, prediction, controls
        for name, control in controls.items():
            control.description = control.description or name
            control.style.description_width = "initial"
            control.layout.min_width = "26em"
            control.observe(self._redraw, "value")
        self.guess = widgets.RadioButtons(options=prediction.choices, value=None, layout={"width": "auto"})
        self.guess.observe(self._open, "value")
        self.outcome = widgets.HTML()
        self.tell = widgets.Button(description="Was I right?")
        self.tell.on_click(self._tell)
        question = widgets.HTML(f'<div style="{BOX}"><b>Predict first.</b> {escape(prediction.question)}</div>')
        super().__init__(
            [question, self.guess, widgets.HTML("<i>Choose one, and the figure opens. Your first choice counts.</i>")]
        )

    @cached_property
    def figure(self) -> LiveFigure:
        """Made when it is first wanted: during Run All, the page may be too busy to set a widget up in time."""
        return LiveFigure(self._drawn())

    def _drawn(self) -> go.Figure:
        return self.draw(**{name: control.value for name, control in self.controls.items()})

    def _open(self, _: Any) -> None:
        self.guess.unobserve(self._open, "value")
        # Noted apart, since a second click can arrive before the page has locked the buttons.
        self.chosen, self.guess.disabled = self.guess.value, True
        controls = widgets.HBox(list(self.controls.values()), layout={"flex_flow": "row wrap"})
        self.children = (*self.children[:2], controls, self.figure, self.tell, self.outcome)

    def _tell(self, _: Any) -> None:
        verdict = "Yes." if self.chosen == self.prediction.answer else f"No: {self.prediction.answer}."
        self.outcome.value = f'<div style="{BOX}"><b>{escape(verdict)}</b> {escape(self.prediction.reason)}</div>'

    def _redraw(self, _: Any) -> None:
        self.figure.show(self._drawn())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """A viewer without widgets still gets the question, with the answer folded away."""
        prediction = self.prediction
        choices = "".join(f"<li>{escape(choice)}</li>" for choice in prediction.choices)
        still = (
            f'<div style="{BOX}"><b>Predict first.</b> {escape(prediction.question)}<ul>{choices}</ul><details>'
            f"<summary>Answer</summary><b>{escape(prediction.answer)}.</b> {escape(prediction.reason)}</details></div>"
        )
        return super()._repr_mimebundle_(**options) | {"text/html": still, "text/plain": prediction.question}


def exploration(draw: Callable[..., go.Figure], prediction: Prediction, **controls: widgets.Widget) -> Exploration:
    """`draw` is called with each control's value, by name, whenever one of them moves."""
    return Exploration(draw, prediction, controls)
