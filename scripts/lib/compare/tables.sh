# shellcheck shell=bash
# Turns the reports into tables. Every figure is the median of a run's valid rounds.

declare -A titles=([embedded]='Embedded log' [kafka]=Kafka [nginx]=nginx [peer]='The peer'
    [fsync]='One fsync' [bare-kafka]='Bare produce and consume')
cpu=.usage.cpuMicrosPerEvent
memory=.peakMebibytes
rate=.eventsPerSecond
p99=.deliveryMillis.p99

# By a run's name and the path of a number in its reports: the value in each valid round.
declare -A results

# In one pass, since jq is slow to start.
read_reports() {
    local key value reports=("${work:?}"/reports/*.json)
    [[ -e ${reports[0]} ]] || return 0
    while read -r key value; do results[$key]+=$value$'\n'; done < <(jq -r '
        (input_filename | sub(".*/"; "") | sub("[.][0-9]+[.]json$"; "")) as $run
        | del(.series, .errorCauses)
        | .peakMebibytes = (.usage.peakResidentBytes | if . then . / 1048576 else . end)
        | paths(numbers) as $path | "\($run).\($path | join(".")) \(getpath($path))"' "${reports[@]}")
}

# values RUN PATH
values() { printf %s "${results[$1$2]:-}"; }
figure() { values "$1" "$2" | middle; }
quotient() { [[ -z $1 || -z $2 ]] || calculate "$2 > 0 ? $1 / $2 : \"\""; }
sum() { [[ -z $1 || -z $2 ]] || calculate "$1 + $2"; }

# verdict NUMBER 'at most'|'at least' BOUND RUN...: there is none if one of the runs had a void round.
verdict() {
    local comparison='<=' run
    for run in "${@:4}"; do
        if grep -qsF "| $run |" "$work/void"; then echo '**void**' && return; fi
    done
    [[ $2 == 'at most' ]] || comparison='>='
    if [[ -n $1 ]]; then calculate "$1 $comparison $3 ? \"yes\" : \"**no**\""; else echo -; fi
}

# against LABEL BACK_END UNIT OURS BASE_NAME BASE 'at most'|'at least' BOUND RUN...
against() {
    local times
    times=$(quotient "$4" "$6")
    row "$1" "${titles[$2]}" "$(show "$4" "$3")" "$5, $(show "$6" "$3")" "$(show "$times")" "$7 $8" \
        "$(verdict "$times" "${@:7}")"
}

# within LABEL BACK_END UNIT OURS BOUND RUN
within() {
    row "$1" "${titles[$2]}" "$(show "$4" "$3")" '' '' "at most $5 $3" "$(verdict "$4" 'at most' "$5" "$6")"
}

# print_target ROW BACK_END
print_target() {
    local label
    case $1.$2 in
    cost.*)
        against 'One Trigger, CPU per event' "$2" µs "$(figure "triggers-1.$2" "$cpu")" \
            nginx "$(figure triggers-1.nginx "$cpu")" 'at most' "$([[ $2 == kafka ]] && echo 2 || echo 1.5)" \
            "triggers-1.$2" triggers-1.nginx
        ;;
    peer.kafka)
        against 'One Trigger, CPU per event' "$2" µs "$(figure triggers-1.kafka "$cpu")" \
            'the peer' "$(figure triggers-1.peer "$cpu")" 'at most' 0.2 triggers-1.{kafka,peer}
        ;;
    fan-out.*)
        against 'Fan-out of 100, CPU per delivery' "$2" µs \
            "$(figure "fan-out.$2" .usage.cpuMicrosPerDelivery)" \
            nginx "$(figure triggers-1.nginx "$cpu")" 'at most' 0.8 "fan-out.$2" triggers-1.nginx
        ;;
    large.embedded)
        label='2,000 events/s of 20 KB'
        against "$label, CPU per event" "$2" µs "$(figure large.embedded "$cpu")" \
            nginx "$(figure large.nginx "$cpu")" 'at most' 3 large.{embedded,nginx}
        within "$label, peak memory" "$2" MiB "$(figure large.embedded "$memory")" 100 large.embedded
        ;;
    large.kafka)
        label='2,000 events/s of 20 KB, ingress alone'
        within "$label, CPU" "$2" cores "$(figure large-ingress.kafka .usage.cores)" 0.25 large-ingress.kafka
        within "$label, peak memory" "$2" MiB "$(figure large-ingress.kafka "$memory")" 50 large-ingress.kafka
        ;;
    latency.embedded)
        against '3,000 events/s, p99' "$2" ms "$(figure latency.embedded "$p99")" 'nginx and one fsync' \
            "$(sum "$(figure latency.nginx "$p99")" "$(figure latency.fsync "$p99")")" 'at most' 3 \
            latency.{embedded,nginx,fsync}
        ;;
    latency.kafka)
        against '3,000 events/s, p99' "$2" ms "$(figure latency.kafka "$p99")" \
            'bare produce and consume' "$(figure latency.bare-kafka "$p99")" 'at most' 2 \
            latency.{kafka,bare-kafka}
        ;;
    batches.*)
        against 'Batches of 100 in and out' "$2" events/s "$(figure "batches.$2" "$rate")" \
            unbatched "$(figure "triggers-1.$2" "$rate")" 'at least' 10 {batches,triggers-1}."$2"
        ;;
    backlog.*)
        against "Draining a backlog of $(show "${most_events:?}")" "$2" events/s \
            "$(figure "backlog-$most_events.$2" "$rate")" \
            live "$(figure "triggers-1.$2" "$rate")" 'at least' 1 "backlog-$most_events.$2" "triggers-1.$2"
        ;;
    esac
}

