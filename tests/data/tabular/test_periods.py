"""The option `periodic_columns`."""

import numpy as np
import pandas as pd
import pytest

import sparker
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata

PERIODS = {"phi": 2 * np.pi}


def draw_events(rng, row_count):
    return pd.DataFrame(
        {"eta": rng.normal(size=row_count), "phi": rng.uniform(-np.pi, np.pi, row_count)}
    )


def test_detect_cluster_on_seam_is_one_component(rng, tmp_path):
    inspected = draw_events(rng, 400)
    cluster = rng.normal([0.5, np.pi], 0.1, (40, 2))
    cluster[:, 1] = np.angle(np.exp(1j * cluster[:, 1]))
    inspected.iloc[::10] = cluster
    result = sparker.detect(draw_events(rng, 1500), inspected, periodic_columns=PERIODS, toys=99)
    (component,) = (component for component in result.components if component.clear)
    assert result.columns == ["eta", "phi", "phi cos", "phi sin"]
    assert abs(component.centre[1]) == pytest.approx(np.pi, abs=0.1)
    assert component.width[1] == pytest.approx(0.1, abs=0.05)
    assert (result.membership[::10] == 0).mean() > 0.75
    shifted = inspected.assign(phi=inspected.phi + 2 * np.pi)
    assert sparker.load(result.save(tmp_path)).score(shifted) == pytest.approx(
        result.scores, abs=1e-4
    )


def test_admit_different_angle_conventions_give_equal_features(rng):
    reference = draw_events(rng, 50)
    reference.loc[3, "phi"] = np.nan
    inspected = reference.assign(phi=reference.phi % (2 * np.pi))
    samples = admit(reference, inspected, None, SampleMetadata(periodic_columns=PERIODS))
    assert samples.inspected == pytest.approx(samples.reference, abs=1e-9)
    layout = samples.schema.layout
    assert (layout.numeric_J.tolist(), layout.missing_J.tolist()) == ([0, 2, 3], [-1, -1, 4])
