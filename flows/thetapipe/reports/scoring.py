"""What a scoring run did: its summary in sentences, and the details of its report."""

from thetapipe.reports.markdown import section, table
from thetapipe.reports.phrases import Result, count, threshold
from thetapipe.reports.sections import rejects

#: A broken feed may have thousands of files, and a report must stay readable.
MOST_FILES = 20


def sentences(result: Result) -> list[str]:
    rows, files = count(result["rows"], "row"), count(result["files_scored"], "file")
    what = rows if result["of_table"] else f"{rows} of {files}"
    lines = [f"Scored {what} with version {result['version']}, into {result['out']}."]
    if not result["files_scored"]:
        lines = [f"Nothing new for version {result['version']} to score into {result['out']}."]
        if result["files_failed"] or result["files_held"]:
            lines = [f"Version {result['version']} published no file into {result['out']}."]
    if result["files_held"] and result["drift"]:
        lines.append(f"Held back for drift: {count(result['files_held'], 'file')}.")
    if result["files_failed"]:
        lines.append(f"Could not be scored: {count(result['files_failed'], 'file')}.")
    lines += threshold(result)
    if result["rows_unchanged"]:
        lines.append(f"Unchanged, and keeping their scores: {count(result['rows_unchanged'], 'row')}.")
    if result["rows_superseded"]:
        lines.append(
            f"Superseded, as their rows changed or are gone: {count(result['rows_superseded'], 'score')}."
        )
    if result["files_skipped"] and not result["of_table"]:
        lines.append(f"Already scored: {count(result['files_skipped'], 'file')}.")
    if result["files_waiting"]:
        lines.append(f"Not whole yet: {count(result['files_waiting'], 'file')}.")
    withdrawn = result["rows_of_withdrawn_versions"]
    if older := result["rows_of_older_versions"] - withdrawn:
        lines.append(f"Keeping the score that an older version served: {count(older, 'row')}.")
    if withdrawn:
        lines.append(
            f"Still scored by a version that was rolled back or never promoted: {count(withdrawn, 'row')}. "
            "Their inputs are gone, held back or bad."
        )
    if result["other_settings"]:
        lines.append(
            "Some scores were made with another `threshold`, `reasons`, `keep`, `raw`, `where` or `reading`, and "
            "stay as they were served. To apply the present settings to them, run once with --rescore."
        )
    if result["of_table"] or result["csv"]:
        lines.append(f"{result['out']} holds {count(result['rows_live'], 'score')}.")
    if delivery := result["delivery"]:
        place = f"{delivery['table']} in {delivery['to']}"
        lines.append(
            f"Delivered to {place}, which holds {count(delivery['rows'], 'row')}."
            if delivery["changed"]
            else f"The table {place} is up to date."
        )
    return lines


def details(result: Result) -> list[str]:
    drift = [
        [
            each["column"],
            "broken feed" if each["broken"] else "strong" if each["strong"] else "mild",
            each["message"],
        ]
        for each in result["drift"]
    ]
    held = [[each["file"], each["reason"]] for each in result["held"][:MOST_FILES]]
    more = (
        f"And {count(result['files_held'] - len(held), 'more file')}."
        if result["files_held"] > len(held)
        else ""
    )
    unseen, missing = result["unseen"], result["missing"]
    gaps = [[name, f"{unseen.get(name, 0):,}", f"{missing.get(name, 0):,}"] for name in unseen | missing]
    calm = "None found." if result["rows"] else ""
    return [
        section("Held back", table(["File", "Reason"], held), more),
        section("Drift", table(["Column", "Kind", "Finding"], drift) or calm),
        section("Unseen and missing values", table(["Column", "Unseen", "Missing"], gaps)),
        rejects(result),
    ]
