"""Figure 10 of the fastener paper: run a student and a frozen teacher, and compare them at named submodules."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .losses import channel_wise_kl, logit_l2
from .tap import Tap

Taps = Sequence[str] | Mapping[str, str]  # names that both models have, or {student's name: teacher's name}


class Distilled(NamedTuple):
    output: Any  # the student's, for the task's own loss
    teacher_output: Any
    cwd: Tensor  # Eq. 7, summed over the feature taps
    l2: Tensor  # Eq. 9 over the logit taps


class Distiller(nn.Module):
    """Wraps any two modules that take the same input. Optimise its parameters, and keep `student` afterwards.

    `features` name submodules that give (N, C, H, W) maps of equal H and W, and `logits` ones that give equal
    shapes. `example` is an input, run once to learn the channel counts. The teacher is frozen in place and stays in
    eval mode. The student gains nothing: adapters live here, and hooks last for one call.
    """

    def __init__(
        self,
        student: nn.Module,
        teacher: nn.Module,
        example: Tensor,
        features: Taps = (),
        logits: Taps = (),
        tau: float = 1.0,
        alpha: float = 0.25,
    ) -> None:
        super().__init__()
        self.student, self.teacher = student, teacher.requires_grad_(False).eval()
        self.tau, self.alpha = tau, alpha
        pairs = [*paired(features), *paired(logits)]
        self.tapped_student, self.tapped_teacher = (
            Tap(student, [s for s, _ in pairs]),
            Tap(teacher, [t for _, t in pairs]),
        )

        modes = {module: module.training for module in student.modules()}
        with torch.no_grad():  # in eval mode, so that the example leaves no trace in BatchNorm's statistics
            student.eval()
            _, student_maps = self.tapped_student(example)
            _, teacher_maps = self.tapped_teacher(example)
        for module, training in modes.items():
            module.training = training

        self.adapters = nn.ModuleList()
        for (name, _), s, t in zip(paired(features), student_maps, teacher_maps):
            if s.ndim != 4 or s.shape[2:] != t.shape[2:]:
                raise ValueError(f"{name} must give (N, C, H, W) maps of one size, not {s.shape} and {t.shape}")
            # No bias: a softmax over positions cannot see one.
            self.adapters.append(nn.Conv2d(s.shape[1], t.shape[1], 1, bias=False, device=s.device, dtype=s.dtype))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    def keep_hooks(self) -> None:
        """Leave the hooks on both models for good. `torch.compile` can follow a hook, but not the adding of one."""
        self.tapped_student.attach()
        self.tapped_teacher.attach()

    def forward(self, x: Tensor) -> Distilled:
        with torch.no_grad():
            teacher_output, teacher_maps = self.tapped_teacher(x)
        output, student_maps = self.tapped_student(x)

        cwd = l2 = torch.zeros((), device=x.device)
        for adapter, s, t in zip(self.adapters, student_maps, teacher_maps):
            normalised = F.batch_norm(t, None, None, training=True)  # by this batch's statistics, with no affine terms
            cwd = cwd + channel_wise_kl(adapter(s), normalised, self.tau)
        if len(student_maps) > (first := len(self.adapters)):
            l2 = logit_l2(student_maps[first:], teacher_maps[first:], self.alpha)
        return Distilled(output, teacher_output, cwd, l2)


def paired(taps: Taps) -> list[tuple[str, str]]:
    return list(taps.items()) if isinstance(taps, Mapping) else [(name, name) for name in taps]
