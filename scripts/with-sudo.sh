#!/usr/bin/env bash
# with-sudo.sh COMMAND...: asks for sudo's password now, and keeps it valid while the command runs.
#
# The system tests call sudo to create their namespaces. Nextest runs each test in the background,
# where sudo cannot ask for a password.
set -euo pipefail

[ "$(id -u)" != 0 ] || exec "$@"
sudo true
while sleep 30 && kill -0 $$ && sudo --non-interactive true; do :; done >/dev/null 2>&1 &
trap 'kill $! 2>/dev/null || true' EXIT
"$@"
