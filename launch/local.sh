#!/usr/bin/env bash
# One machine. A step's batch is split over the GPUs named; the result is that of one device.
#   launch/local.sh 0,1,2,3 train tfds:cifar10 --config=default:cifar10 --workdir=runs/cifar
set -euo pipefail
export CUDA_VISIBLE_DEVICES=${1:?usage: local.sh GPUS train|compare ARGUMENTS...}
exec ssl-cotrain "${@:2}"
