"""Race thetapipe against its peers, on Linux. `report` prints the stored results and plots them."""

import argparse
import json
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from harness import HERE, WORK, race  # isort: skip  # It clears the BLAS settings before NumPy loads.

import report
from cases import CASES
from inputs import Inputs


def _judged(contenders, results):
    """The results with their ratios. Those of contenders that did not run this time are older."""
    for contender in contenders:
        own, other = results.get(contender.name, {}), results.get(contender.against, {})
        if "seconds" not in own:
            continue
        own["peer"] = contender.peer
        if "seconds" in other:
            own["ratio"] = own["seconds"] / other["seconds"]
    return {contender.name: results[contender.name] for contender in contenders if contender.name in results}


def _run_case(name, inputs, earlier, options):
    shutil.rmtree(WORK / "out", ignore_errors=True)
    (WORK / "out").mkdir()
    with ExitStack() as stack:
        contenders = list(CASES[name](inputs, stack))
        results = race([c for c in contenders if not (c.peer and options.only_ours)], options.repeats)
    return {"title": CASES[name].__doc__, "results": _judged(contenders, earlier | results)}


def _options():
    listing = "\n".join(f"  {name:14} {case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"cases:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="all of them, if none is named")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only-ours", action="store_true", help="keep the peers' stored results")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs and models")
    parser.add_argument("--plot", type=Path, default=HERE.parent / "docs/images/performance.png")
    options = parser.parse_args()
    if unknown := set(options.cases) - {*CASES, "report"}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    return options


def main():
    options = _options()
    WORK.mkdir(exist_ok=True)
    inputs, file = Inputs(options.scale), WORK / f"results-{options.scale:g}.json"
    if options.prepare:
        return inputs.prepare()
    stored = json.loads(file.read_text()) if file.exists() else {"machine": "", "cases": {}}
    if options.cases == ["report"]:
        cases = {name: stored["cases"][name] for name in CASES if name in stored["cases"]}
        if not cases:
            return f"There are no results at scale {options.scale:g}. Run some cases first."
        print(stored["machine"], "", *map(report.table, cases.values()), sep="\n")
        return report.plot(cases, options.plot)
    stored["machine"], sound = report.machine(), True
    print(stored["machine"], end="\n\n")
    for name in options.cases or CASES:
        started = time.monotonic()
        case = _run_case(name, inputs, stored["cases"].get(name, {}).get("results", {}), options)
        stored["cases"][name] = case
        file.write_text(json.dumps(stored, indent=1))
        print(report.table(case), f"{name} took {time.monotonic() - started:.0f} s.\n", sep="\n", flush=True)
        sound &= all("error" not in r and r.get("agrees", True) for r in case["results"].values())
    return None if sound else "A contender failed, or results disagree."


if __name__ == "__main__":
    sys.exit(main())
