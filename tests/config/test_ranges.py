import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmx.config.ranges import Range


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ({"from": 2, "to": 5}, [2, 3, 4, 5]),
        ({"from": 2, "to": 9, "step": 3}, [2, 5, 8]),
        ({"from": 0.1, "to": 0.3, "step": 0.1}, [0.1, 0.2, 0.3]),
        ({"from": 0, "to": 1, "count": 5}, [0.0, 0.25, 0.5, 0.75, 1.0]),
        ({"from": 1e-3, "to": 1, "log": True}, [0.001, 0.01, 0.1, 1.0]),
        ({"from": 1, "to": 20, "step": 2, "log": True}, [1, 2, 4, 8, 16]),
        ({"from": 100, "to": 1000, "count": 3, "log": True}, [100, 316, 1000]),
        ({"from": 0.1, "to": 1, "count": 3, "log": True}, [0.1, 0.3162, 1.0]),
    ],
)
def test_range_generates_expected_values(fields, values):
    assert repr(Range(**fields).generate_values()) == repr(values)


@given(st.floats(1e-6, 1e6), st.floats(1.01, 1e6), st.integers(2, 40), st.booleans())
def test_range_with_count_matches_numpy(first, ratio, count, log):
    values = Range(**{"from": first, "to": first * ratio, "count": count, "log": log}).generate_values()
    expected = (np.geomspace if log else np.linspace)(first, first * ratio, count)
    np.testing.assert_allclose(values, expected, rtol=6e-4)
    assert len(set(values)) == count
