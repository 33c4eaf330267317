#!/bin/sh
# The agent decides whether a new system works. If it never decides, for example because it cannot
# start, this script rolls back to the old system.
set -eu
state=/usr/lib/drupe/boot-state.sh
slot=$(sed 's/.*rauc\.slot=\([AB]\).*/\1/' /proc/cmdline)

$state is-on-trial "$slot" || exit 0
seconds=$(sed -n 's/.*"seconds":\([0-9]*\).*/\1/p' /var/lib/drupelet/system-trial) || true
sleep $((${seconds:-600} + 180))
# A running agent gets more time, because its timer started later and it can report the cause.
! systemctl is-active --quiet drupelet || sleep 180
$state is-on-trial "$slot" || exit 0
$state set-state "$slot" bad
systemctl reboot
