from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pc_osal.errors import InputError
from pc_osal.viewing.key_bindings import assign_class_keys
from pc_osal.viewing.label_window import MAX_CLASSES, LabelSession, label_in_window, render_screen


def create_class_names(count):
    return [f"class{number}" for number in range(1, count + 1)]


def record_calls(batch, keys):
    calls = []
    session = LabelSession(
        batch, lambda *call: calls.append(call), lambda sample_id: calls.append((sample_id,))
    )
    for key in keys.split():
        session.handle_key(key)
    return calls


def test_up_to_ten_classes_have_one_key_each():
    assert assign_class_keys(["chair", "table"]) == {"1": "chair", "2": "table"}
    assert assign_class_keys(create_class_names(10))["0"] == "class10"


@given(st.integers(0, 300))
def test_class_keys_are_prefix_free(count):
    keys = assign_class_keys(create_class_names(count))
    assert list(keys.values()) == create_class_names(count)
    assert len({len(key) for key in keys}) <= 1


@pytest.mark.parametrize(
    ("classes", "keys", "calls"),
    [
        (2, "2 u s", [("s-0", "class2"), ("s-1", "unknown"), ("s-2",)]),
        (2, "backspace 7 c 1", [("s-0", "class1")]),
        (2, "s backspace 1", [("s-0",), ("s-0", None), ("s-0", "class1")]),
        (2, "s s s 1 backspace", [("s-0",), ("s-1",), ("s-2",), ("s-2", None)]),
        (40, "4 0 0 4", [("s-0", "class40"), ("s-1", "class4")]),
        (40, "4 1 1 2", [("s-0", "class12")]),
        (40, "0 1 3 backspace 2 2", [("s-0", "class1"), ("s-1", "class22")]),
        (40, "3 u 1 1", [("s-0", "unknown"), ("s-1", "class11")]),
    ],
)
def test_key_sequences_produce_the_expected_callbacks(make_batch, classes, keys, calls):
    assert record_calls(make_batch(3, create_class_names(classes)), keys) == calls


def test_storage_error_does_not_advance_the_session(make_batch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    session = LabelSession(make_batch(), raise_disk_full, raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        session.handle_key("1")
    assert session.index == 0


def test_the_screen_does_not_depend_on_source_prediction_score_or_label(make_batch):
    batch = make_batch(1)
    other = replace(batch.items[0], source="x.off", prediction="table", score=9.0, label="table")
    screens = [
        render_screen(LabelSession(variant, print, print), (640, 400), 0.75)[0]
        for variant in (batch, replace(batch, items=[other]))
    ]
    assert np.array_equal(*screens)


@pytest.mark.parametrize("size", [(1, 1), (60, 900), (1280, 800)])
def test_the_largest_legend_is_drawn_at_any_window_size(make_batch, size):
    session = LabelSession(make_batch(1, create_class_names(MAX_CLASSES)), print, print)
    assert render_screen(session, size, 0.75)[0].size == size


def test_too_many_classes_are_rejected(make_batch):
    with pytest.raises(InputError, match="at most 120 classes; got 121"):
        label_in_window(make_batch(1, create_class_names(121)), print, print)


def test_m_switches_to_the_points_and_records_nothing(make_mesh_batch):
    batch = make_mesh_batch()
    session = LabelSession(batch, pytest.fail, pytest.fail)
    assert render_screen(session, (640, 400), 1)[1][0].geometry is batch.geometries[0]
    assert session.handle_key("m")
    assert (render_screen(session, (640, 400), 1)[1][0].geometry.points == batch.samples[0]).all()
