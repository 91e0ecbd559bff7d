"""Each lesson's own solution passes, and with a slip put in, its check names the slip."""

import pytest

from pkm_explore.course.checking import all_exercises, check

SLIPS = []
"""The exercise, a piece of its solution, what takes that piece's place, and words of the check's message."""

# Lesson 1
GATHERED = "(weights[:, :, None] * values[slots]).sum(1)"
DENSE = "torch.zeros(len(slots), len(values)).scatter(1, slots, weights) @ values"
SLIPS += [
    ("keys_and_values", "block[2].weight.T", "block[2].weight", "a column of the second weight"),
    ("keys_and_values", "block[2].weight.T", "block[2].weight.view_as(block[0].weight)", "reshaping jumbles"),
    ("keys_and_values", "block[0].weight,", "block[0].weight.T,", "already its rows"),
    ("keys_and_values", "block[0].weight,", "block[2].weight.T,", "These are the values"),
    ("flat_search", "topk(k)", "topk(k, largest=False)", "lowest scores"),
    ("flat_search", "topk(k)", "topk(k, dim=0)", "for each slot, not for each query"),
    ("flat_search", "topk(k)", "softmax(-1).topk(k)", "softmax comes after"),
    ("flat_search", "return scores, slots", "return slots, scores", "other way round"),
    ("flat_search", "return scores, slots", "return scores, slots.sort().values", "which keys gave them"),
    ("read_values", "scores.softmax(-1)", "scores", "through a softmax"),
    ("read_values", "scores.softmax(-1)", "scores.softmax(0)", "over the last axis"),
    ("read_values", "scores.softmax(-1)", "scores.exp() / scores.exp().sum(1, keepdim=True)", "overflows"),
    ("read_values", "scores.softmax(-1)", "scores.detach().softmax(-1)", "no gradient reaches scores"),
    ("read_values", ".sum(1)", ".mean(1)", "do not average"),
    ("read_values", "values[slots]", "values[: slots.shape[1]]", "first k rows"),
    ("read_values", GATHERED, DENSE, "a place for every slot"),
    ("lookup_cost", "N * d_q + k * d", "k * d_q + k * d", "all N must be scored"),
    ("lookup_cost", "N * d_q + k * d", "N * d_q + N * d", "Only k values"),
    ("lookup_cost", "N * d_q + k * d", "40", "Count one multiply-add"),
]

# Lesson 2
RANKS = "these are ranks among the candidates, not slot numbers"
SLIPS += [
    ("half_scores", "q_b @ B.T", "q_a @ B.T", "uses the first half of the query too"),
    ("half_scores", "q_b @ B.T", "q_b @ A.T", "its own sub-keys"),
    ("half_scores", "q_a @ A.T", "q_a @ A", "needs transposing"),
    ("half_scores", "queries.chunk(2, dim=-1)", "queries[:, ::2], queries[:, 1::2]", "in the middle"),
    ("half_scores", "queries.chunk(2, dim=-1)", "queries.detach().chunk(2, -1)", "no gradient reaches queries"),
    ("product_search", "scores, i * n + j", "scores, places", RANKS),
    ("product_search", "scores, i * n + j", "scores, places // k * n + places % k", RANKS),
    ("product_search", "scores, i * n + j", "scores, i * k + j", "n slots, not k"),
    ("product_search", "scores, i * n + j", "scores, j * n + i", "Rows and columns are exchanged"),
    ("product_search", "scores, i * n + j", "scores, rows * n + columns", "of equal rank"),
    ("product_search", "scores, i * n + j", "i * n + j, scores", "other way round"),
    ("product_search", "scores, i * n + j", "i * n + j", "two tensors"),
    ("product_search", "scores, i * n + j", "scores, 1.0 * i * n + j", "whole numbers"),
    ("product_search", "scores, i * n + j", "scores, i * 4 + j", "not those of these slots"),
    ("product_search", "scores, i * n + j", "(a[:, :, None] + b[:, None]).flatten(1).topk(k)", "all n² slots"),
    ("product_search", "None] + best_b", "None] * best_b", "a sum, not a product"),
    ("possible_pairs", "k // r + 1", "(k - 1) // r + 1", "last place"),
    ("possible_pairs", "k // r + 1", "k - r + 2", "(2, 3) cannot win"),
    ("possible_pairs", "[(r, r_prime)", "[(r - 1, r_prime - 1)", "counted from 1"),
    ("queue_search", "column == 0 and ", "", "taken twice"),
    ("queue_search", "(-(a[", "((a[", "negated"),
    ("queue_search", "column + 1 < len(b)", "True", "beyond the table's edge"),
    ("queue_search", "append((row, column))", "append((row + 1, column + 1))", "counted from 0"),
    ("queue_search", "(-(a[0] + b[0]), 0, 0)]", "(-max(x + y for x in a for y in b), 0, 0)]", "too many pairs"),
    ("nearest_product", "first.mean(1)", "first.mean(0)", "average over j"),
    ("nearest_product", "second.mean(0)", "second.mean(1)", "average over i"),
    ("nearest_product", "first.mean(1)", "first[:, 0]", "first column alone"),
]

