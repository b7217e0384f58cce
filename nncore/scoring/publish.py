"""From staged parts to published ones: give old and new one schema, then commit."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pyarrow as pa

from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.scoring.piece import Scorer
from nncore.scoring.plan import Plan
from nncore.scoring.stage import Staged
from nncore.store import parts
from nncore.store.folder import Folder, digest
from nncore.store.scores import STAGED, Input, ScoreFolder, State


class Clash(UserError):
    """A column has types that no one column can hold."""

    def __init__(self, column: str, folder: Folder) -> None:
        super().__init__(column, folder)
        self.column, self.folder = column, folder

    def __str__(self) -> str:
        return (
            f"The column {self.column!r} has types that no one column can hold, in the inputs or in "
            f"{self.folder.shown()}. Give it one type, leave it out of `keep`, or score into a new folder."
        )


def commit(
    out: ScoreFolder, before: State, plan: Plan, staged: Staged, scorer: Callable[[], Scorer], engine: Engine
) -> Staged:
    """Publish the staged files, less those whose columns clash with the others'. Returns what became of them."""
    while True:
        try:
            _publish(out, before, plan, staged, scorer, engine)
        except Clash as clash:
            if not (odd := _odd_ones(clash.column, before, plan, staged)):
                raise
            staged = staged.without({url: f"{url} cannot be scored: {clash}" for url in odd})
        else:
            return staged


def _odd_ones(column: str, before: State, plan: Plan, staged: Staged) -> list[str]:
    """The staged inputs whose column has another type than in the scores that stay, or else than in most."""

    def kind(text: str) -> pa.DataType | None:
        schema = parts.unpack(text)
        return schema.field(column).type if column in schema.names else None

    schemas = {name: receipt.schema for receipt in staged.receipts for name in receipt.parts}
    kinds = {url: kind(schemas[one.parts[0]]) for url, one in staged.inputs.items() if one.parts}
    if not kinds:
        return []
    staying = any(one.parts for url, one in plan.inputs.items() if url not in staged.inputs)
    old = kind(before.schema) if staying else None
    usual = Counter(kinds.values()).most_common(1)[0][0] if old is None else old
    return [url for url, own in kinds.items() if own != usual]


def _publish(
    out: ScoreFolder, before: State, plan: Plan, staged: Staged, scorer: Callable[[], Scorer], engine: Engine
) -> None:
    """Make the folder show what the plan keeps of it, and what was staged, as scores of `before.registry`."""
    inputs = list((plan.inputs | staged.inputs).values())
    schemas = {name: receipt.schema for receipt in staged.receipts for name in receipt.parts}
    held = {name: schemas.get(name, before.schema) for one in inputs for name in one.parts}
    stored = out.stored()
    if stored.numbered != before.numbered:  # An earlier attempt at this stage got as far as the commit.
        out.recover()
    elif (inputs, before.registry) != (stored.inputs, stored.registry) or not (held or before.blank):
        if held:
            state = _in_one_schema(out.folder, inputs, held, plan.sources, engine)
        else:
            with parts.PartWriter(out.folder, f"{STAGED}/blank.part") as writer:
                writer.write(scorer().blank())
            state = State(inputs, parts.pack(writer.schema), [f"{STAGED}/blank.part"])
        rewritten = state.rewritten + before.blank
        out.commit(replace(state, numbered=before.numbered, rewritten=rewritten, registry=before.registry))
    out.discard_staged()


def _in_one_schema(
    folder: Folder, inputs: list[Input], held: dict[str, str], sources: dict[str, str], engine: Engine
) -> State:
    """`held` has the schema of each part, and `sources` the `source_file` that an input should have now."""
    renamed = {
        one.url: sources[one.url]
        for one in inputs
        if one.source and one.source != sources.get(one.url, one.source)
    }
    new_sources = {name: renamed[one.url] for one in inputs if one.url in renamed for name in one.parts}
    schema, copies = _copies(folder, held, new_sources, engine)
    inputs = [
        replace(
            one, source=renamed.get(one.url, one.source), parts=[copies.get(name, name) for name in one.parts]
        )
        for one in inputs
    ]
    return State(inputs, parts.pack(schema), rewritten=list(copies))


def _copies(
    folder: Folder, held: dict[str, str], sources: dict[str, str], engine: Engine
) -> tuple[pa.Schema, dict[str, str]]:
    """The schema that loses nothing of any part, and a staged copy of each part that has to change."""
    distinct = {text: parts.unpack(text) for text in dict.fromkeys(held.values())}
    schema = parts.union(list(distinct.values()))
    while True:
        fitting = {text for text, own in distinct.items() if own.equals(schema)}
        key = digest(parts.pack(schema))
        copies = {
            name: f"{STAGED}/{digest(name, key, sources.get(name))}.part"
            for name, text in held.items()
            if text not in fitting or name in sources
        }
        jobs = [(name, copy, sources.get(name, "")) for name, copy in copies.items()]
        unfit = set(engine.map(partial(_rewrite, folder, schema), jobs)) - {""}
        if not unfit:
            return schema, copies
        if hopeless := [name for name in unfit if schema.field(name).type == pa.string()]:
            raise Clash(hopeless[0], folder)
        schema = pa.schema(field.with_type(pa.string()) if field.name in unfit else field for field in schema)


def _rewrite(folder: Folder, schema: pa.Schema, job: tuple[str, str, str]) -> str:
    """The name of a column that does not fit the schema, or nothing."""
    name, copy, source = job
    try:
        parts.rewrite(folder, name, copy, schema, source)
    except parts.Unfit as error:
        return str(error)
    return ""
