#!/bin/sh
# A Pi has no clock, so systemd starts each boot at the time of this file. It is renewed only after
# something else has written to a disk. So time never runs back past stored data, and an idle board
# writes nothing.
set -eu
clock=/var/lib/systemd/timesync/clock

written() { cat /sys/block/*/stat | while read -r _ _ _ _ _ _ sectors _; do echo "$sectors"; done; }

mkdir -p "${clock%/*}"
seen=''
while sleep 60; do
    [ "$(written)" != "$seen" ] || continue
    touch $clock
    # Or this write would reach the card later, and count as another's.
    sync --file-system $clock
    seen=$(written)
done
