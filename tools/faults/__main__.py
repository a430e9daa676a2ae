import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # Commands run in forks of this process, and thread pools are not fork-safe.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from faults.campaign import main

    main()
