"""mAP against pycocotools, and precision, recall and the confusion matrix against counts made by hand."""

from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pytest import approx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from tests.maths.inputs import random_boxes, reseed, seeds
from yolo_lite import metrics
from yolo_lite.metrics import overlaps, score_detections

A, B, C, D = ((20 * i, 0, 20 * i + 10, 10) for i in range(4))  # four boxes that do not touch


def image(*rows):
    """From rows of (box, label) or (box, label, score)."""
    return {
        "boxes": torch.tensor([row[0] for row in rows], dtype=torch.float32).reshape(-1, 4),
        "labels": torch.tensor([row[1] for row in rows], dtype=torch.int64),
        "scores": torch.tensor([row[-1] for row in rows], dtype=torch.float32),
    }


def with_crowds(truth, *rows):
    return truth | {f"crowd_{key}": values for key, values in image(*rows).items()}


def as_coco(images, classes):
    annotations = []
    for (index, fields), prefix in product(enumerate(images), ["crowd_", ""]):
        columns = (fields.get(prefix + key, torch.zeros(0)).tolist() for key in ("boxes", "labels", "scores"))
        for (x1, y1, x2, y2), label, score in zip(*columns):
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": int(bool(prefix))}
            names = {"id": len(annotations) + 1, "image_id": index, "category_id": label}
            annotations.append({**shape, **names, "score": score})
    coco = COCO()
    coco.dataset["images"] = [{"id": index} for index in range(len(images))]
    coco.dataset["categories"] = [{"id": label} for label in range(classes)]
    coco.dataset["annotations"] = annotations
    coco.createIndex()
    return coco


def check_against_pycocotools(detections, truths, classes=3, cap=100):
    judge = COCOeval(as_coco(truths, classes), as_coco(detections, classes), "bbox")
    judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], [cap]  # objects of all sizes
    judge.evaluate()
    judge.accumulate()
    curves = torch.from_numpy(judge.eval["precision"][..., 0, 0]).permute(2, 0, 1)  # (C, 10, 101), -1 if absent
    scores = score_detections(detections, truths, classes)
    assert_close(scores.curves.nan_to_num(-1), curves, rtol=0, atol=1e-6)
    present = curves[curves[:, 0, 0] >= 0]
    assert scores.map50_95 == approx(present.mean().item(), abs=1e-6)
    assert scores.map50 == approx(present[:, 0].mean().item(), abs=1e-6)
    return scores


def noisy_image(objects, guesses, coarse):
    """(detections, truth). Coarse boxes and scores are whole numbers and tenths, so overlaps and scores tie."""
    boxes, labels = random_boxes(objects + 2, 12, 12), torch.randint(3, (objects + 2,))  # the last two are not there
    seen = torch.randint(objects + 2, (guesses,))
    guessed = boxes[seen] + torch.rand(guesses, 4) * torch.tensor([-1, -1, 1, 1])
    said, scores = torch.where(torch.rand(guesses) < 0.8, labels[seen], 0), torch.rand(guesses)
    if coarse:
        boxes, guessed, scores = boxes.round(), guessed.round(), scores.round(decimals=1)
    truth = image(*zip(boxes[:objects].tolist(), labels.tolist()))
    return image(*zip(guessed.tolist(), said.tolist(), scores.tolist())), truth


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 20)), max_size=4), st.booleans(), seeds)
def test_map_equals_pycocotools(counts, coarse, seed):
    reseed(seed)
    check_against_pycocotools(*zip(*(noisy_image(*count, coarse) for count in [*counts, (3, 8)])))


@pytest.mark.parametrize("objects", [10, 20, 100])
def test_a_recall_exactly_on_one_of_the_101_points_counts_as_in_pycocotools(objects):
    found = [image((A, 0, 1 - i / objects), (B, 0, 1 - i / objects)) for i in range(objects)]
    check_against_pycocotools(found, objects * [image((A, 0))])


@pytest.mark.parametrize("percent", range(50, 100, 5))
def test_an_iou_exactly_on_a_threshold_counts_as_in_pycocotools(percent):
    for unit, height in [(1, 1), (121, 9007)]:  # the second has areas that float32 would round
        found, truth = image(((0, 0, percent * unit, height), 0, 0.9)), image(((0, 0, 100 * unit, height), 0))
        assert check_against_pycocotools([found], [truth]).map50 == 1


