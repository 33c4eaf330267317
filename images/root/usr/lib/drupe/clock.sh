#!/bin/sh
# A Pi has no real-time clock, so systemd starts each boot at the modification time of the clock
# file. This script touches that file only after something else has written to a disk. So the clock
# never starts earlier than stored data, and an idle board writes nothing.
set -eu
clock=/var/lib/systemd/timesync/clock

written() { cat /sys/block/*/stat | while read -r _ _ _ _ _ _ sectors _; do echo "$sectors"; done; }

mkdir -p "${clock%/*}"
seen=''
while sleep 60; do
    [ "$(written)" != "$seen" ] || continue
    touch $clock
    # Without a sync, this write would reach the card later and look like another program's.
    sync --file-system $clock
    seen=$(written)
done
