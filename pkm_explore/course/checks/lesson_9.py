"""Checks for lesson 9: lean attention."""

from typing import Any

import torch
from torch import Tensor

from pkm_explore.course.checking import Answer, Mistake, exercise, expect, same


@exercise()
def efficient_attention(answer: Answer) -> str:
    # With no queries every weight is a half, so the first case can be done in the head.
    by_hand = torch.tensor([[1.0, 2, 3, 4], [3, 6, 9, 0]]), torch.zeros(4, 4), torch.eye(4), 2
    shapes = [(3, 4, 2), (4, 6, 3), (5, 6, 1), (6, 6, 2)]
    random = [(torch.randn(rows, d), torch.randn(d, d), torch.randn(d, d), heads) for rows, d, heads in shapes]
    for x, query, output, heads in [by_hand, *random]:
        queries, slices = _split(x @ query.T, heads), _split(x, heads)
        products, root = queries @ slices.mT, slices.shape[-1] ** 0.5
        attended = (products / root).softmax(-1) @ slices
        wrong_weights = {
            "The scores are not divided by √d_h.": products.softmax(-1),
            "Divide the scores by √d_h, the head's width, not by √d.": (products / x.shape[1] ** 0.5).softmax(-1),
            "The softmax runs over the queries. It should run over the keys.": (products / root).softmax(-2),
            "W_Q is transposed: the queries are x @ W_Q.T.": (_split(x @ query, heads) @ slices.mT / root).softmax(-1),
        }
        blocks = x.view(slices.shape)
        untransposed = ((x @ query.T).view(slices.shape) @ blocks.mT / root).softmax(-1) @ blocks
        one_head = (x @ query.T @ x.T / x.shape[1] ** 0.5).softmax(-1) @ x
        mixed_up = "A view has mixed up tokens and heads. Cut x as (length, H, d_h), and then transpose."
        expect(
            answer(x.clone(), query.clone(), output.clone(), heads),
            _joined(attended) @ output.T,
            {"x": x, "W_Q": query, "W_O": output, "H": heads},
            *((_joined(weights @ slices) @ output.T, message) for message, weights in wrong_weights.items()),
            (attended.reshape(x.shape) @ output.T, "Transpose back to (length, H, d_h) before you join the heads."),
            (untransposed.reshape(x.shape) @ output.T, mixed_up),
            (_joined(untransposed) @ output.T, mixed_up),
            (_joined(attended) @ output, "W_O is transposed: the output is heads @ W_O.T."),
            (_joined(attended), "W_O is missing."),
            (one_head @ output.T, "This is one wide head. Each slice has its own softmax."),
            otherwise="Each head scores its slice of the queries against its slice of x, and blends that slice of x.",
        )
    return "Two matrices, where standard attention has four."


@exercise()
def change_basis(answer: Answer) -> str:
    by_hand = torch.tensor([[[1.0, 2], [3, 4]], [[0, 1], [1, 0]], [[2, 2], [0, 1]]])
    random = [torch.randn(3, dim, dim) / dim + torch.eye(dim) for dim in (4, 6)]
    for query, key, value in [by_hand, *random]:
        case = {"W_Q": query, "W_K": key, "W_V": value}
        yours = _two_matrices(answer(query.clone(), key.clone(), value.clone()), len(query), "W_Q and W_K")
        undo = torch.linalg.inv(value)
        expected = torch.stack([query, key]) @ undo
        # Only each head's product of the two matters, so other pairs are right as well.
        if same(_score_matrices(yours, heads=2), _score_matrices(expected, heads=2), 1e-3):
            continue
        given = torch.stack([query, key])
        expect(
            yours,
            expected,
            case,
            (
                undo @ given,
                "The inverse is on the wrong side. It must act on the input first, so it goes on the right.",
            ),
            (given @ value, "The input has had W_V applied already. Undo it, with the inverse."),
            (given @ value.T, "A transpose undoes only a rotation. Use the inverse."),
            (given @ undo.T, "The inverse is transposed. These matrices act on column vectors."),
            (torch.stack([expected[0], key]), "The keys are made from the new input too, so W_K must change as well."),
            (expected.flip(0), "The matrices are the wrong way round: queries first."),
            otherwise="Your two matrices, each times W_V, should give back W_Q and W_K.",
        )
    return "Every head has the scores that it had, and its values are now plain slices."


