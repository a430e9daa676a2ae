import re

import pytest

from pc_osal import InputError
from pc_osal.labeling.names import SourceIndex, Vocabulary, generate_sample_ids, validate_classes


def test_ids_are_unique_and_spreadsheet_safe():
    ids = generate_sample_ids(5000, existing_ids=[])
    assert len(set(ids)) == 5000
    assert all(re.fullmatch("s[^aeiou]{8}", id_) and id_.isalnum() for id_ in ids)


def test_colliding_id_is_regenerated(monkeypatch):
    draws = iter(["bbbbbbbb", "cccccccc", "cccccccc", "dddddddd"])
    monkeypatch.setattr("secrets.SystemRandom.choices", lambda *_, k: next(draws))
    assert generate_sample_ids(2, existing_ids=["sbbbbbbbb"]) == ["scccccccc", "sdddddddd"]


def test_classes_are_stripped_and_a_trailing_comma_is_ignored():
    assert validate_classes(" chair, night stand ,") == ["chair", "night stand"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("", "No class"),
        ("chair,Chair", "repeats"),
        ("Unknown", "are reserved labels"),
        (["a\nb"], "printable"),
        (["x" * 101], "printable"),
        ([str(number) for number in range(1001)], "at most"),
    ],
)
def test_invalid_classes_are_rejected(names, cause):
    with pytest.raises(InputError, match=cause):
        validate_classes(names)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" NIGHT\u00a0 Stand\u200b", "night stand"),
        ("'=odd", "=odd"),
        ("Tu\u0308r", "Tür"),
        ("2691156", "02691156"),
        ("Unknown", "unknown"),
        ("Skip", "skipped"),
    ],
)
def test_label_variants_resolve_to_their_class(text, expected):
    assert Vocabulary(["night stand", "=odd", "Tür", "02691156"]).require_label(text) == expected


def test_class_overrides_an_alias_and_an_ambiguous_alias_is_rejected():
    vocabulary = Vocabulary(["skip", "01", "001"])
    assert vocabulary.require_label("skip") == "skip"
    with pytest.raises(InputError, match="not a class"):
        vocabulary.require_label("1")


def test_sources_match_by_trailing_path_components():
    index = SourceIndex(["/d/a/model.obj", "/d/b/model.obj", "/d/x.1.ply", "/d/many.h5#3"])
    names = ["a/model.obj", "b\\model", "x.1", "/d/b/../x.1.ply", "many.h5#3", "odel.obj", ""]
    assert [index.find_index(name) for name in names] == [0, 1, 2, 2, 3, None, None]
    with pytest.raises(InputError, match="matches 2 files"):
        index.find_index("model.obj")
