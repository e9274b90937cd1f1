import numpy as np

from kmx.numeric.sampling import group_by_cluster, sample_by_hash, sample_stratified


def test_stratified_sample_is_proportional_with_minimum_per_stratum():
    labels = np.repeat([0, 1, 2, -1], [900, 97, 3, 50])
    samples = sample_stratified(group_by_cluster(np.arange(len(labels)), labels, 4), 100, 20)
    assert [len(set(sample)) for sample in samples] == [90, 20, 3, 0]
    assert all((labels[sample] == cluster).all() for cluster, sample in enumerate(samples))


def test_hash_sample_is_invariant_to_row_and_column_order():
    rng = np.random.RandomState(0)
    X = rng.normal(size=(200, 4))
    permuted = rng.permutation(X)[:, ::-1]
    np.testing.assert_array_equal(permuted[sample_by_hash(permuted, 30), ::-1], X[sample_by_hash(X, 30)])
