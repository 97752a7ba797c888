"""Weights and checkpoints on disk: safetensors files that say what they hold. Nothing is ever unpickled."""

import json
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, get_origin

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from .errors import UserError
from .files import write_whole

FORMAT_VERSION = 2
KEY = "yolo-lite"  # the one metadata entry: several would be written in random order, and equal runs would differ
UNSEALED = "yolo-lite crc32 00000000"  # a file's checksum is that of its bytes while they hold this in its place
SEAL = re.compile(rb"yolo-lite crc32 ([0-9a-f]{8})")
MAX_SIZE = 4096  # of a network's input in training

Kind = Literal["detector", "classifier", "checkpoint"]
CONTENTS = {
    "detector": "a detector, for the yolo-lite command",
    "classifier": "a classifier, for the boltnet command",
    "checkpoint": "a run's state for --resume, not its weights (those are in best.safetensors)",
}


@dataclass(frozen=True)
class ModelCard:
    """What a weights file or an exported model says of itself. What an older file does not say has its default."""

    kind: Kind
    model: str  # the architecture's name
    classes: list[str]
    size: int  # the longer side, in pixels, that a training photo was scaled to
    seed: int = 0  # of the run, and so of any split that the run made
    photo_size: int = 0  # the training photos' median longer side in pixels, or 0 if that is unknown
    arguments: dict = field(default_factory=dict)  # of the graph, such as its widths and activation
    aspect: float = 1.0  # the training photos' median longer side over their shorter one
    window: int = 0  # the side of the windows that it trained on, or 0 if it saw photos whole
    overview: float = 0.0  # objects larger than a window are sought in a copy shrunk by this factor, unless it is 0
    iou: float = 0.7  # the most that two objects of one class overlap
    iou_across: float = 1.0  # the same for two classes
    trained_on: str = field(default="", repr=False)  # the record of the photos that it has seen

    def metadata(self) -> dict[str, str]:
        """For a file that `write_sealed` then writes."""
        return stamp(asdict(self))

    @classmethod
    def read(cls, metadata: Mapping[str, str], path: Path, kind: Kind) -> ModelCard:
        """From the metadata of the file `path`, which is checked against its checksum."""
        stated = unstamp(metadata, path, kind)
        types: dict[str, Any] = {f.name: get_origin(f.type) or f.type for f in fields(cls) if f.name != "kind"}
        given = {name: stated[name] for name in types if name in stated}
        typed = all(isinstance(value, (int, types[name])) for name, value in given.items())
        if not (typed and given.keys() >= {"model", "classes", "size"} and given["size"] > 0):
            raise UserError(f"{path} is damaged: it does not give its model, classes and size")
        return cls(kind, **given)


def save_weights(path: str | Path, model: nn.Module, card: ModelCard) -> None:
    """The card gains the `arguments` that the model was built with."""
    card = replace(card, arguments=getattr(model, "arguments", card.arguments))
    write_tensors(Path(path), model.state_dict(), card.metadata())


def load_weights(path: str | Path, kind: Kind) -> tuple[dict[str, Tensor], ModelCard]:
    """A state dict on the CPU, and its card. Give the state dict to `fill`."""
    tensors, metadata = read_tensors(Path(path))
    card = ModelCard.read(metadata, Path(path), kind)
    if "checksum" not in json.loads(metadata[KEY]):  # version 1, where only impossible numbers can show damage
        for name, tensor in tensors.items():
            if not tensor.isfinite().all() or (name.endswith("running_var") and not tensor.any()):
                raise UserError(f"{path} is damaged: {name} holds impossible numbers")
    return tensors, card


