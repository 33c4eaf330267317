#!/bin/sh
# The agent judges a new system. If it never does, as when it cannot start, this goes back to the old one.
set -eu
state=/usr/lib/drupe/boot-state.sh
slot=$(sed 's/.*rauc\.slot=\([AB]\).*/\1/' /proc/cmdline)

$state is-on-trial "$slot" || exit 0
seconds=$(sed -n 's/.*"seconds":\([0-9]*\).*/\1/p' /var/lib/drupelet/system-trial) || true
sleep $((${seconds:-600} + 180))
# The agent's clock began later than this one, and it can tell the cause.
! systemctl is-active --quiet drupelet || sleep 180
$state is-on-trial "$slot" || exit 0
$state set-state "$slot" bad
systemctl reboot
