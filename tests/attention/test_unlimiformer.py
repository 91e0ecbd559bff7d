import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pkm_explore.attention import Unlimiformer
from pkm_explore.errors import UserError

SHORT = "The ferry leaves at nine, weather permitting."
LONG = " ".join(f"Boat {number} sails from pier {number * 7 % 13}." for number in range(12))
EVERY = 10**6
greedy_and_beams = pytest.mark.parametrize("beams", [1, 3])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=5e-4, rtol=1e-3)


def over_states(document):
    """The arguments that give the unwrapped model full attention over the windowed states."""
    from transformers.modeling_outputs import BaseModelOutput

    return {"encoder_outputs": BaseModelOutput(last_hidden_state=document.index.states[None])}


def cross_attentions(model):
    layers = [module for name, module in model.named_modules() if name.endswith(("EncDecAttention", "encoder_attn"))]
    assert len(layers) == 2
    return layers


def check_equals_model(reader, text, inputs, beams):
    """`inputs()` are the arguments that the wrapped model needs in order to see the same as `reader` sees of `text`."""
    options = {"max_new_tokens": 8, "min_new_tokens": 4, "num_beams": beams}
    ids = reader.model.generate(**inputs(), **options)
    expected = reader.tokenizer.decode(ids[0], skip_special_tokens=True)
    assert expected
    assert reader.generate(text, **options) == expected
    document = reader.encode(text) if isinstance(text, str) else text
    assert_close(reader.logits(document, ids[0].tolist()), reader.model(**inputs(), decoder_input_ids=ids).logits[0])


@greedy_and_beams
def test_within_one_window_it_equals_the_original(model, byte_tokenizer, beams):
    inputs = byte_tokenizer(SHORT, return_tensors="pt").to(model.device)
    reader = Unlimiformer(model, byte_tokenizer, k=inputs.input_ids.shape[1])
    check_equals_model(reader, SHORT, lambda: {"input_ids": inputs.input_ids}, beams)


@greedy_and_beams
def test_beyond_one_window_it_equals_full_attention_over_the_same_states(model, byte_tokenizer, beams):
    reader = Unlimiformer(model, byte_tokenizer, k=EVERY)
    document = reader.encode(LONG)
    assert len(document.index.states) == len(LONG) + 2 > 4 * reader.window
    check_equals_model(reader, document, lambda: over_states(document), beams)


@pytest.fixture(scope="module")
def flan(hub):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    name = hub("google/flan-t5-small")
    return AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)


@pytest.mark.hub
@greedy_and_beams
def test_flan_t5_small_within_and_beyond_one_window(flan, beams):
    model, tokenizer = flan
    reader, text = Unlimiformer(model, tokenizer, k=EVERY, window=40), f"translate English to German: {SHORT}"
    check_equals_model(reader, text, lambda: tokenizer(text, return_tensors="pt"), beams)
    document = reader.encode(LONG, "summarize:")
    assert len(document.index.states) > 2 * reader.window
    check_equals_model(reader, document, lambda: over_states(document), beams)


def test_one_shared_index_finds_what_an_index_for_each_head_finds(model, byte_tokenizer):
    reader = Unlimiformer(model, byte_tokenizer, k=5)
    document = reader.encode(LONG)
    queries, keys = [], []
    for layer in cross_attentions(model):
        query, key = (layer.q, layer.k) if hasattr(layer, "q") else (layer.q_proj, layer.k_proj)
        query.register_forward_hook(lambda _, __, output: queries.append(output[0]))
        keys.append(key(document.index.states))
    searches = reader.searches(document, [0, 50, 60, 70])
    for query, key, search in zip(queries, keys, searches, strict=True):
        scores = torch.einsum("the,phe->thp", query.unflatten(-1, (4, -1)), key.unflatten(-1, (4, -1))).flatten(0, 1)
        assert torch.equal(search.hits.positions, scores.topk(5).indices)


def test_every_step_even_the_first_attends_to_its_best_k_alone(model, byte_tokenizer, monkeypatch):
    reader = Unlimiformer(model, byte_tokenizer, k=2)
    document = reader.encode(LONG)
    options = {"max_new_tokens": 6, "min_new_tokens": 6}
    text, first_logits = reader.generate(document, **options), reader.logits(document, [0])
    assert not torch.allclose(first_logits, reader.logits(document, [0], k=EVERY), atol=0.01)

    softmax = torch.nn.functional.softmax

    def softmax_of_best_two(scores, dim, **options):
        if scores.ndim == 4 and scores.shape[-1] == len(document.index.states):
            scores = scores.masked_fill(scores < scores.topk(2).values[..., -1:], -torch.inf)
        return softmax(scores, dim, **options)

    use_eager_attention(model)
    monkeypatch.setattr(torch.nn.functional, "softmax", softmax_of_best_two)
    masked = model.generate(**over_states(document), **options, return_dict_in_generate=True, output_logits=True)
    assert_close(first_logits, masked.logits[0])
    assert text == byte_tokenizer.decode(masked.sequences[0], skip_special_tokens=True)


