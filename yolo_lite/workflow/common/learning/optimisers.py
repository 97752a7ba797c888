"""The Muon optimiser, a moving average of a model's weights, and what both training loops do with optimisers."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn

from yolo_lite.workflow.common.hardware import fast_dtype

# Two minimax steps take every singular value from 0.025 up to within 0.5 of 1. The customary five cost more than
# twice as much and train no better here.
NEWTON_SCHULZ = [(7.402, -20.241, 14.261), (3.029, -2.190, 0.448)]
RMS = 0.18  # of an update before the learning rate, about that of AdamW's
TINY = 1e-12  # a gradient may be 0


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024): Nesterov momentum, with each layer's update made orthogonal.

    A kernel (C_out, C_in, k, k) counts as a matrix with a row for each filter. Updates are scaled to the size of
    AdamW's (Liu et al. 2025), so the two can share a learning rate. Unlike torch.optim.Muon, this takes kernels,
    does all matrices of one shape at once, and uses bfloat16 only where it is fast.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict],
        lr: float | Tensor,
        momentum: float = 0.95,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            gradients, velocities = [w.grad for w in weights], [self.state[w]["velocity"] for w in weights]
            torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
            torch._foreach_lerp_(gradients, velocities, group["momentum"])  # Nesterov's look ahead, in place

            by_shape = defaultdict(list)
            for gradient in gradients:
                by_shape[gradient.shape].append(gradient.movedim(1, -1))  # (C_out, k, k, C_in), as it lies in memory
            for alike in by_shape.values():
                stacked = torch.stack(alike)
                update = orthogonalise(stacked.flatten(2))  # (n, rows, columns)
                norm = torch.linalg.vector_norm(update, dim=(1, 2), keepdim=True).clamp(min=TINY)
                stacked.flatten(2).copy_(update).mul_(group["lr"] * RMS * update[0].numel() ** 0.5 / norm)
                torch._foreach_copy_(alike, stacked.unbind())  # the gradients now hold the updates

            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, gradients)


def orthogonalise(matrices: Tensor) -> Tensor:
    """U S V' -> roughly U V' for each of (n, rows, columns), by Newton-Schulz steps S <- a S + b S^3 + c S^5."""
    if matrices.shape[1] > matrices.shape[2]:  # work with the smaller of the two Gram matrices
        return orthogonalise(matrices.mT).mT
    norm = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=TINY)
    x = matrices.to(fast_dtype(matrices.device), copy=True).div_(norm)  # now S <= 1
    for a, b, c in NEWTON_SCHULZ:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def make_optimisers(
    model: nn.Module,
    outputs: Iterable[nn.Module],
    muon: bool,
    lr: float,
    momentum: float,
    weight_decay: float,
    bias_boost: float = 1.0,
    shares: Mapping[nn.Module, float] = {},
) -> list[torch.optim.Optimizer]:
    """Muon for hidden matrices and AdamW for the rest, or AdamW for all.

    `outputs` are the layers that give logits, whose rows should not be forced apart. Biases and norms never decay,
    and learn `bias_boost` times as fast. The submodules in `shares` learn at that share of the rate. Learning rates
    are tensors on the model's device, which a CUDA graph can read: change them with `set_lr`.
    """
    trained = [p for p in model.parameters() if p.requires_grad]
    in_outputs = {p for layer in outputs for p in layer.parameters()}
    share_of = {p: share for module, share in shares.items() for p in module.parameters()}
    rate = torch.tensor(lr, device=trained[0].device)

    def groups(chosen: Callable[[Tensor], bool], boost: float = 1.0, **settings: float) -> list[dict]:
        by_boost = defaultdict(list)
        for p in filter(chosen, trained):
            by_boost[boost * share_of.get(p, 1)].append(p)
        return [{"params": own, "lr": rate * b, "boost": b, **settings} for b, own in by_boost.items()]

    def is_hidden(p: Tensor) -> bool:
        return muon and p.ndim > 1 and p not in in_outputs

    matrices = groups(lambda p: p.ndim > 1 and not is_hidden(p), weight_decay=weight_decay)
    vectors = groups(lambda p: p.ndim <= 1, bias_boost, weight_decay=0)
    adamw = torch.optim.AdamW(matrices + vectors, rate, betas=(momentum, 0.999), fused=True, capturable=rate.is_cuda)
    return [adamw, Muon(groups(is_hidden), rate, momentum, weight_decay)] if muon else [adamw]


def set_lr(optimisers: Iterable[torch.optim.Optimizer], lr: float) -> None:
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"].fill_(lr * group.get("boost", 1))


def optimiser_state(optimisers: Iterable[torch.optim.Optimizer]) -> list[dict]:
    """What the optimisers have accumulated, for a checkpoint. Their settings come from the run's."""
    return [optimiser.state_dict()["state"] for optimiser in optimisers]


def load_optimiser_state(optimisers: Iterable[torch.optim.Optimizer], saved: list[dict]) -> None:
    """Load `optimiser_state`, laid out in memory like their weights, as fused updates assume."""
    for optimiser, states in zip(optimisers, saved, strict=True):
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        for index, state in states.items():
            weight = weights[index]
            optimiser.state[weight] = {
                name: torch.empty_like(weight).copy_(value) if value.shape == weight.shape else value.to(weight.device)
                for name, value in state.items()
            }


def require_finite(losses: Mapping[str, float], model: nn.Module, epoch: int) -> None:
    """Stop before anything that is not finite can replace the weights on disk."""
    norm = nn.utils.get_total_norm([value for value in model.state_dict().values() if value.is_floating_point()])
    for name, value in {
        **{f"{name} loss": value for name, value in losses.items()},
        "weights' norm": norm.item(),
    }.items():
        if not math.isfinite(value):
            raise FloatingPointError(
                f"the {name} became {value} in epoch {epoch}, most likely because --lr is too high. "
                "Weights saved before that epoch are kept."
            )


class EMA[Model: nn.Module]:
    """`model` is a copy whose weights and statistics average those of the last `horizon` of all steps so far."""

    def __init__(self, model: Model, horizon: float) -> None:
        self.model, self.horizon = copy.deepcopy(model).eval().requires_grad_(False), horizon
        self.current, self.average = (
            [value for value in m.state_dict().values() if value.is_floating_point()] for m in (model, self.model)
        )

    def update(self, steps_before: int) -> None:
        torch._foreach_lerp_(self.average, self.current, 1 / (1 + self.horizon * steps_before))
