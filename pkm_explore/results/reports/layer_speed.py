"""The layer's time and memory beside its rivals'. A stored time is three quartiles, in milliseconds."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import legend_above, logarithmic
from pkm_explore.results.stored import FindRuns, Result, grouped
from pkm_explore.results.tables import written
from pkm_explore.views.canvas import BLUE, GREEN, GREY, ORANGE, PINK

DEVICES = {"cpu": "CPU", "cuda": "GPU"}
JOBS = ("one token", "forward", "training step", "tenfold forward", "tenfold training step")
LINES = {  # colour, width and dashes
    "flat keys": (GREY, 1.6, "-"),
    "peer": (PINK, 1.6, "-"),
    "reference": (GREEN, 1.6, "-"),
    "ours": (BLUE, 2.8, "-"),
    "floor": ("#222222", 1.2, ":"),
    "feed-forward": (ORANGE, 1.2, "--"),
}

Quartiles = list[float]


def times(found: list[Result], job: str) -> dict[int, dict[str, Quartiles]]:
    """The contenders' times for one job, by the number of sub-keys."""
    return {run["sub_keys"]: run["milliseconds"] for run in found if run["job"] == job}


def ratios(found: list[Result], job: str, over: str, under: str) -> dict[int, float]:
    return {sub_keys: each[over][1] / each[under][1] for sub_keys, each in times(found, job).items()}


def with_spread(quartiles: Quartiles | None) -> str:
    if quartiles is None:
        return "–"
    low, median, high = quartiles
    return f"{median:{',.0f' if median >= 99.5 else '#.3g'}} ± {(high - low) / 2 / median:.0%}"


def tables(runs: FindRuns) -> Iterator[str]:
    for (device,), found in grouped(runs("timing"), "device").items():
        sizes = sorted({run["sub_keys"] for run in found if "sub_keys" in run})
        head = [f"{n}² slots" for n in sizes]
        leads = {job: ratios(found, job, "peer", "ours") for job in ("forward", "training step")}
        body = [[job, *(f"{lead[n]:.1f} ×" if n in lead else "–" for n in sizes)] for job, lead in leads.items()]
        yield written([f"{DEVICES[device]}: our speed over the peer's", *head], body)

        body = []
        for job in JOBS:
            by_size = times(found, job)
            body.append([f"**{job}**", *("" for _ in sizes)])
            for name in dict.fromkeys(name for contenders in by_size.values() for name in contenders):
                body.append([name, *(with_spread(by_size.get(n, {}).get(name)) for n in sizes)])
        yield written([f"{DEVICES[device]}: milliseconds", *head], body)

        for run in runs("timing", device=device, job="memory"):
            body = [[name, f"{peak:.2f}"] for name, peak in run["peak_gigabytes"].items()]
            yield written([f"{DEVICES[device]}: peak memory in training, at the largest size", "GB"], body)
        for run in runs("timing", device=device, job="tiny"):
            body = [
                [name, with_spread(step), f"{round(1000 * run['tokens'] / step[1], -2):,.0f}"]
                for name, step in run["milliseconds"].items()
            ]
            corner = f"{DEVICES[device]}: a training step of `tiny`, {run['tokens']:,} tokens"
            yield written([corner, "milliseconds", "tokens a second"], body)


def plot(figure: Figure, runs: FindRuns) -> None:
    by_device = grouped(runs("timing"), "device")
    figure.set_figheight(0.5 + 3.3 * len(by_device))
    grid = figure.subplots(len(by_device), 2, sharey="row", squeeze=False)
    for ((device,), found), row in zip(by_device.items(), grid, strict=True):
        for job, axes in zip(("forward", "training step"), row, strict=True):
            by_size = times(found, job)
            for name, (colour, width, dashes) in LINES.items():
                if sizes := sorted(n for n, contenders in by_size.items() if name in contenders):
                    low, median, high = zip(*(by_size[n][name] for n in sizes), strict=True)
                    axes.plot(sizes, median, dashes, color=colour, lw=width, marker="o", ms=width + 2, label=name)
                    axes.fill_between(sizes, low, high, color=colour, alpha=0.2, lw=0)
            axes.set_title(f"{DEVICES[device]}: {job}", loc="left")
            logarithmic(axes, "x")
            logarithmic(axes, "y")
            axes.set_xticks(list(by_size), [f"{n}²" for n in by_size])
            axes.set_xlabel("slots")
        row[0].set_ylabel("milliseconds for a batch")
    legend_above(figure, len(LINES))


def quoted(runs: FindRuns) -> dict[str, float]:
    found = runs("timing", device="cpu")
    training, forward = (ratios(found, job, "peer", "ours").values() for job in ("training step", "forward"))
    over_floor = ratios(found, "forward", "ours", "floor")
    (memory,), (compiling,) = (runs("timing", device="cpu", job=job) for job in ("memory", "compiling"))
    return {
        "training_least": min(training),
        "training_most": max(training),
        "forward_least": min(forward),
        "forward_most": max(forward),
        "floor_128": over_floor[128],
        "floor_1024": over_floor[1024],
        "our_memory": memory["peak_gigabytes"]["ours"],
        "peer_memory": memory["peak_gigabytes"]["peer"],
        "compiling": compiling["seconds"],
    }
