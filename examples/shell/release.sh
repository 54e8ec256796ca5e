#!/bin/sh
# A release in three steps, which kills itself once, after the costly one. Start a
# sidecar, and run it twice in an empty directory: nothing is built or sent twice.
set -eu
id=${1:-release-1}

build=$(stepkeep step "$id" build -- sh -c 'echo built >> effects.log; echo "build $$"')
echo "have $build"

if [ ! -e crashed ]; then
  : >crashed
  echo "dying; run this again"
  kill -9 $$
fi

# shellcheck disable=SC2016 # the step's own shell expands these
stepkeep step "$id" announce --at-most-once -- sh -c 'echo sent >> effects.log; echo "announced $1"' sh "$build"
stepkeep step "$id" report --last -- cat effects.log
