"""What `setup` returns, taken apart and put together again over copies. NumPy's arrays need no card."""

import ctypes

import numpy as np
import pytest
from tcsweep.kernels.errors import Failed
from tcsweep.kernels.workloads.custom.arguments import Argument
from tcsweep.workers.python.setup_buffers import AddressTable, SetupResult, map_leaves, require_alike

OFFSETS = Argument("offsets", "s16", size=3, shape=(3,), fill="normal")


def taken_apart(returned, *declared, is_gpu_address=lambda _: False):
    result = SetupResult(returned, declared, is_gpu_address)
    copies = {}
    for start, end, lead, buffer in result.spans:
        copies[buffer.name] = np.zeros(buffer.bytes, np.uint8)
        ctypes.memmove(copies[buffer.name].ctypes.data + lead, start, end - start)
    return result.tree, copies


def rebuilt(tree, copies):
    def array(leaf):
        if isinstance(leaf, AddressTable):
            return leaf.values(lambda name: copies[name].ctypes.data)
        if not hasattr(leaf, "buffer"):
            return leaf
        return np.ndarray(leaf.shape, leaf.dtype, copies[leaf.buffer], leaf.offset, leaf.strides)

    return map_leaves(array, tree)


def test_views_keep_their_strides_their_alignment_and_their_shared_memory():
    pool = np.arange(96, dtype=np.float32).reshape(8, 12)
    given = {"k": pool[:, 1:5], "nested": [{"v": pool[:, 5:].T}, 3], "back": pool[::-1, 0], "none": pool[:0]}
    found = rebuilt(*taken_apart(given))
    values = found["nested"][0]["v"]
    assert (found["k"] == given["k"]).all() and (values == pool[:, 5:].T).all() and values.strides == (4, 48)
    assert values.ctypes.data - found["k"].ctypes.data == 16 and found["k"].ctypes.data % 16 == 4
    assert (
        (found["back"] == given["back"]).all() and found["none"].shape == (0, 12) and found["nested"][1] == 3
    )


def test_addresses_point_into_the_copies_and_indices_stay():
    rows = [np.arange(8.0), np.arange(4.0)]
    table = np.array([rows[1].ctypes.data + 16, 0, rows[0].ctypes.data])
    found = rebuilt(*taken_apart({"rows": rows, "table": table, "indices": np.arange(3)}))
    assert list(found["table"]) == [found["rows"][1].ctypes.data + 16, 0, found["rows"][0].ctypes.data]
    assert list(found["indices"]) == [0, 1, 2]
    with pytest.raises(Failed, match="table has the address of an array that setup does not return"):
        taken_apart({"table": table}, is_gpu_address=lambda value: value > 2**32)


def test_a_declared_argument_gets_its_type():
    tree, copies = taken_apart(
        {"offsets": [0.0, 5, 300], "count": np.int64(7)}, OFFSETS, Argument("count", "s32")
    )
    assert list(copies["offsets"].view(np.int16)) == [0, 5, 300] and tree["count"] == 7


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        ({"offsets": [0, 1, 40_000]}, "values that s16 cannot hold"),
        ({"offsets": [0, 1, 1.5]}, "values that s16 cannot hold"),
        ({"offsets": np.arange(4)}, r"the shape \[4\], and `arguments` \[3\]"),
        ([np.arange(3)], "must return a dict"),
    ],
)
def test_what_does_not_fit_is_refused(returned, words):
    with pytest.raises(Failed, match=words):
        taken_apart(returned, OFFSETS)


@pytest.mark.parametrize(
    "other", [{"x": np.zeros(5), "n": 1}, {"x": np.zeros(4), "n": 2}, {"x": np.zeros(4)}]
)
def test_only_an_arrays_values_may_follow_the_seed(other):
    first, _ = taken_apart({"x": np.ones(4), "n": 1})
    require_alike(first, taken_apart({"x": np.zeros(4), "n": 1})[0])
    with pytest.raises(Failed, match="differs between two seeds"):
        require_alike(first, taken_apart(other)[0])


def test_an_output_may_not_share_another_arguments_memory():
    values, output = np.zeros(3, np.int16), Argument("y", "s16", size=3, shape=(3,), output=True)
    with pytest.raises(Failed, match="y and offsets the same memory"):
        taken_apart({"offsets": values, "y": values}, OFFSETS, output)
