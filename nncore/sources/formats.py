"""Which format a file has, told by its content and its suffix."""

import re

from nncore.errors import UserError
from nncore.sources.files import File
from nncore.sources.piece import Piece
from nncore.sources.text import head, not_text
from nncore.spec import Reading

_LIBSVM_LINE = re.compile(rb"\s*([-+\d.,e]+|\w+(?=\s+\d+:))?(\s*qid:\S+)?((^|\s+)\d+:[^\s:,;]+)*\s*(#.*)?")


def whole_file(file: File, reading: Reading) -> Piece:
    """The file as one piece. Each format's libraries are loaded only if a file needs them."""
    if file.snapshot:
        return file.snapshot.piece(file, reading)
    if reading.format == "xlsx" or (
        reading.format == "auto" and file.url.lower().endswith((".xlsx", ".xlsm"))
    ):
        from nncore.sources.workbook import WorkbookPiece

        return WorkbookPiece(file=file, reading=reading)
    if reading.format == "parquet" or (reading.format == "auto" and _is_parquet(file)):
        from nncore.sources.parquet import ParquetPiece

        return ParquetPiece(file=file, reading=reading)
    sample, offset = head(file, reading)
    format = _text_format(file, sample) if reading.format == "auto" else reading.format
    try:
        if format == "libsvm":
            from nncore.sources.libsvm import LibsvmPiece

            return LibsvmPiece(file=file, reading=reading, offset=offset)
        if format == "jsonl":
            from nncore.sources.jsonl import JsonPiece

            return JsonPiece(file=file, reading=reading, offset=offset)
        from nncore.sources.csv import CsvPiece
        from nncore.sources.dialect import sniff

        syntax, start, layout = sniff(sample, reading)
        return CsvPiece(file=file, reading=reading, syntax=syntax, offset=offset + start, layout=layout)
    except UnicodeError:
        raise not_text(file, reading) from None


def _is_parquet(file: File) -> bool:
    if file.url.lower().endswith((".parquet", ".parq", ".pq")):
        return True
    with file.open() as source:
        return bool(re.match(rb"PAR1[\x00-\x1f]", source.read(5)))


def _text_format(file: File, sample: bytes) -> str:
    suffixes = set(file.url.lower().rpartition("/")[2].split(".")[1:])
    if re.match(rb"\s*(\[\s*\{|\{[ \t]*[\r\n])", sample):
        raise UserError(f"{file.url} is one JSON document. Write it as JSON Lines: one object on each line.")
    if re.match(rb'\s*\{\s*["}]', sample) or suffixes & {"jsonl", "ndjson"}:
        return "jsonl"
    if suffixes & {"svm", "libsvm", "svmlight"}:
        return "libsvm"
    lines = [line for line in sample[: 2**16].splitlines()[:50] if line.strip() and line[:1] != b"#"]
    fitting = [
        line
        for line in lines
        if _LIBSVM_LINE.fullmatch(line[:200].rpartition(b" ")[0] if len(line) > 200 else line)
    ]
    paired = any(b":" in line for line in fitting) and 2 * len(fitting) > len(lines) and lines[0] in fitting
    return "libsvm" if paired and not suffixes & {"csv", "tsv"} else "csv"
