#!/bin/bash
# `filler impute` inside one allocation, with a worker in each task. A requeued job carries on.
#
#   sbatch impute.sbatch IN OUT [OPTIONS]                       on CPUs
#   sbatch --gpus-per-task=1 impute.sbatch IN OUT [OPTIONS]     on GPUs
#
#SBATCH --job-name=filler
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -euo pipefail

MOST_RESTARTS=20 # a fit that is longer than the time limit would go round for ever
DISMISS='
import sys, distributed
with distributed.Client(scheduler_file=sys.argv[1]) as client:
    client.retire_workers(list(client.nthreads()), close_workers=True)'

alive() {
    for pid; do kill -0 "$pid" 2>/dev/null || return 1; done
}

requeue() {
    if ((${SLURM_RESTART_COUNT:-0} < MOST_RESTARTS)); then
        echo "The time limit is near, so the job goes back into the queue." >&2
        scontrol requeue "$SLURM_JOB_ID" || true
    fi
}

# Give a process some seconds to end by itself, then send it SIGTERM.
stop() {
    for ((tenths = $2 * 10; tenths > 0; tenths--)); do
        alive "$1" || return 0
        sleep 0.1
    done
    if kill "$1" 2>/dev/null; then wait "$1" || true; fi
}

clean_up() {
    trap '' TERM
    stop "${client:-}" 5 # it may have had SLURM's SIGTERM, and a second one cuts its tidying short
    stop "${scheduler:-}" 0
    stop "${workers:-}" 5
    rm -rf "$folder"
}

if ! command -v filler >/dev/null; then
    echo "filler is not on PATH. Activate its environment, then submit again." >&2
    exit 2
fi

folder=$PWD/.filler-job-$SLURM_JOB_ID
rm -rf "$folder" # a killed run leaves the address of a dead scheduler
mkdir -m 700 "$folder"
trap clean_up EXIT
trap 'exit 143' TERM
trap requeue USR1

# Dask runs any code that it is sent, and other users reach these nodes. So it requires a key.
openssl ecparam -genkey -name prime256v1 -noout -out "$folder/key.pem"
openssl req -x509 -key "$folder/key.pem" -subj /CN=filler -days 365 -out "$folder/cert.pem"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$folder/cert.pem
export DASK_DISTRIBUTED__COMM__TLS__{SCHEDULER,WORKER,CLIENT}__CERT="$folder/cert.pem"
export DASK_DISTRIBUTED__COMM__TLS__{SCHEDULER,WORKER,CLIENT}__KEY="$folder/key.pem"

export DASK_LOGGING__DISTRIBUTED=${DASK_LOGGING__DISTRIBUTED:-warning}
export DASK_DISTRIBUTED__DASHBOARD__LINK='http://127.0.0.1:{port}/status'
# Dask would hand every freed array back to the system, to be paged in again for the next.
export MALLOC_TRIM_THRESHOLD_=134217728 MALLOC_MMAP_THRESHOLD_=33554432

# A task's share of the memory, less a quarter for the scheduler and the client.
cpus=$SLURM_CPUS_PER_TASK
megabytes=$((cpus * ${SLURM_MEM_PER_CPU:-${SLURM_MEM_PER_NODE:-0} / SLURM_CPUS_ON_NODE} * 3 / 4))
limit=$( ((megabytes)) && echo "${megabytes}MiB" || echo auto)
dask_options=(
    --scheduler-file "$folder/scheduler.json"
    --dashboard-address 127.0.0.1:0
    ${FILLER_INTERFACE:+--interface "$FILLER_INTERFACE"}
)
if [[ -z ${FILLER_INTERFACE:-} ]]; then host=$(hostname); fi

echo "Run $((${SLURM_RESTART_COUNT:-0} + 1)), with the scheduler on $(hostname)." >&2
dask scheduler "${dask_options[@]}" ${host:+--host "$host"} --port 0 &
scheduler=$!
until [[ -s $folder/scheduler.json ]]; do
    alive $scheduler || exit 1
    sleep 0.5
done

# One lost task or node does not end the others. The allocation has its own --no-kill, above.
srun --cpus-per-task="$cpus" --kill-on-bad-exit=0 --no-kill --wait=0 \
    dask worker "${dask_options[@]}" --nthreads "$cpus" --memory-limit "$limit" &
workers=$!

filler impute --scheduler "$folder/scheduler.json" ${SLURM_GPUS_PER_TASK:+--device cuda} "$@" &
client=$!

while alive $client && alive $scheduler $workers; do sleep 1; done

# A preemption stops the workers first. If the job ended now, SLURM would not requeue it.
if [[ $(scontrol show job "$SLURM_JOB_ID") == *PreemptTime=[0-9]* ]]; then
    while alive $client; do sleep 1; done
elif alive $client; then
    echo "The scheduler or every worker has stopped. Submit again to carry on." >&2
    exit 1
elif alive $scheduler; then # workers that merely lose their scheduler fill the log with errors
    python - "$folder/scheduler.json" <<<"$DISMISS" && stop $workers 15
fi
wait $client
