import importlib
import sys
import tempfile
from pathlib import Path

NAMES = (
    "receiving",
    "converting",
    "body",
    "contrasts",
    "memory",
    "datasets",
    "pages",
    "commands",
    "gpu",
    "devices",
    "codes",
    "archive",
    "visits",
    "routes",
    "clinical",
    "encoders",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown.pop()}. There are: {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory(prefix="dejascan-bench-") as scratch:
            importlib.import_module(f"benchmarks.{name}").main(Path(scratch))
