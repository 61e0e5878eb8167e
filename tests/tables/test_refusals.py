"""A file that cannot be learned from gets a message that names the cause, and saves nothing."""

import gzip

import pytest

from adclick.tables import limits
from tests.support import saved, visitors

HEADER = "Time Spent on Site,Salary,Clicked\n"
ROWS = visitors(40).to_csv(index=False, header=False)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", ["is empty"]),
        (HEADER, ["no rows"]),
        (HEADER.replace("Salary", "Salery") + ROWS, ['no column "Salary"', 'closest is "Salery"']),
        ("Time Spent on Site,Salary,Salary,Clicked\n1,2,3,1\n", ['both called "Salary"']),
        (HEADER + "1,2,1\n3,4,1\n", ["only one class"]),
        (HEADER + ROWS + "30,lots,1\n", ['line 42: "lots" in "Salary"', "--skip-bad-rows"]),
        (HEADER + ROWS + "-3,50000,1\n", ["line 42", "below zero"]),
        (HEADER + ROWS + "30,inf,1\n", ["line 42", "not a usable number"]),
        (HEADER + ROWS + "1,€5,1\n1,$5,0\n1,5 USD,0\n", ["1 bad row", "line 42", "currency, $"]),
        (HEADER + ROWS + "30,50,000,1\n", ["line 42: 4 cells"]),
        (HEADER + ROWS + '"30,5",50000,1\n', ["line 42", "--decimal"]),
        (HEADER + ROWS + "3000000,50000,1\n", ["line 42", "decimal point lost"]),
        (HEADER + ROWS * 30 + "3000000,50000,1\n", ["line 1202", "decimal point lost"]),
        (HEADER + ROWS + '30,"50000,1\n' + ROWS, ["Line 42 opens a quote"]),
        (HEADER + ROWS + "30,50000,7\n", ["yes-or-no outcome", "line 42"]),
        (HEADER + "1,2,bought\n3,4,left\n", ["--positive"]),
        ("," * 6000 + "\n", ["over the limit of 5,000"]),
        ("x" * (limits.LINE_LENGTH + 1), ["A line is over the limit"]),
        (gzip.compress((HEADER + ROWS).encode())[:-20], ["damaged gzip"]),
        (b"PK\x03\x04 cut short", ["damaged zip or workbook"]),
        (b"PAR1 cut short", ["damaged Parquet"]),
        (b"\xd0\xcf\x11\xe0", ["is damaged"]),
        (b"BZh91AY&SY cut short", ["damaged bz2"]),
        (ROWS, ["first row holds values, not names"]),
        ("<html><table><tr><td>Salary", ["web page"]),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), ["is not text"]),
        ('// export\n{"Salary": 1}', ["Line 1", "JSON object"]),
        ('[{"Salary": 1}]', ["no list around"]),
        ('{"Salary": 1}\n{"Salary":', ["Line 2", "JSON object"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_bad_file(cli, tmp_path, content, words):
    (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    message = cli.refusal("train", "table.csv")
    assert [word for word in words if word not in message] == [], message
    assert not (tmp_path / "models" / "v1").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--categorical Email", "e-mail addresses"),
        ("--categorical Id", "Nearly unique"),
        ("--feature Clicked", "is the outcome"),
        ("--feature threshold=Salary", "the service uses"),
        ("--feature a=Salary --categorical a=Id", "another feature"),
        ("--baseline day=weekend", "not a categorical feature"),
        ("--threshold 1.5", "from 0 to 1"),
        ("--threshold nan", "from 0 to 1"),
        ("--click-value 1", "go together"),
        ("--click-value 1 --impression-cost 2", "no ad can pay"),
        ("--test-size 1", "--test-size"),
        ("--negative-sample-rate 0", "--negative-sample-rate"),
        ("--encoding klingon", "not an encoding"),
        ("--sheet May", "is for workbooks"),
    ],
)
def test_a_bad_option(cli, options, words):
    table = visitors(60).assign(Email=["a@example.com", "b@example.com"] * 30, Id=range(60))
    assert words in cli.refusal("train", saved(table), *options.split())


def test_a_missing_file(cli):
    assert "There is no file absent.csv" in cli.refusal("train", "absent.csv")


def test_a_file_past_the_limit_is_refused_unread(cli, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    assert "over the limit of 20 GiB" in cli.refusal("train", "huge.csv")


def test_unpacked_sizes_are_limited(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1000)
    monkeypatch.setattr(limits, "FILE_BYTES", 2**26)
    visitors().to_excel("table.xlsx")
    (tmp_path / "table.gz").write_bytes(gzip.compress(b"1,2,1\n" * 2**25, 1))
    assert "Unpacked, table.xlsx is over the limit" in cli.refusal("train", "table.xlsx")
    assert "Unpacked, table.gz is over the limit" in cli.refusal("train", "table.gz")
