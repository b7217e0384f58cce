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
from nncore.store.scores import ScoreFolder
from nncore.store.state import STAGED, Input, State


def commit(
    out: ScoreFolder, before: State, plan: Plan, staged: Staged, scorer: Callable[[], Scorer], engine: Engine
) -> Staged:
    """Publish the staged files, except those with a column whose type clashes. Those are returned as failures."""
    while True:
        try:
            _publish(out, before, plan, staged, scorer, engine)
        except parts.Unfit as column:
            problem = (
                f"The column {str(column)!r} has types that no one column can hold, in the inputs or in "
                f"{out.folder.shown()}. Give it one type, leave it out of `keep`, or score into a new folder."
            )
            if not (clashing := _clashing_inputs(str(column), before, plan, staged)):
                raise UserError(problem) from None
            staged = staged.without({url: f"{url} cannot be scored: {problem}" for url in clashing})
        else:
            return staged


def _clashing_inputs(column: str, before: State, plan: Plan, staged: Staged) -> list[str]:
    """The staged inputs whose column has another type than in the scores that stay, or else than in most."""

    def kind(text: str) -> pa.DataType | None:
        schema = parts.unpack(text)
        return schema.field(column).type if column in schema.names else None

    kinds = {url: kind(staged.schemas[one.parts[0]]) for url, one in staged.inputs.items() if one.parts}
    staying = any(one.parts for url, one in plan.inputs.items() if url not in staged.inputs)
    old = kind(before.schema) if staying else None
    counts = Counter(kinds.values())
    usual = max(counts, key=counts.__getitem__, default=None) if old is None else old
    return [url for url, own in kinds.items() if own != usual]


def _publish(
    out: ScoreFolder, before: State, plan: Plan, staged: Staged, scorer: Callable[[], Scorer], engine: Engine
) -> None:
    """Commit the scores that the plan keeps and those that were staged, if that changes the folder."""
    inputs = list((plan.inputs | staged.inputs).values())
    schemas = {name: staged.schemas.get(name, before.schema) for one in inputs for name in one.parts}
    stored = out.stored()
    if stored.numbered != before.numbered:  # An earlier attempt of this run got as far as the commit.
        out.recover()
    elif (inputs, before.registry) != (stored.inputs, stored.registry) or not (schemas or before.blank):
        if schemas:
            state = _in_one_schema(out.folder, inputs, schemas, plan.sources, engine)
        else:
            blank = f"{STAGED}/blank.part"
            state = State(inputs, parts.write(out.folder, blank, [scorer().blank()]), [blank])
        rewritten = state.rewritten + before.blank
        out.commit(replace(state, numbered=before.numbered, rewritten=rewritten, registry=before.registry))
    out.discard_staged()


def _in_one_schema(
    folder: Folder, inputs: list[Input], schemas: dict[str, str], sources: dict[str, str], engine: Engine
) -> State:
    """`schemas` has the schema of each part, and `sources` the `source_file` that an input should have now."""
    named = [replace(one, source=one.source and sources.get(one.url, one.source)) for one in inputs]
    renamed = [new for old, new in zip(inputs, named, strict=True) if new.source != old.source]
    new_sources = {name: one.source for one in renamed for name in one.parts}
    schema, copies = _copies(folder, schemas, new_sources, engine)
    inputs = [replace(one, parts=[copies.get(name, name) for name in one.parts]) for one in named]
    return State(inputs, parts.pack(schema), rewritten=list(copies))


def _copies(
    folder: Folder, schemas: dict[str, str], sources: dict[str, str], engine: Engine
) -> tuple[pa.Schema, dict[str, str]]:
    """The schema that loses nothing of any part, and a staged copy of each part that has to change."""
    distinct = {text: parts.unpack(text) for text in dict.fromkeys(schemas.values())}
    schema = parts.union(list(distinct.values()))
    while True:
        fitting = {text for text, own in distinct.items() if own.equals(schema)}
        key = digest(parts.pack(schema))
        copies = {
            name: f"{STAGED}/{digest(name, key, sources.get(name))}.part"
            for name, text in schemas.items()
            if text not in fitting or name in sources
        }
        jobs = [(name, copy, sources.get(name, "")) for name, copy in copies.items()]
        unfit = set(engine.map(partial(_rewrite, folder, schema), jobs)) - {""}
        if not unfit:
            return schema, copies
        if already_text := [name for name in unfit if schema.field(name).type == pa.string()]:
            raise parts.Unfit(already_text[0])
        schema = pa.schema(field.with_type(pa.string()) if field.name in unfit else field for field in schema)


def _rewrite(folder: Folder, schema: pa.Schema, job: tuple[str, str, str]) -> str:
    """The name of a column that does not fit the schema, or nothing."""
    try:
        parts.rewrite(folder, schema, *job)
    except parts.Unfit as error:
        return str(error)
    return ""
