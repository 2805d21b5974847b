"""Runs each `bench_NAME.py` that is named, or all of them, and fails if a figure misses its goal."""

import importlib
import sys
from pathlib import Path

import harness


def main() -> int:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    chosen = sys.argv[1:] or known
    if unknown := set(chosen) - set(known):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are {', '.join(known)}")
    for name in chosen:
        print(f"\n## {name}", flush=True)
        importlib.import_module(f"bench_{name}").run_benchmarks()
    for figure in harness.MISSED:
        print(f"missed: {figure}", file=sys.stderr)
    return bool(harness.MISSED)


if __name__ == "__main__":
    sys.exit(main())
