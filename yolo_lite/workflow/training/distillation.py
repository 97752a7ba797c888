# TEMPORARY: use commands.distill and config.DISTIL_RECIPES
from .commands import distill  # noqa
from .config import DISTIL_RECIPES as RECIPES  # noqa
