#!/bin/sh
# The kernel starts this, and it starts systemd. In between it mounts the card's other partitions,
# so no unit waits for a device and no fault ends at a prompt.
PATH=/usr/sbin:/usr/bin

root=$(findmnt --noheadings --output SOURCE /)
boot=${root%?}1 data=${root%?}4
disk=/dev/$(lsblk --noheadings --output PKNAME "$root")
sectors() { cat "/sys/class/block/${1#/dev/}/$2"; }

mount -t vfat -o ro,umask=077 "$boot" /boot/firmware

# Each step is checked again at each boot, so a power cut between two does no harm.
if [ $(($(sectors "$disk" size) - $(sectors "$data" start) - $(sectors "$data" size))) -gt 16384 ]; then
    echo ', +' | sfdisk --quiet --no-reread --no-tell-kernel -N 4 "$disk"
    partx --update --nr 4 "$disk"
fi
e2fsck -p "$data" || [ $? -lt 4 ] || e2fsck -y "$data"
# Podman syncs its database, but not the files that the database describes. With nodelalloc, that
# sync writes those files first.
if mount -t ext4 -o noatime,nodelalloc "$data" /var; then
    resize2fs "$data" >/dev/null 2>&1
else
    mount -t tmpfs -o mode=755 tmpfs /var
    touch /run/drupe-data-lost
fi
mkdir -p /var/lib/rauc /var/log /run/drupe
# This creates the folders that /mnt, /opt and the other links in the root point to.
find / -maxdepth 1 -lname 'var/data/*' -printf '/%l\n' | xargs mkdir -p
ln -s /usr/share/zoneinfo/Etc/UTC /run/drupe/localtime
mount -t tmpfs -o mode=755,size=16m tmpfs /var/log

exec /usr/lib/systemd/systemd
