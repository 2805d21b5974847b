# shellcheck shell=bash
# Comes before a page's commands. It stands in for the reader, who answers gates and keeps servers in other terminals.
set -euo pipefail

forkcast() {
  case $1 in
    run) command forkcast "$@" --on-human-gate auto-approve ;;
    serve) keep_running "http://" "$@" --listen "$SERVER_ADDRESS" ;;
    cluster | worker) keep_running "redis://" "$@" ;;
    watch) keep_running "^job " "$@" ;;
    *) command forkcast "$@" ;;
  esac
}

# Returns once the command has printed its first argument.
keep_running() {
  local ready=$1 log=$SCRATCH/$2.log
  shift
  "$(type -P forkcast)" "$@" >"$log" 2>&1 &
  echo $! >>"$SCRATCH/pids"
  until grep -qs "$ready" "$log"; do
    kill -0 $! || { cat "$log" && exit 1; }
    sleep 0.05
  done
}

cluster_url() { grep -oh -m1 'redis://[^ ]*' "$SCRATCH/cluster.log"; }

curl() { command curl --fail-with-body --retry 20 --retry-connrefused --retry-delay 1 "$@"; }

redis-cli() { command redis-cli -e -p "$REDIS_PORT" "$@"; }

# After each block of commands. `kill` fails for one that has stopped by itself.
stop_all() {
  local pid pids
  pids=$(cat "$SCRATCH/pids")
  : >"$SCRATCH/pids"
  for pid in $pids; do
    kill "$pid"
    wait "$pid" || true
  done
}

# After each block too: in a project that `init` made, the reader saves the page's files.
save_files() {
  [[ ${PWD##*/} == my-project ]] || return 0
  cp -R "$SCRATCH"/named/* ../*.dot ../chats.jsonl ../prompt.md ../help-centre .
}

touch "$SCRATCH/pids"
trap stop_all EXIT
