import numpy as np
import pytest
from scipy import stats

from kmx.numeric.hypothesis_tests import (
    compute_independence_p_values,
    compute_normality_p_value,
    compute_unimodality_p_values,
)
from kmx.numeric.jitter import compute_jitter


@pytest.mark.parametrize("kind", ["normal", "uniform", "exponential"])
def test_unimodal_columns_are_seldom_rejected(kind):
    X = getattr(np.random.RandomState(0), kind)(size=(300, 400))
    assert np.mean(compute_unimodality_p_values(X) < 0.005) < 0.02


def test_two_modes_four_deviations_apart_are_detected():
    rng = np.random.RandomState(0)
    X = rng.normal(size=(600, 50)) + 4 * rng.randint(2, size=(600, 50))
    assert compute_unimodality_p_values(X).max() < 0.005


def test_independence_p_value_of_two_short_columns_follows_spearman():
    X = np.random.RandomState(0).normal(size=(40, 2)) @ [[1, 0.7], [0, 1]]
    expected = stats.chi2.sf(39 * stats.spearmanr(X).statistic ** 2, 1)
    assert compute_independence_p_values(X) == pytest.approx(3 * expected)


def test_dependence_without_correlation_is_detected():
    rng = np.random.RandomState(0)
    angles = rng.uniform(0, 2 * np.pi, 300)
    p_values = compute_independence_p_values(np.column_stack([np.cos(angles), np.sin(angles), rng.normal(size=300)]))
    assert p_values[:2].max() < 1e-6
    assert p_values[2] > 0.01


def test_normality_holds_for_correlated_gaussians_and_fails_for_mixtures():
    def compute_p_value(X):
        return compute_normality_p_value(X, np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0])

    rng = np.random.RandomState(0)
    gaussians = [rng.normal(size=(400, 4)) @ rng.normal(size=(4, 4)) for _ in range(100)]
    assert np.mean([compute_p_value(X) < 0.005 for X in gaussians]) <= 0.02
    assert max(compute_p_value(X + 15 * (np.arange(400) < 100)[:, None]) for X in gaussians[:10]) < 0.005


def test_jitter_fills_quantization_steps_but_keeps_gaps_and_distinct_values():
    rng = np.random.RandomState(0)
    X = np.column_stack([rng.randint(5, size=3000), rng.choice([0, 1, 2, 50, 51, 52], 3000), rng.normal(size=3000)])
    jitter = compute_jitter(X)
    assert stats.kstest(X[:, 0] + jitter[:, 0], stats.uniform(-0.5, 5).cdf).pvalue > 0.01
    assert np.abs(jitter[:, 1]).max() <= 1
    assert not jitter[:, 2].any()