def use_eager_attention(model):
    for module in model.modules():  # T5's stacks hold copies of the config
        if hasattr(module, "config"):
            module.config._attn_implementation = "eager"


@greedy_and_beams
def test_the_trace_holds_the_models_own_attention_weights_for_the_winning_beam(model, byte_tokenizer, beams):
    reader = Unlimiformer(model, byte_tokenizer, k=EVERY)
    document, options = reader.encode(LONG), {"max_new_tokens": 5, "min_new_tokens": 5, "num_beams": beams}
    trace = reader.trace(document, **options)
    assert trace.answer == reader.generate(document, **options)

    use_eager_attention(model)
    ids = model.generate(**over_states(document), **options)
    output = model(**over_states(document), decoder_input_ids=ids[:, :-1], output_attentions=True)
    weights = torch.cat(output.cross_attentions).permute(2, 0, 1, 3).cpu()  # (token, layer, head, position)
    assert trace.positions.shape == weights.shape == (len(trace.tokens), 2, 4, len(LONG) + 2)
    assert_close(trace.shares, weights.gather(-1, trace.positions))
    assert_close(trace.mass, torch.ones(5, 2, 4))

    few = reader.trace(document, k=3, **options)  # only the first search is sure to have the same query at any k
    assert_close(few.mass[0, 0], weights[0, 0].topk(3).values.sum(-1))
    assert few.mass[0, 0].max() < 0.99


def test_the_output_can_be_started(model, byte_tokenizer):
    reader = Unlimiformer(model, byte_tokenizer, k=EVERY)
    opening = torch.tensor([[0, *byte_tokenizer.encode("At", add_special_tokens=False)]], device=model.device)
    inputs = torch.tensor([byte_tokenizer.encode(SHORT)], device=model.device)
    ids = model.generate(inputs, decoder_input_ids=opening, max_new_tokens=4)[0, 3:]
    trace = reader.trace(SHORT, start="At", max_new_tokens=4)
    assert trace.answer == byte_tokenizer.decode(ids, skip_special_tokens=True)
    assert len(trace.tokens) == len(trace.positions) == len(ids)


def test_mbart_writes_the_language_that_the_caller_names(make_model, byte_tokenizer):
    model = make_model("mbart")
    reader, inputs = Unlimiformer(model, byte_tokenizer, k=EVERY), torch.tensor([byte_tokenizer.encode(SHORT)])
    started = torch.tensor([[0, 70, *byte_tokenizer.encode("At", add_special_tokens=False)]])
    for ours, theirs, skipped in [
        ({"decoder_start_token_id": 70}, {"decoder_start_token_id": 70}, 1),
        ({"forced_bos_token_id": 70}, {"forced_bos_token_id": 70}, 1),
        ({"forced_bos_token_id": 70, "start": "At"}, {"decoder_input_ids": started}, 4),
    ]:
        expected = model.generate(inputs, max_new_tokens=5, **theirs)
        seen = []
        trace = reader.trace(
            SHORT,
            max_new_tokens=5,
            logits_processor=[lambda ids, scores, seen=seen: seen.append(ids) or scores],
            **ours,
        )
        assert seen[-1].tolist() == expected[:, :-1].tolist()
        assert trace.answer == byte_tokenizer.decode(expected[0, skipped:], skip_special_tokens=True)
    model.generation_config.decoder_start_token_id = None
    with pytest.raises(UserError, match="decoder_start_token_id"):
        reader.generate(SHORT)


def test_a_character_over_several_tokens_is_carried_by_the_first(make_model, byte_tokenizer):
    ids = byte_tokenizer.encode("a→é")[1:]
    trace = Unlimiformer(make_model("t5"), byte_tokenizer).trace(
        SHORT, max_new_tokens=10, prefix_allowed_tokens_fn=lambda _, written: [ids[len(written) - 1]]
    )
    assert trace.tokens == ["a", "→", "", "", "é", "", "</s>"]
    assert trace.answer == "a→é"