# Lesson 3
STEP = "values.index_add_(0, slots.flatten(), -lr * gradients.flatten(0, 1))"
READ = "sum(read_values(self.values.weight, slots[:, h], scores[:, h]) for h in range(self.H))"
HEADS = ".view(len(x), self.H, -1)"
BY_AUTOGRAD = "torch.autograd.grad((s := weights.log().requires_grad_()).softmax(0) @ rows @ g, s)[0]"
BY_TORCH_FUNC = "torch.func.grad(lambda s: s.softmax(0) @ rows @ g)(weights.log())"
SLIPS += [
    ("combine_heads", "reads.sum(1)", "reads.mean(1)", "not averaged"),
    ("combine_heads", "reads.sum(1)", "reads.sum(0)", "adds up the tokens"),
    ("combine_heads", "reads.flatten(1)", "reads.mT.flatten(1)", "interleaved"),
    ("score_gradient", "(rows - y)", "rows", "Compare its value with y"),
    ("score_gradient", "(rows - y)", "(y - rows)", "sign"),
    ("score_gradient", "weights @ rows", "rows.mean(0)", "not the plain mean"),
    ("score_gradient", "weights * ((rows - y) @ g)", "rows @ g", "gradient of the weights"),
    ("continuous_weights", " - exponentials[:, -1:]", "", "plain softmax"),
    ("continuous_weights", "exponentials[:, :-1] -", "exponentials -", "runner-up is not read"),
    ("continuous_weights", " / leads.sum(-1, keepdim=True).clamp(min=1e-3)", "", "must sum to 1"),
    ("continuous_weights", "(scores - scores[:, :1]).exp()", "scores", "not the scores"),
    ("continuous_weights", "(scores - scores[:, :1]).exp()", "scores.exp()", "overflow"),
    ("continuous_weights", ".clamp(min=1e-3)", "", "0 by 0"),
    ("sparse_step", STEP, "values[slots] -= lr * gradients", "read twice"),
    ("sparse_step", "values.index_add_", "return values.index_add", "in place"),
    ("sparse_step", "-lr *", "lr *", "uphill"),
    ("sparse_step", "values.index_add_", "values += torch.zeros_like(values).index_add_", "a place for every slot"),
    ("continuous_weights", "scores - scores[:, :1]", "scores - scores[:, -1:]", "overflows"),
    ("continuous_weights", "scores - scores[:, :1]", "scores - scores.max()", "own best score"),
    ("score_gradient", "weights * ((rows - y) @ g)", BY_AUTOGRAD, "autograd found it"),
    ("score_gradient", "weights * ((rows - y) @ g)", BY_TORCH_FUNC, "autograd found it"),
    ("sparse_step", "weights[:, :, None]", "torch.ones_like(weights)[:, :, None]", "scaled by its weight"),
    ("MyMemory", "self.query_norm(self.query(x))", "self.query(x)", "not normalised"),
    ("MyMemory", HEADS, ".view(len(x), 2, self.H, -1).transpose(1, 2).flatten(2)", "into heads first"),
    ("MyMemory", HEADS, ".view(len(x), -1, self.H).mT", "interleaved"),
    ("MyMemory", "self.keys[h,", "self.keys[0,", "sub-keys of head 0"),
    ("MyMemory", "queries[:, h]", "queries[:, 0]", "query of head 0"),
    ("MyMemory", "dim=1", "dim=0", "Stack the heads along dim=1"),
    ("MyMemory", READ, "read_values(self.values.weight, slots.flatten(1), scores.flatten(1))", "share one softmax"),
    ("MyMemory", READ, f"{READ} / self.H", "not averaged"),
    ("MyMemory", "scores[:, h])", "scores[:, h].detach())", "gradient of keys"),
    ("MyMemory", "self.keys", "self.sub_keys", "do not fit"),
]

