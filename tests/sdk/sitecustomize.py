"""Turns off garbage collection in every Python program of these tests. It takes a third of an SDK's import and exit."""

import atexit
import gc

gc.disable()
atexit.register(gc.freeze)
