#!/usr/bin/env bash
# sbatch --gpus-per-node 2 one-node.sbatch MODEL [FLAG...]
#
# Other users can reach the node, so export PLIMSOLL_API_KEY first. PLIMSOLL names the program (plimsoll).
#SBATCH --job-name plimsoll
#SBATCH --nodes 1
#SBATCH --ntasks 1
#SBATCH --cpus-per-task 8
#SBATCH --time 8:00:00
#SBATCH --signal B:TERM@60
set -euo pipefail

echo "serving on $SLURMD_NODENAME"
# With exec, scancel's SIGTERM and the warning before the time limit both reach the server, which drains.
exec "${PLIMSOLL:-plimsoll}" serve --host "${PLIMSOLL_HOST:-0.0.0.0}" "$@"