# Lesson 4
ADDED = "torch.zeros(N).index_add(0, slots.flatten(), weights.flatten())"
ROOT = "U @ torch.diag(eigenvalues**-0.5) @ U.T"
SLIPS += [
    ("usage_and_kl", "torch.xlogy(z, z)", "(z * z.log())", "0 · ln 0"),
    ("usage_and_kl", "index_add", "scatter", "overwrote"),
    ("usage_and_kl", "weights.flatten()", "torch.ones(slots.numel())", "counted reads"),
    ("usage_and_kl", "totals / totals.sum()", "totals", "adds up to 1"),
    ("usage_and_kl", ADDED, "slots.flatten().bincount(weights.flatten())", "Make room for all N"),
    ("usage_and_kl", ".float().mean()", ".sum()", "number of slots"),
    ("batch_normalise", "mean(0), queries.var(0,", "mean(1, True), queries.var(1, keepdim=True,", "LayerNorm"),
    ("batch_normalise", ", correction=0", "", "T − 1"),
    ("batch_normalise", ".sqrt()", "", "square root"),
    ("batch_normalise", " + 1e-5", "", "never varies"),
    ("sphere", " @ U.T", "", "Turn it back"),
    ("sphere", "**-0.5", "**-1", "inverse of the covariance"),
    ("sphere", "return centred", "return queries", "offset is still there"),
    ("sphere", "len(queries)", "(len(queries) - 1)", "T − 1"),
    ("sphere", ROOT, "U.T @ torch.diag(eigenvalues**-0.5) @ U", "columns of your U"),
    ("normalise_real_tokens", "queries[mask]", "queries", "still in the mean"),
    ("normalise_real_tokens", "queries[mask]", "queries * mask[:, None]", "Zeros still count"),
    ("normalise_real_tokens", " * mask[:, None]", "", "return zeros"),
    ("normalise_real_tokens", "real.var", "queries.var", "still in the variance"),
    ("normalise_real_tokens", "queries[mask]", "queries[: mask.sum()]", "can be anywhere"),
]

# Lesson 5
SLIPS += [
    ("bits_learned", " if p < 1 else 0", "", "0 · log 0"),
    ("bits_learned", "math.log2", "math.log", "in nats"),
    ("bits_learned", "(C - 1)", "C", "C − 1 other labels"),
    ("bits_learned", "facts * ", "", "for one fact"),
    ("mixture_of_experts", "scores.softmax(0)", "(router @ x).softmax(0)[chosen]", "Choose, then softmax"),
    ("mixture_of_experts", "in chosen", "in range(k)", "first k experts"),
    ("mixture_of_experts", ".relu()", "", "ReLU"),
    ("mixture_of_experts", "topk(k)", "topk(len(router))", "Every expert"),
    ("mixture_of_experts", "topk(k)", "topk(2)", "best k experts"),
    ("cache_vote", "index_add", "scatter", "overwrote"),
    ("cache_vote", "theta * states @ query", "states @ query / theta", "not a temperature"),
    ("cache_vote", "torch.zeros(C).index_add(0, labels, weights)", "labels.bincount(weights)", "all C labels"),
    ("cache_vote", ".softmax(0)", ".exp() / (theta * states @ query).exp().sum()", "overflows"),
    ("error_bars", "std()", "std(correction=0)", "M − 1"),
    ("error_bars", "std()", "var()", "variance"),
    ("error_bars", "math.sqrt(len(scores))", "len(scores)", "square root of M"),
]

