# Two different programs as one job: one writes numbers into a pipe, and the other adds them up.
# They share a slot of one core, so that this runs on any machine.
version: 1
resources:
  - type: slot
    label: pair
    count: 1
    with:
      - {type: core, count: 1}
tasks:
  - slot: pair
    count: {per_slot: 1}
    command: [sh, -c, 'seq 100 >"$PIPE"; echo "wrote 100 numbers"']
  - slot: pair
    count: {per_slot: 1}
    command: [awk, 'BEGIN {while (getline n <ENVIRON["PIPE"]) sum += n; print "their sum is " sum}']
attributes:
  system:
    job: {name: coupled}