def load_into[Model: nn.Module](
    graphs: Mapping[str, Callable[..., Model]], path: str | Path, kind: Kind
) -> tuple[Model, ModelCard]:
    """The one of `graphs` that the file names, with its weights, on the CPU and in eval mode."""
    tensors, card = load_weights(path, kind)
    if card.model not in graphs:
        raise UserError(
            f"{path} holds a {card.model!r}, which is not built in; "
            "name the file that defines it with --import, or upgrade yolo-lite"
        )
    with torch.random.fork_rng(devices=[]):  # its first, random weights must not move the caller's random numbers
        model = graphs[card.model](len(card.classes), **card.arguments)
    fill(model, tensors, path)
    return model.eval(), card


def require_finite_outputs(finite: bool, card: ModelCard) -> None:
    if not finite:
        raise UserError(f"the {card.model} {card.kind} gives numbers that are not finite, so its weights are damaged")


def fill(model: nn.Module, tensors: Mapping[str, Tensor], path: str | Path) -> None:
    """Load the whole of `tensors`, which came from `path`, into the whole of `model`."""
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"{path} does not fit its own model: {str(error).splitlines()[1].strip()[:200]}") from None


def save_checkpoint(path: Path, state: Mapping[str, Any]) -> None:
    """Store nested dicts, lists, plain values and tensors, such as optimisers' state dicts."""
    tensors: dict[str, Tensor] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[name := str(len(tensors))] = value
            return {"tensor": name}
        if isinstance(value, Mapping):  # as pairs, since JSON would turn an optimiser's integer keys into text
            return {"pairs": [[key, pack(item)] for key, item in value.items()]}
        return [pack(item) for item in value] if isinstance(value, list | tuple) else value

    metadata = stamp({"kind": "checkpoint", "state": pack(state)})
    write_tensors(path, tensors, metadata)


def load_checkpoint(path: Path) -> dict[str, Any]:
    tensors, metadata = read_tensors(path)

    def unpack(value: Any) -> Any:
        match value:
            case {"tensor": name}:
                return tensors[name]
            case {"pairs": pairs}:
                return {key: unpack(item) for key, item in pairs}
            case list():
                return [unpack(item) for item in value]
        return value

    return unpack(unstamp(metadata, path, "checkpoint")["state"])


def stamp(description: Mapping[str, Any]) -> dict[str, str]:
    return {KEY: json.dumps({"format_version": FORMAT_VERSION, "checksum": UNSEALED, **description})}


def unstamp(metadata: Mapping[str, str], path: Path, kind: Kind) -> dict[str, Any]:
    try:
        description = json.loads(metadata[KEY])
        version = int(description["format_version"])
    except KeyError, TypeError, ValueError:
        raise UserError(f"{path} was not written by yolo-lite: it names no model, classes or format") from None
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}, newer than {FORMAT_VERSION}; upgrade yolo-lite")
    if (version > 1 or "checksum" in description) and not is_intact(path.read_bytes()):
        raise UserError(f"{path} is damaged: it does not match its checksum; copy it again from where it was made")
    if (found := description.get("kind")) != kind:
        raise UserError(f"{path} holds {CONTENTS.get(str(found), 'something unknown')}; a {kind} is needed here")
    return description


def write_sealed(path: Path, content: bytes) -> None:
    """Write a file of any format that holds a `stamp`, with its checksum filled in."""
    write_whole(path, content.replace(UNSEALED.encode(), f"{UNSEALED[:-8]}{zlib.crc32(content):08x}".encode(), 1))


def is_intact(content: bytes) -> bool:
    seal = SEAL.search(content)
    return seal is not None and zlib.crc32(content.replace(seal[0], UNSEALED.encode(), 1)) == int(seal[1], 16)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {name: tensor.detach().contiguous().cpu() for name, tensor in tensors.items()}
    write_sealed(path, safetensors.torch.save(plain, metadata))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    if path.is_dir():
        raise UserError(f"{path} is a folder; name the weights in it, such as best.safetensors")
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}  # clone: unmap it
    except SafetensorError as error:
        raise UserError(
            f"{path} is truncated or not a safetensors file ({error}). "
            "Pickled weights (.pt, .pth) are never opened, since that can run code."
        ) from None