# Lesson 6
BESIDE = "return x + feed_forward(norm(x)) + memory(norm(x))"
SHIFTED = "logits[:, :-1].flatten(0, 1), ids[:, 1:]"
SLIPS += [
    ("block_with_memory", BESIDE, "x = x + feed_forward(norm(x)); return x + memory(norm(x))", "Side by side"),
    ("block_with_memory", " + feed_forward(norm(x))", "", "not in its place"),
    ("block_with_memory", "return x + ", "return ", "itself is missing"),
    ("block_with_memory", "memory(norm(x))", "memory(x)", "memory reads the norm"),
    ("block_with_memory", BESIDE, "return 56 * x", "differs from the library's"),
    ("next_token_loss", SHIFTED, "logits.flatten(0, 1), ids", "just read"),
    ("next_token_loss", SHIFTED, "logits[:, 1:].flatten(0, 1), ids[:, :-1]", "wrong way"),
    ("next_token_loss", SHIFTED, "logits.flatten(0, 1)[:-1], ids.flatten()[1:]", "each text apart"),
    ("next_token_loss", ".flatten(0, 1)", ".flatten(0, 1).softmax(-1)", "softmax itself"),
    ("counting_loss", " + C)", ")", "adds C"),
    ("counting_loss", " + 1) / (len(training_ids) + C)", ") / len(training_ids)", "Add 1"),
    ("counting_loss", "minlength=C", "", "never saw"),
    ("counting_loss", ".mean()", ".sum()", "Take the mean"),
    ("leaked_share", "length + 1", "length", "last window"),
    ("leaked_share", "windows(held_out)", "set(windows(held_out))", "counts twice"),
    ("leaked_share", "len(asked)", "len(held_out)", "not of words"),
    ("leaked_share", "tuple(", '"".join(', "Compare tuples"),
]

# Lesson 7
NEAR = ".topk(c).indices\n    near = torch.cdist(places, places)"
SLIPS += [
    ("total_weights", "scatter_add", "scatter", "overwritten"),
    ("total_weights", "weights.flatten(1))", "weights.flatten(1)) / slots.shape[1]", "mean over the heads"),
    ("total_weights", "weights.flatten(1))", "weights.flatten(1)).sum(0)", "tokens have been added"),
    ("logit_pushes", "return pushes - pushes.mean(1, keepdim=True)", "return pushes", "not centred"),
    ("logit_pushes", "pushes.mean(1, keepdim=True)", "pushes.mean(0)", "over the slots"),
    ("logit_pushes", "centred * g", "centred", "gain g is missing"),
    ("logit_pushes", "centred * g", "values * g", "value's own mean"),
    ("neighbours_kept", f".fill_diagonal_(-torch.inf){NEAR}.fill_diagonal_(torch.inf)", NEAR, "its own neighbour"),
    ("neighbours_kept", "F.normalize(values, dim=1)", "values", "Use the cosine"),
    ("neighbours_kept", "(similar[:, :, None] == near[:, None, :]).any(2)", "(similar == near)", "at any rank"),
    ("neighbours_kept", ".float().mean()", ".float().sum(1).mean()", "Divide by c"),
    ("rows_to_edit", "u / (0.01 + others.sum(0))", "u", "strongest slots"),
    ("rows_to_edit", "rows[best > 0]", "rows", "not read by the taught token"),
    ("rows_to_edit", "rows[best > 0]", "best[best > 0]", "These are the scores"),
    ("rows_to_edit", "others.sum(0)", "others.mean(0)", "do not average"),
]

# Lesson 8
SLIPS += [
    ("move_queries", "->hd", "->d", "added together"),
    ("move_queries", "W_K.view(H, d_h, -1)", "W_K.view(d_h, H, -1).transpose(0, 1)", "interleaved"),
    ("retrieve_and_attend", "topk(k)", "topk(len(states))", "every state"),
    ("retrieve_and_attend", "scores.softmax(0)", "(states @ moved).softmax(0)[positions]", "do not sum to 1"),
    ("retrieve_and_attend", "states[positions]", "states[:k]", "first k states"),
    ("retrieve_and_attend", "blend + b_V", "blend", "does not cancel"),
    ("stored_numbers", "H * d_h * length", "H * d * length", "d_h wide"),
    ("stored_numbers", "H * d_h * length", "d * length", "assumes"),
    ("stored_numbers", "2 * L", "L", "values as well"),
    ("stored_numbers", "length, d * length", "length / (d * length)", "two numbers"),
    ("search_recall", "(true[:, :, None] == found[:, None, :]).any(2)", "(true == found)", "same rank"),
    ("search_recall", "(true[:, :, None] == found[:, None, :]).any(2)", "torch.isin(true, found)", "same query"),
    ("search_recall", ".float().mean()", ".sum() / (found >= 0).sum()", "is a miss"),
    ("patched_weights", "scores.topk", "estimates.topk", "by true score"),
    ("patched_weights", "= scores[best]", "= scores[best].logaddexp(estimates[best])", "counted twice"),
    ("patched_weights", "patched.softmax(0)", "patched.exp() / patched.exp().sum()", "overflowed"),
    ("patched_weights", "estimates.clone()", "estimates", "Clone"),
]

