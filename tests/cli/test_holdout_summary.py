"""The holdout score in the summary that `foldloom run` prints."""

import pytest

from foldloom.cli.printing import print_training_result


@pytest.mark.integration
def test_summary_gives_the_holdout_score(shop, capsys):
    shop.spec |= {"holdout": 0.2, "models": {"lightgbm": {"rounds": 5}}, "folds": {"count": 2}}
    result = shop.train()
    print_training_result(result)
    assert f"On the holdout, log_loss is {result.holdout:.5g}." in capsys.readouterr().out
