"""Counts in words, for messages and labels."""


def plural(count: int, noun: str) -> str:
    """The noun in the form that suits the count: "slot" or "slots"."""
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Such as "1 slot" or "1,024 slots"."""
    return f"{count:,} {plural(count, noun)}"
