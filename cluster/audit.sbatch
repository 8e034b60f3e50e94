#!/usr/bin/env bash
# One audit as one SLURM job, which queues itself again until it is done:
#   sbatch cluster/audit.sbatch apptainer run --bind /data dejascan.sif audit /data/bids -w workspace
#SBATCH --job-name=dejascan
#SBATCH --cpus-per-task=32
#SBATCH --mem=48G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# An audit may be ended at any moment. The next run goes on from its last commit.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1
"$@" &
wait $!
