"""A Plotly figure in a notebook that can be replaced without flicker, even on a slow machine."""

from pathlib import Path

import anywidget
import ipywidgets as widgets
import plotly.graph_objects as go
import traitlets
from plotly.offline import get_plotlyjs


class LiveFigure(anywidget.AnyWidget):
    _esm = Path(__file__).with_suffix(".js")
    library = traitlets.Unicode().tag(sync=True)
    described = traitlets.Unicode().tag(sync=True)
    """The whole figure, as JSON."""

    def __init__(self, figure: go.Figure) -> None:
        super().__init__(library=get_plotlyjs(), described=figure.to_json())
        # If a busy page takes over two seconds to set an anywidget up, the widget ignores Python from then on. So new
        # figures go to an ordinary widget that is never shown, and the page itself copies them across.
        self._carrier = widgets.Label(self.described)
        self._link = widgets.jsdlink((self._carrier, "value"), (self, "described"))

    def show(self, figure: go.Figure) -> None:
        self._carrier.value = figure.to_json()
