"""Checks for lesson 11: a gate, PEER, and a memory of hashed n-grams."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.course.checking import Answer, Mistake, exercise, expect, must_be_slots, same
from pkm_explore.course.checks.lesson_3 import loaded, same_gradients, trains
from pkm_explore.course.watching import WorkMeter
from pkm_explore.memory import ProductKeyMemory


@exercise()
def gated_output(answer: Answer) -> str:
    by_hand = [[[2.0, 0]], [[1.0, 3]], [[1.0, 0], [-1, 1]], [[1.0, 2], [0, 1]]]
    random = [[torch.randn(T, d), torch.randn(T, d), torch.randn(d, d), torch.randn(d, d)] for T, d in ((3, 3), (5, 4))]
    for x, read, W1, W2 in [[torch.tensor(part) for part in by_hand], *random]:
        opening = x @ W1.T
        gate = F.silu(opening)
        expect(
            answer(x.clone(), read.clone(), W1.clone(), W2.clone()),
            (read * gate) @ W2.T,
            {"x": x, "read": read, "W1": W1, "W2": W2},
            (read * gate, "The gate is right, but its result has still to go through W2."),
            ((read * opening) @ W2.T, "The SiLU is missing. Apply it to W1 x, before you multiply by the read."),
            ((read * opening.sigmoid()) @ W2.T, "This is the sigmoid. SiLU(z) is z times the sigmoid of z."),
            ((read * F.silu(read @ W1.T)) @ W2.T, "The gate should be made from the state x, and not from the read."),
            (read @ W2.T * gate, "Apply the gate first, and W2 afterwards."),
            *(
                (slip, "A matrix is the wrong way round. With one token in each row, W x is written `x @ W.T`.")
                for slip in ((read * F.silu(x @ W1)) @ W2, (read * F.silu(x @ W1)) @ W2.T, (read * gate) @ W2)
            ),
            otherwise="Make the gate from x with W1 and SiLU. Multiply the read by it entry by entry, and apply W2.",
        )
    return "The library does the same when you give it `gate=True`."


@exercise(points=3)
def MyPeer(answer: Answer) -> str:
    for T, d, n, heads, k, d_q in ((2, 3, 3, 2, 3, 4), (4, 4, 7, 4, 4, 8), (1, 8, 12, 3, 5, 10)):
        library = ProductKeyMemory(d, n, heads, k, d_q, query_norm="batch").eval()
        patterns, x = torch.randn(n * n, d, requires_grad=True), torch.randn(T, d)
        yours = loaded(answer(d, n, heads, k, d_q), library.state_dict() | {"patterns.weight": patterns})
        scores, slots = library.search(library.queries(x))
        weights, matches = scores.softmax(-1), (patterns[slots] * x[:, None, None]).sum(-1)
        neurons, values = F.gelu(matches), library.values.weight[slots]
        together = scores.flatten(1).softmax(-1).view_as(scores)
        slips = [
            (weights, "This is still the plain memory. Scale each slot's weight by its neuron's activation."),
            (weights * matches, "The GELU is missing. Apply it to the dot product of each pattern with x."),
            (weights * matches.relu(), "This uses ReLU. The formula has GELU, which is `F.gelu`."),
            (neurons, "The softmax weights are missing. Each neuron's output is still scaled by its slot's weight."),
            (scores * neurons, "The scores have not been through a softmax."),
            ((scores * neurons).softmax(-1), "Take the softmax of the scores alone, and multiply afterwards."),
            (together * neurons, "All heads share one softmax. Each head takes its own, over its k scores."),
            (scores.softmax(1) * neurons, "The softmax runs over the heads. Take it over the last axis, the k scores."),
            (weights * neurons / heads, "The heads should be added, not averaged."),
            (weights * F.gelu((values * x[:, None, None]).sum(-1)), "The neuron should compare x with its pattern."),
        ]
        output, expected = yours(x.clone()), _weighted(weights * neurons, values)
        by_tanh = _weighted(weights * F.gelu(matches, approximate="tanh"), values)
        if same(output, by_tanh, 1e-5):  # GPT-2's form of GELU is as good
            expected = by_tanh
        expect(
            output,
            expected,
            {"sizes": f"T = {T}, d = {d}, n = {n}, H = {heads}, k = {k}"},
            *((_weighted(shares, values), message) for shares, message in slips),
            otherwise="Each slot that is read should add its weight × GELU(its pattern · x) × its value.",
        )
        same_gradients(yours, output, dict(library.named_parameters()) | {"patterns.weight": patterns}, expected)
    trains(yours, torch.randn(7, d))
    large = answer(4, 80, 2, 2, 4).eval()
    with WorkMeter() as work:
        large(torch.randn(2, 4))
    if work.largest >= 80 * 80:
        message = "The result is right, but it runs every neuron, so its cost grows with N. Fetch the patterns first."
        raise Mistake(message, N=80 * 80, largest_tensor=work.largest)
    return "Each token now runs a small feed-forward block, put together for it from H × k neurons."


@exercise(points=2)
def ngram_slots(answer: Answer) -> str:
    cases = [(torch.tensor([3, 1, 4, 1, 5]), 2, 10, [7, 11]), (torch.tensor([2, 7, 1, 8]), 3, 10, [13, 17, 19])]
    cases += [(torch.tensor([6, 2]), 3, 10, [7]), (torch.randint(50_257, (6,)), 3, 50_257, [1019, 1021])]
    for ids, length, vocabulary, sizes in cases:
        places, back = torch.arange(len(ids))[:, None], torch.arange(length)
        padded, worth = F.pad(ids, (0, length)), vocabulary**back
        ngrams = padded[places - back]  # a negative place wraps round to the zeros
        numbers, divisors = (ngrams * worth).sum(1, keepdim=True), torch.tensor(sizes)
        slips = [
            (ids[(places - back) % len(ids)] * worth, "The first tokens take ids from the end of the text. Use 0."),
            (padded[places + back] * worth.flip(0), "These n-grams run forwards. A token may not see later tokens."),
            (padded[places + back] * worth, "These n-grams run forwards. A token may not see later tokens."),
            (ngrams * worth.flip(0), "The digits are in reverse order. The token's own id is the last digit."),
            (ngrams, "The ids are just added, so their order is lost. Multiply by powers of the vocabulary's size."),
            (ngrams[:, :2] * worth[:2], "This is right for bigrams. Make it work for any length."),
        ]
        yours = answer(ids.clone(), length, vocabulary, list(sizes))
        if isinstance(yours, Tensor) and yours.is_floating_point():
            raise Mistake("Slots must be whole numbers, and a float32 rounds large ones. Use `dtype=torch.long`.")
        expect(
            yours,
            numbers % divisors,
            {"ids": ids, "length": length, "vocabulary": vocabulary, "sizes": sizes},
            *((digits.sum(1, keepdim=True) % divisors, message) for digits, message in slips),
            ((numbers % sizes[0]).expand(-1, len(sizes)), "All the heads agree. Each should divide by its own size."),
            (numbers // divisors, "This is the quotient. The slot is the remainder, `%`."),
            otherwise="Read each token's n-gram as one number, and take its remainder by each head's size.",
        )
        must_be_slots(yours)
    return "It needs no weights and no search, so the slots are known before the model has run."


@exercise(points=2)
def MyEngram(answer: Answer) -> str:
    for T, d, sizes in ((1, 4, [3, 5]), (6, 6, [5, 7, 11]), (5, 8, [13, 17])):
        tables = [torch.randn(size, d // len(sizes), requires_grad=True) for size in sizes]
        W_K, W_V = (torch.randn(d, d).div(d**0.5).requires_grad_() for _ in range(2))
        weights = {f"tables.{head}.weight": table for head, table in enumerate(tables)}
        weights |= {"key.weight": W_K, "value.weight": W_V}
        yours = loaded(answer(d, list(sizes)), weights)
        x, slots = torch.randn(T, d), torch.stack([torch.randint(size, (T,)) for size in sizes], dim=1)
        read = torch.cat([table[slots[:, head]] for head, table in enumerate(tables)], dim=1)
        products, value = x * (read @ W_K.T), read @ W_V.T
        match = products.sum(1, keepdim=True)
        gate = (match / d**0.5).sigmoid()
        output, expected = yours(x.clone(), slots.clone()), gate * value
        # Gates of the shape (T,) can multiply the values only when T = d. Otherwise PyTorch raises an error.
        sideways = [gate.T * value] if d == T else []
        expect(
            output,
            expected,
            {"sizes": f"T = {T}, d = {d}, H = {len(sizes)}"},
            (value, "The read is right, but the gate is missing."),
            (match.sigmoid() * value, "Divide the dot product by the square root of d before the sigmoid."),
            (match / d**0.5 * value, "The sigmoid is missing, so the gate is not between 0 and 1."),
            ((products / d**0.5).sigmoid() * value, "The gate is one number for each token. Sum the products first."),
            *((slip, "The gates scale the columns, and not the tokens. Sum with `keepdim=True`.") for slip in sideways),
            (gate * read, "The read has still to go through `self.value`."),
            ((x * read).sum(1, keepdim=True).div(d**0.5).sigmoid() * value, "Put the read through `self.key` first."),
            (expected + x, "Return the memory's output alone. The transformer adds it to x."),
            otherwise="Lay the heads' rows end to end to make r. The output is the gate times `self.value(r)`.",
        )
        same_gradients(yours, output, weights, expected)
    trains(yours, x, slots)
    return "The tokens choose what is read, and the state decides how much of it gets through."


def _weighted(shares: Tensor, values: Tensor) -> Tensor:
    return (shares[..., None] * values).sum((1, 2))
