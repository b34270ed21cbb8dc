"""Small files are conformed together, and give what they would give one by one."""

import pyarrow as pa
import pytest

from shardmill.sources import reader

FEATURES = {"id": "int64", "name": {"type": "string", "default": "", "optional": True}}


def content_of(extension, ids):
    """The second row has a bad value. In text, a broken line follows the third."""
    rows = [{"id": "x" if n == 1 else str(id_), "name": f"n{id_}"} for n, id_ in enumerate(ids)]
    if extension == "parquet":
        return pa.Table.from_pylist(rows)
    if extension == "csv":
        return "id,name\n" + "".join(f"{row['id']},{row['name']}\n" for row in rows) + "1,2,3\n"
    return "".join(f"{row}\n".replace("'", '"') for row in rows) + "{\n"


@pytest.mark.parametrize("extensions", [["jsonl"], ["csv"], ["parquet"], ["csv", "jsonl"]])
def test_rows_and_rejects_do_not_depend_on_the_joining(mill, monkeypatch, extensions):
    for extension in extensions:
        for file in range(6):
            mill.log(f"{extension}/{file}.{extension}", content_of(extension, range(file, 30, 10)))
    mill.log("csv/2a.csv", "id\n99\n")
    mill.log("csv/4a.csv", "id,name\n")
    outcomes = []
    for limit in (1 << 20, 0):
        monkeypatch.setattr(reader, "_SMALL_FILE_BYTES", limit)
        accounts = mill.build(FEATURES, max_rejected=1, where="id <> 20").rows
        outcomes.append((accounts, mill.rows(), mill.rejects()))
    assert outcomes[0] == outcomes[1]
    assert accounts.written == 1 + 11 * len(extensions)
    assert len({reject["file"] for reject in mill.rejects()}) == 6 * len(extensions)


def test_files_with_full_dictionaries_of_their_own_are_read_whole(mill):
    for file in range(3):
        words = pa.array([f"{file} {n}" for n in range(100)])
        names = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), words)
        mill.log(f"{file}.parquet", pa.table({"id": range(100), "name": names}))
    mill.build(FEATURES)
    assert len({row["name"] for row in mill.rows()}) == 300


def test_ties_keep_the_order_of_the_files(mill, spark):
    for file, ids in enumerate([[5, 6, 1], [1, 2], [2]]):
        mill.log(f"{file}.jsonl", [{"id": id_, "name": str(file), "at": 0} for id_ in ids])
    mill.build(FEATURES | {"at": "int64"}, spark=spark, dedupe={"by": "id", "order": "at"})
    assert [row["name"] for row in mill.rows(by="id")] == ["0", "1", "0", "0"]
