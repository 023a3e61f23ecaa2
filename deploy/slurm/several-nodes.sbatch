#!/usr/bin/env bash
# sbatch --nodes 2 --gpus-per-node 8 several-nodes.sbatch MODEL [FLAG...]
#
# Other users can reach the node, so unless you give a key the server makes one. It goes beside the job's output, in a
# file that only you can read. --allow-keyless opens the server to all. PLIMSOLL names the program (plimsoll).
#SBATCH --job-name plimsoll
#SBATCH --nodes 2
#SBATCH --ntasks-per-node 1
#SBATCH --cpus-per-task 16
#SBATCH --time 8:00:00
#SBATCH --signal TERM@60
set -euo pipefail

# Only the hosts of this job know the secret, since it travels in their environment.
PLIMSOLL_JOIN_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export PLIMSOLL_JOIN_SECRET

export PLIMSOLL_MAKE_API_KEY=${PLIMSOLL_MAKE_API_KEY:-$PWD/plimsoll-$SLURM_JOB_ID.key}
echo "serving on $SLURMD_NODENAME"
# Slurm signals the tasks itself, and this script must outlast their drain.
trap '' TERM
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    "${PLIMSOLL:-plimsoll}" serve --host "${PLIMSOLL_HOST:-0.0.0.0}" "$@"
