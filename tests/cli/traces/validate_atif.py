"""Validates each line of a file with Harbor's own model, and prints its steps' sources. Usage: validate_atif.py FILE"""

import sys
from pathlib import Path

from harbor.models.trajectories import Trajectory

for line in Path(sys.argv[1]).read_text().splitlines():
    print(*(step.source for step in Trajectory.model_validate_json(line).steps))
