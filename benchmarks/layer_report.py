"""Rewrite the tables and the plot of docs/performance.md from the figures that `layer.py` stored."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

DEVICES = {"cpu": "CPU", "cuda": "GPU"}
SIZES = (32, 128, 512, 1024)  # sub-keys
TARGET_SIZES = SIZES[1:]
BATCH = 2048
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PLOT = PAGE.parent / "images" / "performance.svg"
LINES = {  # colour, width and dashes
    "flat keys": ("#cc79a7", 1.6, "-"),
    "peer": ("#d55e00", 1.6, "-"),
    "reference": ("#56b4e9", 1.6, "-"),
    "ours": ("#0060a8", 2.8, "-"),
    "floor": ("#222222", 1.2, ":"),
    "feed-forward": ("#888888", 1.2, "--"),
}

Spread = list[float]  # lower quartile, median, upper quartile
Figures = dict[str, Any]


def stored(device: str) -> Path:
    return Path(__file__).with_name(f"layer_{device}.json")


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] + ["--:"] * (len(header) - 1), *rows])


def with_spread(times: Spread | None) -> str:
    if times is None:
        return "–"
    low, median, high = times
    return f"{median:{',.0f' if median >= 99.5 else '#.3g'}} ± {(high - low) / 2 / median:.0%}"


def targets(figures: Figures) -> str:
    def row(title: str, job: str, over: str, under: str, goal: str, met: Callable[[float], bool]) -> list[str]:
        at_sizes = (figures["milliseconds"][str(n)][job] for n in TARGET_SIZES)
        ratios = [times[over][1] / times[under][1] for times in at_sizes]
        return [title, goal, *(f"{ratio:.2f} ×" + ("" if met(ratio) else " (missed)") for ratio in ratios)]

    ours, peer = (figures["peak gigabytes"][name] for name in ("ours", "peer"))
    memory = f"{ours / peer:.2f} × ({ours} GB, {peer} GB)" + ("" if ours < peer / 2 else " (missed)")
    rows = [
        row("forward, speed over the peer's", "forward", "peer", "ours", "≥ 2", lambda ratio: ratio >= 2),
        row("training step, likewise", "training step", "peer", "ours", "≥ 3", lambda ratio: ratio >= 3),
        row("one token, likewise", "one token", "peer", "ours", "≥ 1", lambda ratio: ratio >= 1),
        row("forward, time over the floor's", "forward", "ours", "floor", "≤ 1.3", lambda ratio: ratio <= 1.3),
        ["peak memory in training, over the peer's", "< 0.5", "–", "–", memory],
    ]
    return markdown([f"{BATCH:,} tokens", "goal", *(f"{n}² slots" for n in TARGET_SIZES)], rows)


def milliseconds(figures: Figures) -> str:
    by_size, rows = [figures["milliseconds"][str(n)] for n in SIZES], []
    for job, contenders in by_size[1].items():
        rows.append([f"**{job}**", *[""] * len(SIZES)])
        rows += [[name, *(with_spread(times.get(job, {}).get(name)) for times in by_size)] for name in contenders]
    return markdown(["milliseconds", *(f"{n}² slots" for n in SIZES)], rows)


def tiny(figures: Figures) -> str:
    tokens, times = figures["tiny"]["tokens"], figures["tiny"]["times"]
    rows = [[name, with_spread(step), f"{round(1000 * tokens / step[1], -2):,.0f}"] for name, step in times.items()]
    return markdown([f"`tiny` training step, {tokens:,} tokens", "milliseconds", "tokens a second"], rows)


def tables(figures: Figures) -> str:
    parts = [f"{figures['hardware']}.\n", targets(figures), milliseconds(figures), tiny(figures)]
    if seconds := figures.get("compile seconds"):
        parts.append(f"Compiling the kernels adds {seconds} s to the first training step on a new machine.\n")
    return "\n".join(parts)


def plot(by_device: dict[str, Figures]) -> Figure:
    figure = Figure(figsize=(9, 0.5 + 3.3 * len(by_device)), layout="constrained")
    grid = figure.subplots(len(by_device), 2, sharey="row", squeeze=False)
    for (device, figures), row in zip(by_device.items(), grid, strict=True):
        for job, axes in zip(("forward", "training step"), row, strict=True):
            for name, (colour, width, dashes) in LINES.items():
                found = {n**2: figures["milliseconds"][str(n)][job].get(name) for n in SIZES}
                if slots := [count for count, times in found.items() if times]:
                    low, median, high = zip(*(found[count] for count in slots), strict=True)
                    axes.plot(slots, median, dashes, color=colour, lw=width, marker="o", ms=width + 2, label=name)
                    axes.fill_between(slots, low, high, color=colour, alpha=0.2, lw=0)
            axes.set(xscale="log", yscale="log", xlabel="slots")
            axes.set_title(f"{DEVICES[device]}: {job}", loc="left", weight="bold")
            axes.set_xticks([n**2 for n in SIZES], [f"{n}²" for n in SIZES])
            axes.xaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(color="#e8e8e8")
        row[0].set_ylabel(f"milliseconds for {BATCH:,} tokens")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=len(LINES), frameon=False)
    return figure


def rewrite_page() -> None:
    by_device = {device: json.loads(stored(device).read_text("utf-8")) for device in DEVICES if stored(device).exists()}
    page = PAGE.read_text("utf-8")
    for device, figures in by_device.items():
        before, marker, rest = page.partition(f"<!-- {device} -->\n")
        page = before + marker + re.sub(r".*?(?=<!-- end -->)", f"\n{tables(figures)}\n", rest, count=1, flags=re.S)
    PAGE.write_text(page, "utf-8")
    with matplotlib.rc_context({"svg.hashsalt": "performance"}):  # the same figures give the same file
        plot(by_device).savefig(PLOT, metadata={"Date": None})


if __name__ == "__main__":
    rewrite_page()
