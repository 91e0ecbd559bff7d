"""`Model.save`."""

from collections.abc import Mapping
from pathlib import Path

from pkm_explore.analysis.index import SlotIndex
from pkm_explore.errors import UserError
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.output_folder import claim
from pkm_explore.models.transformer import Transformer
from pkm_explore.training.storing import write_copy


def save(
    model: LanguageModel,
    indexes: dict[int, SlotIndex],
    original: Path | None,
    folder: str | Path,
    quote_text: bool = False,
    files: Mapping[str, bytes] = {},
) -> None:
    """Write a new model folder, whole or not at all, that `load` opens with the same index and the same edits.

    `original` is the folder that the model was opened from, and `files` are any more that belong to it. The index's
    passages go into a file beside the folder, unless `quote_text` is set or they were put inside on purpose before.
    """
    network = model.network
    if not (isinstance(network, Graft) or (isinstance(network, Transformer) and model.body == network.hidden)):
        raise UserError(
            "A wrapped model cannot be saved as a model folder, because opening it takes your own code. "
            "Save your module as you usually do, and the edits with save_edits"
        )
    quote_text = quote_text or any(index.shareable for index in indexes.values())
    with claim(Path(folder).expanduser()) as output:
        write_copy(output, model, indexes, original, quote_text, files)
