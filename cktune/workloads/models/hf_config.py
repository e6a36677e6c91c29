"""Reads a Hugging Face `config.json`, and the quantisation files beside it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cktune.build.sources import digest
from cktune.core.errors import InputError
from cktune.store.files import expand_user
from cktune.workloads.models.checkpoint import Checkpoint, read_checkpoint
from cktune.workloads.models.families.config import Config, identify
from cktune.workloads.models.keys import Keys, present, read_keys, section
from cktune.workloads.models.layers import find_layers

_CONFIG, _QUANT_FILE = "config.json", "hf_quant_config.json"
# Older versions of ModelOpt, AutoGPTQ and AutoAWQ write their settings only to these.
_SIDE_FILES = (_QUANT_FILE, "quantize_config.json", "quant_config.json")
_OUTER_KEYS = ("dtype", "torch_dtype", "quantization_config", "compression_config", "expert_dtype")
_LANGUAGE_MODELS = ("text_config", "llm_config", "language_config", "thinker_config")
_TOWERS = ("vision_config", "audio_config", "thinker_config")


@dataclass(frozen=True)
class Model:
    config: Config
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    multimodal: bool = False
    digest: str = ""
    """A hash of the keys that it was read from."""

    def unrecorded(self) -> "Model":
        """Returns a copy whose defaults are not reported, for reading what no tuned size depends on."""
        return replace(self, config=replace(self.config, defaulted={}))


def read_model(path: Path) -> Model:
    """Reads a `config.json`, or the one in the folder `path`, and any quantisation file beside it."""
    file = path / _CONFIG if expand_user(path).is_dir() else path
    if file.name.endswith(_SIDE_FILES):
        raise InputError(f"{file} holds no sizes. Name the {_CONFIG} beside it, and both are read.")
    document = read_keys(file, "model config", "Name the model's config.json.")
    with _errors_in(file):
        config = _language_model(document)
        quantization = section(config.keys, "quantization_config") or section(
            config.keys, "compression_config"
        )
    side_files, multimodal = _side_files(file), any(map(document.get, _TOWERS))
    if not quantization and not side_files:
        return Model(config, multimodal=multimodal, digest=_digest(document))
    with _errors_in(file):
        layers = find_layers(config)
        own = read_checkpoint(quantization, config, layers) if quantization else None

    documents = [document]

    def read_side_file(side_file: Path) -> Checkpoint:
        document = present("", read_keys(side_file, "quantisation config", "Restore the checkpoint's own."))
        documents.append(document)
        with _errors_in(side_file):
            return read_checkpoint({"quant_method": _method(side_file, document), **document}, config, layers)

    checkpoint = own or read_side_file(side_files[0])
    if own and side_files and side_files[0].name.endswith(_QUANT_FILE):
        try:
            difference = own.difference(read_side_file(side_files[0]), layers)
        except InputError as error:
            difference = str(error).rstrip(".")
        if difference:
            note = f"{side_files[0].name} disagrees with {file.name}, which is followed: {difference}."
            checkpoint = replace(own, notes=[note])
    return Model(config, checkpoint, multimodal, _digest(documents))


def _digest(value: object) -> str:
    return digest([json.dumps(value, sort_keys=True)])


def _language_model(keys: Keys, outer: Keys | None = None) -> Config:
    """Returns the config of the language model, which a multimodal model nests."""
    name = next((name for name in _LANGUAGE_MODELS if section(keys, name)), None)
    if name is None:
        return identify(keys, outer)
    # The dtype and the quantisation may be at either level.
    inherited = {key: keys[key] for key in _OUTER_KEYS if key in keys and keys[name].get(key) is None}
    return _language_model({**keys[name], **inherited}, keys)


def _side_files(config: Path) -> list[Path]:
    """Returns the quantisation files that lie beside a config."""
    prefix = config.name.removesuffix(_CONFIG)
    files = (config.with_name(prefix + name) for name in _SIDE_FILES if config.name.endswith(_CONFIG))
    return [file for file in files if expand_user(file).exists()]


def _method(side_file: Path, document: Keys) -> str:
    """Returns the `quant_method` of a file that names none."""
    if side_file.name.endswith(_QUANT_FILE):
        return "modelopt"
    if document.keys() & {"w_bit", "q_group_size", "zero_point"}:
        return "awq"
    return "gptq" if "bits" in document else ""


@contextmanager
def _errors_in(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
