"""The steps that teach a memory to stand in for a pretrained model's feed-forward block.

First it imitates the block's output on shuffled tokens. Then, if the recipe says so, it is tuned so that the whole
model predicts as the original did. Neither stage sees the true next token, so the graft cannot get ahead by adapting
to the text.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.memory import MemoryOptimizer
from pkm_explore.memory.probe import probing
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.products import has_bfloat16
from pkm_explore.training.corpus import TokenFile
from pkm_explore.training.loop import descend
from pkm_explore.training.presets import GraftRecipe

MEAN_WINDOWS = 64


class Grafting:
    def __init__(self, recipe: GraftRecipe, model: LanguageModel, tokens: TokenFile) -> None:
        assert isinstance(model.network, Graft)
        self.recipe, self.model, self.tokens, self.graft = recipe, model, tokens, model.network
        most = recipe.most_passes * tokens.count
        self.round_windows = max(1, min(recipe.round_tokens, recipe.tokens, tokens.count) // model.context)
        round_tokens = self.round_windows * model.context
        self.rounds = max(1, min(recipe.tokens, most) // round_tokens)
        self.pass_steps = max(1, round_tokens // recipe.batch_tokens)
        self.imitation_steps = self.rounds * recipe.passes * self.pass_steps
        self.steps = self.imitation_steps + min(recipe.distil_tokens, most) // (recipe.distil_windows * model.context)
        self._round: tuple[int, Tensor] | None = None

        # A window's first position is left out here: pretrained models give it outsized activations.
        windows = min(MEAN_WINDOWS, self.round_windows)
        self._first_pairs = self._collect(0, windows)
        outputs = self._first_pairs[1].unflatten(0, (windows, -1))[:, 1:].flatten(0, 1).float()
        self.graft.stand_in.block_mean.copy_(outputs.mean(0))
        self.deviation = outputs.var(0).mean().sqrt().item()
        nn.init.zeros_(self.graft.stand_in.memory.values.weight)
        self.optimizers = [self._optimizer(1), self._optimizer(recipe.distil_rate)]

    @property
    def passes(self) -> float:
        return self.tokens_after(self.steps) / self.tokens.count

    def tokens_after(self, steps: int) -> int:
        imitated = min(steps, self.imitation_steps)
        return (
            imitated * self.recipe.batch_tokens + (steps - imitated) * self.recipe.distil_windows * self.model.context
        )

    def step(self, number: int) -> Tensor:
        with _tensor_cores(self.model.device):
            if number < self.imitation_steps:
                return descend(self.optimizers[:1], self._imitation_loss(number), number, self.imitation_steps)
            number, steps = number - self.imitation_steps, self.steps - self.imitation_steps
            return descend(self.optimizers[1:], self._distillation_loss(number), number, steps)

    def _imitation_loss(self, step: int) -> Tensor:
        """The squared distance from the block's output, but linear far out, or a few outsized outputs would rule it."""
        pass_number, batch = divmod(step, self.pass_steps)
        round_number = pass_number // self.recipe.passes
        if self._round is None or self._round[0] != round_number:
            self._round = None  # free the last round first
            known = self._first_pairs if round_number == 0 else None
            self._round = round_number, self._collect(round_number * self.round_windows, self.round_windows, known)
        inputs, outputs = self._round[1]
        order = _shuffled(len(inputs), pass_number, inputs.device)
        chosen = order[batch * self.recipe.batch_tokens :][: self.recipe.batch_tokens]
        errors = self.graft.stand_in.train()(inputs[chosen].float()) - outputs[chosen]
        distances = errors.norm(dim=1) / (self.deviation * errors.shape[1] ** 0.5)
        return F.huber_loss(distances, torch.zeros_like(distances), delta=1.5)

    def _distillation_loss(self, step: int) -> Tensor:
        """KL from the original's predictions. BatchNorm is frozen, as tokens of one text are no fair sample."""
        self._round = None
        self.graft.eval()
        count = self.recipe.distil_windows
        ids = self._windows(self.rounds * self.round_windows + step * count, count)
        body = self.graft.repeating_body(self.graft.config.layer)
        with torch.no_grad(), probing(self.graft.as_original):
            original = self.model.head(body(ids)).softmax(-1).flatten(0, 1)
        grafted = self.model.head(body(ids)).log_softmax(-1).flatten(0, 1)
        return F.kl_div(grafted, original, reduction="batchmean")

    @torch.no_grad()
    def _collect(self, first: int, count: int, known: Tensor | None = None) -> Tensor:
        """The block's inputs and outputs on some windows, (2, token, width), in 16 bits to halve their size.

        `known` holds those of the earliest of these windows, if they have been collected before.
        """
        self.graft.eval()
        device = self.model.device
        shape = (2, count * self.model.context, self.graft.stand_in.memory.config.dim)
        pairs, done = torch.empty(shape, dtype=torch.bfloat16, device=device), 0
        if known is not None:
            done = known.shape[1]
            pairs[:, :done] = known
        windows, size = self._windows(first, count), 64 if device.type == "cuda" else 4
        with torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and has_bfloat16(device)):
            for start in range(done // self.model.context, count, size):
                inputs = self._block_inputs(windows[start : start + size])
                place = slice(done, done := done + len(inputs))
                pairs[0, place], pairs[1, place] = inputs, self.graft.original_block(inputs)
        return pairs

    def _block_inputs(self, ids: Tensor) -> Tensor:
        """Run the model only as far as the block: (batch, length) -> (token, width)."""
        found = []

        def stop(_: nn.Module, inputs: tuple[Tensor]) -> None:
            found.append(inputs[0].flatten(0, 1))
            raise _BlockReachedError

        with suppress(_BlockReachedError), self.graft.stand_in.register_forward_pre_hook(stop):
            self.graft.hidden(ids)
        return found[0]

    def _windows(self, first: int, count: int) -> Tensor:
        return self.tokens.windows(first, count, self.model.context, self.recipe.seed).to(self.model.device)

    def _optimizer(self, rate: float) -> torch.optim.Optimizer:
        memory, recipe, betas = self.graft.stand_in.memory, self.recipe, (0.9, 0.99)
        others = [weight for weight in memory.parameters() if weight is not memory.values.weight]
        value_lr = rate * recipe.value_lr * self.deviation
        return MemoryOptimizer(
            [
                {"params": others, "lr": rate * recipe.key_lr, "betas": betas},
                {"params": [memory.values.weight], "lr": value_lr, "betas": betas, "eps": 1e-12, "row_wise": True},
            ]
        )


@lru_cache(maxsize=1)
def _shuffled(count: int, seed: int, device: torch.device) -> Tensor:
    return torch.randperm(count, generator=torch.Generator(device).manual_seed(seed), device=device)


class _BlockReachedError(Exception):
    pass


@contextmanager
def _tensor_cores(device: torch.device) -> Iterator[None]:
    """TF32 on a GPU. bfloat16 is too coarse here: GPT-2's logits lie near −100, where its steps are 0.5."""
    if device.type != "cuda":
        yield
        return
    # Unlike torch.get_float32_matmul_precision, this setting can be read however the user has set the precision.
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before