# Lesson 9
SLIPS += [
    ("efficient_attention", " / d_h**0.5", "", "not divided"),
    ("efficient_attention", "d_h**0.5", "d**0.5", "not by √d."),
    ("efficient_attention", "softmax(-1)", "softmax(1)", "over the keys"),
    ("efficient_attention", "heads.transpose(0, 1)", "heads", "Transpose back"),
    (
        "efficient_attention",
        ".view(length, H, d_h).transpose(0, 1)",
        ".view(H, length, d_h)",
        "mixed up tokens and heads",
    ),
    ("efficient_attention", "W_Q.T", "W_Q", "W_Q is transposed"),
    ("efficient_attention", "W_O.T", "W_O", "W_O is transposed"),
    ("change_basis", "W_Q @ undo, W_K @ undo", "undo @ W_Q, undo @ W_K", "wrong side"),
    ("change_basis", "torch.linalg.inv(W_V)", "W_V.T", "only a rotation"),
    ("change_basis", "W_K @ undo", "W_K", "must change as well"),
    ("change_basis", ", W_K @ undo", "", "Return two tensors"),
    ("mix_positions", ".tril()", "", "leak"),
    ("mix_positions", ".tril()", ".tril(-1)", "diagonal"),
    ("mix_positions", "beta[:T, None]", "beta[:T]", "belongs to a position"),
    ("mix_positions", "M[:T, :T]", "M[-T:, -T:]", "first rows"),
    ("fold_blocks", "key.T @ query", "key @ query", "transposed when it crosses"),
    ("fold_blocks", "key.T @ query", "query @ key.T", "goes on the left"),
    ("fold_blocks", "W_O @ value", "value @ W_O", "go on the right"),
]

# Lesson 10
DESCENT = "values[chosen] -= lr * gradient[chosen]"
GRADIENT = "(gradient,) = torch.autograd.grad(loss_of(values), values)"
SLIPS += [
    ("integrated_gradients", "(s + 0.5) / steps", "1.0", "full volume alone"),
    ("integrated_gradients", "(s + 0.5) / steps", "s / steps", "middle of its step"),
    ("integrated_gradients", "(s + 0.5) / steps", "s / (steps - 1)", "middle of its step"),
    ("integrated_gradients", "(s + 0.5) / steps", "s + 0.5", "volumes are wrong"),
    ("integrated_gradients", "(s + 0.5) / steps", "s + 0.5 / steps", "volumes are wrong"),
    ("integrated_gradients", "(s + 0.5) / steps", "(s + 0.5) / count", "volumes are wrong"),
    ("integrated_gradients", "total / steps", "total", "Divide by the number of steps"),
    ("integrated_gradients", "total += ", "total = ", "Only the last step"),
    ("integrated_gradients", "total / steps", "total.sum() / steps", "one number for each"),
    ("integrated_gradients", "total / steps", "(total / steps).tolist()", "one tensor"),
    ("tf_idf", "tf * idf", "(tf * idf).tolist()", "one tensor"),
    ("tf_idf", ".sum(0)", ".sum(1)", "Sum over the texts"),
    ("tf_idf", "tf * idf", "tf", "TF alone"),
    ("tf_idf", "reads / reads.sum()", "reads", "TF is a share"),
    ("tf_idf", "(background > 0)", "background", "Count its texts"),
    ("tf_idf", ".sum(0) + 1", ".sum(0)", "division by zero"),
    ("tf_idf", "len(background) + 1", "len(background)", "Add 1 both"),
    ("tf_idf", "torch.log", "torch.log10", "natural logarithm"),
    ("tf_idf", "torch.log", "", "logarithm is missing"),
    ("sparse_finetune", DESCENT, "values -= lr * gradient", "Every row has moved"),
    ("sparse_finetune", DESCENT, "values[chosen].sub_(lr * gradient[chosen])", "No row has changed"),
    ("sparse_finetune", "-= lr", "+= lr", "uphill"),
    ("sparse_finetune", "lr * gradient", "gradient", "scaled by lr"),
    ("sparse_finetune", "topk(t)", "topk(t, largest=False)", "lowest scores"),
    ("sparse_finetune", "range(steps)", "range(1)", "Only one step"),
    ("sparse_finetune", GRADIENT, "loss_of(values).backward(); gradient = values.grad", "old gradients"),
    ("sparse_finetune", "values.clone()", "values", "caller's `values` changed"),
]

