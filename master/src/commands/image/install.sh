#!/bin/sh
# Installs Podman and Drupe from this card. cloud-init runs it early in each boot, before there is
# a network, so it leaves the work to a service that tries until it succeeds.
set -eu
boot=/boot/firmware
installed=/var/lib/drupe-installed

[ ! -e $installed ] || exit 0
if [ "${1:-}" != now ]; then
    cat >/run/systemd/system/drupe-install.service <<END
[Unit]
Description=Install Podman and Drupe
RequiresMountsFor=$boot
After=NetworkManager.service
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh $boot/drupe-install.sh now
Restart=on-failure
RestartSec=60
StandardOutput=journal+console
END
    systemctl daemon-reload
    systemctl start --no-block drupe-install.service
    exit
fi

export DEBIAN_FRONTEND=noninteractive
# The power may have gone in the middle of an earlier try.
dpkg --configure --pending || true
dpkg --install "$boot"/drupe*.deb
# The card's clock and proxy settings are needed before anything can be downloaded.
systemctl start drupe-card.service
systemctl try-restart systemd-timesyncd.service
# Raspberry Pi OS starts with its radio off, in the kernel and in NetworkManager. Both remember this.
if [ -e /run/drupe/wpa_supplicant.conf ]; then
    rfkill unblock wifi || true
    nmcli radio wifi on
fi
proxy=$(sed -n 's/^HTTP_PROXY=//p' /run/drupe/podman.env)
[ -z "$proxy" ] || export http_proxy="$proxy" https_proxy="$proxy"
apt-get update --error-on=any
apt-get install --yes --no-install-recommends podman crun netavark nftables catatonit

systemctl enable --now podman.socket
[ ! -s /run/drupe/authorized_keys ] || systemctl enable --now ssh.service
[ ! -e "$boot/drupe.deb" ] || systemctl restart drupe.service
systemctl restart drupelet.service
sync
touch $installed
