import numpy as np
import pandas as pd
import pytest

import sparker
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata
from sparker.models.templates.morphing import Template, TemplateMorph


@pytest.fixture
def tilted(rng):
    """A reference with weights that move it by ±0.2, and rows that are moved by 0.35."""
    reference = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["x", "y"])
    inspected = pd.DataFrame(rng.normal([0.35, 0], 1, (800, 2)), columns=["x", "y"])
    return reference, inspected, tuple(np.exp(sign * 0.2 * reference.x.values) for sign in (1, -1))


@pytest.mark.parametrize("shifts", [(0.5, -1.5), (2, 0), (-1, 1)], ids=str)
def test_template_morph_sources_that_act_as_factors_are_recovered(rng, shifts):
    log_slopes = rng.normal(0, 0.05, (2, 50))

    def build_template(values):
        return Template(20 * np.exp(values @ log_slopes), np.full(50, 1e-6))

    sources = [[build_template(sign * unit) for sign in (1, -1)] for unit in np.eye(2)]
    morph = TemplateMorph(build_template(np.zeros(2)), sources, lambda values: values)
    observed = build_template(np.array(shifts))
    fitted = morph.fit_shifts(observed, np.ones(50), 2)
    np.testing.assert_allclose(fitted, shifts, atol=0.01)
    np.testing.assert_allclose(morph.predict_means(fitted), observed.means, rtol=0.005)


def test_detect_weight_arrays_and_column_names_are_a_variation(tilted):
    reference, inspected, (up, down) = tilted
    assert sparker.detect(reference, inspected, toys=99).p_value <= 0.01
    by_value = sparker.detect(reference, inspected, toys=99, variations={"tilt": (up, down)})
    by_name = sparker.detect(
        reference.assign(up=up, down=down), inspected, toys=99, variations={"tilt": ["up", "down"]}
    )
    assert by_value.p_value == by_name.p_value > 0.05
    assert by_name.columns == ["x", "y"]
    assert float(by_name.notes[-1].split()[-2]) == pytest.approx(1.75, abs=0.3)


def test_admit_one_column_tells_weights_from_shifted_values(rng):
    values = rng.exponential(size=2000)
    pairs = {
        "scale": (values * 1.1, values * 0.9),
        "tilt": (np.exp(values / 9), np.exp(-values / 9)),
    }
    varied = admit(values, values[:99] + 1, metadata=SampleMetadata(variations=pairs)).variations
    assert varied["scale"][0].weights is None
    np.testing.assert_array_equal(varied["tilt"][0].weights, pairs["tilt"][0])


def test_detect_variation_identical_to_the_nominal_is_refused(tilted):
    reference, inspected, (up, down) = tilted
    for pair in (
        (reference, reference.copy()),
        (reference.assign(w=up), reference.assign(w=down)),
        (np.full(3000, 1.1), np.full(3000, 0.9)),
    ):
        with pytest.raises(sparker.InputError, match="'tilt' is identical"):
            sparker.detect(reference, inspected, variations={"tilt": pair})


@pytest.mark.parametrize("model", ["default", "energy"])
def test_detect_signal_leads_the_components_despite_a_shift(rng, model):
    reference, step = rng.normal(size=(5000, 2)), np.array([0.3, 0])
    inspected = np.vstack([rng.normal([0.45, 0], 1, (1500, 2)), rng.normal(-1.5, 0.05, (35, 2))])
    options = {"variations": {"x": (reference + step, reference - step)}, "toys": 99}
    result = sparker.detect(reference, inspected, model=model, **options)
    assert result.p_value <= 0.01
    assert result.components[0].centre == pytest.approx(-1.5, abs=0.1)
    assert sparker.detect(reference, inspected[:1500], model=model, **options).p_value > 0.05
