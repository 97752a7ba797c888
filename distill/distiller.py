"""Figure 10 of the fastener paper: run a student and a frozen teacher, and compare them at named submodules."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layouts import Layout, as_maps, guess_layout, image_size
from .losses import channel_wise_kl, logit_l2
from .tap import Tap, tensors_in

Taps = Sequence[str] | Mapping[str, str]  # names that both models have, or {student's name: teacher's name}


class Distilled(NamedTuple):
    output: Any  # the student's, for the task's own loss
    teacher_output: Any
    cwd: Tensor  # Eq. 7, summed over the feature maps
    l2: Tensor  # Eq. 9 over the logit taps


class Pair(NamedTuple):
    """Two tensors to compare, and where each came from."""

    student: Tensor
    teacher: Tensor
    student_name: str
    teacher_name: str


class Distiller(nn.Module):
    """Wraps any two modules that take the same arguments. Optimise its parameters, and keep `student` afterwards.

    `features` name submodules that give feature maps or tokens, and `logits` ones that give equal shapes. An output
    may be a list or a dict of them, and "name[key]" is one item. The teacher's maps are resized to the student's.
    Each map's layout is guessed from its shape, unless `student_layout` or `teacher_layout` gives it.

    `example` is an input, or a tuple of arguments. It is run once, with `example_kwargs`, to learn the channel counts.
    The teacher is frozen in place and stays in eval mode. The student gains nothing: adapters live here, and hooks
    last for one call.
    """

    def __init__(
        self,
        student: nn.Module,
        teacher: nn.Module,
        example: Any = (),
        features: Taps = (),
        logits: Taps = (),
        tau: float = 1.0,
        alpha: float = 0.25,
        *,
        example_kwargs: Mapping[str, Any] | None = None,
        student_layout: Layout | None = None,
        teacher_layout: Layout | None = None,
    ) -> None:
        super().__init__()
        self.student, self.teacher = student, teacher.requires_grad_(False).eval()
        self.tau, self.alpha = tau, alpha
        self.features, self.logits = paired(features), paired(logits)
        self.tapped_student = Tap(student, [s for s, _ in self.features + self.logits])
        self.tapped_teacher = Tap(teacher, [t for _, t in self.features + self.logits])
        self.adapters = nn.ModuleList()
        self.layouts: list[tuple[Layout, Layout]] = []  # the student's and the teacher's, for each adapter
        if not self.features and not self.logits:
            return

        args, kwargs = example if type(example) is tuple else (example,), example_kwargs or {}
        modes = {module: module.training for module in student.modules()}
        try:
            with torch.no_grad():  # in eval mode, so that the example leaves no trace in BatchNorm's statistics
                student.eval()
                _, _, maps, _ = self.run(args, kwargs)
        finally:
            for module, training in modes.items():
                module.training = training

        image = image_size((args, kwargs))
        for s, t, s_name, t_name in maps:
            layouts = student_layout or guess_layout(s, image), teacher_layout or guess_layout(t, image)
            s, t = as_maps(s, layouts[0], image, s_name), as_maps(t, layouts[1], image, t_name)
            self.layouts.append(layouts)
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

    def forward(self, /, *args: Any, **kwargs: Any) -> Distilled:
        output, teacher_output, maps, logits = self.run(args, kwargs)
        image = image_size((args, kwargs))
        devices = [x.device for x in tensors_in((output, args, kwargs)).values()]
        cwd = l2 = torch.zeros((), device=devices[0] if devices else None)
        for adapter, layouts, (s, t, s_name, t_name) in zip(self.adapters, self.layouts, maps, strict=True):
            s, t = as_maps(s, layouts[0], image, s_name), as_maps(t, layouts[1], image, t_name)
            cwd = cwd + channel_wise_kl(adapter(s), as_target(t, s.shape[2:]), self.tau)
        if logits:
            l2 = logit_l2([pair.student for pair in logits], [pair.teacher for pair in logits], self.alpha)
        return Distilled(output, teacher_output, cwd, l2)

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any, list[Pair], list[Pair]]:
        """The student's output, the teacher's, the pairs of features and the pairs of logits."""
        with torch.no_grad():
            teacher_output, teachers = self.tapped_teacher(*args, **kwargs)
        output, students = self.tapped_student(*args, **kwargs)
        taps = list(zip(students, teachers, self.features + self.logits))
        maps = [pair for tap in taps[: len(self.features)] for pair in match(*tap)]
        logits = [pair for tap in taps[len(self.features) :] for pair in match(*tap)]
        return output, teacher_output, maps, logits


def paired(taps: Taps) -> list[tuple[str, str]]:
    return list(taps.items()) if isinstance(taps, Mapping) else [(name, name) for name in taps]


def match(student: Any, teacher: Any, names: tuple[str, str]) -> list[Pair]:
    """The tensors of two taps, paired by key where both have the same keys, and otherwise in order."""
    student_name, teacher_name = names
    ours, theirs = (tap if isinstance(tap, dict) else {"": tap} for tap in (student, teacher))
    if len(ours) != len(theirs):
        raise ValueError(
            f"the student gives {[student_name + key for key in ours]}, and the teacher "
            f"{[teacher_name + key for key in theirs]}. Name the items to compare, as {{student's: teacher's}}"
        )
    keys = zip(ours, ours if set(ours) == set(theirs) else theirs)
    return [Pair(ours[s], theirs[t], student_name + s, teacher_name + t) for s, t in keys]


def as_target(maps: Tensor, size: Sequence[int]) -> Tensor:
    """The teacher's (N, C, H, W) maps at the student's size, normalised by this batch's statistics."""
    if maps.shape[2:] != size:
        maps = maps.to(torch.promote_types(maps.dtype, torch.float32))  # the CPU cannot antialias half precision
        maps = F.interpolate(maps, size, mode="bilinear", antialias=True)
    if maps.numel() == maps.shape[1]:  # one value has no statistics, and a softmax over one position ignores it
        return maps
    return F.batch_norm(maps, None, None, training=True)  # with no affine terms
