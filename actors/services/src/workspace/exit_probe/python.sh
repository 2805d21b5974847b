#!/bin/sh
# Runs the next interpreter of this name on PATH with the probe, even if a script or recipe has replaced PYTHONPATH.
directory=${0%/*}
rest=:$PATH:
while [ "${rest#*":$directory:"}" != "$rest" ]; do
  rest=${rest%%":$directory:"*}:${rest#*":$directory:"}
done
rest=${rest#:}
PATH=${rest%:} PYTHONPATH=$directory${PYTHONPATH:+:$PYTHONPATH} exec "${0##*/}" "$@"