def test_of_two_boxes_that_overlap_a_detection_equally_it_takes_the_one_that_pycocotools_does():
    left, middle, right = (0, 0, 10, 10), (2, 0, 12, 10), (4, 0, 14, 10)
    found = [image((middle, 0, 0.9), (left, 0, 0.8))]
    assert check_against_pycocotools(found, [image((left, 0), (right, 0))]).map50 == 1
    assert check_against_pycocotools(found, [image((right, 0), (left, 0))]).map50 < 1


@pytest.mark.parametrize(("false_alarms", "ap"), [(99, 0.01), (100, 0)])
def test_only_a_classs_100_surest_detections_in_an_image_count(false_alarms, ap):
    found = image((A, 0, 0.5), (C, 1, 0.4), *false_alarms * [(B, 0, 0.9)])
    scores = check_against_pycocotools([found], [image((A, 0), (C, 1))])
    assert scores.class_ap[:2, 0].tolist() == approx([ap, 1])


def in_a_row(count, label=0):
    return [((20 * i, 20, 20 * i + 10, 30), label, 0.5) for i in range(count)]


@pytest.mark.parametrize(("objects", "cap"), [(100, 100), (101, 1000)])
def test_the_cap_is_lifted_for_a_class_with_more_than_100_objects_in_the_image(objects, cap):
    found = image(*in_a_row(objects), *30 * [(A, 0, 0.9)])
    scores = check_against_pycocotools([found], [image(*in_a_row(objects), (B, 1))], cap=cap)
    assert (scores.curves[0, 0, -1] > 0) == (objects > 100)  # whether full recall is reached


def test_one_crowded_class_leaves_the_cap_of_the_others():
    found = image(*in_a_row(300), (A, 1, 0.4), *100 * [(B, 1, 0.9)])
    assert score_detections([found], [image(*in_a_row(300), (A, 1))], 2).class_ap[:, 0].tolist() == [1, 0]


def test_10000_objects_need_no_matrix_of_every_pair():
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.elements = max(self.elements, result.numel() if torch.is_tensor(result) else 0)
            return result

    truth = image(*in_a_row(10_000))
    found = {key: torch.cat([values, values]) for key, values in truth.items()}
    with Largest() as largest:
        scores = score_detections([found], [truth], 1)
    assert (scores.map50_95, scores.recall, scores.precision) == (1, 1, 0.5)
    assert 20_000 < largest.elements < 1_000_000


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("stretch", [(1, 3), (3, 1)])
def test_overlaps_taken_in_bands_are_all_that_pycocotools_finds(monkeypatch, stretch, inside):
    monkeypatch.setattr(metrics, "CHUNK", 7)
    boxes, others = (random_boxes(count, 40, 12).double() * torch.tensor(2 * stretch) for count in (90, 60))
    sized = (torch.cat([b[:, :2], b[:, 2:] - b[:, :2]], dim=1).numpy() for b in (boxes, others))
    matrix = torch.from_numpy(mask.iou(*sized, 60 * [inside]))
    expected = {(row, column): matrix[row, column].item() for row, column in (matrix >= 0.1).nonzero().tolist()}
    assert expected and {pair[:2]: pair[2] for pair in overlaps(boxes, others, 0.1, inside)} == approx(expected)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 20)), max_size=3), st.booleans(), seeds)
def test_map_with_crowds_equals_pycocotools(counts, coarse, seed):
    reseed(seed)
    detections, truths = zip(*(noisy_image(*count, coarse) for count in [*counts, (3, 20)]))
    crowds = (zip(random_boxes(6, 12, 20).round().tolist(), [0, 0, 0, 1, 1, 2]) for _ in truths)
    check_against_pycocotools(detections, [with_crowds(truth, *rows) for truth, rows in zip(truths, crowds)])


