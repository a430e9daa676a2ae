import csv
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from pc_osal import InputError
from pc_osal.labeling.importers import annotation_files
from pc_osal.labeling.importers.annotation_files import read_entries

A, B, C = "sbcd23456", "sfgh23456", "sjkm23456"
EXPECTED_LABELS = {(A, "Tür"), (B, "unknown")}


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "annotation_file"

    def parse_content(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_entries(path)

    return parse_content


def get_labeled_pairs(entries):
    return {(entry.sample.strip(), entry.label.strip()) for entry in entries if entry.label}


def create_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def create_workbook(**sheets):
    workbook, content = Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(content)
    return content.getvalue()


def create_choice_annotation(*labels, name="label", **fields):
    return {
        "result": [{"from_name": name, "type": "choices", "value": {"choices": labels}}],
        **fields,
    }


CVAT = f"""<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version><meta><labels><label><name>x</name></label></labels></meta>
<image id="0" name="images/{A}.png"><tag label="Tür" source="manual"/></image>
<image id="1" name="{B}.png"><tag label="unknown"/></image><image id="2" name="{C}.png"/>
</annotations>"""

LABEL_STUDIO = [
    {
        "id": 1,
        "data": {"sample_id": A},
        "annotations": [
            create_choice_annotation("x", was_cancelled=True),
            create_choice_annotation("Tür"),
        ],
    },
    {
        "id": 2,
        "data": {"image": f"/data/upload/3/0a1b2c3d-{B}.png"},
        "completions": [create_choice_annotation("unknown", name="renamed")],
    },
    {
        "id": 3,
        "data": {"sample_id": C},
        "annotations": [{"result": []}],
        "predictions": [create_choice_annotation("x")],
    },
]

FILES = {
    "default": f"\ufeffsample_id,label,preview,note\r\n{A},Tür,p,\r\n{B},unknown,,\r\n{C},,,\r\n",
    "page": f"sample_id,label\n{A},Tür\n{B},unknown",
    "german excel": (
        f"sep=;\r\nRunde 1;;\r\n;;\r\nLabel;Sample ID;note\r\nunknown;{B};a, b\r\n;;\r\nTür;{A};"
    ).encode("cp1252"),
    "unicode text": f"sample_id\tlabel\r\n{A}\tTür\r\n{B}\tunknown\r\n".encode("utf-16"),
    "old mac": f"sample_id, label\r{A}, Tür\r{B}, unknown\r",
    "pasted together": f"sample_id,label\n{A},Tür\n\ufefflabel,sample_id\nunknown,{B}\n",
    "note over lines": f'sample_id,label,note\n{A},Tür,"one\n{C},two"\n{B},unknown,6" wide\n',
    "xlsx": create_workbook(
        about=[["hello"]],
        work=[
            ["Round 1"],
            [],
            [None, "SAMPLE_ID", "Label"],
            [None, B, "unknown"],
            [None, A, "Tür"],
            [None, C],
        ],
    ),
    "xlsx, a sheet each": create_workbook(
        one=[["sample_id", "label"], [A, "Tür"]], two=[["sample_id", "label"], [B, "unknown"]]
    ),
    "label studio": json.dumps(LABEL_STUDIO),
    "label studio min": json.dumps(
        [
            {"id": 1, "sample_id": A, "label": "Tür"},
            {"id": 2, "sample_id": B, "label": {"choices": ["unknown"]}},
            {"id": 3, "sample_id": C},
        ]
    ),
    "label studio csv": f'"id","label","sample_id"\n1,"Tür","{A}"\n2,"unknown","{B}"\n3,"","{C}"',
    "cvat": CVAT,
    "cvat zip": create_zip({"job/annotations.xml": CVAT, "images/x.png": ""}),
}


@pytest.mark.parametrize("file_format", FILES)
def test_every_file_format_gives_the_same_labels(read_content, file_format):
    assert get_labeled_pairs(read_content(FILES[file_format])) == EXPECTED_LABELS


def test_rows_are_numbered_as_in_a_spreadsheet(read_content):
    entries = read_content(f'title\n\nsample_id,label,note\n{A},x,"two\nlines"\n{B},y\n')
    assert [entry.location for entry in entries] == ["row 4", "row 5"]


def test_numbers_in_a_workbook_are_read_as_typed(read_content):
    assert get_labeled_pairs(
        read_content(create_workbook(s=[["sample_id", "label"], [A, 7.0], [B, 0]]))
    ) == {
        (A, "7"),
        (B, "0"),
    }


def test_cells_beyond_the_label_column_are_preserved(read_content):
    assert get_labeled_pairs(read_content(f"sample_id,label\n{A},chair,table\n{B},chair,,\n")) == {
        (A, "chair, table"),
        (B, "chair"),
    }


def test_label_studio_returns_only_the_label_questions_choices(read_content):
    annotation = {
        "result": create_choice_annotation("good", name="quality")["result"]
        + create_choice_annotation("x", "y")["result"]
    }
    task = {"data": {"sample_id": A}, "annotations": [annotation]}
    assert get_labeled_pairs(read_content(json.dumps([task]))) == {(A, "x"), (A, "y")}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("id,class\n1,chair\n", "columns sample_id"),
        (f"sample_id,label,Label\n{A},x,y\n", "2 columns named label"),
        (f'sample_id,label,note\n{A},x,"open\n{B},y,\n', "row 2 has an unmatched"),
        (f"{A},chair\nsample_id,label\n{B},table\n", "row 1 .* above the header"),
        (json.dumps(LABEL_STUDIO)[:-30], "invalid or truncated"),
        ('[{"name": "chair", "type": "tag"}]', "not a Label Studio task"),
        (CVAT[:-30], "invalid or truncated"),
        ("<annotations><track/></annotations>", "CVAT for images"),
        (create_zip({"a.png": ""}), "no annotations.xml"),
        (FILES["xlsx"][:-100], "archive cannot be read"),
        (create_zip({"xl/workbook.xml": "junk"}), "workbook cannot be read"),
        (b"\xd0\xcf\x11\xe0 old Excel", "Save it as .xlsx"),
        (b"\x89PNG\x81\x8d\x00\x00", "not text"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_invalid_files_are_rejected_with_name_and_cause(read_content, content, cause):
    with pytest.raises(InputError, match=f"annotation_file: .*{cause}"):
        read_content(content)


@pytest.mark.parametrize(
    "content", ["x" * 2000, create_zip({"annotations.xml": " " * 2000})], ids=["file", "zip"]
)
def test_size_limit_applies_to_uncompressed_content(read_content, monkeypatch, content):
    monkeypatch.setattr(annotation_files, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        read_content(content)


TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cf", "Z"]), min_size=1, max_size=12)


@given(
    st.lists(TEXT, min_size=1, max_size=3),
    TEXT,
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_labels_parse_in_any_dialect_with_any_note(read_content, labels, note, separator, encoding):
    rows = [(id_, label, note) for id_, label in zip([A, B, C], labels, strict=False)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("sample_id", "label", "note"), *rows])
    assert get_labeled_pairs(read_content(text.getvalue().encode(encoding))) == {
        row[:2] for row in rows
    }


@given(st.sampled_from(sorted(FILES)), st.randoms(use_true_random=False))
def test_corrupt_file_parses_or_raises_input_error(read_content, file_format, random):
    content = bytearray(
        FILES[file_format] if isinstance(FILES[file_format], bytes) else FILES[file_format].encode()
    )
    for _ in range(10):
        content[random.randrange(len(content))] = random.randrange(256)
        try:
            result = read_content(bytes(content))
        except InputError as error:
            result = str(error)
        assert isinstance(result, list) or "annotation_file: " in result
