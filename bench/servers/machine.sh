# shellcheck shell=bash disable=SC2034,SC2154 # see load in harness.sh
# No server: the hardware, and the raw cost of fdatasync under TMPDIR.
workloads=(hardware overwrite append slow-overwrite)
