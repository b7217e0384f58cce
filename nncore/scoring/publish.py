"""From staged parts to published ones: give old and new one schema, join the small ones, then commit."""

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.scoring import layout
from nncore.scoring.carry import Carried, slices_of
from nncore.scoring.layout import Copy
from nncore.scoring.piece import Scorer
from nncore.scoring.plan import Plan
from nncore.scoring.stage import Staged
from nncore.store import parts
from nncore.store.copying import Slice, Unfit, copy
from nncore.store.folder import Folder
from nncore.store.scores import ScoreFolder
from nncore.store.state import REJECTS, STAGED, SUPERSEDED, Input, State


def commit(
    out: ScoreFolder,
    before: State,
    plan: Plan,
    staged: Staged,
    carried: Carried,
    scorer: Callable[[], Scorer],
    engine: Engine,
) -> Staged:
    """Publish the staged files, except those with a column whose type clashes. Those are returned as failures."""
    while True:
        try:
            _publish(out, before, plan, staged, carried, scorer, engine)
        except Unfit as column:
            problem = (
                f"The column {str(column)!r} has types that no one column can hold, in the inputs or in "
                f"{out.folder.shown()}. Give it one type, leave it out of `keep`, or score into a new folder."
            )
            clashing = _clashing_inputs(str(column), before, plan, staged)
            if not clashing or any(
                staged.inputs[url].table for url in clashing
            ):  # A table changes as a whole.
                raise UserError(problem) from None
            staged = staged.failing({url: f"{url} cannot be scored: {problem}" for url in clashing})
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
    out: ScoreFolder,
    before: State,
    plan: Plan,
    staged: Staged,
    carried: Carried,
    scorer: Callable[[], Scorer],
    engine: Engine,
) -> None:
    """Commit the scores that the plan keeps and those that were staged, if that changes the folder."""
    state, stored = replace(before, inputs=list((plan.inputs | staged.inputs).values())), out.stored()
    bases = dict(before.bases)
    for basis in {one.basis for one in staged.inputs.values() if one.basis}:
        bases[basis] = [*scorer().basis]
    state = replace(state, bases={one.basis: bases[one.basis] for one in state.inputs if one.basis})
    members = layout.by_part(state.inputs)
    if stored.numbered != before.numbered:  # An earlier attempt of this run got as far as the commit.
        out.recover(stored)
    elif state != stored or not (members or before.blank):
        out.require(members, sizes := out.sizes())
        superseded, joined = _superseded(out.folder, before, state, members, carried, sizes, engine)
        if members:
            schemas = {name: staged.schemas.get(name, before.schema) for name in members}
            split = set(joined).intersection(members)
            state = _in_one_schema(out.folder, state, members, schemas, split, sizes, plan.sources, engine)
        else:
            blank = f"{STAGED}/blank.part"
            schema = parts.write(out.folder, blank, [scorer().blank()])
            state = replace(state, schema=schema, blank=[blank], rewritten=[])
        rewritten = [name for name in state.rewritten + joined + before.blank if not name.startswith(STAGED)]
        out.commit(replace(state, rewritten=rewritten), superseded)
    out.discard_staged()


def _superseded(
    folder: Folder,
    before: State,
    after: State,
    members: dict[str, list[Input]],
    carried: Carried,
    sizes: dict[str, int],
    engine: Engine,
) -> tuple[list[str], list[str]]:
    """Stage the superseded files that take more than a move. Returns them, and the files that they were made of."""
    earlier = layout.by_part(before.inputs)
    split = {
        name: layout.leaving(name, members[name])
        for name, own in earlier.items()
        if 0 < len(members.get(name, [])) < len(own)
    }
    split |= _not_carried(folder, before, members, carried)
    whole = [name for name in earlier if name not in members and name not in split]
    emptied = [name for name, slices in split.items() if not slices]
    split = {name: slices for name, slices in split.items() if slices}
    copies = layout.superseded_copies(folder, before.schema, split, whole, sizes)
    # A commit's number in the name keeps an earlier commit from taking the file for its own.
    jobs = {f"{STAGED}/{before.numbered}.{k}.superseded.part": each for k, each in enumerate(copies)}
    engine.map(partial(_copy, folder), list(jobs.items()))
    made, used = list(jobs), list(dict.fromkeys(one.part for each in copies for one in each.slices))
    used += emptied

    old = {
        f"{SUPERSEDED}/{name}": n
        for name, n in folder.sizes(SUPERSEDED).items()
        if name.endswith(".jsonl.old")
    }
    rejects = [name for name in sorted(old) if old[name] < layout.SMALL_BYTES]
    rejects += sorted({name for name in before.files if name.startswith(REJECTS)}.difference(after.files))
    if len(rejects) > layout.PILE:
        with folder.draft() as draft:
            with draft.open("wb") as target:
                for name in rejects:
                    with folder.open(name) as file:
                        shutil.copyfileobj(file, target)
            folder.place(draft, joined := f"{STAGED}/{before.numbered}.superseded.jsonl")
        return [*made, joined], used + rejects
    return made, used


