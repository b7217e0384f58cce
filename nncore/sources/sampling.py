"""The columns of a set of files: every schema, and a bounded sample of what only values can tell."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from nncore.features.buffers import from_numpy
from nncore.features.columns import ColumnSpec
from nncore.sources import kinds, spelling
from nncore.sources.cells import is_list, is_text, lengths, matches
from nncore.sources.convert import is_date, is_number, plain
from nncore.sources.kinds import Found
from nncore.sources.piece import Names, Piece

#: The sample is spread over several files, and is bounded so that a survey stays quick at any size.
SAMPLE_FILES = 8
SAMPLE_CELLS = 400_000
#: The values of one column from one file: enough to tell its kind, however many columns share the sample.
FEWEST_VALUES, MOST_VALUES = 100, 20_000
#: How far a file is followed for a column that has shown nothing yet.
SAMPLE_BATCHES = 8

_EITHER_ORDER = r"(0?\d|1[0-2])[-/](0?\d|1[0-2])[-/]\d\d.*"


@dataclass(frozen=True)
class Survey:
    """The columns of some files, in the order in which they first appear."""

    columns: dict[str, Found]
    #: The column that the format sets apart as the label, if it does.
    label: str = ""


def survey_pieces(files: Sequence[Piece], only: Sequence[str] | None = None) -> Survey:
    """Survey pieces that are each a whole file. With `only`, the values of other columns are not looked at."""
    holders: dict[str, list[tuple[Piece, pa.Field]]] = defaultdict(list)
    partitions: dict[str, int] = defaultdict(int)
    counted = 0
    for piece in files:
        schema, known = piece.schema(), Names(list(holders))
        own = set(schema.names)
        counted += bool(own)
        for field in schema:
            name = known.match(field.name)
            holders[field.name if name is None or name in own else name].append((piece, field))
        for key, _ in piece.file.partitions:
            partitions[key] += bool(own) and key not in own
    types = {name: _widened([field.type for _, field in held]) for name, held in holders.items()}
    label = next((piece.label for piece in files if piece.label), "")
    wanted = holders if only is None else set(map(Names(list(holders)).match, only))
    samples = _samples(
        {n: held for n, held in holders.items() if n in wanted and not kinds.of_type(types[n])}
    )
    columns = {}
    for name, held in holders.items():
        found = _found(name, types[name], held, samples[name], label)
        # Numbers in a column that is declared categorical are codes.
        coded = found.kind == "number" and any(pa.types.is_dictionary(field.type) for _, field in held)
        optional = len(held) + partitions.get(name, 0) < counted
        columns[name] = replace(found, kind="category" if coded else found.kind, optional=optional)
    for key, count in partitions.items():
        texts = {text for piece in files for name, text in piece.file.partitions if name == key and text}
        dated = texts and all(re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?", text) for text in texts)
        codes = Found("category", pa.string(), spelling=spelling.CODES)
        found = Found("date", spelling.MOMENT) if dated else codes
        columns.setdefault(key, replace(found, optional=count < counted))
    return Survey(columns, label)


def _widened(types: Sequence[pa.DataType]) -> pa.DataType:
    """A type that holds the values of all these. Single values of unrelated types are held as text."""
    distinct = dict.fromkeys(types)
    stored = [
        plain(pa.nulls(0, type.value_type if pa.types.is_dictionary(type) else type)).type
        for type in distinct
    ]
    try:
        schemas = [pa.schema({"column": type}) for type in stored]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        stored = [type for type in stored if not pa.types.is_null(type)]
        if all(map(is_number, stored)):
            whole = all(pa.types.is_integer(type) or type == pa.bool_() for type in stored)
            return pa.int64() if whole else pa.float64()
        if all(map(is_date, stored)):
            return spelling.MOMENT
        return next((type for type in stored if pa.types.is_nested(type)), pa.string())


def _samples(holders: dict[str, list[tuple[Piece, pa.Field]]]) -> dict[str, list[pa.Array]]:
    """Values of each column from files spread over the set: trimmed texts, or lists. None is missing."""
    plan: dict[int, tuple[Piece, dict[str, str]]] = {}
    for name, held in holders.items():
        telling = [
            (piece, field) for piece, field in held if is_text(_widened([field.type])) or is_list(field.type)
        ]
        for piece, field in telling[:: len(telling) // SAMPLE_FILES + 1]:
            plan.setdefault(id(piece), (piece, {}))[1][field.name] = name
    samples: dict[str, list[pa.Array]] = defaultdict(list)
    most = min(MOST_VALUES, max(FEWEST_VALUES, SAMPLE_CELLS // max(1, len(holders) * len(plan))))
    for piece, names in plan.values():
        for batch in islice(piece.decode({own: [ColumnSpec(own, "text")] for own in names}), SAMPLE_BATCHES):
            for own, name in list(names.items()) if batch.rows else []:
                values = _thinned(plain(batch.columns[own]).drop_null(), most)
                values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
                if not is_list(values.type):
                    values = spelling.present(values.cast(pa.large_string())).drop_null()
                samples[name].append(values)
                if len(values) and not (is_text(values.type) and matches(values, _EITHER_ORDER).all()):
                    del names[own]
            if not names:
                break
    return samples


def _thinned(values: pa.Array, most: int) -> pa.Array:
    """At most so many values, picked without regard to any period in the rows."""
    if len(values) <= most:
        return values
    picked = np.zeros(len(values), np.bool_)
    picked[np.random.default_rng(0).choice(len(values), most, replace=False)] = True
    return values.filter(from_numpy(picked))


def _found(
    name: str, type: pa.DataType, held: list[tuple[Piece, pa.Field]], sample: list[pa.Array], label: str
) -> Found:
    if name.startswith("__index_level_"):
        return Found("raw", type, reason="it is the index of a data frame")
    if found := kinds.of_type(type):
        return found
    if is_list(type):
        sizes = [lengths(lists) for lists in sample if is_list(lists.type)]
        return kinds.of_lists(type, np.concatenate([np.empty(0, np.int32), *sizes]))
    piece, field = held[0]
    texts = pa.concat_arrays([pa.nulls(0, pa.large_string()), *sample])
    if name == label and matches(texts, ".*,.*").any():
        return Found("labels", pa.list_(pa.int64() if matches(texts, r"[-+\d,]*").all() else pa.string()))
    textual = {own: is_text(_widened([own])) for own in {field.type for _, field in held}}
    typed = [own for own, text in textual.items() if not text and own != pa.null()]
    # Text that is all missing has no say against another file's type.
    if typed and not len(texts) and (found := kinds.of_type(_widened(typed))):
        return found
    found = kinds.of_text(texts, piece.reading, piece.mark(field.name))
    # Strings in a typed file stay strings, whatever they spell.
    if all(piece.untyped for piece, field in held if textual[field.type]):
        type = _widened([found.type, *typed])
    return replace(found, type=type)
