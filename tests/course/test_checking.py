import pytest
import torch

from pkm_explore.course.checking import Mistake, Verdict, expect


def test_backticks_in_a_message_become_code_and_the_rest_stays_text():
    shown = Verdict("f", "wrong", "Use `a <b> c`, not <i>this</i>.")._repr_html_()
    assert "Use <code>a &lt;b&gt; c</code>, not &lt;i&gt;this&lt;/i&gt;." in shown


def test_numbers_that_are_printed_alike_come_with_their_difference():
    with pytest.raises(Mistake) as caught:
        expect(torch.tensor([0.1004]), torch.tensor([0.1]), {}, otherwise="No.")
    assert caught.value.case["largest difference"] == "4e-04"
