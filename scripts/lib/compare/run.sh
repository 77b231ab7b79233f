# shellcheck shell=bash
# Makes one run on a fresh server, and files its report as $work/reports/RUN.ROUND.json.

warm_up=${WARM_UP:-3}
duration=${DURATION:-10}
peer_warm_up=${PEER_WARM_UP:-60}
peer_duration=${PEER_DURATION:-10}
peer_start_seconds=300

# note_void RUN.ROUND LOG: the cause is the log's last error.
note_void() {
    local cause
    cause=$(sed -n 's/^error: \(the run is void: \)\?//p' "$2" | tail -n 1)
    say "  $1 is void: ${cause:=it ended without a reason}"
    row "${1%.*}" "${1##*.}" "${cause//|/\\|}" >>"${work:?}/void"
}

# bench RUN.ROUND BENCH_ARGUMENTS...: in the background, so that a signal is acted on at once.
bench() {
    local plots=() status=0
    [[ -z ${out:-} || $1 == backlog-* ]] ||
        plots=(--plot "$out/$1.svg" --plot-series "$out/$1.series.svg")
    "${binary:?}" bench --quiet -o json ${server_pid:+--pid "$server_pid"} "${plots[@]}" "${@:2}" \
        >"${work:?}/report.json" 2>"$work/bench.log" &
    client_pid=$!
    wait "$client_pid" || status=$?
    client_pid=
    if ((status == 0)); then
        jq -r --argjson least "$(least_rate "${1%%.*}")" '.eventsPerSecond | select(. < $least)
            | "error: it kept up with only \(round) events/s"' "$work/report.json" >"$work/bench.log"
        [[ ! -s $work/bench.log ]] || status=1
    fi
    if ((status != 0)); then
        [[ -z ${out:-} ]] || cp "$work/report.json" "$out/$1.void.json"
        note_void "$1" "$work/bench.log"
        return
    fi
    mv "$work/report.json" "$work/reports/$1.json"
    keep "$work/reports/$1.json"
    jq -r --arg name "$1" 'def part(value; unit): value | numbers | "\(. * 10 | round / 10) \(unit)";
        "  \($name): " + ([part(.eventsPerSecond; "events/s"), part(.usage.cpuMicrosPerEvent; "µs each"),
            part(.deliveryMillis.p99; "ms at p99")] | join(", "))' "$work/reports/$1.json"
}

# The JVMs are warmed up once, and then measured in every round.
run_peer() {
    local run=$1 port=$2 count=${1//[^0-9]/} round flags=("${@:3}")
    local subscriber=127.0.0.1:$((port + 1)) lead=$peer_warm_up last=${rounds:?}
    ((count == 1)) || last=${long_rounds:?}
    # With a consumer for each of so many Triggers, the usual window would take minutes to drain.
    ((count <= 100)) || flags+=(--window 512)
    start_server "${peer:?}" "$KAFKA_BOOTSTRAP" "$port" "$subscriber" "$count"
    await "$peer_start_seconds" "the peer did not start" grep -q '^ingress listening on ' "$work/server.out"
    flags+=(--url "$(sed -n 's/^ingress listening on //p' "$work/server.out")" --listen "$subscriber")
    for ((round = 1; round <= last; round++)); do
        bench "$run.$round" "${flags[@]}" --warm-up "$lead" --duration "$peer_duration" --drain 120
        # After a void run it may still be working through that run's events.
        [[ -e $work/reports/$run.$round.json ]] || break
        lead=$warm_up
    done
}

# execute RUN ROUND
execute() {
    local load=${1%.*} subject=${1#*.} port flags timed roles=()
    port=$(random_port)
    read -ra flags < <(flags_of "$load")
    timed=("${flags[@]}")
    [[ $load == backlog-* ]] || timed+=(--warm-up "$warm_up" --duration "$duration")
    case $subject in
    nginx)
        start_nginx "$port" $((port + 1))
        bench "$1.$2" "${timed[@]}" --url "http://127.0.0.1:$port/" --listen "127.0.0.1:$((port + 1))"
        ;;
    fsync)
        mkdir "$work/data"
        bench "$1.$2" "${timed[@]}" --floor-fsync "$work/data"
        ;;
    bare-kafka) bench "$1.$2" "${timed[@]}" --floor-kafka "$KAFKA_BOOTSTRAP" ;;
    embedded | kafka)
        # The headers that time a delivery are work that a Broker does not otherwise do.
        [[ $load == latency ]] || timed+=(--no-timing)
        [[ $load != *-ingress ]] || roles=(--roles 'ingress,controller')
        start_switchyard "$subject" "${roles[@]}"
        bench "$1.$2" "${timed[@]}" --server "${admin:?}"
        ;;
    peer) run_peer "$1" "$port" "${flags[@]}" ;;
    esac
}

# measure RUN ROUND: a run that fails is noted in $work/void, and the comparison goes on.
measure() {
    local status=0
    (
        client_pid=
        trap 'stop_client; stop_server' EXIT
        execute "$1" "$2"
    ) 2>"$work/run.log" >&2 &
    client_pid=$!
    wait "$client_pid" || status=$?
    cat "$work/run.log" >&2
    ((status == 0)) || note_void "$1.$2" "$work/run.log"
    client_pid=
    rm -rf "$work/data"
    [[ $1 != *kafka && $1 != *.peer ]] || empty_kafka
    # What this run left unwritten would slow the next one's fsync.
    sync -f "$work"
}

# Kafka's JVM is slow at first, and would take the cores from the runs of the first round.
warm_kafka() {
    say "warming Kafka up"
    start_switchyard kafka
    "${binary:?}" bench --quiet --server "${admin:?}" --connections 128 --duration 20 >/dev/null ||
        say "warning: the run that warms Kafka up was void"
    stop_server
    empty_kafka
}
