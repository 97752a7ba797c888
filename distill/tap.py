"""Listen to what a model's submodules give, without changing the model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle


class Tap:
    """Calling it gives the model's output, and the outputs of the submodules with these `names`.

    Brackets pick one item of an output that is a list or a dict, as in "backbone[0]" or "backbone.fpn[pool]".
    Several tensors come as a dict, like that of `tensors_in`. A submodule that runs twice gives its last output.
    """

    def __init__(self, model: nn.Module, names: Sequence[str]) -> None:
        self.model, self.names = model, names
        self.modules()  # a wrong name fails now
        self.attached = False
        self.seen: dict[str, Tensor | dict[str, Tensor]] = {}

    def modules(self) -> dict[str, nn.Module]:
        """Looked up afresh, since a layer may have been replaced by a faster one."""
        return {name: self.model.get_submodule(name.partition("[")[0]) for name in self.names}

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple[Any, list[Any]]:
        hooks = self.attach()  # for this call only, unless they are there already
        try:
            output = self.model(*args, **kwargs)
            if idle := [name for name in self.names if name not in self.seen]:
                raise ValueError(f"{type(self.model).__name__} never called {', '.join(idle)}")
            return output, [self.seen[name] for name in self.names]
        finally:
            self.seen.clear()
            for hook in hooks:
                hook.remove()
                self.attached = False

    def attach(self) -> list[RemovableHandle]:
        """Add the hooks if they are not there, and return those that were added."""
        if self.attached:
            return []
        self.attached = True
        return [module.register_forward_hook(partial(self.keep, name)) for name, module in self.modules().items()]

    def keep(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        given = tensors_in(output, name.partition("[")[0])
        # Copies, since an in-place activation may follow.
        kept = {path.removeprefix(name): x.clone() for path, x in given.items() if path.startswith(name)}
        if not kept:
            raise ValueError(f"{type(self.model).__name__} gives no tensor at {name}, but only at {list(given)}")
        self.seen[name] = kept.get("", kept)


def tensors_in(value: Any, path: str = "") -> dict[str, Tensor]:
    """The tensors in nested lists, tuples and dicts, in order, each under its path, such as "[0][boxes]"."""
    if isinstance(value, Tensor):
        return {path: value}
    found: dict[str, Tensor] = {}
    if isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            found.update(tensors_in(item, f"{path}[{key}]"))
    return found
