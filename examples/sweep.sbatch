#!/bin/bash
# Runs a sweep on all the GPUs of a Slurm job. Near its time limit the job requeues itself, and then resumes.
#
#     sbatch examples/sweep.sbatch SPEC [STORE]
#
# Every node needs tcsweep's environment on the PATH, and the same home folder, which holds Ray's token.
#
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=8 --exclusive --time=8:00:00
#SBATCH --signal=B:USR1@180 --requeue --open-mode=append
set -u
spec=${1:?usage: sbatch sweep.sbatch SPEC [STORE]}
store=${2:-runs}
tag=job-$SLURM_JOB_ID
head=$SLURMD_NODENAME:6379
others=$((SLURM_JOB_NUM_NODES - 1))
gpu_wait_s=${GPU_WAIT_S:-300}

out_of_time=
driver=
trap 'out_of_time=1; [ -z "$driver" ] || kill -TERM "$driver"' USR1

# Each node is a job step, so that Slurm ends it: a daemon may outlive the job, and keep the next one's port.
# The count of GPUs is Slurm's, since Ray's own leaves out MIG slices.
node=(ray start --block --num-gpus="$SLURM_GPUS_ON_NODE")
export RAY_AUTH_MODE=token  # the default only from Ray 2.61
ray get-auth-token --generate > /dev/null || exit 3
srun --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
    "${node[@]}" --head --port=6379 --include-dashboard=false --disable-usage-stats &
timeout 300 python -c "import ray; ray.init('$head')" || exit 3
if [ "$others" -gt 0 ]; then
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" "${node[@]}" --address="$head" &
fi

# `wait` exits with 2 if there is no such run, as when the job was requeued before the run began.
command=(run "$spec" --tag "$tag" --gpus $((SLURM_JOB_NUM_NODES * SLURM_GPUS_ON_NODE)))
if [ "${SLURM_RESTART_COUNT:-0}" -gt 0 ]; then
    tcsweep wait "$tag" --store "$store" &> /dev/null
    [ $? -eq 2 ] || command=(resume "$tag")
fi

code=130
if [ -z "$out_of_time" ]; then
    # In the background, because the shell runs no trap while a command is in the foreground.
    tcsweep "${command[@]}" --store "$store" --address "$head" --wait "$gpu_wait_s" &
    driver=$!
    wait "$driver"
    code=$?
    if [ -n "$out_of_time" ] && [ "$code" -gt 128 ]; then
        wait "$driver"  # the signal ended the first wait, and the driver is storing its rows
        code=$?
    fi
fi

# `--requeue` covers a failed node and preemption, but not the time limit.
if [ -n "$out_of_time" ] && [ "$code" -gt 1 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
