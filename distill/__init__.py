"""Channel-wise knowledge distillation with a logit term (CWD+), for any two modules. It imports only torch."""

from .distiller import Distilled, Distiller
from .losses import channel_wise_kl, logit_l2

__all__ = ["Distilled", "Distiller", "channel_wise_kl", "logit_l2"]
