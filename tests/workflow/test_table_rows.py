"""The rows of the fastener paper's Tables 4 and 5 train with the terms that their labels say."""

import pytest
import torch
from pytest import approx

from tests.maths import oracles
from tests.workflow.tiny import tiny, trainer
from yolo_lite import TABLES, ModelCard, save_weights


@pytest.fixture
def terms(quick, squares, tmp_path, monkeypatch):
    """For a row: its step's CWD and L2 terms, and the adapted and normalised maps that CWD compared."""
    monkeypatch.setattr("yolo_lite.workflow.training.teacher.fast_dtype", lambda _: torch.float32)
    teacher = tmp_path / "teacher.safetensors"
    save_weights(teacher, tiny(2), ModelCard("detector", "tiny", ["red", "blue"], 64))

    def of(row):
        made, students, teachers = trainer(squares, teacher=teacher, **row.experiment.changes), [], []
        made.objective.half_precision, distiller = False, made.objective.network
        distiller.teacher.backbone.register_forward_hook(lambda _m, _x, maps: teachers.extend(maps))
        for adapter in distiller.adapters:
            adapter.register_forward_hook(lambda _m, _x, maps: students.append(maps))
        *_, cwd, l2, _ = made.objective(next(made.batches(0))).tolist()
        teachers = [torch.nn.BatchNorm2d(16, affine=False)(maps) for maps in teachers]
        return cwd, l2, [(s.flatten(2).tolist(), t.flatten(2).tolist()) for s, t in zip(students, teachers)]

    return of


def test_table_4s_rows_distil_at_their_temperatures(terms):
    for tau, row in zip([1, 2, 3], TABLES[4].rows, strict=True):
        cwd, _, pairs = terms(row)
        assert row.label == f"tau = {tau}" and cwd > 0
        assert cwd == approx(sum(oracles.channel_wise_kl(*pair, tau) for pair in pairs), rel=1e-3)


def test_table_5s_cwd_plus_adds_the_logit_term_to_cwd(terms):
    used = {row.label: [term > 0 for term in terms(row)[:2]] for row in TABLES[5].rows if row.experiment.teacher}
    assert used == {"CWD": [True, False], "CWD+": [True, True]}
