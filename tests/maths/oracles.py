"""The mathematics once more, slowly: Python floats and loops, with no torch and none of the package's code.

Boxes are (x1, y1, x2, y2). Where a loss holds a factor constant, `held` is the prediction at which to compute it.
"""

import math
from typing import NamedTuple

# Box losses


def sides(box):
    return box[2] - box[0], box[3] - box[1]


def centre(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def hull(a, b):
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def iou(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / (math.prod(sides(a)) + math.prod(sides(b)) - width * height)


def distance(pred, target, held=None):
    return (math.dist(centre(pred), centre(target)) / math.hypot(*sides(hull(held or pred, target)))) ** 2


def ciou(pred, target, held=None):
    def v(box):
        return (2 / math.pi * (math.atan2(*sides(target)) - math.atan2(*sides(box)))) ** 2

    held = held or pred
    a = v(held) / (1 - iou(held, target) + v(held)) if v(held) else 0.0
    return 1 - iou(pred, target) + distance(pred, target) + a * v(pred)


def eiou(pred, target, held=None):
    (w, h), (w_gt, h_gt), (w_c, h_c) = sides(pred), sides(target), sides(hull(pred, target))
    return 1 - iou(pred, target) + distance(pred, target) + (w - w_gt) ** 2 / w_c**2 + (h - h_gt) ** 2 / h_c**2


def eiou_plus(pred, target, held=None, eps=1e-7):
    (w, h), (w_gt, h_gt) = sides(pred), sides(target)
    return eiou(pred, target) + abs(w / (h + eps) - w_gt / (h_gt + eps))


def mpdiou(pred, target, held=None, image_size=(100, 100)):
    corners = math.dist(pred[:2], target[:2]) ** 2 + math.dist(pred[2:], target[2:]) ** 2
    return 1 - iou(pred, target) + corners / math.hypot(*image_size) ** 2


def wiou(pred, target, held=None, mean=1.0):
    b = (1 - iou(held or pred, target)) / mean
    return b / (3 * 1.9 ** (b - 3)) * math.exp(distance(pred, target, held)) * (1 - iou(pred, target))


# The assigner and the detection loss


class Cell(NamedTuple):
    x: float
    y: float
    stride: float
    box_logits: list  # 4 x 16
    class_logits: list


def grid(height, width, strides=(8, 16, 32)):
    """Every cell's (x, y, stride)."""
    return [(x + s / 2, y + s / 2, s) for s in strides for y in range(0, height, s) for x in range(0, width, s)]


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def softmax(logits, tau=1.0):
    weights = [math.exp(logit / tau) for logit in logits]
    total = sum(weights)
    return [weight / total for weight in weights]


def decode(cell):
    left, top, right, bottom = (
        cell.stride * sum(i * p for i, p in enumerate(softmax(side))) for side in cell.box_logits
    )
    return cell.x - left, cell.y - top, cell.x + right, cell.y + bottom


def assign(boxes, scores, centres, truths):
    """One image's predictions by cell, and its [(box, label)] -> {cell: (which truth, weight)}."""
    bids = {}
    for index, (box, label) in enumerate(truths):
        cells = [c for c, (x, y) in enumerate(centres) if box[0] < x < box[2] and box[1] < y < box[3]]
        cells = cells or [min(range(len(centres)), key=lambda c: math.dist(centres[c], centre(box)))]
        u = {c: max(1 - ciou(boxes[c], box), 0) for c in cells}
        t = {c: scores[c][label] ** 0.5 * u[c] ** 6 for c in cells}
        for c in sorted(cells, key=t.get, reverse=True)[:10]:
            bids.setdefault(c, []).append((u[c], index, t[c]))

    owned = {}
    for c, offers in bids.items():
        u, index, t = max(offers)
        owned.setdefault(index, []).append((c, u, t))

    assignment = {}
    for index, cells in owned.items():
        best_u, best_t = max(u for _, u, _ in cells), max(t for _, _, t in cells)
        assignment |= {c: (index, t * best_u / best_t) for c, _, t in cells if t > 0}
    return assignment


def assign_cells(cells, truths):
    scores = [[sigmoid(logit) for logit in cell.class_logits] for cell in cells]
    return assign([decode(cell) for cell in cells], scores, [(cell.x, cell.y) for cell in cells], truths)


def dfl(logits, target):
    target = min(max(target, 0), 14.99)
    below, p = math.floor(target), softmax(logits)
    return -(below + 1 - target) * math.log(p[below]) - (target - below) * math.log(p[below + 1])


def bce(logit, target):
    return -target * math.log(sigmoid(logit)) - (1 - target) * math.log(sigmoid(-logit))


def detection_loss(images, truths, image_size, box_loss, held=None):
    """Each image's cells and its [(box, label)] -> the box, class and DFL terms, with boxes in stride units."""
    box_sum = class_sum = dfl_sum = weight_sum = 0.0
    for cells, held_cells, image_truths in zip(images, held or images, truths):
        assignment = assign_cells(held_cells, image_truths)
        for c, cell in enumerate(cells):
            wanted = [0.0] * len(cell.class_logits)
            if c in assignment:
                index, weight = assignment[c]
                box, label = image_truths[index]
                wanted[label] = weight
                weight_sum += weight
                pred, target, size = ([v / cell.stride for v in values] for values in (decode(cell), box, image_size))
                box_sum += weight * (mpdiou(pred, target, None, size) if box_loss is mpdiou else box_loss(pred, target))
                reaches = cell.x - box[0], cell.y - box[1], box[2] - cell.x, box[3] - cell.y
                dfl_sum += weight * sum(dfl(side, r / cell.stride) for side, r in zip(cell.box_logits, reaches)) / 4
            class_sum += sum(map(bce, cell.class_logits, wanted))
    total = max(weight_sum, 1)
    return [7.5 * box_sum / total, 0.5 * class_sum / total, 1.5 * dfl_sum / total]


# Distillation


def kl(p, q):
    return sum(a * math.log(a / b) for a, b in zip(p, q))


def channel_wise_kl(student, teacher, tau):
    """Eq. 6 and 7 on nested lists [image][channel][position]."""
    channels = [pair for images in zip(student, teacher) for pair in zip(*images)]
    return tau**2 * sum(kl(softmax(t, tau), softmax(s, tau)) for s, t in channels) / len(channels)


def soft_target_loss(student, teacher):
    """On two flat lists of cells."""
    total = confidences = 0.0
    for s, t in zip(student, teacher):
        confidence = sigmoid(max(t.class_logits))
        confidences += confidence
        total += 0.5 * sum(kl(softmax([p, 0]), softmax([q, 0])) for p, q in zip(t.class_logits, s.class_logits))
        total += 1.5 * confidence * sum(kl(softmax(p), softmax(q)) for p, q in zip(t.box_logits, s.box_logits)) / 4
    return total / max(confidences, 1)
