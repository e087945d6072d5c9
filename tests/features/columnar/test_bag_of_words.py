"""Test the `words` block."""

import pandas as pd
from support import compute_features, make_context


def test_words_ignores_case_punctuation_and_repetition():
    texts = pd.DataFrame(
        {"id": [1, 2, 3, 4], "note": ["Late, LATE parcel", None, "café late!", "Café"]}
    )
    frame = compute_features(make_context(texts), kind="words", columns="note", min_rows=2)
    assert frame.to_dict("list") == {
        'note has "café"': [0, 0, 1, 1],
        'note has "late"': [1, 0, 1, 0],
    }