def _not_carried(
    folder: Folder, before: State, members: dict[str, list[Input]], carried: Carried
) -> dict[str, list[Slice]]:
    """For each part from which scores were carried over, the rows that are really superseded."""
    split: dict[str, list[Slice]] = {
        n: [] for one in before.inputs if one.url in carried.left for n in one.parts
    }
    staying = {(name, one.start) for name in split for one in members.get(name, [])}
    for one in sorted(before.inputs, key=lambda one: one.start):
        if one.parts and one.parts[0] in split and (one.parts[0], one.start) not in staying:
            bits = carried.left.get(one.url)
            left = None if bits is None else np.unpackbits(bits, count=one.rows)
            for rows in slices_of(one, folder, left):
                split[rows.part] += [rows] if rows.kept is None or rows.kept.any() else []
    return split


def _in_one_schema(
    folder: Folder,
    state: State,
    members: dict[str, list[Input]],
    schemas: dict[str, str],
    split: set[str],
    sizes: dict[str, int],
    sources: dict[str, str],
    engine: Engine,
) -> State:
    """Stage a copy of each part that has to change or is joined, in the schema that loses nothing of any part.

    `schemas` has the schema of each part, and `sources` the `source_file` that an input should have now.
    """
    inputs = {one.url: one for one in state.inputs}
    renamed = {
        url: new for url, new in sources.items() if url in inputs and inputs[url].source not in ("", new)
    }
    changing = split.union(*(inputs[url].parts for url in renamed))
    distinct = {text: parts.unpack(text) for text in dict.fromkeys(schemas.values())}
    schema = parts.union(list(distinct.values()))
    while True:
        others = {text for text, own in distinct.items() if not own.equals(schema)}
        groups = layout.live_groups(members, sizes, changing | {n for n in schemas if schemas[n] in others})
        jobs: dict[str, Copy] = {}
        moved: dict[str, Input] = {}
        for k, group in enumerate(groups):
            target, first = f"{STAGED}/{state.numbered}.{k}.part", members[group[0]][0]
            if len(first.parts) == 1:
                slices, theirs = layout.regrouped(group, members, renamed, target)
            else:
                slices, one = (
                    [Slice(group[0], source=renamed.get(first.url, ""))],
                    moved.get(first.url, first),
                )
                theirs = {one.url: replace(one, parts=[target if n == group[0] else n for n in one.parts])}
            jobs[target] = Copy(schema, slices)
            moved |= theirs
        if not (unfit := set(engine.map(partial(_copy, folder), list(jobs.items()))) - {""}):
            break
        if already_text := [name for name in unfit if schema.field(name).type == pa.string()]:
            raise Unfit(already_text[0])
        schema = pa.schema(field.with_type(pa.string()) if field.name in unfit else field for field in schema)
    inputs |= moved
    inputs |= {url: replace(inputs[url], source=source) for url, source in renamed.items()}
    rewritten = [name for group in groups for name in group]
    return replace(
        state, inputs=list(inputs.values()), schema=parts.pack(schema), blank=[], rewritten=rewritten
    )


def _copy(folder: Folder, job: tuple[str, Copy]) -> str:
    """The name of a column that does not fit the schema, or nothing."""
    target, (schema, slices) = job
    try:
        copy(folder, schema, slices, target)
    except Unfit as error:
        return str(error)
    return ""
