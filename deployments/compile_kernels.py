"""Fill Numba's cache, so that a fresh container does not compile on its first run.

Numba compiles a loop for the types that it is called with, so this trains and scores on each kind of input.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

WORDS = ["late", "broken", "refund", "thanks", "invoice", "upgrade", "cancel", "slow"]


def write_rows(folder: Path, rows: int = 3000) -> None:
    rng = random.Random(0)
    table, sparse = ["amount,visits,plan,shop,day,note,leaves,tier"], []
    for _ in range(rows):
        amount, shop = rng.gauss(0, 1), rng.randrange(200)
        leaves, tier = int(amount + rng.gauss(0, 1) > 0), "abc"[min(2, int(abs(amount) * 2))]
        day, note = f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}", " ".join(rng.sample(WORDS, 4))
        table.append(
            f"{amount:.4f},{rng.randrange(30)},{rng.choice('xyz')},s{shop},{day},{note},{leaves},{tier}"
        )
        sparse.append(f"{leaves} 1:{amount:.4f} {2 + shop * 10}:1")
    (folder / "rows.csv").write_text("\n".join(table) + "\n")
    (folder / "rows.libsvm").write_text("\n".join(sparse) + "\n")


def main() -> None:
    commands = [
        "train rows.csv --model two --label leaves --ignore tier --text note",
        "train rows.csv --model two --label leaves --ignore tier --text note --seed 1",
        "score rows.csv --model two --out two-scores --reasons 3",
        "evaluate rows.csv --model two",
        "train rows.csv --model three --label tier --ignore note --ignore shop",
        "score rows.csv --model three --out three-scores",
        "train rows.csv --model adam --label leaves --text note --optimizer adam --steps 2",
        "train rows.libsvm --model sparse",
        "score rows.libsvm --model sparse --out sparse-scores",
    ]
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder))
        for command in commands:
            subprocess.run([sys.executable, "-m", "thetapipe", *command.split()], cwd=folder, check=True)


if __name__ == "__main__":
    main()