def test_a_crowd_excuses_only_unmatched_detections_of_its_class_that_lie_half_in_it():
    truth = with_crowds(image((A, 0), (B, 1)), ((0, 0, 65, 10), 0))
    right, excused = (A, 0, 0.6), [(A, 0, 0.5), (B, 0, 0.9), (C, 0, 0.9), (D, 0, 0.9)]
    other_class, mostly_outside = (C, 1, 0.9), ((61, 0, 71, 10), 0, 0.4)
    scores = check_against_pycocotools([image(right, *excused, other_class, mostly_outside)], [truth], classes=2)
    assert scores.confusion.tolist() == [[1, 0, 0], [0, 0, 1], [1, 1, 0]]
    assert scores.class_ap[0, :2].tolist() == [1, 0.5]  # D is half in the crowd, which is too little at IoU 0.55


def test_each_class_can_have_its_own_confidence():
    found = image((A, 0, 0.7), (B, 0, 0.6), (C, 1, 0.1), (D, 1, 0.09))
    scores = score_detections([found], [image((A, 0), (B, 0), (C, 1), (D, 1))], 2, confidence=[0.7, 0.1])
    assert scores.confusion.tolist() == [[1, 0, 1], [0, 1, 1], [0, 0, 0]] and scores.map50 == 1


def test_empty_images_count_and_a_class_without_objects_does_not():
    found = [image((A, 0, 0.8), (B, 2, 0.9)), image(), image((A, 0, 0.9)), image()]
    scores = check_against_pycocotools(found, [image((A, 0)), image((A, 1)), image(), image()])
    assert (scores.map50, scores.precision, scores.recall) == approx((0.25, 0.25, 0.5))
    assert scores.class_ap[2].isnan().all()


@pytest.mark.parametrize("images", [[], [image()]])
def test_nothing_to_find_scores_zero(images):
    scores = score_detections(images, images, num_classes=2)
    assert (scores.map50, scores.map50_95, scores.precision, scores.recall) == (0, 0, 0, 0)


def test_precision_recall_and_confusion_count_the_same_sure_detections():
    truth = image((A, 0), (B, 0), (C, 0), (D, 1))
    right, repeated, confused, unsure = [(A, 0, 0.9), (D, 1, 0.5)], (A, 0, 0.8), (B, 1, 0.7), (C, 0, 0.4)
    scores = score_detections([image(unsure, repeated, confused, *right)], [truth], num_classes=2, confidence=0.5)
    assert scores.confusion.tolist() == [[1, 1, 1], [0, 1, 0], [1, 0, 0]]
    assert scores.class_precision.tolist() == [1 / 2, 1 / 2]  # Eq. 10
    assert scores.class_recall.tolist() == [1 / 3, 1]  # Eq. 11
    assert (scores.precision, scores.recall, scores.confidence) == approx((1 / 2, 2 / 3, 0.5))


def test_a_surer_detection_of_the_wrong_class_does_not_take_the_box():
    found = image((A, 1, 0.9), ((0, 0, 6, 10), 0, 0.6), (B, 0, 0.6), (C, 0, 0.6))
    scores = score_detections([found], [image((A, 0))], num_classes=2)
    assert scores.confusion.tolist() == [[1, 0, 0], [0, 0, 0], [2, 1, 0]]
    assert scores.precision == 1 / 3


@pytest.mark.parametrize("label", [0, 1])
def test_a_detection_on_two_objects_takes_only_the_one_that_it_fits_best(label):
    found, truth = image((A, 0, 0.9)), image((A, 0), ((0, 0, 8, 10), label))
    assert check_against_pycocotools([found], [truth]).confusion[:, 0].tolist() == [1, 0, 0, 0]
    both = image((A, 0, 0.9), ((0, 0, 8, 10), label, 0.8))
    assert check_against_pycocotools([both], [truth]).map50_95 == 1


@given(st.integers(0, 8), st.integers(0, 20), seeds)
def test_every_object_and_every_sure_detection_is_in_the_confusion_matrix_once(objects, guesses, seed):
    reseed(seed)
    found, truth = noisy_image(objects, guesses, coarse=True)
    confusion = score_detections([found], [truth], num_classes=3).confusion
    assert torch.equal(confusion.sum(dim=1)[:3], truth["labels"].bincount(minlength=3))
    assert torch.equal(confusion.sum(dim=0)[:3], found["labels"][found["scores"] >= 0.25].bincount(minlength=3))


def test_every_image_needs_both_detections_and_truth():
    with pytest.raises(ValueError, match="shorter"):
        score_detections([image(), image()], [image()], num_classes=1)
