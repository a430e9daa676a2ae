import sys
from pathlib import Path

if __name__ == "__main__":
    # `python tools/benchmark` puts this directory on sys.path; the package needs its parent there.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from benchmark.runner import main

    main()
