"""The published scores as one CSV file, which is replaced in one step."""

import os
import shutil
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from xxhash import xxh3_128

from nncore.errors import UserError
from nncore.scoring import mirror
from nncore.store.folder import Folder
from nncore.store.scores import ScoreFolder
from nncore.store.state import EXPORTED, read_note

#: A spreadsheet takes such a text for a formula, unless it is only a number.
FORMULA = r"^([\t\r\n]|[\s\p{Z}]*[=+\-@＝＋－＠])"
NUMBER = r"^ *[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)? *$"


def check(folder: Folder, parent: Folder, name: str) -> str:
    """Refuse a file that is not as thetapipe wrote it. Returns its checksum, or nothing if there is none."""
    if not parent.exists(name):
        return ""
    with parent.explained(), parent.open(name) as file:
        checksum = _checksum(file)
    if checksum not in (note := read_note(folder, EXPORTED)):
        cause = "has been changed since thetapipe wrote it" if note else "was not written by thetapipe"
        raise UserError(
            f"{parent.shown(name)} {cause}, so it is not replaced. Move it away, or name another file."
        )
    return checksum


def write(out: ScoreFolder, parent: Folder, name: str) -> None:
    folder, state = out.folder, out.stored()
    content, present = mirror.content(state), check(folder, parent, name)
    note = read_note(folder, EXPORTED)
    if present and note[present] == content:
        return
    schema = mirror.schema_of(state)
    header = _safe(pa.array(schema.names)).to_pylist()
    blank = _cells(pa.RecordBatch.from_pylist([], schema), header)
    with folder.draft() as draft:
        with pa.OSFile(os.fsencode(draft), "wb") as sink, csv.CSVWriter(sink, blank.schema) as writer:
            for batch in mirror.rows(folder, state, mirror.live_parts(state)):
                writer.write_batch(_cells(batch, header))
        with draft.open("rb") as file:
            written = {_checksum(file): content}
        out.confirm_lock()
        check(folder, parent, name)
        # Both files are noted first, so that a kill at any moment leaves one that is known.
        folder.write_json(EXPORTED, ({present: note[present]} if present else {}) | written)
        folder.sync(EXPORTED.rpartition("/")[0])
        if present and "://" not in parent.url:
            shutil.copymode(os.path.join(parent.url, name), draft)
        parent.place(draft, name)
    parent.sync("")


def _checksum(file: BinaryIO) -> str:
    checksum = xxh3_128()
    while block := file.read(2**22):
        checksum.update(block)
    return checksum.hexdigest()


def _cells(batch: pa.RecordBatch, header: list[str]) -> pa.RecordBatch:
    columns = [array if _is_typed(array.type) else _safe(mirror.as_text(array)) for array in batch.columns]
    return pa.record_batch(columns, header)


def _is_typed(type: pa.DataType) -> bool:
    kinds = ("integer", "floating", "decimal", "boolean", "date", "timestamp")
    return any(getattr(pa.types, f"is_{kind}")(type) for kind in kinds)


def _safe(texts: pa.Array) -> pa.Array:
    """An apostrophe makes a spreadsheet show the cell as text."""
    risky = pc.and_not(pc.match_substring_regex(texts, FORMULA), pc.match_substring_regex(texts, NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)
