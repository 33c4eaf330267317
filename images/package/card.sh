#!/bin/sh
# This script does those steps of configuring a board from its card that need the system's own tools.
set -u
boot=/boot/firmware
errors=$boot/drupe-errors.txt
master=/var/lib/drupe
owes_kubeconfig=/var/lib/drupe-owes-kubeconfig

# Runs a command with the FAT partition writable. At other times it is read-only, so that a power
# cut cannot damage it.
on_card() {
    case $(findmnt --noheadings --output OPTIONS $boot) in
    ro*)
        mount -o remount,rw $boot && "$@"
        status=$?
        mount -o remount,ro $boot
        # Remounting does not make the card empty its own cache.
        sync "$(findmnt --noheadings --output SOURCE $boot)"
        return $status
        ;;
    *) "$@" && sync ;;
    esac
}

# Shows an error on the console, and writes it to a file that any computer can read. An unchanged
# file is not written again.
report() {
    for console in $(xargs </sys/class/tty/console/active); do
        printf '\nDRUPE: %s\n\n' "$1" >"/dev/$console"
    done
    printf '%s\n' "$1" | sed 's/$/\r/' >/run/drupe-errors.txt
    cmp --silent /run/drupe-errors.txt $errors || on_card cp /run/drupe-errors.txt $errors
}

# `drupe image configure --master` left the CA and the first token on the card.
take_over_master_files() {
    if [ ! -e $boot/drupe-master.redb ]; then
        # The master will create its own CA, so its kubeconfig must be copied to the card later.
        [ -e $master/store.redb ] || [ -e /run/drupe-data-lost ] || { touch $owes_kubeconfig && sync; }
        return
    fi
    if [ ! -e $master/store.redb ]; then
        install -d -m 700 $master &&
            install -m 600 $boot/drupe-master.kubeconfig $master/admin.kubeconfig &&
            install -m 600 $boot/drupe-master.redb $master/store.new &&
            sync && mv $master/store.new $master/store.redb && sync || return
    fi
    [ -e /run/drupe-data-lost ] || on_card rm $boot/drupe-master.redb $boot/drupe-master.kubeconfig || true
}

# On Drupe's image, /etc/localtime is read-only, and links to /run/drupe/localtime.
set_time_zone() {
    zone=/usr/share/zoneinfo/$(cat /run/drupe/time-zone)
    if [ -L /run/drupe/localtime ]; then link=/run/drupe/localtime; else link=/etc/localtime; fi
    [ ! -f "$zone" ] || [ "$(readlink $link)" = "$zone" ] || ln --symbolic --force "$zone" $link
}

# The serial console is on the header's UART, whichever of the chip's two that is.
give_uart_to_pods() {
    for port in $(xargs </sys/class/tty/console/active); do
        [ -e "/sys/class/tty/$port/console" ] || continue
        echo N >"/sys/class/tty/$port/console" && ln --symbolic --force "$port" /dev/serial0
    done
}

apply() {
    problems=$(
        drupelet card 2>&1
        [ ! -e /run/drupe-data-lost ] || echo "error: the card's data partition is unusable; flash a new card"
    )
    if [ -n "$problems" ]; then
        report "$problems"
    elif [ -e $errors ]; then
        on_card rm $errors
    fi
    [ ! -e /run/drupe/time-zone ] || set_time_zone
    [ ! -s /run/drupe/modules ] || xargs modprobe --all --quiet </run/drupe/modules
    # Only Drupe's image needs this. Raspberry Pi OS frees the UART through config.txt and cmdline.txt.
    if [ -e /run/drupe/uart ] && [ -e $boot/drupe-layout.txt ]; then give_uart_to_pods; fi
    # RAUC gets the image's release certificate, unless the card has its own.
    if [ -e /etc/drupe/release.pem ] && [ ! -e /run/drupe/release.pem ]; then
        install -D -m 644 /etc/drupe/release.pem /run/drupe/release.pem
    fi
    if [ -e /run/udev/rules.d/90-drupe-data.rules ]; then
        udevadm control --reload
        udevadm trigger --action=add --subsystem-match=block
    fi
    if [ -e /run/drupe/master.env ]; then
        # The master starts only after the card's files are copied, or it would create a second CA.
        take_over_master_files && systemctl start --no-block drupe.service
    fi
}

hand_out_kubeconfig() {
    host=$(sed 's/^DRUPE_ADVERTISE=\([^,]*\).*/\1/; s/.*:.*/[&]/' /run/drupe/master.env)
    sed "s|https://127.0.0.1:|https://$host:|" $master/admin.kubeconfig >$boot/admin.kubeconfig
}

# A master's own board joins it over loopback, with a token made on the spot.
before_agent() {
    [ -e /run/drupe/master.env ] && [ -e $master/admin.kubeconfig ] || return 0
    if [ -e $owes_kubeconfig ]; then on_card hand_out_kubeconfig && rm $owes_kubeconfig; fi
    [ ! -e /var/lib/drupelet/membership ] || return 0
    [ ! -e /run/drupe/token.env ] || return 0
    token=$(drupe token create --uses 1 --ttl 0 --role master 2>/dev/null) || return
    umask 077
    echo "DRUPE_TOKEN=${token%@*}@127.0.0.1:6443" >/run/drupe/token.env
}

# Reports the agent's last error on the card. Only the agent can detect some mistakes, such as an
# expired token.
after_agent() {
    [ -e /run/drupe/drupelet.env ] && [ "${EXIT_STATUS:-}" = 1 ] || return 0
    journalctl --sync
    report "$(journalctl --identifier drupelet --output cat --lines 20 | tac | sed '/^error:/q' | tac)"
}

case $1 in
apply) apply ;;
before-agent) before_agent ;;
after-agent) after_agent ;;
esac
