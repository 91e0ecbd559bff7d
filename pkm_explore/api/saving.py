"""`Model.save`, and an index as a file of its own."""

from dataclasses import replace
from pathlib import Path

from pkm_explore.analysis.facts.withholding import has_shipped_weights
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.analysis.slot_index.index_file import index_files, indexes_from
from pkm_explore.editing.erasing import with_edits_merged, with_facts_blanked
from pkm_explore.errors import UserError
from pkm_explore.models.files import pack, unpack, write_atomically
from pkm_explore.models.fingerprints import fingerprints, was_made_for
from pkm_explore.models.folder import CARD
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.output_folder import claim
from pkm_explore.models.pretrained_network import PretrainedNetwork
from pkm_explore.models.transformer import Transformer
from pkm_explore.text.new_files import check_new
from pkm_explore.training.card import card_of_copy, read_card
from pkm_explore.training.storing import write_copy

MERGED = b"\nEdits have been merged into this copy's weights. The figures above are from before that.\n"


def save(
    model: LanguageModel, indexes: dict[int, SlotIndex], original: Path | None, folder: str | Path, quote_text: bool
) -> None:
    """`original` is the folder that the model was opened from. Passages that were put inside on purpose stay inside."""
    network = model.network
    if not (
        isinstance(network, PretrainedNetwork) or (isinstance(network, Transformer) and model.body == network.hidden)
    ):
        raise UserError(
            "A wrapped model cannot be saved as a model folder, because opening it takes your own code. "
            "Save your module as you usually do, the edits with save_edits and the index with save_index"
        )
    quote_text = quote_text or any(index.shareable for index in indexes.values())
    taught, card = model.edits.knowledge, None
    is_corrected = any(model.knowledge.by_prompt.get(fact.prompt) != fact for fact in model.stored_knowledge.facts)
    if taught.erased or (is_corrected and not has_shipped_weights(original)):
        stored, now = model.stored_knowledge, model.knowledge
        indexes = {layer: with_facts_blanked(index, stored, now) for layer, index in indexes.items()}
        # The original's twin and snapshots know the fact too, so only its card comes along.
        model, card, original = with_edits_merged(model), original and read_card(original), None
    with claim(Path(folder).expanduser()) as output:
        if card:
            write_atomically(output.draft / CARD, card_of_copy(card, model).replace(MERGED, b"") + MERGED)
        write_copy(output, model, indexes, original, quote_text)


def save_index(model: LanguageModel, indexes: dict[int, SlotIndex], path: Path) -> None:
    """One file, with the passages, and with the memories' mean outputs since indexing is what measures them."""
    if not indexes:
        raise UserError("This model has no index to save: build one with its method index")
    check_new(path)
    tensors, facts = unpack(index_files(indexes, model, quote_text=True)[0])
    means = {f"{layer}.mean_output": mean for layer, mean in model.mean_outputs.items()}
    write_atomically(path, pack(tensors | means, facts | fingerprints(model)))


def load_index(model: LanguageModel, path: Path) -> tuple[LanguageModel, dict[int, SlotIndex]]:
    content = path.read_bytes()
    try:
        tensors, facts = unpack(content)
        if not was_made_for(model, facts):
            raise UserError(f"The index in {path} was built for other weights: build it again")
        means = {layer: tensors[f"{layer}.mean_output"].to(model.device) for layer in model.memories}
        return replace(model, mean_outputs=model.mean_outputs or means), indexes_from(tensors, facts, model)
    except UserError:
        raise
    except Exception:  # safetensors and zlib have no common class of error
        raise UserError(f"{path} is not a file from save_index, or it is damaged") from None
