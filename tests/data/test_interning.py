import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from dfnets.io._ids import NativeDictionary, ReferenceDictionary


def assert_agrees(arrays):
    fast, plain = NativeDictionary(), ReferenceDictionary()
    for array in arrays:
        np.testing.assert_array_equal(fast.add(array), plain.add(array))
    assert fast.texts().equals(plain.texts())


@given(st.lists(st.lists(st.text("a\0é", max_size=20), max_size=80), min_size=1, max_size=3))
def test_codes_match_arrows(lists):
    arrays = [pa.array(["cut off", *texts], pa.large_string())[1:] for texts in lists]
    assert_agrees([*arrays, pa.chunked_array(arrays)])


def test_texts_with_equal_hashes_stay_apart():
    # Among this many, some twenty pairs share all 32 bits.
    numbers = np.random.default_rng(0).integers(10**15, size=400_000)
    assert_agrees([pa.array(numbers).cast(pa.large_string())] * 2)
