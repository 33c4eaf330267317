#!/bin/sh
# Applies the Wi-Fi, the address and the time zone again, after the master has sent others.
set -eu
wifi=/run/drupe/wpa_supplicant.conf
address=/run/systemd/network/10-drupe.network
zone=/run/drupe/time-zone

old_wifi=$(cat $wifi 2>/dev/null || true)
rm -f $wifi $address $zone
# It also fails for a mistake on the card, and has then applied the last good settings.
drupelet card || true
ln -sfn "/usr/share/zoneinfo/$(cat $zone 2>/dev/null || echo Etc/UTC)" /run/drupe/localtime
if [ "$(cat $wifi 2>/dev/null)" != "$old_wifi" ]; then systemctl restart drupe-wifi; fi
networkctl reload
