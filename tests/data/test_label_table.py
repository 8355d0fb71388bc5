"""Tables as spreadsheets save them and as data sets publish them."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssl_cotrain import UserError
from ssl_cotrain.data import label_table
from ssl_cotrain.storage import limits
from ssl_cotrain.storage.csv_table import write_csv

IDS = [
    "x/one.jpg",
    "x/two.jpg",
    "y/no 3.jpg",
    "y/same.jpg",
    "x/same.jpg",
    "1.jpg",
    "2.jpg",
    "007.jpg",
]
EXPECTED = {0: "cat", 2: "dog"}


def read_labels(content=None, name="labels.csv"):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    table = label_table.read_table(Path(name))
    entries = label_table.match_entries(table, label_table.build_id_resolver(IDS, "photos"), IDS)
    return {index: entry.label for index, entry in entries.items()}


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nx/one.jpg,cat\ny/no 3.jpg,dog\n",
        "\ufeffFilename;Label\r\nx\\one.jpg;cat\r\n;\r\ny\\no 3.jpg;dog\r\n",
        "My labels,\n\nimage,label\n one , cat \nno 3,dog",
        ",label,id\n0,cat,./x/one.jpg\n1,,./x/two.jpg\n2,dog,./y/no 3.jpg\n",
        "id\tfile\tclass\n1\tone.jpg\tcat\n2\tno 3.jpg\tdog\n",
        "x/one.jpg,cat\ny/no 3.jpg,dog\n",
        "cat,x/one.jpg\ndog,y/no 3.jpg\n",
        'path,label\n"C:\\Users\\photos\\x\\one.jpg","cat" \nphotos/y/no 3.JPG,dog\nx/one.jpg,cat\n',
        "id,label,correct_label\nx/one.jpg,dog,cat\nx/two.jpg,cat,\ny/no 3.jpg,dog,dog\n",
        "id,name,label\n1,one.jpg,cat\n2,no 3.jpg,dog\n",
        "id,name,label\n1,one,cat\n2,no 3,dog\n",
        "file,x,y,animal\none.jpg,3,4,cat\nno 3.jpg,5,6,dog\n",
        "file,animal,blurred,cropped\none.jpg,cat,0,0\nno 3.jpg,dog,0,1\n",
        'file,label,notes\none.jpg,cat,"two\nlines"\nno 3.jpg,dog,\n',
        "filename, cat, dog\none.jpg, 1, 0\ntwo.jpg, 0, 0\nno 3.jpg, 0, 1\n",
        "image,cat,dog,UNK\none,1.0,0.0,0.0\nno 3,0.0,1.0,0.0\n",
        "file,label,blurred,cropped\none.jpg,cat,1,0\nno 3.jpg,dog,0,1\n",
        "x/one.jpg cat\ny/no 3.jpg  dog\n",
        "image,cat,dog,Remark\none,1E+00,0E+00,dark\nno 3,FALSE,TRUE,\n",
        "path label\nx/one.jpg cat\ny/no 3.jpg dog\n",
        "annotation_id,annotator,choice,id,image\n1,1,cat,1,/data/upload/3/8a3c1f2e-one.jpg\n2,1,dog,2,/data/upload/3/00c0ffee-no_3.jpg\n",
        "choice,image\ncat,/data/local-files/?d=all/x/one.jpg\ndog,s3://bucket/y/no%203.jpg\n",
    ],
)
def test_text_table_reads_like_a_clean_one(text):
    assert read_labels(text) == EXPECTED


def make_task(image, *choices, was_cancelled=False):
    annotations = [
        {"was_cancelled": was_cancelled, "result": [{"value": {"choices": [choice]}}]}
        for choice in choices
    ]
    predictions = [{"result": [{"value": {"choices": ["horse"]}}]}]
    return {
        "id": 1,
        "data": {"image": image},
        "annotations": annotations,
        "predictions": predictions,
    }


@pytest.mark.parametrize(
    "content",
    [
        [
            make_task("/data/upload/3/8a3c1f2e-one.jpg", "cat", "cat"),
            make_task("two.jpg", "cat", was_cancelled=True),
            make_task("same.jpg"),
            make_task("no 3.jpg", "dog"),
        ],
        [
            {"id": 1, "image": "one.jpg", "choice": "cat"},
            {"id": 2, "image": "no 3.jpg", "choice": "dog"},
        ],
        {"one.jpg": "cat", "two.jpg": None, "no 3.jpg": "dog"},
    ],
    ids=["tasks", "records", "mapping"],
)
def test_json_reads_like_a_clean_table(content):
    assert read_labels(json.dumps(content), "labels.json") == EXPECTED


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("labels.xlsx", pd.DataFrame.to_excel),
        ("labels.parquet", pd.DataFrame.to_parquet),
        ("labels.jsonl", lambda frame, name: frame.to_json(name, orient="records", lines=True)),
    ],
)
def test_data_frame_reads_like_a_clean_table(name, write):
    write(pd.DataFrame({"file_name": IDS[:3], "label": ["cat", None, "dog"]}), name)
    assert read_labels(name=name) == EXPECTED


def test_workbook_numbers_name_files_and_classes():
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("labels")  # After an empty one.
    for row in (("id", "label"), (7, 3), (2, 4.0)):
        sheet.append(row)
    workbook.save("labels.xlsx")
    assert read_labels(name="labels.xlsx") == {7: "3", 6: "4"}


def test_label_array_names_rows():
    np.save("labels.npy", [4, 5])
    assert [(e.file, e.label) for e in label_table.read_table(Path("labels.npy")).entries] == [
        ("0", "4"),
        ("1", "5"),
    ]


def test_id_column_is_used_if_the_names_are_no_files():
    assert read_labels("id,name,label\n1,Rex,dog\n2,Tom,cat\n") == {5: "dog", 6: "cat"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file,label\none,cat\nfour.jpg,dog", "row 3: 'four.jpg' is not in"),
        ("file,label\nsame.jpg,cat", "row 2: 'same.jpg' could be"),
        ("file,label\none,cat\nx/one.jpg,dog", "rows 2 and 3"),
        ("file,label\none,big, red", "row 2: more cells"),
        ("image,cat,dog\none,about 1,0\ntwo,0,1\nno 3,1,0\n", "row 2: one-hot"),
        ("what,ever\n1,2", "columns are: what, ever"),
        ("file,animal,color\none.jpg,cat,red", "columns are: file, animal, color"),
        ("file_name,text\none.jpg,A cat sleeps.", "columns are: file_name, text"),
        ("file,label\none,café".encode("cp1252"), "UTF-8"),
        ('file,label\none,cat\ntwo,"cat\nno 3,dog\n', "line 3: a quote"),
        ('file,label\none.jpg,"cat\ntwo.jpg,dog"\nno 3.jpg,dog\n', "line 2: a quote"),
        ('file,label\none,cat\ntwo,"cat', "line 3: a quote"),
        ("file,cat,dog\none.jpg,1,0\ntwo.jpg,1,1\n", "row 3: an image must have one label"),
        ("id,label,confidence,accepted\none.jpg,cat,0.9,true\n", "predictions"),
    ],
)
def test_ambiguous_table_is_rejected(content, cause):
    with pytest.raises(UserError, match=cause):
        read_labels(content)


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".xlsx", ".parquet", ".npy"])
@pytest.mark.parametrize("content", ["", "[1]", "file,label"])
def test_file_of_another_format_is_rejected(suffix, content):
    with pytest.raises(UserError, match=f"labels{suffix}"):
        read_labels(content, f"labels{suffix}")


def test_table_above_the_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 5)
    with pytest.raises(UserError, match="limit"):
        read_labels("file,label\n")


NAMES = st.text("ab =+-@',;\"<>&\n\t猫é", min_size=1, max_size=8).filter(
    lambda name: name == name.strip()
)


@given(st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=5))
def test_any_name_survives_the_round_trip(tmp_path_factory, pairs):
    path = tmp_path_factory.mktemp("table") / "labels.csv"
    write_csv(path, ("id", "label"), pairs)
    assert [(entry.file, entry.label) for entry in label_table.read_table(path).entries] == pairs


def test_one_hot_class_may_be_named_like_a_label_column():
    text = "filename,bar,disc,target\none.jpg,1,0,0\ntwo.jpg,0,1,0\nno 3.jpg,0,0,1\n"
    assert read_labels(text) == {0: "bar", 1: "disc", 2: "target"}
