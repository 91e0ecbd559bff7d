"""Try the last token of a text many times, without running the text before it again."""

import torch
from torch import Tensor

from pkm_explore.analysis.windows import last_window
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.pretrained_network import RememberingBody


class LastToken:
    """A pretrained model keeps the attention keys and values of the earlier tokens. Any other reads them again."""

    def __init__(self, model: LanguageModel, ids: list[int]) -> None:
        self.model, self._ids = model, last_window(model, ids)[None]
        self._earlier: RememberingBody | None = None
        body = model.remembering_body() if model.remembering_body else None
        if isinstance(body, RememberingBody) and self._ids.shape[1] > 1:
            with torch.no_grad():
                model.hidden(self._ids[:, :-1], body)
            self._ids, self._earlier = self._ids[:, -1:], body

    def log_probabilities(self, trials: int = 1) -> Tensor:
        """Of the token that follows: (trial, vocabulary). In what a probe sees, this token ends each trial."""
        body = self._earlier.branched(trials) if self._earlier else None
        return self.model.logits(self.model.hidden(self._ids.expand(trials, -1), body)[:, -1]).log_softmax(-1)
