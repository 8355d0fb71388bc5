import json

import numpy as np
import pytest

from ssl_cotrain.evaluation.certified_threshold import apply_certified_threshold

CONFIDENCE, ACCEPTED = np.array([0.5, 0.7999999, 0.9]), np.array([True, False, False])
OOD_SCORES = np.array([0, np.nan, 0.7])


def test_certified_threshold_applies_to_rounded_confidences(tmp_path):
    report = {"format_version": 2, "certified": {"threshold": 0.8}}
    (tmp_path / "audit.json").write_text(json.dumps(report))
    assert apply_certified_threshold(tmp_path, CONFIDENCE, ACCEPTED, OOD_SCORES).tolist() == [
        False,
        True,
        True,
    ]


def test_certified_threshold_keeps_the_ood_veto(tmp_path):
    report = {"format_version": 2, "certified": {"threshold": 0.8}, "max_ood_score": 0.5}
    (tmp_path / "audit.json").write_text(json.dumps(report))
    accepted = apply_certified_threshold(tmp_path, CONFIDENCE, ACCEPTED, OOD_SCORES)
    assert accepted.tolist() == [False, True, False]


@pytest.mark.parametrize("fields", [None, {}, {"certified": None}])
def test_acceptance_is_unchanged_without_a_certified_threshold(tmp_path, fields):
    if fields is not None:
        (tmp_path / "audit.json").write_text(json.dumps({"format_version": 1, **fields}))
    assert apply_certified_threshold(tmp_path, CONFIDENCE, ACCEPTED, OOD_SCORES) is ACCEPTED
