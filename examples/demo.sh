#!/bin/sh
# Run it inside an instance: flux start sh demo.sh
set -eu

echo "== The machine"
flux resource list

echo "== One job of two programs"
PIPE=$(flux getattr rundir)/numbers
mkfifo "$PIPE"
flux run --label-io --env=PIPE="$PIPE" --jobspec="$(dirname "$0")/coupled.yaml"

echo "== A sweep"
flux submit --quiet --cc=1-6 --watch --job-name='square-{cc}' sh -c 'echo "{cc} squared is $(({cc} * {cc}))"'

echo "== The record"
flux jobs -a
