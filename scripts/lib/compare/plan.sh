# shellcheck shell=bash
# Which runs each row of the comparison needs, and the load of each.
# A run is named LOAD.SUBJECT, such as fan-out.kafka. Rows that need the same run share it.

most_triggers=${TRIGGERS:-10000}
most_events=${EVENTS:-1000000}
read -ra peer_counts <<<"${PEER_TRIGGERS:-1 100 1000}"
closed_loop=(--connections "${CONNECTIONS:-128}")

# most_brokers BACK_END. Each has ten partitions on Kafka.
most_brokers() { if [[ $1 == kafka ]]; then echo "${BROKERS:-200}"; else echo "${BROKERS:-1000}"; fi; }

# runs_of ROW BACK_END: what it is measured against comes first.
runs_of() {
    local brokers count
    case $1 in
    cost) echo triggers-1.nginx "triggers-1.$2" ;;
    fan-out) echo triggers-1.nginx "fan-out.$2" ;;
    large)
        echo large.nginx "large.$2"
        [[ $2 != kafka ]] || echo large-ingress.kafka
        ;;
    latency)
        if [[ $2 == kafka ]]; then echo latency.bare-kafka; else echo latency.nginx latency.fsync; fi
        echo "latency.$2"
        ;;
    batches) echo "triggers-1.$2" "batches.$2" ;;
    backlog) echo "triggers-1.$2" "backlog-$most_events.$2" ;;
    triggers) echo "triggers-1.$2" "triggers-$most_triggers.$2" ;;
    scaling)
        brokers=$(most_brokers "$2")
        echo {triggers-{$((most_triggers / 10)),"$most_triggers"},size-{20,200}KB}."$2"
        echo {backlog-{$((most_events / 10)),"$most_events"},brokers-{$((brokers / 10)),"$brokers"}}."$2"
        ;;
    peer) for count in "${peer_counts[@]}"; do echo "triggers-$count".{"$2",peer}; done ;;
    esac
}

# flags_of LOAD: the arguments of `switchyard bench`.
flags_of() {
    case $1 in
    triggers-*) echo "${closed_loop[*]} --triggers ${1#*-}" ;;
    brokers-*) echo "${closed_loop[*]} --brokers ${1#*-}" ;;
    batches) echo "${closed_loop[*]} --batch 100" ;;
    # The window counts events, and each of these is a hundred deliveries.
    fan-out) echo --connections 32 --window 64 --fan-out 100 ;;
    large) echo --rate 2000 --size 20KB ;;
    large-ingress) echo --rate 2000 --size 20KB --ingress-only ;;
    latency) echo --rate 3000 ;;
    size-*) echo --rate 500 --size "${1#*-}" ;;
    backlog-*) echo --backlog "${1#*-}" --no-pause ;;
    esac
}

# least_rate LOAD: events/s below which its CPU and memory would be those of a lighter load.
least_rate() {
    case $1 in
    large*) echo 1800 ;;
    size-*) echo 450 ;;
    *) echo 0 ;;
    esac
}

# phase_of RUN: the short runs come first, so that the heavy ones cannot disturb them.
phase_of() {
    case $1 in
    *.peer) echo peer ;;
    backlog-* | brokers-* | size-*) echo long ;;
    *) echo short ;;
    esac
}
