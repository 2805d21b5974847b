"""terminal.py LINES COMMAND...: runs COMMAND on a terminal, and types the next of the JSON LINES at each `> ` prompt."""

import contextlib
import json
import os
import pty
import signal
import sys

TIMEOUT_SECONDS = 300

lines: list[str] = json.loads(sys.argv[1])
process_id, controller = pty.fork()
if process_id == 0:
    os.execv(sys.argv[2], sys.argv[2:])
signal.alarm(TIMEOUT_SECONDS)
shown = b""
typed_count = 0
# Reading fails with EIO once the command has closed the terminal.
with contextlib.suppress(OSError):
    while chunk := os.read(controller, 4096):
        shown += chunk
        for line in lines[typed_count : shown.count(b"> ")]:
            os.write(controller, line.encode())
            typed_count += 1
print(shown.decode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))
