"""How the use of a memory changed over the course of training."""

from pkm_explore.analysis.slot_usage import Usage
from pkm_explore.analysis.snapshots import Snapshots
from pkm_explore.views.charts import training_curve
from pkm_explore.views.picture import Picture
from pkm_explore.views.tokens import token_strip


def share_read(share: float) -> str:
    """Never rounded up to all, or down to none."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def snapshot_curves(snapshots: Snapshots, frame: int) -> list[Picture]:
    seen = snapshots.tokens_trained.tolist()
    usage = [Usage.of(weights).usage for weights in snapshots.slot_weights]
    return [
        training_curve("Loss", seen, snapshots.loss.tolist(), "{:.2f}".format, frame, 350),
        training_curve(
            f"Slots read by {snapshots.tokens_measured:,} held-out tokens", seen, usage, share_read, frame, 350
        ),
    ]


def settling_strip(snapshots: Snapshots, frame: int) -> Picture:
    """The fixed sentences, coloured by the weight that each token puts on slots that it still reads at the end."""
    slots, weights, final = snapshots.slots[frame], snapshots.weights[frame], snapshots.slots[-1]
    lasting = (slots[..., None] == final[:, :, None, :]).any(-1)
    tokens = [token for *words, last in snapshots.sentences for token in (*words, f"{last}\n")]
    shares = (weights * lasting).sum(-1).mean(-1).tolist()
    return token_strip(tokens, shares, "share of its weight on slots that it reads at the end", name=None)
