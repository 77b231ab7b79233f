# shellcheck shell=bash
# Empties the comparison's own Kafka between runs. Needs measure.sh.

quiet_seconds=30

# big_endian BYTES NUMBER
big_endian() {
    local byte
    for ((byte = $1 - 1; byte >= 0; byte--)); do
        printf '%b' "\\x$(printf %02x $(($2 >> 8 * byte & 255)))"
    done
}

# A DeleteTopics request of version 1. kcat cannot send one, and a JVM takes seconds to start.
delete_topics_request() {
    local topic
    big_endian 2 20 # The request's key
    big_endian 2 1  # Its version
    big_endian 4 0  # The correlation id
    big_endian 2 0  # An empty client id
    big_endian 4 $#
    for topic; do
        big_endian 2 ${#topic}
        printf %s "$topic"
    done
    big_endian 4 30000 # Milliseconds that Kafka may take
}

delete_topics() {
    local socket request=${work:?}/request
    delete_topics_request "$@" >"$request"
    exec {socket}<>"/dev/tcp/${KAFKA_BOOTSTRAP/://}" || return
    { big_endian 4 "$(wc -c <"$request")" && cat "$request"; } >&"$socket"
    timeout 60 head -c 4 <&"$socket" >/dev/null || true
    exec {socket}>&-
}

# Deletes any topics. Succeeds once there are none, and Kafka has spent a moment idle.
kafka_is_at_rest() {
    local listing topics pid ticks
    listing=$(kcat -b "$KAFKA_BOOTSTRAP" -L -J) || return
    mapfile -t topics < <(jq -r '.topics[].topic | select(startswith("__") | not)' <<<"$listing")
    if ((${#topics[@]} > 0)); then
        delete_topics "${topics[@]}"
        return 1
    fi
    pid=$(<"$SWITCHYARD_SERVICES_DIR/kafka-node/pid")
    ticks=$(cpu_ticks "$pid")
    sleep 0.1
    (($(cpu_ticks "$pid") - ticks <= 1))
}

empty_kafka() {
    local deadline=$((SECONDS + quiet_seconds))
    until kafka_is_at_rest; do
        ((SECONDS < deadline)) || { say "warning: Kafka is not at rest after $quiet_seconds s" && break; }
        sleep 0.05
    done
}