@exercise()
def mix_positions(answer: Answer) -> str:
    by_hand = torch.tensor([[1.0, 0], [0, 1]]), torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([10.0, 20])
    shapes = [(3, 3, 3), (4, 2, 4), (2, 3, 4), (1, 4, 5)]
    random = [(torch.randn(used, dim), torch.randn(most, most), torch.randn(most)) for used, dim, most in shapes]
    for x, mix, bias in [by_hand, *random]:
        used = len(x)
        corner, column = mix[:used, :used], bias[:used, None]
        slips = [
            (corner @ x + column, "Later tokens leak into earlier values. Keep only the lower triangle of M."),
            (corner.triu() @ x + column, "This is the upper triangle, which sees only the future. Use the lower."),
            (corner.tril(-1) @ x + column, "The diagonal is missing. A position may see itself."),
            (corner.tril() @ x, "The bias is missing."),
            (mix[-used:, -used:].tril() @ x + column, "A short input uses the first rows and columns of M."),
        ]
        if used == x.shape[1]:
            slips += [
                (corner.tril() @ x + column.T, "The bias belongs to a position, not to an entry. Make it a column."),
                (x @ corner.tril() + column, "This mixes the entries of each token. M multiplies from the left."),
            ]
        expect(
            answer(x.clone(), mix.clone(), bias.clone()),
            corner.tril() @ x + column,
            {"x": x, "M": mix, "beta": bias},
            *slips,
            otherwise="Row t should be the sum of M[t, s] * x[s] over s up to t, plus beta[t].",
        )
    return "Use these as the values of efficient attention, and you have super attention."


@exercise()
def fold_blocks(answer: Answer) -> str:
    one_head = torch.tensor([[[[1.0, 2], [0, 1]]], [[[1, 0], [3, 2]]], [[[0, 1], [2, 0]]]])
    random = [(torch.randn(3, heads, 6 // heads, 6 // heads), torch.randn(6, 6)) for heads in (2, 3)]
    for blocks, output in [(one_head, torch.tensor([[1.0, 1], [0, 1]])), *random]:
        case = dict(zip(("D_Q", "D_K", "D_V", "W_O"), (*blocks, output), strict=True))
        yours = _two_matrices(answer(*blocks.clone(), output.clone()), len(output), "W_Q and W_O")
        query, key, value = (torch.block_diag(*part) for part in blocks)
        expect(
            yours[0],
            key.T @ query,
            case,
            (key @ query, "In W_Q: a block is transposed when it crosses the dot product."),
            (query.T @ key, "W_Q is transposed, so queries and keys have changed places."),
            (query @ key.T, "In W_Q: the key's block acts on the finished query, so it goes on the left."),
            (query, "In W_Q: the key's blocks have been dropped. Move them onto the query."),
            otherwise="W_Q is not right: head h's new query is the transpose of D_K[h], times its old query.",
        )
        expect(
            yours[1],
            output @ value,
            case,
            (value @ output, "In W_O: the value's blocks act before W_O, so they go on the right."),
            (output @ value.T, "In W_O: the value's blocks cross no dot product, so they are not transposed."),
            (output, "In W_O: the value's blocks have been dropped. Fold them in."),
            otherwise="W_O is not right: it should apply the value's blocks, and then the old W_O.",
        )
    return "Whatever a block-diagonal layer computes, an efficient one can."


def _split(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(1, (heads, -1)).transpose(0, 1)


def _joined(heads: Tensor) -> Tensor:
    return heads.transpose(0, 1).flatten(1)


def _score_matrices(query_and_key: Tensor, heads: int) -> Tensor:
    query, key = query_and_key.unflatten(1, (heads, -1))
    return query.mT @ key


def _two_matrices(yours: Any, dim: int, names: str) -> Tensor:
    parts = list(yours) if isinstance(yours, tuple | list | Tensor) else []
    if len(parts) != 2 or not all(isinstance(part, Tensor) and part.shape == (dim, dim) for part in parts):
        raise Mistake(f"Return two tensors, the new {names}, each of shape ({dim}, {dim}) here.", yours=yours)
    return torch.stack(parts)
