# Routes plain records between Kafka topics. Each record is keyed by its host on the way.
#
#   metrics.json   --+-- one of 50 patterns --> metrics-{pod}, or metrics.unassigned if there is none
#   metrics.influx --+-- anything else -------> metrics.default
#                    +-- money, in production -> metrics.finance as well
#
# To try it, with kafka-router-topics.yaml making the two inputs and the topics of two pods:
#
#   SWITCHYARD_KAFKA_PORT=9092 scripts/services up kafka      # or your own at 127.0.0.1:9092
#   switchyard serve -f config/examples/kafka-router-topics.yaml -f config/examples/kafka-router.yaml &
#   switchyard get kafkasources                               # until both are Ready
#   echo '{"measurement": "cpu", "host": "h1", "pod": "web", "env": "test", "value": 0.5}' |
#     kcat -P -b 127.0.0.1:9092 -t metrics.json
#   echo 'payments_total,host=h2,pod=web,env=production value=12i' |
#     kcat -P -b 127.0.0.1:9092 -t metrics.influx
#   kcat -C -b 127.0.0.1:9092 -t metrics-web -f '%p %k %s\n'
#
# A host's records keep their order if they come in one partition, so key the inputs by host.
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata: {name: samples}
---
# In: the same four attributes from either format. The host becomes the partition key.
apiVersion: sources.knative.dev/v1
kind: KafkaSource
metadata:
  name: json
  annotations:
    switchyard.dev/extract: |
      {"measurement": "data.measurement", "pod": "data.pod", "env": "data.env",
       "partitionkey": "data.host"}
spec:
  bootstrapServers: ["127.0.0.1:9092"]
  topics: [metrics.json]
  consumerGroup: metrics.json.router
  initialOffset: earliest
  sink: {ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: samples}}
---
apiVersion: sources.knative.dev/v1
kind: KafkaSource
metadata:
  name: influx
  annotations:
    switchyard.dev/format: influx
    switchyard.dev/extract: |
      {"measurement": "data.measurement", "pod": "data.tags.pod", "env": "data.tags.env",
       "partitionkey": "data.tags.host"}
spec:
  bootstrapServers: ["127.0.0.1:9092"]
  topics: [metrics.influx]
  consumerGroup: metrics.influx.router
  initialOffset: earliest
  sink: {ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: samples}}
---
# Out. No other topic here fits the template, so no value of `pod` can reach one.
apiVersion: eventing.knative.dev/v1alpha1
kind: KafkaSink
metadata:
  name: by-pod
  annotations: {switchyard.dev/topic-template: 'metrics-{pod}'}
spec: {bootstrapServers: ["127.0.0.1:9092"], topic: metrics.unassigned, numPartitions: 3, replicationFactor: 1}
---
apiVersion: eventing.knative.dev/v1alpha1
kind: KafkaSink
metadata: {name: money}
spec: {bootstrapServers: ["127.0.0.1:9092"], topic: metrics.finance, numPartitions: 3, replicationFactor: 1}
---
apiVersion: eventing.knative.dev/v1alpha1
kind: KafkaSink
metadata: {name: default}
spec: {bootstrapServers: ["127.0.0.1:9092"], topic: metrics.default, numPartitions: 3, replicationFactor: 1}
---
# Order holds within a Trigger, so patterns that lead to the same topics share one: a host's `cpu`
# then stays ahead of its `mem`. Give a pattern its own Trigger and sink to send it elsewhere.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: by-pod
  annotations: {switchyard.dev/order: key, switchyard.dev/start: earliest, switchyard.dev/route: store}
spec:
  broker: samples
  subscriber: {ref: {apiVersion: eventing.knative.dev/v1alpha1, kind: KafkaSink, name: by-pod}}
  filters:
    - any:
        # Hosts
        - glob: {measurement: 'cpu'}
        - glob: {measurement: 'cpu_core[0-9]*'}
        - glob: {measurement: '{mem,swap}'}
        - glob: {measurement: 'disk'}
        - glob: {measurement: 'diskio_*'}
        - glob: {measurement: 'net'}
        - glob: {measurement: 'netstat_{tcp,udp}'}
        - glob: {measurement: 'load{1,5,15}'}
        - glob: {measurement: 'kernel_*'}
        - glob: {measurement: 'gpu?_*'}
        # Containers
        - glob: {measurement: 'container_cpu_*'}
        - glob: {measurement: 'container_memory_*'}
        - glob: {measurement: 'container_network_*'}
        - glob: {measurement: 'container_fs_*'}
        - glob: {measurement: 'kube_pod_*'}
        - glob: {measurement: 'kube_{deployment,statefulset}_*'}
        - glob: {measurement: 'kube_*job_*'}
        - glob: {measurement: 'kubelet_*'}
        - glob: {measurement: 'etcd_*'}
        - glob: {measurement: 'coredns_*'}
        # Traffic
        - glob: {measurement: 'http_requests'}
        - glob: {measurement: 'http_latency_p[0-9][0-9]'}
        - glob: {measurement: 'http_status_[2-5]??'}
        - glob: {measurement: 'grpc_{client,server}_*'}
        - glob: {measurement: 'nginx_*'}
        - glob: {measurement: 'envoy_*'}
        - glob: {measurement: 'haproxy_*'}
        - glob: {measurement: 'tls_*'}
        - glob: {measurement: 'dns_query_*'}
        - glob: {measurement: 'websocket_*'}
        # Stores and queues
        - glob: {measurement: '{postgres,pgbouncer}_*'}
        - glob: {measurement: '{mysql,mariadb}_*'}
        - glob: {measurement: 'redis_*'}
        - glob: {measurement: 'memcached_*'}
        - glob: {measurement: 'mongodb_*'}
        - glob: {measurement: '{elastic,open}search_*'}
        - glob: {measurement: 'kafka_*_lag'}
        - glob: {measurement: 'rabbitmq_*'}
        - glob: {measurement: 'nats_*'}
        - glob: {measurement: 'cache_*_{hits,misses}'}
        # Runtimes and the business
        - glob: {measurement: 'jvm_*'}
        - glob: {measurement: 'go_*'}
        - glob: {measurement: 'python_gc_*'}
        - glob: {measurement: 'nodejs_*'}
        - glob: {measurement: 'process_*'}
        - glob: {measurement: 'orders_*'}
        - glob: {measurement: 'payments_*'}
        - glob: {measurement: 'refunds_*'}
        - glob: {measurement: 'logins_*'}
        - glob: {measurement: '*_errors'}
---
# A copy: this Trigger is in no route, so it takes nothing from the others.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: money
  annotations: {switchyard.dev/order: key, switchyard.dev/start: earliest}
spec:
  broker: samples
  subscriber: {ref: {apiVersion: eventing.knative.dev/v1alpha1, kind: KafkaSink, name: money}}
  filters:
    - glob: {measurement: '{orders,payments,refunds}_*'}
    - exact: {env: production}
---
# What no pattern matched, and what could not be parsed.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: default
  annotations: {switchyard.dev/order: key, switchyard.dev/start: earliest,
    switchyard.dev/route: store, switchyard.dev/fallback: "true"}
spec:
  broker: samples
  subscriber: {ref: {apiVersion: eventing.knative.dev/v1alpha1, kind: KafkaSink, name: default}}