# print_latency RUN LABEL FIELD
print_latency() {
    local statistic cells=()
    for statistic in "${statistics[@]}"; do cells+=("$(show "$(figure "$1" ".$3.$statistic")")"); done
    row "${titles[${1#*.}]}" "$2" "${cells[@]}"
}

print_latencies() {
    local run statistics=(min mean p50 p75 p90 p95 p99 p99.5 p99.9 max)
    table 'Latency at 3,000 events/s, in ms' '' From "${statistics[@]}"
    for run in "${runs[@]:?}"; do
        [[ $run == latency.* ]] || continue
        print_latency "$run" "$([[ $run == *.fsync ]] && echo write || echo send)" deliveryMillis
        [[ $run == *.embedded || $run == *.kafka ]] || continue
        print_latency "$run" stored storedMillis
        print_latency "$run" read readMillis
    done
}

print_triggers() {
    local subject count run
    table 'Triggers, of which one matches each event' '' Triggers 'CPU per event' 'Against one' \
        'Against the peer' Events/s 'Peak memory' 'All Ready after'
    for subject in embedded kafka peer; do
        for count in $(printf '%s\n' "${runs[@]}" | sed -n "s/^triggers-\(.*\)\.$subject$/\1/p" | sort -n); do
            run=triggers-$count.$subject
            row "${titles[$subject]}" "$(show "$count")" "$(show "$(figure "$run" "$cpu")" µs)" \
                "$(show "$(quotient "$(figure "$run" "$cpu")" "$(figure "triggers-1.$subject" "$cpu")")")" \
                "$(show "$(quotient "$(figure "$run" "$cpu")" "$(figure "triggers-$count.peer" "$cpu")")")" \
                "$(show "$(figure "$run" "$rate")")" "$(show "$(figure "$run" "$memory")" MiB)" \
                "$(show "$(figure "$run" .readySeconds)" s)"
        done
    done
}

# growth BACK_END LOAD TENTH ALL LABEL PATH UNIT [BOUND]
growth() {
    local small large times bound=${8:-10}
    small=$(figure "$2-$3.$1" "$6") large=$(figure "$2-$4.$1" "$6")
    times=$(quotient "$large" "$small")
    row "${2^}, $3 to $4" "${titles[$1]}" "$5" "$(show "$small" "$7")" "$(show "$large" "$7")" \
        "$(show "$times")" "at most $bound" "$(verdict "$times" 'at most' "$bound" "$2-$3.$1" "$2-$4.$1")"
}

# print_growth BACK_END LOAD TENTH ALL
print_growth() {
    case $2 in
    backlog) growth "$@" 'Time to drain' .seconds s ;;
    size) growth "$@" 'CPU per event' "$cpu" µs ;;
    *)
        growth "$@" 'Time until Ready' .readySeconds s
        # The work per event is the same, however many there are.
        growth "$@" 'CPU per event' "$cpu" µs 1.5
        ;;
    esac
    growth "$@" 'Peak memory' "$memory" MiB
}

print_scaling() {
    local target brokers
    table 'Ten times the work' Work 'Back end' Figure Before After Ratio Target Met
    for target in "${targets[@]:?}"; do
        brokers=$(most_brokers "$target")
        print_growth "$target" triggers $((${most_triggers:?} / 10)) "$most_triggers"
        print_growth "$target" brokers $((brokers / 10)) "$brokers"
        print_growth "$target" backlog $((most_events / 10)) "$most_events"
        print_growth "$target" size 20KB 200KB
    done
}

# spread RUN PATH: the lowest and the highest round.
spread() {
    local sorted
    mapfile -t sorted < <(values "$1" "$2" | sort -g)
    if ((${#sorted[@]} > 1)); then echo " ($(show "${sorted[0]}") to $(show "${sorted[-1]}"))"; fi
}

print_runs() {
    local run path cells
    table 'Every run, with its lowest and highest round' Run Rounds 'CPU per event, µs' Events/s \
        'p99, ms' 'Peak memory, MiB'
    for run in "${runs[@]}"; do
        cells=()
        for path in "$cpu" "$rate" "$p99" "$memory"; do
            cells+=("$(show "$(figure "$run" "$path")")$(spread "$run" "$path")")
        done
        row "$run" "$(values "$run" .seconds | wc -l)" "${cells[@]}"
    done
}

print_tables() {
    local name target lines
    read_reports
    echo "$("${binary:?}" --version), on $(nproc) cores of" \
        "$(sed -n 's/^model name\s*: //p' /proc/cpuinfo | head -n 1 | grep . || uname -m)," \
        "with data on $(df --output=fstype "$work" | tail -n 1)." \
        "Runs of ${duration:?} s after ${warm_up:?} s of warm-up."
    lines=$(for name in "${rows[@]:?}"; do
        for target in "${targets[@]}"; do print_target "$name" "$target"; done
    done)
    if [[ -n $lines ]]; then
        table Targets Load 'Back end' Measured Against Ratio Target Met
        echo "$lines"
    fi
    if has_row latency; then print_latencies; fi
    if has_row triggers || has_row peer; then print_triggers; fi
    if has_row scaling; then print_scaling; fi
    print_runs
    if [[ -s $work/void ]]; then
        table 'Void runs, which are left out' Run Round Why
        cat "$work/void"
    fi
}
