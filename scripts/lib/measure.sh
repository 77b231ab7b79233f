# shellcheck shell=bash
# What the benchmark scripts share: a server to measure, a place for its data, and arithmetic.
# Sourcing it moves to the root of the clone. The script defines `usage`.

binary=${SWITCHYARD_BIN:+$(realpath "$SWITCHYARD_BIN")}
data_dir=${DATA_DIR:+$(realpath "$DATA_DIR")}
out=${OUT:+$(realpath -m "$OUT")}
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
# shellcheck source=scripts/lib/tools.sh
source scripts/lib/tools.sh
# shellcheck source=scripts/lib/workspace.sh
source scripts/lib/workspace.sh

# Numbers are read and printed with a decimal point.
export LC_ALL=C
start_seconds=60
stop_seconds=40
server_pid=
# A sender or subscriber that runs in the background.
client_pid=
installations=0

print_usage() {
    usage
    cat <<'USAGE'
SWITCHYARD_BIN  The binary to measure. Default: build the release binary.
PARTITIONS      Partitions of each Broker. Default: the server's.
DATA_DIR        Where the embedded log and Kafka keep data. It should be on a real disk, where
                fsync has a cost. Default: the user cache.
USAGE
}

# choose_targets 'KNOWN TARGETS' ARGUMENTS...: sets $targets, by default to all that are known.
choose_targets() {
    local target
    targets=("${@:2}")
    (($# > 1)) || read -ra targets <<<"$1"
    for target in "${targets[@]}"; do
        case $target in -h | --help) print_usage && exit ;; esac
        [[ " $1 " == *" $target "* ]] || { print_usage >&2 && exit 2; }
    done
}

# at_least MINIMUM NAME VALUE
at_least() {
    if ! [[ $3 =~ ^(0|[1-9][0-9]{0,8})$ ]] || (($3 < $1)); then
        die "$2 must be a whole number from $1 up, not '$3'"
    fi
}

# Finds or builds the binary, makes $work, and starts Kafka if it is a target.
prepare() {
    need jq
    if [[ -z $binary ]]; then
        use_build_cache
        cargo build --release --locked --bin switchyard
        binary=$CARGO_TARGET_DIR/release/switchyard
    fi
    [[ -x $binary ]] || die "$binary is not a program"
    mkdir -p "$cache"
    work=$(mktemp -d "${data_dir:-$cache}/measure.XXXXXX")
    # A Kafka of its own starts empty, and shares a disk with the embedded log.
    export SWITCHYARD_SERVICES_DIR=$work/services
    trap clean_up EXIT
    if [[ ${targets[*]} == *kafka* ]]; then acquire_services kafka; fi
}

clean_up() {
    stop_client
    stop_server
    release_services
    rm -rf "$work"
}

# stop PID: asks a child to end, and kills it if it does not.
stop() {
    local deadline=$((SECONDS + stop_seconds))
    kill "$1" 2>/dev/null || true
    while kill -0 "$1" 2>/dev/null; do
        if ((SECONDS > deadline)); then
            say "warning: process $1 did not stop in $stop_seconds s, and is killed"
            kill -KILL "$1" 2>/dev/null || true
            break
        fi
        sleep 0.05
    done
    wait "$1" || true
}

stop_client() {
    [[ -z $client_pid ]] || stop "$client_pid"
    client_pid=
}

stop_server() {
    [[ -z $server_pid ]] || stop "$server_pid"
    server_pid=
}

# fail MESSAGE: like die, with the server's last words.
fail() {
    tail -n 20 "$work/server.log" >&2
    die "$1"
}

# await SECONDS FAILURE COMMAND...: waits until the command succeeds, while the server lives.
await() {
    local deadline=$((SECONDS + $1))
    until "${@:3}"; do
        if ! kill -0 "$server_pid" 2>/dev/null || ((SECONDS > deadline)); then fail "$2"; fi
        sleep 0.1
    done
}

# await_server COMMAND...
await_server() { await "$start_seconds" "the server did not start" "$@"; }

# start_switchyard embedded|kafka [FLAG...]: serves an empty installation, and sets $admin to its URL.
start_switchyard() {
    rm -rf "$work/data"
    case $1 in
    embedded) serve_arguments=(--data-dir "$work/data") ;;
    kafka)
        serve_arguments=(--kafka "$KAFKA_BOOTSTRAP" --installation "measure-$BASHPID-$((++installations))")
        ;;
    esac
    serve_arguments+=("${@:2}")
    [[ -z ${PARTITIONS:-} ]] || serve_arguments+=(--partitions "$PARTITIONS")
    launch_switchyard 127.0.0.1:0
}

# Keeps the data and the admin address.
restart_switchyard() {
    stop_server
    launch_switchyard "${admin#http://}"
}

# start_server COMMAND...
start_server() {
    : >"$work/server.out"
    "$@" >"$work/server.out" 2>"$work/server.log" &
    server_pid=$!
}

launch_switchyard() {
    start_server "$binary" serve --ingress-addr 127.0.0.1:0 --admin-addr "$1" "${serve_arguments[@]}"
    await_server grep -q '^admin listening on ' "$work/server.out"
    admin=$(sed -n 's/^admin listening on //p' "$work/server.out")
}

# run_bench NAME BENCH_ARGUMENTS...: measures the server, into $work/report.json.
run_bench() {
    "$binary" bench --pid "$server_pid" -o json "${@:2}" >"$work/report.json" ||
        fail "the run on $1 is void"
}

# keep FILES...: copies them to the folder OUT, if there is one.
keep() {
    [[ -n $out && $# -gt 0 ]] || return 0
    mkdir -p "$out"
    cp "$@" "$out"
}

# server_status FIELD: a number from /proc/PID/status.
server_status() { awk -v field="$1:" '$1 == field { print $2 }' "/proc/$server_pid/status"; }

# server_mebibytes VmRSS|VmHWM: resident memory now, or at its peak.
server_mebibytes() { calculate "$(server_status "$1") / 1024"; }

# cpu_ticks PID. The name in the second field is the program's, which may hold spaces.
cpu_ticks() { sed 's/.*) //' "/proc/$1/stat" | awk '{ print $12 + $13 }'; }

calculate() { awk "BEGIN { print ($1) }"; }

# The median of the lines of the input, or nothing if there are none.
middle() {
    sort -g | awk '{ value[NR] = $1 }
        END { if (NR) print (value[int((NR + 1) / 2)] + value[int(NR / 2) + 1]) / 2 }'
}

# median NAME COLUMN: of $work/NAME.tsv.
median() { cut -f "$2" "$work/$1.tsv" | middle; }

# ratio NAME BASE COLUMN
ratio() { printf '%.2f' "$(calculate "$(median "$1" "$3") / $(median "$2" "$3")")"; }
