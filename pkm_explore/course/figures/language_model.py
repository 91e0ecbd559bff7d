"""Figures about a language model that the learner has trained."""

import math
from collections.abc import Sequence

import plotly.graph_objects as go
import torch
from torch import Tensor

from pkm_explore.analysis.labels.label import shown
from pkm_explore.analysis.snapshots import SNAPSHOTS
from pkm_explore.api import Model
from pkm_explore.course.explorations import Prediction
from pkm_explore.course.own_model import Text
from pkm_explore.course.style import figure, plain
from pkm_explore.memory.probe import probing
from pkm_explore.models.files import unpack
from pkm_explore.models.transformer import TransformerConfig
from pkm_explore.results.tables import Markdown, written
from pkm_explore.training.corpus import first_characters
from pkm_explore.views.canvas import BLUE, GREY, INK, ORANGE, Canvas
from pkm_explore.views.picture import Picture

MOST_COUNTED = 2_000_000  # characters
NO_CHANGE = 0.02  # nats


def architecture(config: TransformerConfig) -> Picture:
    """The layer that holds the memory, on the residual stream."""
    canvas, stream, layer = Canvas("Where the memory sits", 860, 250), 190, config.memory_layers[0]

    def box(x: float, y: float, width: float, name: str, detail: str, colour: str = GREY) -> None:
        canvas.rect(x, y - 23, width, 46, colour, fill_opacity=0.15, stroke=colour, rx=6)
        canvas.text(x + width / 2, y - 8, name, "middle", font_weight=600)
        canvas.caption(x + width / 2, y + 10, detail, "middle")

    def branch(start: float, end: float, y: float, name: str, detail: str, colour: str = GREY) -> None:
        route = f"M{start} {stream}V{y}h24M{end - 24} {y}h24V{stream - 10}"
        canvas.add("path", d=route, fill="none", stroke=GREY, stroke_width=1.5)
        canvas.add("path", d=f"M{end - 4} {stream - 18}h8l-4 8z", fill=GREY)
        box(start + 24, y, end - start - 48, name, detail, colour)

    canvas.rect(180, 8, 500, 214, "none", stroke=GREY, stroke_dasharray="5 4", rx=8)
    canvas.caption(190, 22, f"layer {layer}, of layers 0 to {config.layers - 1}")
    for start, end in [(140, 380), (400, 645), (665, 720)]:
        canvas.line(start, stream, end, stream, INK, stroke_width=2.5)
    box(1, stream, 139, "embedding", f"{config.vocabulary:,} kinds of token")
    box(720, stream, 139, "unembedding", "logits of the next")
    branch(210, 390, 125, "attention", "mixes the tokens")
    branch(440, 655, 125, "feed-forward", f"{4 * config.width:,} neurons, all used")
    reads = config.memory["heads"] * config.memory["k"]
    branch(440, 655, 60, "memory", f"{config.memory['sub_keys'] ** 2:,} slots, {reads} read", BLUE)
    for x in (390, 655):
        canvas.add("circle", cx=x, cy=stream, r=10, fill="none", stroke=INK, stroke_width=1.5)
        canvas.text(x, stream, "+", "middle", 17)
    for x, name in [(210, "x"), (440, "x′")]:
        canvas.text(x, stream + 15, name, "middle", 16, font_style="italic")
    about = f"Each token carries {config.width} numbers along the thick line. Every branch begins with a norm."
    canvas.caption(430, 238, about, "middle")
    return canvas.picture()


def learning_curves(models: dict[str, Model]) -> go.Figure:
    """From the snapshots in the models' folders."""
    picture = figure("Loss on the start of the held-out text", "tokens trained on", "nats a token")
    for name, model in models.items():
        assert model.folder is not None
        snapshots, _ = unpack((model.folder / SNAPSHOTS).read_bytes())  # `Model.snapshots` needs a memory
        seen, losses = snapshots["tokens_trained"].tolist(), snapshots["loss"].tolist()
        picture.add_scatter(x=seen, y=losses, name=name, line_color=BLUE if model.layers else GREY)
    return picture.update_layout(showlegend=True)


