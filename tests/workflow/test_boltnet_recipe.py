"""Augmentation, schedules and scores, each against an independent computation."""

import copy
import math
from dataclasses import asdict

import pytest
import torch

from boltnet import BoltNet
from boltnet.workflow.augment import Augment
from boltnet.workflow.compare import gate_verdict
from boltnet.workflow.config import Augmentation, TrainConfig
from boltnet.workflow.pixels import frame_side, to_input
from boltnet.workflow.scores import make_report
from boltnet.workflow.step import plateau_schedule, speed_up_narrow_norms
from yolo_lite.workflow.common.data.directions import naming_a_direction


def augmented(frames, size=28, **settings):
    nothing = dict.fromkeys(asdict(Augmentation()), 0)
    return Augment(Augmentation(**nothing | settings), size)(frames)


def noise(count):
    return torch.randint(40, 200, (count, 32, 32, 3), dtype=torch.uint8)


def test_without_augmentation_training_sees_what_evaluation_sees():
    frames = noise(2)
    assert frame_side(224) == 256
    torch.testing.assert_close(augmented(frames), to_input(frames, 28))


def test_all_four_flips_occur():
    frames = noise(1)
    flips = torch.cat([to_input(frames, 28).flip(dims) for dims in ([], [2], [3], [2, 3])])
    errors = (augmented(frames.expand(40, -1, -1, -1), flip=0.5)[:, None] - flips).abs().amax(dim=(2, 3, 4))
    assert errors.amin(dim=1).max() < 1e-5 and set(errors.argmin(dim=1).tolist()) == {0, 1, 2, 3}


def test_rotation_is_about_the_centre_and_spans_its_range():
    frames = torch.zeros(200, 32, 32, 3, dtype=torch.uint8)
    frames[:, 15:17, 25:27] = 255  # 10 pixels right of the centre
    spots, steps = augmented(frames, degrees=90)[:, 0], torch.arange(28) - 13.5
    places = (spots * (steps + 1j * steps[:, None])).sum(dim=(1, 2)) / spots.sum(dim=(1, 2))
    assert (places.abs() - 10).abs().max() < 0.1
    assert -91 < places.angle().min().rad2deg() < -80 and 80 < places.angle().max().rad2deg() < 91


def test_autocontrast_and_grey_follow_eq_5_and_7():
    frames = noise(2)
    frames[1, ..., 2] = 77  # a flat channel stays
    plain = to_input(frames, 28)
    low, high = plain.amin(dim=(2, 3), keepdim=True), plain.amax(dim=(2, 3), keepdim=True)
    stretched = torch.where(high > low, (plain - low) / (high - low), plain)
    torch.testing.assert_close(augmented(frames, autocontrast=1), stretched)
    grey = 0.299 * plain[:, :1] + 0.587 * plain[:, 1:2] + 0.114 * plain[:, 2:]
    torch.testing.assert_close(augmented(frames, grey=1), grey.expand(-1, 3, -1, -1))


def test_a_new_hue_keeps_brightness_and_saturation():
    frames = noise(4) // 4 + 100
    plain, turned = to_input(frames, 28), augmented(frames, hue=180)
    torch.testing.assert_close(torch.std_mean(turned, dim=1), torch.std_mean(plain, dim=1))
    assert (turned - plain).abs().max() > 0.05


def test_erasing_fills_one_rectangle_in_about_half_the_images():
    erased = augmented(torch.zeros(200, 32, 32, 3, dtype=torch.uint8), erase=0.5).amax(dim=1) > 0
    assert torch.equal(erased, erased.any(dim=2)[:, :, None] & erased.any(dim=1)[:, None])
    areas = erased.float().mean(dim=(1, 2))
    assert 80 < areas.count_nonzero() < 120 and 0.28 < areas.max() < 0.37


def test_the_faster_layout_changes_no_result():
    plain = BoltNet().features[:-1].to(torch.float64, memory_format=torch.channels_last)  # without the dropout
    faster, images = copy.deepcopy(plain), torch.randn(2, 3, 16, 16, dtype=torch.float64)
    speed_up_narrow_norms(faster)
    for network in (plain, faster):
        network(images).square().sum().backward()
    torch.testing.assert_close(faster.state_dict(), plain.state_dict())
    torch.testing.assert_close([p.grad for p in faster.parameters()], [p.grad for p in plain.parameters()])


def test_schedules():
    assert [plateau_schedule([1.0] * epochs) for epochs in (0, 11, 12, 23)] == pytest.approx([1, 1, 0.1, 0.01])
    assert plateau_schedule([1 / epoch for epoch in range(1, 30)]) == 1


def test_the_report_gives_the_papers_table_6():
    labels, predicted = torch.tensor([0] * 18 + [1] * 10), torch.tensor([0] * 17 + [1] * 11)
    report = make_report(labels, predicted, ["missing", "present"])
    rows = [*report["classes"].values(), report["macro"], report["weighted"]]
    assert [[round(value, 2) for value in row.values()] for row in rows] == [
        [1.00, 0.94, 0.97, 18],
        [0.91, 1.00, 0.95, 10],
        [0.95, 0.97, 0.96],
        [0.97, 0.96, 0.96],
    ]
    assert round(report["accuracy"], 4) == 0.9643 and report["confusion"] == [[17, 1], [0, 10]]


@pytest.mark.parametrize(
    ("se", "answer"),
    [([91, 92, 93], "Not measurably"), ([95, 96, 97], "Yes"), ([80, 81, 82], "No, it hurts"), ([99], "Not run")],
)
def test_the_gate_is_judged_against_the_spread_of_seeds(se, answer):
    assert f"? {answer}:" in gate_verdict({"paper": [90, 91, 92], "se": se})


@pytest.mark.parametrize("settings", [{"size": 96, "model": "se"}, {"size": 9999}, {"epochs": 0}, {"lr": math.nan}])
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        TrainConfig(**settings)


def test_directions_are_found_however_a_name_is_written():
    sided = ["shifted_left", "SHIFTED-RIGHT", "shiftedRight", "shiftedright", "clip_L", "R", "L2", "左偏", "leftwards"]
    others = ["normal", "bright", "upright", "rail", "cleft", "portal", "copyright", "loose", "缺失", "leftover"]
    assert naming_a_direction(sided + others) == sided


@pytest.mark.parametrize(
    ("name", "given", "earlier", "expected"),
    [
        ("missing", {}, {}, (0.5, 45)),
        ("tilted_left", {}, {}, (0, 10)),
        ("headUp", {}, {}, (0, 10)),
        ("tilted_left", {"flip": 0.5}, {}, (0.5, 10)),
        ("tilted_left", {}, {"flip": 0.5, "degrees": 45}, (0.5, 45)),
    ],
)
def test_no_flip_or_wide_turn_changes_a_class_unless_asked_for(name, given, earlier, expected, caplog):
    caplog.set_level("INFO")
    chosen = Augmentation(**given).completed(["normal", name], earlier)
    assert (chosen.flip, chosen.degrees) == expected and (name in caplog.text) == (expected[1] == 10)
