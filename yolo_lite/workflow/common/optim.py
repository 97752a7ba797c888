"""The Muon optimiser, and an exponential moving average of a model's weights."""

import copy
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .hardware import fast_dtype


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024): Nesterov momentum, with each layer's update made orthogonal.

    A kernel (C_out, C_in, k, k) counts as a matrix with a row for each filter. Updates are scaled to the size of
    AdamW's (Liu et al. 2025), so the two can share a learning rate. Unlike torch.optim.Muon, this takes kernels,
    does all matrices of one shape at once, and uses bfloat16 only where it is fast.
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float | Tensor, momentum: float = 0.95, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self.step_alike(weights, group["lr"], group["momentum"], group["weight_decay"])

    def step_alike(self, weights: list[Tensor], lr: float | Tensor, momentum: float, weight_decay: float) -> None:
        # Channels last: the order of the columns does not matter, and this is how the kernels lie in memory.
        gradient = torch.stack([w.grad.movedim(1, -1) for w in weights if w.grad is not None])  # (n, C_out, k, k, C_in)
        state = self.state[weights[0]]
        if not state:
            state["velocity"] = torch.zeros_like(gradient)
        velocity = state["velocity"].lerp_(gradient, 1 - momentum)
        update = orthogonalise(gradient.lerp_(velocity, momentum).flatten(2))  # (n, rows, columns)
        size = 0.2 * max(update.shape[1:]) ** 0.5  # gives a root mean square of 0.2
        gradient.flatten(2).copy_(update).mul_(lr * size)  # reuses the memory
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_sub_(weights, gradient.movedim(-1, 2).unbind())


def orthogonalise(matrices: Tensor, steps: int = 5) -> Tensor:
    """U S V' -> about U V' for each of (n, rows, columns), by Newton-Schulz steps that drive S towards 1."""
    if matrices.shape[1] > matrices.shape[2]:  # work with the smaller of the two Gram matrices
        return orthogonalise(matrices.mT, steps).mT
    norm = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-12)  # a gradient may be 0
    x = (matrices / norm).to(fast_dtype(matrices.device))  # now S <= 1
    for _ in range(steps):  # S <- 3.4445 S - 4.7750 S^3 + 2.0315 S^5
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x


def make_optimisers(
    model: nn.Module, outputs: Iterable[nn.Module], muon: bool, lr: float, momentum: float, weight_decay: float
) -> list[torch.optim.Optimizer]:
    """Muon for hidden matrices and AdamW for the rest, or AdamW for all. Biases and norms never decay.

    `outputs` are the layers that give logits, whose rows should not be forced apart. Learning rates are tensors on
    the model's device, which a CUDA graph can read: change them with `set_lr`.
    """
    trained = [p for p in model.parameters() if p.requires_grad]
    in_outputs = {p for layer in outputs for p in layer.parameters()}
    hidden = [p for p in trained if muon and p.ndim > 1 and p not in in_outputs]
    in_hidden = set(hidden)
    groups = [
        {"params": [p for p in trained if p.ndim > 1 and p not in in_hidden], "weight_decay": weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    rate = torch.tensor(lr, device=trained[0].device)
    adamw = torch.optim.AdamW(groups, rate, betas=(momentum, 0.999), fused=True, capturable=rate.is_cuda)
    return [adamw, Muon(hidden, rate.clone(), momentum, weight_decay)] if muon else [adamw]


def set_lr(optimisers: Iterable[torch.optim.Optimizer], lr: float) -> None:
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"].fill_(lr)


def restore(optimiser: torch.optim.Optimizer, saved: dict) -> None:
    """Load a state dict's running averages, laid out in memory like their weights, as fused updates assume."""
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    for index, state in saved["state"].items():
        weight = weights[index]
        optimiser.state[weight] = {
            name: torch.empty_like(weight).copy_(value) if value.shape == weight.shape else value.to(weight.device)
            for name, value in state.items()
        }


class EMA:
    """`model` is a copy whose weights and statistics average those of the last `horizon` of all steps so far."""

    def __init__(self, model: nn.Module, horizon: float) -> None:
        self.model, self.horizon = copy.deepcopy(model).eval().requires_grad_(False), horizon
        self.current, self.average = (
            [value for value in m.state_dict().values() if value.is_floating_point()] for m in (model, self.model)
        )

    def update(self, steps_before: int) -> None:
        torch._foreach_lerp_(self.average, self.current, 1 / (1 + self.horizon * steps_before))
