"""The two terms of CWD+. Equation numbers are those of the fastener paper (Electronics 2024, 13(17), 3399).

Both are computed in at least float32, and no gradient reaches the teacher's side.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def channel_wise_kl(student: Tensor, teacher: Tensor, tau: float = 1.0) -> Tensor:
    """CWD (Shu et al. 2021): each channel should light up in the same places. (N, C, H, W) each -> scalar."""
    if tau <= 0:
        raise ValueError(f"the temperature must be above 0, not {tau}")
    student, teacher = comparable(student, teacher)
    log_q = (student.flatten(2) / tau).log_softmax(dim=-1)  # Eq. 6, (N, C, H * W)
    log_p = (teacher.flatten(2) / tau).log_softmax(dim=-1)
    return tau**2 * (log_p.exp() * (log_p - log_q)).sum(dim=-1).mean()  # Eq. 7, and the mean over images


def logit_l2(students: Sequence[Tensor], teachers: Sequence[Tensor], alpha: float = 0.25) -> Tensor:
    """The mean squared difference of raw logits, summed over levels. A list of tensors each -> scalar."""
    pairs = [comparable(student, teacher) for student, teacher in zip(students, teachers, strict=True)]
    levels = [((student - teacher) ** 2).mean() for student, teacher in pairs]  # Eq. 8
    return alpha * torch.stack(levels).sum()  # Eq. 9


def comparable(student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    if student.shape != teacher.shape:  # broadcasting would hide a mistake
        raise ValueError(f"the student's shape is {tuple(student.shape)}, the teacher's {tuple(teacher.shape)}")
    dtype = torch.promote_types(student.dtype, torch.float32)
    return student.to(dtype), teacher.detach().to(dtype)
