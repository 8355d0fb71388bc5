#!/usr/bin/env bash
# One run on every worker of a TPU VM. Each needs the package with its `tpu` extra, and a shared mount.
#   launch/tpu_vm.sh my-tpu us-central2-b /mnt/shared train data.npz --workdir=run
set -euo pipefail
: "${4:?usage: tpu_vm.sh NAME ZONE SHARED_DIRECTORY train|compare ARGUMENTS...}"
exec gcloud compute tpus tpu-vm ssh "$1" --zone="$2" --worker=all --command="cd $(printf %q "$3") &&
    SSL_COTRAIN_CACHE=\$PWD/cache python3 -m ssl_cotrain $(printf '%q ' "${@:4}") --distributed"
