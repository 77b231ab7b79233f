# shellcheck shell=bash
# The secured listeners of the test Kafka. Keys and passwords are made anew at each start.

kafka_secrets=${kafka_dir:?}/secrets
kafka_users=(alice bob)
# In the order of their ports, which follow the controller's.
kafka_secured=(TLS MTLS SASL SASL_TLS)

# make_certificate NAME OPENSSL_ARGUMENTS...: writes NAME.crt and NAME.key.
make_certificate() {
    openssl req -x509 -config "$kafka_secrets/openssl.cnf" -days 365 -nodes -subj "/CN=$1" \
        -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 \
        -keyout "$kafka_secrets/$1.key" -out "$kafka_secrets/$1.crt" "${@:2}"
}

# issue_certificate NAME: one that the test CA has signed, for a server or a client.
issue_certificate() {
    local path=$kafka_secrets/$1
    make_certificate "$1" &&
        openssl x509 -x509toreq -in "$path.crt" -signkey "$path.key" -out "$path.csr" &&
        openssl x509 -req -in "$path.csr" -days 365 -set_serial "$RANDOM$RANDOM" \
            -CA "$kafka_secrets/ca.crt" -CAkey "$kafka_secrets/ca.key" \
            -extfile "$kafka_secrets/openssl.cnf" -extensions leaf -out "$path.crt"
}

make_kafka_secrets() {
    local user
    mkdir -m 700 "$kafka_secrets"
    cat >"$kafka_secrets/openssl.cnf" <<CONFIG
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical,CA:TRUE
keyUsage = keyCertSign
[leaf]
subjectAltName = IP:127.0.0.1
extendedKeyUsage = serverAuth,clientAuth
CONFIG
    # The node does not trust the stranger, and the stranger did not sign for the node.
    make_certificate ca -extensions authority &&
        make_certificate stranger -extensions authority &&
        issue_certificate node || return
    cat "$kafka_secrets/node.key" "$kafka_secrets/node.crt" >"$kafka_secrets/node.pem"
    for user in "${kafka_users[@]}"; do
        issue_certificate "$user" || return
        printf %s "$(openssl rand -hex 12)" >"$kafka_secrets/$user.password"
    done
}

# secured_listeners FIRST_PORT: prints what to append to a list of listeners.
secured_listeners() {
    local name port=$1
    for name in "${kafka_secured[@]}"; do printf ',%s://127.0.0.1:%d' "$name" $((port++)); done
}

# Prints the arguments that make StorageTool add the SCRAM users, one a line.
scram_arguments() {
    local user bits
    for user in "${kafka_users[@]}"; do
        for bits in 256 512; do
            echo "--add-scram=SCRAM-SHA-$bits=[name=$user,password=$(<"$kafka_secrets/$user.password")]"
        done
    done
}

# OAUTHBEARER takes unsigned JWTs, and ends a session when its token expires.
security_settings() {
    local user listener passwords='' modules=org.apache.kafka.common.security
    for user in "${kafka_users[@]}"; do
        passwords+=" user_$user=\"$(<"$kafka_secrets/$user.password")\""
    done
    cat <<CONFIG
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MTLS:SSL,SASL:SASL_PLAINTEXT,SASL_TLS:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location=$kafka_secrets/node.pem
ssl.truststore.type=PEM
ssl.truststore.location=$kafka_secrets/ca.crt
listener.name.mtls.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
CONFIG
    for listener in listener.name.sasl listener.name.sasl_tls; do
        cat <<CONFIG
$listener.plain.sasl.jaas.config=$modules.plain.PlainLoginModule required$passwords;
$listener.scram-sha-256.sasl.jaas.config=$modules.scram.ScramLoginModule required;
$listener.scram-sha-512.sasl.jaas.config=$modules.scram.ScramLoginModule required;
$listener.oauthbearer.sasl.jaas.config=$modules.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="node";
$listener.oauthbearer.connections.max.reauth.ms=3600000
CONFIG
    done
}

# security_env FIRST_PORT
security_env() {
    local name port=$1
    for name in "${kafka_secured[@]}"; do
        printf 'export KAFKA_BOOTSTRAP_%s=127.0.0.1:%d\n' "$name" $((port++))
    done
    printf 'export KAFKA_SECRETS=%q\n' "$kafka_secrets"
}