# Lesson 11
ACTIVATIONS = "(self.patterns(slots) * x[:, None, None]).sum(-1)"
SLIPS += [
    ("gated_output", "F.silu(x @ W1.T)", "x @ W1.T", "SiLU is missing"),
    ("gated_output", "F.silu", "torch.sigmoid", "This is the sigmoid"),
    ("gated_output", "x @ W1.T", "read @ W1.T", "from the state"),
    ("gated_output", ".T", "", "wrong way round"),
    ("gated_output", " @ W2.T", "", "through W2"),
    ("MyPeer", " * activations", "", "still the plain memory"),
    ("MyPeer", "F.gelu", "", "GELU is missing"),
    ("MyPeer", "F.gelu", "F.relu", "uses ReLU"),
    ("MyPeer", "scores.softmax(-1)", "scores", "not been through a softmax"),
    ("MyPeer", "scores.softmax(-1)", "scores.flatten(1).softmax(-1).view_as(scores)", "share one softmax"),
    ("MyPeer", "scores.softmax(-1)", "scores.softmax(1)", "over the heads"),
    ("MyPeer", "self.patterns(slots)", "self.values(slots)", "with its pattern"),
    ("MyPeer", ".sum((1, 2))", ".sum(2).mean(1)", "not averaged"),
    ("MyPeer", "scores.softmax(-1)", "scores.softmax(-1).detach()", "detached"),
    ("MyPeer", ACTIVATIONS, "(x @ self.patterns.weight.T).gather(1, slots.flatten(1)).view_as(slots)", "every neuron"),
    ("ngram_slots", "(length - 1, 0)", "(0, length - 1)", "may not see later tokens"),
    ("ngram_slots", "padded[start : start + len(ids)]", "ids.roll(length - 1 - start)", "end of the text"),
    ("ngram_slots", "range(length)", "reversed(range(length))", "reverse order"),
    ("ngram_slots", "g * vocabulary", "g", "order is lost"),
    ("ngram_slots", "torch.zeros_like(ids)", "torch.zeros(len(ids))", "whole numbers"),
    ("ngram_slots", "torch.tensor(sizes)", "torch.tensor(sizes[:1] * len(sizes))", "its own size"),
    ("ngram_slots", "g[:, None] % torch.tensor(sizes)", "(g[:, None] % torch.tensor(sizes)).tolist()", "one tensor"),
    ("MyEngram", "match.sigmoid() * ", "", "gate is missing"),
    ("MyEngram", " / x.shape[1] ** 0.5", "", "square root of d"),
    ("MyEngram", ".sum(1, keepdim=True)", "", "one number for each token"),
    ("MyEngram", ", keepdim=True", "", "`keepdim=True`"),
    ("MyEngram", "self.value(r)", "r", "`self.value`"),
    ("MyEngram", "self.key(r)", "r", "`self.key`"),
]

