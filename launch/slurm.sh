#!/usr/bin/env bash
# Submits a grid, or one run, to a Slurm cluster. Repeat the command for the status or the result.
#   launch/slurm.sh gpu --configs=supervised:cifar10,default:cifar10 --seeds=3 --workdir=runs/grid
#   launch/slurm.sh gpu train data.npz --workdir=runs/one
set -euo pipefail
partition=${1:?usage: slurm.sh PARTITION [train|compare] ARGUMENTS...}
shift
subcommand=compare
case ${1:-} in train | compare) subcommand=$1 && shift ;; esac
exec ssl-cotrain "$subcommand" --launcher=slurm --slurm.partition="$partition" "$@"
