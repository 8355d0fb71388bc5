#!/usr/bin/env bash
# One run on several hosts, which share the workdir and SSL_COTRAIN_CACHE. Start it on each host.
#   launch/hosts.sh first-host:8476 2 0 train data.npz --workdir=/shared/run     (rank 0 of 2)
#   launch/hosts.sh first-host:8476 2 1 train data.npz --workdir=/shared/run     (rank 1 of 2)
set -euo pipefail
: "${4:?usage: hosts.sh HOST:PORT HOSTS RANK train|compare ARGUMENTS...}"
exec ssl-cotrain "${@:4}" --distributed="$1,$2,$3"
