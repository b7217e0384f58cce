"""What a scoring run did: its summary in sentences, and the details of its report."""

from thetapipe.reports import tables
from thetapipe.reports.markdown import section, table
from thetapipe.reports.phrases import Result, count, threshold
from thetapipe.reports.sections import rejects


def sentences(result: Result) -> list[str]:
    rows, files = count(result["rows"], "row"), count(result["files_scored"], "file")
    fate = f"into {result['out']}" if result["published"] else "but held them back"
    lines = [f"Scored {rows} of {files} with version {result['version']}, {fate}."]
    if not result["files_scored"]:
        lines = [f"Nothing new for version {result['version']} to score into {result['out']}."]
        if result["files_failed"]:
            lines = [f"Version {result['version']} scored no file into {result['out']}."]
    if result["files_failed"]:
        lines.append(f"Could not be scored: {count(result['files_failed'], 'file')}.")
    lines += threshold(result)
    if result["files_skipped"]:
        lines.append(f"Already scored: {count(result['files_skipped'], 'file')}.")
    if result["files_waiting"]:
        lines.append(f"Not whole yet: {count(result['files_waiting'], 'file')}.")
    return lines


def details(result: Result) -> list[str]:
    drift = [
        [each["column"], each["measure"], tables.number(each["value"]), each["limit"]]
        for each in result["drift"]
    ]
    unseen, missing = result["unseen"], result["missing"]
    gaps = [[name, f"{unseen.get(name, 0):,}", f"{missing.get(name, 0):,}"] for name in unseen | missing]
    calm = "None found." if result["rows"] else ""
    return [
        section("Drift", table(["Column", "Measure", "Value", "Limit"], drift) or calm),
        section("Unseen and missing values", table(["Column", "Unseen", "Missing"], gaps)),
        rejects(result),
    ]