def scoreboard(models: dict[str, Model], text: Text) -> Markdown:
    """The first model has a memory. All share one tokenizer."""
    first, *_ = figures = [model.evaluate(text.held_out) for model in models.values()]
    tokenizer = next(iter(models.values())).tokenizer
    seen = torch.cat([torch.tensor(ids) for ids in tokenizer.encode([*first_characters(text.documents, MOST_COUNTED)])])
    counts = seen.long().bincount(minlength=len(tokenizer)) + 1
    losses = {
        "guessing evenly": math.log(len(tokenizer)),
        "counting tokens": -(counts / counts.sum()).log()[tokenizer.encode([text.held_out])[0]].mean().item(),
        **{name: evaluation.loss for name, evaluation in zip(models, figures, strict=True)},
        "your model, its memory replaced by its mean": first.loss_without_memory or math.nan,
    }
    body = [[name, f"{loss:.3f}", f"{math.exp(loss):,.1f}"] for name, loss in losses.items()]
    return Markdown(written([f"on {first.tokens:,} held-out tokens", "loss", "perplexity"], body))


def scaled_losses(model: Model, text: str, factor: float) -> Tensor:
    """Of each token, with the memory's output multiplied by `factor`."""
    with probing(lambda call: factor * call.output):
        return model.token_losses(text)


def louder_memory(losses: dict[float, Tensor], factor: float = 3) -> Prediction:
    """The answer comes from the learner's own model: after a short text, the memory may have learned very little."""
    trained, louder = losses[1].mean().item(), losses[factor].mean().item()
    if louder > trained + NO_CHANGE:
        answer = "It rises"
        reason = "Training has already set the size of the values to suit the rest of the model. A louder memory "
        reason += "helps some tokens (blue). But where its guess is wrong, it is now wrong more firmly (orange)."
    elif louder < trained - NO_CHANGE:
        answer = "It falls"
        reason = "This run ended before the values had grown to their best size, as happens with a short text. "
        reason += "After longer training, making the memory louder raises the loss."
    else:
        answer = "It stays about the same"
        reason = "The gains on some tokens (blue) balance the losses on others (orange). This is common after a "
        reason += "short run. After longer training, making the memory louder raises the loss."
    return Prediction(
        f"What happens to your model's mean loss if its memory's output is multiplied by {factor:g}?",
        ["It falls", "It stays about the same", "It rises"],
        answer,
        f"It goes from {trained:.2f} to {louder:.2f}. {reason}",
    )


def token_shifts(tokens: Sequence[str], losses: dict[float, Tensor], factor: float) -> go.Figure:
    trained, scaled = losses[1], losses[factor]
    title = f"Memory × {factor:g}: mean loss {scaled.mean():.2f}, against {trained.mean():.2f} as trained"
    picture = figure(title, "a token's loss as trained", "how much its loss rises", showlegend=False)
    names = [plain(shown(token)) for token in tokens]
    rises = (scaled - trained).tolist()
    dots = {"color": [ORANGE if rise > 0 else BLUE for rise in rises], "size": 6, "opacity": 0.6}
    picture.add_scatter(x=trained.tolist(), y=rises, mode="markers", marker=dots, text=names, hoverinfo="text")
    reach = 1.05 * max((each - trained).abs().max().item() for each in losses.values())
    return picture.update_yaxes(range=[-reach, reach])


def loss_by_factor(losses: dict[float, Tensor]) -> go.Figure:
    picture = figure("Mean loss", "factor on the memory's output (1 is as trained)", "nats a token", height=320)
    return picture.add_scatter(x=list(losses), y=[each.mean().item() for each in losses.values()], line_color=BLUE)
