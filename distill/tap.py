"""Listen to what a model's submodules give, without changing the model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle


class Tap:
    """Calling it gives `model(x)`, and the outputs of the submodules with these `names`."""

    def __init__(self, model: nn.Module, names: Sequence[str]) -> None:
        self.model, self.names = model, names
        self.modules = {name: model.get_submodule(name) for name in names}
        self.attached = False
        self.seen: dict[str, Tensor] = {}

    def __call__(self, x: Tensor) -> tuple[Any, list[Tensor]]:
        hooks = self.attach()  # for this call only, unless they are there already
        try:
            output = self.model(x)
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
        return [module.register_forward_hook(partial(self.keep, name)) for name, module in self.modules.items()]

    def keep(self, name: str, _module: nn.Module, _inputs: Any, output: Tensor) -> None:
        self.seen[name] = output.clone()  # an in-place activation may follow
