"""Checks for lesson 6: a language model with a memory."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.course.checking import Answer, Mistake, exercise, expect
from pkm_explore.models.transformer import Block, TransformerConfig

IN_BITS = "That is in bits. Use the natural logarithm."


@exercise()
def block_with_memory(answer: Answer) -> str:
    x = torch.tensor([[[1.0]]])
    parts = (lambda x: x / 2), (lambda x: 2 * x), (lambda x: 10 * x), (lambda x: 100 * x)
    case = {"x": x, "norm(x)": "x / 2", "attention(x)": "2x", "feed_forward(x)": "10x", "memory(x)": "100x"}
    slips = {
        612: "The memory reads the feed-forward block's result. Side by side, both read the same input.",
        102: "The feed-forward block is missing. The memory goes beside it, not in its place.",
        12: "The memory is missing.",
        110: "x′ itself is missing from the last sum. The blocks add to it.",
        56: "A block's result is added to x itself, which is neither replaced nor normalised.",
        57: "The second pair of blocks should read x′, which includes what attention added.",
        62: "The memory should read x′, which includes what attention added.",
        111: "Add the last two results to x′ itself, not to x or to the norm of x′.",
        333: "Every block reads the norm of its input.",
        222: "The feed-forward block and the memory read the norm of x′.",
        212: "The memory reads the norm of x′, as the feed-forward block does.",
        168: "Attention reads the norm of x.",
    }
    named = [(x * result, message) for result, message in slips.items()]
    expect(answer(x.clone(), *parts), x * 112, case, *named, otherwise="Here x′ should be 2, and y 2 + 10 + 100.")
    memory = {"sub_keys": 4, "heads": 2, "k": 2, "key_dim": 4}
    block, x = Block(TransformerConfig(10, 5, 1, 8, 2, memory=memory), has_memory=True).eval(), torch.randn(2, 5, 8)
    with torch.no_grad():
        yours = answer(x.clone(), block.attention_norm, block.attention, block.feed_forward, block.memory)
        expect(yours, block(x), {}, otherwise="It differs from the library's layer. Use the four functions as given.")
    return "It gives the same output as the library's layer."


@exercise()
def next_token_loss(answer: Answer) -> None:
    by_hand = (
        torch.tensor([[[0.25, 0.5, 0.25], [0.625, 0.25, 0.125], [0.1, 0.1, 0.8]]]).log(),
        torch.tensor([[0, 1, 2]]),
    )
    shapes = [(1, 4, 4), (3, 5, 5), (2, 7, 11)]
    for logits, ids in [by_hand, *((3 * torch.randn(shape), torch.randint(shape[2], shape[:2])) for shape in shapes)]:
        loss = _surprise(logits[:, :-1], ids[:, 1:])
        expect(
            answer(logits.clone(), ids.clone()),
            loss,
            {"probabilities": logits.softmax(-1), "ids": ids},
            (
                _surprise(logits, ids),
                "Each position is scored on the token that it has just read. Shift the ids by one.",
            ),
            (_surprise(logits[:, 1:], ids[:, :-1]), "The shift goes the wrong way: position t predicts token t + 1."),
            (_surprise(logits, ids.roll(-1, 1)), "The last position has no next token. Leave it out."),
            (
                _surprise(logits[:, :-1].softmax(-1), ids[:, 1:]),
                "cross_entropy takes the softmax itself. Give it logits.",
            ),
            (loss * ids[:, 1:].numel(), "That is the sum. Take the mean."),
            (-loss, "The loss is minus the log-probability."),
            (loss / math.log(2), IN_BITS),
            otherwise="Take the mean of −ln P(next token), with a softmax over the last axis, for each text apart.",
        )


@exercise()
def counting_loss(answer: Answer) -> None:
    cases = [(torch.tensor([0, 0, 0, 1, 2]), torch.tensor([0, 1]), 3), (torch.tensor([0, 0]), torch.tensor([0, 1]), 2)]
    cases += [(torch.randint(kinds - 2, (40,)), torch.randint(kinds, (15,)), kinds) for kinds in (6, 13)]
    for training, held_out, kinds in cases:
        case = {"training_ids": training, "held_out_ids": held_out, "C": kinds}
        try:
            yours = answer(training.clone(), held_out.clone(), kinds)
        except IndexError:
            if held_out.max() <= training.max():
                raise
            raise Mistake("A held-out token may be one that training never saw. Count all C.", **case) from None
        counts, total = training.bincount(minlength=kinds)[held_out], len(training)
        loss = -((counts + 1) / (total + kinds)).log().mean().item()
        own_counts = held_out.bincount(minlength=kinds)[held_out]
        expect(
            yours,
            loss,
            case,
            (-(counts / total).log().mean(), "Add 1 to every count, or an unseen token has an infinite loss."),
            (-((counts + 1) / total).log().mean(), "Adding 1 to each of C counts adds C to their total."),
            (-((own_counts + 1) / (len(held_out) + kinds)).log().mean(), "Count the training ids, not the held-out."),
            (loss * len(held_out), "That is the sum. Take the mean."),
            (math.exp(loss), "That is the perplexity. The loss is its logarithm."),
            (-loss, "The loss is minus the log-probability."),
            (loss / math.log(2), IN_BITS),
            otherwise="Take the mean of −ln P(c) over the held-out tokens, repeats included.",
        )


@exercise()
def leaked_share(answer: Answer) -> None:
    texts = [("a b c d", "a b a b c x y", 2), ("a bc d", "ab c d", 2), ("a b c", "a b c", 3)]
    cases = [(training.split(), held_out.split(), length) for training, held_out, length in texts]
    for length in (1, 3, 4):
        words = [("one", "two", "three")[number] for number in torch.randint(3, (50,)).tolist()]
        cases.append((words[:30], words[30:], length))
    for training, held_out, length in cases:
        seen, asked = (list(zip(*(words[n:] for n in range(length)), strict=False)) for words in (training, held_out))
        leaks, case = [window in seen for window in asked], {"training": training, "held_out": held_out}
        all_but_last = [window in seen[:-1] for window in asked[:-1]]
        joined = ["".join(window) in map("".join, seen) for window in asked]
        expect(
            answer(list(training), list(held_out), length),
            sum(leaks) / len(asked),
            case | {"length": length},
            (sum(leaks), "That is how many windows leaked. Divide by the number of windows."),
            (len({*seen} & {*asked}) / len({*asked}), "A window that occurs twice in the held-out text counts twice."),
            (sum(all_but_last) / max(len(all_but_last), 1), "The last window is missing. Your range stops one short."),
            (sum(leaks) / len(held_out), "Divide by the number of whole windows, not of words."),
            (
                sum(window in asked for window in seen) / len(seen),
                "Slide over the held-out text, not the training text.",
            ),
            (sum(joined) / len(asked), "Joined without spaces, different words can look alike. Compare tuples."),
            otherwise="Count the held-out windows, at every position, that are also windows of the training text.",
        )


def _surprise(logits: Tensor, ids: Tensor) -> float:
    return F.cross_entropy(logits.transpose(1, 2), ids).item()
