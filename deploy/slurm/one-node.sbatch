#!/usr/bin/env bash
# sbatch --gpus-per-node 2 one-node.sbatch MODEL [FLAG...]
#
# Other users can reach the node, so unless you give a key the server makes one. It goes beside the job's output, in a
# file that only you can read. --allow-keyless opens the server to all. PLIMSOLL names the program (plimsoll).
#SBATCH --job-name plimsoll
#SBATCH --nodes 1
#SBATCH --ntasks 1
#SBATCH --cpus-per-task 8
#SBATCH --time 8:00:00
#SBATCH --signal B:TERM@60
set -euo pipefail

export PLIMSOLL_MAKE_API_KEY=${PLIMSOLL_MAKE_API_KEY:-$PWD/plimsoll-$SLURM_JOB_ID.key}
echo "serving on $SLURMD_NODENAME"
# With exec, scancel's SIGTERM and the warning before the time limit both reach the server, which drains.
exec "${PLIMSOLL:-plimsoll}" serve --host "${PLIMSOLL_HOST:-0.0.0.0}" "$@"
