"""The token view inside a notebook."""

from collections.abc import Callable

import anywidget
import traitlets

from pkm_explore.views.picture import CSS, JS

WIDGET_JS = """
export default {
  render({ model, el }) {
    const choose = (chosen) => {
      for (const name of ["token", "slot"]) {
        if (name in chosen) model.set(name, resolved(chosen[name], model.get(name)));
      }
      model.save_changes();
    };
    const draw = () => show(el, model.get("html"), choose).classList.add("notebook", "mathjax_ignore");
    model.on("change:html", draw);
    draw();
  },
};
"""


class TokenWidget(anywidget.AnyWidget):
    """`token` and `slot` follow the clicks, and may be set from Python."""

    _esm, _css = JS + WIDGET_JS, CSS
    token = traitlets.Int().tag(sync=True)
    slot = traitlets.Int(None, allow_none=True).tag(sync=True)
    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, draw: Callable[[int, int | None], str], token: int) -> None:
        super().__init__(token=token, html=draw(token, None))
        self.observe(lambda _: setattr(self, "html", draw(self.token, self.slot)), ["token", "slot"])
