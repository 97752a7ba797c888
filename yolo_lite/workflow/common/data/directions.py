"""Classes that a flip or a turn would change into one another, such as `shifted_left` and `shifted_right`."""

import re
from collections.abc import Iterable

SIDEWAYS = """left right l r lh rh lhs rhs port starboard east west cw ccw clockwise anticlockwise counterclockwise
links rechts linke rechte linker rechter gauche droit droite izquierda izquierdo derecha derecho sinistra destra
esquerda direita лево право влево вправо левый правый слева справа 左 右 顺时针 逆时针 왼쪽 오른쪽 좌 우"""
UPRIGHT = """up down u d top bottom upper lower above below north south upright inverted upside horizontal vertical
oben unten haut bas arriba abajo вверх вниз 上 下 横 纵 竖 倒 위 아래"""


def naming_a_direction(classes: Iterable[str], directions: str = SIDEWAYS) -> list[str]:
    """The classes whose names hold one of the words in `directions`, in any case and however words are joined."""
    known = set(directions.split())
    anywhere = [word for word in known if ord(word[0]) >= 0x2E80]  # Chinese has no spaces
    # Nor has "shiftedleft". Other words are part of too many others, and so are these after less than a word: "cleft".
    joined = re.compile(r"[a-z]{3}(?<!copy)(left|right)$|^(left|right)(?!over)[a-z]{3}")

    def names_one(name: str) -> bool:
        words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower())
        stems = {word.removesuffix("s").removesuffix("ward") for word in words}
        spelt_out = not known.isdisjoint({*words, *stems})
        return (
            spelt_out or any(word in name for word in anywhere) or ("left" in known and any(map(joined.search, stems)))
        )

    return [name for name in classes if names_one(name)]
