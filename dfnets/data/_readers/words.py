"""Free text as sparse tf-idf. The vocabulary and its weights are plain data."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer

_MOST_WORDS = 20_000
_SETTINGS = {"sublinear_tf": True, "dtype": np.float32}


def fit_words(texts: list[str]) -> dict[str, Any] | None:
    """The `words` that at least two texts have, and the `weights`. None if few texts have one."""
    vectorizer = TfidfVectorizer(min_df=2, max_features=_MOST_WORDS, **_SETTINGS)
    try:
        rows = vectorizer.fit_transform(texts)
    except ValueError:  # no word is left
        return None
    # Words that nearly all texts have, as in "Person 17" or "a17@example.org", tell nothing.
    is_telling = np.asarray((rows > 0).sum(0)).ravel() < 0.9 * sum(map(bool, texts))
    if 10 * (rows @ is_telling > 0).sum() < sum(map(bool, texts)):
        return None
    return {
        "words": vectorizer.get_feature_names_out().tolist(),
        "weights": vectorizer.idf_.tolist(),
    }


def encode_words(texts: list[str], words: list[str], weights: list[float]) -> Any:
    vectorizer = TfidfVectorizer(vocabulary=words, **_SETTINGS)
    vectorizer.idf_ = np.array(weights, np.float32)
    return scipy.sparse.csr_array(vectorizer.transform(texts))
