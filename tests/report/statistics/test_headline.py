import numpy as np
import pytest


@pytest.fixture
def make_headline(make_scored_study, make_dataset_entries):
    def build_text(means, **config):
        names = "ABCDEFGH"[: means.shape[1]]
        get_score = lambda run: means[int(run.dataset.name), names.index(run.algorithm)]  # noqa: E731
        return " ".join(
            make_scored_study(get_score, names, datasets=make_dataset_entries(len(means)), **config).headline
        )

    return build_text


def make_ordered_means(n_datasets, n_algorithms):
    return 1 - np.outer(1 + np.arange(n_datasets), np.arange(n_algorithms)) / 1000


def test_headline_reports_significant_leader(make_headline):
    assert make_headline(make_ordered_means(10, 3)) == (
        "By ARI, A leads (average rank 1.00 over 10 data sets), and is significantly better than every other "
        "algorithm. Friedman's test finds an overall difference (p < 0.001), and 3 of the 3 pairs differ "
        "after Holm's correction."
    )


def test_headline_explains_significant_friedman_test_without_significant_pair(make_headline):
    text = make_headline(make_ordered_means(8, 5))
    assert "too few data sets to show a significant difference: that takes 9" in text
    assert "finds an overall difference (p < 0.001), yet none of the 10 pairs differs" in text


def test_headline_does_not_report_pairs_that_cannot_be_significant(make_headline):
    cyclic_means = np.add.outer(np.arange(8), np.arange(8)) % 8 / 10
    cyclic_means[0, 0] = 1
    text = make_headline(cyclic_means, reference="A")
    assert "Testing all 28 pairs takes at least 11 data sets." in text and "none of the" not in text


def test_holm_correction_for_reference_counts_only_its_pairs(make_headline):
    text = make_headline(make_ordered_means(8, 5), reference="B")
    assert "B, has an average rank of 2.00, and is significantly better than C, D and E, and worse than A." in text
    assert "its 4 pairs, not for all 10" in text


def test_headline_reports_no_leader_for_equal_ranks(make_headline):
    assert "no algorithm leads" in make_headline(np.ones((7, 3)))


def test_single_dataset_is_tested_over_seeds(make_scored_study):
    study = make_scored_study(lambda run: (run.algorithm == "B") / 2 + run.seed / 100, datasets=["iris"], seeds=5)
    assert study.headline == [
        "By ARI, B leads on iris, with 0.520 against 0.020 for A. The difference is significant over the seeds "
        "(t-test, p < 0.001)."
    ]


def test_insufficient_datasets_note_appears_once(make_headline):
    text = make_headline(make_ordered_means(2, 3), reference="B")
    assert text.count("too few data sets") == 1
    assert "The reference, B, has an average rank of 2.00." in text
