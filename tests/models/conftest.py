import pytest

from pkm_explore.models import base_places


@pytest.fixture
def base_records(tmp_path_factory, monkeypatch):
    """The folder where bases' places are noted, as on a machine that has seen none."""
    folder = tmp_path_factory.mktemp("settings") / "bases"
    monkeypatch.setattr(base_places, "records_folder", lambda: folder)
    monkeypatch.setattr(base_places, "_known", {})
    return folder
