import pytest


@pytest.fixture(scope="session")
def says():
    """Whether greedy generation gives the answer. It shares no code with the checks that `teach` makes."""

    def check(model, prompt, answer):
        return model.generate(prompt, len(model.trace(answer).ids), temperature=0) == answer

    return check