# The homework
SLIPS += [
    ("triple_topk", "pairs.gather(-1, cells // k)", "(cells // k)", "not ranks"),
    ("triple_topk", "* n +", "* k +", "i·n² + j·n + l"),
    ("triple_topk", "return scores,", "return scores.flip(-1),", "best should come first"),
    ("triple_topk", "return scores,", "return", "two tensors"),
    ("triple_topk", "c.topk(k)", "c[:, :k].topk(k)", "not the k best"),
    ("captured_mass", "log_weights.exp()", "log_weights.softmax(-1)", "This is 1"),
    ("captured_mass", "a.log_softmax(-1)", "(a.exp() / a.exp().sum(-1, keepdim=True)).log()", "overflows"),
    ("captured_mass", ".sum(-1)", ".sum()", "shape"),
    ("slot_place", "1 + int", "int", "one too few"),
    ("slot_place", "right=True", "right=False", "tie"),
    ("slot_place", "a[slot // n] + b[slot % n]", "a[slot % n] + b[slot // n]", "swapped"),
    ("smallest_edit", "index_add(0, slots.flatten(),", "scatter(0, slots.flatten(),", "two heads"),
    ("smallest_edit", "reads.square().sum()", "reads.norm()", "does not move by"),
    ("smallest_edit", "(reads, change) / reads.square()", "(reads.sign(), change) / reads", "a smaller edit"),
    ("guarded_edit", "changes[0] =", "changes[:] =", "must be kept"),
    ("guarded_edit", "scatter_add", "scatter", "two heads"),
    ("guarded_edit", "return reads.T", "return (reads.sum(0) == 0)[:, None] + reads.T", "a smaller edit"),
    ("lifted_states", "(squares.max() - squares).sqrt()", "squares.max() - squares", "a nearer state"),
    ("lifted_states", "squares.max()", "1", "not finite"),
    ("lifted_states", "[states,", "[states / squares.sqrt(),", "as they are"),
]

# Answers that are right on simple cases, but would crash or falsify a later cell
CHOSEN = "scores.topk(t).indices"
BY_VMAP = "torch.vmap(torch.func.grad(f))(torch.full((1, count), (s + 0.5) / steps))[0]"
BY_SCORE = "(candidates.flatten(1)[:, None] == scores[..., None]).int().argmax(-1)"
TOKEN_BY_TOKEN = "torch.cat([self.query_norm(self.query(row[None])) for row in x])"
EACH_ALONE = "map(torch.cat, zip(*[self.search(row[None]) for row in x]))"
SQUARE = "(reads.T @ reads).pinverse(1e-5) @ reads.T @ changes"
SLIPS += [
    ("lookup_cost", "k * d", "min(k, N) * d", "the read alone"),
    ("read_values", "values[slots]", "values[slots.view(-1)].view(*slots.shape, -1)", "one head's slice"),
    ("read_values", "scores.softmax(-1)", "scores.double().softmax(-1)", "float32"),
    ("half_scores", "queries.chunk", "queries.view(-1).view_as(queries).chunk", "one head's slice"),
    ("product_search", "scores, i * n + j", "scores, (i * n + j).int()", "torch.long"),
    ("product_search", "    i, j =", f"    places = {BY_SCORE}\n    i, j =", "k different slots"),
    ("nearest_product", "first.mean(1)", "first.mean(1).numpy()", "one tensor"),
    ("MyMemory", "self.query_norm(self.query(x))", TOKEN_BY_TOKEN, "a whole batch at once"),
    ("integrated_gradients", "volumes.grad", BY_VMAP, "use a loop"),
    ("sparse_finetune", CHOSEN, "scores > scores.sort(descending=True).values[t]", "t = R"),
    ("sparse_finetune", CHOSEN, "scores >= scores.topk(t).values[-1]", "exactly t rows"),
    ("sparse_finetune", "values.detach()", "values.detach().numpy()", "one tensor"),
    ("MyPeer", "self.search(x)\n        act", f"{EACH_ALONE}\n        act", "a whole batch at once"),
    ("ngram_slots", "g[:, None] % torch.tensor(sizes)", "(g[:, None] % torch.tensor(sizes)).short()", "torch.long"),
    ("MyEngram", "* self.value(r)", "* self.value(r).double()", "float32"),
    ("captured_mass", ".sum(-1)", ".sum(-1).tolist()", "one tensor"),
    ("guarded_edit", "reads.T @ torch.linalg.solve(reads @ reads.T, changes)", SQUARE, "rows × rows"),
]


@pytest.mark.parametrize("name", [name for group in all_exercises().values() for name in group])
def test_the_solution_passes(answer, name):
    verdict = check(answer(name))
    assert verdict, verdict
    assert name in {slip[0] for slip in SLIPS}


@pytest.mark.parametrize(("name", "old", "new", "message"), SLIPS)
def test_a_slip_is_named(answer, name, old, new, message):
    verdict = check(answer(name, old, new))
    assert verdict.status == "wrong"
    assert message in verdict.message
