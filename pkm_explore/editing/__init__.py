"""Teach a memory facts, and make it forget them.

The method is sparse memory finetuning (Lin et al. 2025), and it is the same for every memory. To read it, start at
`rewriting`, which trains until its `checks` are met. `rows` chooses the rows that may change, `practice` draws fresh
`wordings` and text to `replay`, and `finetuning` takes one step.
"""
