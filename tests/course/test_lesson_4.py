import pytest

from pkm_explore.analysis.evaluation import Usage
from pkm_explore.course.figures import query_spread


def test_batch_norm_cures_an_offset_and_only_sphering_a_correlation():
    def usages(*fault):
        clouds = (query_spread.toy_queries(*fault, norm) for norm in ("none", "batch", "sphering"))
        return [Usage.of(query_spread.toy_reads(cloud)).usage for cloud in clouds]

    assert [usage > 0.95 for usage in usages(4, 0)] == [False, True, True]
    none, batch, sphering = usages(0, 0.98)
    assert none < 0.6
    assert batch == pytest.approx(none, abs=0.05)
    assert sphering > 0.95
