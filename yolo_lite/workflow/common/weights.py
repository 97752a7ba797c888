"""Weights and checkpoints on disk: safetensors files that say what they hold. Nothing is ever unpickled."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from .files import write_whole

FORMAT_VERSION = 1
KEY = "yolo-lite"  # the one metadata entry: several would be written in random order, and equal runs would differ
MAX_SIZE = 4096

Kind = Literal["detector", "classifier", "checkpoint"]
CONTENTS = {
    "detector": "a detector, for the yolo-lite command",
    "classifier": "a classifier, for the boltnet command",
    "checkpoint": "a run's state for --resume, not its weights (those are in best.safetensors)",
}


@dataclass(frozen=True)
class ModelCard:
    """What a weights file or an exported model says of itself."""

    kind: Kind
    model: str  # the architecture's name
    classes: list[str]
    size: int  # the input's longer side in pixels
    seed: int = 0  # of the run, and so of any split that the run made
    photo_size: int = 0  # the training photos' median longer side in pixels, or 0 if that is unknown

    def metadata(self) -> dict[str, str]:
        return stamp(asdict(self))

    @classmethod
    def read(cls, metadata: Mapping[str, str], path: Path, kind: Kind) -> "ModelCard":
        match unstamp(metadata, path, kind):
            case {
                "model": str(model),
                "classes": list(names),
                "size": int(size),
                "seed": int(seed),
                "photo_size": int(photo),
            } if 0 < size <= MAX_SIZE:
                return cls(kind, model, [str(name) for name in names], size, seed, photo)
        raise ValueError(f"{path} is damaged: it does not give its model, classes and size")


def save_weights(path: str | Path, model: nn.Module, card: ModelCard) -> None:
    write_tensors(Path(path), model.state_dict(), card.metadata())


def load_weights(path: str | Path, kind: Kind) -> tuple[dict[str, Tensor], ModelCard]:
    """A state dict on the CPU, and its card. Give the state dict to `fill`."""
    tensors, metadata = read_tensors(Path(path))
    return tensors, ModelCard.read(metadata, Path(path), kind)


def fill(model: nn.Module, tensors: Mapping[str, Tensor], path: str | Path) -> None:
    """Load the whole of `tensors`, which came from `path`, into the whole of `model`."""
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(f"{path} does not fit its own model: {str(error).splitlines()[1].strip()[:200]}") from None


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
    return {KEY: json.dumps({"format_version": FORMAT_VERSION, **description})}


def unstamp(metadata: Mapping[str, str], path: Path, kind: Kind) -> dict[str, Any]:
    try:
        description = json.loads(metadata[KEY])
        version = int(description["format_version"])
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} was not written by yolo-lite: it names no model, classes or format") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, newer than {FORMAT_VERSION}; upgrade yolo-lite")
    if (found := description.get("kind")) != kind:
        raise ValueError(f"{path} holds {CONTENTS.get(str(found), 'something unknown')}; a {kind} is needed here")
    return description


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {name: tensor.detach().contiguous().cpu() for name, tensor in tensors.items()}
    write_whole(path, safetensors.torch.save(plain, metadata))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name the weights in it, such as best.safetensors")
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}  # clone: unmap it
    except SafetensorError as error:
        raise ValueError(
            f"{path} is truncated or not a safetensors file ({error}). "
            "Pickled weights (.pt, .pth) are never opened, since that can run code."
        ) from None
