"""Selection networks: fixed lists of compare-and-swap steps that pick the best k of some numbers, in order.

The steps do not depend on the numbers, so a vector unit can follow them for many searches at once, with no branch.
"""

import numpy as np

Step = tuple[int, int]


def selection_network(run_lengths: tuple[int, ...], k: int) -> np.ndarray:
    """Steps (step, 2) that leave the best k in places 0 to k − 1, for numbers in sorted runs of these lengths.

    A step names two places, and puts the larger of their numbers in the earlier one.
    """
    ends = np.cumsum(run_lengths).tolist()
    runs = [list(range(end - length, end)) for end, length in zip(ends, run_lengths, strict=True)]
    steps: list[Step] = []
    best = _select(runs, k, steps)
    # Drop the steps that only put losers in order.
    needed, kept = set(best), []
    for step in reversed(steps):
        if needed.intersection(step):
            needed.update(step)
            kept.append(step)
    return np.array(_by_depth(kept[::-1]), np.uint32).reshape(-1, 2)


def _select(runs: list[list[int]], k: int, steps: list[Step]) -> list[int]:
    if len(runs) == 1:
        return runs[0][:k]
    middle = len(runs) // 2
    return _merge(_select(runs[:middle], k, steps), _select(runs[middle:], k, steps), steps)[:k]


def _merge(a: list[int], b: list[int], steps: list[Step]) -> list[int]:
    """Batcher's odd-even merge of two sorted lists of places, of any lengths."""
    if not a or not b:
        return a or b
    if len(a) == len(b) == 1:
        steps.append((min(a + b), max(a + b)))
        return sorted(a + b)
    even, odd = _merge(a[::2], b[::2], steps), _merge(a[1::2], b[1::2], steps)
    neighbours = [(min(places), max(places)) for places in zip(odd, even[1:], strict=False)]
    steps += neighbours
    rest = odd[len(neighbours) :] + even[len(neighbours) + 1 :]
    return even[:1] + [place for step in neighbours for place in step] + rest


def _by_depth(steps: list[Step]) -> list[Step]:
    """Put steps that do not depend on each other side by side, so that the processor can overlap them."""
    depth_of_place: dict[int, int] = {}
    depths = []
    for first, second in steps:
        depths.append(1 + max(depth_of_place.get(first, 0), depth_of_place.get(second, 0)))
        depth_of_place[first] = depth_of_place[second] = depths[-1]
    return [step for _, step in sorted(zip(depths, steps, strict=True))]
