"""A pytest plugin with which `make gpu` runs the tests on a machine that has only some of our dependencies.

A test that needs a missing package is skipped, and names it.
"""

import re
from importlib.util import find_spec

import pytest
import torch

MISSING = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skipped_if_a_package_is_missing((yield), collector)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return skipped_if_a_package_is_missing((yield), item)


def skipped_if_a_package_is_missing(report, node):
    if report.failed and (missing := MISSING.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"it needs the package {missing[1]}")
    return report


@pytest.fixture(scope="session", autouse=True)
def map_without_umap():
    """Several tests need a model with an index, but none of those for a GPU looks at its map."""
    from pkm_explore.analysis.slot_index import indexing

    with pytest.MonkeyPatch.context() as patch:
        if not find_spec("umap"):
            patch.setattr(
                indexing, "lay_out", lambda values, _: (values[:, :2].clone(), torch.zeros(len(values)).byte())
            )
        yield