def test_the_model_is_left_as_it_was_found_and_dropout_is_off(model, byte_tokenizer):
    reader = Unlimiformer(model, byte_tokenizer, k=4)
    expected = reader.generate(LONG, max_new_tokens=5)

    def snapshot():
        modules = [(name, module, module.training, set(vars(module))) for name, module in model.named_modules()]
        weights = [(weight.tolist(), weight.requires_grad) for weight in model.parameters()]
        return modules, weights, model.config.to_dict(), model.generation_config.to_dict()

    def fail_midway(*_):
        during.append(snapshot())
        raise KeyboardInterrupt

    model.train()
    before, during = snapshot(), []
    assert reader.trace(LONG, max_new_tokens=5).answer == expected
    with pytest.raises(KeyboardInterrupt):
        reader.generate(LONG, max_new_tokens=5, prefix_allowed_tokens_fn=fail_midway)
    assert [before, before] == [*during, snapshot()]


def test_threads_sharing_a_reader_get_their_own_results(make_model, byte_tokenizer):
    reader, texts = Unlimiformer(make_model("bart"), byte_tokenizer, k=3), [LONG[start:] for start in range(0, 80, 20)]

    def positions(text):
        return reader.trace(text, max_new_tokens=4).positions.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(positions, texts)) == [positions(text) for text in texts]


def test_a_bfloat16_model(model, byte_tokenizer):
    reader = Unlimiformer(model.bfloat16(), byte_tokenizer, k=EVERY)
    ids = torch.tensor([byte_tokenizer.encode(SHORT)], device=model.device)
    expected = model(ids, decoder_input_ids=ids[:, :5]).logits[0].float()
    actual = reader.logits(reader.encode(SHORT), ids[0, :5].tolist()).float()
    assert (actual - expected).norm() < 0.1 * expected.norm()


def test_the_gist_brings_the_logits_closer_to_full_attention(model, byte_tokenizer):
    def logits(**options):
        reader = Unlimiformer(model, byte_tokenizer, **options)
        return reader.logits(reader.encode(LONG), [0, 50, 60, 70])

    full = logits(k=EVERY)
    assert (logits(k=2, gist=32) - full).norm() < (logits(k=2) - full).norm()
    assert_close(logits(k=EVERY, gist=4), full)


@pytest.mark.parametrize(
    ("settings", "call", "message"),
    [
        ({"k": 0}, {}, "k must be a whole number, 1 or more"),
        ({"k": 2.5}, {}, "k must be a whole number"),
        ({}, {"k": -1}, "k must be a whole number"),
        ({"gist": True}, {}, "a rank, such as 64"),
        ({"index": "l2"}, {}, "choose from exact, faiss"),
        ({"window": 65}, {}, "64 positions"),
        ({}, {"text": ""}, "empty"),
        ({}, {"text": " \n", "question": "Why?"}, "empty"),
        ({}, {"text": [SHORT]}, "one string, not list"),
        ({}, {"question": 3}, "question must be one string"),
        ({}, {"start": ["At"]}, "start must be one string"),
        ({}, {"text": "a\ud800"}, "not valid Unicode at character 1"),
        ({}, {"num_return_sequences": 2}, "returns one output"),
        ({}, {"question": "?" * 60}, "no room for the text"),
        ({}, {"max_new_tokens": 65}, "writes at most 64"),
        ({}, {"max_new_tokens": 0}, "max_new_tokens must be"),
    ],
)
def test_mistakes_are_named(make_model, byte_tokenizer, settings, call, message):
    with pytest.raises(UserError, match=message):
        Unlimiformer(make_model("bart"), byte_tokenizer, **settings).generate(**{"text": SHORT} | call)


def test_a_question_that_would_be_ignored_is_refused(make_model, byte_tokenizer):
    reader = Unlimiformer(make_model("t5"), byte_tokenizer)
    with pytest.raises(UserError, match=r"encode\(text, question\)"):
        reader.generate(reader.encode(SHORT), question="When?")


def test_models_that_it_would_get_wrong_are_refused(make_model, byte_tokenizer):
    class Adapted(torch.nn.Linear):
        pass

    model = make_model("bart")
    for other in (torch.nn.Linear(2, 2), model.model):
        with pytest.raises(UserError, match="needs a T5, mT5, BART or mBART model"):
            Unlimiformer(other, byte_tokenizer)
    with pytest.raises(UserError, match="needs a fast tokenizer"):
        Unlimiformer(model, "facebook/bart-base")
    cross_attentions(model)[1].v_proj = Adapted(32, 32)
    with pytest.raises(UserError, match="merge adapters"):
        Unlimiformer(model, byte_tokenizer)


@pytest.mark.slow
def test_importing_the_package_loads_neither_transformers_nor_faiss():
    code = "import sys, pkm_explore.attention; sys.exit(bool({'transformers', 'faiss'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
